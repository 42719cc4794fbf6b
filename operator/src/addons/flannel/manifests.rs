//! Flannel's RBAC and DaemonSet.

use ipnet::IpNet;
use podnet_crds::NetworkConfigSpec;
use serde_json::{Value, json};

use super::settings::{HEALTH_PORT, LEASE_DIR, NAME, with};
use crate::addons::Manifests;
use crate::manifests::{
    AddonDir, SCRIPT_VERSION, STATE_DIR, add_first_step, api_env, daemon_set, field_env, labels, place, pull_policy,
    pull_secrets, rbac, shell,
};
use crate::model::{BIN_DIR, CONF_DIR, FlannelSettings, Layout, Template, Workload, digest};
use crate::names;

/// What podnet runs of it.
pub struct Pods;

impl Manifests for Pods {
    fn begin(&self, spec: &NetworkConfigSpec, template: &mut Template) {
        template.flannel = Some(with(FlannelSettings::default(), spec));
    }

    fn workload(&self, template: &Template, _: &[IpNet]) -> Option<Workload> {
        Some(workload(template, template.flannel.as_ref()?))
    }

    fn add_cleanup(&self, template: &Template, pod: &mut Value) {
        let Some(settings) = &template.flannel else { return };
        add_first_step(pod, container(template, settings, "clean-flannel", "clean"), pod_volumes(&template.layout));
    }

    fn agent_dir(&self, template: &Template) -> Option<AddonDir> {
        template.flannel.as_ref().map(|_| ("flannel-lease", LEASE_DIR))
    }
}

/// Each volume: its name, the host's path and the container's.
fn directories(layout: &Layout) -> [(&'static str, String, &'static str); 6] {
    let same = |name, path: &'static str| (name, path.to_owned(), path);
    [
        ("orders", format!("{STATE_DIR}/flannel"), "/podnet"),
        ("flannel-cni-bin", layout.bin_dir.clone(), BIN_DIR),
        ("flannel-cni-conf", layout.conf_dir.clone(), CONF_DIR),
        same("flannel-run", LEASE_DIR),
        same("leases", "/var/lib/cni"),
        same("xtables-lock", "/run/xtables.lock"),
    ]
}

fn pod_volumes(layout: &Layout) -> Vec<Value> {
    let kind = |name| if name == "xtables-lock" { "FileOrCreate" } else { "DirectoryOrCreate" };
    let on_host = directories(layout)
        .map(|(name, path, _)| json!({"name": name, "hostPath": {"path": path, "type": kind(name)}}));
    on_host.into_iter().chain([json!({"name": "pod", "emptyDir": {}})]).collect()
}

fn container(template: &Template, settings: &FlannelSettings, name: &str, mode: &str) -> Value {
    let literal = |name: &str, value: &Value| json!({"name": name, "value": value.to_string().replace('$', "$$")});
    let own = [
        field_env("NODE_NAME", "spec.nodeName"),
        literal("NET_CONF", &settings.net_conf),
        literal("CNI_CONF", &settings.cni_conf),
    ];
    let api =
        api_env(template).into_iter().filter(|ours| settings.env.iter().all(|theirs| theirs["name"] != ours["name"]));
    let mounts = directories(&template.layout).map(|(name, _, path)| json!({"name": name, "mountPath": path}));
    let health = ["--healthz-ip=127.0.0.1".to_owned(), format!("--healthz-port={HEALTH_PORT}")];
    json!({
        "name": name,
        "image": settings.image,
        "imagePullPolicy": pull_policy(template),
        "command": shell(include_str!("flannel-start.sh"), mode),
        "args": settings.args.iter().chain(&health).collect::<Vec<_>>(),
        "env": own.into_iter().chain(api).chain(settings.env.clone()).collect::<Value>(),
        "resources": settings.resources,
        "securityContext": {"capabilities": {"add": ["NET_ADMIN", "NET_RAW"]}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": mounts.into_iter().chain([json!({"name": "pod", "mountPath": "/pod"})]).collect::<Value>(),
    })
}

/// Flannel's RBAC and DaemonSet. Each node's ranges come from its agent.
pub fn workload(template: &Template, settings: &FlannelSettings) -> Workload {
    let mut pod = json!({
        "serviceAccountName": NAME,
        "priorityClassName": "system-node-critical",
        "hostNetwork": true,
        "enableServiceLinks": false,
        "terminationGracePeriodSeconds": 2,
        "imagePullSecrets": pull_secrets(template, &settings.pull_secrets),
        "initContainers": [{
            "name": "plugin",
            "image": settings.plugin_image,
            "imagePullPolicy": pull_policy(template),
            "command": ["cp", "/flannel", "/pod/flannel"],
            "volumeMounts": [{"name": "pod", "mountPath": "/pod"}],
        }],
        "containers": [container(template, settings, "flannel", "run")],
        "volumes": pod_volumes(&template.layout),
    });
    let revision = digest(pod.to_string(), 10);
    place(template, &mut pod);
    let mut pod_labels = labels(NAME);
    pod_labels[names::REVISION_LABEL] = revision.clone().into();
    let mut daemon_set = daemon_set(NAME, json!({names::NAME_LABEL: NAME}), pod_labels, pod);
    daemon_set["metadata"]["annotations"] =
        json!({names::SETTINGS_ANNOTATION: json!(settings).to_string(), names::SCRIPT_ANNOTATION: SCRIPT_VERSION});
    let rules = json!([
        {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get", "list", "watch"]},
        {"apiGroups": [""], "resources": ["nodes/status"], "verbs": ["patch"]},
    ]);
    Workload {
        name: NAME,
        label: names::NAME_LABEL,
        revision,
        manifests: [rbac(NAME, rules, Value::Null), vec![daemon_set]].concat(),
    }
}
