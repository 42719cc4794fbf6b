//! The veth pair that stands in for a pod. The host forwards to one end, and the agent reads and writes the other.
//!
//! It takes no address from the pods. A routing rule turns only the probes' ports towards it.

use std::io::ErrorKind;
use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::time::Duration;

use anyhow::{Context, ensure};
use ipnet::IpNet;
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType};
use podnet_crds::cidr::Family;
use rtnetlink::packet_route::IpProtocol;
use rtnetlink::packet_route::route::{RouteProtocol, RouteScope};
use rtnetlink::packet_route::rule::{RuleAttribute, RulePortRange};
use rtnetlink::{Handle, LinkBridgePort, LinkUnspec, LinkVeth, RouteMessageBuilder};
use tokio::net::UdpSocket;

use super::plan::PodAttachment;
use super::wire::{FROM_PORT, POD_PORTS, TO_PORT};
use crate::host::net::{routing_rules, sysctl};
use crate::host::{Host, HostReconciler, Link, PRIMARY, TAP, mac};
use crate::model::KUBELET_PORT;

/// The agent's end.
const FAR_END: &str = "podnet-check1";
/// The routing table that leads to the pair, and the priority of its rule.
const TABLE: u32 = 7072;
/// The most that a veth takes, so that it never limits a probe, nor a bridge that it joins.
const MTU: u32 = 65535;

/// The rule also matches an agent's probe with its ports swapped, as `rp_filter` looks it up.
async fn keep_rules(handle: &Handle, families: &[Family]) -> anyhow::Result<()> {
    let tests = [
        RuleAttribute::IpProtocol(IpProtocol::Udp),
        RuleAttribute::SourcePortRange(RulePortRange { start: FROM_PORT, end: *POD_PORTS.end() }),
        RuleAttribute::DestinationPortRange(RulePortRange { start: FROM_PORT, end: TO_PORT }),
    ];
    // Without its ports, the rule would turn all pod traffic aside once the table has routes.
    let is_narrow = routing_rules::keep(handle, families, TABLE, &tests).await?;
    ensure!(is_narrow, "the kernel cannot route by port: it needs Linux 4.17 or later");
    Ok(())
}

/// Makes the pair, attaches it as a pod is, and has probes for `subnets` routed to it. Returns the host's end.
pub async fn keep(
    reconciler: &HostReconciler,
    host: &Host,
    attachment: &PodAttachment,
    subnets: &[IpNet],
) -> anyhow::Result<Link> {
    let (handle, mut fresh) = (reconciler.netlink.handle(), None);
    if host.named(TAP.device).is_none() {
        let pair = LinkVeth::new(TAP.device, FAR_END).address(mac(&format!("{}/tap", reconciler.name)).into());
        handle.link().add(pair.build()).execute().await.context("cannot create a veth pair")?;
        sysctl::silence_ipv6(&reconciler.disk, FAR_END);
        fresh = Some(reconciler.netlink.observe(PRIMARY).await?);
    }
    let host = fresh.as_ref().unwrap_or(host);
    let (near, far) = host.named(TAP.device).zip(host.named(FAR_END)).context("its veth pair is gone")?;
    // Without ARP, frames go to a MAC that the far end does not have, so only the agent sees them.
    for end in [near, far].into_iter().filter(|end| !end.up || end.mtu != MTU) {
        handle.link().set(LinkUnspec::new_with_index(end.index).mtu(MTU).arp(false).up().build()).execute().await?;
    }
    if let PodAttachment::Bridged(bridge, _) = *attachment {
        if near.bridge != Some(bridge) {
            handle.link().set(LinkUnspec::new_with_index(near.index).controller(bridge).build()).execute().await?;
            handle.link().set_port(LinkBridgePort::new(near.index).hairpin(true).build()).execute().await?;
        }
        return Ok(near.clone());
    }
    let families = Vec::from_iter(subnets.iter().copied().map(Family::of_range));
    keep_rules(handle, &families).await.context("cannot add a routing rule")?;
    let route = |to: &IpNet| {
        let route = RouteMessageBuilder::<IpAddr>::new().destination_prefix(to.addr(), to.prefix_len())?;
        let route = route.table_id(TABLE).output_interface(near.index).scope(RouteScope::Link);
        anyhow::Ok(route.protocol(RouteProtocol::from(TAP.protocol)).build())
    };
    for missing in subnets.iter().filter(|subnet| !host.tapped.contains(subnet)) {
        handle.route().add(route(missing)?).replace().execute().await.context("cannot add a route")?;
    }
    for stale in host.tapped.iter().filter(|subnet| !subnets.contains(subnet)) {
        handle.route().del(route(stale)?).execute().await?;
    }
    Ok(near.clone())
}

/// Removes the rules, and the pair with its routes.
pub async fn remove(reconciler: &HostReconciler, host: &Host) -> anyhow::Result<()> {
    let handle = reconciler.netlink.handle();
    keep_rules(handle, &[]).await?;
    if let Some(near) = host.named(TAP.device) {
        handle.link().del(near.index).execute().await?;
    }
    Ok(())
}

/// Whole frames, on the agent's end. A bound packet socket reads and writes as a connected UDP socket does.
pub struct PacketSocket(UdpSocket);

impl PacketSocket {
    pub fn open() -> anyhow::Result<Self> {
        let ends = nix::ifaddrs::getifaddrs()?.filter(|it| it.interface_name == FAR_END);
        let end = ends.filter_map(|it| it.address?.as_link_addr().copied()).next().context("its veth pair is gone")?;
        let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
        let socket = socket::socket(AddressFamily::Packet, SockType::Raw, flags, SockProtocol::EthAll);
        let socket = socket.context("cannot open a packet socket, which needs NET_RAW")?;
        socket::bind(socket.as_raw_fd(), &end)?;
        Ok(Self(UdpSocket::from_std(socket.into())?))
    }

    /// A frame that cannot be sent is lost like any other.
    pub fn send(&self, frame: &[u8]) {
        let _ = socket::send(self.0.as_raw_fd(), frame, MsgFlags::empty());
    }

    /// The start of the next frame.
    pub async fn receive<'a>(&self, buffer: &'a mut [u8]) -> &'a [u8] {
        let length = self.0.recv(buffer).await;
        &buffer[..length.unwrap_or(0)]
    }
}

/// Whether a host is there: it accepts or refuses a connection.
pub async fn knock(host: IpAddr) -> bool {
    let attempt =
        tokio::time::timeout(Duration::from_secs(2), tokio::net::TcpStream::connect((host, KUBELET_PORT))).await;
    attempt.is_ok_and(|outcome| outcome.err().is_none_or(|error| error.kind() == ErrorKind::ConnectionRefused))
}
