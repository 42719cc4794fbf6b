//! A halt or a reverted spec in the middle of a node's turn.

use podnet::addons;
use podnet::model::{Duty, Part, Shard, Step};
use podnet_crds::{Backend, Phase};
use serde_json::json;

use crate::common::*;
use crate::steps::midway;
use crate::weaving::*;

#[test]
fn a_halt_first_gives_the_node_a_network_and_then_moves_no_other() {
    for step in [Step::Draining, Step::Leaving, Step::Joining] {
        let mut world = midway(json!({}), step);
        world.spec(json!({"reservedCIDRs": [NEW]}));
        for _ in 0..4 {
            world.settle();
            for n in 1..=3 {
                world.reports(n, json!({"addon": {"settled": true}}));
            }
        }
        let [moving, next] =
            ["n2", "n3"].map(|node| addons::desired(world.state.as_ref().unwrap()).role(node).unwrap());
        assert_eq!((moving.duty, next.duty), (Duty::Serve, Duty::Serve), "{step:?}");
        assert_eq!(next.ranges, network(WEAVE).cidrs);
        assert_eq!(world.reason(), "OverlapsReservedCIDR");
    }
}

#[test]
fn a_reverted_spec_changes_nothing_under_the_nodes_that_have_moved() {
    let builtin = json!({"addon": {"type": "Builtin", "mtu": 1400, "builtin": {"backend": "HostGateway"}}});
    let mut world = midway(builtin, Step::Draining);
    let in_force = |world: &mut World| {
        world.settle();
        (world.snapshot().table().header.unwrap().backend, world.state.as_ref().unwrap().template.mtu)
    };
    assert_eq!(in_force(&mut world), (Backend::HostGateway, Some(1400)));
    world.range(WEAVE).spec(json!({"addon": {"type": "Weave", "mtu": null, "builtin": null}}));
    assert_eq!(in_force(&mut world), (Backend::HostGateway, Some(1400)));
    assert!(!world.migration().is_forward());
}

#[test]
fn a_halt_reopens_an_empty_node_only_once_the_others_route_to_it() {
    let mut world = midway(json!({}), Step::Draining);
    world.obeyed(json!({})).spec(json!({"reservedCIDRs": [NEW]})).settle();
    assert_eq!(world.reports(1, json!({})).reports(2, json!({})).step(), Step::Draining);
    assert_eq!(world.clone().pod("default/a", 2, "10.32.0.5", "ReplicaSet/a").turn(), None);
    assert_eq!(world.reports(3, json!({})).turn(), None);
}

#[test]
fn a_rollback_reopens_an_empty_node_only_once_the_others_route_to_it() {
    let mut world = midway(json!({}), Step::Draining);
    world.range(WEAVE).spec(json!({"addon": {"type": "Weave"}})).settle();
    let now = world.now;
    world.migration().enter(Phase::Moving, now);
    assert!(!world.migration().is_forward());
    world.settle();
    let holder = |world: &mut World| world.turn().map(|turn| turn.node);
    assert_eq!(holder(world.reports(2, json!({}))), Some("n2".into()));
    world.settle();
    assert_eq!(holder(world.reports(1, json!({})).reports(2, json!({}))), Some("n2".into()));
    assert_ne!(holder(world.reports(3, json!({}))), Some("n2".into()));
}

#[test]
fn an_addon_whose_settings_are_lost_is_rendered_again_once_the_spec_names_it() {
    let mut world = World::adopted(3, json!({}));
    world.settle();
    world.state.as_mut().unwrap().template.weave = None;
    world.decide();
    assert!(world.state.unwrap().template.weave.is_some());
}

#[test]
fn a_turn_is_published_only_once_no_other_shard_shows_the_one_before() {
    let turns = |world: &mut World| {
        let snapshot = world.publish().snapshot();
        let mut peers = snapshot.table().peers;
        peers.retain(|_, peer| peer.role.as_ref().is_some_and(|role| !role.turn.is_empty()));
        Vec::from_iter(peers.keys().copied()).join(",")
    };
    let mut world = midway(json!({}), Step::Draining);
    world.settle();
    let snapshot = world.snapshot();
    let mut first: Shard = snapshot.table().shards[&0].clone();
    let second = first.split_off("n3");
    for part in [Part::Shard(0, first), Part::Shard(1, second)] {
        let map = json!({"metadata": {"labels": {"podnet.dev/peer-table": ""}}, "data": part.encode()});
        world.objects.remove(&format!("ConfigMap/kube-system/{}", part.name()));
        world.put(&format!("ConfigMap/kube-system/{}", part.name()), map);
    }
    assert_eq!(turns(&mut world), "n2");
    world.migration().drain.as_mut().unwrap().turn.as_mut().unwrap().node = "n3".into();
    assert_eq!([turns(&mut world), turns(&mut world)], ["", "n3"]);
}
