//! What a pod's or a budget's own fields say about a restart.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, PodSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use serde_json::{Value, json};

use crate::api::{annotation, controller};
use crate::model::{Items, SingleReplicaCause, digest, is_image_of};
use crate::{addons, names};

/// Injectors that fill their own volumes again: the start of an annotation that each leaves on the pod, and the starts of
/// those volumes' names.
const INJECTORS: [(&str, &[&str]); 6] = [
    ("sidecar.istio.io/", &["istio-"]),
    ("linkerd.io/", &["linkerd-"]),
    ("kuma.io/", &["kuma-"]),
    ("consul.hashicorp.com/", &["consul-connect-"]),
    ("dapr.io/", &["dapr-"]),
    ("vault.hashicorp.com/", &["vault-secrets", "home-init", "home-sidecar"]),
];
/// The same for those that a namespace can ask for, with no mark on the pod.
const INSTRUMENTATION: [&str; 2] = ["opentelemetry-auto-instrumentation", "datadog-auto-instrumentation"];
/// The images of controllers that are built to run alone, and that no traffic goes through.
const LONE_CONTROLLERS: [&str; 5] = [
    "cluster-proportional-autoscaler",
    "cluster-autoscaler",
    "external-dns",
    "local-path-provisioner",
    "metallb-controller",
];
/// Operators that keep budgets without owning them, by the start of a label that they select pods with.
const KEEPERS: [(&str, &str); 3] =
    [("longhorn.io/", "Longhorn"), ("spilo-role", "the Postgres operator"), ("strimzi.io/", "Strimzi")];

/// The `emptyDir` volumes that may hold the workload's own data. Neither a path nor a container's name says that one
/// does not.
pub fn local_data(meta: &ObjectMeta, spec: &PodSpec) -> Vec<String> {
    let volumes = spec.volumes.iter().flatten().filter(|volume| volume.empty_dir.is_some()).map(|volume| &volume.name);
    let waived = annotation(meta, "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes").unwrap_or_default();
    let is_waived = |name: &str| waived.split(',').any(|it| it.trim() == name);
    volumes.filter(|name| !is_waived(name) && !is_injected(meta, name) && !is_refilled(spec, name)).cloned().collect()
}

fn is_injected(meta: &ObjectMeta, volume: &str) -> bool {
    let is_marked = |mark: &str| meta.annotations.iter().flatten().any(|(key, _)| key.starts_with(mark));
    let marked = INJECTORS.iter().filter(|(mark, _)| is_marked(mark)).flat_map(|(_, volumes)| *volumes);
    if marked.chain(&INSTRUMENTATION).any(|start| volume.starts_with(start)) {
        return true;
    }
    let istio = annotation(meta, "sidecar.istio.io/status").and_then(|text| serde_json::from_str::<Value>(text).ok());
    istio.is_some_and(|status| status["volumes"].items().any(|it| it == volume))
}

/// Whether only init containers that run to their end can write to a volume, as they will in the next pod.
fn is_refilled(spec: &PodSpec, volume: &str) -> bool {
    let mut is_mounted = false;
    let init = spec.init_containers.iter().flatten().map(|it| (it, it.restart_policy.as_deref() == Some("Always")));
    for (container, runs_on) in spec.containers.iter().map(|it| (it, true)).chain(init) {
        for mount in container.volume_mounts.iter().flatten().filter(|mount| mount.name == volume) {
            if runs_on && mount.read_only != Some(true) {
                return false;
            }
            is_mounted = true;
        }
    }
    is_mounted
}

/// Whether a pod is meant to end by itself.
pub fn runs_to_completion(meta: &ObjectMeta, spec: &PodSpec) -> bool {
    matches!(spec.restart_policy.as_deref(), Some("Never" | "OnFailure"))
        || controller(meta).is_some_and(|owner| owner.kind == "Job")
}

/// What decides which nodes take a pod like this one.
pub fn placement(meta: &ObjectMeta, spec: &PodSpec) -> Value {
    let mut placement = Value::Null;
    // Every pod is given two of these, and they say nothing about scheduling.
    let lasting = Vec::from_iter(spec.tolerations.iter().flatten().filter(|it| it.toleration_seconds.is_none()));
    if !lasting.is_empty() {
        placement["tolerations"] = json!(lasting);
    }
    // A DaemonSet's pod names its own node, and is deleted when that no longer has the labels.
    if controller(meta).is_some_and(|owner| owner.kind == "DaemonSet") {
        return placement;
    }
    if let Some(selector) = &spec.node_selector {
        placement["nodeSelector"] = json!(selector);
    }
    if let Some(affinity) = spec.affinity.as_ref().and_then(|it| it.node_affinity.as_ref()) {
        placement["affinity"]["nodeAffinity"] = json!(affinity);
    }
    placement
}

/// The [`settings`] of a pod whose ReplicaSet or ReplicationController has no Deployment to keep its template as it was.
pub fn unversioned_settings(meta: &ObjectMeta, spec: &PodSpec) -> Vec<String> {
    let is_versioned = meta.labels.iter().flatten().any(|(key, _)| key.ends_with("pod-template-hash"));
    if is_versioned || controller(meta).is_none_or(|owner| !owner.kind.starts_with("Replica")) {
        return Vec::new();
    }
    settings(spec)
}

/// A digest of each image, command line, variable and volume. Admission adds to these, so a pod has more than its template.
pub fn settings(spec: &PodSpec) -> Vec<String> {
    let mut settings = Vec::from_iter(spec.volumes.iter().flatten().map(|volume| json!(volume)));
    for container in spec.containers.iter().chain(spec.init_containers.iter().flatten()) {
        let name = &container.name;
        settings.push(json!([name, container.image, container.command, container.args]));
        settings.extend(container.env.iter().flatten().map(|variable| json!([name, variable])));
        settings.extend(container.env_from.iter().flatten().map(|source| json!([name, source])));
    }
    settings.iter().map(|setting| digest(setting.to_string(), 12)).collect()
}

/// Why a pod would run alone.
pub fn single_replica_cause(spec: &PodSpec) -> Option<SingleReplicaCause> {
    let mut lone = addons::all().flat_map(|addon| addon.lone_controllers).chain(&LONE_CONTROLLERS);
    let first = spec.containers.first()?;
    if lone.any(|name| first.name == *name || is_image_of(first.image.as_deref().unwrap_or_default(), name)) {
        return Some(SingleReplicaCause::Controller);
    }
    spec.volumes.iter().flatten().any(|it| it.persistent_volume_claim.is_some()).then_some(SingleReplicaCause::Volume)
}

/// What puts a budget back after an edit.
pub fn operator(meta: &ObjectMeta, selector: Option<&LabelSelector>) -> Option<String> {
    let owner = meta.owner_references.iter().flatten().find(|owner| owner.api_version != "apps/v1");
    let keys = || selector.iter().flat_map(|it| &it.match_labels).flat_map(BTreeMap::keys);
    let known = || KEEPERS.iter().find(|(start, _)| keys().any(|key| key.starts_with(start))).map(|it| it.1.into());
    let manager = meta.labels.as_ref().and_then(|labels| labels.get("app.kubernetes.io/managed-by"));
    let owner = owner.map(|owner| format!("the operator of {} {}", owner.kind, owner.name));
    owner.or_else(known).or(manager.filter(|name| name.contains("operator")).cloned())
}

/// The annotation with which a pod's owner, or whoever runs its node, keeps others from restarting it.
pub fn hold(meta: &ObjectMeta) -> Option<&'static str> {
    let value = |key: &str| annotation(meta, key).map(|value| value.trim().to_lowercase());
    // Karpenter's may also be a duration.
    let is_set =
        |key: &&str| value(key).is_some_and(|value| value == "true" || humantime::parse_duration(&value).is_ok());
    let marks = [(names::HOLD_ANNOTATION, "manual"), ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false")];
    let mark = marks.into_iter().find(|(key, wanted)| value(key).as_deref() == Some(wanted)).map(|(key, _)| key);
    mark.or_else(|| ["karpenter.sh/do-not-disrupt", "karpenter.sh/do-not-evict"].into_iter().find(is_set))
}

/// Whether some container gets its SIGTERM at once. Any of them may be the one that a Service sends to.
pub fn stops_at_once(spec: &PodSpec) -> bool {
    spec.containers.is_empty() || !spec.containers.iter().all(sleeps_before_stop)
}

/// Other hooks, such as one that tells the server to quit, need not keep it listening.
fn sleeps_before_stop(container: &Container) -> bool {
    let Some(hook) = container.lifecycle.as_ref().and_then(|it| it.pre_stop.as_ref()) else { return false };
    let mut words = hook.exec.iter().flat_map(|it| &it.command).flatten().flat_map(|line| line.split_whitespace());
    let program = words.find(|word| !word.starts_with('-') && !word.ends_with("sh"));
    hook.sleep.as_ref().is_some_and(|sleep| sleep.seconds > 0) || program.is_some_and(|it| it.ends_with("sleep"))
}
