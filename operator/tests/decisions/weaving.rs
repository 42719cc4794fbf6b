//! Clusters that run Weave.

use podnet::addons;
use podnet::model::{Action, Applied};
use serde_json::{Value, json};

use crate::common::{World, merge};

pub const WEAVE: &str = "10.32.0.0/12";
pub const DAEMON_SET: &str = "DaemonSet/kube-system/weave-net";

impl World {
    /// A cluster that asks for Weave and has none.
    pub fn fresh(nodes: usize) -> Self {
        let mut world = Self::bare(nodes);
        world.range(WEAVE).spec(json!({"addon": {"type": "Weave"}}));
        world
    }

    /// A cluster that runs someone else's Weave, whose router has these fields, and that asks to adopt it.
    pub fn found(nodes: usize, fields: Value) -> Self {
        let mut router = json!({"name": "weave", "image": "example.com/router:1"});
        merge(&mut router, fields);
        let pod = json!({"containers": [router, {"name": "weave-npc", "image": "example.com/policy:1"}]});
        let mut world = Self::fresh(nodes);
        world.spec(json!({"addon": {"adopt": true}})).put(DAEMON_SET, json!({"spec": {"template": {"spec": pod}}}));
        for n in 1..=nodes {
            let key = format!("kube-system/weave-net-{n}");
            world.pod(&key, n, "172.30.0.1", "DaemonSet/weave-net");
            world.put(&format!("Pod/{key}"), json!({"spec": {"hostNetwork": true}}));
        }
        world
    }

    /// The same once it is adopted and every agent has reported.
    pub fn adopted(nodes: usize, fields: Value) -> Self {
        let mut world = Self::found(nodes, fields);
        world.settle();
        for n in 1..=nodes {
            world.agent(n, "", true).subnets(n, &[]).reports(n, json!({}));
        }
        world.settle();
        world
    }

    /// Has a node's agent confirm its role and the peer table, with a ring unless `status` says otherwise.
    pub fn reports(&mut self, n: usize, status: Value) -> &mut Self {
        let role = addons::desired(self.state.as_ref().unwrap()).role(&format!("n{n}")).unwrap().id();
        let checkpoint = self.snapshot().table().header.unwrap().checkpoint.clone();
        let mut report = json!({"checkpoint": checkpoint, "addon": {"role": role, "ring": true}});
        merge(&mut report, status);
        self.put(&format!("NodeNetwork/n{n}"), json!({"status": report}))
    }

    /// Runs a few passes, writing the peer table and Weave's DaemonSet. Returns every other action.
    pub fn settle(&mut self) -> Vec<Action> {
        let mut others = Vec::new();
        for _ in 0..4 {
            for action in self.decide().actions {
                match action {
                    Action::Publish { part, .. } => {
                        let map =
                            json!({"metadata": {"labels": {"podnet.dev/peer-table": "true"}}, "data": part.encode()});
                        self.put(&format!("ConfigMap/kube-system/{}", part.name()), map);
                    }
                    Action::ApplyAddon { workload, .. } if workload.name == "weave-net" => {
                        self.put(DAEMON_SET, workload.manifests.last().unwrap().clone());
                        self.put(DAEMON_SET, json!({"status": {"observedGeneration": 1}}));
                        let applied =
                            Applied { uid: "weave-net".into(), generation: 1, digest: workload.fingerprint() };
                        self.memory.applied.insert("weave-net".into(), applied);
                    }
                    other => others.push(other),
                }
            }
        }
        others
    }

    /// The consensus size that the peer table gives each node. An observer has none.
    pub fn founders(&mut self) -> Vec<Option<u32>> {
        self.settle();
        self.snapshot().table().peers.values().map(|peer| peer.role.as_ref().unwrap().founders).collect()
    }
}
