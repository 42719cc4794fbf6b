//! What the flags and files of kube-proxy and the controller manager say.

use std::collections::BTreeSet;

use ipnet::IpNet;
use podnet_crds::Network;
use podnet_crds::cidr::{self, Family};
use serde_json::Value;

use super::{Cluster, Snapshot};
use crate::model::{Component, DaemonSet, ProxyConfig};
use crate::names::KUBE_PROXY;

/// The value of the last `--name` on a command line; `true` where it has none.
pub fn flag<'a>(words: &'a [String], name: &str) -> Option<&'a str> {
    words.iter().enumerate().rev().find_map(|(index, word)| match word.strip_prefix("--")?.strip_prefix(name)? {
        "" => Some(words.get(index + 1).filter(|next| !next.starts_with('-')).map_or("true", String::as_str)),
        rest => Some(rest.strip_prefix('=')?.trim_matches(['"', '\''])),
    })
}

/// The controller managers that are seen to give Nodes their ranges, each with its key and its `--cluster-cidr`.
pub fn allocating_managers<'a>(cluster: &Cluster<'a>) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
    cluster.snapshot.component(Component::ControllerManager).filter_map(|(key, _, words)| {
        let allocates = matches!(flag(words, "allocate-node-cidrs")?, "true" | "True" | "TRUE" | "t" | "T" | "1");
        allocates.then(|| (key, flag(words, "cluster-cidr").unwrap_or_default()))
    })
}

/// A network's ranges as kube-proxy and kubeadm take them: one for each family. There are none if that cannot be said.
pub fn one_for_each_family(network: &Network) -> Vec<IpNet> {
    Some(IpNet::aggregate(&network.cidrs)).filter(|all| all.len() == network.families().len()).unwrap_or_default()
}

/// Whether kube-proxy, given the comma list `setting`, has ranges for other families than `network`.
pub fn has_other_families(setting: &str, network: &Network) -> bool {
    let known = BTreeSet::from_iter(cidr::split(setting).into_iter().map(Family::of_range));
    !known.is_empty() && known.into_iter().ne(network.families())
}

/// kube-proxy's file and DaemonSet, or why podnet cannot manage it.
pub fn manageable_proxy(snapshot: &Snapshot) -> Result<(&ProxyConfig, &DaemonSet), &'static str> {
    let config = snapshot.proxy_config().filter(|config| config.is_kubeadms);
    let config = config.ok_or("its settings are not config.conf in the ConfigMap kube-proxy")?;
    let pods = snapshot.daemon_set(KUBE_PROXY).ok_or("there is no kube-proxy DaemonSet")?;
    if !config.has_range_line {
        return Err("config.conf has no clusterCIDR line");
    }
    if !pods.rolling_update {
        return Err("its DaemonSet does not use RollingUpdate");
    }
    if snapshot.component(Component::KubeProxy).any(|(_, _, words)| flag(words, "config").is_none()) {
        return Err("it is configured by flags");
    }
    Ok((config, pods))
}

/// kube-proxy's configuration with another `clusterCIDR` and every other line as it was.
/// `None` if editing that one line does not have exactly that effect.
pub fn with_proxy_range(text: &str, range: &str) -> Option<String> {
    let is_plain = range.contains('/') && !range.contains([':', ' ', '\n']);
    let wanted = format!("clusterCIDR: {}\n", if is_plain { range.to_owned() } else { Value::from(range).to_string() });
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
