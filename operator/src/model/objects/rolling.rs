//! What decides whether a Deployment's own rolling update can restart its pods.

use crate::model::{Labels, Time};

/// How much of each of [`RESOURCES`].
pub type Quantities = [f64; 5];

/// What a quota may limit, by both names that it has there.
pub const RESOURCES: [[&str; 2]; 5] = [
    ["pods", "count/pods"],
    ["requests.cpu", "cpu"],
    ["requests.memory", "memory"],
    ["limits.cpu", "limits.cpu"],
    ["limits.memory", "limits.memory"],
];

/// A Deployment's rolling update.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rolling {
    /// What in its spec keeps a new pod from starting beside the old ones.
    pub bar: Option<&'static str>,
    /// Its node selector, if no node can run two of its pods.
    pub one_per_node: Option<Labels>,
    /// What one pod takes from a quota.
    pub demand: Quantities,
    /// The annotation with which podnet last restarted it.
    pub restarted_for: String,
    pub update: Update,
    /// Since when the API server has refused its new pods.
    pub refused_since: Option<Time>,
    /// Since when more of its pods have been down than an update may take down.
    pub short_since: Option<Time>,
}

/// How the latest update of a Deployment stands.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Update {
    #[default]
    Done,
    UnderWay,
    /// It has passed its own progress deadline.
    Failed,
}
