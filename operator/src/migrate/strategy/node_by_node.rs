//! The move in which each node in turn is drained, leaves its network, joins the other and is probed.

use std::collections::HashSet;

use podnet_crds::Phase;

use super::sides;
use crate::fleet::{Aim, Member, balancers, pod_trouble};
use crate::migrate::probes::{self, Siting};
use crate::migrate::rules::Terms;
use crate::migrate::{Facts, Probes, Steps, Strategy, checks, eviction, machine};
use crate::model::{
    Action, CONFIG, Cluster, KeyedPod, Migration, ObjectRef, Obstacle, Pod, Reason, State, Step, Turn, elapsed,
    is_switched,
};
use crate::names;

/// How long a new pod of the addon is given to clean the host.
const CLEANING_SECONDS: i64 = 60;

/// The step between leaving and joining, for an addon whose Nodes cannot change their subnet as they are.
pub trait Rehoming {
    /// Whether a node's turn may start. One that could not be rehomed keeps its pods and its network.
    fn may_start(&self, facts: &Facts, node: &str, steps: &mut Steps) -> bool;

    /// Whether a node that is about to be rehomed must stay as it is after all.
    fn must_keep(&self, facts: &Facts, node: &str) -> bool;

    /// Returns whether the Node has its new subnets.
    fn rehome(&self, facts: &Facts, node: &str, steps: &mut Steps) -> bool;

    /// Finishes what must not be left half done, whatever holds the migration.
    fn restore(&self, cluster: &Cluster, state: &State) -> Option<Action>;
}

/// The strategy, with what the target's addon adds to a turn.
pub struct NodeByNode(pub Option<&'static dyn Rehoming>);

impl Strategy for NodeByNode {
    fn aim<'a>(&self, migration: &'a Migration, aim: Aim<'a>) -> Aim<'a> {
        sides::aim(migration, aim)
    }

    fn has_evicted(&self, migration: &Migration) -> bool {
        !machine::is_preparing(migration)
    }

    fn enroll(&self, cluster: &Cluster, aim: &Aim, migration: &mut Migration) {
        sides::enroll(cluster, aim, migration, Phase::Moving);
    }

    /// The canary goes to the node that has just joined, and checks it against the other side.
    fn probes<'a>(&self, facts: &Facts<'a>) -> Probes<'a> {
        let turn = facts.migration.turn();
        if facts.migration.phase != Phase::Verifying && turn.is_none_or(|turn| turn.step != Step::Probing) {
            return probes::clear(facts, |node| turn.is_some_and(|turn| turn.node == node));
        }
        let siting = Siting { across: turn.is_some(), ..Siting::default() };
        probes::site(facts, siting, |member| turn.is_none_or(|turn| turn.node == member.name))
    }

    fn prepare(&self, facts: &Facts, steps: &mut Steps) -> bool {
        sides::prepare(facts, steps)
    }

    /// Moves one node.
    fn canary(&self, facts: &Facts, steps: &mut Steps) -> bool {
        let has_one = || facts.fleet.members.iter().any(|member| sides::has_moved(facts, member.name));
        if facts.migration.turn().is_none() && has_one() {
            return steps.require_recovery(facts);
        }
        self.move_pods(facts, steps)
    }

    /// Moves all the others.
    fn move_pods(&self, facts: &Facts, steps: &mut Steps) -> bool {
        let waiting = Vec::from_iter(facts.fleet.members.iter().filter(|member| !sides::has_moved(facts, member.name)));
        let stray = |(key, pod): &KeyedPod| {
            let place = if facts.fleet.get(&pod.node).is_some() { "has moved" } else { "is gone or excluded" };
            let message = format!("it holds an old address on a node that {place}: delete it");
            Reason::NodeExcluded.at(ObjectRef::pod(key), message)
        };
        match facts.migration.turn() {
            Some(turn) => self.go_on(facts, turn, steps),
            None if waiting.is_empty() => {
                let left = facts.movers.iter().map(stray);
                return steps.require(left.collect()) && steps.require_recovery(facts);
            }
            None => self.begin_turn(facts, &waiting, steps),
        }
        false
    }

    /// The node whose turn it is gets a network.
    fn settle(&self, facts: &Facts) -> Steps {
        let mut steps = Steps::default();
        if let Some(turn) = facts.migration.turn()
            && turn.step != Step::Probing
        {
            self.go_on(facts, turn, &mut steps);
        }
        steps
    }
}

impl NodeByNode {
    fn may_start(&self, facts: &Facts, node: &str, steps: &mut Steps) -> bool {
        self.0.is_none_or(|rehoming| rehoming.may_start(facts, node, steps))
    }

    fn begin_turn(&self, facts: &Facts, waiting: &[&Member], steps: &mut Steps) {
        let Some(node) = next_node(facts, waiting) else {
            for member in waiting {
                steps.blockers.push(facts.waits_for(member, Reason::AgentStarting, "its agent is not running yet"));
            }
            return;
        };
        if !has_pod_to_rescue(facts, node) && !is_last_turn_over(facts, steps) {
            return;
        }
        if self.may_start(facts, node, steps) {
            enter(facts, node, Some(Step::Draining), None, steps);
        }
    }

    /// Works on a turn's step, and once that is done begins the next.
    fn go_on(&self, facts: &Facts, turn: &Turn, steps: &mut Steps) {
        let (node, halted) = (turn.node.as_str(), facts.gives_up_turn());
        if let Some(rehoming) = self.0
            && turn.step == Step::Recreating
        {
            // Draining runs the side that the node came from, so going back to it gives the node its network again.
            let back = rehoming.must_keep(facts, node);
            if back || rehoming.rehome(facts, node, steps) {
                let step = if back { Step::Draining } else { Step::Joining };
                enter(facts, node, Some(step), turn.old_pod.clone(), steps);
            }
            return;
        }
        let Some(member) = facts.fleet.get(node).filter(|member| member.has_node()) else {
            let message = "it is gone or excluded in the middle of its turn: select it again, or delete its Node";
            return steps.blockers.push(Reason::NodeExcluded.at(ObjectRef::node(node), message));
        };
        let next = match (turn.step, sides::has_moved(facts, node)) {
            // The migration turned round during this node's turn.
            (Step::Draining, true) if facts.aim.transit && member.runs_agent() && !has_pods(facts, member) => {
                // It may have left its network already, so it opens as one that joins.
                if !finish(facts, Step::Joining, turn, member, steps) {
                    return;
                }
                None
            }
            (Step::Draining, true) => None,
            (Step::Joining | Step::Probing, false) => Some(Step::Draining),
            (Step::Draining, false) if halted && may_reopen(facts, member) => None,
            (Step::Draining, false) if halted => return,
            (step, _) if !finish(facts, step, turn, member, steps) => return,
            (Step::Draining, _) if !self.may_start(facts, node, steps) => return,
            (Step::Draining, _) if member.network.addon.is_guest() => Some(Step::Dismissing),
            (Step::Draining | Step::Dismissing, _) => Some(Step::Leaving),
            (Step::Leaving, false) if halted => Some(Step::Draining),
            (Step::Leaving, _) if self.0.is_some() => Some(Step::Recreating),
            (Step::Leaving | Step::Recreating, _) => Some(Step::Joining),
            (Step::Joining, _) => Some(Step::Probing),
            (Step::Probing, _) => None,
        };
        let old_pod = match member.addon_pod() {
            Some((_, pod)) if next == Some(Step::Leaving) => Some(pod.uid.to_string()),
            _ => None,
        };
        enter(facts, node, next, old_pod, steps);
    }
}

fn has_pod_to_rescue(facts: &Facts, node: &str) -> bool {
    facts.cluster.pods_on(node).any(|pod| facts.needs_rescue(pod))
}

/// The node whose turn is next, of those that can take one.
fn next_node<'a>(facts: &Facts, waiting: &[&Member<'a>]) -> Option<&'a str> {
    let mut failing = HashSet::new();
    for &(key, pod) in facts.movers.iter() {
        if facts.needs_rescue((key, pod))
            && let Some((index, _)) = facts.restarter().workloads.of(pod)
        {
            failing.insert(index);
        }
    }
    // A broken node must not hold up a rollback.
    let able = waiting.iter().filter(|member| member.can_act() && !facts.is_starved(member.name));
    able.map(|member| member.name).min_by_key(|node| place_in_line(facts, node, &failing))
}

/// A rescue comes first, above all one that leaves a `failing` workload its ready pods. Jobs get the time to finish,
/// and the operator's own node goes last.
fn place_in_line(facts: &Facts, node: &str, failing: &HashSet<usize>) -> (bool, bool, bool, bool) {
    let is_failing = |pod: &Pod| facts.restarter().workloads.of(pod).is_some_and(|(index, _)| failing.contains(&index));
    let holds_up = !failing.is_empty() && facts.cluster.pods_on(node).any(|(_, pod)| pod.ready && is_failing(pod));
    let has_job = facts.cluster.pods_on(node).any(|pod| pod.1.is_addressed() && facts.is_left_to_finish(pod));
    let has_operator = facts.cluster.pods_on(node).any(|(_, pod)| pod.is(names::OPERATOR));
    (!has_pod_to_rescue(facts, node), holds_up, has_job, has_operator)
}

/// Whether the workloads have come back from the last turn, and its node is in the load balancers again.
fn is_last_turn_over(facts: &Facts, steps: &mut Steps) -> bool {
    let ended = facts.aim.sides.and_then(|drain| drain.turn_ended);
    if ended.is_some_and(|ended| !balancers::have_settled(facts.cluster, ended)) {
        return steps.require(vec![Reason::Joining.at(CONFIG, "load balancers are taking the last node in again")]);
    }
    steps.require_recovery(facts)
}

/// Restarts a node's pods, in the order that keeps each down for the least time. Returns whether none is left.
fn drain(facts: &Facts, member: &Member, steps: &mut Steps) -> bool {
    let mut pods: Vec<KeyedPod> = facts.movers.iter().copied().filter(|(_, pod)| pod.node == member.name).collect();
    if pods.iter().any(|pod| facts.is_left_to_finish(*pod)) {
        // A pod that only this node takes would be down for as long as the Job runs.
        pods.retain(|pod| facts.is_left_to_finish(*pod) || facts.needs_rescue(*pod));
    } else if !balancers::have_dropped(facts.cluster, member.name, member.node) {
        return steps.require(vec![member.obstacle(Reason::Draining, "load balancers are dropping the node")]);
    } else if pods.is_empty() {
        return true;
    } else {
        // A DaemonSet's pod has no other node to go to.
        if pods.iter().any(|(_, pod)| !pod.shape.is_daemon() && pod.shape.hold.is_none()) {
            pods.retain(|(_, pod)| !pod.shape.is_daemon());
        }
        // A pod that came too late to start here would keep its budget or its workload short for good.
        let is_stranded = |(_, pod): &KeyedPod| {
            let is_bound = pod.shape.mirror || pod.shape.owner.is_none() || pod.shape.is_daemon();
            !pod.shape.host_network && pod.addresses.is_empty() && !is_bound && !pod.shape.runs_to_completion
        };
        pods.extend(facts.cluster.pods_on(member.name).filter(is_stranded));
    }
    pods.extend(failing_peers(facts, member, &pods));
    eviction::evict_batch(facts, &pods, &Terms { batch: [member.name].into(), switched: false }, steps);
    false
}

/// In a rollback, the unready pods on other nodes that the ready ones among `pods` would wait for. Each may land on a
/// node that has yet to turn back, so its successor is left alone.
fn failing_peers<'a>(facts: &Facts<'a>, member: &Member, pods: &[KeyedPod]) -> Vec<KeyedPod<'a>> {
    if facts.migration.is_forward() {
        return Vec::new();
    }
    let workload = |pod: &Pod| facts.restarter().workloads.of(pod).map(|(index, _)| index);
    let waiting = HashSet::<usize>::from_iter(pods.iter().filter(|(_, pod)| pod.ready).filter_map(|it| workload(it.1)));
    let is_peer = |&(key, pod): &KeyedPod| {
        facts.needs_rescue((key, pod))
            && pod.node != member.name
            && pod.created.time() < facts.migration.entered
            && workload(pod).is_some_and(|index| waiting.contains(&index))
    };
    facts.movers.iter().copied().filter(is_peer).collect()
}

/// Begins a step of a node's turn, or with `None` ends the turn. A node changes sides as it begins to join.
fn enter(facts: &Facts, node: &str, step: Option<Step>, old_pod: Option<String>, steps: &mut Steps) {
    let drain = steps.drain.insert(facts.aim.sides.cloned().unwrap_or_default());
    drain.turn = step.map(|step| Turn { node: node.into(), step, old_pod });
    if step.is_none() {
        drain.turn_ended = Some(facts.cluster.now);
    }
    if step == Some(Step::Joining) {
        drain.sides.insert(node.into(), facts.migration.target_side());
    }
}

/// Whether a turn that is given up may end. A node without pods may have left its network, and come back with other addresses.
fn may_reopen(facts: &Facts, member: &Member) -> bool {
    member.synced && member.working && (has_pods(facts, member) || unrouted(facts, member).is_empty())
}

fn has_pods(facts: &Facts, member: &Member) -> bool {
    facts.cluster.pods_on(member.name).any(|(_, pod)| pod.is_addressed())
}

/// The nodes that have yet to confirm their routes to the one whose turn it is.
fn unrouted(facts: &Facts, member: &Member) -> Vec<Obstacle> {
    let barrier = facts.migration.barrier();
    let behind = facts.fleet.members.iter().filter(|other| other.is_reachable() && !other.has_reached(&barrier));
    let message = format!("the agent has not confirmed the routes to {}", member.name);
    behind.map(|other| other.obstacle(Reason::RoutesPending, &message)).collect()
}

/// The guest, for as long as it is invited to a node or has a pod there.
fn staying_guest(facts: &Facts, member: &Member) -> Option<Obstacle> {
    let guest = facts.fleet.guest.as_ref()?;
    if !guest.is_invited(member.node) && !facts.cluster.pods_on(member.name).any(|(_, pod)| guest.owns(pod)) {
        return None;
    }
    let fix = format!("if that lasts, confine it to {}={}", names::ADDON_LABEL, guest.label());
    Some(Reason::Dismissing.at(ObjectRef::node(member.name), format!("{} has yet to leave it; {fix}", guest.key)))
}

/// Does one step's work. Returns whether it is done.
fn finish(facts: &Facts, step: Step, turn: &Turn, member: &Member, steps: &mut Steps) -> bool {
    let wait = |reason: Reason, message: &str| -> Vec<Obstacle> { vec![member.obstacle(reason, message)] };
    let settled = facts.cluster.addon_report(member.name).is_some_and(|report| report.settled);
    if !member.synced || !member.is_reachable() {
        return steps.require(wait(step.reason(), "the agent has not confirmed this step"));
    }
    match step {
        Step::Draining if !member.node.taints.iter().any(|taint| taint.key == names::MOVING_TAINT) => {
            steps.require(wait(Reason::Draining, "the node is not tainted yet"))
        }
        Step::Draining => {
            drain(facts, member, steps)
                && (settled || steps.require(wait(Reason::AddressInUse, "pod sandboxes remain on the host")))
        }
        Step::Dismissing => steps.require(Vec::from_iter(staying_guest(facts, member))),
        Step::Leaving | Step::Recreating => {
            // The addon's next pod cleans the host. An adopted pod would not know how.
            // Nor does one that started just before the order came, and so runs the old side again.
            let old = member.addon_pod().filter(|(_, pod)| {
                turn.old_pod.as_ref().is_some_and(|old| pod.uid == *old)
                    || !settled && elapsed(pod.created, facts.cluster.now, CLEANING_SECONDS)
            });
            if let Some(old) = old
                && !member.network.addon.is_guest()
            {
                steps.actions.push(Action::restart(old));
            }
            settled && old.is_none()
                || steps.require(wait(Reason::Leaving, "the old network is being taken off the host"))
        }
        Step::Joining if !member.working => {
            let of_pod = member.addon.and_then(|it| pod_trouble(it.namespace, it.daemon_set, it.pod));
            let why = of_pod.as_ref().map_or(member.report.map_or("", |report| &report.message), |it| &it.message);
            steps.require(wait(Reason::Joining, &format!("the new network is starting: {why}")))
        }
        Step::Joining if !is_switched(member.subnets, member.network) => {
            steps.require(wait(Reason::Joining, "its NodeNetwork does not have the new subnet as Active yet"))
        }
        Step::Joining => steps.require(unrouted(facts, member)),
        // After the move, nothing of podnet's would take that back.
        Step::Probing if member.network.addon.is_guest() && member.node.network_unavailable == Some(true) => {
            steps.require(wait(Reason::Probing, "its NetworkUnavailable condition is still True"))
        }
        Step::Probing => !facts.migration.is_forward() || checks::pass(facts, steps),
    }
}
