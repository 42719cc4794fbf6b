//! One pass over a running migration: asks its strategy for the steps and the machine for the next phase.

use podnet_crds::{Phase, WaveStatus};

use super::machine::{self, Milestones, Wait};
use super::{Facts, Steps, Strategy, chronicle, kube_proxy, switchover, waves};
use crate::fleet::rollout::outdated_agents;
use crate::model::{Action, CONFIG, Migration, Progress, Reason, Signals, Standing, State};
use crate::names;
use crate::plan::halt;

/// What is said while a migration waits for a scan.
pub const SCANNING: &str = "podnet is searching the cluster for what depends on either range";

/// How a running migration stands, for the status.
pub struct Course {
    pub standing: Standing,
    pub pods_remaining: u32,
    pub waves: Vec<WaveStatus>,
    pub steps: Steps,
}

/// One step. Changes to the migration go into `next`.
pub fn drive(strategy: &dyn Strategy, facts: &Facts, next: &mut State, actions: &mut Vec<Action>) -> Course {
    let (mut migration, now) = (facts.migration.clone(), facts.cluster.now);
    let mut steps = await_agents(facts).unwrap_or_else(|| strategy.steps(facts));
    if facts.conditions.awaits_scan {
        steps.reached = Milestones::default();
        steps.blockers.push(Reason::Checking.at(CONFIG, SCANNING));
    }
    steps.blockers.splice(..0, facts.failures().iter().cloned());
    let mut settle = |migration: &mut Migration| {
        let mut steps = strategy.settle(facts);
        actions.append(&mut steps.actions);
        if let Some(drain) = steps.drain {
            migration.take_step(drain);
        }
    };
    let (previous, remaining) = (migration.progress.take(), facts.movers.len() as u32);
    migration.pods_total = migration.pods_total.max(remaining);
    let place = match migration.datapaths() {
        Some([_, target]) => format!("{:?}, on the way to {target}", migration.phase),
        None => format!("{:?}, with {remaining} pods left to move", migration.phase),
    };
    let waits_for = steps.blockers.first().map(|first| format!("; waiting for {first}")).unwrap_or_default();
    let newly_managed = kube_proxy::take_over(facts);
    let waves = waves::progress(facts, &mut migration.history);
    if strategy.has_evicted(&migration) {
        chronicle::count_restarts(facts, &steps, &mut migration.history);
    }
    let is_paused = facts.spec.paused || steps.awaits_user == Some(Reason::MigrationPaused);
    migration.pace.signals = steps.signals.take().unwrap_or_else(|| switchover::carried(facts));
    if is_paused || facts.is_halted() || facts.closed.is_some() || !facts.failures().is_empty() {
        migration.pace.signals = Signals::default();
    }

    let mut standing = match machine::next(migration.phase, migration.direction, &steps.reached, &facts.spec) {
        Err(Wait::Paused) if facts.withdrawn => Reason::AwaitingApproval.waiting(format!(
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
        _ if facts.is_halted() => {
            settle(&mut migration);
            halt(facts.conditions.halts)
        }
        _ if let Some(opening) = &facts.closed => Reason::OutsideWindow.waiting(format!("held in {place}: {opening}")),
        _ if newly_managed.is_some() => {
            migration.kube_proxy = newly_managed;
            Reason::Migrating.working(place)
        }
        Err(Wait::PausedBefore(point)) => {
            actions.append(&mut steps.actions);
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
        Err(Wait::Unfinished) if let Some(reason) = steps.awaits_user.take() => {
            actions.append(&mut steps.actions);
            reason.waiting(place + &waits_for)
        }
        Err(Wait::Unfinished) => {
            let progress = Progress::track(previous.as_ref(), work_name(facts), score(facts, &steps), now);
            let overdue = progress.is_overdue(facts.spec.progress_deadline_seconds, now) && steps.batch.is_none();
            migration.progress = Some(progress);
            if let Some(drain) = steps.drain.take() {
                migration.take_step(drain);
            }
            if let Some(batch) = steps.batch.take() {
                (migration.batch, migration.batches) = (batch, migration.batches + 1);
                migration.pace.wave = steps.wave.take().or(migration.pace.wave);
            }
            actions.append(&mut steps.actions);
            match (steps.failed, overdue, place + &waits_for) {
                (true, _, place) => Reason::CheckFailed.stalled(format!("halted in {place}")),
                (_, true, place) => Reason::MigrationDeadlineExceeded.stalled(format!("no progress in {place}")),
                (.., place) if migration.is_forward() => Reason::Migrating.working(place),
                (.., place) => Reason::RollingBack.working(place),
            }
        }
    };
    if migration.phase == facts.migration.phase {
        follow_restarts(facts, actions, &mut migration);
    }
    if let Some(failure) = facts.failures().first()
        && !facts.spec.paused
        && !facts.is_halted()
    {
        standing = Reason::WorkloadUnhealthy
            .stalled(format!("halted: {} has not come back: {}", failure.object, failure.message));
        // The deadline starts again once that is mended.
        migration.progress = None;
    }
    chronicle::note(facts, &steps, &standing, &mut migration.history);
    next.migration = Some(migration);

    Course { standing, pods_remaining: remaining, waves, steps }
}

/// Stores which workloads lose a pod, ahead of the requests themselves.
fn follow_restarts(facts: &Facts, actions: &[Action], migration: &mut Migration) {
    if !migration.touched.is_empty() || actions.iter().any(Action::disrupts) {
        migration.touched = facts.recovery().after(facts.cluster, &facts.restarter().workloads, actions);
    }
    chronicle::note_endings(facts, actions, &mut migration.history);
}

/// Holds a migration until its agents are current. A node's turn ends first, and a rollback goes on.
fn await_agents(Facts { cluster, aim, migration, .. }: &Facts) -> Option<Steps> {
    let blockers = outdated_agents(cluster, &aim.state.template);
    let waits = !blockers.is_empty() && machine::can_roll_back(migration) && migration.turn().is_none();
    waits.then(|| Steps { blockers, awaits_user: Some(Reason::AgentOutdated), ..Steps::default() })
}

/// An edit of the spec starts the deadline again, so that a fix is not greeted with the old failure.
fn work_name(facts: &Facts) -> String {
    facts.cluster.snapshot.config().map(|config| format!("{}/{}", config.uid, config.generation)).unwrap_or_default()
}

/// Rises with each pod evicted, each pod gone and each node that catches up.
fn score(facts: &Facts, steps: &Steps) -> i64 {
    let memory = &facts.cluster.snapshot.memory;
    let staying = facts.movers.iter().filter(|(_, pod)| !memory.is_leaving(pod)).count();
    let is_first_try = |action: &&Action| matches!(action, Action::Evict { uid, .. } if !memory.disruptions.contains_key(&uid.as_str().into()));
    let pods = (facts.movers.len() + staying).saturating_sub(steps.actions.iter().filter(is_first_try).count());
    let nodes = steps.blockers.iter().filter(|blocker| blocker.object.kind == "Node").count();
    let proxies = match facts.cluster.snapshot.daemon_set(names::KUBE_PROXY) {
        Some(proxies) if facts.migration.kube_proxy.is_some() => proxies.outdated,
        _ => 0,
    };
    -((pods + nodes) as i64 + i64::from(proxies))
}
