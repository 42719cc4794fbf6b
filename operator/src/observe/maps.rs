//! ConfigMaps: podnet's own, kube-proxy's, kubeadm's, and any that names a range.

use k8s_openapi::api::core::v1::ConfigMap;

use crate::api::{last_write, mentions, source};
use crate::prelude::*;

source!(ConfigMap => maps: Map = map, in names::NAMESPACE);

fn map(object: ConfigMap) -> Map {
    let (meta, data) = (object.metadata, object.data.unwrap_or_default());
    let labelled = meta.labels.as_ref().is_some_and(|labels| labels.contains_key(names::PEERS_LABEL));
    let known = match meta.name.as_deref().filter(|_| meta.namespace.as_deref() == Some(names::NAMESPACE)) {
        Some(names::STATE_MAP | names::UNINSTALL_MAP) => Some(Map::State(State::decode(&data))),
        Some(names::KUBE_PROXY) => data.get("config.conf").and_then(|text| {
            let config: Value = serde_saphyr::from_str(text).ok()?;
            let field = |name: &str| config[name].as_str().unwrap_or_default().to_owned();
            let (range, local_mode) = (field("clusterCIDR"), field("detectLocalMode"));
            Some(Map::KubeProxy(ProxyConfig { text: text.clone(), range, local_mode, changed: last_write(&meta, "") }))
        }),
        Some(names::KUBEADM_MAP) => kubeadm(&data).map(Map::Kubeadm),
        Some(name) if labelled => Part::decode(name, &data).map(Map::Peers),
        _ => None,
    };
    known.unwrap_or_else(|| Map::Other(mentions(data.values())))
}

fn kubeadm(data: &Data) -> Option<Kubeadm> {
    const FLAG: &str = "allocate-node-cidrs";
    let config: Value = serde_saphyr::from_str(data.get("ClusterConfiguration")?).ok()?;
    let args = &config["controllerManager"]["extraArgs"];
    let allocates = args.items().rfind(|arg| arg["name"] == FLAG).map_or(&args[FLAG], |arg| &arg["value"]);
    let allocates = allocates.as_str().map_or_else(|| allocates.to_string(), str::to_lowercase);
    Some(Kubeadm {
        pod_subnet: podnet_crds::cidr::split(config["networking"]["podSubnet"].as_str().unwrap_or_default()),
        stops_allocation: matches!(allocates.as_str(), "false" | "f" | "0"),
        has_args_map: config["apiVersion"] == "kubeadm.k8s.io/v1beta3",
        mentions: mentions(data.values()),
    })
}
