//! Moves from real Weave and Flannel to addons that podnet does not install. See docs/testing.md for `PODNET_ADDONS`.

use std::fs;

use podnet_e2e::*;
use serde_json::{Value, json};

use crate::common::*;
use crate::policy;
use crate::real_flannel::{self, assert_no_flannel};
use crate::real_weave::{self, WEAVE, assert_no_weave};

/// Creates Calico from its manifest, with one more label in calico-node's selector.
fn install_calico(cluster: &Cluster, label: &str) {
    let images = ["calico-node.tar", "calico-cni.tar", "calico-kube-controllers.tar"];
    images.iter().for_each(|image| cluster.load_archive(&given(image)));
    let manifest = fs::read_to_string(given("calico.yaml")).unwrap();
    let selector = "      nodeSelector:\n        kubernetes.io/os: linux\n";
    let (before, after) = manifest.split_once("\nkind: DaemonSet\n").unwrap();
    assert!(after.contains(selector));
    let after = after.replacen(selector, &format!("{selector}        {label}\n"), 1);
    cluster.kubectl_stdin(&["create", "-f", "-"], &format!("{before}\nkind: DaemonSet\n{after}"));
    cluster.wait_pods("kube-system", "k8s-app=calico-kube-controllers", 1);
}

fn set_calico(cluster: &Cluster, variables: &[&str]) {
    cluster.kubectl(
        &[&["set", "env", "-n", "kube-system", "daemonset/calico-node", "-c", "calico-node"], variables].concat(),
    );
}

fn to_calico() -> Value {
    with(spec(&[NEW]), json!({"addon": {"type": "Calico", "weave": null, "flannel": null}}))
}

fn labelled(cluster: &Cluster) -> String {
    cluster.kubectl(&["get", "nodes", "-l", "podnet.dev/addon", "-o", "jsonpath={.items[*].metadata.name}"])
}

/// Calico is tracked, and nothing that podnet ran is left.
fn assert_tracked(cluster: &Cluster, old: &str) {
    assert_eq!(completed(cluster)["applied"]["addon"], "Calico");
    let sets = cluster.kubectl(&["get", "daemonsets", "-n", "kube-system", "-o", "jsonpath={.items[*].metadata.name}"]);
    assert_eq!(sets, "calico-node");
    let records = cluster.kubectl(&["get", "nodenetworks,configmaps,serviceaccounts", "-A", "-o", "name"]);
    assert!(
        !["nodenetwork", "podnet-peers", "podnet-flannel", "podnet-weave"].iter().any(|it| records.contains(it)),
        "{records}"
    );
    assert_no_podnet_taint_or_transit(cluster);
    assert_no_trace(cluster, old);
    for node in cluster.running_nodes() {
        assert_eq!(
            cluster.on_node(node, "(ip link; ip rule; nft list ruleset; ls /etc/cni/net.d) | grep podnet || true"),
            ""
        );
    }
}

#[test]
#[ignore = "needs the real Flannel and Calico images: set PODNET_ADDONS and run `make test`"]
fn flannel_to_calico_refuses_a_wrong_install_and_gives_each_new_node_one_addon() {
    let cluster = real_flannel::start(Cluster::builder("flannel-calico"));
    let workload = running(&cluster, &real_flannel::flannel(&[OLD], json!({})));
    cluster.patch_spec(&with(to_calico(), json!({"migration": {"pauseBefore": ["Moving"]}})));
    stalled(&cluster, "AddonNotFound");
    install_calico(&cluster, "example.com/calico: wanted");
    let refusal = stalled(&cluster, "NotConfined");
    let patch = refusal.split('\'').find(|part| part.starts_with('{')).unwrap();
    cluster.kubectl(&["patch", "-n", "kube-system", "daemonset/calico-node", "-p", patch]);
    let unset = json!({"spec": {"template": {"spec": {"nodeSelector": {"example.com/calico": null}}}}}).to_string();
    cluster.kubectl(&["patch", "-n", "kube-system", "daemonset/calico-node", "-p", &unset]);
    assert_mentions(&stalled(&cluster, "PoolMismatch"), &[&format!("CALICO_IPV4POOL_CIDR to {NEW}")]);
    set_calico(&cluster, &[&format!("CALICO_IPV4POOL_CIDR={NEW}")]);
    cluster.approve(&[]);
    waiting(&cluster, "MigrationPaused");

    // Each side calls the other by pod address, and by a NodePort of the other's host.
    let first: u32 = labelled(&cluster).trim_start_matches("node").parse().unwrap();
    let pods = workload.wait_ready();
    let server = cluster.start_server_pod("arrived", first, None);
    for caller in pods.iter().filter(|pod| pod.name.starts_with("caller")) {
        for to in pods.iter().filter(|pod| pod.name.starts_with("server")).chain([&server]) {
            let reply = cluster.call_from_pod(&caller.name, (to.ips[0], TRAFFIC_PORT), 64 * 1024).unwrap();
            assert_eq!(reply.source, caller.ips[0], "from {caller:?} to {to:?}");
        }
    }
    for app in ["arrived", "server"] {
        let port = json!({"type": "NodePort", "selector": {"app": app}, "ports": [{"port": TRAFFIC_PORT}]});
        let service =
            json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": format!("{app}-port")}, "spec": port});
        let service = cluster.kubectl_stdin(&["create", "-f", "-", "-o", "json"], &service.to_string());
        let spec = &serde_json::from_str::<Value>(&service).unwrap()["spec"];
        let (address, port) =
            (spec["clusterIP"].as_str().unwrap(), spec["ports"][0]["nodePort"].as_u64().unwrap() as u16);
        for node in 1..=3 {
            let inside = (address.parse::<std::net::IpAddr>().unwrap(), TRAFFIC_PORT);
            wait_for("a host's call", secs(10), || cluster.call_from_node(node, inside, 64 * 1024));
            cluster.call_from_lan((node_ipv4(node), port), 64 * 1024).unwrap();
        }
    }
    cluster.kubectl(&["delete", "pod", "arrived"]);

    cluster.patch_spec(&json!({"migration": {"pauseBefore": null}}));
    cluster.wait_phase("Moving", secs(60));
    cluster.join(4);
    assert_tracked(&cluster, OLD);
    // Calico's own image brings a plugin of that name.
    (1..=4).for_each(|node| drop(cluster.on_node(node, "rm -f /opt/cni/bin/flannel")));
    assert_no_flannel(&cluster);
    assert_all_in(&workload.wait_ready(), &[NEW]);
    assert_no_call_lost(&workload);

    cluster.join(5);
    cluster.podnet(&["wait", "--nodes", "5"]).into_result().unwrap();
    assert_eq!(labelled(&cluster), "node1 node2 node3 node4 node5");
    assert_all_in(&[cluster.start_server_pod("late", 5, None)], &[NEW]);
}

#[test]
#[ignore = "needs the real Weave and Calico images: set PODNET_ADDONS and run `make test`"]
fn weave_to_calico_keeps_policy_through_a_rollback_and_operator_kills() {
    let cluster = real_weave::usual_install("weave-calico");
    let workload = Workload::deploy(&cluster);
    policy::deploy(&cluster);
    policy::deploy_allowed(&cluster);
    install_calico(&cluster, "podnet.dev/addon: Calico");
    set_calico(&cluster, &[&format!("CALICO_IPV4POOL_CIDR={NEW}"), "CALICO_IPV4POOL_VXLAN=Always"]);
    // One spec adopts Weave and asks for the move.
    let wish = with(spec(&[NEW]), json!({"addon": {"type": "Calico", "adopt": true}}));
    let file = cluster.write_file("calico.json", config_manifest(&wish));
    let plan: Value = serde_json::from_str(&cluster.podnet(&["plan", "-f", &file, "-o", "json"]).stdout).unwrap();
    assert_eq!(plan["verdict"], "Clear", "{plan:#}");
    cluster.install(&wish, &["--set", "operator.replicas=0"]);
    let mut operator = outside_operator(&cluster);
    assert_eq!(cluster.approve(&[]), plan["plan"]);

    let mut killed = std::collections::BTreeSet::new();
    let mut kill_in_each_step = |direction: &str| {
        let turn = turn(&cluster);
        if turn.is_object() && killed.insert(format!("{direction} {} {}", turn["node"], turn["step"])) {
            operator.kill();
            operator = outside_operator(&cluster);
        }
        turn
    };
    wait_until("the second node to join Calico", secs(400), || {
        kill_in_each_step("forward")["step"] == "Probing" && cluster.phase() == "Moving"
    });
    cluster.patch_spec(&with(spec(&[WEAVE]), json!({"addon": {"type": "Weave"}, "migration": {"approval": null}})));
    wait_until("the rollback to end", secs(400), || {
        kill_in_each_step("back").is_null() && cluster.phase() == "Completed"
    });
    assert_eq!(completed(&cluster)["migration"]["direction"], "Rollback");
    // A short step can pass between two looks.
    assert!(killed.iter().filter(|step| step.starts_with("back")).count() >= 4, "{killed:?}");
    assert_all_in(&workload.wait_ready(), &[WEAVE]);
    assert_eq!(labelled(&cluster), "");
    assert_no_trace(&cluster, NEW);
    let look = "(ip link; iptables-save; nft list ruleset; ipset list -name; ls /etc/cni/net.d /opt/cni/bin) | grep -i cali || true";
    (1..=3).for_each(|node| assert_eq!(cluster.on_node(node, look), ""));

    cluster.patch_spec(&with(to_calico(), json!({"migration": {"pauseBefore": ["Moving"]}})));
    cluster.approve(&[]);
    waiting(&cluster, "MigrationPaused");
    policy::assert_in_force(&cluster);
    cluster.patch_spec(&json!({"migration": {"pauseBefore": null}}));
    assert_tracked(&cluster, WEAVE);
    assert_no_weave(&cluster);
    assert!(cluster.try_kubectl(&["get", "configmap", "-n", "kube-system", "weave-net"]).is_err());
    assert_all_in(&cluster.wait_pods("default", "", SERVERS + 12), &[NEW]);
    println!("{} kills", killed.len());
    policy::assert_never_passed(&cluster);
    assert_no_call_lost(&workload);
    policy::assert_never_failed(&cluster);
}

/// Flannel's own manifest is the addon here, and podnet is told only the name of its DaemonSet.
#[test]
#[ignore = "needs the real Weave and Flannel images: set PODNET_ADDONS and run `make test`"]
fn weave_to_an_external_addon_which_a_later_install_only_watches() {
    let cluster = real_flannel::start(Cluster::builder("weave-external"));
    ["weave-kube.tar", "weave-npc.tar"].iter().for_each(|image| cluster.load_archive(&given(image)));
    real_flannel::prepare_hosts(&cluster);
    let workload = running(&cluster, &real_weave::weave(WEAVE));
    let manifest = fs::read_to_string(given("flannel.yaml")).unwrap();
    let confined = "      nodeSelector: {podnet.dev/addon: External}\n      hostNetwork: true\n";
    cluster.apply(&manifest.replacen("      hostNetwork: true\n", confined, 1));
    let set = json!({"daemonSet": {"namespace": "kube-flannel", "name": "kube-flannel-ds"}});
    let theirs = with(spec(&[OLD]), json!({"addon": {"type": "External", "external": set}}));
    let mut change = with(theirs.clone(), json!({"migration": {"pauseBefore": ["Moving"]}}));
    change["addon"]["weave"] = Value::Null;

    cluster.patch_spec(&change);
    cluster.approve(&[]);
    waiting(&cluster, "MigrationPaused");
    assert_mentions(&cluster.podnet(&["uninstall", "--yes"]).stderr, &["between two addons"]);
    cluster.patch_spec(&with(real_weave::weave(WEAVE), json!({"migration": null})));
    assert_eq!(completed(&cluster)["migration"]["direction"], "Rollback");
    let look = "(ip address; ip route; ls /etc/cni/net.d) | grep -E 'flannel|cni0|10.244' || true";
    (1..=3).for_each(|node| assert_eq!(cluster.on_node(node, look), ""));

    change["migration"] = Value::Null;
    migrate(&cluster, &change);
    assert_all_in(&workload.wait_ready(), &[OLD]);
    assert_no_weave(&cluster);
    assert_no_trace(&cluster, WEAVE);
    assert_no_podnet_taint_or_transit(&cluster);

    cluster.podnet(&["uninstall", "--yes"]).into_result().unwrap();
    cluster.helm(&["uninstall", "-n", "kube-system", "podnet"]);
    let restarts = workload.pods_restarted();
    let file = cluster.write_file("external.json", config_manifest(&theirs));
    assert_mentions(&cluster.podnet(&["plan", "-f", &file]).into_result().unwrap(), &["Nothing to migrate"]);
    cluster.install(&theirs, &[]);
    ready(&cluster);
    assert_eq!(cluster.kubectl(&["get", "nodenetworks", "-o", "jsonpath={..paths.crossed}"]), "true true true");
    assert_check_passes(&cluster);
    assert_eq!(workload.pods_restarted(), restarts);
    assert_no_call_lost(&workload);
    cluster.assert_fault_is_named(3, Fault::TunnelIn, "the addon's traffic");
    cluster.patch_spec(&spec(&[NEW]));
    stalled(&cluster, "UnsupportedAddonChange");
}
