//! Crashes and outages in the middle of a migration.

use podnet_e2e::*;
use serde_json::json;

use crate::common::*;

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn killing_the_operator_in_every_phase_loses_nothing() {
    let cluster = Cluster::start("operator-kills");
    cluster.install(&spec(&[OLD]), &["--set", "operator.replicas=0"]);
    let mut operator = outside_operator(&cluster);
    ready(&cluster);
    let workload = Workload::deploy(&cluster);
    let mut kill_in = |phase: &str| {
        cluster.wait_phase(phase, secs(120));
        operator.kill();
        assert_eq!(cluster.phase(), phase);
        operator = outside_operator(&cluster);
    };

    cluster.patch_spec(&with(spec(&[NEW]), json!({"migration": {"pauseBefore": ["Moving", "Retiring"]}})));
    kill_in("AwaitingApproval");
    // A frozen agent holds the two phases that otherwise pass in an instant.
    signal_agent(&cluster, 3, Signal::Stop);
    cluster.approve(&[]);
    kill_in("Preparing");
    signal_agent(&cluster, 3, Signal::Cont);
    kill_in("Canary");
    cluster.patch_spec(&json!({"migration": {"pauseBefore": ["Retiring"]}}));
    for restarted in [1, 3, 5] {
        wait_until("more pods to restart", secs(120), || workload.pods_restarted() >= restarted);
        kill_in("Moving");
    }
    kill_in("Verifying");
    waiting(&cluster, "MigrationPaused");
    signal_agent(&cluster, 3, Signal::Stop);
    cluster.patch_spec(&json!({"migration": {"pauseBefore": null}}));
    kill_in("Retiring");
    signal_agent(&cluster, 3, Signal::Cont);

    completed(&cluster);
    workload.assert_each_restarted_once();
    workload.tally().assert_clean();
    assert_no_trace(&cluster, OLD);
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn agent_kills_an_api_restart_and_a_recreated_config_lose_nothing() {
    let cluster = Cluster::start("outages");
    let workload = running(&cluster, &spec(&[OLD]));
    let after =
        |restarted: usize| wait_until("more pods to restart", secs(180), || workload.pods_restarted() >= restarted);
    cluster.patch_spec(&spec(&[NEW]));
    let plan = cluster.approve(&[]);

    after(1);
    (1..=3).for_each(|node| signal_agent(&cluster, node, Signal::Kill));
    after(2);
    cluster.kubectl(&["delete", "networkconfig", "cluster"]);
    // A successor has just come up, so the next eviction may be under way already.
    std::thread::sleep(secs(3));
    let mark = cluster.audit_mark();
    cluster.wait_pods("default", "app=server", SERVERS);
    holds_for("no eviction without a config", secs(3), || pods_written(&cluster, mark, "pods/eviction").is_empty());
    cluster.apply(&config_manifest(&with(spec(&[NEW]), json!({"migration": {"approval": {"plan": plan}}}))));
    cluster.wait_phase("Moving", secs(60));
    // No endpoint can be withdrawn while the API server is down, so it does not go down in the instant of an eviction.
    cluster.patch_spec(&json!({"migration": {"paused": true}}));
    waiting(&cluster, "MigrationPaused");
    workload.wait_ready();
    cluster.restart_api_server();
    cluster.patch_spec(&json!({"migration": {"paused": false}}));

    completed(&cluster);
    workload.assert_each_restarted_once();
    workload.tally().assert_clean();
    assert_no_trace(&cluster, OLD);
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn nodes_may_be_unreachable_join_and_vanish_midway() {
    let cluster = Cluster::builder("churn").nodes(1).start();
    cluster.install(&spec(&[OLD]), &[]);
    ready(&cluster);
    cluster.join(2);
    cluster.wait_config("two ready nodes", secs(120), |config| config["status"]["nodes"]["ready"] == 2);
    cluster.halt(2);
    cluster.patch_spec(&with(spec(&[NEW]), json!({"migration": {"pauseBefore": ["Retiring"]}})));
    cluster.approve(&[]);
    assert_mentions(&blocker(&cluster, "NodeUnreachable").to_string(), &["Node/node2", "repair the node, or delete"]);
    assert_eq!(cluster.phase(), "Preparing");
    cluster.join(3);
    cluster.kubectl(&["delete", "node", "node2"]);
    waiting(&cluster, "MigrationPaused");
    cluster.join(4);
    cluster.wait_config("three ready nodes", secs(120), |config| config["status"]["nodes"]["ready"] == 3);
    let pods = [cluster.start_server_pod("early", 3, None), cluster.start_server_pod("late", 4, None)];
    assert_all_in(&pods, &[NEW]);
    cluster.patch_spec(&json!({"migration": {"pauseBefore": null}}));
    completed(&cluster);
    assert_eq!(cluster.call_from_pod("late", (pods[0].ips[0], TRAFFIC_PORT), 0).unwrap().source, pods[1].ips[0]);
    assert_no_trace(&cluster, OLD);
}
