//! What the tokens on one node can do to the others.

use podnet_e2e::*;
use serde_json::json;

use crate::common::*;

/// A token of an account of `kube-system`, as a pod on node 1 has it.
fn token_on_node1(cluster: &Cluster, account: &str) -> String {
    let overrides = json!({"spec": {"nodeName": "node1", "serviceAccountName": account, "hostNetwork": true}});
    let (name, overrides) = (format!("as-{account}"), format!("--overrides={overrides}"));
    cluster.kubectl(&["run", "-n", "kube-system", &name, "--image=none", "--image-pull-policy=Never", &overrides]);
    let bound = ["--bound-object-kind=Pod", "--bound-object-name", &name];
    cluster.kubectl(&[&["create", "token", "-n", "kube-system", account], &bound[..]].concat())
}

/// The rights are those that the operator gives an addon, without the addon's image.
fn addons_write_only_their_own_node(cluster: &Cluster) {
    cluster.kubectl(&[
        "create",
        "clusterrole",
        "addon",
        "--verb=get,patch,create",
        "--resource=nodes,nodes/status,configmaps",
    ]);
    for account in ["podnet-weave", "podnet-flannel"] {
        cluster.kubectl(&["create", "serviceaccount", "-n", "kube-system", account]);
        let subject = format!("--serviceaccount=kube-system:{account}");
        cluster.kubectl(&["create", "clusterrolebinding", account, "--clusterrole=addon", &subject]);
        let token = token_on_node1(cluster, account);
        let attempt = |args: &[&str]| cluster.try_kubectl(&[&["--token", &token, "--dry-run=server"], args].concat());
        let patch = |node: &str, field: &str| {
            let patch = json!({"metadata": {field: {"a": "b"}}}).to_string();
            attempt(&["patch", "node", node, "--subresource=status", "-p", &patch])
        };
        let create = |name: &str| attempt(&["create", "configmap", "-n", "kube-system", name]);
        wait_for("its own node", secs(20), || patch("node1", "annotations"));
        create("weave-net").unwrap();
        for (refused, why) in [
            (patch("node2", "annotations"), "only its own node"),
            (patch("node1", "labels"), "labels"),
            (create("podnet-peers-7"), "only the ConfigMap weave-net"),
        ] {
            assert_mentions(&format!("{:#}", refused.unwrap_err()), &[why]);
        }
    }
}

fn a_claim_of_a_restore_takes_no_subnet(cluster: &Cluster) {
    let token = token_on_node1(cluster, "podnet-agent");
    signal_agent(cluster, 1, Signal::Stop);
    let restored =
        json!({"ranges": [OLD], "hosts": [{"node": "joiner", "subnets": ["10.244.77.0/24"]}], "sandboxes": 1});
    let patch = json!({"status": {"restored": restored}}).to_string();
    cluster.kubectl(&[
        "--token",
        &token,
        "patch",
        "nodenetwork",
        "node1",
        "--subresource=status",
        "--type=merge",
        "-p",
        &patch,
    ]);
    cluster.apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "joiner"}}).to_string());
    wait_until("a subnet", secs(30), || cluster.subnets().contains_key("joiner"));
    assert_ne!(cluster.subnets()["joiner"][0].cidr.to_string(), "10.244.77.0/24");
    assert!(cluster.kubectl(&["get", "nodenetwork", "node1", "-o", "json"]).contains("10.244.77.0/24"));
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn one_node_cannot_write_for_another_or_choose_its_subnet() {
    let cluster = Cluster::builder("confinement").nodes(2).pod_cidr(None).start();
    cluster.install(&spec(&[OLD]), &[]);
    ready(&cluster);
    a_claim_of_a_restore_takes_no_subnet(&cluster);
    addons_write_only_their_own_node(&cluster);
}
