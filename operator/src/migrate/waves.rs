//! Keeps a migration to its waves.

use std::borrow::Cow;

use podnet_crds::WaveStatus;

use super::{Facts, Steps, machine};
use crate::model::{CONFIG, History, KeyedPod, Obstacle, Reason};
use crate::plan::Waves;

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
    let starting = |it: &Obstacle| Reason::WaveStarting.at(it.object.clone(), "the next wave waits for it to be ready");
    if steps.require(facts.pending().iter().map(starting).collect()) && facts.failures().is_empty() {
        // With no batch, the checks come first.
        (steps.wave, steps.batch) = (Some(waves.name(current).into()), Some(Vec::new()));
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
