//! Reads and changes links, addresses, routes and neighbours over netlink.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use anyhow::Context;
use futures::{StreamExt, TryStreamExt};
use ipnet::IpNet;
use rtnetlink::packet_core::{
    NLM_F_DUMP, NLM_F_REQUEST, NetlinkBuffer, NetlinkDeserializable, NetlinkHeader, NetlinkMessage, NetlinkPayload,
    NetlinkSerializable,
};
use rtnetlink::packet_route::address::{AddressAttribute, AddressHeaderFlags};
use rtnetlink::packet_route::link::{InfoData, InfoKind, InfoVxlan, LinkAttribute, LinkFlags, LinkInfo, LinkMessage};
use rtnetlink::packet_route::neighbour::{
    NeighbourAddress, NeighbourAttribute, NeighbourFlags, NeighbourMessage, NeighbourState,
};
use rtnetlink::packet_route::route::{
    RouteAddress, RouteAttribute, RouteHeader, RouteMessage, RouteMetric, RouteProtocol, RouteScope, RouteType,
};
use rtnetlink::packet_route::{AddressFamily, RouteNetlinkMessage};
use rtnetlink::sys::protocols::NETLINK_ROUTE;
use rtnetlink::sys::{Socket, SocketAddr};
use rtnetlink::{Handle, LinkBridge, LinkUnspec, LinkVxlan, MulticastGroup, NeighbourAddRequest, RouteMessageBuilder};
use tokio::sync::Notify;

use super::{DETOUR, Hop, Host, Link, LinkKind, Mac, NetlinkChange, PRIMARY, Plane, TAP, TRANSIT, TunnelEntry};
use crate::model::LARGEST_MTU;

/// The kernel's limit on one part of a dump.
const LARGEST_DATAGRAM: usize = 32 * 1024;

/// The metric of a fence. Any other route to the same range wins, and is never replaced by it.
const FENCE_METRIC: u32 = 65_535;

/// A connection to the kernel.
pub struct Netlink(Handle);

/// What the kernel announces.
#[derive(Default)]
pub struct News {
    /// Something that podnet may own is deleted, or its device changes.
    pub disturbance: Notify,
    /// A pod may have come.
    pub arrival: Notify,
}

/// Begins to listen to the kernel.
pub fn news() -> std::io::Result<Arc<News>> {
    use MulticastGroup::{Ipv4Ifaddr, Ipv4Route, Ipv6Ifaddr, Ipv6Route, Link, Neigh};
    let (connection, _, mut messages) =
        rtnetlink::new_multicast_connection(&[Link, Neigh, Ipv4Route, Ipv6Route, Ipv4Ifaddr, Ipv6Ifaddr])?;
    tokio::spawn(connection);
    let matters = |message: &RouteNetlinkMessage| match message {
        RouteNetlinkMessage::DelRoute(route) => [PRIMARY, DETOUR, TRANSIT].iter().any(|plane| belongs(route, plane)),
        RouteNetlinkMessage::DelNeighbour(entry) => entry.header.state == NeighbourState::Permanent,
        RouteNetlinkMessage::NewLink(found) => [PRIMARY, TRANSIT].iter().any(|plane| link(found).name == plane.device),
        RouteNetlinkMessage::DelLink(_) | RouteNetlinkMessage::DelAddress(_) => true,
        _ => false,
    };
    let news = Arc::new(News::default());
    let notify = news.clone();
    // The kernel announces the agent's own changes too. Unread, a pass's thousands would pile up in memory.
    tokio::spawn(async move {
        while let Some((message, _)) = messages.next().await {
            match &message.payload {
                NetlinkPayload::InnerMessage(inner) if matters(inner) => notify.disturbance.notify_one(),
                NetlinkPayload::InnerMessage(RouteNetlinkMessage::NewLink(_)) => notify.arrival.notify_one(),
                _ => {}
            }
        }
    });
    Ok(news)
}

fn belongs(route: &RouteMessage, plane: &Plane) -> bool {
    u8::from(route.header.protocol) == plane.protocol
}

fn link(message: &LinkMessage) -> Link {
    let mut link =
        Link { index: message.header.index, up: message.header.flags.contains(LinkFlags::Up), ..Link::default() };
    for attribute in &message.attributes {
        match attribute {
            LinkAttribute::IfName(name) => link.name.clone_from(name),
            LinkAttribute::Controller(index) => link.bridge = Some(*index),
            LinkAttribute::Mtu(mtu) => link.mtu = *mtu,
            LinkAttribute::Address(mac) => link.mac = Mac::try_from(mac.as_slice()).unwrap_or_default(),
            LinkAttribute::LinkInfo(infos) => link.kind = infos.iter().find_map(link_kind).unwrap_or_default(),
            _ => {}
        }
    }
    link
}

fn link_kind(info: &LinkInfo) -> Option<LinkKind> {
    match info {
        LinkInfo::Kind(InfoKind::Bridge) => Some(LinkKind::Bridge),
        LinkInfo::Kind(InfoKind::Veth) => Some(LinkKind::Veth),
        LinkInfo::Data(InfoData::Vxlan(settings)) => {
            let (mut vni, mut port, mut local) = (0, 0, None);
            for setting in settings {
                match *setting {
                    InfoVxlan::Id(id) => vni = id,
                    InfoVxlan::Port(number) => port = number,
                    InfoVxlan::Local(address) => local = Some(address.into()),
                    InfoVxlan::Local6(address) => local = Some(address.into()),
                    _ => {}
                }
            }
            Some(LinkKind::Vxlan { vni, port, local })
        }
        _ => None,
    }
}

fn entry(message: &NeighbourMessage) -> Option<TunnelEntry> {
    let (mut address, mut mac) = (None, None);
    for attribute in &message.attributes {
        match attribute {
            NeighbourAttribute::LinkLayerAddress(bytes) => mac = Mac::try_from(bytes.as_slice()).ok(),
            NeighbourAttribute::Destination(NeighbourAddress::Inet(found)) => address = Some(IpAddr::from(*found)),
            NeighbourAttribute::Destination(NeighbourAddress::Inet6(found)) => address = Some(IpAddr::from(*found)),
            NeighbourAttribute::Destination(NeighbourAddress::Other(bytes)) => {
                let short = <[u8; 4]>::try_from(bytes.as_slice()).map(IpAddr::from);
                address = short.or(<[u8; 16]>::try_from(bytes.as_slice()).map(IpAddr::from)).ok();
            }
            _ => {}
        }
    }
    let forwarding = message.header.family == AddressFamily::Bridge;
    Some(if forwarding { TunnelEntry::Forwarding(mac?, address?) } else { TunnelEntry::Neighbour(address?, mac?) })
}

fn add_route(host: &mut Host, route: &RouteMessage, device: Option<u32>) -> Option<()> {
    let ip = |address: &RouteAddress| match address {
        RouteAddress::Inet(address) => Some(IpAddr::from(*address)),
        RouteAddress::Inet6(address) => Some(IpAddr::from(*address)),
        _ => None,
    };
    let mut to = match route.header.address_family {
        AddressFamily::Inet => IpAddr::from(Ipv4Addr::UNSPECIFIED),
        AddressFamily::Inet6 => IpAddr::from(Ipv6Addr::UNSPECIFIED),
        _ => return None,
    };
    let (mut via, mut source, mut link, mut metric) = (None, None, 0, 0);
    for attribute in &route.attributes {
        match attribute {
            RouteAttribute::Destination(address) => to = ip(address)?,
            RouteAttribute::Gateway(address) => via = ip(address),
            RouteAttribute::PrefSource(address) => source = ip(address),
            RouteAttribute::Priority(priority) => metric = *priority,
            RouteAttribute::Oif(index) => link = *index,
            _ => {}
        }
    }
    let to = IpNet::new(to, route.header.destination_prefix_length).ok()?;
    let is_main = route.header.table == RouteHeader::RT_TABLE_MAIN;
    match via {
        _ if belongs(route, &TAP) && !is_main => drop(host.tapped.insert(to)),
        _ if !is_main && (host.plane.table.is_none() || !belongs(route, &host.plane)) => {}
        _ if belongs(route, &PRIMARY) && metric == FENCE_METRIC => drop(host.fences.insert(to)),
        _ if !belongs(route, &host.plane) => {
            let is_on_link = via.is_none() && link > 0 && to.prefix_len() < to.max_prefix_len();
            host.neighbourhoods.extend(is_on_link.then_some(to));
            host.other_routes.push((to, link));
        }
        None if route.header.kind == RouteType::Unreachable => drop(host.routes.insert(to, Hop::Unreachable)),
        None => drop(host.routes.insert(to, Hop::Blackhole)),
        Some(via) if Some(link) == device => drop(host.routes.insert(to, Hop::Tunnel { via, source })),
        Some(via) => drop(host.routes.insert(to, Hop::Direct(via))),
    }
    Some(())
}

fn route_to(subnet: IpNet, plane: Plane) -> anyhow::Result<RouteMessageBuilder<IpAddr>> {
    let route = RouteMessageBuilder::<IpAddr>::new().destination_prefix(subnet.addr(), subnet.prefix_len())?;
    let mut route =
        plane.table.into_iter().fold(route.protocol(plane.protocol.into()), RouteMessageBuilder::<IpAddr>::table_id);
    route.get_mut().attributes.extend(plane.is_unbounded.then(|| mtu_of_route(LARGEST_MTU, true)));
    Ok(route)
}

/// A route's own MTU. The kernel changes one that is not locked, for IPv6, with the MTU of its link.
pub fn mtu_of_route(mtu: u32, is_locked: bool) -> RouteAttribute {
    const LOCK_MTU: u32 = 1 << 2;
    RouteAttribute::Metrics(
        is_locked.then_some(RouteMetric::Lock(LOCK_MTU)).into_iter().chain([RouteMetric::Mtu(mtu)]).collect(),
    )
}

/// A request as the kernel takes it.
pub fn serialize<T: NetlinkSerializable>(request: T, flags: u16) -> Vec<u8> {
    let mut request = NetlinkMessage::new(NetlinkHeader::default(), NetlinkPayload::InnerMessage(request));
    request.header.flags = NLM_F_REQUEST | flags;
    request.finalize();
    let mut bytes = vec![0; request.buffer_len()];
    request.serialize(&mut bytes);
    bytes
}

async fn dump(request: RouteNetlinkMessage, take: impl FnMut(RouteNetlinkMessage)) -> anyhow::Result<()> {
    ask(NETLINK_ROUTE, request, NLM_F_DUMP, take).await
}

/// Reads the kernel's reply a datagram at a time. A [`Handle`] would queue all of a dump in memory first.
pub async fn ask<T>(protocol: isize, request: T, flags: u16, mut take: impl FnMut(T)) -> anyhow::Result<()>
where
    T: NetlinkSerializable + NetlinkDeserializable,
{
    let (socket, mut bytes) = (Socket::new(protocol)?, serialize(request, flags));
    socket.send_to(&bytes, &SocketAddr::new(0, 0), 0)?;
    bytes.reserve(LARGEST_DATAGRAM);
    loop {
        bytes.clear();
        // The kernel writes the next datagram as this one is read, so the call never waits.
        socket.recv(&mut bytes, 0)?;
        let mut rest = bytes.as_slice();
        while !rest.is_empty() {
            let length = NetlinkBuffer::new_checked(rest)?.length() as usize;
            // What the crate cannot parse is not podnet's.
            match NetlinkMessage::deserialize(rest).map(|message| message.payload) {
                Ok(NetlinkPayload::InnerMessage(message)) => take(message),
                Ok(NetlinkPayload::Done(_)) => return Ok(()),
                Ok(NetlinkPayload::Error(error)) => return Err(error.to_io().into()),
                _ => {}
            }
            rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        }
        if flags & NLM_F_DUMP == 0 {
            return Ok(());
        }
        tokio::task::yield_now().await;
    }
}

impl Netlink {
    pub fn new() -> std::io::Result<Self> {
        let (connection, handle, _) = rtnetlink::new_connection()?;
        tokio::spawn(connection);
        Ok(Self(handle))
    }

    /// For requests that belong to no plane.
    pub(crate) fn handle(&self) -> &Handle {
        &self.0
    }

    /// Reads its links alone.
    pub async fn links(&self) -> anyhow::Result<Vec<Link>> {
        Ok(self.0.link().get().execute().map_ok(|message| link(&message)).try_collect().await?)
    }

    /// Reads the host.
    pub async fn observe(&self, plane: Plane) -> anyhow::Result<Host> {
        let mut host = Host { plane, links: self.links().await?, ..Host::default() };
        let device = host.device().map(|device| device.index);
        let mut addresses = self.0.address().get().execute();
        while let Some(message) = addresses.try_next().await? {
            host.addresses.extend(message.attributes.iter().filter_map(|attribute| match attribute {
                AddressAttribute::Local(address) => Some((message.header.index, *address)),
                AddressAttribute::Address(address) if address.is_ipv6() => Some((message.header.index, *address)),
                _ => None,
            }));
        }
        let mut take = |message: RouteNetlinkMessage| match message {
            RouteNetlinkMessage::NewRoute(route) => _ = add_route(&mut host, &route, device),
            RouteNetlinkMessage::NewNeighbour(message) => {
                let permanent = u16::from(message.header.state) & u16::from(NeighbourState::Permanent) != 0;
                if permanent && Some(message.header.ifindex) == device {
                    host.entries.extend(entry(&message));
                }
            }
            _ => {}
        };
        dump(RouteNetlinkMessage::GetRoute(RouteMessage::default()), &mut take)
            .await
            .context("cannot read the routes")?;
        for family in [AddressFamily::Unspec, AddressFamily::Bridge] {
            let mut request = NeighbourMessage::default();
            request.header.family = family;
            dump(RouteNetlinkMessage::GetNeighbour(request), &mut take).await.context("cannot read the neighbours")?;
        }
        Ok(host)
    }

    /// Makes one change. `host` supplies the device's index.
    pub async fn apply(&self, change: &NetlinkChange, host: &Host) -> anyhow::Result<()> {
        let device = || host.device().map(|device| device.index).context("podnet's device is missing");
        let address_on = |link: u32, own: IpNet| {
            let mut request = self.0.address().add(link, own.addr(), own.prefix_len()).replace();
            request.message_mut().header.flags |= AddressHeaderFlags::Nodad;
            request
        };
        let address = |own: IpAddr| anyhow::Ok(address_on(device()?, own.into()));
        let fence =
            |range| anyhow::Ok(route_to(range, PRIMARY)?.kind(RouteType::Unreachable).priority(FENCE_METRIC).build());
        match change {
            NetlinkChange::CreateDevice(wanted) => self.0.link().add(new_device(wanted)).execute().await?,
            NetlinkChange::DeleteDevice => self.0.link().del(device()?).execute().await?,
            NetlinkChange::TuneDevice { mtu, mac } => {
                let link = LinkUnspec::new_with_index(device()?).mtu(*mtu).up();
                let link = mac.iter().fold(link, |link, mac| link.address(mac.into()));
                self.0.link().set(link.build()).execute().await?;
            }
            NetlinkChange::AddAddress(own) => address(*own)?.execute().await?,
            NetlinkChange::RemoveAddress(own) => {
                self.0.address().del(address(*own)?.message_mut().clone()).execute().await?
            }
            NetlinkChange::PutEntry(entry) => self.entry_request(entry, device()?).execute().await?,
            NetlinkChange::RemoveEntry(entry) => {
                self.0.neighbours().del(self.entry_request(entry, device()?).message_mut().clone()).execute().await?;
            }
            NetlinkChange::PutRoute(subnet, hop) => {
                let route = match *hop {
                    Hop::Unreachable => route_to(*subnet, host.plane)?.kind(RouteType::Unreachable),
                    Hop::Blackhole => route_to(*subnet, host.plane)?.kind(RouteType::BlackHole),
                    Hop::Direct(node) => route_to(*subnet, host.plane)?.gateway(node)?,
                    Hop::Tunnel { via, source } => {
                        let route = route_to(*subnet, host.plane)?.gateway(via)?.output_interface(device()?);
                        let route = if via.is_ipv4() { route.onlink() } else { route };
                        source.into_iter().try_fold(route, |route, source| route.pref_source(source))?
                    }
                };
                self.0.route().add(route.build()).replace().execute().await?;
            }
            NetlinkChange::RemoveRoute(subnet) => {
                let route = route_to(*subnet, host.plane)?.scope(RouteScope::NoWhere).kind(RouteType::Unspec);
                self.0.route().del(route.build()).execute().await?;
            }
            NetlinkChange::Fence(range) => self.0.route().add(fence(*range)?).replace().execute().await?,
            NetlinkChange::Unfence(range) => self.0.route().del(fence(*range)?).execute().await?,
            NetlinkChange::Raise(link) => {
                self.0.link().set(LinkUnspec::new_with_index(*link).up().build()).execute().await?
            }
            NetlinkChange::AddGateway(link, own) => address_on(*link, *own).execute().await?,
            NetlinkChange::RouteToPods(link, to) => {
                let route = RouteMessageBuilder::<IpAddr>::new().destination_prefix(to.addr(), to.prefix_len())?;
                let route = route.output_interface(*link).scope(RouteScope::Link).protocol(RouteProtocol::Boot);
                self.0.route().add(route.build()).replace().execute().await?;
            }
        }
        Ok(())
    }

    fn entry_request(&self, entry: &TunnelEntry, device: u32) -> NeighbourAddRequest {
        match entry {
            TunnelEntry::Neighbour(address, mac) => self.0.neighbours().add(device, *address).link_layer_address(mac),
            TunnelEntry::Forwarding(mac, node) => {
                self.0.neighbours().add_bridge(device, mac).destination(*node).flags(NeighbourFlags::Own)
            }
        }
        .replace()
    }
}

fn new_device(wanted: &Link) -> LinkMessage {
    let LinkKind::Vxlan { vni, port, local } = wanted.kind else {
        return LinkBridge::new(&wanted.name).address(wanted.mac.into()).mtu(wanted.mtu).up().build();
    };
    let tunnel =
        LinkVxlan::new(&wanted.name, vni).port(port).learning(false).address(wanted.mac.into()).mtu(wanted.mtu).up();
    match local {
        Some(IpAddr::V4(address)) => tunnel.local(address),
        Some(IpAddr::V6(address)) => tunnel.local6(address),
        None => tunnel,
    }
    .build()
}
