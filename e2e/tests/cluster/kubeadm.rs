//! The main job on a cluster that kubeadm built, and what its owner does afterwards.

use podnet_e2e::*;
use serde_json::json;

use crate::common::*;

const MANAGER: &str = "kube-controller-manager-node1";

/// Every node's caller resolves a name, and reaches the Service with its own address.
fn assert_works(cluster: &Cluster, workload: &Workload, range: &str) {
    let pods = workload.wait_ready();
    assert_all_in(&[&pods[..], &cluster.wait_pods("kube-system", "k8s-app=kube-dns", 2)].concat(), &[range]);
    for caller in pods.iter().filter(|pod| pod.name.starts_with("caller")) {
        wait_for(&format!("{} to resolve and call", caller.name), secs(60), || {
            let answer =
                cluster.try_in_pod("default", &caller.name, &["nslookup", "server.default.svc.cluster.local"])?;
            anyhow::ensure!(answer.contains(&workload.targets()[0].ip().to_string()), "{answer}");
            anyhow::ensure!(cluster.call_from_pod(&caller.name, workload.targets()[0], 0)?.source == caller.ips[0]);
            Ok(())
        });
    }
}

/// A new namespace gets its ServiceAccount only from a controller manager that runs.
fn assert_manager_works(cluster: &Cluster, proof: &str) {
    wait_for("the API server", secs(120), || cluster.try_kubectl(&["create", "namespace", proof]));
    wait_for("the controller manager", secs(120), || cluster.try_kubectl(&["get", "sa", "-n", proof, "default"]));
}

/// The phases that write the controller manager's flags and kube-proxy's config again.
fn run_upgrade_phases(cluster: &Cluster) {
    let phases = "kubeadm upgrade node phase control-plane --etcd-upgrade=false --certificate-renewal=false
                  kubeadm upgrade node phase addon kube-proxy";
    cluster.on_node(1, phases);
}

fn kubeadm_config(cluster: &Cluster) -> String {
    cluster.kubectl(&[
        "get",
        "cm",
        "-n",
        "kube-system",
        "kubeadm-config",
        "-o",
        "jsonpath={.data.ClusterConfiguration}",
    ])
}

fn set_kubeadm_config(cluster: &Cluster, text: &str) {
    let patch = json!({"data": {"ClusterConfiguration": text}}).to_string();
    cluster.kubectl(&["patch", "cm", "-n", "kube-system", "kubeadm-config", "-p", &patch]);
}

/// Waits for exactly these findings, beside the Note about the `podCIDR` that a migration leaves on each Node.
fn codes(cluster: &Cluster, wanted: &[&str]) {
    cluster.wait_config(&format!("the findings {wanted:?}"), secs(60), |config| {
        config["status"]["findings"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|it| &it["code"])
            .filter(|code| *code != "NodePodCIDR")
            .eq(wanted)
    });
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn a_kubeadm_cluster_migrates_and_lives_through_what_its_owner_does_next() {
    let cluster = Cluster::builder("kubeadm").kubeadm().busy_as(5).start();
    let workload = running(&cluster, &spec(&[OLD]));
    assert_works(&cluster, &workload, OLD);
    codes(&cluster, &[]);

    let original = kubeadm_config(&cluster);
    migrate(&cluster, &with(spec(&[NEW]), json!({"migration": {"kubeProxy": "Managed"}})));
    workload.assert_each_restarted_once();
    assert_works(&cluster, &workload, NEW);
    assert_no_call_lost(&workload);
    assert_no_trace(&cluster, OLD);
    codes(&cluster, &[]);
    let edited = kubeadm_config(&cluster);
    assert_mentions(&edited, &[NEW, "allocate-node-cidrs"]);

    cluster.join(4);
    cluster.signal_pod("kube-system", MANAGER, Signal::Kill);
    assert_manager_works(&cluster, "restarted");
    assert_works(&cluster, &workload, NEW);
    assert_no_call_lost(&workload);

    cluster.halt(2);
    cluster.join(2);
    wait_until("the pods of node2 to start again", secs(120), || {
        let pods = Vec::from_iter(workload.pods().into_iter().filter(|pod| pod.node == "node2"));
        !pods.is_empty() && pods.iter().all(|pod| pod.ready && pod.restarts > 0)
    });
    assert_works(&cluster, &workload, NEW);

    // Months later, an installer puts the old record back: kubeadm fills an empty clusterCIDR from podSubnet.
    set_kubeadm_config(&cluster, &original);
    let (set, add) = (format!("set networking.podSubnet to {NEW}"), r#"{name: allocate-node-cidrs, value: "false"}"#);
    assert_mentions(finding(&cluster, "NamesOldRange")["message"].as_str().unwrap(), &["kubeadm-config", &set, add]);
    set_proxy_config(&cluster, &proxy_config(&cluster).replace(NEW, ""));
    run_upgrade_phases(&cluster);
    assert_mentions(&proxy_config(&cluster), &[OLD]);
    codes(&cluster, &["KubeProxyRange", "NamesOldRange"]);
    assert_mentions(&finding(&cluster, "KubeProxyRange").to_string(), &[OLD, &format!("set it to {NEW}")]);

    // The owner makes the edits that the findings name, the first as podnet had, and upgrades again.
    set_kubeadm_config(&cluster, &edited);
    codes(&cluster, &["KubeProxyRange"]);
    set_proxy_config(&cluster, &proxy_config(&cluster).replace(OLD, NEW));
    cluster.wait_config("the advice to restart kube-proxy", secs(30), |config| {
        config["status"]["findings"].to_string().contains("rollout restart daemonset kube-proxy")
    });
    cluster.kubectl(&["rollout", "restart", "-n", "kube-system", "daemonset/kube-proxy"]);
    cluster.kubectl(&["rollout", "status", "-n", "kube-system", "daemonset/kube-proxy", "--timeout=120s"]);
    codes(&cluster, &[]);
    run_upgrade_phases(&cluster);
    assert_mentions(&cluster.on_node(1, "cat /etc/kubernetes/manifests/kube-controller-manager.yaml"), &[NEW]);
    assert_manager_works(&cluster, "upgraded");
    codes(&cluster, &[]);
    ready(&cluster);
    assert_works(&cluster, &workload, NEW);
}
