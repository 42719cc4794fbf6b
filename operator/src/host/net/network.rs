//! The host's network as plain values, and the changes that can be made to it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use podnet_crds::cidr;

/// A device, with the routes that go with it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Plane {
    pub device: &'static str,
    /// The protocol number that marks its routes.
    pub protocol: u8,
    /// Its tunnel's network identifier. Other addons use 1 and 4096.
    pub vni: u32,
    /// The table of its routes, if that is not the main one.
    pub table: Option<u32>,
    /// Its routes take packets that are larger than the device's MTU.
    pub is_unbounded: bool,
}

const fn plane(device: &'static str, protocol: u8, vni: u32) -> Plane {
    Plane { device, protocol, vni, table: None, is_unbounded: false }
}

/// The agent's own pod network: a VXLAN tunnel, or with HostGateway an empty bridge. It holds the node's own pod-range addresses.
pub const PRIMARY: Plane = plane("podnet0", 209, 7070);
/// The routes into that tunnel which only marked packets take, while the backend or the MTU changes.
pub const DETOUR: Plane = Plane { protocol: 212, table: Some(7073), ..PRIMARY };
/// An empty bridge that holds a device's addresses while that is replaced, so that they are the host's throughout.
pub const SPARE: Plane = plane("podnet-spare", 213, 0);
/// The tunnel between the two sides of a node-by-node migration.
pub const TRANSIT: Plane = plane("podnet-transit", 210, 7071);
/// The host's end of the link by which the standing checks' probes come and go. It is no tunnel.
pub const TAP: Plane = plane("podnet-check0", 211, 0);
/// IANA's UDP port for VXLAN.
pub const VXLAN_PORT: u16 = 4789;

/// A hardware address.
pub type Mac = [u8; 6];

/// What was read from the kernel, as one plane sees it.
#[derive(Clone, Debug, Default)]
pub struct Host {
    pub plane: Plane,
    pub links: Vec<Link>,
    /// Each address with the index of its link.
    pub addresses: Vec<(u32, IpAddr)>,
    /// The plane's routes.
    pub routes: BTreeMap<IpNet, Hop>,
    /// The ranges that podnet's last-resort routes refuse, whatever the plane.
    pub fences: BTreeSet<IpNet>,
    /// The subnets whose probes are routed to the [`TAP`].
    pub tapped: BTreeSet<IpNet>,
    /// Everyone else's routes in the main table, each with the index of its link.
    pub other_routes: Vec<(IpNet, u32)>,
    /// The ranges among them that need no gateway, other than single addresses.
    pub neighbourhoods: Vec<IpNet>,
    /// The permanent entries on the plane's device.
    pub entries: BTreeSet<TunnelEntry>,
}

impl Host {
    pub fn link(&self, index: u32) -> Option<&Link> {
        self.links.iter().find(|link| link.index == index)
    }

    /// Whether a route is one that ptp gives a pod, through its veth.
    pub fn is_pod_route(&self, (to, link): &(IpNet, u32)) -> bool {
        to.prefix_len() == to.max_prefix_len() && self.link(*link).is_some_and(|link| link.kind == LinkKind::Veth)
    }

    /// How many pods with such a route hold an address in `subnet`.
    pub fn pods_in(&self, subnet: &IpNet) -> usize {
        // In IPv6, each veth also has a route to the gateway's address.
        let is_pods =
            |route: &&(IpNet, u32)| self.is_pod_route(route) && !self.addresses.contains(&(route.1, route.0.addr()));
        self.other_routes.iter().filter(|route| subnet.contains(&route.0)).filter(is_pods).count()
    }

    /// The host's own addresses in some ranges, each with its link. The transit only repeats one of them.
    pub fn addresses_in(&self, ranges: &[IpNet]) -> impl Iterator<Item = (u32, IpAddr)> {
        let transit = self.named(TRANSIT.device).map(|link| link.index);
        let own = self.addresses.iter().copied();
        own.filter(move |(link, address)| Some(*link) != transit && cidr::covers(ranges, *address))
    }

    pub fn named(&self, name: &str) -> Option<&Link> {
        self.links.iter().find(|link| link.name == name)
    }

    pub fn device(&self) -> Option<&Link> {
        self.named(self.plane.device)
    }
}

/// A network interface.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Link {
    pub index: u32,
    pub name: String,
    pub kind: LinkKind,
    pub mac: Mac,
    pub mtu: u32,
    pub up: bool,
    /// The index of the bridge that it is a port of.
    pub bridge: Option<u32>,
}

/// What an interface is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub enum LinkKind {
    Vxlan {
        vni: u32,
        port: u16,
        local: Option<IpAddr>,
    },
    Bridge,
    Veth,
    #[default]
    Other,
}

/// Where a route leads.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Hop {
    /// Nowhere, and the sender is told so. It covers the node's own subnets, for their free addresses.
    Unreachable,
    /// Nowhere, in silence. The first release used it for those subnets.
    Blackhole,
    /// To a node on the same link.
    Direct(IpAddr),
    /// Into the plane's device. The host's own traffic uses `source`.
    Tunnel { via: IpAddr, source: Option<IpAddr> },
}

/// A static entry on the tunnel, which learns nothing by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TunnelEntry {
    /// The node that holds a tunnel MAC.
    Forwarding(Mac, IpAddr),
    /// The tunnel MAC of a next hop.
    Neighbour(IpAddr, Mac),
}

/// One netlink request.
#[derive(Clone, Debug, PartialEq)]
pub enum NetlinkChange {
    CreateDevice(Link),
    DeleteDevice,
    /// Sets the MTU and brings the device up. The MAC is given only if it is wrong: setting it flushes all neighbours.
    TuneDevice {
        mtu: u32,
        mac: Option<Mac>,
    },
    AddAddress(IpAddr),
    RemoveAddress(IpAddr),
    PutEntry(TunnelEntry),
    RemoveEntry(TunnelEntry),
    PutRoute(IpNet, Hop),
    RemoveRoute(IpNet),
    /// Refuses what no other route leads to in a pod range, which would otherwise leave by the default route and hang.
    Fence(IpNet),
    Unfence(IpNet),
    /// The rest are for a pod's veth or bridge, by its index.
    Raise(u32),
    AddGateway(u32, IpNet),
    RouteToPods(u32, IpNet),
}
