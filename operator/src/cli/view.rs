//! What `status` and `wait` share: reading each node's readiness, and putting a status into words.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};
use kube::api::ListParams;
use kube::{Api, Client};
use podnet_crds::{Finding, Obstacle, Phase, Subnet};
use serde::Serialize;

use crate::decide::cluster::Cluster;
use crate::decide::fleet::Fleet;
use crate::model::objects::Config;
use crate::model::reason::Reason;
use crate::model::snapshot::Snapshot;
use crate::observe::calico::{NodeSet, Pool};
use crate::observe::{GuardedNodeNetwork, Source};
use crate::runtime::watch::Cache;

/// One node's readiness.
#[derive(Serialize)]
pub struct Row {
    pub name: String,
    pub ready: bool,
    pub excluded: bool,
    pub subnets: Vec<Subnet>,
    pub reason: String,
    pub message: String,
}

/// The agent's and the addon's pods are among these. An adopted addon's have no label of podnet's.
fn agents(client: &Client) -> (Api<Pod>, String) {
    (Api::all(client.clone()), "spec.hostNetwork=true".into())
}

const OWN_MAPS: &str = "app.kubernetes.io/part-of=podnet";

/// Lists what [`rows`] reads.
pub async fn load_nodes(cache: &Cache, client: &Client) -> kube::Result<()> {
    let ((pods, selector), all) = (agents(client), ListParams::default);
    futures::try_join!(
        cache.load(Node::scope(client.clone()), all()),
        cache.load(GuardedNodeNetwork::scope(client.clone()), all()),
        cache.load(ConfigMap::scope(client.clone()), all().labels(OWN_MAPS)),
        cache.load(pods, all().fields(&selector)),
    )?;
    if has_calico(&cache.lock()) {
        cache.load(NodeSet::scope(client.clone()), all().fields(&NodeSet::fields())).await?;
        cache.load(Pool::scope(client.clone()), all()).await?;
    }
    Ok(())
}

fn has_calico(snapshot: &Snapshot) -> bool {
    snapshot.state().is_some_and(|state| state.applied.addon == podnet_crds::AddonType::Calico)
}

/// Watches what [`rows`] reads, for the nodes that match `nodes`.
pub fn follow_nodes(cache: &Arc<Cache>, client: &Client, nodes: &str) {
    let ((pods, selector), all) = (agents(client), ListParams::default);
    tokio::spawn(cache.clone().follow(Node::scope(client.clone()), all().labels(nodes)));
    tokio::spawn(cache.clone().follow(GuardedNodeNetwork::scope(client.clone()), all()));
    tokio::spawn(cache.clone().follow(ConfigMap::scope(client.clone()), all().labels(OWN_MAPS)));
    tokio::spawn(cache.clone().follow(pods, all().fields(&selector)));
    let (cache, client) = (cache.clone(), client.clone());
    tokio::spawn(async move {
        while !has_calico(&cache.lock()) {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
        let installs = cache.clone().follow(NodeSet::scope(client.clone()), all().fields(&NodeSet::fields()));
        tokio::join!(installs, cache.follow(Pool::scope(client), all()))
    });
}

/// Every node, judged as the operator judges it. `None` until there is enough to go by.
pub fn rows(snapshot: &Snapshot) -> Option<Vec<Row>> {
    let listed = snapshot.nodes.is_listed() && snapshot.node_networks.is_listed() && snapshot.pods.is_listed();
    let listed =
        listed && (!has_calico(snapshot) || snapshot.calico.installs.is_listed() && snapshot.calico.pools.is_listed());
    let state = snapshot.state().filter(|_| listed && snapshot.maps.is_listed())?;
    let cluster = Cluster::new(snapshot, chrono::Utc::now());
    let fleet = Fleet::new(&cluster, state);
    // Only the operator knows that a range is full.
    let known =
        snapshot.config().and_then(|config| config.status.nodes.as_ref()).map_or(&[][..], |nodes| &nodes.not_ready);
    let row = |(name, _): (&str, _)| {
        let member = fleet.get(name);
        let cause = member.and_then(|member| member.not_ready()).map(|cause| {
            let is_unserved = cause.reason == Reason::NoSubnet;
            let cause = podnet_crds::Obstacle::from(cause);
            known.iter().find(|it| is_unserved && it.object == cause.object).cloned().unwrap_or(cause)
        });
        let ready = member.is_some() && cause.is_none();
        let (reason, message) = cause.map(|cause| (cause.reason, cause.message)).unwrap_or_default();
        Row {
            name: name.into(),
            ready,
            excluded: member.is_none(),
            subnets: cluster.subnets(name).to_vec(),
            reason,
            message,
        }
    };
    Some(snapshot.nodes.iter().map(row).collect())
}

/// Whether the status describes the present spec.
pub fn is_current(config: &Config) -> bool {
    config.status.observed_generation == config.generation
}

/// The config's state in one line.
pub fn headline(config: Option<&Config>) -> String {
    let Some(config) = config else { return "there is no NetworkConfig named cluster".into() };
    let Some(ready) = config.status.condition("Ready").filter(|_| is_current(config)) else {
        return format!("the operator has not seen generation {} of the config yet", config.generation);
    };
    let word = ["Ready", "Stalled", "Reconciling"].into_iter().find(|kind| config.status.is(kind)).unwrap_or("Waiting");
    format!("{word} ({}): {}", ready.reason, ready.message)
}

/// How far the work in hand has come: its name, and how much is done of how much.
pub fn progress(config: &Config) -> (String, u32, u32) {
    match (&config.status.migration, &config.status.nodes) {
        (Some(it), _) if it.phase != Phase::Completed => {
            (format!("{:?}, pods moved", it.phase), it.pods_total.saturating_sub(it.pods_remaining), it.pods_total)
        }
        (_, nodes) => {
            let (ready, total) = nodes.as_ref().map_or((0, 0), |nodes| (nodes.ready, nodes.total));
            ("Nodes ready".into(), ready, total)
        }
    }
}

/// A list under a heading, or nothing if it is empty.
pub fn section(heading: &str, lines: impl IntoIterator<Item = String>, omitted: u32) -> String {
    let lines = lines.into_iter().chain((omitted > 0).then(|| format!("and {omitted} more")));
    let body: String = lines.map(|line| format!("  {line}\n")).collect();
    if body.is_empty() { body } else { format!("\n{heading}:\n{body}") }
}

/// One finding, on two lines.
pub fn finding(finding: &Finding) -> String {
    format!("{:<5} {} {}\n        {}", format!("{:?}", finding.severity), finding.code, finding.object, finding.message)
}

/// What a running migration waits for.
pub fn blockers(config: &Config) -> String {
    let migration = config.status.migration.iter();
    migration
        .map(|it| section("Waiting for", it.blockers.iter().map(Obstacle::to_string), it.blockers_omitted))
        .collect()
}
