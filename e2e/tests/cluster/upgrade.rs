//! The upgrade from each released format.

use std::collections::BTreeSet;

use podnet_e2e::*;
use serde_json::{Value, json};

use crate::common::*;

/// The name and the label names of each metric, apart from the counters that appear only with their first event.
fn series(cluster: &Cluster) -> BTreeSet<Vec<String>> {
    let metrics = wait_for("the metrics", secs(60), || cluster.try_metrics());
    let samples = metrics.lines().filter(|line| !line.starts_with('#') && !line.contains("_total{"));
    let names = |line: &str| line.split(['{', ',']).map(|it| it.split(['=', ' ']).next().unwrap().to_owned()).collect();
    samples.map(names).collect()
}

fn upgrade_midway(release: &Release) {
    // The first release needs blank hosts.
    let cluster = Cluster::builder("upgrade").blank_hosts().proxy_daemonset().proxy_cidr(OLD).start();
    cluster.install_release(release, &spec(&[OLD]), &[]);
    ready(&cluster);
    let workload = Workload::deploy(&cluster);
    let released = |args: &[&str]| {
        Background::start(&mut cluster.command(&release.binary, args)).finish(secs(120)).into_result().unwrap()
    };
    let asked = with(spec(&[NEW]), json!({"migration": {"kubeProxy": "Managed"}}));
    cluster.install_release(release, &asked, &[]);
    let plan = cluster.approve(&[]);
    wait_until("the first pods to move", secs(180), || workload.pods_restarted() >= 1);
    cluster.patch_spec(&json!({"migration": {"paused": true}}));
    waiting(&cluster, "MigrationPaused");
    // The pods that were evicted before the pause may still be shutting down.
    wait_until("the last restarts to end, and the status to show that", secs(120), || {
        let (pods, old) = (cluster.pods("default", ""), OLD.parse::<ipnet::IpNet>().unwrap());
        let left = pods.iter().filter(|pod| pod.ips.iter().any(|ip| old.contains(ip))).count();
        let list = cluster.try_get("/api/v1/namespaces/default/pods").unwrap_or_default();
        pods.iter().all(|pod| pod.ready)
            && !list.to_string().contains("deletionTimestamp")
            && cluster.config()["status"]["migration"]["podsRemaining"] == left
    });
    let (pods, subnets, metrics) = (workload.wait_ready(), cluster.subnets(), series(&cluster));
    let place = || with(cluster.config()["status"]["migration"].take(), json!({"blockers": null}));
    let before = place();
    assert!(before["phase"] == "Moving" && workload.pods_restarted() < pods.len(), "{before}");

    upgrade_release(&cluster);
    wait_until("the operator and every agent to be upgraded", secs(240), || {
        let selector = "app.kubernetes.io/name in (podnet-agent,podnet-operator)";
        let images =
            ["get", "pods", "-n", "kube-system", "-l", selector, "-o", "jsonpath={..spec.containers[*].image}"];
        cluster.kubectl(&images) == ["podnet:dev"; 4].join(" ")
    });
    cluster.wait_config("every node to be ready", secs(120), |config| config["status"]["nodes"]["ready"] == 3);
    waiting(&cluster, "MigrationPaused");
    assert_eq!(place(), before);
    assert!(!cluster.config()["status"]["migration"]["blockers"].to_string().contains("KubeProxyRestarting"));
    assert_eq!((workload.pods(), cluster.subnets()), (pods, subnets));
    assert_eq!(&metrics - &series(&cluster), BTreeSet::new(), "these metrics have gone");
    assert_mentions(&released(&["status"]), &[&plan, "Moving", "MigrationPaused"]);

    cluster.patch_spec(&json!({"migration": {"paused": false}}));
    assert_eq!(completed(&cluster)["migration"]["plan"], plan);
    released(&["wait", "--timeout", "60s"]);
    cluster.podnet(&["wait", "--nodes", "3", "--timeout", "60s"]).into_result().unwrap();
    assert_mentions(&released(&["status", "-o", "json"]).parse::<Value>().unwrap().to_string(), &[&plan, "Completed"]);
    assert_mentions(&proxy_config(&cluster), &[NEW]);
    workload.assert_each_restarted_once();
    assert_no_call_lost(&workload);
    assert_no_trace(&cluster, OLD);
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn a_paused_migration_goes_on_after_an_upgrade_from_format_1() {
    upgrade_midway(&Release::released().next().unwrap());
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn a_paused_migration_goes_on_after_an_upgrade_from_each_later_format() {
    Release::released().skip(1).for_each(|release| upgrade_midway(&release));
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn agents_of_the_first_release_are_upgraded_before_a_running_network_changes() {
    let release = Release::released().next().unwrap();
    let cluster = Cluster::builder("outdated").nodes(1).dual_stack().pod_cidr(None).blank_hosts().start();
    cluster.install_release(&release, &spec(&[OLD]), &[]);
    ready(&cluster);
    let pod = cluster.start_server_pod("old", 1, None);
    let held = with(spec(&[OLD]), json!({"rollout": {"paused": true}}));
    cluster.patch_spec(&held);
    upgrade_release(&cluster);
    wait_reason(&cluster, "Ready", "False", "RolloutPaused");
    cluster.wait_config("the new operator", secs(120), |config| config["status"]["ranges"].is_array());

    let before = cluster.subnets();
    for edit in [spec(&[OLD, ADDED]), spec(&[OLD, V6]), backend("HostGateway"), mtu(Some(1300))] {
        cluster.patch_spec(&json!({"podNetwork": {"cidrs": [OLD]}, "addon": {"builtin": null}}));
        cluster.patch_spec(&edit);
        cluster.approve(&["BarePod"]);
        assert_mentions(&waiting(&cluster, "AgentOutdated"), &["node1", "not current"]);
        assert_eq!((cluster.phase().as_str(), &cluster.subnets()), ("AwaitingApproval", &before));
    }
    cluster.patch_spec(&json!({"rollout": {"paused": false}}));
    completed(&cluster);
    assert_eq!(cluster.in_pod("default", "old", &["cat", "/sys/class/net/eth0/mtu"]), "1300");
    assert_eq!(cluster.pods("default", "app=old"), [pod]);
}
