//! Chooses the pods to restart: a batch of nodes at a time, within budgets, and never by force.

use super::health::lingers;
use super::rollouts::{self, Route};
use super::rules::{Rules, Tally, Terms, unaccepted};
use super::{Facts, Steps, switchover};
use crate::plan::{held, is_alone, left_to_finish, single_replica};
use crate::prelude::*;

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
        _ if let Some(mut risk) = downtime(facts, (key, pod)) => {
            if let Some(Route::Evict(why)) = route {
                risk.message = format!("it would be evicted, since {why}, and {}", risk.message);
            }
            blocked(unaccepted(risk))
        }
        _ if memory.is_withdrawn(key)
            && memory.withdrawals.get(key).is_some_and(|it| !elapsed(it.at, facts.cluster.now, WITHDRAW_SECONDS)) =>
        {
            Choice::Begun(Reason::Withdrawing, "Services are dropping it ahead of its eviction".into())
        }
        _ => rules.by_peers(key, pod, tally).map_or(Choice::Evict, blocked),
    }
}

/// The Risk of a ready pod that nothing stands in for, unless that is accepted.
fn downtime(facts: &Facts, (key, pod): KeyedPod) -> Option<Finding> {
    let risk = single_replica(facts.restarter(), key, pod)?;
    let is_open = risk.severity == Severity::Risk && pod.ready && !facts.accepts_for(&risk.code, (key, pod));
    is_open.then_some(risk)
}

fn is_lone_server(facts: &Facts, pod: &Pod) -> bool {
    pod.ready && pod.shape.solitude != Some(Solitude::Controller) && is_alone(facts.restarter(), pod)
}

/// What is waited for of a pod that podnet leaves to its owner, or to end by itself.
fn kept_wait(facts: &Facts, (key, pod): KeyedPod) -> Obstacle {
    match pod.shape.hold {
        Some(mark) => Reason::ManualRestart.at(ObjectRef::pod(key), held(mark)),
        None => {
            Reason::JobRunning.at(ObjectRef::pod(key), left_to_finish(&facts.restarter().workloads.object(key, pod)))
        }
    }
}

/// The eviction of a pod, or first its withdrawal.
fn removal(facts: &Facts, (key, pod): KeyedPod, tally: &Tally) -> Action {
    let earlier = facts.cluster.snapshot.memory.withdrawals.get(key);
    let is_tried = earlier.is_some_and(|it| it.attempts >= WITHDRAWALS || matches!(it.answer, Answer::Refused(_)));
    let (key, uid) = (key.into(), pod.uid.to_string());
    if pod.ready && !is_tried && facts.restarter().withdraws(pod, &tally.taken) {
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
    let rescues: Vec<KeyedPod>;
    let pods = if facts.failures().is_empty() {
        pods
    } else {
        rescues = pods.iter().copied().filter(|pod| facts.needs_rescue(*pod)).collect();
        &rescues
    };
    let limit = facts.spec.max_concurrent_nodes.of(facts.fleet.members.len());
    let is_kept = |(key, pod): KeyedPod| {
        pod.shape.hold.is_some() && !pod.addresses.is_empty() || facts.is_left_to_finish((key, pod))
    };
    // Pods that serve nothing go first. The last group, the ready pods beyond the batch, is most of a large cluster.
    let (mut leaving, mut kept, mut first) = (Vec::new(), Vec::new(), [const { Vec::new() }; 3]);
    for on_node in pods.chunk_by(|(_, one), (_, other)| one.node == other.node) {
        let is_current = on_node.first().is_some_and(|(_, pod)| batch.contains(pod.node.as_str()));
        for &(key, pod) in on_node {
            match (is_current, pod.ready) {
                _ if memory.is_leaving(pod) => leaving.push((key, pod)),
                _ if is_kept((key, pod)) => kept.push((key, pod)),
                (true, is_ready) => first[usize::from(is_ready)].push((key, pod)),
                (false, false) => first[2].push((key, pod)),
                (false, true) => {}
            }
        }
    }
    let is_last = |&&(key, pod): &&KeyedPod| {
        pod.ready && !batch.contains(pod.node.as_str()) && !memory.is_leaving(pod) && !is_kept((key, pod))
    };
    let staying = first.iter().flatten().chain(pods.iter().filter(is_last)).copied();
    // Pods that wait for a person come before those that end by themselves.
    kept.sort_by_key(|(_, pod)| pod.shape.hold.is_none());
    if kept.len() == pods.len() && facts.pending().is_empty() {
        steps.awaits_user = kept.first().map(|pod| kept_wait(facts, *pod).reason);
    }

    let rules = Rules::new(facts, terms, staying.clone());
    let (mut tally, mut due, mut next, mut batch_busy) = (Tally::default(), Vec::new(), BTreeSet::new(), false);
    let switching = switchover::signal(facts, &rules, batch, staying.clone(), steps);
    // A switchover is part of its batch, so none begins or goes on past checks that fail.
    batch_busy |= steps.signals.as_ref().is_some_and(|signals| signals.open.is_some());
    // It ends when its successors are ready. One may need the node that is being drained, and so cannot be ready before.
    batch_busy |= terms.switched && !facts.pending().is_empty() || !facts.failures().is_empty();
    next.extend(switching);
    let mut routes = routes(facts, &rules, pods, &mut tally, steps);
    let (mut blockers, mut outages) = (Vec::new(), Vec::new());
    let mut blocked = |reason: Reason, key: &str, message: String| match blockers.len() {
        ..NAMED_LIMIT => blockers.push(reason.at(ObjectRef::pod(key), message)),
        _ => steps.unnamed_blockers += 1,
    };
    let lingers = |pod: &Pod| lingers(pod, facts.cluster.now);
    batch_busy |= leaving.iter().any(|(_, pod)| batch.contains(pod.node.as_str()) && !lingers(pod));
    let mut look_ahead = 0..LOOK_AHEAD;
    for (key, pod) in staying.clone() {
        // A rescue waits for no batch, since the batch may be waiting for it.
        let current = batch.contains(pod.node.as_str()) || facts.needs_rescue((key, pod));
        let has_room = next.len() < limit || next.contains(pod.node.as_str());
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
                    let fix =
                        ". It is not ready, so give its budget unhealthyPodEvictionPolicy: AlwaysAllow, or delete it";
                    let is_unready = !pod.ready && !memory.is_withdrawn(key) && why.contains("disruption budget");
                    blocked(Reason::EvictionRefused, key, format!("{why}{}", if is_unready { fix } else { "" }));
                }
                if earlier.is_some_and(|earlier| !earlier.is_retry_due(facts.cluster.now)) || !(current || has_room) {
                    continue;
                }
                rules.count(key, pod, &mut tally);
                removal(facts, (key, pod), &tally)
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
    let waits = [stuck.len(), kept.len(), stopping.len(), facts.pending().len()];
    steps.unnamed_blockers += waits.map(|count| count.saturating_sub(NAMED_LIMIT) as u32).iter().sum::<u32>();
    steps.actions.extend(due);
    steps.blockers.extend(stuck.iter().take(NAMED_LIMIT).map(|(key, pod)| {
        let message = format!("it is past its grace period: look at its finalizers, and at node {}", pod.node);
        Reason::StuckTerminating.at(ObjectRef::pod(key), message)
    }));
    steps.blockers.extend(facts.pending().iter().take(NAMED_LIMIT).cloned());
    steps.blockers.extend(blockers.into_iter().chain(kept.iter().take(NAMED_LIMIT).map(|pod| kept_wait(facts, *pod))));
    let shuts_down = |(key, _): &KeyedPod| Reason::Terminating.at(ObjectRef::pod(key), "it is shutting down");
    steps.blockers.extend(stopping.iter().take(NAMED_LIMIT).map(shuts_down));
    next.into_iter().collect()
}
