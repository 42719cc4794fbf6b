//! ReplicaSets, StatefulSets, DaemonSets and ReplicationControllers, as the controllers of pods that restart.

use k8s_openapi::api::apps::v1::{ReplicaSet, StatefulSet};
use k8s_openapi::api::core::v1::{PodTemplateSpec, ReplicationController};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

use super::restarts;
use crate::api::{Raw, annotation, controller, count, foreign, source};
use crate::model::{Controller, Items, NextPod, clip, share};

source!(ReplicaSet => replica_sets: Controller = replica_set);
source!(ReplicationController => replication_controllers: Controller = replication_controller);
source!(StatefulSet => stateful_sets: Controller = stateful_set);
foreign!(DaemonController = "apps", "DaemonSet", "daemonsets"; |it| &mut it.daemon_controllers => Controller = daemon_set);

/// The message of the condition by which a controller says that its pods are refused.
pub fn refusal(status: &Value) -> Option<String> {
    let failure = status["conditions"].items().find(|it| it["type"] == "ReplicaFailure" && it["status"] == "True")?;
    Some(clip(failure["message"].as_str().unwrap_or_default(), 250))
}

/// A count in an object that is read as plain JSON.
pub fn number(value: &Value) -> Option<u32> {
    value.as_u64()?.try_into().ok()
}

fn replicated(meta: &ObjectMeta, replicas: Option<i32>, min_ready_seconds: Option<i32>) -> Controller {
    Controller {
        replicas: replicas.map_or(1, count),
        owner: controller(meta),
        min_ready_seconds: min_ready_seconds.map_or(0, count),
        ..Controller::default()
    }
}

/// Only an edit can have changed a template, and a Deployment makes a new ReplicaSet instead.
fn edited_template(meta: &ObjectMeta, template: Option<PodTemplateSpec>) -> NextPod {
    match template.and_then(|template| template.spec) {
        Some(pod) if meta.generation > Some(1) && controller(meta).is_none() => {
            NextPod::Settings(restarts::settings(&pod))
        }
        _ => NextPod::Same,
    }
}

fn replica_set(set: ReplicaSet) -> Controller {
    let (meta, spec) = (set.metadata, set.spec.unwrap_or_default());
    Controller {
        refusal: refusal(&json!(set.status)),
        next_pod: edited_template(&meta, spec.template),
        ..replicated(&meta, spec.replicas, spec.min_ready_seconds)
    }
}

fn replication_controller(object: ReplicationController) -> Controller {
    let (meta, spec) = (object.metadata, object.spec.unwrap_or_default());
    Controller {
        refusal: refusal(&json!(object.status)),
        next_pod: edited_template(&meta, spec.template),
        ..replicated(&meta, spec.replicas, spec.min_ready_seconds)
    }
}

fn stateful_set(set: StatefulSet) -> Controller {
    let (spec, status) = (set.spec.unwrap_or_default(), set.status.unwrap_or_default());
    let first = spec.ordinals.and_then(|it| it.start).map_or(0, count);
    let partition = spec.update_strategy.and_then(|it| it.rolling_update?.partition).map_or(0, count);
    let next_pod = match (status.current_revision, status.update_revision) {
        (current, Some(update)) => {
            let current = current.unwrap_or_else(|| update.clone());
            NextPod::Revisions { current, update, partition: first.saturating_add(partition) }
        }
        (_, None) => NextPod::Same,
    };
    Controller { next_pod, ..replicated(&set.metadata, spec.replicas, spec.min_ready_seconds) }
}

fn daemon_set(Raw { metadata, spec, status, .. }: Raw) -> Controller {
    let pods = |field: &str| number(&status[field]).unwrap_or(0);
    let (replicas, strategy) = (pods("desiredNumberScheduled"), &spec["updateStrategy"]);
    let max_unavailable = match serde_json::from_value(strategy["rollingUpdate"]["maxUnavailable"].clone()) {
        Ok(amount) if strategy["type"] != "OnDelete" => share(&amount, replicas, true),
        _ => 0,
    };
    // A template that was changed back has a new generation, and its pods are up to date.
    let next_pod = match annotation(&metadata, "deprecated.daemonset.template.generation") {
        Some(generation) if pods("updatedNumberScheduled") < pods("currentNumberScheduled") => {
            NextPod::Generation(generation.into())
        }
        _ => NextPod::Same,
    };
    Controller {
        replicas,
        owner: controller(&metadata),
        max_unavailable,
        min_ready_seconds: number(&spec["minReadySeconds"]).unwrap_or(0),
        next_pod,
        ..Controller::default()
    }
}
