//! Which nodes the agent and the addon run on.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{
    self as corev1, Affinity, NodeAffinity, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm,
};
use podnet_crds::{Toleration, TolerationOperator};
use serde_json::{Value, json};

use crate::model::{Node, Taint, Template, Workload};
use crate::names;

pub const OS_LABEL: &str = "kubernetes.io/os";

/// Taints that a node has because its network is not up yet, or that every DaemonSet tolerates.
const ALWAYS_TOLERATED: [&str; 10] = [
    names::MOVING_TAINT,
    names::STARTUP_TAINT,
    "node.cloudprovider.kubernetes.io/uninitialized",
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node.kubernetes.io/network-unavailable",
    "node.kubernetes.io/unschedulable",
    "node.kubernetes.io/disk-pressure",
    "node.kubernetes.io/memory-pressure",
    "node.kubernetes.io/pid-pressure",
];

/// Whether the addon belongs on a node.
pub fn selects(template: &Template, node: &Node) -> bool {
    !node.has_other_os && has_labels(template, node) && node.taints.iter().all(|taint| is_tolerated(template, taint))
}

fn has_labels(template: &Template, node: &Node) -> bool {
    template.node_selector.iter().all(|(key, value)| node.labels.get(key) == Some(value))
}

fn is_tolerated(template: &Template, taint: &Taint) -> bool {
    template.tolerations.is_empty() || passes(&template.tolerations, taint)
}

/// Whether an addon with these tolerations runs on a node once that has settled.
pub fn tolerates_all(tolerations: &[Toleration], node: &Node) -> bool {
    node.taints.iter().all(|taint| passes(tolerations, taint))
}

fn passes(tolerations: &[Toleration], taint: &Taint) -> bool {
    taint.effect == "PreferNoSchedule"
        || ALWAYS_TOLERATED.contains(&taint.key.as_str())
        || tolerations.iter().any(|toleration| tolerates(toleration, taint))
}

pub(super) fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    (toleration.effect.is_empty() || toleration.effect == taint.effect)
        && (toleration.key.is_empty() || toleration.key == taint.key)
        && (toleration.operator == TolerationOperator::Exists || toleration.value == taint.value)
}

pub(super) fn tolerate_everything() -> corev1::Toleration {
    corev1::Toleration { operator: Some("Exists".into()), ..Default::default() }
}

fn tolerate(key: &str, effect: Option<&str>) -> corev1::Toleration {
    corev1::Toleration { key: Some(key.into()), effect: effect.map(String::from), ..tolerate_everything() }
}

fn require(key: &str, value: &str) -> NodeSelectorRequirement {
    NodeSelectorRequirement { key: key.into(), operator: "In".into(), values: Some(vec![value.into()]) }
}

/// Adds what [`selects`] describes to a pod spec.
pub fn place(template: &Template, pod: &mut Value) {
    let mut selector = template.node_selector.clone();
    selector.insert(OS_LABEL.into(), "linux".into());
    pod["nodeSelector"] = json!(selector);
    pod["tolerations"] = if template.tolerations.is_empty() {
        json!([tolerate_everything()])
    } else {
        let always = ALWAYS_TOLERATED.iter().map(|key| json!(tolerate(key, None)));
        always.chain(template.tolerations.iter().map(|toleration| json!(toleration))).collect()
    };
}

/// A node that is no longer selected, and still has pods on the network.
pub struct Occupied<'a> {
    pub name: &'a str,
    pub node: &'a Node,
    /// It has no pod of the DaemonSet in question. One that is there stays through a `NoSchedule` taint.
    pub lacks_pod: bool,
}

/// Widens the DaemonSet's placement, so that it goes on carrying the traffic of these nodes.
pub fn stay_on(workload: &mut Workload, template: &Template, nodes: &[Occupied]) {
    let Some(pod) = (!nodes.is_empty()).then(|| workload.pod_template()).flatten().map(|pod| &mut pod["spec"]) else {
        return;
    };
    let by_name = |it: &Occupied| NodeSelectorTerm {
        match_fields: Some(vec![require("metadata.name", it.name)]),
        match_expressions: None,
    };
    let mut terms: Vec<_> = nodes.iter().filter(|it| !has_labels(template, it.node)).map(by_name).collect();
    if !terms.is_empty() {
        let labels = template.node_selector.iter().map(|(key, value)| require(key, value)).collect();
        terms.insert(0, NodeSelectorTerm { match_expressions: Some(labels), match_fields: None });
        let affinity = NodeAffinity {
            required_during_scheduling_ignored_during_execution: Some(NodeSelector { node_selector_terms: terms }),
            ..Default::default()
        };
        pod["nodeSelector"] = json!({OS_LABEL: "linux"});
        pod["affinity"] = json!(Affinity { node_affinity: Some(affinity), ..Default::default() });
    }
    let in_the_way = nodes.iter().flat_map(|it| {
        let matters = |taint: &&Taint| (it.lacks_pod || taint.effect == "NoExecute") && !is_tolerated(template, taint);
        it.node.taints.iter().filter(matters).map(|taint| (&taint.key, &taint.effect))
    });
    if let Some(tolerations) = pod["tolerations"].as_array_mut() {
        let distinct: BTreeSet<_> = in_the_way.collect();
        tolerations.extend(distinct.into_iter().map(|(key, effect)| json!(tolerate(key, Some(effect)))));
    }
}
