//! Takes the node whose turn it is out of external load balancers, and puts it back.

use std::collections::HashSet;
use std::net::IpAddr;

use super::DesiredNetwork;
use crate::model::{Action, Cluster, Node, Snapshot, Time, elapsed};
use crate::names::{self, UNBALANCED_LABEL};

/// How long load balancers are given to drop a node, or to take it in again. Nothing in the cluster shows when they have.
const SETTLE_SECONDS: i64 = 30;

/// Labels the node whose turn it is, and takes podnet's label off every other. Someone else's label is left alone.
pub fn labels(cluster: &Cluster, desired: &DesiredNetwork) -> Vec<Action> {
    let mut actions = Vec::new();
    for (name, node) in cluster.snapshot.nodes.iter() {
        let is_wanted = desired.step(name).is_some() && can_spare(cluster.snapshot, name);
        // The taint is added on condition of the Node's version, so it goes first.
        let is_tainted = || node.taints.iter().any(|taint| taint.key == names::MOVING_TAINT);
        let since = match is_wanted {
            true if !node.labels.contains_key(UNBALANCED_LABEL) && is_tainted() => Some(cluster.now),
            false if node.unbalanced_since.is_some() => None,
            _ => continue,
        };
        actions.push(Action::Unbalance { node: name.into(), uid: node.uid.clone(), since });
    }
    actions
}

/// Whether load balancers have had the time to stop sending to a node, or nothing would be gained by waiting for that.
pub fn have_dropped(cluster: &Cluster, name: &str, node: &Node) -> bool {
    if !can_spare(cluster.snapshot, name) {
        return true;
    }
    node.labels.contains_key(UNBALANCED_LABEL)
        && node.unbalanced_since.is_none_or(|since| have_settled(cluster, since.time()))
}

/// Whether they have had the time to follow a change that was made at `since`.
pub fn have_settled(cluster: &Cluster, since: Time) -> bool {
    elapsed(since, cluster.now, SETTLE_SECONDS) || !cluster.snapshot.services.unordered().any(|it| it.is_load_balancer)
}

/// Whether every load balancer would still have somewhere to send its calls.
fn can_spare(snapshot: &Snapshot, name: &str) -> bool {
    let is_other = |other: &str| {
        other != name && snapshot.nodes.get(other).is_some_and(|node| !node.labels.contains_key(UNBALANCED_LABEL))
    };
    if !snapshot.nodes.iter().any(|(other, _)| is_other(other)) {
        return false;
    }
    let mut local = snapshot.services.iter().filter(|(_, service)| service.is_load_balancer && service.is_local);
    local.all(|(service, _)| {
        let nodes = serving_nodes(snapshot, service);
        !nodes.contains(name) || nodes.into_iter().any(is_other)
    })
}

/// The nodes with a ready pod behind a Service.
fn serving_nodes<'a>(snapshot: &'a Snapshot, service: &str) -> HashSet<&'a str> {
    let namespace = service.split('/').next().unwrap_or_default();
    let slices = snapshot.endpoints.in_namespace(namespace).filter(|(_, slice)| slice.service == service);
    let endpoints: HashSet<&IpAddr> = slices.flat_map(|(_, slice)| &slice.addresses).collect();
    let pods = snapshot.pods.in_namespace(namespace).map(|(_, pod)| pod);
    let backends = pods.filter(|pod| pod.is_serving() && pod.addresses.iter().any(|it| endpoints.contains(it)));
    backends.map(|pod| pod.node.as_str()).collect()
}
