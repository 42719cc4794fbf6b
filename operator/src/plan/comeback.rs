//! Why a pod would not come back as it was. The plan lists these Risks, and the migration asks again before it evicts.

use super::Restarter;
use crate::manifests::can_land_on;
use crate::model::{Finding, Node, Owner, Pod, Reason, SingleReplicaCause, Snapshot, some_of};

/// Every such Risk of a pod, apart from the downtime of a workload's only pod.
pub fn comeback_risks(restarter: &Restarter, key: &str, pod: &Pod) -> Vec<Finding> {
    [of_template(restarter, key, pod), of_place(restarter, key, pod)].concat()
}

/// Those that all pods of one template have in common.
pub fn of_template(restarter: &Restarter, key: &str, pod: &Pod) -> Vec<Finding> {
    let (mut risks, object) = (Vec::new(), || restarter.workloads.object(key, pod));
    if restarter.workloads.of(pod).is_none() && !pod.template.runs_to_completion {
        let message = "no controller will re-create this pod once it is evicted: run it from a controller, or be ready to \
                       create it again";
        risks.push(Reason::BarePod.risk(object(), message));
    }
    if !pod.template.local_data.is_empty() {
        let message = format!(
            "its emptyDir data in {} is lost when it restarts: copy out what must be kept, or name scratch volumes in \
             the pods' annotation cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes",
            some_of(&pod.template.local_data)
        );
        risks.push(Reason::LocalStorage.risk(object(), message));
    }
    risks
}

/// Those that depend on the pod's name or node.
pub fn of_place(restarter: &Restarter, key: &str, pod: &Pod) -> Vec<Finding> {
    let (snapshot, mut risks) = (restarter.cluster.snapshot, Vec::new());
    let Some((_, workload)) = restarter.workloads.of(pod) else { return risks };
    if workload.controller(snapshot).is_some_and(|controller| controller.next_pod.differs_from(key, &pod.template)) {
        let message = format!(
            "its template has changed since pod {key} started, and a restart would bring that change in: finish that \
             update first, or put the template back"
        );
        risks.push(Reason::StagedTemplate.risk(workload.object.clone(), message));
    }
    if let Some(why) = no_node(snapshot, pod) {
        let message = format!(
            "pod {key} may not come back, since node {} is cordoned, or has a taint or labels that it does not allow, \
             and {why}: open that node to it again",
            pod.node
        );
        risks.push(Reason::Unschedulable.risk(workload.object.clone(), message));
    }
    risks
}

/// Why a pod that could not return to its own node has no other.
fn no_node(snapshot: &Snapshot, pod: &Pod) -> Option<&'static str> {
    let takes_it = |node: &Node| can_land_on(&pod.template.placement, node);
    if takes_it(snapshot.nodes.get(&pod.node)?) {
        return None;
    }
    if pod.template.is_daemon() {
        return Some("its DaemonSet would start none there");
    }
    if pod.template.single_replica_cause == Some(SingleReplicaCause::Volume) {
        return Some("its persistent volume may be on that node");
    }
    if snapshot.nodes.unordered().any(takes_it) { None } else { Some("no other node would take it") }
}

/// Whether anything says that the other pods of its owner stand in for this one.
fn is_replica(restarter: &Restarter, pod: &Pod) -> bool {
    let owner = pod.template.owner.as_ref();
    owner.is_some_and(|owner| restarter.cluster.snapshot.controllers(&owner.kind).is_some())
        || restarter.workloads.budgets(pod).iter().any(|(_, budget)| budget.expected_pods > 1 || budget.pins())
}

/// Whether something that others rely on is down while this pod restarts.
pub fn is_alone(restarter: &Restarter, pod: &Pod) -> bool {
    match restarter.workloads.of(pod) {
        None => false,
        Some(_) if pod.template.runs_to_completion => false,
        Some((_, workload)) if workload.object.kind == "DaemonSet" => {
            workload.replicas == 1 && (pod.template.has_host_port || !restarter.backends.services(pod).is_empty())
        }
        Some((_, workload)) => workload.replicas == 1 || !is_replica(restarter, pod),
    }
}

/// What to do about a pod that [`is_alone`]. A second replica does not suit them all.
pub fn single_replica(restarter: &Restarter, key: &str, pod: &Pod) -> Option<Finding> {
    let (_, workload) = restarter.workloads.of(pod)?;
    if !is_alone(restarter, pod) {
        return None;
    }
    let (object, controller) = (workload.object.clone(), workload.controller(restarter.cluster.snapshot));
    if workload.replicas > 1 {
        let message = format!(
            "nothing says that its pods, such as {key}, stand in for each other, so each may be a service that is down \
             while it restarts: give replicas a PodDisruptionBudget, or migrate when they may be down, and accept this"
        );
        return Some(Reason::SingleReplica.risk(object, message));
    }
    let is_replicated = matches!(&*object.kind, "Deployment" | "ReplicaSet" | "ReplicationController");
    let why = match (pod.template.single_replica_cause, controller.and_then(|it| it.owner.as_ref())) {
        (Some(SingleReplicaCause::Controller), _) => {
            let message =
                "its only pod restarts. It is built to run alone and carries no traffic, so its work only pauses";
            return Some(Reason::SingleReplica.note(object, message));
        }
        (_, Some(Owner { kind, name })) => format!("Its replicas are set by {kind} {name}"),
        (Some(SingleReplicaCause::Volume), _) => "A second pod would not have the data of its volume".into(),
        _ if controller.is_some_and(|it| it.recreates) => "Its strategy, Recreate, says that it must run alone".into(),
        _ if !is_replicated => "A second pod helps only if the application replicates".into(),
        _ => {
            let message = "it is down while its only pod restarts: scale it to 2 or more";
            return Some(Reason::SingleReplica.risk(object, message));
        }
    };
    let message =
        format!("it is down while its only pod restarts. {why}: migrate when it may be down, and accept this");
    Some(Reason::SingleReplica.risk(object, message))
}
