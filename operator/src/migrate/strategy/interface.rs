//! What every kind of move has to say, and the order in which it is asked.

use podnet_crds::{Addressing, Phase};

use crate::fleet::{DesiredNetwork, Due};
use crate::migrate::machine::{self, Milestones};
use crate::migrate::{MigrationContext, PhaseOutcome, Probes, barriers, checks, kube_proxy, kubeadm};
use crate::model::{Cluster, Migration, Obstacle};

/// One kind of move. It reads the context and fills in an outcome. A method for a phase says whether that phase's work is done.
pub trait Strategy {
    /// Where the nodes should be, given the `desired` that every kind has in this phase.
    fn desired<'a>(&self, _migration: &'a Migration, desired: DesiredNetwork<'a>) -> DesiredNetwork<'a> {
        desired
    }

    /// Whether pods may have been evicted by now. Risks matter only until then.
    fn has_evicted(&self, migration: &Migration) -> bool {
        machine::is_past_canary(migration)
    }

    /// Takes in the nodes that have joined or gone. That is stored before any of them hears.
    fn enroll(&self, _cluster: &Cluster, _desired: &DesiredNetwork, _migration: &mut Migration) {}

    /// Where the probe pods belong.
    fn probes<'a>(&self, context: &MigrationContext<'a>) -> Probes<'a>;

    /// Preparing: has both networks routed.
    fn prepare(&self, context: &MigrationContext, outcome: &mut PhaseOutcome) -> bool;

    /// Canary: tries the target out.
    fn canary(&self, context: &MigrationContext, outcome: &mut PhaseOutcome) -> bool {
        checks::pass(context, outcome)
    }

    /// Moving, and again in each later phase for a pod that came late.
    fn move_pods(&self, context: &MigrationContext, outcome: &mut PhaseOutcome) -> bool;

    /// Verifying: what still holds an old address once the pods have moved.
    fn still_used(&self, context: &MigrationContext) -> Vec<Obstacle> {
        barriers::used_on_hosts(context)
    }

    /// Retiring: has the origin dropped.
    fn retire(&self, context: &MigrationContext, outcome: &mut PhaseOutcome) -> bool {
        outcome.require(barriers::not_dropped(context))
    }

    /// All that it does while the migration is held.
    fn settle(&self, _context: &MigrationContext) -> PhaseOutcome {
        PhaseOutcome::default()
    }

    /// The outcome of the present phase.
    fn outcome(&self, context: &MigrationContext) -> PhaseOutcome {
        let (mut all, mut reached) = (PhaseOutcome::default(), Milestones::default());
        let outcome = &mut all;
        let proxy_ready = kube_proxy::step(context, outcome);
        // Waiting for kube-proxy must not leave a node without a network.
        let may_move = proxy_ready || context.migration.is_between_networks();
        match context.migration.phase {
            Phase::Preparing => reached.both_routed = self.prepare(context, outcome) && proxy_ready,
            Phase::Canary => reached.checks_pass = may_move && self.canary(context, outcome) && proxy_ready,
            Phase::Moving => reached.pods_moved = may_move && self.move_pods(context, outcome) && proxy_ready,
            Phase::Verifying => {
                reached.pods_moved = may_move && self.move_pods(context, outcome) && proxy_ready;
                let in_use = || {
                    [self.still_used(context), barriers::stale_endpoints(context), barriers::starting(context)].concat()
                };
                if let Some(release) = &context.probes().release
                    && reached.pods_moved
                {
                    if checks::pass(context, outcome) {
                        outcome.actions.push(release.clone());
                    }
                } else {
                    reached.old_unused = reached.pods_moved && outcome.require(in_use());
                }
                reached.checks_pass = reached.old_unused && checks::pass(context, outcome);
            }
            Phase::Retiring => {
                let is_dropped = self.move_pods(context, outcome) && self.retire(context, outcome);
                reached.old_dropped = kubeadm::step(context, outcome) && is_dropped && proxy_ready;
            }
            Phase::Preflight | Phase::AwaitingApproval | Phase::Completed => {}
        }
        outcome.actions.extend(context.probes().actions.iter().cloned());
        PhaseOutcome { reached, ..all }
    }
}

/// Where the nodes should be in a migration's present phase. `rest` is where they would be without it.
pub fn desired_of<'a>(
    strategy: &dyn Strategy,
    migration: &'a Migration,
    rest: DesiredNetwork<'a>,
) -> DesiredNetwork<'a> {
    // A Node's podCIDR is for good, so none is taken from a wider range while that can be rolled back.
    let first = if migration.to.addon.addressing() == Addressing::PodCidr { Phase::Retiring } else { Phase::Moving };
    let due = match migration.phase {
        Phase::Preparing => Some(Due::PrimarySubnets),
        Phase::Verifying => Some(Due::AtOnce),
        Phase::Retiring => Some(Due::Withdrawn),
        _ => None,
    };
    let (target, withdraw) = (migration.target(), machine::is_retiring(migration));
    let serving = if migration.phase < first { &migration.from } else { target };
    strategy.desired(migration, DesiredNetwork { target, serving, withdraw, free: false, due, ..rest })
}
