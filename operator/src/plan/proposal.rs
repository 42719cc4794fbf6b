//! A change, with what it would cost.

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
