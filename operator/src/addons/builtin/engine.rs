//! The RBAC and DaemonSet of the policy engine, which is kube-router with only its firewall turned on.

use super::Builtin;
use crate::addons::Manifests;
use crate::manifests::{
    Cleaner, Mode, addon_workload, field_env, host_paths, pull_secrets, rbac, resizer_workload, supervised, volumes,
};
use crate::prelude::*;

/// The port on 127.0.0.1 where the engine tells the agent how it is.
pub const HEALTH_PORT: u16 = 9741;

impl Manifests for Builtin {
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
    let container = json!({
        "name": "kube-router",
        "image": image,
        "args": args,
        "env": [field_env("NODE_NAME", "spec.nodeName")],
        "resources": {"requests": {"cpu": "20m", "memory": "64Mi"}},
        // Its image chooses between iptables' backends by replacing its own links, so its files stay writable.
        "securityContext": {
            "runAsUser": 0,
            "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"], "add": ["NET_ADMIN", "NET_RAW"]},
            "seccompProfile": {"type": "RuntimeDefault"},
            "seLinuxOptions": {"type": "spc_t"},
        },
    });
    let paths = host_paths(AddonType::Builtin, &[]);
    let pod = json!({
        "serviceAccountName": names::POLICY,
        "terminationGracePeriodSeconds": 5,
        "imagePullSecrets": pull_secrets(template, &[]),
        "containers": [supervised(template, AddonType::Builtin, Mode::Follow, &paths, container)],
        "volumes": volumes(&paths),
    });
    let read =
        |group: &str, kinds: &[&str]| json!({"apiGroups": [group], "resources": kinds, "verbs": ["list", "watch"]});
    let rights = json!([
        read("", &["namespaces", "nodes", "pods", "services"]),
        read("discovery.k8s.io", &["endpointslices"]),
        read("networking.k8s.io", &["networkpolicies"]),
        {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]},
    ]);
    let (label, rights) = ((names::NAME_LABEL, names::POLICY), rbac(names::POLICY, rights, Value::Null));
    addon_workload(template, AddonType::Builtin, label, pod, &Carried::default(), rights)
}
