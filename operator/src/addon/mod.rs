//! What runs on the nodes: manifests rendered from a [`Template`].

pub mod builtin;
pub mod flannel;
mod placement;
pub mod probe;
pub mod weave;

use std::collections::BTreeMap;

use ipnet::IpNet;
use placement::place;
use serde_json::{Value, json};

use crate::model::state::Template;
use crate::names;

pub use placement::{Occupied, selects};

/// The image used when neither the spec nor the chart names one: what `make image` builds.
pub const DEFAULT_IMAGE: &str = "podnet:dev";

/// The version of the addons' start scripts. The first differs only in how it cleans a host, which a new pod does.
const SCRIPT_VERSION: &str = "2";

/// A DaemonSet and what it needs.
#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    pub name: &'static str,
    /// Names what its pods run. Where they run is left out, so a new node selector restarts nothing.
    pub revision: String,
    /// The DaemonSet comes last.
    pub manifests: Vec<Value>,
}

impl Workload {
    /// Labels new pods with an earlier revision that counts as this one, which is all that an earlier command line knows.
    pub fn keep_label(&mut self, equivalents: &BTreeMap<String, String>) {
        let earlier = equivalents.iter().find(|(_, revision)| **revision == self.revision);
        if let Some(((earlier, _), set)) = earlier.zip(self.manifests.last_mut()) {
            set["spec"]["template"]["metadata"]["labels"][names::REVISION_LABEL] = earlier.as_str().into();
        }
    }

    /// Names everything that is applied.
    pub fn fingerprint(&self) -> String {
        crate::model::sealed::digest(json!(self.manifests).to_string(), 16)
    }
}

/// Everything that runs on the nodes: the agent, and beside it any addon. `ranges` are the applied ones.
pub fn workloads(template: &Template, ranges: &[IpNet]) -> Vec<Workload> {
    let agent = Workload {
        name: names::AGENT,
        revision: builtin::revision(template),
        manifests: vec![builtin::daemon_set(template)],
    };
    [agent]
        .into_iter()
        .chain(template.weave.iter().map(|settings| weave::workload(template, settings, ranges)))
        .chain(template.flannel.iter().map(|settings| flannel::workload(template, settings)))
        .collect()
}

/// The image of the agent and the probe pods.
pub fn image(template: &Template) -> &str {
    [&template.agent_image, &template.install.image].into_iter().find(|i| !i.is_empty()).map_or(DEFAULT_IMAGE, |i| i)
}

fn labels(name: &str) -> Value {
    json!({names::NAME_LABEL: name, "app.kubernetes.io/part-of": "podnet"})
}

fn daemon_set(name: &str, selector: Value, pod_labels: Value, pod: Value) -> Value {
    // No owner reference: the network outlives the config. OnDelete: the operator paces the rollout.
    json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": name, "namespace": names::NAMESPACE, "labels": labels(name)},
        "spec": {
            "selector": {"matchLabels": selector},
            "updateStrategy": {"type": "OnDelete"},
            "template": {"metadata": {"labels": pod_labels}, "spec": pod},
        },
    })
}

/// A ServiceAccount with rights in the cluster and in podnet's namespace.
fn rbac(account: &str, cluster_rules: Value, own_rules: Value) -> Vec<Value> {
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

/// The command that runs an addon's start script. Kubernetes would expand `$(...)` in it, so each `$` is doubled.
fn shell(script: &str, mode: &str) -> Value {
    let script = [include_str!("rules.sh"), script].concat().replace('$', "$$");
    json!(["/bin/sh", "-c", script, "podnet-start", mode])
}

/// Gives a pod an init container, and the volumes that it mounts.
fn add_first_step(pod: &mut Value, container: Value, volumes: Vec<Value>) {
    pod["initContainers"] = json!([container]);
    pod["volumes"] = pod["volumes"].as_array().into_iter().flatten().cloned().chain(volumes).collect();
}

fn field_env(name: &str, path: &str) -> Value {
    json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}})
}

/// Points a container at the API server's own address, where the chart gives one.
fn api_env(template: &Template) -> Vec<Value> {
    let parts = [("HOST", &template.install.api_host), ("PORT", &template.install.api_port)];
    let given = parts.into_iter().filter(|(_, value)| !value.is_empty());
    given.map(|(part, value)| json!({"name": format!("KUBERNETES_SERVICE_{part}"), "value": value})).collect()
}

fn pull_policy(template: &Template) -> &str {
    if template.install.pull_policy.is_empty() { "IfNotPresent" } else { &template.install.pull_policy }
}

/// The pull secrets of a pod spec.
fn named_secrets(pod: &Value) -> Vec<String> {
    pod["imagePullSecrets"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|secret| secret["name"].as_str())
        .map(String::from)
        .collect()
}

fn pull_secrets(template: &Template, adopted: &[String]) -> Value {
    let mut secrets: Vec<&String> = template
        .pull_secrets
        .iter()
        .map(|secret| &secret.name)
        .chain(&template.install.pull_secrets)
        .chain(adopted)
        .collect();
    secrets.sort();
    secrets.dedup();
    secrets.into_iter().map(|name| json!({"name": name})).collect()
}
