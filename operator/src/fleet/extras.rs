//! The subnets that a node gets beyond its first: another when it is full, and a sample of an added range.

use std::net::IpAddr;

use ipnet::IpNet;
use podnet_crds::cidr::{self, Family};
use podnet_crds::{Addressing, Network};

use super::witnesses::Lost;
use super::{DesiredNetwork, Fleet, Member};
use crate::model::{Cluster, Pod, all_active, is_switched, primary_subnet, speaks_protocol};

/// The most subnets of one family that a node serves from. Two networks of two families then fit its NodeNetwork.
const MOST_SUBNETS: usize = 4;
/// The most nodes that hold a sample of one range.
const MOST_SAMPLES: u64 = 64;

/// One more subnet for a node.
pub struct Extra<'a> {
    pub node: &'a str,
    pub network: &'a Network,
    pub family: Family,
    /// Set for a sample, which comes from this range and serves no pod.
    pub sampled: Option<IpNet>,
}

/// How many more pods get an address of one family on a node. Those that still wait for one count as having it.
pub fn free_addresses(cluster: &Cluster, member: &Member, family: Family) -> u64 {
    let subnets = || all_active(member.subnets).filter(move |subnet| Family::of_range(*subnet) == family);
    let is_inside = |address: &IpAddr| subnets().any(|subnet| subnet.contains(address));
    let takes =
        |pod: &Pod| !pod.template.host_network && (pod.addresses.is_empty() || pod.addresses.iter().any(is_inside));
    let pods = cluster.pods_on(member.name).filter(|(_, pod)| takes(pod));
    subnets().map(cidr::pod_addresses).sum::<u64>().saturating_sub(pods.count() as u64)
}

/// The families in which a node has no address left. Its agent also knows of leases that no pod accounts for.
fn full_families(cluster: &Cluster, member: &Member, network: &Network) -> Vec<Family> {
    let Some(report) = member.report else { return Vec::new() };
    let is_exhausted = member.is_full();
    let pods = cluster.snapshot.pods.count_on(member.name) as u64;
    let is_roomy = !is_exhausted && all_active(member.subnets).all(|subnet| pods < cidr::pod_addresses(subnet));
    if is_roomy || !speaks_protocol(report) || !is_switched(member.subnets, network) {
        return Vec::new();
    }
    let (mut families, free) = (network.families(), |family: &Family| free_addresses(cluster, member, *family));
    let least = families.iter().map(free).min().filter(|least| *least == 0 || is_exhausted);
    let held = |family: &Family| all_active(member.subnets).filter(|it| Family::of_range(*it) == *family).count();
    families.retain(|family| Some(free(family)) == least && held(family) < MOST_SUBNETS);
    families
}

/// The extra subnets that are wanted now.
pub fn wanted<'a>(cluster: &Cluster, fleet: &Fleet<'a>, desired: &DesiredNetwork<'a>) -> Vec<Extra<'a>> {
    let mut extras = Vec::new();
    for member in fleet.with_nodes().filter(|member| member.addressing() == Addressing::Agent) {
        let (node, network) = (member.name, desired.serving_now(member.name));
        let families = full_families(cluster, member, network).into_iter();
        extras.extend(families.map(|family| Extra { node, network, family, sampled: None }));
    }
    let is_added = |range: &&IpNet| {
        desired.samples_beyond.is_some_and(|from| from.cidrs.iter().all(|old| !cidr::overlaps(*old, **range)))
    };
    for range in desired.target.cidrs.iter().filter(is_added).copied() {
        let (family, network) = (Family::of_range(range), desired.target);
        let has_one = |member: &&Member| member.subnets.iter().any(|subnet| range.contains(&subnet.cidr));
        // Half of the range stays free for the nodes that need it.
        let most = (network.subnet_count(range) / 2).clamp(1, MOST_SAMPLES) as usize;
        let room = most.saturating_sub(fleet.members.iter().filter(has_one).count());
        let hosts =
            fleet.with_nodes().filter(|it| !has_one(it) && primary_subnet(it.subnets, network, family).is_some());
        extras.extend(hosts.take(room).map(|host| Extra { node: host.name, network, family, sampled: Some(range) }));
    }
    extras
}

/// The extra subnets that a restore of etcd has lost the record of, each with the node that still has it.
pub fn forgotten<'a>(
    cluster: &Cluster,
    fleet: &Fleet<'a>,
    desired: &DesiredNetwork,
    lost: &Lost,
) -> Vec<(&'a str, IpNet)> {
    let had = lost.hosts.iter().filter_map(|(node, subnets)| Some((fleet.get(node)?, subnets)));
    let had = had.flat_map(|(member, subnets)| subnets.iter().map(move |subnet| (member, *subnet)));
    let is_extra = |(member, subnet): &(&Member, IpNet)| {
        let network = desired.serving_on(member.name);
        let is_able = member.addressing() == Addressing::Agent && member.report.is_some_and(speaks_protocol);
        is_able && network.fits(*subnet) && is_switched(member.subnets, network) && !cluster.taken.overlaps(*subnet)
    };
    had.filter(is_extra).map(|(member, subnet)| (member.name, subnet)).collect()
}
