//! The move in which each node in turn is drained, leaves its network, joins the other and is probed.

use std::collections::HashSet;

use podnet_crds::Phase;

use super::sides;
use crate::fleet::{DesiredNetwork, Member, balancers, pod_trouble};
use crate::migrate::probes::{self, ProbePlacement};
use crate::migrate::rules::EvictionScope;
use crate::migrate::{MigrationContext, PhaseOutcome, Probes, Strategy, checks, eviction, machine};
use crate::model::{
    Action, CONFIG, Cluster, KeyedPod, Migration, ObjectRef, Obstacle, Pod, Reason, State, Step, Turn, elapsed,
    is_switched,
};
use crate::names;

/// How long a new pod of the addon is given to clean the host.
const CLEANING_SECONDS: i64 = 60;

/// The step between leaving and joining, for an addon whose Nodes cannot change their subnet as they are.
pub trait NodeRecreation {
    /// Whether a node's turn may start. One that could not be created again keeps its pods and its network.
    fn may_start(&self, context: &MigrationContext, node: &str, outcome: &mut PhaseOutcome) -> bool;

    /// Whether a node that is about to be created again must stay as it is after all.
    fn must_keep(&self, context: &MigrationContext, node: &str) -> bool;

    /// Returns whether the Node has its new subnets.
    fn recreate_node(&self, context: &MigrationContext, node: &str, outcome: &mut PhaseOutcome) -> bool;

    /// Finishes what must not be left half done, whatever holds the migration.
    fn restore(&self, cluster: &Cluster, state: &State) -> Option<Action>;
}

/// The strategy, with what the target's addon adds to a turn.
pub struct NodeByNode(pub Option<&'static dyn NodeRecreation>);

impl Strategy for NodeByNode {
    fn desired<'a>(&self, migration: &'a Migration, desired: DesiredNetwork<'a>) -> DesiredNetwork<'a> {
        sides::desired(migration, desired)
    }

    fn has_evicted(&self, migration: &Migration) -> bool {
        !machine::is_preparing(migration)
    }

    fn enroll(&self, cluster: &Cluster, desired: &DesiredNetwork, migration: &mut Migration) {
        sides::enroll(cluster, desired, migration, Phase::Moving);
    }

    /// The canary goes to the node that has just joined, and checks it against the other side.
    fn probes<'a>(&self, context: &MigrationContext<'a>) -> Probes<'a> {
        let turn = context.migration.turn();
        if context.migration.phase != Phase::Verifying && turn.is_none_or(|turn| turn.step != Step::Probing) {
            return probes::clear(context, |node| turn.is_some_and(|turn| turn.node == node));
        }
        let placement = ProbePlacement { across: turn.is_some(), ..ProbePlacement::default() };
        probes::site(context, placement, |member| turn.is_none_or(|turn| turn.node == member.name))
    }

    fn prepare(&self, context: &MigrationContext, outcome: &mut PhaseOutcome) -> bool {
        sides::prepare(context, outcome)
    }

    /// Moves one node.
    fn canary(&self, context: &MigrationContext, outcome: &mut PhaseOutcome) -> bool {
        let has_one = || context.fleet.members.iter().any(|member| sides::has_moved(context, member.name));
        if context.migration.turn().is_none() && has_one() {
            return outcome.require_recovery(context);
        }
        self.move_pods(context, outcome)
    }

    /// Moves all the others.
    fn move_pods(&self, context: &MigrationContext, outcome: &mut PhaseOutcome) -> bool {
        let waiting =
            Vec::from_iter(context.fleet.members.iter().filter(|member| !sides::has_moved(context, member.name)));
        let stray = |(key, pod): &KeyedPod| {
            let place = if context.fleet.get(&pod.node).is_some() { "has moved" } else { "is gone or excluded" };
            let message = format!("it holds an old address on a node that {place}: delete it");
            Reason::NodeExcluded.at(ObjectRef::pod(key), message)
        };
        match context.migration.turn() {
            Some(turn) => self.go_on(context, turn, outcome),
            None if waiting.is_empty() => {
                let left = context.movers.iter().map(stray);
                return outcome.require(left.collect()) && outcome.require_recovery(context);
            }
            None => self.begin_turn(context, &waiting, outcome),
        }
        false
    }

    /// The node whose turn it is gets a network.
    fn settle(&self, context: &MigrationContext) -> PhaseOutcome {
        let mut outcome = PhaseOutcome::default();
        if let Some(turn) = context.migration.turn()
            && turn.step != Step::Probing
        {
            self.go_on(context, turn, &mut outcome);
        }
        outcome
    }
}

impl NodeByNode {
    fn may_start(&self, context: &MigrationContext, node: &str, outcome: &mut PhaseOutcome) -> bool {
        self.0.is_none_or(|node_recreation| node_recreation.may_start(context, node, outcome))
    }

    fn begin_turn(&self, context: &MigrationContext, waiting: &[&Member], outcome: &mut PhaseOutcome) {
        let Some(node) = next_node(context, waiting) else {
            for member in waiting {
                outcome.blockers.push(context.waits_for(member, Reason::AgentStarting, "its agent is not running yet"));
            }
            return;
        };
        if !has_pod_to_rescue(context, node) && !is_last_turn_over(context, outcome) {
            return;
        }
        if self.may_start(context, node, outcome) {
            enter(context, node, Some(Step::Draining), None, outcome);
        }
    }

    /// Works on a turn's step, and once that is done begins the next.
    fn go_on(&self, context: &MigrationContext, turn: &Turn, outcome: &mut PhaseOutcome) {
        let (node, halted) = (turn.node.as_str(), context.gives_up_turn());
        if let Some(node_recreation) = self.0
            && turn.step == Step::Recreating
        {
            // Draining runs the side that the node came from, so going back to it gives the node its network again.
            let back = node_recreation.must_keep(context, node);
            if back || node_recreation.recreate_node(context, node, outcome) {
                let step = if back { Step::Draining } else { Step::Joining };
                enter(context, node, Some(step), turn.old_pod.clone(), outcome);
            }
            return;
        }
        let Some(member) = context.fleet.get(node).filter(|member| member.has_node()) else {
            let message = "it is gone or excluded in the middle of its turn: select it again, or delete its Node";
            return outcome.blockers.push(Reason::NodeExcluded.at(ObjectRef::node(node), message));
        };
        let next = match (turn.step, sides::has_moved(context, node)) {
            // The migration turned round during this node's turn.
            (Step::Draining, true)
                if context.desired.transit
                    && member.runs_agent()
                    && !context.cluster.has_addressed_pod(member.name) =>
            {
                // It may have left its network already, so it opens as one that joins.
                if !finish(context, Step::Joining, turn, member, outcome) {
                    return;
                }
                None
            }
            (Step::Draining, true) => None,
            (Step::Joining | Step::Probing, false) => Some(Step::Draining),
            (Step::Draining, false) if halted && may_reopen(context, member) => None,
            (Step::Draining, false) if halted => return,
            (step, _) if !finish(context, step, turn, member, outcome) => return,
            (Step::Draining, _) if !self.may_start(context, node, outcome) => return,
            (Step::Draining, _) if member.network.addon.is_unmanaged() => Some(Step::Dismissing),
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
        enter(context, node, next, old_pod, outcome);
    }
}

fn has_pod_to_rescue(context: &MigrationContext, node: &str) -> bool {
    context.cluster.pods_on(node).any(|pod| context.needs_rescue(pod))
}

/// The node whose turn is next, of those that can take one.
fn next_node<'a>(context: &MigrationContext, waiting: &[&Member<'a>]) -> Option<&'a str> {
    let mut failing = HashSet::new();
    for &(key, pod) in context.movers.iter() {
        if context.needs_rescue((key, pod))
            && let Some((index, _)) = context.restarter().workloads.of(pod)
        {
            failing.insert(index);
        }
    }
    // A broken node must not hold up a rollback.
    let able = waiting.iter().filter(|member| member.can_act() && !context.is_starved(member.name));
    able.map(|member| member.name).min_by_key(|node| place_in_line(context, node, &failing))
}

/// A rescue comes first, above all one that leaves a `failing` workload its ready pods. Jobs get the time to finish,
/// and the operator's own node goes last.
fn place_in_line(context: &MigrationContext, node: &str, failing: &HashSet<usize>) -> (bool, bool, bool, bool) {
    let is_failing =
        |pod: &Pod| context.restarter().workloads.of(pod).is_some_and(|(index, _)| failing.contains(&index));
    let holds_up = !failing.is_empty() && context.cluster.pods_on(node).any(|(_, pod)| pod.ready && is_failing(pod));
    let has_job = context.cluster.pods_on(node).any(|pod| pod.1.is_addressed() && context.is_left_to_finish(pod));
    let has_operator = context.cluster.pods_on(node).any(|(_, pod)| pod.is(names::OPERATOR));
    (!has_pod_to_rescue(context, node), holds_up, has_job, has_operator)
}

/// Whether the workloads have come back from the last turn, and its node is in the load balancers again.
fn is_last_turn_over(context: &MigrationContext, outcome: &mut PhaseOutcome) -> bool {
    let ended = context.desired.sides.and_then(|drain| drain.turn_ended);
    if ended.is_some_and(|ended| !balancers::have_settled(context.cluster, ended)) {
        return outcome.require(vec![Reason::Joining.at(CONFIG, "load balancers are taking the last node in again")]);
    }
    outcome.require_recovery(context)
}

/// Restarts a node's pods, in the order that keeps each down for the least time. Returns whether none is left.
fn drain(context: &MigrationContext, member: &Member, outcome: &mut PhaseOutcome) -> bool {
    let mut pods: Vec<KeyedPod> = context.movers.iter().copied().filter(|(_, pod)| pod.node == member.name).collect();
    if pods.iter().any(|pod| context.is_left_to_finish(*pod)) {
        // A pod that only this node takes would be down for as long as the Job runs.
        pods.retain(|pod| context.is_left_to_finish(*pod) || context.needs_rescue(*pod));
    } else if !balancers::have_dropped(context.cluster, member.name, member.node) {
        return outcome.require(vec![member.obstacle(Reason::Draining, "load balancers are dropping the node")]);
    } else if pods.is_empty() {
        return true;
    } else {
        // A DaemonSet's pod has no other node to go to.
        if pods.iter().any(|(_, pod)| !pod.template.is_daemon() && pod.template.hold.is_none()) {
            pods.retain(|(_, pod)| !pod.template.is_daemon());
        }
        // A pod that came too late to start here would keep its budget or its workload short for good.
        let is_stranded = |(_, pod): &KeyedPod| {
            let is_bound = pod.template.mirror || pod.template.owner.is_none() || pod.template.is_daemon();
            !pod.template.host_network && pod.addresses.is_empty() && !is_bound && !pod.template.runs_to_completion
        };
        pods.extend(context.cluster.pods_on(member.name).filter(is_stranded));
    }
    pods.extend(failing_peers(context, member, &pods));
    eviction::evict_batch(context, &pods, &EvictionScope { batch: [member.name].into(), switched: false }, outcome);
    false
}

/// In a rollback, the unready pods on other nodes that the ready ones among `pods` would wait for. Each may land on a
/// node that has yet to turn back, so its successor is left alone.
fn failing_peers<'a>(context: &MigrationContext<'a>, member: &Member, pods: &[KeyedPod]) -> Vec<KeyedPod<'a>> {
    if context.migration.is_forward() {
        return Vec::new();
    }
    let workload = |pod: &Pod| context.restarter().workloads.of(pod).map(|(index, _)| index);
    let waiting = HashSet::<usize>::from_iter(pods.iter().filter(|(_, pod)| pod.ready).filter_map(|it| workload(it.1)));
    let is_peer = |&(key, pod): &KeyedPod| {
        context.needs_rescue((key, pod))
            && pod.node != member.name
            && pod.created.time() < context.migration.entered
            && workload(pod).is_some_and(|index| waiting.contains(&index))
    };
    context.movers.iter().copied().filter(is_peer).collect()
}

/// Begins a step of a node's turn, or with `None` ends the turn. A node changes sides as it begins to join.
fn enter(
    context: &MigrationContext,
    node: &str,
    step: Option<Step>,
    old_pod: Option<String>,
    outcome: &mut PhaseOutcome,
) {
    let drain = outcome.drain.insert(context.desired.sides.cloned().unwrap_or_default());
    drain.turn = step.map(|step| Turn { node: node.into(), step, old_pod });
    if step.is_none() {
        drain.turn_ended = Some(context.cluster.now);
    }
    if step == Some(Step::Joining) {
        drain.sides.insert(node.into(), context.migration.target_side());
    }
}

/// Whether a turn that is given up may end. A node without pods may have left its network, and come back with other addresses.
fn may_reopen(context: &MigrationContext, member: &Member) -> bool {
    member.synced
        && member.working
        && (context.cluster.has_addressed_pod(member.name) || unrouted(context, member).is_empty())
}

/// The nodes that have yet to confirm their routes to the one whose turn it is.
fn unrouted(context: &MigrationContext, member: &Member) -> Vec<Obstacle> {
    let barrier = context.migration.barrier();
    let behind = context.fleet.members.iter().filter(|other| other.is_reachable() && !other.has_reached(&barrier));
    let message = format!("the agent has not confirmed the routes to {}", member.name);
    behind.map(|other| other.obstacle(Reason::RoutesPending, &message)).collect()
}

/// The unmanaged addon, for as long as it is invited to a node or has a pod there.
fn staying_unmanaged_addon(context: &MigrationContext, member: &Member) -> Option<Obstacle> {
    let unmanaged = context.fleet.unmanaged.as_ref()?;
    if !unmanaged.is_invited(member.node) && !context.cluster.pods_on(member.name).any(|(_, pod)| unmanaged.owns(pod)) {
        return None;
    }
    let fix = format!("if that lasts, confine it to {}={}", names::ADDON_LABEL, unmanaged.label());
    Some(Reason::Dismissing.at(ObjectRef::node(member.name), format!("{} has yet to leave it; {fix}", unmanaged.key)))
}

/// Does one step's work. Returns whether it is done.
fn finish(context: &MigrationContext, step: Step, turn: &Turn, member: &Member, outcome: &mut PhaseOutcome) -> bool {
    let wait = |reason: Reason, message: &str| -> Vec<Obstacle> { vec![member.obstacle(reason, message)] };
    let settled = context.cluster.addon_report(member.name).is_some_and(|report| report.settled);
    if !member.synced || !member.is_reachable() {
        return outcome.require(wait(step.reason(), "the agent has not confirmed this step"));
    }
    match step {
        Step::Draining if !member.node.taints.iter().any(|taint| taint.key == names::MOVING_TAINT) => {
            outcome.require(wait(Reason::Draining, "the node is not tainted yet"))
        }
        Step::Draining => {
            drain(context, member, outcome)
                && (settled || outcome.require(wait(Reason::AddressInUse, "pod sandboxes remain on the host")))
        }
        Step::Dismissing => outcome.require(Vec::from_iter(staying_unmanaged_addon(context, member))),
        Step::Leaving | Step::Recreating => {
            // The addon's next pod cleans the host. An adopted pod would not know how.
            // Nor does one that started just before the order came, and so runs the old side again.
            let old = member.addon_pod().filter(|(_, pod)| {
                turn.old_pod.as_ref().is_some_and(|old| pod.uid == *old)
                    || !settled && elapsed(pod.created, context.cluster.now, CLEANING_SECONDS)
            });
            if let Some(old) = old
                && !member.network.addon.is_unmanaged()
            {
                outcome.actions.push(Action::restart(old));
            }
            settled && old.is_none()
                || outcome.require(wait(Reason::Leaving, "the old network is being taken off the host"))
        }
        Step::Joining if !member.working => {
            let of_pod = member.addon.and_then(|it| pod_trouble(it.namespace, it.daemon_set, it.pod));
            let why = of_pod.as_ref().map_or(member.report.map_or("", |report| &report.message), |it| &it.message);
            outcome.require(wait(Reason::Joining, &format!("the new network is starting: {why}")))
        }
        Step::Joining if !is_switched(member.subnets, member.network) => {
            outcome.require(wait(Reason::Joining, "its NodeNetwork does not have the new subnet as Active yet"))
        }
        Step::Joining => outcome.require(unrouted(context, member)),
        // After the move, nothing of podnet's would take that back.
        Step::Probing if member.network.addon.is_unmanaged() && member.node.network_unavailable == Some(true) => {
            outcome.require(wait(Reason::Probing, "its NetworkUnavailable condition is still True"))
        }
        Step::Probing => !context.migration.is_forward() || checks::pass(context, outcome),
    }
}
