//! Renders the addon, and replaces its pods no faster than is safe.

use super::{Fleet, Member, Packets, is_agent};
use crate::prelude::*;

/// How long the first node must run a new revision before others follow, to catch a crash just after start.
const SOAK_SECONDS: i64 = 5;

/// One pass of the rollout. `held` says that a pause keeps a newer template back. `chores` are the addons' own.
pub fn step(
    cluster: &Cluster,
    fleet: &Fleet,
    held: bool,
    chores: Vec<Action>,
    state: &mut State,
    actions: &mut Vec<Action>,
) -> Standing {
    let snapshot = cluster.snapshot;
    let pace = snapshot.spec().map_or(Rollout { paused: true, ..Rollout::default() }, |spec| spec.rollout.clone());
    let unused = chores.iter().any(|chore| !matches!(chore, Action::RestartAgent { .. }));
    let tidying = unused.then(|| Reason::RollingOut.working("removing a DaemonSet that no node needs any more"));
    actions.extend(chores);
    if fleet.tracker.is_some() {
        // Someone else's DaemonSet sets its own pace, so there is nothing to pause.
        return tidying.unwrap_or_else(|| assess(cluster, fleet, &Rollout { paused: false, ..pace }, false, state));
    }
    let found = |name: &str| snapshot.daemon_set(name);
    let in_force = |workload: &&Workload| {
        found(workload.name).zip(snapshot.memory.applied.get(workload.name)).is_some_and(|(found, applied)| {
            (&found.uid, found.generation) == (&applied.uid, applied.generation)
                && applied.digest == workload.fingerprint()
        })
    };
    let due: Vec<&Workload> = fleet.workloads.iter().filter(|workload| !in_force(workload)).collect();
    actions.extend(due.iter().map(|workload| Action::ApplyAddon {
        workload: Box::new((*workload).clone()),
        reset: found(workload.name).is_some_and(|found| found.shared),
    }));
    if due.is_empty()
        && !pace.paused
        && fleet.workloads.iter().all(|it| found(it.name).is_some_and(|found| found.observed))
    {
        let restarts = choose(cluster, fleet, &pace).into_iter().flat_map(|member| &member.outdated);
        actions.extend(restarts.copied().map(Action::restart));
    }
    match due.iter().find_map(|workload| snapshot.memory.refusals.get(workload.name)) {
        Some(why) => Reason::AddonRefused.stalled(format!("the API server refused the addon's DaemonSet: {why}")),
        None => tidying.unwrap_or_else(|| assess(cluster, fleet, &pace, held, state)),
    }
}

/// The nodes whose agent to replace now.
///
/// The budget is counted from the nodes themselves, so it holds across revisions and restarts. Until a revision has
/// worked somewhere, it is tried on one node at a time, and on a broken one first.
fn choose<'f, 'a>(cluster: &Cluster, fleet: &'f Fleet<'a>, pace: &Rollout) -> Vec<&'f Member<'a>> {
    // A node without a subnet or address fails whatever it runs, so it says nothing about a revision.
    let testable = |member: &&Member| {
        (!member.subnets.is_empty() || !member.network.has_subnets()) && !member.node.addresses.is_empty()
    };
    // A node that is unreachable counts only if this very revision may have made it so. Any other would use up the
    // budget for good, and no fix could reach the rest.
    let last_outdated = [false, true].map(|of_agents| {
        let outdated = fleet.members.iter().flat_map(|member| &member.outdated);
        outdated.filter(|pod| is_agent(pod) == of_agents).map(|(_, pod)| pod.created).max()
    });
    let is_later = |pod: KeyedPod| last_outdated[usize::from(is_agent(&pod))].is_some_and(|last| pod.1.created >= last);
    let is_suspect = |member: &Member| {
        // Where the watch has yet to show a restart or the pod that follows, that may be running already.
        let mut agents = cluster.snapshot.pods.residents(member.name).filter(is_agent);
        member.outdated.is_empty() && member.pods().any(is_later)
            || agents.all(|(_, pod)| cluster.snapshot.memory.is_unseen(pod))
    };
    let members = || fleet.members.iter().filter(testable).filter(|member| member.is_reachable() || is_suspect(member));
    let soaked = |member: &Member| member.pods().all(|(_, pod)| elapsed(pod.since, cluster.now, SOAK_SECONDS));
    // A revision may be what loses the packets. But the MTU can be lowered only once every agent is able to.
    let passes = |member: &Member| {
        !member.updated
            || matches!(member.packets, Packets::Unmeasured | Packets::Pass | Packets::Lost(Symptom::TooLarge))
    };
    let proven = members().any(|member| member.updated && member.working && passes(member) && soaked(member));
    let is_up = |(key, pod): KeyedPod| cluster.snapshot.memory.is_dependable(key, pod);
    let runs = |member: &Member| member.agent.is_some_and(is_up);
    let has_agent = |node: &&str| cluster.pods_on(node).any(|pod| is_agent(&pod) && is_up(pod));
    let absent = cluster.absent().filter(|node| !has_agent(node)).count();
    let on_trial = absent > 0
        || members().any(|member| {
            member.outdated.is_empty()
                || member.agent.is_none()
                || member.addon.is_some_and(|it| it.pod.is_none() && !member.network.addon.is_guest())
        });
    // A node in its turn is empty, and a pause may keep it so for long.
    let moves = |member: &Member| member.updated && member.has(Reason::Moving);
    let down = absent
        + members().filter(|member| (!member.working || !runs(member) || !passes(member)) && !moves(member)).count();
    // An agent that is up may only be late with its report, so it is not risked while another is down.
    let spare_running = !proven && !members().all(runs);

    // An agent that begins to enforce policy cuts new pods off until its engine runs, so it waits for that one's pod.
    let awaits_engine = |member: &Member| {
        let is_due = |(key, pod): KeyedPod| pod.ready || member.outdated.iter().any(|(old, _)| *old == key);
        member.addressing == Addressing::Agent
            && member.addon.is_some_and(|engine| !engine.pod.is_some_and(is_due))
            && member.report.is_some_and(|report| !Capability::Policy.is_in(report))
    };
    let outdated = fleet.members.iter().filter(|m| !m.outdated.is_empty() && m.is_reachable() && !awaits_engine(m));
    let (healthy, broken): (Vec<_>, Vec<_>) = outdated.partition(|member| member.working && runs(member));
    let broken = broken.into_iter().filter(|member| !(spare_running && runs(member)));
    let room = pace.max_unavailable.of(fleet.members.len()).saturating_sub(down);
    let (broken, untestable): (Vec<_>, Vec<_>) = broken.partition(testable);
    let limit = if proven { usize::MAX } else { usize::from(!on_trial) };
    let mut chosen: Vec<_> =
        broken.into_iter().chain(healthy.into_iter().take(room)).take(limit).chain(untestable).collect();
    // The node on trial may be waiting for another, as one in a mesh does for its founder. Pods that cannot even start have
    // nothing to lose, so they do not wait for it in turn.

    let started = |member: &Member| member.updated && member.pods().all(|(_, pod)| pod.waiting.is_none());
    if chosen.is_empty() && members().any(|member| started(member) && soaked(member)) {
        let is_dead = |member: &&Member| member.outdated.iter().any(|(_, pod)| pod.cannot_start());
        chosen.extend(members().filter(|member| member.is_reachable()).filter(is_dead));
    }
    chosen
}

/// How the nodes stand, and the clock behind the deadline.
fn assess(cluster: &Cluster, fleet: &Fleet, pace: &Rollout, held: bool, state: &mut State) -> Standing {
    let (total, previous) = (fleet.members.len(), state.rollout.take());
    let ready = fleet.members.iter().filter(|member| member.cause.is_none()).count();
    let expected = cluster.snapshot.spec().map(|spec| spec.expected_nodes.unwrap_or(0).max(1) as usize);
    state.reached_expected_nodes |= expected.is_some_and(|expected| ready >= expected);
    let short = expected.filter(|_| !state.reached_expected_nodes);
    let count = match short {
        Some(expected) if expected > total => format!("{ready} of {expected} expected nodes are ready"),
        _ => format!("{ready} of {total} nodes are ready"),
    };

    // A node in its turn is the migration's to account for, which may be paused.
    let pending = fleet.members.iter().filter(|member| member.cause.is_some() && !member.has(Reason::Moving));
    let worst = pending.min_by_key(|m| (m.cause.as_ref().is_some_and(|cause| !cause.fault), m.has(Reason::Outdated)));
    let outdated = fleet.members.iter().any(|member| !member.outdated.is_empty());

    if let Some(starved) = fleet.members.iter().find(|member| member.has(Reason::RangeFull)).and_then(Member::not_ready)
    {
        return Reason::RangeFull.stalled(format!("{count}; {starved}"));
    }
    if pace.paused && (held || outdated) {
        return Reason::RolloutPaused.waiting(format!("{count}; set spec.rollout.paused to false to go on"));
    }
    // A mesh forms no ring until most of the expected nodes are there, and waiting for them has no deadline.
    let awaits_ring = |member: &Member| member.has(Reason::AwaitingRing);
    if short.is_some_and(|expected| total <= expected / 2) && fleet.members.iter().all(awaits_ring) {
        return Reason::WaitingForNodes.waiting(count);
    }
    let (Some(worst), Some(config)) = (worst.and_then(Member::not_ready), cluster.snapshot.config()) else {
        let is_outdated = |pod: KeyedPod| {
            is_agent(&pod) && pod.1.shape.labels.get(names::REVISION_LABEL).is_none_or(|it| *it != fleet.agent_revision)
        };
        if let Some(node) = cluster.absent().find(|node| cluster.pods_on(node).any(is_outdated)) {
            let message = format!("{count}; {node} has just been deleted, and may come back with an outdated agent");
            return Reason::RollingOut.working(message);
        }
        return match short.is_some() || total == 0 {
            true => Reason::WaitingForNodes.waiting(count),
            false => Reason::NetworkReady.done(count),
        };
    };
    let revisions: String = fleet.workloads.iter().map(|workload| workload.revision.as_str()).collect();
    let work = format!("{revisions}/{}/{}", config.uid, config.generation);
    let progress = state.rollout.insert(Progress::track(previous.as_ref(), work, ready as i64, cluster.now));
    if progress.is_overdue(pace.progress_deadline_seconds, cluster.now) {
        Reason::RolloutDeadlineExceeded.stalled(format!("{count}; {worst}"))
    } else {
        let reason = if outdated { Reason::RollingOut } else { Reason::NodesNotReady };
        reason.working(format!("{count}; {worst}"))
    }
}
