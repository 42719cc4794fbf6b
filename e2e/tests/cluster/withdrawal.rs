//! What podnet does to a pod before it goes: withdrawing it from its Services, or asking its operator to let it go.

use podnet_e2e::*;
use serde_json::{Value, json};

use crate::common::*;

fn deploy_with_service(cluster: &Cluster, workload: &Value) -> Vec<Pod> {
    let app = &workload["metadata"]["name"];
    let spec = json!({"selector": {"app": app}, "ports": [{"port": TRAFFIC_PORT}]});
    cluster.apply(&json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": app}, "spec": spec}).to_string());
    deploy(cluster, workload, 2)
}

/// A Deployment whose only `preStop` hook is on a container that the Service does not call.
fn with_hook_elsewhere(app: &str) -> Value {
    let mut workload = servers("Deployment", "default", app, 2);
    let containers = workload["spec"]["template"]["spec"]["containers"].as_array_mut().unwrap();
    containers[0]["ports"] = json!([{"containerPort": TRAFFIC_PORT}]);
    containers.push(json!({
        "name": "shipper", "image": TRAFFIC_IMAGE, "imagePullPolicy": "Never", "args": ["serve", "8081"],
        "lifecycle": {"preStop": {"sleep": {"seconds": 1}}},
    }));
    workload
}

/// Pins a pod with a budget that has an owner, as an operator's has.
fn pin(cluster: &Cluster, pod: &Pod) {
    cluster.kubectl(&["label", "pod", &pod.name, "role=pinned"]);
    let uid = cluster.kubectl(&["create", "configmap", "pin", "-o", "jsonpath={.metadata.uid}"]);
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "pin", "uid": uid});
    let budget = json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "pin", "ownerReferences": [owner]},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"role": "pinned"}}},
    });
    cluster.apply(&budget.to_string());
}

/// Like KubeVirt, lets the pod go only once an eviction of it has been refused.
fn unpin_on_request(cluster: &Cluster, mark: AuditMark, pod: &Pod) {
    let cordon = || cluster.kubectl(&["get", "node", &pod.node, "-o", "jsonpath={.spec.unschedulable}"]);
    wait_until("the pinned pod's node to be cordoned", secs(180), || cordon() == "true");
    wait_until("a refused eviction of the pinned pod", secs(30), || {
        let writes = podnet_writes(cluster, mark);
        writes.iter().any(|it| it.name == pod.name && it.resource == "pods/eviction" && it.code == 429 && !it.dry_run)
    });
    cluster.kubectl(&["label", "pod", &pod.name, "role-"]);
}

/// Whether podnet wrote a pod's status before it evicted it.
#[track_caller]
fn was_withdrawn(writes: &[AuditWrite], pod: &Pod) -> bool {
    let first = |resource: &str| {
        writes.iter().position(|it| it.name == pod.name && it.resource == resource && it.code < 300 && !it.dry_run)
    };
    let eviction = first("pods/eviction").expect("each pod is evicted");
    first("pods/status").is_some_and(|withdrawal| withdrawal < eviction)
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn backends_are_withdrawn_unless_alone_behind_a_local_policy_and_a_pinned_pod_is_asked_for() {
    let cluster = installed("withdrawal", 2);
    let visitor = Stock::deploy_edge(&cluster);
    let edge = cluster.pods("default", "app=edge");
    let workloads = [servers("StatefulSet", "default", "cache", 2), daemons("proxy"), with_hook_elsewhere("shop")];
    let backends = workloads.map(|workload| deploy_with_service(&cluster, &workload)).concat();
    let pinned = deploy(&cluster, &servers("StatefulSet", "default", "machine", 2), 2).remove(0);
    pin(&cluster, &pinned);
    let (mark, start) = (cluster.audit_mark(), Mark::now());

    propose(&cluster, NEW);
    finding(&cluster, "DisruptionBudget");
    cluster.approve(&["DisruptionBudget:PodDisruptionBudget/default/pin"]);
    unpin_on_request(&cluster, mark, &pinned);
    completed(&cluster);
    assert_all_in(&cluster.wait_pods("default", "app", 10), &[NEW]);

    let (writes, calls) = (podnet_writes(&cluster, mark), visitor.tally_since(start));
    println!("behind the Local policy: {calls}");
    let withdrawn = Vec::from_iter(edge.iter().filter(|pod| was_withdrawn(&writes, pod)).map(|pod| &pod.name));
    assert!(withdrawn.is_empty(), "{withdrawn:?} were withdrawn, which left their nodes no endpoint: {calls}");
    let sudden = Vec::from_iter(backends.iter().filter(|pod| !was_withdrawn(&writes, pod)).map(|pod| &pod.name));
    assert!(sudden.is_empty(), "{sudden:?} were evicted while their Services sent to them");
}
