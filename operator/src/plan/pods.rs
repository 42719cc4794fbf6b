//! Findings about the pods that must restart.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;

use podnet_crds::NetworkConfigSpec;

use super::{Proposal, Restarter, comeback};
use crate::model::{Budget, Cluster, Finding, ObjectRef, Reason, share};

/// The fix for a budget that allows no eviction even with every pod healthy.
fn never_allows(budget: &Budget) -> Option<&'static str> {
    Some(match &budget.max_unavailable {
        _ if budget.most() > 0 => return None,
        Some(most) if share(most, budget.expected_pods.max(1), true) == 0 => "raise maxUnavailable to 1",
        _ if budget.expected_pods == 0 => {
            "it counts no pods, which happens without a scalable controller; give minAvailable as a number"
        }
        _ => "lower minAvailable, or add a replica",
    })
}

/// What is said of a pod that has the annotation `mark`.
pub fn held(mark: &str) -> String {
    format!(
        "its annotation {mark} leaves its restart to its owner: once the migration waits for it, delete it or remove that"
    )
}

/// What is said of a pod that runs to completion. `object` is its owner, or else the pod.
pub fn left_to_finish(object: &ObjectRef) -> String {
    format!(
        "it runs to completion, and the migration waits for its end however long that takes. To have it evicted \
         instead, which may fail it for good, add RunningJob:{object} to acceptedRisks"
    )
}

/// What evicting the pods would cost, and what would prevent it. Replicas are reported once, as their workload.
pub fn disruption(cluster: &Cluster, spec: &NetworkConfigSpec, proposal: &Proposal) -> Vec<Finding> {
    let restarter = Restarter::planning(cluster, spec, proposal);
    let workloads = &restarter.workloads;
    let mut findings: BTreeMap<(String, ObjectRef), Finding> = BTreeMap::new();
    let mut add = |finding: Finding| drop(findings.insert((finding.code.to_string(), finding.object.clone()), finding));
    let (mut seen, has_local_services) = (HashSet::new(), cluster.snapshot.services.unordered().any(|it| it.is_local));
    restarter.rights().into_iter().for_each(&mut add);
    for (key, pod) in proposal.pods.iter().filter(|(_, pod)| pod.deletion.is_none()) {
        if let Some(mark) = pod.template.hold {
            add(Reason::ManualRestart.note(ObjectRef::pod(key), held(mark)));
            continue;
        }
        if pod.template.mirror {
            let fix = "a static pod cannot be evicted: in Moving, take its manifest off the node and put it back";
            add(Reason::StaticPod.risk(ObjectRef::pod(key), format!("{fix} (node {})", pod.node)));
            continue;
        }
        let is_pinned = || workloads.budgets(pod).iter().any(|(_, budget)| budget.pins());
        if pod.template.runs_to_completion && !is_pinned() {
            let object = workloads.object(key, pod);
            let accepted = spec.migration.accepted_risks();
            if !restarter.cuts_short((key, pod), accepted) {
                add(Reason::RunningJob.note(object.clone(), left_to_finish(&object)));
                continue;
            }
            let object = if Reason::RunningJob.is_accepted(&object, accepted) { object } else { ObjectRef::pod(key) };
            add(Reason::RunningJob.risk(object, "it is evicted before its end, which may fail it for good"));
        }
        comeback::of_place(&restarter, key, pod).into_iter().for_each(&mut add);
        if has_local_services || pod.template.has_host_port {
            restarter.gap(key, pod).into_iter().for_each(&mut add);
        }
        if workloads.of(pod).is_some() && !seen.insert(std::sync::Arc::as_ptr(&pod.template)) {
            continue;
        }
        let object = workloads.object(key, pod);
        restarter.findings(&object, pod).into_iter().for_each(&mut add);
        comeback::of_template(&restarter, key, pod).into_iter().for_each(&mut add);
        if restarter.rollout(pod).is_none_or(|it| it.is_err()) {
            comeback::single_replica(&restarter, key, pod).into_iter().for_each(&mut add);
        }
        if let budgets @ [(first, _), (second, _), ..] = workloads.budgets(pod) {
            let fix = match Vec::from_iter(budgets.iter().filter(|(_, budget)| budget.operator.is_none()))[..] {
                [] => "have their operators keep only one".into(),
                [(own, _)] => format!("narrow or delete {own}, which no operator keeps"),
                _ => "narrow or delete one".into(),
            };
            let message = format!("the budgets {first} and {second} both select it, so no eviction can succeed: {fix}");
            add(Reason::DisruptionBudget.risk(object.clone(), message));
        }
        for (name, budget) in workloads.budgets(pod) {
            if let Some(fix) = never_allows(budget) {
                let message = match &budget.operator {
                    None => format!("it can never allow {object} to be evicted: {fix}"),
                    Some(operator) => format!(
                        "{operator} holds pod {key} with it, and undoes any change to it. Accept this, and podnet asks to \
                         evict the pod, and cordons node {}, until that operator has let the pod go",
                        pod.node
                    ),
                };
                add(Reason::DisruptionBudget.risk(ObjectRef::new("PodDisruptionBudget", *name), message));
            }
        }
    }
    findings.into_values().collect()
}

/// Webhooks that refuse requests when they are down, and whose every backend must restart.
pub fn webhooks(cluster: &Cluster, proposal: &Proposal) -> Vec<Finding> {
    let closed = cluster.snapshot.webhooks().filter(|(_, hook)| hook.fails_closed);
    let risks = closed.filter_map(|(object, hook)| {
        let slices = cluster.snapshot.endpoints.in_namespace(hook.service.split('/').next()?);
        let slices = slices.filter(|(_, slice)| slice.service == hook.service);
        let backends: HashSet<&IpAddr> = slices.flat_map(|(_, slice)| &slice.addresses).collect();
        let moving = |address: &&IpAddr| {
            proposal.change.moves(**address) || proposal.pods.iter().any(|(_, pod)| pod.addresses.contains(address))
        };
        let message = format!(
            "{} fails closed, and every pod behind Service {} must restart; while none answers, the API server refuses \
             what it matches, perhaps their own replacements: set failurePolicy to Ignore for the migration, or make \
             sure of two replicas before accepting this",
            hook.name, hook.service
        );
        (!backends.is_empty() && backends.iter().all(moving)).then(|| Reason::BlockingWebhook.risk(object, message))
    });
    risks.collect()
}
