//! Drives a running migration: gathers the facts of its phase, acts, and asks [`machine`] what comes next.

mod barriers;
mod checks;
mod drain;
mod eviction;
pub mod kube_proxy;
pub mod machine;
mod probes;
mod recreation;

use std::collections::BTreeSet;
use std::net::IpAddr;

use machine::{Facts, Wait};
use podnet_crds::{AddonType, MigrationSpec, Network, PausePoint, Phase, cidr};
use probes::Probes;

use super::addons::Ipam;
use super::cluster::{Cluster, KeyedPod};
use super::fleet::Fleet;
use super::pool::Pool;
use super::review::Review;
use super::status::Standing;
use super::subnets::Aim;
use super::{Action, addons, findings};
use crate::model::reason::{Finding, Obstacle, Reason};
use crate::model::roles::{Drain, Step};
use crate::model::state::{Migration, Progress, State};

pub use probes::remove_stray_probes;
pub use recreation::restore_node;

/// How a running migration stands, for the status.
pub struct Course {
    pub standing: Standing,
    pub pods_remaining: u32,
    pub blockers: Vec<Obstacle>,
    pub unnamed_blockers: u32,
    pub notes: Vec<Finding>,
}

/// What one pass of a phase comes up with.
#[derive(Default)]
pub(super) struct Work {
    pub actions: Vec<Action>,
    /// Everything waited for. The first is quoted in the conditions.
    blockers: Vec<Obstacle>,
    /// How many more pods are waited for.
    unnamed_blockers: u32,
    notes: Vec<Finding>,
    /// The nodes to evict from next.
    pub batch: Option<Vec<String>>,
    /// The next step of a node-by-node move.
    drain: Option<Drain>,
    /// It is the user's move, for this reason, so there is no deadline.
    pub awaits_user: Option<Reason>,
    /// A connectivity check failed.
    failed: bool,
}

impl Work {
    /// Waits for `obstacles`. Returns whether there are none.
    pub fn require(&mut self, obstacles: Vec<Obstacle>) -> bool {
        let clear = obstacles.is_empty();
        self.blockers.extend(obstacles);
        clear
    }
}

/// One pass over a running migration.
pub struct Driver<'a> {
    pub(super) cluster: &'a Cluster<'a>,
    state: &'a State,
    pub(super) migration: &'a Migration,
    pub(super) fleet: &'a Fleet<'a>,
    /// The user's controls. Without a readable config, the migration is paused.
    pub(super) spec: MigrationSpec,
    /// The spec still asks for this plan's range, but no longer approves it.
    withdrawn: bool,
    /// A finding holds the migration.
    halted: bool,
    /// The subnets that are being left.
    leaving: Pool,
    /// The pods that still have to restart.
    movers: Vec<KeyedPod<'a>>,
    probes: Probes<'a>,
}

impl<'a> Driver<'a> {
    /// Looks at where the migration is.
    pub(super) fn new(
        cluster: &'a Cluster<'a>,
        state: &'a State,
        migration: &'a Migration,
        fleet: &'a Fleet<'a>,
        halted: bool,
    ) -> Self {
        let asked = cluster.snapshot.spec();
        let withdrawn = machine::can_roll_back(migration.phase, migration.direction)
            && asked.is_some_and(|asked| {
                asked.migration.approved_plan() != migration.plan
                    && Network::from_spec(asked).as_ref() == Ok(&migration.to)
            });
        let mut spec = asked.map(|asked| asked.migration.clone()).unwrap_or_default();
        // A node that is between networks gets its new one first. That evicts nothing.
        let between = migration.phase > Phase::Preparing && migration.is_between_networks();
        spec.paused = (spec.paused || withdrawn || asked.is_none()) && !between;
        let mut leaving = Pool::default();
        cluster
            .holdings
            .keys()
            .flat_map(|node| cluster.leaving(node, migration.target()))
            .for_each(|s| leaving.block(s));
        let (movers, probes) = (Vec::new(), Probes::default());
        let mut driver = Self { cluster, state, migration, fleet, spec, withdrawn, halted, leaving, movers, probes };
        driver.movers =
            cluster.addressed_pods().filter(|(_, pod)| !pod.is_probe() && driver.any_old(&pod.addresses)).collect();
        driver.probes = Probes::place(&driver);
        driver
    }

    /// Whether an address stops working when the migration ends.
    fn is_old(&self, address: IpAddr) -> bool {
        let (origin, target) = (&self.migration.origin().cidrs, &self.migration.target().cidrs);
        self.leaving.overlaps(address) || cidr::covers(origin, address) && !cidr::covers(target, address)
    }

    pub(super) fn any_old(&self, addresses: &[IpAddr]) -> bool {
        addresses.iter().any(|address| self.is_old(*address))
    }

    fn ipam(&self) -> &'static dyn Ipam {
        addons::of(self.state.applied.addon).ipam()
    }

    fn is_by_replacement(&self) -> bool {
        self.migration.drain.as_ref().is_some_and(|drain| drain.by_replacement)
    }

    fn accepts(&self, risk: &Reason) -> bool {
        risk.is_among(self.spec.accepted_risks()) || risk.is_among(&self.migration.accepted_risks)
    }

    /// Where the nodes' subnets should be in this phase.
    pub(super) fn aim(&self) -> Aim<'a> {
        let migration = self.migration;
        let retiring = migration.phase == Phase::Retiring;
        Aim {
            target: migration.target(),
            // A Node's podCIDR is for good, so none is taken from a wider Flannel range while that can be rolled back.
            serving: if migration.phase
                < if migration.to.addon == AddonType::Flannel { Phase::Retiring } else { Phase::Moving }
            {
                &migration.from
            } else {
                migration.target()
            },
            canary: self.probes.switched,
            by_sides: migration.drain.is_some(),
            all_move: !self.is_by_replacement(),
            // A rollback may have just given a node a subnet that the others do not route yet.
            switch: migration.drain.is_some() || migration.is_forward() || migration.phase >= Phase::Moving,
            withdraw: retiring,
            free: retiring && self.short_of_checkpoint().is_empty(),
        }
    }

    /// Moves pods in the way that the addon allows. Returns whether the phase has none left to move.
    fn move_pods(&self, starved: &BTreeSet<String>, work: &mut Work) -> bool {
        match &self.migration.drain {
            Some(drain) => self.drain(drain, starved, work),
            None => self.switch_and_evict(starved, work),
        }
    }

    /// Does the phase's work, and gathers the facts that end it.
    fn observe(&self, starved: &BTreeSet<String>, work: &mut Work) -> Facts {
        let mut facts = Facts::default();
        let proxy_ready = kube_proxy::step(self, work);
        // Waiting for kube-proxy must not leave a node without a network.
        let may_move = proxy_ready || self.migration.is_between_networks();
        let move_pods = |work: &mut Work| may_move && self.move_pods(starved, work) && proxy_ready;
        match self.migration.phase {
            Phase::Preparing => facts.both_routed = self.ipam().prepare(self, starved, work) && proxy_ready,
            Phase::Canary if self.migration.drain.is_some() => facts.checks_pass = move_pods(work),
            Phase::Canary => facts.checks_pass = proxy_ready && self.check(work),
            Phase::Moving => facts.pods_moved = move_pods(work),
            Phase::Verifying => {
                facts.pods_moved = move_pods(work);
                facts.old_unused =
                    facts.pods_moved && work.require([self.ipam().still_used(self), self.stale_endpoints()].concat());
                facts.checks_pass = facts.old_unused && self.check(work);
            }
            Phase::Retiring => {
                facts.old_dropped = self.move_pods(starved, work) && self.ipam().retire(self, work) && proxy_ready;
            }
            Phase::Preflight | Phase::AwaitingApproval | Phase::Completed => {}
        }
        work.actions.extend(self.probes.actions.iter().cloned());
        facts
    }

    /// One step. Changes to the migration go into `next`.
    pub(super) fn step(
        &self,
        review: &Review,
        starved: &BTreeSet<String>,
        next: &mut State,
        actions: &mut Vec<Action>,
    ) -> Course {
        let (mut migration, mut work, now) = (self.migration.clone(), Work::default(), self.cluster.now);
        let facts = self.observe(starved, &mut work);
        let (previous, remaining) = (migration.progress.take(), self.movers.len() as u32);
        migration.pods_total = migration.pods_total.max(remaining);
        let place = format!("{:?}, with {remaining} pods left to move", migration.phase);
        let waits_for = work.blockers.first().map(|first| format!("; waiting for {first}")).unwrap_or_default();
        let newly_managed = kube_proxy::take_over(self);

        let standing = match machine::next(migration.phase, migration.direction, &facts, &self.spec) {
            Err(Wait::Paused) if self.withdrawn => Standing::waiting(
                Reason::AwaitingApproval,
                format!(
                    "held in {place}: set spec.migration.approval.plan to {} again, or set the range back",
                    migration.plan
                ),
            ),
            Err(Wait::Paused) => {
                if migration.is_between_networks() {
                    self.settle_turn(starved, &mut migration, actions);
                }
                let message = format!("paused in {place}: set spec.migration.paused to false to go on");
                Standing::waiting(Reason::MigrationPaused, message)
            }
            _ if self.halted => {
                self.settle_turn(starved, &mut migration, actions);
                findings::halt(&review.halts)
            }
            _ if newly_managed.is_some() => {
                migration.kube_proxy = newly_managed;
                Standing::working(Reason::Migrating, place)
            }
            Err(Wait::PausedBefore(point)) => {
                actions.append(&mut work.actions);
                let message = format!("held in {place}: remove {point:?} from spec.migration.pauseBefore to go on");
                Standing::waiting(Reason::MigrationPaused, message)
            }
            Ok(phase) => {
                migration.enter(phase, now);
                if phase == Phase::Completed {
                    next.applied = migration.target().clone();
                    next.spent_approval = Some(migration.plan.clone());
                }
                Standing::working(Reason::Migrating, place)
            }
            Err(Wait::Unfinished) if let Some(reason) = work.awaits_user.take() => {
                actions.append(&mut work.actions);
                Standing::waiting(reason, place + &waits_for)
            }
            Err(Wait::Unfinished) => {
                let progress = Progress::track(previous.as_ref(), self.work_name(), self.score(&work), now);
                let overdue = progress.is_overdue(self.spec.progress_deadline_seconds, now) && work.batch.is_none();
                migration.progress = Some(progress);
                if let Some(drain) = work.drain {
                    migration.take_step(drain);
                }
                if let Some(batch) = work.batch {
                    (migration.batch, migration.batches) = (batch, migration.batches + 1);
                }
                actions.append(&mut work.actions);
                match (work.failed, overdue) {
                    (true, _) => Standing::stalled(Reason::CheckFailed, format!("halted in {place}{waits_for}")),
                    (_, true) => Standing::stalled(
                        Reason::MigrationDeadlineExceeded,
                        format!("no progress in {place}{waits_for}"),
                    ),
                    _ => Standing::working(
                        if migration.is_forward() { Reason::Migrating } else { Reason::RollingBack },
                        place + &waits_for,
                    ),
                }
            }
        };
        next.migration = Some(migration);
        let Work { blockers, unnamed_blockers, notes, .. } = work;
        Course { standing, pods_remaining: remaining, blockers, unnamed_blockers, notes }
    }

    /// All that a migration does while it is held: the node whose turn it is gets a network.
    fn settle_turn(&self, starved: &BTreeSet<String>, migration: &mut Migration, actions: &mut Vec<Action>) {
        let is_unsettled = |drain: &&Drain| drain.turn.as_ref().is_some_and(|turn| turn.step != Step::Probing);
        if let Some(drain) = self.migration.drain.as_ref().filter(is_unsettled) {
            let mut work = Work::default();
            self.drain(drain, starved, &mut work);
            actions.append(&mut work.actions);
            work.drain.into_iter().for_each(|drain| migration.take_step(drain));
        }
    }

    /// An edit of the spec starts the deadline again, so that a fix is not greeted with the old failure.
    fn work_name(&self) -> String {
        self.cluster.snapshot.config().map(|config| format!("{}/{}", config.uid, config.generation)).unwrap_or_default()
    }

    /// Rises with each pod evicted, each pod gone and each node that catches up.
    fn score(&self, work: &Work) -> i64 {
        let memory = &self.cluster.snapshot.memory;
        let staying = self.movers.iter().filter(|(key, pod)| !memory.is_leaving(key, pod)).count();
        let first_tries = work
            .actions
            .iter()
            .filter(|action| matches!(action, Action::Evict { key, .. } if !memory.disruptions.contains_key(key)));
        let pods = (self.movers.len() + staying).saturating_sub(first_tries.count());
        let nodes = work.blockers.iter().filter(|blocker| blocker.object.is_node()).count();
        let proxies = self.cluster.snapshot.daemon_sets.get(&crate::names::key(crate::names::KUBE_PROXY));
        let proxies = proxies.filter(|_| self.migration.kube_proxy.is_some()).map_or(0, |proxies| proxies.outdated);
        -((pods + nodes) as i64 + i64::from(proxies))
    }

    /// Whether the phase would be held at its end, so that checks need not be repeated.
    fn is_held_at_end(&self) -> bool {
        let point = match self.migration.phase {
            Phase::Canary if self.migration.drain.is_none() => PausePoint::Moving,
            Phase::Verifying if self.movers.is_empty() => PausePoint::Retiring,
            _ => return false,
        };
        self.spec.pause_before.contains(&point)
    }
}
