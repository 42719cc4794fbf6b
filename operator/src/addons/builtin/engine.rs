//! The RBAC and DaemonSet of the policy engine, which is kube-router with only its firewall turned on.

use ipnet::IpNet;
use k8s_openapi::api::core::v1::{Container, PodSpec, SecurityContext};
use podnet_crds::{AddonType, DatapathChange, NetworkConfigSpec};
use serde_json::json;

use super::BuiltinAddon;
use crate::addons::Manifests;
use crate::manifests::{
    Cleaner, Mode, addon_workload, field_env, host_paths, policy_rule, pull_secrets, rbac, requests, resizer_workload,
    root_context, strings, supervised, volumes,
};
use crate::model::{Carried, Migration, Template, Workload};
use crate::names;

/// The port on 127.0.0.1 where the engine tells the agent how it is.
pub const HEALTH_PORT: u16 = 9741;

impl Manifests for BuiltinAddon {
    fn begin(&self, spec: &NetworkConfigSpec, template: &mut Template) {
        template.engine = spec.addon.policy_engine().map(String::from);
    }

    fn workload(&self, template: &Template, _: &[IpNet]) -> Option<Workload> {
        Some(workload(template, template.engine.as_ref()?))
    }

    fn helper(&self, template: &Template, migration: &Migration) -> Option<Workload> {
        migration.datapath.filter(DatapathChange::resizes).map(|_| resizer_workload(template))
    }

    /// The agent itself removes the engine's rules, so that a node that was away is cleaned too.
    fn cleaner(&self, _: &Template) -> Option<Cleaner> {
        None
    }
}

/// There is no readiness probe, since the engine idles until the agent starts it. The agent judges it.
pub fn workload(template: &Template, image: &str) -> Workload {
    let args = [
        "--run-firewall=true",
        "--run-router=false",
        "--run-service-proxy=false",
        "--enable-cni=false",
        "--hostname-override=$(NODE_NAME)",
        "--health-addr=127.0.0.1",
        &format!("--health-port={HEALTH_PORT}"),
        // It also puts back what a firewall's reload has removed.
        "--iptables-sync-period=1m",
    ];
    let container = Container {
        name: "kube-router".into(),
        image: Some(image.into()),
        args: Some(strings(&args)),
        env: Some(vec![field_env("NODE_NAME", "spec.nodeName")]),
        resources: Some(requests(&[("cpu", "20m"), ("memory", "64Mi")])),
        // Its image chooses between iptables' backends by replacing its own links, so its files stay writable.
        security_context: Some(SecurityContext {
            allow_privilege_escalation: Some(false),
            ..root_context(&["NET_ADMIN", "NET_RAW"])
        }),
        ..Default::default()
    };
    let paths = host_paths(AddonType::Builtin, &[]);
    let containers = vec![supervised(template, AddonType::Builtin, Mode::Follow, &paths, json!(container))];
    let pod = PodSpec {
        service_account_name: Some(names::POLICY.into()),
        termination_grace_period_seconds: Some(5),
        image_pull_secrets: Some(pull_secrets(template, &[])),
        volumes: Some(volumes(&paths)),
        ..Default::default()
    };
    let rules = vec![
        policy_rule("", &["namespaces", "nodes", "pods", "services"], &["list", "watch"]),
        policy_rule("discovery.k8s.io", &["endpointslices"], &["list", "watch"]),
        policy_rule("networking.k8s.io", &["networkpolicies"], &["list", "watch"]),
        policy_rule("", &["nodes"], &["get"]),
    ];
    let (label, rights) = ((names::NAME_LABEL, names::POLICY), rbac(names::POLICY, rules, Vec::new()));
    addon_workload(template, AddonType::Builtin, label, pod, containers, &Carried::default(), rights)
}
