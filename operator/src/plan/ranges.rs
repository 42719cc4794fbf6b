//! Findings about the range itself: what it overlaps, and whether the cluster fits in it.

use std::collections::BTreeMap;

use ipnet::IpNet;
use podnet_crds::cidr::{self, Family, overlaps};
use podnet_crds::{HostRoute, Network, NetworkConfigSpec, Severity};

use super::{Capacity, Change, Proposal, pods_per_node};
use crate::model::{CONFIG, Cluster, Finding, KeyedPod, ObjectRef, Reason, Settings, some_of};

/// Overlaps with Service ranges, reserved ranges and node addresses.
pub fn clashes(cluster: &Cluster, spec: &NetworkConfigSpec, network: &Network) -> Vec<Finding> {
    let settings = Settings::from_spec(spec);
    let discovered = cluster.snapshot.service_ranges.iter();
    let mut others: BTreeMap<IpNet, (Reason, &str, ObjectRef)> = BTreeMap::new();
    others.extend(settings.reserved_ranges.iter().map(|r| (*r, (Reason::OverlapsReservedCIDR, "reserved", CONFIG))));
    others.extend(settings.service_ranges.iter().map(|r| (*r, (Reason::OverlapsServiceCIDR, "Service", CONFIG))));
    for (name, ranges) in discovered {
        let cause = (Reason::OverlapsServiceCIDR, "Service", ObjectRef::new("ServiceCIDR", name));
        others.extend(ranges.iter().map(|range| (*range, cause.clone())));
    }
    let mut findings = Vec::new();
    for range in &network.cidrs {
        for (other, (code, kind, object)) in others.iter().filter(|(other, _)| overlaps(*range, **other)) {
            let message =
                format!("the pod range {range} overlaps the {kind} range {other}: choose a pod range outside it");
            findings.push(code.clone().error(object.clone(), message));
        }
        for (name, node) in cluster.snapshot.nodes.iter() {
            findings.extend(node.addresses.iter().find(|address| range.contains(*address)).map(|address| {
                let message = format!(
                    "the pod range {range} holds {address}, the address of node {name}: choose a pod range outside the nodes' network"
                );
                Reason::OverlapsNodeAddress.error(ObjectRef::node(name), message)
            }));
        }
    }
    findings
}

/// Whether the new network has enough subnets, and enough addresses in each.
pub fn fit(cluster: &Cluster, proposal: &Proposal) -> Vec<Finding> {
    let mut findings = Vec::new();
    for Capacity { cidr, subnets, pods_per_node: room, nodes, nodes_without_room } in &proposal.capacity {
        let family = Family::of_range(*cidr);
        if *nodes_without_room > 0 {
            let others = if proposal.change.to.ranges(family).count() > 1 { "; the other ranges are full" } else { "" };
            let message = format!(
                "{cidr} has {subnets} subnets, and none free for {nodes_without_room} of {nodes} nodes{others} (a node keeps its \
                 old subnet until the end): use a wider range, or raise nodeMaskSize{family}"
            );
            findings.push(Reason::RangeTooSmall.error(CONFIG, message));
        }
        if proposal.change.to.range(family) != Some(*cidr) {
            continue;
        }
        let capacities = cluster.snapshot.nodes.iter().filter_map(|(name, node)| Some((node.pod_capacity?, name)));
        if let Some((pods, node)) = capacities.max().filter(|(pods, _)| u64::from(*pods) > *room) {
            // A cluster that already lives with subnets this small is no worse off.
            let before = proposal.change.from.families().into_iter().map(|it| pods_per_node(&proposal.change.from, it));
            let shrinks = !proposal.change.from.has_subnets() || Some(*room) < before.min();
            let message = format!(
                "a /{} holds {room} pods, and node {node} may run {pods}: lower nodeMaskSize{family}, or kubelet's maxPods",
                proposal.change.to.mask(family)
            );
            let severity = if shrinks { Severity::Error } else { Severity::Note };
            findings.push(Reason::RangeTooSmall.with(severity, ObjectRef::node(node), message));
        }
    }
    findings
}

/// With nothing stored, tells a fresh cluster from one that another addon runs.
pub fn occupants(cluster: &Cluster) -> Vec<Finding> {
    // A pod that is being deleted cannot go until its node has a network to take it off.
    let is_foreign = |(_, pod): &KeyedPod| {
        !pod.addresses.iter().all(|address| cluster.taken.overlaps(*address))
            && pod.deletion.is_none()
            && !cluster.is_cut_off(pod)
    };
    let foreign: Vec<KeyedPod> = cluster.addressed_pods().filter(is_foreign).collect();
    let foreign = foreign.first().map(|(key, _)| {
        let message = format!(
            "another network addon gave addresses to running pods ({}), and installing over it would cut them off: \
             remove that addon and its CNI config from the nodes, then delete those pods",
            some_of(foreign.iter().map(|(key, _)| key))
        );
        Reason::ForeignNetwork.error(ObjectRef::pod(key), message)
    });
    foreign.into_iter().collect()
}

/// Nodes whose own `podCIDR` podnet cannot use.
pub fn unused_pod_cidrs(cluster: &Cluster, applied: &Network) -> Vec<Finding> {
    let mut by_cause: BTreeMap<&str, Vec<(&str, &String)>> = BTreeMap::new();
    for (name, node) in cluster.snapshot.nodes.iter().filter(|(name, _)| !cluster.subnets(name).is_empty()) {
        for text in &node.pod_cidrs {
            let cause = match cidr::parse(text) {
                Err(_) => "is unparseable",
                Ok(own) if cluster.subnets(name).iter().any(|subnet| subnet.cidr == own) => continue,
                Ok(own) if !applied.fits(own) => "is out of the pod range, or has another mask",
                Ok(own) if cluster.taken.overlaps(own) => "duplicates another node's subnet",
                Ok(_) => "is not in use",
            };
            by_cause.entry(cause).or_default().push((name, text));
        }
    }
    let note = |(cause, nodes): (&str, Vec<(&str, &String)>)| {
        let message = format!(
            "spec.podCIDR {cause} on {}; pods get their addresses from the NodeNetwork instead, so nothing needs \
             changing unless another tool reads that field",
            some_of(nodes.iter().map(|(name, text)| format!("{name} ({text})")))
        );
        Some(Reason::NodePodCIDR.note(ObjectRef::node(nodes.first()?.0), message))
    };
    by_cause.into_iter().filter_map(note).collect()
}

/// Routes on the hosts that pods in the new range would shadow, or be shadowed by.
pub fn host_routes(cluster: &Cluster, change: &Change) -> Vec<Finding> {
    let gained = Vec::from_iter(change.gained());
    if gained.is_empty() {
        return Vec::new();
    }
    let mut seen: BTreeMap<&HostRoute, Vec<&str>> = BTreeMap::new();
    let mut unknown = Vec::new();
    for (name, _) in cluster.snapshot.nodes.iter() {
        let report = cluster.report(name);
        if report.is_none_or(|report| report.host_routes_omitted.is_some()) {
            unknown.push(name);
        }
        for route in report.iter().flat_map(|report| &report.host_routes) {
            seen.entry(route).or_default().push(name);
        }
    }
    let mut findings = Vec::new();
    for (route, nodes) in seen {
        let Some(new) = gained.iter().find(|new| overlaps(route.cidr, **new) && !change.had(route.cidr)) else {
            continue;
        };
        let Some(first) = nodes.first() else { continue };
        let message = format!(
            "{new} overlaps the route to {} through {} on {}; traffic to the shared addresses would go the wrong way: \
             choose another range, or remove the route",
            route.cidr,
            route.device,
            some_of(&nodes)
        );
        findings.push(Reason::OverlapsHostRoute.risk(ObjectRef::node(first), message));
    }
    if let Some(first) = unknown.first() {
        let message = format!("no agent has reported all host routes of {}: check `ip route` there", some_of(&unknown));
        findings.push(Reason::OverlapsHostRoute.note(ObjectRef::node(first), format!("unknown: {message}")));
    }
    findings
}
