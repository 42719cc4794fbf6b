//! Findings that hold whatever the spec asks for: what the network in force leaves exposed.

use super::components::{proxy_settings, restart_advice};
use crate::fleet::{Aim, occupied, restore};
use crate::prelude::*;

/// The findings about the network in force.
pub fn standing_findings(cluster: &Cluster, aim: &Aim) -> Vec<Finding> {
    let (state, mut findings) = (aim.state, restore::findings(cluster));
    findings.extend(occupied(cluster, state).map(|(name, _)| {
        let message = "a label or a taint excludes it from the addon while pods on it use the network. It stays routed, \
                       but its readiness does not count and it is not updated: select it again, or drain it";
        Reason::NodeExcluded.note(ObjectRef::node(name), message)
    }));
    if state.running().is_none() {
        findings.extend(kube_proxy(cluster, &state.applied));
        if let Some(Map::Kubeadm(config)) = cluster.snapshot.maps.get(&names::key(names::KUBEADM_MAP)) {
            findings.extend(kubeadm(cluster, aim, config));
        }
    }
    findings
}

/// The applied ranges as kube-proxy and kubeadm take them.
fn setting(cluster: &Cluster, applied: &Network) -> String {
    let mut ranges = one_for_each_family(applied);
    cluster.order_families(&mut ranges);
    cidr::join(&ranges)
}

fn pod_cidrs<'a>(cluster: &Cluster<'a>) -> impl Iterator<Item = (&'a str, IpNet)> + use<'a> {
    let nodes = cluster.snapshot.nodes.iter();
    nodes.flat_map(|(name, node)| node.own_subnets().map(move |own| (name, own)))
}

fn kube_proxy(cluster: &Cluster, applied: &Network) -> Option<Finding> {
    let proxy = proxy_settings(cluster.snapshot)?;
    let (pods, effect) = (cidr::join(&applied.cidrs), "so Services see pods by their node's address");
    let wanted = Some(setting(cluster, applied)).filter(|it| !it.is_empty()).unwrap_or("\"\"".into());
    let is_unused = |(name, own): &(&str, IpNet)| {
        let subnets = cluster.subnets(name);
        !subnets.is_empty() && subnets.iter().all(|subnet| !own.contains(&subnet.cidr))
    };
    let message = match proxy.mode {
        "" | "ClusterCIDR" if misses(proxy.range, &applied.cidrs) => format!(
            "kube-proxy's clusterCIDR is {}, which misses the pods in {pods}, {effect}: set it to {wanted} and restart kube-proxy",
            proxy.range
        ),
        "" | "ClusterCIDR" if cluster.snapshot.memory.proxy_is_wrong && !proxy.stale.is_empty() => {
            restart_advice(proxy.stale)
        }
        "NodeCIDR" => format!(
            "with detectLocalMode NodeCIDR, kube-proxy goes by a podCIDR that {} does not use, {effect}: set detectLocalMode \
             to ClusterCIDR and clusterCIDR to {wanted}, and restart kube-proxy",
            pod_cidrs(cluster).find(is_unused)?.0
        ),
        _ => return None,
    };
    Some(Reason::KubeProxyRange.risk(proxy.object, message))
}

/// With a `podSubnet`, `kubeadm upgrade` has the controller manager allocate from it, and fills an empty `clusterCIDR`.
fn kubeadm(cluster: &Cluster, aim: &Aim, config: &Kubeadm) -> Option<Finding> {
    let (applied, stated) = (&aim.state.applied, &config.pod_subnet);
    let uses_pod_cidrs = aim.is(applied, Addressing::PodCidr);
    let within = |ranges: &[IpNet], inner: &IpNet| ranges.iter().any(|range| range.contains(inner));
    let strays_from = |ranges: &[IpNet]| pod_cidrs(cluster).any(|(_, own)| !within(ranges, &own));
    // A tracked addon may have other pools in the stated range.
    let is_named =
        |range: &IpNet| if applied.addon.is_tracked() { within(stated, range) } else { stated.contains(range) };
    let ranges = one_for_each_family(applied);
    let is_stale = ranges.is_empty() || !ranges.iter().all(is_named);
    let podnet_allocates = uses_pod_cidrs && aim.state.settings.sets_pod_cidrs;
    let hazard = match config.stops_allocation {
        false if strays_from(stated) => Some("crash the controller manager, since a Node's podCIDR is outside it"),
        false if podnet_allocates => Some("make the controller manager allocate beside podnet"),
        _ => None,
    };
    if stated.is_empty() || !is_stale && hazard.is_none() {
        return None;
    }

    // kubeadm refuses a podSubnet that has no room for its default node mask, or room for over 2^16 nodes.
    let is_valid = |range: &IpNet| {
        let mask = AddonType::default().default_mask(Family::of_range(*range));
        (mask - 16..=mask).contains(&range.prefix_len())
    };
    let (wanted, needs_manager) = (setting(cluster, applied), uses_pod_cidrs && !podnet_allocates);
    let mut edits = Vec::from_iter(is_stale.then(|| format!("set networking.podSubnet to {wanted}")));
    if !needs_manager && (ranges.is_empty() || !ranges.iter().all(is_valid)) {
        edits = vec!["remove networking.podSubnet".into()];
    } else if !config.stops_allocation
        && (podnet_allocates || strays_from(if is_stale { &applied.cidrs } else { stated }))
    {
        let entry = match config.has_args_map {
            true => r#"allocate-node-cidrs: "false""#,
            false => r#"{name: allocate-node-cidrs, value: "false"}"#,
        };
        edits.push(format!("add {entry} to controllerManager.extraArgs"));
        edits.extend(
            needs_manager.then(|| "set spec.addon.flannel.nodeAllocator to Podnet once that is in force".into()),
        );
    }
    let effect =
        hazard.unwrap_or("write it into the controller manager's flags and an empty clusterCIDR of kube-proxy");
    let message = format!(
        "podSubnet {} is {}, and `kubeadm upgrade` would {effect}. Run `kubectl -n kube-system edit configmap kubeadm-config`, and {}",
        cidr::join(stated),
        if is_stale { "stale" } else { "set" },
        edits.join(" and ")
    );
    let code = if is_stale { Reason::NamesOldRange } else { Reason::ControllerManagerRange };
    let severity = if hazard.is_some() { Severity::Risk } else { Severity::Note };
    Some(code.with(severity, ObjectRef::new("ConfigMap", names::key(names::KUBEADM_MAP)), message))
}
