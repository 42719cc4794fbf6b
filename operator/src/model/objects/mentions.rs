//! Finds where an object names addresses and ranges, and tells an allow-list from any other setting.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use serde_json::Value;

use crate::model::{Written, clip, may_have_address, written};

/// The most ranges that are kept of one place. Beyond that they are merged, and then the narrowest are dropped.
const RANGE_LIMIT: usize = 256;
/// The most bytes that are kept of a place's name.
const PLACE_LIMIT: usize = 200;

/// Parts of the names of settings that let addresses in or keep them out, without their separators.
const GATES: &str = "allow whitelist blacklist blocklist deny permit trust authoriz authoris firewall sourcerange \
                     sourceip sourcecidr mynetworks requireip realip ipblock accesscontrol accesslist inboundcidr \
                     internalproxies networkpolicy securitypolicy ipfilter iprestriction hostssl hostnossl createuser";
/// The same for words that are too short to look for inside others.
const GATE_WORDS: [&str; 4] = ["acl", "acls", "hba", "grant"];
/// Settings that only choose a route, whatever object they are in.
const ROUTES: [&str; 2] = ["noproxy", "masq"];
/// Fields that hold prose, bytes, or a copy of the object.
const IGNORED: [&str; 6] = [
    "managedFields",
    "binaryData",
    "description",
    "kubectl.kubernetes.io/last-applied-configuration",
    "kapp.k14s.io/original",
    "objectset.rio.cattle.io/applied",
];

/// What one place in an object names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Mention {
    /// Such as `data.nginx.conf`.
    pub place: String,
    /// It decides who is let in.
    pub is_gate: bool,
    pub ranges: Vec<IpNet>,
    /// The first value that has the form of a range, and is none.
    pub unreadable: Option<String>,
}

/// Collects the mentions of one object.
#[derive(Default)]
pub struct Mentions<'a> {
    /// The object's kind and name, which may be all that says what a list is for.
    title: &'a str,
    found: BTreeMap<(String, bool), (BTreeSet<IpNet>, Option<String>)>,
}

fn joined(text: &str) -> String {
    text.to_lowercase().replace(['-', '_', ' '], "")
}

fn names_gate(text: &str) -> bool {
    let (whole, mut words) = (joined(text), text.split(|c: char| !c.is_ascii_alphabetic()));
    GATES.split_whitespace().any(|gate| whole.contains(gate))
        || words.any(|word| GATE_WORDS.iter().any(|gate| gate.eq_ignore_ascii_case(word)))
}

fn is_gate(title: &str, place: &str, is_under_gate: bool, line: &str) -> bool {
    let own = format!("{place} {line}");
    let is_named = is_under_gate
        || names_gate(&format!("{title} {own}"))
        || line.trim_start_matches([' ', '\t', '-', '"', '\'']).starts_with("host ")
        || line.contains("'@'");
    is_named && !ROUTES.iter().any(|route| joined(&own).contains(route))
}

fn without_comment(line: &str) -> &str {
    let is_comment = ["#", "//", ";", "-- "].iter().any(|mark| line.trim_start().starts_with(mark));
    if is_comment { "" } else { line.split(" #").next().unwrap_or(line) }
}

impl<'a> Mentions<'a> {
    /// For the object with this kind and name.
    pub fn of(title: &'a str) -> Self {
        Self { title, ..Self::default() }
    }

    /// Reads a file, or the items of a list. A line that is only an entry belongs to the last one that had no address.
    pub fn texts<'t>(&mut self, place: &dyn Fn() -> String, texts: impl Iterator<Item = &'t str> + Clone) {
        if !texts.clone().any(may_have_address) {
            return;
        }
        // A heading is judged once, however long it is and however many entries it has.
        let (place, mut heading, mut heads_gate) = (clip(&place(), PLACE_LIMIT), "", None);
        for line in texts.flat_map(str::lines).map(without_comment).filter(|line| !line.trim().is_empty()) {
            let found = written(line);
            if found.is_empty() {
                (heading, heads_gate) = (line.trim_end(), None);
                continue;
            }
            let opens = heading.ends_with([':', '{', '[', '(', '>']) || heading.starts_with("--");
            let is_entry = opens || !line.contains(|c: char| c.is_alphabetic() && !c.is_ascii_hexdigit());
            let is_under_gate =
                is_entry && *heads_gate.get_or_insert_with(|| names_gate(&format!("{place} {heading}")));
            let is_gate = is_gate(self.title, &place, is_under_gate, line);
            let is_version = !is_gate && [&place, line].iter().any(|text| text.to_lowercase().contains("version"));
            let counts = |item: &Written| match item {
                Written::Doubtful(_) => is_gate,
                Written::Range(range) => !is_version || range.prefix_len() < 32 || line.len() > 80,
                Written::Unreadable(_) => true,
            };
            for item in found.into_iter().filter(counts) {
                let (ranges, unreadable) = self.found.entry((place.clone(), is_gate)).or_default();
                match item {
                    Written::Range(range) | Written::Doubtful(range) => drop(ranges.insert(range)),
                    Written::Unreadable(text) => drop(unreadable.get_or_insert(clip(&text, 64))),
                }
            }
        }
    }

    /// Reads all of a value, which is at `path`.
    pub fn value(&mut self, path: &str, value: &Value) {
        let path = &*clip(path, PLACE_LIMIT);
        match value {
            Value::String(text) => self.texts(&|| path.into(), [text.as_str()].into_iter()),
            Value::Array(items) => {
                self.texts(&|| path.into(), items.iter().filter_map(Value::as_str));
                for item in items.iter().filter(|item| !item.is_string()) {
                    match item["name"].as_str() {
                        Some(name) if item["value"].is_string() => {
                            self.value(&format!("{path}.{name}"), &item["value"])
                        }
                        _ => self.value(path, item),
                    }
                }
            }
            Value::Object(fields) => {
                self.texts(&|| path.into(), fields.keys().map(String::as_str));
                for (key, field) in fields.iter().filter(|(key, _)| !IGNORED.contains(&key.as_str())) {
                    self.value(format!("{path}.{key}").trim_start_matches('.'), field);
                }
            }
            _ => {}
        }
    }

    /// Everything that was found.
    pub fn all(self) -> Vec<Mention> {
        let mention = |((place, is_gate), (ranges, unreadable))| Mention {
            place,
            is_gate,
            ranges: Vec::from_iter::<BTreeSet<IpNet>>(ranges),
            unreadable,
        };
        self.found.into_iter().map(mention).collect()
    }

    /// The same, small enough to keep.
    pub fn kept(self) -> Vec<Mention> {
        let mut mentions = self.all();
        for mention in mentions.iter_mut().filter(|mention| mention.ranges.len() > RANGE_LIMIT) {
            mention.ranges = IpNet::aggregate(&mention.ranges);
            mention.ranges.sort_by_key(IpNet::prefix_len);
            mention.ranges.truncate(RANGE_LIMIT);
            mention.ranges.shrink_to_fit();
        }
        mentions.shrink_to_fit();
        mentions
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn gates(title: &str, value: Value) -> Vec<bool> {
        let mut mentions = Mentions::of(title);
        mentions.value("", &value);
        mentions.all().iter().map(|mention| mention.is_gate).collect()
    }

    #[test]
    fn an_allow_list_is_known_by_its_field_its_line_its_heading_or_its_object() {
        for (title, value) in [
            ("", json!({"metadata": {"annotations": {"example.com/whitelist-source-range": "10.244.0.0/16"}}})),
            ("", json!({"data": {"site.conf": "listen 80;\nallow 10.244.0.0/16;"}})),
            ("", json!({"data": {"db.conf": "host all all 10.244.0.0/16 md5"}})),
            ("", json!({"data": {"init.sql": "ALTER USER 'shop'@'10.244.%';"}})),
            ("", json!({"data": {"site.conf": "Require ip 10.244"}})),
            ("", json!({"data": {"a.yaml": "trusted_proxies:\n  - 192.0.2.0/24\n  - 10.244.0.0/16"}})),
            ("", json!({"args": ["--allowed-clients", "10.244.0.0/16"]})),
            ("", json!({"env": [{"name": "ALLOWED_NETS", "value": "10.244.0.0/16"}]})),
            ("ConfigMap office-allowlist", json!({"data": {"ranges": "10.244.0.0/16"}})),
        ] {
            assert_eq!(gates(title, value.clone()), [true], "{value}");
        }
    }

    #[test]
    fn other_settings_are_none_and_comments_and_versions_name_nothing() {
        assert_eq!(gates("ConfigMap allow-egress", json!({"data": {"NO_PROXY": "10.244.0.0/16"}})), [false]);
        assert_eq!(gates("ConfigMap oracle", json!({"data": {"a": "allow_ssl = on\npods = 10.244.0.0/16"}})), [false]);
        let idle = "# allow 10.244.0.0/16\nport 80 # 10.244.0.0/16\nversion: 10.244";
        assert_eq!(gates("", json!({"data": {"a": idle}, "description": "10.244.0.0/16"})), [true; 0]);
    }
}
