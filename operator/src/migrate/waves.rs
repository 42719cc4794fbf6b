//! Keeps a migration to its waves.

use std::borrow::Cow;

use super::{Facts, Steps, machine};
use crate::plan::Waves;
use crate::prelude::*;

/// How long a wave's new pods are given to become ready before the next wave begins. One that was broken all along must
/// not hold the migration for good.
const START_SECONDS: i64 = 120;

/// The kinds whose pods are waited for. Those of Jobs, workflows and CI runners come and go all the time.
const SERVERS: [&str; 4] = ["ReplicaSet", "StatefulSet", "DaemonSet", "ReplicationController"];

/// The pods that may restart now. `None` while the migration is between two waves.
pub fn due<'f, 'a>(facts: &'f Facts<'a>, steps: &mut Steps) -> Option<Cow<'f, [KeyedPod<'a>]>> {
    let (migration, snapshot) = (facts.migration, facts.cluster.snapshot);
    if facts.spec.waves.is_empty() || !machine::keeps_to_waves(migration) {
        return Some(Cow::Borrowed(&facts.movers));
    }
    let waves = Waves::new(snapshot, &facts.spec.waves);
    let current = facts.movers.iter().map(|(_, pod)| waves.of(pod)).min().unwrap_or(waves.given.len());
    if let Some(wave) = waves.given[..current].iter().find(|wave| wave.pause_after) {
        let message = format!("the wave {} has moved: set its pauseAfter to false to go on", wave.name);
        steps.blockers.push(Reason::WavePaused.at(CONFIG, message));
        steps.awaits_user = Some(Reason::MigrationPaused);
        return None;
    }
    if migration.pace.wave.as_deref() == Some(waves.name(current)) || facts.movers.is_empty() {
        return Some(facts.movers.iter().filter(|(_, pod)| waves.of(pod) == current).copied().collect());
    }
    let is_starting = |(_, pod): &KeyedPod| {
        let is_server =
            pod.shape.owner.as_ref().is_some_and(|owner| SERVERS.contains(&&*owner.kind)) && !pod.shape.host_network;
        let is_new = pod.created.time() >= migration.entered && !elapsed(pod.created, facts.cluster.now, START_SECONDS);
        !pod.ready && !pod.finished && pod.deletion.is_none() && is_server && is_new && waves.of(pod) < current
    };
    match snapshot.pods.iter().find(is_starting) {
        Some((key, _)) => {
            steps.blockers.push(Reason::WaveStarting.at(ObjectRef::pod(key), "the next wave waits for it to be ready"))
        }
        // With no batch, the checks come first.
        None => (steps.wave, steps.batch) = (Some(waves.name(current).into()), Some(Vec::new())),
    }
    None
}

/// How far each wave has come.
pub fn progress(facts: &Facts, history: &mut History) -> Vec<WaveStatus> {
    let is_kept = facts.migration.is_forward() && facts.migration.drain.is_none();
    let mut waves =
        Waves::new(facts.cluster.snapshot, if is_kept { &facts.spec.waves } else { &[] }).count(&facts.movers);
    for wave in &mut waves {
        wave.pods_total = wave.pods_total.max(history.waves.get(&wave.name).copied().unwrap_or(0));
    }
    if !waves.is_empty() {
        history.waves = waves.iter().map(|wave| (wave.name.clone(), wave.pods_total)).collect();
    }
    waves
}
