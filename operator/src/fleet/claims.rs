//! Which addresses the transit sends to a node whose addon gives them out by itself.

use std::collections::HashMap;
use std::net::IpAddr;

use ipnet::IpNet;
use podnet_crds::{AddonReport, Network, cidr};

use crate::model::{ByNode, Cluster, Duty, Kubelet, Peer, Role};

/// The addresses on a node that its subnets do not account for: what its addon says it owns, and any pod beyond that.
pub fn of(cluster: &Cluster, network: &Network, node: &str) -> Vec<IpNet> {
    let inside = |claim: &&IpNet| network.cidrs.iter().any(|range| range.contains(*claim));
    let published = cluster.table.peers.get(node).and_then(|peer| peer.role.as_ref()).map(|role| &role.claims);
    // An agent that restarts while its addon is down knows of no ring, though the node's pods run on.
    let knows =
        |report: &&AddonReport| report.ring || Role::from_id(&report.role).is_some_and(|it| it.duty == Duty::Leave);
    let said = cluster.addon_report(node).filter(knows).map(|report| &report.claims).or(published);
    let mut claims: Vec<IpNet> = said.into_iter().flatten().filter(inside).copied().collect();
    let held: Vec<IpNet> = cluster.subnets(node).iter().map(|subnet| subnet.cidr).chain(claims.clone()).collect();
    let addresses = cluster.addresses_on(node);
    claims.extend(
        addresses.filter(|a| cidr::covers(&network.cidrs, **a) && !cidr::covers(&held, **a)).map(|a| IpNet::from(*a)),
    );
    claims
}

/// Takes from the unreachable nodes what others claim by now. They start no new pod, and those that they have keep a route.
pub fn settle_unreachable(cluster: &Cluster, peers: &mut ByNode<Peer>) {
    let roles =
        peers.iter_mut().filter_map(|(node, peer)| Some((peer.role.as_mut()?, cluster.snapshot.nodes.keyed(node)?)));
    let (silent, others): (Vec<_>, Vec<_>) = roles.partition(|(_, (_, node))| node.kubelet == Kubelet::Unreachable);
    let blocks = || others.iter().flat_map(|(role, _)| &role.claims).filter(|it| !is_single(it));
    for (role, (node, _)) in silent {
        let is_taken = |old: &mut IpNet| !is_single(old) && blocks().any(|block| block.contains(&*old));
        let given = Vec::from_iter(role.claims.extract_if(.., is_taken));
        route_pods(cluster, node, &given, role);
    }
}

/// Whether a claim is one address, and no block.
pub fn is_single(claim: &IpNet) -> bool {
    claim.prefix_len() == claim.max_prefix_len()
}

/// The blocks that lie in another, as when a node is late to say that it gave them away.
fn nested<'a>(claims: impl Iterator<Item = &'a IpNet>) -> Vec<IpNet> {
    let mut blocks = Vec::from_iter(claims.copied().filter(|it| !is_single(it)));
    blocks.sort_unstable_by_key(|block| (block.network(), block.prefix_len()));
    let mut outer: Option<IpNet> = None;
    blocks.retain(|block| {
        let is_inside = outer.is_some_and(|outer| outer.contains(block));
        if !is_inside {
            outer = Some(*block);
        }
        is_inside
    });
    blocks
}

/// Gives each of a node's pods in `ranges` a route of its own.
fn route_pods(cluster: &Cluster, node: &str, ranges: &[IpNet], role: &mut Role) {
    for own in cluster.addresses_on(node).filter(|it| cidr::covers(ranges, **it)).map(|it| IpNet::from(*it)) {
        if !role.claims.contains(&own) {
            role.claims.push(own);
        }
    }
}

/// Decides between claims that overlap, above all those of deleted Nodes and of the peers that take their addresses over.
///
/// The old, narrower routes would hide the new ones. But a peer may only be late to say that it gave the addresses away,
/// so a Node that may be coming back keeps what it had, and any other node's pod in there gets a route of its own.
pub fn settle_disputes(cluster: &Cluster, peers: &mut ByNode<Peer>) {
    let roles = peers.iter_mut().filter_map(|(node, peer)| Some((*node, peer.role.as_mut()?)));
    let (mut present, gone): (Vec<_>, Vec<_>) = roles.partition(|(node, _)| cluster.snapshot.nodes.get(node).is_some());
    let mut disputed = nested(present.iter().flat_map(|(_, role)| &role.claims));
    // Shards are written in any order, so a pod keeps its own route until the rival claim has left the published table.
    disputed.extend(nested(cluster.table.peers.values().flat_map(|peer| &peer.role).flat_map(|role| &role.claims)));
    for (node, role) in gone {
        let may_return = cluster.presence(node).is_some();
        let had = if may_return { cluster.table.peers.get(node).and_then(|peer| peer.role.as_ref()) } else { None };
        let is_taken = |old: &IpNet| present.iter().flat_map(|(_, role)| &role.claims).any(|it| it.contains(old));
        role.claims.retain(|old| had.is_some_and(|had| had.claims.contains(old)) || !is_taken(old));
        disputed.extend(role.claims.iter().copied().filter(is_taken));
        // Its own pods keep such routes while it may be coming back.
        for own in had.iter().flat_map(|had| &had.claims).filter(|it| is_single(it)) {
            if !role.claims.contains(own) && cluster.is_in_use(node, *own) {
                role.claims.push(*own);
            }
        }
    }
    if disputed.is_empty() {
        return;
    }
    for (node, role) in &mut present {
        route_pods(cluster, node, &disputed, role);
    }
}

/// Takes from each node the single addresses that the API server gives to a pod on another node.
///
/// Such a claim is the narrowest route there is, so it would win over that node's block. A pod that is being deleted may
/// have given its address up already.
pub fn drop_usurped(cluster: &Cluster, peers: &mut ByNode<Peer>) {
    let mut is_held: HashMap<IpAddr, bool> = HashMap::new();
    for role in peers.values().flat_map(|peer| &peer.role) {
        is_held.extend(role.claims.iter().filter(|claim| is_single(claim)).map(|claim| (claim.addr(), false)));
    }
    if is_held.is_empty() {
        return;
    }
    for (_, pod) in cluster.addressed_pods().filter(|(_, pod)| pod.deletion.is_none()) {
        for address in &pod.addresses {
            is_held.entry(*address).and_modify(|is_held| *is_held = true);
        }
    }
    for (node, peer) in peers.iter_mut() {
        let Some(role) = &mut peer.role else { continue };
        let own = Vec::from_iter(cluster.addresses_on(node));
        role.claims.retain(|claim| !is_single(claim) || !is_held[&claim.addr()] || own.contains(&&claim.addr()));
    }
}
