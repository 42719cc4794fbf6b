//! A kube-proxy that podnet manages during a migration.

use podnet_e2e::*;
use serde_json::json;

use crate::common::*;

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

/// One node, paused with kube-proxy's range cleared. Also returns kube-proxy's original settings.
fn midway(label: &str) -> (Cluster, String) {
    let cluster = Cluster::builder(label).nodes(1).proxy_daemonset().proxy_cidr(OLD).start();
    cluster.install(&spec(&[OLD]), &[]);
    ready(&cluster);
    let original = proxy_settings(&cluster);
    cluster.patch_spec(&with(spec(&[NEW]), json!({"migration": {"kubeProxy": "Managed", "pauseBefore": ["Moving"]}})));
    cluster.approve(&[]);
    waiting(&cluster, "MigrationPaused");
    assert_ne!(proxy_settings(&cluster), original);
    (cluster, original)
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn an_uninstall_midway_restores_kube_proxy_and_leaves_no_probe() {
    let (cluster, original) = midway("midway");
    let pods = || cluster.kubectl(&["get", "pods", "-n", "kube-system", "-o", "name"]);
    let proxy = pods().lines().find(|pod| pod.contains("kube-proxy")).unwrap().to_owned();
    assert_mentions(&pods(), &["podnet-probe-control", "podnet-probe-canary"]);

    cluster.podnet(&["uninstall", "--yes"]).into_result().unwrap();
    assert_eq!(proxy_settings(&cluster), original);
    assert!(!pods().contains("podnet"), "{}", pods());
    wait_until("kube-proxy to restart", secs(60), || !pods().contains(&proxy) && pods().contains("kube-proxy"));
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn an_uninstall_names_the_range_that_it_cannot_restore_and_restarts_nothing() {
    let (cluster, original) = midway("rewritten");
    let template =
        || cluster.kubectl_json(&["get", "ds", "-n", "kube-system", "kube-proxy"])["spec"]["template"].take();
    let (before, rewritten) = (template(), "{mode: nftables}");
    set_proxy_config(&cluster, rewritten);

    let output = cluster.podnet(&["uninstall", "--yes"]);
    assert!(output.success(), "{output:?}");
    assert_mentions(&output.stderr, &["set its clusterCIDR back to", OLD]);
    let pace = original.lines().last().unwrap();
    assert_eq!((proxy_settings(&cluster), template()), (format!("{rewritten}\n{pace}"), before));
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn an_uninstall_restores_the_range_of_a_deleted_kube_proxy() {
    let (cluster, _) = midway("no-proxy");
    cluster.kubectl(&["delete", "ds", "-n", "kube-system", "kube-proxy"]);
    cluster.podnet(&["uninstall", "--yes"]).into_result().unwrap();
    assert_mentions(&proxy_config(&cluster), &[&format!("clusterCIDR: {OLD}")]);
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn with_every_copy_of_the_state_lost_the_named_fix_works_and_keeps_the_original_range() {
    let (cluster, original) = midway("forgotten");
    cluster.kubectl(&["scale", "-n", "kube-system", "deployment/podnet-operator", "--replicas=0"]);
    cluster.wait_pods("kube-system", OPERATORS, 0);
    cluster.kubectl(&["delete", "cm", "-n", "kube-system", "podnet-state", "podnet-state-copy"]);
    let (subnets, mark) = (cluster.subnets(), cluster.audit_mark());
    cluster.patch_spec(&with(spec(&[OLD]), json!({"migration": {"approval": null, "pauseBefore": null}})));
    cluster.kubectl(&["scale", "-n", "kube-system", "deployment/podnet-operator", "--replicas=1"]);
    let message = stalled(&cluster, "StateLost");
    assert_eq!(cluster.subnets(), subnets);
    let writes = podnet_writes(&cluster, mark);
    assert!(
        writes.iter().all(|it| !["configmaps", "daemonsets", "nodes", "pods"].contains(&&*it.resource)),
        "{writes:#?}"
    );
    let command = message.split('`').nth(1).unwrap().replace('\'', "");
    cluster.kubectl(&Vec::from_iter(command.split(' ').skip(1)));
    assert_eq!(completed(&cluster)["migration"]["direction"], "Rollback");
    assert_eq!(proxy_settings(&cluster), original);
    assert!(
        !cluster
            .kubectl(&["get", "ds", "-n", "kube-system", "kube-proxy", "-o", "yaml"])
            .contains("podnet.dev/original")
    );
}
