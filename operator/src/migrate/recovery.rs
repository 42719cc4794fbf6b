//! Follows each workload that podnet has taken a pod from: whether it has come back, and how many more it may lose.

use std::collections::{BTreeMap, HashMap};

use super::health::{self, PLACING_SECONDS, STARTING_SECONDS, WorkloadHealth};
use super::mounts;
use crate::model::{
    Action, Cluster, Controller, KeyedPod, Migration, ObjectRef, Obstacle, Reason, Replicas, Time, Touched, Update,
    Workloads, elapsed,
};

/// The most workloads that are followed. Each takes room in the stored state.
const FOLLOWED_LIMIT: usize = 1000;
/// How long one is followed after its last pod has moved, for a successor that crashes late.
const FOLLOWED_SECONDS: i64 = 600;
/// How often the stored clock of a successor that is still being kept from its node is set again.
const CLOCK_SECONDS: i64 = 5;
/// The most pods whose events one pass reads.
const READ_LIMIT: usize = 4;

/// What [`Recovery`] is worked out from.
pub struct RestartInputs<'r, 'a> {
    pub cluster: &'a Cluster<'a>,
    pub migration: &'a Migration,
    pub workloads: &'r Workloads<'a>,
    /// The pods that still have to restart.
    pub movers: &'r [KeyedPod<'a>],
    /// There is no node for successors until the present turn ends, and the user has accepted that.
    pub accepts_downtime: bool,
}

/// How the workloads stand after the restarts so far.
pub struct Recovery<'a> {
    now: Time,
    /// By the index of the workload.
    health: Vec<WorkloadHealth<'a>>,
    /// What to store.
    touched: BTreeMap<String, Touched>,
    /// How many of those are down.
    down: usize,
    /// The workloads that plainly have not come back.
    pub failures: Vec<Obstacle>,
    /// The node whose turn it is may be the room that one of those lacks.
    pub lacks_room: bool,
    /// The workloads that have not come back yet.
    pub pending: Vec<Obstacle>,
    /// The reads that may show why.
    pub reads: Vec<Action>,
}

/// One touched workload, as it is now.
struct Followed<'f, 'a> {
    object: ObjectRef,
    health: &'f WorkloadHealth<'a>,
    controller: Option<&'a Controller>,
    /// How many pods it wants, if its controller says.
    wanted: Option<u32>,
}

/// How many available pods a workload has to get back to.
fn owed(touched: &Touched, wanted: Option<u32>, health: &WorkloadHealth) -> u32 {
    wanted.map_or(touched.available, |wanted| touched.available.min(wanted.saturating_sub(health.to_rescue)))
}

impl Followed<'_, '_> {
    fn is_short(&self, touched: &Touched) -> bool {
        self.health.available < owed(touched, self.wanted, self.health)
    }

    /// Whether podnet has begun a rolling update of a workload that was well, and that has not ended.
    fn is_rolling(&self, touched: &Touched, migration: &Migration) -> bool {
        let rolling = self.controller.and_then(|controller| controller.rolling.as_deref());
        rolling.is_some_and(|it| it.update != Update::Done && it.restarted_for == migration.restart_stamp())
            && Some(touched.available) >= self.wanted
    }

    /// The cause, if it plainly will not come back by itself.
    fn failure(&self, touched: &Touched, migration: &Migration, cluster: &Cluster) -> Option<String> {
        let (health, owed) = (self.health, owed(touched, self.wanted, self.health));
        let is_lost = health.available + health.coming < owed;
        let is_overdue = elapsed(touched.since, cluster.now, PLACING_SECONDS);
        if let Some((key, pod)) = health.failing {
            let is_new = pod.created.time() > touched.newest;
            let has_broken = is_new && !pod.node.is_empty();
            // The pods that were failing before, and their successors, are none of podnet's doing.
            let is_worse = health.broken > touched.broken || is_new && is_overdue;
            let is_harm = is_lost && (touched.down || has_broken) || has_broken && self.is_rolling(touched, migration);
            if is_worse && is_harm {
                return Some(format!(
                    "its {}pod {key} {}",
                    if is_new { "new " } else { "" },
                    health::cause(cluster, (key, pod))
                ));
            }
        }
        if !is_lost || !touched.down || health.staying >= owed + touched.broken.min(health.broken) {
            return None;
        }
        match self.controller.and_then(|controller| controller.refusal.as_ref()) {
            // A stopping pod still counts against its quota.
            Some(why) if is_overdue || !why.contains("exceeded quota") => {
                Some(format!("its new pod is refused ({why})"))
            }
            _ if is_overdue && let Some(key) = health.lingering => {
                Some(format!("pod {key} is past its grace period: look at its finalizers, and at its node"))
            }
            _ if is_overdue => Some("no new pod has been created; its events say if one was refused".into()),
            _ => None,
        }
    }

    /// The wait for its successor.
    fn wait(&self) -> Obstacle {
        match self.health.awaited {
            Some((key, _)) => {
                let message = format!(
                    "{0} has not come back yet. If this pod never becomes ready, add WorkloadUnhealthy:{0} to \
                     acceptedRisks",
                    self.object
                );
                Reason::PodStarting.at(ObjectRef::pod(key), message)
            }
            None => Reason::PodStarting.at(self.object.clone(), "it has not come back yet"),
        }
    }
}

impl<'a> Recovery<'a> {
    /// `needs_rescue` tells the pods that a rollback restarts, and `is_accepted` the workloads that may be unhealthy.
    pub fn new(
        restarts: &RestartInputs<'_, 'a>,
        needs_rescue: impl Fn(KeyedPod) -> bool,
        is_accepted: impl Fn(&ObjectRef) -> bool,
    ) -> Self {
        let RestartInputs { cluster, migration, workloads, .. } = *restarts;
        let mut by_index = vec![None; workloads.all.len()];
        for (name, touched) in &migration.touched {
            if let Some(index) = workloads.index(&ObjectRef::parse(name)) {
                by_index[index] = Some(touched);
            }
        }
        // Whether each workload has a pod left to move, and whether it has one on the node that is being drained.
        let (mut has_movers, mut in_turn) = (vec![false; by_index.len()], vec![false; by_index.len()]);
        for (_, pod) in restarts.movers.iter().filter(|(_, pod)| !cluster.snapshot.memory.is_leaving(pod)) {
            if let Some((index, _)) = workloads.of(pod) {
                has_movers[index] = true;
                in_turn[index] |= migration.turn().is_some_and(|turn| turn.node == pod.node);
            }
        }
        let (touched, down, failures, lacks_room, pending, reads) = Default::default();
        let mut recovery =
            Self { now: cluster.now, health: Vec::new(), touched, down, failures, lacks_room, pending, reads };
        let (all, no_pods) =
            (WorkloadHealth::of_all(cluster, workloads, &by_index, needs_rescue), WorkloadHealth::default());
        for (name, touched) in &migration.touched {
            let object = ObjectRef::parse(name);
            let (index, controller) = (workloads.index(&object), cluster.snapshot.controller(&object));
            if index.is_none() && controller.is_none() && cluster.snapshot.controllers(&object.kind).is_some() {
                continue;
            }
            let mut wanted = match index.map(|index| &workloads.all[index]) {
                Some(workload) => workload.is_sized.then_some(workload.replicas),
                None => controller.map(|controller| controller.replicas),
            };
            // A turn's taint makes a DaemonSet want fewer pods, until a moment after the turn.
            let is_tainted = migration.turn().is_some() || !elapsed(touched.since, cluster.now, PLACING_SECONDS);
            if object.kind == "DaemonSet" && migration.kind.has_sides() && touched.down && is_tainted {
                wanted = wanted.max(Some(touched.available));
            }
            let (health, is_accepted) = (index.map_or(&no_pods, |index| &all[index]), is_accepted(&object));
            let holds_turn = index.is_some_and(|index| in_turn[index]) && !restarts.accepts_downtime;
            let workload = Followed { object, health, controller, wanted };
            let next = recovery.follow(restarts, &workload, touched.clone(), holds_turn, is_accepted);
            if next.down && recovery.reads.len() < READ_LIMIT {
                recovery.reads.extend(health.awaited.and_then(|pod| mounts::read_due(cluster, pod)));
            }
            let is_moving = index.is_some_and(|index| has_movers[index]);
            if next.down || is_moving || !elapsed(next.since, cluster.now, FOLLOWED_SECONDS) {
                recovery.down += usize::from(next.down);
                recovery.touched.insert(name.clone(), next);
            }
        }
        Self { health: all, ..recovery }
    }

    /// Judges one workload, and returns what to store of it. `holds_turn` says that the present turn cannot end, and so
    /// give its node back, before the workload has lost another pod.
    fn follow(
        &mut self,
        RestartInputs { cluster, migration, .. }: &RestartInputs,
        workload: &Followed,
        mut touched: Touched,
        holds_turn: bool,
        is_accepted: bool,
    ) -> Touched {
        let (health, now, has_turn) = (workload.health, cluster.now, migration.turn().is_some());
        let is_daemon_set = workload.object.kind == "DaemonSet";
        touched.proven |= health.has_come_back;
        // An old pod that has become ready since must not pass for the first one's successor.
        let is_being_replaced = health.stopping > 0 || health.newest > touched.newest;
        if touched.down
            && !touched.proven
            && touched.broken == 0
            && is_being_replaced
            && let Some(wanted) = workload.wanted
        {
            touched.available = touched.available.max(wanted.min(health.available + 1));
        }
        let lacks_node = health.failing.or(health.awaited).is_some_and(|(_, pod)| pod.node.is_empty());
        // The old pod, or the taint of a turn, may be all that keeps the new one from a node.
        let is_kept_back = health.stopping > 0 || has_turn && !holds_turn && (lacks_node || is_daemon_set);
        if touched.down && is_kept_back && elapsed(touched.since, now, CLOCK_SECONDS) {
            touched.since = now;
            // The pods were judged by the old clock, which an operator that was away has let run.
            if health.failing.is_some_and(|(_, pod)| pod.node.is_empty() && pod.waiting.is_some()) {
                self.pending.push(workload.wait());
                return touched;
            }
        }
        let failure = workload.failure(&touched, migration, cluster);
        let is_given_up = failure.is_some() || elapsed(touched.since, now, STARTING_SECONDS) && health.starting == 0;
        if is_accepted && is_given_up {
            (touched.available, touched.broken) = (touched.available.min(health.available), health.broken);
        } else if let Some(cause) = failure {
            let message = format!(
                "{cause}. Mend that, and the migration goes on. To go on without it, and restart its other pods all the \
                 same, add WorkloadUnhealthy:{} to acceptedRisks",
                workload.object
            );
            self.failures.push(Reason::WorkloadUnhealthy.at(workload.object.clone(), message));
            self.lacks_room |= holds_turn && lacks_node;
            return touched;
        }
        if workload.is_short(&touched) {
            // A large cluster always has a pod that has just failed for reasons of its own.
            if touched.down || health.starting.min(health.coming) > 0 {
                self.pending.push(workload.wait());
            }
            return touched;
        }
        // Another pod may have recovered meanwhile. The clock goes on until the one that was taken can have a successor.
        if touched.down && health.stopping > 0 && health.staying < touched.pods.min(workload.wanted.unwrap_or(0)) {
            return touched;
        }
        let most = if is_daemon_set { u32::MAX } else { workload.wanted.unwrap_or(u32::MAX) };
        let available = touched.available.max(health.available).min(most);
        Touched { down: false, available, broken: touched.broken.min(health.broken), ..touched }
    }

    /// Why a workload may not lose one more ready pod. `chosen` are the pods that this pass takes from each.
    /// `is_in_doubt` says that the pod counts as gone already, after a request that got no answer.
    pub fn bar(
        &self,
        (index, workload): (usize, &Replicas),
        allowance: u32,
        chosen: &HashMap<usize, u32>,
        is_in_doubt: bool,
    ) -> Option<String> {
        let (health, object) = (&self.health[index], &workload.object);
        let (touched, taken) = (self.touched.get(&object.to_string()), chosen.get(&index).copied().unwrap_or(0));
        if touched.is_none_or(|it| !it.down) && taken == 0 && self.down + chosen.len() >= FOLLOWED_LIMIT {
            return Some(format!("{FOLLOWED_LIMIT} other workloads have yet to come back"));
        }
        let before = health.available + u32::from(is_in_doubt);
        let wanted = workload.is_sized.then_some(workload.replicas);
        let owed = touched.map_or(before.min(workload.replicas), |touched| owed(touched, wanted, health));
        let available = before.saturating_sub(taken);
        if available < owed && !health.has_come_back {
            return Some(format!("{object} loses no other pod until the first has come back"));
        }
        if workload.replicas.saturating_sub(available) < allowance {
            return None;
        }
        // One that was this short before podnet touched it would never move. It gives one pod, and gets that back first.
        let is_changing = health.starting + health.stopping > u32::from(is_in_doubt);
        let pods = health.staying + u32::from(is_in_doubt);
        let awaits_creation = touched
            .is_some_and(|it| pods < it.pods.min(workload.replicas) && !elapsed(it.since, self.now, PLACING_SECONDS));
        if available >= owed && taken == 0 && !is_changing && !awaits_creation {
            return None;
        }
        Some(format!("{object} may have {allowance} of its {} pods down at once", workload.replicas))
    }

    /// What to store, once `actions` have been asked for.
    pub fn after(&self, cluster: &Cluster, workloads: &Workloads, actions: &[Action]) -> BTreeMap<String, Touched> {
        let mut all = self.touched.clone();
        for action in actions {
            let index = match action {
                Action::Evict { key, .. } | Action::Withdraw { key, .. } => {
                    let pod =
                        cluster.snapshot.pods.get(key).filter(|pod| pod.ready && !pod.template.runs_to_completion);
                    pod.and_then(|pod| workloads.of(pod)).map(|(index, _)| index)
                }
                Action::RollOut { key, .. } => workloads.index(&ObjectRef::new("Deployment", key)),
                _ => None,
            };
            let Some(index) = index else { continue };
            let WorkloadHealth { available, broken, newest, staying: pods, .. } = self.health[index];
            let first = Touched { available, broken, pods, proven: false, newest, down: false, since: cluster.now };
            let touched = all.entry(workloads.all[index].object.to_string()).or_insert(first);
            // What it has lost since it last came back, as by scaling down, is not owed.
            if !touched.down {
                (touched.available, touched.broken, touched.pods) = (available, broken, pods);
            }
            (touched.down, touched.since) = (true, cluster.now);
        }
        // A workload that is forgotten begins again with one pod.
        if all.len() > FOLLOWED_LIMIT {
            let mut back =
                Vec::from_iter(all.iter().filter(|(_, it)| !it.down).map(|(name, it)| (it.since, name.clone())));
            back.sort_unstable();
            back.truncate(all.len() - FOLLOWED_LIMIT);
            for (_, name) in back {
                all.remove(&name);
            }
        }
        all
    }
}
