//! Keeps a migration to its waves.

use std::borrow::Cow;

use podnet_crds::WaveStatus;

use super::{MigrationContext, PhaseOutcome, machine};
use crate::model::{CONFIG, History, KeyedPod, Obstacle, Reason};
use crate::plan::Waves;

/// The pods that may restart now. `None` while the migration is between two waves.
pub fn due<'f, 'a>(context: &'f MigrationContext<'a>, outcome: &mut PhaseOutcome) -> Option<Cow<'f, [KeyedPod<'a>]>> {
    let (migration, snapshot) = (context.migration, context.cluster.snapshot);
    if context.spec.waves.is_empty() || !machine::keeps_to_waves(migration) {
        return Some(Cow::Borrowed(&context.movers));
    }
    let waves = Waves::new(snapshot, &context.spec.waves);
    let current = context.movers.iter().map(|(_, pod)| waves.of(pod)).min().unwrap_or(waves.given.len());
    if let Some(wave) = waves.given[..current].iter().find(|wave| wave.pause_after) {
        let message = format!("the wave {} has moved: set its pauseAfter to false to go on", wave.name);
        outcome.blockers.push(Reason::WavePaused.at(CONFIG, message));
        outcome.awaits_user = Some(Reason::MigrationPaused);
        return None;
    }
    if migration.pace.wave.as_deref() == Some(waves.name(current)) || context.movers.is_empty() {
        return Some(context.movers.iter().filter(|(_, pod)| waves.of(pod) == current).copied().collect());
    }
    let starting = |it: &Obstacle| Reason::WaveStarting.at(it.object.clone(), "the next wave waits for it to be ready");
    if outcome.require(context.pending().iter().map(starting).collect()) && context.failures().is_empty() {
        // With no batch, the checks come first.
        (outcome.wave, outcome.batch) = (Some(waves.name(current).into()), Some(Vec::new()));
    }
    None
}

/// How far each wave has come.
pub fn progress(context: &MigrationContext, history: &mut History) -> Vec<WaveStatus> {
    let is_kept = context.migration.is_forward() && context.migration.drain.is_none();
    let mut waves =
        Waves::new(context.cluster.snapshot, if is_kept { &context.spec.waves } else { &[] }).count(&context.movers);
    for wave in &mut waves {
        wave.pods_total = wave.pods_total.max(history.waves.get(&wave.name).copied().unwrap_or(0));
    }
    if !waves.is_empty() {
        history.waves = waves.iter().map(|wave| (wave.name.clone(), wave.pods_total)).collect();
    }
    waves
}
