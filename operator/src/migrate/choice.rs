//! What to do about one pod that has to restart.

use podnet_crds::Severity;

use super::MigrationContext;
use super::rollouts::Route;
use super::rules::{EvictionCounts, Rules, unaccepted};
use crate::model::{
    Action, Answer, Disruption, Finding, KeyedPod, ObjectRef, Obstacle, Pod, Reason, SingleReplicaCause, elapsed,
};
use crate::plan::{held, is_alone, left_to_finish, single_replica};

/// How long Services are given to drop a withdrawn pod. kube-proxy writes its rules at most once a second.
const WITHDRAW_SECONDS: i64 = 2;
/// How often a pod is withdrawn if kubelet calls it ready again before its eviction.
const WITHDRAWALS: u32 = 3;

/// What to do about one pod.
pub enum Choice {
    Evict,
    /// Begins its Deployment's update, which takes this many pods from its budgets.
    RollOut(Action, u32),
    /// Its restart has begun, and its batch waits for that.
    Begun(Reason, String),
    Blocked(Reason, String),
}

pub fn choose(
    context: &MigrationContext,
    rules: &Rules,
    (key, pod): KeyedPod,
    route: Option<&Route>,
    tally: &EvictionCounts,
) -> Choice {
    let object = || context.restarter().workloads.object(key, pod);
    // A pod that came too late to start on a drained node is only in the way.
    let route = if pod.addresses.is_empty() { None } else { route };
    if let Some(Route::UnderWay(_)) = route {
        return Choice::Begun(Reason::RollingUpdate, format!("{} is replacing it", object()));
    }
    if let Some((reason, message)) = rules.bar(key, pod) {
        return Choice::Blocked(reason, message);
    }
    match route {
        Some(Route::Stuck) => {
            let message = format!("the new pods of {} do not become ready: find out why", object());
            return Choice::Blocked(Reason::RollingUpdate, message);
        }
        Some(Route::Theirs) if pod.ready => {
            return Choice::Blocked(Reason::RollingUpdate, format!("{} is in a rolling update of its own", object()));
        }
        Some(Route::Queued) if pod.ready => {
            let message = "another restart holds the room in its namespace's quota";
            return Choice::Blocked(Reason::RollingUpdate, message.into());
        }
        Some(Route::Begin(action, pods)) if pod.ready => {
            return match rules.by_budget(pod, *pods, tally) {
                Some((reason, message)) => Choice::Blocked(reason, message),
                None => Choice::RollOut(action.clone(), *pods),
            };
        }
        _ => {}
    }
    if let Some(mut risk) = downtime(context, (key, pod)) {
        if let Some(Route::Evict(why)) = route {
            risk.message = format!("it would be evicted, since {why}, and {}", risk.message);
        }
        let (reason, message) = unaccepted(risk);
        return Choice::Blocked(reason, message);
    }
    let memory = &context.cluster.snapshot.memory;
    let is_recent = |withdrawal: &Disruption| !elapsed(withdrawal.at, context.cluster.now, WITHDRAW_SECONDS);
    if memory.is_withdrawn(key) && memory.withdrawals.get(key).is_some_and(is_recent) {
        return Choice::Begun(Reason::Withdrawing, "Services are dropping it ahead of its eviction".into());
    }
    match rules.by_peers(key, pod, tally) {
        Some((reason, message)) => Choice::Blocked(reason, message),
        None => Choice::Evict,
    }
}

/// The Risk of a ready pod that nothing stands in for, unless that is accepted.
fn downtime(context: &MigrationContext, (key, pod): KeyedPod) -> Option<Finding> {
    let risk = single_replica(context.restarter(), key, pod)?;
    let is_open = risk.severity == Severity::Risk && pod.ready && !context.accepts_for(&risk.code, (key, pod));
    is_open.then_some(risk)
}

pub fn is_lone_server(context: &MigrationContext, pod: &Pod) -> bool {
    pod.ready
        && pod.template.single_replica_cause != Some(SingleReplicaCause::Controller)
        && is_alone(context.restarter(), pod)
}

/// What is waited for of a pod that podnet leaves to its owner, or to end by itself.
pub fn kept_wait(context: &MigrationContext, (key, pod): KeyedPod) -> Obstacle {
    match pod.template.hold {
        Some(mark) => Reason::ManualRestart.at(ObjectRef::pod(key), held(mark)),
        None => {
            Reason::JobRunning.at(ObjectRef::pod(key), left_to_finish(&context.restarter().workloads.object(key, pod)))
        }
    }
}

/// The eviction of a pod, or first its withdrawal.
pub fn removal(context: &MigrationContext, (key, pod): KeyedPod, tally: &EvictionCounts) -> Action {
    let earlier = context.cluster.snapshot.memory.withdrawals.get(key);
    let is_tried = earlier.is_some_and(|it| it.attempts >= WITHDRAWALS || matches!(it.answer, Answer::Refused(_)));
    let (key, uid) = (key.into(), pod.uid.to_string());
    if pod.ready && !is_tried && context.restarter().withdraws(pod, &tally.taken) {
        Action::Withdraw { key, uid }
    } else {
        Action::Evict { key, uid }
    }
}
