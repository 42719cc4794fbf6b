//! What the moves have in common in which each node is on one of two sides, with a tunnel between those.

use podnet_crds::{Addressing, Network, Phase, cidr};

use crate::fleet::DesiredNetwork;
use crate::manifests::selects;
use crate::migrate::{MigrationContext, PhaseOutcome, barriers, machine};
use crate::model::{Cluster, KeyedNode, Migration, Side};
use crate::names;

/// Has each node serve from its own side.
pub fn desired<'a>(migration: &'a Migration, desired: DesiredNetwork<'a>) -> DesiredNetwork<'a> {
    let sides = migration.drain.as_ref();
    // A rollback must not wait for a transit that may be the very thing that failed.
    let is_split = migration.is_forward() || sides.is_some_and(|it| it.sides.values().any(|side| *side == Side::To));
    let transit = is_split && !machine::is_retiring(migration);
    DesiredNetwork { sides, transit, steers: !machine::is_preparing(migration), ..desired }
}

/// Gives each new node a side: the new one from the phase `first` on. Forgets the nodes that are gone for good.
pub fn enroll(cluster: &Cluster, desired: &DesiredNetwork, migration: &mut Migration, first: Phase) {
    let side = if migration.is_forward() && migration.phase >= first { Side::To } else { Side::From };
    let (nodes, Migration { from, to, drain: Some(drain), .. }) = (&cluster.snapshot.nodes, migration) else { return };
    // One that went before it had any record is known only by its pods.
    let may_return = |node: &str| {
        if cluster.holdings.contains_key(node) {
            !cluster.is_released(node)
        } else {
            cluster.pods_on(node).next().is_some()
        }
    };
    drain.sides.retain(|node, _| nodes.get(node).is_some() || may_return(node));
    drain.turn.take_if(|turn| !drain.sides.contains_key(&turn.node));
    for (name, node) in nodes.iter().filter(|(_, node)| selects(&desired.state.template, node)) {
        if drain.sides.contains_key(name) {
            continue;
        }
        drain.sides.insert(name.into(), bound_side(cluster, (name, node), from, to).unwrap_or(side));
    }
}

/// The side of a node that has no choice.
fn bound_side(cluster: &Cluster, (name, node): KeyedNode, from: &Network, to: &Network) -> Option<Side> {
    let has_pods_only_in = |own: &Network, other: &Network| {
        cluster.addresses_on(name).any(|it| cidr::covers(&own.cidrs, *it) && !cidr::covers(&other.cidrs, *it))
    };
    let has_old_pod_cidr =
        to.addon.addressing() == Addressing::PodCidr && node.own_subnets().any(|own| from.fits(own) && !to.fits(own));
    if has_old_pod_cidr || has_pods_only_in(from, to) {
        return Some(Side::From);
    }
    let is_invited = node.labels.get(names::ADDON_LABEL).is_some_and(|it| *it == to.addon.id());
    if is_invited && to.addon.is_unmanaged() || has_pods_only_in(to, from) {
        return Some(Side::To);
    }
    // Any other still runs what the table has told it.
    let told = cluster.table.peers.get(name)?.role.as_ref()?;
    if told.ranges == from.cidrs && !node.own_subnets().any(|own| to.fits(own)) {
        return Some(Side::From);
    }
    if told.ranges == to.cidrs { Some(Side::To) } else { None }
}

/// Every node confirms the tunnel. A rollback waits for nothing.
pub fn prepare(context: &MigrationContext, outcome: &mut PhaseOutcome) -> bool {
    !context.migration.is_forward()
        || outcome.require(barriers::unprepared(context, |pod| context.any_old(&pod.addresses)))
}

/// Whether a node is on the side that nodes are going to.
pub fn has_moved(context: &MigrationContext, node: &str) -> bool {
    context.desired.sides.and_then(|drain| drain.sides.get(node)) == Some(&context.migration.target_side())
}
