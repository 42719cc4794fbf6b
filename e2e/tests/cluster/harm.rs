//! Restarted pods that come back late or never.

use std::thread::sleep;

use podnet_e2e::*;
use serde_json::{Value, json};

use crate::common::*;

const SCARCE_IMAGE: &str = "docker.io/local/scarce:latest";

/// Every count of ready pods that a Deployment or a DaemonSet of `default` has had.
struct ReadyCounts(Recorder);

impl ReadyCounts {
    fn record(cluster: &Cluster, plural: &str, name: &str) -> Self {
        cluster.kubectl(&["rollout", "status", &format!("{plural}/{name}"), "--timeout=60s"]);
        let url = format!("/apis/apps/v1/namespaces/default/{plural}?fieldSelector=metadata.name={name}");
        Self(cluster.record(&url, |workload| {
            let status = &workload["status"];
            status["readyReplicas"].as_u64().or(status["numberReady"].as_u64()).unwrap_or(0).to_string()
        }))
    }

    fn fewest(&self) -> u32 {
        self.0.lines().iter().map(|count| count.parse().unwrap()).min().unwrap()
    }
}

fn container(workload: &mut Value) -> &mut Value {
    &mut workload["spec"]["template"]["spec"]["containers"][0]
}

/// A Deployment whose pods run a shell command before they serve, if their address is in the new range.
fn first_runs_in_new_range(app: &str, replicas: u32, command: &str) -> Value {
    let mut workload = servers("Deployment", "default", app, replicas);
    let script = format!("case $ADDRESS in 100.*) {command};; esac; exec traffic serve 8080");
    let container = container(&mut workload);
    container["command"] = json!(["sh", "-c"]);
    container["args"] = json!([script]);
    container["env"] = json!([{"name": "ADDRESS", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}]);
    workload
}

fn on_each_node(cluster: &Cluster, script: &str) {
    for node in cluster.running_nodes() {
        cluster.on_node(node, script);
    }
}

/// Waits for the halt, checks that nothing is evicted during it, and returns its message. Each workload may have lost
/// one of the pods that it had.
#[track_caller]
fn assert_halts(cluster: &Cluster, workloads: &[(&ReadyCounts, u32)]) -> String {
    let is_harmed = || workloads.iter().any(|(counts, had)| counts.fewest() < had - 1);
    wait_until("a halt", secs(180), || is_stalled(cluster, "WorkloadUnhealthy") || is_harmed());
    let mark = cluster.audit_mark();
    sleep(secs(8));
    let ready = cluster.condition("Ready");
    let falls = Vec::from_iter(workloads.iter().map(|(counts, had)| format!("from {had} to {}", counts.fewest())));
    assert!(!is_harmed(), "ready pods fell {falls:?}, under {ready:?}");
    assert_eq!((&*ready.status, &*ready.reason), ("False", "WorkloadUnhealthy"));
    assert_eq!(pods_written(cluster, mark, "pods/eviction"), [""; 0], "evicted during the halt");
    stalled(cluster, "WorkloadUnhealthy")
}

/// The name of the one pod of a workload that is not ready.
#[track_caller]
fn unready_pod(cluster: &Cluster, app: &str) -> String {
    let unready = Vec::from_iter(cluster.pods("default", &format!("app={app}")).into_iter().filter(|pod| !pod.ready));
    assert_eq!(unready.len(), 1, "{unready:#?}");
    unready[0].name.clone()
}

fn stalled_reason(config: &Value) -> String {
    let mut conditions = config["status"]["conditions"].as_array().unwrap().iter();
    conditions.find(|it| it["type"] == "Stalled").unwrap()["reason"].as_str().unwrap().to_owned()
}

fn wait_halt_lifted(cluster: &Cluster) {
    cluster.wait_condition("Stalled", "False", secs(90));
}

fn accept_a_crash_and_roll_back(cluster: &Cluster) {
    deploy(cluster, &first_runs_in_new_range("picky", 3, "exit 1"), 3);
    let picky = ReadyCounts::record(cluster, "deployments", "picky");
    propose(cluster, NEW);
    cluster.approve(&[]);
    let message = assert_halts(cluster, &[(&picky, 3)]);
    assert_mentions(&message, &["default/picky", &unready_pod(cluster, "picky")]);
    assert!(message.contains("CrashLoopBackOff") || message.contains("Error"), "no cause is in: {message}");

    accept(cluster, &["WorkloadUnhealthy:Deployment/default/picky"]);
    wait_halt_lifted(cluster);
    wait_until("a second pod to go", secs(120), || picky.fewest() < 2);
    wait_until("the last one to be kept", secs(120), || {
        cluster.condition("Ready").message.contains("LastReadyReplica")
    });

    cluster.patch_spec(&spec(&[OLD]));
    assert_eq!(completed(cluster)["migration"]["direction"], "Rollback");
    assert_all_in(&cluster.wait_pods("default", "app=picky", 3), &[OLD]);
    assert!(picky.fewest() > 0, "the last ready pod was evicted");
    cluster.kubectl(&["delete", "deployment", "picky", "--cascade=foreground", "--timeout=60s"]);
}

fn lose_an_image_and_get_it_back(cluster: &Cluster) {
    let tag = format!("ctr -n k8s.io images tag docker.io/{TRAFFIC_IMAGE}:latest {SCARCE_IMAGE}");
    on_each_node(cluster, &tag);
    for (mut workload, pods) in [(servers("Deployment", "default", "web", 9), 9), (daemons("logs"), 3)] {
        container(&mut workload)["image"] = json!(SCARCE_IMAGE);
        deploy(cluster, &workload, pods);
    }
    let mut unwell = servers("Deployment", "default", "unwell", 2);
    container(&mut unwell)["image"] = json!("local/missing");
    cluster.apply(&unwell.to_string());
    let web = ReadyCounts::record(cluster, "deployments", "web");
    let logs = ReadyCounts::record(cluster, "daemonsets", "logs");
    on_each_node(cluster, &format!("ctr -n k8s.io images rm {SCARCE_IMAGE}"));

    propose(cluster, NEW);
    cluster.approve(&[]);
    let message = assert_halts(cluster, &[(&web, 9), (&logs, 3)]);
    let app = if message.contains("default/web") { "web" } else { "logs" };
    assert_mentions(&message, &[&format!("default/{app}"), &unready_pod(cluster, app), "ErrImageNeverPull"]);
    assert!(!message.contains("unwell"), "{message}");

    on_each_node(cluster, &tag);
    completed(cluster);
    assert_all_in(&cluster.wait_pods("default", "app in (web, logs)", 12), &[NEW]);
    // The default update strategies allow a quarter of nine, and one.
    assert!(web.fewest() >= 7 && logs.fewest() >= 2, "ready pods fell to {} and {}", web.fewest(), logs.fewest());
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn a_successor_that_crashes_or_has_no_image_halts_the_move() {
    let cluster = installed("harm", 3);
    accept_a_crash_and_roll_back(&cluster);
    lose_an_image_and_get_it_back(&cluster);
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn a_successor_that_is_refused_or_has_no_node_halts_the_move_and_a_slow_one_paces_it() {
    let cluster = installed("slow", 2);
    let mut workload = first_runs_in_new_range("slow", 3, "sleep 20");
    workload["spec"]["template"]["spec"]["volumes"] = json!([{"name": "tls", "secret": {"secretName": "tls"}}]);
    container(&mut workload)["volumeMounts"] = json!([{"name": "tls", "mountPath": "/tls"}]);
    cluster.kubectl(&["create", "secret", "generic", "tls"]);
    deploy(&cluster, &workload, 3);
    cluster.kubectl(&["delete", "secret", "tls"]);
    let slow = ReadyCounts::record(&cluster, "deployments", "slow");
    cluster.stop_service(1, "kube-scheduler");
    cluster.kubectl(&["label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted"]);
    propose(&cluster, NEW);
    cluster.approve(&[]);
    assert_mentions(&assert_halts(&cluster, &[(&slow, 3)]), &["default/slow", "refused", "PodSecurity"]);

    cluster.kubectl(&["label", "namespace", "default", "pod-security.kubernetes.io/enforce-"]);
    wait_until("the next cause", secs(120), || cluster.condition("Stalled").message.contains("has no node"));
    let message = assert_halts(&cluster, &[(&slow, 3)]);
    assert_mentions(&message, &["default/slow", &unready_pod(&cluster, "slow")]);

    cluster.start_service(1, "kube-scheduler");
    wait_until("the last cause", secs(120), || cluster.condition("Stalled").message.contains("FailedMount"));
    assert_mentions(&stalled(&cluster, "WorkloadUnhealthy"), &[&unready_pod(&cluster, "slow"), "secret \"tls\""]);

    cluster.kubectl(&["create", "secret", "generic", "tls"]);
    wait_halt_lifted(&cluster);
    let stalls = cluster.record("/apis/podnet.dev/v1alpha1/networkconfigs", stalled_reason);
    cluster.wait_phase("Completed", secs(240));
    let pods = cluster.pods("default", "app=slow");
    assert_eq!(slow.fewest(), 2, "the fewest ready pods, of 3");
    assert_eq!(pods.iter().filter(|pod| pod.ready).count(), 3, "the move ended with {pods:#?}");
    assert_all_in(&cluster.wait_pods("default", "app=slow", 3), &[NEW]);
    assert_eq!(Vec::from_iter(stalls.lines()), ["NotStalled"], "a slow start is no failure");
}
