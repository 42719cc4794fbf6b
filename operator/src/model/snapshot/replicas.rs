//! Groups pods into workloads, and finds the disruption budgets over them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::{ReplicaCount, Snapshot};
use crate::model::{Budget, Controller, ObjectRef, Pod, PodTemplate, Time};

/// The pods of one Deployment, StatefulSet, DaemonSet, Job or other controller.
#[derive(Debug)]
pub struct Replicas {
    pub object: ObjectRef,
    /// How many pods it should have. For a kind that podnet does not read, how many it has.
    pub replicas: u32,
    /// Its controller has said that.
    pub is_sized: bool,
    /// How many are ready and sure to stay.
    pub ready: u32,
    /// How many may have been evicted without the watch having shown it.
    pub unseen: u32,
    /// The creation of the oldest pod that has no node.
    pub unplaced_since: Option<Time>,
    /// The owner of one of its pods restarts that by hand.
    pub has_hold: bool,
}

impl Replicas {
    /// Its Deployment, StatefulSet or the like, if podnet reads that kind.
    pub fn controller<'a>(&self, snapshot: &'a Snapshot) -> Option<&'a Controller> {
        snapshot.controller(&self.object)
    }

    /// How many of its pods may be down at once. An eviction cannot start the new pod first, so that is at least one.
    pub fn allowance(&self, snapshot: &Snapshot) -> u32 {
        self.controller(snapshot).map_or(0, |controller| controller.max_unavailable).max(1)
    }
}

/// A budget and its key.
pub type KeyedBudget<'a> = (&'a str, &'a Budget);

/// Every workload on the pod network.
pub struct Workloads<'a> {
    /// In an order that nothing may depend on.
    pub all: Vec<Replicas>,
    /// By the address of a shape, which replicas share: the index of its workload, and its budgets.
    templates: HashMap<*const PodTemplate, (Option<usize>, Vec<KeyedBudget<'a>>), ahash::RandomState>,
    indexes: HashMap<ObjectRef, usize>,
}

impl<'a> Workloads<'a> {
    /// Groups the snapshot's pods.
    pub fn new(snapshot: &'a Snapshot) -> Self {
        // A Deployment's ReplicaSets count as one workload.
        let mut parents: HashMap<ObjectRef, ObjectRef> = HashMap::new();
        let mut declared: HashMap<ObjectRef, u32> = HashMap::new();
        let stores = [
            ("ReplicaSet", &snapshot.replica_sets),
            ("StatefulSet", &snapshot.stateful_sets),
            ("ReplicationController", &snapshot.replication_controllers),
        ];
        for (kind, key, controller) in stores.into_iter().flat_map(|(kind, s)| s.iter().map(move |(k, c)| (kind, k, c)))
        {
            let Controller { replicas, owner, .. } = controller;
            let mut name = ObjectRef::new(kind, key);
            if kind == "ReplicaSet"
                && let Some(parent) = owner
            {
                let parent_name = ObjectRef::owner(key.split('/').next().unwrap_or_default(), parent);
                parents.insert(std::mem::replace(&mut name, parent_name.clone()), parent_name);
            }
            let total = declared.entry(name).or_default();
            *total = total.saturating_add(*replicas);
        }

        // During an update, its ReplicaSets add up to more than a Deployment wants.
        for (kind, store) in [("Deployment", &snapshot.deployments), ("DaemonSet", &snapshot.daemon_controllers)] {
            declared.extend(store.iter().map(|(key, controller)| (ObjectRef::new(kind, key), controller.replicas)));
        }

        let mut workloads = Self { all: Vec::new(), templates: HashMap::default(), indexes: HashMap::new() };
        for ReplicaCount { template, pods, serving } in snapshot.pods.replica_count() {
            let index = match &template.owner {
                Some(owner) if !template.mirror => {
                    let own = ObjectRef::owner(&template.namespace, owner);
                    let object = parents.get(&own).cloned().unwrap_or(own);
                    Some(workloads.add(object))
                }
                _ => None,
            };
            if let Some(workload) = index.and_then(|index| workloads.all.get_mut(index)) {
                workload.replicas += pods;
                workload.ready += serving;
                workload.has_hold |= template.hold.is_some();
            }
            let budgets = snapshot.budgets.in_namespace(&template.namespace);
            let budgets = budgets.filter(|(_, budget)| budget.selector.matches(&template.labels));
            workloads.templates.insert(Arc::as_ptr(template), (index, budgets.collect()));
        }
        for workload in &mut workloads.all {
            let Some(&wanted) = declared.get(&workload.object) else { continue };
            // A DaemonSet does not count its pods on nodes that were tainted after they had started.
            workload.replicas =
                if workload.object.kind == "DaemonSet" { wanted.max(workload.replicas) } else { wanted };
            workload.is_sized = true;
        }
        // The index knows nothing of what podnet has asked for, and the watch has yet to show.
        let memory = &snapshot.memory;
        let touched =
            BTreeSet::from_iter(memory.disruptions.values().map(|it| &it.key).chain(memory.withdrawals.keys()));
        for (key, pod) in touched.into_iter().filter_map(|key| snapshot.pods.keyed(key)) {
            if let Some(workload) = workloads.of_mut(pod) {
                workload.ready -= u32::from(pod.is_serving() && !memory.is_dependable(key, pod));
                workload.unseen += u32::from(memory.is_unseen(pod));
            }
        }
        for (_, pod) in snapshot.pods.on("") {
            if let Some(workload) = workloads.of_mut(pod) {
                workload.unplaced_since = workload.unplaced_since.into_iter().chain([pod.created.time()]).min();
            }
        }
        workloads
    }

    fn add(&mut self, object: ObjectRef) -> usize {
        *self.indexes.entry(object.clone()).or_insert_with(|| {
            let (replicas, is_sized, ready, unseen, unplaced_since, has_hold) = Default::default();
            self.all.push(Replicas { object, replicas, is_sized, ready, unseen, unplaced_since, has_hold });
            self.all.len() - 1
        })
    }

    fn of_mut(&mut self, pod: &Pod) -> Option<&mut Replicas> {
        if pod.finished {
            return None;
        }
        let (index, _) = self.of(pod)?;
        self.all.get_mut(index)
    }

    /// The index in `all` of a workload that has a pod.
    pub fn index(&self, object: &ObjectRef) -> Option<usize> {
        self.indexes.get(object).copied()
    }

    /// A pod's workload and its index in `all`. A bare or static pod has none.
    pub fn of(&self, pod: &Pod) -> Option<(usize, &Replicas)> {
        let index = self.templates.get(&Arc::as_ptr(&pod.template))?.0?;
        Some((index, self.all.get(index)?))
    }

    /// What findings about a pod name: its workload, or else the pod.
    pub fn object(&self, key: &str, pod: &Pod) -> ObjectRef {
        self.of(pod).map_or_else(|| ObjectRef::pod(key), |(_, workload)| workload.object.clone())
    }

    /// The budgets that select a pod.
    pub fn budgets(&self, pod: &Pod) -> &[KeyedBudget<'a>] {
        self.templates.get(&Arc::as_ptr(&pod.template)).map_or(&[], |(_, budgets)| budgets)
    }
}
