//! Chooses the pods to restart: a batch of nodes at a time, within budgets, and never by force.

use super::rollouts::{self, Route};
use super::rules::{Rules, Tally, Terms};
use super::{Facts, Steps, switchover};
use crate::plan::held;
use crate::prelude::*;

/// How long past its grace period a pod may linger before the next batch starts without it.
const LINGER_SECONDS: i64 = 30;
/// How long Services are given to drop a withdrawn pod. kube-proxy writes its rules at most once a second.
const WITHDRAW_SECONDS: i64 = 2;
/// How often a pod is withdrawn if kubelet calls it ready again before its eviction.
const WITHDRAWALS: u32 = 3;

/// How many pods are named for each kind of wait. Naming all 150,000 would take more memory than knowing them.
const NAMED_LIMIT: usize = 64;

/// How many pods beyond the batch are looked at only to say what will hold them back.
const LOOK_AHEAD: usize = 2000;

/// The most restarts that one pass asks for. It has no time for more.
const DUE_LIMIT: usize = 4000;

/// What to do about one pod.
enum Choice {
    Evict,
    /// Begins its Deployment's update, which takes this many pods from its budgets.
    RollOut(Action, u32),
    /// Its restart has begun, and its batch waits for that.
    Begun(Reason, String),
    Blocked(Reason, String),
}

fn choose(facts: &Facts, rules: &Rules, (key, pod): KeyedPod, route: Option<&Route>, tally: &Tally) -> Choice {
    let (memory, workloads) = (&facts.cluster.snapshot.memory, &facts.restarter().workloads);
    let (blocked, object) = (|(reason, message)| Choice::Blocked(reason, message), || workloads.object(key, pod));
    // A pod that came too late to start on a drained node is only in the way.
    let route = route.filter(|_| !pod.addresses.is_empty());
    match (route, rules.bar(key, pod)) {
        (Some(Route::UnderWay(_)), _) => Choice::Begun(Reason::RollingUpdate, format!("{} is replacing it", object())),
        (_, Some(bar)) => blocked(bar),
        (Some(Route::Stuck), _) => Choice::Blocked(
            Reason::RollingUpdate,
            format!("the new pods of {} do not become ready: find out why", object()),
        ),
        (Some(Route::Theirs), _) if pod.ready => {
            Choice::Blocked(Reason::RollingUpdate, format!("{} is in a rolling update of its own", object()))
        }
        (Some(Route::Queued), _) if pod.ready => {
            Choice::Blocked(Reason::RollingUpdate, "another restart holds the room in its namespace's quota".into())
        }
        (Some(Route::Begin(action, pods)), _) if pod.ready => {
            rules.by_budget(pod, *pods, tally).map_or_else(|| Choice::RollOut(action.clone(), *pods), blocked)
        }
        (Some(Route::Evict(why)), _)
            if is_lone_server(facts, pod) && !facts.accepts(&Reason::SingleReplica, &object()) =>
        {
            let fix = format!("mend that, or add SingleReplica:{} to acceptedRisks", object());
            Choice::Blocked(
                Reason::SingleReplica,
                format!("it is the only pod, and would be evicted since {why}: {fix}"),
            )
        }
        (None, _) if is_unaccepted_loner(facts, pod, &object) => {
            let fix = format!("scale it up, or add SingleReplica:{} to acceptedRisks", object());
            Choice::Blocked(Reason::SingleReplica, format!("it is the only pod of its workload: {fix}"))
        }
        // Its successor waits for its place, and is no replica that could be ready first.
        (Some(Route::Evict(_)), _) if is_alone(facts, pod) && pod.ready => {
            rules.by_budget(pod, 1, tally).map_or(Choice::Evict, blocked)
        }
        _ if memory.is_withdrawn(key)
            && memory.withdrawals.get(key).is_some_and(|it| !elapsed(it.at, facts.cluster.now, WITHDRAW_SECONDS)) =>
        {
            Choice::Begun(Reason::Withdrawing, "Services are dropping it ahead of its eviction".into())
        }
        _ => rules.by_peers(key, pod, tally).map_or(Choice::Evict, blocked),
    }
}

/// During an update its ReplicaSets add up to more, so the Deployment's own count is the one to go by.
fn is_alone(facts: &Facts, pod: &Pod) -> bool {
    let wanted = |it: &Replicas| it.controller(facts.cluster.snapshot).map_or(it.replicas, |it| it.replicas);
    facts.restarter().workloads.of(pod).is_some_and(|(_, workload)| wanted(workload) == 1)
}

fn is_lone_server(facts: &Facts, pod: &Pod) -> bool {
    let serves = pod.shape.owner.as_ref().is_none_or(|owner| !matches!(&*owner.kind, "Job" | "DaemonSet"));
    is_alone(facts, pod) && pod.ready && serves && pod.shape.solitude != Some(Solitude::Controller)
}

/// Whoever accepts `SingleReplica` object by object has not accepted it for a workload that came later.
fn is_unaccepted_loner(facts: &Facts, pod: &Pod, object: &dyn Fn() -> ObjectRef) -> bool {
    let mut entries = facts.spec.accepted_risks().iter().chain(&facts.migration.accepted_risks);
    facts.migration.is_forward()
        && is_lone_server(facts, pod)
        && entries
            .any(|entry| entry.split_once(':').is_some_and(|it| Reason::from(it.0.trim()) == Reason::SingleReplica))
        && !facts.accepts(&Reason::SingleReplica, &object())
}

/// The eviction of a pod, or first its withdrawal.
fn removal(facts: &Facts, (key, pod): KeyedPod) -> Action {
    let earlier = facts.cluster.snapshot.memory.withdrawals.get(key);
    let is_tried = earlier.is_some_and(|it| it.attempts >= WITHDRAWALS || matches!(it.answer, Answer::Refused(_)));
    let (key, uid) = (key.into(), pod.uid.to_string());
    if pod.ready && !is_tried && facts.restarter().withdraws(pod) {
        Action::Withdraw { key, uid }
    } else {
        Action::Evict { key, uid }
    }
}

/// The route of each Deployment. Counts the restarts that have begun, which budgets may not show yet.
fn routes<'a>(
    facts: &Facts<'a>,
    rules: &Rules<'_, 'a>,
    pods: &[KeyedPod],
    tally: &mut Tally<'a>,
    steps: &mut Steps,
) -> HashMap<usize, Option<Route>> {
    let (restarter, memory, mut routes) = (facts.restarter(), &facts.cluster.snapshot.memory, HashMap::new());
    for (key, pod) in pods.iter().take_while(|_| restarter.rolls || !memory.withdrawals.is_empty()) {
        if memory.is_withdrawn(key) && !memory.is_leaving(pod) {
            rules.spend(pod, 1, tally);
        }
        let Some((index, workload)) = restarter.rolls.then(|| restarter.workloads.of(pod)).flatten() else { continue };
        routes.entry(index).or_insert_with(|| {
            rollouts::route(facts, pod).inspect(|route| {
                if let Route::UnderWay(pods) = route {
                    rules.spend(pod, *pods, tally);
                    steps.rolling.insert(workload.object.to_string());
                }
            })
        });
    }
    routes
}

/// Restarts those of `pods`, which come node by node, that are in the batch. Once it has nothing to do there, returns the
/// next nodes.
pub fn evict_batch(facts: &Facts, pods: &[KeyedPod], terms: &Terms, steps: &mut Steps) -> Vec<String> {
    let (memory, batch) = (&facts.cluster.snapshot.memory, &terms.batch);
    // Until kube-proxy has reconnected, it would go on sending calls to an evicted pod.
    if memory.unsettled_until.is_some_and(|until| facts.cluster.now < until) {
        let message = "the API server was away, and kube-proxy may not be watching it again yet";
        steps.blockers.push(Reason::ControlPlaneSettling.at(CONFIG, message));
        return Vec::new();
    }
    let limit = facts.spec.max_concurrent_nodes.of(facts.fleet.members.len());
    let is_kept = |pod: &Pod| pod.shape.hold.is_some() && !pod.addresses.is_empty();
    // Pods that serve nothing go first. The last group, the ready pods beyond the batch, is most of a large cluster.
    let (mut leaving, mut kept, mut first) = (Vec::new(), Vec::new(), [const { Vec::new() }; 3]);
    for on_node in pods.chunk_by(|(_, one), (_, other)| one.node == other.node) {
        let is_current = on_node.first().is_some_and(|(_, pod)| batch.contains(pod.node.as_str()));
        for &(key, pod) in on_node {
            match (is_current, pod.ready) {
                _ if memory.is_leaving(pod) => leaving.push((key, pod)),
                _ if is_kept(pod) => kept.push((key, pod)),
                (true, is_ready) => first[usize::from(is_ready)].push((key, pod)),
                (false, false) => first[2].push((key, pod)),
                (false, true) => {}
            }
        }
    }
    let is_last = |(_, pod): &&KeyedPod| {
        pod.ready && !batch.contains(pod.node.as_str()) && !memory.is_leaving(pod) && !is_kept(pod)
    };
    let staying = first.iter().flatten().chain(pods.iter().filter(is_last)).copied();
    if !kept.is_empty() && kept.len() == pods.len() {
        steps.awaits_user = Some(Reason::ManualRestart);
    }

    let rules = Rules::new(facts, terms, staying.clone());
    let (mut tally, mut due, mut next, mut batch_busy) = (Tally::default(), Vec::new(), BTreeSet::new(), false);
    let switching = switchover::signal(facts, &rules, batch, staying.clone(), steps);
    // A switchover is part of its batch, so none begins or goes on past checks that fail.
    batch_busy |= steps.signals.as_ref().is_some_and(|signals| signals.open.is_some());
    next.extend(switching);
    let mut routes = routes(facts, &rules, pods, &mut tally, steps);
    let (mut blockers, mut outages) = (Vec::new(), Vec::new());
    let mut blocked = |reason: Reason, key: &str, message: String| match blockers.len() {
        ..NAMED_LIMIT => blockers.push(reason.at(ObjectRef::pod(key), message)),
        _ => steps.unnamed_blockers += 1,
    };
    let lingers = |pod: &Pod| pod.deletion.is_some_and(|end| elapsed(end, facts.cluster.now, LINGER_SECONDS));
    batch_busy |= leaving.iter().any(|(_, pod)| batch.contains(pod.node.as_str()) && !lingers(pod));
    let mut look_ahead = 0..LOOK_AHEAD;
    for (key, pod) in staying.clone() {
        let (current, has_room) =
            (batch.contains(pod.node.as_str()), next.len() < limit || next.contains(pod.node.as_str()));
        let is_settled = batch_busy || !due.is_empty() || !outages.is_empty() || !has_room;
        if due.len() >= DUE_LIMIT || !current && is_settled && look_ahead.next().is_none() {
            break;
        }
        let route = facts.restarter().workloads.of(pod).and_then(|(index, _)| routes.get_mut(&index)?.as_mut());
        let earlier = memory.disruption(pod);
        let action = match choose(facts, &rules, (key, pod), route.as_deref(), &tally) {
            Choice::Begun(reason, message) => {
                batch_busy |= current;
                blocked(reason, key, message);
                continue;
            }
            Choice::Blocked(reason, message) => {
                blocked(reason, key, message);
                continue;
            }
            Choice::RollOut(..) if !(current || has_room) => continue,
            Choice::RollOut(action, pods) => {
                rules.spend(pod, pods, &mut tally);
                route.into_iter().for_each(|route| *route = Route::UnderWay(pods));
                action
            }
            Choice::Evict => {
                if let Some(Answer::Refused(why)) = earlier.map(|earlier| &earlier.answer) {
                    blocked(Reason::EvictionRefused, key, why.clone());
                }
                if earlier.is_some_and(|earlier| !earlier.is_retry_due(facts.cluster.now)) || !(current || has_room) {
                    continue;
                }
                rules.count(key, pod, &mut tally);
                removal(facts, (key, pod))
            }
        };
        if !current {
            next.insert(pod.node.to_string());
        } else if matches!(action, Action::Evict { .. }) && is_lone_server(facts, pod) {
            outages.push((key, action));
        } else {
            due.push(action);
        }
    }

    // A workload's only pod is down until its successor is ready, so that one should not share kubelet with others.
    if due.is_empty() && !batch_busy {
        due.extend(outages.into_iter().map(|(_, action)| action));
    } else {
        let message = "it is the only pod of its workload, and goes after the others on its nodes";
        outages.into_iter().for_each(|(key, _)| blocked(Reason::OneAtATime, key, message.into()));
    }
    let (stuck, stopping): (Vec<KeyedPod>, Vec<KeyedPod>) = leaving.into_iter().partition(|(_, pod)| lingers(pod));
    if !due.is_empty() || batch_busy {
        next.clear();
    }
    // Pods that only wait for their budget come along, so that they can go the moment it has room.
    for (_, pod) in staying {
        if !(1..limit).contains(&next.len()) {
            break;
        }
        next.insert(pod.node.to_string());
    }
    steps.unnamed_blockers +=
        [&stuck, &kept, &stopping].map(|it| it.len().saturating_sub(NAMED_LIMIT) as u32).iter().sum::<u32>();
    steps.actions.extend(due);
    steps.blockers.extend(stuck.iter().take(NAMED_LIMIT).map(|(key, pod)| {
        let message = format!("it is past its grace period: look at its finalizers, and at node {}", pod.node);
        Reason::StuckTerminating.at(ObjectRef::pod(key), message)
    }));
    let is_held = |(key, pod): &KeyedPod| Some(Reason::ManualRestart.at(ObjectRef::pod(key), held(pod.shape.hold?)));
    steps.blockers.extend(blockers.into_iter().chain(kept.iter().take(NAMED_LIMIT).filter_map(is_held)));
    let shuts_down = |(key, _): &KeyedPod| Reason::Terminating.at(ObjectRef::pod(key), "it is shutting down");
    steps.blockers.extend(stopping.iter().take(NAMED_LIMIT).map(shuts_down));
    next.into_iter().collect()
}
