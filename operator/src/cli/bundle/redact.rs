//! Takes passwords and tokens out of what goes into a support bundle. No I/O.

use std::collections::BTreeSet;

use regex::Regex;
use serde_json::Value;

const GONE: &str = "REDACTED";
/// The words that mark a field, a variable or a flag as secret.
const SECRET: &str = "(?i:passw|passphrase|secret|token|credential|psk|(?:api|access|private)[-_]?key|authorization)";
/// A shorter secret would take ordinary words with it if it were removed wherever it appears.
const LEAST_LENGTH: usize = 6;

/// Remembers the secrets that it finds in objects, since a log may repeat them.
pub struct Redactor {
    is_secret: Regex,
    is_harmless: Regex,
    /// Each keeps its first group.
    patterns: Vec<Regex>,
    found: BTreeSet<String>,
}

impl Redactor {
    pub fn new() -> Result<Self, regex::Error> {
        let patterns = [
            r"()(?s:-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*-----|$))",
            r"()eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]*",
            r"((?:[Bb]earer|Basic) )[A-Za-z0-9._~+/=-]{8,}",
            r#"([a-z]://)[^/\s"@]+(?:@[^/\s"@]+)*@"#,
            r#"(https?://[^\s"?]*\?)[^\s"\\]+"#,
            &format!(r#"({SECRET}[A-Za-z_-]*\\*["']?\s?[=:]\s?\\*["']?)[^\s"'\\,{{}}\[\]]+"#),
            &format!(r#"(--[a-z-]*{SECRET}[a-z-]* )[^\s"'\\-][^\s"'\\]*"#),
        ];
        Ok(Self {
            is_secret: Regex::new(SECRET)?,
            is_harmless: Regex::new("^(?i:true|false|[0-9]{1,5}|[0-9a-f]*[.:][0-9a-f.:/,]+)$")?,
            patterns: patterns.into_iter().map(Regex::new).collect::<Result<_, _>>()?,
            found: BTreeSet::new(),
        })
    }

    fn take(&mut self, value: &mut Value) {
        if let Value::String(text) = value {
            self.found.extend(Some(std::mem::replace(text, GONE.into())).filter(|it| it.len() >= LEAST_LENGTH));
        }
    }

    /// Cleans an object. No name says what a variable holds, so only numbers, addresses and switches are kept of those.
    pub fn object(&mut self, value: &mut Value) {
        match value {
            Value::Object(fields) => {
                fields.retain(|key, _| key != "managedFields");
                let name = fields.get("name").and_then(Value::as_str).map(|name| self.is_secret.is_match(name));
                for (key, field) in fields {
                    let is_secret_variable = if key == "value" && field.is_string() { name } else { None };
                    match is_secret_variable {
                        Some(true) => self.take(field),
                        Some(false) if !field.as_str().is_some_and(|it| self.is_harmless.is_match(it)) => {
                            *field = GONE.into()
                        }
                        _ if field.is_string() && self.is_secret.is_match(key) => self.take(field),
                        _ => self.object(field),
                    }
                }
            }
            Value::Array(items) => {
                let mut follows_flag = false;
                for item in items {
                    let is_flag = item
                        .as_str()
                        .is_some_and(|it| it.starts_with('-') && !it.contains('=') && self.is_secret.is_match(it));
                    if std::mem::replace(&mut follows_flag, is_flag) { self.take(item) } else { self.object(item) }
                }
            }
            // ConfigMaps and annotations hold JSON as text.
            Value::String(text) => match serde_json::from_str(text).ok().filter(Value::is_object) {
                Some(mut inner) => {
                    self.object(&mut inner);
                    *value = inner;
                }
                None => *text = self.text(text),
            },
            _ => {}
        }
    }

    /// Cleans a log or a listing.
    pub fn text(&self, text: &str) -> String {
        let known = self.found.iter().rev().fold(text.to_owned(), |text, secret| text.replace(secret, GONE));
        self.patterns
            .iter()
            .fold(known, |text, pattern| pattern.replace_all(&text, format!("${{1}}{GONE}")).into_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_secret_goes_wherever_it_is_written_and_the_rest_stays() {
        let env = json!([
            {"name": "WEAVE_PASSWORD", "value": "hush hush 1"}, {"name": "ODD", "value": "hush2"},
            {"name": "IPALLOC_RANGE", "value": "10.32.0.0/12"},
        ]);
        let mut object = json!({
            "metadata": {"annotations": {"last-applied": json!({"env": env}).to_string()}},
            "data": {"content": json!({"netConf": {"Backend": {"Type": "ipsec", "PSK": "hush3"}}}).to_string()},
            "args": ["--etcd-password=hush4", "--password", "hush5", "--iface=eth0", "sh -c 'run --api-key hush6'"],
            "http": "https://shop/healthz?sig=hush7",
        });
        let mut redactor = Redactor::new().unwrap();
        redactor.object(&mut object);
        let log = "joined with hush hush 1\nproxy http://me:hush@8@proxy:3128/\nAuthorization: Bearer hush9hush\n\
                   map[password:hush10 port:6783] {\"token\": \"hush11\"} eyJhushhushhush.hushhushhush.hush\n\
                   -----BEGIN EC PRIVATE KEY-----\nhush12\n-----END EC PRIVATE KEY-----\nlast line";
        let all = format!("{object}{}", redactor.text(log));
        assert!(!all.contains("hush"), "{all}");
        for kept in
            ["10.32.0.0/12", "ipsec", "--iface=eth0", "https://shop/healthz", "proxy:3128", "port:6783", "last line"]
        {
            assert!(all.contains(kept), "{kept} is missing from {all}");
        }
    }
}
