//! Flannel's settings: those that a spec asks for, and those of an install that podnet did not make.

use super::sources::{USUAL_CONFIG, UsualFlannel, usual};
use crate::manifests::named_secrets;
use crate::prelude::*;

/// The DaemonSet, its ServiceAccount and its roles.
pub const NAME: &str = "podnet-flannel";

/// The port on 127.0.0.1 where flanneld says whether it holds its lease.
pub const HEALTH_PORT: u16 = 9743;

/// Where flanneld keeps its lease.
pub const LEASE_DIR: &str = "/run/flannel";

/// Some settings, with what the spec sets.
pub fn with(mut base: FlannelSettings, spec: &NetworkConfigSpec) -> FlannelSettings {
    let asked = spec.addon.flannel.clone().unwrap_or_default();
    if let Some(other) = asked.backend.filter(|asked| *asked != backend(&base)) {
        base.net_conf["Backend"] = json!({"Type": if other == Backend::Vxlan { "vxlan" } else { "host-gw" }});
    }
    let plugin_image = asked.plugin_image.unwrap_or(base.plugin_image);
    FlannelSettings { image: asked.image.unwrap_or(base.image), plugin_image, ..base }
}

/// What the spec asks for. Its unset fields take an adopted install's values.
pub fn wanted(spec: &NetworkConfigSpec, state: &State) -> FlannelSettings {
    with(state.adopted_flannel.clone().unwrap_or_default(), spec)
}

pub fn backend(settings: &FlannelSettings) -> Backend {
    if settings.net_conf["Backend"]["Type"] == "host-gw" { Backend::HostGateway } else { Backend::Vxlan }
}

/// Whether this is the install that podnet was told to take over.
pub fn is_adopted(state: &State, usual: &UsualFlannel) -> bool {
    state.adopted_flannel_uid.as_ref() == Some(&usual.uid)
}

/// The ranges and settings of an install, or why podnet cannot take it over.
type Installed = Result<(Vec<IpNet>, FlannelSettings), String>;

/// A Flannel that podnet did not render, with its DaemonSet's key.
pub fn running(snapshot: &Snapshot) -> Option<(&str, Installed)> {
    let (key, set) = usual(snapshot).sets.iter().next()?;
    let config = usual(snapshot).configs.in_namespace(key.split('/').next()?).next();
    Some((key, installed(&set.pod, config.map_or(&Value::Null, |(_, data)| data))))
}

fn installed(pod: &Value, config: &Value) -> Installed {
    let daemon = pod["containers"].named("kube-flannel").ok_or("it has no container named kube-flannel")?;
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
    let words = ["command", "args"].into_iter().flat_map(|list| daemon[list].items()).filter_map(Value::as_str);
    let args: Vec<String> =
        words.filter(|word| !word.ends_with("flanneld") && !word.starts_with("--healthz-")).map(String::from).collect();
    if ranges.is_empty() || !args.iter().any(|arg| arg.starts_with("--kube-subnet-mgr")) {
        return Err("it does not take its range from net-conf.json and its subnets from the Nodes".into());
    }
    let is_ours =
        |variable: &&Value| ["POD_NAME", "POD_NAMESPACE", "NODE_NAME"].iter().any(|name| variable["name"] == *name);
    let defaults = FlannelSettings::default();
    let plugin =
        pod["initContainers"].named("install-cni-plugin").and_then(|plugin| plugin["image"].as_str().map(String::from));
    let settings = FlannelSettings {
        image: daemon["image"].as_str().unwrap_or_default().into(),
        plugin_image: plugin.unwrap_or(defaults.plugin_image),
        env: daemon["env"].items().filter(|variable| !is_ours(variable)).cloned().collect(),
        resources: Some(daemon["resources"].clone()).filter(Value::is_object).unwrap_or(defaults.resources),
        pull_secrets: named_secrets(pod),
        net_conf,
        cni_conf,
        args,
    };
    Ok((ranges, settings))
}
