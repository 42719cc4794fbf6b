//! What a decision asks for.

use ipnet::IpNet;
use podnet_crds::{Network, NetworkConfigStatus, Phase, Subnet};

use super::addons::calico::PoolWrite;
use crate::addon::Workload;
use crate::model::checks::Round;
use crate::model::peers::Part;
use crate::model::selector::Labels;
use crate::model::snapshot::Snapshot;
use crate::model::state::{ProxyRecord, State, Template};
use crate::model::store::Version;

/// The result of one pass.
#[derive(Debug, Default)]
pub struct Decision {
    /// Stored first, on condition that the stored state is still the snapshot's. If that fails, nothing else is done.
    pub state: Option<State>,
    /// Independent of each other: any of them may fail, in any order.
    pub actions: Vec<Action>,
    /// Set only when it differs from the config's.
    pub status: Option<NetworkConfigStatus>,
    pub events: Vec<Event>,
    /// Nothing depends on the clock, so the next pass can wait for a change.
    pub at_rest: bool,
    /// For the metrics. Set whenever a status was worked out, changed or not.
    pub readings: Option<Readings>,
}

/// How the network stands.
#[derive(Clone, Debug)]
pub struct Readings {
    pub status: NetworkConfigStatus,
    pub faulty_nodes: u32,
    pub ranges: Vec<RangeUse>,
}

/// How many of a range's subnets are taken.
#[derive(Clone, Debug, PartialEq)]
pub struct RangeUse {
    pub cidr: IpNet,
    pub used: u64,
    pub capacity: u64,
}

impl RangeUse {
    pub(super) fn new(network: &Network, cidr: IpNet, used: usize) -> Self {
        Self { cidr, used: used as u64, capacity: network.subnet_count(cidr) }
    }
}

/// A Kubernetes Event on the NetworkConfig.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub warning: bool,
    pub reason: String,
    pub message: String,
}

/// One request to the API server. A `version` of `None` creates.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    PutSubnets {
        node: String,
        version: Option<Version>,
        subnets: Vec<Subnet>,
    },
    DeleteNodeNetwork {
        node: String,
        version: Version,
    },
    Publish {
        part: Part,
        version: Option<Version>,
    },
    MirrorSubnets {
        node: String,
        uid: String,
        subnets: Vec<Subnet>,
    },
    SetNetworkUnavailable {
        node: String,
        uid: String,
        unavailable: bool,
        reason: String,
        message: String,
    },
    AddTaint {
        node: String,
        version: Version,
        key: &'static str,
        effect: &'static str,
        is_first: bool,
    },
    RemoveTaint {
        node: String,
        key: &'static str,
        index: usize,
    },
    /// `None` removes the label.
    LabelNode {
        node: String,
        uid: String,
        key: &'static str,
        value: Option<String>,
    },
    /// Removes the record of the pods that an uninstall left on a node.
    DropCutOff {
        node: String,
    },
    WritePool(Box<PoolWrite>),
    /// `reset` first replaces the DaemonSet's whole spec, since an apply leaves fields that others added.
    ApplyAddon {
        workload: Box<Workload>,
        reset: bool,
    },
    /// Deletes the DaemonSet of an adopted Flannel, once podnet's has taken over.
    RemoveUsualFlannel {
        namespace: String,
        uid: String,
    },
    SetPodCidrs {
        node: String,
        uid: String,
        pod_cidrs: Vec<IpNet>,
    },
    RecreateNode {
        node: String,
        pod_cidrs: Vec<IpNet>,
    },
    /// The same as a dry run, so that no node is drained for a re-creation that would be refused.
    RehearseRecreation {
        node: String,
        pod_cidrs: Vec<IpNet>,
    },
    DropSavedNode(Version),
    /// Deletes an addon that no node uses any more.
    RemoveAddon(Box<Workload>),
    ApplyDefinition {
        name: String,
    },
    /// Deletes a pod of the agent or the addon, so that its DaemonSet starts a current one.
    RestartAgent {
        key: String,
        uid: String,
    },
    Evict {
        key: String,
        uid: String,
    },
    CreateProbe {
        name: &'static str,
        node: String,
        template: Box<Template>,
        annotations: Labels,
    },
    DeleteProbe {
        key: String,
        uid: String,
    },
    RunChecks(Box<Round>),
    WriteProxyConfig {
        version: Version,
        text: String,
    },
    /// Keeps kube-proxy's original settings on its DaemonSet, or with `None` takes them off.
    RecordProxy(Option<ProxyRecord>),
    /// A new `restart_for` restarts kube-proxy's pods through their DaemonSet's own rolling update.
    PatchProxy {
        restart_for: String,
        min_ready_seconds: i32,
    },
}

impl Decision {
    /// Stores a state and does nothing else.
    pub(super) fn store(snapshot: &Snapshot, state: State) -> Self {
        let step = |state: &State| state.migration.as_ref().map(|migration| migration.checkpoint());
        let moved_on = snapshot.state().is_some_and(|stored| step(stored) != step(&state));
        let events = state.migration.iter().filter(|_| moved_on).map(|migration| {
            let kind = if migration.is_forward() { "Migration" } else { "Rollback" };
            let verb = if migration.phase == Phase::Completed { "are in" } else { "move to" };
            Event {
                warning: false,
                reason: format!("{kind}{:?}", migration.phase),
                message: format!("plan {}: pods {verb} {}", migration.plan, migration.target()),
            }
        });
        Self { events: events.collect(), state: Some(state), ..Self::default() }
    }

    /// Whether the config must be read afresh first, because acting on a stale pause or revert cannot be undone.
    pub fn needs_fresh_config(&self) -> bool {
        self.state.is_some()
            || self.actions.iter().any(|action| matches!(action, Action::Evict { .. } | Action::WritePool(_)))
    }
}
