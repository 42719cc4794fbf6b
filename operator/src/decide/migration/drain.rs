//! The node-by-node path, for addons that hold one range per node: drain, leave, join, probe, release.

use std::collections::BTreeSet;

use podnet_crds::{AddonType, Phase};

use super::{Driver, Work};
use crate::decide::cluster::KeyedPod;
use crate::decide::fleet::{Member, range_full};
use crate::decide::{Action, roles};
use crate::model::elapsed;
use crate::model::object_ref::{CONFIG, ObjectRef};
use crate::model::reason::{Obstacle, Reason};
use crate::model::roles::{Drain, Step, Turn};
use crate::names;

/// How long a new pod of the addon is given to clean the host.
const CLEANING_SECONDS: i64 = 60;

impl Driver<'_> {
    /// Works on the current node's turn, or starts the next. Returns whether the phase has no node left to move:
    /// Canary moves one, and the later phases all.
    pub(super) fn drain(&self, drain: &Drain, starved: &BTreeSet<String>, work: &mut Work) -> bool {
        let target = self.migration.target_side();
        let has_moved = |node: &str| drain.sides.get(node) == Some(&target);
        if drain.by_replacement {
            return self.await_replacement(&has_moved, work);
        }
        let mut next = drain.clone();
        match &drain.turn {
            // Draining runs the side that the node came from, so going back to it gives the node its network again.
            Some(turn) if turn.step == Step::Recreating && self.must_keep_node(&turn.node) => {
                next.turn = Some(Turn { step: Step::Draining, ..turn.clone() });
            }
            Some(turn) if turn.step == Step::Recreating => {
                if !self.recreate(&turn.node, work) {
                    return false;
                }
                next.sides.insert(turn.node.clone(), target);
                next.turn = Some(Turn { step: Step::Joining, ..turn.clone() });
            }
            Some(turn) => {
                let Some(member) = self.fleet.get(&turn.node) else {
                    let message =
                        "it is gone or excluded in the middle of its turn: select it again, or delete its Node";
                    return work.require(vec![Reason::NodeExcluded.at(ObjectRef::node(&turn.node), message)]);
                };
                let step = match (turn.step, has_moved(&turn.node)) {
                    // The migration turned round during this node's turn.
                    (Step::Draining, true) => None,
                    (Step::Joining | Step::Probing, false) => Some(Step::Draining),
                    (Step::Draining, false) if self.halted && member.synced && member.working => None,
                    (Step::Draining, false) if self.halted => return false,
                    (step, _) if !self.finish(step, turn, member, work) => return false,
                    (Step::Draining, _) if !self.may_recreate(member.name, work) => return false,
                    (Step::Draining, _) => Some(Step::Leaving),
                    (Step::Leaving, false) if self.halted => Some(Step::Draining),
                    (Step::Leaving, _) if self.migration.target().addon == AddonType::Flannel => Some(Step::Recreating),
                    (Step::Leaving | Step::Recreating, _) => Some(Step::Joining),
                    (Step::Joining, _) => Some(Step::Probing),
                    (Step::Probing, _) => None,
                };
                if step == Some(Step::Joining) {
                    next.sides.insert(turn.node.clone(), target);
                }
                let old_pod =
                    member.addon_pod().filter(|_| step == Some(Step::Leaving)).map(|(_, pod)| pod.uid.clone());
                next.turn = step.map(|step| Turn { node: turn.node.clone(), step, old_pod });
            }
            None if self.migration.phase == Phase::Canary && self.fleet.members.iter().any(|m| has_moved(m.name)) => {
                return true;
            }
            None => {
                let waiting: Vec<&Member> =
                    self.fleet.members.iter().filter(|member| !has_moved(member.name)).collect();
                if waiting.is_empty() {
                    let stray = |(key, _): &KeyedPod| {
                        Reason::NodeExcluded.at(
                            ObjectRef::pod(key),
                            "it holds an old address on a node that is gone or excluded: delete it",
                        )
                    };
                    return work.require(self.movers.iter().map(stray).collect());
                }
                // The operator's own node goes last, and a broken one must not hold up a rollback.
                let hosts_operator =
                    |member: &Member| self.cluster.pods_on(member.name).iter().any(|(_, pod)| pod.is(names::OPERATOR));
                let able = waiting.iter().filter(|member| member.can_act() && !starved.contains(member.name));
                let Some(member) = able.min_by_key(|member| hosts_operator(member)) else {
                    let describe = |member: &&Member| match starved.contains(member.name) {
                        true => Reason::RangeFull.at(ObjectRef::node(member.name), range_full(self.migration.target())),
                        false => member.obstacle(Reason::AgentStarting, "its agent is not running yet"),
                    };
                    return work.require(waiting.iter().map(describe).collect());
                };
                if !self.may_recreate(member.name, work) {
                    return false;
                }
                next.turn = Some(Turn { node: member.name.into(), step: Step::Draining, old_pod: None });
            }
        }
        work.drain = Some(next);
        false
    }

    /// Migration by replacement. Canary waits for the first new node and checks it, and later phases for the old to go.
    fn await_replacement(&self, has_moved: &dyn Fn(&str) -> bool, work: &mut Work) -> bool {
        let (new, old): (Vec<&Member>, Vec<&Member>) =
            self.fleet.members.iter().partition(|member| has_moved(member.name));
        if self.migration.phase == Phase::Canary && new.iter().any(|member| member.is_usable()) {
            return self.check(work);
        }
        let mut pending = Vec::new();
        if self.migration.phase == Phase::Canary {
            pending
                .push(Reason::AwaitingReplacement.at(CONFIG, format!("add a node: it joins in {}", self.migration.to)));
        } else {
            let message = "add a node in its place, then drain it and delete its Node";
            pending
                .extend(old.iter().map(|member| Reason::AwaitingReplacement.at(ObjectRef::node(member.name), message)));
        }
        work.awaits_user = (!pending.is_empty()).then_some(Reason::AwaitingReplacement);
        let stray = |(key, _): &KeyedPod| Reason::Terminating.at(ObjectRef::pod(key), "its Node is gone");
        work.require(pending) && work.require(self.movers.iter().map(stray).collect())
    }

    /// Does one step's work. Returns whether it is done.
    fn finish(&self, step: Step, turn: &Turn, member: &Member, work: &mut Work) -> bool {
        let wait = |reason: Reason, message: &str| -> Vec<Obstacle> { vec![member.obstacle(reason, message)] };
        let settled = roles::report(self.cluster, member.name).is_some_and(|report| report.settled);
        if !member.synced || !member.is_reachable() {
            return work.require(wait(step.reason(), "the agent has not confirmed this step"));
        }
        match step {
            Step::Draining if !member.node.taints.iter().any(|taint| taint.key == names::MOVING_TAINT) => {
                work.require(wait(Reason::Draining, "the node is not tainted yet"))
            }
            Step::Draining => {
                let pods: Vec<KeyedPod> =
                    self.movers.iter().copied().filter(|(_, pod)| pod.node == member.name).collect();
                // A pod that came too late to start here would keep its budget or its workload short for good.
                let is_stranded = |(_, pod): &&KeyedPod| {
                    let is_bound = pod.shape.mirror || pod.shape.owner.as_ref().is_none_or(|it| it.kind == "DaemonSet");
                    !pods.is_empty() && !pod.shape.host_network && pod.addresses.is_empty() && !is_bound
                };
                let stranded = self.cluster.pods_on(member.name).iter().filter(is_stranded);
                let all: Vec<KeyedPod> = pods.iter().chain(stranded).copied().collect();
                self.evict_batch(&all, &[member.name].into(), work);
                pods.is_empty()
                    && (settled || work.require(wait(Reason::AddressInUse, "pod sandboxes remain on the host")))
            }
            Step::Leaving | Step::Recreating => {
                // The addon's next pod cleans the host. An adopted pod would not know how.
                // Nor does one that started just before the order came, and so runs the old side again.
                let old = member.addon_pod().filter(|(_, pod)| {
                    Some(&pod.uid) == turn.old_pod.as_ref()
                        || !settled && elapsed(pod.created, self.cluster.now, CLEANING_SECONDS)
                });
                work.actions
                    .extend(old.map(|(key, pod)| Action::RestartAgent { key: key.into(), uid: pod.uid.clone() }));
                settled && old.is_none()
                    || work.require(wait(Reason::Leaving, "the old network is being taken off the host"))
            }
            Step::Joining if !member.working => {
                let why = member.report.map_or("", |report| &report.message);
                work.require(wait(Reason::Joining, &format!("the new network is starting: {why}")))
            }
            Step::Joining => {
                let barrier = self.migration.barrier();
                let behind =
                    self.fleet.members.iter().filter(|other| other.is_reachable() && !other.has_reached(&barrier));
                let message = format!("the agent has not confirmed the routes to {}", member.name);
                work.require(behind.map(|other| other.obstacle(Reason::RoutesPending, &message)).collect())
            }
            Step::Probing => !self.migration.is_forward() || self.check(work),
        }
    }
}
