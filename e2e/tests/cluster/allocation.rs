//! The allocator against a real API server, with Nodes that have no kubelet.

use std::collections::BTreeSet;

use ipnet::IpNet;
use podnet_e2e::*;
use serde_json::{Value, json};

use crate::common::*;

fn nodes(items: impl Iterator<Item = (String, Value)>) -> String {
    let node = |(name, spec)| json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "spec": spec});
    json!({"apiVersion": "v1", "kind": "List", "items": items.map(node).collect::<Vec<_>>()}).to_string()
}

fn control_plane(label: &str, spec: &Value) -> Cluster {
    let cluster = Cluster::builder(label).nodes(0).busy_as(3).pod_cidr(None).controllers("serviceaccount").start();
    cluster.kubectl(&["apply", "-f", "crds/networkconfigs.yaml", "-f", "crds/nodenetworks.yaml"]);
    cluster.wait_crds();
    cluster.apply(&config_manifest(spec));
    cluster
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn killing_the_operator_while_800_nodes_register_gives_no_duplicate() {
    let cluster = control_plane("800-nodes", &spec(&[NEW]));
    let history = cluster.record("/apis/podnet.dev/v1alpha1/nodenetworks", |it| {
        let subnets = it["spec"]["subnets"].as_array().into_iter().flatten();
        let cidrs: Vec<&str> = subnets.filter_map(|subnet| subnet["cidr"].as_str()).collect();
        format!("{} {}", it["metadata"]["name"], cidrs.join(" "))
    });
    let allocated = || history.lines().len();
    for wave in 0..10 {
        let file = cluster.write_file("nodes.json", nodes((0..80).map(|n| (format!("n{n:02}-{wave}"), json!({})))));
        let mut registering =
            Background::start(&mut cluster.kubectl_command(&["create", "--validate=false", "-f", &file]));
        // Each kill comes just after the first subnets of a run are written, with more in flight.
        let (before, mut operator) = (allocated(), outside_operator(&cluster));
        wait_until("the operator to allocate", secs(120), || allocated() > before + 5);
        operator.kill();
        registering.finish(secs(120)).into_result().unwrap();
    }
    let _operator = outside_operator(&cluster);
    wait_until("every node to have a subnet", secs(180), || cluster.subnets().len() == 800);
    wait_until("the watch to catch up", secs(30), || allocated() >= 800);

    // Every version ever written counts, not just the last.
    let lines = history.lines();
    let ever: BTreeSet<(&str, &str)> = lines.iter().filter_map(|line| line.split_once(' ')).collect();
    let subnets: BTreeSet<IpNet> = ever.iter().map(|(_, subnet)| subnet.parse().unwrap()).collect();
    assert_eq!((ever.len(), subnets.len()), (800, 800));
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn odd_nodes_are_reported_and_a_full_range_is_named() {
    let cluster = control_plane("odd-nodes", &spec(&["10.244.0.0/22"]));
    let pod_cidrs = [("a", "10.244.2.0/24"), ("b", "10.244.2.0/24"), ("c", "192.168.0.0/24"), ("d", "10.244.001.0/24")];
    cluster.apply(&nodes(pod_cidrs.into_iter().map(|(name, cidr)| (name.into(), json!({"podCIDR": cidr})))));
    cluster.stop_service(1, "kube-apiserver");
    let mut operator = outside_operator(&cluster);
    holds_for("the operator to outlast the API server", secs(2), || operator.is_running());
    cluster.start_service(1, "kube-apiserver");

    let notes = |config: &Value| config["status"]["findings"].as_array().map_or(0, Vec::len);
    let config =
        cluster.wait_config("a note on each odd node, and on the range", secs(90), |config| notes(config) == 4);
    assert_mentions(
        &config["status"]["findings"].to_string(),
        &["duplicates", "Node/b", "out of the pod range", "Node/c", "Node/d", "RangeNearlyFull"],
    );
    wait_until("every node to have a subnet", secs(30), || cluster.subnets().len() == 4);
    let before = cluster.subnets();
    assert_eq!(before["a"][0].cidr.to_string(), "10.244.2.0/24");
    assert_eq!(before.values().map(|subnets| subnets[0].cidr).collect::<BTreeSet<_>>().len(), 4);

    cluster.apply(&nodes([("e".into(), json!({}))].into_iter()));
    assert_mentions(&stalled(&cluster, "RangeFull"), &["Node/e", "10.244.0.0/22", "widen"]);
    cluster.kubectl(&["delete", "node", "b"]);
    wait_until("the freed subnet to be reused", secs(60), || cluster.subnets().get("e") == Some(&before["b"]));
    assert!(!cluster.subnets().contains_key("b"));
}
