//! Which network each node is on, and what its agent is told, for addons that hold one range per node.

use std::collections::BTreeSet;

use ipnet::IpNet;
use podnet_crds::{AddonReport, AddonType, Network, Phase, cidr};

use super::cluster::Cluster;
use super::fleet::{Member, reason_of};
use crate::addon;
use crate::model::elapsed;
use crate::model::objects::Pod;
use crate::model::reason::Reason;
use crate::model::roles::{Duty, Founding, Role, Side, Step, Turn};
use crate::model::state::{Migration, State};

/// How long a founder with a quorum may go without a ring before its pod is restarted.
const FOUNDING_SECONDS: i64 = 30;

/// The network that a node is on.
pub fn network<'a>(state: &'a State, node: &str) -> &'a Network {
    let side = |migration: &'a Migration| Some(migration.side(*migration.drain.as_ref()?.sides.get(node)?));
    // A wider Flannel range goes to every node at once, ahead of the first subnet that needs it.
    let wider = state
        .running()
        .filter(|it| it.drain.is_none() && it.to.addon == AddonType::Flannel && it.is_forward())
        .map(|it| &it.to);
    state.running().and_then(side).or(wider).unwrap_or(&state.applied)
}

/// What the node's agent last said of its addon.
pub fn report<'a>(cluster: &Cluster<'a>, node: &str) -> Option<&'a AddonReport> {
    cluster.snapshot.node_networks.get(node)?.report.as_ref()?.addon.as_ref()
}

/// A node's role, without its claims.
pub fn role(state: &State, node: &str) -> Option<Role> {
    let network = network(state, node);
    let migration = state.running().filter(|migration| migration.drain.is_some());
    let turn = migration
        .and_then(|migration| Some((migration.barrier(), migration.turn().filter(|turn| turn.node == node)?.step)));
    let founding =
        state.founding.as_ref().filter(|founding| founding.ranges == network.cidrs && founding.nodes.contains(node));
    (network.addon != AddonType::Builtin || migration.is_some()).then(|| Role {
        addon: network.addon,
        ranges: network.cidrs.clone(),
        duty: match turn {
            Some((_, Step::Draining | Step::Joining)) => Duty::Hold,
            Some((_, Step::Leaving | Step::Recreating)) => Duty::Leave,
            Some((_, Step::Probing)) | None => Duty::Serve,
        },
        turn: turn.map(|(name, _)| name).unwrap_or_default(),
        founders: founding.map(|founding| founding.size),
        crosses_ranges: network.addon == AddonType::Flannel,
        claims: Vec::new(),
    })
}

/// The order to take an earlier network off a host, as when a machine comes back under a new Node. It is given only
/// once both the host and the API server say that no pod uses it.
pub fn leave_remnant(cluster: &Cluster, state: &State, node: &str) -> Option<Role> {
    let remnant = cluster.snapshot.node_networks.get(node)?.report.as_ref()?.remnant.as_ref()?;
    let network = network(state, node);
    let is_wanted = remnant.addon == network.addon && remnant.ranges == network.cidrs;
    let is_leaving = role(state, node).is_some_and(|role| role.duty == Duty::Leave);
    let is_used = !remnant.unused || cluster.may_have_pod(node, |(_, pod)| pod.is_addressed());
    (!is_wanted && !is_leaving && !is_used).then(|| Role {
        addon: remnant.addon,
        ranges: remnant.ranges.clone(),
        duty: Duty::Leave,
        ..Role::default()
    })
}

/// The addresses on a node that its subnets do not account for: what its addon says it owns, and any pod beyond that.
pub fn claims(cluster: &Cluster, network: &Network, node: &str) -> Vec<IpNet> {
    let inside = |claim: &&IpNet| network.cidrs.iter().any(|range| range.contains(*claim));
    let published = cluster.table.peers.get(node).and_then(|peer| peer.role.as_ref()).map(|role| &role.claims);
    // An agent that restarts while Weave is down knows of no ring, though the node's pods run on.
    let knows =
        |report: &&AddonReport| report.ring || Role::from_id(&report.role).is_some_and(|it| it.duty == Duty::Leave);
    let said = report(cluster, node).filter(knows).map(|report| &report.claims).or(published);
    let mut claims: Vec<IpNet> = said.into_iter().flatten().filter(inside).copied().collect();
    let held: Vec<IpNet> = cluster.subnets(node).iter().map(|subnet| subnet.cidr).chain(claims.clone()).collect();
    let addresses =
        cluster.pods_on(node).iter().filter(|(_, pod)| pod.is_addressed()).flat_map(|(_, pod)| &pod.addresses);
    claims.extend(
        addresses.filter(|a| cidr::covers(&network.cidrs, **a) && !cidr::covers(&held, **a)).map(|a| IpNet::from(*a)),
    );
    claims
}

/// Gives each new node a side, and names the founders of a mesh that has no ring. Both are stored before any node hears.
pub fn enroll(cluster: &Cluster, state: &mut State) {
    let snapshot = cluster.snapshot;
    let nodes: BTreeSet<&str> =
        snapshot.nodes.iter().filter(|(_, node)| addon::selects(&state.template, node)).map(|(name, _)| name).collect();
    if let Some(migration) = state.migration.as_mut().filter(|migration| migration.phase != Phase::Completed) {
        let first = if migration.drain.as_ref().is_some_and(|drain| drain.by_replacement) {
            Phase::Canary
        } else {
            Phase::Moving
        };
        let side = if migration.is_forward() && migration.phase >= first { Side::To } else { Side::From };
        if let Some(drain) = &mut migration.drain {
            drain.sides.retain(|node, _| {
                snapshot.nodes.get(node).is_some()
                    || !cluster.is_released(node) && cluster.holdings.contains_key(node.as_str())
            });
            drain.turn.take_if(|turn| !drain.sides.contains_key(&turn.node));
            for node in &nodes {
                // A Node that comes with a podCIDR has no choice.
                let own = snapshot
                    .nodes
                    .get(node)
                    .into_iter()
                    .flat_map(|node| &node.pod_cidrs)
                    .flat_map(|text| cidr::split(text));
                let is_old = migration.to.addon == AddonType::Flannel
                    && own.into_iter().any(|own| migration.from.fits(own) && !migration.to.fits(own));
                drain.sides.entry((*node).into()).or_insert(if is_old { Side::From } else { side });
            }
        }
    }
    // A Node that may be coming back keeps its ring, or its place among the founders.
    let mut nodes = nodes;
    nodes.extend(snapshot.memory.departures.keys().map(String::as_str).filter(|node| !cluster.is_released(node)));
    let meshes = state
        .running()
        .into_iter()
        .flat_map(|migration| [migration.target(), migration.origin()])
        .chain([&state.applied]);
    let founding =
        meshes.filter(|mesh| mesh.addon == AddonType::Weave).find_map(|mesh| founding(cluster, state, &nodes, mesh));
    state.founding = founding;
}

/// The founders of `mesh`, for as long as it has no ring. Once it has, every node is an observer, so one that loses
/// its database cannot start a second ring.
fn founding(cluster: &Cluster, state: &State, nodes: &BTreeSet<&str>, mesh: &Network) -> Option<Founding> {
    let members: Vec<&str> = nodes.iter().copied().filter(|node| network(state, node) == mesh).collect();
    let has_ring =
        |node: &&str| report(cluster, node).is_some_and(|report| report.ring && Role::id_is_of(&report.role, mesh));
    let is_in_mesh =
        |pod: &Pod| pod.addresses.iter().any(|a| cidr::covers(&mesh.cidrs, *a)) && !cluster.is_cut_off(pod);
    let has_pods = || cluster.addressed_pods().any(|(_, pod)| is_in_mesh(pod));
    let was_told = |node: &&str| {
        let role = cluster.table.peers.get(node).and_then(|peer| peer.role.as_ref());
        role.is_some_and(|role| role.ranges == mesh.cidrs && role.duty != Duty::Leave)
    };
    let first = !state.reached_expected_nodes && state.migration.is_none() && state.adopted.is_none();
    let begun = state.founding.clone().filter(|founding| founding.ranges == mesh.cidrs);
    let unheard_of =
        (cluster.table.is_whole() || first && cluster.table.peers.is_empty()) && !members.iter().any(was_told);
    // The last peer that had the ring is gone, or the first was never named a founder.
    let orphaned =
        members.iter().all(|node| awaits_ring(cluster, node, mesh) && cluster.snapshot.nodes.get(node).is_some());
    if members.is_empty()
        || members.iter().any(has_ring)
        || begun.is_none() && (!(unheard_of || orphaned) || has_pods())
    {
        return None;
    }
    let size = if first { members.len() as u32 } else { 1 };
    let mut founding = begun.unwrap_or(Founding { ranges: mesh.cidrs.clone(), size, nodes: BTreeSet::new() });
    let expected =
        cluster.snapshot.spec().and_then(|spec| spec.expected_nodes).filter(|expected| first && *expected > 0);
    founding.size = expected.unwrap_or(founding.size);
    founding.nodes.retain(|node| members.contains(&node.as_str()));
    for node in members {
        if founding.nodes.len() < founding.size as usize {
            founding.nodes.insert(node.into());
        }
    }
    Some(founding)
}

/// Whether the node's agent says that Weave runs in `mesh` and has no ring.
fn awaits_ring(cluster: &Cluster, node: &str, mesh: &Network) -> bool {
    let status = cluster.snapshot.node_networks.get(node).and_then(|network| network.report.as_ref());
    status.is_some_and(|status| reason_of(status) == Reason::AwaitingRing)
        && report(cluster, node).is_some_and(|report| !report.ring && Role::id_is_of(&report.role, mesh))
}

/// Whether a founder should have formed a ring by now. Weave reads its orders only as it starts, so one that began as
/// an observer needs a restart.
pub fn is_stuck_founder(cluster: &Cluster, state: &State, member: &Member) -> bool {
    let overdue = |since| elapsed(since, cluster.now, FOUNDING_SECONDS);
    state.founding.as_ref().is_some_and(|it| it.nodes.contains(member.name) && it.nodes.len() as u32 > it.size / 2)
        && member.is_reachable()
        && awaits_ring(cluster, member.name, member.network)
        && cluster.snapshot.node_networks.get(member.name).is_some_and(|network| overdue(network.reported))
        && member.addon_pod().is_some_and(|(_, pod)| overdue(pod.created))
}

/// Rebuilds the sides and the turn of a lost state: from the table, and for a node that it lacks, from its agent's word.
pub fn recall(cluster: &Cluster, migration: &mut Migration) {
    let told = |node: &str| cluster.table.peers.get(node)?.role.as_deref().cloned();
    let said = |node: &str| Role::from_id(&report(cluster, node)?.role);
    let target = migration.target_side();
    let Some(drain) = &mut migration.drain else { return };
    for (node, role) in cluster.holdings.keys().filter_map(|node| Some((*node, told(node).or_else(|| said(node))?))) {
        let side = if role.ranges == migration.to.cidrs { Side::To } else { Side::From };
        drain.sides.insert(node.into(), side);
        let step = match role.duty {
            _ if role.turn.is_empty() => continue,
            Duty::Hold if side == target => Step::Joining,
            Duty::Hold => Step::Draining,
            Duty::Leave if cluster.map_version(crate::names::SAVED_NODE_MAP).is_some() => Step::Recreating,
            Duty::Leave => Step::Leaving,
            Duty::Serve => Step::Probing,
        };
        // An agent may be late to say that its last step is over.
        if drain.turn.as_ref().is_none_or(|turn| turn.step == Step::Probing) {
            drain.turn = Some(Turn { node: node.into(), step, old_pod: None });
        }
    }
}
