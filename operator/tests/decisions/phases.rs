//! What each phase of a move in place asks of the nodes, and waits for.

use podnet::addons;
use podnet::fleet::DesiredNetwork;
use podnet_crds::Phase;
use serde_json::json;

use crate::common::*;

pub const PHASES: [Phase; 5] = [Phase::Preparing, Phase::Canary, Phase::Moving, Phase::Verifying, Phase::Retiring];

impl World {
    /// The phases whose aim passes a test.
    pub fn desired_networks(&self, test: impl Fn(&DesiredNetwork) -> bool) -> Vec<Phase> {
        let mut world = self.clone();
        Vec::from_iter(PHASES.into_iter().filter(|phase| {
            world.migration().phase = *phase;
            test(&addons::desired(world.state.as_ref().unwrap()))
        }))
    }

    /// Whether a bare pod with this address, which nobody has accepted, halts the migration in `phase`.
    pub fn minds_risks(&self, phase: Phase, address: &str) -> bool {
        let mut world = self.clone();
        world.pod("default/bare", 2, address, "").migration().phase = phase;
        world.reason() == "RiskNotAccepted"
    }
}

#[test]
fn a_new_risk_halts_a_move_until_pods_may_have_been_evicted() {
    let minds = |phase| World::moving(2).minds_risks(phase, "10.244.2.5");
    assert_eq!([Phase::Canary, Phase::Moving].map(minds), [true, false]);
}

#[test]
fn hosts_are_audited_in_verifying_and_no_subnet_is_freed_without_their_word() {
    let mut world = World::moving(1);
    assert_eq!(
        (world.desired_networks(|it| it.audit), world.desired_networks(|it| it.free)),
        (vec![Phase::Verifying], vec![])
    );
    world.migration().phase = Phase::Verifying;
    world.confirm().put("NodeNetwork/n1", json!({"status": {"inUse": [{"cidr": "10.244.1.0/24", "sandboxes": 2}]}}));
    assert!(world.blocker().starts_with("Node/n1 (AddressInUse)"), "{}", world.blocker());
}

#[test]
fn a_node_that_served_the_canary_keeps_its_new_subnet_staged() {
    let mut world = World::moving(1);
    world.migration().phase = Phase::Canary;
    assert_eq!(world.given(), ["n1 10.244.1.0/24=Active,100.96.1.0/24=Staged"]);
}

#[test]
fn a_rollback_switches_at_once_unless_a_node_gets_a_subnet_that_others_do_not_route_yet() {
    let back = |second: &[(&str, &str)]| {
        let mut world = World::moving(2);
        world.web(1).subnets(2, second).range(OLD).announce();
        (world.phase(), world.given())
    };
    let (old, new) = ("10.244.2.0/24", "100.96.2.0/24");
    assert_eq!(back(&[(old, "Draining"), (new, "Active")]).0, Phase::Moving);
    assert_eq!(back(&[(old, "Active"), ("10.244.9.0/24", "Staged")]).0, Phase::Moving);
    let staged = format!("n2 {new}=Active,10.244.0.0/24=Staged");
    assert_eq!(back(&[(new, "Active")]), (Phase::Preparing, vec![staged]));
    assert_eq!(back(&[(new, "Active"), (old, "Staged")]), (Phase::Preparing, vec![]));
}

#[test]
fn the_canary_waits_for_a_node_that_moves() {
    let mut world = World::ready(2);
    world.applied(&[OLD, NEW], 24).subnets(2, &[("100.96.2.0/24", "Active")]).range(OLD).approve();
    world.subnets(2, &[("100.96.2.0/24", "Active"), ("10.244.2.0/24", "Staged")]).migration().phase = Phase::Canary;
    world.put("Node/n2", json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}));
    assert!(world.blocker().contains("NoProbeNode"), "{}", world.blocker());
}

#[test]
fn an_added_range_is_checked_wherever_the_earlier_ones_have_two_addresses_for_the_probes() {
    let is_checked = |pods: usize| {
        let mut world = World::ready(1);
        world.applied(&[OLD], 29).subnets(1, &[("10.244.0.0/29", "Active")]);
        for pod in 0..pods {
            world.pod(&format!("default/p{pod}"), 1, &format!("10.244.0.{}", pod + 2), "DaemonSet/p");
        }
        world.spec(json!({"podNetwork": {"cidrs": [OLD, NEW]}})).approve().migration().phase = Phase::Canary;
        world.subnets(1, &[("10.244.0.0/29", "Active"), ("100.96.0.0/29", "Staged")]).phase() == Phase::Canary
    };
    assert_eq!([0, 3, 4].map(is_checked), [true, true, false]);
}

#[test]
fn a_rollback_of_a_widening_switches_a_node_only_once_the_others_route_its_new_subnet() {
    let mut world = World::ready(2);
    world.range("10.244.0.0/15").approve();
    world.subnets(2, &[("10.245.0.0/24", "Active"), ("10.244.2.0/24", "Staged")]).range(OLD).announce();
    assert!(!world.migration().is_forward());
    assert_eq!((world.phase(), world.given()), (Phase::Preparing, vec![]));
    assert_eq!(world.confirm().given(), ["n2 10.245.0.0/24=Draining,10.244.2.0/24=Active"]);
}
