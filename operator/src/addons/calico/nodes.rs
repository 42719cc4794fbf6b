//! A node's readiness, from its calico-node pod and its tunnel address.

use super::objects::{DAEMON_SET, Stores};
use super::{Calico, pools, selectors};
use crate::fleet::{AddonPod, Member, Packets, Tracker, pod_trouble};
use crate::prelude::*;

/// How long calico-node may take to turn ready. Its manifest probes it every ten seconds.
const PATIENCE_SECONDS: i64 = 40;

impl Tracker for Calico {
    fn judge<'a>(&self, cluster: &'a Cluster<'a>, state: &'a State, name: &'a str, node: &'a Node) -> Member<'a> {
        let (snapshot, install) = (cluster.snapshot, Stores::of(cluster.snapshot).install());
        let namespace = install.map_or(names::NAMESPACE, |(namespace, _)| namespace);
        let is_calico = |(key, pod): &KeyedPod| {
            pod.shape.namespace == namespace && pod.is_of(DAEMON_SET) && !snapshot.memory.is_leaving(key, pod)
        };
        let pod = cluster.pods_on(name).iter().copied().filter(is_calico).max_by_key(|(_, pod)| pod.created);
        let updated = pod.zip(install).is_some_and(|((_, pod), (_, install))| {
            install.all_updated || pod.shape.labels.get("pod-template-generation") == Some(&install.template_generation)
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
            subnets: &[],
            agent: None,
            addon: Some(AddonPod { daemon_set: DAEMON_SET, pod }),
            network: &state.applied,
            addressing: Addressing::Pools,
            report: None,
            updated,
            outdated: Vec::from_iter(pod.filter(|_| !updated)),
            working,
            routed: working || node.network_unavailable == Some(false),
            synced: true,
            has_supervisor: false,
            packets: Packets::Unmeasured,
            cause: None,
        };
        let trouble = || pod_trouble(namespace, DAEMON_SET, pod).or_else(|| unready(cluster, pod?, lacks_tunnel));
        member.cause = member.unreachable().or_else(trouble).or_else(|| member.not_current());
        member
    }

    fn keep_nodes(&self, cluster: &Cluster, state: &State) -> Vec<Action> {
        if state.running().is_some() { Vec::new() } else { pools::unlabel(cluster.snapshot) }
    }

    fn subnets_used(&self, cluster: &Cluster, range: IpNet) -> usize {
        Stores::of(cluster.snapshot).blocks_in(range).count()
    }
}

fn unready(cluster: &Cluster, (key, pod): KeyedPod, lacks_tunnel: bool) -> Option<Cause> {
    let (namespace, name) = key.split_once('/')?;
    let logs = format!("see `kubectl -n {namespace} logs {name}`");
    match elapsed(pod.since, cluster.now, PATIENCE_SECONDS) {
        _ if pod.ready && !lacks_tunnel => None,
        false => Some(Reason::AddonStarting.under_way(format!("{name} is starting"))),
        true if pod.ready => {
            Some(Reason::NoTunnelAddress.fault(format!("Calico gave the node no tunnel address: {logs}")))
        }
        true => Some(Reason::AddonDown.fault(format!("{name} is not ready: {logs}"))),
    }
}
