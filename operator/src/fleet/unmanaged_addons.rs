//! The nodes of an addon that podnet does not install: the label that lets it on, and the addresses that it holds.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use podnet_crds::cidr;

use super::claims::is_single;
use super::{DesiredNetwork, Fleet};
use crate::manifests::is_confined;
use crate::model::{Action, Cluster, Map, Role, Step, UnmanagedAddon, Workload};
use crate::names;

/// Gives the label to the nodes that are to run the unmanaged addon, and takes it from the others.
///
/// In a move a node gets it only once its agent has closed it to pods and turned the transit round. At rest none loses it,
/// since that would take a working network away.
pub fn labels(desired: &DesiredNetwork, fleet: &Fleet) -> Vec<Action> {
    let Some(unmanaged) = &fleet.unmanaged else { return Vec::new() };
    let is_confined = is_confined(unmanaged);
    let mut actions = Vec::new();
    for member in fleet.with_nodes() {
        let is_leaving = matches!(desired.step(member.name), Some(Step::Dismissing | Step::Leaving | Step::Recreating));
        let is_host = member.network.addon == unmanaged.kind && !is_leaving;
        let wanted = match desired.sides {
            None if is_host && is_confined => true,
            Some(_) if is_host && member.synced => true,
            Some(_) if !is_host => false,
            _ => continue,
        };
        if wanted != unmanaged.is_invited(member.node) {
            actions.push(Action::LabelNode {
                node: member.name.into(),
                uid: member.node.uid.clone(),
                key: names::ADDON_LABEL,
                value: wanted.then(|| unmanaged.label()),
            });
        }
    }
    actions
}

/// Fills in what a node of the unmanaged addon holds. Without a transit, only the standing checks need any of it.
///
/// Its agent knows of a pod's address before the API server does, and of one that the node has borrowed from another's block.
pub fn claim(cluster: &Cluster, desired: &DesiredNetwork, unmanaged: &UnmanagedAddon, node: &str, role: &mut Role) {
    let report = cluster.addon_report(node).filter(|it| Role::id_is_of(&it.role, desired.network(node)));
    // A NodeNetwork that is lost takes the report with it, while the node's pods run on.
    let published =
        cluster.table.peers.get(node).and_then(|peer| peer.role.as_ref()).filter(|it| it.addon == role.addon);
    let said = report.map(|it| (&it.addresses, &it.claims)).or(published.map(|it| (&it.addresses, &it.claims)));
    let inside = |address: &IpAddr| cidr::covers(&role.ranges, *address);
    role.addresses = said.iter().flat_map(|(own, _)| *own).copied().filter(inside).collect();
    if !desired.transit {
        return;
    }
    let blocks = unmanaged.blocks.as_ref().map_or(published.map(|it| &it.claims), |blocks| blocks.get(node));
    let blocks = Vec::from_iter(blocks.into_iter().flatten().copied().filter(|block| inside(&block.addr())));
    let attached = said.iter().flat_map(|(_, claims)| *claims).filter(|it| is_single(it));
    let attached = attached.map(IpNet::addr);
    let singles = cluster.addresses_on(node).chain(&role.addresses).copied().chain(attached);
    let singles = BTreeSet::from_iter(singles.filter(|address| inside(address) && !cidr::covers(&blocks, *address)));
    role.claims = blocks.into_iter().chain(singles.into_iter().map(IpNet::from)).collect();
}

/// What is left to remove once a move has ended on an addon that needs no agent: the agent, and then its records.
pub fn vacate(cluster: &Cluster, agent: impl Fn() -> Workload) -> Vec<Action> {
    let snapshot = cluster.snapshot;
    if snapshot.daemon_set(names::AGENT).is_some() {
        return vec![Action::RemoveAddon(Box::new(agent()))];
    }
    let networks = snapshot.node_networks.iter().filter_map(|(node, _)| {
        Some(Action::DeleteNodeNetwork { node: node.into(), version: snapshot.node_networks.version(node)? })
    });
    let mirrors = snapshot.nodes.iter().filter(|(_, node)| !node.mirror.is_empty());
    let mirrors = mirrors.map(|(name, node)| Action::MirrorSubnets {
        node: name.into(),
        uid: node.uid.clone(),
        subnets: Vec::new(),
    });
    let parts = snapshot.maps.iter().filter_map(|(key, map)| match map {
        Map::Peers(part, _) => Some(Action::DeleteMap { name: part.name(), version: snapshot.maps.version(key)? }),
        _ => None,
    });
    networks.chain(mirrors).chain(parts).collect()
}
