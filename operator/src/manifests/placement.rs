//! Which nodes the agent and the addon run on.

use crate::prelude::*;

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

/// Adds what [`selects`] describes to a pod spec.
pub fn place(template: &Template, pod: &mut Value) {
    let mut selector = template.node_selector.clone();
    selector.insert(OS_LABEL.into(), "linux".into());
    pod["nodeSelector"] = json!(selector);
    pod["tolerations"] = if template.tolerations.is_empty() {
        json!([{"operator": "Exists"}])
    } else {
        let always = ALWAYS_TOLERATED.iter().map(|key| json!({"key": key, "operator": "Exists"}));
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
    let by_name =
        |it: &Occupied| json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [it.name]}]});
    let mut terms: Vec<Value> = nodes.iter().filter(|it| !has_labels(template, it.node)).map(by_name).collect();
    if !terms.is_empty() {
        let labels = template.node_selector.iter();
        let labels: Value =
            labels.map(|(key, value)| json!({"key": key, "operator": "In", "values": [value]})).collect();
        terms.insert(0, json!({"matchExpressions": labels}));
        pod["nodeSelector"] = json!({OS_LABEL: "linux"});
        pod["affinity"] =
            json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}});
    }
    let in_the_way = nodes.iter().flat_map(|it| {
        let matters = |taint: &&Taint| (it.lacks_pod || taint.effect == "NoExecute") && !is_tolerated(template, taint);
        it.node.taints.iter().filter(matters).map(|taint| (&taint.key, &taint.effect))
    });
    if let Some(tolerations) = pod["tolerations"].as_array_mut() {
        let toleration = |(key, effect)| json!({"key": key, "operator": "Exists", "effect": effect});
        tolerations.extend(in_the_way.collect::<BTreeSet<_>>().into_iter().map(toleration));
    }
}
