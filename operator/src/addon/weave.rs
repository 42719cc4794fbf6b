//! Weave Net: its settings, its manifests, and reading an install that podnet did not make.

use std::collections::BTreeMap;

use ipnet::IpNet;
use podnet_crds::{Addon, SecretKey, cidr};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::builtin::STATE_DIR;
use super::{SCRIPT_VERSION, Workload, api_env, field_env, labels, place, pull_policy, pull_secrets, rbac};
use crate::model::layout::{BIN_DIR, CONF_DIR, Layout};
use crate::model::sealed::digest;
use crate::model::state::Template;
use crate::names;

/// The DaemonSet. It has the name and selector of the usual install, so that adopting one keeps its pods.
pub const NAME: &str = "weave-net";
/// The ServiceAccount and its roles.
const ACCOUNT: &str = "podnet-weave";
/// The port of Weave's API on 127.0.0.1.
pub const API_PORT: u16 = 6784;

/// How Weave runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Settings {
    pub image: String,
    pub policy_image: String,
    pub mtu: Option<u32>,
    pub password_secret: Option<SecretKey>,
    pub network_policy: bool,
    pub fast_datapath: bool,
    /// An adopted install's.
    pub pull_secrets: Vec<String>,
    /// What an adopted install had beyond the above, by container name: `env` and `resources`.
    pub kept: BTreeMap<String, Value>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            image: "docker.io/rajchaudhuri/weave-kube:2.9.0".into(),
            policy_image: "docker.io/rajchaudhuri/weave-npc:2.9.0".into(),
            mtu: None,
            password_secret: None,
            network_policy: true,
            fast_datapath: true,
            pull_secrets: Vec::new(),
            kept: BTreeMap::new(),
        }
    }
}

impl Settings {
    /// These settings, with what the spec sets.
    pub fn with(self, addon: &Addon) -> Self {
        let asked = addon.weave.clone().unwrap_or_default();
        Self {
            image: asked.image.unwrap_or(self.image),
            policy_image: asked.policy_image.unwrap_or(self.policy_image),
            mtu: addon.mtu.or(self.mtu),
            password_secret: asked.password_secret.or(self.password_secret),
            network_policy: asked.network_policy.unwrap_or(self.network_policy),
            fast_datapath: asked.fast_datapath.unwrap_or(self.fast_datapath),
            ..self
        }
    }

    /// A field that differs in `wanted` and that no rolling update can change: its name, its value, and why.
    pub fn fixed_change(&self, wanted: &Self) -> Option<(&'static str, Value, &'static str)> {
        let fields =
            |it: &Self| [json!(it.mtu), json!(it.fast_datapath), json!(it.password_secret), json!(it.network_policy)];
        let names = [
            ("mtu", "the bridge on each host keeps its MTU"),
            ("weave.fastDatapath", "Weave refuses to start on a bridge of the other type"),
            ("weave.passwordSecret", "peers with different passwords reject each other"),
            ("weave.networkPolicy", "the other setting's rules stay on each host"),
        ];
        let changed = fields(self).into_iter().zip(fields(wanted)).zip(names).find(|((old, new), _)| old != new);
        changed.map(|((old, _), (name, why))| (name, old, why))
    }
}

/// The range and settings of a running DaemonSet, from its pod spec, or why podnet cannot take it over.
pub fn installed(pod: &Value) -> Result<(IpNet, Settings), String> {
    let container = |name: &str| pod["containers"].as_array().into_iter().flatten().find(|found| found["name"] == name);
    let router = container("weave").ok_or("it has no container named weave")?;
    let is_podnets = router["command"][3] == "podnet-start";
    if !is_podnets && (router["args"].is_array() || router["command"].as_array().is_some_and(|words| words.len() > 1)) {
        return Err("its weave container has arguments: move them to EXTRA_ARGS".into());
    }
    let tag = router["image"].as_str().and_then(|image| image.rsplit_once(':')).map_or("", |(_, tag)| tag);
    let version: Vec<u32> = tag.split('.').map_while(|number| number.parse().ok()).collect();
    if version.len() > 1 && version < vec![2, 8] {
        return Err(format!("it is version {tag}: upgrade it to 2.8 or later"));
    }
    let is_other = |found: &&Value| found["name"] != "weave" && found["name"] != "weave-npc";
    if let Some(other) = pod["containers"].as_array().into_iter().flatten().find(is_other) {
        return Err(format!("podnet would drop its container {}: remove that", other["name"]));
    }
    let database = pod["volumes"].as_array().into_iter().flatten().find(|volume| volume["name"] == "weavedb");
    if database.is_some_and(|volume| volume["hostPath"]["path"] != "/var/lib/weave") {
        return Err("its database is not in /var/lib/weave: move it there".into());
    }
    let (mut range, mut settings) = ("10.32.0.0/12", Settings::default());
    let mut expects_policy = true;
    for (name, container) in [("weave", Some(router)), ("weave-npc", container("weave-npc"))] {
        let Some(container) = container else { continue };
        if container["envFrom"].is_array() {
            return Err(format!("its {name} container uses envFrom: list the variables under env"));
        }
        let mut env = Vec::new();
        for variable in container["env"].as_array().into_iter().flatten() {
            let (key, value) =
                (variable["name"].as_str().unwrap_or_default(), variable["value"].as_str().unwrap_or_default());
            let secret = &variable["valueFrom"]["secretKeyRef"];
            match key {
                "HOSTNAME" | "INIT_CONTAINER" | "CHECKPOINT_DISABLE" | "IPALLOC_INIT" => {}
                "WEAVE_PASSWORD" if secret.is_object() => {
                    settings.password_secret = serde_json::from_value(secret.clone()).ok()
                }
                "WEAVE_PASSWORD" => return Err("its WEAVE_PASSWORD is in the manifest: move it to a Secret".into()),
                "WEAVE_HTTP_ADDR" | "DB_PREFIX" | "HOST_ROOT" => return Err(format!("it sets {key}: remove that")),
                "IPALLOC_RANGE" | "WEAVE_MTU" | "WEAVE_NO_FASTDP" | "EXPECT_NPC"
                    if variable["valueFrom"].is_object() =>
                {
                    return Err(format!("its {key} comes from another object: write the value in the manifest"));
                }
                "IPALLOC_RANGE" if !value.is_empty() => range = value,
                "WEAVE_MTU" => settings.mtu = value.parse().ok(),
                "WEAVE_NO_FASTDP" => settings.fast_datapath = value.is_empty(),
                "EXPECT_NPC" => expects_policy = value != "0",
                _ => env.push(variable.clone()),
            }
        }
        settings.kept.insert(name.into(), json!({"env": env, "resources": container["resources"]}));
        let image = if name == "weave" { &mut settings.image } else { &mut settings.policy_image };
        *image = container["image"].as_str().unwrap_or_default().into();
    }
    settings.pull_secrets = super::named_secrets(pod);
    settings.network_policy = expects_policy && container("weave-npc").is_some();
    Ok((cidr::split(range).pop().ok_or(format!("its IPALLOC_RANGE {range:?} is not a range"))?, settings))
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

fn container(template: &Template, settings: &Settings, name: &str, mode: &str, mut env: Vec<Value>) -> Value {
    let kept = settings.kept.get(name).unwrap_or(&Value::Null);
    env.push(field_env("HOSTNAME", "spec.nodeName"));
    env.extend(kept["env"].as_array().into_iter().flatten().cloned());
    let api = api_env(template).into_iter().filter(|ours| env.iter().all(|theirs| theirs["name"] != ours["name"]));
    let env = [api.collect(), env].concat();
    let mount = |(name, _, path, kind): (&str, String, String, &str)| json!({"name": name, "mountPath": path, "readOnly": kind.is_empty()});
    json!({
        "name": name,
        "image": if mode == "policy" { &settings.policy_image } else { &settings.image },
        "imagePullPolicy": pull_policy(template),
        "command": super::shell(include_str!("weave-start.sh"), mode),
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

fn pod_spec(template: &Template, settings: &Settings) -> Value {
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
pub fn workload(template: &Template, settings: &Settings, range: &[IpNet]) -> Workload {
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
    let mut daemon_set = super::daemon_set(NAME, json!({"name": NAME}), pod_labels, pod);
    daemon_set["metadata"]["annotations"] = json!({names::SCRIPT_ANNOTATION: SCRIPT_VERSION});
    manifests.push(daemon_set);
    Workload { name: NAME, revision, manifests }
}

/// Makes a pod take Weave off its host before it starts.
pub fn add_cleanup(template: &Template, settings: &Settings, pod: &mut Value) {
    super::add_first_step(
        pod,
        container(template, settings, "clean-weave", "clean", Vec::new()),
        pod_volumes(&template.layout),
    );
}
