//! What every workload is made of.

use std::collections::BTreeSet;

use k8s_openapi::Resource;
use k8s_openapi::api::apps::v1::{self as apps, DaemonSetSpec, DaemonSetUpdateStrategy};
use k8s_openapi::api::core::v1::{
    Capabilities, Container, EnvVar, EnvVarSource, HostPathVolumeSource, LocalObjectReference, ObjectFieldSelector,
    PodTemplateSpec, ResourceRequirements, SELinuxOptions, SeccompProfile, SecurityContext, ServiceAccount, Volume,
    VolumeMount,
};
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef, Subject};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use serde_json::{Value, json};

use super::place;
use crate::model::{Items, Labels, Template, Workload};
use crate::names;

/// The image used when neither the spec nor the chart names one: what `make image` builds.
pub const DEFAULT_IMAGE: &str = "podnet:dev";
/// Where the agent's container sees the host's directories.
pub const HOST_ROOT: &str = "/host";
/// Where it sees [`Layout::linked_bin_dir`](crate::model::state::layout::Layout::linked_bin_dir), below that.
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
pub fn labels(name: &str) -> Labels {
    [(names::NAME_LABEL.into(), name.into()), ("app.kubernetes.io/part-of".into(), "podnet".into())].into()
}

/// The name and labels of one of podnet's objects.
pub(super) fn metadata(name: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name.into()), labels: Some(labels(name)), ..Default::default() }
}

/// The same in podnet's namespace.
pub(super) fn namespaced_metadata(name: &str) -> ObjectMeta {
    ObjectMeta { namespace: Some(names::NAMESPACE.into()), ..metadata(name) }
}

pub(crate) fn strings(words: &[&str]) -> Vec<String> {
    words.iter().map(|&word| word.into()).collect()
}

/// Adds to a serialised list, which may be missing.
pub(crate) fn append(list: &mut Value, more: &[Value]) {
    *list = list.items().chain(more).cloned().collect();
}

/// A DaemonSet in podnet's namespace, on the template's nodes. Its pods have `label` set to its name.
///
/// The pod spec is JSON, since an adopted install's may have fields that `k8s-openapi` does not know.
pub fn daemon_set(template: &Template, (label, name): Label, revision: String, mut pod: Value) -> Workload {
    let mut pod_labels = labels(name);
    pod_labels.insert(label.into(), name.into());
    pod_labels.insert(names::REVISION_LABEL.into(), revision.clone());
    let spec = DaemonSetSpec {
        selector: LabelSelector { match_labels: Some([(label.into(), name.into())].into()), match_expressions: None },
        // The operator paces the rollout.
        update_strategy: Some(DaemonSetUpdateStrategy { type_: Some("OnDelete".into()), rolling_update: None }),
        template: PodTemplateSpec {
            metadata: Some(ObjectMeta { labels: Some(pod_labels), ..Default::default() }),
            spec: None,
        },
        ..Default::default()
    };
    // No owner reference: the network outlives the config.
    let mut set = json!(apps::DaemonSet { metadata: namespaced_metadata(name), spec: Some(spec), status: None });
    place(template, &mut pod);
    set["spec"]["template"]["spec"] = pod;
    Workload { name, addon: None, label, revision, surges: false, manifests: vec![set].into() }
}

/// A right to some resources of one API group.
pub(crate) fn policy_rule(group: &str, resources: &[&str], verbs: &[&str]) -> PolicyRule {
    PolicyRule {
        api_groups: Some(vec![group.into()]),
        resources: Some(strings(resources)),
        verbs: strings(verbs),
        ..Default::default()
    }
}

/// A ServiceAccount with rights in the cluster, and any in podnet's namespace.
pub fn rbac(account: &str, cluster_rules: Vec<PolicyRule>, own_rules: Vec<PolicyRule>) -> Vec<Value> {
    let (cluster, own) = (metadata(account), namespaced_metadata(account));
    let role_ref = |kind: &str| RoleRef { api_group: Role::GROUP.into(), kind: kind.into(), name: account.into() };
    let subjects = Some(vec![Subject {
        api_group: None,
        kind: ServiceAccount::KIND.into(),
        name: account.into(),
        namespace: Some(names::NAMESPACE.into()),
    }]);
    let mut manifests = vec![
        json!(ServiceAccount { metadata: own.clone(), ..Default::default() }),
        json!(ClusterRole { metadata: cluster.clone(), rules: Some(cluster_rules), aggregation_rule: None }),
        json!(ClusterRoleBinding {
            metadata: cluster,
            role_ref: role_ref(ClusterRole::KIND),
            subjects: subjects.clone()
        }),
    ];
    if !own_rules.is_empty() {
        manifests.push(json!(Role { metadata: own.clone(), rules: Some(own_rules) }));
        manifests.push(json!(RoleBinding { metadata: own, role_ref: role_ref(Role::KIND), subjects }));
    }
    manifests
}

pub(super) fn host_volume(name: &str, path: &str, kind: &str) -> Volume {
    let source = HostPathVolumeSource { path: path.into(), type_: Some(kind.into()) };
    Volume { name: name.into(), host_path: Some(source), ..Default::default() }
}

pub(super) fn volume_mount(name: &str, path: &str) -> VolumeMount {
    VolumeMount { name: name.into(), mount_path: path.into(), ..Default::default() }
}

/// Requests by resource name, and no limits.
pub(crate) fn requests(amounts: &[(&str, &str)]) -> ResourceRequirements {
    let amounts = amounts.iter().map(|&(name, amount)| (name.into(), Quantity(amount.into())));
    ResourceRequirements { requests: Some(amounts.collect()), ..Default::default() }
}

/// These capabilities and no others.
pub(super) fn only_capabilities(added: &[&str]) -> Capabilities {
    Capabilities { drop: Some(strings(&["ALL"])), add: (!added.is_empty()).then(|| strings(added)) }
}

pub(super) fn default_seccomp() -> SeccompProfile {
    SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None }
}

/// Root, with only these capabilities.
pub(crate) fn root_context(capabilities: &[&str]) -> SecurityContext {
    SecurityContext {
        run_as_user: Some(0),
        capabilities: Some(only_capabilities(capabilities)),
        seccomp_profile: Some(default_seccomp()),
        // The default SELinux type may not write to the host's directories.
        se_linux_options: Some(SELinuxOptions { type_: Some("spc_t".into()), ..Default::default() }),
        ..Default::default()
    }
}

/// A variable with a fixed value.
pub(crate) fn literal_env(name: &str, value: &str) -> EnvVar {
    EnvVar { name: name.into(), value: Some(value.into()), value_from: None }
}

/// A variable that holds a field of the pod.
pub fn field_env(name: &str, path: &str) -> EnvVar {
    let field = ObjectFieldSelector { field_path: path.into(), api_version: None };
    let source = EnvVarSource { field_ref: Some(field), ..Default::default() };
    EnvVar { name: name.into(), value: None, value_from: Some(source) }
}

/// Points a container at the API server's own address, where the chart gives one.
pub fn api_env(template: &Template) -> Vec<EnvVar> {
    let parts = [("HOST", &template.install.api_host), ("PORT", &template.install.api_port)];
    let given = parts.into_iter().filter(|(_, value)| !value.is_empty());
    given.map(|(part, value)| literal_env(&format!("KUBERNETES_SERVICE_{part}"), value)).collect()
}

/// A container that runs podnet's own image.
pub(super) fn podnet_container(template: &Template, name: &str, command: &[&str]) -> Container {
    Container {
        name: name.into(),
        image: Some(image(template).into()),
        image_pull_policy: Some(pull_policy(template).into()),
        command: Some(strings(command)),
        ..Default::default()
    }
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
pub fn pull_secrets(template: &Template, adopted: &[String]) -> Vec<LocalObjectReference> {
    let asked = template.pull_secrets.iter().map(|secret| &secret.name);
    let secrets: BTreeSet<&String> = asked.chain(&template.install.pull_secrets).chain(adopted).collect();
    secrets.into_iter().map(|name| LocalObjectReference { name: name.clone() }).collect()
}
