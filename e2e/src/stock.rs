//! Debian's nginx and Redis under traffic, and a caller that no migration restarts.

use std::net::SocketAddr;
use std::time::Duration;
use std::{fs, thread};

use anyhow::ensure;
use serde_json::{Value, json};

use crate::kubectl::string;
use crate::{CALL_DEADLINE, Cluster, Mark, TRAFFIC_IMAGE, Tally, node_ipv4, secs, wait_for, wait_until};

/// A pod on node 1's host network that calls one Service 20 times a second. To a UDP Service it sends one flow.
pub struct Caller<'a> {
    cluster: &'a Cluster,
    name: String,
}

impl<'a> Caller<'a> {
    /// Starts it, and returns once it has had 20 answers in a row.
    #[track_caller]
    pub fn start(cluster: &'a Cluster, namespace: &str, service: &str) -> Self {
        let spec = cluster.kubectl_json(&["get", "service", "-n", namespace, service])["spec"].take();
        let port = spec["ports"][0]["port"].as_u64().expect("a Service has a port") as u16;
        let target = SocketAddr::new(string(&spec["clusterIP"]).parse().expect("a ClusterIP is an address"), port);
        Self::start_at(cluster, service, &spec["ports"][0], target)
    }

    /// The same for the Service's NodePort on another node, to which the caller is a host outside the cluster.
    #[track_caller]
    pub fn start_at_node_port(cluster: &'a Cluster, namespace: &str, service: &str, node: u32) -> Self {
        let port = cluster.kubectl_json(&["get", "service", "-n", namespace, service])["spec"]["ports"][0].take();
        let node_port = port["nodePort"].as_u64().expect("the Service has a NodePort") as u16;
        Self::start_at(cluster, service, &port, SocketAddr::new(node_ipv4(node), node_port))
    }

    #[track_caller]
    fn start_at(cluster: &'a Cluster, service: &str, port: &Value, target: SocketAddr) -> Self {
        let command = if port["protocol"] == "UDP" { "flow" } else { "load" };
        let (name, until) = (format!("calls-{service}"), Mark::now().millis() / 1000 + 3600);
        let container = json!({
            "name": "caller",
            "image": TRAFFIC_IMAGE,
            "imagePullPolicy": "Never",
            "args": [command, format!("/log/{name}"), until.to_string(), target.to_string()],
            "volumeMounts": [{"name": "log", "mountPath": "/log"}],
        });
        let log = json!({"name": "log", "hostPath": {"path": "/var/log/traffic", "type": "DirectoryOrCreate"}});
        let spec = json!({"nodeName": "node1", "hostNetwork": true, "containers": [container], "volumes": [log]});
        cluster
            .apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}).to_string());
        let caller = Self { cluster, name };
        caller.wait_answers(secs(60));
        caller
    }

    /// Waits until 20 calls in a row, all begun from now on, have been answered.
    #[track_caller]
    pub fn wait_answers(&self, timeout: Duration) {
        let start = Mark::now();
        wait_for(&format!("answers to {}", self.name), timeout, || {
            let log = self.log();
            let tally = Tally::of(&log, start..Mark::now());
            let in_a_row = log.lines().rev().take_while(|line| line.contains(" ok ")).count();
            ensure!(tally.calls >= 20 && in_a_row >= 20, "{tally}");
            Ok(())
        });
    }

    fn log(&self) -> String {
        let path = self.cluster.state_dir().join("node1/disk/var/log/traffic").join(&self.name);
        let mut log = fs::read_to_string(path).unwrap_or_default();
        log.truncate(log.rfind('\n').map_or(0, |newline| newline + 1));
        log
    }

    /// The calls begun since a mark, once those in flight have ended.
    pub fn tally_since(&self, mark: Mark) -> Tally {
        let end = Mark::now();
        thread::sleep(CALL_DEADLINE + Duration::from_millis(300));
        Tally::of(&self.log(), mark..end)
    }

    /// The start, in milliseconds, and the last word of each call that was answered.
    fn answers(&self) -> Vec<(u128, String)> {
        let answer = |line: &str| Some((line.split(' ').next()?.parse().ok()?, line.rsplit(' ').next()?.into()));
        let mut answers = Vec::from_iter(self.log().lines().filter(|line| line.contains(" ok ")).filter_map(answer));
        answers.sort();
        answers
    }

    /// The longest time without an answer since a mark. It first waits for answers to come again.
    pub fn longest_pause_since(&self, mark: Mark) -> Duration {
        let now = Mark::now().millis();
        wait_until("an answer", secs(60), || self.answers().last().is_some_and(|last| last.0 > now));
        let answers = self.answers();
        let pauses = answers.windows(2).filter(|pair| pair[1].0 >= mark.millis()).map(|pair| pair[1].0 - pair[0].0);
        Duration::from_millis(pauses.max().unwrap_or(0) as u64)
    }

    /// The highest count that the database has acknowledged.
    pub fn highest_count(&self) -> u64 {
        self.answers().iter().filter_map(|(_, count)| count.parse().ok()).max().unwrap_or(0)
    }

    /// Panics if the database has given out a count twice, which it does after it has lost a write that it had acknowledged.
    #[track_caller]
    pub fn assert_no_write_lost(&self) {
        let mut counts = Vec::from_iter(self.answers().into_iter().map(|(_, count)| count));
        let all = counts.len();
        counts.sort();
        counts.dedup();
        assert!(all > 0 && counts.len() == all, "{all} writes were acknowledged, with {} counts", counts.len());
    }
}

/// In namespace `stock`: three replicas of nginx, and one Redis with its data on node 2.
pub struct Stock<'a> {
    /// Asks nginx for a page.
    pub pages: Caller<'a>,
    /// Has Redis count up.
    pub writes: Caller<'a>,
}

impl<'a> Stock<'a> {
    /// Deploys both, and returns once both answer. The pod network must work.
    #[track_caller]
    pub fn deploy(cluster: &'a Cluster) -> Self {
        load_images(cluster);
        cluster.apply(include_str!("../manifests/stock.yaml"));
        cluster.wait_pods("stock", "app", 4);
        Self { pages: Caller::start(cluster, "stock", "nginx"), writes: Caller::start(cluster, "stock", "redis") }
    }

    /// Deploys the Deployment `edge` in `default`: an nginx on each of two nodes, behind a NodePort with the traffic
    /// policy Local. Returns a caller of node 2's port.
    #[track_caller]
    pub fn deploy_edge(cluster: &'a Cluster) -> Caller<'a> {
        load_images(cluster);
        cluster.apply(include_str!("../manifests/edge.yaml"));
        cluster.wait_pods("default", "app=edge", 2);
        Caller::start_at_node_port(cluster, "default", "edge", 2)
    }
}

fn load_images(cluster: &Cluster) {
    cluster.load_traffic_image();
    cluster.load_programs("local/stock", &["/usr/sbin/nginx", "redis-server"]);
}
