//! Reads the parts that all Kubernetes objects have.

use chrono::DateTime;
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::prelude::*;

/// The one place where Kubernetes' timestamps become ours.
pub fn instant(stamp: Option<&meta::Time>) -> Option<Time> {
    DateTime::from_timestamp(stamp?.0.as_second(), 0)
}

/// When `subresource`, or the object itself for the empty text, was last written.
pub fn last_write(meta: &ObjectMeta, subresource: &str) -> Time {
    let writes = meta.managed_fields.iter().flatten();
    let writes = writes.filter(|entry| entry.subresource.as_deref().unwrap_or_default() == subresource);
    let latest = writes.filter_map(|entry| instant(entry.time.as_ref())).max();
    latest.or(instant(meta.creation_timestamp.as_ref())).unwrap_or_default()
}

pub fn annotation<'a>(meta: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    meta.annotations.as_ref()?.get(key).map(String::as_str)
}

/// The owner that controls an object.
pub fn controller(meta: &ObjectMeta) -> Option<Owner> {
    let owner = meta.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))?;
    Some(Owner { kind: owner.kind.clone(), name: owner.name.clone() })
}

pub fn selector(selector: Option<meta::LabelSelector>) -> Selector {
    Selector(selector.and_then(|selector| selector.try_into().ok()))
}

/// A number that cannot be negative.
pub fn count(number: i32) -> u32 {
    number.try_into().unwrap_or(0)
}

/// The ranges written in some texts.
pub fn mentions<'a>(texts: impl IntoIterator<Item = &'a String>) -> Vec<IpNet> {
    let words = texts.into_iter().flat_map(|text| text.split(|c: char| !c.is_ascii_hexdigit() && !".:/".contains(c)));
    let range = |word: &str| {
        let word = word.trim_end_matches(['.', ':']);
        word.parse::<IpNet>().ok().or_else(|| word.rsplit_once(':')?.1.parse().ok())
    };
    let ranges = words.filter(|word| word.contains('/')).filter_map(range).map(|range| range.trunc());
    BTreeSet::from_iter(ranges).into_iter().take(256).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn ranges_are_found_in_any_text() {
        let text = r#"NO_PROXY=.svc,10.244.0.0/16 {"Network":"fd00:1::/48"} cidr:10.1.0.0/24. 110.244.0.0/16 1.2/3"#;
        let found = podnet_crds::cidr::join(&super::mentions([&text.to_owned()]));
        assert_eq!(found, "10.1.0.0/24,10.244.0.0/16,110.244.0.0/16,fd00:1::/48");
    }
}
