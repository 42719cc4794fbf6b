//! The subnets that hosts still use after a restore of etcd.

use chrono::TimeDelta;
use podnet::model::Action;
use podnet_crds::Severity::Risk;
use serde_json::json;

use crate::common::*;

/// The operator has seen a restore, and the agent of `n1` remembers that the host `late`, which the store has forgotten, has 10.244.0.0/24.
fn restored() -> World {
    let mut world = World::ready(2);
    let restored = json!({"ranges": ["10.244.0.0/24"], "hosts": [{"node": "late", "subnets": ["10.244.0.0/24"]}]});
    world.publish().put("NodeNetwork/n1", json!({"status": {"restored": restored}}));
    world.memory.restored_at = Some(world.now - TimeDelta::hours(1));
    world
}

fn subnet_for(mut world: World, joining: &str) -> String {
    let given = |action| match action {
        Action::PutSubnets { node, subnets, .. } if node == joining => Some(subnets[0].cidr.to_string()),
        _ => None,
    };
    world.put(&format!("Node/{joining}"), json!({})).decide().actions.into_iter().find_map(given).unwrap()
}

/// Has every agent answer the roll call. Returns whether they are then told to forget.
fn forgets(world: &mut World) -> bool {
    let checkpoint = world.publish().snapshot().table().header.unwrap().checkpoint.clone();
    for node in ["NodeNetwork/n1", "NodeNetwork/n2"] {
        world.put(node, json!({"status": {"checkpoint": checkpoint}}));
    }
    !world.publish().snapshot().table().header.unwrap().forget.is_empty()
}

#[test]
fn a_lost_subnet_goes_to_its_host_and_to_no_other() {
    assert_eq!(subnet_for(World::ready(2), "other"), "10.244.0.0/24");
    assert_eq!(subnet_for(restored(), "other"), "10.244.3.0/24");
    assert_eq!(subnet_for(restored(), "late"), "10.244.0.0/24");
}

#[test]
fn one_nodes_word_takes_no_subnet_unless_another_node_or_the_operator_bears_it_out() {
    let says = |ranges: &[&str], late: &str| json!({"status": {"restored": {"ranges": ranges, "hosts": [{"node": "late", "subnets": [late]}]}}});
    let mut world = World::ready(2);
    world.publish().put("NodeNetwork/n1", says(&[OLD, OLD, "10.244.0.0/17"], "10.244.9.0/24")).spares("StoreRestored");
    assert_eq!(subnet_for(world.clone(), "late"), "10.244.0.0/24");

    world.put("NodeNetwork/n2", says(&["10.244.0.0/24"], "10.244.0.0/24"));
    assert_eq!(subnet_for(world.clone(), "late"), "10.244.3.0/24", "they agree on one subnet, and not on its host");
    world.put("NodeNetwork/n1", says(&["10.244.0.0/23"], "10.244.0.0/24"));
    assert_eq!(subnet_for(world.clone(), "late"), "10.244.0.0/24");
    assert_eq!(subnet_for(world, "other"), "10.244.3.0/24");
}

#[test]
fn a_shard_that_the_snapshot_lacked_still_shows_agents_the_restore() {
    for is_restored in [false, true] {
        let mut world = World::ready(2);
        world.publish().objects.remove("ConfigMap/kube-system/podnet-peers-0");
        world.memory.restored_at = is_restored.then_some(world.now);
        let last_seen = world.now.timestamp_millis() - 5000;
        let shard = world.decide().actions.into_iter().find_map(|action| match action {
            Action::Publish { part, lineage, .. } if part.name() == "podnet-peers-0" => Some(lineage),
            _ => None,
        });
        assert_eq!(shard.unwrap().has_lost(last_seen), is_restored);
    }
}

#[test]
fn a_restore_that_lost_nothing_bears_out_no_later_claim() {
    let mut world = World::ready(2);
    world.publish().memory.restored_at = Some(world.now);
    assert!(!forgets(&mut world));
    assert!(forgets(world.after(300)));
    let since = world.snapshot().table().header.unwrap().forget.clone();
    world.put("NodeNetwork/n1", json!({"status": {"restored": {"since": since, "ranges": [OLD], "hosts": []}}}));
    assert_eq!(subnet_for(world, "other"), "10.244.0.0/24");
}

#[test]
fn it_is_free_once_its_host_is_declared_gone_and_no_sandbox_uses_it() {
    let mut world = restored();
    assert!(!forgets(world.raises(
        "StoreRestored",
        Risk,
        "add late to the NetworkConfig's annotation podnet.dev/gone"
    )));
    world.put("NetworkConfig/cluster", json!({"metadata": {"annotations": {"podnet.dev/gone": "early, late"}}}));
    assert!(!forgets(world.put("NodeNetwork/n1", json!({"status": {"restored": {"sandboxes": 1}}}))));
    assert!(forgets(world.put("NodeNetwork/n1", json!({"status": {"restored": {"sandboxes": 0}}}))));
    assert_eq!(subnet_for(world.spares("StoreRestored").clone(), "other"), "10.244.0.0/24");
}

#[test]
fn nothing_is_given_out_until_an_agent_has_answered_or_five_minutes_have_passed() {
    let gives =
        |world: &mut World| world.decide().actions.iter().any(|action| matches!(action, Action::PutSubnets { .. }));
    let mut world = World::ready(2);
    world.publish().publish().put("Node/new", json!({}));
    world.memory.restored_at = Some(world.now);
    world.now += TimeDelta::seconds(299);
    assert!(!gives(world.publish()));
    let mut later = world.clone();
    later.now += TimeDelta::seconds(1);
    assert!(gives(&mut later));
    let checkpoint = world.snapshot().table().header.unwrap().checkpoint.clone();
    assert!(gives(world.put("NodeNetwork/n2", json!({"status": {"checkpoint": checkpoint}}))));
}

#[test]
fn an_unreachable_node_that_keeps_subnets_taken_is_named() {
    let mut world = restored();
    world.put("NetworkConfig/cluster", json!({"metadata": {"annotations": {"podnet.dev/gone": "late"}}}));
    world.put("Node/n2", json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}));
    assert!(!forgets(world.raises("StoreRestored", Risk, "repair it, or delete its Node")));
    assert!(forgets(
        world.put("NetworkConfig/cluster", json!({"metadata": {"annotations": {"podnet.dev/gone": "late,n2"}}}))
    ));
}

#[test]
fn only_an_agent_from_before_the_restore_answers_for_the_others() {
    let mut world = World::ready(2);
    world.publish().publish().put("Node/new", json!({}));
    world.put("Node/n2", json!({"metadata": {"creationTimestamp": NOW}}));
    world.memory.restored_at = Some(world.now);
    world.now += TimeDelta::seconds(60);
    let answer = json!({"status": {"checkpoint": world.publish().snapshot().table().header.unwrap().checkpoint}});
    world.put("Node/n1", json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}));
    assert_eq!(world.put("NodeNetwork/n2", answer).given(), [""; 0], "n1 is unreachable, and n2 is new");

    let mut deleted = world.clone();
    deleted.objects.remove("Node/n1");
    assert_eq!(deleted.given(), [""; 0], "n1 may come back");
    deleted.memory.departures.insert("n1".into(), world.now - TimeDelta::seconds(10));
    assert_eq!(deleted.given(), ["new 10.244.0.0/24=Active"], "all that are left have answered");

    world.put("NodeNetwork/n2", json!({"status": {"restored": {"ranges": ["10.244.0.0/24"], "hosts": []}}}));
    assert_eq!(world.given(), ["new 10.244.3.0/24=Active"], "only the Node of n2 is new");
}

#[test]
fn a_lost_header_is_no_answer() {
    let mut world = World::ready(2);
    world.memory.restored_at = Some(world.now - TimeDelta::seconds(60));
    assert_eq!(world.put("Node/new", json!({})).given(), [""; 0]);
}

#[test]
fn an_agent_that_cannot_put_its_subnets_in_force_is_told_to_forget_too() {
    let mut world = restored();
    world.put("NetworkConfig/cluster", json!({"metadata": {"annotations": {"podnet.dev/gone": "late"}}}));
    assert!(forgets(world.publish().put("NodeNetwork/n1", json!({"metadata": {"generation": 2}}))));
}
