//! The stored part of a migration. Every later release must read it whole: add fields with defaults, and rename none.

use std::collections::BTreeMap;

use podnet_crds::{Datapath, DatapathChange, Direction, Network, NetworkConfigSpec, Phase};
use serde::{Deserialize, Serialize};

use super::{Entered, History, Pace, Touched};
use crate::model::{Drain, Side, Step, Time, Turn, elapsed};

/// The kinds of move.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum MigrationKind {
    /// Every node holds a subnet of both networks, and pods restart into the new one.
    InPlace,
    /// The same with a tracked addon's pools.
    Pools,
    /// Each node is drained and changes sides.
    NodeByNode,
    /// New nodes join on the new side, and the user removes the others.
    Replacement,
    /// Every node accepts both backends and MTUs, and then switches. No pod restarts.
    DatapathSwitch,
}

impl MigrationKind {
    /// Whether each node is in only one of the two networks at a time.
    pub fn has_sides(self) -> bool {
        matches!(self, Self::NodeByNode | Self::Replacement)
    }
}

/// An approved migration.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Migration {
    pub plan: String,
    pub kind: MigrationKind,
    pub from: Network,
    pub to: Network,
    /// Set when it is the backend or the MTU that changes. The two networks are then the same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub datapath: Option<DatapathChange>,
    pub direction: Direction,
    pub phase: Phase,
    pub started: Time,
    /// When the phase began.
    pub entered: Time,
    /// The risks accepted with the approval. They still hold when a revert removes the approval.
    pub accepted_risks: Vec<String>,
    pub pods_total: u32,
    /// The nodes whose pods are being evicted.
    pub batch: Vec<String>,
    /// How many batches, or steps of a node's turn, this phase has begun.
    pub batches: u32,
    /// Set when podnet manages kube-proxy for this migration.
    pub kube_proxy: Option<ProxyOriginal>,
    pub progress: Option<Progress>,
    /// Set when nodes move one by one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drain: Option<Drain>,
    #[serde(default, skip_serializing_if = "Pace::is_empty")]
    pub pace: Pace,
    /// By workload. It lasts until the migration turns round, or can no longer do so.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub touched: BTreeMap<String, Touched>,
    #[serde(default, skip_serializing_if = "History::is_empty")]
    pub history: History,
}

/// kube-proxy's settings before podnet changed them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProxyOriginal {
    pub range: String,
    pub min_ready_seconds: i32,
}

/// Their copy on kube-proxy's DaemonSet, which outlives a lost state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProxyRecord {
    pub plan: String,
    #[serde(flatten)]
    pub original: ProxyOriginal,
}

impl Migration {
    /// Begins a phase.
    pub fn enter(&mut self, phase: Phase, now: Time) {
        (self.phase, self.entered, self.batches, self.progress) = (phase, now, 0, None);
        (self.batch, self.pace) = Default::default();
        if phase == Phase::Preparing || phase >= Phase::Retiring {
            self.touched.clear();
        }
        self.history.phases.push(Entered { phase, direction: self.direction, at: now });
    }

    /// Begins the next step of a node-by-node move.
    pub fn take_step(&mut self, drain: Drain) {
        (self.drain, self.batches, self.progress) = (Some(drain), self.batches + 1, None);
    }

    /// Whether it has not completed.
    pub fn is_running(&self) -> bool {
        self.phase != Phase::Completed
    }

    /// Whether it moves toward `to`.
    pub fn is_forward(&self) -> bool {
        self.direction == Direction::Forward
    }

    /// The network that pods are leaving.
    pub fn origin(&self) -> &Network {
        if self.is_forward() { &self.from } else { &self.to }
    }

    /// The network that pods are going to.
    pub fn target(&self) -> &Network {
        if self.is_forward() { &self.to } else { &self.from }
    }

    /// The origin's and the target's backend and MTU, if those change.
    pub fn datapaths(&self) -> Option<[Datapath; 2]> {
        self.datapath.map(|it| if self.is_forward() { [it.from, it.to] } else { [it.to, it.from] })
    }

    /// What it leaves and what it leads to, in words.
    pub fn ends(&self) -> [String; 2] {
        let networks = || [self.origin(), self.target()].map(Network::to_string);
        self.datapaths().map_or_else(networks, |ends| ends.map(|end| end.to_string()))
    }

    /// Whether it may run only while the spec approves it. A change of the MTU alone disrupts nothing.
    pub fn needs_approval(&self) -> bool {
        self.datapath.is_none_or(|change| change.switches())
    }

    /// Whether a spec asks for one of its sides, in what this migration changes.
    pub fn is_asked(&self, spec: &NetworkConfigSpec, side: Side) -> bool {
        match self.datapath {
            Some(it) => Datapath::from_spec(spec) == Some(if side == Side::From { it.from } else { it.to }),
            None => Network::from_spec(spec).as_ref() == Ok(if side == Side::From { &self.from } else { &self.to }),
        }
    }

    /// Whether it adds or removes an IP family.
    pub fn changes_families(&self) -> bool {
        self.from.families() != self.to.families()
    }

    /// The side that nodes are going to.
    pub fn target_side(&self) -> Side {
        if self.is_forward() { Side::To } else { Side::From }
    }

    /// The node that is changing sides.
    pub fn turn(&self) -> Option<&Turn> {
        self.drain.as_ref()?.turn.as_ref()
    }

    /// Whether a node has left its network, and has not joined one yet.
    pub fn is_between_networks(&self) -> bool {
        self.turn().is_some_and(|turn| !matches!(turn.step, Step::Draining | Step::Probing))
    }

    /// Names this very step of a node's turn, or this very batch.
    pub fn barrier(&self) -> String {
        format!("{}/{}", self.checkpoint(), self.batches)
    }

    /// Names one restart of a Deployment. It stays on the template, because taking it off would restart the pods again.
    pub fn restart_stamp(&self) -> String {
        let turn = self.turn().map(|turn| format!("/{}", turn.node)).unwrap_or_default();
        format!("{}/{}/{}{turn}", self.plan, self.direction.id(), self.started.timestamp())
    }

    /// Names this very stay in this phase, so that no earlier answer can count for it.
    pub fn checkpoint(&self) -> String {
        format!("{}{}", self.stay_in(self.phase), self.entered.timestamp_millis())
    }

    /// How the checkpoint of any stay in `phase` begins.
    pub fn stay_in(&self, phase: Phase) -> String {
        format!("{}/{}/{}/", self.plan, self.direction.id(), phase.id())
    }
}

/// The clock behind a progress deadline.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// The work being timed. Other work starts the clock again.
    pub work: String,
    /// The highest score so far. Beating it starts the clock again, and flapping below it does not.
    pub best: i64,
    pub since: Time,
}

impl Progress {
    /// The clock after seeing `score` for `work`.
    pub fn track(previous: Option<&Self>, work: String, score: i64, now: Time) -> Self {
        match previous {
            Some(previous) if previous.work == work && score <= previous.best => previous.clone(),
            _ => Self { work, best: score, since: now },
        }
    }

    /// Whether the deadline has passed.
    pub fn is_overdue(&self, deadline_seconds: u32, now: Time) -> bool {
        elapsed(self.since, now, deadline_seconds.into())
    }
}
