//! The facts about nodes and endpoints that end a phase, each as the list of what is still missing.

use super::Facts;
use crate::fleet::Member;
use crate::prelude::*;

/// Nodes that have not confirmed this phase's peer table, faults first.
pub fn short_of_checkpoint(facts: &Facts) -> Vec<Obstacle> {
    let checkpoint = facts.migration.checkpoint();
    let mut behind: Vec<&Member> = facts.fleet.members.iter().filter(|m| !m.has_reached(&checkpoint)).collect();
    behind.sort_by_key(|member| member.working);
    let behind =
        behind.iter().map(|it| it.obstacle(Reason::RoutesPending, "the agent has not confirmed the new routes"));

    let absent =
        facts.cluster.absent().filter(|node| facts.cluster.report(node).is_none_or(|it| it.checkpoint != checkpoint));
    let message = "the Node has just been deleted, and may be created again";
    behind.chain(absent.map(|node| Reason::NodeDeleted.at(ObjectRef::node(node), message))).collect()
}

/// What keeps a forward Preparing from ending. `is_affected` tells the pods that an excluded node must not have.
pub fn unprepared(facts: &Facts, is_affected: impl Fn(&Pod) -> bool) -> Vec<Obstacle> {
    let lacking = facts.fleet.members.iter().filter(|member| facts.aim.all_move && !is_homed(member, facts.aim.target));
    let describe = |member| facts.waits_for(member, Reason::NoSubnet, "the node has no subnet of the new range yet");
    let homeless: Vec<Obstacle> = lacking.map(describe).collect();
    let behind = if homeless.is_empty() { short_of_checkpoint(facts) } else { homeless };
    stranded(facts, is_affected).chain(facts.holdups.clone()).chain(behind).collect()
}

/// Whether a node holds every subnet that it needs in `network`.
pub fn is_homed(member: &Member, network: &Network) -> bool {
    network.subnet_families().into_iter().all(|family| home(member.subnets, network, family).is_some())
}

/// The excluded nodes that run a pod which `is_affected` by the migration.
pub fn stranded(facts: &Facts, is_affected: impl Fn(&Pod) -> bool) -> impl Iterator<Item = Obstacle> {
    let has_pods =
        move |node: &&&str| facts.cluster.pods_on(node).iter().any(|(_, pod)| pod.is_addressed() && is_affected(pod));
    let message = "it runs pods on this network but is excluded from the addon: select it again, or drain it";
    let nodes = facts.fleet.excluded.iter().filter(has_pods);
    nodes.map(move |node| Reason::NodeExcluded.at(ObjectRef::node(node), message))
}

/// What still uses an old address, by the agents' word on their hosts.
pub fn used_on_hosts(facts: &Facts) -> Vec<Obstacle> {
    let mut found = short_of_checkpoint(facts);
    let mut live: Option<HashMap<IpAddr, &str>> = None;
    for (member, usage) in
        facts.fleet.members.iter().flat_map(|m| m.report.iter().flat_map(|r| &r.in_use).map(move |u| (m, u)))
    {
        let (node, subnet) = (ObjectRef::node(member.name), usage.cidr);
        if usage.sandboxes > 0 {
            let message = format!("{} pod sandboxes on the host still hold an address in {subnet}", usage.sandboxes);
            found.push(Reason::AddressInUse.at(node.clone(), message));
        }
        // The kernel remembers connections to pods that are gone. Only those to a live pod count.
        let pods =
            || facts.cluster.addressed_pods().flat_map(|(key, pod)| pod.addresses.iter().map(move |a| (*a, key)));
        let mut ends = usage.connections_to.iter();
        if let Some(pod) = ends.find_map(|address| live.get_or_insert_with(|| pods().collect()).get(address).copied()) {
            let message = format!(
                "a connection to pod {pod} uses the node's address in {subnet}: let it end, or restart that pod"
            );
            found.push(Reason::ConnectionOpen.at(node, message));
        }
    }
    found
}

/// The endpoints that still name an old address.
pub fn stale_endpoints(facts: &Facts) -> Vec<Obstacle> {
    let slices = facts.cluster.snapshot.endpoints.iter();
    Vec::from_iter(slices.filter_map(|(key, slice)| {
        let address = slice.addresses.iter().find(|address| facts.is_old(**address))?;
        let message = format!("it still names {address}: if it is kept by hand, put the pod's new address there");
        Some(Reason::EndpointInOldRange.at(ObjectRef::new("EndpointSlice", key), message))
    }))
}

/// What keeps Retiring from ending.
pub fn not_dropped(facts: &Facts) -> Vec<Obstacle> {
    let behind = short_of_checkpoint(facts);
    let holders = facts.cluster.holdings.keys().filter_map(|node| {
        let subnet = facts.cluster.leaving(node, facts.migration.target()).next()?;
        Some(Reason::SubnetHeld.at(ObjectRef::node(node), format!("the node still holds {subnet}")))
    });
    if behind.is_empty() { holders.collect() } else { behind }
}
