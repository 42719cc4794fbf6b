//! How Builtin carries packets between nodes, and what agents report while that changes.

use std::fmt;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{AddonType, Backend, NetworkConfigSpec, PathReport};

/// Builtin's backend and MTU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Datapath {
    /// VXLAN or HostGateway.
    pub backend: Backend,
    /// The pods' MTU. Unset, it is the most that each node's link carries.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mtu: Option<u32>,
}

impl Datapath {
    /// What a spec asks for, if its addon is Builtin.
    pub fn from_spec(spec: &NetworkConfigSpec) -> Option<Self> {
        (spec.addon.kind == AddonType::Builtin).then(|| Self { backend: spec.addon.backend(), mtu: spec.addon.mtu })
    }

    /// The fields of `spec.addon` that ask for it.
    pub fn addon_fields(&self) -> [(&'static str, Value); 2] {
        [("mtu", json!(self.mtu)), ("builtin", json!({"backend": self.backend}))]
    }
}

impl fmt::Display for Datapath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let backend = if self.backend == Backend::Vxlan { "VXLAN" } else { "HostGateway" };
        match self.mtu {
            Some(mtu) => write!(f, "{backend} with MTU {mtu}"),
            None => write!(f, "{backend} with the detected MTU"),
        }
    }
}

/// A change of the backend, the MTU or both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DatapathChange {
    /// The backend and MTU at the start.
    pub from: Datapath,
    /// Those that the plan leads to.
    pub to: Datapath,
}

impl DatapathChange {
    /// Whether the backend changes.
    pub fn switches(&self) -> bool {
        self.from.backend != self.to.backend
    }

    /// Whether pods may get another MTU. A detected one follows the backend.
    pub fn resizes(&self) -> bool {
        self.from.mtu != self.to.mtu || self.switches() && self.to.mtu.is_none()
    }
}

/// What a host has to carry pod traffic over.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Uplink {
    /// The MTU of the link that has the Node's address.
    pub mtu: u32,
    /// The ranges around the Node's addresses that it reaches without a router.
    #[schemars(with = "Vec<String>", length(max = 8))]
    pub ranges: Vec<IpNet>,
    /// Whether the kernel gives new interfaces IPv6.
    pub ipv6: bool,
}

/// How far a node has come in a change of the backend or the MTU.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RetuningReport {
    /// Whether it waits for its podnet-mtu pod to change the running pods.
    pub resizing: bool,
    /// The pods that cannot be changed, and why.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 512))]
    pub unresized: String,
    /// What probes of the new kind and size have found. They count as crossed once every path has passed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trial: Option<PathReport>,
}
