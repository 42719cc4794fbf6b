//! The change of the backend or the MTU: every node accepts both, probes try the new, nodes send by it, and the old goes.

use podnet_crds::{PathFault, Phase, RetuningReport};

use crate::fleet::{AddonPod, DesiredNetwork, Due, Member, pod_trouble};
use crate::migrate::probes::{self, ProbePlacement};
use crate::migrate::{MigrationContext, PhaseOutcome, Probes, Strategy, barriers, checks};
use crate::model::blame;
use crate::model::{
    DatapathTransition, Loss, Migration, ObjectRef, Obstacle, Reason, Stage, TRIED_PEERS, carrier, explain,
};
use crate::names;

pub struct DatapathSwitch;

impl Strategy for DatapathSwitch {
    /// Until Retiring every node accepts what it began with, so a rollback sends by that at once.
    fn desired<'a>(&self, migration: &'a Migration, desired: DesiredNetwork<'a>) -> DesiredNetwork<'a> {
        let Some([origin, target]) = migration.datapaths() else { return desired };
        let (sent, other, stage) = match migration.phase {
            Phase::Preparing if migration.is_forward() => (origin, target, Stage::Accept),
            Phase::Canary => (origin, target, Stage::Try),
            Phase::Retiring => (target, origin, Stage::Drop),
            _ => (target, origin, Stage::Switch),
        };
        let (retuning, audit) = (
            DatapathTransition { other, stage, returns: !migration.is_forward() },
            migration.phase == Phase::Verifying,
        );
        DesiredNetwork { datapath: Some(sent), retuning: Some(retuning), due: Some(Due::AtOnce), audit, ..desired }
    }

    /// Before the old backend goes, real pods check the new one. The agents' own probes cover the rest.
    fn probes<'a>(&self, context: &MigrationContext<'a>) -> Probes<'a> {
        let is_due =
            context.migration.phase == Phase::Verifying && context.migration.datapath.is_some_and(|it| it.switches());
        if is_due { probes::site(context, ProbePlacement::default(), |_| true) } else { Probes::default() }
    }

    fn prepare(&self, context: &MigrationContext, outcome: &mut PhaseOutcome) -> bool {
        let stranded = || barriers::stranded(context, |_| true).collect();
        !context.migration.is_forward() || outcome.require([stranded(), unconfirmed(context)].concat())
    }

    fn canary(&self, context: &MigrationContext, outcome: &mut PhaseOutcome) -> bool {
        outcome.require(unconfirmed(context)) && passes_trial(context, outcome)
    }

    fn move_pods(&self, context: &MigrationContext, outcome: &mut PhaseOutcome) -> bool {
        let is_last_look = context.migration.is_forward() && context.migration.phase == Phase::Verifying;
        let lost = if is_last_look { checks::losing(context) } else { Vec::new() };
        outcome.require(unconfirmed(context)) && {
            outcome.failed |= !lost.is_empty();
            outcome.require(lost)
        }
    }

    /// A connection that has a host's own address at one end stays on the backend that it began on.
    fn still_used(&self, context: &MigrationContext) -> Vec<Obstacle> {
        let open = barriers::open_connections(context).into_iter().filter_map(|(node, _, pod)| {
            let (node, risk) = (ObjectRef::node(node), Reason::ConnectionOpen);
            let message = format!(
                "a connection from this host to pod {pod} needs the earlier backend: let it end, or restart that pod. To \
                 end it instead, add ConnectionOpen to acceptedRisks"
            );
            (!context.accepts(&risk, &node) && !context.accepts(&risk, &ObjectRef::pod(pod))).then(|| risk.at(node, message))
        });
        open.collect()
    }

    /// What there was to drop has been confirmed by then.
    fn retire(&self, _: &MigrationContext, _: &mut PhaseOutcome) -> bool {
        true
    }
}

fn report<'a>(member: &Member<'a>) -> Option<&'a RetuningReport> {
    member.report?.retuning.as_deref()
}

/// The nodes that have not carried out this phase's orders, for all their pods.
fn unconfirmed(context: &MigrationContext) -> Vec<Obstacle> {
    let mut obstacles = Vec::new();
    for obstacle in barriers::short_of_checkpoint(context) {
        obstacles.push(blame_resizer(context, obstacle));
    }
    if context.migration.is_forward() {
        obstacles.extend(context.fleet.members.iter().filter_map(|member| unresized(context, member)));
    }
    obstacles
}

/// Names the resizer, where that is what a node's confirmation waits for.
fn blame_resizer(context: &MigrationContext, obstacle: Obstacle) -> Obstacle {
    let Some(member) = context.fleet.get(&obstacle.object.key) else { return obstacle };
    if obstacle.reason != Reason::RoutesPending || !report(member).is_some_and(|it| it.resizing) {
        return obstacle;
    }
    let pod = AddonPod::on(context.cluster, member.name, (names::NAMESPACE, names::RESIZER)).pod;
    let trouble = pod_trouble(names::NAMESPACE, names::RESIZER, pod).map(|it| format!(": {}", it.message));
    let message = format!("{} has not changed the node's pods yet{}", names::RESIZER, trouble.unwrap_or_default());
    Reason::Resizing.at(obstacle.object, message)
}

/// A node with pods whose MTU could not be changed, unless the user accepts that.
fn unresized(context: &MigrationContext, member: &Member) -> Option<Obstacle> {
    let why = &report(member)?.unresized;
    if why.is_empty() {
        return None;
    }
    let node = ObjectRef::node(member.name);
    if context.accepts(&Reason::PodNotResized, &node) {
        return None;
    }
    let fix = "move those pods off, or add PodNotResized to acceptedRisks: they then keep their MTU until they restart";
    Some(Reason::PodNotResized.at(node, format!("{why}: {fix}")))
}

/// Whether every node's probes of the new kind and size have come back.
fn passes_trial(context: &MigrationContext, outcome: &mut PhaseOutcome) -> bool {
    let (mut pending, mut losses, mut failed) = (Vec::new(), Vec::new(), Vec::new());
    for member in &context.fleet.members {
        let trial = if member.agent.is_some() { report(member).and_then(|it| it.trial.as_ref()) } else { None };
        if let Some(why) = trial.map(|it| &it.unavailable).filter(|why| !why.is_empty()) {
            failed.push(Reason::CheckFailed.at(ObjectRef::node(member.name), why));
        }
        // A peer whose agent is away answers no probe.
        let is_there = |fault: &&PathFault| context.fleet.get(&fault.peer).is_some_and(|it| it.working || it.is_full());
        losses
            .extend(trial.iter().flat_map(|it| &it.faults).filter(is_there).map(|fault| Loss::of(member.name, fault)));
        if trial.is_none_or(|it| !it.crossed) {
            pending.push(member.obstacle(Reason::Checking, "its trial probes have not all been answered"));
        }
    }
    let target = context.migration.datapath.map(|it| it.to).unwrap_or_default();
    failed.extend(blame(&losses).into_iter().map(|(node, own)| {
        let (_, why) = explain(node, &own, carrier(target.backend));
        Reason::CheckFailed.at(ObjectRef::node(node), format!("in a trial of {target}, {why}. No pod uses it yet"))
    }));
    outcome.failed = !failed.is_empty();
    if outcome.failed || pending.is_empty() {
        let paths = context.fleet.members.len() * context.fleet.members.len().saturating_sub(1).min(TRIED_PEERS);
        outcome.checked = Some((paths as u32, failed.first().map(Obstacle::to_string)));
    }
    outcome.require([failed, pending].concat())
}
