//! The node agent: keeps one host's network in line with its NodeNetwork and the peer table.
//!
//! It leaves everything in place when it stops, and takes no missing object for an order to remove anything.

pub mod history;
mod sync;
pub mod table_copy;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use futures::FutureExt;
use futures::future::OptionFuture;
use history::TableHistory;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::api::{ListParams, PatchParams};
use kube::{Api, Client};
use podnet_crds::NodeNetworkStatus;
use serde_json::json;
use sync::LocalNode;
use table_copy::TableCopy;
use tracing::Instrument;

use crate::api::{Cache, GuardedNodeNetwork, Health, Source, set_at, succeeded, timed};
use crate::host::cni::plugins;
use crate::host::net::netlink;
use crate::host::{Disk, Enforcing, HostDriver, HostReconciler, Orders, PodRepairs};
use crate::manifests::{HEALTH_PORT, HOST_ROOT};
use crate::model::{AGENT_PROTOCOL, BIN_DIR, CONF_DIR, ENFORCES_POLICY, NodeNetwork, NodePolicies, Version, digest};
use crate::names;

/// Where the image has the CNI plugins.
const IMAGE_PLUGINS: &str = "/usr/lib/cni";
/// How often the host is read without cause. The kernel announces lost routes, but not changed rules or files.
const RESYNC: Duration = Duration::from_secs(5);
/// The same while the node has a problem, or a migration waits for it.
const URGENT_RESYNC: Duration = Duration::from_millis(500);
/// For how long after a new link its pod is looked out for.
const ARRIVAL: Duration = Duration::from_secs(10);
/// For how long after a new link the runtime is about to record its pod, and how often that is looked for meanwhile.
const ATTACHING: Duration = Duration::from_secs(1);
const ATTACHING_RESYNC: Duration = Duration::from_millis(50);
/// How long the peer table may be out of reach before the node's routes can no longer be vouched for.
const CUT_OFF: Duration = Duration::from_secs(30);

/// The cluster's certificate authority, which tells it from one that the host belonged to before.
const CLUSTER_CA: &str = "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt";

// What the agent is told of its host.
#[derive(clap::Args)]
pub struct AgentSettings {
    /// The Node that this host is
    #[arg(long, env = "PODNET_NODE_NAME")]
    node_name: String,
    /// The MTU of pod interfaces, unless the operator publishes one [default: detected]
    #[arg(long)]
    mtu: Option<u32>,
    /// Have the policy engine run beside podnet's own network
    #[arg(long)]
    network_policy: bool,
    /// The host's directory of CNI plugins
    #[arg(long, value_name = "DIRECTORY", default_value = BIN_DIR)]
    cni_bin_dir: String,
    /// The host's directory of CNI configs
    #[arg(long, value_name = "DIRECTORY", default_value = CONF_DIR)]
    cni_conf_dir: String,
}

async fn start(settings: AgentSettings) -> anyhow::Result<(LocalNode, Health)> {
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", HEALTH_PORT)).await;
    let listener = listener.with_context(|| format!("cannot listen on 127.0.0.1:{HEALTH_PORT}: free that port"))?;
    let health = Health::default();
    tokio::spawn(health.clone().serve(listener, None));
    let mut disk = Disk::new(HOST_ROOT, &settings.cni_bin_dir, &settings.cni_conf_dir);
    for profile in sync::drivers().map(HostDriver::profile) {
        disk.networks.extend(Some(profile.network).filter(|name| !name.is_empty()));
        disk.addon_plugins.extend(profile.plugins);
    }
    let (netlink, plugins) = (netlink::Netlink::new()?, plugins::Bundle::find(IMAGE_PLUGINS)?);
    let (tables, forwarding, repairs, senders) = Default::default();
    let AgentSettings { node_name: name, mtu, network_policy, .. } = settings;
    let enforcing = network_policy.then(|| Enforcing {
        policies: Err("the agent has not listed the NetworkPolicies yet".into()),
        last_answer: None,
        held_since: BTreeMap::new(),
        awaits_engine: false,
    });
    let reconciler = HostReconciler {
        name,
        mtu,
        enforcing,
        netlink,
        tables,
        forwarding,
        disk,
        plugins,
        repairs,
        senders,
        lacks_detour: false,
        unmanaged_dismissed: None,
    };
    let node = LocalNode {
        reconciler,
        pods: PodRepairs::default(),
        paths: Default::default(),
        flows: Default::default(),
        had_pods: false,
    };
    Ok((node, health))
}

/// Removes podnet from the host, then reports ready until stopped.
pub async fn clean_up(settings: AgentSettings) -> anyhow::Result<()> {
    let (mut node, health) = start(settings).await?;
    node.clean_up().await?;
    loop {
        health.passed(true);
        tokio::time::sleep(RESYNC).await;
    }
}

/// Runs the agent, as the pod `pod_uid`.
pub async fn run(client: Client, settings: AgentSettings, pod_uid: String) -> anyhow::Result<()> {
    let (node, health) = start(settings).await?;
    // Two caches, because the NodeNetwork's CRD may be gone while the table, and the network, live on.
    let (table, own) = (Arc::new(Cache::default()), Arc::new(Cache::default()));
    let (config, api) = (ListParams::default(), GuardedNodeNetwork::scope(client.clone()));
    tokio::spawn(table.clone().follow(ConfigMap::scope(client.clone()), config.clone().labels(names::PEERS_LABEL)));
    tokio::spawn(own.clone().follow(api.clone(), config.fields(&format!("metadata.name={}", node.reconciler.name))));
    let news = netlink::news()?;
    let netlink::News { disturbance, arrival } = &*news;
    let mut capabilities = vec![AGENT_PROTOCOL.to_owned()];
    let policies = Arc::new(Cache::default());
    if node.reconciler.enforcing.is_some() {
        capabilities.push(ENFORCES_POLICY.into());
        let here = ListParams::default().fields(&format!("spec.nodeName={}", node.reconciler.name));
        tokio::spawn(policies.clone().follow(Pod::scope(client.clone()), here));
        tokio::spawn(policies.clone().follow(NetworkPolicy::scope(client), ListParams::default()));
    }
    let status = NodeNetworkStatus { agent_uid: pod_uid, capabilities, ..NodeNetworkStatus::default() };
    let history =
        TableHistory::load(&node.reconciler.disk, &digest(std::fs::read(CLUSTER_CA).unwrap_or_default(), 16))?;
    let mut agent =
        AgentLoop { node, api, table, own, policies, copy: TableCopy::default(), history, status, follows_pods: false };
    let span = tracing::info_span!("node", node = %agent.node.reconciler.name);
    let mut last_arrival: Option<Instant> = None;
    loop {
        let (ready, urgent) = agent.pass().instrument(span.clone()).await;
        let pause = match last_arrival.map(|at| at.elapsed()) {
            Some(age) if age < ATTACHING => ATTACHING_RESYNC,
            Some(age) if age < ARRIVAL => URGENT_RESYNC,
            _ if urgent => URGENT_RESYNC,
            _ => RESYNC,
        };
        health.passed(ready && agent.table.outage().is_none_or(|outage| outage.since.elapsed() < CUT_OFF));
        tokio::select! {
            () = agent.table.changed() => {}
            () = agent.own.changed() => {}
            () = agent.policies.changed() => {}
            () = disturbance.notified() => {}
            () = arrival.notified(), if agent.follows_pods => last_arrival = Some(Instant::now()),
            () = agent.node.paths.changed.notified() => {}
            () = tokio::time::sleep(pause) => {}
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
        disturbance.notified().now_or_never();
    }
}

struct AgentLoop {
    node: LocalNode,
    api: Api<GuardedNodeNetwork>,
    table: Arc<Cache>,
    own: Arc<Cache>,
    /// With a policy engine: every NetworkPolicy, and the node's pods.
    policies: Arc<Cache>,
    copy: TableCopy,
    history: TableHistory,
    status: NodeNetworkStatus,
    /// A new pod's traffic waits for the agent, to report its address or to open the policy engine's gate.
    follows_pods: bool,
}

impl AgentLoop {
    /// Takes in the table's present parts. Returns whether that was possible: it is not while they are being listed.
    fn read_table(&mut self) -> bool {
        let snapshot = self.table.lock();
        if !snapshot.maps.is_listed() {
            return false;
        }
        self.copy.take_in(&snapshot.maps);
        if self.copy.whole == Some(true)
            && let Err(error) = self.history.follow(&self.node.reconciler.disk, &snapshot.maps)
        {
            tracing::warn!("{error:#}");
        }
        true
    }

    /// Takes in the policies, unless they are being listed. Returns whether the first list is still under way.
    fn read_policies(&mut self) -> bool {
        let Some(enforcing) = &mut self.node.reconciler.enforcing else { return false };
        let read = NodePolicies::read(&self.policies.lock());
        match (read, self.policies.outage()) {
            (Some(policies), _) => enforcing.policies = Ok(policies),
            (None, Some(outage)) if enforcing.policies.is_err() => {
                let fix = "check the ClusterRoleBinding podnet-policy, which lets the agent read pods and policies";
                enforcing.policies = Err(format!("{}: {fix}", outage.message));
            }
            (None, _) => return enforcing.policies.is_err(),
        }
        false
    }

    /// Returns whether the node is ready, and whether the next pass should come soon.
    async fn pass(&mut self) -> (bool, bool) {
        if self.read_policies() {
            return (false, true);
        }
        let (is_current, whole) = (self.read_table(), self.copy.whole);
        let network: Option<(NodeNetwork, Version)> = {
            let networks = &self.own.lock().node_networks;
            networks.get(&self.node.reconciler.name).cloned().zip(networks.version(&self.node.reconciler.name))
        };
        let mut table = self.copy.table();
        let (is_listed, kept) =
            (table.peers.contains_key(self.node.reconciler.name.as_str()), self.history.overlay(&table));
        self.status.restored = self.history.report(&self.node.reconciler.name, &table);
        if let Some((header, peers)) = &kept {
            table.header = Some(header);
            table.peers.extend(peers.iter().map(|(name, peer)| (name.as_str(), peer)));
        }
        let own = if is_listed { table.peers.get(self.node.reconciler.name.as_str()).copied() } else { None };
        let (Some(header), Some(own)) = (table.header, own) else {
            // A whole table without this node means that its subnet may go to another.
            if whole == Some(true) {
                let _ = self.node.reconciler.close().inspect_err(|error| tracing::warn!("{error:#}"));
            }
            return (false, false);
        };
        if own.addresses.is_empty() {
            return (false, false);
        }
        let spec = network.as_ref().map(|(network, _)| (network.generation, network.subnets.as_slice()));
        let (before, role) = (self.status.clone(), own.role.clone().unwrap_or_default());
        self.follows_pods = self.node.reconciler.enforcing.is_some() || header.transit && role.addon.is_unmanaged();
        let orders = Orders { table, header, own, role: &role, whole: whole == Some(true), spec };
        // A confirmation must not carry over to a re-created NodeNetwork, whose generations start again.
        self.status.observed_generation =
            network.iter().flat_map(|(n, _)| &n.report).map(|r| r.observed_generation).sum();
        self.node.sync(&orders, &mut self.status).await;
        if (before.ready, &before.message) != (self.status.ready, &self.status.message) {
            let NodeNetworkStatus { ready, reason, message, .. } = &self.status;
            let message = if *ready && message.is_empty() { "the node's network works" } else { message };
            tracing::info!(ready, reason, "{message}");
        }
        let lost = |status: &NodeNetworkStatus| {
            let faults = status.paths.iter().flat_map(|paths| &paths.faults);
            Vec::from_iter(faults.map(|it| format!("{} ({}, {})", it.peer, it.family, it.symptom))).join(", ")
        };
        match lost(&self.status) {
            now if now == lost(&before) => {}
            now if now.is_empty() => tracing::info!("probes are no longer lost"),
            now => tracing::info!("probes get no answer from {now}"),
        }
        let unreported = network
            .as_ref()
            .filter(|(network, _)| is_current && orders.whole && network.report.as_ref() != Some(&self.status));
        let failed = OptionFuture::from(unreported.map(|(_, version)| self.report(*version))).await;
        let failed = failed.is_some_and(|result| succeeded("report", result).is_none());
        let changing = own.role.as_ref().is_some_and(|role| !self.status.ready || !role.turn.is_empty());
        let is_resizing = self.status.retuning.as_ref().is_some_and(|it| it.resizing);
        let waited_for = changing || is_resizing || self.status.in_use.iter().any(|usage| usage.sandboxes > 0);
        let awaits_engine = self.node.reconciler.enforcing.as_ref().is_some_and(|it| it.awaits_engine);
        (
            self.status.ready && whole != Some(false),
            failed || waited_for || awaits_engine || self.node.pods.is_in_doubt(),
        )
    }

    async fn report(&self, version: Version) -> kube::Result<()> {
        let patch = set_at(version, "/status", json!(self.status))?;
        let _no_lists = self.own.hold_lists().await;
        timed(self.api.patch_status(&self.node.reconciler.name, &PatchParams::default(), &patch))
            .await
            .map(|object| self.own.learn(object))
    }
}
