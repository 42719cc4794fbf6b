//! What gives pods their network or enforces policy on a cluster, whoever installed it.

use ipnet::IpNet;
use podnet_crds::AddonType;
use serde_json::Value;

use crate::model::{ObjectRef, Owner, Time, stored_range};

/// A DaemonSet, in any namespace, that runs a network addon or a policy engine, or may since it is on the host network.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HostDaemonSet {
    pub uid: String,
    pub created: Time,
    pub owner: Option<Owner>,
    /// podnet rendered it.
    pub managed: bool,
    /// The names of the programs that it runs.
    pub runs: Vec<&'static str>,
    pub spec: Value,
}

impl HostDaemonSet {
    /// The spec of its pods.
    pub fn pod(&self) -> &Value {
        &self.spec["template"]["spec"]
    }
}

/// How a policy engine tells pods apart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Enforcement {
    /// An `ipBlock` matches a pod that has an address in it.
    ByAddress,
    /// An `ipBlock` never matches a pod.
    ByIdentity,
}

/// A setting that says what the pod range is.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub ranges: Vec<IpNet>,
    pub object: ObjectRef,
    pub field: &'static str,
}

impl Record {
    /// A record of a list of ranges, if it has any.
    pub fn new(object: ObjectRef, field: &'static str, list: &str) -> Option<Self> {
        let ranges: Vec<IpNet> = list.split([',', ' ']).filter_map(stored_range).collect();
        (!ranges.is_empty()).then_some(Self { ranges, object, field })
    }
}

/// An addon or a policy engine that runs.
#[derive(Clone, Debug, PartialEq)]
pub struct Running {
    pub name: &'static str,
    pub object: ObjectRef,
    /// Set if podnet can move it.
    pub addon: Option<AddonType>,
    /// podnet runs it.
    pub managed: bool,
    /// Pods get their addresses from it.
    pub is_network: bool,
    pub enforces: Option<Enforcement>,
    /// It goes on enforcing when pods get their network from another addon.
    pub is_independent: bool,
    /// What its user can do, if podnet cannot move it.
    pub possible: &'static str,
    pub record: Option<Record>,
}

impl Running {
    /// One of which nothing is known.
    pub fn unnamed() -> Self {
        Self {
            name: "Unknown",
            object: ObjectRef::fixed("DaemonSet", ""),
            addon: None,
            managed: false,
            is_network: true,
            enforces: None,
            is_independent: false,
            possible: "",
            record: None,
        }
    }
}
