//! Real Weave Net. `PODNET_ADDONS` names a directory with its images and its usual manifest; see docs/testing.md.

use std::collections::BTreeSet;

use podnet_e2e::*;
use serde_json::{Value, json};

use crate::common::*;
use crate::policy;

pub const WEAVE: &str = "10.32.0.0/12";
const PODS: &str = "name=weave-net";

/// What an encrypted Weave adds on the fast datapath, which needs a kernel module that these nodes may lack.
const IPSEC_RULES: &str = "for side in IN OUT; do
      iptables -t mangle -N WEAVE-IPSEC-$side; iptables -t mangle -A ${side}PUT -j WEAVE-IPSEC-$side
    done
    iptables -t mangle -N WEAVE-IPSEC-OUT-MARK; iptables -t mangle -A WEAVE-IPSEC-OUT -p udp --dport 9 -j WEAVE-IPSEC-OUT-MARK";

pub fn cluster(label: &str, nodes: u32) -> Cluster {
    let cluster = Cluster::builder(label).nodes(nodes).pod_cidr(None).start();
    ["weave-kube.tar", "weave-npc.tar"].iter().for_each(|image| cluster.load_archive(&given(image)));
    cluster
}

pub fn weave(range: &str) -> Value {
    with(spec(&[range]), json!({"addon": {"type": "Weave", "weave": {"fastDatapath": false}}}))
}

pub fn adopting(range: &str) -> Value {
    with(spec(&[range]), json!({"addon": {"type": "Weave", "adopt": true}}))
}

/// Three nodes with Weave from its usual manifest.
pub fn usual_install(label: &str) -> Cluster {
    let cluster = cluster(label, 3);
    for node in 1..=3 {
        cluster.on_node(
            node,
            "cp /usr/lib/cni/portmap /usr/lib/cni/loopback /opt/cni/bin/; sysctl -qw net.ipv4.ip_forward=1",
        );
    }
    cluster.kubectl(&["apply", "-f", given("weave.yaml").to_str().unwrap()]);
    cluster.wait_pods("kube-system", PODS, 3);
    cluster
}

pub fn report(cluster: &Cluster, node: u32) -> Value {
    let request = r"printf 'GET /report HTTP/1.0\r\nAccept: application/json\r\n\r\n' | socat -t5 - TCP:127.0.0.1:6784,shut-none | sed '1,/^\r/d'";
    serde_json::from_str(&cluster.on_node(node, request)).unwrap()
}

/// Each stretch of a node's ring: its start, its owner, and whether that is connected.
fn ring(cluster: &Cluster, node: u32) -> Vec<(String, String, bool)> {
    let entries = report(cluster, node)["IPAM"]["Entries"].as_array().cloned().unwrap_or_default();
    entries.iter().map(|it| (it["Token"].to_string(), it["Peer"].to_string(), it["IsKnownPeer"] == true)).collect()
}

fn assert_one_ring(cluster: &Cluster, nodes: &[u32]) {
    wait_for("one ring, owned by exactly these nodes", secs(60), || {
        let rings: BTreeSet<_> = nodes.iter().map(|node| ring(cluster, *node)).collect();
        let owners: BTreeSet<_> = rings.iter().flatten().map(|(_, peer, known)| (peer, known)).collect();
        anyhow::ensure!(
            rings.len() == 1 && owners.len() == nodes.len() && owners.iter().all(|(_, known)| **known),
            "{rings:#?}"
        );
        Ok(())
    });
}

pub fn assert_no_weave(cluster: &Cluster) {
    let look = "(ip link; iptables-save; nft list ruleset; ipset list -name; ls /etc/cni/net.d /opt/cni/bin) | grep -iE 'weave|vethwe' || true";
    cluster.running_nodes().into_iter().for_each(|node| assert_eq!(cluster.on_node(node, look), ""));
    wait_until("Weave's pods to go", secs(30), || cluster.pods("kube-system", PODS).is_empty());
}

#[test]
#[ignore = "needs the real Weave images: set PODNET_ADDONS and run `make test`"]
fn a_fresh_install_forms_exactly_one_ring() {
    let cluster = cluster("weave-fresh", 2);
    cluster.install(&with(weave(WEAVE), json!({"expectedNodes": 5})), &[]);
    assert_mentions(&waiting(&cluster, "WaitingForNodes"), &["0 of 5"]);
    holds_for("no ring with two of five", secs(10), || ring(&cluster, 1).is_empty() && ring(&cluster, 2).is_empty());
    (3..=5).for_each(|node| cluster.join(node));
    ready(&cluster);
    assert_one_ring(&cluster, &[1, 2, 3, 4, 5]);
    crate::repairs::assert_bridged_pods_are_kept(&cluster);

    let before = cluster.wait_pods("kube-system", PODS, 5);
    cluster.join(6);
    cluster.wait_config("six ready nodes", secs(180), |config| config["status"]["nodes"]["ready"] == 6);
    assert_mentions(
        &cluster.on_node(6, "cat /proc/$(pgrep -x weaver)/cmdline | tr '\\0' ' '"),
        &["--ipalloc-init observer"],
    );
    assert_one_ring(&cluster, &[1, 2, 3, 4, 5, 6]);
    let (first, last) = (cluster.start_server_pod("first", 1, None), cluster.start_server_pod("last", 6, None));
    assert_eq!(cluster.call_from_pod("last", (first.ips[0], TRAFFIC_PORT), 64 * 1024).unwrap().source, last.ips[0]);
    cluster.kubectl(&["delete", "pod", "first", "last"]);
    cluster.halt(6);
    cluster.kubectl(&["delete", "node", "node6"]);
    assert_eq!(cluster.wait_pods("kube-system", PODS, 5), before);

    cluster.patch_spec(&spec(&["10.32.0.0/11"]));
    assert_mentions(&stalled(&cluster, "NestedRange"), &["move to a range outside both first"]);
    cluster.podnet(&["uninstall", "--yes"]).into_result().unwrap();
    assert_no_weave(&cluster);
}

#[test]
#[ignore = "needs the real Weave images: set PODNET_ADDONS and run `make test`"]
fn an_adopted_install_moves_with_its_policies_in_force() {
    let cluster = usual_install("weave-adopt");
    let workload = Workload::deploy(&cluster);
    policy::deploy(&cluster);
    let plan: Value = serde_json::from_str(&cluster.podnet(&["plan", "--to", NEW, "-o", "json"]).stdout).unwrap();
    let pods = cluster.pods("kube-system", PODS);
    cluster.install(&weave(NEW), &[]);
    assert_mentions(&stalled(&cluster, "ForeignNetwork"), &["spec.addon.adopt"]);
    cluster.install(&with(adopting(NEW), json!({"migration": {"pauseBefore": ["Moving"]}})), &[]);
    waiting(&cluster, "AwaitingApproval");
    assert_eq!(cluster.config()["status"]["applied"], json!({"cidrs": [WEAVE], "addon": "Weave"}));
    assert_eq!(cluster.pods("kube-system", PODS), pods);
    workload.assert_none_restarted();

    cluster.kubectl(&["taint", "node", "node3", "theirs=1:PreferNoSchedule"]);
    assert_eq!(cluster.approve(&[]), plan["plan"]);
    waiting(&cluster, "MigrationPaused");
    let guarded = cluster.wait_pods("default", "app=guarded", 3);
    assert_eq!(guarded.iter().filter(|pod| pod.ips[0].to_string().starts_with("100.")).count(), 1);
    policy::assert_in_force(&cluster);
    cluster.patch_spec(&json!({"migration": {"pauseBefore": null}}));
    completed(&cluster);

    assert_all_in(&cluster.wait_pods("default", "", SERVERS + 9), &[NEW]);
    let tally = workload.tally();
    println!("{tally:?}, {} pods restarted", workload.pods_restarted());
    tally.assert_clean();
    policy::assert_never_passed(&cluster);
    assert_one_ring(&cluster, &[1, 2, 3]);
    assert_no_trace(&cluster, WEAVE);
    assert_no_podnet_taint_or_transit(&cluster);
    assert_mentions(&cluster.kubectl(&["get", "node", "node3", "-o", "jsonpath={.spec.taints}"]), &["theirs"]);
}

#[test]
#[ignore = "needs the real Weave images: set PODNET_ADDONS and run `make test`"]
fn a_rollback_and_operator_kills_on_every_turn_lose_nothing() {
    let cluster = usual_install("weave-kills");
    let workload = Workload::deploy(&cluster);
    cluster.install(&adopting(WEAVE), &["--set", "operator.replicas=0"]);
    let mut operator = outside_operator(&cluster);
    ready(&cluster);
    let turn = || turn(&cluster);
    let unbalanced = cluster.record(&format!("/api/v1/nodes?labelSelector={UNBALANCED}"), |node| {
        node["metadata"]["name"].as_str().unwrap().into()
    });

    cluster.patch_spec(&spec(&[NEW]));
    cluster.approve(&[]);
    wait_until("the second node to join the new mesh", secs(300), || {
        cluster.phase() == "Moving" && turn()["step"] == "Joining"
    });
    cluster.patch_spec(&with(spec(&[WEAVE]), json!({"migration": {"approval": null}})));
    assert_eq!(completed(&cluster)["migration"]["direction"], "Rollback");
    assert_all_in(&workload.wait_ready(), &[WEAVE]);
    assert_one_ring(&cluster, &[1, 2, 3]);
    assert_no_trace(&cluster, NEW);
    assert_no_podnet_taint_or_transit(&cluster);

    cluster.patch_spec(&spec(&[NEW]));
    cluster.approve(&[]);
    let mut killed = BTreeSet::new();
    wait_until("the migration to complete", secs(600), || {
        let turn = turn();
        if turn.is_object() && killed.insert((turn["node"].to_string(), turn["step"].to_string())) {
            operator.kill();
            operator = outside_operator(&cluster);
        }
        cluster.config()["status"]["applied"]["cidrs"] == json!([NEW])
    });
    assert_eq!(killed.iter().map(|(node, _)| node).collect::<BTreeSet<_>>().len(), 3, "{killed:?}");
    assert_all_in(&workload.wait_ready(), &[NEW]);
    assert_eq!(unbalanced.lines().len(), 3, "each node leaves load balancers for its turn");
    assert_no_podnet_taint_or_transit(&cluster);
    let tally = workload.tally();
    println!("{tally:?}, after {} kills", killed.len());
    tally.assert_clean();
}

#[test]
#[ignore = "needs the real Weave images: set PODNET_ADDONS and run `make test`"]
fn weave_to_builtin_leaves_nothing_of_weave() {
    let cluster = cluster("weave-builtin", 3);
    cluster.kubectl(&[
        "create",
        "secret",
        "generic",
        "-n",
        "kube-system",
        "mesh",
        "--from-literal=password=not a real secret",
    ]);
    let mut encrypted = weave(WEAVE);
    encrypted["addon"]["weave"]["passwordSecret"] = json!({"name": "mesh", "key": "password"});
    let workload = running(&cluster, &encrypted);
    assert_eq!(report(&cluster, 1)["Router"]["Encryption"], true);
    (1..=3).for_each(|node| drop(cluster.on_node(node, IPSEC_RULES)));
    let policy = json!({"podSelector": {"matchLabels": {"app": "none"}}});
    cluster.apply(&json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "some"}, "spec": policy}).to_string());

    let builtin = json!({"type": "Builtin", "builtin": {"networkPolicy": false}, "weave": null});
    cluster.patch_spec(&with(spec(&[NEW]), json!({"addon": builtin})));
    assert_mentions(&waiting(&cluster, "AwaitingApproval"), &["NetworkPolicyEnforcement, UnencryptedTransit"]);
    cluster.approve(&["NetworkPolicyEnforcement", "UnencryptedTransit"]);
    assert_eq!(completed(&cluster)["applied"]["addon"], "Builtin");
    assert_all_in(&workload.wait_ready(), &[NEW]);
    assert_no_call_lost(&workload);
    assert_no_weave(&cluster);
    assert_no_trace(&cluster, WEAVE);
    assert_no_podnet_taint_or_transit(&cluster);

    cluster.patch_spec(&weave(WEAVE));
    stalled(&cluster, "UnsupportedAddonChange");
}

#[test]
#[ignore = "needs the real Weave images: set PODNET_ADDONS and run `make test`"]
fn the_standing_checks_pass_a_default_deny_and_name_a_broken_node_and_a_move_is_excused_only_by_the_policy() {
    let cluster = cluster("weave-paths", 3);
    ["default", "kube-system"].iter().for_each(|namespace| cluster.apply(&default_deny(namespace)));
    cluster.install(&weave(WEAVE), &[]);
    ready(&cluster);
    assert_eq!(cluster.kubectl(&["get", "nodenetworks", "-o", "jsonpath={..paths.crossed}"]), "true true true");
    cluster.assert_fault_is_named(3, Fault::Forwarding, "does not forward IPv4");
    cluster.assert_fault_is_named(2, Fault::TunnelIn, "UDP 6783-6784");
    assert_mentions(&cluster.podnet(&["check", "--max-nodes=2"]).stdout, &["NetworkPolicy kube-system/deny"]);
    cluster.kubectl(&["create", "namespace", "open"]);
    cluster.podnet(&["check", "-n", "open"]).into_result().unwrap();

    cluster.patch_spec(&with(weave(NEW), json!({"migration": {"pauseBefore": ["Retiring"]}})));
    cluster.approve(&[]);
    cluster.wait_phase("Verifying", secs(400));
    waiting(&cluster, "MigrationPaused");
    assert_mentions(
        &finding(&cluster, "CheckInconclusive").to_string(),
        &["Note", "an enforced NetworkPolicy denies it"],
    );
}
