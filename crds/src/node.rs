//! `NodeNetwork`: one node's share of the pod network.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{AddonType, Cni, PathReport, RetuningReport, Uplink, rules};

/// The subnets that a node holds. The operator writes this; edits are put back.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "podnet.dev", version = "v1alpha1", kind = "NodeNetwork", status = "NodeNetworkStatus")]
#[kube(derive = "PartialEq", category = "podnet")]
#[kube(doc = "One node's share of the pod network, named after the node. podnet writes it; users only read it.")]
pub struct NodeNetworkSpec {
    /// The node's subnets, oldest first. One per IP family, more once its pods have filled that, and those of both networks in a migration.
    #[serde(default)]
    #[schemars(length(max = 16))]
    pub subnets: Vec<Subnet>,
}

/// A subnet and its role.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Subnet {
    /// The subnet.
    #[schemars(schema_with = "rules::range")]
    pub cidr: IpNet,
    /// All are routed. New pods get addresses from Active; Staged waits its turn; Draining is being left.
    pub state: SubnetState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SubnetState {
    Staged,
    Active,
    Draining,
}

impl SubnetState {
    /// Its spelling in annotations, which no release may change.
    pub const fn id(self) -> &'static str {
        match self {
            Self::Staged => "Staged",
            Self::Active => "Active",
            Self::Draining => "Draining",
        }
    }
}

/// What the node's agent last saw. It is written only on a change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeNetworkStatus {
    /// The generation of the spec that the agent has put in force.
    pub observed_generation: i64,
    /// The UID of the agent pod that wrote this.
    #[serde(rename = "agentUID", skip_serializing_if = "String::is_empty")]
    pub agent_uid: String,
    /// The agent's protocol, and `PolicyQueues` if it runs the policy engine. A migration waits until every agent is current.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub capabilities: Vec<String>,
    /// Whether the node can hand out an address and has routes to its peers.
    pub ready: bool,
    /// Why it is not ready, as a stable word for tools.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 64))]
    pub reason: String,
    /// Why it is not ready, and the fix.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 1024))]
    pub message: String,
    /// What the standing checks find. The operator compares all nodes' reports, and names the node at fault in the config's status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paths: Option<PathReport>,
    /// The MTU that new pods get.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mtu: Option<u32>,
    /// What the host has to carry pod traffic over. Reported with Builtin.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uplink: Option<Uplink>,
    /// Set while the backend or the MTU changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retuning: Option<Box<RetuningReport>>,
    /// The last checkpoint of the peer table that is fully in force on this node.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub checkpoint: String,
    /// Routes on the host that are not podnet's, such as docker0's or a VPN's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub host_routes: Vec<HostRoute>,
    /// How many more such routes there are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_routes_omitted: Option<u32>,
    /// Subnets that are not Active but still in use. Reported only at the end of a migration.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub in_use: Vec<SubnetUse>,
    /// The node's addon, where that is not Builtin or the node is in a node-by-node migration.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub addon: Option<AddonReport>,
    /// The directories that containerd's config names. Unset if the agent finds no such config.
    #[serde(rename = "runtimeCNI", skip_serializing_if = "Option::is_none")]
    pub runtime_cni: Option<Cni>,
    /// How often this run of the agent has put back something that others removed or changed, by what it was.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub repairs: BTreeMap<String, u32>,
    /// A network on the host that the node is not meant to be on. The agent leaves it until it is told to remove it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remnant: Option<Remnant>,
    /// Set after a restore of etcd, while the agent routes subnets that the restored peer table lacks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restored: Option<Restored>,
}

/// An earlier network that is still on a host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Remnant {
    /// Its addon.
    pub addon: AddonType,
    /// Its ranges.
    #[schemars(with = "Vec<String>", length(max = 8))]
    pub ranges: Vec<IpNet>,
    /// Whether no pod is attached to it.
    pub unused: bool,
}

/// What an agent remembers from before a restore of etcd.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Restored {
    /// The last order to forget such subnets that came before this restore.
    #[schemars(length(max = 64))]
    pub since: String,
    /// Ranges that cover all those subnets. The operator gives out no new subnet in them.
    #[schemars(with = "Vec<String>", length(max = 64))]
    pub ranges: Vec<IpNet>,
    /// Whose they were: this node, and the nodes that the restored table lacks.
    #[schemars(length(max = 64))]
    pub hosts: Vec<LostHost>,
    /// How many pod sandboxes on this host hold an address in them.
    pub sandboxes: u32,
}

/// A host with subnets that a restore of etcd has lost the record of.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LostHost {
    /// Its Node's name.
    #[schemars(length(max = 253))]
    pub node: String,
    /// The subnets.
    #[schemars(with = "Vec<String>", length(max = 16))]
    pub subnets: Vec<IpNet>,
}

/// How a node's addon stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AddonReport {
    /// The addon, range and duty that the agent acts on.
    #[schemars(length(max = 512))]
    pub role: String,
    /// During the node's turn in a migration: no pod is left on the host, or the old network is off it.
    pub settled: bool,
    /// Whether Weave has an address ring.
    pub ring: bool,
    /// Flannel's lease, or during a migration the addresses that another addon gave this node or its pods.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>", length(max = 512))]
    pub claims: Vec<IpNet>,
    /// The host's own addresses in the range of an addon that podnet does not install.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>", length(max = 8))]
    pub addresses: Vec<IpAddr>,
    /// Weave peers that own addresses and are not connected, each as its name and its node's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub absent_owners: Vec<String>,
}

/// A route that something else put on the host.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct HostRoute {
    /// Where it leads.
    #[schemars(with = "String")]
    pub cidr: IpNet,
    /// The interface that it leaves by.
    pub device: String,
}

/// What still depends on a subnet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SubnetUse {
    /// The subnet.
    #[schemars(with = "String")]
    pub cidr: IpNet,
    /// How many pod sandboxes on the host hold an address in it.
    pub sandboxes: u32,
    /// The far ends of open connections that use the node's own address in it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>", length(max = 256))]
    pub connections_to: Vec<IpAddr>,
}
