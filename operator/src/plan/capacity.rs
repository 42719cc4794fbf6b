//! How many nodes and pods a network has room for.

use serde::Serialize;

use crate::manifests::selects;
use crate::prelude::*;

/// How a cluster fits into one range.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Capacity {
    pub cidr: IpNet,
    /// How many nodes the range holds. Capped at the largest integer that JSON carries exactly.
    pub subnets: u64,
    /// How many pods a node's subnet holds, capped likewise.
    pub pods_per_node: u64,
    pub nodes: usize,
    /// Nodes for which no subnet is free while the others still hold their old ones. A family's last range has the count.
    pub nodes_without_room: usize,
}

/// How many pods a node's subnet of one family holds.
pub fn pods_per_node(network: &Network, family: Family) -> u64 {
    let subnet = network.range(family).and_then(|range| IpNet::new(range.addr(), network.mask(family)).ok());
    subnet.map_or(0, cidr::pod_addresses)
}

/// The capacity of each range of `network`.
pub fn capacity(cluster: &Cluster, spec: &NetworkConfigSpec, network: &Network) -> Vec<Capacity> {
    let template = Template::new(spec, &Install::default());
    let nodes = || cluster.snapshot.nodes.iter().filter(|(_, node)| selects(&template, node));
    let mut pool = cluster.taken.clone();
    let of_range = |range: &IpNet| {
        let family = Family::of_range(*range);
        let (room, is_last) = (pods_per_node(network, family), network.ranges(family).last() == Some(*range));
        // A node that has outgrown its first subnet needs as many again.
        let lacking = |name: &str| {
            let (subnets, is_own) = (cluster.subnets(name), |subnet: &IpNet| Family::of_range(*subnet) == family);
            let had: Vec<IpNet> = all_active(subnets).filter(is_own).collect();
            let pods = cluster.pods_on(name).filter(|(_, pod)| had.len() > 1 && pod.is_addressed()).count();
            let held = subnets.iter().filter(|subnet| is_own(&subnet.cidr) && network.fits(subnet.cidr)).count();
            (pods.div_ceil(room.max(1) as usize)).clamp(1, had.len().max(1)).saturating_sub(held)
        };
        let mut allocate = || network.ranges(family).find_map(|range| pool.allocate(range, network.mask(family)));
        let unhoused = nodes().filter(|(name, _)| is_last && (0..lacking(name)).any(|_| allocate().is_none()));
        Capacity {
            cidr: *range,
            subnets: network.subnet_count(*range),
            pods_per_node: room,
            nodes: nodes().count(),
            nodes_without_room: unhoused.count(),
        }
    };
    network.cidrs.iter().filter(|_| network.has_subnets()).map(of_range).collect()
}
