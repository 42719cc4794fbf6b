//! Turning round, and what halts a migration.

use podnet_e2e::*;
use serde_json::json;

use crate::common::*;
use crate::policy;

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn rollbacks_from_canary_moving_and_verifying_lose_nothing() {
    let cluster = Cluster::start("rollback");
    let workload = running(&cluster, &spec(&[OLD]));
    let before = cluster.subnets();
    let begin = |pause_before: &[&str]| {
        cluster.patch_spec(&with(spec(&[NEW]), json!({"migration": {"approval": null, "pauseBefore": pause_before}})));
        cluster.approve(&[]);
    };
    let roll_back = |from: &str| {
        assert_eq!(cluster.phase(), from);
        cluster.patch_spec(&with(spec(&[OLD]), json!({"migration": {"paused": false}})));
        assert_eq!(completed(&cluster)["migration"]["direction"], "Rollback");
        assert_eq!(cluster.subnets(), before);
        assert_all_in(&workload.wait_ready(), &[OLD]);
        assert_no_trace(&cluster, NEW);
    };

    begin(&["Moving"]);
    waiting(&cluster, "MigrationPaused");
    roll_back("Canary");
    workload.assert_none_restarted();

    cluster.patch_spec(&spec(&[NEW]));
    assert_mentions(&waiting(&cluster, "AwaitingApproval"), &["left from an earlier run"]);

    begin(&["Retiring"]);
    wait_until("the first pod to restart", secs(120), || workload.pods_restarted() > 0);
    cluster.patch_spec(&json!({"migration": {"paused": true}}));
    waiting(&cluster, "MigrationPaused");
    let mark = cluster.audit_mark();
    holds_for("no eviction while paused", secs(6), || {
        podnet_writes(&cluster, mark).iter().all(|write| !write.resource.starts_with("pods"))
    });
    roll_back("Moving");

    begin(&["Retiring"]);
    waiting(&cluster, "MigrationPaused");
    assert_all_in(&workload.wait_ready(), &[NEW]);
    roll_back("Verifying");
    workload.tally().assert_clean();
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn a_firewall_halts_the_canary_and_a_budget_stalls_moving() {
    let cluster = Cluster::start("halts");
    // A policy that the user has chosen not to enforce must excuse no failed check.
    let settings = with(policy::enforcing(false), json!({"migration": {"progressDeadlineSeconds": 10}}));
    let workload = running(&cluster, &with(spec(&[OLD]), settings));
    // Neither probe pod runs on node3, and only forwarded traffic is dropped: the case that is hardest to see.
    let firewall =
        format!("table ip wall {{ chain forward {{ type filter hook forward priority 0; ip saddr {NEW} drop; }}; }}");
    cluster.on_node(3, &format!("nft '{firewall}'"));
    let rule = json!({"podSelector": {}, "ingress": [{"from": [{"ipBlock": {"cidr": "192.0.2.0/24"}}]}]});
    let metadata = json!({"name": "unrelated", "namespace": "kube-system"});
    cluster.apply(
        &json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": metadata, "spec": rule})
            .to_string(),
    );
    cluster.patch_spec(&spec(&[NEW]));
    cluster.approve(&[]);
    assert_mentions(&stalled(&cluster, "CheckFailed"), &["on node1 cannot reach", "on node3"]);
    holds_for("the halt", secs(5), || cluster.phase() == "Canary");
    workload.assert_none_restarted();

    cluster.patch_spec(&json!({"migration": {"pauseBefore": ["Moving"]}}));
    cluster.on_node(3, "nft delete table ip wall");
    waiting(&cluster, "MigrationPaused");
    cluster.patch_spec(&json!({"migration": {"pauseBefore": null}}));
    wait_until("the first pod to restart", secs(120), || workload.pods_restarted() > 0);
    set_budget(&cluster, 0);
    assert_mentions(
        &stalled(&cluster, "MigrationDeadlineExceeded"),
        &["Pod/default/server-", "PodDisruptionBudget default/server"],
    );
    assert_eq!(cluster.podnet(&["wait"]).code, Some(4));

    cluster.patch_spec(&spec(&["10.50.0.0/16"]));
    assert_mentions(&cluster.wait_condition("Migrating", "True", secs(30)).message, &["10.50.0.0/16", "waits until"]);
    set_budget(&cluster, 2);
    waiting(&cluster, "AwaitingApproval");
    assert_eq!(cluster.config()["status"]["applied"]["cidrs"], json!([NEW]));
    workload.assert_each_restarted_once();
    workload.tally().assert_clean();
}
