//! What the checks of a change are given, and what they come to.

use super::{Capacity, Change};
use crate::model::{Finding, KeyedPod};

/// A change, examined.
pub struct Proposal<'a> {
    pub plan: String,
    pub change: Change,
    /// The pods that must restart.
    pub pods: Vec<KeyedPod<'a>>,
    pub capacity: Vec<Capacity>,
    /// Worst first.
    pub findings: Vec<Finding>,
}
