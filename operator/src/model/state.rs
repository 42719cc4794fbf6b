//! What the operator keeps in the `podnet-state` ConfigMap. Nothing owns that, so it outlives the config and CRDs.
//!
//! Every later release must read this whole: add fields with defaults, and never rename one.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use podnet_crds::{
    AddonType, Backend, Direction, Network, NetworkConfigSpec, Phase, Resources, SecretName, Toleration, cidr,
};
use serde::{Deserialize, Serialize};

use super::{
    Data, Drain, Entered, FlannelSettings, Founding, History, Labels, Layout, Pace, Side, Step, Time, Turn,
    WeaveSettings, elapsed, sealed,
};

/// Raised only for a change that an older operator would misread. That operator then refuses to act.
pub const FORMAT: u64 = 2;

/// What is in force, and how far the current work has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    pub applied: Network,
    pub settings: Settings,
    pub template: Template,
    /// `expectedNodes` has been met once.
    pub reached_expected_nodes: bool,
    /// The running or the last migration.
    pub migration: Option<Migration>,
    /// The last migration's plan id, for as long as the spec still approves it.
    pub spent_approval: Option<String>,
    pub rollout: Option<Progress>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub founding: Option<Founding>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopted: Option<Adopted>,
    /// An install of Flannel as podnet found it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopted_flannel: Option<FlannelSettings>,
    /// The UID of its DaemonSet, the only one that podnet may delete.
    #[serde(default, rename = "adoptedFlannelUID", skip_serializing_if = "Option::is_none")]
    pub adopted_flannel_uid: Option<String>,
    /// Revisions of an earlier release's addon pods, each with the one that it counts as.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub equivalents: BTreeMap<String, String>,
}

/// An install of Weave as podnet found it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Adopted {
    pub settings: WeaveSettings,
    /// The revision that its pods count as, so that adopting them restarts none.
    pub revision: String,
}

/// The parts of the last accepted spec that take effect at once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    pub backend: Backend,
    pub service_ranges: Vec<IpNet>,
    pub reserved_ranges: Vec<IpNet>,
    pub non_masquerade: Vec<IpNet>,
    /// podnet, and not the controller manager, gives Nodes their `podCIDR`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sets_pod_cidrs: bool,
    /// The standing checks are turned off.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skips_checks: bool,
    /// The key of the DaemonSet of an External addon.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guest: Option<String>,
}

impl Settings {
    /// The settings that a spec asks for.
    pub fn from_spec(spec: &NetworkConfigSpec) -> Self {
        let sorted = |texts: &[String]| BTreeSet::from_iter(texts.iter().filter_map(|text| cidr::parse(text).ok()));
        let ranges = |texts| Vec::from_iter(sorted(texts));
        let guest = spec.addon.external.as_ref().filter(|_| spec.addon.kind == AddonType::External);
        Self {
            backend: spec.addon.backend(),
            service_ranges: ranges(&spec.service_cidrs),
            reserved_ranges: ranges(&spec.reserved_cidrs),
            non_masquerade: ranges(&spec.non_masquerade_cidrs),
            sets_pod_cidrs: spec.addon.node_allocator() == podnet_crds::NodeAllocator::Podnet,
            skips_checks: !spec.checks.continuous,
            guest: guest.map(|it| format!("{}/{}", it.daemon_set.namespace, it.daemon_set.name)),
        }
    }
}

/// What the chart tells the operator about its install, to pass on to the agent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Install {
    pub image: String,
    pub pull_policy: String,
    pub pull_secrets: Vec<String>,
    pub api_host: String,
    pub api_port: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub json_logs: bool,
}

/// Everything that the addon's DaemonSet is rendered from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Template {
    pub install: Install,
    pub agent_image: String,
    pub resources: Option<Resources>,
    pub mtu: Option<u32>,
    pub node_selector: Labels,
    pub tolerations: Vec<Toleration>,
    pub pull_secrets: Vec<SecretName>,
    #[serde(skip_serializing_if = "Layout::is_usual")]
    pub layout: Layout,
    /// Set for as long as any node may run Weave.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weave: Option<WeaveSettings>,
    /// Likewise for Flannel.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flannel: Option<FlannelSettings>,
    /// The image of Builtin's policy engine, for as long as any node may run that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub engine: Option<String>,
}

impl Template {
    /// The template that a spec asks for, without the addon's own settings.
    pub fn new(spec: &NetworkConfigSpec, install: &Install) -> Self {
        Self {
            install: install.clone(),
            agent_image: spec.agent.image.clone(),
            resources: spec.agent.resources.clone(),
            mtu: spec.addon.mtu,
            node_selector: spec.addon.node_selector.clone(),
            tolerations: spec.addon.tolerations.clone(),
            pull_secrets: spec.addon.image_pull_secrets.clone(),
            layout: Layout::default().with(&spec.addon),

            ..Self::default()
        }
    }
}

/// An approved migration.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Migration {
    pub plan: String,
    pub from: Network,
    pub to: Network,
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
        self.history.phases.push(Entered { phase, direction: self.direction, at: now });
    }

    /// For how many seconds this phase has been at work.
    pub fn seconds_at_work(&self, now: Time) -> i64 {
        (self.pace.held_since.unwrap_or(now) - self.entered).num_seconds().saturating_sub(self.pace.held_seconds)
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

    /// Names this very stay in this phase, so that no earlier answer can count for it.
    pub fn checkpoint(&self) -> String {
        format!("{}/{:?}/{:?}/{}", self.plan, self.direction, self.phase, self.entered.timestamp_millis())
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

/// The ConfigMap, as read.
#[derive(Clone, Debug, PartialEq)]
pub enum Stored {
    Whole(Box<State>),
    /// Edited by hand. It is rebuilt like one that was deleted.
    Damaged,
    /// Intact but beyond this release, with the reason. It is never overwritten.
    Newer(String),
}

impl State {
    /// The migration that has begun and not completed.
    pub fn running(&self) -> Option<&Migration> {
        self.migration.as_ref().filter(|migration| migration.is_running())
    }

    /// The same, to change.
    pub fn running_mut(&mut self) -> Option<&mut Migration> {
        self.migration.as_mut().filter(|migration| migration.is_running())
    }

    /// The network that every node should end up in.
    pub fn target(&self) -> &Network {
        self.running().map_or(&self.applied, Migration::target)
    }

    /// Its ConfigMap's data.
    pub fn encode(&self) -> Data {
        let mut content = serde_json::json!(self);
        // The oldest format that says it all, so that an earlier release can still take over where that is safe.
        let has_guest = self.running().is_some_and(|it| it.drain.is_some() && it.to.addon.is_guest());
        content["format"] = if has_guest || self.template.engine.is_some() { FORMAT } else { 1 }.into();
        sealed::seal(format!("{content:#}"))
    }

    /// Reads the ConfigMap.
    pub fn decode(data: &Data) -> Stored {
        let Some(content) = sealed::open(data).and_then(|text| serde_json::from_str::<serde_json::Value>(text).ok())
        else {
            return Stored::Damaged;
        };
        let format = &content["format"];
        if format.as_u64().is_none_or(|format| format > FORMAT) {
            return Stored::Newer(format!("it has format {format}, and this release reads up to {FORMAT}"));
        }
        serde_json::from_value(content).map_or_else(|error| Stored::Newer(error.to_string()), Stored::Whole)
    }
}
