//! Writes what a pass has seen into the migration's record.

use std::collections::BTreeMap;

use podnet_crds::MOST_ACCEPTED_RISKS;

use super::{MigrationContext, PhaseOutcome};
use crate::model::{Action, Departures, Ending, History, Level, ObjectRef, Pod, Standing, WORKLOAD_LIMIT};

/// How many pods each workload has left to move.
fn remaining(context: &MigrationContext) -> BTreeMap<String, u32> {
    // Grouping reads every pod of the cluster, and the phases after Moving have no other use for it.
    if context.movers.is_empty() {
        return BTreeMap::new();
    }
    let workloads = &context.restarter().workloads;
    let (mut counts, mut remaining) = (vec![0_u32; workloads.all.len()], BTreeMap::new());
    for (key, pod) in &context.movers {
        match workloads.of(pod) {
            Some((index, _)) => counts[index] += 1,
            None => drop(remaining.insert(ObjectRef::pod(key).to_string(), 1)),
        }
    }
    let owned = workloads.all.iter().zip(counts).filter(|(_, pods)| *pods > 0);
    remaining.extend(owned.map(|(workload, pods)| (workload.object.to_string(), pods)));
    remaining
}

/// Counts the pods that have left the origin, in all and for the first workloads.
pub fn count_restarts(context: &MigrationContext, outcome: &PhaseOutcome, history: &mut History) {
    let restarts = if context.migration.is_forward() { &mut history.forward } else { &mut history.rollback };
    let remaining = remaining(context);
    for object in remaining.keys() {
        if restarts.workloads.len() < WORKLOAD_LIMIT && !restarts.workloads.contains_key(object) {
            restarts.workloads.insert(object.clone(), Departures::default());
        }
    }
    restarts.all.see(context.movers.len() as u32);
    for (object, departures) in &mut restarts.workloads {
        departures.see(remaining.get(object).copied().unwrap_or(0));
        departures.by_rollout |= outcome.rolling.contains(object);
    }
}

/// Notes which workloads run to completion, and which of those `actions` cut short.
pub fn note_endings(context: &MigrationContext, actions: &[Action], history: &mut History) {
    let restarts = if context.migration.is_forward() { &mut history.forward } else { &mut history.rollback };
    let name = |key: &str, pod: &Pod| context.restarter().workloads.object(key, pod).to_string();
    for (key, pod) in context.movers.iter().filter(|(_, pod)| pod.template.runs_to_completion) {
        if let Some(departures) = restarts.workloads.get_mut(&name(key, pod)) {
            departures.ending.get_or_insert(Ending::Finished);
        }
    }
    for action in actions {
        let Action::Evict { key, .. } = action else { continue };
        let Some(pod) = context.cluster.snapshot.pods.get(key).filter(|pod| pod.template.runs_to_completion) else {
            continue;
        };
        // Lost work is listed beyond the usual limit.
        let (object, has_room) = (name(key, pod), restarts.workloads.len() < 2 * WORKLOAD_LIMIT);
        if has_room || restarts.workloads.contains_key(&object) {
            let first = Departures { remaining: 1, ..Departures::default() };
            restarts.workloads.entry(object).or_insert(first).ending = Some(Ending::CutShort);
        }
    }
}

/// Notes the accepted risks, the latest checks, and whether the migration is at work.
pub fn note(context: &MigrationContext, outcome: &PhaseOutcome, standing: &Standing, history: &mut History) {
    for entry in context.spec.accepted_risks().iter().chain(&context.migration.accepted_risks) {
        if history.accepted.len() < MOST_ACCEPTED_RISKS && !history.accepted.contains(entry) {
            history.accepted.push(entry.clone());
        }
    }
    if let Some((paths, failure)) = &outcome.checked {
        let (migration, now) = (context.migration, context.cluster.now);
        history.checked(migration.phase, &migration.barrier(), *paths, failure.as_deref(), now);
    }
    match standing.level {
        Level::Working | Level::Ready => history.resume(context.cluster.now),
        level => {
            history.stop(standing.reason.to_string(), level == Level::Stalled, &standing.message, context.cluster.now)
        }
    }
}
