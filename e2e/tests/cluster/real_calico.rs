//! Real Calico in VXLAN mode. `PODNET_ADDONS` names a directory with its images and its manifest; see docs/testing.md.

use std::fs;

use podnet_e2e::*;
use serde_json::{Value, json};

use crate::common::*;
use crate::policy;
use crate::pools::{POOL, specs};

const NODES: &str = "k8s-app=calico-node";

/// On one link, the manifest's `CrossSubnet` mode routes directly. `Always` sends every packet through the tunnel.
fn start(label: &str) -> Cluster {
    let cluster = Cluster::builder(label).pod_cidr(None).start();
    let images = ["calico-node.tar", "calico-cni.tar", "calico-kube-controllers.tar"];
    images.iter().for_each(|image| cluster.load_archive(&given(image)));
    cluster.kubectl(&["create", "-f", given("calico.yaml").to_str().unwrap()]);
    cluster.wait_pods("kube-system", NODES, 3);
    let patch = json!({"spec": {"vxlanMode": "Always"}}).to_string();
    cluster.kubectl(&["patch", "ippool", "default-ipv4-ippool", "--type=merge", "-p", &patch]);
    // As the Note `TunnelMove` advises.
    let patch = json!({"spec": {"routeRefreshInterval": "500ms"}}).to_string();
    cluster.kubectl(&["patch", "felixconfiguration", "default", "--type=merge", "-p", &patch]);
    cluster
}

fn track(cluster: &Cluster, helm_args: &[&str]) {
    cluster.install(&json!({}), &[&["--set", "networkConfig.create=false"], helm_args].concat());
    cluster.wait_crds();
    cluster.apply(&fs::read_to_string(repository().join("examples/calico.yaml")).unwrap());
}

fn pools(cluster: &Cluster) -> Value {
    specs(cluster, "ippools.crd.projectcalico.org")
}

/// Nothing of `gone` is left, every pod is in `range`, no call was lost, and the policy held throughout.
fn assert_moved(cluster: &Cluster, workload: &Workload, gone: &str, range: &str) {
    assert_all_in(&cluster.wait_pods("default", "", SERVERS + 9), &[range]);
    let stored = cluster.kubectl(&["get", "ippools,ipamblocks,blockaffinities", "-o", "jsonpath={..spec.cidr}"]);
    let gone_range: ipnet::IpNet = gone.parse().unwrap();
    assert!(stored.split(' ').all(|cidr| !gone_range.contains(&cidr.parse::<ipnet::IpNet>().unwrap())), "{stored}");
    assert!(!cluster.kubectl(&["get", "nodes", "--show-labels"]).contains("podnet.dev"));
    let tally = workload.tally();
    println!("{tally:?}");
    tally.assert_clean();
    policy::assert_in_force(cluster);
    policy::assert_never_passed(cluster);
    assert_no_trace(cluster, gone);
}

#[test]
#[ignore = "needs the real Calico images: set PODNET_ADDONS and run `make test`"]
fn tracking_names_a_broken_node_and_a_move_waits_for_a_pinned_namespace() {
    let cluster = start("calico-move");
    let workload = Workload::deploy(&cluster);
    policy::deploy(&cluster);
    let plan: Value = serde_json::from_str(&cluster.podnet(&["plan", "--to", NEW, "-o", "json"]).stdout).unwrap();
    let (before, calico) = (pools(&cluster), cluster.pods("kube-system", NODES));
    track(&cluster, &[]);
    ready(&cluster);
    cluster.podnet(&["wait", "--nodes", "3", "--timeout", "30s"]).into_result().unwrap();
    assert_eq!((cluster.pods("kube-system", NODES), cluster.pods("kube-system", AGENTS)), (calico.clone(), Vec::new()));

    let broken = &calico.iter().find(|pod| pod.node == "node2").unwrap().name;
    let set_image = |image: &str| {
        cluster.kubectl(&[
            "set",
            "image",
            "-n",
            "kube-system",
            &format!("pod/{broken}"),
            &format!("calico-node={image}"),
        ])
    };
    let image =
        cluster.kubectl(&["get", "pod", "-n", "kube-system", broken, "-o", "jsonpath={.spec.containers[0].image}"]);
    set_image("local/busybox");
    assert_mentions(&cluster.wait_condition("Degraded", "True", secs(120)).message, &["Node/node2", broken]);
    assert_mentions(&cluster.podnet(&["status"]).stdout, &["2 of 3 ready", "node2   no"]);
    set_image(&image);
    ready(&cluster);

    cluster.kubectl(&["create", "namespace", "pinned"]);
    cluster.kubectl(&["annotate", "namespace", "pinned", "cni.projectcalico.org/ipv4pools=[\"default-ipv4-ippool\"]"]);
    let approval = json!({"plan": plan["plan"], "acceptedRisks": ["SingleReplica"]});
    cluster.patch_spec(&with(spec(&[NEW]), json!({"migration": {"approval": approval}})));
    stalled(&cluster, "PinnedToPool");
    assert_eq!(cluster.config()["status"]["findings"][0]["object"], "Namespace/pinned");
    holds_for("the pools to stay as they are", secs(3), || pools(&cluster) == before);
    workload.assert_none_restarted();

    cluster.kubectl(&["annotate", "namespace", "pinned", "cni.projectcalico.org/ipv4pools-"]);
    completed(&cluster);
    workload.assert_each_restarted_once();
    assert_moved(&cluster, &workload, POOL, NEW);
    let moved = json!({"podnet-100-96-0-0-11": with(before["default-ipv4-ippool"].clone(), json!({"cidr": NEW}))});
    assert_eq!(pools(&cluster), moved);

    cluster.podnet(&["uninstall", "--yes"]).into_result().unwrap();
    assert_eq!(pools(&cluster), moved);
    cluster.start_server_pod("after", 3, None);
    workload.tally().assert_clean();
}

#[test]
#[ignore = "needs the real Calico images: set PODNET_ADDONS and run `make test`"]
fn a_rollback_and_a_kill_in_each_phase_lose_nothing() {
    let cluster = start("calico-faults");
    let workload = Workload::deploy(&cluster);
    policy::deploy(&cluster);
    track(&cluster, &["--set", "operator.replicas=0"]);
    let mut operator = outside_operator(&cluster);
    ready(&cluster);
    let before = pools(&cluster);

    // What Felix's race leaves behind must heal before a call is lost.
    let neighbours = || cluster.on_node(3, "ip -4 neigh show dev vxlan.calico nud permanent").lines().count();
    assert_eq!(neighbours(), 2);
    cluster.on_node(3, "ip -4 neigh flush dev vxlan.calico nud permanent");
    wait_until("Felix to put the neighbours back", secs(10), || neighbours() == 2);

    cluster.patch_spec(&with(spec(&[NEW]), json!({"migration": {"pauseBefore": ["Retiring"]}})));
    cluster.approve(&["SingleReplica"]);
    wait_until("pods to move", secs(120), || workload.pods_restarted() >= 2);
    cluster.patch_spec(&json!({"migration": {"paused": true}}));
    waiting(&cluster, "MigrationPaused");
    assert_eq!(cluster.phase(), "Moving");
    workload.wait_ready();
    policy::assert_in_force(&cluster);
    let moved = workload.pods_restarted();
    cluster.patch_spec(&with(spec(&[POOL]), json!({"migration": {"paused": false, "approval": null}})));
    assert_eq!(completed(&cluster)["migration"]["direction"], "Rollback");
    assert_moved(&cluster, &workload, NEW, POOL);
    assert_eq!((pools(&cluster), workload.pods_restarted()), (before, 2 * moved));

    let mut kill_in = |phase: &str| {
        cluster.wait_phase(phase, secs(240));
        operator.kill();
        assert_eq!(cluster.phase(), phase);
        operator = outside_operator(&cluster);
    };
    // An admission policy holds the two phases that otherwise pass in an instant, each after its first write.
    let refuse = |operation: &str, expression: &str| {
        let rule = json!({"apiGroups": ["crd.projectcalico.org"], "apiVersions": ["v1"], "resources": ["ippools"], "operations": [operation]});
        let policy =
            json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": expression}]});
        for (kind, spec) in [("", policy), ("Binding", json!({"policyName": "hold", "validationActions": ["Deny"]}))] {
            let (version, kind) = ("admissionregistration.k8s.io/v1", format!("ValidatingAdmissionPolicy{kind}"));
            cluster.apply(
                &json!({"apiVersion": version, "kind": kind, "metadata": {"name": "hold"}, "spec": spec}).to_string(),
            );
        }
    };
    refuse("UPDATE", "false");
    wait_until("the policy", secs(30), || {
        cluster.try_kubectl(&["label", "ippools", "--all", "a=b", "--dry-run=server"]).is_err()
    });
    cluster.patch_spec(&with(spec(&[NEW]), json!({"migration": {"pauseBefore": ["Moving", "Retiring"]}})));
    kill_in("AwaitingApproval");
    cluster.approve(&["SingleReplica"]);
    kill_in("Preparing");
    refuse("DELETE", "request.name == 'podnet-step'");
    kill_in("Canary");
    cluster.patch_spec(&json!({"migration": {"pauseBefore": ["Retiring"]}}));
    kill_in("Moving");
    wait_until("pods to move", secs(240), || workload.pods_restarted() > 2 * moved);
    kill_in("Moving");
    kill_in("Verifying");
    cluster.patch_spec(&json!({"migration": {"pauseBefore": null}}));
    wait_until("the old pool to be disabled", secs(120), || pools(&cluster)["default-ipv4-ippool"]["disabled"] == true);
    kill_in("Retiring");
    cluster.kubectl(&["delete", "validatingadmissionpolicybinding", "hold"]);
    completed(&cluster);
    assert_moved(&cluster, &workload, POOL, NEW);
    assert_eq!(workload.pods_restarted(), 2 * moved + workload.original_pods().len());
}

#[test]
#[ignore = "needs the real Calico images: set PODNET_ADDONS and run `make test`"]
fn check_works_before_podnet_is_installed_and_the_status_says_what_is_not_measured() {
    let cluster = start("calico-check");
    cluster.load_podnet_image("dev");
    assert_check_passes(&cluster);
    track(&cluster, &[]);
    ready(&cluster);
    assert_mentions(&finding(&cluster, "NotMeasured").to_string(), &["packets between nodes", "podnet check"]);
    cluster.inflict(3, Fault::TunnelIn);
    assert_mentions(
        &cluster.podnet(&["check"]).stdout,
        &["Likely cause: node3: IPv4 pod packets between it and node1, node2"],
    );
    let file = cluster.state_dir().join("bundle.tar.gz").display().to_string();
    assert_eq!(cluster.podnet(&["support-bundle", "-o", &file]).into_result().unwrap(), format!("Wrote {file}"));
}
