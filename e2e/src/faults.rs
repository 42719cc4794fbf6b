//! Ways to break the network between nodes, and disturbances that must not count as broken.

use std::time::Duration;

use serde_json::{Value, json};

use crate::kubectl::{elements, string};
use crate::{Cluster, secs};

/// Something that loses pod packets on one node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// Its firewall drops the UDP of every addon's tunnel on the way in.
    TunnelIn,
    /// The same on the way out.
    TunnelOut,
    /// Both.
    TunnelBoth,
    /// Its port on the LAN's switch takes less than its own link does.
    SmallMtu,
    /// Its firewall drops new forwarded connections.
    Forwarding,
}

const TUNNELS: &str = "udp dport { 4789, 8472, 6783, 6784 } drop";

/// The commands that add a chain with one rule to the table `trouble`.
fn chain(hook: &str, rule: &str) -> String {
    format!("nft 'table inet trouble {{ chain {hook} {{ type filter hook {hook} priority 10; {rule}; }}; }}'\n")
}

/// A NetworkPolicy that denies everything in a namespace.
pub fn default_deny(namespace: &str) -> String {
    let (metadata, spec) = (
        json!({"name": "deny", "namespace": namespace}),
        json!({"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}),
    );
    json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": metadata, "spec": spec})
        .to_string()
}

impl Cluster {
    /// Drops what matches `rule` at a hook of a node, until [`Self::mend`].
    #[track_caller]
    pub fn filter(&self, node: u32, hook: &str, rule: &str) {
        self.on_node(node, &chain(hook, rule));
    }

    /// Breaks a node until [`Self::mend`].
    #[track_caller]
    pub fn inflict(&self, node: u32, fault: Fault) {
        match fault {
            Fault::TunnelIn => self.filter(node, "input", TUNNELS),
            Fault::TunnelOut => self.filter(node, "output", TUNNELS),
            Fault::TunnelBoth => drop(self.on_node(node, &(chain("input", TUNNELS) + &chain("output", TUNNELS)))),
            Fault::SmallMtu => {
                // The node's connection to the API server has to find the smaller size, or no agent reports the fault.
                for end in [1, node] {
                    self.on_node(end, "sysctl -qw net.ipv4.tcp_mtu_probing=1");
                }
                self.on_lan(&format!("ip link set node{node} mtu 1400"));
            }
            Fault::Forwarding => self.filter(node, "forward", "ct state new drop"),
        }
    }

    /// Ends every fault and filter of a node.
    #[track_caller]
    pub fn mend(&self, node: u32) {
        self.on_node(node, "nft 'add table inet trouble; delete table inet trouble'");
        self.on_lan(&format!("ip link set node{node} mtu 1500"));
    }

    /// Has a node lose 1% of all packets, filter ICMP, and close every port of the host that Kubernetes does not need.
    #[track_caller]
    pub fn make_awkward(&self, node: u32) {
        let icmp = "meta l4proto icmp drop; icmpv6 type { echo-request, echo-reply } drop";
        let closed = "ct state established accept; iif lo accept; udp dport { 4789, 8472, 6783, 6784 } accept; \
                      tcp dport { 6443, 6783, 10250 } accept; meta l4proto { tcp, udp } drop";
        self.filter(node, "input", &format!("{icmp}; {closed}"));
        self.filter(node, "forward", icmp);
        self.filter(node, "prerouting", "iifname eth0 numgen random mod 100 == 0 drop");
    }

    /// Waits until the status blames exactly these nodes for lost packets, with `phrase` in each message.
    #[track_caller]
    pub fn wait_blamed(&self, nodes: &[u32], phrase: &str, timeout: Duration) {
        let is_so = |config: &Value| {
            let holds = |kind: &str, status: &str| {
                elements(&config["status"]["conditions"]).iter().any(|it| it["type"] == kind && it["status"] == status)
            };
            let not_ready = elements(&config["status"]["nodes"]["notReady"]);
            let is_named = |(it, node): (&Value, &u32)| {
                it["object"] == format!("Node/node{node}")
                    && it["reason"] == "PeerUnreachable"
                    && string(&it["message"]).contains(phrase)
            };
            holds("Degraded", "True")
                && holds("Ready", "False")
                && not_ready.len() == nodes.len()
                && not_ready.iter().zip(nodes).all(is_named)
        };
        self.wait_config(&format!("nodes {nodes:?} to be blamed with {phrase:?}"), timeout, is_so);
    }

    /// Breaks a node, waits for it to be named with `phrase`, mends it, and waits for Ready.
    #[track_caller]
    pub fn assert_fault_is_named(&self, node: u32, fault: Fault, phrase: &str) {
        self.inflict(node, fault);
        self.wait_blamed(&[node], phrase, secs(90));
        self.mend(node);
        self.wait_condition("Ready", "True", secs(90));
    }
}
