//! Chooses the pods to evict: a batch of nodes at a time, within budgets, and never by force.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::net::IpAddr;

use podnet_crds::Phase;

use super::{Driver, Work};
use crate::decide::Action;
use crate::decide::cluster::KeyedPod;
use crate::decide::findings::has_one_open_node;
use crate::decide::workloads::Workloads;
use crate::model::elapsed;
use crate::model::memory::Answer;
use crate::model::object_ref::{CONFIG, ObjectRef};
use crate::model::objects::Pod;
use crate::model::reason::{Obstacle, Reason};

/// How long past its grace period a pod may linger before the next batch starts without it.
const LINGER_SECONDS: i64 = 30;
/// How long a container runtime may take to load a new CNI config.
const RELOAD_SECONDS: i64 = 15;

/// How many pods are named for each kind of wait. Naming all 150,000 would take more memory than knowing them.
const NAMED_LIMIT: usize = 64;

/// What the evictions chosen so far have used up.
#[derive(Default)]
struct Tally<'a> {
    by_workload: HashMap<usize, u32>,
    /// The workloads that lose an unready pod.
    unready: HashSet<usize>,
    by_budget: HashMap<&'a str, u32>,
    services: HashSet<&'a str>,
}

/// The rules, with what they look up.
struct Rules<'d, 'a> {
    driver: &'d Driver<'a>,
    workloads: Workloads<'a>,
    /// The backends of DNS and of webhooks, each with its Service.
    critical: HashMap<IpAddr, &'a str>,
    /// There is no other node to keep a replica on, and the user has accepted that.
    downtime: bool,
}

impl Driver<'_> {
    /// Switches every node, then evicts. Returns whether no pod is left to move.
    pub(super) fn switch_and_evict(&self, starved: &BTreeSet<String>, work: &mut Work) -> bool {
        // Switch first, evict second: wherever a pod lands, it gets a new address, so it restarts once.
        let switched = self.ipam().switch(self, starved, work);
        if !switched || self.movers.is_empty() {
            return switched;
        }
        let limit = self.spec.max_concurrent_nodes.of(self.fleet.members.len());
        let batch = self.migration.batch.iter().take(limit).map(String::as_str).collect();
        let next = self.evict_batch(&self.movers, &batch, work);
        // A failed check goes ahead of the pods that wait.
        let waiting = std::mem::take(&mut work.blockers);
        if !next.is_empty() && (self.migration.phase == Phase::Retiring || self.check(work)) {
            work.batch = Some(next);
        }
        work.blockers.extend(waiting);
        false
    }

    /// Evicts those of `pods` that are on the nodes of `batch`. Once it has nothing to do there, returns the next nodes.
    pub(super) fn evict_batch(&self, pods: &[KeyedPod], batch: &HashSet<&str>, work: &mut Work) -> Vec<String> {
        let memory = &self.cluster.snapshot.memory;
        // Until kube-proxy has reconnected, it would go on sending calls to an evicted pod.
        if memory.unsettled_until.is_some_and(|until| self.cluster.now < until) {
            let message = "the API server was away, and kube-proxy may not be watching it again yet";
            work.blockers.push(Reason::ControlPlaneSettling.at(CONFIG, message));
            return Vec::new();
        }
        let limit = self.spec.max_concurrent_nodes.of(self.fleet.members.len());
        let (leaving, mut staying): (Vec<KeyedPod>, Vec<KeyedPod>) =
            pods.iter().partition(|(key, pod)| memory.is_leaving(key, pod));
        // Pods that serve nothing go first. Node order keeps batches full.
        staying.sort_by_cached_key(|(_, pod)| (!batch.contains(pod.node.as_str()), pod.ready, pod.node.as_str()));

        let rules = Rules::new(self);
        let (mut tally, mut due, mut next) = (Tally::default(), Vec::new(), BTreeSet::new());
        let mut blockers = Vec::new();
        let mut blocked = |blocker: Obstacle| match blockers.len() {
            ..NAMED_LIMIT => blockers.push(blocker),
            _ => work.unnamed_blockers += 1,
        };
        for &(key, pod) in &staying {
            let (current, has_room) =
                (batch.contains(pod.node.as_str()), next.len() < limit || next.contains(&pod.node));
            let earlier = memory.disruption(key, pod);
            if let Some(blocker) = rules.hindrance(key, pod, &tally) {
                blocked(blocker);
                continue;
            }
            if let Some(Answer::Refused(why)) = earlier.map(|earlier| &earlier.answer) {
                blocked(Reason::EvictionRefused.at(ObjectRef::pod(key), why));
            }
            if earlier.is_some_and(|earlier| !earlier.is_retry_due(self.cluster.now)) || !(current || has_room) {
                continue;
            }
            rules.count(pod, &mut tally);
            if current {
                due.push(Action::Evict { key: key.into(), uid: pod.uid.clone() });
            } else {
                next.insert(pod.node.clone());
            }
        }

        let lingers = |pod: &Pod| pod.deletion.is_some_and(|end| elapsed(end, self.cluster.now, LINGER_SECONDS));
        let batch_busy = leaving.iter().any(|(_, pod)| batch.contains(pod.node.as_str()) && !lingers(pod));
        let (stuck, stopping): (Vec<KeyedPod>, Vec<KeyedPod>) = leaving.into_iter().partition(|(_, pod)| lingers(pod));
        if !due.is_empty() || batch_busy {
            next.clear();
        }
        // Pods that only wait for their budget come along, so that they can go the moment it has room.
        for (_, pod) in &staying {
            if (1..limit).contains(&next.len()) && !next.contains(&pod.node) {
                next.insert(pod.node.clone());
            }
        }
        work.unnamed_blockers +=
            [&stuck, &stopping].map(|it| it.len().saturating_sub(NAMED_LIMIT) as u32).iter().sum::<u32>();
        work.actions.extend(due);
        work.blockers.extend(stuck.iter().take(NAMED_LIMIT).map(|(key, pod)| {
            let message = format!("it is past its grace period: look at its finalizers, and at node {}", pod.node);
            Reason::StuckTerminating.at(ObjectRef::pod(key), message)
        }));
        work.blockers.extend(blockers);
        work.blockers.extend(
            stopping
                .iter()
                .take(NAMED_LIMIT)
                .map(|(key, _)| Reason::Terminating.at(ObjectRef::pod(key), "it is shutting down")),
        );
        next.into_iter().collect()
    }
}

impl<'d, 'a> Rules<'d, 'a> {
    fn new(driver: &'d Driver<'a>) -> Self {
        let snapshot = driver.cluster.snapshot;
        let services: HashSet<&str> =
            snapshot.webhooks().map(|(_, hook)| hook.service.as_str()).chain(snapshot.dns_services()).collect();
        let slices = snapshot.endpoints.values().filter(|slice| services.contains(slice.service.as_str()));
        let critical =
            slices.flat_map(|slice| slice.addresses.iter().map(|address| (*address, slice.service.as_str())));
        let downtime = driver.migration.drain.is_some()
            && driver.accepts(&Reason::Downtime)
            && has_one_open_node(driver.cluster, &driver.state.template);
        Self { driver, workloads: Workloads::new(snapshot), critical: critical.collect(), downtime }
    }

    fn critical_service(&self, pod: &Pod) -> Option<&'a str> {
        pod.addresses.iter().find_map(|address| self.critical.get(address).copied())
    }

    /// Why a pod must not be evicted now.
    fn hindrance(&self, key: &str, pod: &Pod, tally: &Tally) -> Option<Obstacle> {
        let (reason, message) =
            self.by_place(pod).or_else(|| self.by_kind(pod)).or_else(|| self.by_peers(key, pod, tally))?;
        Some(reason.at(ObjectRef::pod(key), message))
    }

    fn by_place(&self, pod: &Pod) -> Option<(Reason, String)> {
        let (cluster, node) = (self.driver.cluster, &pod.node);
        let switched = cluster.snapshot.node_networks.get(node).map(|network| network.reported);
        match self.driver.fleet.get(node) {
            Some(member) if !member.is_reachable() => Some((
                Reason::NodeUnreachable,
                format!("its node {node} is unreachable: repair the node, or delete its Node"),
            )),
            None if cluster.snapshot.nodes.get(node).is_some() => Some((
                Reason::NodeExcluded,
                format!("its node {node} is excluded from the addon: select it again, or drain it"),
            )),
            // Evicting it would only bring another pod with an old address.
            Some(_)
                if self.driver.migration.drain.is_none()
                    && switched.is_some_and(|switched| elapsed(switched, pod.created, RELOAD_SECONDS)) =>
            {
                Some((
                    Reason::RuntimeNotSwitched,
                    format!(
                        "it got an old address after {node} switched: restart the container runtime there, then delete the pod"
                    ),
                ))
            }
            _ => None,
        }
    }

    fn by_kind(&self, pod: &Pod) -> Option<(Reason, String)> {
        let driver = self.driver;
        let accept = |code: Reason, loss: &str| {
            let message = format!("{loss}: delete it yourself, or add {code} to spec.migration.approval.acceptedRisks");
            (!driver.accepts(&code)).then_some((code, message))
        };
        let patience = i64::from(driver.spec.progress_deadline_seconds);
        match self.workloads.of(pod) {
            _ if pod.shape.mirror => {
                return Some((Reason::StaticPod, format!("take its manifest off node {} and put it back", pod.node)));
            }
            Some((_, job))
                if job.object.kind == "Job" && !elapsed(driver.migration.entered, driver.cluster.now, patience) =>
            {
                return Some((Reason::JobRunning, format!("{} may finish until the progress deadline", job.object)));
            }
            Some(_) => None,
            None => accept(Reason::BarePod, "no controller would re-create it"),
        }
        .or_else(|| accept(Reason::LocalStorage, "its emptyDir data would be lost").filter(|_| pod.shape.empty_dir))
    }

    /// An unready pod serves nothing, so its budgets are left to the API server.
    fn by_peers(&self, key: &str, pod: &Pod, tally: &Tally) -> Option<(Reason, String)> {
        if !pod.ready {
            // With none ready, any may have become so since the last event. Each eviction is seen before the next.
            let (index, workload) = self.workloads.of(pod).filter(|(_, workload)| workload.ready == 0)?;
            let own =
                self.driver.cluster.snapshot.memory.disruption(key, pod).is_some_and(|it| it.answer == Answer::Unknown);
            let busy = !own && workload.unseen > 0 || tally.unready.contains(&index);
            return busy.then(|| {
                (Reason::OneAtATime, format!("{} has no ready pod, so its pods go one at a time", workload.object))
            });
        }
        let spent = |name: &str| tally.by_budget.get(name).copied().unwrap_or(0);
        if let Some((name, _)) = self.workloads.budgets(pod).iter().find(|(name, budget)| budget.allowed <= spent(name))
        {
            let message =
                format!("PodDisruptionBudget {name} allows no eviction now: let its pods become ready, or relax it");
            return Some((Reason::DisruptionBudget, message));
        }
        let (index, workload) = self.workloads.of(pod).filter(|_| !self.downtime)?;
        let counted = u32::from(self.driver.cluster.snapshot.memory.is_dependable(key, pod));
        let others = workload.ready.saturating_sub(counted + tally.by_workload.get(&index).copied().unwrap_or(0));
        let service = self.critical_service(pod);
        let singly = service.is_some() || workload.object.kind == "StatefulSet";
        if workload.replicas >= 2 && others == 0 && workload.object.kind != "Job" {
            Some((
                Reason::LastReadyReplica,
                format!("it is the last ready pod of {}: another must be ready first", workload.object),
            ))
        } else if singly && others + 1 < workload.replicas
            || service.is_some_and(|service| tally.services.contains(service))
        {
            Some((
                Reason::OneAtATime,
                format!("{} moves one pod at a time: the others must be ready first", workload.object),
            ))
        } else {
            None
        }
    }

    fn count(&self, pod: &Pod, tally: &mut Tally<'a>) {
        if !pod.ready {
            tally.unready.extend(self.workloads.of(pod).map(|(index, _)| index));
            return;
        }
        self.workloads.budgets(pod).iter().for_each(|(name, _)| *tally.by_budget.entry(name).or_default() += 1);
        if let Some((index, _)) = self.workloads.of(pod) {
            *tally.by_workload.entry(index).or_default() += 1;
        }
        tally.services.extend(self.critical_service(pod));
    }
}
