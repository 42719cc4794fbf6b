//! Evicts and deletes pods, and remembers each answer until the watch shows its effect.

use chrono::Utc;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{DeleteParams, Preconditions};

use crate::api::{Writer, describe, is_throttled, posted, status_code};
use crate::prelude::*;

/// How a pod is taken away.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Removal {
    Evict,
    Delete,
    /// For probe pods, whose fixed name must be free again even if their node is down.
    DeleteAtOnce,
}

/// Takes away the pod with this UID, and no successor of the same name.
pub async fn remove_pod(writer: &Writer<'_>, key: &str, uid: &str, removal: Removal) -> kube::Result<()> {
    let (namespace, name) = key.split_once('/').unwrap_or_default();
    let pods: Api<Pod> = Api::namespaced(writer.client.clone(), namespace);
    let params = DeleteParams::default().preconditions(Preconditions { uid: Some(uid.into()), resource_version: None });
    let result = match removal {
        // An adopted addon's pod may ignore SIGTERM, and would take its whole grace period.
        Removal::Delete => writer.send(pods.delete(name, &params.grace_period(2))).await.map(drop),
        Removal::DeleteAtOnce => writer.send(pods.delete(name, &params.grace_period(0))).await.map(drop),
        Removal::Evict => {
            let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}, "deleteOptions": params});
            writer.send(pods.create_subresource::<Value, Value>("eviction", name, &posted(), &eviction)).await.map(drop)
        }
    };
    let answer = match &result {
        Ok(()) => Answer::Accepted,
        // The request was turned away unread, so it says nothing about the pod.
        Err(error) if is_throttled(error) => return result,
        Err(error) => match status_code(error) {
            Some(404) => Answer::Accepted,
            // 500 is the answer for a pod under two budgets.
            Some(..=500) => Answer::Refused(describe(error)),
            _ => Answer::Unknown,
        },
    };
    tracing::info!(pod = key, ?answer, "{removal:?}");
    writer.cache.lock().memory.disrupted(key, uid, answer, Utc::now());
    writer.cache.touch();
    // A refused eviction is an answer, and has a retry of its own.
    result.or_else(|error| if removal == Removal::Evict && status_code(&error).is_some() { Ok(()) } else { Err(error) })
}
