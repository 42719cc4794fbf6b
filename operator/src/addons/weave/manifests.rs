//! Weave's RBAC and DaemonSet.

use super::Weave;
use super::settings::{NAME, with};
use crate::addons::Manifests;
use crate::manifests::{
    Cleaner, HostPath, Mode, addon_workload, field_env, host_paths, pull_secrets, rbac, supervised, volumes,
};
use crate::prelude::*;

/// The ServiceAccount and its roles.
const ACCOUNT: &str = "podnet-weave";

impl Manifests for Weave {
    fn begin(&self, spec: &NetworkConfigSpec, template: &mut Template) {
        template.weave = Some(with(WeaveSettings::default(), spec));
    }

    fn workload(&self, template: &Template, ranges: &[IpNet]) -> Option<Workload> {
        Some(workload(template, template.weave.as_ref()?, ranges))
    }

    fn cleaner(&self, template: &Template) -> Option<Cleaner> {
        Some((container(template, template.weave.as_ref()?, Mode::Clean, Vec::new()), paths(&template.layout)))
    }
}

fn paths(layout: &Layout) -> Vec<HostPath> {
    let directories = [
        ("database", "/var/lib/weave", "/weavedb"),
        ("weave-cni-bin", &layout.bin_dir, "/host/opt/cni/bin"),
        ("weave-cni-conf", &layout.conf_dir, "/host/etc/cni/net.d"),
    ];
    let read = [
        ("modules", "", "/lib/modules"),
        ("machine-id", "/host", "/etc/machine-id"),
        ("dbus", "/host", "/var/lib/dbus"),
    ];
    let read = read.map(|(name, root, path)| (name, path.into(), format!("{root}{path}"), ""));
    [host_paths(AddonType::Weave, &directories), read.into()].concat()
}

fn container(template: &Template, settings: &WeaveSettings, mode: Mode, mut env: Vec<Value>) -> Value {
    let (name, image, paths) = match mode {
        Mode::Lead => ("weave", &settings.image, paths(&template.layout)),
        Mode::Follow => ("weave-npc", &settings.policy_image, host_paths(AddonType::Weave, &[])),
        Mode::Clean => ("clean-weave", &settings.image, paths(&template.layout)),
    };
    let kept = settings.kept.get(name).unwrap_or(&Value::Null);
    env.push(field_env("HOSTNAME", "spec.nodeName"));
    env.extend(kept["env"].items().cloned());
    let container = json!({
        "name": name,
        "image": image,
        "env": env,
        "resources": if kept["resources"].is_object() { kept["resources"].clone() } else { json!({"requests": {"cpu": "50m"}}) },
        "securityContext": {"privileged": true},
    });
    supervised(template, AddonType::Weave, mode, &paths, container)
}

/// Weave's RBAC and DaemonSet. `range` is only for whoever reads the manifest: each node's comes from its agent.
pub fn workload(template: &Template, settings: &WeaveSettings, range: &[IpNet]) -> Workload {
    let literal = |name: &str, value: u32| json!({"name": name, "value": value.to_string()});
    let secret = |key| json!({"name": "WEAVE_PASSWORD", "valueFrom": {"secretKeyRef": key}});
    let mut env = vec![literal("CHECKPOINT_DISABLE", 1), literal("EXPECT_NPC", settings.network_policy.into())];
    env.extend(settings.mtu.map(|mtu| literal("WEAVE_MTU", mtu)));
    env.extend((!settings.fast_datapath).then(|| literal("WEAVE_NO_FASTDP", 1)));
    env.extend(settings.password_secret.iter().map(secret));
    let mut containers = vec![container(template, settings, Mode::Lead, env)];
    containers.extend(settings.network_policy.then(|| container(template, settings, Mode::Follow, Vec::new())));
    // There is no readiness probe: Weave's /status answers before it can give out an address. The agent judges that.
    let pod = json!({
        "serviceAccountName": ACCOUNT,
        // The launch script runs as process 1 and ignores SIGTERM.
        "terminationGracePeriodSeconds": 1,
        "imagePullSecrets": pull_secrets(template, &settings.pull_secrets),
        "containers": containers,
        "volumes": volumes(&paths(&template.layout)),
    });
    let in_cluster = json!([
        {"apiGroups": [""], "resources": ["namespaces", "nodes", "pods"], "verbs": ["get", "list", "watch"]},
        {"apiGroups": ["networking.k8s.io"], "resources": ["networkpolicies"], "verbs": ["get", "list", "watch"]},
        {"apiGroups": [""], "resources": ["nodes/status"], "verbs": ["patch"]},
    ]);
    // Weave keeps its list of peers in this ConfigMap, which podnet never writes.
    let own = json!([
        {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create"]},
        {"apiGroups": [""], "resources": ["configmaps"], "resourceNames": [NAME], "verbs": ["get", "update"]},
    ]);
    let mut workload = addon_workload(
        template,
        AddonType::Weave,
        ("name", NAME),
        pod,
        &settings.carried,
        rbac(ACCOUNT, in_cluster, own),
    );
    if !settings.carried.is_empty() {
        workload.note_settings(&json!(settings));
    }
    let env = workload.pod_template().and_then(|pod| pod["spec"]["containers"][0]["env"].as_array_mut());
    env.into_iter().for_each(|env| env.push(json!({"name": "IPALLOC_RANGE", "value": cidr::join(range)})));
    workload
}
