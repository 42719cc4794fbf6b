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

fn proxy_config(cluster: &Cluster) -> String {
    cluster.kubectl(&["get", "cm", "-n", "kube-system", "kube-proxy", "-o", "jsonpath={.data.config\\.conf}"])
}

/// kube-proxy's configuration without its quotes, and its DaemonSet's `minReadySeconds`.
fn proxy_settings(cluster: &Cluster) -> String {
    let pace =
        cluster.kubectl(&["get", "ds", "-n", "kube-system", "kube-proxy", "-o", "jsonpath={.spec.minReadySeconds}"]);
    format!("{}\nminReadySeconds: {pace}", proxy_config(cluster).replace('"', ""))
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn managed_kube_proxy_keeps_source_addresses_and_is_restored_by_a_rollback() {
    let cluster = Cluster::builder("kube-proxy").proxy_daemonset().proxy_cidr(OLD).start();
    let workload = running(&cluster, &spec(&[OLD]));
    cluster.deploy_dns();
    let original = proxy_settings(&cluster);

    cluster.patch_spec(&spec(&[NEW]));
    cluster.approve(&[]);
    assert_mentions(&stalled(&cluster, "RiskNotAccepted"), &["KubeProxyRange", OLD, "Managed"]);

    cluster.patch_spec(&json!({"migration": {"kubeProxy": "Managed", "pauseBefore": ["Moving"]}}));
    waiting(&cluster, "MigrationPaused");
    assert_mentions(&proxy_config(&cluster), &["clusterCIDR: \"\""]);
    cluster.patch_spec(&with(spec(&[OLD]), json!({"migration": {"approval": null, "pauseBefore": null}})));
    completed(&cluster);
    assert_eq!(proxy_settings(&cluster), original);

    migrate(&cluster, &spec(&[NEW]));
    assert_eq!(proxy_settings(&cluster), original.replace(OLD, NEW));
    workload.assert_each_restarted_once();
    assert_all_in(&cluster.pods("kube-system", "k8s-app=kube-dns"), &[NEW]);
    workload.tally().assert_clean();
    assert_no_trace(&cluster, OLD);
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn an_uninstall_midway_restores_kube_proxy_and_leaves_no_probe() {
    let cluster = Cluster::builder("midway").nodes(1).proxy_daemonset().proxy_cidr(OLD).start();
    cluster.install(&spec(&[OLD]), &[]);
    ready(&cluster);
    let original = proxy_settings(&cluster);
    cluster.patch_spec(&with(spec(&[NEW]), json!({"migration": {"kubeProxy": "Managed", "pauseBefore": ["Moving"]}})));
    cluster.approve(&[]);
    waiting(&cluster, "MigrationPaused");
    let pods = || cluster.kubectl(&["get", "pods", "-n", "kube-system", "-o", "name"]);
    let proxy = pods().lines().find(|pod| pod.contains("kube-proxy")).unwrap().to_owned();
    assert_mentions(&pods(), &["podnet-probe-control", "podnet-probe-canary"]);
    assert_ne!(proxy_settings(&cluster), original);

    cluster.podnet(&["uninstall", "--yes"]).into_result().unwrap();
    assert_eq!(proxy_settings(&cluster), original);
    assert!(!pods().contains("podnet"), "{}", pods());
    wait_until("kube-proxy to restart", secs(60), || !pods().contains(&proxy) && pods().contains("kube-proxy"));
}
