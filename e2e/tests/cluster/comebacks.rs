//! Pods that would not come back as they were.

use podnet_e2e::*;
use serde_json::{Value, json};

use crate::common::*;

/// The workloads that [`unsettle`] puts at risk, each with its Risk.
const AT_RISK: [(&str, &str); 4] = [
    ("StagedTemplate", "StatefulSet/default/ledger"),
    ("StagedTemplate", "DaemonSet/default/driver"),
    ("Unschedulable", "DaemonSet/default/logs"),
    ("SingleReplica", "Deployment/default/shop"),
];
const THEIR_PODS: &str = "app in (ledger, driver, logs, shop)";

fn updated_on_delete(mut workload: Value) -> Value {
    workload["spec"]["updateStrategy"] = json!({"type": "OnDelete"});
    let pod = &mut workload["spec"]["template"]["spec"];
    pod["containers"][0]["env"] = json!([{"name": "VERSION", "value": "v1"}]);
    pod["tolerations"] = json!([{"key": SPARE_TAINT, "operator": "Exists"}]);
    workload
}

/// A Deployment with a second container of this name, which has an `emptyDir` at this path.
fn with_empty_dir(app: &str, container: &str, path: &str) -> Value {
    let mut workload = servers("Deployment", "default", app, 2);
    let pod = &mut workload["spec"]["template"]["spec"];
    pod["volumes"] = json!([{"name": "data", "emptyDir": {}}]);
    pod["containers"].as_array_mut().unwrap().push(json!({
        "name": container, "image": TRAFFIC_IMAGE, "imagePullPolicy": "Never", "args": ["serve", "8081"],
        "volumeMounts": [{"name": "data", "mountPath": path}],
    }));
    workload
}

fn set_version_and_replicas(cluster: &Cluster, version: &str, replicas: usize) {
    cluster.kubectl(&["set", "env", "statefulset/ledger", "daemonset/driver", &format!("VERSION={version}")]);
    cluster.kubectl(&["scale", "deployment", "shop", &format!("--replicas={replicas}")]);
    cluster.wait_pods("default", "app=shop", replicas);
}

/// Stages two templates, taints node 2, and scales a Deployment to one. No running pod is changed.
fn unsettle(cluster: &Cluster) {
    cluster.kubectl(&["taint", "node", "node2", &format!("{SPARE_TAINT}=true:NoSchedule")]);
    set_version_and_replicas(cluster, "v2", 1);
}

fn settle(cluster: &Cluster) {
    cluster.kubectl(&["taint", "node", "node2", &format!("{SPARE_TAINT}-")]);
    set_version_and_replicas(cluster, "v1", 2);
}

/// A line for each pod of those workloads, with its node, address and version.
fn describe_pods(cluster: &Cluster) -> String {
    let columns = "custom-columns=:.metadata.name,:.spec.nodeName,:.status.podIP,:.spec.containers[0].env[0].value";
    cluster.kubectl(&["get", "pods", "-l", THEIR_PODS, "-o", columns])
}

fn each_is_a_risk_in_the_plan(cluster: &Cluster) {
    unsettle(cluster);
    propose(cluster, NEW);
    cluster.wait_phase("AwaitingApproval", secs(90));
    let storage = [("LocalStorage", "Deployment/default/broker"), ("LocalStorage", "Deployment/default/queue")];
    wait_for("a Risk for each workload", secs(20), || {
        let mut missing = [&AT_RISK[..], &storage].concat();
        missing.retain(|(code, object)| !risks(cluster, code).iter().any(|risk| risk["object"] == *object));
        anyhow::ensure!(missing.is_empty(), "the status lacks {missing:?}");
        Ok(())
    });
    cluster.approve(&[]);
    assert!(stops_at_a_risk(cluster));
    settle(cluster);
}

/// The workloads of [`AT_RISK`] that no blocker names with their Risk.
fn not_blocked(cluster: &Cluster) -> Vec<(&'static str, &'static str)> {
    let blockers = cluster.config()["status"]["migration"]["blockers"].as_array().cloned().unwrap_or_default();
    let mut missing = AT_RISK.to_vec();
    missing.retain(|(code, object)| {
        let name = object.split_once('/').unwrap().1;
        !blockers.iter().any(|it| it["reason"] == *code && it.to_string().contains(name))
    });
    missing
}

fn each_blocks_in_mid_move(cluster: &Cluster) {
    hold_pods(cluster, THEIR_PODS);
    propose(cluster, NEW);
    cluster.approve(&["LocalStorage"]);
    waiting(cluster, "ManualRestart");
    unsettle(cluster);
    let mut kept = cluster.pods("default", THEIR_PODS);
    kept.retain(|pod| !pod.name.starts_with("logs-") || pod.node == "node2");
    let gone = || {
        let now = cluster.pods("default", THEIR_PODS);
        Vec::from_iter(kept.iter().filter(|old| !now.iter().any(|pod| pod.uid == old.uid)).map(|pod| &pod.name))
    };

    release_pods(cluster, THEIR_PODS);
    wait_until("a blocker for each workload", secs(120), || not_blocked(cluster).is_empty() || !gone().is_empty());
    std::thread::sleep(secs(10));
    assert!(gone().is_empty(), "{:?} were evicted, which leaves:{}", gone(), describe_pods(cluster));

    settle(cluster);
    completed(cluster);
    assert_all_in(&cluster.wait_pods("default", THEIR_PODS, 8), &[NEW]);
    assert!(!describe_pods(cluster).contains(" v2"), "{}", describe_pods(cluster));
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn a_pod_that_would_come_back_changed_or_never_is_a_risk_before_and_during_the_move() {
    let cluster = installed("comebacks", 2);
    let workloads = [
        updated_on_delete(servers("StatefulSet", "default", "ledger", 2)),
        updated_on_delete(daemons("driver")),
        daemons("logs"),
        servers("Deployment", "default", "shop", 2),
        with_empty_dir("broker", "log", "/tmp/kafka-logs"),
        with_empty_dir("queue", "spool-sidecar", "/var/spool"),
    ];
    for workload in &workloads {
        cluster.apply(&workload.to_string());
    }
    cluster.wait_pods("default", "app", 2 * workloads.len());
    each_is_a_risk_in_the_plan(&cluster);
    each_blocks_in_mid_move(&cluster);
}
