//! What an entry of `acceptedRisks` covers.

use super::{ObjectRef, Reason};

/// Whether `entry` accepts a finding. It is a code, `Code:Kind/namespace/name`, `Code:Kind/name` or `Code:Namespace/name`.
pub fn covers(entry: &str, code: &str, object: &ObjectRef) -> bool {
    let Some((named, scope)) = entry.split_once(':') else { return entry.trim() == code };
    let (kind, key) = scope.trim().split_once('/').unwrap_or((scope.trim(), ""));
    let is_around = kind.eq_ignore_ascii_case("Namespace") && object.key.split_once('/').is_some_and(|it| it.0 == key);
    named.trim() == code && (is_around || kind.eq_ignore_ascii_case(&object.kind) && key == object.key)
}

impl Reason {
    /// Whether one of the entries accepts this code on `object`.
    pub fn is_accepted(&self, object: &ObjectRef, entries: &[String]) -> bool {
        let code = self.to_string();
        entries.iter().any(|entry| covers(entry, &code, object))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_covers_its_code_on_its_own_object_or_namespace_only() {
        let accepts = |entry: &str| covers(entry, "BarePod", &ObjectRef::pod("dev/scratch"));
        for entry in ["BarePod", "BarePod:Pod/dev/scratch", "BarePod: pod/dev/scratch ", "BarePod:Namespace/dev"] {
            assert!(accepts(entry), "{entry}");
        }
        let scopes =
            ["", "Pod", "Pod/dev", "Pod/scratch", "Pod/dev/scratch-2", "Pod/dev/*", "Job/dev/scratch", "Namespace/"];
        for scope in scopes.into_iter().chain(["Namespace/de", "Namespace/dev/scratch", "Namespace/scratch"]) {
            assert!(!accepts(&format!("BarePod:{scope}")), "{scope}");
        }
        assert!(!accepts("LocalStorage:Pod/dev/scratch") && !accepts(""));
        assert!(covers("Unknown:Node/dev", "Unknown", &ObjectRef::node("dev")));
        assert!(!covers("Unknown:Namespace/dev", "Unknown", &ObjectRef::node("dev")));
    }
}
