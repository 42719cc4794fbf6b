//! Flannel's Nodes, whose podCIDR is for good: which subnet and side each gets, and when one may be replaced.

use podnet::model::{Action, Side, Step};
use podnet_crds::{Direction, Phase};
use serde_json::{Value, json};

use crate::common::*;
use crate::flannel::{in_canary, moving_to, podnet_allocates, run_pods, running};
use crate::phases::PHASES;
use crate::steps::settled;

impl World {
    fn joins(&mut self, node: &str, pod_cidr: &str) -> &mut Self {
        let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        self.put(&format!("Node/{node}"), json!({"spec": {"podCIDRs": [pod_cidr]}, "status": ready}))
    }

    /// Runs the agent and Flannel on the first nodes.
    fn flanneled(&mut self, nodes: usize) -> &mut Self {
        (1..=nodes).for_each(|n| run_pods(self, n));
        self.obeyed(json!({}))
    }
}

fn by_replacement() -> Value {
    json!({"nodeAllocator": "Podnet", "migrateBy": "Replacement"})
}

#[test]
fn a_nodes_subnet_is_its_pod_cidr_or_none() {
    let mut world = running(1, json!({}));
    assert_eq!(world.joins("x", "192.0.2.0/24").given(), ["x "]);
    assert!(world.joins("n1", "10.244.9.0/24").given()[0].starts_with("n1 10.244.9.0/24=Active"));
    assert_eq!(in_canary(by_replacement()).joins("x", "192.0.2.0/24").given(), ["x "]);
}

#[test]
fn a_wider_range_goes_to_every_node_first_and_a_rollback_takes_it_back() {
    let mut world = moving_to("10.244.0.0/15", 1, json!({}));
    let widened =
        |world: &World| world.desired_networks(|it| it.role("n1").unwrap().ranges == network("10.244.0.0/15").cidrs);
    assert_eq!(widened(world.approve()), PHASES);
    world.migration().direction = Direction::Rollback;
    assert_eq!(widened(&world), []);
}

#[test]
fn only_a_node_that_comes_with_an_old_pod_cidr_joins_the_old_side() {
    for (pod_cidr, side) in [("10.244.9.0/24", Side::From), ("100.96.9.0/24", Side::To), ("192.0.2.0/24", Side::To)] {
        let mut world = in_canary(by_replacement());
        world.joins("x", pod_cidr).decide();
        assert_eq!(world.migration().drain.as_ref().unwrap().sides["x"], side, "{pod_cidr}");
    }
}

#[test]
fn a_node_keeps_its_pods_and_its_network_until_a_dry_run_of_its_recreation_passes() {
    let mut world = in_canary(podnet_allocates());
    for n in 1..=2 {
        world.subnets(n, &[(&format!("10.244.{n}.0/24"), "Active"), (&format!("100.96.{n}.0/24"), "Staged")]);
    }
    assert_eq!(world.flanneled(2).turn(), None);
    assert!(world.decide().actions.iter().any(|it| matches!(it, Action::RehearseRecreation { .. })));
    world.memory.rehearsed = Some("n1".into());
    assert_eq!(world.step(), Step::Draining);
    world.memory.rehearsed = None;
    assert_eq!(world.tainted(1, "podnet.dev/moving").obeyed(settled(true)).step(), Step::Draining);
}

#[test]
fn by_replacement_the_first_new_node_is_checked_against_an_old_one() {
    let mut world = in_canary(by_replacement());
    assert_eq!([Phase::Preparing, Phase::Canary].map(|it| world.minds_risks(it, "10.244.2.5")), [true, false]);
    let mut preparing = world.clone();
    preparing.migration().phase = Phase::Preparing;
    assert_eq!((preparing.announce().phase(), world.phase()), (Phase::Preparing, Phase::Canary));

    world.migration().drain.as_mut().unwrap().sides.clear();
    for (n, subnet) in [(1, "100.96.1.0/24"), (2, "100.96.2.0/24"), (3, "10.244.3.0/24")] {
        world.joins(&format!("n{n}"), subnet).subnets(n, &[(subnet, "Active")]);
    }
    world.put("Node/n3", json!({"status": {"addresses": [{"type": "InternalIP", "address": "172.30.0.3"}]}}));
    assert_eq!(world.flanneled(3).probed(), ["n3", "n1"]);
    world.migration().phase = Phase::Moving;
    assert_eq!(world.probed(), [""; 0], "a bare pod would make `kubectl drain` refuse");
}

#[test]
fn a_node_that_has_changed_sides_gets_no_pod_cidr_of_the_side_that_it_left() {
    let mut world = in_canary(podnet_allocates());
    world.subnets(1, &[("10.244.1.0/24", "Active"), ("100.96.1.0/24", "Staged")]).settle();
    let drain = world.migration().drain.as_mut().unwrap();
    drain.sides.insert("n1".into(), Side::To);
    drain.turn = Some(podnet::model::Turn { node: "n1".into(), step: Step::Joining, old_pod: None });
    world.put("Node/n1", json!({"spec": {"podCIDRs": [], "podCIDR": ""}}));
    let given = |world: &mut World| {
        let ranges = |action| if let Action::SetPodCidrs { pod_cidrs, .. } = action { Some(pod_cidrs) } else { None };
        world.decide().actions.into_iter().find_map(ranges).map(|it| podnet_crds::cidr::join(&it))
    };
    assert_eq!(given(&mut world), None);
    world.subnets(1, &[("10.244.1.0/24", "Draining"), ("100.96.1.0/24", "Active")]);
    assert_eq!(given(&mut world).unwrap(), "100.96.1.0/24");
}

#[test]
fn by_replacement_moving_does_not_end_while_an_old_node_is_being_created_again() {
    let mut world = in_canary(by_replacement());
    world.migration().phase = Phase::Moving;
    world.migration().drain.as_mut().unwrap().sides.insert("n1".into(), Side::To);
    world.objects.remove("Node/n2");
    assert_eq!(world.phase(), Phase::Moving);
    assert!(world.blocker().starts_with("Node/n2 (NodeDeleted)"), "{}", world.blocker());
}
