//! An operator that may not see one kind.

use podnet_e2e::*;
use serde_json::{Value, json};

use crate::common::*;

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn a_kind_that_is_refused_is_named_and_holds_only_what_needs_it() {
    let cluster = Cluster::builder("refused").nodes(1).blank_hosts().start();
    cluster.install(&spec(&[OLD]), &[]);
    ready(&cluster);
    // That role would show most kinds all the same.
    cluster.kubectl(&["delete", "clusterrolebinding", "podnet-operator-view"]);
    let granted = cluster.kubectl_json(&["get", "clusterrole", "podnet-operator"])["rules"].take();
    let grant = |rules: &Value| {
        cluster.kubectl(&["patch", "clusterrole", "podnet-operator", "-p", &json!({"rules": rules}).to_string()])
    };
    let withhold = |resource: &str| {
        grant(&granted.to_string().replace(&format!("\"{resource}\""), "\"nothing\"").parse().unwrap());
        // A watch that is open outlives its permission for a while.
        cluster.kubectl(&["delete", "pods", "-n", "kube-system", "-l", OPERATORS]);
        wait_until(&format!("the status to name {resource}"), secs(120), || {
            let stalled = cluster.condition("Stalled");
            stalled.reason == "CannotObserve" && stalled.message.contains(&format!("may not list {resource}"))
        });
        assert_ne!(cluster.condition("Ready").status, "True");
    };
    let last_decision = || {
        let metrics = cluster.try_metrics().unwrap();
        metrics.lines().find(|line| line.starts_with("podnet_last_decision_timestamp_seconds")).unwrap().to_owned()
    };

    withhold("poddisruptionbudgets");
    let stopped = last_decision();
    cluster.join(2);
    let pod = cluster.start_server_pod("late", 2, None);
    wait_for("the new node's pod to answer", secs(30), || cluster.call_from_node(1, (pod.ips[0], TRAFFIC_PORT), 0));
    cluster.wait_config("two ready nodes", secs(60), |config| config["status"]["nodes"]["ready"] == 2);
    cluster.kubectl(&["delete", "pod", "late", "--now"]);
    let plan = cluster.podnet(&["plan", "--to", NEW, "-o", "json"]).stdout.parse::<Value>().unwrap()["plan"].take();
    cluster.patch_spec(&with(spec(&[NEW]), json!({"migration": {"approval": {"plan": plan}}})));
    stalled(&cluster, "CannotObserve");
    holds_for("no move without the budgets", secs(3), || cluster.condition("Migrating").status == "False");
    assert_eq!(last_decision(), stopped, "the alert would not fire");

    grant(&granted);
    assert_mentions(&stalled(&cluster, "RiskNotAccepted"), &["Unknown", "configmaps"]);
    let planned = cluster.podnet(&["plan", "--to", NEW]);
    assert_mentions(&planned.stdout, &["ingresses.networking.k8s.io", "the operator may not list them"]);
    cluster.approve(&["Unknown"]);
    assert_eq!(completed(&cluster)["applied"]["cidrs"], json!([NEW]));
    assert_ne!(last_decision(), stopped);

    let unwatched = granted.as_array().unwrap().iter().cloned().map(|mut rule| {
        rule["resources"].as_array_mut().unwrap().retain(|resource| resource != "replicasets");
        rule
    });
    let listed = json!({"apiGroups": ["apps"], "resources": ["replicasets"], "verbs": ["list"]});
    grant(&unwatched.chain([listed]).collect());
    cluster.kubectl(&["delete", "pods", "-n", "kube-system", "-l", OPERATORS]);
    assert_mentions(&stalled(&cluster, "CannotObserve"), &["may not watch replicasets"]);
    grant(&granted);
    ready(&cluster);

    withhold("nodes");
    assert_eq!(cluster.condition("Available").status, "Unknown");
    grant(&granted);
    ready(&cluster);
}
