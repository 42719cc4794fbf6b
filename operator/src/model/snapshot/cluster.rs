//! The snapshot as one pass reads it: who holds which subnet, and which pods are where.

use std::sync::LazyLock;

use ipnet::IpNet;
use podnet_crds::cidr::{self, Family};
use podnet_crds::{AddonReport, AddonType, NodeNetworkStatus, Subnet, SubnetState};

use super::{KeyedPod, Snapshot, Version, WatchState};
use crate::model::{ByNode, Kubelet, Migration, Node, Pod, Pool, State, Step, Table, Time, elapsed};
use crate::names;

/// How long a deleted Node keeps its subnets even with no pod left, in case it is being re-created.
const RECREATION_SECONDS: i64 = 10;

/// Stands in for a Node that has just been deleted.
static DELETED_NODE: LazyLock<Node> =
    LazyLock::new(|| Node { kubelet: Kubelet::NotReady("its Node is deleted".into()), ..Node::default() });

/// Whether a node is there.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Presence {
    Present,
    /// kubelet has stopped reporting.
    Unreachable,
    /// Its Node went so lately that it may be being created again, with its agent and its pods still running.
    Deleted,
}

impl Presence {
    /// That of a Node that exists.
    pub fn of(node: &Node) -> Self {
        if node.kubelet == Kubelet::Unreachable { Self::Unreachable } else { Self::Present }
    }
}

/// A Node and its name.
pub type KeyedNode<'a> = (&'a str, &'a Node);
/// Each node's subnets.
pub type Holdings<'a> = ByNode<'a, Vec<Subnet>>;

/// One pass's view.
pub struct Cluster<'a> {
    pub snapshot: &'a Snapshot,
    pub now: Time,
    pub table: Table<'a>,
    /// The subnets of every node that is known by name, oldest first. No two overlap.
    pub holdings: Holdings<'a>,
    pub taken: Pool,
    /// The stored migration, while it runs.
    pub(crate) migration: Option<&'a Migration>,
}

impl<'a> Cluster<'a> {
    /// Indexes a snapshot.
    pub fn new(snapshot: &'a Snapshot, now: Time) -> Self {
        let table = snapshot.table();
        let (holdings, taken) = settle(snapshot, &table);
        Self { snapshot, now, table, holdings, taken, migration: snapshot.state().and_then(State::running) }
    }

    pub fn subnets(&self, node: &str) -> &[Subnet] {
        self.holdings.get(node).map_or(&[], Vec::as_slice)
    }

    /// A node's pods that have not finished.
    pub fn pods_on(&self, node: &str) -> impl Iterator<Item = KeyedPod<'a>> + Clone + use<'a> {
        self.snapshot.pods.on(node)
    }

    /// The addresses that a node's pods hold on the pod network.
    pub fn addresses_on(&self, node: &str) -> impl Iterator<Item = &'a std::net::IpAddr> + use<'a> {
        self.pods_on(node).filter(|(_, pod)| pod.is_addressed()).flat_map(|(_, pod)| &pod.addresses)
    }

    /// Whether a pod on a node uses the pod network.
    pub fn has_addressed_pod(&self, node: &str) -> bool {
        self.pods_on(node).any(|(_, pod)| pod.is_addressed())
    }

    /// Every pod with an address on the pod network.
    pub fn addressed_pods(&self) -> impl Iterator<Item = KeyedPod<'a>> + use<'a> {
        self.snapshot.pods.iter().filter(|(_, pod)| pod.is_addressed())
    }

    /// Whether `node` has a pod like this, or might while pods cannot be listed.
    pub fn may_have_pod(&self, node: &str, like: impl Fn(&KeyedPod) -> bool) -> bool {
        self.snapshot.pods.watch_state() != WatchState::Listed || self.pods_on(node).any(|pod| like(&pod))
    }

    /// Whether a pod on `node` holds an address in `subnet`.
    pub fn is_in_use(&self, node: &str, subnet: IpNet) -> bool {
        self.may_have_pod(node, |(_, pod)| pod.is_addressed() && pod.addresses.iter().any(|a| subnet.contains(a)))
    }

    /// Whether podnet has ever set a node up.
    pub fn is_set_up(&self, node: &str) -> bool {
        self.table.peers.contains_key(node) || self.snapshot.node_networks.get(node).is_some()
    }

    /// What a node's agent last said.
    pub fn report(&self, node: &str) -> Option<&'a NodeNetworkStatus> {
        self.snapshot.node_networks.get(node)?.report.as_ref()
    }

    /// What it last said of its addon.
    pub fn addon_report(&self, node: &str) -> Option<&'a AddonReport> {
        self.report(node)?.addon.as_ref()
    }

    /// Whether an uninstall left this pod behind.
    pub fn is_cut_off(&self, pod: &Pod) -> bool {
        self.snapshot.nodes.get(&pod.node).is_some_and(|node| node.has_cut_off(pod))
    }

    /// Those of them on a node that are not carried. The addon that `resumes` takes its own up again where they were.
    pub fn still_cut_off(&self, name: &str, node: &Node, resumes: Option<AddonType>) -> Vec<&'a str> {
        let Some(cut_off) = &node.cut_off else { return Vec::new() };
        let subnets: Vec<IpNet> = self.subnets(name).iter().map(|subnet| subnet.cidr).collect();
        let is_carried = |pod: &Pod| {
            resumes == Some(cut_off.addon) && pod.addresses.iter().all(|address| cidr::covers(&subnets, *address))
        };
        let left = self.pods_on(name).filter(|(_, pod)| node.has_cut_off(pod) && !is_carried(pod));
        left.map(|(key, _)| key).collect()
    }

    /// Every node, those whose Node has just been deleted last.
    pub fn nodes(&self) -> impl Iterator<Item = (&'a str, &'a Node, Presence)> {
        let existing = self.snapshot.nodes.iter().map(|(name, node)| (name, node, Presence::of(node)));
        let deleted = self.snapshot.memory.departures.keys().filter(|name| self.presence(name).is_some());
        existing.chain(deleted.map(|name| (name.as_str(), &*DELETED_NODE, Presence::Deleted)))
    }

    /// Whether one node is there. `None` once it is gone for good.
    pub fn presence(&self, name: &str) -> Option<Presence> {
        if let Some(node) = self.snapshot.nodes.get(name) {
            return Some(Presence::of(node));
        }
        let since = self.snapshot.memory.departures.get(name)?;
        if elapsed(*since, self.now, RECREATION_SECONDS) { None } else { Some(Presence::Deleted) }
    }

    /// Whether a Node is gone for good, so that its subnets can go to others.
    pub fn is_released(&self, node: &str) -> bool {
        let turn = self.migration.and_then(Migration::turn).filter(|turn| turn.node == node);
        let is_due = turn.is_some_and(|turn| turn.step == Step::Recreating);
        if is_due && self.map_version(names::SAVED_NODE_MAP).is_some() {
            return false;
        }
        let gone = self.snapshot.memory.departures.get(node);
        let ranges = self.table.peers.get(node).into_iter().flat_map(|peer| &peer.role).flat_map(|role| &role.ranges);
        gone.is_some_and(|since| elapsed(*since, self.now, RECREATION_SECONDS))
            && !self.subnets(node).iter().map(|subnet| &subnet.cidr).chain(ranges).any(|it| self.is_in_use(node, *it))
    }

    /// Puts a Node's `podCIDRs` in the order of families that the cluster uses.
    pub fn order_families(&self, pod_cidrs: &mut [IpNet]) {
        let services = self.snapshot.service_ranges.get("kubernetes");
        let primary = services.and_then(|ranges| ranges.first()).copied().map(Family::of_range);
        pod_cidrs.sort_by_key(|subnet| Some(Family::of_range(*subnet)) != primary);
    }

    /// The version of a ConfigMap in podnet's namespace.
    pub fn map_version(&self, name: &str) -> Option<Version> {
        self.snapshot.maps.version(&names::key(name))
    }
}

/// Decides who holds what. Subnets are recorded in three places, so that deleting any two loses nothing.
///
/// Agents use only what the peer table lists, so it wins a conflict; then comes the NodeNetwork, then the Node's
/// annotation. A stray write by an earlier leader therefore loses before any pod can use it.
fn settle<'a>(snapshot: &'a Snapshot, table: &Table<'a>) -> (Holdings<'a>, Pool) {
    let mut taken = Pool::default();
    let mut holdings = Holdings::with_capacity_and_hasher(table.peers.len(), Default::default());
    for (node, peer) in &table.peers {
        let mut published = Vec::with_capacity(peer.subnets.len());
        for &cidr in &peer.subnets {
            if taken.claim(cidr) {
                published.push(Subnet { cidr, state: peer.state_of(cidr).unwrap_or(SubnetState::Staged) });
            }
        }
        holdings.insert(node, published);
    }
    for (name, network) in snapshot.node_networks.iter() {
        add_record(holdings.entry(name).or_default(), &network.subnets, &mut taken);
    }
    for (name, node) in snapshot.nodes.iter() {
        if snapshot.node_networks.get(name).is_some() {
            continue;
        }
        // The annotation may lag, and have a subnet that has been freed. So it counts only where the table says nothing.
        if table.peers.get(name).is_none_or(|peer| peer.states.len() < peer.subnets.len()) {
            add_record(holdings.entry(name).or_default(), &node.mirror, &mut taken);
        }
    }
    holdings.sort_keys();
    (holdings, taken)
}

/// Joins a record of a node's subnets to those that the table has `published` for it. The record gives the order and the states.
fn add_record(published: &mut Vec<Subnet>, record: &[Subnet], taken: &mut Pool) {
    if published == record {
        return;
    }
    let mut subnets = Vec::new();
    for subnet in record {
        if published.iter().any(|own| own.cidr == subnet.cidr) || taken.claim(subnet.cidr) {
            subnets.push(*subnet);
        }
    }
    for subnet in published.iter() {
        if subnets.iter().all(|own| own.cidr != subnet.cidr) {
            subnets.push(*subnet);
        }
    }
    *published = subnets;
}
