//! Re-creates a Node with another `podCIDR`, which cannot be changed in place.

use std::time::Duration;

use ipnet::IpNet;
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use podnet_crds::cidr;
use serde_json::{Value, json};

use crate::api::{Writer, status_code};
use crate::names::{MANAGER, NAMESPACE, SAVED_NODE_MAP};

/// How long to stay with a deleted Node, so that its replacement follows at once. A later pass carries on after that.
const LINGER_POLLS: u32 = 100;

/// Re-creates a Node. Keeps any objection for the status.
pub async fn recreate(writer: &Writer<'_>, name: &str, pod_cidrs: &[IpNet]) -> kube::Result<()> {
    let outcome = replace(writer, name, pod_cidrs).await.map(|node| {
        if let Some(node) = node {
            writer.cache.learn(node);
            writer.cache.lock().memory.node_in_doubt = false;
            writer.cache.touch();
        }
    });
    writer.note_refusal(SAVED_NODE_MAP, outcome)
}

/// The same as a dry run.
pub async fn rehearse(writer: &Writer<'_>, name: &str, pod_cidrs: &[IpNet]) -> kube::Result<()> {
    writer.note_refusal(SAVED_NODE_MAP, try_out(writer, name, pod_cidrs).await)?;
    writer.cache.lock().memory.rehearsed = Some(name.into());
    writer.cache.touch();
    Ok(())
}

async fn saved_node(writer: &Writer<'_>, name: &str) -> kube::Result<Option<Value>> {
    let text =
        writer.send(writer.api::<ConfigMap>().get_opt(SAVED_NODE_MAP)).await?.and_then(|map| map.data?.remove("node"));
    let saved = text.and_then(|text| serde_json::from_str::<Value>(&text).ok());
    Ok(saved.filter(|saved| saved["metadata"]["name"] == name))
}

async fn save_node(writer: &Writer<'_>, node: &Node, params: PatchParams) -> kube::Result<ConfigMap> {
    let mut saved = node.clone();
    saved.metadata.managed_fields = None;
    let metadata =
        json!({"name": SAVED_NODE_MAP, "namespace": NAMESPACE, "labels": {"app.kubernetes.io/part-of": "podnet"}});
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"node": json!(saved).to_string()}});
    writer.send(writer.api().patch(SAVED_NODE_MAP, &params.force(), &Patch::Apply(map))).await
}

/// Asks whether RBAC and admission would let the Node be saved and deleted, and its replacement created.
async fn try_out(writer: &Writer<'_>, name: &str, pod_cidrs: &[IpNet]) -> kube::Result<()> {
    let nodes = writer.api::<Node>();
    let node = writer.send(nodes.get(name)).await?;
    save_node(writer, &node, PatchParams::apply(MANAGER).dry_run()).await?;
    let replacement = replacement_node(&json!(node), pod_cidrs);
    let replacement = serde_json::from_value(replacement).map_err(kube::Error::SerdeError)?;
    match writer.send(nodes.create(&PostParams { dry_run: true, ..PostParams::default() }, &replacement)).await {
        // The name is checked last, so this answer means that nothing else objects.
        Err(error) if status_code(&error) != Some(409) => Err(error),
        _ => writer.send(nodes.delete(name, &DeleteParams::orphan().dry_run())).await.map(drop),
    }
}

/// Saves the Node, deletes it and creates its replacement, starting from wherever an earlier try got to. Returns the
/// Node once it has its `podCIDRs`.
///
/// The delete is conditional on the very version that was saved, so no change in between is lost. It orphans the
/// Node's dependents: a CSINode that is collected does not come back.
async fn replace(writer: &Writer<'_>, name: &str, pod_cidrs: &[IpNet]) -> kube::Result<Option<Node>> {
    let nodes = writer.api::<Node>();
    let mut found = writer.send(nodes.get_opt(name)).await?;
    if let Some(node) = found.as_ref().filter(|node| node.metadata.deletion_timestamp.is_none()) {
        if cidr::same(node.spec.as_ref().and_then(|spec| spec.pod_cidrs.as_deref()).unwrap_or_default(), pod_cidrs) {
            return Ok(found);
        }
        if let Some(saved) =
            saved_node(writer, name).await?.filter(|saved| saved["metadata"]["uid"] != json!(node.metadata.uid))
            && node.spec.as_ref().is_none_or(|spec| spec.pod_cidr.is_none())
        {
            // kubelet restarted and registered a bare Node in the gap.
            let mut patch = replacement_node(&saved, pod_cidrs);
            (patch["metadata"]["resourceVersion"], patch["status"]) =
                (json!(node.metadata.resource_version), json!({}));
            return writer.send(nodes.patch(name, &PatchParams::default(), &Patch::Merge(patch))).await.map(Some);
        }
        try_out(writer, name, pod_cidrs).await?;
        writer.cache.learn(save_node(writer, node, PatchParams::apply(MANAGER)).await?);
        writer.cache.lock().memory.node_in_doubt = true;
        let saved = node.metadata.clone();
        let unchanged = Preconditions { uid: saved.uid, resource_version: saved.resource_version };
        writer.send(nodes.delete(name, &DeleteParams::orphan().preconditions(unchanged))).await?;
        tracing::info!(node = name, "deleted the Node, to create it with {}", cidr::join(pod_cidrs));
    }
    for _ in 0..LINGER_POLLS {
        if found.is_none() {
            // With nothing saved, someone else deleted the Node, and it is theirs to bring back.
            let Some(saved) = saved_node(writer, name).await? else { break };
            let node = serde_json::from_value(replacement_node(&saved, pod_cidrs)).map_err(kube::Error::SerdeError)?;
            return writer.send(nodes.create(&PostParams::default(), &node)).await.map(Some);
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
        found = writer.send(nodes.get_opt(name)).await?;
    }
    Ok(None)
}

/// The Node that takes the place of `saved`: the same in all but its `podCIDRs` and what Flannel wrote on it.
pub fn replacement_node(saved: &Value, pod_cidrs: &[IpNet]) -> Value {
    let written =
        ["backend-data", "backend-v6-data", "backend-type", "kube-subnet-manager", "public-ip", "public-ipv6"];
    let mut annotations = saved["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
    annotations
        .retain(|key, _| key.strip_prefix("flannel.alpha.coreos.com/").is_none_or(|name| !written.contains(&name)));
    let mut spec = saved["spec"].as_object().cloned().unwrap_or_default();
    spec.extend([("podCIDR".into(), json!(pod_cidrs.first())), ("podCIDRs".into(), json!(pod_cidrs))]);
    let metadata = &saved["metadata"];
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": metadata["name"],
            "labels": metadata["labels"],
            "annotations": annotations,
            "ownerReferences": metadata["ownerReferences"],
        },
        "spec": spec,
        "status": saved["status"],
    })
}
