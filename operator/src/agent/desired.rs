//! What the host's network should be, and the changes that get it there. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv6Addr};

use ipnet::IpNet;
use podnet_crds::cidr::Family;
use podnet_crds::{AddonType, Backend};

use super::Problem;
use super::host::{BUILTIN, Change, Entry, Hop, Host, Link, LinkKind, Mac, VXLAN_PORT};
use crate::model::peers::{Header, Peer, Table};
use crate::model::reason::Reason;
use crate::model::sealed::hash;

pub use crate::decide::cluster::serving;

/// The host's network as it should be.
#[derive(Debug)]
pub struct Desired {
    pub device: Link,
    /// The first address of each of the node's subnets, which no pod gets.
    pub addresses: BTreeSet<IpAddr>,
    pub entries: BTreeSet<Entry>,
    pub routes: BTreeMap<IpNet, Hop>,
    /// Peers that have no address this node could send to.
    pub unroutable: Vec<String>,
    /// Set when the configured MTU cannot work, and the detected one is used instead.
    pub bad_mtu: Option<Problem>,
}

/// A node's tunnel MAC follows from its name, so peers need not be told it.
pub fn mac(node: &str) -> Mac {
    let [a, b, c, d, e, f, ..] = hash(node);
    [a & 0xfc | 0x02, b, c, d, e, f]
}

/// The next hop toward a peer's subnet. It exists only as a neighbour entry.
pub fn next_hop(subnet: IpNet, [a, b, c, d, e, f]: Mac) -> IpAddr {
    match subnet {
        IpNet::V4(subnet) => subnet.network().into(),
        IpNet::V6(_) => Ipv6Addr::from([0xfe, 0x80, 0, 0, 0, 0, 0, 0, a ^ 2, b, c, 0xff, 0xfe, d, e, f]).into(),
    }
}

/// Who is asking, and with which settings.
pub struct Identity<'a> {
    pub node: &'a str,
    pub own: &'a Peer,
    pub serving: &'a [IpNet],
    pub mtu: Option<u32>,
}

impl Desired {
    /// Works out the network for one node.
    pub fn new(identity: &Identity, header: &Header, table: &Table, host: &Host) -> Result<Self, Problem> {
        let Identity { node, own, serving, .. } = *identity;
        let tunnel = header.backend == Backend::Vxlan;
        let (local, tunnel_mtu) = tunnel_end(own, host)?;
        let underlay = underlay(host, local)?;
        let (mtu, bad_mtu) = choose_mtu(identity, &underlay.name, if tunnel { tunnel_mtu } else { underlay.mtu });
        let kind = if tunnel {
            LinkKind::Vxlan { vni: BUILTIN.vni, port: VXLAN_PORT, local: Some(local) }
        } else {
            LinkKind::Bridge
        };
        let mut desired = Self {
            device: Link { name: BUILTIN.device.into(), kind, mac: mac(node), mtu, up: true, ..Link::default() },
            addresses: own.subnets.iter().map(IpNet::network).collect(),
            entries: BTreeSet::new(),
            routes: own.subnets.iter().map(|subnet| (*subnet, Hop::Unreachable)).collect(),
            unroutable: Vec::new(),
            bad_mtu,
        };
        let beside = |peer: &Peer| {
            !peer.addresses.is_empty() && peer.role.as_ref().is_none_or(|it| it.addon == AddonType::Builtin)
        };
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
                let source = serving
                    .iter()
                    .chain(&own.subnets)
                    .find(|own| Family::of_range(**own) == family)
                    .map(IpNet::network);
                desired.routes.insert(*subnet, if tunnel { Hop::Tunnel { via, source } } else { Hop::Direct(address) });
                desired
                    .entries
                    .extend([Entry::Forwarding(mac, address), Entry::Neighbour(via, mac)].iter().filter(|_| tunnel));
            }
        }
        Ok(desired)
    }

    /// What tells one state of the plane from another.
    pub fn identity(&self) -> impl std::hash::Hash {
        (&self.device, &self.addresses, &self.entries, &self.routes)
    }

    /// The changes to the device. The host must be read again after them.
    pub fn device_changes(&self, host: &Host) -> Vec<Change> {
        let wanted = &self.device;
        match host.device() {
            None => vec![Change::CreateDevice(wanted.clone())],
            Some(found) if found.kind != wanted.kind => {
                vec![Change::DeleteDevice, Change::CreateDevice(wanted.clone())]
            }
            Some(found) if (found.mtu, found.mac, found.up) == (wanted.mtu, wanted.mac, true) => Vec::new(),
            Some(found) => {
                vec![Change::TuneDevice { mtu: wanted.mtu, mac: Some(wanted.mac).filter(|mac| *mac != found.mac) }]
            }
        }
    }

    /// The other changes, additions first so that no packet falls between. Without `prune`, nothing is removed.
    pub fn changes(&self, host: &Host, prune: bool) -> Vec<Change> {
        let device = host.device().map(|device| device.index);
        let is_link_local =
            |address: &IpAddr| matches!(address, IpAddr::V6(address) if address.is_unicast_link_local());
        let on_device = host.addresses.iter().filter(|(link, _)| Some(*link) == device).map(|(_, address)| *address);
        let addresses: BTreeSet<IpAddr> = on_device.filter(|address| !is_link_local(address)).collect();

        let mut changes: Vec<Change> = self.addresses.difference(&addresses).copied().map(Change::AddAddress).collect();
        changes.extend(self.entries.difference(&host.entries).copied().map(Change::PutEntry));
        let wrong = self.routes.iter().filter(|(subnet, hop)| host.routes.get(subnet) != Some(hop));
        changes.extend(wrong.map(|(subnet, hop)| Change::PutRoute(*subnet, *hop)));
        if prune {
            changes.extend(
                host.routes.keys().filter(|subnet| !self.routes.contains_key(subnet)).copied().map(Change::RemoveRoute),
            );
            // An entry whose key is still wanted has just been replaced.
            let key = |entry: &Entry| match *entry {
                Entry::Forwarding(mac, _) => (Some(mac), None),
                Entry::Neighbour(address, _) => (None, Some(address)),
            };
            let replaced: BTreeSet<_> = self.entries.difference(&host.entries).map(key).collect();
            let stale = host.entries.difference(&self.entries).filter(|entry| !replaced.contains(&key(entry)));
            changes.extend(stale.copied().map(Change::RemoveEntry));
            changes.extend(addresses.difference(&self.addresses).copied().map(Change::RemoveAddress));
        }
        changes
    }
}

/// The node's end of a tunnel, and the largest packet that fits inside.
pub fn tunnel_end(own: &Peer, host: &Host) -> Result<(IpAddr, u32), Problem> {
    // Every node must pick the same family, whatever the order of its addresses.
    let local =
        own.addresses.iter().copied().min().ok_or(Problem::new(Reason::NoAddress, "the Node has no address"))?;
    Ok((local, underlay(host, local)?.mtu.saturating_sub(if local.is_ipv4() { 50 } else { 70 }).min(65000)))
}

/// The link that carries the node's traffic: the one with its address, or the default route's if that is loopback.
fn underlay(host: &Host, address: IpAddr) -> Result<&Link, Problem> {
    let holder = host.addresses.iter().find(|(_, found)| *found == address).and_then(|(link, _)| host.link(*link));
    let holder = holder.ok_or_else(|| {
        Problem::new(
            Reason::NoAddress,
            format!("no interface has the Node's address {address}: set kubelet's --node-ip to one that does"),
        )
    })?;
    let default = host.other_routes.iter().find(|(to, _)| to.prefix_len() == 0 && to.contains(&address));
    Ok(default.and_then(|(_, link)| host.link(*link)).filter(|_| holder.name == "lo").unwrap_or(holder))
}

fn choose_mtu(identity: &Identity, link: &str, most: u32) -> (u32, Option<Problem>) {
    let most = most.min(65000);
    let least = if identity.own.subnets.iter().any(|subnet| subnet.addr().is_ipv6()) { 1280 } else { 576 };
    match identity.mtu {
        Some(mtu) if !(least..=most).contains(&mtu) => {
            let message = format!(
                "{link} carries pod packets of {least} to {most} bytes, not {mtu}: fix or unset spec.addon.mtu"
            );
            (most, Some(Problem::new(Reason::InvalidMTU, message)))
        }
        mtu => (mtu.unwrap_or(most), None),
    }
}

#[cfg(test)]
mod tests {
    use podnet_crds::cidr::split;

    use super::*;
    use crate::model::objects::subnets_from_text;
    use crate::model::peers::{Part, Shard};

    fn peer(address: &str, subnets: &str) -> Peer {
        Peer { addresses: vec![address.parse().unwrap()], subnets: split(subnets), role: None }
    }

    fn bare_host() -> Host {
        let eth = Link { index: 2, name: "eth0".into(), mtu: 1500, up: true, ..Link::default() };
        Host { plane: BUILTIN, links: vec![eth], addresses: vec![(2, "192.0.2.1".parse().unwrap())], ..Host::default() }
    }

    fn desire(peers: &[(&str, Peer)], backend: Backend, mtu: Option<u32>) -> Desired {
        let own = peer("192.0.2.1", "10.0.1.0/24");
        let part = Part::Shard(0, peers.iter().map(|(name, peer)| (name.to_string(), peer.clone())).collect::<Shard>());
        let identity = Identity { node: "a", own: &own, serving: &own.subnets, mtu };
        Desired::new(&identity, &Header { backend, ..Header::default() }, &Table::new([&part]), &bare_host()).unwrap()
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
            [Change::PutEntry(Entry::Forwarding(mac("b"), "192.0.2.9".parse().unwrap()))]
        );
        let without_b = desire(&[c], Backend::Vxlan, None);
        assert_eq!(without_b.changes(&host, false), []);
        assert_eq!(without_b.changes(&host, true)[0], Change::RemoveRoute("10.0.2.0/24".parse().unwrap()));
    }

    #[test]
    fn the_mtu_leaves_room_for_the_tunnel_and_a_new_one_keeps_the_mac() {
        let mtu = |backend, mtu| {
            let desired = desire(&[], backend, mtu);
            (desired.device.mtu, desired.bad_mtu.is_some())
        };
        assert_eq!(mtu(Backend::Vxlan, None), (1450, false));
        assert_eq!(mtu(Backend::HostGateway, None), (1500, false));
        assert_eq!(mtu(Backend::Vxlan, Some(1451)), (1450, true));
        let host = host_with(&desire(&[], Backend::Vxlan, None));
        assert_eq!(
            desire(&[], Backend::Vxlan, Some(1400)).device_changes(&host),
            [Change::TuneDevice { mtu: 1400, mac: None }]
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
    }
}
