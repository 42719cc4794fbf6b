//! What holds a pod back from its restart: its node, its Risks, its budgets and its peers.

use std::collections::{HashMap, HashSet};

use super::MigrationContext;
use crate::model::{Answer, Finding, KeyedPod, Pod, Reason, Uid, Workloads, elapsed, ordinal};
use crate::plan::comeback_risks;

/// How long a container runtime may take to load a new CNI config.
const RELOAD_SECONDS: i64 = 15;

/// What the evictions chosen so far have used up.
#[derive(Default)]
pub struct EvictionCounts<'a> {
    by_workload: HashMap<usize, u32>,
    /// The workloads that lose an unready pod.
    unready: HashSet<usize>,
    by_budget: HashMap<&'a str, u32>,
    services: HashSet<&'a str>,
    /// The ready pods that go.
    pub taken: HashSet<Uid>,
}

/// What a strategy says of its evictions.
pub struct EvictionScope<'a> {
    /// The nodes to evict from now.
    pub batch: HashSet<&'a str>,
    /// The pods' own nodes give out new addresses already.
    pub switched: bool,
}

/// The rules, with what they look up.
pub struct Rules<'d, 'a> {
    context: &'d MigrationContext<'a>,
    workloads: &'d Workloads<'a>,
    /// For each StatefulSet, the highest ordinal among its ready pods that could go.
    ordinals: HashMap<usize, u32>,
    terms: &'d EvictionScope<'d>,
    accepts_downtime: bool,
}

/// What keeps a pod where it is until the user accepts a Risk.
pub fn unaccepted(Finding { code, object, message, .. }: Finding) -> (Reason, String) {
    let message = format!("{message}; to go on, delete the pod yourself, or add {code}:{object} to acceptedRisks");
    (code, message)
}

impl<'d, 'a> Rules<'d, 'a> {
    /// The rules for the pods that are `staying` for now.
    pub fn new(
        context: &'d MigrationContext<'a>,
        terms: &'d EvictionScope,
        staying: impl Iterator<Item = KeyedPod<'d>>,
    ) -> Self {
        let workloads = &context.restarter().workloads;
        let mut rules =
            Self { context, workloads, ordinals: HashMap::new(), terms, accepts_downtime: context.accepts_downtime() };
        let is_numbered = |pod: &Pod| pod.template.owner.as_ref().is_some_and(|owner| owner.kind == "StatefulSet");
        if !workloads.all.iter().any(|it| it.object.kind == "StatefulSet") {
            return rules;
        }
        // A pod that cannot go, such as a pinned primary, does not keep those below it waiting.
        for (key, pod) in staying.filter(|(_, pod)| pod.ready && is_numbered(pod) && pod.template.hold.is_none()) {
            let is_free = rules.bar(key, pod).is_none() && workloads.budgets(pod).iter().all(|(_, it)| it.most() > 0);
            if is_free && let Some((index, _)) = workloads.of(pod) {
                rules.ordinals.entry(index).and_modify(|it| *it = ordinal(key).max(*it)).or_insert(ordinal(key));
            }
        }
        rules
    }

    /// Why a pod must not restart now, by whatever means.
    pub fn bar(&self, key: &str, pod: &Pod) -> Option<(Reason, String)> {
        self.by_place(pod).or_else(|| self.by_risk(key, pod))
    }

    /// Why its budgets have no room for `pods` more.
    pub fn by_budget(&self, pod: &Pod, pods: u32, tally: &EvictionCounts) -> Option<(Reason, String)> {
        let spent = |name: &str| tally.by_budget.get(name).copied().unwrap_or(0);
        let (name, budget) = self.workloads.budgets(pod).iter().find(|(name, it)| it.allowed < spent(name) + pods)?;
        let fix =
            budget.operator.as_ref().map_or("relax it".into(), |operator| format!("have {operator} release this one"));
        let message = format!("PodDisruptionBudget {name} allows no eviction now: let its pods become ready, or {fix}");
        Some((Reason::DisruptionBudget, message))
    }

    /// Takes `pods` from its budgets.
    pub fn spend(&self, pod: &Pod, pods: u32, tally: &mut EvictionCounts<'a>) {
        for (name, _) in self.workloads.budgets(pod) {
            *tally.by_budget.entry(name).or_default() += pods;
        }
        tally.services.extend(self.context.restarter().critical_service(pod));
    }

    fn by_place(&self, pod: &Pod) -> Option<(Reason, String)> {
        let (cluster, node) = (self.context.cluster, &pod.node);
        let is_late = self.terms.switched && self.context.any_old(&pod.addresses);
        let switched = if is_late { cluster.snapshot.node_networks.get(node).map(|it| it.reported) } else { None };
        let (reason, message) = match self.context.fleet.get(node).filter(|member| member.has_node()) {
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

    fn by_risk(&self, key: &str, pod: &Pod) -> Option<(Reason, String)> {
        if pod.template.mirror {
            return Some((Reason::StaticPod, format!("take its manifest off node {} and put it back", pod.node)));
        }
        let mut risks = comeback_risks(self.context.restarter(), key, pod).into_iter();
        risks.find(|risk| !self.context.accepts_for(&risk.code, (key, pod))).map(unaccepted)
    }

    /// Why it must not be evicted now. An unready pod serves nothing, so its budgets are left to the API server.
    pub fn by_peers(&self, key: &str, pod: &Pod, tally: &EvictionCounts) -> Option<(Reason, String)> {
        // One that podnet has withdrawn is sound, and has been counted.
        let is_withdrawn = self.context.cluster.snapshot.memory.is_withdrawn(key);
        if !pod.ready && !is_withdrawn {
            // With none ready, any may have become so since the last event. Each eviction is seen before the next.
            let (index, workload) = self.workloads.of(pod).filter(|(_, workload)| workload.ready == 0)?;
            let own =
                self.context.cluster.snapshot.memory.disruption(pod).is_some_and(|it| it.answer == Answer::Unknown);
            let busy = !own && workload.unseen > 0 || tally.unready.contains(&index);
            return busy.then(|| {
                (Reason::OneAtATime, format!("{} has no ready pod, so its pods go one at a time", workload.object))
            });
        }
        if !is_withdrawn && let Some(blocker) = self.by_budget(pod, 1, tally) {
            return Some(blocker);
        }
        if self.accepts_downtime || pod.template.runs_to_completion {
            return None;
        }
        let (index, workload) = self.workloads.of(pod)?;
        let counted = u32::from(self.context.cluster.snapshot.memory.is_dependable(key, pod));
        let others = workload.ready.saturating_sub(counted + tally.by_workload.get(&index).copied().unwrap_or(0));
        let service = self.context.restarter().critical_service(pod);
        let singly = service.is_some() || workload.object.kind == "StatefulSet";
        if workload.replicas >= 2 && others == 0 {
            let message = format!("it is the last ready pod of {}: another must be ready first", workload.object);
            Some((Reason::LastReadyReplica, message))
        } else if singly
            && others + 1 < workload.replicas
            && !self.context.accepts(&Reason::WorkloadUnhealthy, &workload.object)
            || service.is_some_and(|service| !is_withdrawn && tally.services.contains(service))
        {
            let message = format!(
                "{0} moves one pod at a time: the others must be ready first. If one never is, add WorkloadUnhealthy:{0} \
                 to acceptedRisks",
                workload.object
            );
            Some((Reason::OneAtATime, message))
        } else if let Some(first) = self.ordinals.get(&index).filter(|first| **first > ordinal(key)) {
            Some((
                Reason::OneAtATime,
                format!("{} moves from its highest ordinal down, and {first} is next", workload.object),
            ))
        } else if is_withdrawn {
            None
        } else if tally.unready.contains(&index) {
            Some((Reason::OneAtATime, format!("the unready pods of {} go first", workload.object)))
        } else {
            let snapshot = self.context.cluster.snapshot;
            let allowance = if singly { 1 } else { workload.allowance(snapshot) };
            let is_in_doubt = snapshot.memory.is_unseen(pod);
            let bar = self.context.recovery().bar((index, workload), allowance, &tally.by_workload, is_in_doubt);
            bar.map(|message| (Reason::OneAtATime, message))
        }
    }

    /// Counts an eviction.
    pub fn count(&self, key: &str, pod: &Pod, tally: &mut EvictionCounts<'a>) {
        let index = self.workloads.of(pod).map(|(index, _)| index);
        if self.context.cluster.snapshot.memory.is_withdrawn(key) {
            return;
        }
        if !pod.ready {
            return tally.unready.extend(index);
        }
        self.spend(pod, 1, tally);
        tally.taken.insert(pod.uid.clone());
        if let Some(index) = index {
            *tally.by_workload.entry(index).or_default() += 1;
        }
    }
}
