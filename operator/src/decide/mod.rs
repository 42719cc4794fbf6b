//! Every decision, as one pure function: `(snapshot, now) -> (state, actions, status)`.

mod baseline;
mod decision;
mod definitions;
mod lost_state;
mod review;
mod scans;
mod status;

use crate::addons;
use crate::fleet::{Fleet, balancers, marks, rollout, subnets};
use crate::migrate::{Conditions, MigrationContext, MigrationStanding, PlaceProbes, drive, probes};
use crate::model::{Action, Cluster, Install, Need, Refusals, Snapshot, State, Step, Time};
use crate::plan::{Change, needed_rights, review_rights, unobserved};
use review::Review;

pub use baseline::{first_install, fresh};
pub use decision::*;

/// What to do next. Call [`Snapshot::remember`] first.
pub fn decide(snapshot: &Snapshot, install: &Install, now: Time) -> Decision {
    let mut actions = definitions::keep_current(snapshot);
    let Some(refusals) = addons::watch_health(snapshot).refusals() else {
        // Some kind is still being listed.
        return Decision { actions, ..Decision::default() };
    };
    let cluster = Cluster::new(snapshot, now);
    if refusals.hold(Need::Readiness) || refusals.hold(Need::Install) && snapshot.state().is_none() {
        actions.extend(without_readiness(&cluster, &refusals));
        return status::conclude_blind(&cluster, unobserved(&refusals), actions);
    }

    let mut review = review::review(&cluster, install, &refusals);
    actions.extend(review.scan.take());
    if let Some(state) = &mut review.state {
        enroll(&cluster, state);
    }
    let Some(state) = &review.state else {
        if lost_state::is_lost(&cluster) {
            return status::conclude_blind(&cluster, review.findings, actions);
        }
        return status::conclude(&cluster, &review, None, None, Decision { actions, ..Decision::default() });
    };
    // Actions follow only from what both copies hold, so a restart or a loss at any instant carries on from the same place.
    if !snapshot.maps_without(state).is_empty() {
        return Decision::store(snapshot, state.clone());
    }
    carry_out(&cluster, state, &review, &refusals, actions)
}

/// Brings the cluster in line with a state that is stored.
fn carry_out(
    cluster: &Cluster,
    state: &State,
    review: &Review,
    refusals: &Refusals,
    mut actions: Vec<Action>,
) -> Decision {
    let (desired, mut next) = (addons::desired(state), state.clone());
    let mut fleet = addons::fleet(cluster, &desired);

    let mut progress: Option<MigrationStanding> = None;
    let allocation = match state.running() {
        None => subnets::allocate(cluster, &fleet, &desired),
        Some(migration) => {
            let strategy = addons::strategy(migration);
            let place_probes: PlaceProbes = &|context| strategy.probes(context);
            let context = MigrationContext::new(
                cluster,
                desired,
                migration,
                &fleet,
                place_probes,
                conditions(cluster, state, review),
            );
            progress = Some(drive(&*strategy, &context, &mut next, &mut actions));
            context.into_allocation()
        }
    };
    if has_moved_on(state, &next) {
        return Decision { absence: dismissal(state, &fleet), ..Decision::store(cluster.snapshot, next) };
    }
    // A deleted Node and a joining node's subnet go ahead of any number of evictions.
    actions.splice(..0, restore_node(cluster, state).chain(allocation.actions));
    fleet.mark_starved(&allocation.starved, state.target());

    actions.extend(marks::taints(cluster, &desired, &fleet));
    actions.extend(marks::cordons(cluster, &next));
    actions.extend(balancers::labels(cluster, &desired));
    actions.extend(rights_to_review(cluster, state, review));
    actions.extend(marks::keep(cluster, &desired, &fleet));
    actions.extend(probes::remove_stray_probes(cluster, state));

    let standing = match &review.blind {
        Some(blind) if refusals.hold(Need::Rollouts) => blind.clone(),
        _ => {
            let chores = addons::chores(cluster, state, &fleet);
            rollout::step(cluster, &fleet, review.template_held, chores, &mut next, &mut actions)
        }
    };
    let decision = Decision { state: (next != *state).then_some(next), actions, ..Decision::default() };
    status::conclude(cluster, review, Some((&fleet, standing)), progress, decision)
}

/// The review of rights that is due for the running migration, or the proposed one.
fn rights_to_review(cluster: &Cluster, state: &State, review: &Review) -> Option<Action> {
    let spec = cluster.snapshot.spec()?;
    let change = match state.running() {
        Some(migration) => Change::of(migration, spec),
        None => review.proposal.as_ref()?.0.change.clone(),
    };
    review_rights(cluster, spec, needed_rights(&change, spec, addons::of(change.to.addon).preflight))
}

/// What the review and the addons say of the running migration.
fn conditions<'a>(cluster: &Cluster, state: &State, review: &'a Review) -> Conditions<'a> {
    Conditions {
        halts: &review.halts,
        awaits_scan: review.awaits_scan,
        holdups: addons::of(state.applied.addon).preflight.holdups(cluster.snapshot, state),
        enforcing: addons::all().filter(|it| it.preflight.enforces_policy(state)).map(|it| it.kind).collect(),
    }
}

/// Whether the migration is in another phase, or a node in another step. Nothing else is done until that is stored.
fn has_moved_on(state: &State, next: &State) -> bool {
    state.running().map(|it| (it.phase, it.turn())) != next.running().map(|it| (it.phase, it.turn()))
}

/// Takes the nodes that have joined or gone into the state.
fn enroll(cluster: &Cluster, state: &mut State) {
    let mut migration = state.migration.take();
    if let Some(running) = migration.as_mut().filter(|migration| migration.is_running()) {
        addons::strategy(running).enroll(cluster, &addons::desired(state), running);
    }
    state.migration = migration;
    state.founding = addons::all().find_map(|addon| addon.setup.founding(cluster, &addons::desired(state)));
}

/// What the end of an unmanaged addon's dismissal rests on. One that still ran would put back all that the agent takes off the host.
fn dismissal(state: &State, fleet: &Fleet) -> Option<Absence> {
    let turn = state.running()?.turn().filter(|turn| turn.step == Step::Dismissing)?;
    let (namespace, daemon_set) = fleet.unmanaged.as_ref()?.place();
    Some(Absence { node: turn.node.clone(), namespace: namespace.into(), daemon_set: daemon_set.into() })
}

fn restore_node(cluster: &Cluster, state: &State) -> impl Iterator<Item = Action> {
    addons::all().filter_map(move |addon| addon.node_recreation?.restore(cluster, state))
}

/// What can be done without knowing the pods: joining nodes get their subnets, and a deleted Node comes back.
fn without_readiness(cluster: &Cluster, refusals: &Refusals) -> Vec<Action> {
    let Some(state) = cluster.snapshot.state() else { return Vec::new() };
    if refusals.hold(Need::Records) {
        return Vec::new();
    }
    if state.running().is_some() {
        return restore_node(cluster, state).collect();
    }
    let desired = addons::desired(state);
    let fleet = addons::fleet(cluster, &desired);
    [subnets::allocate(cluster, &fleet, &desired).actions, marks::record_subnets(cluster, &desired, &fleet)].concat()
}
