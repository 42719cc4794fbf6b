//! One node, and why it is or is not ready.

use podnet_crds::{Addressing, Network, NodeNetworkStatus, Subnet};

use crate::model::{
    Cause, Cluster, KeyedPod, Kubelet, Node, ObjectRef, Obstacle, Pod, Presence, Reason, Symptom, WaitingReason,
    elapsed,
};
use crate::names;

/// How long an unmanaged addon's pod may take to turn ready. Such manifests probe it about every ten seconds.
pub const UNMANAGED_PATIENCE_SECONDS: i64 = 40;

/// One node.
pub struct Member<'a> {
    pub name: &'a str,
    /// Empty while it is [deleted](Presence::Deleted).
    pub node: &'a Node,
    pub presence: Presence,
    pub subnets: &'a [Subnet],
    /// Its agent pod, unless that is on its way out.
    pub agent: Option<KeyedPod<'a>>,
    /// The addon that runs beside the agent, if the node's network has one.
    pub addon: Option<AddonPod<'a>>,
    /// The network that the node is on.
    pub network: &'a Network,
    /// The last word from any agent on this node.
    pub report: Option<&'a NodeNetworkStatus>,
    /// The same, unless it is left from an earlier agent.
    pub own_report: Option<&'a NodeNetworkStatus>,
    /// The agent's and the addon's pod have the current revision.
    pub updated: bool,
    /// Those of the two that have not, and that the operator replaces.
    pub outdated: Vec<KeyedPod<'a>>,
    /// Its pods are up, and have themselves found the network ready.
    pub working: bool,
    /// The last word was that pods here have a network. Routes outlast a restart of what keeps them.
    pub routed: bool,
    /// The agent has put the node's present subnets and role in force.
    pub synced: bool,
    /// Its agent has the current revision and has reported, which shows that its image works.
    pub has_current_agent: bool,
    pub packets: Packets,
    /// `None` when the node is ready.
    pub cause: Option<Cause>,
}

/// What the standing checks say of a node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Packets {
    Unmeasured,
    /// It has only just started, and has not shown that they pass.
    Awaited,
    Pass,
    /// The node is the one at fault.
    Lost(Symptom),
}

/// A node's pod of the addon's DaemonSet.
#[derive(Clone, Copy)]
pub struct AddonPod<'a> {
    pub namespace: &'a str,
    pub daemon_set: &'a str,
    /// `None` while it is missing or on its way out.
    pub pod: Option<KeyedPod<'a>>,
}

impl<'a> AddonPod<'a> {
    /// Finds a node's newest pod of a DaemonSet, given by its namespace and name.
    pub fn on(cluster: &Cluster<'a>, node: &str, (namespace, daemon_set): (&'a str, &'a str)) -> Self {
        let is_its = |(_, pod): &KeyedPod| {
            pod.template.namespace == namespace && pod.is_of(daemon_set) && !cluster.snapshot.memory.is_leaving(pod)
        };
        let pod = cluster.snapshot.pods.daemons_and_probes(node).filter(is_its).max_by_key(|(_, pod)| pod.created);
        Self { namespace, daemon_set, pod }
    }
}

/// Why an addon's running pod that podnet does not restart does not count yet, or no longer does.
pub fn unready(cluster: &Cluster, (key, pod): KeyedPod) -> Option<Cause> {
    if pod.ready {
        return None;
    }
    let (namespace, name) = key.split_once('/')?;
    if elapsed(pod.since, cluster.now, UNMANAGED_PATIENCE_SECONDS) {
        Some(Reason::AddonDown.fault(format!("{name} is not ready: see `kubectl -n {namespace} logs {name}`")))
    } else {
        Some(Reason::AddonStarting.under_way(format!("{name} is starting")))
    }
}

/// Whether a node that is not ready has a fault of some paths or some pods, while others work.
pub fn is_partial(report: &NodeNetworkStatus) -> bool {
    use Reason::*;
    [
        PeerNotRoutable,
        TransitFailed,
        TunnelOpen,
        PolicyNotEnforced,
        ForwardingBlocked,
        RouteConflict,
        PodDetached,
        StoreRestored,
    ]
    .contains(&reason_of(report))
}

/// Why an agent says that its node is not ready.
pub fn reason_of(report: &NodeNetworkStatus) -> Reason {
    report.reason.as_str().into()
}

/// Whether a pod is of this DaemonSet in podnet's namespace.
pub fn belongs(pod: &Pod, daemon_set: &str) -> bool {
    pod.template.namespace == names::NAMESPACE && pod.is_of(daemon_set)
}

/// Whether a pod is the agent's.
pub fn is_agent((_, pod): &KeyedPod) -> bool {
    belongs(pod, names::AGENT)
}

/// Why a node's pod of the agent's or the addon's DaemonSet does not run.
pub fn pod_trouble(namespace: &str, daemon_set: &str, pod: Option<KeyedPod>) -> Option<Cause> {
    let (what, missing, starting) = match daemon_set {
        names::AGENT => ("agent", Reason::AgentMissing, Reason::AgentStarting),
        names::RESIZER => ("such", Reason::AddonMissing, Reason::AddonStarting),
        _ => ("addon", Reason::AddonMissing, Reason::AddonStarting),
    };
    let Some((key, pod)) = pod else {
        let help = format!("see `kubectl -n {namespace} describe daemonset {daemon_set}`");
        return Some(missing.under_way(format!("the node has no {what} pod yet; if that lasts, {help}")));
    };
    let (name, waiting) = (key.rsplit('/').next().unwrap_or(key), pod.waiting.as_deref()?);
    let detail = format!("{name} is in {}: {}", waiting.reason, waiting.message.trim());
    Some(match waiting.cause() {
        WaitingReason::Starting => starting.under_way(format!("{name} is starting")),
        WaitingReason::Image => Reason::ImagePull.fault(format!("{detail}; fix the image or its pull secret")),
        _ => Reason::CrashLoop.fault(format!("{detail}; see `kubectl -n {namespace} logs {name}`")),
    })
}

impl<'a> Member<'a> {
    /// How its pods get their addresses.
    pub fn addressing(&self) -> Addressing {
        self.network.addon.addressing()
    }

    /// The pods here that an uninstall has left without a network.
    pub fn still_cut_off(&self, cluster: &Cluster<'a>) -> Vec<&'a str> {
        let resumes = (self.addressing() == Addressing::Agent).then_some(self.network.addon);
        cluster.still_cut_off(self.name, self.node, resumes)
    }

    /// Whether it is not ready for this reason.
    pub fn has(&self, reason: Reason) -> bool {
        self.cause.as_ref().is_some_and(|cause| cause.reason == reason)
    }

    /// Its pods of the agent and the addon.
    pub fn pods(&self) -> impl Iterator<Item = KeyedPod<'a>> + use<'a> {
        self.agent.into_iter().chain(self.addon_pod())
    }

    /// The cause that hides all others.
    pub fn absence(&self) -> Option<Cause> {
        match self.presence {
            Presence::Present => None,
            Presence::Unreachable => Some(
                Reason::NodeUnreachable.fault("kubelet has stopped reporting: repair the node, or delete its Node"),
            ),
            Presence::Deleted => {
                Some(Reason::NodeDeleted.under_way("the Node has just been deleted, and may be created again"))
            }
        }
    }

    /// Why a node whose network works is still not ready.
    pub fn not_current(&self) -> Option<Cause> {
        match &self.node.kubelet {
            Kubelet::NotReady(why) => Some(Reason::KubeletNotReady.under_way(format!("kubelet is not ready: {why}"))),
            _ if !self.updated => Some(Reason::Outdated.under_way("its pod waits for its turn in the rollout")),
            _ => None,
        }
    }

    /// Its pod of the addon's DaemonSet, whoever installed that.
    pub fn addon_pod(&self) -> Option<KeyedPod<'a>> {
        self.addon?.pod
    }

    /// Whether its agent is there to take orders, whatever the state of the network.
    pub fn can_act(&self) -> bool {
        self.synced && self.runs_agent()
    }

    /// Whether its agent runs, though it may have yet to read its latest orders.
    pub fn runs_agent(&self) -> bool {
        self.presence == Presence::Present && self.agent.is_some_and(|(_, pod)| pod.waiting.is_none())
    }

    /// Whether its host can be expected to answer. One whose Node is deleted still can.
    pub fn is_reachable(&self) -> bool {
        self.presence != Presence::Unreachable
    }

    /// Whether its Node exists.
    pub fn has_node(&self) -> bool {
        self.presence != Presence::Deleted
    }

    /// Whether a new pod can start here and reach others.
    pub fn is_usable(&self) -> bool {
        self.working && self.node.kubelet == Kubelet::Ready
    }

    /// Whether its packets are measured, and none has reached a peer yet. That keeps a new node closed to pods.
    pub fn is_untried(&self) -> bool {
        let has_crossed = self.report.and_then(|report| report.paths.as_ref()).is_some_and(|paths| paths.crossed);
        matches!(self.packets, Packets::Awaited | Packets::Lost(_)) && !has_crossed
    }

    /// Whether its agent's present word is that it has no address left. The pods that it has work.
    pub fn is_full(&self) -> bool {
        self.can_act() && self.own_report.is_some_and(|it| !it.ready && reason_of(it) == Reason::AddressesExhausted)
    }

    /// Whether pods here have a network.
    pub fn is_serving(&self) -> bool {
        self.node.kubelet == Kubelet::Ready && self.routed
    }

    /// Whether the agent has the peer table in force up to `checkpoint`.
    pub fn has_reached(&self, checkpoint: &str) -> bool {
        self.is_reachable() && self.synced && self.report.is_some_and(|report| report.checkpoint == checkpoint)
    }

    /// The node as something waited for: by its cause if that is a fault or its deletion, else by `reason` and `message`.
    pub fn obstacle(&self, reason: Reason, message: &str) -> Obstacle {
        let fault = self.cause.as_ref().filter(|cause| cause.fault || !self.has_node());
        let (reason, message) = fault.map_or((reason, message), |cause| (cause.reason.clone(), &cause.message));
        reason.at(ObjectRef::node(self.name), message)
    }

    /// Why the node is not ready.
    pub fn not_ready(&self) -> Option<Obstacle> {
        self.cause.as_ref().map(|cause| self.obstacle(cause.reason.clone(), &cause.message))
    }
}
