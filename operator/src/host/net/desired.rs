//! What the host's network should be, and the changes that get it there. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv6Addr};

use ipnet::IpNet;

use super::{Hop, Host, Link, Mac, NetlinkChange, TunnelEntry};
use crate::model::{Peer, Problem, Reason, hash, tunnel_mtu};

/// The host's network as it should be.
#[derive(Debug)]
pub struct Desired {
    pub device: Link,
    /// The first address of each of the node's subnets, which no pod gets.
    pub addresses: BTreeSet<IpAddr>,
    pub entries: BTreeSet<TunnelEntry>,
    pub routes: BTreeMap<IpNet, Hop>,
    /// Peers that have no address this node could send to.
    pub unroutable: Vec<String>,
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

impl Desired {
    /// What tells one state of the plane from another.
    pub fn identity(&self) -> impl std::hash::Hash {
        (&self.device, &self.addresses, &self.entries, &self.routes)
    }

    /// The changes to the device. The host must be read again after them.
    pub fn device_changes(&self, host: &Host) -> Vec<NetlinkChange> {
        let wanted = &self.device;
        match host.device() {
            None => vec![NetlinkChange::CreateDevice(wanted.clone())],
            Some(found) if found.kind != wanted.kind => {
                vec![NetlinkChange::DeleteDevice, NetlinkChange::CreateDevice(wanted.clone())]
            }
            Some(found) if (found.mtu, found.mac, found.up) == (wanted.mtu, wanted.mac, true) => Vec::new(),
            Some(found) => {
                vec![NetlinkChange::TuneDevice {
                    mtu: wanted.mtu,
                    mac: Some(wanted.mac).filter(|mac| *mac != found.mac),
                }]
            }
        }
    }

    /// The other changes, additions first so that no packet falls between. Without `prune`, nothing is removed.
    pub fn changes(&self, host: &Host, prune: bool) -> Vec<NetlinkChange> {
        let device = host.device().map(|device| device.index);
        let is_link_local =
            |address: &IpAddr| matches!(address, IpAddr::V6(address) if address.is_unicast_link_local());
        let on_device = host.addresses.iter().filter(|(link, _)| Some(*link) == device).map(|(_, address)| *address);
        let addresses: BTreeSet<IpAddr> = on_device.filter(|address| !is_link_local(address)).collect();

        let mut changes: Vec<NetlinkChange> =
            self.addresses.difference(&addresses).copied().map(NetlinkChange::AddAddress).collect();
        changes.extend(self.entries.difference(&host.entries).copied().map(NetlinkChange::PutEntry));
        let wrong = self.routes.iter().filter(|(subnet, hop)| host.routes.get(subnet) != Some(hop));
        changes.extend(wrong.map(|(subnet, hop)| NetlinkChange::PutRoute(*subnet, *hop)));
        if prune {
            changes.extend(
                host.routes
                    .keys()
                    .filter(|subnet| !self.routes.contains_key(subnet))
                    .copied()
                    .map(NetlinkChange::RemoveRoute),
            );
            // An entry whose key is still wanted has just been replaced.
            let key = |entry: &TunnelEntry| match *entry {
                TunnelEntry::Forwarding(mac, _) => (Some(mac), None),
                TunnelEntry::Neighbour(address, _) => (None, Some(address)),
            };
            let replaced: BTreeSet<_> = self.entries.difference(&host.entries).map(key).collect();
            let stale = host.entries.difference(&self.entries).filter(|entry| !replaced.contains(&key(entry)));
            changes.extend(stale.copied().map(NetlinkChange::RemoveEntry));
            changes.extend(addresses.difference(&self.addresses).copied().map(NetlinkChange::RemoveAddress));
        }
        changes
    }
}

/// The node's end of a tunnel. Every node must pick the same family, whatever the order of its addresses.
pub fn outer_address(own: &Peer) -> Result<IpAddr, Problem> {
    own.addresses.iter().copied().min().ok_or(Reason::NoAddress.problem("the Node has no address"))
}

/// That end, and the largest packet that fits inside.
pub fn tunnel_end(own: &Peer, host: &Host) -> Result<(IpAddr, u32), Problem> {
    let local = outer_address(own)?;
    Ok((local, tunnel_mtu(underlay(host, local)?.mtu, local)))
}

/// The link that carries the node's traffic: the one with its address, or the default route's if that is loopback.
pub fn underlay(host: &Host, address: IpAddr) -> Result<&Link, Problem> {
    let holder = host.addresses.iter().find(|(_, found)| *found == address).and_then(|(link, _)| host.link(*link));
    let holder = holder.ok_or_else(|| {
        Reason::NoAddress
            .problem(format!("no interface has the Node's address {address}: set kubelet's --node-ip to one that does"))
    })?;
    if holder.name != "lo" {
        return Ok(holder);
    }
    let default = host.other_routes.iter().find(|(to, _)| to.prefix_len() == 0 && to.contains(&address));
    Ok(default.and_then(|(_, link)| host.link(*link)).unwrap_or(holder))
}
