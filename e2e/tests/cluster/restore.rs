//! A restore of etcd.

use std::sync::{Arc, Mutex};

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ListParams;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use podnet::api::Cache;
use podnet_e2e::*;
use serde_json::json;
use tokio::runtime::Runtime;

use crate::common::*;

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn a_restore_cuts_no_pod_off_and_no_subnet_is_given_out_twice() {
    let cluster = Cluster::builder("restore").nodes(2).pod_cidr(None).start();
    let workload = running(&cluster, &spec(&[OLD]));
    cluster.back_up_etcd();

    cluster.join(3);
    cluster.wait_config("three ready nodes", secs(120), |config| config["status"]["nodes"]["ready"] == 3);
    let (lost, subnet) = (cluster.start_server_pod("lost", 3, None), cluster.subnets()["node3"][0].cidr);
    // The store will not catch up with this version, which the watches then wait from.
    let maps: Vec<_> = (0..1500)
        .map(|n| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": format!("filler-{n}")}}))
        .collect();
    let filler = json!({"apiVersion": "v1", "kind": "List", "items": maps}).to_string();
    cluster.kubectl_stdin(&["create", "--validate=false", "-f", "-"], &filler);
    cluster.kubectl(&["annotate", "configmaps", "-n", "kube-system", "--all", "touched=yes"]);
    cluster.kubectl(&["annotate", "nodes,nodenetworks", "--all", "touched=yes"]);
    cluster.stop_service(3, "kubelet");

    // Kubernetes' own components have to be restarted, or they act on what the restore has undone. podnet's do not.
    ["kube-controller-manager", "kube-scheduler"].iter().for_each(|service| cluster.stop_service(1, service));
    cluster.restore_etcd();
    ["kube-controller-manager", "kube-scheduler"].iter().for_each(|service| cluster.start_service(1, service));
    cluster.join(4);
    let fresh = cluster.start_server_pod("fresh", 4, None);
    assert!(!subnet.contains(&fresh.ips[0]), "node4 has the subnet that node3 still uses");
    for node in [1, 2] {
        for pod in [&fresh, &lost] {
            let call = || cluster.call_from_node(node, (pod.ips[0], TRAFFIC_PORT), 0);
            assert_eq!(wait_for(&format!("node{node} to reach {}", pod.name), secs(30), call).server, pod.name);
        }
    }
    assert_mentions(&finding(&cluster, "StoreRestored").to_string(), &["Node/node3", &subnet.to_string(), "kubelet"]);
    workload.tally().assert_clean();

    cluster.start_service(3, "kubelet");
    cluster.wait_config("four ready nodes and no finding", secs(120), |config| {
        config["status"]["nodes"]["ready"] == 4 && config["status"]["findings"].as_array().is_none_or(Vec::is_empty)
    });
    assert_eq!(cluster.subnets()["node3"][0].cidr, subnet);
    wait_until("the agents to forget", secs(60), || {
        cluster.kubectl(&["get", "nodenetworks", "-o", "jsonpath={..status.restored}"]).is_empty()
    });
    assert_eq!(cluster.call_from_node(3, (fresh.ips[0], TRAFFIC_PORT), 0).unwrap().server, "fresh");
}

/// The reason that podnet has a watch loop of its own. Once this fails, kube's can take its place.
#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn podnets_watch_sees_a_write_after_a_restore_and_kubes_watcher_does_not() {
    let cluster = Cluster::builder("watcher").nodes(0).pod_cidr(None).controllers("serviceaccount").start();
    let create = |name: &str| cluster.kubectl(&["create", "configmap", "-n", "kube-system", name]);
    cluster.back_up_etcd();
    (0..30).for_each(|n| drop(create(&format!("lost-{n}"))));

    let (runtime, api) =
        (Runtime::new().unwrap(), Api::<ConfigMap>::namespaced(cluster.client().unwrap(), "kube-system"));
    let (ours, theirs) = (Arc::new(Cache::default()), Arc::new(Mutex::new(Vec::new())));
    runtime.spawn(ours.clone().follow(api.clone(), ListParams::default()));
    let (mut events, names) = (watcher(api, Default::default()).applied_objects().boxed(), theirs.clone());
    runtime.spawn(async move {
        while let Some(event) = events.next().await {
            match event {
                Ok(map) => names.lock().unwrap().push(map.name_any()),
                Err(_) => tokio::time::sleep(secs(1)).await,
            }
        }
    });
    let we_see = |name: &str| ours.lock().maps.get(&format!("kube-system/{name}")).is_some();
    let they_see = |name: &str| theirs.lock().unwrap().iter().any(|seen| seen == name);
    wait_until("both to list", secs(30), || we_see("lost-29") && they_see("lost-29"));

    cluster.restore_etcd();
    wait_for("the API server", secs(60), || cluster.try_get("/api/v1/namespaces/kube-system"));
    create("after");
    wait_until("podnet's watch to catch up", secs(30), || we_see("after") && !we_see("lost-29"));
    holds_for("kube's watcher to stay silent", secs(20), || !they_see("after"));
}
