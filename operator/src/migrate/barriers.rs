//! The facts about nodes and endpoints that end a phase, each as the list of what is still missing.

use std::collections::HashMap;
use std::net::IpAddr;

use ipnet::IpNet;
use podnet_crds::{Network, SubnetUse};

use super::MigrationContext;
use crate::fleet::Member;
use crate::model::{ObjectRef, Obstacle, Pod, Reason, elapsed, primary_subnet};

/// kubelet gives up on a sandbox that takes longer than this.
const SANDBOX_SECONDS: i64 = 240;
/// Allows for the clocks of the operator and the API server.
const SKEW_SECONDS: i64 = 10;

/// Nodes that have not confirmed this phase's peer table, faults first.
pub fn short_of_checkpoint(context: &MigrationContext) -> Vec<Obstacle> {
    let checkpoint = context.migration.checkpoint();
    let mut behind: Vec<&Member> = context.fleet.members.iter().filter(|m| !m.has_reached(&checkpoint)).collect();
    behind.sort_by_key(|member| member.working);
    behind.iter().map(|it| it.obstacle(Reason::RoutesPending, "the agent has not confirmed the new routes")).collect()
}

/// What keeps a forward Preparing from ending. `is_affected` tells the pods that an excluded node must not have.
pub fn unprepared(context: &MigrationContext, is_affected: impl Fn(&Pod) -> bool) -> Vec<Obstacle> {
    let lacking = context
        .fleet
        .members
        .iter()
        .filter(|member| context.desired.all_move && !has_subnets_in(member, context.desired.target));
    let describe = |member| context.waits_for(member, Reason::NoSubnet, "the node has no subnet of the new range yet");
    let without_subnet: Vec<Obstacle> = lacking.map(describe).collect();
    let behind = if without_subnet.is_empty() { short_of_checkpoint(context) } else { without_subnet };
    stranded(context, is_affected).chain(context.conditions.holdups.clone()).chain(behind).collect()
}

/// Whether a node holds every subnet that it needs in `network`.
pub fn has_subnets_in(member: &Member, network: &Network) -> bool {
    network.subnet_families().into_iter().all(|family| primary_subnet(member.subnets, network, family).is_some())
}

/// The excluded nodes that run a pod which `is_affected` by the migration.
pub fn stranded(context: &MigrationContext, is_affected: impl Fn(&Pod) -> bool) -> impl Iterator<Item = Obstacle> {
    let has_pods =
        move |node: &&&str| context.cluster.pods_on(node).any(|(_, pod)| pod.is_addressed() && is_affected(pod));
    let message = "it runs pods on this network but is excluded from the addon: select it again, or drain it";
    let nodes = context.fleet.excluded.iter().filter(has_pods);
    nodes.map(move |node| Reason::NodeExcluded.at(ObjectRef::node(node), message))
}

/// What still uses an old address, by the agents' word on their hosts.
pub fn used_on_hosts(context: &MigrationContext) -> Vec<Obstacle> {
    let held =
        uses(context).filter(|(_, usage)| usage.sandboxes > 0).map(|(node, SubnetUse { cidr, sandboxes, .. })| {
            let message = match context.gained() {
                Some(family) if context.desired.target.fits(*cidr) => {
                    format!("{sandboxes} pod sandboxes on the host lack {family}")
                }
                _ => format!("{sandboxes} pod sandboxes on the host still hold an address in {cidr}"),
            };
            Reason::AddressInUse.at(ObjectRef::node(node), message)
        });
    let open = open_connections(context).into_iter().map(|(node, subnet, pod)| {
        let message = format!(
            "a connection to pod {pod} uses the node's address in {subnet}: if it lasts, podnet restarts that pod"
        );
        Reason::ConnectionOpen.at(ObjectRef::node(node), message)
    });
    short_of_checkpoint(context).into_iter().chain(held).chain(open).collect()
}

/// What each agent reports to be using a subnet that its node is leaving.
pub fn uses<'a>(context: &MigrationContext<'a>) -> impl Iterator<Item = (&'a str, &'a SubnetUse)> + use<'a> {
    let reports = context.fleet.members.iter().filter_map(|member| Some((member.name, member.report?)));
    reports.flat_map(|(node, report)| report.in_use.iter().map(move |usage| (node, usage)))
}

/// The connections that agents report: for each node and subnet, a pod at the far end.
pub fn open_connections<'a>(context: &MigrationContext<'a>) -> Vec<(&'a str, IpNet, &'a str)> {
    // The kernel remembers connections to pods that are gone. Only those to a live pod count.
    let live = std::cell::LazyCell::new(|| {
        let pods = context.cluster.addressed_pods();
        HashMap::<IpAddr, &str>::from_iter(pods.flat_map(|(key, pod)| pod.addresses.iter().map(move |a| (*a, key))))
    });
    let far_end = |usage: &SubnetUse| usage.connections_to.iter().find_map(|address| live.get(address).copied());
    uses(context).filter_map(|(node, usage)| Some((node, usage.cidr, far_end(usage)?))).collect()
}

/// The pods whose sandbox may have been begun by the earlier CNI config. Nothing shows their address until that is done.
pub fn starting(context: &MigrationContext) -> Vec<Obstacle> {
    let (cluster, entered) = (context.cluster, context.migration.entered);
    let pods = context.fleet.members.iter().map(|member| member.name).flat_map(|node| {
        // A node that was away switches later than the others.
        let switched = cluster.snapshot.node_networks.get(node).map_or(entered, |it| it.reported.max(entered));
        let pods = (!elapsed(switched, cluster.now, SANDBOX_SECONDS)).then(|| cluster.pods_on(node));
        pods.into_iter().flatten().filter(move |(_, pod)| {
            let is_waiting = pod.addresses.is_empty() && !pod.template.host_network && pod.deletion.is_none();
            is_waiting && !pod.is_transient() && !elapsed(switched, pod.created, SKEW_SECONDS)
        })
    });
    let message = "it has no address yet, and may be getting an old one: this waits up to four minutes for it";
    pods.map(|(key, _)| Reason::PodStarting.at(ObjectRef::pod(key), message)).collect()
}

/// The endpoints that still name an old address.
pub fn stale_endpoints(context: &MigrationContext) -> Vec<Obstacle> {
    let slices = context.cluster.snapshot.endpoints.iter();
    Vec::from_iter(slices.filter_map(|(key, slice)| {
        let address = slice.addresses.iter().find(|address| context.is_old(**address))?;
        let message = format!("it still names {address}: if it is kept by hand, put the pod's new address there");
        Some(Reason::EndpointInOldRange.at(ObjectRef::new("EndpointSlice", key), message))
    }))
}

/// What keeps Retiring from ending.
pub fn not_dropped(context: &MigrationContext) -> Vec<Obstacle> {
    let behind = short_of_checkpoint(context);
    let holders = context.cluster.holdings.keys().filter_map(|node| {
        let subnet = context.cluster.leaving(node, context.migration.target()).next()?;
        Some(Reason::SubnetHeld.at(ObjectRef::node(node), format!("the node still holds {subnet}")))
    });
    if behind.is_empty() { holders.collect() } else { behind }
}
