//! What the policy engine asks of a rollout, also in the change from format 2's kube-router.

use podnet_crds::Addressing;

use super::Member;
use super::judge::is_outdated;
use crate::model::{State, Template, Workload, is_image_of, runs_kube_router, runs_policy_engine};
use crate::names;

/// An agent that begins to enforce policy cuts new pods off until its engine runs, so it waits for that one's pod.
pub fn is_awaited(state: &State, workloads: &[Workload], member: &Member) -> bool {
    let (Addressing::Agent, Some(engine), Some(report)) = (member.addressing(), member.addon, member.report) else {
        return false;
    };
    if runs_policy_engine(report) {
        return false;
    }
    let Some((_, pod)) = engine.pod else { return true };
    // Beside kube-router the pod turns ready only once the new agent has taken over.
    let is_running = pod.ready || runs_kube_router(report) && !pod.addresses.is_empty() && pod.waiting.is_none();
    is_outdated(state, workloads, pod) || !is_running
}

/// Whether a pause or a refused spec has kept kube-router as the engine. Its DaemonSet then stays as it is.
pub fn is_still_kube_router(workload: &Workload, template: &Template) -> bool {
    workload.name == names::POLICY && template.engine.as_ref().is_some_and(|image| is_image_of(image, "kube-router"))
}

/// kube-router needs the wider role that it has, for as long as it enforces on any node.
pub fn keep_role_of_kube_router(workload: &mut Workload, members: &[Member]) {
    if workload.name == names::POLICY && members.iter().any(|it| it.report.is_some_and(runs_kube_router)) {
        workload.manifests.retain(|manifest| manifest["kind"] != "ClusterRole");
    }
}
