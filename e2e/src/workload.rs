//! Six servers behind a Service, and a caller on each node.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Result, ensure};

use crate::kubectl::{elements, string};
use crate::recorder::Recorder;
use crate::{CALL_DEADLINE, Cluster, Mark, Pod, TRAFFIC_PORT, Tally, secs, wait_for, wait_until};

/// How many replicas the Deployment `server` has.
pub const SERVERS: usize = 6;

/// The key of the taint that keeps the workload off a node.
pub const SPARE_TAINT: &str = "example.com/spare";

/// The callers stop by themselves this long after they are deployed.
const LIFETIME: Duration = secs(30 * 60);
const SELECTOR: &str = "workload=traffic";

/// In namespace `default`: the Deployment, Service and PodDisruptionBudget `server`, and the DaemonSet
/// `caller`. Each caller opens 20 connections a second to each ClusterIP and never retries.
pub struct Workload<'a> {
    cluster: &'a Cluster,
    targets: Vec<SocketAddr>,
    recorder: Recorder,
    original: Vec<Pod>,
    started: Mark,
}

impl<'a> Workload<'a> {
    /// Deploys the workload, and returns once every running node's caller is calling. The pod network must work.
    #[track_caller]
    pub fn deploy(cluster: &'a Cluster) -> Self {
        cluster.load_traffic_image();
        cluster.wait_schedulable();
        cluster.apply(include_str!("../manifests/servers.yaml"));
        if cluster.wait_pods("default", "app=server", SERVERS)[0].ips.len() == 1 {
            cluster.kubectl(&["patch", "service", "server", "-p", r#"{"spec": {"ipFamilyPolicy": "SingleStack"}}"#]);
        }
        let service = cluster.kubectl_json(&["get", "service", "server"]);
        let target = |ip| SocketAddr::new(string(ip).parse().expect("a ClusterIP is an address"), TRAFFIC_PORT);
        let targets: Vec<SocketAddr> = elements(&service["spec"]["clusterIPs"]).iter().map(target).collect();
        for node in cluster.running_nodes() {
            for &target in &targets {
                wait_for(&format!("node{node} to reach {target}"), secs(60), || {
                    cluster.call_from_node(node, target, 0)
                });
            }
        }

        let started = Mark::now();
        let until = (started.0 + LIFETIME.as_millis()) / 1000;
        let list = targets.iter().map(SocketAddr::to_string).collect::<Vec<_>>().join(",");
        let callers = include_str!("../manifests/callers.yaml");
        cluster.apply(&callers.replace("$UNTIL", &until.to_string()).replace("$TARGETS", &list));
        let pods = format!("/api/v1/namespaces/default/pods?labelSelector={SELECTOR}");
        let recorder = cluster.record(&pods, |pod| string(&pod["metadata"]["uid"]));
        let original = cluster.wait_pods("default", SELECTOR, SERVERS + cluster.running_nodes().len());
        let workload = Self { cluster, targets, recorder, original, started };
        for node in cluster.running_nodes() {
            wait_until(&format!("a call from node{node}"), secs(30), || !workload.log_of(node).is_empty());
        }
        workload
    }

    /// The Service's addresses, one per family.
    pub fn targets(&self) -> &[SocketAddr] {
        &self.targets
    }

    /// The present moment, for [`Self::tally_since`].
    pub fn mark(&self) -> Mark {
        Mark::now()
    }

    /// Every call so far. Takes as long as [`Self::tally_since`].
    pub fn tally(&self) -> Tally {
        self.tally_since(self.started)
    }

    /// The calls begun between a mark and now. It first waits out the deadline of those in flight,
    /// which would otherwise hide the last two seconds of losses.
    pub fn tally_since(&self, mark: Mark) -> Tally {
        let end = Mark::now();
        assert!(end.0 < self.started.0 + LIFETIME.as_millis(), "the callers stopped after {LIFETIME:?}");
        thread::sleep(CALL_DEADLINE + Duration::from_millis(300));
        let log: String = self.cluster.known_nodes().map(|node| self.log_of(node)).collect();
        Tally::of(&log, mark..end)
    }

    /// The servers and callers that exist now.
    #[track_caller]
    pub fn pods(&self) -> Vec<Pod> {
        self.cluster.pods("default", SELECTOR)
    }

    /// The servers and callers as they were when [`Self::deploy`] returned.
    pub fn original_pods(&self) -> &[Pod] {
        &self.original
    }

    /// Waits until the six servers and one caller per running node are ready, with no other pod left.
    #[track_caller]
    pub fn wait_ready(&self) -> Vec<Pod> {
        self.cluster.wait_pods(
            "default",
            SELECTOR,
            SERVERS + self.cluster.running_nodes().into_iter().filter(|it| self.is_open(*it)).count(),
        )
    }

    /// Whether a node takes a caller.
    fn is_open(&self, node: u32) -> bool {
        let node = self.cluster.try_get(&format!("/api/v1/nodes/node{node}"));
        !node.is_ok_and(|node| node["spec"]["taints"].to_string().contains(SPARE_TAINT))
    }

    /// How many distinct servers and callers have ever existed.
    #[track_caller]
    pub fn pods_ever(&self) -> usize {
        // Tests restart the API server under a workload, so a gap is no failure here.
        let mut uids: BTreeSet<String> = self.recorder.lines_seen();
        uids.extend(self.original.iter().cloned().chain(self.pods()).map(|pod| pod.uid));
        uids.len()
    }

    /// How many pods have been created since the original ones.
    #[track_caller]
    pub fn pods_restarted(&self) -> usize {
        self.pods_ever() - self.original.len()
    }

    /// Panics unless every original pod is gone and was replaced exactly once.
    #[track_caller]
    pub fn assert_each_restarted_once(&self) {
        let now = self.wait_ready();
        let kept: Vec<&Pod> = now.iter().filter(|pod| self.original.iter().any(|old| old.uid == pod.uid)).collect();
        assert!(kept.is_empty(), "these pods never restarted: {kept:#?}");
        assert_eq!(self.pods_restarted(), self.original.len(), "pods created, against the original pods");
    }

    /// Panics if a pod was created or deleted, or a container restarted.
    #[track_caller]
    pub fn assert_none_restarted(&self) {
        let lives = |pods: &[Pod]| pods.iter().map(|pod| (pod.name.clone(), pod.restarts)).collect::<Vec<_>>();
        assert_eq!(lives(&self.pods()), lives(&self.original), "pods and their restart counts, now and at first");
        assert_eq!(self.pods_restarted(), 0, "pods created since the original ones");
    }

    /// The whole lines that a node's callers have written.
    fn log_of(&self, node: u32) -> String {
        let path = self.cluster.state_dir().join(format!("node{node}/disk/var/log/traffic/calls"));
        let mut log = fs::read_to_string(path).unwrap_or_default();
        log.truncate(log.rfind('\n').map_or(0, |newline| newline + 1));
        log
    }
}

impl Cluster {
    /// Waits until every running node takes pods. The scheduler would put them all on the first node to turn Ready.
    #[track_caller]
    pub fn wait_schedulable(&self) {
        for node in self.running_nodes() {
            wait_for(&format!("node{node} to take pods"), secs(120), || schedulable(self, node));
        }
    }
}

fn schedulable(cluster: &Cluster, node: u32) -> Result<()> {
    let node = cluster.try_get(&format!("/api/v1/nodes/node{node}"))?;
    let taints = &node["spec"]["taints"];
    let is_temporary = |key: String| key.ends_with("/not-ready") || key.ends_with("/network-unavailable");
    ensure!(!elements(taints).iter().any(|taint| is_temporary(string(&taint["key"]))), "its taints are {taints}");
    Ok(())
}
