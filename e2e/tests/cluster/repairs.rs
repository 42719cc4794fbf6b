//! Whatever a running pod needs on its host is put back, or reported.

use anyhow::{Result, ensure};
use podnet_e2e::*;

use crate::common::*;

const HOST_PORT: u16 = 31999;

/// Every way in and out of the pod `far` on node 2.
fn paths(cluster: &Cluster, near: &Pod, far: &Pod) -> Result<()> {
    ensure!(cluster.call_from_pod("near", (far.ips[0], TRAFFIC_PORT), 64 * 1024)?.source == near.ips[0]);
    ensure!(cluster.call_from_pod("far", (LAN_IPV4, TRAFFIC_PORT), 0)?.source == node_ipv4(2));
    ensure!(cluster.call_from_lan((node_ipv4(2), HOST_PORT), 0)?.source == LAN_IPV4);
    cluster.call_from_pod("far", (node_ipv4(2), HOST_PORT), 0)?;
    cluster.call_from_node(2, (node_ipv4(2), HOST_PORT), 0)?;
    cluster.call_from_node(2, (far.ips[0], TRAFFIC_PORT), 0).map(drop)
}

/// For an addon that puts pods on a bridge: a host port is put back, and a pod that loses its link is reported.
pub fn assert_bridged_pods_are_kept(cluster: &Cluster) {
    cluster.start_server_pod("kept", 2, Some(HOST_PORT));
    wait_for("the copy of the host port", secs(30), || {
        cluster.try_on_node(2, "nft delete table inet podnet-host-ports")
    });
    cluster.on_node(2, "iptables -t nat -F CNI-HOSTPORT-DNAT");
    wait_for("the host port", secs(30), || cluster.call_from_lan((node_ipv4(2), HOST_PORT), 0));
    let veth = cluster.in_pod("default", "kept", &["cat", "/sys/class/net/eth0/iflink"]);
    cluster.on_node(2, &format!("ip link del $(ip -oneline link | sed -n 's/^{veth}: \\([^@]*\\)@.*/\\1/p')"));
    assert_mentions(&wait_reason(cluster, "Degraded", "True", "PodDetached"), &["default/kept"]);
    cluster.kubectl(&["delete", "pod", "kept"]);
    ready(cluster);
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn each_thing_that_a_pod_needs_is_put_back_or_reported() {
    let cluster = Cluster::builder("needs").nodes(2).blank_hosts().start();
    cluster.install(&spec(&[OLD]), &[]);
    ready(&cluster);
    cluster.serve_on_lan();
    let (near, far) = (cluster.start_server_pod("near", 1, None), cluster.start_server_pod("far", 2, Some(HOST_PORT)));
    paths(&cluster, &near, &far).unwrap();
    let (address, peer) = (far.ips[0], cluster.subnets()["node1"][0].cidr);
    let veth = cluster.on_node(2, &format!("ip route show {address} | cut -d' ' -f3"));
    for damage in [
        "nft flush ruleset",
        "iptables -P FORWARD DROP",
        "iptables -F FORWARD",
        "nft insert rule inet podnet outbound accept",
        "ip link del podnet0",
        "ip link set podnet0 mtu 600",
        "ip address flush dev podnet0; ip neighbour flush dev podnet0 nud all",
        "bridge fdb show dev podnet0 | while read -r mac _; do bridge fdb del $mac dev podnet0; done",
        &format!("ip route replace {peer} via 172.30.0.1"),
        "ip route flush table main; ip route add 172.30.0.0/24 dev eth0; ip route add default via 172.30.0.1",
        "sysctl -w net.ipv4.ip_forward=0",
        &format!("sysctl -w net.ipv4.conf.eth0.forwarding=0 net.ipv4.conf.{veth}.forwarding=0"),
        &format!("ip link set {veth} down"),
        &format!("ip address flush dev {veth}"),
    ] {
        cluster.on_node(2, damage);
        wait_for(&format!("the repair of: {damage}"), secs(30), || paths(&cluster, &near, &far));
    }

    // Without its lease, the pod's address would be the next one given out.
    cluster.on_node(2, "rm -r /var/lib/podnet/ipam /etc/cni/net.d/* /opt/cni/bin/* /run/podnet/ready");
    wait_for("the lease", secs(30), || cluster.try_on_node(2, &format!("ls /var/lib/podnet/ipam/podnet/{address}")));
    assert_ne!(cluster.start_server_pod("next", 2, None).ips, far.ips);

    let theirs = format!("{}/25 via 172.30.0.1", peer.network());
    cluster.on_node(2, &format!("ip route add {theirs}"));
    assert_mentions(&wait_reason(&cluster, "Degraded", "True", "RouteConflict"), &["Node/node2", "/25"]);
    cluster.on_node(2, &format!("ip route del {theirs}"));
    ready(&cluster);

    cluster.on_node(2, &format!("ip link del {veth}"));
    assert_mentions(&wait_reason(&cluster, "Degraded", "True", "PodDetached"), &["Node/node2", "default/far"]);
    cluster.kubectl(&["delete", "pod", "-n", "kube-system", &agent_on(&cluster, 2).name]);
    wait_until("the next agent to report it too", secs(90), || {
        let report = &cluster.kubectl_json(&["get", "nodenetwork", "node2"])["status"];
        report["reason"] == "PodDetached"
            && cluster.pods("kube-system", AGENTS).iter().any(|pod| pod.uid == report["agentUID"])
    });
    cluster.kubectl(&["delete", "pod", "far"]);
    ready(&cluster);
    wait_until("the host port to go with its pod", secs(30), || {
        !cluster.on_node(2, "nft list ruleset").contains(&HOST_PORT.to_string())
    });
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn a_repair_is_logged_and_counted_and_ordinary_work_is_not() {
    let cluster = Cluster::builder("counted").nodes(2).blank_hosts().start();
    cluster.install(&spec(&[OLD]), &[]);
    ready(&cluster);
    cluster.start_server_pod("brief", 2, Some(HOST_PORT));
    cluster.kubectl(&["delete", "pod", "brief"]);
    migrate(&cluster, &spec(&[NEW]));
    let log = |node| cluster.kubectl(&["logs", "-n", "kube-system", &agent_on(&cluster, node).name]);
    (1..=2).for_each(|node| assert!(!log(node).contains("repaired"), "{}", log(node)));

    let peer = cluster.subnets()["node1"][0].cidr;
    cluster.on_node(2, &format!("ip route del {peer}; nft delete table inet podnet"));
    wait_for("the repairs to be counted", secs(60), || {
        let metrics = cluster.try_metrics()?;
        let counted =
            |(what, count)| metrics.contains(&format!("podnet_host_repairs_total{{what=\"{what}\"}} {count}\n"));
        ensure!([("routes", 1), ("rules", 1), ("plugins", 0)].into_iter().all(counted), "{metrics}");
        Ok(())
    });
    assert_mentions(&log(2), &["repaired", &peer.to_string(), "the nftables table podnet"]);
}
