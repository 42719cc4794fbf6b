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
    /// Nodes for which no subnet is free while the others still hold their old ones.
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
        let homeless = nodes().filter(|(name, _)| home(cluster.subnets(name), network, family).is_none());
        Capacity {
            cidr: *range,
            subnets: network.subnet_count(*range),
            pods_per_node: pods_per_node(network, family),
            nodes: nodes().count(),
            nodes_without_room: homeless.filter(|_| pool.allocate(*range, network.mask(family)).is_none()).count(),
        }
    };
    network.cidrs.iter().filter(|_| network.has_subnets()).map(of_range).collect()
}
