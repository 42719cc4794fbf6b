//! Finds the hosts' CNI directories from what the agents read in containerd's config.
//!
//! That file may not be the one in force, so it never moves anything that is seen to work.

use podnet_crds::{Cni, NetworkConfigSpec};

use crate::manifests::selects;
use crate::model::{BIN_DIR, CONF_DIR, Cluster, Kubelet, Layout, Node, Template, elapsed};

/// How long kubelet may take to notice a CNI config, and a pod to get its address.
const PATIENCE_SECONDS: i64 = 15;

/// What a node's agent found in containerd's config, where that is the node's runtime.
fn reported<'a>(cluster: &Cluster<'a>, layout: &Layout, name: &str, node: &Node) -> Option<&'a Cni> {
    if node.containerd_dir != Some(&layout.containerd_dir) {
        return None;
    }
    cluster.report(name)?.runtime_cni.as_ref()
}

/// Whether kubelet has had the time to find podnet's config, and has not.
fn misses_config(cluster: &Cluster, name: &str, node: &Node) -> bool {
    let reported = cluster.snapshot.node_networks.get(name).map(|network| network.reported);
    node.kubelet.lacks_network() && reported.is_some_and(|since| elapsed(since, cluster.now, PATIENCE_SECONDS))
}

/// Where containerd looks for configs, on a node that has not found podnet's.
fn wanted_conf_dir<'a>(cluster: &Cluster<'a>, layout: &Layout, name: &str, node: &Node) -> Option<&'a str> {
    let directory = reported(cluster, layout, name, node)?.conf_dir.as_deref()?;
    if misses_config(cluster, name, node) { Some(directory) } else { None }
}

/// Whether a pod has waited long for an address, and none on the node has one.
fn no_pod_starts(cluster: &Cluster, name: &str) -> bool {
    let mut has_waited = false;
    for (_, pod) in cluster.pods_on(name).filter(|(_, pod)| !pod.template.host_network) {
        if pod.is_addressed() {
            return false;
        }
        has_waited |= elapsed(pod.created, cluster.now, PATIENCE_SECONDS);
    }
    has_waited
}

/// The value that every node has. One node cannot choose what all the others mount.
fn unanimous<T: PartialEq>(mut values: impl Iterator<Item = Option<T>>) -> Option<T> {
    let first = values.next()??;
    values.all(|value| value.as_ref() == Some(&first)).then_some(first)
}

/// The directories to mount. Without the spec's word or the nodes' agreement, they stay as they are in `template`.
pub fn choose(cluster: &Cluster, spec: &NetworkConfigSpec, template: &Template) -> Layout {
    let mut layout = template.layout.clone();
    let nodes = || {
        let nodes = cluster.snapshot.nodes.iter();
        nodes.filter(|(_, node)| node.kubelet != Kubelet::Unreachable && selects(template, node))
    };
    let bin_dirs = nodes().map(|(name, node)| reported(cluster, &template.layout, name, node)?.bin_dir.as_deref());
    if let Some(directory) = unanimous(bin_dirs) {
        layout.linked_bin_dir =
            (directory != layout.found_bin_dir.as_deref().unwrap_or(BIN_DIR)).then(|| directory.into());
    }
    let conf_dirs = nodes().map(|(name, node)| wanted_conf_dir(cluster, &template.layout, name, node));
    if let Some(directory) = unanimous(conf_dirs) {
        layout.found_conf_dir = (directory != CONF_DIR).then(|| directory.into());
    }
    if let Some(directory) = unanimous(nodes().map(|(_, node)| node.containerd_dir)) {
        layout.containerd_dir = directory.into();
    }
    layout.with(&spec.addon)
}

/// Why pods cannot start on a node whose runtime looks elsewhere than podnet writes, and the fix.
pub fn mismatch(cluster: &Cluster, layout: &Layout, name: &str, node: &Node) -> Option<String> {
    let Cni { bin_dir, conf_dir } = reported(cluster, layout, name, node)?;
    let (what, field, theirs, ours) = match (bin_dir, conf_dir) {
        (_, Some(theirs)) if *theirs != layout.conf_dir && misses_config(cluster, name, node) => {
            ("configs", "confDir", theirs, &layout.conf_dir)
        }
        (Some(theirs), _)
            if *theirs != layout.bin_dir && *bin_dir != layout.linked_bin_dir && no_pod_starts(cluster, name) =>
        {
            ("plugins", "binDir", theirs, &layout.bin_dir)
        }
        _ => return None,
    };
    Some(format!(
        "containerd looks for CNI {what} in {theirs}, and podnet keeps them in {ours}: use one directory on every node, \
         and name it in spec.addon.cni.{field}"
    ))
}
