//! The tunnel between the two sides of a node-by-node migration. It knows sides and addresses, and no addon.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use netlink_packet_netfilter::nftables::InetHookNumber;
use podnet_crds::cidr::Family;

use super::{
    Chain, Desired, Effect, Hop, Host, Link, LinkKind, Mac, Orders, Rule, TRANSIT, Test, TunnelEntry, VXLAN_PORT,
    first_of_each_family, mac, next_hop, not, of_family, tunnel_end,
};
use crate::model::{Header, Problem, Role};

pub const TABLE: &str = "podnet-transit";

/// A MAC that no node has.
const NOWHERE: Mac = [2, 0, 0, 0, 0, 0];

/// Its UDP port.
pub fn port(header: &Header) -> u16 {
    header.transit_port.unwrap_or(VXLAN_PORT)
}

/// The host's own address on its side, in each family. The other side routes that back, as it would not the node's address.
pub fn sources(host: &Host, role: &Role) -> Vec<IpAddr> {
    let own = BTreeSet::from_iter(host.addresses_in(&role.ranges).map(|(_, address)| address));
    first_of_each_family(own.iter().copied())
}

/// Routes to every node on the other side, for the addresses that it holds.
pub fn desired(node: &str, orders: &Orders, role: &Role, host: &Host) -> Result<Desired, Problem> {
    let (local, most) = tunnel_end(orders.own, host)?;
    let kind = LinkKind::Vxlan { vni: TRANSIT.vni, port: port(orders.header), local: Some(local) };
    let sources = sources(host, role);
    let source = |family: Family| sources.iter().copied().find(|address| Family::of(*address) == family);
    let mut desired = Desired {
        device: Link { name: TRANSIT.device.into(), kind, mac: mac(node), mtu: most, up: true, ..Link::default() },
        // An unmanaged addon that looks for the node's address would take the newest link that has one.
        addresses: if role.addon.is_unmanaged() { BTreeSet::new() } else { sources.iter().copied().collect() },
        entries: BTreeSet::new(),
        routes: BTreeMap::new(),
        unroutable: Vec::new(),
    };
    for (name, peer) in &orders.table.peers {
        let is_apart = |it: &&Role| it.ranges != role.ranges && !(it.crosses_ranges && role.crosses_ranges);
        let Some(theirs) = peer.role.as_deref().filter(is_apart) else { continue };
        let Some(address) = peer.addresses.iter().copied().find(|address| Family::of(*address) == Family::of(local))
        else {
            continue;
        };
        // An unmanaged addon gives out an address before anyone hears of it. Until its route arrives, packets from it pass `rp_filter`,
        // and those to it are lost in silence, so that TCP tries again.
        if theirs.addon.is_unmanaged() {
            for &range in &theirs.ranges {
                let via = next_hop(range, NOWHERE);
                desired.routes.entry(range).or_insert(Hop::Tunnel { via, source: source(Family::of_range(range)) });
                desired.entries.insert(TunnelEntry::Neighbour(via, NOWHERE));
            }
        }
        let held =
            peer.subnets.iter().chain(&theirs.claims).filter(|held| theirs.ranges.iter().any(|r| r.contains(*held)));
        for held in held {
            // An address can pass from one node to another, so the next hop must not be one of them.
            let via = if held.addr().is_ipv4() && address.is_ipv4() { address } else { next_hop(*held, mac(name)) };
            desired.routes.insert(*held, Hop::Tunnel { via, source: source(Family::of_range(*held)) });
            desired
                .entries
                .extend([TunnelEntry::Forwarding(mac(name), address), TunnelEntry::Neighbour(via, mac(name))]);
        }
    }
    Ok(desired)
}

/// Keeps source addresses between the sides, each of which takes the other for the outside and would masquerade.
///
/// Translating a source to itself, ahead of those rules, settles the connection's NAT. Packets that kube-proxy
/// (0x4000) or portmap (0x2000) marked for masquerade are left to them.
///
/// The host's own call to a Service has the node's address, and gets that of its side, so that the answer comes back
/// through the tunnel as strict `rp_filter` demands. Beside an unmanaged addon the tunnel has no address for a masquerade to take, so
/// that is one of `sources`, also for what kube-proxy marked.
pub fn chains(pod_ranges: &[IpNet], role: &Role, sources: &[IpAddr]) -> Vec<Chain> {
    let (mut rules, unmarked) = (Vec::new(), Test::Mark(0x6000, 0));
    for own in role.ranges.iter().copied() {
        let family = Family::of_range(own);
        let keep = |tests: [Test; 3]| {
            Rule::new(family, [&tests[..], std::slice::from_ref(&unmarked)].concat(), [Effect::KeepSource])
        };
        for pods in of_family(pod_ranges, family).into_iter().filter(|pods| !own.contains(pods)) {
            rules.push(keep([Test::From(own), Test::To(pods), not(Test::To(own))]));
            rules.push(keep([Test::To(own), Test::From(pods), not(Test::From(own))]));
        }
        let from_node = [Test::LeavesBy(TRANSIT.device), not(Test::From(own)), Test::FromHost, unmarked.clone()];
        let source =
            sources.iter().find(|it| role.addon.is_unmanaged() && own.contains(*it)).copied().map(Effect::SetSource);
        rules.push(Rule::new(family, from_node, [source.unwrap_or(Effect::Masquerade)]));
        let marked = [Test::LeavesBy(TRANSIT.device), Test::Mark(0x4000, 0x4000)];
        rules.extend(source.map(|source| Rule::new(family, marked, [Effect::FlipMark(0x4000), source])));
    }
    vec![Chain { name: "sources", kind: "nat", hook: InetHookNumber::PostRouting, priority: 90, rules }]
}
