//! Addons that hold one range per node: what such a node is told to be, and how far a node-by-node move has come.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use podnet_crds::{AddonType, Network, cidr};
use serde::{Deserialize, Serialize};

use crate::model::{Reason, Time};

/// A node's orders in the peer table. Where the agent is the addon, it has none outside a node-by-node migration.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Role {
    pub addon: AddonType,
    /// The ranges of the node's side. Nodes with other ranges are on the other side.
    pub ranges: Vec<IpNet>,
    pub duty: Duty,
    /// Names the node's turn, so that no report from an earlier one counts.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub turn: String,
    /// Set for the nodes that may start a new mesh: how many of them there are. All others only join one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub founders: Option<u32>,
    /// The addon routes to its peers whatever their range, so two such nodes need no tunnel.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub crosses_ranges: bool,
    /// Addresses that the addon itself gave this node, which the other side routes to it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub claims: Vec<IpNet>,
    /// With an unmanaged addon, the host's own addresses in its ranges. The standing checks go to them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<IpAddr>,
}

/// What a node does on its side.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Duty {
    #[default]
    Serve,
    /// Run the network, but start no pod. Settled once no pod is left.
    Hold,
    /// Take the network off the host. Settled once it is gone.
    Leave,
}

impl Duty {
    /// Its spelling in roles, which no release may change.
    pub const fn id(self) -> &'static str {
        match self {
            Self::Serve => "Serve",
            Self::Hold => "Hold",
            Self::Leave => "Leave",
        }
    }
}

impl Role {
    /// What the agent puts in its status once it acts on this role.
    pub fn id(&self) -> String {
        format!("{} {} {} {}", self.addon.id(), cidr::join(&self.ranges), self.duty.id(), self.turn).trim_end().into()
    }

    /// Reads what [`Role::id`] wrote.
    pub fn from_id(id: &str) -> Option<Self> {
        let mut words = id.splitn(4, ' ');
        let (addon, ranges, duty) = (words.next()?, words.next()?, words.next()?);
        Some(Self {
            addon: serde_json::from_value(addon.into()).ok()?,
            ranges: cidr::split(ranges),
            duty: serde_json::from_value(duty.into()).ok()?,
            turn: words.next().unwrap_or_default().into(),
            ..Self::default()
        })
    }

    /// Whether a role's id belongs to `network`.
    pub fn id_is_of(id: &str, network: &Network) -> bool {
        id.starts_with(&format!("{} {} ", network.addon.id(), cidr::join(&network.cidrs)))
    }
}

/// A mesh that has no ring yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Founding {
    pub ranges: Vec<IpNet>,
    /// How many founders the consensus counts on. A majority of them forms the ring.
    pub size: u32,
    pub nodes: BTreeSet<String>,
}

/// The progress of a node-by-node migration.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Drain {
    pub sides: BTreeMap<String, Side>,
    /// One node changes at a time: two that left a mesh together could hand their addresses to each other.
    pub turn: Option<Turn>,
    /// When the last turn ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn_ended: Option<Time>,
}

/// One of a migration's two networks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Side {
    From,
    To,
}

/// The node that is changing sides.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Turn {
    pub node: String,
    pub step: Step,
    /// The UID of the addon's pod that ran the side being left.
    pub old_pod: Option<String>,
}

/// The steps of a turn, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    /// New pods are held off, and the others evicted.
    Draining,
    /// An unmanaged addon loses its label, and so its pod, which would put back whatever is removed.
    Dismissing,
    /// The old network is taken off the host.
    Leaving,
    /// The Node is created again with its new `podCIDR`, for an addon that reads that.
    Recreating,
    /// The new one starts, and every node learns the way to it. Pods are still held off.
    Joining,
    /// A probe pod on the node checks both sides.
    Probing,
}

impl Step {
    /// The word for a wait in this step.
    pub fn reason(self) -> Reason {
        match self {
            Self::Draining => Reason::Draining,
            Self::Dismissing => Reason::Dismissing,
            Self::Leaving => Reason::Leaving,
            Self::Recreating => Reason::Recreating,
            Self::Joining => Reason::Joining,
            Self::Probing => Reason::Probing,
        }
    }
}
