//! The subnets that a node gets beyond its first: another when it is full, and a sample of an added range.

use super::{Aim, Fleet, Member, reason_of};
use crate::prelude::*;

/// The most subnets of one family that a node serves from. Two networks of two families then fit its NodeNetwork.
pub const MOST_SUBNETS: usize = 4;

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
        |pod: &Pod| !pod.shape.host_network && (pod.addresses.is_empty() || pod.addresses.iter().any(is_inside));
    let pods = cluster.pods_on(member.name).iter().filter(|(_, pod)| takes(pod));
    subnets().map(cidr::pod_addresses).sum::<u64>().saturating_sub(pods.count() as u64)
}

/// The families in which a node has no address left. Its agent also knows of leases that no pod accounts for.
fn full_families(cluster: &Cluster, member: &Member, network: &Network) -> Vec<Family> {
    let Some(report) = member.report else { return Vec::new() };
    let is_exhausted = member.synced && !report.ready && reason_of(report) == Reason::AddressesExhausted;
    let pods = cluster.pods_on(member.name).len() as u64;
    let is_roomy = !is_exhausted && all_active(member.subnets).all(|subnet| pods < cidr::pod_addresses(subnet));
    if is_roomy || !Capability::LiveChanges.is_in(report) || !is_switched(member.subnets, network) {
        return Vec::new();
    }
    let (mut families, free) = (network.families(), |family: &Family| free_addresses(cluster, member, *family));
    let least = families.iter().map(free).min().filter(|least| *least == 0 || is_exhausted);
    let held = |family: &Family| all_active(member.subnets).filter(|it| Family::of_range(*it) == *family).count();
    families.retain(|family| Some(free(family)) == least && held(family) < MOST_SUBNETS);
    families
}

/// The extra subnets that are wanted now.
pub fn wanted<'a>(cluster: &Cluster, fleet: &Fleet<'a>, aim: &Aim<'a>) -> Vec<Extra<'a>> {
    let mut extras = Vec::new();
    for member in fleet.members.iter().filter(|member| member.addressing == Addressing::Agent) {
        let (node, network) = (member.name, aim.serving_on(member.name));
        let families = full_families(cluster, member, network).into_iter();
        extras.extend(families.map(|family| Extra { node, network, family, sampled: None }));
    }
    let mut hosts = fleet.members.iter().filter(|member| member.is_usable()).cycle();
    let is_added = |range: &&IpNet| {
        let is_apart = |from: &Network| from.cidrs.iter().all(|old| !cidr::overlaps(*old, **range));
        aim.samples_beyond.is_some_and(is_apart) && !cluster.taken.overlaps(**range)
    };
    for (range, host) in aim.target.cidrs.iter().filter(is_added).zip(&mut hosts) {
        let family = Family::of_range(*range);
        let sample = Extra { node: host.name, network: aim.target, family, sampled: Some(*range) };
        // A node that has to move there tries the range out anyway.
        extras.extend(home(host.subnets, aim.target, family).map(|_| sample));
    }
    extras
}
