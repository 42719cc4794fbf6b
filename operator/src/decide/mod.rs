//! Every decision, as one pure function: `(snapshot, now) -> (state, actions, status)`.
//!
//! The operator, `podnet plan` and the simulation all call this code.

mod action;
pub mod addons;
mod baseline;
pub mod cluster;
mod definitions;
pub mod findings;
pub mod fleet;
mod layout;
pub mod migration;
mod nodes;
mod pool;
mod publish;
mod restore;
mod review;
pub mod roles;
mod rollout;
pub mod status;
mod subnets;
mod workloads;

use cluster::Cluster;
use fleet::Fleet;
use migration::Driver;
use podnet_crds::Phase;
use status::Standing;

use crate::model::Time;
use crate::model::sight::{Need, Refusals};
use crate::model::snapshot::Snapshot;
use crate::model::state::{Install, State};

pub use action::{Action, Decision, Event, RangeUse, Readings};

/// What to do next. Call [`Snapshot::remember`] first.
pub fn decide(snapshot: &Snapshot, install: &Install, now: Time) -> Decision {
    let mut actions = definitions::keep_current(snapshot);
    let Some(refusals) = snapshot.refusals() else { return Decision { actions, ..Decision::default() } };
    let cluster = Cluster::new(snapshot, now);
    if refusals.hold(Need::Readiness) || refusals.hold(Need::Install) && snapshot.state().is_none() {
        actions.extend(without_readiness(&cluster, &refusals));
        return status::conclude_blind(&cluster, &refusals, actions);
    }
    let mut review = review::review(&cluster, install, &refusals);
    review.state.iter_mut().for_each(|state| roles::enroll(&cluster, state));
    let Some(state) = &review.state else {
        return status::conclude(&cluster, &review, None, None, Decision { actions, ..Decision::default() });
    };
    // Actions follow only from what is stored, so a restart at any instant carries on from the same place.
    if snapshot.state() != Some(state) {
        return Decision::store(snapshot, state.clone());
    }

    let (ipam, mut fleet) = (addons::of(state.applied.addon).ipam(), Fleet::new(&cluster, state));
    let halted = !review.halts.is_empty();
    let driver = state.running().map(|migration| Driver::new(&cluster, state, migration, &fleet, halted));
    let aim = driver.as_ref().map_or_else(|| subnets::Aim::at_rest(&state.applied), Driver::aim);
    let allocation = ipam.allocate(&cluster, state, &fleet, &aim);
    actions.extend(migration::restore_node(&cluster, state));
    actions.extend(allocation.actions);

    let mut next = state.clone();
    let course = driver.map(|driver| driver.step(&review, &allocation.starved, &mut next, &mut actions));
    let step = |state: &State| state.running().map(|running| (running.phase, running.turn().cloned()));
    if is_unannounced(snapshot, state) {
        return status::conclude(&cluster, &review, Some((&fleet, Standing::ready(""))), course, Decision::default());
    }
    if step(&next) != step(state) {
        return Decision::store(snapshot, next);
    }
    fleet.mark_starved(&allocation.starved, state.target());
    actions.extend(nodes::taints(&cluster, state, &fleet));
    actions.extend(ipam.keep_nodes(&cluster, state, &fleet));
    actions.extend(migration::remove_stray_probes(&cluster, state));
    let standing: Standing = match review.blind.clone().filter(|_| refusals.hold(Need::Rollouts)) {
        Some(blind) => blind,
        None => ipam.roll_out(&cluster, &fleet, review.template_held, &mut next, &mut actions),
    };

    let state: Option<State> = (next != *state).then_some(next);
    let decision = Decision { state, actions, ..Decision::default() };
    status::conclude(&cluster, &review, Some((&fleet, standing)), course, decision)
}

/// What can be done without knowing the pods: joining nodes get their subnets, and a deleted Node comes back.
fn without_readiness(cluster: &Cluster, refusals: &Refusals) -> Vec<Action> {
    let Some(state) = cluster.snapshot.state().filter(|_| !refusals.hold(Need::Records)) else { return Vec::new() };
    if state.running().is_some() {
        return Vec::from_iter(migration::restore_node(cluster, state));
    }
    let (ipam, fleet) = (addons::of(state.applied.addon).ipam(), Fleet::new(cluster, state));
    let mut actions = ipam.allocate(cluster, state, &fleet, &subnets::Aim::at_rest(&state.applied)).actions;
    actions.extend(nodes::record_subnets(cluster, state, &fleet));
    actions
}

/// Whether a migration has begun that the status does not show yet. A lost state is rebuilt from the status, which
/// must not then take the work of a migration for leftovers.
fn is_unannounced(snapshot: &Snapshot, state: &State) -> bool {
    let begun = state.running().filter(|migration| migration.is_forward() && migration.phase == Phase::Preparing);
    begun.zip(snapshot.config()).is_some_and(|(begun, config)| {
        config.status.migration.as_ref().is_none_or(|shown| (&shown.plan, shown.phase) != (&begun.plan, begun.phase))
    })
}
