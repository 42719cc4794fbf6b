//! One pass over a running migration: asks its strategy what to do, and the machine for the next phase.

use podnet_crds::{Phase, WaveStatus};

use super::machine::{self, Milestones, Wait};
use super::{MigrationContext, PhaseOutcome, Strategy, chronicle, kube_proxy, switchover, waves};
use crate::fleet::rollout::outdated_agents;
use crate::model::{Action, CONFIG, Migration, Progress, Reason, Signals, Standing, State};
use crate::names;
use crate::plan::halt;

/// What is said while a migration waits for a scan.
pub const SCANNING: &str = "podnet is searching the cluster for what depends on either range";

/// How a running migration stands, for the status.
pub struct MigrationStanding {
    pub standing: Standing,
    pub pods_remaining: u32,
    pub waves: Vec<WaveStatus>,
    pub outcome: PhaseOutcome,
}

/// One step. Changes to the migration go into `next`.
pub fn drive(
    strategy: &dyn Strategy,
    context: &MigrationContext,
    next: &mut State,
    actions: &mut Vec<Action>,
) -> MigrationStanding {
    let (mut migration, now) = (context.migration.clone(), context.cluster.now);
    let mut outcome = await_agents(context).unwrap_or_else(|| strategy.outcome(context));
    if context.conditions.awaits_scan {
        outcome.reached = Milestones::default();
        outcome.blockers.push(Reason::Checking.at(CONFIG, SCANNING));
    }
    outcome.blockers.splice(..0, context.failures().iter().cloned());
    let mut settle = |migration: &mut Migration| {
        let mut outcome = strategy.settle(context);
        actions.append(&mut outcome.actions);
        if let Some(drain) = outcome.drain {
            migration.take_step(drain);
        }
    };
    let (previous, remaining) = (migration.progress.take(), context.movers.len() as u32);
    migration.pods_total = migration.pods_total.max(remaining);
    let place = match migration.datapaths() {
        Some([_, target]) => format!("{:?}, on the way to {target}", migration.phase),
        None => format!("{:?}, with {remaining} pods left to move", migration.phase),
    };
    let waits_for = outcome.blockers.first().map(|first| format!("; waiting for {first}")).unwrap_or_default();
    let newly_managed = kube_proxy::take_over(context);
    let waves = waves::progress(context, &mut migration.history);
    if strategy.has_evicted(&migration) {
        chronicle::count_restarts(context, &outcome, &mut migration.history);
    }
    let is_paused = context.spec.paused || outcome.awaits_user == Some(Reason::MigrationPaused);
    migration.pace.signals = outcome.signals.take().unwrap_or_else(|| switchover::carried(context));
    if is_paused || context.is_halted() || context.closed.is_some() || !context.failures().is_empty() {
        migration.pace.signals = Signals::default();
    }

    let mut standing = match machine::next(migration.phase, migration.direction, &outcome.reached, &context.spec) {
        Err(Wait::Paused) if context.withdrawn => Reason::AwaitingApproval.waiting(format!(
            "held in {place}: set spec.migration.approval.plan to {} again, or set the spec back",
            migration.plan
        )),
        Err(Wait::Paused) => {
            if migration.is_between_networks() {
                settle(&mut migration);
            }
            let message = format!("paused in {place}: set spec.migration.paused to false to go on");
            Reason::MigrationPaused.waiting(message)
        }
        _ if context.is_halted() => {
            settle(&mut migration);
            halt(context.conditions.halts)
        }
        _ if let Some(opening) = &context.closed => {
            Reason::OutsideWindow.waiting(format!("held in {place}: {opening}"))
        }
        _ if newly_managed.is_some() => {
            migration.kube_proxy = newly_managed;
            Reason::Migrating.working(place)
        }
        Err(Wait::PausedBefore(point)) => {
            actions.append(&mut outcome.actions);
            let message = format!("held in {place}: remove {point:?} from spec.migration.pauseBefore to go on");
            Reason::MigrationPaused.waiting(message)
        }
        Ok(phase) => {
            migration.enter(phase, now);
            if phase == Phase::Completed {
                next.applied = migration.target().clone();
                if let Some([_, target]) = migration.datapaths() {
                    next.put_in_force(target);
                }
                next.spent_approval =
                    migration.needs_approval().then(|| migration.plan.clone()).or(next.spent_approval.take());
            }
            Reason::Migrating.working(place)
        }
        Err(Wait::Unfinished) if let Some(reason) = outcome.awaits_user.take() => {
            actions.append(&mut outcome.actions);
            reason.waiting(place + &waits_for)
        }
        Err(Wait::Unfinished) => {
            let progress = Progress::track(previous.as_ref(), work_name(context), score(context, &outcome), now);
            let overdue = progress.is_overdue(context.spec.progress_deadline_seconds, now) && outcome.batch.is_none();
            migration.progress = Some(progress);
            if let Some(drain) = outcome.drain.take() {
                migration.take_step(drain);
            }
            if let Some(batch) = outcome.batch.take() {
                (migration.batch, migration.batches) = (batch, migration.batches + 1);
                migration.pace.wave = outcome.wave.take().or(migration.pace.wave);
            }
            actions.append(&mut outcome.actions);
            match (outcome.failed, overdue, place + &waits_for) {
                (true, _, place) => Reason::CheckFailed.stalled(format!("halted in {place}")),
                (_, true, place) => Reason::MigrationDeadlineExceeded.stalled(format!("no progress in {place}")),
                (.., place) if migration.is_forward() => Reason::Migrating.working(place),
                (.., place) => Reason::RollingBack.working(place),
            }
        }
    };
    if migration.phase == context.migration.phase {
        follow_restarts(context, actions, &mut migration);
    }
    if let Some(failure) = context.failures().first()
        && !context.spec.paused
        && !context.is_halted()
    {
        standing = Reason::WorkloadUnhealthy
            .stalled(format!("halted: {} has not come back: {}", failure.object, failure.message));
        // The deadline starts again once that is mended.
        migration.progress = None;
    }
    chronicle::note(context, &outcome, &standing, &mut migration.history);
    next.migration = Some(migration);

    MigrationStanding { standing, pods_remaining: remaining, waves, outcome }
}

/// Stores which workloads lose a pod, ahead of the requests themselves.
fn follow_restarts(context: &MigrationContext, actions: &mut Vec<Action>, migration: &mut Migration) {
    if !migration.touched.is_empty() || actions.iter().any(Action::disrupts) {
        migration.touched = context.recovery().after(context.cluster, &context.restarter().workloads, actions);
        actions.extend(context.recovery().reads.iter().cloned());
    }
    chronicle::note_endings(context, actions, &mut migration.history);
}

/// Holds a migration until its agents are current. A node's turn ends first, and a rollback goes on.
fn await_agents(MigrationContext { cluster, desired, migration, .. }: &MigrationContext) -> Option<PhaseOutcome> {
    let blockers = outdated_agents(cluster, &desired.state.template);
    let waits = !blockers.is_empty() && machine::can_roll_back(migration) && migration.turn().is_none();
    waits.then(|| PhaseOutcome { blockers, awaits_user: Some(Reason::AgentOutdated), ..PhaseOutcome::default() })
}

/// An edit of the spec starts the deadline again, so that a fix is not greeted with the old failure.
fn work_name(context: &MigrationContext) -> String {
    context.cluster.snapshot.config().map(|config| format!("{}/{}", config.uid, config.generation)).unwrap_or_default()
}

/// Rises with each pod evicted, each pod gone and each node that catches up.
fn score(context: &MigrationContext, outcome: &PhaseOutcome) -> i64 {
    let memory = &context.cluster.snapshot.memory;
    let staying = context.movers.iter().filter(|(_, pod)| !memory.is_leaving(pod)).count();
    let is_first_try = |action: &&Action| matches!(action, Action::Evict { uid, .. } if !memory.disruptions.contains_key(&uid.as_str().into()));
    let pods = (context.movers.len() + staying).saturating_sub(outcome.actions.iter().filter(is_first_try).count());
    let nodes = outcome.blockers.iter().filter(|blocker| blocker.object.kind == "Node").count();
    let proxies = match context.cluster.snapshot.daemon_set(names::KUBE_PROXY) {
        Some(proxies) if context.migration.kube_proxy.is_some() => proxies.outdated,
        _ => 0,
    };
    -((pods + nodes) as i64 + i64::from(proxies))
}
