//! Real Flannel. `PODNET_ADDONS` names a directory with its images and its usual manifest; see docs/testing.md.

use std::fs;

use podnet_e2e::*;
use serde_json::{Value, json};

use crate::common::*;
use crate::policy;
use crate::recreation::*;

pub fn start(options: Options) -> Cluster {
    let cluster = options.start();
    ["flannel.tar", "flannel-cni-plugin.tar"].iter().for_each(|image| cluster.load_archive(&given(image)));
    cluster
}

/// A spec with the plugin image that the given manifest names.
pub fn flannel(cidrs: &[&str], settings: Value) -> Value {
    let manifest = fs::read_to_string(given("flannel.yaml")).unwrap();
    let plugin = manifest.split_whitespace().find(|word| word.contains("flannel-cni-plugin:")).unwrap();
    with(spec(cidrs), json!({"addon": {"type": "Flannel", "flannel": with(settings, json!({"pluginImage": plugin}))}}))
}

/// Shows the controller manager's flags the way a static pod would. This cluster runs it as a plain process.
fn show_flags(cluster: &Cluster) {
    let script = fs::read_to_string(cluster.state_dir().join("node1/kube-controller-manager.sh")).unwrap();
    let command: Vec<&str> = script.split_whitespace().skip(1).map(|word| word.trim_matches('\'')).collect();
    let pod = json!({"hostNetwork": true, "schedulerName": "none", "containers": [{"name": "kube-controller-manager", "image": "none", "command": command}]});
    cluster.kubectl(&["delete", "pod", "-n", "kube-system", "manager", "--ignore-not-found"]);
    cluster.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "manager", "namespace": "kube-system"}, "spec": pod}).to_string());
}

fn stop_allocating(cluster: &Cluster) {
    let path = cluster.state_dir().join("node1/kube-controller-manager.sh");
    fs::write(
        &path,
        fs::read_to_string(&path).unwrap().replace("--allocate-node-cidrs'", "--allocate-node-cidrs=false'"),
    )
    .unwrap();
    cluster.restart_controller_manager();
}

fn assert_manager_restarts(cluster: &Cluster, proof: &str) {
    cluster.restart_controller_manager();
    cluster.kubectl(&["create", "namespace", proof]);
    wait_for("the controller manager to work", secs(60), || {
        cluster.try_kubectl(&["get", "sa", "-n", proof, "default"])
    });
    assert!(!cluster.service_log(1, "kube-controller-manager").contains("out the range of cluster cidr"));
}

/// What Flannel's own install expects of a host.
pub fn prepare_hosts(cluster: &Cluster) {
    let plugins = "cd /usr/lib/cni; cp bridge host-local portmap loopback /opt/cni/bin/";
    (1..=3).for_each(|node| drop(cluster.on_node(node, &format!("{plugins}; sysctl -qw net.ipv4.ip_forward=1"))));
}

fn node_uids(cluster: &Cluster) -> String {
    cluster.kubectl(&["get", "nodes", "-o", "jsonpath={.items[*].metadata.uid}"])
}

pub fn assert_no_flannel(cluster: &Cluster) {
    let look = "(ip link; iptables-save; ls /etc/cni/net.d /opt/cni/bin) | grep -iE 'flannel|cni0' || true";
    cluster.running_nodes().into_iter().for_each(|node| assert_eq!(cluster.on_node(node, look), ""));
}

#[test]
#[ignore = "needs the real Flannel images: set PODNET_ADDONS and run `make test`"]
fn a_fresh_install_widens_and_then_moves_with_its_nodes_whole() {
    let cluster = start(Cluster::builder("flannel-fresh"));
    let workload = running(&cluster, &flannel(&[OLD], json!({})));
    decorate(&cluster);
    let all = || ["node1", "node2", "node3"].map(|node| belongings(&cluster, node));
    let (before, uids) = (all(), node_uids(&cluster));
    migrate(&cluster, &spec(&["10.244.0.0/15"]));
    assert_mentions(&cluster.on_node(2, "cat /run/flannel/subnet.env"), &["10.244.0.0/15"]);

    show_flags(&cluster);
    let plan = json!({"migration": {"approval": {"acceptedRisks": RISKS}, "pauseBefore": ["Moving"]}});
    cluster.patch_spec(&with(spec(&[NEW]), plan));
    let finding = stalled(&cluster, "ControllerManagerRange");
    assert_mentions(&finding, &["--cluster-cidr=10.244.0.0/16", "crashes", "--allocate-node-cidrs=false"]);
    cluster.patch_spec(&json!({"migration": {"approval": {"plan": cluster.config()["status"]["migration"]["plan"]}}}));
    stalled(&cluster, "ControllerManagerRange");
    holds_for("nothing to move", secs(3), || cluster.phase() == "Preflight" && node_uids(&cluster) == uids);
    workload.assert_none_restarted();

    stop_allocating(&cluster);
    show_flags(&cluster);
    cluster.patch_spec(&json!({"addon": {"flannel": {"nodeAllocator": "Podnet"}}}));
    waiting(&cluster, "MigrationPaused");
    workload.wait_ready();
    assert_manager_restarts(&cluster, "midway");
    cluster.patch_spec(&json!({"migration": {"pauseBefore": null}}));
    completed(&cluster);
    assert_all_in(&workload.wait_ready(), &[NEW]);
    assert_eq!(all(), before);
    assert_manager_restarts(&cluster, "after");
    assert_no_call_lost(&workload);
    assert_no_trace(&cluster, "10.244.0.0/15");
    assert_no_podnet_taint_or_transit(&cluster);
}

#[test]
#[ignore = "needs the real Flannel images: set PODNET_ADDONS and run `make test`"]
fn an_adopted_install_survives_a_crash_and_a_rollback() {
    let cluster = start(Cluster::builder("flannel-adopt"));
    prepare_hosts(&cluster);
    cluster.kubectl(&["apply", "-f", given("flannel.yaml").to_str().unwrap()]);
    cluster.wait_pods("kube-flannel", "app=flannel", 3);
    let workload = Workload::deploy(&cluster);
    let adopting = with(spec(&[OLD]), json!({"addon": {"type": "Flannel", "adopt": true}}));
    cluster.install(&adopting, &[]);
    ready(&cluster);
    cluster.wait_pods("kube-flannel", "app=flannel", 0);
    workload.assert_none_restarted();

    cluster.install(&adopting, &["--set", "operator.replicas=0"]);
    let mut operator = outside_operator(&cluster);
    stop_allocating(&cluster);
    decorate(&cluster);
    let all = || {
        ["node1", "node2", "node3"].map(|node| {
            (belongings(&cluster, node), cluster.kubectl(&["get", "node", node, "-o", "jsonpath={.spec.podCIDR}"]))
        })
    };
    let before = all();
    cluster.patch_spec(&with(spec(&[NEW]), json!({"addon": {"flannel": {"nodeAllocator": "Podnet"}}})));
    kill_between_delete_and_create(&cluster, &mut operator, || drop(cluster.approve(&RISKS)));
    wait_until("the second node to join the new range", secs(300), || {
        cluster.phase() == "Moving" && turn(&cluster)["step"] == "Joining"
    });
    cluster.patch_spec(&spec(&[OLD]));
    assert_eq!(completed(&cluster)["migration"]["direction"], "Rollback");
    assert_all_in(&workload.wait_ready(), &[OLD]);
    assert_eq!(all(), before);
    assert_no_call_lost(&workload);
    assert_no_trace(&cluster, NEW);
}

#[test]
#[ignore = "needs the real Flannel images: set PODNET_ADDONS and run `make test`"]
fn the_chart_is_adopted_with_its_policy_container() {
    let cluster = start(Cluster::builder("flannel-chart"));
    cluster.load_archive(&given("kube-network-policies.tar"));
    prepare_hosts(&cluster);
    let chart = given("flannel-chart");
    let values = ["-n", "kube-flannel", "--create-namespace", "--set", "netpol.enabled=true"];
    cluster.helm(&[&["install", "flannel", chart.to_str().unwrap()], &values[..]].concat());
    let theirs = cluster.wait_pods("kube-flannel", "app=flannel", 3);
    let image = |namespace: &str, pod: &Pod| {
        let path = r#"jsonpath={.spec.containers[?(@.name=="kube-network-policies")].image}"#;
        cluster.kubectl(&["get", "pod", "-n", namespace, &pod.name, "-o", path])
    };
    let (workload, policy_image) = (Workload::deploy(&cluster), image("kube-flannel", &theirs[0]));
    policy::deploy(&cluster);
    policy::assert_in_force(&cluster);

    cluster.install(&with(spec(&[OLD]), json!({"addon": {"type": "Flannel", "adopt": true}})), &[]);
    ready(&cluster);
    cluster.wait_pods("kube-flannel", "app=flannel", 0);
    for pod in cluster.wait_pods("kube-system", "app.kubernetes.io/name=podnet-flannel", 3) {
        assert_eq!(image("kube-system", &pod), policy_image);
    }
    // Nothing of the old install may be what keeps the policy in force.
    cluster.helm(&["uninstall", "-n", "kube-flannel", "flannel"]);
    let listens = |node| cluster.on_node(node, "cat /proc/net/netfilter/nfnetlink_queue").trim().starts_with("100 ");
    wait_until("podnet's policy controllers to listen", secs(60), || (1..=3).all(listens));
    policy::assert_in_force(&cluster);
    workload.assert_none_restarted();
    assert_no_call_lost(&workload);

    cluster.kubectl(&["delete", "daemonset", "denied", "guarded"]);
    cluster.patch_spec(&with(spec(&[NEW]), policy::enforcing(false)));
    assert_eq!(finding(&cluster, "NetworkPolicyEnforcement")["severity"], "Risk");
    cluster.approve(&["NetworkPolicyEnforcement"]);
    completed(&cluster);
    assert_no_flannel(&cluster);
    (1..=3).for_each(|node| assert!(!cluster.on_node(node, "nft list tables").contains("kube-network-policies")));
    assert_no_call_lost(&workload);
}

#[test]
#[ignore = "needs the real Flannel images: set PODNET_ADDONS and run `make test`"]
fn a_dual_stack_cluster_moves_by_replacement() {
    let (old, new) = ([OLD, "fd00:10:244::/56"], [NEW, "fd00:100:96::/48"]);
    let cluster = start(Cluster::builder("flannel-replace").nodes(0).dual_stack().pod_cidr(None));
    [2, 3].into_iter().for_each(|node| cluster.join(node));
    let workload = running(&cluster, &flannel(&old, json!({"nodeAllocator": "Podnet", "migrateBy": "Replacement"})));
    let mark = cluster.audit_mark();
    cluster.patch_spec(&spec(&new));
    cluster.approve(&["ControllerManagerRange"]);
    assert_mentions(&waiting(&cluster, "AwaitingReplacement"), &["add a node"]);
    for (joins, leaves) in [(4, 2), (5, 3)] {
        cluster.join(joins);
        cluster.podnet(&["wait", "--selector", &format!("kubernetes.io/hostname=node{joins}")]).into_result().unwrap();
        cluster.wait_phase("Moving", secs(120));
        workload.wait_ready();
        cluster.kubectl(&["drain", &format!("node{leaves}"), "--ignore-daemonsets", "--timeout=120s"]);
        // A drain leaves the node's caller, whose calls would fail as the machine goes.
        cluster.kubectl(&["taint", "node", &format!("node{leaves}"), "retired=yes:NoExecute"]);
        cluster.wait_pods("default", "app=caller", 2);
        cluster.halt(leaves);
        cluster.kubectl(&["delete", "node", &format!("node{leaves}")]);
    }
    completed(&cluster);
    assert_all_in(&workload.wait_ready(), &new);
    assert!(podnet_writes(&cluster, mark).iter().all(|write| write.resource != "nodes" || write.verb == "patch"));
    assert_no_call_lost(&workload);

    cluster.kubectl(&["delete", "deployment/server", "daemonset/caller"]);
    cluster.wait_pods("default", "", 0);
    cluster.podnet(&["uninstall", "--yes"]).into_result().unwrap();
    assert_no_flannel(&cluster);
}

#[test]
#[ignore = "needs the real Flannel images: set PODNET_ADDONS and run `make test`"]
fn host_gateway_flannel_to_builtin_deletes_no_node() {
    let cluster = start(Cluster::builder("flannel-builtin"));
    let workload = running(&cluster, &flannel(&[OLD], json!({"backend": "HostGateway"})));
    assert!(cluster.try_on_node(1, "ip link show flannel.1").is_err());
    let uids = node_uids(&cluster);
    migrate(&cluster, &with(spec(&[NEW]), json!({"addon": {"type": "Builtin", "flannel": null}})));
    assert_all_in(&workload.wait_ready(), &[NEW]);
    assert_eq!(node_uids(&cluster), uids);
    assert_no_call_lost(&workload);
    assert_no_trace(&cluster, OLD);
    assert_no_flannel(&cluster);
    assert_no_podnet_taint_or_transit(&cluster);
}

#[test]
#[ignore = "needs the real Flannel images: set PODNET_ADDONS and run `make test`"]
fn an_excluded_node_with_pods_keeps_its_bridge() {
    let cluster = start(Cluster::builder("flannel-excluded").nodes(2).blank_hosts());
    crate::exclusion::loses_no_call(&cluster, flannel(&[OLD], json!({})));
    crate::repairs::assert_bridged_pods_are_kept(&cluster);
}

#[test]
#[ignore = "needs the real Flannel images: set PODNET_ADDONS and run `make test`"]
fn the_standing_checks_name_a_broken_node() {
    let cluster = start(Cluster::builder("flannel-paths"));
    cluster.install(&flannel(&[OLD], json!({})), &[]);
    ready(&cluster);
    assert_check_passes(&cluster);
    cluster.assert_fault_is_named(3, Fault::TunnelOut, "allow the tunnel's UDP 8472");
    cluster.assert_fault_is_named(2, Fault::SmallMtu, "full-size ones of 1450 bytes");
    cluster.assert_fault_is_named(1, Fault::Forwarding, "does not forward IPv4");
}
