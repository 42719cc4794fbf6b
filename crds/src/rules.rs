//! Schemas with the CEL rules that make the API server refuse bad input.
//!
//! Messages use `format`: joining strings with `+` exceeds the API server's cost budget.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use regex::Regex;
use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use crate::DIRECTORY_PATTERN;
use crate::cidr::SPECIAL_RANGES;

pub(crate) const NAME: &str = "^[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$";
pub(crate) const OBJECT_NAME: &str = "^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$";
pub(crate) const NO_DAEMON_SET: &str = "an External addon is known by its DaemonSet: set addon.external.daemonSet";
pub(crate) const SAME_FAMILY: &str = "two ranges of one IP family, which only Builtin takes: widen or replace the one in \
    use. Weave and Flannel can move to Builtin, and with Calico you can add an IPPool beside podnet's";

fn rule(rule: &str, message: &str) -> Value {
    json!({"rule": rule, "messageExpression": message})
}

fn range_rules() -> Vec<Value> {
    let causes = [
        ("self.contains(',')", "is a comma list: give each range as its own list item"),
        ("self.matches('[0-9][/ ]+[0-9]+[.]')", "has a netmask: use a prefix length, such as /16"),
        ("self.matches('[[:space:]]')", "has stray spaces: remove them"),
        ("isIP(self)", "has no prefix length: add one, such as /16"),
        (
            "self.matches('(^|[./])0[0-9]+([./]|$)')",
            "has a zero-padded number, which some tools read as octal: remove the leading zeros",
        ),
    ];
    let causes: String = causes.iter().map(|(test, cause)| format!("{test} ? '{cause}' : ")).collect();
    let fallback = "'is not a range: use CIDR notation, such as 10.244.0.0/16'";
    vec![
        rule("isCIDR(self)", &format!("'\"%s\" %s'.format([self, {causes}{fallback}])")),
        rule(
            "!isCIDR(self) || cidr(self) == cidr(self).masked()",
            "'%s has host bits set: use %s'.format([self, string(cidr(self).masked())])",
        ),
    ]
}

pub(crate) fn range(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "string", "maxLength": 128, "x-kubernetes-validations": range_rules()})
}

pub(crate) fn directory(_: &mut SchemaGenerator) -> Schema {
    let message = "'\"%s\" is no plain directory: give an absolute path without spaces or .., such as /opt/cni/bin'.format([self])";
    let rules = [rule(&format!("self.matches('{DIRECTORY_PATTERN}')"), message)];
    json_schema!({"type": "string", "nullable": true, "maxLength": 96, "pattern": DIRECTORY_PATTERN, "x-kubernetes-validations": rules})
}

pub(crate) fn ranges(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "maxItems": 256, "items": range(generator)})
}

pub(crate) fn pod_ranges(_: &mut SchemaGenerator) -> Schema {
    let mut rules = range_rules();
    rules.extend(SPECIAL_RANGES.map(|(special, kind)| {
        rule(
            &format!(
                "!isCIDR(self) || !(cidr(self).containsCIDR('{special}') || cidr('{special}').containsCIDR(self))"
            ),
            &format!(
                "'%s overlaps the {kind} range {special}: choose a private range, such as 10.244.0.0/16'.format([self])"
            ),
        )
    }));
    json_schema!({
        "type": "array",
        "maxItems": 8,
        "items": {"type": "string", "maxLength": 128, "x-kubernetes-validations": rules},
        "x-kubernetes-validations": [
            {"rule": "size(self) > 0", "message": "the list is empty: give a pod range, such as 10.244.0.0/16"},
            {
                "rule": "self.all(a, !isCIDR(a) || self.filter(b, isCIDR(b) && cidr(a).containsCIDR(b)).size() <= 1)",
                "message": "two of the ranges overlap: keep the wider one",
            },
        ],
    })
}

/// Each range must hold at least one node's subnet.
pub(crate) fn mask_rules() -> Value {
    [(4, crate::DEFAULT_MASK_V4), (6, crate::DEFAULT_MASK_V6)]
        .iter()
        .map(|(family, default)| {
            let field = format!("nodeMaskSizeIPv{family}");
            let mask = format!("(has(self.{field}) ? self.{field} : {default})");
            let fits = format!("!isCIDR(c) || cidr(c).ip().family() != {family} || cidr(c).prefixLength() <= {mask}");
            rule(
                &format!("!has(self.cidrs) || self.cidrs.all(c, {fits})"),
                &format!(
                    "'an IPv{family} range is smaller than the /%d that one node gets: \
                     use a wider range, or raise {field}'.format([{mask}])"
                ),
            )
        })
        .collect()
}

pub(crate) fn addon_rules() -> Value {
    json!([{
        "rule": "!has(self.addon) || self.addon.type != 'Weave' || self.podNetwork.cidrs.all(c, !c.contains(':'))",
        "message": "Weave carries IPv4 only: remove the IPv6 range, or use the Builtin addon",
    }, {
        "rule": "!has(self.addon) || self.addon.type != 'Flannel' || !has(self.addon.mtu)",
        "message": "Flannel detects its own MTU: remove addon.mtu",
    }, {
        "rule": "!has(self.addon) || self.addon.type != 'Calico' || !has(self.addon.mtu)",
        "message": "Calico's MTU is set in its own install: remove addon.mtu",
    }, {
        "rule": "!has(self.addon) || self.addon.type != 'External' || !has(self.addon.mtu)",
        "message": "an External addon's MTU is set in its own install: remove addon.mtu",
    }, {
        "rule": "!has(self.addon) || self.addon.type != 'External' || has(self.addon.external)",
        "message": NO_DAEMON_SET,
    }, {
        "rule": "!has(self.addon) || self.addon.type == 'Builtin' || \
            [true, false].all(six, self.podNetwork.cidrs.filter(c, c.contains(':') == six).size() <= 1)",
        "message": format!("spec.podNetwork.cidrs has {SAME_FAMILY}"),
    }])
}

pub(crate) fn quantities(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "additionalProperties": {
            "x-kubernetes-int-or-string": true,
            "pattern": "^[0-9]+([.][0-9]+)?([numkMGTPE]|[KMGTPE]i|[eE][0-9]+)?$",
        },
    })
}

pub(crate) fn labels(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "maxProperties": 32,
        "additionalProperties": {"type": "string", "pattern": format!("^$|{NAME}")},
    })
}

pub(crate) const ONE_KIND: &str = "give exactly one of http and tcp";

pub(crate) fn target_rules() -> Value {
    json!([{"rule": "has(self.http) != has(self.tcp)", "message": ONE_KIND}])
}

/// A pattern that a text must match, and what to say if it does not.
type Demand = (String, &'static str);

const PORT: &str = "(6553[0-5]|655[0-2][0-9]|65[0-4][0-9]{2}|6[0-4][0-9]{3}|[1-5][0-9]{4}|[1-9][0-9]{0,3})";
const PLAIN: &str = "it has a space or a character outside ASCII: remove it, or percent-encode it in a URL";
const BAD_HOST: &str = "the host is neither a name nor an address: give IPv4 as four numbers up to 255 without leading \
                        zeros, and IPv6 in brackets";

/// A name whose last label has a letter, or an address.
fn host() -> String {
    let (octet, group) = ("(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])", "[0-9A-Fa-f]{1,4}");
    let groups = format!("({group}(:{group}){{0,6}})?");
    let name = "([A-Za-z0-9_-]+[.])*[0-9_-]*[A-Za-z][A-Za-z0-9_-]*[.]?";
    format!(r"({name}|({octet}[.]){{3}}{octet}|\[({group}(:{group}){{7}}|{groups}::{groups})\])")
}

pub(crate) fn url_demands() -> Vec<Demand> {
    vec![
        ("^[!-~]*$".into(), PLAIN),
        ("^https?://".into(), "it is no URL: begin it with http:// or https://"),
        (
            "^[a-z]+://[^/?#@]*([/?#]|$)".into(),
            "it holds credentials, which every reader of the config would see: remove them",
        ),
        (format!("^[a-z]+://{}([:/?#]|$)", host()), BAD_HOST),
        (format!(r"^[a-z]+://(\[[^/]*\]|[^:/?#\[]+)(:{PORT})?([/?#]|$)"), "the port is out of bounds: use 1 to 65535"),
        ("^[^<>`\"]*$".into(), "it has a quote or an angle bracket: percent-encode it"),
    ]
}

pub(crate) fn host_and_port_demands() -> Vec<Demand> {
    vec![
        ("^[!-~]*$".into(), PLAIN),
        ("^[^/]*$".into(), "it has a scheme or a path: give only the host and the port, such as 10.20.0.7:5432"),
        (format!(":{PORT}$"), "it has no port from 1 to 65535: add one, as in 10.20.0.7:5432"),
        (format!("^{}:[0-9]+$", host()), BAD_HOST),
    ]
}

/// The message of the first demand that `text` does not meet.
pub(crate) fn first_broken(demands: &[Demand], text: &str) -> Option<&'static str> {
    // The operator checks the spec in every pass, and compiling a pattern costs more than the rest of a small one.
    static COMPILED: Mutex<BTreeMap<String, Option<Regex>>> = Mutex::new(BTreeMap::new());
    let mut compiled = COMPILED.lock().unwrap_or_else(PoisonError::into_inner);
    let is_broken = |(pattern, _): &&Demand| {
        let regex = compiled.entry(pattern.clone()).or_insert_with(|| Regex::new(pattern).ok());
        !regex.as_ref().is_some_and(|it| it.is_match(text))
    };
    demands.iter().find(is_broken).map(|demand| demand.1)
}

/// One rule for each demand. A rule is silent while the one before it is broken, which would mislead it.
fn text_meeting(demands: &[Demand], most: u32) -> Schema {
    let rules = demands.iter().enumerate().map(|(index, (pattern, message))| {
        let earlier = demands[..index].last().map(|(earlier, _)| format!("!self.matches(r'{earlier}') || "));
        json!({"rule": format!("{}self.matches(r'{pattern}')", earlier.unwrap_or_default()), "message": message})
    });
    json_schema!({"type": "string", "nullable": true, "maxLength": most, "x-kubernetes-validations": Vec::from_iter(rules)})
}

pub(crate) fn url(_: &mut SchemaGenerator) -> Schema {
    text_meeting(&url_demands(), 512)
}

pub(crate) fn host_and_port(_: &mut SchemaGenerator) -> Schema {
    text_meeting(&host_and_port_demands(), 260)
}
