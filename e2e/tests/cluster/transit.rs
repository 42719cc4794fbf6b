//! The transit and the hold with real packets and no third-party addon. The test plays the operator.

use podnet::model::{Duty, Header, Part, Peer, Role, Shard};
use podnet_e2e::*;
use serde_json::json;

use crate::common::*;

/// Stands in for an addon that has one range per node: a bridge, and a masquerade of everything outside the range.
const OTHER_ADDON: &str = r#"cp /usr/lib/cni/bridge /opt/cni/bin/ && cd /etc/cni/net.d && rm 10-podnet.conflist
ip link del podnet0; nft delete table inet podnet; ip route flush proto 209
echo '{"cniVersion": "1.0.0", "name": "weave", "plugins": [{"type": "bridge", "bridge": "weave", "isDefaultGateway": true,
  "ipam": {"type": "host-local", "subnet": "10.32.0.0/24"}}]}' >new && mv new 10-weave.conflist
iptables -t nat -A POSTROUTING -s 10.32.0.0/12 ! -d 10.32.0.0/12 -j MASQUERADE
iptables -t nat -A POSTROUTING -d 10.32.0.0/12 ! -s 10.32.0.0/12 -j MASQUERADE"#;

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn the_transit_joins_two_sides_and_keeps_source_addresses() {
    let cluster = Cluster::builder("transit").nodes(2).pod_cidr(None).start();
    cluster.install(&spec(&[NEW]), &[]);
    ready(&cluster);
    cluster.kubectl(&["scale", "-n", "kube-system", "deployment/podnet-operator", "--replicas=0"]);
    cluster.wait_pods("kube-system", OPERATORS, 0);
    let subnet = cluster.subnets()["node1"][0].cidr;
    let range = |text: &str| vec![text.parse().unwrap()];
    let publish = |transit: bool, duty: Duty| {
        let builtin = Role { ranges: range(NEW), duty, ..Role::default() };
        let other: Role =
            serde_json::from_value(json!({"addon": "Weave", "ranges": ["10.32.0.0/12"], "claims": ["10.32.0.0/24"]}))
                .unwrap();
        let peer = |node, subnets, role| {
            (
                format!("node{node}"),
                Peer { addresses: vec![node_ipv4(node)], subnets, states: Vec::new(), role: Some(Box::new(role)) },
            )
        };
        let header = Header {
            pod_ranges: [range(NEW), range("10.32.0.0/12")].concat(),
            shards: 1,
            transit,
            ..Header::default()
        };
        for part in [
            Part::Shard(0, Shard::from([peer(1, vec![subnet], builtin), peer(2, Vec::new(), other)])),
            Part::Header(header),
        ] {
            cluster.kubectl(&[
                "patch",
                "cm",
                "-n",
                "kube-system",
                &part.name(),
                "-p",
                &json!({"data": part.encode()}).to_string(),
            ]);
        }
    };
    let has_transit = |node| cluster.try_on_node(node, "ip link show podnet-transit").is_ok();
    publish(true, Duty::Serve);
    wait_until("the transit", secs(30), || has_transit(1) && has_transit(2));
    cluster.on_node(2, OTHER_ADDON);
    let (near, far) = (cluster.start_server_pod("near", 1, None), cluster.start_server_pod("far", 2, None));
    assert_all_in(std::slice::from_ref(&far), &["10.32.0.0/24"]);

    for (caller, server, node) in [(&near, &far, 1), (&far, &near, 2)] {
        let target = (server.ips[0], TRAFFIC_PORT);
        assert_eq!(cluster.call_from_pod(&caller.name, target, 64 * 1024).unwrap().source, caller.ips[0]);
        wait_until("the host to call from its own side", secs(15), || {
            cluster.call_from_node(node, target, 64 * 1024).is_ok_and(|reply| reply.source != node_ipv4(node))
        });
    }

    let forged = format!(
        "ip link add forged up type vxlan id 7071 dstport 4789 remote {}; ip route add 192.0.2.9 dev forged
         busybox ping -c 1 -W 1 192.0.2.9 || ip link del forged",
        node_ipv4(2)
    );
    cluster.filter(2, "input", &format!("ip saddr {LAN_IPV4} udp dport 4789 counter"));
    cluster.on_lan(&forged);
    assert_mentions(&cluster.on_node(2, "nft list table inet trouble"), &["packets 0 "]);

    // A held node starts no pod, though this one names the node, and still tears pods down.
    publish(true, Duty::Hold);
    let settled = || {
        cluster.kubectl(&["get", "nodenetwork", "node1", "-o", "jsonpath={.status.addon.role} {.status.addon.settled}"])
    };
    wait_until("the hold", secs(30), || settled().ends_with("Hold false"));
    let overrides = r#"--overrides={"spec": {"nodeName": "node1"}}"#;
    cluster.kubectl(&[
        "run",
        "held",
        "--image",
        TRAFFIC_IMAGE,
        "--image-pull-policy=Never",
        overrides,
        "--",
        "serve",
        "8080",
    ]);
    wait_until("the pod to be turned away", secs(60), || {
        cluster.kubectl(&["get", "events"]).contains("pods-wait-while-this-node-changes")
    });
    cluster.kubectl(&["delete", "pod", "near"]);
    wait_until("the node to be empty", secs(30), || settled().ends_with("Hold true"));

    publish(false, Duty::Serve);
    cluster.wait_pods("default", "run=held", 1);
    assert!(!has_transit(1) && !has_transit(2));
    assert!(cluster.call_from_pod("held", (far.ips[0], TRAFFIC_PORT), 0).is_err());
}
