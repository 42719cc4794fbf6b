//! What stands at rest about kubeadm's and kube-proxy's ranges.

use podnet::model::Action;
use podnet_crds::Phase;
use podnet_crds::Severity::{Note, Risk};
use serde_json::{Value, json};

use crate::common::*;

const ADD: &str = r#"add {name: allocate-node-cidrs, value: "false"} to controllerManager.extraArgs"#;

/// A Ready network in `OLD`, whose Node has this `podCIDR`.
fn built(pod_cidr: &str, config: &str) -> World {
    let mut world = World::ready(1);
    world.put("Node/n1", json!({"spec": {"podCIDRs": [pod_cidr]}}));
    world.put("ConfigMap/kube-system/kubeadm-config", json!({"data": {"ClusterConfiguration": config}}));
    world
}

#[test]
fn a_stale_pod_subnet_stands_with_the_edit_that_is_safe() {
    let (stale, set) = ("networking:\n  podSubnet: 10.9.0.0/16\n", "and set networking.podSubnet to 10.244.0.0/16");
    let mut world = built("10.9.1.0/24", stale);
    assert!(world.raises("NamesOldRange", Note, &format!("{set} and {ADD}")).status().is("Ready"));
    built("10.244.1.0/24", stale).raises("NamesOldRange", Risk, "crash the controller manager");
    built("10.9.1.0/24", &format!("apiVersion: kubeadm.k8s.io/v1beta3\n{stale}")).raises(
        "NamesOldRange",
        Note,
        r#"add allocate-node-cidrs: "false""#,
    );
    for typed in [
        "networking: {podSubnet: '10.9.0.0/16'}",
        "# ours\r\nnetworking:\r\n    podSubnet: \"10.9.0.0/16 \"  # old\r\n",
        "\u{feff}---\nnetworking:\n  podSubnet: 10.9.0.0/16, fd00::/56",
    ] {
        built("10.9.1.0/24", typed).raises("NamesOldRange", Note, set);
    }
}

#[test]
fn half_of_the_edit_is_a_risk_and_all_of_it_ends_the_finding() {
    let current = "networking: {podSubnet: 10.244.0.0/16}\n";
    built("10.9.1.0/24", current).spares("NamesOldRange").raises("ControllerManagerRange", Risk, ADD);
    for args in ["[{name: allocate-node-cidrs, value: 'false'}]", "{allocate-node-cidrs: false}"] {
        let config = format!("{current}controllerManager: {{extraArgs: {args}}}");
        built("10.9.1.0/24", &config).spares("NamesOldRange").spares("ControllerManagerRange");
    }
    for config in [current, "networking: {}", "", "[not: yaml"] {
        assert_eq!(built("10.244.1.0/24", config).status().findings, [], "{config}");
    }
}

#[test]
fn kube_proxy_with_a_range_that_misses_the_pods_stands_at_rest() {
    let with = |config: &str| {
        let mut world = built("10.9.1.0/24", "");
        world.put("ConfigMap/kube-system/kube-proxy", json!({"data": {"config.conf": config}}));
        world
    };
    with("clusterCIDR: 10.9.0.0/16").raises("KubeProxyRange", Risk, "set it to 10.244.0.0/16");
    with("detectLocalMode: NodeCIDR").raises("KubeProxyRange", Risk, "that n1 does not use");
    for config in ["clusterCIDR: 10.244.0.0/16", "clusterCIDR: 10.0.0.0/8", "clusterCIDR: ''"] {
        with(config).spares("KubeProxyRange");
    }
}

/// What a migration in this phase writes into kubeadm's record.
fn edit(phase: Phase, mode: &str, config: &str) -> Option<String> {
    let mut world = World::moving(1);
    world
        .put("Node/n1", json!({"spec": {"podCIDRs": ["10.244.1.0/24"]}}))
        .spec(json!({"migration": {"kubeProxy": mode}}));
    world.put("ConfigMap/kube-system/kubeadm-config", json!({"data": {"ClusterConfiguration": config}}));
    world.migration().phase = phase;
    let text = |action| if let Action::WriteKubeadmConfig { text, .. } = action { Some(text) } else { None };
    world.decide().actions.into_iter().find_map(text)
}

#[test]
fn a_managed_migration_makes_the_whole_edit_once_there_is_no_way_back() {
    let rest = "networking: {podSubnet: 10.244.0.0/16, dnsDomain: cluster.local}\n";
    let (flag, other) = (json!({"name": "allocate-node-cidrs", "value": "false"}), json!({"name": "v", "value": "2"}));
    for (given, args) in [
        ("controllerManager: {}", json!([flag])),
        ("", json!([flag])),
        (
            "controllerManager: {extraArgs: [{name: allocate-node-cidrs, value: 'true'}, {name: v, value: '2'}]}",
            json!([other, flag]),
        ),
        ("apiVersion: kubeadm.k8s.io/v1beta3", json!({"allocate-node-cidrs": "false"})),
    ] {
        let text = edit(Phase::Retiring, "Managed", &format!("{rest}{given}")).unwrap();
        let config: Value = serde_saphyr::from_str(&text).unwrap();
        assert_eq!(config["networking"], json!({"podSubnet": NEW, "dnsDomain": "cluster.local"}));
        assert_eq!(config["controllerManager"]["extraArgs"], args);
        assert_eq!(edit(Phase::Retiring, "Managed", &text), None);
    }
    assert_eq!([edit(Phase::Verifying, "Managed", rest), edit(Phase::Retiring, "Unmanaged", rest)], [None, None]);
    for manager in ["7", "{extraArgs: {cluster-cidr: 10.244.0.0/16}}", "{extraArgs: [{name: node-cidr-mask-size}]}"] {
        assert_eq!(edit(Phase::Retiring, "Managed", &format!("{rest}controllerManager: {manager}")), None);
    }
}

/// kubeadm reads YAML 1.1, in which more plain words are no text than in 1.2.
#[test]
fn the_edit_keeps_text_as_text() {
    for value in ["on", "no", "y", "0755", "1e3", "1_000", "0x1F", "null", "~", "1.30", "2030-01-01"] {
        let config = format!("networking: {{podSubnet: {OLD}}}\nclusterName: '{value}'");
        let text = edit(Phase::Retiring, "Managed", &config).unwrap();
        assert!(text.contains(&format!("clusterName: \"{value}\"")), "{text}");
    }
}
