//! ConfigMaps: podnet's own, kube-proxy's, kubeadm's, an addon's, and any that names a range.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::core::ObjectMeta;
use serde_json::Value;

use crate::api::{last_write, source};
use crate::model::{Data, Items, Kubeadm, Lineage, Map, Mention, Mentions, Part, ProxyConfig, State, with_proxy_range};
use crate::{addons, names};

source!(ConfigMap => maps: Map = map, in names::NAMESPACE);

fn map(object: ConfigMap) -> Map {
    let (meta, data) = (object.metadata, object.data.unwrap_or_default());
    known_map(&meta, &data).unwrap_or_else(|| Map::Other(mentions(&meta, &data)))
}

fn known_map(meta: &ObjectMeta, data: &Data) -> Option<Map> {
    if meta.namespace.as_deref() != Some(names::NAMESPACE) {
        return None;
    }
    let labelled = meta.labels.as_ref().is_some_and(|labels| labels.contains_key(names::PEERS_LABEL));
    match meta.name.as_deref()? {
        names::STATE_MAP | names::STATE_COPY_MAP | names::UNINSTALL_MAP => Some(Map::State(State::decode(data))),
        names::KUBEADM_MAP => kubeadm(meta, data).map(Map::Kubeadm),
        names::SAVED_NODE_MAP => Some(Map::Other(Vec::new())),
        name if labelled => Part::decode(name, data).map(|part| Map::Peers(part, Lineage::read(data))),
        _ => proxy(meta, data).map(Map::KubeProxy).or_else(|| addons::settings(data).map(Map::Addon)),
    }
}

fn mentions(meta: &ObjectMeta, data: &Data) -> Vec<Mention> {
    let mut found = Mentions::of(meta.name.as_deref().unwrap_or_default());
    data.iter().for_each(|(key, text)| found.texts(&|| format!("data.{key}"), [text.as_str()].into_iter()));
    found.kept()
}

fn proxy(meta: &ObjectMeta, data: &Data) -> Option<ProxyConfig> {
    let kubeadms = if meta.name.as_deref() == Some(names::KUBE_PROXY) { data.get("config.conf") } else { None };
    let text = kubeadms.or_else(|| data.values().find(|text| text.contains("KubeProxyConfiguration")))?;
    let config: Value = serde_saphyr::from_str(text).ok()?;
    if kubeadms.is_none() && config["kind"] != "KubeProxyConfiguration" {
        return None;
    }
    let field = |name: &str| config[name].as_str().unwrap_or_default().to_owned();
    Some(ProxyConfig {
        text: text.clone(),
        range: field("clusterCIDR"),
        local_mode: field("detectLocalMode"),
        is_kubeadms: kubeadms.is_some(),
        has_range_line: with_proxy_range(text, "").is_some(),
        changed: last_write(meta, ""),
    })
}

fn kubeadm(meta: &ObjectMeta, data: &Data) -> Option<Kubeadm> {
    const FLAG: &str = "allocate-node-cidrs";
    let text = data.get("ClusterConfiguration")?;
    let config: Value = serde_saphyr::from_str(text).ok()?;
    let args = &config["controllerManager"]["extraArgs"];
    let allocates = args.items().rfind(|arg| arg["name"] == FLAG).map_or(&args[FLAG], |arg| &arg["value"]);
    let allocates = allocates.as_str().map_or_else(|| allocates.to_string(), str::to_lowercase);
    let manager_flags = match args.as_object() {
        Some(flags) => flags.keys().cloned().collect(),
        None => args.items().filter_map(|arg| arg["name"].as_str()).map(String::from).collect(),
    };
    Some(Kubeadm {
        manager_flags,
        text: text.clone(),
        pod_subnet: podnet_crds::cidr::split(config["networking"]["podSubnet"].as_str().unwrap_or_default()),
        stops_allocation: matches!(allocates.as_str(), "false" | "f" | "0"),
        has_args_map: config["apiVersion"] == "kubeadm.k8s.io/v1beta3",
        mentions: mentions(meta, data),
    })
}
