//! Several ranges of a family, and several subnets on a node.

use podnet::addons;
use podnet::fleet::{DesiredNetwork, subnets};
use podnet::model::{Action, Cluster, all_active, subnets_to_text};
use podnet_crds::{Network, Phase, Severity};
use serde_json::json;

use crate::common::*;

const SMALL: &str = "10.244.0.0/22";

impl World {
    /// Makes these the applied ranges, and the spec's.
    pub fn applied(&mut self, ranges: &[&str], mask: u8) -> &mut Self {
        self.spec(json!({"podNetwork": {"cidrs": ranges, "nodeMaskSizeIPv4": mask}}));
        self.state.as_mut().unwrap().applied = Network::from_spec(&self.typed_spec()).unwrap();
        self
    }

    /// Gives a node as many subnets as its NodeNetwork holds.
    fn filled(&mut self, n: usize) -> &mut Self {
        let held = Vec::from_iter((100..116).map(|it| format!("10.244.{it}.0/24")));
        self.subnets(n, &Vec::from_iter(held.iter().map(|it| (it.as_str(), "Active"))))
    }

    /// The subnets that the next pass writes, as `node subnets`.
    pub fn given(&mut self) -> Vec<String> {
        let text = |action| match action {
            Action::PutSubnets { node, subnets, .. } => Some(format!("{node} {}", subnets_to_text(&subnets))),
            _ => None,
        };
        self.decide().actions.into_iter().filter_map(text).collect()
    }

    /// Approves the plan that the status shows, and lets the status catch up.
    pub fn approve(&mut self) -> &mut Self {
        let plan = self.status().migration.unwrap().plan;
        self.spec(json!({"migration": {"approval": {"plan": plan}}})).announce()
    }

    pub fn announce(&mut self) -> &mut Self {
        let status = self.status();
        self.put("NetworkConfig/cluster", json!({"status": status}));
        self.put("NetworkConfig/cluster", json!({"status": {"observedGeneration": 0}}))
    }
}

#[test]
fn new_nodes_fill_the_range_in_use_before_an_added_one_wherever_that_is_listed() {
    for ranges in [[SMALL, NEW], [NEW, SMALL], ["10.1.0.0/16", SMALL]] {
        let mut world = World::ready(3);
        world.applied(&ranges, 24).put("Node/x", json!({})).put("Node/y", json!({}));
        let added = ranges.iter().find(|range| **range != SMALL).unwrap().split('/').next().unwrap();
        assert_eq!(world.given(), ["x 10.244.0.0/24=Active".to_owned(), format!("y {added}/24=Active")]);
        assert_eq!(world.status().migration, None);
    }
}

#[test]
fn a_full_node_gets_another_subnet_up_to_four_and_only_with_an_agent_that_can_serve_it() {
    let mut world = World::ready(1);
    world.applied(&[OLD], 29).subnets(1, &[("10.244.0.0/29", "Active")]);
    for last in 2..=6 {
        assert_eq!(world.given(), [""; 0]);
        world.pod(&format!("default/p{last}"), 1, &format!("10.244.0.{last}"), "");
    }
    assert_eq!(world.given(), ["n1 10.244.0.0/29=Active,10.244.0.8/29=Active"]);
    assert_eq!(world.clone().put("NodeNetwork/n1", json!({"status": {"capabilities": []}})).given(), [""; 0]);

    let held = ["10.244.0.0/29", "10.244.0.8/29", "10.244.0.16/29", "10.244.0.24/29"].map(|it| (it, "Active"));
    assert_eq!(world.subnets(1, &held[..2]).given(), [""; 0]);
    let leaked = json!({"status": {"ready": false, "reason": "AddressesExhausted"}});
    assert!(world.put("NodeNetwork/n1", leaked.clone()).given()[0].ends_with("10.244.0.16/29=Active"));
    assert_eq!(world.subnets(1, &held).put("NodeNetwork/n1", leaked).given(), [""; 0]);
}

#[test]
fn adding_a_range_restarts_nothing_and_has_nodes_hold_samples_of_at_most_half_of_it() {
    let mut world = World::ready(3);
    world.web(3).spec(json!({"podNetwork": {"cidrs": [OLD, "100.96.0.0/22"]}}));
    assert_eq!((world.reason().as_str(), world.status().migration.unwrap().pods_total), ("AwaitingApproval", 0));
    assert_eq!(
        world.approve().given(),
        ["n1 10.244.1.0/24=Active,100.96.0.0/24=Staged", "n2 10.244.2.0/24=Active,100.96.1.0/24=Staged"]
    );
    world.subnets(1, &[("10.244.1.0/24", "Active"), ("100.96.0.0/24", "Staged")]);
    world.migration().phase = Phase::Moving;
    assert_eq!((world.given(), world.disrupted()), (Vec::new(), Vec::new()));
}

#[test]
fn removing_a_range_moves_only_its_pods_and_needs_room_for_them_in_the_rest() {
    let mut world = World::ready(3);
    world.applied(&[SMALL, NEW], 24).web(2).subnets(3, &[("100.96.3.0/24", "Active")]);
    world.pod("default/far", 3, "100.96.3.5", "DaemonSet/far").range(SMALL).spares("RangeTooSmall");
    assert_eq!(world.status().migration.unwrap().pods_total, 1);
    assert_eq!(world.clone().approve().given(), ["n3 100.96.3.0/24=Active,10.244.0.0/24=Staged"]);
    world.subnets(1, &[("10.244.1.0/24", "Active"), ("10.244.0.0/24", "Active")]);
    world.subnets(2, &[("10.244.2.0/24", "Active"), ("10.244.3.0/24", "Active")]);
    world.raises("RangeTooSmall", Severity::Error, "none free for 1 of 3 nodes");
}

#[test]
fn a_second_subnet_with_pods_stays_through_a_migration_that_finds_it_staged() {
    let mut world = World::ready(1);
    world.spec(json!({"podNetwork": {"cidrs": ["10.244.0.0/15"]}})).approve();
    world.subnets(1, &[("10.244.1.0/24", "Active"), ("10.244.2.0/24", "Staged")]).pod("default/a", 1, "10.244.2.5", "");
    assert_eq!(world.given(), ["n1 10.244.1.0/24=Active,10.244.2.0/24=Active"]);
    assert_eq!(world.status().migration.unwrap().pods_remaining, 0);
}

#[test]
fn a_second_subnet_that_a_restore_has_lost_goes_back_to_its_node() {
    let lost = json!(["10.244.0.0/24", "100.96.0.0/24"]);
    let restored = json!({"ranges": lost, "hosts": [{"node": "n2", "subnets": lost}]});
    let mut world = World::ready(2);
    world.put("NodeNetwork/n2", json!({"status": {"restored": restored}}));
    assert_eq!(world.given(), [""; 0], "that is only its own word");
    world.put("NodeNetwork/n1", json!({"status": {"restored": {"ranges": lost, "hosts": []}}}));
    assert_eq!(world.given(), ["n2 10.244.2.0/24=Active,10.244.0.0/24=Active"]);
    assert_eq!(world.clone().filled(2).given(), [""; 0]);
    assert_eq!(world.put("NodeNetwork/n2", json!({"status": {"capabilities": []}})).given(), [""; 0]);
}

#[test]
fn verifying_waits_for_a_pod_that_may_be_getting_an_old_address() {
    let is_awaited = |pod: serde_json::Value, seconds: i64| {
        let mut world = World::moving(1);
        (world.migration().phase, world.now) = (Phase::Verifying, world.now + chrono::TimeDelta::seconds(seconds));
        world
            .put("Pod/default/slow", json!({"spec": {"nodeName": "n1", "containers": []}}))
            .put("Pod/default/slow", pod);
        world.status().migration.unwrap().blockers.iter().any(|it| it.reason == "PodStarting")
    };
    assert!(is_awaited(json!({}), 239) && !is_awaited(json!({}), 240));
    for other in [
        json!({"metadata": {"creationTimestamp": "2030-01-01T01:00:10Z"}}),
        json!({"metadata": {"deletionTimestamp": NOW}}),
        json!({"spec": {"hostNetwork": true}}),
        json!({"spec": {"nodeName": null}}),
        json!({"status": {"podIPs": [{"ip": "100.96.1.9"}]}}),
    ] {
        assert!(!is_awaited(other.clone(), 20), "{other}");
    }
}

#[test]
fn the_status_shows_what_is_left_and_warns_for_a_family_as_a_whole() {
    let mut world = World::ready(3);
    world.applied(&[SMALL], 24).spares("RangeNearlyFull");
    world.subnets(1, &[("10.244.1.0/24", "Active"), ("10.244.0.0/24", "Active")]);
    world.raises("RangeNearlyFull", Severity::Note, "4 of 4 IPv4 subnets are taken");
    let ranges = world.applied(&[SMALL, "10.9.0.0/20"], 24).spares("RangeNearlyFull").status().ranges;
    assert_eq!(Vec::from_iter(ranges.iter().map(|it| (it.used, it.free))), [(0, 16), (4, 0)]);
}

#[test]
fn kube_proxy_is_given_one_range_for_each_family_or_none() {
    for (added, last) in [("10.245.0.0/16", r#"ends as "10.244.0.0/15""#), (NEW, r#"ends as """#)] {
        let mut world = World::ready(1);
        world
            .put("ConfigMap/kube-system/kube-proxy", json!({"data": {"config.conf": format!("clusterCIDR: {OLD}\n")}}));
        world.spec(json!({"podNetwork": {"cidrs": [OLD, added]}})).raises("KubeProxyRange", Severity::Risk, last);
    }
}

#[test]
fn an_added_range_is_checked_against_host_routes_and_policies_as_a_new_one_is() {
    let mut world = World::ready(1);
    let from = json!([{"from": [{"ipBlock": {"cidr": OLD}}]}]);
    world.put("NetworkPolicy/default/pods", json!({"spec": {"podSelector": {}, "ingress": from}}));
    world.put("NodeNetwork/n1", json!({"status": {"hostRoutes": [{"cidr": "100.100.0.0/16", "device": "tun0"}]}}));
    world.spec(json!({"podNetwork": {"cidrs": [OLD, NEW]}}));
    world.raises("OverlapsHostRoute", Severity::Risk, "tun0").raises(
        "NetworkPolicyRange",
        Severity::Risk,
        "will block",
    );
}

#[test]
fn unused_ranges_are_opened_in_the_specs_order() {
    let mut world = World::ready(0);
    world.applied(&["10.244.0.0/23", "10.9.0.0/16", "10.8.0.0/16"], 24).put("Node/n1", json!({}));
    world.subnets(1, &[("10.244.0.0/24", "Active"), ("10.244.1.0/24", "Active")]);
    assert_eq!(world.put("Node/x", json!({})).given(), ["x 10.9.0.0/24=Active"]);
}

#[test]
fn a_node_is_full_by_its_agents_word_or_by_the_pods_in_its_own_subnets() {
    let mut world = World::ready(1);
    world.applied(&[OLD], 29).subnets(1, &[("10.244.0.0/29", "Active")]);
    let leaked = json!({"status": {"ready": false, "reason": "AddressesExhausted"}});
    assert_eq!(world.clone().put("NodeNetwork/n1", leaked).given().len(), 1);
    world.objects.remove("Pod/kube-system/podnet-agent-1");
    for last in 2..=6 {
        world.pod(&format!("default/p{last}"), 1, &format!("10.244.0.{last}"), "");
    }
    assert_eq!(world.given().len(), 1);
    assert_eq!(world.pod("default/p6", 1, "192.0.2.6", "").given(), [""; 0]);
}

#[test]
fn a_node_holds_one_sample_and_none_if_its_record_is_full() {
    let mut world = World::ready(3);
    world.filled(2).spec(json!({"podNetwork": {"cidrs": [OLD, NEW]}})).approve();
    let given = world.subnets(1, &[("10.244.1.0/24", "Active"), ("100.96.0.0/24", "Staged")]).given();
    assert!(given.len() == 1 && given[0].starts_with("n3 10.244.3.0/24=Active,100.96."), "{given:?}");
}

#[test]
fn the_canarys_node_gets_another_subnet_of_the_target_when_it_is_full() {
    let mut world = World::moving(1);
    world.migration().phase = Phase::Canary;
    world.put("NodeNetwork/n1", json!({"status": {"ready": false, "reason": "AddressesExhausted"}}));
    let snapshot = world.snapshot();
    let cluster = Cluster::new(&snapshot, world.now);
    let desired = DesiredNetwork { canary: Some("n1"), ..addons::desired(world.state.as_ref().unwrap()) };
    let actions = subnets::allocate(&cluster, &addons::fleet(&cluster, &desired), &desired).actions;
    let [.., Action::PutSubnets { subnets, .. }] = &actions[..] else { panic!("{actions:?}") };
    assert_eq!(all_active(subnets).filter(|it| network(NEW).fits(*it)).count(), 2, "{subnets:?}");
}

#[test]
fn verifying_waits_for_the_sandboxes_of_a_node_that_is_being_created_again() {
    let awaited = |world: &mut World| {
        let blockers = world.status().migration.unwrap().blockers;
        ["Pod/default/slow (PodStarting)", "Node/n2 (AddressInUse)"]
            .map(|wanted| blockers.iter().any(|it| it.to_string().starts_with(wanted)))
    };
    let mut world = World::moving(2);
    world.migration().phase = Phase::Verifying;
    world.put("Pod/default/slow", json!({"spec": {"nodeName": "n2", "containers": []}}));
    world.put("NodeNetwork/n2", json!({"status": {"inUse": [{"cidr": "10.244.2.0/24", "sandboxes": 1}]}}));
    world.objects.remove("Node/n2");
    assert_eq!(awaited(&mut world), [true; 2]);
    world.memory.departures.insert("n2".into(), world.now - chrono::TimeDelta::seconds(10));
    assert_eq!(awaited(&mut world), [false; 2], "it is gone for good");
}
