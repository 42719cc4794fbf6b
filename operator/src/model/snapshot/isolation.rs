//! Which of a node's pods the policies isolate. Whether they allow a connection is the policy engine's to say.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpAdd, IpNet, IpSub};
use podnet_crds::cidr::Family;

use super::Snapshot;
use crate::model::{IpBlock, Party, Permit};

/// Addresses that are reserved for documentation, and so are no pod's.
const UNUSED: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1)), IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1))];
/// How many denied addresses are kept of a family. One can turn out to be a pod that a selector allows.
const STRANGERS: usize = 3;

/// What an agent knows of the policies.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodePolicies {
    /// The node's pods, by key.
    pub pods: BTreeMap<String, PodIsolation>,
    /// The namespaces that have a policy.
    pub namespaces: BTreeSet<String>,
    /// Whether any policy restricts ingress, and whether any restricts egress.
    pub restricts_ingress: bool,
    pub restricts_egress: bool,
}

/// How one pod is isolated.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodIsolation {
    /// Those that kubelet has reported.
    pub addresses: Vec<IpAddr>,
    /// Each is set if a policy isolates the pod in that direction. It holds a few addresses that the policies deny, in a
    /// protocol without ports. It has none of a family in which they allow every address.
    pub ingress: Option<Vec<IpAddr>>,
    pub egress: Option<Vec<IpAddr>>,
}

impl NodePolicies {
    /// From a snapshot that has every policy and one node's pods. `None` while either is being listed.
    pub fn read(snapshot: &Snapshot) -> Option<Self> {
        if !snapshot.pods.is_listed() || !snapshot.policies.is_listed() {
            return None;
        }
        let mut found = Self::default();
        for (key, policy) in snapshot.policies.iter() {
            found.restricts_ingress |= policy.ingress.is_some();
            found.restricts_egress |= policy.egress.is_some();
            found.namespaces.extend(key.split_once('/').map(|(namespace, _)| namespace.to_owned()));
        }
        for (key, pod) in snapshot.pods.iter() {
            if pod.template.host_network || pod.finished {
                continue;
            }
            let (mut ingress, mut egress) = (Vec::new(), Vec::new());
            for (_, policy) in snapshot.policies.in_namespace(&pod.template.namespace) {
                if policy.selector.matches(&pod.template.labels) {
                    ingress.extend(&policy.ingress);
                    egress.extend(&policy.egress);
                }
            }
            let addresses = pod.addresses.to_vec();
            found
                .pods
                .insert(key.into(), PodIsolation { addresses, ingress: denied(&ingress), egress: denied(&egress) });
        }
        Some(found)
    }
}

/// Some addresses that no rule of these policies opens every port to. `None` without a policy.
fn denied(policies: &[&Vec<Permit>]) -> Option<Vec<IpAddr>> {
    if policies.is_empty() {
        return None;
    }
    let mut blocks = Vec::new();
    for permit in policies.iter().copied().flatten().filter(|permit| permit.ports.is_empty()) {
        if permit.parties.is_empty() {
            return Some(Vec::new());
        }
        for party in &permit.parties {
            if let Party::Block(block) = party {
                blocks.push(block);
            }
        }
    }
    // If the blocks leave any address out, they leave one out at an edge.
    let candidates = Vec::from_iter(UNUSED.into_iter().chain(blocks.iter().copied().flat_map(edges)));
    let is_denied = |address: &IpAddr| can_be_a_peer(*address) && !blocks.iter().any(|block| block.holds(*address));
    let mut found = Vec::new();
    for family in [Family::V4, Family::V6] {
        let of_family = candidates.iter().copied().filter(|address| Family::of(*address) == family);
        found.extend(of_family.filter(is_denied).take(STRANGERS));
    }
    Some(found)
}

/// The addresses on either side of a block's range, and at either end of its exceptions.
fn edges(block: &IpBlock) -> Vec<IpAddr> {
    let mut edges = match block.cidr {
        IpNet::V4(range) => vec![range.network().saturating_sub(1).into(), range.broadcast().saturating_add(1).into()],
        IpNet::V6(range) => vec![range.network().saturating_sub(1).into(), range.broadcast().saturating_add(1).into()],
    };
    edges.extend(block.except.iter().flat_map(|except| [except.broadcast(), except.network()]));
    edges
}

fn can_be_a_peer(address: IpAddr) -> bool {
    // The engine takes an IPv4-mapped address for the IPv4 one.
    !address.is_unspecified() && !address.is_multicast() && address.to_canonical() == address
}
