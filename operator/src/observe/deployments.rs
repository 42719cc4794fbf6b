//! Deployments, and the namespaces and quotas that bear on their restart.

use k8s_openapi::api::core::v1::{Namespace, ResourceQuota};

use super::controllers::{number, refusal};
use crate::api::{Raw, controller, foreign, quantity, source};
use crate::prelude::*;

foreign!(Deployment = "apps", "Deployment", "deployments"; |it| &mut it.deployments => Controller = deployment);
source!(Namespace => namespaces: Labels = |it| it.metadata.labels.unwrap_or_default());
source!(ResourceQuota => quotas: Quantities = room);

/// A quota with scopes may not apply to a pod, and counts as none.
fn room(quota: ResourceQuota) -> Quantities {
    let is_scoped = quota.spec.is_some_and(|spec| spec.scopes.is_some() || spec.scope_selector.is_some());
    let status = json!(quota.status.filter(|_| !is_scoped));
    let left = |name: &str| Some(amount(&status["hard"][name])? - amount(&status["used"][name]).unwrap_or(0.0));
    RESOURCES.map(|names| names.into_iter().filter_map(left).fold(f64::MAX, f64::min))
}

fn amount(value: &Value) -> Option<f64> {
    quantity(value.as_str()?)
}

fn demand(pod: &Value) -> Quantities {
    RESOURCES.map(|[name, _]| {
        let Some((kind, resource)) = name.split_once('.') else { return 1.0 };
        let asked =
            |it: &Value| amount(&it["resources"][kind][resource]).or(amount(&it["resources"]["limits"][resource]));
        pod["containers"].items().filter_map(asked).sum()
    })
}

fn is_one_per_node(template: &Value) -> bool {
    let (pod, labels) = (&template["spec"], serde_json::from_value(template["metadata"]["labels"].clone()));
    let shuns_itself = |term: &Value| {
        let selector = crate::api::selector(serde_json::from_value(term["labelSelector"].clone()).ok());
        labels.as_ref().is_ok_and(|labels| selector.matches(labels))
    };
    pod["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"].items().any(shuns_itself)
        || pod["containers"].items().flat_map(|it| it["ports"].items()).any(|port| port["hostPort"].as_u64() > Some(0))
}

fn deployment(Raw { metadata, spec, status, .. }: Raw) -> Controller {
    let (replicas, strategy, template) = (number(&spec["replicas"]).unwrap_or(1), &spec["strategy"], &spec["template"]);
    let limit = |field: &str, rounds_up: bool| {
        let given = serde_json::from_value(strategy["rollingUpdate"][field].clone());
        share(&given.unwrap_or(Amount::Percent("25%".into())), replicas, rounds_up)
    };
    let (recreates, pod) = (strategy["type"] == "Recreate", &template["spec"]);
    let has_claim = pod["volumes"].items().any(|it| it["persistentVolumeClaim"].is_object());
    let bars = [
        (recreates, "its strategy is Recreate"),
        (spec["paused"] == true, "it is paused"),
        (limit("maxSurge", true) == 0, "its maxSurge is 0, so it has no room to surge"),
        (has_claim, "a second pod may not be able to share its persistent volume"),
    ];
    let condition = |kind: &str| status["conditions"].items().find(|it| it["type"] == kind).unwrap_or(&Value::Null);
    let updated = number(&status["updatedReplicas"]);
    let update = match () {
        _ if status["observedGeneration"].as_i64() < metadata.generation => Update::UnderWay,
        _ if updated >= number(&status["replicas"]) => Update::Done,
        _ if condition("Progressing")["reason"] == "ProgressDeadlineExceeded" => Update::Failed,
        _ => Update::UnderWay,
    };
    let since = |kind: &str, holds: &str| {
        Some(condition(kind)).filter(|it| it["status"] == holds)?["lastTransitionTime"].as_str()?.parse().ok()
    };
    let rolling = Rolling {
        bar: bars.into_iter().find_map(|(holds, why)| holds.then_some(why)),
        one_per_node: is_one_per_node(template)
            .then(|| serde_json::from_value(pod["nodeSelector"].clone()).unwrap_or_default()),
        demand: demand(pod),
        restarted_for: template["metadata"]["annotations"][names::RESTART_ANNOTATION]
            .as_str()
            .unwrap_or_default()
            .into(),
        update,
        refused_since: since("ReplicaFailure", "True"),
        short_since: since("Available", "False"),
    };
    Controller {
        replicas,
        owner: controller(&metadata),
        recreates,
        max_unavailable: if recreates { 0 } else { limit("maxUnavailable", false) },
        min_ready_seconds: number(&spec["minReadySeconds"]).unwrap_or(0),
        refusal: refusal(&status),
        next_pod: NextPod::Same,
        rolling: Some(Box::new(rolling)),
    }
}
