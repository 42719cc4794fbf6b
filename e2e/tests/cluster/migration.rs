//! The forward migration.

use podnet_e2e::*;
use serde_json::json;

use crate::common::*;

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn every_pod_moves_once_and_no_call_is_lost() {
    let cluster = Cluster::start("migration");
    let workload = running(&cluster, &spec(&[OLD]));
    let (cordons, before) = (cluster.record_cordons(), cluster.subnets());
    assert!(!cluster.traces_of(OLD).is_empty());

    for (range, reason, other) in
        [("10.0.0.0/8", "OverlapsServiceCIDR", "10.96.0.0/16"), ("172.30.0.0/16", "OverlapsNodeAddress", "172.30.0.11")]
    {
        cluster.patch_spec(&spec(&[range]));
        assert_mentions(&stalled(&cluster, reason), &[range, other]);
        assert_eq!(cluster.condition("Available").status, "True");
    }
    assert_eq!(argo_health(&cluster), "Degraded");

    cluster.patch_spec(&with(spec(&[NEW]), json!({"migration": {"approval": {"plan": "m-00000000"}}})));
    assert_mentions(&waiting(&cluster, "AwaitingApproval"), &["restarts 9 pods", "m-bc6d17a9"]);
    assert_eq!(argo_health(&cluster), "Suspended");
    let mark = cluster.audit_mark();
    holds_for("nothing to move before approval", secs(4), || cluster.subnets() == before);
    assert_eq!((podnet_writes(&cluster, mark).len(), cluster.traces_of(NEW)), (0, Vec::new()));
    workload.assert_none_restarted();

    let mut watch = Background::start(&mut cluster.podnet_command(&["status", "--watch", "-o", "json"]));
    cluster.approve(&[]);
    let status = completed(&cluster);
    assert_eq!(status["applied"], json!({"cidrs": [NEW], "nodeMaskSizeIPv4": 24, "addon": "Builtin"}));
    assert_eq!(argo_health(&cluster), "Healthy");

    workload.assert_each_restarted_once();
    assert_all_in(&workload.pods(), &[NEW]);
    let tally = workload.tally();
    println!("{tally:?}");
    tally.assert_clean();
    assert_eq!(cordons.cordoned(), Vec::<String>::new());
    assert_no_trace(&cluster, OLD);
    assert!(watch.is_running(), "{}", watch.stderr());
    assert_mentions(&watch.stdout(), &[r#""phase":"Moving""#, r#""phase":"Completed""#]);
    for line in watch.stdout().lines() {
        let seen: serde_json::Value = serde_json::from_str(line).unwrap();
        let is = |kind: &str| {
            seen["status"]["conditions"].as_array().unwrap().iter().any(|c| c["type"] == kind && c["status"] == "True")
        };
        assert_eq!(
            [is("Available"), is("Degraded"), is("Stalled"), is("Ready") && is("Migrating")],
            [true, false, false, false],
            "{line}"
        );
    }
    let phases = ["Preparing", "Canary", "Moving", "Verifying", "Retiring", "Completed"]
        .map(|phase| format!("Migration{phase}"));
    assert_mentions(
        &cluster.kubectl(&["describe", "networkconfig", "cluster"]),
        &phases.each_ref().map(String::as_str),
    );
    cluster.restart_controller_manager();
    assert!(!cluster.service_log(1, "kube-controller-manager").contains("out the range of cluster cidr"));
}
