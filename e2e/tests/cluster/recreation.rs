//! Re-creating a Node, against a real API server and kubelet. It needs no Flannel: the test answers for its pod.

use podnet_e2e::*;
use serde_json::{Value, json};

use crate::common::*;

pub const RISKS: [&str; 2] = ["ControllerManagerRange", "NodeRecreation"];

/// Gives each Node things to lose.
pub fn decorate(cluster: &Cluster) {
    cluster.kubectl(&["label", "nodes", "--all", "example.com/rack=r1"]);
    cluster.kubectl(&["annotate", "nodes", "--all", "example.com/note=keep me"]);
    cluster.kubectl(&["taint", "nodes", "--all", "example.com/soft=yes:PreferNoSchedule"]);
    for node in cluster.running_nodes() {
        let patch = json!({"spec": {"providerID": format!("local://{node}")}}).to_string();
        cluster.kubectl(&["patch", "node", &format!("node{node}"), "-p", &patch]);
    }
}

/// What a Node must keep: its labels, annotations and taints but for the network's own, provider ID and CSINode.
pub fn belongings(cluster: &Cluster, name: &str) -> Value {
    let mut node = cluster.kubectl_json(&["get", "node", name]);
    let mut annotations = node["metadata"]["annotations"].as_object().unwrap().clone();
    if annotations.contains_key("podnet.dev/out-of-load-balancers") {
        node["metadata"]["labels"].as_object_mut().unwrap().remove(UNBALANCED).expect("the label is with its mark");
    }
    annotations.retain(|key, _| !key.starts_with("podnet.dev/") && !key.starts_with("flannel."));
    let mut taints = node["spec"]["taints"].take().as_array().unwrap().clone();
    taints.retain(|taint| {
        !["podnet.dev/", "node.kubernetes.io/"].iter().any(|own| taint["key"].as_str().unwrap().starts_with(own))
    });
    let csi_node = cluster.kubectl(&["get", "csinode", name, "-o", "jsonpath={.metadata.uid}"]);
    json!([node["metadata"]["labels"], annotations, taints, node["spec"]["providerID"], csi_node])
}

/// Lets the next turn delete its Node but not create it, kills the operator there, and starts another.
pub fn kill_between_delete_and_create(cluster: &Cluster, operator: &mut Background, begin: impl FnOnce()) {
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["nodes"], "operations": ["CREATE"]});
    let object = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "no-nodes"}, "spec": spec});
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "request.dryRun && object.metadata.name != 'x'"}]});
    cluster.apply(&object("ValidatingAdmissionPolicy", policy).to_string());
    cluster.apply(
        &object("ValidatingAdmissionPolicyBinding", json!({"policyName": "no-nodes", "validationActions": ["Deny"]}))
            .to_string(),
    );
    let nodes = || cluster.kubectl(&["get", "nodes", "-o", "name"]).lines().count();
    let dry_run = || {
        cluster.try_kubectl_stdin(
            &["create", "--dry-run=server", "-f", "-"],
            r#"{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "x"}}"#,
        )
    };
    wait_until("the policy to take effect", secs(30), || dry_run().is_err());
    let before = nodes();
    begin();
    wait_until("a Node to be deleted", secs(180), || nodes() < before);
    operator.kill();
    cluster.kubectl(&["delete", "validatingadmissionpolicybinding", "no-nodes"]);
    *operator = outside_operator(cluster);
    wait_until("the Node to be back", secs(40), || nodes() == before);
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn a_node_is_created_again_whole_even_after_a_crash() {
    let cluster = Cluster::builder("recreation").nodes(2).pod_cidr(None).start();
    let flannel = with(spec(&[OLD]), json!({"addon": {"type": "Flannel", "flannel": {"nodeAllocator": "Podnet"}}}));
    let may_delete = || {
        cluster
            .try_kubectl(&[
                "auth",
                "can-i",
                "delete",
                "nodes",
                "--as=system:serviceaccount:kube-system:podnet-operator",
            ])
            .is_ok()
    };
    cluster.install(&flannel, &["--set", "flannel.recreateNodes=false"]);
    assert!(!may_delete());
    let pod_cidrs = || cluster.kubectl(&["get", "nodes", "-o", "jsonpath={.items[*].spec.podCIDR}"]);
    wait_until("podnet to give the Nodes their ranges", secs(60), || pod_cidrs() == "10.244.0.0/24 10.244.1.0/24");
    decorate(&cluster);

    cluster.kubectl(&["patch", "node", "node2", "-p", r#"{"metadata": {"finalizers": ["example.com/machine"]}}"#]);
    cluster.patch_spec(&spec(&[NEW]));
    let is_named = |config: &Value| config["status"]["findings"].to_string().contains("has a finalizer");
    cluster.wait_config("the finalizer to be named", secs(60), is_named);
    cluster.kubectl(&["patch", "node", "node2", "--type=merge", "-p", r#"{"metadata": {"finalizers": null}}"#]);
    let (before, agent) = (belongings(&cluster, "node1"), agent_on(&cluster, 1));
    assert_mentions(&stalled(&cluster, "NotPermitted"), &["delete nodes", "flannel.recreateNodes"]);
    assert_mentions(&cluster.podnet(&["plan", "--to", NEW]).stdout, &["NotPermitted", "flannel.recreateNodes"]);

    cluster.kubectl(&["scale", "-n", "kube-system", "deployment/podnet-operator", "--replicas=0"]);
    cluster.wait_pods("kube-system", OPERATORS, 0);
    let values = ["--set", "networkConfig.create=true", "--set-json", &format!("networkConfig.spec={flannel}")];
    cluster.apply(
        &cluster.helm(&[&["template", "charts/podnet", "-s", "templates/operator-rbac.yaml"], &values[..]].concat()),
    );
    wait_until("the chart to grant it to Flannel", secs(10), may_delete);
    let mut operator = outside_operator(&cluster);
    kill_between_delete_and_create(&cluster, &mut operator, || {
        cluster.approve(&RISKS);
        wait_until("node1 to leave", secs(120), || turn(&cluster)["step"] == "Leaving");
        cluster.on_node(1, "mkdir -p /var/lib/podnet/flannel && touch /var/lib/podnet/flannel/cleaned");
    });

    assert_eq!(pod_cidrs(), "100.96.0.0/24 10.244.1.0/24");
    assert_eq!(belongings(&cluster, "node1"), before);
    assert_eq!(cluster.kubectl(&["get", "nodes", "-l", UNBALANCED, "-o", "name"]).trim(), "node/node1");
    wait_until("the saved copy to go", secs(30), || {
        cluster.try_kubectl(&["get", "cm", "-n", "kube-system", "podnet-saved-node"]).is_err()
    });
    assert_eq!((agent_on(&cluster, 1).uid, &turn(&cluster)["step"]), (agent.uid, &json!("Joining")));
    cluster.load_traffic_image();
    let overrides = r#"--overrides={"spec": {"nodeName": "node1", "hostNetwork": true}}"#;
    cluster.kubectl(&[
        "run",
        "after",
        "--image",
        TRAFFIC_IMAGE,
        "--image-pull-policy=Never",
        overrides,
        "--",
        "serve",
        "8080",
    ]);
    cluster.wait_pods("default", "run=after", 1);
}
