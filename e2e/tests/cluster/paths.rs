//! The standing checks.

use podnet_e2e::*;
use serde_json::json;

use crate::common::*;
use crate::policy::enforcing;

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn each_fault_is_named_with_its_node_and_heals_and_no_pod_is_touched() {
    let cluster = Cluster::builder("path-faults").dual_stack().start();
    cluster.install(&spec(&[OLD, "fd00:10:244::/56"]), &[]);
    ready(&cluster);
    let (pod, mark) = (cluster.start_server_pod("bystander", 3, None), cluster.audit_mark());
    cluster.assert_fault_is_named(3, Fault::TunnelIn, "filtered: allow the tunnel's UDP 4789");
    cluster.assert_fault_is_named(2, Fault::TunnelBoth, "between it and node1, node3 are lost");
    cluster.assert_fault_is_named(3, Fault::SmallMtu, "full-size ones of 1450 bytes are lost");
    cluster.assert_fault_is_named(1, Fault::Forwarding, "does not forward IPv4 and IPv6 pod packets");

    cluster.filter(2, "forward", "ip6 daddr fd00:10:244::/56 drop");
    cluster.wait_blamed(&[2], "does not forward IPv6", secs(90));
    assert_mentions(&cluster.try_metrics().unwrap(), &["podnet_unreachable_nodes{symptom=\"Forwarding\"} 1"]);
    assert_mentions(&cluster.podnet(&["status"]).stdout, &["PeerUnreachable"]);
    cluster.mend(2);
    cluster.filter(2, "input", &format!("ip saddr {} udp dport 4789 drop", node_ipv4(3)));
    cluster.wait_blamed(&[2, 3], "filtered", secs(90));
    let touched = podnet_writes(&cluster, mark)
        .into_iter()
        .filter(|it| it.resource.starts_with("nodes") || it.resource.starts_with("pods"));
    assert_eq!(Vec::from_iter(touched), []);
    assert_eq!(cluster.pods("default", ""), [pod]);

    cluster.patch_spec(&json!({"checks": {"continuous": false}}));
    ready(&cluster);
    wait_until("the checks to leave the host", secs(30), || {
        cluster.on_node(2, "(ip link; ip rule; ip -6 rule) | grep -E 'podnet-check|7072' || true").is_empty()
    });
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn a_new_node_waits_for_packets_and_only_a_true_fault_raises_an_alarm() {
    let cluster = Cluster::builder("path-calm").nodes(2).start();
    (1..=2).for_each(|node| cluster.make_awkward(node));
    cluster.apply(&default_deny("kube-system"));
    cluster.install(&with(spec(&[OLD]), enforcing(false)), &[]);
    ready(&cluster);
    let wall = format!(
        "table ip wall {{ chain in {{ type filter hook input priority 0; ip saddr {} udp dport 4789 drop; }}; }}",
        node_ipv4(3)
    );
    (1..=2).for_each(|node| drop(cluster.on_node(node, &format!("nft '{wall}'"))));
    cluster.join_with_taints(3, "podnet.dev/not-ready=true:NoSchedule");
    cluster.wait_blamed(&[3], "filtered", secs(120));
    let taints = || cluster.kubectl(&["get", "node", "node3", "-o", "jsonpath={.spec.taints[*].key}"]);
    assert_mentions(&taints(), &["podnet.dev/not-ready", "network-unavailable"]);
    (1..=2).for_each(|node| drop(cluster.on_node(node, "nft delete table ip wall")));
    ready(&cluster);
    wait_until("the new node to open", secs(60), || taints().is_empty());

    let mark = cluster.audit_mark();
    holds_for("silence at rest", secs(8), || podnet_writes(&cluster, mark).is_empty());
    // Long enough for both peers to give up on it.
    signal_agent(&cluster, 3, Signal::Stop);
    let is_calm = || !cluster.config()["status"].to_string().contains("PeerUnreachable");
    let unreached =
        || cluster.kubectl(&["get", "nodenetwork", "node1", "-o", "jsonpath={.status.paths.faults[*].peer}"]);
    wait_until("node1 to miss the frozen agent", secs(60), || (assert!(is_calm()), unreached() == "node3").1);
    signal_agent(&cluster, 3, Signal::Cont);
    wait_until("Ready", secs(60), || (assert!(is_calm()), cluster.condition("Ready").status == "True").1);

    // kubelet's silence would hide the cause, once the controller manager has noticed it.
    cluster.stop_service(1, "kube-controller-manager");
    cluster.halt(3);
    cluster.wait_blamed(&[3], "the host is down", secs(90));
    cluster.kubectl(&["delete", "node", "node3"]);
    ready(&cluster);
}
