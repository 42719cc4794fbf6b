//! Chooses the pods to restart: a batch of nodes at a time, within budgets, and never by force.

use std::collections::{BTreeSet, HashMap};

use super::choice::{Choice, choose, is_lone_server, kept_wait, removal};
use super::health::lingers;
use super::rollouts::{self, Route};
use super::rules::{EvictionCounts, EvictionScope, Rules};
use super::{MigrationContext, PhaseOutcome, switchover};
use crate::model::{Action, Answer, CONFIG, KeyedPod, ObjectRef, Obstacle, Reason};

/// How many pods are named for each kind of wait. Naming all 150,000 would take more memory than knowing them.
const NAMED_LIMIT: usize = 64;

/// How many pods beyond the batch are looked at only to say what will hold them back.
const LOOK_AHEAD: usize = 2000;

/// The most restarts that one pass asks for. It has no time for more.
const DUE_LIMIT: usize = 4000;

/// Restarts those of `pods`, which come node by node, that are in the batch. Once it has nothing to do there, returns the
/// next nodes.
pub fn evict_batch(
    context: &MigrationContext,
    pods: &[KeyedPod],
    terms: &EvictionScope,
    outcome: &mut PhaseOutcome,
) -> Vec<String> {
    // Until kube-proxy has reconnected, it would go on sending calls to an evicted pod.
    if context.cluster.snapshot.memory.unsettled_until.is_some_and(|until| context.cluster.now < until) {
        let message = "the API server was away, and kube-proxy may not be watching it again yet";
        outcome.blockers.push(Reason::ControlPlaneSettling.at(CONFIG, message));
        return Vec::new();
    }
    let is_halted = !context.failures().is_empty();
    let rescues: Vec<KeyedPod>;
    let pods = if is_halted {
        rescues = pods.iter().copied().filter(|pod| context.needs_rescue(*pod)).collect();
        &rescues
    } else {
        pods
    };
    let queue = Queue::new(context, pods, terms);
    if queue.kept.len() == pods.len() && context.pending().is_empty() {
        outcome.awaits_user = queue.kept.first().map(|pod| kept_wait(context, *pod).reason);
    }

    let rules = Rules::new(context, terms, queue.staying());
    let mut batch = Batch::new(context, &rules, terms);
    batch.next.extend(switchover::signal(context, &rules, &terms.batch, queue.staying(), outcome));
    // A switchover is part of its batch, so none begins or goes on past checks that fail.
    let has_switchover = outcome.signals.as_ref().is_some_and(|signals| signals.open.is_some());
    // A batch ends when its successors are ready. In a drain one may need the node, and so cannot be ready before.
    let awaits_successors = terms.switched && !context.pending().is_empty();
    let awaits_exits = queue.stopping.iter().any(|(_, pod)| terms.batch.contains(pod.node.as_str()));
    batch.is_busy = is_halted || has_switchover || awaits_successors || awaits_exits;

    batch.count_begun_restarts(pods, outcome);
    batch.take_from(queue.staying());
    batch.take_only_pods();
    let next = batch.next_nodes(queue.staying());

    outcome.actions.append(&mut batch.due);
    name_some(outcome, queue.stuck.iter(), |(key, pod)| {
        let message = format!("it is past its grace period: look at its finalizers, and at node {}", pod.node);
        Reason::StuckTerminating.at(ObjectRef::pod(key), message)
    });
    name_some(outcome, context.pending().iter(), Obstacle::clone);
    outcome.blockers.append(&mut batch.blockers);
    outcome.unnamed_blockers += batch.unnamed_blockers;
    name_some(outcome, queue.kept.iter(), |pod| kept_wait(context, *pod));
    name_some(outcome, queue.stopping.iter(), |(key, _)| {
        Reason::Terminating.at(ObjectRef::pod(key), "it is shutting down")
    });
    next
}

/// Names the first of some waits, and counts the rest.
fn name_some<T>(outcome: &mut PhaseOutcome, waits: impl ExactSizeIterator<Item = T>, describe: impl Fn(T) -> Obstacle) {
    outcome.unnamed_blockers += waits.len().saturating_sub(NAMED_LIMIT) as u32;
    outcome.blockers.extend(waits.take(NAMED_LIMIT).map(describe));
}

/// Whether podnet leaves a pod to its owner, or to end by itself.
fn is_kept(context: &MigrationContext, (key, pod): KeyedPod) -> bool {
    pod.template.hold.is_some() && !pod.addresses.is_empty() || context.is_left_to_finish((key, pod))
}

/// The pods that have yet to move, by what happens to them next.
struct Queue<'q, 'a> {
    context: &'q MigrationContext<'a>,
    terms: &'q EvictionScope<'q>,
    all: &'q [KeyedPod<'q>],
    stopping: Vec<KeyedPod<'q>>,
    /// Long past their grace period.
    stuck: Vec<KeyedPod<'q>>,
    /// Those that wait for a person, and then those that end by themselves.
    kept: Vec<KeyedPod<'q>>,
    /// The batch's unready pods, its ready ones, and then the unready ones beyond it.
    first: Vec<KeyedPod<'q>>,
}

impl<'q, 'a> Queue<'q, 'a> {
    fn new(context: &'q MigrationContext<'a>, all: &'q [KeyedPod<'q>], terms: &'q EvictionScope<'q>) -> Self {
        let (mut stopping, mut stuck, mut kept) = (Vec::new(), Vec::new(), Vec::new());
        let (mut first, mut ready_in_batch, mut unready_beyond) = (Vec::new(), Vec::new(), Vec::new());
        for on_node in all.chunk_by(|(_, one), (_, other)| one.node == other.node) {
            let is_in_batch = on_node.first().is_some_and(|(_, pod)| terms.batch.contains(pod.node.as_str()));
            for &(key, pod) in on_node {
                if lingers(pod, context.cluster.now) {
                    stuck.push((key, pod));
                } else if context.cluster.snapshot.memory.is_leaving(pod) {
                    stopping.push((key, pod));
                } else if is_kept(context, (key, pod)) {
                    kept.push((key, pod));
                } else if is_in_batch && pod.ready {
                    ready_in_batch.push((key, pod));
                } else if is_in_batch {
                    first.push((key, pod));
                } else if !pod.ready {
                    unready_beyond.push((key, pod));
                }
            }
        }
        first.extend(ready_in_batch);
        first.extend(unready_beyond);
        kept.sort_by_key(|(_, pod)| pod.template.hold.is_none());
        Self { context, terms, all, stopping, stuck, kept, first }
    }

    /// The pods that podnet is to restart, in order. The ready ones beyond the batch are most of a large cluster, so they
    /// are looked at only as far as needed.
    fn staying(&self) -> impl Iterator<Item = KeyedPod<'q>> + Clone {
        let is_ready_beyond = |&&(key, pod): &&KeyedPod| {
            pod.ready
                && !self.terms.batch.contains(pod.node.as_str())
                && !self.context.cluster.snapshot.memory.is_leaving(pod)
                && !is_kept(self.context, (key, pod))
        };
        self.first.iter().chain(self.all.iter().filter(is_ready_beyond)).copied()
    }
}

/// What one pass has chosen so far.
struct Batch<'b, 'a> {
    context: &'b MigrationContext<'a>,
    rules: &'b Rules<'b, 'a>,
    terms: &'b EvictionScope<'b>,
    /// The most nodes in a batch.
    node_limit: usize,
    /// Restarts that it has begun have yet to end.
    is_busy: bool,
    tally: EvictionCounts<'a>,
    /// How each Deployment restarts, by the index of its workload.
    routes: HashMap<usize, Option<Route>>,
    due: Vec<Action>,
    /// The evictions of pods that are alone in their workload, each with the pod's key.
    only_pods: Vec<(String, Action)>,
    /// The nodes that would make the next batch.
    next: BTreeSet<String>,
    blockers: Vec<Obstacle>,
    unnamed_blockers: u32,
}

impl<'b, 'a> Batch<'b, 'a> {
    fn new(context: &'b MigrationContext<'a>, rules: &'b Rules<'b, 'a>, terms: &'b EvictionScope<'b>) -> Self {
        Self {
            context,
            rules,
            terms,
            node_limit: context.spec.max_concurrent_nodes.of(context.fleet.members.len()),
            is_busy: false,
            tally: EvictionCounts::default(),
            routes: HashMap::new(),
            due: Vec::new(),
            only_pods: Vec::new(),
            next: BTreeSet::new(),
            blockers: Vec::new(),
            unnamed_blockers: 0,
        }
    }

    fn block(&mut self, reason: Reason, key: &str, message: String) {
        if self.blockers.len() < NAMED_LIMIT {
            self.blockers.push(reason.at(ObjectRef::pod(key), message));
        } else {
            self.unnamed_blockers += 1;
        }
    }

    /// Counts the withdrawals and rolling updates that budgets may not show yet, and finds each Deployment's route.
    fn count_begun_restarts(&mut self, pods: &[KeyedPod], outcome: &mut PhaseOutcome) {
        let (restarter, memory) = (self.context.restarter(), &self.context.cluster.snapshot.memory);
        if !restarter.rolls && memory.withdrawals.is_empty() {
            return;
        }
        for (key, pod) in pods {
            if memory.is_withdrawn(key) && !memory.is_leaving(pod) {
                self.rules.spend(pod, 1, &mut self.tally);
            }
            if restarter.rolls
                && let Some((index, workload)) = restarter.workloads.of(pod)
                && !self.routes.contains_key(&index)
            {
                let route = rollouts::route(self.context, pod);
                if let Some(Route::UnderWay(pods)) = route {
                    self.rules.spend(pod, pods, &mut self.tally);
                    outcome.rolling.insert(workload.object.to_string());
                }
                self.routes.insert(index, route);
            }
        }
    }

    /// Restarts the pods that may go now, and notes the nodes of those that could go next.
    fn take_from<'p>(&mut self, pods: impl Iterator<Item = KeyedPod<'p>>) {
        let mut looked_ahead = 0;
        for (key, pod) in pods {
            // A rescue waits for no batch, since the batch may be waiting for it.
            let is_current = self.terms.batch.contains(pod.node.as_str()) || self.context.needs_rescue((key, pod));
            let fits_next = self.next.len() < self.node_limit || self.next.contains(pod.node.as_str());
            let has_work = self.is_busy || !self.due.is_empty() || !self.only_pods.is_empty();
            if !is_current && (has_work || !fits_next) {
                looked_ahead += 1;
            }
            if self.due.len() >= DUE_LIMIT || looked_ahead > LOOK_AHEAD {
                break;
            }
            let Some(action) = self.restart((key, pod), is_current, is_current || fits_next) else { continue };
            if !is_current {
                self.next.insert(pod.node.to_string());
            } else if matches!(action, Action::Evict { .. }) && is_lone_server(self.context, pod) {
                self.only_pods.push((key.into(), action));
            } else {
                self.due.push(action);
            }
        }
    }

    /// The restart of a pod, counted against its budgets. Unless it `has_place` in this batch or the next, this only names
    /// what holds it back.
    fn restart(&mut self, (key, pod): KeyedPod, is_current: bool, has_place: bool) -> Option<Action> {
        let workload = self.context.restarter().workloads.of(pod).map(|(index, _)| index);
        let route = workload.and_then(|index| self.routes.get(&index)?.as_ref());
        match choose(self.context, self.rules, (key, pod), route, &self.tally) {
            Choice::Begun(reason, message) => {
                self.is_busy |= is_current;
                self.block(reason, key, message);
                None
            }
            Choice::Blocked(reason, message) => {
                self.block(reason, key, message);
                None
            }
            Choice::RollOut(..) if !has_place => None,
            Choice::RollOut(action, pods) => {
                self.rules.spend(pod, pods, &mut self.tally);
                self.routes.insert(workload?, Some(Route::UnderWay(pods)));
                Some(action)
            }
            Choice::Evict => self.evict((key, pod), has_place),
        }
    }

    fn evict(&mut self, (key, pod): KeyedPod, has_place: bool) -> Option<Action> {
        let memory = &self.context.cluster.snapshot.memory;
        if let Some(earlier) = memory.disruption(pod) {
            if let Answer::Refused(why) = &earlier.answer {
                let mut message = why.clone();
                if !pod.ready && !memory.is_withdrawn(key) && why.contains("disruption budget") {
                    message +=
                        ". It is not ready, so give its budget unhealthyPodEvictionPolicy: AlwaysAllow, or delete it";
                }
                self.block(Reason::EvictionRefused, key, message);
            }
            if !earlier.is_retry_due(self.context.cluster.now) {
                return None;
            }
        }
        if !has_place {
            return None;
        }
        self.rules.count(key, pod, &mut self.tally);
        Some(removal(self.context, (key, pod), &self.tally))
    }

    /// A workload's only pod is down until its successor is ready, so that one should not share kubelet with others.
    fn take_only_pods(&mut self) {
        let is_idle = self.due.is_empty() && !self.is_busy;
        for (key, action) in std::mem::take(&mut self.only_pods) {
            if is_idle {
                self.due.push(action);
            } else {
                let message = "it is the only pod of its workload, and goes after the others on its nodes";
                self.block(Reason::OneAtATime, &key, message.into());
            }
        }
    }

    /// The next batch, once this one has nothing left to do.
    fn next_nodes<'p>(&mut self, pods: impl Iterator<Item = KeyedPod<'p>>) -> Vec<String> {
        if self.is_busy || !self.due.is_empty() || self.next.is_empty() {
            return Vec::new();
        }
        // Pods that only wait for their budget come along, so that they can go the moment it has room.
        for (_, pod) in pods {
            if self.next.len() >= self.node_limit {
                break;
            }
            self.next.insert(pod.node.to_string());
        }
        self.next.iter().cloned().collect()
    }
}
