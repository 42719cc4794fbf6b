//! TCP between two pods, against two namespaces on the same nodes that `ip` joined by VXLAN, and against the nodes' link.

use podnet_e2e::{Cluster, node_ipv4, secs, wait_for};
use serde_json::{Value, json};

use crate::report::{Report, Target};

/// More than elsewhere, since each run is short and the target is close.
const RUNS: usize = 9;

/// Runs the benchmark.
pub fn run(report: &mut Report) {
    let cluster = Cluster::builder("bench-throughput").blank_hosts().nodes(2).start();
    cluster.install(&json!({"podNetwork": {"cidrs": ["10.244.0.0/16"]}, "expectedNodes": 2}), &[]);
    cluster.wait_condition("Ready", "True", secs(180));
    let server = [1, 2].map(|node| cluster.start_server_pod(&format!("end{node}"), node, None))[1].ips[0].to_string();
    let pods = [1, 2].map(|node| cluster.on_node(node, "ip netns | grep -o '^cni-[^ ]*'"));
    by_hand(&cluster, 1, 2);
    by_hand(&cluster, 2, 1);
    let enter = |namespace: &str| format!("ip netns exec {namespace}");
    let own = Path::open(&cluster, pods.map(|it| enter(&it)), server);
    let manual = Path::open(&cluster, ["manual"; 2].map(enter), "10.9.2.2".into());
    let link = Path::open(&cluster, Default::default(), node_ipv4(2).to_string());
    let mut compare = |work: &str, baseline: &Path, target: Target| {
        let (own, base): (Vec<f64>, Vec<f64>) = (0..RUNS).map(|_| (own.measure(), baseline.measure())).unzip();
        report.add(work, " Gbit/s", &own, &base, target);
    };
    compare("Builtin pod-to-pod throughput", &manual, Target::AtLeastTimes(0.95));
    compare("The same against the nodes' own link", &link, Target::None);
    cluster.patch_spec(&json!({"addon": {"builtin": {"backend": "HostGateway"}}}));
    cluster.approve(&[]);
    cluster.wait_condition("Ready", "True", secs(180));
    compare("With `HostGateway`, against that link", &link, Target::None);
}

/// From node 1 to a server on node 2.
struct Path<'a> {
    cluster: &'a Cluster,
    client: String,
}

impl<'a> Path<'a> {
    /// `from` and `to` are what goes before a command to run it at that end.
    fn open(cluster: &'a Cluster, [from, to]: [String; 2], address: String) -> Self {
        cluster.on_node(2, &format!("{to} iperf3 --server >/dev/null 2>&1 &"));
        Self { cluster, client: format!("{from} iperf3 --client {address} --time 3 --json") }
    }

    fn measure(&self) -> f64 {
        wait_for("iperf3", secs(30), || {
            let result: Value = serde_json::from_str(&self.cluster.try_on_node(1, &self.client)?)?;
            let speed = result["end"]["sum_received"]["bits_per_second"].as_f64();
            speed.map(|bits| bits / 1e9).ok_or_else(|| anyhow::anyhow!("{result}"))
        })
    }
}

/// A routed veth into a namespace, and a tunnel with static entries to the peer.
fn by_hand(cluster: &Cluster, node: u32, peer: u32) {
    let (local, remote) = (node_ipv4(node), node_ipv4(peer));
    let script = format!(
        "ip netns add manual
         ip link add manual0 mtu 1450 up type veth peer name eth0 mtu 1450 netns manual
         ip address add 10.9.{node}.1/24 dev manual0
         ip -n manual address add 10.9.{node}.2/24 dev eth0
         ip -n manual link set eth0 up
         ip -n manual route add default via 10.9.{node}.1
         ip link add tunnel address 02:09:00:00:00:0{node} mtu 1450 up type vxlan id 9 local {local} dstport 4790 nolearning
         ip address add 10.9.{node}.0/32 dev tunnel
         bridge fdb add 02:09:00:00:00:0{peer} dev tunnel dst {remote}
         ip neighbour add 10.9.{peer}.0 lladdr 02:09:00:00:00:0{peer} dev tunnel
         ip route add 10.9.{peer}.0/24 via 10.9.{peer}.0 dev tunnel onlink"
    );
    cluster.on_node(node, &script);
}
