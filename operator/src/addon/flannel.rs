//! Flannel: its settings, its manifests, and reading an install that podnet did not make.

use ipnet::IpNet;
use podnet_crds::{Addon, Backend, cidr};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::builtin::STATE_DIR;
use super::{SCRIPT_VERSION, Workload, api_env, field_env, labels, place, pull_policy, pull_secrets, rbac, shell};
use crate::model::layout::{BIN_DIR, CONF_DIR, Layout};
use crate::model::sealed::digest;
use crate::model::state::Template;
use crate::names;

/// The DaemonSet, its ServiceAccount and its roles.
pub const NAME: &str = "podnet-flannel";
/// The DaemonSet of Flannel's own manifest and chart.
pub const USUAL_DAEMON_SET: &str = "kube-flannel-ds";
/// Their ConfigMap.
pub const USUAL_CONFIG: &str = "kube-flannel-cfg";
/// The annotation on the DaemonSet that holds its [`Settings`], in case the stored state is lost.
pub const SETTINGS_ANNOTATION: &str = "podnet.dev/settings";
/// The port on 127.0.0.1 where flanneld says whether it holds its lease.
pub const HEALTH_PORT: u16 = 9743;

/// How Flannel runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Settings {
    pub image: String,
    pub plugin_image: String,
    /// net-conf.json without the ranges.
    pub net_conf: Value,
    pub cni_conf: Value,
    pub args: Vec<String>,
    pub env: Vec<Value>,
    pub resources: Value,
    pub pull_secrets: Vec<String>,
}

impl Default for Settings {
    fn default() -> Self {
        let plugins = json!([
            {"type": "flannel", "delegate": {"hairpinMode": true, "isDefaultGateway": true}},
            {"type": "portmap", "capabilities": {"portMappings": true}},
        ]);
        Self {
            image: "ghcr.io/flannel-io/flannel:v0.28.9".into(),
            plugin_image: "ghcr.io/flannel-io/flannel-cni-plugin:v1.9.1-flannel3".into(),
            net_conf: json!({"Backend": {"Type": "vxlan"}}),
            cni_conf: json!({"cniVersion": "0.3.1", "name": "cbr0", "plugins": plugins}),
            args: vec!["--ip-masq".into(), "--kube-subnet-mgr".into()],
            env: Vec::new(),
            pull_secrets: Vec::new(),
            resources: json!({"requests": {"cpu": "50m", "memory": "50Mi"}}),
        }
    }
}

impl Settings {
    /// These settings, with what the spec sets.
    pub fn with(mut self, addon: &Addon) -> Self {
        let asked = addon.flannel.clone().unwrap_or_default();
        if let Some(backend) = asked.backend.filter(|backend| *backend != self.backend()) {
            self.net_conf["Backend"] = json!({"Type": if backend == Backend::Vxlan { "vxlan" } else { "host-gw" }});
        }
        Self {
            image: asked.image.unwrap_or(self.image),
            plugin_image: asked.plugin_image.unwrap_or(self.plugin_image),
            ..self
        }
    }

    /// The backend.
    pub fn backend(&self) -> Backend {
        if self.net_conf["Backend"]["Type"] == "host-gw" { Backend::HostGateway } else { Backend::Vxlan }
    }
}

/// The ranges and settings of the usual install, from its pod spec and ConfigMap, or why podnet cannot take it over.
pub fn installed(pod: &Value, config: &Value) -> Result<(Vec<IpNet>, Settings), String> {
    let named = |list: &str, name: &str| {
        pod[list].as_array().into_iter().flatten().find(|found| found["name"] == name).cloned()
    };
    let daemon = named("containers", "kube-flannel").ok_or("it has no container named kube-flannel")?;
    let file = |name: &str| {
        let parsed =
            config[name].as_str().and_then(|text| serde_json::from_str::<Value>(text).ok()).filter(Value::is_object);
        parsed.ok_or(format!("the ConfigMap {USUAL_CONFIG} has no readable {name}"))
    };
    let (mut net_conf, cni_conf) = (file("net-conf.json")?, file("cni-conf.json")?);
    let backend = &net_conf["Backend"];
    if backend["Type"] != "vxlan" && backend["Type"] != "host-gw" || backend["VNI"].as_u64().is_some_and(|vni| vni != 1)
    {
        return Err(format!("its backend is {backend}, and podnet runs vxlan with VNI 1 and host-gw only"));
    }
    let fields = net_conf.as_object_mut().ok_or("net-conf.json is not an object")?;
    let mut take = |enable: &str, default: bool, network: &str| {
        let (enabled, range) = (fields.remove(enable), fields.remove(network));
        let enabled = enabled.and_then(|enabled| enabled.as_bool()).unwrap_or(default);
        cidr::split(range.as_ref().and_then(Value::as_str).filter(|_| enabled).unwrap_or_default())
    };
    let ranges = [take("EnableIPv4", true, "Network"), take("EnableIPv6", false, "IPv6Network")].concat();
    let words = ["command", "args"]
        .into_iter()
        .flat_map(|list| daemon[list].as_array().into_iter().flatten())
        .filter_map(Value::as_str);
    let args: Vec<String> =
        words.filter(|word| !word.ends_with("flanneld") && !word.starts_with("--healthz-")).map(String::from).collect();
    if ranges.is_empty() || !args.iter().any(|arg| arg.starts_with("--kube-subnet-mgr")) {
        return Err("it does not take its range from net-conf.json and its subnets from the Nodes".into());
    }
    let is_ours =
        |variable: &&Value| ["POD_NAME", "POD_NAMESPACE", "NODE_NAME"].iter().any(|name| variable["name"] == *name);
    let defaults = Settings::default();
    let plugin =
        named("initContainers", "install-cni-plugin").and_then(|plugin| plugin["image"].as_str().map(String::from));
    let settings = Settings {
        image: daemon["image"].as_str().unwrap_or_default().into(),
        plugin_image: plugin.unwrap_or(defaults.plugin_image),
        env: daemon["env"].as_array().into_iter().flatten().filter(|variable| !is_ours(variable)).cloned().collect(),
        resources: Some(daemon["resources"].clone()).filter(Value::is_object).unwrap_or(defaults.resources),
        pull_secrets: super::named_secrets(pod),
        net_conf,
        cni_conf,
        args,
    };
    Ok((ranges, settings))
}

/// Each volume: its name, the host's path and the container's.
fn directories(layout: &Layout) -> [(&'static str, String, &'static str); 6] {
    let same = |name, path: &'static str| (name, path.to_owned(), path);
    [
        ("orders", format!("{STATE_DIR}/flannel"), "/podnet"),
        ("flannel-cni-bin", layout.bin_dir.clone(), BIN_DIR),
        ("flannel-cni-conf", layout.conf_dir.clone(), CONF_DIR),
        same("flannel-run", "/run/flannel"),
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

fn container(template: &Template, settings: &Settings, name: &str, mode: &str) -> Value {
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
pub fn workload(template: &Template, settings: &Settings) -> Workload {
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
    let mut daemon_set = super::daemon_set(NAME, json!({names::NAME_LABEL: NAME}), pod_labels, pod);
    daemon_set["metadata"]["annotations"] =
        json!({SETTINGS_ANNOTATION: json!(settings).to_string(), names::SCRIPT_ANNOTATION: SCRIPT_VERSION});
    let rules = json!([
        {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get", "list", "watch"]},
        {"apiGroups": [""], "resources": ["nodes/status"], "verbs": ["patch"]},
    ]);
    Workload { name: NAME, revision, manifests: [rbac(NAME, rules, Value::Null), vec![daemon_set]].concat() }
}

/// Makes a pod take Flannel off its host before it starts.
pub fn add_cleanup(template: &Template, settings: &Settings, pod: &mut Value) {
    super::add_first_step(pod, container(template, settings, "clean-flannel", "clean"), pod_volumes(&template.layout));
}

/// The Node that takes the place of `saved`: the same in all but its `podCIDRs` and what Flannel wrote on it.
pub fn replacement_node(saved: &Value, pod_cidrs: &[IpNet]) -> Value {
    let written =
        ["backend-data", "backend-v6-data", "backend-type", "kube-subnet-manager", "public-ip", "public-ipv6"];
    let mut annotations = saved["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
    annotations
        .retain(|key, _| key.strip_prefix("flannel.alpha.coreos.com/").is_none_or(|name| !written.contains(&name)));
    let mut spec = saved["spec"].as_object().cloned().unwrap_or_default();
    spec.extend([("podCIDR".into(), json!(pod_cidrs.first())), ("podCIDRs".into(), json!(pod_cidrs))]);
    let metadata = &saved["metadata"];
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": metadata["name"],
            "labels": metadata["labels"],
            "annotations": annotations,
            "ownerReferences": metadata["ownerReferences"],
        },
        "spec": spec,
        "status": saved["status"],
    })
}
