//! ConfigMaps: podnet's own, kube-proxy's, kubeadm's, and any that names a range.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use serde_json::Value;

use super::foreign::items;
use super::{Source, last_write, mentions};
use crate::model::objects::{Kubeadm, Map, ProxyConfig};
use crate::model::peers::Part;
use crate::model::sealed::Data;
use crate::model::snapshot::Snapshot;
use crate::model::state::State;
use crate::model::store::Store;
use crate::names;

impl Source for ConfigMap {
    type Compact = Map;

    fn scope(client: Client) -> Api<Self> {
        Api::namespaced(client, names::NAMESPACE)
    }

    fn store(snapshot: &mut Snapshot) -> &mut Store<Map> {
        &mut snapshot.maps
    }

    fn compact(self) -> Map {
        let (meta, data) = (self.metadata, self.data.unwrap_or_default());
        let labelled = meta.labels.as_ref().is_some_and(|labels| labels.contains_key(names::PEERS_LABEL));
        let known = match meta.name.as_deref().filter(|_| meta.namespace.as_deref() == Some(names::NAMESPACE)) {
            Some(names::STATE_MAP | names::UNINSTALL_MAP) => Some(Map::State(State::decode(&data))),
            Some(names::KUBE_PROXY) => data.get("config.conf").and_then(|text| {
                let config: Value = serde_saphyr::from_str(text).ok()?;
                let field = |name: &str| config[name].as_str().unwrap_or_default().to_owned();
                let (range, local_mode) = (field("clusterCIDR"), field("detectLocalMode"));
                Some(Map::KubeProxy(ProxyConfig {
                    text: text.clone(),
                    range,
                    local_mode,
                    changed: last_write(&meta, ""),
                }))
            }),
            Some(names::KUBEADM_MAP) => kubeadm(&data).map(Map::Kubeadm),
            Some(name) if labelled => Part::decode(name, &data).map(Map::Peers),
            _ => None,
        };
        known.unwrap_or_else(|| Map::Other(mentions(data.values())))
    }
}

fn kubeadm(data: &Data) -> Option<Kubeadm> {
    const FLAG: &str = "allocate-node-cidrs";
    let config: Value = serde_saphyr::from_str(data.get("ClusterConfiguration")?).ok()?;
    let args = &config["controllerManager"]["extraArgs"];
    let allocates = items(args).filter(|arg| arg["name"] == FLAG).last().map_or(&args[FLAG], |arg| &arg["value"]);
    let allocates = allocates.as_str().map_or_else(|| allocates.to_string(), str::to_lowercase);
    Some(Kubeadm {
        pod_subnet: podnet_crds::cidr::split(config["networking"]["podSubnet"].as_str().unwrap_or_default()),
        stops_allocation: matches!(allocates.as_str(), "false" | "f" | "0"),
        has_args_map: config["apiVersion"] == "kubeadm.k8s.io/v1beta3",
        mentions: mentions(data.values()),
    })
}

/// kube-proxy's configuration with another `clusterCIDR` and every other line as it was.
/// `None` if editing that one line does not have exactly that effect.
pub fn with_proxy_range(text: &str, range: &str) -> Option<String> {
    let wanted = format!(
        "clusterCIDR: {}\n",
        if range.contains('/') && !range.contains([':', ' ', '\n']) {
            range.to_owned()
        } else {
            Value::from(range).to_string()
        }
    );
    let mut lines: Vec<&str> = text.split_inclusive('\n').collect();
    *lines.iter_mut().find(|line| line.starts_with("clusterCIDR:"))? = &wanted;
    let edited = lines.concat();
    let mut expected: Value = serde_saphyr::from_str(text).ok()?;
    expected.as_object_mut()?.insert("clusterCIDR".into(), range.into());
    (serde_saphyr::from_str::<Value>(&edited).ok()? == expected).then_some(edited)
}

#[cfg(test)]
mod tests {
    use super::with_proxy_range;

    #[test]
    fn only_the_range_changes_and_it_changes_back() {
        let original = "# ours\nclusterCIDR: 10.244.0.0/16\nnested:\n  clusterCIDR: x\nmode: \"\"\n";
        let cleared = with_proxy_range(original, "").unwrap();
        assert_eq!(cleared, "# ours\nclusterCIDR: \"\"\nnested:\n  clusterCIDR: x\nmode: \"\"\n");
        assert_eq!(with_proxy_range(&cleared, "10.244.0.0/16").unwrap(), original);
        assert!(with_proxy_range(original, "10.0.0.0/8,fd00::/48").unwrap().contains("\"10.0.0.0/8,fd00::/48\"\n"));
    }

    #[test]
    fn other_layouts_are_left_alone() {
        assert_eq!(with_proxy_range(r#"{"clusterCIDR": "10.244.0.0/16"}"#, ""), None);
        assert_eq!(with_proxy_range("clusterCIDR:\n  10.244.0.0/16\nmode: x\n", ""), None);
    }
}
