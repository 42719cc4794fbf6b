//! The request behind each [`Action`].

use std::sync::PoisonError;

use chrono::Utc;
use futures::FutureExt;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};
use kube::Api;
use kube::api::{DeleteParams, Patch, Preconditions};
use serde_json::json;

use super::client::{
    annotate, delete_manifest, describe, json_patch, proxy_config_patch, proxy_restart_patch, remove_taint, status_code,
};
use super::execute::{Executor, by_podnet, posted, unless_changed};
use super::pods::Removal;
use crate::addon::{flannel, probe};
use crate::decide::Action;
use crate::model::objects::subnets_to_text;
use crate::names::{self, NAMESPACE};
use crate::observe::GuardedNodeNetwork;

impl Executor<'_> {
    /// Carries out one action.
    pub(super) async fn act(&self, action: &Action) -> kube::Result<()> {
        match action {
            Action::PutSubnets { node, version, subnets } => {
                let annotations = json!({names::SUBNETS_ANNOTATION: subnets_to_text(subnets)});
                let object = json!({"metadata": {"annotations": annotations}, "spec": {"subnets": subnets}});
                self.put::<GuardedNodeNetwork>(node, *version, object).await
            }
            Action::DeleteNodeNetwork { node, version } => {
                self.send(self.api::<GuardedNodeNetwork>().delete(node, &unless_changed(*version))).await.map(drop)
            }
            Action::Publish { part, version } => {
                self.put_map(&part.name(), *version, part.encode(), json!({names::PEERS_LABEL: "true"})).await
            }
            Action::MirrorSubnets { node, uid, subnets } => {
                let text = Some(subnets_to_text(subnets)).filter(|text| !text.is_empty());
                let patch = json!({"metadata": {"uid": uid, "annotations": {names::SUBNETS_ANNOTATION: text}}});
                self.patch::<Node>(node, by_podnet(), Patch::Merge(patch)).await.map(drop)
            }
            Action::SetNetworkUnavailable { node, uid, unavailable, reason, message } => {
                let now = Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Secs, true);
                let condition = json!({
                    "type": "NetworkUnavailable",
                    "status": if *unavailable { "True" } else { "False" },
                    "reason": reason,
                    "message": message,
                    "lastHeartbeatTime": now,
                    "lastTransitionTime": now,
                });
                let patch = Patch::Strategic(json!({"metadata": {"uid": uid}, "status": {"conditions": [condition]}}));
                self.send(self.api::<Node>().patch_status(node, &by_podnet(), &patch))
                    .await
                    .map(|node| self.cache.learn(node))
            }
            Action::AddTaint { node, version, key, effect, is_first } => {
                let taint = json!({"key": key, "effect": effect});
                let (path, value) =
                    if *is_first { ("/spec/taints", json!([taint])) } else { ("/spec/taints/-", taint) };
                let patch = json_patch(json!([
                    {"op": "replace", "path": "/metadata/resourceVersion", "value": version.to_string()},
                    {"op": "add", "path": path, "value": value},
                ]))?;
                self.patch::<Node>(node, by_podnet(), patch).await.map(drop)
            }
            Action::RemoveTaint { node, key, index } => {
                self.patch::<Node>(node, by_podnet(), remove_taint(key, *index)?).await.map(drop)
            }
            Action::LabelNode { node, uid, key, value } => {
                let patch = json!({"metadata": {"uid": uid, "labels": {*key: value}}});
                self.patch::<Node>(node, by_podnet(), Patch::Merge(patch)).await.map(drop)
            }
            Action::DropCutOff { node } => {
                self.patch::<Node>(node, by_podnet(), annotate(names::CUT_OFF_ANNOTATION, None)).await.map(drop)
            }
            Action::WritePool(write) => self.write_pool(write).await,
            Action::ApplyAddon { workload, reset } => {
                self.note_refusal(workload.name, self.apply_addon(workload, *reset).await)
            }
            Action::RemoveAddon(workload) => {
                for manifest in &workload.manifests {
                    self.send(delete_manifest(&self.client, manifest)).await?;
                }
                Ok(())
            }
            Action::RemoveUsualFlannel { namespace, uid } => {
                let sets: Api<DaemonSet> = Api::namespaced(self.client.clone(), namespace);
                let adopted = Preconditions { uid: Some(uid.clone()), resource_version: None };
                let params = DeleteParams::background().preconditions(adopted);
                self.send(sets.delete_opt(flannel::USUAL_DAEMON_SET, &params)).await.map(drop)
            }
            Action::SetPodCidrs { node, uid, pod_cidrs } => {
                let patch =
                    json!({"metadata": {"uid": uid}, "spec": {"podCIDR": pod_cidrs.first(), "podCIDRs": pod_cidrs}});
                self.patch::<Node>(node, by_podnet(), Patch::Merge(patch)).await.map(drop)
            }
            Action::RecreateNode { node, pod_cidrs } => {
                self.note_refusal(names::SAVED_NODE_MAP, self.recreate_node(node, pod_cidrs).await)
            }
            Action::RehearseRecreation { node, pod_cidrs } => {
                self.note_refusal(names::SAVED_NODE_MAP, self.rehearse_recreation(node, pod_cidrs).await)?;
                self.cache.lock().memory.rehearsed = Some(node.clone());
                self.cache.touch();
                Ok(())
            }
            Action::DropSavedNode(version) => self
                .send(self.api::<ConfigMap>().delete(names::SAVED_NODE_MAP, &unless_changed(*version)))
                .await
                .map(drop),
            Action::ApplyDefinition { name } => self.apply_definition(name).await,
            Action::RestartAgent { key, uid } => self.remove_pod(key, uid, Removal::Delete).await,
            Action::Evict { key, uid } => self.remove_pod(key, uid, Removal::Evict).await,
            Action::DeleteProbe { key, uid } => self.remove_pod(key, uid, Removal::DeleteAtOnce).await,
            Action::CreateProbe { name, node, template, annotations } => {
                let pod = serde_json::from_value(probe::pod(template, name, node, annotations))
                    .map_err(kube::Error::SerdeError)?;
                let created =
                    self.send(Api::<Pod>::namespaced(self.client.clone(), NAMESPACE).create(&posted(), &pod)).await;
                self.note_refusal(name, created.map(|pod| self.cache.learn(pod)))
            }
            Action::RunChecks(round) => {
                let mut checking = self.checking.lock().unwrap_or_else(PoisonError::into_inner);
                if checking.is_empty() || checking.try_join_next().is_some() {
                    let (cache, metrics) = (self.cache.clone(), self.metrics.clone());
                    checking.spawn(super::probes::run(self.client.clone(), (**round).clone()).map(move |report| {
                        metrics.probed(&report);
                        cache.lock().memory.checks = Some(report);
                        cache.touch();
                    }));
                }
                Ok(())
            }
            Action::WriteProxyConfig { version, text } => self
                .patch::<ConfigMap>(names::KUBE_PROXY, by_podnet(), proxy_config_patch(*version, text))
                .await
                .map(drop),
            Action::RecordProxy(record) => {
                let patch = annotate(names::ORIGINAL_ANNOTATION, record.as_ref().map(|record| json!(record)));
                self.patch::<DaemonSet>(names::KUBE_PROXY, by_podnet(), patch).await.map(drop)
            }
            Action::PatchProxy { restart_for, min_ready_seconds } => {
                let patch = proxy_restart_patch(restart_for, *min_ready_seconds);
                self.patch::<DaemonSet>(names::KUBE_PROXY, by_podnet(), patch).await.map(drop)
            }
        }
    }

    /// Keeps the API server's objection to an object, for the status.
    fn note_refusal(&self, name: &str, result: kube::Result<()>) -> kube::Result<()> {
        let refusals = &mut self.cache.lock().memory.refusals;
        match &result {
            Err(error) if matches!(status_code(error), Some(400 | 403 | 422)) => {
                refusals.insert(name.into(), describe(error))
            }
            _ => refusals.remove(name),
        };
        result
    }
}
