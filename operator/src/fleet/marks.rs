//! What podnet keeps on Node objects: the copy of their subnets, `NetworkUnavailable`, its taints and its cordon.

use ipnet::IpNet;
use podnet_crds::Addressing;

use super::{DesiredNetwork, Fleet, Member, is_partial, reason_of, unmanaged_addons};
use crate::model::{Action, Cluster, Cordon, Node, Reason, State, Step, active, allocating_managers};
use crate::names::{MOVING_TAINT, STARTUP_TAINT, UNMOVED_TAINT};

/// Brings what podnet keeps on every Node up to date, apart from the taints.
pub fn keep(cluster: &Cluster, desired: &DesiredNetwork, fleet: &Fleet) -> Vec<Action> {
    let mut actions = unmanaged_addons::labels(desired, fleet);
    if let Some(tracker) = fleet.tracker {
        return [actions, tracker.keep_nodes(cluster, desired.state)].concat();
    }
    let is_over = |member: &&Member| member.node.cut_off.is_some() && member.still_cut_off(cluster).is_empty();
    // The condition is an unmanaged addon's own to keep. But in a move, podnet may have set it before the unmanaged addon came.
    let is_ours = |member: &&Member| !member.network.addon.is_unmanaged() || desired.sides.is_some();
    actions.extend(record_subnets(cluster, desired, fleet));
    actions.extend(fleet.with_nodes().filter(is_ours).filter_map(network_unavailable));
    actions.extend(fleet.with_nodes().filter(is_over).map(|member| Action::DropCutOff { node: member.name.into() }));
    actions
}

/// Brings every Node's copy of its subnets, and its `podCIDR`, up to date.
pub fn record_subnets(cluster: &Cluster, desired: &DesiredNetwork, fleet: &Fleet) -> Vec<Action> {
    let mirrors = cluster.snapshot.nodes.iter().filter(|(name, node)| node.mirror != cluster.subnets(name));
    let mirrors = mirrors.map(|(name, node)| Action::MirrorSubnets {
        node: name.into(),
        uid: node.uid.clone(),
        subnets: cluster.subnets(name).to_vec(),
    });
    let pod_cidrs = fleet.with_nodes().filter_map(|member| pod_cidrs(cluster, desired, member));
    mirrors.chain(pod_cidrs).collect()
}

/// Makes the cordon that the migration wants, and lifts every other that podnet has made.
pub fn cordons(cluster: &Cluster, state: &State) -> Vec<Action> {
    let wanted = state.running().and_then(|it| it.pace.signals.open.as_ref()).map(|signal| signal.node.as_str());
    let change = |(name, node): (&str, &Node)| {
        let (marked, unschedulable) = match (node.cordon, wanted == Some(name)) {
            (Cordon::None, true) => (true, Some(true)),
            (Cordon::Ours, false) => (false, Some(false)),
            (Cordon::Overruled, false) => (false, None),
            _ => return None,
        };
        Some(Action::Cordon {
            node: name.into(),
            version: cluster.snapshot.nodes.version(name)?,
            marked,
            unschedulable,
        })
    };
    cluster.snapshot.nodes.iter().filter_map(change).collect()
}

/// The next change to each Node's taints.
pub fn taints(cluster: &Cluster, desired: &DesiredNetwork, fleet: &Fleet) -> Vec<Action> {
    let nodes = cluster.snapshot.nodes.iter();
    nodes.filter_map(|(name, node)| taint(cluster, desired, fleet.get(name), name, node)).collect()
}

/// Gives a node its subnets as `podCIDR`s, once they are published and so sure to be its own.
fn pod_cidrs(cluster: &Cluster, desired: &DesiredNetwork, member: &Member) -> Option<Action> {
    let due = desired.state.settings.sets_pod_cidrs
        && desired.step(member.name) != Some(Step::Recreating)
        && member.addressing() == Addressing::PodCidr
        && member.node.pod_cidrs.is_empty();
    // The record of a node that has just changed sides still has the other side's subnet Active.
    let is_its = |subnet: &IpNet| due && member.network.fits(*subnet) && cluster.table.lists(member.name, *subnet);
    let subnet = |family| active(member.subnets, family).filter(is_its);
    let mut pod_cidrs: Vec<IpNet> = member.network.families().into_iter().map(subnet).collect::<Option<_>>()?;
    if allocating_managers(cluster).next().is_some() {
        return None;
    }
    cluster.order_families(&mut pod_cidrs);
    Some(Action::SetPodCidrs { node: member.name.into(), uid: member.node.uid.clone(), pod_cidrs })
}

/// The next change to a node's taints. A turn uses taints with keys of podnet's own, so it cannot undo anyone's cordon.
fn taint(
    cluster: &Cluster,
    desired: &DesiredNetwork,
    member: Option<&Member>,
    name: &str,
    node: &Node,
) -> Option<Action> {
    let (has_turn, unmoved) =
        (desired.step(name).is_some(), member.is_some() && desired.steers && desired.network(name) != desired.target);
    let wanted = [
        (MOVING_TAINT, "NoSchedule", Some(has_turn)),
        (UNMOVED_TAINT, "PreferNoSchedule", Some(unmoved)),
        (STARTUP_TAINT, "NoSchedule", member.is_some_and(|it| it.is_usable() && !it.is_untried()).then_some(false)),
    ];
    wanted.into_iter().find_map(|(key, effect, wanted)| {
        match (node.taints.iter().position(|taint| taint.key == key), wanted?) {
            (Some(index), false) => Some(Action::RemoveTaint { node: name.into(), key, index }),
            (None, true) => {
                let version = cluster.snapshot.nodes.version(name)?;
                Some(Action::AddTaint { node: name.into(), version, key, effect, is_first: node.taints.is_empty() })
            }
            _ => None,
        }
    })
}

/// The condition turns True only on evidence. An agent that is down leaves the node's routes in place, and one
/// misplaced node, which every other fails to route, must not make the whole cluster unschedulable. Lost probes
/// only keep it from turning False.
fn network_unavailable(member: &Member) -> Option<Action> {
    let (unavailable, reason, message) = match member.report {
        _ if member.working && !member.is_untried() => (false, "PodnetReady", "the pod network works on this node"),
        _ if member.network.addon.is_unmanaged() => return None,
        Some(report) if !report.ready && !is_partial(report) && reason_of(report) != Reason::SplitRing => {
            (true, &*report.reason, &*report.message)
        }
        _ if member.node.network_unavailable.is_none() && !member.is_serving() => {
            (true, "PodnetNotReady", "podnet has not set up the pod network on this node yet")
        }
        _ => return None,
    };
    (member.node.network_unavailable != Some(unavailable)).then(|| Action::SetNetworkUnavailable {
        node: member.name.into(),
        uid: member.node.uid.clone(),
        unavailable,
        reason: reason.into(),
        message: message.into(),
    })
}
