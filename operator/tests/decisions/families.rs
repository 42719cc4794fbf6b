//! Adding and removing an IP family.

use podnet_crds::Severity::{Error, Note, Risk};
use podnet_crds::{AddonType, Network, Phase};
use serde_json::json;

use crate::common::*;

const V6: &str = "fd00:10:244::/56";

fn adding() -> World {
    let mut world = World::ready(2);
    world.web(2).linked(1500).spec(json!({"podNetwork": {"cidrs": [OLD, V6]}}));
    world
}

fn removing() -> World {
    let mut world = adding();
    world.state.as_mut().unwrap().applied = Network::from_spec(&world.typed_spec()).unwrap();
    for n in 1..=2 {
        world.subnets(n, &[(&format!("10.244.{n}.0/24"), "Active"), (&format!("fd00:10:244:{n}::/64"), "Active")]);
    }
    world.range(OLD);
    world
}

#[test]
fn a_new_family_is_staged_on_every_node_and_served_only_from_moving_on() {
    let mut world = adding();
    assert_eq!(world.status().migration.unwrap().pods_total, 2);
    world.spec(json!({"migration": {"approval": {"acceptedRisks": ["NoAddress"]}}}));
    assert_eq!(world.approve().given()[0], "n1 10.244.1.0/24=Active,fd00:10:244::/64=Staged");
    world.subnets(1, &[("10.244.1.0/24", "Active"), ("fd00:10:244::/64", "Staged")]);
    world.subnets(2, &[("10.244.2.0/24", "Active"), ("fd00:10:244:1::/64", "Staged")]);
    assert_eq!(world.given(), [""; 0]);
    world.migration().phase = Phase::Moving;
    assert_eq!(world.given()[0], "n1 10.244.1.0/24=Active,fd00:10:244::/64=Active");
    let both = json!({"status": {"podIPs": [{"ip": "10.244.1.10"}, {"ip": "fd00:10:244::5"}]}});
    assert_eq!(world.put("Pod/default/web-1", both).status().migration.unwrap().pods_remaining, 1);
}

#[test]
fn the_plan_checks_the_nodes_the_kernel_the_mtu_and_the_service_ranges() {
    adding().raises("NoAddress", Risk, "n1, n2 has no IPv6 address").raises("NoServiceRange", Note, "IPv6");
    adding().put("ServiceCIDR/kubernetes", json!({"spec": {"cidrs": ["fd00:96::/112"]}})).spares("NoServiceRange");
    let no_ipv6 = json!({"status": {"uplink": {"ipv6": false}}});
    adding().spares("IPv6Disabled").put("NodeNetwork/n2", no_ipv6).raises("IPv6Disabled", Error, "kernel of n2");
    adding().spares("InvalidMTU").linked(1320).raises("InvalidMTU", Error, "at least 1280");
    let mut direct = adding();
    direct.state.as_mut().unwrap().settings.backend = podnet_crds::Backend::HostGateway;
    direct.spec(json!({"addon": {"builtin": {"backend": "HostGateway"}}})).raises("NoAddress", Error, "HostGateway");
    let proxy = json!({"data": {"config.conf": format!("clusterCIDR: {OLD}\n")}});
    adding().put("ConfigMap/kube-system/kube-proxy", proxy).raises("KubeProxyRange", Note, &format!("{OLD},{V6}"));
}

#[test]
fn an_ip_block_for_one_family_is_a_risk() {
    let with = |mut world: World, blocks: serde_json::Value| {
        let to = serde_json::Value::from_iter(blocks.as_array().unwrap().iter().map(|it| json!({"ipBlock": it})));
        world.put("NetworkPolicy/default/out", json!({"spec": {"podSelector": {}, "egress": [{"to": to}]}}));
        world
    };
    with(adding(), json!([{"cidr": "0.0.0.0/0"}])).raises("NetworkPolicyRange", Risk, "no ipBlock for IPv6");
    with(adding(), json!([{"cidr": "0.0.0.0/0"}, {"cidr": "::/0"}])).spares("NetworkPolicyRange");
    let outside_only = json!([{"cidr": "0.0.0.0/0", "except": [OLD]}, {"cidr": "::/0"}]);
    with(adding(), outside_only).raises("NetworkPolicyRange", Risk, "will open");
    with(removing(), json!([{"cidr": "2001:db8::/32"}])).raises("NetworkPolicyRange", Risk, "no ipBlock for IPv4");
    with(removing(), json!([{"cidr": "192.0.2.0/24"}])).spares("NetworkPolicyRange");
}

#[test]
fn a_service_in_the_family_blocks_its_removal_also_once_pods_move() {
    let headless = json!({"spec": {"clusterIP": "None", "ipFamilies": ["IPv4", "IPv6"]}});
    let mut world = removing();
    world.put("Service/default/db", headless).spares("FamilyInUse").approve().migration().phase = Phase::Moving;
    assert_eq!(world.given()[0], "n1 10.244.1.0/24=Active,fd00:10:244:1::/64=Draining");
    for mut world in [removing(), world] {
        let spec = json!({"spec": {"selector": {"app": "web"}, "clusterIP": "None", "ipFamilies": ["IPv4", "IPv6"]}});
        assert_eq!(
            world.put("Service/default/db", spec).raises("FamilyInUse", Error, "SingleStack").reason(),
            "FamilyInUse"
        );
    }
}

#[test]
fn the_other_addons_refuse_with_the_way_round() {
    use podnet::plan::Change;
    for (from, to, way) in [
        (AddonType::Flannel, AddonType::Flannel, "move to Builtin first"),
        (AddonType::Calico, AddonType::Calico, "podnet uninstall"),
        (AddonType::Weave, AddonType::Builtin, "change families after it"),
    ] {
        let world = adding();
        let (snapshot, spec) = (world.snapshot(), world.typed_spec());
        let to = Network { addon: to, ..Network::from_spec(&spec).unwrap() };
        let change = Change::new(Network { addon: from, ..network(OLD) }, to, &spec);
        let findings =
            podnet::addons::propose(&podnet::model::Cluster::new(&snapshot, world.now), &spec, change).findings;
        assert!(findings.iter().any(|it| it.severity == Error && it.message.contains(way)), "{findings:#?}");
    }
}
