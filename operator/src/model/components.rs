//! What the flags and files of kube-proxy and the controller manager say.

use super::{Cluster, Component, DaemonSet, ProxyConfig, Snapshot, with_proxy_range};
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

/// kube-proxy's file and DaemonSet, or why podnet cannot manage it.
pub fn manageable_proxy(snapshot: &Snapshot) -> Result<(&ProxyConfig, &DaemonSet), &'static str> {
    let config = snapshot.proxy_config().ok_or("the kube-proxy ConfigMap has no config.conf")?;
    let pods = snapshot.daemon_set(KUBE_PROXY).ok_or("there is no kube-proxy DaemonSet")?;
    let reads_file = |(_, _, words): (_, _, &[String])| flag(words, "config").is_some();
    match with_proxy_range(&config.text, "") {
        None => Err("config.conf has no clusterCIDR line"),
        _ if !pods.rolling_update => Err("its DaemonSet does not use RollingUpdate"),
        _ if !snapshot.component(Component::KubeProxy).all(reads_file) => Err("it is configured by flags"),
        _ => Ok((config, pods)),
    }
}
