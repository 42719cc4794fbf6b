//! Weave's RBAC and DaemonSet.

use ipnet::IpNet;
use podnet_crds::{NetworkConfigSpec, cidr};
use serde_json::{Value, json};

use super::settings::{NAME, with};
use crate::addons::Manifests;
use crate::manifests::{
    SCRIPT_VERSION, STATE_DIR, add_first_step, api_env, daemon_set, field_env, labels, place, pull_policy,
    pull_secrets, rbac, shell,
};
use crate::model::{BIN_DIR, CONF_DIR, Items, Layout, Template, WeaveSettings, Workload, digest};
use crate::names;

/// The ServiceAccount and its roles.
const ACCOUNT: &str = "podnet-weave";

/// What podnet runs of it.
pub struct Pods;

impl Manifests for Pods {
    fn begin(&self, spec: &NetworkConfigSpec, template: &mut Template) {
        template.weave = Some(with(WeaveSettings::default(), spec));
    }

    fn workload(&self, template: &Template, ranges: &[IpNet]) -> Option<Workload> {
        Some(workload(template, template.weave.as_ref()?, ranges))
    }

    fn add_cleanup(&self, template: &Template, pod: &mut Value) {
        let Some(settings) = &template.weave else { return };
        add_first_step(
            pod,
            container(template, settings, "clean-weave", "clean", Vec::new()),
            pod_volumes(&template.layout),
        );
    }
}

/// Each volume: its name, the host's path, the container's path, and its type.
fn volumes(layout: &Layout) -> [(&'static str, String, String, &'static str); 8] {
    let same = |name, path: &str, kind| (name, path.to_owned(), format!("/host{path}"), kind);
    [
        ("orders", format!("{STATE_DIR}/weave"), "/podnet".into(), "DirectoryOrCreate"),
        ("xtables-lock", "/run/xtables.lock".into(), "/run/xtables.lock".into(), "FileOrCreate"),
        ("database", "/var/lib/weave".into(), "/weavedb".into(), "DirectoryOrCreate"),
        ("modules", "/lib/modules".into(), "/lib/modules".into(), ""),
        ("weave-cni-bin", layout.bin_dir.clone(), format!("/host{BIN_DIR}"), "DirectoryOrCreate"),
        ("weave-cni-conf", layout.conf_dir.clone(), format!("/host{CONF_DIR}"), "DirectoryOrCreate"),
        same("machine-id", "/etc/machine-id", ""),
        same("dbus", "/var/lib/dbus", ""),
    ]
}

fn container(template: &Template, settings: &WeaveSettings, name: &str, mode: &str, mut env: Vec<Value>) -> Value {
    let kept = settings.kept.get(name).unwrap_or(&Value::Null);
    env.push(field_env("HOSTNAME", "spec.nodeName"));
    env.extend(kept["env"].items().cloned());
    let api = api_env(template).into_iter().filter(|ours| env.iter().all(|theirs| theirs["name"] != ours["name"]));
    let env = [api.collect(), env].concat();
    let mount = |(name, _, path, kind): (&str, String, String, &str)| json!({"name": name, "mountPath": path, "readOnly": kind.is_empty()});
    json!({
        "name": name,
        "image": if mode == "policy" { &settings.policy_image } else { &settings.image },
        "imagePullPolicy": pull_policy(template),
        "command": shell(include_str!("weave-start.sh"), mode),
        "env": env,
        "resources": if kept["resources"].is_object() { kept["resources"].clone() } else { json!({"requests": {"cpu": "50m"}}) },
        "securityContext": {"privileged": true},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": volumes(&template.layout).into_iter().take(if mode == "policy" { 2 } else { usize::MAX }).map(mount).chain([json!({"name": "pod", "mountPath": "/pod"})]).collect::<Value>(),
    })
}

fn pod_volumes(layout: &Layout) -> Vec<Value> {
    let on_host =
        volumes(layout).map(|(name, path, _, kind)| json!({"name": name, "hostPath": {"path": path, "type": kind}}));
    on_host.into_iter().chain([json!({"name": "pod", "emptyDir": {}})]).collect()
}

fn pod_spec(template: &Template, settings: &WeaveSettings) -> Value {
    let literal = |name: &str, value: String| json!({"name": name, "value": value});
    let mut env = vec![
        literal("CHECKPOINT_DISABLE", "1".into()),
        literal("EXPECT_NPC", u8::from(settings.network_policy).to_string()),
    ];
    env.extend(settings.mtu.map(|mtu| literal("WEAVE_MTU", mtu.to_string())));
    env.extend((!settings.fast_datapath).then(|| literal("WEAVE_NO_FASTDP", "1".into())));
    env.extend(
        settings
            .password_secret
            .iter()
            .map(|key| json!({"name": "WEAVE_PASSWORD", "valueFrom": {"secretKeyRef": key}})),
    );
    let mut containers = vec![container(template, settings, "weave", "router", env)];
    containers
        .extend(settings.network_policy.then(|| container(template, settings, "weave-npc", "policy", Vec::new())));
    // There is no readiness probe: Weave's /status answers before it can give out an address. The agent judges that.
    json!({
        "serviceAccountName": ACCOUNT,
        "priorityClassName": "system-node-critical",
        "hostNetwork": true,
        "enableServiceLinks": false,
        // The launch script runs as process 1 and ignores SIGTERM.
        "terminationGracePeriodSeconds": 1,
        "imagePullSecrets": pull_secrets(template, &settings.pull_secrets),
        "containers": containers,
        "volumes": pod_volumes(&template.layout),
    })
}

/// Weave's RBAC and DaemonSet. `range` is only for whoever reads the manifest: each node's comes from its agent.
pub fn workload(template: &Template, settings: &WeaveSettings, range: &[IpNet]) -> Workload {
    let mut pod = pod_spec(template, settings);
    let revision = digest(pod.to_string(), 10);
    place(template, &mut pod);
    if let Some(env) = pod["containers"][0]["env"].as_array_mut() {
        env.push(json!({"name": "IPALLOC_RANGE", "value": cidr::join(range)}));
    }
    let mut pod_labels = labels(NAME);
    (pod_labels["name"], pod_labels[names::REVISION_LABEL]) = (NAME.into(), revision.clone().into());
    let read = ["get", "list", "watch"];
    let mut manifests = rbac(
        ACCOUNT,
        json!([
            {"apiGroups": [""], "resources": ["namespaces", "nodes", "pods"], "verbs": read},
            {"apiGroups": ["networking.k8s.io"], "resources": ["networkpolicies"], "verbs": read},
            {"apiGroups": [""], "resources": ["nodes/status"], "verbs": ["patch"]},
        ]),
        // Weave keeps its list of peers in this ConfigMap, which podnet never writes or deletes.
        json!([
            {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create"]},
            {"apiGroups": [""], "resources": ["configmaps"], "resourceNames": [NAME], "verbs": ["get", "update"]},
        ]),
    );
    let mut daemon_set = daemon_set(NAME, json!({"name": NAME}), pod_labels, pod);
    daemon_set["metadata"]["annotations"] = json!({names::SCRIPT_ANNOTATION: SCRIPT_VERSION});
    manifests.push(daemon_set);
    Workload { name: NAME, label: "name", revision, manifests }
}
