//! How each workload is restarted. The plan and the migration both ask here.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use podnet_crds::{MigrationSpec, NetworkConfigSpec, RestartMode};

use super::backends::Backends;
use super::{Proposal, has_one_open_node};
use crate::model::{
    CONFIG, Cluster, Finding, Install, KeyedPod, Labels, Node, ObjectRef, Owner, Pod, RESOURCES, ROLL_OUT, Reason,
    Rolling, Template, Time, Uid, Update, Workloads, elapsed,
};

/// How long a pod may go without a node, or be refused, before there is taken to be no room. A cluster autoscaler needs
/// about this long.
pub const SURGE_SECONDS: i64 = 120;

/// What the choice rests on.
pub struct Restarter<'a> {
    pub cluster: &'a Cluster<'a>,
    pub workloads: Workloads<'a>,
    template: Template,
    /// The spec asks for rollouts.
    pub rolls: bool,
    /// Nodes are drained one by one.
    has_sides: bool,
    pub backends: Backends<'a>,
    /// The backends of DNS and of webhooks, each with its Service.
    critical: OnceCell<HashMap<IpAddr, &'a str>>,
}

impl<'a> Restarter<'a> {
    pub fn new(cluster: &'a Cluster<'a>, spec: &MigrationSpec, template: Template, has_sides: bool) -> Self {
        let (workloads, rolls) = (Workloads::new(cluster.snapshot), spec.restart == RestartMode::Rollout);
        let backends = Backends::new(cluster.snapshot);
        Self { cluster, workloads, template, rolls, has_sides, backends, critical: OnceCell::new() }
    }

    /// The same for a move that has not begun.
    pub fn planning(cluster: &'a Cluster<'a>, spec: &NetworkConfigSpec, proposal: &Proposal) -> Self {
        let template = Template::new(spec, &Install::default());
        Self::new(cluster, &spec.migration, template, proposal.change.strategy.has_sides())
    }

    /// The rolling update that would restart a pod, or why it cannot help. `None` where none is asked for.
    pub fn rollout(&self, pod: &Pod) -> Option<Result<&'a Rolling, String>> {
        Some(self.offered(pod)?.and_then(|rolling| self.full_quota(pod, rolling).map_or(Ok(rolling), Err)))
    }

    /// Which quota has no room for another pod.
    pub fn full_quota(&self, pod: &Pod, rolling: &Rolling) -> Option<String> {
        self.cluster.snapshot.quotas.in_namespace(&pod.template.namespace).find_map(|(name, left)| {
            let short = (0..RESOURCES.len()).find(|at| rolling.demand[*at] > left[*at].max(0.0) + 1e-6)?;
            Some(format!("ResourceQuota {name} has no {} left, so it has no room to surge", RESOURCES[short][0]))
        })
    }

    /// The Service of DNS or of a webhook that a pod is behind.
    pub fn critical_service(&self, pod: &Pod) -> Option<&'a str> {
        let critical = self.critical.get_or_init(|| {
            let snapshot = self.cluster.snapshot;
            let services: HashSet<&str> =
                snapshot.webhooks().map(|(_, hook)| hook.service.as_str()).chain(snapshot.dns_services()).collect();
            let slices = snapshot.endpoints.values().filter(|slice| services.contains(slice.service.as_str()));
            slices.flat_map(|slice| slice.addresses.iter().map(|address| (*address, slice.service.as_str()))).collect()
        });
        pod.addresses.iter().find_map(|address| critical.get(address).copied())
    }

    /// [`Self::rollout`], whatever the quotas say.
    pub fn offered(&self, pod: &Pod) -> Option<Result<&'a Rolling, String>> {
        let (_, workload) = self.workloads.of(pod).filter(|it| self.rolls && it.1.object.kind == "Deployment")?;
        let (snapshot, key) = (self.cluster.snapshot, &*workload.object.key);
        let Some((controller, rolling)) =
            workload.controller(snapshot).and_then(|it| Some((it, it.rolling.as_deref()?)))
        else {
            return Some(Err("podnet cannot see the Deployment".into()));
        };
        let lasts = |since: Option<Time>| since.is_some_and(|since| elapsed(since, self.cluster.now, SURGE_SECONDS));
        let is_open = |node: &&Node, wanted: &Labels| {
            node.taints.iter().all(|it| it.effect == "PreferNoSchedule" || it.key.starts_with("podnet.dev/"))
                && wanted.iter().all(|(key, value)| node.labels.get(key) == Some(value))
        };
        let is_crowded = rolling.one_per_node.as_ref().is_some_and(|wanted| {
            snapshot.nodes.values().filter(|node| is_open(node, wanted)).nth(controller.replicas as usize).is_none()
        });
        let tight =
            self.workloads.budgets(pod).iter().find(|(_, it)| (1..controller.max_unavailable).contains(&it.most()));
        let why: String = match (rolling.bar, &controller.owner, tight) {
            _ if snapshot.memory.may(ROLL_OUT) == Some(false) => "podnet may not patch Deployments".into(),
            (Some(bar), ..) => bar.into(),
            (_, Some(Owner { kind, name }), _) => format!("{kind} {name} owns it, and might restart it again"),
            (.., Some((name, _))) => format!("its maxUnavailable is more than PodDisruptionBudget {name} allows"),
            _ if controller.max_unavailable >= controller.replicas => {
                "its maxUnavailable would take every pod down".into()
            }
            _ if controller.max_unavailable > 1 && self.critical_service(pod).is_some() => {
                "it serves DNS or a webhook, and its maxUnavailable is more than 1".into()
            }
            _ if lasts(workload.unplaced_since) || lasts(rolling.refused_since) => {
                "it has no room for the pods that it wants now, so it has no room to surge".into()
            }
            _ if lasts(rolling.short_since) => "too few of its pods become ready for an update to end".into(),
            _ if workload.has_hold => "one of its pods is held for its owner".into(),
            _ if self.has_sides && controller.replicas > 1 => {
                "its pods move with their nodes, one node at a time".into()
            }
            _ if controller.replicas > 1 && self.drops_calls(pod) && self.local_services(pod).is_empty() => {
                "its pods have no preStop hook that sleeps, and only an eviction takes them out of their Services first"
                    .into()
            }
            _ if is_crowded || self.has_sides && has_one_open_node(self.cluster, &self.template) => {
                "no node is free for another of its pods, so it has no room to surge".into()
            }
            _ if rolling.update == Update::Failed => "its last rolling update has not ended".into(),
            _ if let Some(why) = snapshot.memory.refusals.get(key) => format!("the API server refused it: {why}"),
            _ => return Some(Ok(rolling)),
        };
        Some(Err(why))
    }

    /// Whether `acceptedRisks` asks for the eviction of a pod that runs to completion, by its own name or its owner's.
    pub fn cuts_short(&self, (key, pod): KeyedPod, accepted_risks: &[String]) -> bool {
        Reason::RunningJob.is_accepted(&self.workloads.object(key, pod), accepted_risks)
            || Reason::RunningJob.is_accepted(&ObjectRef::pod(key), accepted_risks)
    }

    /// Whether a pod may exit while a Service still sends to it.
    fn drops_calls(&self, pod: &Pod) -> bool {
        pod.template.stops_at_once && !self.backends.services(pod).is_empty()
    }

    fn local_services(&self, pod: &Pod) -> Vec<&'a str> {
        self.backends.services(pod).into_iter().filter(|service| self.backends.is_local(service)).collect()
    }

    /// Whether podnet takes such a pod out of its Services before it evicts it, with the pods in `taken` going too.
    ///
    /// Where no ready pod is left for a call, kube-proxy sends it to one that is stopping, but not to one that was
    /// withdrawn. So each Service must have another.
    pub fn withdraws(&self, pod: &Pod, taken: &HashSet<Uid>) -> bool {
        self.drops_calls(pod)
            && self.backends.services(pod).iter().all(|service| self.backends.has_stand_in(pod, service, taken))
    }

    /// The Note about calls that only this pod can take, on its node.
    pub fn gap(&self, key: &str, pod: &Pod) -> Option<Finding> {
        let is_only = |service: &&str| !self.backends.has_stand_in(pod, service, &HashSet::new());
        let way = match self.local_services(pod).into_iter().find(is_only) {
            _ if pod.template.has_host_port => "its host port (hostPort)".into(),
            Some(service) => format!("Service {service}, whose traffic policy is Local,"),
            None => return None,
        };
        let message = format!(
            "calls to {way} on node {} fail from the exit of pod {key} until another is ready there, as after any \
             deletion: have callers or their load balancer try another node",
            pod.node
        );
        Some(Reason::Downtime.note(self.workloads.object(key, pod), message))
    }

    /// The findings about how a pod's workload is restarted.
    pub fn findings(&self, object: &ObjectRef, pod: &Pod) -> Vec<Finding> {
        let rollout = self.rollout(pod);
        let is_rolled = matches!(rollout, Some(Ok(_)));
        let mut findings = Vec::new();
        if let Some(Err(why)) = rollout
            && self.cluster.snapshot.memory.may(ROLL_OUT) != Some(false)
        {
            findings.push(Reason::NoRollout.note(object.clone(), format!("its pods are evicted, since {why}")));
        }
        let has_others = self.workloads.of(pod).is_some_and(|(_, it)| it.replicas > 1 && it.object.kind != "Job");
        let message = "if its server exits at once on SIGTERM, it loses the calls that Services still send to it: give its \
                       container `lifecycle: {preStop: {sleep: {seconds: 5}}}` before the migration";
        let has_gap = (is_rolled || has_others && !self.withdraws(pod, &HashSet::new())) && self.drops_calls(pod);
        if has_gap {
            findings.push(Reason::NoPreStop.note(object.clone(), message));
        }
        findings
    }

    /// The finding about the right to roll out, where that is asked for and not known to be granted.
    pub fn rights(&self) -> Option<Finding> {
        let fix = ROLL_OUT.fix();
        match self.cluster.snapshot.memory.may(ROLL_OUT) {
            _ if !self.rolls => None,
            Some(true) => None,
            Some(false) => Some(Reason::RolloutNotPermitted.risk(
                CONFIG,
                format!(
                    "podnet may not patch Deployments, so it would evict their pods despite restart: Rollout: {fix}"
                ),
            )),
            None => Some(Reason::Unknown.note(CONFIG, format!("unknown: whether podnet may patch Deployments: {fix}"))),
        }
    }
}
