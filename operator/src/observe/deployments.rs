//! Deployments, and the namespaces and quotas that bear on their restart.

use k8s_openapi::api::core::v1::{Namespace, ResourceQuota};
use podnet_crds::Amount;
use serde_json::{Value, json};

use super::controllers::{number, refusal};
use crate::api::{Raw, controller, foreign, quantity, source};
use crate::model::{Controller, Items, Labels, NextPod, Quantities, RESOURCES, Rolling, Time, Update, share};
use crate::names;

foreign!(Deployment = "apps", "Deployment", "deployments"; |it| &mut it.deployments => Controller = deployment);
source!(Namespace => namespaces: Labels = |it| it.metadata.labels.unwrap_or_default());
source!(ResourceQuota => quotas: Quantities = room);

/// A quota with scopes may not apply to a pod, and counts as none.
fn room(quota: ResourceQuota) -> Quantities {
    let is_scoped = quota.spec.is_some_and(|spec| spec.scopes.is_some() || spec.scope_selector.is_some());
    let status = if is_scoped { Value::Null } else { json!(quota.status) };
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

fn condition<'a>(status: &'a Value, kind: &str) -> &'a Value {
    status["conditions"].items().find(|it| it["type"] == kind).unwrap_or(&Value::Null)
}

/// Since when a condition has had the status `holds`, if it has it now.
fn since(status: &Value, kind: &str, holds: &str) -> Option<Time> {
    let condition = condition(status, kind);
    if condition["status"] != holds {
        return None;
    }
    condition["lastTransitionTime"].as_str()?.parse().ok()
}

fn update(status: &Value, generation: Option<i64>) -> Update {
    if status["observedGeneration"].as_i64() < generation {
        Update::UnderWay
    } else if number(&status["updatedReplicas"]) >= number(&status["replicas"]) {
        Update::Done
    } else if condition(status, "Progressing")["reason"] == "ProgressDeadlineExceeded" {
        Update::Failed
    } else {
        Update::UnderWay
    }
}

fn deployment(Raw { metadata, spec, status, .. }: Raw) -> Controller {
    let (replicas, strategy, template) = (number(&spec["replicas"]).unwrap_or(1), &spec["strategy"], &spec["template"]);
    let limit = |field: &str, rounds_up: bool| {
        let given = serde_json::from_value(strategy["rollingUpdate"][field].clone());
        share(&given.unwrap_or(Amount::Percent("25%".into())), replicas, rounds_up)
    };
    let (recreates, pod) = (strategy["type"] == "Recreate", &template["spec"]);
    let has_claim = pod["volumes"].items().any(|it| it["persistentVolumeClaim"].is_object());
    let bar = if recreates {
        Some("its strategy is Recreate")
    } else if spec["paused"] == true {
        Some("it is paused")
    } else if limit("maxSurge", true) == 0 {
        Some("its maxSurge is 0, so it has no room to surge")
    } else if has_claim {
        Some("a second pod may not be able to share its persistent volume")
    } else {
        None
    };
    let rolling = Rolling {
        bar,
        one_per_node: is_one_per_node(template)
            .then(|| serde_json::from_value(pod["nodeSelector"].clone()).unwrap_or_default()),
        demand: demand(pod),
        restarted_for: template["metadata"]["annotations"][names::RESTART_ANNOTATION]
            .as_str()
            .unwrap_or_default()
            .into(),
        update: update(&status, metadata.generation),
        refused_since: since(&status, "ReplicaFailure", "True"),
        short_since: since(&status, "Available", "False"),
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
