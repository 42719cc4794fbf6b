//! Every kind of traffic, with packets that fill the MTU, and repair of a host that drifts.

use std::net::IpAddr;

use podnet_e2e::*;
use serde_json::json;

use crate::common::*;

const LARGE: usize = 64 * 1024;
const CARRIER: &str = "100.64.0.0/10";

fn every_path_works(label: &str, backend: &str, mtu: usize, mode: ProxyMode) {
    let cluster =
        Cluster::builder(label).nodes(2).pod_cidr(None).service_cidr("100.64.0.0/16").proxy_mode(mode).start();
    cluster.install(
        &with(spec(&[NEW]), json!({"nonMasqueradeCIDRs": [CARRIER], "addon": {"builtin": {"backend": backend}}})),
        &[],
    );
    ready(&cluster);
    let (near, far) = (cluster.start_server_pod("near", 1, None), cluster.start_server_pod("far", 2, Some(31999)));
    let (source, target) = (near.ips[0], (far.ips[0], TRAFFIC_PORT));
    cluster.kubectl(&["expose", "pod", "far", "--type=NodePort", "--port=8080"]);
    let service = &cluster.kubectl_json(&["get", "service", "far"])["spec"];
    let cluster_ip: IpAddr = service["clusterIP"].as_str().unwrap().parse().unwrap();
    let node_port = service["ports"][0]["nodePort"].as_u64().unwrap() as u16;
    for node in [1, 2] {
        wait_for("kube-proxy to learn the Service", secs(30), || {
            cluster.call_from_node(node, (cluster_ip, TRAFFIC_PORT), 0)
        });
    }

    assert_eq!(cluster.in_pod("default", "near", &["cat", "/sys/class/net/eth0/mtu"]), mtu.to_string());
    cluster.in_pod("default", "near", &["ping", "-c1", "-W2", "-s", &(mtu - 28).to_string(), &far.ips[0].to_string()]);
    assert_eq!(cluster.call_from_pod("near", target, LARGE).unwrap().source, source, "pod to pod");
    assert_eq!(cluster.call_from_pod("near", (cluster_ip, TRAFFIC_PORT), LARGE).unwrap().source, source, "Service");
    assert_eq!(cluster.call_from_pod("far", (cluster_ip, TRAFFIC_PORT), LARGE).unwrap().server, "far", "hairpin");
    for node in [1, 2] {
        assert_eq!(cluster.call_from_node(node, target, LARGE).unwrap().server, "far", "host to pod");
        assert_eq!(cluster.call_from_lan((node_ipv4(node), node_port), LARGE).unwrap().server, "far", "NodePort");
    }
    assert_eq!(cluster.call_from_lan((node_ipv4(2), 31999), LARGE).unwrap().source, LAN_IPV4, "hostPort");

    cluster.serve_on_lan();
    assert_eq!(
        cluster.call_from_pod("near", (LAN_IPV4, TRAFFIC_PORT), LARGE).unwrap().source,
        node_ipv4(1),
        "masquerade"
    );
    let subnet = cluster.subnets()["node1"][0].cidr;
    cluster.on_lan(&format!(
        "ip addr add 100.80.0.1/32 dev lo && ip link set lo up && ip route add {subnet} via {}",
        node_ipv4(1)
    ));
    assert_eq!(
        cluster.call_from_pod("near", ([100, 80, 0, 1], TRAFFIC_PORT), LARGE).unwrap().source,
        source,
        "no masquerade"
    );

    // Nothing but the Lease is written once the host is as it should be, so a diff that never settles would show.
    let held = cluster.on_node(1, "timeout 6 ip -4 monitor route address | wc -l");
    assert_eq!(held, "0", "the agent keeps changing a host that is in order");
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn vxlan_with_iptables() {
    every_path_works("vxlan-iptables", "VXLAN", 1450, ProxyMode::Iptables);
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn vxlan_with_nftables() {
    every_path_works("vxlan-nftables", "VXLAN", 1450, ProxyMode::Nftables);
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn host_gateway_with_iptables() {
    every_path_works("gateway-iptables", "HostGateway", 1500, ProxyMode::Iptables);
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn host_gateway_with_nftables() {
    every_path_works("gateway-nftables", "HostGateway", 1500, ProxyMode::Nftables);
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn drift_is_repaired_and_the_traffic_check_sees_a_missing_route() {
    let cluster = Cluster::builder("drift").nodes(2).start();
    let workload = running(&cluster, &spec(&[OLD]));
    let peer = cluster.subnets()["node1"][0].cidr;

    signal_agent(&cluster, 1, Signal::Kill);
    cluster.kubectl(&["delete", "pod", "-n", "kube-system", &agent_on(&cluster, 2).name]);
    cluster.wait_pods("kube-system", AGENTS, 2);
    ready(&cluster);
    workload.tally().assert_clean();

    let look = "ip -4 route | grep podnet0; ip neigh show dev podnet0 nud permanent; bridge fdb show dev podnet0; \
                nft list table inet podnet; cat /etc/cni/net.d/* /proc/sys/net/ipv4/ip_forward; ls /opt/cni/bin";
    let healthy = cluster.on_node(2, look);
    signal_agent(&cluster, 2, Signal::Stop);
    let mark = workload.mark();
    cluster.on_node(2, &format!("ip route del {peer}"));
    wait_reason(&cluster, "Ready", "False", "NodesNotReady");
    assert!(workload.tally_since(mark).lost > 0, "the traffic check misses a missing route");
    assert_mentions(&wait_reason(&cluster, "Degraded", "True", "AgentSilent"), &["Node/node2"]);
    signal_agent(&cluster, 2, Signal::Cont);
    for damage in [
        "true",
        "ip link del podnet0",
        "ip link set podnet0 down; nft flush chain inet podnet outbound; rm /opt/cni/bin/ptp /etc/cni/net.d/*; sysctl -w net.ipv4.ip_forward=0",
    ] {
        cluster.on_node(2, damage);
        wait_until(&format!("the repair of: {damage}"), secs(30), || {
            cluster.try_on_node(2, look).is_ok_and(|now| now == healthy)
        });
    }
    let mark = workload.mark();

    let objects = || {
        let maps = cluster.kubectl(&[
            "get",
            "cm",
            "-n",
            "kube-system",
            "-l",
            "app.kubernetes.io/part-of=podnet",
            "-o",
            "jsonpath={..data.content}{..data.states}",
        ]);
        let pods = cluster.try_kubectl(&["get", "ds", "-n", "kube-system", "podnet-agent", "-o", "jsonpath={.spec}"]);
        (maps, pods.ok(), cluster.subnets())
    };
    ready(&cluster);
    let intact = objects();
    for damage in [
        &["set", "env", "ds/podnet-agent", "ADDED=1"][..],
        &["patch", "cm", "podnet-peers-0", "-p", r#"{"data": {"content": ""}}"#],
        &[
            "patch",
            "nodenetwork",
            "node2",
            "--type=merge",
            "-p",
            r#"{"spec": {"subnets": [{"cidr": "10.9.0.0/24", "state": "Active"}]}}"#,
        ],
        &["delete", "cm", "podnet-state", "podnet-peers", "podnet-peers-0"],
        &["delete", "nodenetworks", "--all"],
        &["delete", "ds", "podnet-agent"],
    ] {
        cluster.kubectl(&[&["-n", "kube-system"], damage].concat());
        wait_until(&format!("the repair of {damage:?}"), secs(60), || objects() == intact);
    }
    cluster.wait_pods("kube-system", AGENTS, 2);
    ready(&cluster);
    workload.tally_since(mark).assert_clean();
    workload.assert_none_restarted();
}
