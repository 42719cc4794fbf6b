//! Labels and time, in which every kind of object is described.

use std::collections::BTreeMap;

use kube::core::SelectorExt;

pub type Labels = BTreeMap<String, String>;

/// Something for each node, found by a hash of the name. Whoever fills it puts it in name order.
pub type ByNode<'a, T> = indexmap::IndexMap<&'a str, T, ahash::RandomState>;

/// A selector that may be absent or unreadable, and then matches nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selector(pub Option<kube::core::Selector>);

impl Selector {
    /// Whether it selects an object with these labels.
    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.as_ref().is_some_and(|selector| selector.matches(labels))
    }
}

pub type Time = chrono::DateTime<chrono::Utc>;

/// Whether at least `seconds` lie between `since` and `now`.
pub fn elapsed(since: impl Into<Time>, now: impl Into<Time>, seconds: i64) -> bool {
    (now.into() - since.into()).num_seconds() >= seconds
}
