//! Helm, deletion, reinstalling and uninstalling.

use std::time::Instant;

use podnet_e2e::*;
use serde_json::json;

use crate::common::*;

const WAIT: [&str; 3] = ["--wait", "--timeout", "170s"];

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn helm_waits_fails_fast_upgrades_and_rolls_back_and_then_all_is_quiet() {
    let cluster = Cluster::builder("helm").service_cidr("100.64.0.0/13").start();
    let refusal = |spec| format!("{:#}", cluster.try_install(&spec, &WAIT).unwrap_err());
    assert_mentions(&refusal(spec(&["10.2.2.0/16"])), &["use 10.2.0.0/16"]);
    let started = Instant::now();
    let failure = refusal(spec(&["100.64.0.0/10"]));
    assert!(
        started.elapsed() < secs(170) && !failure.contains("deadline exceeded"),
        "Helm waited out its timeout: {failure}"
    );
    assert_mentions(&stalled(&cluster, "OverlapsServiceCIDR"), &["100.64.0.0/10", "100.64.0.0/13"]);
    assert!(cluster.subnets().is_empty() && cluster.pods("kube-system", AGENTS).is_empty());

    cluster.install(&spec(&[OLD]), &WAIT);
    assert_eq!(cluster.condition("Ready").status, "True");
    let workload = Workload::deploy(&cluster);
    let runs = |image: &str| {
        let images = || {
            cluster.kubectl(&[
                "get",
                "pods",
                "-n",
                "kube-system",
                "-l",
                AGENTS,
                "-o",
                "jsonpath={..spec.containers[*].image}",
            ])
        };
        wait_until(&format!("every agent to run {image}"), secs(180), || images() == [image; 3].join(" "));
        ready(&cluster);
    };
    cluster.load_podnet_image("next");
    cluster.install(&spec(&[OLD]), &[&WAIT[..], &["--set-string", "image.tag=next"]].concat());
    runs("podnet:next");
    cluster.helm(&[&["rollback", "podnet", "-n", "kube-system"], &WAIT[..]].concat());
    runs("podnet:dev");
    cluster.wait_pods("kube-system", OPERATORS, 1);
    workload.tally().assert_clean();
    workload.assert_none_restarted();

    let mark = cluster.audit_mark();
    holds_for("a quiet minute", secs(60), || podnet_writes(&cluster, mark).is_empty());
    assert!(
        cluster
            .writes_since(mark)
            .iter()
            .any(|write| write.user.ends_with(":podnet-operator") && write.resource == "leases")
    );
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn deleting_everything_leaves_the_network_and_only_uninstall_removes_it() {
    let cluster = Cluster::start("deletion");
    let workload = running(&cluster, &spec(&[OLD]));
    let delete_and_reinstall = |range: &str| {
        let (subnets, pods, agents) = (cluster.subnets(), workload.wait_ready(), cluster.pods("kube-system", AGENTS));
        cluster.kubectl(&["delete", "networkconfig", "cluster"]);
        cluster.helm(&["uninstall", "podnet", "-n", "kube-system", "--wait"]);
        cluster.wait_pods("kube-system", OPERATORS, 0);
        cluster.kubectl(&["delete", "-f", "crds/networkconfigs.yaml", "-f", "crds/nodenetworks.yaml"]);
        signal_agent(&cluster, 2, Signal::Kill);
        let orphan = cluster.start_server_pod("orphan", 2, None);
        assert!(subnets["node2"][0].cidr.contains(&orphan.ips[0]));
        cluster.call_from_pod("orphan", workload.targets()[0], 0).unwrap();
        cluster.kubectl(&["delete", "pod", "orphan"]);

        cluster.install(&spec(&[range]), &[]);
        ready(&cluster);
        assert_eq!((cluster.subnets(), workload.pods()), (subnets, pods));
        assert!(cluster.pods("kube-system", AGENTS).iter().map(|pod| &pod.uid).eq(agents.iter().map(|pod| &pod.uid)));
    };
    delete_and_reinstall(OLD);
    migrate(&cluster, &with(spec(&[NEW]), json!({"migration": {"maxConcurrentNodes": 3}})));
    delete_and_reinstall(NEW);
    workload.tally().assert_clean();

    let unconfirmed = cluster.podnet(&["uninstall"]);
    assert_eq!(unconfirmed.code, Some(1));
    assert_mentions(&unconfirmed.stderr, &["Type \"uninstall\"", "nothing was changed"]);
    assert_eq!(cluster.pods("kube-system", OPERATORS).len(), 1);
    cluster.kubectl(&["delete", "deployment/server", "daemonset/caller", "service/server"]);
    cluster.wait_pods("default", "", 0);
    cluster.podnet(&["uninstall", "--yes"]).into_result().unwrap();
    cluster.helm(&["uninstall", "podnet", "-n", "kube-system"]);
    assert_no_trace(&cluster, NEW);
    (1..=3).for_each(|node| assert_host_is_clean(&cluster, node));
    let kinds = "crd,clusterroles,clusterrolebindings,roles,rolebindings,sa,cm,ds,deploy,pods,leases,validatingadmissionpolicies";
    wait_until("podnet's objects to go", secs(30), || {
        !cluster.kubectl(&["get", kinds, "-A", "-o", "name"]).contains("podnet")
    });
    assert!(
        !cluster
            .kubectl(&["get", "nodes", "-o", "jsonpath={..annotations}{..conditions}"])
            .to_lowercase()
            .contains("podnet")
    );
}
