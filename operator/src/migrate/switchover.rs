//! Asks an operator which pins a pod with its own budget to switch over, and to let that pod go.
//!
//! Some operators act on a cordon of the pod's node, and others on a request to evict it, which their budget refuses.

use std::collections::{BTreeMap, HashSet};

use super::rules::Rules;
use super::{MigrationContext, PhaseOutcome};
use crate::model::{Action, Budget, KeyedPod, ObjectRef, Pod, Reason, Signal, Signals, Uid, elapsed};

/// The longest that a node stays cordoned for one pod. Other pods may need that node to start again.
const CORDON_SECONDS: i64 = 300;

/// The stored signals, without those that are over. A cordon lasts until its pod goes, since some operators pin that
/// again when the node is open.
pub fn carried(context: &MigrationContext) -> Signals {
    let (mut signals, memory) = (context.migration.pace.signals.clone(), &context.cluster.snapshot.memory);
    if signals != Signals::default() {
        let staying = context.movers.iter().filter(|(_, pod)| !memory.is_leaving(pod));
        let staying: HashSet<&Uid> = staying.map(|(_, pod)| &pod.uid).collect();
        signals.unanswered.retain(|uid| staying.contains(&Uid::from(uid.as_str())));
        signals.open.take_if(|open| !staying.contains(&Uid::from(open.pod.as_str())));
    }
    let patience = CORDON_SECONDS.min(context.spec.progress_deadline_seconds.into());
    signals
        .unanswered
        .extend(signals.open.take_if(|it| elapsed(it.since, context.cluster.now, patience)).map(|it| it.pod));
    signals
}

/// The request to evict a pinned pod, when it is time to make it again.
fn request(context: &MigrationContext, (key, pod): KeyedPod) -> Option<Action> {
    let is_due = context.cluster.snapshot.memory.disruption(pod).is_none_or(|it| it.is_retry_due(context.cluster.now));
    is_due.then(|| Action::Evict { key: key.into(), uid: pod.uid.to_string() })
}

fn budget(name: &str) -> ObjectRef {
    ObjectRef::new("PodDisruptionBudget", name)
}

/// Whether the user allows a switchover of the pod that this budget pins.
fn is_accepted(context: &MigrationContext, name: &str) -> bool {
    context.accepts(&Reason::DisruptionBudget, &budget(name))
}

/// Chooses the one cordon that is wanted now, on a node of the `batch`. Returns a node that waits for a batch to have its
/// own. `staying` are the pods that are due to restart, and are neither held nor leaving.
pub fn signal<'a>(
    context: &MigrationContext,
    rules: &Rules,
    batch: &HashSet<&str>,
    staying: impl Iterator<Item = KeyedPod<'a>> + Clone,
    outcome: &mut PhaseOutcome,
) -> Option<String> {
    let (workloads, mut signals, mut waiting) = (&context.restarter().workloads, carried(context), None);
    let pin = |pod: &Pod| workloads.budgets(pod).iter().find(|(_, budget)| budget.pins()).copied();
    let mut pinned = BTreeMap::new();
    if context.cluster.snapshot.budgets.values().any(Budget::pins) {
        for (key, pod) in staying.clone() {
            if let Some(pin) = pin(pod) {
                pinned.insert(key, (pod, pin));
            }
        }
    }
    let mut busy = HashSet::new();
    if !pinned.is_empty() {
        for (key, pod) in staying {
            if !pinned.contains_key(key)
                && let Some((index, _)) = workloads.of(pod)
            {
                busy.insert(index);
            }
        }
    }
    for (key, (pod, (name, kept))) in &pinned {
        if !pod.ready || rules.bar(key, pod).is_some() {
            continue;
        }
        let (node, operator) = (pod.node.as_str(), kept.operator.as_deref().unwrap_or_default());
        // The role goes to a replica that has moved already, so it changes hands once.
        let is_last = workloads.of(pod).is_none_or(|(index, it)| it.ready >= it.replicas && !busy.contains(&index));
        // Every operator sees the cordon.
        let is_not_due = |(key, other): &KeyedPod| {
            context.any_old(&other.addresses)
                && pin(other).is_some_and(|it| !pinned.contains_key(key) || !is_accepted(context, it.0))
        };
        let message = if !is_accepted(context, name) {
            format!("to have {node} cordoned for a switchover, add DisruptionBudget:{} to acceptedRisks", budget(name))
        } else if signals.unanswered.contains(&pod.uid.to_string()) {
            format!("{operator} did not let it go while {node} was cordoned: ask that operator for a switchover")
        } else if let Some((other, _)) = context.cluster.pods_on(node).find(is_not_due) {
            if is_last && batch.contains(node) {
                outcome.actions.extend(request(context, (key, pod)));
            } else if is_last && context.cluster.snapshot.memory.disruption(pod).is_none() {
                waiting = waiting.or(Some(node.to_owned()));
            }
            format!(
                "a cordon of {node} would also switch over {other}, which is not due: ask {operator} for a switchover"
            )
        } else {
            if signals.open.is_none() && is_last && batch.contains(node) {
                signals.open = Some(Signal { node: node.into(), pod: pod.uid.to_string(), since: context.cluster.now });
            }
            if is_last && waiting.is_none() {
                waiting = Some(node.to_owned());
            }
            if signals.open.as_ref().is_none_or(|open| pod.uid != open.pod) {
                continue;
            }
            outcome.actions.extend(request(context, (key, pod)));
            format!("{node} is cordoned, for {operator} to switch over")
        };
        outcome.blockers.push(Reason::Switchover.at(ObjectRef::pod(key), message));
    }
    outcome.signals = Some(signals);
    waiting
}
