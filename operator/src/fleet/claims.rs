//! Which addresses the transit sends to a node whose addon gives them out by itself.

use crate::prelude::*;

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

/// Decides between the claims of deleted Nodes and those of the peers that take their addresses over.
///
/// The old, narrower routes would hide the new ones. But a peer may only be late to say that it gave the addresses away,
/// so a Node that may be coming back keeps what it had, and any other node's pod in there gets a route of its own.
pub fn settle_departed(cluster: &Cluster, peers: &mut ByNode<Peer>) {
    let roles = peers.iter_mut().filter_map(|(node, peer)| Some((*node, peer.role.as_mut()?)));
    let (mut present, gone): (Vec<_>, Vec<_>) = roles.partition(|(node, _)| cluster.snapshot.nodes.get(node).is_some());
    let mut disputed = Vec::new();
    for (node, role) in gone {
        let had = cluster.table.peers.get(node).and_then(|peer| peer.role.as_ref()).filter(|_| cluster.is_absent(node));
        let is_taken = |old: &IpNet| present.iter().flat_map(|(_, role)| &role.claims).any(|it| it.contains(old));
        role.claims.retain(|old| had.is_some_and(|had| had.claims.contains(old)) || !is_taken(old));
        disputed.extend(role.claims.iter().copied().filter(is_taken));
        // Its own pods keep such routes while it may be coming back.
        for own in had.iter().flat_map(|had| &had.claims).filter(|it| it.prefix_len() == it.max_prefix_len()) {
            if !role.claims.contains(own) && cluster.is_in_use(node, *own) {
                role.claims.push(*own);
            }
        }
    }
    for (node, role) in present.iter_mut().filter(|_| !disputed.is_empty()) {
        let addresses = cluster.addresses_on(node);
        for own in addresses.filter(|address| cidr::covers(&disputed, **address)).map(|address| IpNet::from(*address)) {
            if !role.claims.contains(&own) {
                role.claims.push(own);
            }
        }
    }
}
