//! The stored part of a migration's pace: its wave, its cordon, and the workloads that it has taken pods from.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::model::Time;

/// How the restarts of the present phase stand.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Pace {
    /// The wave that the batch belongs to.
    pub wave: Option<String>,
    pub signals: Signals,
}

/// The cordons with which podnet asks other operators to let go of a pod.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Signals {
    pub open: Option<Signal>,
    /// The UIDs of the pods for which one went unanswered.
    pub unanswered: BTreeSet<String>,
}

/// One node's cordon, and the UID of the pod that it is for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Signal {
    pub node: String,
    pub pod: String,
    pub since: Time,
}

impl Pace {
    /// Whether there is nothing to store.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// A workload that podnet has taken a ready pod from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Touched {
    /// How many available pods it has to get back to.
    pub available: u32,
    /// How many of its pods were failing when it had those.
    pub broken: u32,
    /// How many it had in all. With fewer, a successor has yet to be created.
    #[serde(default)]
    pub pods: u32,
    /// A successor has been available.
    pub proven: bool,
    /// When its newest pod was created, before podnet took any. Later ones are successors.
    pub newest: Time,
    /// A successor is awaited.
    pub down: bool,
    /// Since when nothing of podnet's doing has been in that successor's way.
    pub since: Time,
}
