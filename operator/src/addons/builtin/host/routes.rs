//! The devices and routes that Builtin needs on a host. No I/O.

use std::collections::BTreeSet;

use ipnet::IpNet;
use podnet_crds::cidr::Family;
use podnet_crds::{AddonType, Backend, Datapath};

use crate::host::{
    Desired, Hop, Host, Link, LinkKind, PRIMARY, TunnelEntry, VXLAN_PORT, mac, next_hop, outer_address, underlay,
};
use crate::model::{Peer, Problem, Reason, Table, pod_mtus};

/// Who is asking, and with which settings.
#[derive(Clone, Copy)]
pub struct Identity<'a> {
    pub node: &'a str,
    pub own: &'a Peer,
    pub serving: &'a [IpNet],
    pub backend: Backend,
    /// That of the device.
    pub mtu: u32,
}

/// Works out the network for one node.
pub fn desired(identity: Identity, table: &Table) -> Result<Desired, Problem> {
    let Identity { node, own, serving, backend, mtu } = identity;
    let (tunnel, local) = (backend == Backend::Vxlan, outer_address(own)?);
    let vxlan = LinkKind::Vxlan { vni: PRIMARY.vni, port: VXLAN_PORT, local: Some(local) };
    let kind = if tunnel { vxlan } else { LinkKind::Bridge };
    let mut desired = Desired {
        device: Link { name: PRIMARY.device.into(), kind, mac: mac(node), mtu, up: true, ..Link::default() },
        addresses: own.subnets.iter().map(IpNet::network).collect(),
        entries: BTreeSet::new(),
        routes: own.subnets.iter().map(|subnet| (*subnet, Hop::Unreachable)).collect(),
        unroutable: Vec::new(),
    };
    let beside =
        |peer: &Peer| !peer.addresses.is_empty() && peer.role.as_ref().is_none_or(|it| it.addon == AddonType::Builtin);
    for (name, peer) in table.peers.iter().filter(|(name, peer)| **name != node && beside(peer)) {
        let mac = mac(name);
        for subnet in &peer.subnets {
            let family = Family::of_range(*subnet);
            let outer = if tunnel { Family::of(local) } else { family };
            let Some(address) = peer.addresses.iter().copied().find(|address| Family::of(*address) == outer) else {
                desired.unroutable.push(format!("{name} (it has no {outer} address)"));
                continue;
            };
            let via = next_hop(*subnet, mac);
            let mut sources = serving.iter().chain(&own.subnets).map(IpNet::network);
            let source = sources.find(|own| Family::of(*own) == family);
            desired.routes.insert(*subnet, if tunnel { Hop::Tunnel { via, source } } else { Hop::Direct(address) });
            if tunnel {
                desired.entries.extend([TunnelEntry::Forwarding(mac, address), TunnelEntry::Neighbour(via, mac)]);
            }
        }
    }
    Ok(desired)
}

/// The pods' MTU with a datapath. Where the one that it names cannot work, that is the detected one, with the reason.
pub fn choose_mtu(own: &Peer, host: &Host, datapath: Datapath) -> Result<(u32, Option<Problem>), Problem> {
    let (outer, has_ipv6) = (outer_address(own)?, own.subnets.iter().any(|subnet| subnet.addr().is_ipv6()));
    let link = underlay(host, outer)?;
    let (least, most) = pod_mtus(link.mtu, outer, datapath.backend, has_ipv6).into_inner();
    Ok(match datapath.mtu {
        Some(mtu) if !(least..=most).contains(&mtu) => {
            let message = format!(
                "{} carries pod packets of {least} to {most} bytes, not {mtu}: fix or unset spec.addon.mtu",
                link.name
            );
            (most, Some(Reason::InvalidMTU.problem(message)))
        }
        mtu => (mtu.unwrap_or(most), None),
    })
}

#[cfg(test)]
mod tests {
    use podnet_crds::cidr::split;

    use super::*;
    use crate::host::NetlinkChange;
    use crate::model::{Part, Shard, serving, subnets_from_text};

    fn peer(address: &str, subnets: &str) -> Peer {
        Peer { addresses: vec![address.parse().unwrap()], subnets: split(subnets), ..Peer::default() }
    }

    fn bare_host() -> Host {
        let eth = Link { index: 2, name: "eth0".into(), mtu: 1500, up: true, ..Link::default() };
        Host { plane: PRIMARY, links: vec![eth], addresses: vec![(2, "192.0.2.1".parse().unwrap())], ..Host::default() }
    }

    fn desire(peers: &[(&str, Peer)], backend: Backend, mtu: Option<u32>) -> Desired {
        let own = peer("192.0.2.1", "10.0.1.0/24");
        let part = Part::Shard(0, peers.iter().map(|(name, peer)| (name.to_string(), peer.clone())).collect::<Shard>());
        let (mtu, _) = choose_mtu(&own, &bare_host(), Datapath { backend, mtu }).unwrap();
        desired(Identity { node: "a", own: &own, serving: &own.subnets, backend, mtu }, &Table::new([&part])).unwrap()
    }

    fn host_with(desired: &Desired) -> Host {
        let mut host = Host { routes: desired.routes.clone(), entries: desired.entries.clone(), ..bare_host() };
        host.links.push(Link { index: 9, ..desired.device.clone() });
        host.addresses.extend(desired.addresses.iter().map(|address| (9, *address)));
        host
    }

    #[test]
    fn a_restart_changes_nothing() {
        let desired = desire(&[("b", peer("192.0.2.2", "10.0.2.0/24,fd00:2::/64"))], Backend::Vxlan, None);
        let host = host_with(&desired);
        assert_eq!([desired.device_changes(&host), desired.changes(&host, true)].concat(), []);
    }

    #[test]
    fn a_peer_that_moves_changes_one_entry_and_an_incomplete_table_removes_nothing() {
        let c = ("c", peer("192.0.2.3", "10.0.3.0/24"));
        let host = host_with(&desire(&[("b", peer("192.0.2.2", "10.0.2.0/24")), c.clone()], Backend::Vxlan, None));
        let moved = desire(&[("b", peer("192.0.2.9", "10.0.2.0/24")), c.clone()], Backend::Vxlan, None);
        assert_eq!(
            moved.changes(&host, true),
            [NetlinkChange::PutEntry(TunnelEntry::Forwarding(mac("b"), "192.0.2.9".parse().unwrap()))]
        );
        let without_b = desire(&[c], Backend::Vxlan, None);
        assert_eq!(without_b.changes(&host, false), []);
        assert_eq!(without_b.changes(&host, true)[0], NetlinkChange::RemoveRoute("10.0.2.0/24".parse().unwrap()));
    }

    #[test]
    fn the_mtu_leaves_room_for_the_tunnel_and_a_new_one_keeps_the_mac() {
        let mtu = |backend, mtu| {
            let (mtu, problem) = choose_mtu(&peer("192.0.2.1", ""), &bare_host(), Datapath { backend, mtu }).unwrap();
            (mtu, problem.is_some())
        };
        assert_eq!(mtu(Backend::Vxlan, None), (1450, false));
        assert_eq!(mtu(Backend::HostGateway, None), (1500, false));
        assert_eq!(mtu(Backend::Vxlan, Some(1451)), (1450, true));
        let host = host_with(&desire(&[], Backend::Vxlan, None));
        assert_eq!(
            desire(&[], Backend::Vxlan, Some(1400)).device_changes(&host),
            [NetlinkChange::TuneDevice { mtu: 1400, mac: None }]
        );
    }

    #[test]
    fn only_a_published_subnet_serves_and_a_missing_spec_changes_nothing() {
        let own = peer("192.0.2.1", "10.0.1.0/24,10.9.1.0/24");
        let serves = |spec: Option<&str>, configured: &str| {
            podnet_crds::cidr::join(&serving(&own, spec.and_then(subnets_from_text).as_deref(), &split(configured)))
        };
        assert_eq!(serves(Some("10.0.1.0/24=Draining,10.9.1.0/24=Active"), "10.0.1.0/24"), "10.9.1.0/24");
        assert_eq!(serves(Some("10.7.7.0/24=Active"), "10.0.1.0/24"), "10.0.1.0/24");
        assert_eq!(serves(None, "10.9.1.0/24"), "10.9.1.0/24");
        assert_eq!(serves(Some("10.9.1.0/24=Staged"), "10.7.7.0/24"), "");
        assert_eq!(serves(Some("10.0.1.0/24=Active,10.9.1.0/24=Active"), ""), "10.0.1.0/24,10.9.1.0/24");
        assert_eq!(serves(None, ""), "");
    }

    #[test]
    fn a_family_serves_only_while_it_has_an_active_subnet() {
        let own = peer("192.0.2.1", "fd00:1::/64,10.0.1.0/24");
        let serves = |spec: Option<&str>, configured: &str| {
            podnet_crds::cidr::join(&serving(&own, spec.and_then(subnets_from_text).as_deref(), &split(configured)))
        };
        let (one, both) = ("10.0.1.0/24", "10.0.1.0/24,fd00:1::/64");
        assert_eq!(serves(Some("10.0.1.0/24=Active,fd00:1::/64=Staged"), one), one);
        assert_eq!(serves(Some("10.0.1.0/24=Active,fd00:1::/64=Draining"), both), one);
        assert_eq!(serves(Some("10.0.1.0/24=Active,fd00:1::/64=Active"), one), both);
        assert_eq!(serves(Some("10.0.1.0/24=Active,fd00:9::/64=Active"), one), "");
        assert_eq!([serves(None, one), serves(None, "")], [one, both]);
    }
}
