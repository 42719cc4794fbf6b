//! Simulated nodes: copies of a real Node and real pods, an agent's answers, and a controller that replaces evicted pods.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use podnet::model::common::sealed::digest;
use podnet::model::{AGENT_PROTOCOL, Part, Table};
use podnet_crds::{NodeNetwork, Subnet, SubnetState};
use podnet_e2e::{AuditTail, Cluster, secs, wait_for};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::api::RUNTIME;
use crate::etcd::Etcd;

/// The pods in one slot of every node make up this many Deployments.
const SETS_PER_SLOT: usize = 50;
/// The nodes whose pods keep their `managedFields`, enough to fill pages of a list. On all, the API server would need
/// much more memory and time.
const WHOLE_PODS: std::ops::Range<usize> = 900..1000;

/// The name of a simulated node. It sorts after the real ones, so they get the probe pods.
pub fn node_name(node: usize) -> String {
    format!("sim-{node:04}")
}

/// A simulated node's address.
pub fn node_address(node: usize) -> String {
    format!("172.31.{}.{}", node / 200, node % 200 + 1)
}

fn uid(name: &str) -> String {
    let hex = digest(name, 32);
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &hex[part]).join("-")
}

/// A copy of `template` under another name.
fn copy(template: &Value, name: &str) -> Value {
    let mut object = template.clone();
    object["metadata"]["name"] = name.into();
    object["metadata"]["uid"] = uid(name).into();
    object["metadata"]["resourceVersion"] = Value::Null;
    object
}

/// A copy of a real Node that podnet has not seen yet.
pub fn node(template: &Value, index: usize) -> Value {
    let mut node = copy(template, &node_name(index));
    node["metadata"]["labels"]["kubernetes.io/hostname"] = node_name(index).into();
    node["status"]["addresses"] = json!([{"type": "InternalIP", "address": node_address(index)}]);
    node
}

/// The first real object that `kubectl get` finds, whole.
pub fn template(cluster: &Cluster, get: &[&str]) -> Value {
    cluster.kubectl_json(&[&["get", "--show-managed-fields"], get].concat())["items"][0].take()
}

/// What is copied.
pub struct Templates {
    pub node: Value,
    pub agent: Value,
    pub pod: Value,
    pub replica_set: Value,
    pub deployment: Value,
}

#[derive(Default)]
struct Seen {
    /// Each node's generation and subnets.
    networks: HashMap<String, (i64, Vec<Subnet>)>,
    parts: BTreeMap<String, Part>,
}

struct Shared {
    etcd: Etcd,
    templates: Templates,
    seen: Mutex<Seen>,
}

/// The simulated part of a cluster. Dropping it stops the simulation.
pub struct Fleet {
    shared: Arc<Shared>,
    pub nodes: usize,
    _tasks: JoinSet<()>,
}

impl Fleet {
    /// Starts with no nodes.
    pub fn start(cluster: &Cluster, client: &Client, templates: Templates) -> Self {
        let shared = Arc::new(Shared { etcd: Etcd::connect(cluster), templates, seen: Mutex::default() });
        let (_inside, mut tasks) = (RUNTIME.enter(), JoinSet::new());
        let networks = watcher(Api::<NodeNetwork>::all(client.clone()), Default::default());
        let writer = shared.clone();
        tasks.spawn(networks.default_backoff().applied_objects().for_each(move |network| {
            let entry = |it: NodeNetwork| (it.name_any(), (it.metadata.generation.unwrap_or(0), it.spec.subnets));
            writer.seen().networks.extend(network.map(entry));
            async {}
        }));
        let maps = watcher(Api::<ConfigMap>::namespaced(client.clone(), "kube-system"), Default::default());
        let writer = shared.clone();
        tasks.spawn(maps.default_backoff().applied_objects().for_each(move |map| {
            let part = map.ok().and_then(|map| Part::decode(&map.name_any(), map.data.as_ref()?));
            writer.seen().parts.extend(part.map(|part| (part.name(), part)));
            async {}
        }));
        tasks.spawn(shared.clone().answer_as_agents(Api::all(client.clone())));
        tasks.spawn(shared.clone().replace_evicted_pods(cluster.audit_tail(cluster.audit_mark())));
        Self { shared, nodes: 0, _tasks: tasks }
    }

    /// Adds nodes, each with a ready agent pod, until there are `nodes`.
    pub fn grow(&mut self, nodes: usize) {
        let Shared { etcd, templates, .. } = &*self.shared;
        let agent = |node: usize| {
            let mut pod = copy(&templates.agent, &format!("podnet-agent-{}", node_name(node)));
            pod["spec"]["nodeName"] = node_name(node).into();
            pod
        };
        etcd.put("minions", (self.nodes..nodes).map(|index| node(&templates.node, index)));
        etcd.put("pods", (self.nodes..nodes).map(agent));
        self.nodes = nodes;
    }

    /// Replaces the workload with this many pods on each node, and returns once the API server has them all.
    pub fn fill(&self, cluster: &Cluster, slots: usize) {
        let Shared { etcd, templates, .. } = &*self.shared;
        let set = |set: usize| {
            let mut object = copy(&templates.replica_set, &format!("app-{set}"));
            object["metadata"]["ownerReferences"][0]["name"] = format!("app-{set}").into();
            object["spec"]["replicas"] = (set % SETS_PER_SLOT..self.nodes).step_by(SETS_PER_SLOT).len().into();
            object
        };
        let deployment = |index: usize| {
            let mut object = copy(&templates.deployment, &format!("app-{index}"));
            object["spec"]["replicas"] = set(index)["spec"]["replicas"].take();
            object
        };
        etcd.put("deployments", (0..slots * SETS_PER_SLOT).map(deployment));
        etcd.put("replicasets", (0..slots * SETS_PER_SLOT).map(set));
        let places = (0..slots).flat_map(|slot| (0..self.nodes).map(move |node| (node, slot)));
        etcd.put("pods", places.map(|(node, slot)| self.shared.pod(node, slot, "first")));
        let last = pod_name(self.nodes - 1, slots - 1);
        let cached = format!("/api/v1/namespaces/default/pods/{last}?resourceVersion=0");
        wait_for("the API server to cache the pods", secs(600), || cluster.try_kubectl(&["get", "--raw", &cached]));
    }
}

/// A pod keeps its name when it is replaced, and gets a new UID.
fn pod_name(node: usize, slot: usize) -> String {
    format!("application-server-{node}-{slot}")
}

impl Shared {
    fn seen(&self) -> std::sync::MutexGuard<'_, Seen> {
        self.seen.lock().expect("no holder panics")
    }

    /// A ready pod with an address from its node's Active subnet.
    fn pod(&self, node: usize, slot: usize, life: &str) -> Value {
        let subnets = self.seen().networks[&node_name(node)].1.clone();
        let active = subnets.iter().find(|subnet| subnet.state == SubnetState::Active).expect("a node has a subnet");
        let address = active.cidr.hosts().nth(slot + 1).expect("a subnet has room").to_string();
        let (name, set) = (pod_name(node, slot), format!("app-{}", slot * SETS_PER_SLOT + node % SETS_PER_SLOT));
        let mut pod = copy(&self.templates.pod, &name);
        pod["metadata"]["uid"] = uid(&format!("{name}{address}{life}")).into();
        pod["metadata"]["creationTimestamp"] = chrono::Utc::now().format("%FT%TZ").to_string().into();
        if !WHOLE_PODS.contains(&node) {
            pod["metadata"]["managedFields"] = Value::Null;
        }
        pod["metadata"]["labels"]["app"] = set.clone().into();
        pod["metadata"]["ownerReferences"][0]["name"] = set.into();
        pod["spec"]["nodeName"] = node_name(node).into();
        // There is no kubelet to end a grace period.
        pod["spec"]["terminationGracePeriodSeconds"] = 0.into();
        pod["status"]["podIPs"] = json!([{"ip": address}]);
        pod["status"]["podIP"] = address.into();
        pod
    }

    /// Reports each node's generation and the table's checkpoint, once the table lists the subnets that it keeps.
    async fn answer_as_agents(self: Arc<Self>, api: Api<NodeNetwork>) {
        let mut reported: HashMap<String, (i64, String)> = HashMap::new();
        loop {
            let due: Vec<(String, (i64, String))> = {
                let seen = self.seen();
                let table = Table::new(seen.parts.values());
                let checkpoint = table.header.map_or("", |header| &header.checkpoint);
                let due = seen.networks.iter().filter(|(node, (generation, subnets))| {
                    node.starts_with("sim-")
                        && reported.get(*node).is_none_or(|said| (said.0, &*said.1) != (*generation, checkpoint))
                        && subnets.iter().all(|it| it.state == SubnetState::Draining || table.lists(node, it.cidr))
                });
                due.map(|(node, (generation, _))| (node.clone(), (*generation, checkpoint.into()))).collect()
            };
            let reports = futures::stream::iter(due).map(|(node, said)| report(api.clone(), node, said));
            reported.extend(reports.buffer_unordered(32).collect::<Vec<_>>().await.into_iter().flatten());
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    async fn replace_evicted_pods(self: Arc<Self>, mut audit: AuditTail) {
        for round in 0_u64.. {
            tokio::time::sleep(Duration::from_millis(100)).await;
            tokio::task::block_in_place(|| {
                let evictions = audit.read().into_iter().filter(|it| it.resource == "pods/eviction" && it.code == 201);
                let pods = evictions.filter_map(|eviction| {
                    let mut numbers = eviction.name.rsplit('-').map_while(|word| word.parse().ok());
                    let slot = numbers.next()?;
                    Some(self.pod(numbers.next()?, slot, &round.to_string()))
                });
                self.etcd.put("pods", pods);
            });
        }
    }
}

async fn report(api: Api<NodeNetwork>, node: String, said: (i64, String)) -> Option<(String, (i64, String))> {
    let agent = uid(&format!("podnet-agent-{node}"));
    let status = json!({
        "observedGeneration": said.0, "checkpoint": said.1, "agentUID": agent, "ready": true, "mtu": 1450,
        "capabilities": [AGENT_PROTOCOL], "paths": {"crossed": true, "settled": true},
    });
    api.patch_status(&node, &PatchParams::default(), &Patch::Merge(json!({"status": status}))).await.ok()?;
    Some((node, said))
}
