//! Flannel's RBAC and DaemonSet.

use super::Flannel;
use super::settings::{HAS_POLICY, HEALTH_PORT, LEASE_DIR, NAME, with};
use crate::addons::Manifests;
use crate::manifests::{
    AddonDir, CNI_CACHE_DIR, Cleaner, HostPath, Mode, addon_workload, field_env, host_paths, pull_policy, pull_secrets,
    rbac, supervised, volumes,
};
use crate::prelude::*;

impl Manifests for Flannel {
    fn begin(&self, spec: &NetworkConfigSpec, template: &mut Template) {
        template.flannel = Some(with(FlannelSettings::default(), spec));
    }

    fn workload(&self, template: &Template, _: &[IpNet]) -> Option<Workload> {
        Some(workload(template, template.flannel.as_ref()?))
    }

    fn cleaner(&self, template: &Template) -> Option<Cleaner> {
        Some((container(template, template.flannel.as_ref()?, "clean-flannel", Mode::Clean), paths(&template.layout)))
    }

    fn agent_dir(&self, template: &Template) -> Option<AddonDir> {
        template.flannel.as_ref().map(|_| ("flannel-lease", LEASE_DIR))
    }
}

fn paths(layout: &Layout) -> Vec<HostPath> {
    let cni = [("flannel-cni-bin", &*layout.bin_dir, BIN_DIR), ("flannel-cni-conf", &layout.conf_dir, CONF_DIR)];
    let leases = [("flannel-run", LEASE_DIR, LEASE_DIR), ("leases", CNI_CACHE_DIR, CNI_CACHE_DIR)];
    host_paths(AddonType::Flannel, &[cni, leases].concat())
}

fn container(template: &Template, settings: &FlannelSettings, name: &str, mode: Mode) -> Value {
    // Kubernetes would expand `$(...)` in a value.
    let literal = |(name, value): (&str, &Value)| json!({"name": name, "value": value.to_string().replace('$', "$$")});
    let files = [("NET_CONF", &settings.net_conf), ("CNI_CONF", &settings.cni_conf)].map(literal);
    let health = ["--healthz-ip=127.0.0.1".to_owned(), format!("--healthz-port={HEALTH_PORT}")];
    let policy = Vec::from_iter(settings.policy.iter().map(|_| json!({"name": HAS_POLICY, "value": "1"})));
    let container = json!({
        "name": name,
        "image": settings.image,
        "args": settings.args.iter().chain(&health).collect::<Vec<_>>(),
        "env": ([&[field_env("NODE_NAME", "spec.nodeName")][..], &files, &policy, &settings.env].concat()),
        "resources": settings.resources,
        "securityContext": {"capabilities": {"add": ["NET_ADMIN", "NET_RAW"]}},
    });
    supervised(template, AddonType::Flannel, mode, &paths(&template.layout), container)
}

/// Flannel's RBAC and DaemonSet. Each node's ranges come from its agent.
pub fn workload(template: &Template, settings: &FlannelSettings) -> Workload {
    let policy = settings.policy.clone().filter(Value::is_object).map(|mut own| {
        own["name"] = "kube-network-policies".into();
        supervised(template, AddonType::Flannel, Mode::Follow, &host_paths(AddonType::Flannel, &[]), own)
    });
    let pod = json!({
        "serviceAccountName": NAME,
        "terminationGracePeriodSeconds": 2,
        "imagePullSecrets": pull_secrets(template, &settings.pull_secrets),
        "initContainers": [{
            "name": "plugin",
            "image": settings.plugin_image,
            "imagePullPolicy": pull_policy(template),
            "command": ["cp", "/flannel", "/pod/flannel"],
            "volumeMounts": [{"name": "pod", "mountPath": "/pod"}],
        }],
        "containers": Vec::from_iter([container(template, settings, "flannel", Mode::Lead)].into_iter().chain(policy)),
        "volumes": volumes(&paths(&template.layout)),
    });
    let mut rules = vec![
        json!({"apiGroups": [""], "resources": ["nodes"], "verbs": ["get", "list", "watch"]}),
        json!({"apiGroups": [""], "resources": ["nodes/status"], "verbs": ["patch"]}),
    ];
    let read = [
        ("", ["namespaces", "pods"].as_slice()),
        ("networking.k8s.io", &["networkpolicies"]),
        (
            "policy.networking.k8s.io",
            &["adminnetworkpolicies", "baselineadminnetworkpolicies", "clusternetworkpolicies"],
        ),
    ];
    let rule = |(group, resources)| json!({"apiGroups": [group], "resources": resources, "verbs": ["list", "watch"]});
    rules.extend(read.into_iter().filter(|_| settings.policy.is_some()).map(rule));
    let rights = rbac(NAME, rules.into(), Value::Null);
    let mut workload =
        addon_workload(template, AddonType::Flannel, (names::NAME_LABEL, NAME), pod, &settings.carried, rights);
    workload.note_settings(&json!(settings));
    workload
}
