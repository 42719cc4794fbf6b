//! A node's readiness, from its calico-node pod and its tunnel address.

use ipnet::IpNet;
use podnet_crds::cidr::Family;

use super::objects::{DAEMON_SET, Stores};
use super::{Calico, pools, selectors};
use crate::fleet::{AddonPod, Member, Packets, Tracker, UNMANAGED_PATIENCE_SECONDS, pod_trouble, unready};
use crate::model::{Action, Cause, Cluster, KeyedPod, Kubelet, Node, Presence, Reason, State, elapsed};
use crate::names;

impl Tracker for Calico {
    fn judge<'a>(&self, cluster: &'a Cluster<'a>, state: &'a State, name: &'a str, node: &'a Node) -> Member<'a> {
        let (snapshot, install) = (cluster.snapshot, Stores::of(cluster.snapshot).install());
        let namespace = install.map_or(names::NAMESPACE, |(namespace, _)| namespace);
        let addon = AddonPod::on(cluster, name, (namespace, DAEMON_SET));
        let pod = addon.pod;
        let updated = pod.zip(install).is_some_and(|((_, pod), (_, install))| {
            install.all_updated
                || pod.template.labels.get("pod-template-generation") == Some(&install.template_generation)
        });
        // Which nodes a narrower selector leaves out is Calico's to say.
        let lacks_tunnel =
            state.target().cidrs.iter().filter_map(|range| Stores::of(snapshot).pool(*range)).any(|(_, pool)| {
                let has_address =
                    node.tunnel_addresses.iter().any(|address| Family::of(*address) == Family::of_range(pool.cidr));
                pool.for_tunnels && selectors::selects_all(&pool.selector) && !has_address
            });
        let working = node.kubelet != Kubelet::Unreachable && pod.is_some_and(|(_, pod)| pod.ready) && !lacks_tunnel;
        let mut member = Member {
            name,
            node,
            presence: Presence::of(node),
            subnets: &[],
            agent: None,
            addon: Some(addon),
            network: &state.applied,
            report: None,
            own_report: None,
            updated,
            outdated: if updated { Vec::new() } else { Vec::from_iter(pod) },
            working,
            routed: working || node.network_unavailable == Some(false),
            synced: true,
            has_current_agent: false,
            packets: Packets::Unmeasured,
            cause: None,
        };
        let trouble = || pod_trouble(namespace, DAEMON_SET, pod).or_else(|| idle(cluster, pod?, lacks_tunnel));
        member.cause = member.absence().or_else(trouble).or_else(|| member.not_current());
        member
    }

    fn keep_nodes(&self, cluster: &Cluster, state: &State) -> Vec<Action> {
        if state.running().is_some() { Vec::new() } else { pools::unlabel(cluster.snapshot) }
    }

    fn subnets_used(&self, cluster: &Cluster, range: IpNet) -> usize {
        Stores::of(cluster.snapshot).blocks_in(range).count()
    }
}

/// Why a node does not work although its pod runs.
fn idle(cluster: &Cluster, (key, pod): KeyedPod, lacks_tunnel: bool) -> Option<Cause> {
    if let Some(cause) = unready(cluster, (key, pod)) {
        return Some(cause);
    }
    if !lacks_tunnel {
        return None;
    }
    let (namespace, name) = key.split_once('/')?;
    if !elapsed(pod.since, cluster.now, UNMANAGED_PATIENCE_SECONDS) {
        return Some(Reason::AddonStarting.under_way(format!("{name} is starting")));
    }
    let message = format!("Calico gave the node no tunnel address: see `kubectl -n {namespace} logs {name}`");
    Some(Reason::NoTunnelAddress.fault(message))
}
