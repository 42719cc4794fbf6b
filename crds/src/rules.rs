//! Schemas with the CEL rules that make the API server refuse bad input.
//!
//! Messages use `format`: joining strings with `+` exceeds the API server's cost budget.

use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use crate::DIRECTORY_PATTERN;
use crate::cidr::SPECIAL_RANGES;

const NAME: &str = "^[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$";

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
                "rule": "[4, 6].all(f, self.filter(c, isCIDR(c) && cidr(c).ip().family() == f).size() <= 1)",
                "message": "two ranges of one IP family: give one IPv4 range, one IPv6 range, or one of each. \
                    To move to a new range, replace the old one",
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
                    "'the IPv{family} range is smaller than the /%d that one node gets: \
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
