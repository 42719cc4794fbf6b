//! What every kind of move has to say, and the order in which it is asked.

use podnet_crds::{Addressing, Phase};

use crate::fleet::{Aim, Due};
use crate::migrate::machine::{self, Milestones};
use crate::migrate::{Facts, Probes, Steps, barriers, checks, kube_proxy, kubeadm};
use crate::model::{Cluster, Migration, Obstacle};

/// One kind of move. It gets facts and returns steps. A method for a phase says whether that phase's work is done.
pub trait Strategy {
    /// Where the nodes should be, given the `aim` that every kind has in this phase.
    fn aim<'a>(&self, _migration: &'a Migration, aim: Aim<'a>) -> Aim<'a> {
        aim
    }

    /// Whether pods may have been evicted by now. Risks matter only until then.
    fn has_evicted(&self, migration: &Migration) -> bool {
        machine::is_past_canary(migration)
    }

    /// Takes in the nodes that have joined or gone. That is stored before any of them hears.
    fn enroll(&self, _cluster: &Cluster, _aim: &Aim, _migration: &mut Migration) {}

    /// Where the probe pods belong.
    fn probes<'a>(&self, facts: &Facts<'a>) -> Probes<'a>;

    /// Preparing: has both networks routed.
    fn prepare(&self, facts: &Facts, steps: &mut Steps) -> bool;

    /// Canary: tries the target out.
    fn canary(&self, facts: &Facts, steps: &mut Steps) -> bool {
        checks::pass(facts, steps)
    }

    /// Moving, and again in each later phase for a pod that came late.
    fn move_pods(&self, facts: &Facts, steps: &mut Steps) -> bool;

    /// Verifying: what still holds an old address once the pods have moved.
    fn still_used(&self, facts: &Facts) -> Vec<Obstacle> {
        barriers::used_on_hosts(facts)
    }

    /// Retiring: has the origin dropped.
    fn retire(&self, facts: &Facts, steps: &mut Steps) -> bool {
        steps.require(barriers::not_dropped(facts))
    }

    /// All that it does while the migration is held.
    fn settle(&self, _facts: &Facts) -> Steps {
        Steps::default()
    }

    /// The steps of the present phase.
    fn steps(&self, facts: &Facts) -> Steps {
        let (mut all, mut reached) = (Steps::default(), Milestones::default());
        let steps = &mut all;
        let proxy_ready = kube_proxy::step(facts, steps);
        // Waiting for kube-proxy must not leave a node without a network.
        let may_move = proxy_ready || facts.migration.is_between_networks();
        match facts.migration.phase {
            Phase::Preparing => reached.both_routed = self.prepare(facts, steps) && proxy_ready,
            Phase::Canary => reached.checks_pass = may_move && self.canary(facts, steps) && proxy_ready,
            Phase::Moving => reached.pods_moved = may_move && self.move_pods(facts, steps) && proxy_ready,
            Phase::Verifying => {
                reached.pods_moved = may_move && self.move_pods(facts, steps) && proxy_ready;
                let in_use =
                    || [self.still_used(facts), barriers::stale_endpoints(facts), barriers::starting(facts)].concat();
                if let Some(release) = &facts.probes().release
                    && reached.pods_moved
                {
                    if checks::pass(facts, steps) {
                        steps.actions.push(release.clone());
                    }
                } else {
                    reached.old_unused = reached.pods_moved && steps.require(in_use());
                }
                reached.checks_pass = reached.old_unused && checks::pass(facts, steps);
            }
            Phase::Retiring => {
                let is_dropped = self.move_pods(facts, steps) && self.retire(facts, steps);
                reached.old_dropped = kubeadm::step(facts, steps) && is_dropped && proxy_ready;
            }
            Phase::Preflight | Phase::AwaitingApproval | Phase::Completed => {}
        }
        steps.actions.extend(facts.probes().actions.iter().cloned());
        Steps { reached, ..all }
    }
}

/// Where the nodes should be in a migration's present phase. `rest` is the aim without it.
pub fn aim_of<'a>(strategy: &dyn Strategy, migration: &'a Migration, rest: Aim<'a>) -> Aim<'a> {
    // A Node's podCIDR is for good, so none is taken from a wider range while that can be rolled back.
    let first = if migration.to.addon.addressing() == Addressing::PodCidr { Phase::Retiring } else { Phase::Moving };
    let due = match migration.phase {
        Phase::Preparing => Some(Due::Homes),
        Phase::Verifying => Some(Due::AtOnce),
        Phase::Retiring => Some(Due::Withdrawn),
        _ => None,
    };
    let (target, withdraw) = (migration.target(), machine::is_retiring(migration));
    let serving = if migration.phase < first { &migration.from } else { target };
    strategy.aim(migration, Aim { target, serving, withdraw, free: false, due, ..rest })
}
