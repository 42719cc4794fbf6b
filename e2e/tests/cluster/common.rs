//! Steps that several tests share.

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use ipnet::IpNet;
use podnet_e2e::*;
use serde_json::{Value, json};

pub use crate::argo::argo_health;

pub const OLD: &str = "10.244.0.0/16";
pub const NEW: &str = "100.96.0.0/11";
/// The label that takes a node out of load balancers.
pub const UNBALANCED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
pub const ADDED: &str = "100.96.0.0/24";
pub const V6: &str = "fd00:10:244::/56";
pub const AGENTS: &str = "app.kubernetes.io/name=podnet-agent";
pub const OPERATORS: &str = "app.kubernetes.io/name=podnet-operator";

pub fn spec(cidrs: &[&str]) -> Value {
    json!({"podNetwork": {"cidrs": cidrs}})
}

pub fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

pub fn config_manifest(spec: &Value) -> String {
    json!({"apiVersion": "podnet.dev/v1alpha1", "kind": "NetworkConfig", "metadata": {"name": "cluster"}, "spec": spec})
        .to_string()
}

pub fn ready(cluster: &Cluster) {
    cluster.wait_condition("Ready", "True", secs(180));
}

/// Installs podnet, waits for Ready, and starts the traffic.
pub fn running<'a>(cluster: &'a Cluster, spec: &Value) -> Workload<'a> {
    cluster.install(spec, &[]);
    ready(cluster);
    Workload::deploy(cluster)
}

/// Takes an install of an earlier release to the working tree's, with the values that it had.
pub fn upgrade_release(cluster: &Cluster) {
    cluster.load_podnet_image("dev");
    cluster.helm(&["upgrade", "podnet", "charts/podnet", "-n", "kube-system", "--reuse-values", "--set=image.tag=dev"]);
}

/// Waits for a condition that is True for this reason, and returns its message.
#[track_caller]
pub fn wait_reason(cluster: &Cluster, kind: &str, status: &str, reason: &str) -> String {
    let find = |config: &Value| {
        let conditions = config["status"]["conditions"].as_array()?;
        let found = conditions.iter().find(|c| c["type"] == kind && c["status"] == status && c["reason"] == reason)?;
        Some(found["message"].as_str()?.to_owned())
    };
    find(&cluster.wait_config(&format!("{kind}={status} for {reason}"), secs(120), |config| find(config).is_some()))
        .unwrap()
}

#[track_caller]
pub fn stalled(cluster: &Cluster, reason: &str) -> String {
    wait_reason(cluster, "Stalled", "True", reason)
}

/// A deliberate wait: Ready, Reconciling and Stalled are all False.
#[track_caller]
pub fn waiting(cluster: &Cluster, reason: &str) -> String {
    let message = wait_reason(cluster, "Ready", "False", reason);
    assert_eq!(cluster.condition("Stalled").status, "False");
    message
}

/// Waits until the migration is blocked for this reason, and returns the blocker.
#[track_caller]
pub fn blocker(cluster: &Cluster, reason: &str) -> Value {
    let find = |config: &Value| {
        config["status"]["migration"]["blockers"].as_array()?.iter().find(|b| b["reason"] == reason).cloned()
    };
    find(&cluster.wait_config(&format!("the blocker {reason}"), secs(120), |config| find(config).is_some())).unwrap()
}

/// Waits for a finding with this code, and returns it.
#[track_caller]
pub fn finding(cluster: &Cluster, code: &str) -> Value {
    let find = |config: &Value| config["status"]["findings"].as_array()?.iter().find(|it| it["code"] == code).cloned();
    find(&cluster.wait_config(&format!("the finding {code}"), secs(60), |config| find(config).is_some())).unwrap()
}

/// Also prints the counts.
#[track_caller]
pub fn assert_no_call_lost(workload: &Workload) {
    let tally = workload.tally();
    println!("{tally}");
    tally.assert_clean();
}

#[track_caller]
pub fn assert_host_is_clean(cluster: &Cluster, node: u32) {
    let left = "find /etc/cni/net.d /opt/cni/bin /var/lib/podnet /run/podnet -mindepth 1
                (ip link; nft list ruleset; ip rule; ip -6 rule) | grep -E 'podnet|lookup 7072' || true";
    assert_eq!(cluster.on_node(node, left), "");
}

#[track_caller]
pub fn assert_mentions(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is missing from: {text}");
    }
}

/// Sets the range, approves the plan, and waits for the end.
#[track_caller]
pub fn migrate(cluster: &Cluster, change: &Value) {
    cluster.patch_spec(change);
    cluster.approve(&[]);
    completed(cluster);
}

#[track_caller]
pub fn completed(cluster: &Cluster) -> Value {
    let config = cluster.wait_phase("Completed", secs(240));
    ready(cluster);
    config["status"].clone()
}

#[track_caller]
pub fn assert_all_in(pods: &[Pod], ranges: &[&str]) {
    assert!(!pods.is_empty(), "no pod was found");
    let ranges: Vec<IpNet> = ranges.iter().map(|range| range.parse().unwrap()).collect();
    for pod in pods {
        assert!(ranges.iter().all(|range| pod.ips.iter().any(|ip| range.contains(ip))), "{pod:?} is not in {ranges:?}");
    }
}

#[track_caller]
pub fn assert_no_trace(cluster: &Cluster, range: &str) {
    wait_for(&format!("{range} to leave the nodes"), secs(20), || {
        let traces = cluster.traces_of(range);
        anyhow::ensure!(traces.is_empty(), "{traces:#?}");
        Ok(())
    });
}

pub fn agent_on(cluster: &Cluster, node: u32) -> Pod {
    cluster.pods("kube-system", AGENTS).into_iter().find(|pod| pod.node == format!("node{node}")).unwrap()
}

pub fn signal_agent(cluster: &Cluster, node: u32, signal: Signal) {
    cluster.signal_pod("kube-system", &agent_on(cluster, node).name, signal);
}

pub fn set_budget(cluster: &Cluster, max_unavailable: u32) {
    let patch = json!({"spec": {"maxUnavailable": max_unavailable}}).to_string();
    cluster.kubectl(&["patch", "pdb", "server", "--type=merge", "-p", &patch]);
}

pub fn proxy_config(cluster: &Cluster) -> String {
    cluster.kubectl(&["get", "cm", "-n", "kube-system", "kube-proxy", "-o", "jsonpath={.data.config\\.conf}"])
}

pub fn set_proxy_config(cluster: &Cluster, text: &str) {
    let patch = json!({"data": {"config.conf": text}}).to_string();
    cluster.kubectl(&["patch", "cm", "-n", "kube-system", "kube-proxy", "-p", &patch]);
}

/// The writes of podnet's operator and agents, without the Lease's.
pub fn podnet_writes(cluster: &Cluster, mark: AuditMark) -> Vec<AuditWrite> {
    let writes = cluster.writes_since(mark).into_iter();
    writes.filter(|write| write.user.contains(":podnet-") && write.resource != "leases").collect()
}

/// An operator outside the cluster. With one identity throughout, it need not wait out the Lease after a kill.
pub fn outside_operator(cluster: &Cluster) -> Background {
    Background::start(cluster.podnet_command(&["operator"]).env("PODNET_IDENTITY", "outside"))
}

/// A file in the directory of the addons' images and manifests.
pub fn given(file: &str) -> std::path::PathBuf {
    std::path::Path::new(&std::env::var("PODNET_ADDONS").expect("PODNET_ADDONS names the addons' directory")).join(file)
}

/// The node whose turn it is, and its step.
pub fn turn(cluster: &Cluster) -> Value {
    let state = cluster.try_get("/api/v1/namespaces/kube-system/configmaps/podnet-state").unwrap();
    serde_json::from_str::<Value>(state["data"]["content"].as_str().unwrap()).unwrap()["migration"]["drain"]["turn"]
        .clone()
}

pub fn assert_no_podnet_taint_or_transit(cluster: &Cluster) {
    wait_until("podnet's taints to go", secs(10), || {
        !cluster.kubectl(&["get", "nodes", "-o", "jsonpath={..taints}"]).contains("podnet")
    });
    wait_until("each node to be back in load balancers", secs(10), || {
        cluster.kubectl(&["get", "nodes", "-l", UNBALANCED, "-o", "name"]).is_empty()
    });
    for node in cluster.running_nodes() {
        assert_eq!(cluster.on_node(node, "(ip link; nft list tables) | grep -E 'podnet-(transit|weave)' || true"), "");
    }
}

/// Runs `podnet check`, and returns its report.
#[track_caller]
pub fn assert_check_passes(cluster: &Cluster) -> Value {
    let report: Value = serde_json::from_str(&cluster.podnet(&["check", "-o", "json"]).into_result().unwrap()).unwrap();
    assert!(report["passed"] == true && report["checks"][2]["passed"].as_u64() > Some(0), "{report}");
    report
}

/// A pod template that serves test traffic, and waits for its callers to leave.
pub fn server_template(app: &str) -> Value {
    let container = json!({
        "name": "server",
        "image": TRAFFIC_IMAGE,
        "imagePullPolicy": "Never",
        "args": ["serve", "8080"],
        "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1},
    });
    json!({"metadata": {"labels": {"app": app}}, "spec": {"automountServiceAccountToken": false, "containers": [container]}})
}

/// A Deployment or StatefulSet of such pods.
pub fn servers(kind: &str, namespace: &str, app: &str, replicas: u32) -> Value {
    let spec =
        json!({"replicas": replicas, "selector": {"matchLabels": {"app": app}}, "template": server_template(app)});
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": app, "namespace": namespace}, "spec": spec})
}

pub fn backend(name: &str) -> Value {
    json!({"addon": {"builtin": {"backend": name}}})
}

pub fn mtu(bytes: Option<u32>) -> Value {
    json!({"addon": {"mtu": bytes}})
}

/// A cluster with podnet on the old range and default settings, whose nodes take pods of the traffic image.
pub fn installed(label: &str, nodes: u32) -> Cluster {
    let cluster = Cluster::builder(label).nodes(nodes).start();
    cluster.install(&spec(&[OLD]), &[]);
    cluster.load_traffic_image();
    ready(&cluster);
    cluster.wait_schedulable();
    cluster
}

/// Asks for a range, without the approval of any earlier migration.
pub fn propose(cluster: &Cluster, range: &str) {
    cluster.patch_spec(&with(spec(&[range]), json!({"migration": {"approval": null}})));
}

/// Replaces the accepted Risks of the approval.
pub fn accept(cluster: &Cluster, risks: &[&str]) {
    cluster.patch_spec(&json!({"migration": {"approval": {"acceptedRisks": risks}}}));
}

/// Whether the migration has stalled for this reason.
pub fn is_stalled(cluster: &Cluster, reason: &str) -> bool {
    let stalled = cluster.condition("Stalled");
    stalled.status == "True" && stalled.reason == reason
}

/// Waits until an approved migration has stopped at a Risk or has begun, and tells whether it stopped.
#[track_caller]
pub fn stops_at_a_risk(cluster: &Cluster) -> bool {
    let has_begun = || !["Preflight", "AwaitingApproval"].contains(&cluster.phase().as_str());
    wait_until("the approval to be judged", secs(120), || is_stalled(cluster, "RiskNotAccepted") || has_begun());
    !has_begun()
}

/// The findings in the status that are Risks with this code.
pub fn risks(cluster: &Cluster, code: &str) -> Vec<Value> {
    let findings = cluster.config()["status"]["findings"].as_array().cloned().unwrap_or_default();
    findings.into_iter().filter(|it| it["code"] == code && it["severity"] == "Risk").collect()
}

/// A DaemonSet of the pods of [`server_template`].
pub fn daemons(app: &str) -> Value {
    let mut daemons = servers("DaemonSet", "default", app, 0);
    daemons["spec"].as_object_mut().unwrap().remove("replicas");
    daemons
}

/// Applies a workload of `default` that has its name as the label `app`, and waits for that many ready pods.
#[track_caller]
pub fn deploy(cluster: &Cluster, workload: &Value, pods: usize) -> Vec<Pod> {
    cluster.apply(&workload.to_string());
    cluster.wait_pods("default", &format!("app={}", workload["metadata"]["name"].as_str().unwrap()), pods)
}

/// Leaves the restart of these pods of `default` to their owner, which keeps a migration in Moving.
pub fn hold_pods(cluster: &Cluster, selector: &str) {
    cluster.kubectl(&["annotate", "pods", "-l", selector, "podnet.dev/restart=manual"]);
}

pub fn release_pods(cluster: &Cluster, selector: &str) {
    cluster.kubectl(&["annotate", "pods", "-l", selector, "podnet.dev/restart-"]);
}

/// The pods that podnet has written this subresource of, such as `pods/eviction`, with success. Oldest first.
pub fn pods_written(cluster: &Cluster, mark: AuditMark, resource: &str) -> Vec<String> {
    let writes = podnet_writes(cluster, mark).into_iter();
    writes.filter(|it| it.resource == resource && it.code < 300 && !it.dry_run).map(|it| it.name).collect()
}

/// A pod template that works until [`finish_work`], and fails on SIGTERM.
pub fn work_template(app: &str) -> Value {
    let script = "trap 'exit 143' TERM; until [ -e /tmp/finish ]; do sleep 1; done";
    let container =
        json!({"name": "work", "image": TRAFFIC_IMAGE, "imagePullPolicy": "Never", "command": ["sh", "-c", script]});
    let spec = json!({"restartPolicy": "Never", "automountServiceAccountToken": false, "containers": [container]});
    json!({"metadata": {"labels": {"app": app}}, "spec": spec})
}

/// A Job of one such pod, which gets no second try.
pub fn job(app: &str) -> Value {
    let spec = json!({"backoffLimit": 0, "template": work_template(app)});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": app}, "spec": spec})
}

#[track_caller]
pub fn finish_work(cluster: &Cluster, pod: &Pod) {
    // The container may end before `kubectl exec` has, so its exit code says nothing.
    let _ = cluster.try_in_pod("default", &pod.name, &["touch", "/tmp/finish"]);
    cluster.kubectl(&["wait", "pod", &pod.name, "--for=jsonpath={.status.phase}=Succeeded", "--timeout=60s"]);
}

/// Waits for a Job's condition `Complete` or `Failed`.
#[track_caller]
pub fn wait_job(cluster: &Cluster, name: &str, condition: &str) {
    cluster.kubectl(&["wait", "job", name, &format!("--for=condition={condition}"), "--timeout=60s"]);
}

/// Defines the kind `Workflow` of `example.com`. The role `view` does not read it.
pub fn define_workflows(cluster: &Cluster) {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "workflows.example.com"},
        "spec": {
            "group": "example.com",
            "scope": "Namespaced",
            "names": {"kind": "Workflow", "plural": "workflows"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    });
    cluster.apply(&definition.to_string());
    wait_for("Workflows to be served", secs(60), || cluster.try_kubectl(&["get", "workflows.example.com"]));
}

/// Adds that kind to the role `view`.
pub fn let_view_read_workflows(cluster: &Cluster) {
    let role = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "metadata": {"name": "view-workflows", "labels": {"rbac.authorization.k8s.io/aggregate-to-view": "true"}},
        "rules": [{"apiGroups": ["example.com"], "resources": ["workflows"], "verbs": ["get", "list", "watch"]}],
    });
    cluster.apply(&role.to_string());
}

/// A control plane with podnet's CRDs, for one test at a time, which leaves it as it was. It ends with this process.
pub fn shared_control_plane() -> MutexGuard<'static, Cluster> {
    static CLUSTER: LazyLock<Mutex<Cluster>> = LazyLock::new(|| {
        let cluster = Cluster::builder("shared").nodes(0).start();
        cluster.apply(&cluster.podnet(&["crds"]).stdout);
        cluster.wait_crds();
        Mutex::new(cluster)
    });
    take_turn(0);
    CLUSTER.lock().unwrap_or_else(PoisonError::into_inner)
}
