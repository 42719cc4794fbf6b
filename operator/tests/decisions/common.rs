//! A cluster written as Kubernetes JSON, and read through the operator's own conversions.

use std::collections::BTreeMap;

use kube::Resource;
use podnet::api::{DefinitionMeta, Source, Visitor};
use podnet::decide::{Decision, decide};
use podnet::model::{
    AGENT_PROTOCOL, Action, Applied, Finding, Install, Memory, Migration, Scan, Settings, Snapshot, State, Template,
    Time,
};
use podnet::plan::Change;
use podnet::{addons, observe};
use podnet_crds::{Network, NetworkConfigSpec, NetworkConfigStatus, Phase};
use serde_json::{Value, json};

pub const OLD: &str = "10.244.0.0/16";
pub const NEW: &str = "100.96.0.0/11";
pub const PLAN: &str = "m-bc6d17a9";
pub const STATE_MAP: &str = "ConfigMap/kube-system/podnet-state";
pub const STATE_COPY: &str = "ConfigMap/kube-system/podnet-state-copy";
/// When objects were created, unless a test says otherwise.
pub const EARLIER: &str = "2030-01-01T00:00:00Z";
pub const NOW: &str = "2030-01-01T01:00:00Z";

/// A JSON merge patch.
pub fn merge(value: &mut Value, patch: Value) {
    match (value, patch) {
        (Value::Object(fields), Value::Object(changes)) => {
            for (key, change) in changes {
                if change.is_null() {
                    fields.remove(&key);
                } else {
                    merge(fields.entry(key).or_insert(Value::Null), change);
                }
            }
        }
        (value, patch) => *value = patch,
    }
}

/// Whether `written` has everything in `pinned`. Later releases may add fields.
pub fn keeps(written: &Value, pinned: &Value) -> bool {
    match pinned {
        Value::Object(fields) => fields.iter().all(|(key, field)| keeps(&written[key], field)),
        _ => written == pinned,
    }
}

pub fn network(range: &str) -> Network {
    Network::from_spec(&serde_json::from_value(json!({"podNetwork": {"cidrs": [range]}})).unwrap()).unwrap()
}

/// Objects by `Kind/name` or `Kind/namespace/name`, as findings name them.
#[derive(Clone)]
pub struct World {
    pub objects: BTreeMap<String, Value>,
    pub state: Option<State>,
    pub memory: Memory,
    pub now: Time,
    pub unlisted: &'static str,
    /// A kind that the API server will not show.
    pub refused: &'static str,
    /// What a scan finds, at once. With `None` it does not end.
    pub scanned: Option<Vec<Finding>>,
}

impl World {
    /// Nodes `n1` to `nN` before podnet has applied anything.
    pub fn bare(nodes: usize) -> Self {
        let (objects, memory) = Default::default();
        let mut world = Self {
            objects,
            state: None,
            memory,
            now: NOW.parse().unwrap(),
            unlisted: "",
            refused: "",
            scanned: Some(Vec::new()),
        };
        world.spec(json!({"podNetwork": {"cidrs": [OLD]}}));
        for n in 1..=nodes {
            let status = json!({
                "addresses": [{"type": "InternalIP", "address": format!("172.30.{}.{}", n / 256, n % 256)}],
                "conditions": [{"type": "Ready", "status": "True"}],
                "capacity": {"pods": "110"},
            });
            world.put(&format!("Node/n{n}"), json!({"status": status}));
        }
        world
    }

    /// A Ready network. Node `nN` has 10.244.N.0/24.
    pub fn ready(nodes: usize) -> Self {
        let mut world = Self::bare(nodes);
        let settings = Settings::from_spec(&world.typed_spec());
        world.state = Some(State { applied: network(OLD), settings, reached_expected_nodes: true, ..State::default() });
        for n in 1..=nodes {
            world.subnets(n, &[(&format!("10.244.{n}.0/24"), "Active")]);
            world.agent(n, "", true);
        }
        world
    }

    /// A Ready network whose spec asks for `NEW`.
    pub fn planning(nodes: usize) -> Self {
        let mut world = Self::ready(nodes);
        world.spec(json!({"podNetwork": {"cidrs": [NEW]}}));
        world
    }

    /// A migration in Moving, with every node switched to 100.96.N.0/24 and all of them in the batch.
    pub fn moving(nodes: usize) -> Self {
        let mut world = Self::planning(nodes);
        world.spec(json!({"migration": {"approval": {"plan": PLAN}, "maxConcurrentNodes": "100%"}}));
        let change = Change::new(network(OLD), network(NEW), &world.typed_spec());
        let mut migration = change.begin(world.now);
        migration.enter(Phase::Moving, world.now);
        migration.batch = (1..=nodes).map(|n| format!("n{n}")).collect();
        world.state.as_mut().unwrap().migration = Some(migration);
        for n in 1..=nodes {
            world.subnets(n, &[(&format!("10.244.{n}.0/24"), "Draining"), (&format!("100.96.{n}.0/24"), "Active")]);
        }
        world
    }

    pub fn migration(&mut self) -> &mut Migration {
        self.state.as_mut().unwrap().migration.as_mut().unwrap()
    }

    /// Creates or patches an object.
    pub fn put(&mut self, object: &str, patch: Value) -> &mut Self {
        let (kind, key) = object.split_once('/').unwrap();
        let (namespace, name) = key.split_once('/').map_or((None, key), |(space, name)| (Some(space), name));
        let fresh = json!({"kind": kind, "metadata": {
            "name": name, "namespace": namespace, "uid": name, "generation": 1, "creationTimestamp": EARLIER,
        }});
        merge(self.objects.entry(object.into()).or_insert(fresh), patch);
        self
    }

    pub fn spec(&mut self, patch: Value) -> &mut Self {
        self.put("NetworkConfig/cluster", json!({"spec": patch}))
    }

    pub fn range(&mut self, range: &str) -> &mut Self {
        self.spec(json!({"podNetwork": {"cidrs": [range]}}))
    }

    pub fn typed_spec(&self) -> NetworkConfigSpec {
        serde_json::from_value(self.objects["NetworkConfig/cluster"]["spec"].clone()).unwrap()
    }

    /// Gives a node subnets that its agent has put in force.
    pub fn subnets(&mut self, n: usize, subnets: &[(&str, &str)]) -> &mut Self {
        let text: Vec<String> = subnets.iter().map(|(cidr, state)| format!("{cidr}={state}")).collect();
        let subnets: Value = subnets.iter().map(|(cidr, state)| json!({"cidr": cidr, "state": state})).collect();
        let object = json!({
            "metadata": {"annotations": {"podnet.dev/subnets": text.join(",")}},
            "spec": {"subnets": subnets},
            "status": {
                "observedGeneration": 1, "agentUID": format!("podnet-agent-{n}"), "ready": true,
                "capabilities": [AGENT_PROTOCOL], "paths": {"crossed": true, "settled": true},
            },
        });
        self.put(&format!("NodeNetwork/n{n}"), object)
    }

    /// Runs a node's agent from `image`; the empty text is the default image.
    pub fn agent(&mut self, n: usize, image: &str, ready: bool) -> &mut Self {
        let revision = addons::agent(&Template { agent_image: image.into(), ..Template::default() }).revision;
        let (key, labels) = (
            format!("kube-system/podnet-agent-{n}"),
            json!({"app.kubernetes.io/name": "podnet-agent", "podnet.dev/revision": revision}),
        );
        self.pod(&key, n, "172.30.0.1", "DaemonSet/podnet-agent").set_ready(&key, ready);
        self.put(&format!("Pod/{key}"), json!({"metadata": {"labels": labels}, "spec": {"hostNetwork": true}}))
    }

    /// A ready pod. `owner` is `Kind/name`, whose name is also the pod's `app` label, or empty.
    pub fn pod(&mut self, key: &str, n: usize, address: &str, owner: &str) -> &mut Self {
        let metadata = owner.split_once('/').map_or(
            json!({}),
            |(kind, name)| json!({"labels": {"app": name}, "ownerReferences": owned_by(kind, name)}),
        );
        let pod = json!({
            "metadata": metadata,
            "spec": {"nodeName": format!("n{n}"), "containers": []},
            "status": {"phase": "Running", "podIPs": [{"ip": address}]},
        });
        self.put(&format!("Pod/{key}"), pod).set_ready(key, true)
    }

    pub fn set_ready(&mut self, key: &str, ready: bool) -> &mut Self {
        let condition = json!({"type": "Ready", "status": if ready { "True" } else { "False" }});
        self.put(&format!("Pod/{key}"), json!({"status": {"conditions": [condition]}}))
    }

    /// The Deployment `default/web`. Its pod `web-N` is on node `nN`, at 10.244.N.10.
    pub fn web(&mut self, replicas: usize) -> &mut Self {
        for n in 1..=replicas {
            self.pod(&format!("default/web-{n}"), n, &format!("10.244.{n}.10"), "ReplicaSet/web");
        }
        let metadata = json!({"ownerReferences": owned_by("Deployment", "web")});
        self.put(
            "ReplicaSet/default/web",
            json!({"metadata": metadata, "spec": {"replicas": replicas, "selector": {}}}),
        )
    }

    /// A budget over the three pods of `web`.
    pub fn budget(&mut self, name: &str, mut spec: Value, allowed: u32) -> &mut Self {
        spec["selector"] = json!({"matchLabels": {"app": "web"}});
        let status = json!({"observedGeneration": 1, "expectedPods": 3, "disruptionsAllowed": allowed});
        self.put(&format!("PodDisruptionBudget/default/{name}"), json!({"spec": spec, "status": status}))
    }

    pub fn endpoints(&mut self, service: &str, addresses: &[&str]) -> &mut Self {
        let labels = json!({"kubernetes.io/service-name": service.split_once('/').unwrap().1});
        let endpoints: Value = addresses.iter().map(|address| json!({"addresses": [address]})).collect();
        let slice = json!({"metadata": {"labels": labels}, "addressType": "IPv4", "endpoints": endpoints});
        self.put(&format!("EndpointSlice/{service}"), slice)
    }

    /// A webhook that the Service `default/web` serves.
    pub fn webhook(&mut self, failure_policy: &str) -> &mut Self {
        let client = json!({"service": {"namespace": "default", "name": "web"}});
        let hook = json!({"name": "gate.example.com", "clientConfig": client, "failurePolicy": failure_policy});
        self.put("ValidatingWebhookConfiguration/gate", json!({"webhooks": [hook]}))
    }

    pub fn snapshot(&self) -> Snapshot {
        let mut world = self.clone();
        if let Some(state) = &self.state {
            let map = json!({"data": state.encode()});
            world.objects.remove(STATE_MAP);
            world.put(STATE_MAP, map.clone()).put(STATE_COPY, map);
            world.put("DaemonSet/kube-system/podnet-agent", json!({"status": {"observedGeneration": 1}}));
            let applied = Applied {
                uid: "podnet-agent".into(),
                generation: 1,
                digest: addons::workloads(&state.template, &[])[0].fingerprint(),
            };
            world.memory.applied.insert("podnet-agent".into(), applied);
        }
        let mut reader = Reader(&world, Snapshot { memory: world.memory.clone(), ..Snapshot::default() });
        observe::each_source(&mut reader);
        reader.visit::<DefinitionMeta>();
        reader.1.remember(self.now);
        reader.1
    }

    /// Decides, storing the state as the operator would, up to the first pass that does more than that.
    pub fn decide(&mut self) -> Decision {
        for _ in 0..10 {
            let decision = decide(&self.snapshot(), &Install::default(), self.now);
            self.state = decision.state.clone().or(self.state.take());
            if let Some(Action::ReviewRights(rights)) =
                decision.actions.iter().find(|it| matches!(it, Action::ReviewRights(_)))
            {
                // A test withholds a right by answering for it first.
                for &right in rights {
                    self.memory.rights.insert(right, (self.memory.may(right).unwrap_or(true), self.now));
                }
                continue;
            }
            if let Some(Action::Scan(order)) = decision.actions.iter().find(|it| matches!(it, Action::Scan(_)))
                && let Some(findings) = self.scanned.clone()
            {
                self.memory.scan = Some(Scan { order: *order.clone(), began: self.now, ended: self.now, findings });
                continue;
            }
            if decision.status.is_some() || decision.state.is_none() {
                return decision;
            }
        }
        panic!("the state does not settle: {:?}", self.state);
    }

    /// Writes the parts of the peer table that the next pass asks for.
    pub fn publish(&mut self) -> &mut Self {
        for action in self.decide().actions {
            if let Action::Publish { part, .. } = action {
                let map = json!({"metadata": {"labels": {"podnet.dev/peer-table": ""}}, "data": part.encode()});
                self.put(&format!("ConfigMap/kube-system/{}", part.name()), map);
            }
        }
        self
    }

    /// The status that the next pass writes, or else the one that it leaves.
    pub fn status(&mut self) -> NetworkConfigStatus {
        let written = self.decide().status;
        written
            .unwrap_or_else(|| serde_json::from_value(self.objects["NetworkConfig/cluster"]["status"].clone()).unwrap())
    }

    /// The reason of the Ready condition.
    pub fn reason(&mut self) -> String {
        self.status().condition("Ready").unwrap().reason.clone()
    }

    /// The names of the workload and agent pods that the next pass takes away.
    pub fn disrupted(&mut self) -> Vec<String> {
        let name = |action| match action {
            Action::Evict { key, .. } | Action::RestartAgent { key, .. } | Action::Withdraw { key, .. } => {
                Some(key.split_once('/')?.1.to_owned())
            }
            _ => None,
        };
        self.decide().actions.into_iter().filter_map(name).collect()
    }
}

fn owned_by(kind: &str, name: &str) -> Value {
    json!([{"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": name, "controller": true}])
}

struct Reader<'a>(&'a World, Snapshot);

impl Visitor for Reader<'_> {
    fn visit<K: Source>(&mut self) {
        let (kind, store) = (<K as Resource>::kind(&()), K::store(&mut self.1));
        store.refuse((kind == self.0.refused).then(|| format!("no right to {kind}")));
        if kind == self.0.unlisted || kind == self.0.refused {
            return;
        }
        let is_named = |object: &&Value| {
            K::NAME.is_none_or(|name| object["metadata"]["name"] == name)
                && (object["apiVersion"] == "crd.projectcalico.org/v1")
                    == (K::group(&()) == addons::calico::sources::GROUP)
        };
        for object in self.0.objects.values().filter(|object| object["kind"] == *kind).filter(is_named) {
            let mut object = object.clone();
            object["apiVersion"] = K::api_version(&()).into();
            let object: K = serde_json::from_value(object).unwrap();
            let (key, version) = object.identity();
            store.observe(&key, version, Some(object.compact()));
        }
        store.end_list();
    }
}
