//! The move in which no node changes: new nodes join on the new side, and the user removes the others.

use podnet_crds::Phase;

use super::sides;
use crate::fleet::{DesiredNetwork, Member};
use crate::migrate::probes::{self, ProbePlacement};
use crate::migrate::{MigrationContext, PhaseOutcome, Probes, Strategy, checks, machine};
use crate::model::{CONFIG, Cluster, KeyedPod, Migration, ObjectRef, Obstacle, Reason};

pub struct Replacement;

impl Strategy for Replacement {
    fn desired<'a>(&self, migration: &'a Migration, desired: DesiredNetwork<'a>) -> DesiredNetwork<'a> {
        DesiredNetwork { all_move: false, ..sides::desired(migration, desired) }
    }

    fn has_evicted(&self, migration: &Migration) -> bool {
        !machine::is_preparing(migration)
    }

    fn enroll(&self, cluster: &Cluster, desired: &DesiredNetwork, migration: &mut Migration) {
        sides::enroll(cluster, desired, migration, Phase::Canary);
    }

    fn probes<'a>(&self, context: &MigrationContext<'a>) -> Probes<'a> {
        let is_new = |member: &Member| member.network == &context.migration.to;
        match context.migration.phase {
            Phase::Canary => {
                probes::site(context, ProbePlacement { across: true, ..ProbePlacement::default() }, is_new)
            }
            // A bare pod would make `kubectl drain` refuse.
            Phase::Moving => probes::clear(context, |_| true),
            _ => probes::site(context, ProbePlacement::default(), |_| true),
        }
    }

    fn prepare(&self, context: &MigrationContext, outcome: &mut PhaseOutcome) -> bool {
        sides::prepare(context, outcome)
    }

    /// Waits for the first new node, and checks it.
    fn canary(&self, context: &MigrationContext, outcome: &mut PhaseOutcome) -> bool {
        if context.fleet.members.iter().any(|member| sides::has_moved(context, member.name) && member.is_usable()) {
            return checks::pass(context, outcome);
        }
        let message = format!("add a node: it joins in {}", context.migration.to);
        await_user(vec![Reason::AwaitingReplacement.at(CONFIG, message)], outcome)
    }

    /// Waits for the old nodes, and their pods, to go.
    fn move_pods(&self, context: &MigrationContext, outcome: &mut PhaseOutcome) -> bool {
        let message = "add a node in its place, then drain it and delete its Node";
        let mut old = Vec::new();
        for member in context.fleet.members.iter().filter(|member| !sides::has_moved(context, member.name)) {
            if member.has_node() {
                old.push(Reason::AwaitingReplacement.at(ObjectRef::node(member.name), message));
            } else {
                old.extend(member.not_ready());
            }
        }
        let stray = |(key, _): &KeyedPod| Reason::Terminating.at(ObjectRef::pod(key), "its Node is gone");
        await_user(old, outcome) && outcome.require(context.movers.iter().map(stray).collect())
    }
}

fn await_user(pending: Vec<Obstacle>, outcome: &mut PhaseOutcome) -> bool {
    outcome.awaits_user = (!pending.is_empty()).then_some(Reason::AwaitingReplacement);
    outcome.require(pending)
}
