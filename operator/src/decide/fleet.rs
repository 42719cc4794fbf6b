//! The nodes that should have the pod network, and why each is or is not ready.

use std::collections::BTreeSet;

use podnet_crds::{AddonType, Network, NodeNetworkStatus, Subnet};

use super::cluster::{Cluster, KeyedPod, active};
use super::{addons, layout, roles};
use crate::addon::{Occupied, Workload};
use crate::model::object_ref::ObjectRef;
use crate::model::objects::{Hitch, Kubelet, Node, Pod};
use crate::model::reason::{Obstacle, Reason};
use crate::model::state::State;
use crate::model::{elapsed, some_of};
use crate::{addon, names};

/// How long a step that takes a moment may take before it counts as a fault.
const PATIENCE_SECONDS: i64 = 20;

/// Why a node is not ready.
#[derive(Clone, Debug, PartialEq)]
pub struct Cause {
    pub reason: Reason,
    pub message: String,
    /// Something is broken, as opposed to under way.
    pub fault: bool,
}

/// A step on the way.
pub(super) fn under_way(reason: Reason, message: impl Into<String>) -> Cause {
    Cause { reason, message: message.into(), fault: false }
}

/// Something broken.
pub(super) fn fault(reason: Reason, message: impl Into<String>) -> Cause {
    Cause { fault: true, ..under_way(reason, message) }
}

/// One node.
pub struct Member<'a> {
    pub name: &'a str,
    pub node: &'a Node,
    pub subnets: &'a [Subnet],
    /// Its agent pod, unless that is on its way out.
    pub agent: Option<KeyedPod<'a>>,
    /// The addon that runs beside the agent, if the node's network has one.
    pub addon: Option<AddonPod<'a>>,
    /// The network that the node is on.
    pub network: &'a Network,
    /// The last word from any agent on this node.
    pub report: Option<&'a NodeNetworkStatus>,
    /// The agent's and the addon's pod have the current revision.
    pub updated: bool,
    /// Those of the two that have not.
    pub outdated: Vec<KeyedPod<'a>>,
    /// Its pods are up, and have themselves found the network ready.
    pub working: bool,
    /// The last word was that pods here have a network. Routes outlast a restart of what keeps them.
    pub routed: bool,
    /// The agent has put the node's present subnets and role in force.
    pub synced: bool,
    /// `None` when the node is ready.
    pub cause: Option<Cause>,
}

/// A node's pod of the addon's DaemonSet.
#[derive(Clone, Copy)]
pub struct AddonPod<'a> {
    pub daemon_set: &'static str,
    /// `None` while it is missing or on its way out.
    pub pod: Option<KeyedPod<'a>>,
}

/// All of them.
pub struct Fleet<'a> {
    /// In name order.
    pub members: Vec<Member<'a>>,
    pub excluded: Vec<&'a str>,
    /// What runs on them, the agent first.
    pub workloads: Vec<Workload>,
    agent_revision: String,
}

impl<'a> Fleet<'a> {
    /// Judges every node.
    pub fn new(cluster: &'a Cluster<'a>, state: &'a State) -> Self {
        let ipam = addons::of(state.applied.addon).ipam();
        let mut fleet = Self {
            members: Vec::new(),
            excluded: Vec::new(),
            workloads: ipam.workloads(state),
            agent_revision: addon::builtin::revision(&state.template),
        };
        for (name, node) in cluster.snapshot.nodes.iter() {
            if addon::selects(&state.template, node) {
                fleet.members.push(ipam.judge(cluster, state, &fleet.workloads, (name, node)));
            } else {
                fleet.excluded.push(name);
            }
        }
        let occupied: Vec<(&str, &Node)> = occupied(cluster, state).collect();
        for workload in &mut fleet.workloads {
            let has_pod = |name: &str| cluster.pods_on(name).iter().any(|(_, pod)| belongs(pod, workload.name));
            let nodes = occupied.iter().map(|&(name, node)| Occupied { name, node, lacks_pod: !has_pod(name) });
            let nodes: Vec<Occupied> = nodes.collect();
            workload.stay_on(&state.template, &nodes);
            workload.keep_label(&state.equivalents);
        }
        fleet
    }

    /// The revision of the agent, and of the probe pods that share its image.
    pub fn agent_revision(&self) -> &str {
        &self.agent_revision
    }

    /// One node, unless it is excluded or gone.
    pub fn get(&self, name: &str) -> Option<&Member<'a>> {
        self.members.get(self.members.binary_search_by_key(&name, |member| member.name).ok()?)
    }

    /// Names the cause for nodes that have no subnet because none is free.
    pub fn mark_starved(&mut self, starved: &BTreeSet<String>, network: &Network) {
        for member in self.members.iter_mut().filter(|member| starved.contains(member.name)) {
            if member.cause.as_ref().is_some_and(|cause| cause.reason == Reason::NoSubnet) {
                member.cause = Some(fault(Reason::RangeFull, range_full(network)));
            }
        }
    }
}

/// The nodes that a label or a taint has excluded while pods on them use the network.
pub fn occupied<'a>(cluster: &Cluster<'a>, state: &State) -> impl Iterator<Item = (&'a str, &'a Node)> {
    cluster.snapshot.nodes.iter().filter(|(name, node)| {
        !addon::selects(&state.template, node)
            && cluster.is_set_up(name)
            && cluster.may_have_pod(name, |(_, pod)| pod.is_addressed())
    })
}

/// What to tell a user whose range has run out.
pub fn range_full(network: &Network) -> String {
    format!("{network} has no free subnet: widen spec.podNetwork.cidrs, or delete Nodes that are gone")
}

/// Whether a node that is not ready has a fault of some paths or some pods, while others work.
pub fn is_partial(report: &NodeNetworkStatus) -> bool {
    use Reason::*;
    [PeerNotRoutable, TransitFailed, ForwardingBlocked, RouteConflict, PodDetached, StoreRestored]
        .contains(&reason_of(report))
}

/// Why an agent says that its node is not ready.
pub fn reason_of(report: &NodeNetworkStatus) -> Reason {
    report.reason.as_str().into()
}

fn belongs(pod: &Pod, daemon_set: &str) -> bool {
    pod.shape.namespace == names::NAMESPACE && pod.shape.owner.as_ref().is_some_and(|owner| owner.name == daemon_set)
}

/// Why a node's pod of the agent's or the addon's DaemonSet does not run.
pub fn pod_trouble(namespace: &str, daemon_set: &str, pod: Option<KeyedPod>) -> Option<Cause> {
    let (what, missing, starting) = match daemon_set {
        names::AGENT => ("agent", Reason::AgentMissing, Reason::AgentStarting),
        _ => ("addon", Reason::AddonMissing, Reason::AddonStarting),
    };
    let Some((key, pod)) = pod else {
        let help = format!("see `kubectl -n {namespace} describe daemonset {daemon_set}`");
        return Some(under_way(missing, format!("the node has no {what} pod yet; if that lasts, {help}")));
    };
    let (name, waiting) = (key.rsplit('/').next().unwrap_or(key), pod.waiting.as_deref()?);
    let detail = format!("{name} is in {}: {}", waiting.reason, waiting.message.trim());
    Some(match waiting.hitch() {
        Hitch::Starting => under_way(starting, format!("{name} is starting")),
        Hitch::Image => fault(Reason::ImagePull, format!("{detail}; fix the image or its pull secret")),
        _ => fault(Reason::CrashLoop, format!("{detail}; see `kubectl -n {namespace} logs {name}`")),
    })
}

impl<'a> Member<'a> {
    /// Judges a node by its agent's word.
    pub(super) fn by_agent(
        cluster: &'a Cluster<'a>,
        state: &'a State,
        workloads: &[Workload],
        name: &'a str,
        node: &'a Node,
    ) -> Self {
        let pod_of = |daemon_set: &str| {
            let pods = cluster.pods_on(name).iter().copied().filter(|(_, pod)| belongs(pod, daemon_set));
            pods.filter(|(key, pod)| !cluster.snapshot.memory.is_leaving(key, pod)).max_by_key(|(_, pod)| pod.created)
        };
        let (side, role) = (roles::network(state, name), roles::role(state, name));
        let agent = pod_of(names::AGENT);
        let addon = workloads.get(1).filter(|_| side.addon != AddonType::Builtin);
        let addon = addon.map(|workload| AddonPod { daemon_set: workload.name, pod: pod_of(workload.name) });
        let is_outdated = |(_, pod): &KeyedPod| {
            let revision =
                pod.shape.labels.get(names::REVISION_LABEL).or(state.adopted.as_ref().map(|it| &it.revision));
            let revision = revision.map(|revision| state.equivalents.get(revision).unwrap_or(revision));
            !workloads.iter().any(|workload| belongs(pod, workload.name) && Some(&workload.revision) == revision)
        };
        let pods = || [agent].into_iter().chain(addon.map(|addon| addon.pod));
        let outdated: Vec<KeyedPod> = pods().flatten().filter(is_outdated).collect();

        let network = cluster.snapshot.node_networks.get(name);
        let report = network.and_then(|network| network.report.as_ref());
        let own_report = report.filter(|report| agent.is_some_and(|(_, pod)| pod.uid == report.agent_uid));
        let subnets = cluster.subnets(name);
        let in_force = |report: &NodeNetworkStatus| {
            network.is_some_and(|it| it.generation == report.observed_generation && !it.edited && it.subnets == subnets)
                && report.addon.as_ref().map(|addon| addon.role.clone()) == role.as_ref().map(|role| role.id())
        };
        let mut member = Self {
            name,
            node,
            subnets,
            agent,
            addon,
            network: side,
            report,
            updated: outdated.is_empty() && pods().all(|pod| pod.is_some()),
            outdated,
            working: node.kubelet != Kubelet::Unreachable
                && pods().all(|pod| pod.is_some_and(|(_, pod)| pod.ready))
                && own_report.is_some_and(|report| report.ready),
            routed: report.is_some_and(|report| report.ready || is_partial(report)),
            synced: report.is_some_and(in_force),
            cause: None,
        };
        member.cause = member.unreachable().or_else(|| member.diagnose(cluster, state, own_report));
        // A node is expected to be without a network during its turn. The migration's deadline covers that.
        let expected = |cause: &Cause| {
            ![Reason::NodeUnreachable, Reason::ImagePull, Reason::CrashLoop, Reason::HostSetupFailed]
                .contains(&cause.reason)
        };
        if role.is_some_and(|role| !role.turn.is_empty()) && member.cause.as_ref().is_none_or(expected) {
            member.cause = Some(under_way(Reason::Moving, "the node is changing its network"));
        }
        member
    }

    fn diagnose(&self, cluster: &Cluster, state: &State, own_report: Option<&NodeNetworkStatus>) -> Option<Cause> {
        let overdue = |since| elapsed(since, cluster.now, PATIENCE_SECONDS);
        let written = cluster.snapshot.node_networks.get(self.name).map_or(cluster.now, |network| network.written);
        if self.network.subnet_families().into_iter().any(|family| active(self.subnets, family).is_none()) {
            return Some(match (self.network.addon, self.node.pod_cidrs.first()) {
                (AddonType::Flannel, Some(own)) if overdue(self.node.created) => fault(
                    Reason::WrongRange,
                    format!(
                        "its podCIDR {own} is taken, or does not fit {}: delete the Node so that it registers again",
                        self.network
                    ),
                ),
                (AddonType::Flannel, None) => under_way(
                    Reason::NoSubnet,
                    "the Node has no podCIDR yet: if that lasts, check spec.addon.flannel.nodeAllocator",
                ),
                _ => under_way(Reason::NoSubnet, "the node has no subnet yet"),
            });
        }
        if self.node.addresses.is_empty() {
            return Some(under_way(Reason::NoAddress, "the Node has no InternalIP or ExternalIP yet"));
        }
        let addon = self.addon.and_then(|addon| pod_trouble(names::NAMESPACE, addon.daemon_set, addon.pod));
        let trouble = pod_trouble(names::NAMESPACE, names::AGENT, self.agent).or(addon);
        let Some((key, pod)) = self.agent.filter(|_| trouble.is_none()) else { return trouble };
        let name = key.rsplit('/').next().unwrap_or(key);
        let logs = format!("see `kubectl -n kube-system logs {name}`");
        let addon_is_new = self.addon_pod().is_some_and(|(_, pod)| !overdue(pod.since));
        match own_report {
            Some(report) if !report.ready && (addon_is_new || reason_of(report) == Reason::AwaitingRing) => {
                Some(under_way(reason_of(report), &report.message))
            }
            Some(report) if !report.ready => Some(fault(reason_of(report), &report.message)),
            _ if !self.working && overdue(pod.since.max(written))
                || !self.synced
                    && self.report.is_none_or(|it| it.addon.is_none())
                    && overdue(written.max(pod.since)) =>
            {
                Some(fault(Reason::AgentSilent, format!("{name} does not report on the node's network: {logs}")))
            }
            _ if !self.working => Some(under_way(Reason::AgentStarting, format!("{name} is starting"))),
            _ if !self.synced => Some(under_way(Reason::Syncing, "the agent is applying the node's subnets")),
            _ => self.pods_lack_network(cluster, state).or_else(|| self.not_current()),
        }
    }

    /// What keeps pods off a network that is itself in order.
    fn pods_lack_network(&self, cluster: &Cluster, state: &State) -> Option<Cause> {
        let cut_off = cluster.still_cut_off(self.name, self.node, self.network);
        if !cut_off.is_empty() {
            let message = format!("`podnet uninstall` took the network from {}: delete those pods", some_of(cut_off));
            return Some(fault(Reason::PodsCutOff, message));
        }
        let mismatch = layout::mismatch(cluster, &state.template.layout, self.name, self.node);
        mismatch.filter(|_| self.updated).map(|message| fault(Reason::CNIDirectory, message))
    }

    /// The cause that hides all others.
    pub(super) fn unreachable(&self) -> Option<Cause> {
        let message = "kubelet has stopped reporting: repair the node, or delete its Node";
        (!self.is_reachable()).then(|| fault(Reason::NodeUnreachable, message))
    }

    /// Why a node whose network works is still not ready.
    pub(super) fn not_current(&self) -> Option<Cause> {
        match &self.node.kubelet {
            Kubelet::NotReady(why) => Some(under_way(Reason::KubeletNotReady, format!("kubelet is not ready: {why}"))),
            _ if !self.updated => Some(under_way(Reason::Outdated, "its pod waits for its turn in the rollout")),
            _ => None,
        }
    }

    /// Whether a pod belongs to the agent's DaemonSet.
    pub fn is_agent((_, pod): &KeyedPod) -> bool {
        belongs(pod, names::AGENT)
    }

    /// Its pod of the addon's DaemonSet.
    pub fn addon_pod(&self) -> Option<KeyedPod<'a>> {
        self.addon?.pod
    }

    /// Whether its agent is there to take orders, whatever the state of the network.
    pub fn can_act(&self) -> bool {
        self.is_reachable() && self.synced && self.agent.is_some_and(|(_, pod)| pod.waiting.is_none())
    }

    /// Whether kubelet is reporting.
    pub fn is_reachable(&self) -> bool {
        self.node.kubelet != Kubelet::Unreachable
    }

    /// Whether a new pod can start here and reach others.
    pub fn is_usable(&self) -> bool {
        self.working && self.node.kubelet == Kubelet::Ready
    }

    /// Whether pods here have a network.
    pub fn is_serving(&self) -> bool {
        self.node.kubelet == Kubelet::Ready && self.routed
    }

    /// Whether the agent has the peer table in force up to `checkpoint`.
    pub fn has_reached(&self, checkpoint: &str) -> bool {
        self.is_reachable() && self.synced && self.report.is_some_and(|report| report.checkpoint == checkpoint)
    }

    /// The node as something waited for: by its cause where that is a fault, else by `reason` and `message`.
    pub fn obstacle(&self, reason: Reason, message: &str) -> Obstacle {
        let fault = self.cause.as_ref().filter(|cause| cause.fault);
        let (reason, message) = fault.map_or((reason, message), |cause| (cause.reason.clone(), &cause.message));
        reason.at(ObjectRef::node(self.name), message)
    }

    /// Why the node is not ready.
    pub fn not_ready(&self) -> Option<Obstacle> {
        self.cause.as_ref().map(|cause| self.obstacle(cause.reason.clone(), &cause.message))
    }
}
