//! Judges a node by its agent's word.

use podnet_crds::{Addressing, NodeNetworkStatus};

use super::{AddonPod, DesiredNetwork, Member, Packets, belongs, is_partial, layout, pod_trouble, reason_of, unready};
use crate::manifests::image;
use crate::model::{
    Cause, Cluster, KeyedPod, Node, Pod, Presence, Reason, State, UnmanagedAddon, Workload, active, digest, elapsed,
    some_of, speaks_protocol,
};
use crate::names;

/// How long a step that takes a moment may take before it counts as a fault.
const PATIENCE_SECONDS: i64 = 20;

/// Judges a node by its agent's word.
pub fn by_agent<'a>(
    cluster: &'a Cluster,
    desired: &DesiredNetwork<'a>,
    workloads: &[Workload],
    unmanaged: Option<&UnmanagedAddon<'a>>,
    (name, node, presence): (&'a str, &'a Node, Presence),
) -> Member<'a> {
    let (state, side, role) = (desired.state, desired.network(name), desired.role(name));
    let agent = AddonPod::on(cluster, name, (names::NAMESPACE, names::AGENT)).pod;
    let unmanaged = unmanaged.filter(|unmanaged| unmanaged.kind == side.addon);
    let own = workloads.iter().find(|it| it.addon == Some(side.addon)).map(|it| (names::NAMESPACE, it.name));
    let addon = unmanaged.map(UnmanagedAddon::place).or(own).map(|place| AddonPod::on(cluster, name, place));
    let pods = || [agent].into_iter().chain(addon.map(|addon| addon.pod));

    let network = cluster.snapshot.node_networks.get(name);
    let report = network.and_then(|network| network.report.as_ref());
    let own_report = report.filter(|report| agent.is_some_and(|(_, pod)| pod.uid == report.agent_uid));
    let has_current_agent =
        own_report.is_some_and(speaks_protocol) && !agent.is_some_and(|(_, pod)| is_outdated(state, workloads, pod));
    let mut outdated: Vec<KeyedPod> = Vec::new();
    let mut awaits_surge = false;
    for (key, pod) in pods().flatten() {
        // An unmanaged addon's own DaemonSet replaces its pods.
        if unmanaged.is_some_and(|unmanaged| unmanaged.owns(pod)) {
            continue;
        }
        if workloads.iter().any(|workload| workload.surges && belongs(pod, workload.name)) {
            awaits_surge = is_outdated(state, workloads, pod);
        } else if is_outdated(state, workloads, pod) || has_current_agent && is_stuck(state, pod) {
            outdated.push((key, pod));
        }
    }
    let subnets = cluster.subnets(name);
    let in_force = |report: &NodeNetworkStatus| {
        network.is_some_and(|it| it.generation == report.observed_generation && !it.edited && it.subnets == subnets)
            && report.addon.as_ref().map(|addon| addon.role.clone()) == role.as_ref().map(|role| role.id())
    };
    let mut member = Member {
        name,
        node,
        presence,
        subnets,
        agent,
        addon,
        network: side,
        report,
        own_report,
        updated: outdated.is_empty() && !awaits_surge && pods().all(|pod| pod.is_some()),
        outdated,
        working: presence != Presence::Unreachable
            && pods().all(|pod| pod.is_some_and(|(_, pod)| pod.ready))
            && own_report.is_some_and(|report| report.ready),
        routed: report.is_some_and(|report| report.ready || is_partial(report)),
        synced: report.is_some_and(in_force),
        has_current_agent,
        packets: Packets::Unmeasured,
        cause: None,
    };
    member.cause = member.absence().or_else(|| diagnose(&member, cluster, state));
    // A node is expected to be without a network during its turn. The migration's deadline covers that.
    if role.is_some_and(|role| !role.turn.is_empty()) && member.cause.as_ref().is_none_or(is_expected_in_turn) {
        member.cause = Some(Reason::Moving.under_way("the node is changing its network"));
    }
    member
}

/// Whether a pod is of another revision than its workload.
pub fn is_outdated(state: &State, workloads: &[Workload], pod: &Pod) -> bool {
    let revision = pod.template.labels.get(names::REVISION_LABEL).or(state.adopted.as_ref().map(|it| &it.revision));
    !workloads.iter().any(|workload| belongs(pod, workload.name) && Some(&workload.revision) == revision)
}

/// A pod that cannot start may only have got its supervisor from a bad image.
fn is_stuck(state: &State, pod: &Pod) -> bool {
    let Some(source) = pod.template.labels.get(names::SUPERVISOR_LABEL) else { return false };
    pod.cannot_start() && *source != digest(image(&state.template), 10)
}

fn is_expected_in_turn(cause: &Cause) -> bool {
    ![Reason::NodeUnreachable, Reason::NodeDeleted, Reason::ImagePull, Reason::CrashLoop, Reason::HostSetupFailed]
        .contains(&cause.reason)
}

fn diagnose(member: &Member, cluster: &Cluster, state: &State) -> Option<Cause> {
    let overdue = |since| elapsed(since, cluster.now, PATIENCE_SECONDS);
    let written = cluster.snapshot.node_networks.get(member.name).map_or(cluster.now, |network| network.written);
    // A family that is being removed is served no longer.
    let is_lacking = |family| active(member.subnets, family).is_none() && state.target().range(family).is_some();
    if member.network.subnet_families().into_iter().any(is_lacking) {
        return Some(match (member.addressing(), member.node.pod_cidrs.first()) {
            (Addressing::PodCidr, Some(own)) if overdue(member.node.created) => {
                let fix = "delete the Node so that it registers again";
                Reason::WrongRange
                    .fault(format!("its podCIDR {own} is taken, or does not fit {}: {fix}", member.network))
            }
            (Addressing::PodCidr, None) => Reason::NoSubnet
                .under_way("the Node has no podCIDR yet: if that lasts, check spec.addon.flannel.nodeAllocator"),
            _ => Reason::NoSubnet.under_way("the node has no subnet yet"),
        });
    }
    if member.node.addresses.is_empty() {
        return Some(Reason::NoAddress.under_way("the Node has no InternalIP or ExternalIP yet"));
    }
    let addon = member.addon.and_then(|addon| pod_trouble(addon.namespace, addon.daemon_set, addon.pod));
    let trouble = pod_trouble(names::NAMESPACE, names::AGENT, member.agent).or(addon);
    if trouble.is_some() {
        return trouble;
    }
    // Beside Builtin, a pod that is not ready is the next policy engine, while the last still answers.
    if (member.network.addon.is_unmanaged() || member.addressing() == Addressing::Agent)
        && let Some(pod) = member.addon_pod()
        && let Some(cause) = unready(cluster, pod)
    {
        return Some(cause);
    }
    let (key, pod) = member.agent?;
    let name = key.rsplit('/').next().unwrap_or(key);
    let logs = format!("see `kubectl -n kube-system logs {name}`");
    let addon_is_new = member.addon_pod().is_some_and(|(_, pod)| !overdue(pod.since.time()));
    match member.own_report {
        Some(report) if !report.ready && (addon_is_new || reason_of(report) == Reason::AwaitingRing) => {
            Some(reason_of(report).under_way(&report.message))
        }
        Some(report) if !report.ready => Some(reason_of(report).fault(&report.message)),
        _ if !member.working && overdue(pod.since.time().max(written))
            || !member.synced
                && member.report.is_none_or(|it| it.addon.is_none())
                && overdue(written.max(pod.since.time())) =>
        {
            Some(Reason::AgentSilent.fault(format!("{name} does not report on the node's network: {logs}")))
        }
        _ if !member.working => Some(Reason::AgentStarting.under_way(format!("{name} is starting"))),
        _ if !member.synced => Some(Reason::Syncing.under_way("the agent is applying the node's subnets")),
        _ => pods_lack_network(member, cluster, state).or_else(|| member.not_current()),
    }
}

/// What keeps pods off a network that is itself in order.
fn pods_lack_network(member: &Member, cluster: &Cluster, state: &State) -> Option<Cause> {
    let cut_off = member.still_cut_off(cluster);
    if !cut_off.is_empty() {
        let message = format!("`podnet uninstall` took the network from {}: delete those pods", some_of(cut_off));
        return Some(Reason::PodsCutOff.fault(message));
    }
    if !member.updated || state.applied.addon.is_unmanaged() {
        return None;
    }
    let message = layout::mismatch(cluster, &state.template.layout, member.name, member.node)?;
    Some(Reason::CNIDirectory.fault(message))
}
