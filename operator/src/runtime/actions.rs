//! The request behind each [`Action`].

use chrono::Utc;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};
use kube::Api;
use kube::api::{DeleteParams, Patch, Preconditions};
use serde_json::json;

use super::apply::{apply_addon, apply_definition};
use super::pods::{Removal, read_failed_mounts, remove_pod, withdraw};
use super::probes::Checker;
use super::scans::Scans;
use crate::addons;
use crate::api::{
    GuardedNodeNetwork, Writer, annotate, by_podnet, cordon_patch, delete_manifest, file_patch, has_right, posted,
    proxy_config_patch, proxy_restart_patch, remove_taint, set_at, unbalance_patch,
};
use crate::manifests::probe_pod;
use crate::model::{Action, ROLL_OUT, Right, subnets_to_text};
use crate::names::{self, KUBE_PROXY, NAMESPACE};
use crate::observe::Deployment;

pub async fn act(writer: &Writer<'_>, checker: &Checker, scans: &Scans, action: &Action) -> kube::Result<()> {
    let patch_node = async |node: &str, patch| writer.patch::<Node>(node, by_podnet(), patch).await.map(drop);
    match action {
        Action::PutSubnets { node, version, subnets } => {
            let annotations = json!({names::SUBNETS_ANNOTATION: subnets_to_text(subnets)});
            let object = json!({"metadata": {"annotations": annotations}, "spec": {"subnets": subnets}});
            writer.put::<GuardedNodeNetwork>(node, *version, object).await
        }
        Action::DeleteNodeNetwork { node, version } => writer.delete::<GuardedNodeNetwork>(node, *version).await,
        Action::Publish { part, lineage, version } => {
            let labels = [(names::PEERS_LABEL.into(), "true".into())].into();
            writer.put_map(&part.name(), *version, lineage.attach_to(part.encode()), labels).await
        }
        Action::MirrorSubnets { node, uid, subnets } => {
            let text = Some(subnets_to_text(subnets)).filter(|text| !text.is_empty());
            let patch = json!({"metadata": {"uid": uid, "annotations": {names::SUBNETS_ANNOTATION: text}}});
            patch_node(node, Patch::Merge(patch)).await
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
            writer.patch_status::<Node>(node, patch).await
        }
        Action::AddTaint { node, version, key, effect, is_first } => {
            let taint = json!({"key": key, "effect": effect});
            let (path, value) = if *is_first { ("/spec/taints", json!([taint])) } else { ("/spec/taints/-", taint) };
            patch_node(node, set_at(*version, path, value)?).await
        }
        Action::RemoveTaint { node, key, index } => patch_node(node, remove_taint(key, *index)?).await,
        Action::LabelNode { node, uid, key, value } => {
            patch_node(node, Patch::Merge(json!({"metadata": {"uid": uid, "labels": {*key: value}}}))).await
        }
        Action::DropCutOff { node } => patch_node(node, annotate(names::CUT_OFF_ANNOTATION, None)).await,
        Action::WritePool(write) => addons::write_pool(writer, write).await,
        Action::RecreateNode { node, pod_cidrs } => addons::recreate_node(writer, node, pod_cidrs).await,
        Action::RehearseRecreation { node, pod_cidrs } => addons::rehearse_recreation(writer, node, pod_cidrs).await,
        Action::ApplyAddon { workload, reset } => {
            writer.note_refusal(workload.name, apply_addon(writer, workload, *reset).await)
        }
        Action::RemoveAddon(workload) => {
            for manifest in workload.manifests.iter() {
                writer.send(delete_manifest(&writer.client, manifest)).await?;
            }
            Ok(())
        }
        Action::RemoveAdopted { key, uid } => {
            let (namespace, name) = key.split_once('/').unwrap_or_default();
            let sets: Api<DaemonSet> = Api::namespaced(writer.client.clone(), namespace);
            let adopted = Preconditions { uid: Some(uid.clone()), resource_version: None };
            let params = DeleteParams::background().preconditions(adopted);
            writer.send(sets.delete_opt(name, &params)).await.map(drop)
        }
        Action::SetPodCidrs { node, uid, pod_cidrs } => {
            let patch =
                json!({"metadata": {"uid": uid}, "spec": {"podCIDR": pod_cidrs.first(), "podCIDRs": pod_cidrs}});
            patch_node(node, Patch::Merge(patch)).await
        }
        Action::DeleteMap { name, version } => writer.delete::<ConfigMap>(name, *version).await,
        Action::ApplyDefinition { name } => apply_definition(writer, name).await,
        Action::RestartAgent { key, uid } => remove_pod(writer, key, uid, Removal::Delete).await,
        Action::Evict { key, uid } => remove_pod(writer, key, uid, Removal::Evict).await,
        Action::Withdraw { key, uid } => withdraw(writer, key, uid).await,
        Action::ReadFailedMounts { key, uid } => read_failed_mounts(writer, key, uid).await,
        Action::RollOut { key, version, restart_for } => {
            let (namespace, name) = key.split_once('/').unwrap_or_default();
            let template = json!({"metadata": {"annotations": {names::RESTART_ANNOTATION: restart_for}}});
            let patch = json!({"metadata": {"resourceVersion": version.to_string()}, "spec": {"template": template}});
            let deployments: Api<Deployment> = Api::namespaced_with(writer.client.clone(), namespace, &());
            let patched = writer.send(deployments.patch(name, &by_podnet(), &Patch::Merge(patch))).await;
            tracing::info!(deployment = key, accepted = patched.is_ok(), "RollOut");
            writer.note_refusal(key, patched.map(|it| writer.cache.learn(it)))
        }
        Action::ReviewRights(rights) => review_rights(writer, rights).await,
        Action::Cordon { node, version, marked, unschedulable } => {
            patch_node(node, cordon_patch(Some(*version), *marked, *unschedulable)).await
        }
        Action::Unbalance { node, uid, since } => patch_node(node, unbalance_patch(uid, *since)).await,
        Action::Scan(order) => {
            scans.start(writer, order);
            Ok(())
        }
        Action::DeleteProbe { key, uid } => remove_pod(writer, key, uid, Removal::DeleteAtOnce).await,
        Action::CreateProbe { name, node, template, annotations } => {
            let pod = probe_pod(template, &addons::agent(template).revision, name, node, annotations);
            let created =
                writer.send(Api::<Pod>::namespaced(writer.client.clone(), NAMESPACE).create(&posted(), &pod)).await;
            writer.note_refusal(name, created.map(|pod| writer.cache.learn(pod)))
        }
        Action::RunChecks(round) => {
            checker.start(writer, round);
            Ok(())
        }
        Action::WriteProxyConfig { version, text } => {
            let written = writer.patch::<ConfigMap>(KUBE_PROXY, by_podnet(), proxy_config_patch(*version, text)).await;
            writer.note_refusal(KUBE_PROXY, written.map(drop))
        }
        Action::WriteKubeadmConfig { version, text } => {
            let patch = file_patch(*version, "ClusterConfiguration", text);
            let written = writer.patch::<ConfigMap>(names::KUBEADM_MAP, by_podnet(), patch).await;
            writer.note_refusal(names::KUBEADM_MAP, written.map(drop))
        }
        Action::RecordProxy(record) => {
            let patch = annotate(names::ORIGINAL_ANNOTATION, record.as_ref().map(|record| json!(record)));
            writer.note_refusal(KUBE_PROXY, writer.patch::<DaemonSet>(KUBE_PROXY, by_podnet(), patch).await.map(drop))
        }
        Action::PatchProxy { restart_for, min_ready_seconds } => {
            let patch = proxy_restart_patch(restart_for, *min_ready_seconds);
            writer.note_refusal(KUBE_PROXY, writer.patch::<DaemonSet>(KUBE_PROXY, by_podnet(), patch).await.map(drop))
        }
    }
}

async fn review_rights(writer: &Writer<'_>, rights: &[Right]) -> kube::Result<()> {
    for &right in rights {
        let is_allowed = writer.send(has_right(&writer.client, right, false)).await?;
        let memory = &mut writer.cache.lock().memory;
        if memory.rights.insert(right, (is_allowed, Utc::now())).is_none_or(|(was, _)| was != is_allowed) {
            writer.cache.touch();
        }
        if right == ROLL_OUT {
            // What was refused is tried again now and then.
            memory.refusals.retain(|name, _| !name.contains('/'));
        }
    }
    Ok(())
}
