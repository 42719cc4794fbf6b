//! Hosts with other people's firewalls and kernel settings.

use std::net::IpAddr;
use std::process::Stdio;

use podnet_e2e::*;
use serde_json::json;

use crate::common::*;

/// Two blank nodes, with the pod `near` on the first and `far` on the second.
fn two_pods(label: &str, prepare: &str) -> (Cluster, Pod, Pod) {
    let cluster = Cluster::builder(label).nodes(2).blank_hosts().start();
    (1..=2).for_each(|node| drop(cluster.on_node(node, prepare)));
    cluster.install(&spec(&[OLD]), &[]);
    ready(&cluster);
    let (near, far) = (cluster.start_server_pod("near", 1, None), cluster.start_server_pod("far", 2, None));
    (cluster, near, far)
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn hosts_with_strict_rp_filter_reach_every_endpoint_of_a_service() {
    let (cluster, near, far) = two_pods("rp-filter", "sysctl -w net.ipv4.conf.all.rp_filter=1");
    for pod in [near, far] {
        cluster.kubectl(&["expose", "pod", &pod.name, "--type=NodePort", "--port=8080"]);
        let service = &cluster.kubectl_json(&["get", "service", &pod.name])["spec"];
        let cluster_ip: IpAddr = service["clusterIP"].as_str().unwrap().parse().unwrap();
        let node_port = service["ports"][0]["nodePort"].as_u64().unwrap() as u16;
        for node in [1, 2] {
            let call = |target: (IpAddr, u16)| cluster.call_from_node(node, target, 0);
            wait_for("a first call to the Service", secs(30), || call((cluster_ip, TRAFFIC_PORT)));
            for _ in 0..5 {
                assert_eq!(call((cluster_ip, TRAFFIC_PORT)).unwrap().server, pod.name);
            }
            assert_eq!(call((pod.ips[0], TRAFFIC_PORT)).unwrap().server, pod.name);
            assert_eq!(call((node_ipv4(node), node_port)).unwrap().server, pod.name);
            assert_eq!(cluster.call_from_lan((node_ipv4(node), node_port), 0).unwrap().server, pod.name);
        }
    }
    assert_eq!(cluster.on_node(1, "sysctl -n net.ipv4.conf.all.rp_filter"), "1");
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn a_chain_that_drops_by_default_passes_pods_and_still_lets_a_policy_drop() {
    let (cluster, near, far) = two_pods("forward", "true");
    cluster.serve_on_lan();
    let (source, target) = (near.ips[0], (far.ips[0], TRAFFIC_PORT));
    let passes = |after: &str| {
        wait_for(&format!("pod traffic to pass after: {after}"), secs(30), || {
            cluster.call_from_pod("far", (LAN_IPV4, TRAFFIC_PORT), 0)?;
            cluster.call_from_pod("near", target, 0)
        })
    };
    let table = "nft add table inet theirs; nft add chain inet theirs through";
    for (firewall, policy, lift) in [
        ("iptables -P FORWARD DROP", "iptables -A FORWARD -s POD -j DROP", "iptables -D FORWARD -s POD -j DROP"),
        (
            "iptables-legacy -A FORWARD -j REJECT",
            "iptables-legacy -I FORWARD 3 -s POD -j DROP",
            "iptables-legacy -D FORWARD -s POD -j DROP",
        ),
        (
            &format!("{table} '{{ type filter hook forward priority 10; policy drop; }}'"),
            "nft add rule inet theirs through ip saddr POD drop",
            "nft flush chain inet theirs through",
        ),
    ] {
        cluster.on_node(2, firewall);
        assert_eq!(passes(firewall).source, source);
        // The policy's rule comes after podnet's, which have to move behind it.
        cluster.on_node(2, &policy.replace("POD", &source.to_string()));
        wait_until(policy, secs(30), || cluster.call_from_pod("near", target, 0).is_err());
        cluster.call_from_pod("far", (LAN_IPV4, TRAFFIC_PORT), 0).unwrap();
        cluster.on_node(2, &lift.replace("POD", &source.to_string()));
        passes(lift);
    }
    // The host's own tools can still read, save and restore everything, and the policy is as it was.
    cluster.on_node(2, "nft list ruleset; iptables-save >/run/saved; iptables-restore </run/saved");
    assert_mentions(&cluster.on_node(2, "iptables -S FORWARD"), &["-P FORWARD DROP", "podnet accepts"]);
    passes("a restore");

    // Calico keeps rules like these last.
    let last = "-A FORWARD -m mark --mark 0x10000/0x10000 -j ACCEPT\n-A FORWARD -j MARK --set-xmark 0x10000/0x10000";
    cluster.on_node(2, &last.replace("-A", "iptables -A"));
    holds_for("no fight over the last place", secs(10), || cluster.on_node(2, "iptables -S FORWARD").ends_with(last));

    // Only the process that made this table may change it.
    let owned = "add table inet owned { flags owner; }; add chain inet owned shut { type filter hook forward priority 0; policy drop; }; \
                 add rule inet owned shut meta nfproto ipv6 accept";
    let script = format!("(echo '{owned}'; until [ -e /run/lifted ]; do sleep 1; done) | timeout 150 nft -i");
    let mut owner = cluster.command(&cluster_script(), &["exec", "2", "sh", "-c", &script]);
    let _owner = Background::start(owner.env("PODNET_CLUSTER", cluster.name()).stdin(Stdio::null()));
    assert_mentions(&wait_reason(&cluster, "Degraded", "True", "ForwardingBlocked"), &["Node/node2", "owned", OLD]);
    cluster.on_node(2, "touch /run/lifted");
    ready(&cluster);
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn a_call_to_an_unused_address_fails_at_once() {
    let (cluster, near, far) = two_pods("unused", "true");
    let beside = |pod: &Pod| format!("{}.200", pod.ips[0].to_string().rsplit_once('.').unwrap().0);
    for address in [beside(&near), beside(&far), "10.244.200.1".into()] {
        let target = (address.parse::<IpAddr>().unwrap(), TRAFFIC_PORT);
        // More calls than the kernel would answer with its own, rationed, errors.
        for _ in 0..8 {
            for reply in [cluster.call_from_pod("near", target, 0), cluster.call_from_node(1, target, 0)] {
                let error = format!("{:#}", reply.unwrap_err());
                assert!(["refused", "No route to host"].iter().any(|it| error.contains(it)), "{error}");
            }
        }
    }
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn a_dead_connection_to_the_api_server_is_replaced() {
    let cluster = Cluster::builder("dead-link").nodes(2).start();
    cluster.install(&spec(&[OLD]), &[]);
    ready(&cluster);
    // As when a load balancer forgets them: the connections of the operator and the agents go silent, and new ones work.
    let silence = r#"ports=$(ss -Htnp dport = :6443 or dport = :443 | awk '/"podnet"/ {sub(/.*:/, "", $4); print $4}' | paste -sd,)
        nft "add table inet silence; add chain inet silence out { type filter hook output priority -300; }
             add rule inet silence out tcp sport { $ports } drop; add rule inet silence out tcp dport { $ports } drop
             add chain inet silence in { type filter hook prerouting priority -300; }; add rule inet silence in tcp dport { $ports } drop""#;
    (1..=2).for_each(|node| drop(cluster.on_node(node, silence)));
    let status = json!({"addresses": [{"type": "InternalIP", "address": node_ipv4(9)}]});
    cluster.apply(
        &json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "late"}, "status": status}).to_string(),
    );
    wait_for("node2 to learn of the new node", secs(30), || {
        cluster.try_on_node(2, &format!("bridge fdb show dev podnet0 | grep {}", node_ipv4(9)))
    });
}
