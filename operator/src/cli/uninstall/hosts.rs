//! The uninstall's work on the hosts and their Nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{anyhow, ensure};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client};
use podnet_crds::AddonType;
use serde_json::{Value, json};

use crate::addons;
use crate::api::{Cache, Source, annotate, delete_manifest, describe, remove_taint, status_code, timed};
use crate::cli::output::explained;
use crate::manifests::Label;
use crate::model::{self, Cordon, CutOff, Kubelet, Pods, Snapshot, Template, some_of};
use crate::names::{self, CLEANUP, CLEANUP_LABEL, NAME_LABEL, NAMESPACE};

/// How many of the nodes that are waited for are asked about in each round.
const ASKED: usize = 5;

/// An uninstall in progress.
pub struct Teardown {
    pub client: Client,
    pub timeout: Duration,
    /// The nodes that podnet has set up.
    pub hosts: BTreeSet<String>,
    /// Those of them that are not waited for, since they have been seen to be unreachable.
    pub away: BTreeSet<String>,
}

impl Teardown {
    /// Deletes an object, if it exists.
    pub async fn delete(&self, version: &str, kind: &str, namespace: Option<&str>, name: &str) -> anyhow::Result<()> {
        let manifest = json!({"apiVersion": version, "kind": kind, "metadata": {"namespace": namespace, "name": name}});
        let deleted = timed(delete_manifest(&self.client, &manifest)).await;
        deleted.map_err(|error| anyhow!("cannot delete {kind} {name}: {}", describe(&error)))
    }

    /// Takes the nodes that podnet has set up from a snapshot.
    pub fn find_hosts(&mut self, snapshot: &Snapshot) {
        let table = snapshot.table();
        let is_set_up = |(name, node): &(&str, &model::Node)| {
            !node.mirror.is_empty() || table.peers.contains_key(name) || node.labels.contains_key(CLEANUP_LABEL)
        };
        let hosts = || snapshot.nodes.iter().filter(is_set_up);
        self.hosts = hosts().map(|(name, _)| name.into()).collect();
        self.away =
            hosts().filter(|(_, node)| node.kubelet == Kubelet::Unreachable).map(|(name, _)| name.into()).collect();
    }

    /// Waits until `holds` is true of the pods with a label on each host, or the host turns out to be unreachable.
    async fn await_pods(&mut self, (label, name): Label, what: &str, holds: fn(&[bool]) -> bool) -> anyhow::Result<()> {
        let (started, pods) = (Instant::now(), Api::<Pod>::namespaced(self.client.clone(), NAMESPACE));
        let params = ListParams::default().labels(&format!("{label}={name}"));
        loop {
            let mut readiness: BTreeMap<String, Vec<bool>> = BTreeMap::new();
            for pod in explained(timed(pods.list(&params)).await)?.into_iter().map(Source::compact) {
                readiness.entry(pod.node.to_string()).or_default().push(pod.ready);
            }
            let is_behind = |node: &&String| !holds(readiness.get(*node).map_or(&[], Vec::as_slice));
            let behind: Vec<String> = self.hosts.difference(&self.away).filter(is_behind).cloned().collect();
            if behind.is_empty() {
                return Ok(());
            }
            let (is_in_time, nodes) = (started.elapsed() < self.timeout, some_of(&behind));
            ensure!(is_in_time, "{name} pods {what} on {nodes}: look at them, then run this again");
            tokio::time::sleep(Duration::from_millis(500)).await;
            for name in behind.into_iter().take(ASKED) {
                match explained(timed(Node::scope(self.client.clone()).get_opt(&name)).await)?.map(Source::compact) {
                    None => drop(self.hosts.remove(&name)),
                    Some(node) if node.kubelet == Kubelet::Unreachable => drop(self.away.insert(name)),
                    Some(_) => {}
                }
            }
        }
    }

    /// Waits until no reachable host has a pod whose `label` is `name`.
    pub async fn await_no_pods(&mut self, label: &'static str, name: &'static str) -> anyhow::Result<()> {
        self.await_pods((label, name), "are still running", <[bool]>::is_empty).await
    }

    /// Patches a Node, unless it is gone.
    async fn patch_node(&self, name: &str, patch: &Patch<Value>) -> anyhow::Result<Option<Node>> {
        match timed(Node::scope(self.client.clone()).patch(name, &PatchParams::default(), patch)).await {
            Err(error) if status_code(&error) == Some(404) => Ok(None),
            patched => explained(patched).map(Some),
        }
    }

    /// Runs the cleanup on the hosts, and on no other node. Returns those that it did not reach.
    pub async fn clean_hosts(&mut self, template: &Template) -> anyhow::Result<BTreeSet<String>> {
        for name in &self.hosts {
            self.patch_node(name, &Patch::Merge(json!({"metadata": {"labels": {CLEANUP_LABEL: "true"}}}))).await?;
        }
        let (params, manifest) = (PatchParams::apply(names::MANAGER).force(), Patch::Apply(addons::cleanup(template)));
        explained(timed(DaemonSet::scope(self.client.clone()).patch(CLEANUP, &params, &manifest)).await)?;
        self.await_pods((NAME_LABEL, CLEANUP), "have not finished", |ready| ready.contains(&true)).await?;
        let uncleaned = self.away.clone();
        self.delete("apps/v1", "DaemonSet", Some(NAMESPACE), CLEANUP).await?;
        self.await_no_pods(NAME_LABEL, CLEANUP).await?;
        Ok(uncleaned)
    }

    async fn list_pods(&self) -> anyhow::Result<Pods> {
        let cache = Cache::default();
        explained(cache.load(Pod::scope(self.client.clone()), ListParams::default()).await)?;
        Ok(std::mem::take(&mut cache.lock().pods))
    }

    /// Refuses a host on which the next addon may have pods by now, with the same devices, files or plugins.
    pub async fn require_empty_hosts(&self) -> anyhow::Result<()> {
        let (pods, reachable) = (self.list_pods().await?, &self.hosts - &self.away);
        let working = pods.values().filter(|pod| pod.is_addressed() && pod.ready);
        let used: BTreeSet<&String> = working.filter_map(|pod| reachable.get(pod.node.as_str())).collect();
        ensure!(
            used.is_empty(),
            "pods work on {}, and cleaning could take their network away: empty each with a NoExecute taint, run this \
             again and reboot it, or remove its label {CLEANUP_LABEL} to leave it as it is",
            some_of(used)
        );
        Ok(())
    }

    /// Notes on each Node which pods are left without a network. They cannot even be deleted until an addon is there,
    /// so a later install must not take them for another addon's.
    pub async fn record_cut_off(&self, addon: AddonType) -> anyhow::Result<()> {
        let mut by_node: BTreeMap<String, CutOff> = BTreeMap::new();
        for pod in
            self.list_pods().await?.values().filter(|pod| pod.is_addressed() && self.hosts.contains(pod.node.as_str()))
        {
            let record = by_node.entry(pod.node.to_string()).or_insert(CutOff {
                addon,
                newest: pod.created.time(),
                addresses: Vec::new(),
            });
            record.newest = record.newest.max(pod.created.time());
            record.addresses.extend(pod.addresses.first());
        }
        for (name, record) in by_node {
            self.patch_node(&name, &annotate(names::CUT_OFF_ANNOTATION, Some(json!(record)))).await?;
        }
        Ok(())
    }

    /// Takes podnet's marks off the Nodes. Those of `uncleaned` hosts keep the label that says so.
    pub async fn clean_nodes(&self, uncleaned: &BTreeSet<String>) -> anyhow::Result<()> {
        let condition =
            Patch::Strategic(json!({"status": {"conditions": [{"type": "NetworkUnavailable", "$patch": "delete"}]}}));
        for name in &self.hosts {
            let labels = json!({CLEANUP_LABEL: uncleaned.contains(name).then_some("true")});
            let marks = json!({"metadata": {"annotations": {names::SUBNETS_ANNOTATION: null}, "labels": labels}});
            let Some(node) = self.patch_node(name, &Patch::Merge(marks)).await?.map(Source::compact) else { continue };
            let taints = node.taints.iter().enumerate().rev();
            for (index, taint) in
                taints.filter(|(_, it)| [names::MOVING_TAINT, names::UNMOVED_TAINT].contains(&&*it.key))
            {
                self.patch_node(name, &remove_taint(&taint.key, index)?).await?;
            }
            if node.unbalanced_since.is_some() {
                self.patch_node(name, &crate::api::unbalance_patch(&node.uid, None)).await?;
            }
            if matches!(node.cordon, Cordon::Ours | Cordon::Overruled) {
                let unschedulable = (node.cordon == Cordon::Ours).then_some(false);
                self.patch_node(name, &crate::api::cordon_patch(None, false, unschedulable)).await?;
            }
            explained(
                timed(Node::scope(self.client.clone()).patch_status(name, &PatchParams::default(), &condition)).await,
            )?;
        }
        Ok(())
    }
}
