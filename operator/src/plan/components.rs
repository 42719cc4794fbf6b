//! Findings about kube-proxy and the controller manager, which each have their own idea of the pod range.

use ipnet::IpNet;
use podnet_crds::{KubeProxyMode, Network, NetworkConfigSpec, cidr};

use super::{Change, Difference};
use crate::model::{
    Cluster, Component, Finding, ObjectRef, Reason, Snapshot, allocating_managers, flag, has_other_families,
    manageable_proxy, misses, one_for_each_family, some_of,
};
use crate::names;

/// Stands for a controller manager that cannot be seen.
pub const MANAGER: ObjectRef = ObjectRef::fixed("Pod", "kube-system/kube-controller-manager");

/// How kube-proxy tells pods from outsiders.
pub struct ProxySettings<'a> {
    /// Where that is set.
    pub object: ObjectRef,
    pub range: &'a str,
    pub mode: &'a str,
    /// The pods that started before its file last changed.
    pub stale: Vec<&'a str>,
}

/// Those settings, where they can be seen.
pub fn proxy_settings(snapshot: &Snapshot) -> Option<ProxySettings<'_>> {
    let of_pods = snapshot.component(Component::KubeProxy).map(|(key, _, words)| (ObjectRef::pod(key), words));
    let of_sets = snapshot.daemon_sets.iter().filter_map(|(key, set)| {
        Some((ObjectRef::new("DaemonSet", key), set.proxy.as_ref()?.component.as_ref()?.1.as_slice()))
    });
    if let Some((object, words)) = of_sets.chain(of_pods).find(|(_, words)| flag(words, "config").is_none()) {
        let value = |name| flag(words, name).unwrap_or_default();
        let (range, mode) = (value("cluster-cidr"), value("detect-local-mode"));
        return Some(ProxySettings { object, range, mode, stale: Vec::new() });
    }
    let (config, object) = (snapshot.proxy_config()?, ObjectRef::new("ConfigMap", names::key(snapshot.proxy_map()?)));
    Some(ProxySettings { object, range: &config.range, mode: &config.local_mode, stale: snapshot.stale_proxies() })
}

/// A network's ranges as kube-proxy and kubeadm take them.
pub fn setting(cluster: &Cluster, network: &Network) -> String {
    let mut ranges = one_for_each_family(network);
    cluster.order_families(&mut ranges);
    cidr::join(&ranges)
}

/// Each `podCIDR`, with its Node.
pub fn pod_cidrs<'a>(cluster: &Cluster<'a>) -> impl Iterator<Item = (&'a str, IpNet)> + use<'a> {
    let nodes = cluster.snapshot.nodes.iter();
    nodes.flat_map(|(name, node)| node.own_subnets().map(move |own| (name, own)))
}

/// What to say of pods that started before their file changed.
pub fn restart_advice(stale: Vec<&str>) -> String {
    format!(
        "it changed after {} started: run `kubectl -n kube-system rollout restart daemonset kube-proxy`",
        some_of(stale)
    )
}

/// kube-proxy rewrites the source of Service traffic from any pod that it does not take for one.
pub fn kube_proxy(cluster: &Cluster, spec: &NetworkConfigSpec, change: &Change) -> Vec<Finding> {
    let snapshot = cluster.snapshot;
    let Some(ProxySettings { object, range, mode, stale }) = proxy_settings(snapshot) else {
        let message = "unknown: kube-proxy's settings cannot be seen. If its clusterCIDR names the old range, \
                       Services see moved pods by their node's address: set it to \"\" and restart kube-proxy";
        return vec![Reason::KubeProxyRange.note(ObjectRef::fixed("DaemonSet", "kube-system/kube-proxy"), message)];
    };
    let clear = "set clusterCIDR to \"\" and restart kube-proxy";
    if mode == "NodeCIDR" {
        let message = format!(
            "with detectLocalMode NodeCIDR, kube-proxy goes by Node.spec.podCIDR, which cannot change, so Services would \
             see moved pods by their node's address: set detectLocalMode to ClusterCIDR, {clear}"
        );
        return vec![Reason::KubeProxyRange.risk(object, message)];
    }
    if !matches!(mode, "" | "ClusterCIDR") {
        return Vec::new();
    }
    let too_narrow = misses(range, change.from.cidrs.iter().chain(&change.to.cidrs));
    let managed = spec.migration.kube_proxy == KubeProxyMode::Managed;
    let is_uneven = change.differences.contains(&Difference::Families) && has_other_families(range, &change.to);
    let last = cidr::join(&one_for_each_family(&change.to));
    let finding = match manageable_proxy(snapshot).err() {
        _ if !too_narrow && !is_uneven && stale.is_empty() => return Vec::new(),
        None if managed && last.is_empty() => Reason::KubeProxyRange.note(
            object,
            "podnet clears kube-proxy's clusterCIDR before pods move. It takes one range for each family, so it stays empty",
        ),
        None if managed => Reason::KubeProxyRange
            .note(object, "podnet clears kube-proxy's clusterCIDR before pods move, and sets the new range at the end"),
        _ if !too_narrow && stale.is_empty() => Reason::KubeProxyRange.note(
            object,
            format!("kube-proxy's clusterCIDR is {range}, which has other families than the pods will: set it to {last:?} and restart kube-proxy, or set spec.migration.kubeProxy to Managed"),
        ),
        obstacle if too_narrow => {
            let other = obstacle.map_or_else(
                || ", or set spec.migration.kubeProxy to Managed".into(),
                |why| format!(" (podnet cannot do that for you: {why})"),
            );
            let end = format!(". It takes one range for each family, so it ends as {last:?}");
            let end = if change.to.has_several_ranges() { &*end } else { "" };
            let message = format!(
                "kube-proxy's clusterCIDR is {range}, so Services would see pods outside it by their node's address: {clear}{other}{end}"
            );
            Reason::KubeProxyRange.risk(object, message)
        }
        _ => Reason::KubeProxyRange.risk(object, restart_advice(stale)),
    };
    vec![finding]
}

/// With node allocation on, one Node outside `--cluster-cidr` crashes the controller manager at its next start.
pub fn controller_manager(cluster: &Cluster) -> Vec<Finding> {
    let safe = "to stop it handing out old subnets, which podnet does not use, set --allocate-node-cidrs=false";
    let nodes = || cluster.snapshot.nodes.iter().flat_map(|(name, node)| node.pod_cidrs.iter().map(move |c| (name, c)));
    if cluster.snapshot.component(Component::ControllerManager).next().is_none() {
        let message = format!(
            "unknown: the controller manager's flags cannot be seen. Leave its --cluster-cidr as it is, since a Node \
             outside that range crashes it; {safe}"
        );
        return vec![Reason::ControllerManagerRange.note(MANAGER, message)];
    }
    let finding = |(key, setting): (&str, &str)| {
        let known = cidr::split(setting);
        let inside = |text: &str| cidr::split(text).iter().all(|own| known.iter().any(|range| range.contains(own)));
        let (code, object) = (Reason::ControllerManagerRange, ObjectRef::pod(key));
        match nodes().find(|(_, text)| !inside(text)) {
            Some((node, own)) => code.error(
                object,
                format!(
                    "node {node} has podCIDR {own}, outside --cluster-cidr={setting}, so the controller manager crashes \
                     at its next start: set --allocate-node-cidrs=false"
                ),
            ),
            None => code.note(
                object,
                format!("leave --cluster-cidr={setting} as it is: Nodes keep their podCIDR, and one outside it crashes the controller manager; {safe}"),
            ),
        }
    };
    allocating_managers(cluster).map(finding).collect()
}
