//! What the commands share: reading each node's readiness, and putting a status into words.

use std::sync::Arc;

use futures::future::{BoxFuture, try_join_all};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};
use kube::Client;
use kube::api::ListParams;
use podnet_crds::{FindingStatus, ObstacleStatus, Phase, Subnet};
use serde::Serialize;

use crate::addons;
use crate::api::{Cache, GuardedNodeNetwork, Source, Visitor};
use crate::model::{Cluster, Config, KeyedNode, Kubelet, Need, ObjectRef, Reason, Snapshot, WatchState};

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

struct Reads {
    cache: Arc<Cache>,
    client: Client,
    follows: bool,
    loads: Vec<BoxFuture<'static, kube::Result<String>>>,
}

impl Reads {
    fn add<K: Source>(&mut self, params: ListParams) {
        let (cache, api) = (self.cache.clone(), K::scope(self.client.clone()));
        if self.follows {
            tokio::spawn(cache.follow(api, params));
        } else {
            self.loads.push(Box::pin(async move { cache.load(api, params).await }));
        }
    }
}

impl Visitor for Reads {
    fn visit<K: Source>(&mut self) {
        self.add::<K>(K::params());
    }
}

/// Lists what [`rows`] reads, or with a label selector to `follow` watches it for those nodes.
pub async fn read_nodes(cache: Arc<Cache>, client: Client, follow: Option<String>) -> kube::Result<()> {
    let mut reads = Reads { cache, client, follows: follow.is_some(), loads: Vec::new() };
    reads.add::<Node>(ListParams::default().labels(&follow.unwrap_or_default()));
    reads.visit::<GuardedNodeNetwork>();
    let podnets = ListParams::default().labels("app.kubernetes.io/part-of=podnet");
    reads.add::<ConfigMap>(podnets.clone());
    reads.add::<DaemonSet>(podnets);
    // The agent's and the addon's pods are among these. An adopted addon's have no label of podnet's.
    reads.add::<Pod>(ListParams::default().fields("spec.hostNetwork=true"));
    try_join_all(std::mem::take(&mut reads.loads)).await?;
    while reads.follows && reads.cache.lock().state().is_none() {
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    let applied =
        reads.cache.lock().state().map(|it| it.running().map_or(&it.applied, |migration| &migration.to).addon);
    applied.into_iter().for_each(|addon| addons::each_node_source(addon, &mut reads));
    try_join_all(reads.loads).await.map(drop)
}

/// Every node, judged as the operator judges it. `None` until there is enough to go by.
pub fn rows(snapshot: &Snapshot) -> Option<Vec<Row>> {
    let listed = snapshot.nodes.is_listed() && snapshot.node_networks.is_listed() && snapshot.pods.is_listed();
    if !listed || !snapshot.maps.is_listed() || !snapshot.daemon_sets.is_listed() {
        return None;
    }
    let state = snapshot.state()?;
    let kinds = addons::of(state.applied.addon).objects.kinds(snapshot, true);
    if kinds
        .iter()
        .any(|(_, watch_state, needs)| *watch_state != WatchState::Listed && needs.contains(&Need::Readiness))
    {
        return None;
    }
    let cluster = Cluster::new(snapshot, chrono::Utc::now());
    let fleet = addons::fleet_as_deployed(&cluster, &addons::desired(state));
    // Only the operator knows that a range is full.
    let known =
        snapshot.config().and_then(|config| config.status.nodes.as_ref()).map_or(&[][..], |nodes| &nodes.not_ready);
    let row = |(name, _): (&str, _)| {
        let member = fleet.get(name);
        let cause = member.and_then(|member| member.not_ready()).map(|cause| {
            let is_unserved = cause.reason == Reason::NoSubnet;
            let cause = podnet_crds::ObstacleStatus::from(cause);
            known.iter().find(|it| is_unserved && it.object == cause.object).cloned().unwrap_or(cause)
        });
        let ready = member.is_some() && cause.is_none();
        let (reason, message) = cause.map(|cause| (cause.reason, cause.message)).unwrap_or_default();
        let subnets = cluster.subnets(name).to_vec();
        Row { name: name.into(), ready, excluded: member.is_none(), subnets, reason, message }
    };
    Some(snapshot.nodes.iter().map(row).collect())
}

/// At most `most` of some nodes, in name order: those that are not ready, and others at random.
pub fn sample<'a>(snapshot: &Snapshot, mut nodes: Vec<KeyedNode<'a>>, most: usize) -> Vec<KeyedNode<'a>> {
    let counts = snapshot.config().and_then(|config| config.status.nodes.as_ref());
    let is_named = |name: &str| {
        counts.iter().flat_map(|it| &it.not_ready).any(|it| it.object == ObjectRef::node(name).to_string())
    };
    nodes.sort_by_cached_key(|(name, node)| (!is_named(name), node.kubelet == Kubelet::Ready, fastrand::u32(..)));
    nodes.truncate(most);
    nodes.sort_by_key(|(name, _)| *name);
    nodes
}

/// Whether the status describes the present spec.
pub fn is_current(config: &Config) -> bool {
    config.status.observed_generation == config.generation
}

/// The config's state in one line.
pub fn headline(config: Option<&Config>) -> String {
    let Some(config) = config else { return "there is no NetworkConfig named cluster".into() };
    let ready = match config.status.condition("Ready") {
        Some(ready) if is_current(config) => ready,
        _ => return format!("the operator has not seen generation {} of the config yet", config.generation),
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
pub fn finding(finding: &FindingStatus) -> String {
    format!("{:<5} {} {}\n        {}", format!("{:?}", finding.severity), finding.code, finding.object, finding.message)
}

/// What a running migration waits for.
pub fn blockers(config: &Config) -> String {
    let migration = config.status.migration.iter();
    migration
        .map(|it| section("Waiting for", it.blockers.iter().map(ObstacleStatus::to_string), it.blockers_omitted))
        .collect()
}
