//! A host's long-lived UDP flows and TCP connections to pods, when the address or the path that they use goes away.

use std::net::SocketAddr;
use std::time::Instant;

use podnet_e2e::*;
use serde_json::json;

use crate::common::*;

/// Two servers on node 2, so that node 1 reaches them over the pod network.
fn deploy_far(cluster: &Cluster, app: &str) -> Vec<Pod> {
    let mut far = servers("Deployment", "default", app, 2);
    far["spec"]["template"]["spec"]["nodeSelector"] = json!({"kubernetes.io/hostname": "node2"});
    far["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = json!(4);
    deploy(cluster, &far, 2)
}

/// Starts a flow from node 1 to a new Service of the Deployment `metrics`.
fn start_flow<'a>(cluster: &'a Cluster, service: &str) -> Caller<'a> {
    cluster.kubectl(&["expose", "deployment", "metrics", "--name", service, "--port=8080", "--protocol=UDP"]);
    Caller::start(cluster, "default", service)
}

/// Keeps a connection busy from node 1's address in the new range, as the API server does to a webhook.
fn stay_connected(cluster: &Cluster, pod: &Pod) {
    let (traffic, target) = (traffic_binary(), SocketAddr::new(pod.ips[0], TRAFFIC_PORT));
    cluster.on_node(1, &format!("'{}' hold {target} 600 >/run/held.log 2>&1 &", traffic.display()));
    wait_for("a connection from the new range", secs(30), || {
        cluster.try_on_node(1, "grep 'holding 100.' /run/held.log")
    });
}

#[track_caller]
fn assert_recovers(cluster: &Cluster, flow: &Caller, after: &str) {
    let entries = cluster.on_node(1, &format!("conntrack -L -p udp --orig-port-dst {TRAFFIC_PORT}"));
    println!("after {after}, node 1 tracks:\n{entries}");
    flow.wait_answers(secs(20));
}

/// The pods keep their old addresses throughout, so neither a restart nor kube-proxy ends what node 1 opens in Moving.
fn roll_back_under_a_flow_and_a_connection(cluster: &Cluster) {
    let called = deploy_far(cluster, "webhook").remove(0);
    hold_pods(cluster, "app");
    propose(cluster, NEW);
    cluster.approve(&[]);
    waiting(cluster, "ManualRestart");
    let flow = start_flow(cluster, "begun-in-moving");
    stay_connected(cluster, &called);

    let (mark, start) = (cluster.audit_mark(), Instant::now());
    cluster.patch_spec(&spec(&[OLD]));
    assert_mentions(&blocker(cluster, "ConnectionOpen").to_string(), &[&called.name]);
    release_pods(cluster, "app");
    assert_eq!(completed(cluster)["migration"]["direction"], "Rollback");
    assert!(start.elapsed() >= secs(25), "the connection got no time to end by itself");
    assert_eq!(pods_written(cluster, mark, "pods/eviction"), [called.name]);
    assert_all_in(&cluster.wait_pods("default", "app", 4), &[OLD]);
    assert_recovers(cluster, &flow, "the rollback");
}

fn change_backend_under_a_flow(cluster: &Cluster, to: &str) {
    let flow = start_flow(cluster, &format!("begun-before-{}", to.to_lowercase()));
    migrate(cluster, &with(backend(to), json!({"migration": {"approval": null}})));
    assert_recovers(cluster, &flow, &format!("the change to {to}"));
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn a_hosts_connection_holds_no_rollback_and_its_udp_flows_recover() {
    let cluster = installed("flows", 2);
    deploy_far(&cluster, "metrics");
    roll_back_under_a_flow_and_a_connection(&cluster);
    change_backend_under_a_flow(&cluster, "HostGateway");
    change_backend_under_a_flow(&cluster, "VXLAN");
}
