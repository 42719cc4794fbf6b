//! How many nodes and pods a network has room for.

use ipnet::IpNet;
use podnet_crds::cidr::{self, Family};
use podnet_crds::{Network, NetworkConfigSpec};
use serde::Serialize;

use crate::manifests::selects;
use crate::model::{Cluster, Install, Pool, Template, all_active};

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
    if !network.has_subnets() {
        return Vec::new();
    }
    let template = Template::new(spec, &Install::default());
    let nodes = || cluster.snapshot.nodes.iter().filter(|(_, node)| selects(&template, node));
    let mut pool = cluster.taken.clone();
    let mut capacities = Vec::new();
    for &range in &network.cidrs {
        let family = Family::of_range(range);
        let room = pods_per_node(network, family);
        let mut nodes_without_room = 0;
        if network.ranges(family).last() == Some(range) {
            for (name, _) in nodes() {
                let lacking = subnets_lacking(cluster, network, family, room, name);
                if !allocate(&mut pool, network, family, lacking) {
                    nodes_without_room += 1;
                }
            }
        }
        capacities.push(Capacity {
            cidr: range,
            subnets: network.subnet_count(range),
            pods_per_node: room,
            nodes: nodes().count(),
            nodes_without_room,
        });
    }
    capacities
}

/// How many more subnets of `room` pods a node needs. One that has outgrown its first subnet needs as many again.
fn subnets_lacking(cluster: &Cluster, network: &Network, family: Family, room: u64, node: &str) -> usize {
    let subnets = cluster.subnets(node);
    let is_own = |subnet: &IpNet| Family::of_range(*subnet) == family;
    let had = all_active(subnets).filter(is_own).count();
    let needed = if had > 1 {
        let pods = cluster.pods_on(node).filter(|(_, pod)| pod.is_addressed()).count();
        pods.div_ceil(room.max(1) as usize).clamp(1, had)
    } else {
        1
    };
    let held = subnets.iter().filter(|subnet| is_own(&subnet.cidr) && network.fits(subnet.cidr)).count();
    needed.saturating_sub(held)
}

/// Takes up to `count` subnets from `pool`, and says whether it had them all.
fn allocate(pool: &mut Pool, network: &Network, family: Family, count: usize) -> bool {
    for _ in 0..count {
        let subnet = network.ranges(family).find_map(|range| pool.allocate(range, network.mask(family)));
        if subnet.is_none() {
            return false;
        }
    }
    true
}
