//! Lists pods, and runs the `traffic` program in pods, on nodes and on the LAN.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::api::pods_path;
use crate::command::must;
use crate::kubectl::{elements, string};
use crate::paths::{text, traffic_binary};
use crate::{Cluster, secs, wait_for};

/// The image with `traffic` as its entrypoint, and busybox.
pub const TRAFFIC_IMAGE: &str = "local/traffic";
/// The port of every server that the harness starts.
pub const TRAFFIC_PORT: u16 = 8080;

/// What tests need to know of a pod.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pod {
    /// Its name.
    pub name: String,
    /// Its UID.
    pub uid: String,
    /// Its node's name; empty until it is scheduled.
    pub node: String,
    /// Its addresses, one per family.
    pub ips: Vec<IpAddr>,
    /// Whether it is Ready and not being deleted.
    pub ready: bool,
    /// How often its containers have restarted in place.
    pub restarts: u64,
}

impl Pod {
    fn parse(pod: &Value) -> Self {
        let (metadata, status) = (&pod["metadata"], &pod["status"]);
        let is_ready = |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
        Self {
            name: string(&metadata["name"]),
            uid: string(&metadata["uid"]),
            node: string(&pod["spec"]["nodeName"]),
            ips: elements(&status["podIPs"]).iter().filter_map(|entry| entry["ip"].as_str()?.parse().ok()).collect(),
            ready: metadata["deletionTimestamp"].is_null() && elements(&status["conditions"]).iter().any(is_ready),
            restarts: elements(&status["containerStatuses"]).iter().filter_map(|c| c["restartCount"].as_u64()).sum(),
        }
    }
}

/// A server's answer to one call.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reply {
    /// The source address that the server saw.
    pub source: IpAddr,
    /// The server's host name: a pod's name, or `lan`.
    pub server: String,
}

impl Reply {
    fn parse(line: String) -> Result<Self> {
        let (source, server) = line.split_once(' ').with_context(|| format!("not a reply: {line}"))?;
        Ok(Self { source: source.parse()?, server: server.to_owned() })
    }
}

impl Cluster {
    /// The pods that match a label selector (empty for all), by name.
    #[track_caller]
    pub fn pods(&self, namespace: &str, selector: &str) -> Vec<Pod> {
        must(self.try_pods(namespace, selector))
    }

    /// As [`Self::pods`], but an error while the API server is down.
    pub fn try_pods(&self, namespace: &str, selector: &str) -> Result<Vec<Pod>> {
        let list = self.try_get(&pods_path(namespace, selector))?;
        Ok(elements(&list["items"]).iter().map(Pod::parse).collect())
    }

    /// Waits up to two minutes until exactly `count` pods match and all are ready.
    #[track_caller]
    pub fn wait_pods(&self, namespace: &str, selector: &str, count: usize) -> Vec<Pod> {
        wait_for(&format!("{count} ready pods with {selector}"), secs(120), || {
            let pods = self.try_pods(namespace, selector)?;
            ensure!(pods.len() == count && pods.iter().all(|pod| pod.ready), "there are {pods:#?}");
            Ok(pods)
        })
    }

    /// Runs a command in a pod and returns its standard output.
    #[track_caller]
    pub fn in_pod(&self, namespace: &str, pod: &str, command: &[&str]) -> String {
        must(self.try_in_pod(namespace, pod, command))
    }

    /// Runs a command in a pod. The error holds what it printed.
    pub fn try_in_pod(&self, namespace: &str, pod: &str, command: &[&str]) -> Result<String> {
        self.try_kubectl(&[&["exec", "-n", namespace, pod, "--"], command].concat())
    }

    /// Loads [`TRAFFIC_IMAGE`], for a test's own manifests.
    pub fn load_traffic_image(&self) {
        self.load_programs(TRAFFIC_IMAGE, &[text(&traffic_binary())]);
    }

    /// Starts a bare pod in `default`, labelled `app=<name>`, that serves on [`TRAFFIC_PORT`] and, if
    /// given, on a host port. Returns once it is ready.
    #[track_caller]
    pub fn start_server_pod(&self, name: &str, node: u32, host_port: Option<u16>) -> Pod {
        self.load_traffic_image();
        let container = json!({
            "name": "server", "image": TRAFFIC_IMAGE, "imagePullPolicy": "Never",
            "args": ["serve", TRAFFIC_PORT.to_string()],
            "ports": [{"containerPort": TRAFFIC_PORT, "hostPort": host_port.unwrap_or(0)}],
            "readinessProbe": {"tcpSocket": {"port": TRAFFIC_PORT}, "periodSeconds": 1},
        });
        let pod = json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {"name": name, "namespace": "default", "labels": {"app": name}},
            "spec": {"nodeName": format!("node{node}"), "terminationGracePeriodSeconds": 4, "containers": [container]},
        });
        self.apply(&pod.to_string());
        self.wait_pods("default", &format!("app={name}"), 1).remove(0)
    }

    /// Starts a server on [`TRAFFIC_PORT`] of each address of the LAN's gateway. It ends with the cluster.
    #[track_caller]
    pub fn serve_on_lan(&self) {
        self.on_lan(&format!("'{}' serve {TRAFFIC_PORT} >/run/traffic.log 2>&1 &", text(&traffic_binary())));
        wait_for("the LAN's server", secs(10), || self.call_from_lan((crate::LAN_IPV4, TRAFFIC_PORT), 0));
    }

    /// Makes one call from a pod of `default` that runs [`TRAFFIC_IMAGE`], with `size` bytes each way.
    pub fn call_from_pod(&self, pod: &str, target: impl Into<SocketAddr>, size: usize) -> Result<Reply> {
        let command = ["traffic", "call", &target.into().to_string(), &size.to_string()];
        self.try_in_pod("default", pod, &command).and_then(Reply::parse)
    }

    /// Makes one call from a node's own network.
    pub fn call_from_node(&self, node: u32, target: impl Into<SocketAddr>, size: usize) -> Result<Reply> {
        self.try_on_node(node, &call_script(target.into(), size)).and_then(Reply::parse)
    }

    /// Makes one call from the LAN's gateway.
    pub fn call_from_lan(&self, target: impl Into<SocketAddr>, size: usize) -> Result<Reply> {
        self.try_on_lan(&call_script(target.into(), size)).and_then(Reply::parse)
    }
}

fn call_script(target: SocketAddr, size: usize) -> String {
    format!("'{}' call '{target}' {size}", text(&traffic_binary()))
}
