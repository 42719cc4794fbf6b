//! Every decision, as one pure function: `(snapshot, now) -> (state, actions, status)`.

mod baseline;
mod decision;
mod definitions;
mod review;
mod scans;
mod status;

use crate::addons;
use crate::fleet::{Fleet, balancers, marks, rollout, subnets};
use crate::migrate::{Facts, drive, machine, present_aim, probes, rollouts};
use crate::model::{Action, Cluster, Install, Need, Reason, Refusals, Snapshot, State, Step, Time};

pub use baseline::{first_install, fresh};
pub use decision::*;

/// What to do next. Call [`Snapshot::remember`] first.
pub fn decide(snapshot: &Snapshot, install: &Install, now: Time) -> Decision {
    let mut actions = definitions::keep_current(snapshot);
    let Some(refusals) = addons::survey(snapshot).refusals() else {
        return Decision { actions, ..Decision::default() };
    };
    let cluster = Cluster::new(snapshot, now);
    if refusals.hold(Need::Readiness) || refusals.hold(Need::Install) && snapshot.state().is_none() {
        actions.extend(without_readiness(&cluster, &refusals));
        return status::conclude_blind(&cluster, &refusals, actions);
    }
    let mut review = review::review(&cluster, install, &refusals);
    review.state.iter_mut().for_each(|state| enroll(&cluster, state));
    actions.extend(review.scan.take());
    let Some(state) = &review.state else {
        return status::conclude(&cluster, &review, None, None, Decision { actions, ..Decision::default() });
    };
    // Actions follow only from what is stored, so a restart at any instant carries on from the same place.
    if snapshot.state() != Some(state) {
        return Decision::store(snapshot, state.clone());
    }

    let (aim, mut next) = (addons::aim(state), state.clone());
    let mut fleet = addons::fleet(&cluster, &aim);
    let running = state.running().map(|migration| {
        let (strategy, mut facts) = (addons::strategy(migration), Facts::new(&cluster, aim, migration, &fleet));
        facts.halts = &review.halts;
        facts.awaits_scan = review.awaits_scan;
        facts.holdups = addons::of(migration.from.addon).advisor.holdups(snapshot, state);
        facts.enforcing = addons::all().filter(|it| it.advisor.enforces_policy(state)).map(|it| it.kind).collect();
        facts.probes = strategy.probes(&facts);
        (strategy, facts)
    });
    let allocation =
        subnets::allocate(&cluster, &fleet, &running.as_ref().map_or(aim, |(_, facts)| present_aim(facts)));
    actions.extend(restore_node(&cluster, state).chain(allocation.actions));
    let course = running.map(|(strategy, mut facts)| {
        facts.starved.clone_from(&allocation.starved);
        drive(&*strategy, &facts, &mut next, &mut actions)
    });
    let step = |state: &State| state.running().map(|running| (running.phase, running.turn().cloned()));
    if is_unannounced(snapshot, state) {
        let fleet = Some((&fleet, Reason::NetworkReady.done("")));
        return status::conclude(&cluster, &review, fleet, course, Decision::default());
    }
    if step(&next) != step(state) {
        return Decision { absence: dismissal(state, &fleet), ..Decision::store(snapshot, next) };
    }
    fleet.mark_starved(&allocation.starved, state.target());
    actions.extend(marks::taints(&cluster, &aim, &fleet));
    actions.extend(marks::cordons(&cluster, &next));
    actions.extend(balancers::labels(&cluster, &aim));
    actions
        .extend((course.is_some() || review.proposal.is_some()).then(|| rollouts::review_rights(&cluster)).flatten());
    actions.extend(marks::keep(&cluster, &aim, &fleet));
    actions.extend(probes::remove_stray_probes(&cluster, state));
    let standing = review.blind.clone().filter(|_| refusals.hold(Need::Rollouts)).unwrap_or_else(|| {
        let chores = addons::chores(&cluster, state, &fleet);
        rollout::step(&cluster, &fleet, review.template_held, chores, &mut next, &mut actions)
    });
    let decision = Decision { state: (next != *state).then_some(next), actions, ..Decision::default() };
    status::conclude(&cluster, &review, Some((&fleet, standing)), course, decision)
}

/// Takes the nodes that have joined or gone into the state.
fn enroll(cluster: &Cluster, state: &mut State) {
    let mut migration = state.migration.take();
    if let Some(running) = migration.as_mut().filter(|migration| migration.is_running()) {
        addons::strategy(running).enroll(cluster, &addons::aim(state), running);
    }
    state.migration = migration;
    state.founding = addons::all().find_map(|addon| addon.setup.founding(cluster, &addons::aim(state)));
}

/// What the end of a guest's dismissal rests on. One that still ran would put back all that the agent takes off the host.
fn dismissal(state: &State, fleet: &Fleet) -> Option<Absence> {
    let turn = state.running()?.turn().filter(|turn| turn.step == Step::Dismissing)?;
    let (namespace, daemon_set) = fleet.guest.as_ref()?.place();
    Some(Absence { node: turn.node.clone(), namespace: namespace.into(), daemon_set: daemon_set.into() })
}

fn restore_node(cluster: &Cluster, state: &State) -> impl Iterator<Item = Action> {
    addons::all().filter_map(move |addon| addon.rehoming?.restore(cluster, state))
}

/// What can be done without knowing the pods: joining nodes get their subnets, and a deleted Node comes back.
fn without_readiness(cluster: &Cluster, refusals: &Refusals) -> Vec<Action> {
    let Some(state) = cluster.snapshot.state().filter(|_| !refusals.hold(Need::Records)) else { return Vec::new() };
    if state.running().is_some() {
        return restore_node(cluster, state).collect();
    }
    let aim = addons::aim(state);
    let fleet = addons::fleet(cluster, &aim);
    [subnets::allocate(cluster, &fleet, &aim).actions, marks::record_subnets(cluster, &aim, &fleet)].concat()
}

/// Whether a migration has begun that the status does not show yet. A lost state is rebuilt from the status, which
/// must not then take the work of a migration for leftovers.
fn is_unannounced(snapshot: &Snapshot, state: &State) -> bool {
    let begun = state.running().filter(|migration| migration.is_forward() && machine::is_preparing(migration));
    begun.zip(snapshot.config()).is_some_and(|(begun, config)| {
        config.status.migration.as_ref().is_none_or(|shown| (&shown.plan, shown.phase) != (&begun.plan, begun.phase))
    })
}
