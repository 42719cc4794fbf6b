//! What holds a pod back from its restart: its node, its kind, its budgets and its peers.

use super::Facts;
use crate::prelude::*;

/// How long a container runtime may take to load a new CNI config.
const RELOAD_SECONDS: i64 = 15;

/// What the evictions chosen so far have used up.
#[derive(Default)]
pub struct Tally<'a> {
    by_workload: HashMap<usize, u32>,
    /// The workloads that lose an unready pod.
    unready: HashSet<usize>,
    by_budget: HashMap<&'a str, u32>,
    services: HashSet<&'a str>,
}

/// What a strategy says of its evictions.
pub struct Terms<'a> {
    /// The nodes to evict from now.
    pub batch: HashSet<&'a str>,
    /// There is no other node to keep a replica on, and the user has accepted that.
    pub downtime: bool,
    /// The pods' own nodes give out new addresses already.
    pub switched: bool,
}

/// The rules, with what they look up.
pub struct Rules<'d, 'a> {
    facts: &'d Facts<'a>,
    workloads: &'d Workloads<'a>,
    /// For each StatefulSet, the highest ordinal among its ready pods that could go.
    ordinals: HashMap<usize, u32>,
    terms: &'d Terms<'d>,
}

fn ordinal(key: &str) -> u32 {
    key.rsplit('-').next().and_then(|number| number.parse().ok()).unwrap_or(0)
}

impl<'d, 'a> Rules<'d, 'a> {
    /// The rules for the pods that are `staying` for now.
    pub fn new(facts: &'d Facts<'a>, terms: &'d Terms, staying: impl Iterator<Item = KeyedPod<'d>>) -> Self {
        let workloads = &facts.restarter().workloads;
        let mut rules = Self { facts, workloads, ordinals: HashMap::new(), terms };
        let is_numbered = |pod: &Pod| pod.shape.owner.as_ref().is_some_and(|owner| owner.kind == "StatefulSet");
        let has_sets = workloads.all.iter().any(|it| it.object.kind == "StatefulSet");
        let staying = has_sets.then_some(staying).into_iter().flatten();
        // A pod that cannot go, such as a pinned primary, does not keep those below it waiting.
        for (key, pod) in staying.filter(|(_, pod)| pod.ready && is_numbered(pod) && pod.shape.hold.is_none()) {
            let is_free = rules.by_place(pod).is_none() && workloads.budgets(pod).iter().all(|(_, it)| it.most() > 0);
            if let Some((index, _)) = workloads.of(pod).filter(|_| is_free) {
                rules.ordinals.entry(index).and_modify(|it| *it = ordinal(key).max(*it)).or_insert(ordinal(key));
            }
        }
        rules
    }

    /// Why a pod must not restart now, by whatever means.
    pub fn bar(&self, key: &str, pod: &Pod) -> Option<(Reason, String)> {
        self.by_place(pod).or_else(|| self.by_kind(key, pod))
    }

    /// Why its budgets have no room for `pods` more.
    pub fn by_budget(&self, pod: &Pod, pods: u32, tally: &Tally) -> Option<(Reason, String)> {
        let spent = |name: &str| tally.by_budget.get(name).copied().unwrap_or(0);
        let (name, budget) = self.workloads.budgets(pod).iter().find(|(name, it)| it.allowed < spent(name) + pods)?;
        let fix = budget.keeper.as_ref().map_or("relax it".into(), |keeper| format!("have {keeper} release this one"));
        let message = format!("PodDisruptionBudget {name} allows no eviction now: let its pods become ready, or {fix}");
        Some((Reason::DisruptionBudget, message))
    }

    /// Takes `pods` from its budgets.
    pub fn spend(&self, pod: &Pod, pods: u32, tally: &mut Tally<'a>) {
        self.workloads.budgets(pod).iter().for_each(|(name, _)| *tally.by_budget.entry(name).or_default() += pods);
        tally.services.extend(self.facts.restarter().critical_service(pod));
    }

    fn by_place(&self, pod: &Pod) -> Option<(Reason, String)> {
        let (cluster, node) = (self.facts.cluster, &pod.node);
        let switched = cluster.snapshot.node_networks.get(node).filter(|_| self.terms.switched).map(|it| it.reported);
        let (reason, message) = match self.facts.fleet.get(node) {
            Some(member) if !member.is_reachable() => (
                Reason::NodeUnreachable,
                format!("its node {node} is unreachable: repair the node, or delete its Node"),
            ),
            None if cluster.snapshot.nodes.get(node).is_some() => (
                Reason::NodeExcluded,
                format!("its node {node} is excluded from the addon: select it again, or drain it"),
            ),
            // Evicting it would only bring another pod with an old address.
            Some(_) if switched.is_some_and(|switched| elapsed(switched, pod.created, RELOAD_SECONDS)) => {
                let fix = "restart the container runtime there, then delete the pod";
                (Reason::RuntimeNotSwitched, format!("it got an old address after {node} switched: {fix}"))
            }
            _ => return None,
        };
        Some((reason, message))
    }

    fn by_kind(&self, key: &str, pod: &Pod) -> Option<(Reason, String)> {
        let facts = self.facts;
        let accept = |code: Reason, loss: &str| {
            let objects = [self.workloads.object(key, pod), ObjectRef::pod(key)];
            let fix =
                format!("delete it yourself, or add {code}:{} to spec.migration.approval.acceptedRisks", objects[0]);
            (!objects.iter().any(|object| facts.accepts(&code, object))).then(|| (code, format!("{loss}: {fix}")))
        };
        let (patience, has_data) = (i64::from(facts.spec.progress_deadline_seconds), !pod.shape.local_data.is_empty());
        match self.workloads.of(pod) {
            _ if pod.shape.mirror => {
                return Some((Reason::StaticPod, format!("take its manifest off node {} and put it back", pod.node)));
            }
            Some((_, job))
                if job.object.kind == "Job" && facts.migration.seconds_at_work(facts.cluster.now) < patience =>
            {
                return Some((Reason::JobRunning, format!("{} may finish until the progress deadline", job.object)));
            }
            Some(_) => None,
            None => accept(Reason::BarePod, "no controller would re-create it"),
        }
        .or_else(|| has_data.then(|| accept(Reason::LocalStorage, "its emptyDir data would be lost"))?)
    }

    /// Why it must not be evicted now. An unready pod serves nothing, so its budgets are left to the API server.
    pub fn by_peers(&self, key: &str, pod: &Pod, tally: &Tally) -> Option<(Reason, String)> {
        // One that podnet has withdrawn is sound, and has been counted.
        let is_withdrawn = self.facts.cluster.snapshot.memory.is_withdrawn(key);
        if !pod.ready && !is_withdrawn {
            // With none ready, any may have become so since the last event. Each eviction is seen before the next.
            let (index, workload) = self.workloads.of(pod).filter(|(_, workload)| workload.ready == 0)?;
            let own = self.facts.cluster.snapshot.memory.disruption(pod).is_some_and(|it| it.answer == Answer::Unknown);
            let busy = !own && workload.unseen > 0 || tally.unready.contains(&index);
            return busy.then(|| {
                (Reason::OneAtATime, format!("{} has no ready pod, so its pods go one at a time", workload.object))
            });
        }
        if !is_withdrawn && let Some(blocker) = self.by_budget(pod, 1, tally) {
            return Some(blocker);
        }
        let (index, workload) = self.workloads.of(pod).filter(|_| !self.terms.downtime)?;
        let counted = u32::from(self.facts.cluster.snapshot.memory.is_dependable(key, pod));
        let others = workload.ready.saturating_sub(counted + tally.by_workload.get(&index).copied().unwrap_or(0));
        let service = self.facts.restarter().critical_service(pod);
        let singly = service.is_some() || workload.object.kind == "StatefulSet";
        if workload.replicas >= 2 && others == 0 && workload.object.kind != "Job" {
            let message = format!("it is the last ready pod of {}: another must be ready first", workload.object);
            Some((Reason::LastReadyReplica, message))
        } else if singly && others + 1 < workload.replicas
            || service.is_some_and(|service| !is_withdrawn && tally.services.contains(service))
        {
            let message = format!("{} moves one pod at a time: the others must be ready first", workload.object);
            Some((Reason::OneAtATime, message))
        } else if let Some(first) = self.ordinals.get(&index).filter(|first| **first > ordinal(key)) {
            Some((
                Reason::OneAtATime,
                format!("{} moves from its highest ordinal down, and {first} is next", workload.object),
            ))
        } else {
            let seconds = workload.controller(self.facts.cluster.snapshot)?.min_ready_seconds;
            // The time of a condition is rounded down.
            let is_early = seconds > 0
                && !elapsed(self.workloads.last_ready(index), self.facts.cluster.now, i64::from(seconds) + 1);
            let message = || format!("a pod of {} has not been ready for its minReadySeconds yet", workload.object);
            is_early.then(|| (Reason::OneAtATime, message()))
        }
    }

    /// Counts an eviction.
    pub fn count(&self, key: &str, pod: &Pod, tally: &mut Tally<'a>) {
        let index = self.workloads.of(pod).map(|(index, _)| index);
        if self.facts.cluster.snapshot.memory.is_withdrawn(key) {
            return;
        }
        if !pod.ready {
            return tally.unready.extend(index);
        }
        self.spend(pod, 1, tally);
        index.into_iter().for_each(|index| *tally.by_workload.entry(index).or_default() += 1);
    }
}
