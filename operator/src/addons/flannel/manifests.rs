//! Flannel's RBAC and DaemonSet.

use ipnet::IpNet;
use k8s_openapi::api::core::v1::{Capabilities, Container, PodSpec, SecurityContext};
use podnet_crds::{AddonType, NetworkConfigSpec};
use serde_json::{Value, json};

use super::FlannelAddon;
use super::settings::{HAS_POLICY, HEALTH_PORT, LEASE_DIR, NAME, with};
use crate::addons::Manifests;
use crate::manifests::{
    AddonDir, CNI_CACHE_DIR, Cleaner, HostPath, Mode, addon_workload, append, field_env, host_paths, literal_env,
    policy_rule, pull_policy, pull_secrets, rbac, shared_mount, strings, supervised, volumes,
};
use crate::model::{BIN_DIR, CONF_DIR, FlannelSettings, Layout, Template, Workload};
use crate::names;

impl Manifests for FlannelAddon {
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
    let file = |name: &str, content: &Value| literal_env(name, &content.to_string().replace('$', "$$"));
    let mut env = vec![
        field_env("NODE_NAME", "spec.nodeName"),
        file("NET_CONF", &settings.net_conf),
        file("CNI_CONF", &settings.cni_conf),
    ];
    if settings.policy.is_some() {
        env.push(literal_env(HAS_POLICY, "1"));
    }
    let health = ["--healthz-ip=127.0.0.1".to_owned(), format!("--healthz-port={HEALTH_PORT}")];
    let capabilities = Capabilities { add: Some(strings(&["NET_ADMIN", "NET_RAW"])), drop: None };
    let mut container = json!(Container {
        name: name.into(),
        image: Some(settings.image.clone()),
        args: Some(settings.args.iter().cloned().chain(health).collect()),
        env: Some(env),
        security_context: Some(SecurityContext { capabilities: Some(capabilities), ..Default::default() }),
        ..Default::default()
    });
    // These may be an adopted install's.
    append(&mut container["env"], &settings.env);
    container["resources"] = settings.resources.clone();
    supervised(template, AddonType::Flannel, mode, &paths(&template.layout), container)
}

/// Flannel's RBAC and DaemonSet. Each node's ranges come from its agent.
pub fn workload(template: &Template, settings: &FlannelSettings) -> Workload {
    let policy = settings.policy.clone().filter(Value::is_object).map(|mut own| {
        own["name"] = "kube-network-policies".into();
        supervised(template, AddonType::Flannel, Mode::Follow, &host_paths(AddonType::Flannel, &[]), own)
    });
    let mut containers = vec![container(template, settings, "flannel", Mode::Lead)];
    containers.extend(policy);
    let plugin = Container {
        name: "plugin".into(),
        image: Some(settings.plugin_image.clone()),
        image_pull_policy: Some(pull_policy(template).into()),
        command: Some(strings(&["cp", "/flannel", "/pod/flannel"])),
        volume_mounts: Some(vec![shared_mount()]),
        ..Default::default()
    };
    let pod = PodSpec {
        service_account_name: Some(NAME.into()),
        termination_grace_period_seconds: Some(2),
        image_pull_secrets: Some(pull_secrets(template, &settings.pull_secrets)),
        init_containers: Some(vec![plugin]),
        volumes: Some(volumes(&paths(&template.layout))),
        ..Default::default()
    };
    let mut rules =
        vec![policy_rule("", &["nodes"], &["get", "list", "watch"]), policy_rule("", &["nodes/status"], &["patch"])];
    if settings.policy.is_some() {
        let admin_policies = ["adminnetworkpolicies", "baselineadminnetworkpolicies", "clusternetworkpolicies"];
        rules.extend([
            policy_rule("", &["namespaces", "pods"], &["list", "watch"]),
            policy_rule("networking.k8s.io", &["networkpolicies"], &["list", "watch"]),
            policy_rule("policy.networking.k8s.io", &admin_policies, &["list", "watch"]),
        ]);
    }
    let (label, rights) = ((names::NAME_LABEL, NAME), rbac(NAME, rules, Vec::new()));
    let mut workload = addon_workload(template, AddonType::Flannel, label, pod, containers, &settings.carried, rights);
    workload.note_settings(&json!(settings));
    workload
}
