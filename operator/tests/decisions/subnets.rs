//! A subnet stays routed, and stays its node's, for as long as a pod has an address in it.

use crate::common::*;
use chrono::TimeDelta;
use podnet::model::Action;
use podnet_crds::Phase;
use serde_json::json;

fn routed(world: &mut World, node: &str) -> String {
    let snapshot = world.publish().snapshot();
    snapshot.table().peers.get(node).map(|peer| podnet_crds::cidr::join(&peer.subnets)).unwrap_or_default()
}

#[test]
fn retiring_withdraws_only_the_subnets_that_no_pod_uses() {
    let mut world = World::moving(2);
    world.web(1).publish().migration().phase = Phase::Retiring;
    assert_eq!(routed(&mut world, "n1"), "10.244.1.0/24,100.96.1.0/24");
    assert_eq!(routed(&mut world, "n2"), "100.96.2.0/24");
    world.put("Pod/default/web-1", json!({"status": {"phase": "Succeeded"}}));
    assert_eq!(routed(&mut world, "n1"), "100.96.1.0/24");
}

#[test]
fn a_deleted_node_keeps_its_subnet_until_its_pods_are_gone() {
    let is_freed = |world: &mut World| {
        world.decide().actions.iter().any(|it| matches!(it, Action::DeleteNodeNetwork { node, .. } if node == "n2"))
    };
    let mut world = World::ready(2);
    world.web(2).publish().objects.remove("Node/n2");
    world.memory.departures.insert("n2".into(), world.now - TimeDelta::hours(1));
    assert_eq!(routed(&mut world, "n2"), "10.244.2.0/24");
    assert!(!is_freed(&mut world));

    world.objects.remove("Pod/default/web-2");
    assert!(!is_freed(&mut world), "the peer table still lists it");
    assert_eq!(routed(&mut world, "n2"), "");
    assert!(is_freed(&mut world));
}

#[test]
fn a_node_serves_from_what_it_has_until_there_is_a_subnet_to_switch_to() {
    let given = World::ready(5).applied(&["10.244.0.0/22"], 24).given();
    assert_eq!(given, ["n4 10.244.4.0/24=Draining,10.244.0.0/24=Active"]);
}

#[test]
fn a_new_node_waits_three_seconds_for_its_pod_cidr_where_kubernetes_gives_those() {
    let mut world = World::ready(1);
    assert_eq!(world.put("Node/x", json!({"metadata": {"creationTimestamp": NOW}})).given().len(), 1);
    assert_eq!(world.put("Node/n1", json!({"spec": {"podCIDRs": ["10.244.1.0/24"]}})).given(), [""; 0]);
    world.now += TimeDelta::seconds(3);
    assert_eq!(world.given(), ["x 10.244.0.0/24=Active"]);
}

#[test]
fn a_node_that_joins_a_narrowing_gets_one_subnet_for_both_ranges() {
    let mut world = World::ready(1);
    world.range("10.244.128.0/17").approve().subnets(1, &[("10.244.1.0/24", "Active"), ("10.244.128.0/24", "Staged")]);
    assert_eq!(world.put("Node/x", json!({})).given(), ["x 10.244.129.0/24=Active"]);

    let mut world = World::ready(1);
    world.applied(&["10.244.0.0/16", "10.245.0.0/16"], 24).range("10.245.0.0/16").approve();
    world.subnets(1, &[("10.244.1.0/24", "Active"), ("10.245.0.0/24", "Staged")]);
    assert_eq!(world.put("Node/x", json!({})).given(), ["x 10.245.1.0/24=Active"]);
}

#[test]
fn a_restored_host_gets_back_only_a_subnet_of_the_network() {
    let lost = json!(["10.1.0.0/24", "10.244.7.0/24"]);
    let restored = json!({"ranges": lost, "hosts": [{"node": "x", "subnets": lost}]});
    let mut world = World::ready(1);
    world.memory.restored_at = Some(world.now - TimeDelta::hours(1));
    world.put("NodeNetwork/n1", json!({"status": {"restored": restored}})).put("Node/x", json!({}));
    assert_eq!(world.given(), ["x 10.244.7.0/24=Active"]);
}

#[test]
fn a_second_subnet_that_agents_were_told_to_keep_outlasts_its_record() {
    let mut world = World::moving(1);
    world.subnets(1, &[("100.96.1.0/24", "Active"), ("100.96.7.0/24", "Active")]);
    world.migration().phase = Phase::Retiring;
    world.publish().publish().publish().objects.remove("NodeNetwork/n1");
    let lagging = json!({"podnet.dev/subnets": "100.96.1.0/24=Active,100.96.7.0/24=Staged"});
    world.put("Node/n1", json!({"metadata": {"annotations": lagging}}));
    assert_eq!(routed(&mut world, "n1"), "100.96.1.0/24,100.96.7.0/24");
    assert_eq!(world.given(), ["n1 100.96.1.0/24=Active,100.96.7.0/24=Active"]);
}

#[test]
fn a_withdrawn_subnet_is_not_listed_again_on_the_word_of_an_old_record() {
    let mut world = World::moving(1);
    world.publish().migration().phase = Phase::Retiring;
    assert_eq!(routed(&mut world, "n1"), "100.96.1.0/24");
    world.subnets(1, &[("10.244.1.0/24", "Active"), ("100.96.1.0/24", "Staged")]);
    assert_eq!(routed(&mut world, "n1"), "100.96.1.0/24");
    assert_eq!(routed(world.clone().web(1), "n1"), "10.244.1.0/24,100.96.1.0/24", "a pod is seen in it");

    (world.state.as_mut().unwrap().applied, world.refused) = (network(NEW), "Pod");
    world.migration().phase = Phase::Completed;
    assert_eq!(routed(&mut world, "n1"), "100.96.1.0/24");
}

#[test]
fn retiring_asks_for_no_confirmation_while_a_shard_is_lost() {
    let is_asked = |world: &mut World| {
        let checkpoint = world.publish().migration().checkpoint();
        world.snapshot().table().header.unwrap().checkpoint == checkpoint
    };
    let mut world = World::moving(1);
    world.publish().publish().migration().phase = Phase::Retiring;
    world.objects.remove("ConfigMap/kube-system/podnet-peers-0").unwrap();
    assert!(!is_asked(&mut world), "agents remove no route while a shard is missing");
    assert!(is_asked(&mut world), "the shard is back, without the old subnet");
}

#[test]
fn a_lost_header_comes_back_only_after_every_node_with_pods_and_counts_every_shard() {
    let count = |world: &mut World| world.publish().snapshot().table().header.map(|header| header.shards);
    let mut world = World::ready(65);
    world.web(65);
    assert_eq!([count(&mut world), count(&mut world)], [None, Some(2)]);
    for name in ["podnet-peers", "podnet-peers-1"] {
        world.objects.remove(&format!("ConfigMap/kube-system/{name}")).unwrap();
    }
    assert_eq!([count(&mut world), count(&mut world)], [None, Some(2)]);
    assert_eq!(world.snapshot().table().peers.len(), 65);
}

#[test]
fn a_lost_shard_gets_its_own_nodes_back_ahead_of_one_that_has_just_joined() {
    let mut world = World::ready(64);
    world.publish().publish().objects.remove("ConfigMap/kube-system/podnet-peers-0").unwrap();
    world.put("Node/n0", json!({})).subnets(0, &[("10.244.0.0/24", "Active")]);
    world.objects.get_mut("NodeNetwork/n0").unwrap()["status"].take();
    let snapshot = world.publish().snapshot();
    let table = snapshot.table();
    assert_eq!(Vec::from_iter(table.shards[&1].keys()), ["n0"]);
}

#[test]
fn a_withdrawn_subnet_is_freed_only_once_every_node_has_dropped_it() {
    let mut world = World::moving(2);
    world.publish().publish().migration().phase = Phase::Retiring;
    assert_eq!(routed(&mut world, "n1"), "100.96.1.0/24");
    let answer = json!({"status": {"checkpoint": world.publish().migration().checkpoint()}});
    assert_eq!(world.put("NodeNetwork/n1", answer.clone()).given(), [""; 0]);
    assert_eq!(world.put("NodeNetwork/n2", answer).given(), ["n1 100.96.1.0/24=Active", "n2 100.96.2.0/24=Active"]);
}

#[test]
fn a_lost_node_network_comes_back_from_the_table_with_its_states_whatever_the_nodes_annotation_says() {
    let mut world = World::moving(1);
    world.subnets(1, &[("10.244.1.0/24", "Draining"), ("100.96.1.0/24", "Active"), ("100.96.7.0/24", "Active")]);
    let freed = json!({"podnet.dev/subnets": "100.96.9.0/24=Active,100.96.7.0/24=Staged"});
    world.publish().put("Node/n1", json!({"metadata": {"annotations": freed}})).objects.remove("NodeNetwork/n1");
    assert_eq!(world.given(), ["n1 10.244.1.0/24=Draining,100.96.1.0/24=Active,100.96.7.0/24=Active"]);
}
