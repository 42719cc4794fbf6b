//! What agents are told while the backend or the MTU changes, and which MTUs a host can carry.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use podnet_crds::{Backend, Datapath, DatapathChange};
use serde::{Deserialize, Serialize};

/// The largest MTU that podnet uses.
pub const LARGEST_MTU: u32 = 65000;
/// How many peers each node tries a new backend or MTU with. That covers every pair of up to 129 nodes.
pub const TRIED_PEERS: usize = 64;

/// The orders beside the header's own backend and MTU, which are those that nodes send by.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct DatapathTransition {
    /// The change's other backend and MTU.
    pub other: Datapath,
    pub stage: Stage,
    /// The change has been turned round.
    pub returns: bool,
}

/// What a node does about the other backend and MTU, in order.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub enum Stage {
    /// It accepts them too.
    Accept,
    /// It sends probes by them.
    Try,
    /// They are now the earlier ones, and it still accepts them.
    Switch,
    /// It no longer does.
    Drop,
}

impl DatapathTransition {
    /// The change from the datapath that nodes send by to the other one.
    pub fn seen_from(&self, sent: Datapath) -> DatapathChange {
        DatapathChange { from: sent, to: self.other }
    }
}

/// The largest packet that fits in a tunnel between addresses like `outer`, on a link with this MTU.
pub fn tunnel_mtu(link: u32, outer: IpAddr) -> u32 {
    link.saturating_sub(if outer.is_ipv4() { 50 } else { 70 }).min(LARGEST_MTU)
}

/// The MTUs that pods can have on such a link.
pub fn pod_mtus(link: u32, outer: IpAddr, backend: Backend, has_ipv6: bool) -> RangeInclusive<u32> {
    let most = if backend == Backend::Vxlan { tunnel_mtu(link, outer) } else { link.min(LARGEST_MTU) };
    (if has_ipv6 { 1280 } else { 576 })..=most
}

/// What a backend's traffic between nodes travels as, for a firewall to allow.
pub fn carrier(backend: Backend) -> &'static str {
    match backend {
        Backend::Vxlan => "the tunnel's UDP 4789",
        Backend::HostGateway => "packets with pod addresses on the nodes' link",
    }
}
