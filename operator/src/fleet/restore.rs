//! After a restore of etcd: the subnets that hosts still use and that the store has forgotten.
//!
//! Each agent goes on routing what it routed before, and reports it. The operator gives none of it to another node, and
//! tells the agents to forget it once no host can be using it. No node is ever told to route on another's word.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use podnet_crds::{Restored, cidr};

use super::witnesses::Lost;
use super::{Fleet, Member};
use crate::model::{Cluster, Finding, Header, Kubelet, ObjectRef, Presence, Reason, State, Time, elapsed};
use crate::names::GONE_ANNOTATION;

/// How the checkpoints begin that ask every agent for its word.
const ROLL_CALL: &str = "restore/";

/// How long agents are given in any case to report a restore.
const PAUSE_SECONDS: i64 = 15;
/// How long the first answer is waited for. The restore may have voided the agents' tokens, so that kubelet must replace them.
const PATIENCE_SECONDS: i64 = 300;

/// An agent need not have its own subnets in force for that: what it remembers may be the very thing that keeps one from it.
fn has_answered(member: &Member, call: &str) -> bool {
    member.presence == Presence::Present && member.report.is_some_and(|report| report.checkpoint == call)
}

/// When the operator saw the store go back, while agents may not have answered yet.
pub fn recent(cluster: &Cluster) -> Option<Time> {
    cluster.snapshot.memory.restored_at.filter(|at| !elapsed(*at, cluster.now, PATIENCE_SECONDS))
}

/// The roll call after a restore, until it is answered. Any agent from before then knows every subnet that was in use.
fn first_call(cluster: &Cluster, fleet: &Fleet) -> Option<String> {
    let at = recent(cluster)?;
    let call = format!("{ROLL_CALL}{}", at.timestamp_millis());
    // One that is unreachable, or whose Node is being created again, may be the only one that knows.
    let mut asked = fleet.members.iter().filter(|member| !member.subnets.is_empty());
    let knows = |it: &Member| {
        it.has_node() && it.node.created < at || it.report.is_some_and(|report| report.restored.is_some())
    };
    let is_answered = asked.clone().any(|member| has_answered(member, &call) && knows(member))
        || asked.all(|member| has_answered(member, &call));
    (!is_answered && cluster.table.header.is_none_or(|header| header.forget != call)).then_some(call)
}

/// Whether agents may still be about to report subnets that look free. A migration has no checkpoint to spare for asking.
pub fn holds_allocation(cluster: &Cluster, state: &State, fleet: &Fleet) -> bool {
    cluster.snapshot.memory.restored_at.is_some_and(|at| !elapsed(at, cluster.now, PAUSE_SECONDS))
        || state.running().is_none() && first_call(cluster, fleet).is_some()
}

fn is_gone(cluster: &Cluster, node: &str) -> bool {
    cluster.snapshot.config().is_some_and(|config| config.gone.iter().any(|it| it == node))
}

/// The reports of agents that have not been told to forget yet, each with its node.
fn reports<'a>(cluster: &Cluster<'a>) -> impl Iterator<Item = (&'a str, &'a Restored)> + use<'a> {
    let (snapshot, order) = (cluster.snapshot, cluster.table.header.map_or("", |header| &header.forget));
    let restored = snapshot.node_networks.iter().filter_map(|(name, network)| {
        let restored = network.report.as_ref()?.restored.as_ref()?;
        if snapshot.nodes.get(name).is_some() { Some((name, restored)) } else { None }
    });
    restored.filter(move |(_, restored)| order.is_empty() || restored.since == order)
}

/// When the operator saw the store go back, unless the agents have been told to forget since.
fn unsettled_restore(cluster: &Cluster) -> Option<Time> {
    let order = cluster.table.header.and_then(|header| header.forget.strip_prefix(ROLL_CALL));
    let ordered_at: Option<i64> = order.and_then(|millis| millis.parse().ok());
    cluster.snapshot.memory.restored_at.filter(|at| ordered_at < Some(at.timestamp_millis()))
}

/// What the agents remember, as far as that is believed.
pub fn lost<'a>(cluster: &Cluster<'a>) -> Lost<'a> {
    Lost::gather(reports(cluster), unsettled_restore(cluster).is_some())
}

/// The hosts that cannot speak for themselves, and that the user has not declared gone.
fn silent_hosts<'a>(cluster: &Cluster<'a>) -> BTreeMap<&'a str, BTreeSet<IpNet>> {
    let mut hosts = lost(cluster).hosts;
    hosts.retain(|name, _| cluster.snapshot.nodes.get(name).is_none() && !is_gone(cluster, name));
    hosts
}

/// Takes the next step toward forgetting, in a header at rest: first a roll call, and once it is answered the order.
pub fn advance(cluster: &Cluster, fleet: &Fleet, header: &mut Header) {
    if let Some(call) = first_call(cluster, fleet) {
        return header.checkpoint = call;
    }
    if reports(cluster).next().is_none() {
        // Nothing was lost, and from now on no single agent is believed.
        if let Some(at) = unsettled_restore(cluster)
            && elapsed(at, cluster.now, PATIENCE_SECONDS)
            && fleet.members.iter().all(|member| member.working && has_answered(member, &header.checkpoint))
        {
            header.forget = format!("{ROLL_CALL}{}", at.timestamp_millis());
        }
        return;
    }
    if !header.checkpoint.starts_with(ROLL_CALL) || header.checkpoint == header.forget {
        header.checkpoint = format!("{ROLL_CALL}{}", cluster.now.timestamp_millis());
    } else if fleet
        .members
        .iter()
        .all(|member| has_answered(member, &header.checkpoint) || is_gone(cluster, member.name))
        && reports(cluster).all(|(_, restored)| restored.sandboxes == 0)
        && silent_hosts(cluster).is_empty()
    {
        header.forget.clone_from(&header.checkpoint);
    }
}

/// The hosts that joined after the snapshot was taken, and those that cannot say what they use.
pub fn findings(cluster: &Cluster) -> Vec<Finding> {
    let finding = |(node, subnets): (&&str, &BTreeSet<IpNet>)| {
        let message = format!(
            "a restore of etcd lost this Node, and its host may still use {}, which podnet keeps free: restart its kubelet. \
             If the machine is gone for good, add {node} to the NetworkConfig's annotation {GONE_ANNOTATION}",
            cidr::join(&Vec::from_iter(subnets.iter().copied()))
        );
        Reason::StoreRestored.risk(ObjectRef::node(node), message)
    };
    let is_restored = !lost(cluster).ranges.is_empty();
    let away = cluster.snapshot.nodes.iter().filter(|(name, node)| {
        is_restored && node.kubelet == Kubelet::Unreachable && cluster.is_set_up(name) && !is_gone(cluster, name)
    });
    let away = away.map(|(node, _)| {
        let message = "the subnets that a restore of etcd lost stay taken until this node says whether it uses any: \
                       repair it, or delete its Node";
        Reason::StoreRestored.risk(ObjectRef::node(node), message)
    });
    silent_hosts(cluster).iter().map(finding).chain(away).collect()
}
