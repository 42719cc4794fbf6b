//! A migration of three real nodes under traffic, against draining them and against evicting each pod once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Pod;
use kube::api::EvictParams;
use kube::{Api, Client};
use podnet_e2e::{Cluster, Workload, secs, wait_until};
use serde_json::{Value, json};

use crate::RUNS;
use crate::api::{self, RUNTIME};
use crate::report::{Report, Target};

const RANGES: [&str; 2] = ["100.96.0.0/11", "10.244.0.0/16"];

/// Runs the benchmark.
pub fn run(report: &mut Report) {
    let cluster = Cluster::start("bench-live");
    cluster.install(&json!({"podNetwork": {"cidrs": [RANGES[1]]}, "migration": {"maxConcurrentNodes": "100%"}}), &[]);
    cluster.wait_condition("Ready", "True", secs(180));
    let (workload, client) = (Workload::deploy(&cluster), api::client(&cluster));
    let [mut whole, mut moving, mut drains, mut evictions] = [const { Vec::new() }; 4];
    for run in 0..RUNS {
        let (all, phase) = migrate(&cluster, &client, RANGES[run % 2]);
        whole.push(all);
        moving.push(phase);
        evictions.push(evict_each_once(&client, &workload));
        drains.push(drain(&cluster, &workload));
    }
    workload.tally().assert_clean();
    report.add("Whole migration on three real nodes", " s", &whole, &drains, Target::AtMostTimes(0.5));
    report.add("Its Moving phase", " s", &moving, &evictions, Target::AtMostTimes(1.25));
}

/// The seconds from the approval until Completed, and those in Moving.
fn migrate(cluster: &Cluster, client: &Client, range: &str) -> (f64, f64) {
    cluster.patch_spec(&json!({"podNetwork": {"cidrs": [range]}, "migration": {"approval": null}}));
    cluster.wait_phase("AwaitingApproval", secs(60));
    let entered = Arc::new(Mutex::new(HashMap::<String, Instant>::new()));
    let record = entered.clone();
    let _watch = api::watch(client, "/apis/podnet.dev/v1alpha1/networkconfigs?", move |event| {
        let config = serde_json::from_str::<Value>(event).expect("an event is JSON")["object"].take();
        let phase = config["status"]["migration"]["phase"].as_str().unwrap_or_default().to_owned();
        if !config["spec"]["migration"]["approval"].is_null() {
            record.lock().expect("no holder panics").entry(phase).or_insert_with(Instant::now);
        }
    });
    cluster.approve(&[]);
    api::wait_status(client, "the migration to end", secs(300), |status| status.is("Ready"));
    let has_ended = || entered.lock().expect("no holder panics").contains_key("Completed");
    wait_until("the watch to show the end", secs(30), has_ended);
    let entered = entered.lock().expect("no holder panics");
    let mut phases = Vec::from_iter(entered.iter().map(|(phase, at)| (*at - entered["AwaitingApproval"], phase)));
    phases.sort();
    eprintln!("    {phases:.1?}");
    let left = entered.values().filter(|at| **at > entered["Moving"]).min().expect("Moving ends");
    ((entered["Completed"] - entered["AwaitingApproval"]).as_secs_f64(), (*left - entered["Moving"]).as_secs_f64())
}

/// The seconds until every pod is gone, when each is evicted the moment that its budget allows.
fn evict_each_once(client: &Client, workload: &Workload) -> f64 {
    let (pods, api) = (workload.wait_ready(), Api::<Pod>::namespaced(client.clone(), "default"));
    let evict = async |pod: &podnet_e2e::Pod| {
        while api.evict(&pod.name, &EvictParams::default()).await.is_err() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        while api.get_opt(&pod.name).await.expect("the API server answers").is_some() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    let started = Instant::now();
    let all = async { tokio::time::timeout(secs(300), futures::future::join_all(pods.iter().map(evict))).await };
    RUNTIME.block_on(all).expect("the pods go");
    started.elapsed().as_secs_f64()
}

/// The seconds to drain each node in turn, restart its DaemonSet pod, and have the workload whole again. A runbook would
/// also have to change the node's network, which is left out.
fn drain(cluster: &Cluster, workload: &Workload) -> f64 {
    workload.wait_ready();
    let started = Instant::now();
    for node in ["node1", "node2", "node3"] {
        cluster.kubectl(&["drain", node, "--ignore-daemonsets", "--pod-selector=workload=traffic"]);
        cluster.kubectl(&["delete", "pod", "-l", "app=caller", &format!("--field-selector=spec.nodeName={node}")]);
        cluster.kubectl(&["uncordon", node]);
        workload.wait_ready();
    }
    started.elapsed().as_secs_f64()
}
