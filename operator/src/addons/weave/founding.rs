//! Names the nodes that may start a mesh's address ring.

use std::collections::BTreeSet;

use podnet_crds::{Network, cidr};

use crate::fleet::{DesiredNetwork, Member, reason_of};
use crate::manifests::selects;
use crate::model::{Cluster, Duty, Founding, Pod, Reason, Role, State, elapsed};

/// How long a founder with a quorum may go without a ring before its pod is restarted.
const FOUNDING_SECONDS: i64 = 30;

/// The founders of `mesh`, for as long as it has no ring. Once it has, every node is an observer, so one that loses
/// its database cannot start a second ring.
pub fn founders(cluster: &Cluster, desired: &DesiredNetwork, mesh: &Network) -> Option<Founding> {
    let (snapshot, state) = (cluster.snapshot, desired.state);
    let selected = snapshot.nodes.iter().filter(|(_, node)| selects(&state.template, node)).map(|(name, _)| name);
    // A Node that may be coming back keeps its ring, or its place among the founders.
    let absent = snapshot.memory.departures.keys().map(String::as_str).filter(|node| !cluster.is_released(node));
    let members: BTreeSet<&str> = selected.chain(absent).filter(|node| desired.network(node) == mesh).collect();
    if members.is_empty() || members.iter().any(|node| has_ring(cluster, node, mesh)) {
        return None;
    }
    let first = !state.reached_expected_nodes && state.migration.is_none() && state.adopted.is_none();
    let begun = state.founding.clone().filter(|founding| founding.ranges == mesh.cidrs);
    if begun.is_none() && !may_begin(cluster, &members, mesh, first) {
        return None;
    }
    let size = if first { members.len() as u32 } else { 1 };
    let mut founding = begun.unwrap_or(Founding { ranges: mesh.cidrs.clone(), size, nodes: BTreeSet::new() });
    let expected = snapshot.spec().and_then(|spec| spec.expected_nodes).filter(|expected| first && *expected > 0);
    // The founders that a migration takes to another network will never vote.
    let most = if first { u32::MAX } else { members.len() as u32 };
    founding.size = expected.unwrap_or(founding.size).min(most);
    founding.nodes.retain(|node| members.contains(node.as_str()));
    for node in members {
        if founding.nodes.len() < founding.size as usize {
            founding.nodes.insert(node.into());
        }
    }
    Some(founding)
}

fn may_begin(cluster: &Cluster, members: &BTreeSet<&str>, mesh: &Network, first: bool) -> bool {
    let is_table_known = cluster.table.is_whole() || first && cluster.table.peers.is_empty();
    let unheard_of = is_table_known && !members.iter().any(|node| was_told(cluster, node, mesh));
    // The last peer that had the ring is gone, or the first was never named a founder.
    let orphaned =
        members.iter().all(|node| awaits_ring(cluster, node, mesh) && cluster.snapshot.nodes.get(node).is_some());
    (unheard_of || orphaned) && !cluster.addressed_pods().any(|(_, pod)| is_in_mesh(cluster, pod, mesh))
}

fn has_ring(cluster: &Cluster, node: &str, mesh: &Network) -> bool {
    cluster.addon_report(node).is_some_and(|report| report.ring && Role::id_is_of(&report.role, mesh))
}

fn was_told(cluster: &Cluster, node: &str, mesh: &Network) -> bool {
    let role = cluster.table.peers.get(node).and_then(|peer| peer.role.as_ref());
    role.is_some_and(|role| role.ranges == mesh.cidrs && role.duty != Duty::Leave)
}

fn is_in_mesh(cluster: &Cluster, pod: &Pod, mesh: &Network) -> bool {
    pod.is_addressed() && pod.addresses.iter().any(|it| cidr::covers(&mesh.cidrs, *it)) && !cluster.is_cut_off(pod)
}

/// Whether the node's agent says that Weave runs in `mesh` and has no ring.
fn awaits_ring(cluster: &Cluster, node: &str, mesh: &Network) -> bool {
    let status = cluster.report(node);
    status.is_some_and(|status| reason_of(status) == Reason::AwaitingRing)
        && cluster.addon_report(node).is_some_and(|report| !report.ring && Role::id_is_of(&report.role, mesh))
}

/// Whether a founder should have formed a ring by now. Weave reads its orders only as it starts, so one that began as
/// an observer needs a restart.
pub fn is_stuck_founder(cluster: &Cluster, state: &State, member: &Member) -> bool {
    let overdue = |since| elapsed(since, cluster.now, FOUNDING_SECONDS);
    state.founding.as_ref().is_some_and(|it| it.nodes.contains(member.name) && it.nodes.len() as u32 > it.size / 2)
        && awaits_ring(cluster, member.name, member.network)
        // An agent that is down has not said that the ring came.
        && member.runs_agent()
        && member.own_report.is_some()
        && !cluster.pods_on(member.name).any(|(_, pod)| is_in_mesh(cluster, pod, member.network))
        && cluster.snapshot.node_networks.get(member.name).is_some_and(|network| overdue(network.reported))
        && member.addon_pod().is_some_and(|(_, pod)| overdue(pod.created.time()))
}
