//! Weave's RBAC and DaemonSet.

use ipnet::IpNet;
use k8s_openapi::api::core::v1::{Container, EnvVar, EnvVarSource, PodSpec, SecretKeySelector, SecurityContext};
use k8s_openapi::api::rbac::v1::PolicyRule;
use podnet_crds::{AddonType, NetworkConfigSpec, SecretKey, cidr};
use serde_json::{Value, json};

use super::WeaveAddon;
use super::settings::{NAME, with};
use crate::addons::Manifests;
use crate::manifests::{
    Cleaner, HostPath, Mode, addon_workload, append, field_env, host_paths, literal_env, policy_rule, pull_secrets,
    rbac, requests, supervised, volumes,
};
use crate::model::{Items, Layout, Template, WeaveSettings, Workload};

/// The ServiceAccount and its roles.
const ACCOUNT: &str = "podnet-weave";

impl Manifests for WeaveAddon {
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

fn container(template: &Template, settings: &WeaveSettings, mode: Mode, mut env: Vec<EnvVar>) -> Value {
    let (name, image, paths) = match mode {
        Mode::Lead => ("weave", &settings.image, paths(&template.layout)),
        Mode::Follow => ("weave-npc", &settings.policy_image, host_paths(AddonType::Weave, &[])),
        Mode::Clean => ("clean-weave", &settings.image, paths(&template.layout)),
    };
    env.push(field_env("HOSTNAME", "spec.nodeName"));
    let mut container = json!(Container {
        name: name.into(),
        image: Some(image.clone()),
        env: Some(env),
        resources: Some(requests(&[("cpu", "50m")])),
        security_context: Some(SecurityContext { privileged: Some(true), ..Default::default() }),
        ..Default::default()
    });
    let kept = settings.kept.get(name).unwrap_or(&Value::Null);
    append(&mut container["env"], kept["env"].items().as_slice());
    if kept["resources"].is_object() {
        container["resources"] = kept["resources"].clone();
    }
    supervised(template, AddonType::Weave, mode, &paths, container)
}

fn password_env(secret: &SecretKey) -> EnvVar {
    let key = SecretKeySelector { name: secret.name.clone(), key: secret.key.clone(), optional: None };
    let source = EnvVarSource { secret_key_ref: Some(key), ..Default::default() };
    EnvVar { name: "WEAVE_PASSWORD".into(), value: None, value_from: Some(source) }
}

/// Weave's RBAC and DaemonSet. `range` is only for whoever reads the manifest: each node's comes from its agent.
pub fn workload(template: &Template, settings: &WeaveSettings, range: &[IpNet]) -> Workload {
    let literal = |name: &str, value: u32| literal_env(name, &value.to_string());
    let mut env = vec![literal("CHECKPOINT_DISABLE", 1), literal("EXPECT_NPC", settings.network_policy.into())];
    env.extend(settings.mtu.map(|mtu| literal("WEAVE_MTU", mtu)));
    env.extend((!settings.fast_datapath).then(|| literal("WEAVE_NO_FASTDP", 1)));
    env.extend(settings.password_secret.iter().map(password_env));
    let mut containers = vec![container(template, settings, Mode::Lead, env)];
    containers.extend(settings.network_policy.then(|| container(template, settings, Mode::Follow, Vec::new())));
    // There is no readiness probe: Weave's /status answers before it can give out an address. The agent judges that.
    let pod = PodSpec {
        service_account_name: Some(ACCOUNT.into()),
        // The launch script runs as process 1 and ignores SIGTERM.
        termination_grace_period_seconds: Some(1),
        image_pull_secrets: Some(pull_secrets(template, &settings.pull_secrets)),
        volumes: Some(volumes(&paths(&template.layout))),
        ..Default::default()
    };
    let in_cluster = vec![
        policy_rule("", &["namespaces", "nodes", "pods"], &["get", "list", "watch"]),
        policy_rule("networking.k8s.io", &["networkpolicies"], &["get", "list", "watch"]),
        policy_rule("", &["nodes/status"], &["patch"]),
    ];
    // Weave keeps its list of peers in this ConfigMap, which podnet never writes.
    let own = vec![
        policy_rule("", &["configmaps"], &["create"]),
        PolicyRule { resource_names: Some(vec![NAME.into()]), ..policy_rule("", &["configmaps"], &["get", "update"]) },
    ];
    let rights = rbac(ACCOUNT, in_cluster, own);
    let mut workload =
        addon_workload(template, AddonType::Weave, ("name", NAME), pod, containers, &settings.carried, rights);
    if !settings.carried.is_empty() {
        workload.note_settings(&json!(settings));
    }
    let env = workload.pod_template().and_then(|pod| pod["spec"]["containers"][0]["env"].as_array_mut());
    env.into_iter().for_each(|env| env.push(json!(literal_env("IPALLOC_RANGE", &cidr::join(range)))));
    workload
}
