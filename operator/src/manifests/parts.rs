//! What every workload is made of.

use super::place;
use crate::prelude::*;

/// The image used when neither the spec nor the chart names one: what `make image` builds.
pub const DEFAULT_IMAGE: &str = "podnet:dev";
/// Where the agent's container sees the host's directories.
pub const HOST_ROOT: &str = "/host";
/// Where it sees [`Layout::linked_bin_dir`](crate::model::layout::Layout::linked_bin_dir), below that.
pub const LINKED_BIN_DIR: &str = "/linked-bin";
/// Where it sees the usual directory of configs, in which it began, once another has been found.
pub const FIRST_CONF_DIR: &str = "/first-conf";
/// Where the container runtime records each pod's network.
pub const CNI_CACHE_DIR: &str = "/var/lib/cni";
/// What the agent keeps across reboots.
pub const STATE_DIR: &str = "/var/lib/podnet";
/// What a reboot must erase.
pub const RUN_DIR: &str = "/run/podnet";
/// The host's network settings, which a container's own /proc has read-only.
pub const SYSCTL_DIR: &str = "/proc/sys/net";
/// The lock that every legacy iptables on a host takes.
pub const IPTABLES_LOCK: &str = "/run/xtables.lock";

/// A label and its value.
pub type Label = (&'static str, &'static str);

/// The image of the agent, the supervisor and the probe pods.
pub fn image(template: &Template) -> &str {
    [&template.agent_image, &template.install.image].into_iter().find(|i| !i.is_empty()).map_or(DEFAULT_IMAGE, |i| i)
}

/// The labels of podnet's objects.
pub fn labels(name: &str) -> Value {
    json!({names::NAME_LABEL: name, "app.kubernetes.io/part-of": "podnet"})
}

/// A DaemonSet in podnet's namespace, on the template's nodes. Its pods have `label` set to its name.
pub fn daemon_set(template: &Template, (label, name): Label, revision: String, mut pod: Value) -> Workload {
    let mut pod_labels = labels(name);
    (pod_labels[label], pod_labels[names::REVISION_LABEL]) = (name.into(), revision.clone().into());
    place(template, &mut pod);
    // No owner reference: the network outlives the config. OnDelete: the operator paces the rollout.
    let set = json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": name, "namespace": names::NAMESPACE, "labels": labels(name)},
        "spec": {
            "selector": {"matchLabels": {label: name}},
            "updateStrategy": {"type": "OnDelete"},
            "template": {"metadata": {"labels": pod_labels}, "spec": pod},
        },
    });
    Workload { name, addon: None, label, revision, manifests: vec![set].into() }
}

/// A ServiceAccount with rights in the cluster and in podnet's namespace.
pub fn rbac(account: &str, cluster_rules: Value, own_rules: Value) -> Vec<Value> {
    let (group, cluster) = ("rbac.authorization.k8s.io", json!({"name": account, "labels": labels(account)}));
    let own = json!({"name": account, "namespace": names::NAMESPACE, "labels": labels(account)});
    let mut manifests = vec![json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": own})];
    for (kind, metadata, rules) in [("ClusterRole", &cluster, cluster_rules), ("Role", &own, own_rules)]
        .into_iter()
        .filter(|(.., rules)| rules.is_array())
    {
        manifests
            .push(json!({"apiVersion": format!("{group}/v1"), "kind": kind, "metadata": metadata, "rules": rules}));
        manifests.push(json!({
            "apiVersion": format!("{group}/v1"),
            "kind": format!("{kind}Binding"),
            "metadata": metadata,
            "roleRef": {"apiGroup": group, "kind": kind, "name": account},
            "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": names::NAMESPACE}],
        }));
    }
    manifests
}

/// A variable that holds a field of the pod.
pub fn field_env(name: &str, path: &str) -> Value {
    json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}})
}

/// Points a container at the API server's own address, where the chart gives one.
pub fn api_env(template: &Template) -> Vec<Value> {
    let parts = [("HOST", &template.install.api_host), ("PORT", &template.install.api_port)];
    let given = parts.into_iter().filter(|(_, value)| !value.is_empty());
    given.map(|(part, value)| json!({"name": format!("KUBERNETES_SERVICE_{part}"), "value": value})).collect()
}

/// When images are pulled.
pub fn pull_policy(template: &Template) -> &str {
    if template.install.pull_policy.is_empty() { "IfNotPresent" } else { &template.install.pull_policy }
}

/// The pull secrets of a pod spec.
pub fn named_secrets(pod: &Value) -> Vec<String> {
    pod["imagePullSecrets"].items().filter_map(|secret| secret["name"].as_str()).map(String::from).collect()
}

/// The pull secrets of the spec, the chart and an `adopted` install.
pub fn pull_secrets(template: &Template, adopted: &[String]) -> Value {
    let asked = template.pull_secrets.iter().map(|secret| &secret.name);
    let secrets: BTreeSet<&String> = asked.chain(&template.install.pull_secrets).chain(adopted).collect();
    secrets.into_iter().map(|name| json!({"name": name})).collect()
}
