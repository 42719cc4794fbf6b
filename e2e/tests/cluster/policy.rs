//! A NetworkPolicy that has to hold throughout a migration.

use podnet_e2e::*;
use serde_json::{Value, json};

pub const ENGINES: &str = "app.kubernetes.io/name=podnet-policy";

/// The part of a spec that turns Builtin's engine on or off.
pub fn enforcing(is_on: bool) -> Value {
    json!({"addon": {"type": "Builtin", "builtin": {"networkPolicy": is_on}}})
}

/// A pod on each node that runs a shell command with the traffic program. Without a request, a busy node would starve it.
fn daemon_set(cluster: &Cluster, name: &str, command: &str, probe: Value) {
    // At the usual pace, the calls alone would fill an emulated node.
    let (interval, grace) = if cluster.is_emulated() { ("200", 30) } else { ("50", 4) };
    let container = json!({
        "env": [{"name": "TRAFFIC_INTERVAL_MS", "value": interval}],
        "name": name, "image": TRAFFIC_IMAGE, "imagePullPolicy": "Never", "command": ["sh", "-c", command],
        "readinessProbe": probe, "volumeMounts": [{"name": "log", "mountPath": "/log"}],
        "resources": {"requests": {"cpu": "50m"}},
    });
    let pod = json!({
        "terminationGracePeriodSeconds": grace, "tolerations": [{"operator": "Exists"}], "containers": [container],
        "volumes": [{"name": "log", "hostPath": {"path": "/var/log/traffic"}}],
    });
    let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": {"metadata": {"labels": {"app": name}}, "spec": pod}});
    cluster.apply(
        &json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": name}, "spec": spec}).to_string(),
    );
    cluster.wait_pods("default", &format!("app={name}"), cluster.running_nodes().len());
}

/// The command that calls the guarded servers' Service.
fn load(cluster: &Cluster, log: &str) -> String {
    let service = cluster.kubectl(&["get", "service", "guarded", "-o", "jsonpath={.spec.clusterIP}:8080"]);
    format!("exec traffic load /log/{log} {} {service}", std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() + 1800)
}

/// A server on each node that only the workload's callers may reach, and on each node a caller that may not.
pub fn deploy(cluster: &Cluster) {
    let callers = json!({"matchExpressions": [{"key": "app", "operator": "In", "values": ["caller", "allowed"]}]});
    let rule =
        json!({"podSelector": {"matchLabels": {"app": "guarded"}}, "ingress": [{"from": [{"podSelector": callers}]}]});
    cluster.apply(&json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "guarded"}, "spec": rule}).to_string());
    daemon_set(cluster, "guarded", "exec traffic serve 8080", json!({"tcpSocket": {"port": 8080}, "periodSeconds": 1}));
    cluster.kubectl(&["create", "service", "clusterip", "guarded", "--tcp=8080"]);
    daemon_set(cluster, "denied", &load(cluster, "denied"), Value::Null);
}

/// On each node, a caller that the policy allows. Every engine learns of a pod's address from the API server, so the
/// caller gives kubelet the time to report that. The denied caller does not wait.
pub fn deploy_allowed(cluster: &Cluster) {
    let seconds = if cluster.is_emulated() { 12 } else { 3 };
    daemon_set(cluster, "allowed", &format!("sleep {seconds}; {}", load(cluster, "allowed")), Value::Null);
}

pub fn assert_never_failed(cluster: &Cluster) {
    let log = String::from_iter(
        cluster.running_nodes().into_iter().map(|node| cluster.on_node(node, "cat /var/log/traffic/allowed") + "\n"),
    );
    let tally = Tally::whole(&log);
    println!("allowed by the policy: {tally}");
    tally.assert_clean();
}

/// From every node to every node: the allowed caller gets through with its own address, and the other does not.
pub fn assert_in_force(cluster: &Cluster) {
    let [guarded, allowed, denied] =
        ["guarded", "caller", "denied"].map(|app| cluster.wait_pods("default", &format!("app={app}"), 3));
    for (server, (allowed, denied)) in
        guarded.iter().flat_map(|server| allowed.iter().zip(&denied).map(move |pair| (server, pair)))
    {
        let target = (server.ips[0], TRAFFIC_PORT);
        assert_eq!(cluster.call_from_pod(&allowed.name, target, 64 * 1024).unwrap().source, allowed.ips[0]);
        assert!(cluster.call_from_pod(&denied.name, target, 0).is_err(), "{denied:?} reached {server:?}");
    }
}

pub fn assert_never_passed(cluster: &Cluster) {
    for node in cluster.running_nodes() {
        let calls = cluster.on_node(node, "cat /var/log/traffic/denied");
        let passed = Vec::from_iter(calls.lines().filter(|line| line.contains(" ok ")).take(8));
        println!("denied by the policy on node{node}: {} calls", calls.lines().count());
        assert!(
            calls.lines().count() > 100 && passed.is_empty(),
            "denied calls got through from node{node}: {passed:#?}"
        );
    }
}
