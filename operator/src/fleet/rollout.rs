//! Applies the DaemonSets of the agent and the addon, and says how their rollout stands.

use podnet_crds::Rollout;

use super::replacements::choose;
use super::{Fleet, Member, engine, is_agent};
use crate::manifests::{lacks_supervisor, selects};
use crate::model::{
    Action, Cluster, DaemonSet, ObjectRef, Obstacle, Presence, Progress, Reason, Snapshot, Standing, State, Template,
    Workload, runs_policy_engine, speaks_protocol,
};
use crate::names;

/// The nodes whose agent is of another release, or has yet to be told to enforce policy. No move goes on with those.
pub fn outdated_agents(cluster: &Cluster, template: &Template) -> Vec<Obstacle> {
    let mut outdated = Vec::new();
    for (name, node, presence) in cluster.nodes() {
        let Some(report) = cluster.report(name) else { continue };
        let is_current = speaks_protocol(report) && (template.engine.is_none() || runs_policy_engine(report));
        if !is_current && (presence == Presence::Deleted || selects(template, node)) {
            let message = if presence == Presence::Unreachable {
                "its agent is not current, and kubelet has stopped reporting: repair the node, or delete its Node"
            } else {
                "its agent is not current: let the agents roll out, with spec.rollout not paused and no other release in \
                 spec.agent.image"
            };
            outdated.push(Reason::AgentOutdated.at(ObjectRef::node(name), message));
        }
    }
    outdated
}

/// One pass of the rollout. `is_held` says that a pause keeps a newer template back. `chores` are the addons' own.
pub fn step(
    cluster: &Cluster,
    fleet: &Fleet,
    is_held: bool,
    chores: Vec<Action>,
    state: &mut State,
    actions: &mut Vec<Action>,
) -> Standing {
    let snapshot = cluster.snapshot;
    let mut pace = match snapshot.spec() {
        Some(spec) => spec.rollout.clone(),
        None => Rollout { paused: true, ..Rollout::default() },
    };
    // A tracked addon's DaemonSet sets its own pace, so there is nothing to pause.
    pace.paused &= fleet.tracker.is_none();
    let is_tidying = chores.iter().any(|chore| !matches!(chore, Action::RestartAgent { .. }));
    actions.extend(chores);

    let mut refusal = None;
    let mut are_all_observed = true;
    let mut are_agents_first = false;
    for workload in &fleet.workloads {
        if engine::is_still_kube_router(workload, &state.template) {
            continue;
        }
        let live = snapshot.daemon_set(workload.name);
        if !workload.surges && live.is_some_and(|set| awaits_supervisor(fleet, set)) {
            are_agents_first = true;
        } else if is_applied(snapshot, workload) {
            are_all_observed &= live.is_some_and(|set| set.observed);
        } else {
            are_all_observed = false;
            refusal = refusal.or(snapshot.memory.refusals.get(workload.name));
            let reset = live.is_some_and(|set| set.shared);
            actions.push(Action::ApplyAddon { workload: Box::new(workload.clone()), reset });
        }
    }
    if are_all_observed && !pace.paused && fleet.tracker.is_none() {
        for member in choose(cluster, state, fleet, &pace) {
            let pods = member.outdated.iter().filter(|pod| !are_agents_first || is_agent(pod));
            actions.extend(pods.copied().map(Action::restart));
        }
    }

    if let Some(why) = refusal {
        return Reason::AddonRefused.stalled(format!("the API server refused the addon's DaemonSet: {why}"));
    }
    if is_tidying {
        return Reason::RollingOut.working("removing a DaemonSet that no node needs any more");
    }
    assess(cluster, fleet, &pace, is_held, state)
}

/// Whether an addon runs without a supervisor, and no agent has shown yet that the stored image has one.
fn awaits_supervisor(fleet: &Fleet, set: &DaemonSet) -> bool {
    lacks_supervisor(set) && !fleet.members.iter().any(|member| member.has_current_agent)
}

/// Whether a DaemonSet is as podnet's last apply of this very workload left it.
fn is_applied(snapshot: &Snapshot, workload: &Workload) -> bool {
    let (Some(live), Some(applied)) = (snapshot.daemon_set(workload.name), snapshot.memory.applied.get(workload.name))
    else {
        return false;
    };
    live.uid == applied.uid && live.generation == applied.generation && applied.digest == workload.fingerprint()
}

/// How the nodes stand, and the clock behind the deadline.
fn assess(cluster: &Cluster, fleet: &Fleet, pace: &Rollout, is_held: bool, state: &mut State) -> Standing {
    let previous = state.rollout.take();
    let total = fleet.with_nodes().count();
    let ready = fleet.with_nodes().filter(|member| member.cause.is_none()).count();
    let expected = cluster.snapshot.spec().map(|spec| spec.expected_nodes.unwrap_or(0).max(1) as usize);
    state.reached_expected_nodes |= expected.is_some_and(|expected| ready >= expected);
    let still_expected = if state.reached_expected_nodes { None } else { expected };
    let count = match still_expected {
        Some(expected) if expected > total => format!("{ready} of {expected} expected nodes are ready"),
        _ => format!("{ready} of {total} nodes are ready"),
    };

    if let Some(starved) = fleet.with_nodes().find(|member| member.has(Reason::RangeFull)).and_then(Member::not_ready) {
        return Reason::RangeFull.stalled(format!("{count}; {starved}"));
    }
    let has_outdated = fleet.with_nodes().any(|member| !member.outdated.is_empty() || member.has(Reason::Outdated));
    if pace.paused && (is_held || has_outdated) {
        return Reason::RolloutPaused.waiting(format!("{count}; set spec.rollout.paused to false to go on"));
    }
    // A mesh forms no ring until most of the expected nodes are there, and waiting for them has no deadline.
    let lacks_quorum = still_expected.is_some_and(|expected| total <= expected / 2);
    if lacks_quorum && fleet.with_nodes().all(|member| member.has(Reason::AwaitingRing)) {
        return Reason::WaitingForNodes.waiting(count);
    }
    let (Some(worst), Some(config)) = (worst_node(fleet), cluster.snapshot.config()) else {
        if let Some(member) = fleet.members.iter().find(|it| !it.has_node() && has_outdated_agent(cluster, fleet, it)) {
            let message =
                format!("{count}; {} has just been deleted, and may come back with an outdated agent", member.name);
            return Reason::RollingOut.working(message);
        }
        if still_expected.is_some() || total == 0 {
            return Reason::WaitingForNodes.waiting(count);
        }
        return Reason::NetworkReady.done(count);
    };

    let revisions: String = fleet.workloads.iter().map(|workload| workload.revision.as_str()).collect();
    let work = format!("{revisions}/{}/{}", config.uid, config.generation);
    let progress = state.rollout.insert(Progress::track(previous.as_ref(), work, ready as i64, cluster.now));
    let message = format!("{count}; {worst}");
    if progress.is_overdue(pace.progress_deadline_seconds, cluster.now) {
        Reason::RolloutDeadlineExceeded.stalled(message)
    } else if has_outdated {
        Reason::RollingOut.working(message)
    } else {
        Reason::NodesNotReady.working(message)
    }
}

/// The node that is not ready for the gravest cause. One in its turn is the migration's to account for.
fn worst_node(fleet: &Fleet) -> Option<Obstacle> {
    let pending = fleet.with_nodes().filter(|member| member.cause.is_some() && !member.has(Reason::Moving));
    let mildness = |member: &&Member| (member.cause.as_ref().is_some_and(|it| !it.fault), member.has(Reason::Outdated));
    pending.min_by_key(mildness)?.not_ready()
}

/// Whether a node has an agent pod of another revision, even one that is stopping.
fn has_outdated_agent(cluster: &Cluster, fleet: &Fleet, member: &Member) -> bool {
    let mut agents = cluster.pods_on(member.name).filter(is_agent);
    agents.any(|(_, pod)| pod.template.labels.get(names::REVISION_LABEL) != Some(&fleet.agent_revision))
}
