//! Where a cluster records its pod range, and whether the records, the Nodes and the pods agree.

use std::collections::HashMap;
use std::net::IpAddr;

use ipnet::IpNet;
use podnet_crds::Network;
use podnet_crds::cidr::{self, Family};

use super::Change;
use super::components::proxy_settings;
use crate::model::{
    Cluster, Component, Finding, Map, ObjectRef, Pod, Pool, Reason, Record, Running, Snapshot, State, flag, misses,
    some_of,
};
use crate::names;

/// What k3s and RKE2 use without `--cluster-cidr`.
const SERVER_DEFAULT: &str = "10.42.0.0/16";

/// The records of Kubernetes' components and installers, those that decide the range first.
pub fn records(snapshot: &Snapshot) -> Vec<Record> {
    let server = snapshot.nodes.iter().filter_map(|(name, node)| {
        let (object, list) = (ObjectRef::node(name), flag(&node.server.as_ref()?.words, "cluster-cidr"));
        let field = if list.is_some() { "--cluster-cidr" } else { "default --cluster-cidr" };
        Record::new(object, field, list.unwrap_or(SERVER_DEFAULT))
    });
    let managers = snapshot.component(Component::ControllerManager);
    let managers = managers
        .filter_map(|(key, _, words)| Record::new(ObjectRef::pod(key), "--cluster-cidr", flag(words, "cluster-cidr")?));
    let kubeadm = match snapshot.maps.keyed(&names::key(names::KUBEADM_MAP)) {
        Some((key, Map::Kubeadm(it))) => {
            Record::new(ObjectRef::new("ConfigMap", key), "podSubnet", &cidr::join(&it.pod_subnet))
        }
        _ => None,
    };
    let proxy = proxy_settings(snapshot).and_then(|it| Record::new(it.object, "clusterCIDR", it.range));
    managers.chain(server).chain(kubeadm).chain(proxy).collect()
}

/// A Note for each record that has another range than the one in use.
pub fn disagreements(from: &Network, source: &str, records: &[Record]) -> Vec<Finding> {
    let note = |record: &Record| {
        let differs = |used: &&IpNet| {
            record.ranges.iter().any(|it| Family::of_range(*it) == Family::of_range(**used))
                && !record.ranges.contains(used)
        };
        let message = format!(
            "its {} is {}, and the range in use is {} according to {source}: if it is the one that is right, give it with --from",
            record.field,
            cidr::join(&record.ranges),
            from.cidrs.iter().find(differs)?
        );
        Some(Reason::RangeMismatch.note(record.object.clone(), message))
    };
    records.iter().filter_map(note).collect()
}

/// Pods with an address that neither the origin nor another range of its addon accounts for, while no migration runs.
pub fn strays(cluster: &Cluster, change: &Change, running: &[Running]) -> Vec<Finding> {
    if cluster.snapshot.state().and_then(State::running).is_some() {
        return Vec::new();
    }
    let own = running.iter().filter(|it| it.addon == Some(change.from.addon)).flat_map(|it| &it.record);
    let other = &Vec::from_iter(own.flat_map(|record| record.ranges.iter().copied()));
    let is_stray = |address: &IpAddr| !cidr::covers(&change.from.cidrs, *address) && !cidr::covers(other, *address);
    let pods = cluster.addressed_pods().filter(|(_, pod)| !pod.is_transient() && !cluster.is_cut_off(pod));
    let pods = pods.filter_map(|(key, pod)| Some((key, pod, pod.addresses.iter().copied().find(is_stray)?)));
    let (ahead, elsewhere): (Vec<_>, Vec<_>) = pods.partition(|(.., address)| cidr::covers(&change.to.cidrs, *address));
    let ahead = (
        ahead,
        "they are in the new range already, as after a move by hand, and podnet may give their addresses to others: restart them in the old range first",
    );
    let elsewhere = (
        elsewhere,
        "a move leaves them where they are: restart them if they are leftovers, or plan their range with --from",
    );
    let risk = |(pods, advice): (Vec<(&str, &Pod, IpAddr)>, &str)| {
        let named = some_of(pods.iter().map(|(key, pod, address)| format!("{key} ({address} on {})", pod.node)));
        let message = format!("some pods are outside {}: {named}; {advice}", cidr::join(&change.from.cidrs));
        Some(Reason::OutsideRange.risk(ObjectRef::pod(pods.first()?.0), message))
    };
    [elsewhere, ahead].into_iter().filter_map(risk).collect()
}

/// Nodes whose `podCIDR` is outside the range or is another's too, and addresses that two pods have.
///
/// `uses_pod_cidrs` says that pods get their addresses from that field.
pub fn conflicts(cluster: &Cluster, from: &Network, uses_pod_cidrs: bool) -> Vec<Finding> {
    let mut findings = if uses_pod_cidrs { pod_cidr_conflicts(cluster, from) } else { Vec::new() };
    findings.extend(first_shared_address(cluster));
    findings
}

fn pod_cidr_conflicts(cluster: &Cluster, from: &Network) -> Vec<Finding> {
    let (list, mut taken) = (cidr::join(&from.cidrs), Pool::default());
    let (mut outside, mut shared) = (Vec::new(), Vec::new());
    for (name, node) in cluster.snapshot.nodes.iter() {
        for own in node.own_subnets() {
            if misses(&list, [&own]) {
                outside.push((name, own));
            }
            if !taken.claim(own) {
                shared.push((name, own));
            }
        }
    }
    let mut findings = Vec::new();
    for (nodes, cause) in [(outside, format!("is outside {list}")), (shared, "overlaps another Node's".into())] {
        let Some((first, _)) = nodes.first() else { continue };
        let named = some_of(nodes.iter().map(|(name, own)| format!("{name} ({own})")));
        let message =
            format!("the podCIDR of {named} {cause}: drain and delete such a Node, so that it registers again");
        findings.push(Reason::RangeMismatch.risk(ObjectRef::node(first), message));
    }
    findings
}

fn first_shared_address(cluster: &Cluster) -> Option<Finding> {
    let mut holders: HashMap<IpAddr, &str> = HashMap::new();
    for (key, pod) in cluster.addressed_pods().filter(|(_, pod)| pod.deletion.is_none() && pod.ready) {
        for address in pod.addresses.iter() {
            let Some(other) = holders.insert(*address, key) else { continue };
            let message = format!(
                "it has the address {address}, and so has {other}: delete one, and look for a second allocator"
            );
            return Some(Reason::RangeMismatch.risk(ObjectRef::pod(key), message));
        }
    }
    None
}
