//! Re-creates a Node with another `podCIDR`, which cannot be changed in place.

use std::time::Duration;

use ipnet::IpNet;
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use podnet_crds::cidr;
use serde_json::{Value, json};

use super::client::status_code;
use super::execute::Executor;
use crate::addon::flannel::replacement_node;
use crate::names::{MANAGER, NAMESPACE, SAVED_NODE_MAP};

/// How long to stay with a deleted Node, so that its replacement follows at once. A later pass carries on after that.
const LINGER_POLLS: u32 = 100;

impl Executor<'_> {
    async fn saved_node(&self, name: &str) -> kube::Result<Option<Value>> {
        let text =
            self.send(self.api::<ConfigMap>().get_opt(SAVED_NODE_MAP)).await?.and_then(|map| map.data?.remove("node"));
        Ok(text
            .and_then(|text| serde_json::from_str::<Value>(&text).ok())
            .filter(|saved| saved["metadata"]["name"] == name))
    }

    async fn save_node(&self, node: &Node, params: PatchParams) -> kube::Result<ConfigMap> {
        let mut saved = node.clone();
        saved.metadata.managed_fields = None;
        let metadata =
            json!({"name": SAVED_NODE_MAP, "namespace": NAMESPACE, "labels": {"app.kubernetes.io/part-of": "podnet"}});
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"node": json!(saved).to_string()}});
        self.send(self.api().patch(SAVED_NODE_MAP, &params.force(), &Patch::Apply(map))).await
    }

    /// Asks whether RBAC and admission would let the Node be saved and deleted, and its replacement created.
    pub(super) async fn rehearse_recreation(&self, name: &str, pod_cidrs: &[IpNet]) -> kube::Result<()> {
        let nodes = self.api::<Node>();
        let node = self.send(nodes.get(name)).await?;
        self.save_node(&node, PatchParams::apply(MANAGER).dry_run()).await?;
        let replacement = replacement_node(&json!(node), pod_cidrs);
        let replacement = serde_json::from_value(replacement).map_err(kube::Error::SerdeError)?;
        match self.send(nodes.create(&PostParams { dry_run: true, ..PostParams::default() }, &replacement)).await {
            // The name is checked last, so this answer means that nothing else objects.
            Err(error) if status_code(&error) != Some(409) => Err(error),
            _ => self.send(nodes.delete(name, &DeleteParams::orphan().dry_run())).await.map(drop),
        }
    }

    /// Saves the Node, deletes it and creates its replacement, starting from wherever an earlier try got to.
    ///
    /// The delete is conditional on the very version that was saved, so no change in between is lost. It orphans the
    /// Node's dependents: a CSINode that is collected does not come back.
    pub(super) async fn recreate_node(&self, name: &str, pod_cidrs: &[IpNet]) -> kube::Result<()> {
        let nodes = self.api::<Node>();
        let mut found = self.send(nodes.get_opt(name)).await?;
        if let Some(node) = found.as_ref().filter(|node| node.metadata.deletion_timestamp.is_none()) {
            if cidr::same(node.spec.as_ref().and_then(|spec| spec.pod_cidrs.as_deref()).unwrap_or_default(), pod_cidrs)
            {
                return Ok(());
            }
            if let Some(saved) =
                self.saved_node(name).await?.filter(|saved| saved["metadata"]["uid"] != json!(node.metadata.uid))
                && node.spec.as_ref().is_none_or(|spec| spec.pod_cidr.is_none())
            {
                // kubelet restarted and registered a bare Node in the gap.
                let mut patch = replacement_node(&saved, pod_cidrs);
                (patch["metadata"]["resourceVersion"], patch["status"]) =
                    (json!(node.metadata.resource_version), json!({}));
                return self
                    .send(nodes.patch(name, &PatchParams::default(), &Patch::Merge(patch)))
                    .await
                    .map(|it| self.cache.learn(it));
            }
            self.rehearse_recreation(name, pod_cidrs).await?;
            self.cache.learn(self.save_node(node, PatchParams::apply(MANAGER)).await?);
            let saved = node.metadata.clone();
            let unchanged = Preconditions { uid: saved.uid, resource_version: saved.resource_version };
            self.send(nodes.delete(name, &DeleteParams::orphan().preconditions(unchanged))).await?;
            tracing::info!(node = name, "deleted the Node, to create it with {}", cidr::join(pod_cidrs));
        }
        for _ in 0..LINGER_POLLS {
            if found.is_none() {
                // With nothing saved, someone else deleted the Node, and it is theirs to bring back.
                let Some(saved) = self.saved_node(name).await? else { break };
                let node =
                    serde_json::from_value(replacement_node(&saved, pod_cidrs)).map_err(kube::Error::SerdeError)?;
                return self.send(nodes.create(&PostParams::default(), &node)).await.map(|node| self.cache.learn(node));
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
            found = self.send(nodes.get_opt(name)).await?;
        }
        Ok(())
    }
}
