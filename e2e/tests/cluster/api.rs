//! What the API server refuses and explains, with no operator running.

use podnet_e2e::*;
use serde_json::{Value, json};

use crate::common::*;

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn bad_input_is_refused_with_the_cause_and_the_fix() {
    let cluster = shared_control_plane();
    let refusal = |manifest: &str| format!("{:#}", cluster.try_apply(manifest).expect_err(manifest));

    let cases: Vec<(Value, Vec<String>)> =
        serde_json::from_str(include_str!("../../../crds/tests/bad-ranges.json")).unwrap();
    for (pod_network, phrases) in cases {
        let phrases: Vec<&str> = phrases.iter().map(String::as_str).collect();
        assert_mentions(&refusal(&config_manifest(&json!({"podNetwork": pod_network}))), &phrases);
    }
    for (more, phrase) in [
        (json!({"reservedCIDRs": ["10.1.2.3/8"]}), "use 10.0.0.0/8"),
        (json!({"nonMasqueradeCIDRs": ["10.0.0.0/8 }; flush ruleset"]}), "stray spaces"),
        (json!({"rollout": {"maxUnavailable": 0}}), "at least 1"),
        (json!({"migration": {"maxConcurrentNodes": "150%"}}), "1% to 100%"),
        (json!({"addon": {"mtu": 100}}), "576"),
        (with(spec(&[OLD, NEW]), json!({"addon": {"type": "Flannel"}})), "which only Builtin takes"),
        (json!({"addon": {"type": "External"}}), "set addon.external.daemonSet"),
        (json!({"addon": {"type": "External", "mtu": 1400}}), "remove addon.mtu"),
        (json!({"addon": {"external": {"daemonSet": {"namespace": "a/b", "name": "c"}}}}), "daemonSet.namespace"),
    ] {
        assert_mentions(&refusal(&config_manifest(&with(spec(&[OLD]), more))), &[phrase]);
    }
    assert_mentions(
        &refusal(&config_manifest(&spec(&[OLD])).replace("\"cluster\"", "\"default\"")),
        &["set metadata.name to cluster"],
    );

    cluster.apply(&config_manifest(&spec(&[OLD, "FD00:0010::/48"])));
    let config = cluster.config();
    assert_eq!(config["status"], json!({"observedGeneration": -1}));
    assert_eq!(config["spec"]["migration"]["maxConcurrentNodes"], "10%");
    assert_eq!(config["spec"]["addon"]["type"], "Builtin");
    assert_eq!(argo_health(&cluster), "Progressing");
    let explained = wait_for("the schema to be published", secs(30), || {
        cluster.try_kubectl(&["explain", "networkconfig.spec.podNetwork"])
    });
    assert_mentions(&explained, &["several of an IP family"]);
    cluster.kubectl(&["delete", "networkconfig", "cluster"]);
}

#[test]
#[ignore = "needs root and the local cluster: run `make test`"]
fn the_operator_keeps_its_crds_current_and_never_downgrades_them() {
    let cluster = Cluster::builder("crds").nodes(0).start();
    let _operator = Background::start(&mut cluster.podnet_command(&["operator"]));
    let columns = |name: &str| {
        let crd = cluster.try_kubectl_json(&["get", "crd", &format!("{name}.podnet.dev")]).unwrap_or_default();
        crd["spec"]["versions"][0]["additionalPrinterColumns"].as_array().map_or(0, Vec::len)
    };
    wait_until("both CRDs to be created", secs(60), || columns("networkconfigs") > 0 && columns("nodenetworks") > 0);
    let replace = |name: &str, revision: &str| {
        let patch = json!([
            {"op": "add", "path": "/metadata/annotations/podnet.dev~1schema-revision", "value": revision},
            {"op": "remove", "path": "/spec/versions/0/additionalPrinterColumns"},
        ]);
        cluster.kubectl(&["patch", "crd", &format!("{name}.podnet.dev"), "--type=json", "-p", &patch.to_string()]);
    };
    replace("nodenetworks", "999");
    replace("networkconfigs", "0");
    wait_until("the older CRD to be upgraded", secs(30), || columns("networkconfigs") > 0);
    holds_for("the newer CRD to be left alone", secs(2), || columns("nodenetworks") == 0);
}
