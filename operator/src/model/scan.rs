//! A search of the whole cluster for what depends on a range.

use podnet_crds::Network;

use super::{Finding, Time};

/// What a scan is for.
#[derive(Clone, Debug, PartialEq)]
pub struct ScanOrder {
    pub plan: String,
    pub from: Network,
    pub to: Network,
    /// The UID and the generation of the config that asked for it. It reads everything that was written before that.
    pub config: (String, i64),
}

/// Scans for one spec that have failed, one after the other.
#[derive(Clone, Debug)]
pub struct ScanFailure {
    /// As in [`ScanOrder`].
    pub config: (String, i64),
    pub first: Time,
    pub last: Time,
    pub cause: String,
}

/// What one has found.
#[derive(Clone, Debug)]
pub struct Scan {
    pub order: ScanOrder,
    pub began: Time,
    pub ended: Time,
    pub findings: Vec<Finding>,
}
