//! Reads a Flannel that podnet did not install.

use ipnet::IpNet;
use serde_json::{Value, json};

use super::sources::{DELETABLE, File};
use crate::manifests::{Adoption, IPTABLES_LOCK, OwnMount, named_secrets};
use crate::model::{
    BIN_DIR, CONF_DIR, FlannelSettings, HostDaemonSet, Items, Snapshot, command_words, flag, runs, stored_range,
};

/// How flanneld's container is known, and that of the policy controller in Flannel's chart.
pub const DAEMON: &[&str] = &["flannel", "flanneld", "kube-flannel"];
const POLICY: &[&str] = &["kube-network-policies"];

const CNI_CONF: &str = "/etc/kube-flannel/cni-conf.json";
const LOCK: OwnMount = (IPTABLES_LOCK, Some(IPTABLES_LOCK));
const MOUNTS: [OwnMount; 7] = [
    LOCK,
    ("/run/flannel", Some("/run/flannel")),
    ("/etc/kube-flannel", None),
    ("/etc/kube-flannel/net-conf.json", None),
    (CNI_CONF, None),
    (BIN_DIR, None),
    (CONF_DIR, None),
];
/// Flags that point flanneld away from what podnet and the CNI plugin read, or from the cluster.
const REDIRECTS: [&str; 4] = ["subnet-file", "net-config-path", "kube-annotation-prefix", "etcd-endpoints"];

/// The ranges that a net-conf.json enables, which this takes out of it.
pub fn take_ranges(net_conf: &mut Value) -> Vec<IpNet> {
    let mut take = |enable: &str, default: bool, network: &str| {
        let fields = net_conf.as_object_mut()?;
        let (enabled, range) = (fields.remove(enable), fields.remove(network)?);
        let is_enabled = enabled.and_then(|it| it.as_bool()).unwrap_or(default);
        if is_enabled { stored_range(range.as_str()?) } else { None }
    };
    take("EnableIPv4", true, "Network").into_iter().chain(take("EnableIPv6", false, "IPv6Network")).collect()
}

/// The ranges and settings of an install, or why podnet cannot take it over.
pub fn installed(snapshot: &Snapshot, key: &str, set: &HostDaemonSet) -> Result<(Vec<IpNet>, FlannelSettings), String> {
    let (pod, mut adoption) = (set.pod(), Adoption::new(key, set));
    let daemon = pod["containers"].items().find(|it| runs(it, DAEMON)).ok_or("it does not run flanneld")?;
    let mut net_conf = File::net_conf(key, pod, daemon).adopt(snapshot)?;
    let backend = &net_conf["Backend"];
    if backend["Type"] != "vxlan" && backend["Type"] != "host-gw" || backend["VNI"].as_u64().is_some_and(|vni| vni != 1)
    {
        return Err(format!("its backend is {backend}, and podnet runs vxlan with VNI 1 and host-gw only"));
    }
    let (ranges, args) = (take_ranges(&mut net_conf), arguments(daemon)?);
    if ranges.is_empty() || !args.iter().any(|arg| arg.starts_with("--kube-subnet-mgr")) {
        return Err("it does not take its range from net-conf.json and its subnets from the Nodes".into());
    }
    let defaults = FlannelSettings::default();
    let (plugin_image, copier) = installers(&mut adoption, pod, daemon)?;
    adoption.carry(&without_health(daemon)?, "flannel", &MOUNTS)?;
    let policy = pod["containers"].items().find(|it| runs(it, POLICY)).map(|it| policy(&mut adoption, it));
    let is_ours = |variable: &&Value| {
        let is_used = args.iter().any(|arg| variable["name"].as_str().is_some_and(|name| arg.contains(name)));
        variable["name"] == "NODE_NAME"
            || !is_used && ["POD_NAME", "POD_NAMESPACE"].iter().any(|it| variable["name"] == *it)
    };
    let settings = FlannelSettings {
        image: daemon["image"].as_str().unwrap_or_default().into(),
        plugin_image: plugin_image.unwrap_or(defaults.plugin_image),
        env: daemon["env"].items().filter(|variable| !is_ours(variable)).cloned().collect(),
        resources: Some(daemon["resources"].clone()).filter(Value::is_object).unwrap_or(defaults.resources),
        pull_secrets: named_secrets(pod),
        policy: policy.transpose()?,
        carried: adoption.finish()?,
        cni_conf: File::at(key, pod, copier.unwrap_or(daemon), CNI_CONF).adopt(snapshot)?,
        net_conf,
        args,
    };
    if !DELETABLE.iter().any(|name| key.split('/').nth(1) == Some(name)) {
        return Err(format!("podnet may replace only a DaemonSet named {}: rename it", DELETABLE.join(" or ")));
    }
    Ok((ranges, settings))
}

/// flanneld's arguments, without those of its health port.
fn arguments(daemon: &Value) -> Result<Vec<String>, String> {
    if let Some(other) = daemon["command"][0].as_str().filter(|command| !command.ends_with("flanneld")) {
        return Err(format!("it starts flanneld through {other}: make flanneld the command"));
    }
    let words = daemon["command"].items().skip(1).chain(daemon["args"].items()).filter_map(Value::as_str);
    let (mut args, mut is_value) = (Vec::new(), false);
    for word in words {
        let is_health = word.trim_start_matches('-').starts_with("healthz-");
        args.extend((!is_health && !is_value).then(|| word.to_owned()));
        is_value = is_health && !word.contains('=');
    }
    let is_set = |name: &&str| {
        let variable = format!("FLANNELD_{}", name.to_uppercase().replace('-', "_"));
        args.iter().any(|arg| arg.trim_start_matches('-').starts_with(name)) || daemon["env"].named(&variable).is_some()
    };
    REDIRECTS.into_iter().find(is_set).map_or(Ok(args.clone()), |name| Err(format!("it sets --{name}: remove that")))
}

/// flanneld's container without its health port and the probes of it. podnet's agent asks on a port of its own.
fn without_health(daemon: &Value) -> Result<Value, String> {
    let (mut container, words) = (daemon.clone(), command_words(daemon));
    let health = flag(&words, "healthz-port").and_then(|port| port.parse::<u64>().ok());
    if let Some(port) = daemon["ports"].items().find(|port| port["containerPort"].as_u64() != health) {
        return Err(format!("its port {} would keep podnet's pod off the node: remove that", port["containerPort"]));
    }
    for field in
        ["livenessProbe", "readinessProbe", "startupProbe"].into_iter().filter(|it| daemon[it]["httpGet"].is_object())
    {
        container[field].take();
    }
    container["ports"].take();
    Ok(container)
}

/// Claims the init containers that copy the plugin and the CNI config. Returns the plugin's image, and the latter.
fn installers<'a>(
    adoption: &mut Adoption,
    pod: &'a Value,
    daemon: &Value,
) -> Result<(Option<String>, Option<&'a Value>), String> {
    let copies = |from: &str, to: &str| {
        pod["initContainers"].items().find(|container| {
            let words = Vec::from_iter(command_words(container).into_iter().filter(|word| !word.starts_with('-')));
            matches!(&words[..], [command, source, target] if (command.ends_with("cp") || command.ends_with("install-conf")) && source == from && target == to)
        })
    };
    let plugin = copies("/flannel", "/opt/cni/bin/flannel");
    let config = copies(CNI_CONF, "/etc/cni/net.d/10-flannel.conflist");
    if plugin.is_some() && pod["initContainers"].items().count() == 1 {
        return Err(
            "it leaves the CNI config to something else, and podnet would write its own: let it install that".into()
        );
    }
    adoption.directories(BIN_DIR, CONF_DIR);
    plugin.into_iter().chain(config).try_for_each(|container| adoption.replace(container, daemon, &MOUNTS))?;
    Ok((plugin.and_then(|it| it["image"].as_str()).map(String::from), config))
}

/// Claims the policy controller, and returns what podnet's container for it is made from.
fn policy(adoption: &mut Adoption, container: &Value) -> Result<Value, String> {
    if let Some(port) = container["ports"].items().next() {
        return Err(format!("its port {} would keep podnet's pod off the node: remove that", port["containerPort"]));
    }
    adoption.carry(container, "kube-network-policies", &[LOCK])?;
    let mut args = Vec::from_iter(container["command"].items().chain(container["args"].items()).cloned());
    if args.first().and_then(Value::as_str).is_none_or(|first| first.starts_with('-')) {
        args.insert(0, "/bin/netpol".into());
    }
    let resources = Some(&container["resources"]).filter(|it| it.is_object()).cloned().unwrap_or(json!({}));
    Ok(json!({"image": container["image"], "args": args, "env": container["env"], "resources": resources}))
}
