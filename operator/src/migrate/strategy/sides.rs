//! What the moves have in common in which each node is on one of two sides, with a tunnel between those.

use crate::fleet::Aim;
use crate::manifests::selects;
use crate::migrate::{Facts, Steps, barriers, machine};
use crate::prelude::*;

/// Has each node serve from its own side.
pub fn aim<'a>(migration: &'a Migration, aim: Aim<'a>) -> Aim<'a> {
    let sides = migration.drain.as_ref();
    // A rollback must not wait for a transit that may be the very thing that failed.
    let is_split = migration.is_forward() || sides.is_some_and(|it| it.sides.values().any(|side| *side == Side::To));
    let transit = is_split && !machine::is_retiring(migration);
    Aim { sides, transit, steers: !machine::is_preparing(migration), ..aim }
}

/// Gives each new node a side: the new one from the phase `first` on. Forgets the nodes that are gone for good.
pub fn enroll(cluster: &Cluster, aim: &Aim, migration: &mut Migration, first: Phase) {
    let side = if migration.is_forward() && migration.phase >= first { Side::To } else { Side::From };
    let (nodes, Migration { from, to, drain: Some(drain), .. }) = (&cluster.snapshot.nodes, migration) else { return };
    // One that went before it had any record is known only by its pods.
    let may_return = |node: &str| match cluster.holdings.contains_key(node) {
        true => !cluster.is_released(node),
        false => cluster.pods_on(node).next().is_some(),
    };
    drain.sides.retain(|node, _| nodes.get(node).is_some() || may_return(node));
    drain.turn.take_if(|turn| !drain.sides.contains_key(&turn.node));
    for (name, node) in nodes.iter().filter(|(_, node)| selects(&aim.state.template, node)) {
        if drain.sides.contains_key(name) {
            continue;
        }
        // A Node that comes with a podCIDR has no choice, nor has one that comes back to its running pods.
        let has_pods = |own: &Network, other: &Network| {
            cluster.addresses_on(name).any(|it| cidr::covers(&own.cidrs, *it) && !cidr::covers(&other.cidrs, *it))
        };
        let is_old = aim.is(to, Addressing::PodCidr) && node.own_subnets().any(|own| from.fits(own) && !to.fits(own))
            || has_pods(from, to);
        // Nor has one that comes with a guest's label.
        let is_invited = node.labels.get(names::ADDON_LABEL).is_some_and(|it| *it == format!("{:?}", to.addon));
        let is_new = is_invited && to.addon.is_guest() || has_pods(to, from);
        // One whose Node was away as the move began still runs what the table has told it.
        let told = cluster.table.peers.get(name).and_then(|peer| peer.role.as_ref());
        let was_old = told.is_some_and(|role| role.ranges == from.cidrs) && !node.own_subnets().any(|own| to.fits(own));
        let bound = is_old.then_some(Side::From).or(is_new.then_some(Side::To)).or(was_old.then_some(Side::From));
        drain.sides.insert(name.into(), bound.unwrap_or(side));
    }
}

/// Rebuilds the sides and the turn of a lost state: from the table, and for a node that it lacks, from its agent's word
/// or else its pods' addresses.
pub fn recall(cluster: &Cluster, migration: &mut Migration) {
    let told = |node: &str| cluster.table.peers.get(node)?.role.as_deref().cloned();
    let said = |node: &str| Role::from_id(&cluster.addon_report(node)?.role);
    let target = migration.target_side();
    let Some(drain) = &mut migration.drain else { return };
    for (_, pod) in cluster.addressed_pods() {
        let is_in = |network: &Network| pod.addresses.iter().any(|it| cidr::covers(&network.cidrs, *it));
        let side = [(Side::From, &migration.from), (Side::To, &migration.to)].into_iter().find(|it| is_in(it.1));
        drain.sides.extend(side.map(|(side, _)| (pod.node.to_string(), side)));
    }
    for (node, role) in cluster.holdings.keys().filter_map(|node| Some((*node, told(node).or_else(|| said(node))?))) {
        let side = if role.ranges == migration.to.cidrs { Side::To } else { Side::From };
        drain.sides.insert(node.into(), side);
        let step = match role.duty {
            _ if role.turn.is_empty() => continue,
            Duty::Hold if side == target => Step::Joining,
            Duty::Hold => Step::Draining,
            Duty::Leave if cluster.map_version(names::SAVED_NODE_MAP).is_some() => Step::Recreating,
            Duty::Leave => Step::Leaving,
            Duty::Serve => Step::Probing,
        };
        // An agent may be late to say that its last step is over.
        if drain.turn.as_ref().is_none_or(|turn| turn.step == Step::Probing) {
            drain.turn = Some(Turn { node: node.into(), step, old_pod: None });
        }
    }
}

/// Every node confirms the tunnel. A rollback waits for nothing.
pub fn prepare(facts: &Facts, steps: &mut Steps) -> bool {
    !facts.migration.is_forward() || steps.require(barriers::unprepared(facts, |pod| facts.any_old(&pod.addresses)))
}

/// Whether a node is on the side that nodes are going to.
pub fn has_moved(facts: &Facts, node: &str) -> bool {
    facts.aim.sides.and_then(|drain| drain.sides.get(node)) == Some(&facts.migration.target_side())
}

/// The nodes that are still to move, and whose Node may be being created again. Their hosts need the transit.
pub fn absent_unmoved(facts: &Facts) -> Vec<Obstacle> {
    let has_side = |node: &str| facts.aim.sides.is_some_and(|drain| drain.sides.contains_key(node));
    barriers::absent_until(facts, |node| !has_side(node) || has_moved(facts, node))
}
