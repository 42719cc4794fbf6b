//! A node that a taint or a label takes out of the addon while it has pods.

use podnet_e2e::*;
use serde_json::{Value, json};

use crate::common::*;

/// Installs `spec` for some nodes only, and excludes node 2 under traffic in each way.
pub fn loses_no_call(cluster: &Cluster, mut spec: Value) {
    cluster.kubectl(&["label", "nodes", "--all", "pool=a"]);
    spec["addon"]["nodeSelector"] = json!({"pool": "a"});
    spec["addon"]["tolerations"] = json!([{"key": "gpu", "operator": "Exists"}]);
    let workload = running(cluster, &spec);
    let agent = agent_on(cluster, 2);
    for [verb, exclude, include] in
        [["taint", "autoscaler=leaving:NoSchedule", "autoscaler-"], ["label", "pool=b", "pool=a"]]
    {
        cluster.kubectl(&[verb, "--overwrite", "node", "node2", exclude]);
        cluster.wait_config("the exclusion", secs(60), |config| config["status"]["nodes"]["excluded"] == 1);
        holds_for("the calls to pass", secs(8), || workload.tally().lost == 0);
        assert_eq!(finding(cluster, "NodeExcluded")["object"], "Node/node2");
        wait_until("the node to have an agent", secs(60), || {
            cluster.pods("kube-system", AGENTS).iter().any(|pod| pod.node == agent.node && pod.ready)
        });
        cluster.kubectl(&[verb, "--overwrite", "node", "node2", include]);
        cluster.wait_config("the node to be back", secs(120), |config| config["status"]["nodes"]["ready"] == 2);
    }
    ready(cluster);
    workload.tally().assert_clean();
    workload.assert_none_restarted();
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn an_excluded_node_with_pods_keeps_its_network() {
    loses_no_call(&Cluster::builder("excluded").nodes(2).start(), spec(&[OLD]));
}
