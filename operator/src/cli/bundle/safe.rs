//! Cuts what goes into a support bundle down to what is known to be safe. No I/O.

use std::collections::{BTreeSet, HashSet};
use std::net::IpAddr;

use regex::Regex;
use serde_json::{Map, Value};

const GONE: &str = "REDACTED";
/// A shorter secret would take ordinary words with it if it were removed wherever it appears.
const LEAST_LENGTH: usize = 6;

/// Keeps the listed fields of objects, and remembers the secret ones, since a message or a log may repeat them.
pub struct Filter {
    fields: Value,
    /// The texts in secret fields.
    secrets: BTreeSet<String>,
    /// Their words.
    secret_words: HashSet<String>,
    /// The words of the fields that are kept, but for messages.
    public_words: HashSet<String>,
    word: Regex,
    /// What a program wrote as it ended, where podnet quotes that.
    last_words: Regex,
    /// The places in a listing of links or rules that hold someone's own text. The groups stay.
    free_text: Regex,
}

/// What `fields` says of a key.
fn rule_for<'a>(fields: &'a Value, key: &str) -> Option<&'a Value> {
    let fields = fields.as_object()?;
    let is_prefix = |(name, _): &(&String, &Value)| name.strip_suffix('*').is_some_and(|start| key.starts_with(start));
    fields.get(key).or(fields.iter().find(is_prefix).map(|(_, rule)| rule))
}

/// Shows `visit` each text in a value, with the key that it is under.
fn each_text(key: &str, value: &mut Value, visit: &mut impl FnMut(&str, &mut String)) {
    match value {
        Value::String(text) => visit(key, text),
        Value::Array(items) => items.iter_mut().for_each(|item| each_text(key, item, visit)),
        Value::Object(fields) => fields.iter_mut().for_each(|(key, field)| each_text(key, field, visit)),
        _ => {}
    }
}

impl Filter {
    pub fn new() -> anyhow::Result<Self> {
        let link_names = r#"(\b[io]if(?:name)? (?:!= )?(?:\{[^}\n]*\}|"[^"\n]*"))"#;
        let (to_the_end, quoted) = (r#"(^\s*alias | comment ").*"#, r#""(?:[^"\\\n]|\\.)*""#);
        let one_word = r#"( --(?:comment|string|hex-string|log-prefix|nflog-prefix) +)[^\s"]\S*"#;
        Ok(Self {
            fields: serde_saphyr::from_str(include_str!("fields.yaml"))?,
            secrets: BTreeSet::new(),
            secret_words: HashSet::new(),
            public_words: HashSet::new(),
            word: Regex::new(r"[\w+~-]+(?:\.[\w+~-]+)*")?,
            last_words: Regex::new(r"(exit code -?\d+) .*")?,
            free_text: Regex::new(&format!("(?m){link_names}|{to_the_end}|{one_word}|{quoted}"))?,
        })
    }

    /// The safe fields of an object. Once every object has been through this, give each to [`Self::clean_messages`].
    pub fn object(&mut self, kind: &str, object: Value) -> Value {
        let fields = self.fields.get(kind).cloned().unwrap_or(Value::Object(Map::new()));
        let mut kept = self.keep(object, &fields).unwrap_or_default();
        each_text("", &mut kept, &mut |key, text| {
            if key != "message" {
                self.public_words.extend(self.word.find_iter(text).map(|word| word.as_str().to_owned()));
            }
        });
        kept
    }

    fn keep(&mut self, mut value: Value, rule: &Value) -> Option<Value> {
        if rule.is_null() {
            return Some(value);
        }
        if rule == "secret" {
            each_text("", &mut value, &mut |_, text| self.learn_secret(text));
            return None;
        }
        match value {
            Value::Array(items) => Some(items.into_iter().filter_map(|item| self.keep(item, rule)).collect()),
            Value::Object(fields) => {
                let mut kept = Map::new();
                for (key, field) in fields {
                    if let Some(field) = rule_for(rule, &key).and_then(|rule| self.keep(field, rule)) {
                        kept.insert(key, field);
                    }
                }
                Some(kept.into())
            }
            _ => None,
        }
    }

    fn learn_secret(&mut self, text: &str) {
        for word in self.word.find_iter(text).map(|word| word.as_str()) {
            if word.len() >= LEAST_LENGTH && word.parse::<IpAddr>().is_err() {
                self.secret_words.insert(word.into());
            }
        }
        // A phrase may be all short words.
        if text.len() >= LEAST_LENGTH && text.contains(' ') {
            self.secrets.insert(text.into());
        }
    }

    /// Cleans the messages that podnet has written into an object.
    pub fn clean_messages(&self, object: &mut Value) {
        each_text("", object, &mut |key, text| {
            if key == "message" {
                *text = self.text(&text.replace('\n', " "));
            }
        });
    }

    /// Cleans a message or a log.
    pub fn text(&self, text: &str) -> String {
        let mut text = self.last_words.replace_all(text, "$1").into_owned();
        for secret in &self.secrets {
            text = text.replace(secret, GONE);
        }
        let replace = |found: &regex::Captures| {
            let is_secret = self.secret_words.contains(&found[0]) && !self.public_words.contains(&found[0]);
            if is_secret { GONE.to_owned() } else { found[0].to_owned() }
        };
        self.word.replace_all(&text, replace).into_owned()
    }

    /// Cleans a listing of a host's links, routes or rules.
    pub fn listing(&self, text: &str) -> String {
        let replace = |found: &regex::Captures| match found.get(1) {
            Some(link_names) => link_names.as_str().to_owned(),
            None => format!("{}{GONE}", found.get(2).or(found.get(3)).map_or("", |start| start.as_str())),
        };
        self.free_text.replace_all(text, replace).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[track_caller]
    fn assert_keeps_only(text: &str, kept: &[&str]) {
        assert!(!text.contains("hush") && kept.iter().all(|it| text.contains(it)), "{text}");
    }

    #[test]
    fn only_listed_fields_stay_and_no_message_or_log_repeats_a_secret_one() {
        let metadata = json!({"name": "weave-net", "labels": {"a": "hush"}, "annotations": {"hush": "", "podnet.dev/settings": "hush"}});
        let env = json!([{"name": "ODD", "value": "hush me 1"}, {"name": "RANGE", "value": "10.32.0.0/12"}]);
        let container = json!({"args": ["--anything=hush-two", "weave-net"], "env": env, "later": "hush"});
        let flannel =
            json!({"netConf": {"Backend": {"Type": "ipsec", "PSK": "hush-three"}}, "carried": {"pod": ["hush"]}});
        let target = json!({"name": "shop", "http": "https://me:hush-four@shop/hush-five?a=hush-six"});
        let status = json!({"conditions": [{"message": "hush-five fails: exit code 1 hush\nhush"}]});
        let mut filter = Filter::new().unwrap();
        let mut objects = json!([
            filter.object("NetworkConfig", json!({"spec": {"checks": {"targets": [target]}}, "status": status})),
            filter.object("Pod", json!({"metadata": metadata, "spec": {"containers": [container]}})),
            filter.object(
                "ConfigMap",
                json!({"data": {"a": "hush"}, "stored": {"state": {"template": {"flannel": flannel}}}})
            ),
            filter.object("Secret", json!({"data": "hush"})),
        ]);
        filter.clean_messages(&mut objects);
        assert_keeps_only(&objects.to_string(), &["shop", "ODD", "ipsec", "REDACTED fails: exit code 1"]);
        let log =
            "weave-net in 10.32.0.0/12 says hush me 1, hush-two.\nkey=hush-three http://me:hush-four@proxy hush-six";
        assert_keeps_only(&filter.text(log), &["weave-net in 10.32.0.0/12 says", "@proxy"]);
    }

    #[test]
    fn a_listing_keeps_its_rules_without_anyones_text() {
        let listing = r#"    alias hush hush
            iifname { "veth*", "eth0" } oifname != "podnet0" log prefix "hush" drop comment "hush "hush" hush"
            -A INPUT -m comment --comment hush -m string --string "hush \" hush" -j LOG --log-prefix  hush -j ACCEPT"#;
        let kept = [r#"iifname { "veth*", "eth0" } oifname != "podnet0" log"#, "drop comment", "-j LOG", "-j ACCEPT"];
        assert_keeps_only(&Filter::new().unwrap().listing(listing), &kept);
    }
}
