//! The move in which no node changes: new nodes join on the new side, and the user removes the others.

use podnet_crds::Phase;

use super::sides;
use crate::fleet::{Aim, Member};
use crate::migrate::probes::{self, Siting};
use crate::migrate::{Facts, Probes, Steps, Strategy, checks, machine};
use crate::model::{CONFIG, Cluster, KeyedPod, Migration, ObjectRef, Obstacle, Reason};

pub struct Replacement;

impl Strategy for Replacement {
    fn aim<'a>(&self, migration: &'a Migration, aim: Aim<'a>) -> Aim<'a> {
        Aim { all_move: false, ..sides::aim(migration, aim) }
    }

    fn has_evicted(&self, migration: &Migration) -> bool {
        !machine::is_preparing(migration)
    }

    fn enroll(&self, cluster: &Cluster, aim: &Aim, migration: &mut Migration) {
        sides::enroll(cluster, aim, migration, Phase::Canary);
    }

    fn probes<'a>(&self, facts: &Facts<'a>) -> Probes<'a> {
        let is_new = |member: &Member| member.network == &facts.migration.to;
        match facts.migration.phase {
            Phase::Canary => probes::site(facts, Siting { across: true, ..Siting::default() }, is_new),
            // A bare pod would make `kubectl drain` refuse.
            Phase::Moving => probes::clear(facts, |_| true),
            _ => probes::site(facts, Siting::default(), |_| true),
        }
    }

    fn prepare(&self, facts: &Facts, steps: &mut Steps) -> bool {
        sides::prepare(facts, steps)
    }

    /// Waits for the first new node, and checks it.
    fn canary(&self, facts: &Facts, steps: &mut Steps) -> bool {
        if facts.fleet.members.iter().any(|member| sides::has_moved(facts, member.name) && member.is_usable()) {
            return checks::pass(facts, steps);
        }
        let message = format!("add a node: it joins in {}", facts.migration.to);
        await_user(vec![Reason::AwaitingReplacement.at(CONFIG, message)], steps)
    }

    /// Waits for the old nodes, and their pods, to go.
    fn move_pods(&self, facts: &Facts, steps: &mut Steps) -> bool {
        let message = "add a node in its place, then drain it and delete its Node";
        let old = facts.fleet.members.iter().filter(|member| !sides::has_moved(facts, member.name));
        let old = old.map(|member| Reason::AwaitingReplacement.at(ObjectRef::node(member.name), message));
        let stray = |(key, _): &KeyedPod| Reason::Terminating.at(ObjectRef::pod(key), "its Node is gone");
        await_user(old.collect(), steps) && steps.require(facts.movers.iter().map(stray).collect())
    }
}

fn await_user(pending: Vec<Obstacle>, steps: &mut Steps) -> bool {
    steps.awaits_user = (!pending.is_empty()).then_some(Reason::AwaitingReplacement);
    steps.require(pending)
}
