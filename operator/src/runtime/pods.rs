//! Withdraws, evicts, deletes and looks for pods, and remembers each answer until the watch shows its effect.

use chrono::Utc;
use k8s_openapi::api::core::v1::{Event, Pod};
use k8s_openapi::api::policy::v1::Eviction;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{self as meta, DeleteOptions, ObjectMeta};
use kube::Api;
use kube::api::{DeleteParams, ListParams, Patch, PostParams, Preconditions};
use serde_json::{Value, json};

use crate::api::{Writer, by_podnet, describe, is_throttled, posted, status_code, stream};
use crate::decide::Absence;
use crate::model::{Answer, FailedMounts, Items, clip};

/// How a pod is taken away.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Removal {
    Evict,
    /// Asks whether it could be evicted.
    Rehearse,
    Delete,
    /// For probe pods, whose fixed name must be free again even if their node is down.
    DeleteAtOnce,
}

fn eviction(name: &str, uid: &str, dry_run: bool) -> Eviction {
    let options = DeleteOptions {
        dry_run: dry_run.then(|| vec!["All".into()]),
        preconditions: Some(meta::Preconditions { uid: Some(uid.into()), resource_version: None }),
        ..Default::default()
    };
    Eviction { metadata: ObjectMeta { name: Some(name.into()), ..Default::default() }, delete_options: Some(options) }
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
        Removal::Evict | Removal::Rehearse => {
            // Admission webhooks see only the request's own flag.
            let post = PostParams { dry_run: removal == Removal::Rehearse, ..posted() };
            let eviction = eviction(name, uid, post.dry_run);
            writer.send(pods.create_subresource::<_, Value>("eviction", name, &post, &eviction)).await.map(drop)
        }
    };
    let answer = match &result {
        Ok(()) if removal == Removal::Rehearse => return result,
        Ok(()) => Answer::Accepted,
        // The request was turned away unread, so it says nothing about the pod.
        Err(error) if is_throttled(error) => return result,
        Err(error) => match status_code(error) {
            Some(404) => Answer::Accepted,
            // 500 is the answer for a pod under two budgets.
            Some(..=500) => Answer::Refused(describe(error)),
            _ if removal == Removal::Rehearse => return result,
            _ => Answer::Unknown,
        },
    };
    tracing::info!(pod = key, ?answer, "{removal:?}");
    writer.cache.lock().memory.disrupted(key, uid, answer, Utc::now());
    writer.cache.touch();
    // A refused eviction is an answer, and has a retry of its own.
    result.or_else(|error| if removal == Removal::Evict && status_code(&error).is_some() { Ok(()) } else { Err(error) })
}

/// Takes a pod out of its Services, as the node controller does: by its Ready condition. If no eviction follows, kubelet
/// puts that back.
pub async fn withdraw(writer: &Writer<'_>, key: &str, uid: &str) -> kube::Result<()> {
    // No budget guards the condition, so an eviction that would be refused must not lead to it.
    match remove_pod(writer, key, uid, Removal::Rehearse).await {
        Err(error) if matches!(status_code(&error), Some(..=500)) && !is_throttled(&error) => return Ok(()),
        rehearsed => rehearsed?,
    }
    let (namespace, name) = key.split_once('/').unwrap_or_default();
    let condition = json!({
        "type": "Ready",
        "status": "False",
        "reason": "PodnetEviction",
        "message": "podnet is about to evict this pod",
        "lastTransitionTime": Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Secs, true),
    });
    let patch = Patch::Strategic(json!({"metadata": {"uid": uid}, "status": {"conditions": [condition]}}));
    let pods: Api<Pod> = Api::namespaced(writer.client.clone(), namespace);
    let answer = match writer.send(pods.patch_status(name, &by_podnet(), &patch)).await {
        Ok(pod) => {
            writer.cache.learn(pod);
            Answer::Accepted
        }
        Err(error) if is_throttled(&error) => return Err(error),
        Err(error) if matches!(status_code(&error), Some(..500)) => Answer::Refused(describe(&error)),
        Err(_) => Answer::Unknown,
    };
    tracing::info!(pod = key, ?answer, "Withdraw");
    writer.cache.lock().memory.withdrew(key, uid, answer, Utc::now());
    writer.cache.touch();
    Ok(())
}

/// Remembers a pod's `FailedMount` events. A read that fails finds none, and is repeated like any other.
pub async fn read_failed_mounts(writer: &Writer<'_>, key: &str, uid: &str) -> kube::Result<()> {
    let (namespace, _) = key.split_once('/').unwrap_or_default();
    let events: Api<Event> = Api::namespaced(writer.client.clone(), namespace);
    let params = ListParams::default().fields(&format!("involvedObject.uid={uid},reason=FailedMount")).limit(16);
    let listed = writer.send(events.list(&params)).await;
    let mut messages = Vec::new();
    for event in listed.iter().flatten() {
        messages.extend(event.message.as_deref().map(|message| clip(message, 600)));
    }
    let read = FailedMounts { uid: uid.into(), messages, read_at: Utc::now() };
    writer.cache.lock().memory.failed_mounts.insert(key.into(), read);
    writer.cache.touch();
    listed.map(drop)
}

/// Whether the API server itself has no such pod that may still run.
pub async fn is_absent(writer: &Writer<'_>, Absence { node, namespace, daemon_set }: &Absence) -> kube::Result<bool> {
    let running = format!("spec.nodeName={node},status.phase!=Failed,status.phase!=Succeeded");
    let (path, mut found) = (format!("/api/v1/namespaces/{namespace}/pods"), false);
    let mut each = |pod: Value| {
        let mut owners = pod["metadata"]["ownerReferences"].items();
        found |= owners.any(|owner| owner["kind"] == "DaemonSet" && owner["name"] == *daemon_set);
        Ok(())
    };
    stream(&writer.client, &path, ListParams::default().fields(&running), &mut each).await?;
    Ok(!found)
}
