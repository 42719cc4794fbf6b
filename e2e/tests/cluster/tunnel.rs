//! Who can send into the tunnel, and with which source address.

use std::net::IpAddr;

use podnet::model::{Part, Peer, Shard};
use podnet_e2e::*;
use serde_json::json;

use crate::common::*;

/// Where a test's packets start.
#[derive(Clone, Copy, Debug)]
enum Sender<'a> {
    Lan,
    Node(u32),
    /// A pod on node 1 that may change its own network.
    Pod(&'a Pod),
}

/// Node 2 has strict `rp_filter` off, so only podnet stands between a packet and its pod.
struct Stage<'a> {
    cluster: &'a Cluster,
    target: &'a Pod,
}

impl Stage<'_> {
    fn run(&self, sender: Sender, script: &str) {
        match sender {
            Sender::Lan => self.cluster.on_lan(script),
            Sender::Node(node) => self.cluster.on_node(node, script),
            Sender::Pod(pod) => self.cluster.on_node(
                1,
                &format!(
                    "for net in /var/run/netns/*; do if nsenter --net=$net ip address | grep -q ' {}/'; then \
                     nsenter --net=$net sh -ec '{script}'; exit; fi; done; exit 1",
                    pod.ips[0]
                ),
            ),
        };
    }

    fn pings_received(&self) -> u32 {
        let counters = self.cluster.in_pod("default", &self.target.name, &["cat", "/proc/net/snmp"]);
        let mut lines = counters.lines().filter(|line| line.starts_with("Icmp:")).map(|line| line.split(' '));
        let mut counts = lines.next().unwrap().zip(lines.next().unwrap());
        counts.find(|(name, _)| *name == "InEchos").unwrap().1.parse().unwrap()
    }

    /// How many of three pings from `source` reach the pod, between two commands.
    fn pings_from(&self, sender: Sender, source: &str, [before, after]: [&str; 2]) -> u32 {
        let (count, target) = (self.pings_received(), self.target.ips[0]);
        let ping = format!("busybox ping -c 3 -i 0.1 -W 1 -I {source} {target} || true");
        let (add, remove) =
            (format!("ip address add {source}/32 dev lo"), format!("ip address del {source}/32 dev lo"));
        self.run(sender, &[add.as_str(), before, &ping, after, &remove].join("\n"));
        self.pings_received() - count
    }

    /// The same through a tunnel of the sender's own, to `remote` and its port.
    fn tunnelled_from(&self, sender: Sender, (remote, port): (IpAddr, u16)) -> u32 {
        let (mac, target) = (self.cluster.on_node(2, "cat /sys/class/net/podnet0/address"), self.target.ips[0]);
        let open = format!(
            "ip link add forged up type vxlan id 7070 dstport {port} remote {remote}
             ip neighbour add {target} lladdr {mac} dev forged
             ip route add {target} dev forged"
        );
        self.pings_from(sender, "192.0.2.99", [&open, "ip link del forged"])
    }

    /// A Service's address and port that lead to node 2's tunnel.
    fn service_to_the_tunnel(&self) -> (IpAddr, u16) {
        let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "detour"},
            "spec": {"type": "NodePort", "ports": [{"port": 99, "nodePort": 30099, "protocol": "UDP"}]}});
        let slice = json!({"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
            "metadata": {"name": "detour", "labels": {"kubernetes.io/service-name": "detour"}},
            "ports": [{"name": "", "port": 4789, "protocol": "UDP"}], "endpoints": [{"addresses": [node_ipv4(2)]}]});
        self.cluster.apply(&json!({"apiVersion": "v1", "kind": "List", "items": [service, slice]}).to_string());
        for node in [1, 2] {
            wait_for("kube-proxy", secs(30), || self.cluster.try_on_node(node, "iptables-save -t nat | grep :4789"));
        }
        (node_ipv4(1), 30099)
    }
}

/// Only a packet that gets through shows that the others were stopped by podnet.
fn allow_the_lan(stage: &Stage) {
    let (cluster, tunnel) = (stage.cluster, (node_ipv4(2), 4789));
    cluster.patch_spec(&json!({"tunnelSourceCIDRs": [format!("{LAN_IPV4}/32")]}));
    wait_until("the LAN to be let in", secs(30), || stage.tunnelled_from(Sender::Lan, tunnel) == 3);

    // As at an upgrade, under traffic from a site behind a NAT.
    signal_agent(cluster, 2, Signal::Stop);
    cluster.patch_spec(&json!({"tunnelSourceCIDRs": null}));
    wait_until("the header", secs(30), || {
        !cluster.kubectl(&["get", "cm", "-n", "kube-system", "podnet-peers", "-o", "json"]).contains("tunnelSources")
    });
    cluster.on_node(2, "rm /var/lib/podnet/tunnels-closed; nft delete table inet podnet-guard");
    assert_eq!(stage.tunnelled_from(Sender::Lan, tunnel), 3);
    signal_agent(cluster, 2, Signal::Kill);
    let config = cluster.wait_config("the fault", secs(60), |config| config.to_string().contains("TunnelOpen"));
    assert_mentions(&config["status"]["nodes"].to_string(), &[&LAN_IPV4.to_string(), "tunnelSourceCIDRs"]);
    assert_eq!(stage.tunnelled_from(Sender::Lan, tunnel), 3);
    cluster.patch_spec(&json!({"tunnelSourceCIDRs": [format!("{LAN_IPV4}/32")]}));
    ready(cluster);
}

/// Node 1's agent hears of the new address five seconds after node 2's.
fn change_an_address(cluster: &Cluster, near: &Pod, far: &Pod) {
    let (traffic, moved) = (traffic_binary(), "172.30.0.99");
    cluster.on_node(1, &format!("'{}' hold {}:{TRAFFIC_PORT} 16 >/run/held.log 2>&1 &", traffic.display(), far.ips[0]));
    cluster.stop_service(2, "kubelet");
    cluster.on_node(2, &format!("ip address add {moved}/24 dev eth0"));
    signal_agent(cluster, 1, Signal::Stop);
    let patch = json!({"status": {"addresses": [{"type": "InternalIP", "address": moved}]}}).to_string();
    cluster.kubectl(&["patch", "node", "node2", "--subresource=status", "--type=merge", "-p", &patch]);
    let call = || cluster.call_from_pod(&near.name, (far.ips[0], TRAFFIC_PORT), 4096).is_ok();
    holds_for("calls", secs(5), call);
    signal_agent(cluster, 1, Signal::Cont);
    wait_until("the new source", secs(30), || cluster.on_node(2, "ip -d link show podnet0").contains(moved));
    assert!(call());
    wait_for("the connection to last", secs(30), || cluster.try_on_node(1, "grep 'held for' /run/held.log"));
}

fn take_5000_nodes(cluster: &Cluster) {
    cluster.kubectl(&["scale", "-n", "kube-system", "deployment/podnet-operator", "--replicas=0"]);
    cluster.wait_pods("kube-system", OPERATORS, 0);
    let data = cluster.kubectl_json(&["get", "cm", "-n", "kube-system", "podnet-peers-0"])["data"].take();
    let Some(Part::Shard(_, mut shard)) = Part::decode("podnet-peers-0", &serde_json::from_value(data).unwrap()) else {
        panic!("the shard is damaged")
    };
    let peer = |n: u16| Peer { addresses: vec![[198, 18, (n >> 8) as u8, n as u8].into()], ..Peer::default() };
    shard.extend(Shard::from_iter((0..5000).map(|n| (format!("far{n}"), peer(n)))));
    let patch = cluster.write_file("shard.json", json!({"data": Part::Shard(0, shard).encode()}).to_string());
    let rules = || cluster.on_node(1, "nft list chain inet podnet-guard input");
    let before = rules();
    cluster.kubectl(&["patch", "cm", "-n", "kube-system", "podnet-peers-0", "--patch-file", &patch]);
    let count = "nft list set inet podnet-guard nodes-ipv4 | grep -o 198.18.[0-9] | wc -l";
    wait_until("the set", secs(30), || cluster.on_node(1, count) == "5000");
    assert_eq!(rules(), before);
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn the_tunnel_takes_only_nodes_and_a_pod_sends_only_as_itself() {
    let cluster = Cluster::builder("tunnel").nodes(2).blank_hosts().start();
    cluster.install(&spec(&[OLD]), &[]);
    ready(&cluster);
    let (near, far) = (cluster.start_server_pod("near", 1, None), cluster.start_server_pod("far", 2, None));
    let (stage, tunnel) = (Stage { cluster: &cluster, target: &far }, (node_ipv4(2), 4789));
    let (pod, through_a_service) = (Sender::Pod(&near), stage.service_to_the_tunnel());
    let subnets = cluster.subnets();
    let [neighbour, remote] = ["node1", "node2"].map(|node| subnets[node][0].cidr.hosts().nth(99).unwrap().to_string());
    let got_through = [
        ("from the LAN", stage.tunnelled_from(Sender::Lan, tunnel)),
        ("from the LAN, by a NodePort", stage.tunnelled_from(Sender::Lan, through_a_service)),
        ("from a pod, by its node's masquerade", stage.tunnelled_from(pod, tunnel)),
        (
            "from a pod, to the tunnel's own address",
            stage.tunnelled_from(pod, (subnets["node2"][0].cidr.network(), 4789)),
        ),
        ("as another pod of its node", stage.pings_from(pod, &neighbour, ["", ""])),
        ("as a pod of another node", stage.pings_from(pod, &remote, ["", ""])),
    ];
    assert!(got_through.iter().all(|(_, count)| *count == 0), "{got_through:#?}");
    assert_eq!(stage.tunnelled_from(Sender::Node(1), (node_ipv4(2), 30099)), 3, "from a node");
    assert_eq!(stage.pings_from(pod, "192.0.2.99", ["", ""]), 3, "a pod may route for another network");
    cluster.kubectl(&["delete", "service", "detour"]);

    allow_the_lan(&stage);
    change_an_address(&cluster, &near, &far);
    take_5000_nodes(&cluster);
}
