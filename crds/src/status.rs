//! `NetworkConfig.status`: what the operator reports.

use chrono::{DateTime, Utc};
use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Datapath, DatapathChange, Network, WaveStatus};

fn is_zero(count: &u32) -> bool {
    *count == 0
}

/// What is in force, and what is still to do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NetworkConfigStatus {
    /// The generation that this status describes; -1 until the operator has seen the object.
    pub observed_generation: i64,
    /// The network in force. It changes when a migration completes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub applied: Option<Network>,
    /// Builtin's backend and MTU, as they were set. They change when a migration completes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub datapath: Option<Datapath>,
    /// The MTU in force with Builtin: the smallest that the pods of any node have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mtu: Option<u32>,
    /// How much of each range is left.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ranges: Vec<RangeUse>,
    /// The nodes, counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<NodeCounts>,
    /// What the checks found, worst first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<FindingStatus>,
    /// How many more findings there are. `podnet plan` lists all.
    #[serde(skip_serializing_if = "is_zero")]
    pub findings_omitted: u32,
    /// The planned, running or last migration.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub migration: Option<MigrationStatus>,
    /// Ready, Available, Reconciling, Stalled, Degraded and Migrating.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

impl Default for NetworkConfigStatus {
    fn default() -> Self {
        Self {
            observed_generation: -1,
            applied: None,
            datapath: None,
            mtu: None,
            ranges: Vec::new(),
            nodes: None,
            findings: Vec::new(),
            findings_omitted: 0,
            migration: None,
            conditions: Vec::new(),
        }
    }
}

impl NetworkConfigStatus {
    /// The condition of one type.
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    /// Whether the condition of one type is True.
    pub fn is(&self, kind: &str) -> bool {
        self.condition(kind).is_some_and(|condition| condition.status == "True")
    }
}

/// One aspect of the network's state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// The aspect.
    #[serde(rename = "type")]
    pub kind: String,
    /// True or False. Available and Degraded are Unknown while the operator may not list what they rest on.
    pub status: String,
    /// Why, as a stable word for tools.
    pub reason: String,
    /// Why, for people.
    pub message: String,
    /// When the status last changed.
    pub last_transition_time: DateTime<Utc>,
    /// The generation that this condition describes.
    pub observed_generation: i64,
}

/// A range's subnets, or with Calico its blocks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RangeUse {
    /// The range.
    #[schemars(with = "String")]
    pub cidr: IpNet,
    /// How many it has room for.
    pub capacity: u64,
    /// How many of them nodes hold.
    pub used: u64,
    /// How many are left.
    pub free: u64,
    /// Whether over 85% are taken, in all the ranges of its IP family together.
    pub nearly_full: bool,
}

/// How many nodes are in each state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeCounts {
    /// Nodes that should have the pod network.
    pub total: u32,
    /// Nodes whose addon pod is current, that can hand out an address, and whose packets reach their peers.
    pub ready: u32,
    /// Nodes whose addon pod is current.
    pub updated: u32,
    /// Nodes left out of the total: Windows, deselected, or with a taint that is not tolerated.
    pub excluded: u32,
    /// The nodes that are not ready, faults first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_ready: Vec<ObstacleStatus>,
    /// How many more nodes are not ready. `podnet status` lists all.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub not_ready_omitted: u32,
}

/// Something that is waited for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ObstacleStatus {
    /// The object, as Kind/name or Kind/namespace/name.
    pub object: String,
    /// The cause, as a stable word for tools.
    pub reason: String,
    /// The cause and the fix, for people.
    pub message: String,
}

impl std::fmt::Display for ObstacleStatus {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ({}): {}", self.object, self.reason, self.message)
    }
}

/// The result of one check.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FindingStatus {
    /// What was found, as a stable word. This is what acceptedRisks takes.
    pub code: String,
    /// An Error blocks. A Risk blocks until accepted. A Note informs.
    pub severity: Severity,
    /// The object, as Kind/name or Kind/namespace/name.
    pub object: String,
    /// The cause and the fix.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Severity {
    Error,
    Risk,
    Note,
}

/// A move from one network to another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MigrationStatus {
    /// The id to approve: a hash of from and to.
    pub plan: String,
    /// How far it has come.
    pub phase: Phase,
    /// Forward moves pods into `to`. Rollback returns them to `from`.
    pub direction: Direction,
    /// The network at the start.
    pub from: Network,
    /// The network that the plan leads to.
    pub to: Network,
    /// Set when it is the backend or the MTU that changes. `from` and `to` are then the same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub datapath: Option<DatapathChange>,
    /// Pods that still have to restart.
    pub pods_remaining: u32,
    /// The most pods that had to restart at any point, for showing progress.
    pub pods_total: u32,
    /// Each wave in order, where the migration keeps to waves.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waves: Vec<WaveStatus>,
    /// What the current phase waits for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blockers: Vec<ObstacleStatus>,
    /// How many more blockers there are.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub blockers_omitted: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    Preflight,
    AwaitingApproval,
    Preparing,
    Canary,
    Moving,
    Verifying,
    Retiring,
    Completed,
}

impl Phase {
    /// Its spelling in checkpoints, Events and metrics, which no release may change.
    pub const fn id(self) -> &'static str {
        match self {
            Self::Preflight => "Preflight",
            Self::AwaitingApproval => "AwaitingApproval",
            Self::Preparing => "Preparing",
            Self::Canary => "Canary",
            Self::Moving => "Moving",
            Self::Verifying => "Verifying",
            Self::Retiring => "Retiring",
            Self::Completed => "Completed",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Direction {
    Forward,
    Rollback,
}

impl Direction {
    /// Its spelling in checkpoints and annotations, which no release may change.
    pub const fn id(self) -> &'static str {
        match self {
            Self::Forward => "Forward",
            Self::Rollback => "Rollback",
        }
    }
}
