//! Changes to Calico's pools against a real API server, with the chart's rights. No Calico runs.

use podnet_e2e::*;
use serde_json::{Value, json};

use crate::common::*;

pub const POOL: &str = "192.168.0.0/16";
const STORED: &str = "crd.projectcalico.org";

fn define(cluster: &Cluster, group: &str, version: &str, kind: &str, plural: &str) {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let versions = json!([{"name": version, "served": true, "storage": true, "schema": schema}]);
    let spec =
        json!({"group": group, "scope": "Cluster", "names": {"kind": kind, "plural": plural}, "versions": versions});
    put(cluster, "apiextensions.k8s.io/v1", "CustomResourceDefinition", &format!("{plural}.{group}"), spec);
}

fn put(cluster: &Cluster, api_version: &str, kind: &str, name: &str, spec: Value) {
    let object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}).to_string();
    wait_for(&format!("{kind} to be served"), secs(30), || cluster.try_apply(&object));
}

/// The specs of one of Calico's kinds, by name.
pub fn specs(cluster: &Cluster, resource: &str) -> Value {
    let list = cluster.kubectl_json(&["get", resource]);
    let entry = |it: &Value| (it["metadata"]["name"].as_str().unwrap().to_owned(), it["spec"].clone());
    list["items"].as_array().unwrap().iter().map(entry).collect()
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn pools_are_added_and_removed_directly_or_through_calicos_api() {
    let cluster = Cluster::builder("pools").nodes(0).pod_cidr(None).start();
    cluster.install(&with(spec(&[POOL]), json!({"addon": {"type": "Calico"}})), &["--set", "operator.replicas=0"]);
    let kubeconfig = cluster.kubeconfig_of("podnet-operator");
    let _operator = Background::start(&mut cluster.podnet_command(&["operator", "--kubeconfig", &kubeconfig]));
    stalled(&cluster, "AddonNotFound");

    for (kind, plural) in [("IPPool", "ippools"), ("IPAMBlock", "ipamblocks"), ("BlockAffinity", "blockaffinities")] {
        define(&cluster, STORED, "v1", kind, plural);
    }
    let store = |kind: &str, name: &str, spec: Value| put(&cluster, &format!("{STORED}/v1"), kind, name, spec);
    let first =
        json!({"cidr": POOL, "blockSize": 26, "ipipMode": "Always", "natOutgoing": true, "nodeSelector": "has(a)"});
    store("IPPool", "first", first.clone());
    store("IPPool", "other", json!({"cidr": "10.9.0.0/16"}));
    let labels = json!({"app": "calico"});
    let pod =
        json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "calico-node", "image": "none"}]}});
    put(&cluster, "apps/v1", "DaemonSet", "calico-node", json!({"selector": {"matchLabels": labels}, "template": pod}));
    waiting(&cluster, "WaitingForNodes");
    let pools = || specs(&cluster, "ippools.crd.projectcalico.org");
    let before = pools();

    cluster.patch_spec(&with(spec(&[NEW]), json!({"migration": {"pauseBefore": ["Moving"]}})));
    let plan = cluster.approve(&[]);
    cluster.wait_phase("Canary", secs(60));
    let selector = |test: &str| json!(format!("(has(a)) && podnet.dev/pool {test} '{plan}'"));
    assert_eq!(
        pools()["podnet-100-96-0-0-11"],
        with(first.clone(), json!({"cidr": NEW, "nodeSelector": selector("==")}))
    );
    assert_eq!(pools()["first"]["nodeSelector"], selector("!="));

    let block = |name: &str, cidr: &str, allocation: Value| {
        store(
            "IPAMBlock",
            name,
            json!({"cidr": cidr, "allocations": [allocation], "attributes": [{"handle_id": "h"}]}),
        );
        store("BlockAffinity", name, json!({"cidr": cidr}));
    };
    block("kept", "10.9.0.0/26", Value::Null);
    block("new", "100.96.0.0/26", json!(0));
    cluster.apply(
        r#"{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a", "labels": {"podnet.dev/pool": "m-0"}}}"#,
    );
    cluster.patch_spec(&spec(&[POOL]));
    assert_eq!(blocker(&cluster, "AddressInUse")["object"], "IPAMBlock/new");
    assert!(!cluster.kubectl(&["get", "node", "a", "--show-labels"]).contains("podnet.dev"));
    cluster.kubectl(&["delete", "node", "a"]);
    // One write: the operator deletes the block and its affinity at once, and a second could bring one back.
    cluster.kubectl(&["patch", "ipamblock", "new", "--type=merge", "-p", r#"{"spec": {"allocations": [null]}}"#]);
    cluster.wait_phase("Completed", secs(60));
    assert_eq!(pools(), before);
    assert_eq!(
        cluster.kubectl(&["get", "ipamblocks,blockaffinities", "-o", "jsonpath={..metadata.name}"]),
        "kept kept"
    );

    // Calico's own API is waited for while it is down, and used once it is up.
    let service = json!({"name": "absent", "namespace": "default"});
    let api = json!({"group": "projectcalico.org", "version": "v3", "groupPriorityMinimum": 9, "versionPriority": 9, "service": service});
    put(&cluster, "apiregistration.k8s.io/v1", "APIService", "v3.projectcalico.org", api);
    wait_until("the API to be registered", secs(30), || {
        cluster
            .try_kubectl(&["get", "--raw", "/apis/projectcalico.org/v3"])
            .is_err_and(|it| it.to_string().contains("Unavailable"))
    });
    cluster.patch_spec(&spec(&["10.8.0.0/16"]));
    cluster.approve(&[]);
    wait_until("the objection", secs(60), || {
        blocker(&cluster, "PoolPending")["message"].to_string().contains("cannot")
    });
    define(&cluster, "projectcalico.org", "v3", "IPPool", "ippools");
    let local = r#"{"spec": {"service": null}}"#;
    cluster.kubectl(&["patch", "apiservice", "v3.projectcalico.org", "--type=merge", "-p", local]);
    let get = ["get", "--raw", "/apis/projectcalico.org/v3/ippools/podnet-10-8-0-0-16"];
    assert_mentions(&wait_for("the pool", secs(60), || cluster.try_kubectl(&get)), &["10.8.0.0/16"]);
    assert_eq!(pools(), before);
}
