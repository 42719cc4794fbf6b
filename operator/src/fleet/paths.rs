//! Judges the nodes by their standing checks, which no one node's report can do.

use std::collections::BTreeSet;

use podnet_crds::{AddonType, PathReport};

use super::{DesiredNetwork, Fleet, Member, Packets};
use crate::model::blame;
use crate::model::{
    CONFIG, Cluster, Finding, Kubelet, Loss, Node, Reason, State, elapsed, explain, some_of, speaks_protocol,
};

/// How long after its pods start a node's losses may still be left over from their restart.
const GRACE_SECONDS: i64 = 15;
/// The taints with which autoscalers announce that a node is about to go.
const LEAVING: [&str; 2] = ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"];

/// The report of a node that sends and answers probes.
pub fn probing<'a>(member: &Member<'a>) -> Option<&'a PathReport> {
    let report = member.report?;
    if !member.working && !member.is_full() {
        return None;
    }
    report.paths.as_ref().filter(|paths| paths.unavailable.is_empty())
}

/// The same, unless the node is in its turn, which the migration checks.
fn watched<'a>(member: &Member<'a>) -> Option<&'a PathReport> {
    if member.has(Reason::Moving) { None } else { probing(member) }
}

fn is_leaving(node: &Node) -> bool {
    // In a graceful shutdown, kubelet turns NotReady first.
    node.deleting
        || node.kubelet != Kubelet::Ready && !node.kubelet.lacks_network()
        || node.taints.iter().any(|taint| LEAVING.contains(&&*taint.key))
}

fn has_new_pod(cluster: &Cluster, member: &Member) -> bool {
    member.pods().any(|(_, pod)| !elapsed(pod.since, cluster.now, GRACE_SECONDS))
}

/// Gives each node its verdict. `carrier` says what an addon's traffic travels as.
pub fn judge(cluster: &Cluster, desired: &DesiredNetwork, fleet: &mut Fleet, carrier: impl Fn(AddonType) -> String) {
    if desired.state.settings.skips_checks {
        return;
    }
    let (mut losses, mut doubted) = (Vec::new(), BTreeSet::new());
    for member in &fleet.members {
        let Some(report) = watched(member) else { continue };
        if report.faults.is_empty() || is_leaving(member.node) {
            continue;
        }
        for fault in &report.faults {
            // A peer whose agent is away answers no probe, while its pods work.
            let Some(peer) = fleet.get(&fault.peer).filter(|it| watched(it).is_some() && !is_leaving(it.node)) else {
                continue;
            };
            let (is_new, peer_is_new) = (has_new_pod(cluster, member), has_new_pod(cluster, peer));
            if is_new || !report.crossed {
                doubted.insert(member.name);
            }
            if peer_is_new {
                doubted.insert(peer.name);
            }
            if !is_new && !peer_is_new {
                losses.push(Loss::of(member.name, fault));
            }
        }
    }
    let blamed = blame(&losses);
    for member in &mut fleet.members {
        let Some(report) = watched(member) else { continue };
        if let Some(own) = blamed.get(member.name) {
            let (symptom, message) = explain(member.name, own, &carrier(member.network.addon));
            member.packets = Packets::Lost(symptom);
            member.cause = member.cause.take().filter(|it| it.fault).or(Some(Reason::PeerUnreachable.fault(message)));
        } else if !report.settled || doubted.contains(member.name) {
            member.packets = Packets::Awaited;
            member
                .cause
                .get_or_insert_with(|| Reason::Checking.under_way("its first probes have not been answered yet"));
        } else {
            member.packets = Packets::Pass;
        }
    }
}

/// Whether a node's agent is expected to probe, and has not said that it does.
fn lacks_probes(member: &Member) -> bool {
    member.is_usable() && !member.has(Reason::Moving) && member.packets == Packets::Unmeasured
}

/// The nodes whose readiness rests on no packet, and a finding that says so.
pub fn unmeasured(fleet: &Fleet, state: &State) -> (usize, Option<Finding>) {
    let nodes = Vec::from_iter(fleet.members.iter().filter(|member| lacks_probes(member)));
    let failure = nodes.iter().filter_map(|it| it.report?.paths.as_ref()).find(|paths| !paths.unavailable.is_empty());
    let is_outdated = nodes.iter().any(|member| member.report.is_some_and(|it| !speaks_protocol(it)));
    let names = some_of(nodes.iter().map(|member| member.name));
    let message = match failure {
        // The user knows, and an agent that has only just been told to probe is about to.
        _ if nodes.is_empty() || state.settings.skips_checks => None,
        _ if fleet.tracker.is_some() => Some(format!(
            "packets between nodes are not measured, since podnet runs no agent with {:?}: readiness rests on the addon's \
             own pods and tunnel addresses. Run `podnet check` to test real traffic",
            state.applied.addon
        )),
        Some(paths) => Some(format!("packets are not measured on {names}: {}", paths.unavailable)),
        None if is_outdated => {
            Some(format!("packets are not measured on {names}, until the agent there is of this release"))
        }
        None => None,
    };
    (nodes.len(), message.map(|message| Reason::NotMeasured.note(CONFIG, message)))
}
