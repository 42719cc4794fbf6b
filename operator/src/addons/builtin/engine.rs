//! The RBAC and DaemonSet of the policy engine, kube-network-policies.

use ipnet::IpNet;
use k8s_openapi::api::apps::v1::{DaemonSetUpdateStrategy, RollingUpdateDaemonSet};
use k8s_openapi::api::core::v1::{Container, ExecAction, PodSpec, Probe, SecurityContext};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use podnet_crds::{AddonType, DatapathChange, NetworkConfigSpec};
use serde_json::{Value, json};

use super::BuiltinAddon;
use crate::addons::Manifests;
use crate::manifests::{
    Cleaner, Mode, addon_workload, append, host_paths, podnet_command, policy_rule, pull_secrets, rbac, requests,
    resizer_workload, root_context, strings, supervised, volumes,
};
use crate::model::{Carried, Migration, Template, Workload};
use crate::names;

impl Manifests for BuiltinAddon {
    fn begin(&self, spec: &NetworkConfigSpec, template: &mut Template) {
        template.engine = (spec.addon.network_policy() == Some(true)).then(|| spec.addon.policy_image().into());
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

/// podnet's own rules choose the packets that the engine judges. Its own would cut the connections from before it started,
/// and those of the node's unprivileged processes. It queues only the pods of the node that it is told, so that is none.
const ARGS: [&str; 6] = [
    "--hostname-override=no_node",
    // What it cannot judge then goes on without its label, to the standby.
    "--fail-open=true",
    "--strict-mode=false",
    "--netfilter-bug-1766-fix=false",
    // NRI would give it power over every container, and most runtimes have that turned off.
    "--disable-nri=true",
    "--metrics-bind-address=127.0.0.1:0",
];

/// A pod that is deleted goes on judging until its successor does, and at most for this long.
const GRACE_SECONDS: i64 = 120;

/// It passes once the engine reads its queue, or at once on a node whose agent has asked for none.
fn startup_probe() -> Probe {
    Probe {
        exec: Some(ExecAction { command: Some(podnet_command(&["started"])) }),
        period_seconds: Some(3),
        timeout_seconds: Some(10),
        failure_threshold: Some(i32::MAX),
        ..Default::default()
    }
}

/// On a busy node, `cpu` bounds how many new connections it can judge.
fn container(name: &str, image: &str, cpu: &str) -> Container {
    Container {
        name: name.into(),
        image: Some(image.into()),
        args: Some(strings(&ARGS)),
        resources: Some(requests(&[("cpu", cpu), ("memory", "48Mi")])),
        security_context: Some(SecurityContext {
            allow_privilege_escalation: Some(false),
            ..root_context(&["NET_ADMIN"])
        }),
        ..Default::default()
    }
}

/// A pod has two engines, so that one answers while the other starts again.
pub fn workload(template: &Template, image: &str) -> Workload {
    let paths = host_paths(AddonType::Builtin, &[]);
    // A probe takes its CPU time from its container. On a busy node that would hold up the first engine's verdicts.
    let standby = Container { startup_probe: Some(startup_probe()), ..container("engine-b", image, "25m") };
    let engines = [container("engine-a", image, "100m"), standby];
    let containers =
        engines.map(|engine| supervised(template, AddonType::Builtin, Mode::Follow, &paths, json!(engine))).into();
    let pod = PodSpec {
        service_account_name: Some(names::POLICY.into()),
        termination_grace_period_seconds: Some(GRACE_SECONDS),
        image_pull_secrets: Some(pull_secrets(template, &[])),
        volumes: Some(volumes(&paths)),
        ..Default::default()
    };
    let label = (names::NAME_LABEL, names::POLICY);
    let mut workload =
        addon_workload(template, AddonType::Builtin, label, pod, containers, &Carried::default(), rights());
    if let Some(set) = workload.manifests.last_mut() {
        let pace = RollingUpdateDaemonSet {
            max_surge: Some(IntOrString::String("5%".into())),
            max_unavailable: Some(IntOrString::Int(0)),
        };
        set["spec"]["updateStrategy"] =
            json!(DaemonSetUpdateStrategy { type_: Some("RollingUpdate".into()), rolling_update: Some(pace) });
    }
    Workload { surges: true, ..workload }
}

/// The agent shares them, to see which of its pods are isolated. So it can read pods only where an engine runs.
fn rights() -> Vec<Value> {
    let rules = vec![
        policy_rule("", &["namespaces", "pods"], &["list", "watch"]),
        policy_rule("networking.k8s.io", &["networkpolicies"], &["list", "watch"]),
    ];
    let mut rights = rbac(names::POLICY, rules, Vec::new());
    for binding in rights.iter_mut().filter(|it| it["kind"] == "ClusterRoleBinding") {
        append(
            &mut binding["subjects"],
            &[json!({"kind": "ServiceAccount", "name": names::AGENT, "namespace": names::NAMESPACE})],
        );
    }
    rights
}
