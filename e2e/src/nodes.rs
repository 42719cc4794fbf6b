//! The nodes and the LAN as machines. Nodes are numbered from 1; node 1 also runs the control plane.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::{Context, Result};

use crate::Cluster;
use crate::command::must;
use crate::turns::count_nodes;

/// The LAN's gateway, which stands in for a host outside the cluster.
pub const LAN_IPV4: IpAddr = IpAddr::V4(Ipv4Addr::new(172, 30, 0, 1));
/// The same gateway's IPv6 address.
pub const LAN_IPV6: IpAddr = IpAddr::V6(Ipv6Addr::new(0xfd30, 0, 0, 0, 0, 0, 0, 1));

/// A node's IPv4 address.
pub fn node_ipv4(node: u32) -> IpAddr {
    format!("172.30.0.{}", 10 + node).parse().expect("a node number is at most 89")
}

/// A node's IPv6 address.
pub fn node_ipv6(node: u32) -> IpAddr {
    format!("fd30::{}", 10 + node).parse().expect("a node number is at most 89")
}

/// A signal for a container's process 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Signal {
    /// Ends it with no chance to clean up.
    Kill,
    /// Freezes it.
    Stop,
    /// Wakes it.
    Cont,
}

impl Cluster {
    /// Runs a shell script on a node and returns its standard output.
    #[track_caller]
    pub fn on_node(&self, node: u32, script: &str) -> String {
        must(self.try_on_node(node, script))
    }

    /// Runs a shell script on a node. The error holds what it printed.
    pub fn try_on_node(&self, node: u32, script: &str) -> Result<String> {
        self.try_script(&["exec", &node.to_string(), "sh", "-ec", script])
    }

    /// Runs a shell script on the LAN's gateway, whose interface is `br0`.
    #[track_caller]
    pub fn on_lan(&self, script: &str) -> String {
        must(self.try_on_lan(script))
    }

    /// Runs a shell script on the LAN's gateway. The error holds what it printed.
    pub fn try_on_lan(&self, script: &str) -> Result<String> {
        self.try_script(&["exec", "lan", "sh", "-ec", script])
    }

    /// Boots a new or halted node, and returns once its Node exists.
    #[track_caller]
    pub fn join(&self, node: u32) {
        self.script(&["join", &node.to_string()]);
        count_nodes(self.running_nodes().len() as u32);
    }

    /// Boots a new node that registers with taints, such as `podnet.dev/not-ready=true:NoSchedule`.
    #[track_caller]
    pub fn join_with_taints(&self, node: u32, taints: &str) {
        self.script(&["join", &node.to_string(), taints]);
        count_nodes(self.running_nodes().len() as u32);
    }

    /// Cuts a node's power. Its disk and its Node object stay.
    #[track_caller]
    pub fn halt(&self, node: u32) {
        self.script(&["halt", &node.to_string()]);
    }

    /// Kills a service of a node, such as `kube-apiserver` on node 1 or `kubelet`, and keeps it down.
    #[track_caller]
    pub fn stop_service(&self, node: u32, service: &str) {
        self.script(&["stop", &node.to_string(), service]);
    }

    /// Starts a stopped service. For the API server, returns once it is ready.
    #[track_caller]
    pub fn start_service(&self, node: u32, service: &str) {
        self.script(&["start", &node.to_string(), service]);
    }

    /// Kills the API server, and returns once it is ready again.
    #[track_caller]
    pub fn restart_api_server(&self) {
        self.script(&["restart", "1", "kube-apiserver"]);
    }

    /// Kills the controller manager and starts it again.
    #[track_caller]
    pub fn restart_controller_manager(&self) {
        self.script(&["restart", "1", "kube-controller-manager"]);
    }

    /// All that a service of a node has logged.
    #[track_caller]
    pub fn service_log(&self, node: u32, service: &str) -> String {
        let path = self.state_dir().join(format!("node{node}/{service}.log"));
        String::from_utf8_lossy(&must(fs::read(&path).with_context(|| path.display().to_string()))).into_owned()
    }

    /// The nodes that have power and a kubelet.
    pub fn running_nodes(&self) -> Vec<u32> {
        self.known_nodes().filter(|node| self.state_dir().join(format!("node{node}/worker")).exists()).collect()
    }

    /// The nodes that have ever booted.
    pub(crate) fn known_nodes(&self) -> impl Iterator<Item = u32> {
        (1..=89).filter(|node| self.state_dir().join(format!("node{node}")).exists())
    }

    /// Signals process 1 of each running container of a pod.
    #[track_caller]
    pub fn signal_pod(&self, namespace: &str, pod: &str, signal: Signal) {
        must(self.try_signal_pod(namespace, pod, signal));
    }

    /// As [`Self::signal_pod`], but an error if no container is running. It asks each node's
    /// containerd, so it works while the API server is down.
    pub fn try_signal_pod(&self, namespace: &str, pod: &str, signal: Signal) -> Result<()> {
        let signal = format!("{signal:?}").to_uppercase();
        let filter = format!(
            r#"labels."io.kubernetes.pod.namespace"=="{namespace}",labels."io.kubernetes.pod.name"=="{pod}",labels."io.cri-containerd.kind"==container"#
        );
        let script = format!(
            r#"for id in $(ctr -n k8s.io containers list -q '{filter}'); do
                 ctr -n k8s.io tasks list | while read -r task pid status; do
                   if [ "$task $status" = "$id RUNNING" ]; then kill -s {signal} "$pid"; echo "$pid"; fi
                 done
               done"#
        );
        for node in self.running_nodes() {
            if !self.try_on_node(node, &script)?.is_empty() {
                return Ok(());
            }
        }
        anyhow::bail!("no node has a running container of pod {namespace}/{pod}")
    }
}
