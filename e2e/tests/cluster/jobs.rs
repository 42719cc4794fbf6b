//! Pods that run to completion.

use podnet_e2e::*;
use serde_json::{Value, json};

use crate::common::*;

const DEADLINE: u64 = 10;

/// Two pods with `restartPolicy: Never`, as a workflow's operator makes them.
fn start_workflow(cluster: &Cluster, name: &str) -> Vec<Pod> {
    define_workflows(cluster);
    let_view_read_workflows(cluster);
    cluster.apply(&json!({"apiVersion": "example.com/v1", "kind": "Workflow", "metadata": {"name": name}}).to_string());
    let uid = cluster.kubectl(&["get", "workflow", name, "-o", "jsonpath={.metadata.uid}"]);
    let owner =
        json!({"apiVersion": "example.com/v1", "kind": "Workflow", "name": name, "uid": uid, "controller": true});
    for step in 0..2 {
        let mut pod = with(work_template(name), json!({"apiVersion": "v1", "kind": "Pod"}));
        pod["metadata"]["name"] = json!(format!("{name}-{step}"));
        pod["metadata"]["ownerReferences"] = json!([owner]);
        cluster.apply(&pod.to_string());
    }
    cluster.wait_pods("default", &format!("app={name}"), 2)
}

/// What the record says of how each workload's pods ended.
fn endings(cluster: &Cluster) -> Value {
    let report: Value = cluster.podnet(&["report", "-o", "json"]).stdout.parse().unwrap();
    let restarted = report["restarted"].as_array().unwrap().iter();
    restarted.map(|it| (it["object"].as_str().unwrap(), it["ending"].clone())).collect()
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn work_is_waited_for_past_the_deadline_whoever_owns_it() {
    let cluster = installed("jobs", 2);
    cluster.patch_spec(&json!({"migration": {"progressDeadlineSeconds": DEADLINE}}));
    deploy(&cluster, &servers("Deployment", "default", "web", 2), 2);
    let import = deploy(&cluster, &job("import"), 1);
    deploy(&cluster, &job("expendable"), 1);
    let training = start_workflow(&cluster, "training");
    let mark = cluster.audit_mark();
    let work_evicted = || {
        let evicted = pods_written(&cluster, mark, "pods/eviction").into_iter();
        Vec::from_iter(evicted.filter(|pod| !pod.starts_with("web-")))
    };

    propose(&cluster, NEW);
    let note = finding(&cluster, "RunningJob");
    cluster.approve(&[]);
    let only_work_is_left = || cluster.condition("Ready").reason == "JobRunning";
    wait_until("only the work to be left", secs(180), || only_work_is_left() || !work_evicted().is_empty());
    assert_eq!(work_evicted(), [""; 0], "evicted while at work");
    holds_for("the wait, past the deadline", secs(DEADLINE + 5), || only_work_is_left() && work_evicted().is_empty());
    waiting(&cluster, "JobRunning");
    blocker(&cluster, "JobRunning");
    assert_eq!(note["severity"], "Note");
    assert_all_in(&cluster.wait_pods("default", "app=web", 2), &[NEW]);

    accept(&cluster, &["RunningJob:Job/default/expendable"]);
    wait_job(&cluster, "expendable", "Failed");
    for pod in import.iter().chain(&training) {
        assert_eq!(cluster.phase(), "Moving");
        finish_work(&cluster, pod);
    }
    wait_job(&cluster, "import", "Complete");
    completed(&cluster);
    assert!(work_evicted().iter().all(|pod| pod.starts_with("expendable-")), "{:?}", work_evicted());
    let expected = json!({
        "Deployment/default/web": null,
        "Job/default/expendable": "CutShort",
        "Job/default/import": "Finished",
        "Workflow/default/training": "Finished",
    });
    assert_eq!(endings(&cluster), expected);
}
