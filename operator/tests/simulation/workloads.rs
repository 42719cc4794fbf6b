//! The users' Deployments and Jobs, successors that start late or never, and what no restart may do to them.

use std::collections::BTreeMap;
use std::sync::Arc;

use podnet::model::*;
use podnet_crds::Direction;

use crate::controllers::is_serving;
use crate::world::World;

/// What becomes of a workload's new pods for a while.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mishap {
    /// They take this many seconds to become ready.
    Slow(i64),
    NeverReady,
    NoImage,
    Crashing,
    NoNode,
    Refused,
}

/// A ReplicaSet, with or without a Deployment.
#[derive(Clone)]
pub struct Replicated {
    pub template: Arc<PodTemplate>,
    pub replicas: u32,
    pub object: ObjectRef,
    /// How many of its pods may be down at once.
    allowance: u32,
    /// What befalls its pods that were created at this time or later.
    mishap: Option<(Mishap, Time)>,
    /// What podnet has taken from it in the present leg of a migration.
    taken: Option<Taken>,
}

#[derive(Clone)]
struct Taken {
    leg: (Time, Direction),
    /// How many ready pods it had before the first of those went.
    had: Option<u32>,
    /// The pods that it had when podnet first took one, ready or not.
    first: Vec<Uid>,
}

/// The second at which each Job's pod ends, by its key.
pub type Jobs = BTreeMap<String, u32>;

impl World {
    /// Creates a workload. `solo` and `host` have no Deployment.
    pub fn add_workload(&mut self, template: PodTemplate, replicas: u32) {
        let name = template.owner.as_ref().unwrap().name.clone();
        let (key, max_unavailable) = (format!("{}/{name}", template.namespace), self.random.u32(..=2));
        let owner = (replicas > 1).then(|| Owner { kind: "Deployment".into(), name });
        let object = ObjectRef::new(if owner.is_some() { "Deployment" } else { "ReplicaSet" }, &key);
        if owner.is_some() {
            self.api.deployments.put(&key, Controller { replicas, max_unavailable, ..Controller::default() });
        }
        self.api.replica_sets.put(&key, Controller { replicas, owner, ..Controller::default() });
        let (template, allowance) = (Arc::new(template), max_unavailable.max(1));
        self.controllers.workloads.push(Replicated {
            template,
            replicas,
            object,
            allowance,
            mishap: None,
            taken: None,
        });
    }

    /// Keeps a workload's pods in number, and gives those that wait one of the `open` nodes.
    pub fn replace_pods(&mut self, workload: &Replicated, open: &[String]) {
        let (template, mishap) = (&workload.template, workload.mishap.map(|(mishap, _)| mishap));
        let is_own = |pod: &Pod| Arc::ptr_eq(&pod.template, template);
        let staying = self.api.pods.find(|pod| is_own(pod) && pod.deletion.is_none()).len() as u32;
        if mishap != Some(Mishap::Refused) {
            (staying..workload.replicas).for_each(|_| self.create_pod(None, "", template.clone()));
        }
        for key in self.api.pods.find(|pod| is_own(pod) && pod.node.is_empty()) {
            let node = self.random.choice(open).filter(|_| mishap != Some(Mishap::NoNode));
            let no_node = Waiting { reason: "Unschedulable".into(), message: "no node is open".into() };
            self.api.pods.edit(&key, |pod| match node {
                Some(node) => (pod.node, pod.waiting) = (node.into(), None),
                None => pod.waiting = Some(Box::new(no_node)),
            });
        }
    }

    /// Has a workload's next pods start late or never, or mends that.
    pub fn toggle_mishap(&mut self, _: &str) {
        use Mishap::*;
        let mishaps = [Slow(self.random.i64(3..40)), Slow(8), NeverReady, NoImage, Crashing, NoNode, Refused];
        let (mishap, now) = (self.random.choice(mishaps).unwrap(), self.now());
        let workload = self.random.choice(&mut self.controllers.workloads).unwrap();
        workload.mishap = if workload.mishap.is_some() { None } else { Some((mishap, now)) };
        let detail = format!("{} {:?}", workload.object, workload.mishap);
        self.note("mishap", detail);
    }

    pub fn mend_workloads(&mut self) {
        self.controllers.workloads.iter_mut().for_each(|workload| workload.mishap = None);
    }

    /// Whether a pod that has its sandbox gets no further for now. Says why, as kubelet would.
    pub fn holds_back(&self, pod: &mut Pod) -> bool {
        let workload = self.controllers.workloads.iter().find(|it| Arc::ptr_eq(&it.template, &pod.template));
        let mishap = workload.and_then(|it| it.mishap).filter(|(_, since)| pod.created.time() >= *since);
        let waiting = |reason: &str| Some(Box::new(Waiting { reason: reason.into(), message: String::new() }));
        pod.waiting = None;
        match mishap {
            Some((Mishap::Slow(seconds), _)) => return !pod.ready && !elapsed(pod.created, self.now(), seconds),
            Some((Mishap::NeverReady, _)) => {}
            Some((Mishap::NoImage, _)) => pod.waiting = waiting("ImagePullBackOff"),
            Some((Mishap::Crashing, _)) => pod.waiting = waiting("CrashLoopBackOff"),
            Some((Mishap::NoNode | Mishap::Refused, _)) | None => return false,
        }
        true
    }

    /// Starts a Job, which may outlast the progress deadline.
    pub fn start_job(&mut self, node: &str) {
        let is_open = self.api.nodes.get(node).is_some_and(|it| it.taints.iter().all(|it| it.effect != "NoSchedule"));
        if !is_open || !self.controllers.jobs.is_empty() {
            return;
        }
        let name = format!("job-{}", self.second);
        let (key, owner) = (format!("batch/{name}"), Some(Owner { kind: "Job".into(), name }));
        let template =
            PodTemplate { namespace: "batch".into(), owner, runs_to_completion: true, ..PodTemplate::default() };
        self.create_pod(Some(key.clone()), node, Arc::new(template));
        self.controllers.jobs.insert(key, self.second + self.random.u32(5..70));
    }

    pub fn end_jobs(&mut self) {
        for (key, _) in self.controllers.jobs.extract_if(.., |_, end| *end <= self.second) {
            self.api.pods.delete(&key);
        }
    }

    /// Now and then accepts what the status says of a Job, or of a workload that has not come back.
    pub fn answer_for_workloads(&mut self) {
        let shown = self.api.config().and_then(|it| it.status.migration.as_ref()?.blockers.first().cloned());
        // A Job soon ends by itself.
        let (entry, patience) = match shown {
            Some(it) if it.reason == "WorkloadUnhealthy" => (format!("WorkloadUnhealthy:{}", it.object), 25),
            Some(it) if it.reason == "JobRunning" => (format!("RunningJob:{}", it.object), 3),
            _ => return,
        };
        if self.one_in(patience)
            && let Some(approval) = &mut self.user.spec.migration.approval
        {
            approval.accepted_risks.push(entry);
        }
    }

    fn has_accepted(&self, entry: &str) -> bool {
        let running = self.ledger.state.as_ref().and_then(State::running).unwrap();
        let asked = self.ledger.pass.spec.as_ref().unwrap().migration.accepted_risks();
        [asked, &running.accepted_risks, &running.history.accepted].concat().iter().any(|it| it == entry)
    }

    /// Puts what the operator thinks of each workload in the trace, as it changes.
    pub fn log_touched(&mut self, state: &State) {
        let earlier = self.ledger.state.as_ref().and_then(State::running).map(|it| &it.touched);
        if let Some(running) = state.running()
            && earlier != Some(&running.touched)
        {
            self.log(format_args!("touched {:?}", running.touched));
        }
    }

    /// Checks that taking a pod leaves its workload what it is owed, and that no earlier restart has plainly failed.
    pub fn check_allowance(&mut self, key: &str, pod: &Pod) {
        if pod.template.runs_to_completion {
            let asked = self.ledger.pass.spec.as_ref().unwrap().migration.accepted_risks();
            assert!(asked.contains(&format!("RunningJob:Pod/{key}")), "{key} is evicted before its end");
            return self.count("job-cut-short");
        }
        let running = self.ledger.state.as_ref().and_then(State::running).unwrap();
        let (leg, has_turn) = ((running.started, running.direction), running.turn().is_some());
        self.controllers.workloads.iter_mut().for_each(|it| _ = it.taken.take_if(|taken| taken.leg != leg));
        // The operator can go only by what it has seen.
        let (pass, memory) = (&self.ledger.pass, &self.operator.snapshot.memory);
        let was_up = pass.pods.iter().any(|seen| seen.uid == pod.uid && seen.ready) && !memory.is_withdrawn(key);
        if !was_up {
            let own = self.api.pods.iter().filter(|(_, it)| Arc::ptr_eq(&it.template, &pod.template));
            let first = own.map(|(_, it)| it.uid.clone()).collect();
            if let Some(workload) =
                self.controllers.workloads.iter_mut().find(|it| Arc::ptr_eq(&it.template, &pod.template))
            {
                workload.taken.get_or_insert(Taken { leg, had: None, first });
            }
            return;
        }
        // A pod that has failed since is no loss, but the operator counts it as the workload's first.
        let is_informed = is_serving(pod) && self.ledger.last_outage <= pass.pods_seen;
        // With one open node there is nowhere to keep a replica, and the user accepts Downtime.
        let is_open =
            |node: &&Node| node.taints.iter().all(|it| it.effect != "NoSchedule" || it.key.contains("podnet"));
        let has_room = !has_turn || self.operator.snapshot.nodes.values().filter(is_open).count() > 1;
        let is_checked = |workload: &Replicated| {
            is_informed && has_room && !self.has_accepted(&format!("WorkloadUnhealthy:{}", workload.object))
        };
        for workload in self.controllers.workloads.iter().filter(|it| is_checked(it)) {
            self.check_no_failure(workload);
        }
        let Some(index) = self.controllers.workloads.iter().position(|it| Arc::ptr_eq(&it.template, &pod.template))
        else {
            return;
        };
        let workload = &self.controllers.workloads[index];
        let own =
            || self.api.pods.iter().map(|(_, pod)| pod).filter(|pod| Arc::ptr_eq(&pod.template, &workload.template));
        let ready = own().filter(|pod| is_serving(pod)).count() as u32;
        let seen_ready = pass.pods.iter().filter(|it| it.template == pod.template && is_serving(it)).count() as u32;
        // After a crash, the operator cannot tell that the eviction which it had stored was never sent. A pod that has
        // come up since then shows what a successor would.
        let touched = self.ledger.state.as_ref().and_then(|it| it.running()?.touched.get(&workload.object.to_string()));
        let is_later = |pod: &Pod| touched.is_some_and(|it| it.proven && pod.created.time() > it.newest);
        let first = own().filter(|pod| !is_later(pod)).map(|pod| pod.uid.clone()).collect();
        let had = ready.min(seen_ready);
        let mut taken = workload.taken.clone().unwrap_or(Taken { leg, had: None, first });
        let had = *taken.had.get_or_insert(had);
        // A rollback does not count the pods that fail where they have moved to.
        let failing = own().filter(|pod| !pod.ready && leg.1 == Direction::Rollback).count() as u32;
        let had = had.min(workload.replicas - failing.min(workload.replicas));
        if is_checked(workload) {
            let floor = workload.replicas.saturating_sub(workload.allowance).min(had.saturating_sub(1));
            assert!(ready > floor, "{} drops below its allowance, to {}", workload.object, ready - 1);
            // This very pass may have taken the successor, too.
            let seen = pass.pods.iter().filter(|it| it.template == pod.template);
            let has_come_back = own().chain(seen).any(|pod| pod.ready && !taken.first.contains(&pod.uid));
            assert!(has_come_back || ready >= had, "{} loses a second pod before the first is back", workload.object);
        }
        let what = if ready < workload.replicas { "second-pod" } else { "first-pod" };
        self.controllers.workloads[index].taken = Some(taken);
        self.count(what);
    }

    /// Checks that the operator has not seen a workload fall short with a successor that has no image, or crashes.
    fn check_no_failure(&self, workload: &Replicated) {
        let is_followed = |taken: &&Taken| taken.leg.1 == Direction::Forward;
        let Some(taken) = workload.taken.as_ref().filter(is_followed) else { return };
        let seen =
            || self.ledger.pass.pods.iter().filter(|pod| pod.template == workload.template && pod.deletion.is_none());
        let is_broken = |pod: &&Pod| pod.cannot_start() && !taken.first.contains(&pod.uid);
        let (all, broken) = (seen().count() as u32, seen().filter(is_broken).count() as u32);
        assert!(
            broken == 0 || Some(all - broken) >= taken.had,
            "a pod goes though {} has not come back",
            workload.object
        );
    }
}
