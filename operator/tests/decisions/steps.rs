//! What each step of a node's turn waits for.

use podnet::model::{Action, Side, Step, Turn};
use podnet_crds::{Direction, Phase};
use serde_json::{Value, json};

use crate::common::*;
use crate::phases::PHASES;

/// A move off Weave in which `n1` has moved, and `n2` is at this step.
pub fn midway(change: Value, step: Step) -> World {
    let mut world = World::adopted(3, json!({}));
    let plan = world.range(NEW).spec(change).status().migration.unwrap().plan;
    let status = world.spec(json!({"migration": {"approval": {"plan": plan}}})).status();
    world.put("NetworkConfig/cluster", json!({"status": status})).settle();
    let now = world.now;
    world.migration().enter(Phase::Moving, now);
    let drain = world.migration().drain.as_mut().unwrap();
    drain.sides.insert("n1".into(), Side::To);
    drain.sides.insert("n2".into(), if matches!(step, Step::Joining | Step::Probing) { Side::To } else { Side::From });
    drain.turn = Some(Turn { node: "n2".into(), step, old_pod: None });
    world
}

impl World {
    /// Makes a node one that podnet has tainted for its turn, and has taken out of load balancers.
    pub fn closed(&mut self, n: usize) -> &mut Self {
        let metadata = json!({
            "labels": {"node.kubernetes.io/exclude-from-external-load-balancers": "true"},
            "annotations": {"podnet.dev/out-of-load-balancers": self.now},
        });
        self.tainted(n, "podnet.dev/moving").put(&format!("Node/n{n}"), json!({"metadata": metadata}))
    }

    pub fn tainted(&mut self, n: usize, key: &str) -> &mut Self {
        self.put(&format!("Node/n{n}"), json!({"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}}))
    }

    /// Publishes the orders, and has every agent confirm them with this status.
    pub fn obeyed(&mut self, status: Value) -> &mut Self {
        self.settle();
        for n in 1..=self.objects.keys().filter(|it| it.starts_with("NodeNetwork/")).count() {
            self.reports(n, status.clone());
        }
        self
    }

    /// The turn after the next pass.
    pub fn turn(&mut self) -> Option<Turn> {
        self.decide();
        self.migration().turn().cloned()
    }

    pub fn step(&mut self) -> Step {
        self.turn().unwrap().step
    }

    /// The nodes on which the next pass creates the control probe and the canary.
    pub fn probed(&mut self) -> Vec<String> {
        let node = |action| if let Action::CreateProbe { node, .. } = action { Some(node) } else { None };
        self.decide().actions.into_iter().filter_map(node).collect()
    }
}

pub fn at(step: Step) -> World {
    midway(json!({}), step)
}

pub fn settled(is_settled: bool) -> Value {
    json!({"addon": {"settled": is_settled}})
}

#[test]
fn preparing_waits_for_the_tunnel_and_for_each_new_risk() {
    let mut world = World::adopted(2, json!({}));
    assert_eq!(world.range(NEW).approve().phase(), Phase::Preparing);
    assert_eq!([Phase::Preparing, Phase::Canary].map(|it| world.minds_risks(it, "10.32.0.5")), [true, false]);
}

#[test]
fn the_tunnel_stands_until_retiring_and_a_rollback_needs_it_only_for_a_node_that_has_moved() {
    let mut world = at(Step::Draining);
    assert_eq!(
        (&world.desired_networks(|it| it.transit)[..], &world.desired_networks(|it| it.steers)[..]),
        (&PHASES[..4], &PHASES[1..])
    );
    world.migration().direction = Direction::Rollback;
    assert_eq!(world.desired_networks(|it| it.transit), PHASES[..4]);
    world.migration().drain.as_mut().unwrap().sides.insert("n1".into(), Side::From);
    assert_eq!(world.desired_networks(|it| it.transit), []);
}

#[test]
fn a_turn_goes_to_a_node_whose_agent_can_act() {
    let mut world = at(Step::Draining);
    world.objects.remove("Pod/kube-system/podnet-agent-2");
    world.obeyed(json!({})).migration().drain.as_mut().unwrap().turn = None;
    assert_eq!(world.turn().unwrap().node, "n3");
}

#[test]
fn a_node_leaves_its_network_once_it_is_tainted_and_empty() {
    let mut world = at(Step::Draining);
    assert_eq!(world.obeyed(settled(true)).tainted(2, "example.com/other").step(), Step::Draining);
    assert_eq!(world.obeyed(settled(false)).closed(2).step(), Step::Draining);
    let mut halted = world.clone();
    halted.spec(json!({"reservedCIDRs": [NEW]})).reports(2, json!({"ready": false, "addon": {"settled": true}}));
    assert_eq!(halted.step(), Step::Draining);
    let turn = world.obeyed(settled(true)).turn().unwrap();
    assert_eq!((turn.step, turn.old_pod.as_deref()), (Step::Leaving, Some("weave-net-2")));
}

#[test]
fn a_drain_also_takes_the_pods_that_came_too_late_and_can_start_elsewhere() {
    let mut world = at(Step::Draining);
    for (name, owner) in [("late", "ReplicaSet/a"), ("daemon", "DaemonSet/b"), ("host", "ReplicaSet/c")] {
        world.pod(&format!("default/{name}"), 2, "", owner).set_ready(&format!("default/{name}"), false);
    }
    world.put("Pod/default/host", json!({"spec": {"hostNetwork": true}}));
    world.pod("default/other", 2, "192.0.2.5", "ReplicaSet/d").set_ready("default/other", false);
    world.closed(2).obeyed(settled(false)).evicts(&[]);
    world.pod("default/old", 2, "10.32.0.5", "DaemonSet/e").evicts(&["late", "old"]);
}

#[test]
fn leaving_ends_with_a_clean_host_and_a_new_pod_of_the_addon() {
    let mut world = at(Step::Leaving);
    world.migration().drain.as_mut().unwrap().turn.as_mut().unwrap().old_pod = Some("weave-net-2".into());
    assert_eq!(world.obeyed(settled(true)).evicts(&["weave-net-2"]).step(), Step::Leaving);
    world.put("Pod/kube-system/weave-net-2", json!({"metadata": {"uid": "next"}}));
    assert_eq!(world.clone().spec(json!({"reservedCIDRs": [NEW]})).step(), Step::Draining);
    assert_eq!(world.step(), Step::Joining);
}

#[test]
fn a_node_that_has_joined_is_checked_against_the_other_side() {
    let mut world = at(Step::Joining);
    assert_eq!(world.obeyed(json!({"ready": false})).obeyed(json!({})).step(), Step::Joining);
    assert!(world.blocker().contains("the new network is starting"), "{}", world.blocker());
    assert_eq!(world.obeyed(json!({"ready": true})).obeyed(json!({})).step(), Step::Probing, "{}", world.blocker());
    assert_eq!(world.obeyed(json!({})).probed(), ["n3", "n2"]);
    assert_eq!(world.step(), Step::Probing);
}

#[test]
fn an_unreachable_node_keeps_only_its_pods_in_a_block_that_another_claims() {
    let mut world = at(Step::Probing);
    world.pod("default/web-1", 1, "100.96.1.9", "ReplicaSet/web").obeyed(json!({}));
    world.reports(1, json!({"addon": {"claims": ["100.96.1.0/24", "100.97.0.0/24"]}}));
    world.reports(2, json!({"addon": {"claims": ["100.96.0.0/16"]}}));
    let claims = |world: &mut World| {
        podnet_crds::cidr::join(&world.publish().snapshot().table().peers["n1"].role.as_ref().unwrap().claims)
    };
    assert_eq!(claims(&mut world), "100.96.1.0/24,100.97.0.0/24,100.96.1.9/32");
    world.put("Node/n1", json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}));
    assert_eq!(claims(&mut world), "100.97.0.0/24,100.96.1.9/32");
}

#[test]
fn no_claim_takes_the_address_of_a_pod_on_another_node() {
    let mut world = at(Step::Probing);
    world.pod("default/web-1", 1, "100.96.1.9", "ReplicaSet/web").obeyed(json!({}));
    world.reports(1, json!({"addon": {"claims": ["100.96.1.0/24"]}}));
    for claim in ["100.96.1.9/32", "100.96.1.8/31", "100.96.1.0/24"] {
        let snapshot = world.reports(2, json!({"addon": {"claims": [claim]}})).publish().snapshot();
        let mut routes = Vec::new();
        for (node, peer) in snapshot.table().peers {
            let claims = peer.role.iter().flat_map(|role| &role.claims);
            let to_pod = claims.filter(|it| it.contains(&std::net::IpAddr::from([100, 96, 1, 9])));
            routes.extend(to_pod.map(|it| (it.prefix_len(), node)));
        }
        assert_eq!(routes.iter().max().unwrap().1, "n1", "{claim}");
    }
}

#[test]
fn a_mesh_that_never_had_a_ring_counts_only_on_the_founders_that_stay() {
    let mut world = midway(json!({"addon": {"type": "Builtin"}}), Step::Probing);
    let nodes = ["n1", "n2", "n3"].map(String::from).into();
    let ranges = world.migration().from.cidrs.clone();
    world.reports(3, json!({"addon": {"ring": false}}));
    world.state.as_mut().unwrap().founding = Some(podnet::model::Founding { ranges, size: 3, nodes });
    assert_eq!(world.founders(), [None, None, Some(1)]);
}

#[test]
fn a_node_that_comes_back_is_on_the_side_of_its_running_pods() {
    for (direction, address, side) in
        [(Direction::Forward, "10.32.0.9", Side::From), (Direction::Rollback, "100.96.0.9", Side::To)]
    {
        let mut world = at(Step::Probing);
        world.migration().direction = direction;
        world.pod("default/web-1", 4, address, "ReplicaSet/web").put("Node/n4", json!({})).decide();
        assert_eq!(world.migration().drain.as_ref().unwrap().sides["n4"], side);
    }
}

#[test]
fn a_node_has_joined_only_once_its_new_subnet_is_active() {
    let mut world = midway(json!({"addon": {"type": "Builtin"}}), Step::Joining);
    for (state, step) in [("Staged", Step::Joining), ("Active", Step::Probing)] {
        world.subnets(1, &[("100.96.1.0/24", "Active")]).subnets(2, &[("100.96.2.0/24", state)]);
        assert_eq!(world.obeyed(json!({})).obeyed(json!({})).step(), step);
    }
}

#[test]
fn a_node_that_goes_before_it_has_a_record_keeps_its_side_while_it_has_pods() {
    let mut world = at(Step::Probing);
    world.migration().drain.as_mut().unwrap().sides.extend(["n4", "n5"].map(|it| (it.into(), Side::From)));
    world.pod("kube-system/weave-net-4", 4, "172.30.0.4", "DaemonSet/weave-net").decide();
    assert_eq!(Vec::from_iter(world.migration().drain.as_ref().unwrap().sides.keys()), ["n1", "n2", "n3", "n4"]);
}

#[test]
fn a_node_without_pods_that_was_away_as_the_move_began_is_on_the_old_side() {
    let mut world = at(Step::Probing);
    world.migration().drain.as_mut().unwrap().sides.remove("n3");
    world.put("Node/n4", json!({})).decide();
    let sides = &world.migration().drain.as_ref().unwrap().sides;
    assert_eq!([sides["n3"], sides["n4"]], [Side::From, Side::To]);
}

#[test]
fn moving_does_not_end_while_an_unmoved_node_is_being_created_again() {
    let mut world = at(Step::Probing);
    world.obeyed(json!({})).migration().drain.as_mut().unwrap().turn = None;
    world.objects.remove("Node/n3");
    assert_eq!(world.phase(), Phase::Moving);
    world.memory.departures.insert("n3".into(), world.now - chrono::TimeDelta::seconds(10));
    assert_eq!(world.phase(), Phase::Verifying);
}

/// What the transit sends to a node after the next pass.
fn claims_of(world: &mut World, node: &str) -> String {
    podnet_crds::cidr::join(&world.publish().snapshot().table().peers[node].role.as_ref().unwrap().claims)
}

/// `n1` has a pod at 100.96.1.9, in a part of its block that `n2` claims too.
fn disputed() -> World {
    let mut world = at(Step::Probing);
    world.pod("default/web-1", 1, "100.96.1.9", "ReplicaSet/web").obeyed(json!({}));
    world.reports(1, json!({"addon": {"claims": ["100.96.0.0/16"]}}));
    world.reports(2, json!({"addon": {"claims": ["100.96.1.0/24"]}})).publish();
    world
}

#[test]
fn a_pod_keeps_its_route_while_a_deleted_node_claims_its_address() {
    let mut world = disputed();
    world.objects.remove("Node/n2");
    assert_eq!(claims_of(&mut world, "n1"), "100.96.0.0/16,100.96.1.9/32");
    assert_eq!(claims_of(&mut world, "n2"), "100.96.1.0/24", "it may be coming back");
}

#[test]
fn a_pod_keeps_its_own_route_until_the_rival_claim_has_left_the_table() {
    let mut world = disputed();
    world.reports(2, json!({"addon": {"claims": []}}));
    assert_eq!(claims_of(&mut world, "n1"), "100.96.0.0/16,100.96.1.9/32");
    assert_eq!(claims_of(&mut world, "n1"), "100.96.0.0/16");
}

#[test]
fn a_pod_keeps_its_own_route_while_its_node_is_being_created_again() {
    let mut world = disputed();
    world.objects.remove("Node/n1");
    assert_eq!(claims_of(&mut world, "n1"), "100.96.0.0/16,100.96.1.9/32");
    world.objects.remove("Pod/default/web-1");
    assert_eq!(claims_of(&mut world, "n1"), "100.96.0.0/16");
}

#[test]
fn a_pod_with_an_old_address_on_a_node_that_has_moved_is_named_to_the_user() {
    let mut world = at(Step::Probing);
    let drain = world.obeyed(json!({})).migration().drain.as_mut().unwrap();
    drain.turn = None;
    drain.sides.insert("n3".into(), Side::To);
    let blocker = world.pod("default/late", 1, "10.32.0.5", "ReplicaSet/late").blocker();
    assert!(blocker.starts_with("Pod/default/late (NodeExcluded)") && blocker.contains("has moved"), "{blocker}");
}
