//! Reads the parts that all Kubernetes objects have.

use chrono::DateTime;
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::model::{Owner, Selector, Time};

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

/// The value of a quantity, such as `500m` or `2Gi`.
pub fn quantity(text: &str) -> Option<f64> {
    let (number, unit) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let (prefix, base) = unit.strip_suffix('i').map_or((unit, 1000_f64), |prefix| (prefix, 1024.0));
    let prefixes = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    let power = prefixes.iter().position(|it| *it == prefix.replace('K', "k"))? as i32 - 3;
    Some(number.parse::<f64>().ok().filter(|number| number.is_finite())? * base.powi(power))
}
