//! Chooses the nodes whose outdated pods of the agent and the addon are replaced, no faster than is safe.

use podnet_crds::Rollout;

use super::{Fleet, Member, Packets, engine, is_agent};
use crate::model::{Cluster, KeyedPod, Presence, Reason, State, Symptom, elapsed};

/// How long the first node must run a new revision before others follow, to catch a crash just after start.
const SOAK_SECONDS: i64 = 5;

/// The nodes whose pods to replace now.
///
/// The budget is counted from the nodes themselves, so it holds across revisions and restarts. Until a revision has
/// worked somewhere, it is tried on one node at a time, and on a broken one first.
pub fn choose<'f, 'a>(cluster: &Cluster, state: &State, fleet: &'f Fleet<'a>, pace: &Rollout) -> Vec<&'f Member<'a>> {
    if fleet.members.iter().all(|member| member.outdated.is_empty()) {
        return Vec::new();
    }
    let witnesses = witnesses(cluster, fleet);
    let is_proven = witnesses.iter().any(|it| it.updated && it.working && passes_checks(it) && has_soaked(cluster, it));
    // An agent that is up may only be late with its report, so it is not risked while another is down.
    let spares_running = !is_proven && witnesses.iter().any(|member| !runs(cluster, member));

    let (mut healthy, mut broken, mut untestable) = (Vec::new(), Vec::new(), Vec::new());
    for member in &fleet.members {
        if member.outdated.is_empty()
            || member.presence != Presence::Present
            || engine::is_awaited(state, &fleet.workloads, member)
        {
            continue;
        }
        let is_running = runs(cluster, member);
        if member.working && is_running {
            healthy.push(member);
        } else if spares_running && is_running {
            continue;
        } else if is_testable(member) {
            broken.push(member);
        } else {
            untestable.push(member);
        }
    }
    let down = witnesses.iter().filter(|member| is_down(cluster, member)).count();
    healthy.truncate(pace.max_unavailable.of(fleet.members.len()).saturating_sub(down));

    let mut chosen = broken;
    chosen.extend(healthy);
    if !is_proven {
        let is_on_trial = witnesses.iter().any(|member| has_begun_update(member));
        chosen.truncate(if is_on_trial { 0 } else { 1 });
    }
    chosen.extend(untestable);

    // The node on trial may be waiting for another, as one in a mesh does for its founder. Pods that cannot even start have
    // nothing to lose, so they do not wait for it in turn.
    if chosen.is_empty() && witnesses.iter().any(|member| has_started(member) && has_soaked(cluster, member)) {
        for member in witnesses {
            if member.presence == Presence::Present && member.outdated.iter().any(|(_, pod)| pod.cannot_start()) {
                chosen.push(member);
            }
        }
    }
    chosen
}

/// The nodes that say something about the revision.
///
/// One that is unreachable does only if this very revision may have made it so. Any other would use up the budget for
/// good, and no fix could reach the rest.
fn witnesses<'f, 'a>(cluster: &Cluster, fleet: &'f Fleet<'a>) -> Vec<&'f Member<'a>> {
    let (mut newest_old_agent, mut newest_old_addon) = (None, None);
    for pod in fleet.members.iter().flat_map(|member| &member.outdated) {
        let newest = if is_agent(pod) { &mut newest_old_agent } else { &mut newest_old_addon };
        *newest = Some(pod.1.created).max(*newest);
    }
    let is_of_this_rollout = |pod: KeyedPod| {
        let newest_old = if is_agent(&pod) { newest_old_agent } else { newest_old_addon };
        newest_old.is_some_and(|created| pod.1.created >= created)
    };
    let is_suspect = |member: &Member| {
        // Where the watch has yet to show a restart or the pod that follows, that may be running already.
        let mut agents = cluster.snapshot.pods.daemons_and_probes(member.name).filter(is_agent);
        member.outdated.is_empty() && member.pods().any(is_of_this_rollout)
            || agents.all(|(_, pod)| cluster.snapshot.memory.is_unseen(pod))
    };
    fleet.members.iter().filter(|it| is_testable(it) && (it.is_reachable() || is_suspect(it))).collect()
}

/// A node without a subnet or an address fails whatever it runs.
fn is_testable(member: &Member) -> bool {
    let has_subnet = !member.subnets.is_empty() || !member.network.has_subnets();
    !member.has_node() || has_subnet && !member.node.addresses.is_empty()
}

/// Whether its agent's pod is ready, and sure to stay.
fn runs(cluster: &Cluster, member: &Member) -> bool {
    member.agent.is_some_and(|(key, pod)| cluster.snapshot.memory.is_dependable(key, pod))
}

/// A revision may be what loses the packets. But the MTU can be lowered only once every agent is able to.
fn passes_checks(member: &Member) -> bool {
    !member.updated || matches!(member.packets, Packets::Unmeasured | Packets::Pass | Packets::Lost(Symptom::TooLarge))
}

/// Whether it counts against `maxUnavailable`. A node in its turn is empty, and a pause may keep it so for long.
fn is_down(cluster: &Cluster, member: &Member) -> bool {
    let is_in_turn = member.updated && member.has(Reason::Moving);
    !is_in_turn && (!member.working || !runs(cluster, member) || !passes_checks(member))
}

/// Whether it has the new pods, or has lost an old one.
fn has_begun_update(member: &Member) -> bool {
    let lacks_addon_pod = member.addon.is_some_and(|addon| addon.pod.is_none()) && !member.network.addon.is_unmanaged();
    member.outdated.is_empty() || member.agent.is_none() || lacks_addon_pod
}

fn has_started(member: &Member) -> bool {
    member.updated && member.pods().all(|(_, pod)| pod.waiting.is_none())
}

fn has_soaked(cluster: &Cluster, member: &Member) -> bool {
    member.pods().all(|(_, pod)| elapsed(pod.since, cluster.now, SOAK_SECONDS))
}
