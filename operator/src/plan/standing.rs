//! Findings that hold whatever the spec asks for: what the network in force leaves exposed.

use ipnet::IpNet;
use podnet_crds::{Network, cidr};

use super::components::{pod_cidrs, proxy_settings, restart_advice, setting};
use super::kubeadm::KubeadmEdit;
use crate::fleet::{DesiredNetwork, occupied, restore};
use crate::model::{Cluster, Finding, ObjectRef, Reason, misses};

/// The findings about the network in force.
pub fn standing_findings(cluster: &Cluster, desired: &DesiredNetwork) -> Vec<Finding> {
    let (state, mut findings) = (desired.state, restore::findings(cluster));
    findings.extend(occupied(cluster, state).map(|(name, _)| {
        let message = "a label or a taint excludes it from the addon while pods on it use the network. It stays routed, \
                       but its readiness does not count and it is not updated: select it again, or drain it";
        Reason::NodeExcluded.note(ObjectRef::node(name), message)
    }));
    if state.running().is_none() {
        findings.extend(kube_proxy(cluster, &state.applied));
        findings.extend(KubeadmEdit::needed(cluster, desired, &state.applied).map(|edit| edit.finding()));
    }
    findings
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
