//! Which nodes someone else's DaemonSet runs on, and whether podnet's would run on the same.

use podnet_crds::Toleration;
use serde_json::{Value, json};

use super::{OS_LABEL, selects, tolerates, tolerates_all};
use crate::model::{Cordon, HostDaemonSet, Items, Node, NodeLabels, Snapshot, Taint, Template, UnmanagedAddon};
use crate::names;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

fn terms(pod: &Value) -> &Value {
    &pod["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
}

fn label<'a>(node: &'a Node, key: &str) -> Option<&'a str> {
    let assumed = key.ends_with(OS_LABEL).then_some("linux");
    node.labels.get(key).or(node.labels.get(key.trim_start_matches("beta."))).map(String::as_str).or(assumed)
}

/// An operator that podnet does not know counts as met.
fn meets(node: &Node, expression: &Value) -> bool {
    let value = label(node, expression["key"].as_str().unwrap_or_default());
    let is_listed = expression["values"].items().any(|listed| listed.as_str() == value);
    match expression["operator"].as_str() {
        Some("In") => is_listed,
        Some("NotIn") => !is_listed,
        Some("Exists") => value.is_some(),
        Some("DoesNotExist") => value.is_none(),
        _ => true,
    }
}

/// A pod spec's node selector, as expressions.
fn selector(pod: &Value) -> impl Iterator<Item = Value> {
    let pairs = pod["nodeSelector"].as_object().into_iter().flatten();
    pairs.map(|(key, value)| json!({"key": key, "operator": "In", "values": [value]}))
}

fn admits(pod: &Value, node: &Node) -> bool {
    let meets_term = |term: &Value| term["matchExpressions"].items().all(|it| meets(node, it));
    selector(pod).all(|it| meets(node, &it)) && (terms(pod).is_null() || terms(pod).items().any(meets_term))
}

/// Whether the scheduler would put a pod with this spec on a node, as far as its labels and lasting taints go.
pub fn can_land_on(pod: &Value, node: &Node) -> bool {
    let is_passing = |taint: &&Taint| match taint.key.strip_prefix("node.kubernetes.io/") {
        Some("not-ready" | "unreachable" | "network-unavailable") => true,
        // The taint outlasts podnet's own cordon by a moment.
        Some("unschedulable") => !matches!(node.cordon, Cordon::Others | Cordon::Overruled),
        _ => taint.effect == "PreferNoSchedule" || taint.key.starts_with("podnet.dev/"),
    };
    let mut lasting = node.taints.iter().filter(|taint| !is_passing(taint));
    admits(pod, node) && lasting.all(|taint| tolerations(pod).iter().any(|it| tolerates(it, taint)))
}

/// Whether a pod spec selects a Linux node, or there is none to tell by.
pub fn is_live(snapshot: &Snapshot, pod: &Value) -> bool {
    let mut nodes = snapshot.nodes.values().filter(|node| !node.has_other_os).peekable();
    nodes.peek().is_none() || nodes.any(|node| admits(pod, node))
}

/// Whether an unmanaged addon's DaemonSet runs only on nodes with its label.
pub fn is_confined(unmanaged: &UnmanagedAddon) -> bool {
    let is_gate = |it: &Value| {
        it["key"] == names::ADDON_LABEL && it["operator"] == "In" && it["values"] == json!([unmanaged.label()])
    };
    unmanaged.set.map(HostDaemonSet::pod).is_some_and(|pod| {
        let is_gated = |term: &Value| term["matchExpressions"].items().any(is_gate);
        selector(pod).any(|it| is_gate(&it)) || terms(pod)[0].is_object() && terms(pod).items().all(is_gated)
    })
}

/// Whether it would run on a node in that node's turn, once that has its label.
pub fn would_run(unmanaged: &UnmanagedAddon, node: &Node) -> bool {
    let mut node = Node { labels: node.labels.clone(), taints: node.taints.clone(), ..Node::default() };
    node.labels.set(names::ADDON_LABEL, Some(unmanaged.label()));
    unmanaged.set.map(HostDaemonSet::pod).is_some_and(|pod| {
        let moving = Taint { key: names::MOVING_TAINT.into(), effect: "NoSchedule".into(), ..Taint::default() };
        let tolerations = tolerations(pod);
        admits(pod, &node) && tolerates_all(&tolerations, &node) && tolerations.iter().any(|it| tolerates(it, &moving))
    })
}

fn tolerations(pod: &Value) -> Vec<Toleration> {
    serde_json::from_value(pod["tolerations"].clone()).unwrap_or_default()
}

/// Why podnet, placed as `template` says, would run where an install with this pod spec does not.
pub fn wider_placement(snapshot: &Snapshot, template: &Template, pod: &Value) -> Option<String> {
    let nodes = || snapshot.nodes.iter().filter(|(_, node)| selects(template, node));
    let is_plain = |value: &Value, only: &str| value.as_object().is_none_or(|it| it.keys().all(|key| key == only));
    if !is_plain(&pod["affinity"], "nodeAffinity")
        || !is_plain(&pod["affinity"]["nodeAffinity"], REQUIRED)
        || terms(pod).items().count() > 1
        || !is_plain(&terms(pod)[0], "matchExpressions")
    {
        return Some("its affinity is more than spec.addon.nodeSelector can say: place it by a label".into());
    }
    for expression in selector(pod).chain(terms(pod)[0]["matchExpressions"].items().cloned()) {
        let key = expression["key"].as_str().unwrap_or_default();
        // Some installers have a DaemonSet for each architecture, where one serves for all.
        let is_platform = key.ends_with(OS_LABEL) || key.ends_with("kubernetes.io/arch");
        let asked = Node { labels: NodeLabels::new(template.node_selector.clone(), |it| it), ..Node::default() };
        if is_platform && nodes().all(|(_, node)| meets(node, &expression))
            || asked.labels.contains_key(key) && meets(&asked, &expression)
        {
            continue;
        }
        return Some(match (expression["operator"] == "In", expression["values"].items().as_slice()) {
            (true, [value]) => format!("its placement needs a label: add {key}: {value} to spec.addon.nodeSelector"),
            _ => format!("its affinity on {key} is more than spec.addon.nodeSelector can say: place it by a label"),
        });
    }
    let tolerations = tolerations(pod);
    let (name, _) = nodes().find(|(_, node)| !tolerates_all(&tolerations, node))?;
    Some(format!(
        "it does not tolerate the taints of node {name}, and podnet would: list its tolerations in spec.addon.tolerations"
    ))
}
