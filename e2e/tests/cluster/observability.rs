//! Metrics, alerts, probes and logs, and an API server that sheds load.

use std::fs;

use podnet_e2e::*;
use serde_json::{Value, json};

use crate::common::*;

/// Only one request at a time for podnet's operator and agents. The others are answered with 429.
const THROTTLE: &str = "
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: {name: narrow}
spec:
  type: Limited
  limited: {nominalConcurrencyShares: 0, borrowingLimitPercent: 0, limitResponse: {type: Reject}}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: narrow}
spec:
  matchingPrecedence: 50
  priorityLevelConfiguration: {name: narrow}
  rules:
    - subjects:
        - {kind: ServiceAccount, serviceAccount: {namespace: kube-system, name: podnet-operator}}
        - {kind: ServiceAccount, serviceAccount: {namespace: kube-system, name: podnet-agent}}
      resourceRules: [{verbs: ['*'], apiGroups: ['*'], resources: ['*'], namespaces: ['*'], clusterScope: true}]
";

/// What Prometheus would get from the Service's endpoint.
fn scrape(cluster: &Cluster) -> String {
    let template = "jsonpath={.items[0].endpoints[0].addresses[0]}:{.items[0].ports[0].port}";
    let endpoint = cluster.kubectl(&["get", "endpointslices", "-n", "kube-system", "-o", template]);
    cluster.on_lan(&format!("curl --fail --silent --noproxy '*' --max-time 10 http://{endpoint}/metrics"))
}

#[track_caller]
fn wait_metrics(cluster: &Cluster, samples: &[&str]) -> String {
    wait_for(&format!("the samples {samples:?}"), secs(60), || {
        let metrics = scrape(cluster);
        anyhow::ensure!(samples.iter().all(|sample| metrics.lines().any(|line| line.starts_with(sample))), "{metrics}");
        Ok(metrics)
    })
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn a_throttled_migration_completes_and_the_metrics_tell_its_story() {
    let cluster = Cluster::start("observed");
    // A packaged chart, away from the checkout, with the image as its default.
    cluster.load_podnet_image("packaged");
    let dist = cluster.state_dir().join("dist");
    let mut package = cluster.command("charts/package".as_ref(), &["podnet", "packaged", dist.to_str().unwrap()]);
    Background::start(package.env("HELM", tool("helm"))).finish(secs(60)).into_result().unwrap();
    let values = json!({"networkConfig": {"create": true, "spec": spec(&[OLD])}, "metrics": {"expose": true}, "logFormat": "json"});
    let (chart, values) =
        (format!("podnet-{}.tgz", env!("CARGO_PKG_VERSION")), cluster.write_file("values.json", values.to_string()));
    let mut install =
        cluster.helm_command(&["install", "podnet", &chart, "-n", "kube-system", "-f", &values, "--wait"]);
    Background::start(install.current_dir(&dist)).finish(secs(240)).into_result().unwrap();
    let workload = Workload::deploy(&cluster);
    wait_metrics(&cluster, &["podnet_leader 1", "podnet_nodes{state=\"ready\"} 3", "podnet_migration_blockers 0"]);

    cluster.apply(THROTTLE);
    let mark = cluster.audit_mark();
    cluster.patch_spec(&with(spec(&[NEW]), json!({"migration": {"pauseBefore": ["Moving"]}})));
    cluster.approve(&[]);
    waiting(&cluster, "MigrationPaused");
    set_budget(&cluster, 0);
    cluster
        .patch_spec(&json!({"migration": {"pauseBefore": null, "approval": {"acceptedRisks": ["DisruptionBudget"]}}}));
    let blocked = [
        "podnet_migration_phase{phase=\"Moving\"} 1",
        "podnet_migration_phase{phase=\"Canary\"} 0",
        "podnet_condition{type=\"Migrating\",reason=\"Moving\"} 1",
        "podnet_migration_pods_remaining 6",
        "podnet_migration_blockers 6",
        "podnet_probe_attempts_total{probe=\"canary\",check=\"echo\",result=\"passed\"}",
    ];
    wait_metrics(&cluster, &blocked);
    set_budget(&cluster, 2);
    completed(&cluster);
    workload.assert_each_restarted_once();
    workload.tally().assert_clean();
    assert!(podnet_writes(&cluster, mark).iter().any(|write| write.code == 429 && write.resource != "pods/eviction"));

    cluster
        .on_node(3, r#"echo '{"cniVersion": "1.0.0", "name": "other", "type": "ptp"}' >/etc/cni/net.d/05-other.conf"#);
    let end = [
        "podnet_nodes{state=\"faulty\"} 1",
        "podnet_condition{type=\"Ready\",reason=\"NodesNotReady\"} 0",
        "podnet_subnets_used{cidr=\"100.96.0.0/11\"} 3",
        "podnet_subnets_capacity{cidr=\"100.96.0.0/11\"} 8192",
        "podnet_reconcile_errors_total{cause=\"throttled\"}",
    ];
    let metrics = wait_metrics(&cluster, &end);
    assert!(!metrics.contains("node3") && !metrics.contains("server-"), "{metrics}");
    let named =
        ["charts/podnet/alerts.yaml", "docs/monitoring.md"].map(|file| Release::under_test().read(file)).concat();
    let words = named.split(|c: char| !c.is_ascii_lowercase() && c != '_');
    assert_mentions(&metrics, &Vec::from_iter(words.filter(|word| word.starts_with("podnet_"))));

    for pod in [agent_on(&cluster, 1), cluster.pods("kube-system", OPERATORS).remove(0)] {
        let log = cluster.kubectl(&["logs", "-n", "kube-system", &pod.name]);
        let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert!(
            !lines.is_empty()
                && lines
                    .iter()
                    .all(|it| it["level"].is_string() && it["message"].as_str().is_some_and(|text| !text.is_empty())),
            "{log}"
        );
    }
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn the_plain_manifest_installs_and_an_upgrade_on_one_node_takes_over_the_port() {
    let cluster = Cluster::builder("plain").nodes(1).start();
    cluster.load_podnet_image("dev");
    cluster.kubectl(&["apply", "-f", "install.yaml"]);
    cluster.wait_crds();
    let example = fs::read_to_string(repository().join("examples/networkconfig.yaml")).unwrap();
    cluster.apply(&example);
    cluster.podnet(&["wait", "--nodes", "1", "--timeout", "2m"]).into_result().unwrap();

    let before = cluster.wait_pods("kube-system", OPERATORS, 1);
    cluster.kubectl(&["rollout", "restart", "-n", "kube-system", "deployment/podnet-operator"]);
    cluster.kubectl(&["rollout", "status", "-n", "kube-system", "deployment/podnet-operator", "--timeout=90s"]);
    assert_ne!(cluster.wait_pods("kube-system", OPERATORS, 1)[0].uid, before[0].uid);
    let get = |address: &str| {
        cluster
            .try_on_node(1, &format!("curl --fail --silent --noproxy '*' --max-time 5 http://{address}:9745/metrics"))
    };
    wait_until("the new pod to lead", secs(30), || get("127.0.0.1").is_ok_and(|it| it.contains("podnet_leader 1")));
    assert!(get(&node_ipv4(1).to_string()).is_err(), "metrics are not exposed unless asked for");
}
