//! Whether two networks can run side by side, and what a node-by-node move costs.

use podnet_crds::NetworkConfigSpec;
use podnet_crds::cidr::{self, Family, overlaps};

use super::Proposal;
use crate::manifests::selects;
use crate::model::{CONFIG, Cluster, Finding, Install, MigrationKind, Node, Presence, Reason, Template};

/// Whether at most one node takes ordinary pods, so that draining it leaves them nowhere to go.
pub fn has_one_open_node(cluster: &Cluster, template: &Template) -> bool {
    let passes = |key: &str| {
        key.starts_with("podnet.dev/") || key.starts_with("node.kubernetes.io/") && !key.ends_with("unschedulable")
    };
    let is_open = |node: &Node| {
        selects(template, node)
            && node.taints.iter().all(|taint| taint.effect == "PreferNoSchedule" || passes(&taint.key))
    };
    cluster.nodes().filter(|(_, node, presence)| *presence == Presence::Deleted || is_open(node)).count() <= 1
}

/// Whether this pair of networks can run side by side, and at what cost.
pub fn side_by_side(cluster: &Cluster, spec: &NetworkConfigSpec, proposal: &Proposal) -> Vec<Finding> {
    let (snapshot, from, to) = (cluster.snapshot, &proposal.change.from, &proposal.change.to);
    if !proposal.change.strategy.has_sides() {
        return Vec::new();
    }
    let mut findings = Vec::new();
    let mut pairs = from.cidrs.iter().flat_map(|old| to.cidrs.iter().map(move |new| (old, new)));
    if let Some((old, new)) = pairs.find(|(a, b)| overlaps(**a, **b) && !to.widens(from, Family::of_range(**a))) {
        let message = format!(
            "{old} and {new} overlap, and the two sides of a node-by-node move need separate ranges: move to a range outside \
             both first, then to {new}"
        );
        findings.push(Reason::NestedRange.error(CONFIG, message));
    }
    let template = Template::new(spec, &Install::default());
    let nodes = snapshot.nodes.values().filter(|node| selects(&template, node)).count();
    if nodes > 0 && has_one_open_node(cluster, &template) && proposal.change.strategy == MigrationKind::NodeByNode {
        let message = "the only node that takes ordinary pods must be drained, so they are all down for that time: add a second node first";
        findings.push(Reason::Downtime.risk(CONFIG, message));
    }
    let needed = (proposal.pods.len() + nodes) as u64;
    if let Some(range) = to.cidrs.iter().find(|range| !to.has_subnets() && cidr::pod_addresses(**range) < needed) {
        let message =
            format!("{range} is too small for the {needed} addresses that pods and nodes hold: use a wider range");
        findings.push(Reason::RangeTooSmall.error(CONFIG, message));
    }
    findings
}
