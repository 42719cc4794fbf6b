//! The facts about nodes and endpoints that end a phase, each as the list of what is still missing.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

use podnet_crds::SubnetState;

use super::Driver;
use crate::decide::addons;
use crate::decide::cluster::{home, is_switched};
use crate::decide::fleet::{Member, range_full};
use crate::model::object_ref::ObjectRef;
use crate::model::objects::Pod;
use crate::model::reason::{Obstacle, Reason};

impl Driver<'_> {
    /// Nodes that have not confirmed this phase's peer table, faults first.
    pub(super) fn short_of_checkpoint(&self) -> Vec<Obstacle> {
        let checkpoint = self.migration.checkpoint();
        let mut behind: Vec<&Member> = self.fleet.members.iter().filter(|m| !m.has_reached(&checkpoint)).collect();
        behind.sort_by_key(|member| member.working);
        let behind = behind
            .iter()
            .map(|member| member.obstacle(Reason::RoutesPending, "the agent has not confirmed the new routes"));
        let report = |node: &str| self.cluster.snapshot.node_networks.get(node)?.report.as_ref();
        let absent = self.cluster.absent().filter(|node| report(node).is_none_or(|it| it.checkpoint != checkpoint));
        let message = "the Node has just been deleted, and may be created again";
        behind.chain(absent.map(|node| Reason::NodeDeleted.at(ObjectRef::node(node), message))).collect()
    }

    /// Nodes without a subnet of the target.
    fn homeless(&self, starved: &BTreeSet<String>) -> Vec<Obstacle> {
        let target = self.migration.target();
        if self.is_by_replacement() {
            return Vec::new();
        }
        let lacks =
            |member: &&Member| target.subnet_families().into_iter().any(|f| home(member.subnets, target, f).is_none());
        let describe = |member: &Member| match starved.contains(member.name) {
            true => Reason::RangeFull.at(ObjectRef::node(member.name), range_full(target)),
            false => member.obstacle(Reason::NoSubnet, "the node has no subnet of the new range yet"),
        };
        self.fleet.members.iter().filter(lacks).map(describe).collect()
    }

    /// What keeps Preparing from ending.
    pub(in crate::decide) fn unprepared(&self, starved: &BTreeSet<String>) -> Vec<Obstacle> {
        let target = self.migration.target();
        if !self.migration.is_forward() && self.migration.drain.is_some() {
            return Vec::new();
        }
        if !self.migration.is_forward() {
            // A node's previous subnet has been routed all along. Only one that it was just given needs confirming,
            // and a node that cannot get one must not keep the others from turning back.
            let is_new = |member: &Member| {
                let staged = member.subnets.iter().any(|s| s.state == SubnetState::Staged && target.fits(s.cidr));
                let homed =
                    target.subnet_families().into_iter().all(|family| home(member.subnets, target, family).is_some());
                if homed {
                    staged && !is_switched(member.subnets, target) && !self.fits_origin(member)
                } else {
                    !starved.contains(member.name)
                }
            };
            return if self.fleet.members.iter().any(is_new) { self.short_of_checkpoint() } else { Vec::new() };
        }
        let stranded = self.stranded(|pod| match self.migration.drain {
            Some(_) => self.any_old(&pod.addresses),
            None => !self.cluster.subnets(&pod.node).is_empty(),
        });
        let usual = self
            .cluster
            .snapshot
            .flannel_pods
            .iter()
            .filter(|_| self.migration.from.addon == podnet_crds::AddonType::Flannel);
        let stranded = stranded.chain(usual.map(|(key, _)| {
            let object = ObjectRef::new("DaemonSet", key);
            let rival = addons::rivals(self.cluster.snapshot, self.state).find(|rival| rival.object == object);
            let message = rival.map_or("podnet's Flannel has not taken over from it yet".into(), |rival| rival.message);
            Reason::AdoptionPending.at(object, message)
        }));
        let homeless = self.homeless(starved);
        stranded.chain(if homeless.is_empty() { self.short_of_checkpoint() } else { homeless }).collect()
    }

    /// The excluded nodes that run a pod which `is_affected` by the migration.
    pub(in crate::decide) fn stranded(&self, is_affected: impl Fn(&Pod) -> bool) -> impl Iterator<Item = Obstacle> {
        let has_pods = move |node: &&&str| {
            self.cluster.pods_on(node).iter().any(|(_, pod)| pod.is_addressed() && is_affected(pod))
        };
        let message = "it runs pods on this network but is excluded from the addon: select it again, or drain it";
        self.fleet
            .excluded
            .iter()
            .filter(has_pods)
            .map(move |node| Reason::NodeExcluded.at(ObjectRef::node(node), message))
    }

    /// Whether every Staged subnet of a node belongs to the network being left, as after a narrowing.
    fn fits_origin(&self, member: &Member) -> bool {
        let mut staged = member.subnets.iter().filter(|subnet| subnet.state == SubnetState::Staged);
        staged.all(|subnet| self.migration.origin().fits(subnet.cidr))
    }

    /// Nodes that could still give a pod an old address. An unreachable node starts no pods, so it does not count.
    pub(in crate::decide) fn unswitched(&self, starved: &BTreeSet<String>) -> Vec<Obstacle> {
        let target = self.migration.target();
        let behind = |member: &&Member| {
            let moves = self.cluster.leaving(member.name, target).next().is_some();
            moves && member.is_reachable() && !(member.synced && is_switched(member.subnets, target))
        };
        let describe = |member: &Member| match starved.contains(member.name) {
            true => Reason::RangeFull.at(ObjectRef::node(member.name), range_full(target)),
            false => member.obstacle(Reason::Switching, "the node does not give out new addresses yet"),
        };
        self.fleet.members.iter().filter(behind).map(describe).collect()
    }

    /// What still uses an old address, by the agents' word on their hosts.
    pub(in crate::decide) fn used_on_hosts(&self) -> Vec<Obstacle> {
        let mut found = self.short_of_checkpoint();
        let mut live: Option<HashMap<IpAddr, &str>> = None;
        for (member, usage) in
            self.fleet.members.iter().flat_map(|m| m.report.iter().flat_map(|r| &r.in_use).map(move |u| (m, u)))
        {
            let (node, subnet) = (ObjectRef::node(member.name), usage.cidr);
            if usage.sandboxes > 0 {
                let message =
                    format!("{} pod sandboxes on the host still hold an address in {subnet}", usage.sandboxes);
                found.push(Reason::AddressInUse.at(node.clone(), message));
            }
            // The kernel remembers connections to pods that are gone. Only those to a live pod count.
            let pods =
                || self.cluster.addressed_pods().flat_map(|(key, pod)| pod.addresses.iter().map(move |a| (*a, key)));
            let mut ends = usage.connections_to.iter();
            if let Some(pod) =
                ends.find_map(|address| live.get_or_insert_with(|| pods().collect()).get(address).copied())
            {
                let message = format!(
                    "a connection to pod {pod} uses the node's address in {subnet}: let it end, or restart that pod"
                );
                found.push(Reason::ConnectionOpen.at(node, message));
            }
        }
        found
    }

    /// The endpoints that still name an old address.
    pub(super) fn stale_endpoints(&self) -> Vec<Obstacle> {
        let slices = self.cluster.snapshot.endpoints.iter();
        Vec::from_iter(slices.filter_map(|(key, slice)| {
            let address = slice.addresses.iter().find(|address| self.is_old(**address))?;
            let message = format!("it still names {address}: if it is kept by hand, put the pod's new address there");
            Some(Reason::EndpointInOldRange.at(ObjectRef::new("EndpointSlice", key), message))
        }))
    }

    /// What keeps Retiring from ending.
    pub(in crate::decide) fn not_dropped(&self) -> Vec<Obstacle> {
        let behind = self.short_of_checkpoint();
        let holders = self.cluster.holdings.keys().filter_map(|node| {
            let subnet = self.cluster.leaving(node, self.migration.target()).next()?;
            Some(Reason::SubnetHeld.at(ObjectRef::node(node), format!("the node still holds {subnet}")))
        });
        if behind.is_empty() { holders.collect() } else { behind }
    }
}
