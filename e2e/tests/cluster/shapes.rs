//! Every kind of change: wider, narrower, a new mask, dual-stack and IPv6.

use podnet_e2e::*;
use serde_json::json;

use crate::common::*;

const OLD_V6: &str = "fd00:10:244::/56";
const NEW_V6: &str = "fd00:100:96::/48";

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn widening_restarts_nothing_and_narrowing_moves_only_the_nodes_outside() {
    let cluster = Cluster::builder("nested").nodes(0).pod_cidr(None).start();
    let node = |name: &str, cidr: &str| json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "spec": {"podCIDR": cidr}});
    for (number, cidr) in [(1, "10.244.0.0/24"), (2, "10.244.1.0/24"), (3, "10.244.200.0/24")] {
        cluster.apply(&node(&format!("node{number}"), cidr).to_string());
        cluster.join(number);
    }
    let workload = running(&cluster, &spec(&[OLD]));
    let before = cluster.subnets();

    migrate(&cluster, &spec(&["10.244.0.0/15"]));
    assert_eq!(cluster.subnets(), before);
    workload.assert_none_restarted();

    // The approval of the widening is still in the spec.
    let mark = cluster.audit_mark();
    for change in [
        json!({"podNetwork": {"nodeMaskSizeIPv4": 25}}),
        json!({"podNetwork": {"cidrs": [OLD], "nodeMaskSizeIPv4": null}}),
    ] {
        cluster.patch_spec(&change);
        waiting(&cluster, "AwaitingApproval");
    }
    assert!(
        podnet_writes(&cluster, mark)
            .iter()
            .all(|write| !write.resource.starts_with("nodenetworks") && !write.resource.starts_with("pods"))
    );

    // A connection that node3 masquerades to its old address, on to a pod that stays, must outlive the migration.
    let stayer = cluster.start_server_pod("stayer", 1, None);
    cluster.kubectl(&["expose", "pod", "stayer", "--type=NodePort", "--port=8080"]);
    let port =
        cluster.kubectl_json(&["get", "service", "stayer"])["spec"]["ports"][0]["nodePort"].as_u64().unwrap() as u16;
    let source =
        || wait_for("the NodePort", secs(30), || cluster.call_from_lan((node_ipv4(3), port), 0)).source.to_string();
    assert_eq!(source(), "10.244.200.0");
    let hold =
        format!("'{}' hold {}:{port} 300 >/run/hold.log 2>&1 & echo $!", traffic_binary().display(), node_ipv4(3));
    let holder = cluster.on_lan(&hold);

    cluster.patch_spec(&spec(&["10.244.0.0/17"]));
    cluster.approve(&[]);
    assert_mentions(&blocker(&cluster, "ConnectionOpen").to_string(), &["Node/node3", "default/stayer"]);
    assert_eq!(source(), "10.244.2.0", "new connections already use the new address");
    cluster.on_lan(&format!("kill {holder}"));
    wait_until("the held connection to end whole", secs(10), || {
        cluster.on_lan("cat /run/hold.log").contains("held for")
    });
    completed(&cluster);
    let pods = workload.wait_ready();
    for old in workload.original_pods() {
        assert_eq!(pods.iter().any(|pod| pod.uid == old.uid), old.node != "node3", "{old:?}");
    }
    assert_eq!(cluster.pods("default", "app=stayer")[0].uid, stayer.uid);
    assert_no_trace(&cluster, "10.244.128.0/17");
    cluster.kubectl(&["delete", "pod/stayer", "service/stayer"]);

    migrate(&cluster, &json!({"podNetwork": {"nodeMaskSizeIPv4": 25}}));
    assert!(cluster.subnets().values().all(|subnets| subnets.len() == 1 && subnets[0].cidr.prefix_len() == 25));
    assert_no_trace(&cluster, "10.244.0.0/23");
    workload.tally().assert_clean();
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn dual_stack_moves_both_families_or_one() {
    let cluster = Cluster::builder("dual-stack").dual_stack().start();
    let workload = running(&cluster, &spec(&[OLD, OLD_V6]));

    cluster.patch_spec(&spec(&[OLD]));
    assert_mentions(&stalled(&cluster, "FamilyInUse"), &["uses IPv6"]);

    migrate(&cluster, &spec(&[NEW_V6, NEW]));
    workload.assert_each_restarted_once();
    assert_all_in(&workload.pods(), &[NEW, NEW_V6]);
    assert_no_trace(&cluster, OLD);
    assert_no_trace(&cluster, OLD_V6);

    let ipv4 =
        || cluster.subnets().into_values().flatten().filter(|subnet| subnet.cidr.addr().is_ipv4()).collect::<Vec<_>>();
    let before = ipv4();
    migrate(&cluster, &with(spec(&[NEW, OLD_V6]), json!({"migration": {"maxConcurrentNodes": "100%"}})));
    assert_all_in(&workload.wait_ready(), &[NEW, OLD_V6]);
    assert_eq!(ipv4(), before);
    let tally = workload.tally();
    println!("{tally:?}");
    assert!(tally.ipv4.calls > 500 && tally.ipv6.calls > 500, "{tally:?}");
    tally.assert_clean();
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn an_ipv6_only_cluster_moves() {
    let cluster = Cluster::builder("ipv6").nodes(2).ipv6_only().start();
    let workload = running(&cluster, &spec(&[OLD_V6]));
    assert_eq!(cluster.on_node(2, "sysctl -n net.ipv6.conf.eth0.accept_ra"), "2");
    migrate(&cluster, &spec(&[NEW_V6]));
    workload.assert_each_restarted_once();
    assert_all_in(&workload.pods(), &[NEW_V6]);
    workload.tally().assert_clean();
    assert_no_trace(&cluster, OLD_V6);
}
