//! Works out whom a node probes, and with which addresses. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use podnet_crds::cidr::{self, Family};

use super::wire::{FROM_PORT, TO_PORT};
use crate::host::{Mac, Orders, first_of_each_family, mac, octets};
use crate::model::{LARGEST_MTU, Peer, TRIED_PEERS, hash, spare_address};

/// How many peers a node probes, and so how many probe it. That covers every pair of up to nine nodes.
const WATCHED: usize = 4;
/// Where probes on a bridge are addressed, since the agent has no pod address there. The frames go to one peer's MAC,
/// and the addon's policy rules let multicast through.
pub const GROUP: IpAddr = IpAddr::V4(Ipv4Addr::new(239, 255, 97, 47));

/// How an addon's pods are attached to the host.
#[derive(Clone, Debug, PartialEq)]
pub struct Access {
    pub attachment: PodAttachment,
    /// The largest packet that leaves for another node.
    pub mtu: u32,
    /// The same for IPv6, if that has a tunnel of its own. The host tells pods of it, but cannot tell a probe.
    pub ipv6_mtu: Option<u32>,
    pub trial: Option<DatapathTrial>,
}

/// A node's part in trying another backend or MTU out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DatapathTrial {
    pub mtu: u32,
    /// It sends probes, and does not only answer them.
    pub sends: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PodAttachment {
    /// The host routes each node's subnets. New pods get addresses from these.
    Routed(Vec<IpNet>),
    /// All pods are on one bridged network, which the host joins by this link and with this address.
    Bridged(u32, IpAddr),
    /// podnet does not know how. The host itself has these addresses on the pod network.
    Hosted(Vec<IpAddr>),
}

/// One path to probe.
#[derive(Clone, Debug, PartialEq)]
pub struct ProbeTarget {
    pub peer: String,
    pub source: IpAddr,
    /// Any address of it will do.
    pub destination: IpNet,
    /// The peer's other subnets. A policy engine may guard every address of one that is full.
    pub others: Vec<IpNet>,
    pub next_hop: Mac,
    /// The peer's own address. `None` for the path through this node's host.
    pub host: Option<IpAddr>,
}

impl ProbeTarget {
    pub fn leads_to(&self, address: IpAddr) -> bool {
        self.destination.contains(&address) || cidr::covers(&self.others, address)
    }
}

/// All that a node needs to send and answer probes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProbePlan {
    pub mac: Mac,
    /// Each subnet of the node, with an address in it that no pod holds.
    pub own: Vec<(IpNet, IpAddr)>,
    /// Only probes from these are answered.
    pub ranges: Vec<IpNet>,
    /// The largest IPv4 and IPv6 packets that leave the node, and the largest that a pod on it takes.
    pub sends: [u16; 2],
    pub accepts: u16,
    pub targets: Vec<ProbeTarget>,
    pub is_trial: bool,
}

impl ProbePlan {
    /// The UDP port that its probes and answers go to.
    pub fn port(&self) -> u16 {
        if self.is_trial { FROM_PORT } else { TO_PORT }
    }

    /// The bytes in a full-size probe to an end that `accepts` so many.
    pub fn size(&self, family: Family, accepts: u16) -> u16 {
        self.sends[usize::from(family == Family::V6)].min(accepts)
    }
}

/// The peers that follow `node` on a ring in the order of their hashes. Names would put a rack's nodes side by side.
fn successors<'a>(
    node: &str,
    count: usize,
    peers: impl Iterator<Item = (&'a str, &'a Peer)>,
) -> Vec<(&'a str, &'a Peer)> {
    let place = |name: &str| hash(name).first_chunk().copied().map_or(0, u64::from_be_bytes);
    let (own, mut nearest) = (place(node), BTreeMap::new());
    for (name, peer) in peers.filter(|(name, _)| *name != node) {
        nearest.insert((place(name).wrapping_sub(own), name), peer);
        if nearest.len() > count {
            nearest.pop_last();
        }
    }
    nearest.into_iter().map(|((_, name), peer)| (name, peer)).collect()
}

/// Of a peer's subnets, the one in the same range as `own`: while a cluster has two, that is where new pods are.
fn counterpart(subnets: &[IpNet], own: IpAddr) -> Option<IpNet> {
    let distance = |it: &IpNet| Vec::from_iter(octets(it.addr()).into_iter().zip(octets(own)).map(|(a, b)| a ^ b));
    subnets.iter().copied().filter(|subnet| Family::of_range(*subnet) == Family::of(own)).min_by_key(distance)
}

/// The way to the other side of a migration, and a node in its turn, are that migration's to check.
fn is_beside(orders: &Orders, peer: &Peer) -> bool {
    match &peer.role {
        Some(theirs) => {
            theirs.addon == orders.role.addon && theirs.ranges == orders.role.ranges && theirs.turn.is_empty()
        }
        None => orders.own.role.is_none(),
    }
}

fn hosted_address(peer: &Peer, family: Family) -> Option<IpAddr> {
    peer.role.as_ref()?.addresses.iter().copied().find(|address| Family::of(*address) == family)
}

/// What the host's pods hold.
#[derive(Default)]
pub struct Occupancy {
    pub addresses: BTreeSet<IpAddr>,
    /// The largest MTU among them. A pod keeps the one that it started with.
    pub mtu: u32,
}

/// The plan of `node`, whose routed probes enter the host at `gateway`: for its standing checks, or for a trial.
pub fn plan(
    node: &str,
    orders: &Orders,
    access: &Access,
    pods: &Occupancy,
    gateway: Mac,
    trial: Option<DatapathTrial>,
) -> ProbePlan {
    let spare = |subnet: IpNet| spare_address(subnet, |it| pods.addresses.contains(it));
    let count = match trial {
        None => WATCHED,
        Some(trial) if trial.sends => TRIED_PEERS,
        Some(_) => 0,
    };
    let peers = orders.table.peers.iter().map(|(name, peer)| (*name, *peer));
    let peers = peers.filter(|(_, peer)| !peer.addresses.is_empty() && is_beside(orders, peer));
    let mut ends = Vec::new();
    for (name, peer) in successors(node, count, peers) {
        ends.push((name, peer, peer.addresses.iter().copied().min()));
    }
    if trial.is_none() {
        ends.push((node, orders.own, None));
    }
    let (own, sources): (Vec<(IpNet, IpAddr)>, Vec<IpAddr>) = match &access.attachment {
        PodAttachment::Routed(serving) => {
            let spares = serving.iter().copied().map(spare);
            let free = spares.clone().filter(|address| !pods.addresses.contains(address));
            (orders.own.subnets.iter().map(|it| (*it, spare(*it))).collect(), first_of_each_family(free.chain(spares)))
        }
        PodAttachment::Bridged(_, address) => (vec![(GROUP.into(), *address)], vec![*address]),
        PodAttachment::Hosted(addresses) => {
            first_of_each_family(addresses.iter().copied()).into_iter().map(|it| ((IpNet::from(it), it), it)).unzip()
        }
    };
    let mut targets = Vec::new();
    for source in sources {
        for &(name, peer, host) in &ends {
            let (destination, next_hop) = match access.attachment {
                PodAttachment::Routed(_) => (counterpart(&peer.subnets, source), gateway),
                PodAttachment::Bridged(..) => (Some(GROUP.into()), mac(name)),
                PodAttachment::Hosted(_) if host.is_none() => (Some(source.into()), gateway),
                PodAttachment::Hosted(_) => (hosted_address(peer, Family::of(source)).map(IpNet::from), gateway),
            };
            let Some(destination) = destination else { continue };
            let mut others = Vec::new();
            if orders.header.policy.is_some() {
                others.extend(
                    peer.subnets
                        .iter()
                        .filter(|it| **it != destination && Family::of_range(**it) == Family::of(source)),
                );
            }
            targets.push(ProbeTarget { peer: name.into(), source, destination, others, next_hop, host });
        }
    }
    let size = |mtu: u32| trial.map_or(mtu, |trial| trial.mtu).clamp(576, LARGEST_MTU) as u16;
    ProbePlan {
        mac: mac(node),
        own,
        ranges: orders.header.pod_ranges.clone(),
        sends: [access.mtu, access.ipv6_mtu.map_or(access.mtu, |own| own.min(access.mtu))].map(size),
        accepts: size(access.mtu.max(pods.mtu)),
        targets,
        is_trial: trial.is_some(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_node_is_watched_by_several_and_a_small_cluster_has_every_pair_covered() {
        let peer = Peer::default();
        for size in [1, 2, 3, 5, 9, 60] {
            let names = Vec::from_iter((0..size).map(|n| format!("node{n}")));
            let of = |node: &str| successors(node, WATCHED, names.iter().map(|name| (name.as_str(), &peer)));
            let pairs =
                BTreeSet::from_iter(names.iter().flat_map(|a| of(a).into_iter().map(move |(b, _)| (a.as_str(), b))));
            for node in &names {
                assert_eq!(pairs.iter().filter(|(_, to)| to == node).count(), WATCHED.min(size - 1));
                let is_covered = |other: &String| pairs.contains(&(node, other)) || pairs.contains(&(other, node));
                assert!(size > 9 || names.iter().filter(|other| *other != node).all(is_covered));
            }
        }
    }

    #[test]
    fn probes_stay_in_the_range_that_new_pods_get() {
        let theirs = cidr::split("10.244.7.0/24,fd00:7::/64,10.245.7.0/24");
        for (own, expected) in [("10.244.200.254", 0), ("fd00:1::ff", 1), ("10.245.0.254", 2)] {
            assert_eq!(counterpart(&theirs, own.parse().unwrap()), Some(theirs[expected]));
        }
    }
}
