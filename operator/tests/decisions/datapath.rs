//! Changes of the MTU and the backend.

use podnet::model::{Action, Stage};
use podnet_crds::Severity::{Error, Note};
use podnet_crds::{Backend, Direction, Phase};
use serde_json::{Value, json};

use crate::common::*;

impl World {
    /// Has every agent report one shared link with this MTU.
    pub fn linked(&mut self, mtu: u32) -> &mut Self {
        self.reporting(json!({"uplink": {"mtu": mtu, "ranges": ["172.30.0.0/24"], "ipv6": true}}))
    }

    fn reporting(&mut self, status: Value) -> &mut Self {
        for object in Vec::from_iter(self.objects.keys().filter(|it| it.starts_with("NodeNetwork/")).cloned()) {
            self.put(&object, json!({"status": status}));
        }
        self
    }

    /// Has every agent confirm the present phase.
    pub fn confirm(&mut self) -> &mut Self {
        let checkpoint = self.announce().publish().migration().checkpoint();
        self.reporting(json!({"checkpoint": checkpoint}))
    }

    pub fn phase(&mut self) -> Phase {
        self.status().migration.unwrap().phase
    }

    /// The backend and MTU that nodes are told to send by, and the stage.
    fn orders(&mut self) -> (Backend, Option<u32>, Option<Stage>) {
        let snapshot = self.announce().publish().publish().snapshot();
        let header = snapshot.table().header.unwrap().clone();
        (header.backend, header.mtu, header.retuning.map(|it| it.stage))
    }

    pub fn blocker(&mut self) -> String {
        self.status().migration.unwrap().blockers.first().map(ToString::to_string).unwrap_or_default()
    }
}

fn asking(addon: Value) -> World {
    let mut world = World::ready(3);
    world.web(3).linked(1500).publish().publish().spec(json!({"addon": addon}));
    world
}

fn direct() -> Value {
    json!({"builtin": {"backend": "HostGateway"}})
}

fn passed() -> Value {
    json!({"retuning": {"trial": {"crossed": true, "settled": true, "faults": []}}})
}

#[test]
fn a_new_mtu_needs_no_approval_and_restarts_neither_a_pod_nor_an_agent() {
    let mut world = asking(json!({"mtu": 1300}));
    world.state.as_mut().unwrap().spent_approval = Some(PLAN.into());
    world.spec(json!({"migration": {"approval": {"plan": PLAN}}}));
    assert_eq!(world.orders(), (Backend::Vxlan, Some(0), Some(Stage::Accept)));
    let applies = |it: &Action| matches!(it, Action::ApplyAddon { workload, .. } if workload.name == "podnet-mtu");
    assert!(world.decide().actions.iter().any(applies));
    assert_eq!(world.confirm().orders(), (Backend::Vxlan, Some(0), Some(Stage::Try)));
    for (phase, stage) in
        [(Phase::Moving, Stage::Switch), (Phase::Verifying, Stage::Switch), (Phase::Retiring, Stage::Drop)]
    {
        assert_eq!(world.confirm().reporting(passed()).orders(), (Backend::Vxlan, Some(1300), Some(stage)));
        assert_eq!((world.phase(), world.disrupted()), (phase, Vec::new()));
    }
    assert_eq!(world.confirm().orders(), (Backend::Vxlan, Some(1300), None));
    assert_eq!((world.reason(), world.disrupted()), ("NetworkReady".into(), Vec::new()));
    let state = world.state.clone().unwrap();
    assert_eq!((state.template.mtu, state.spent_approval.as_deref()), (None, Some(PLAN)));
    world.spec(json!({"agent": {"image": "next"}})).decide();
    assert_eq!(world.state.unwrap().template.mtu, Some(1300));
}

#[test]
fn the_plan_names_a_link_that_is_too_small_and_nodes_that_share_none() {
    asking(json!({"mtu": 1451})).raises("InvalidMTU", Error, "n1, n2, n3, where pods need");
    asking(json!({"mtu": 1451, "builtin": {"backend": "HostGateway"}})).spares("InvalidMTU").spares("NoSharedLink");
    let mut apart = asking(direct());
    apart.put("Node/n3", json!({"status": {"addresses": [{"type": "InternalIP", "address": "172.31.0.3"}]}}));
    apart.put("NodeNetwork/n3", json!({"status": {"uplink": {"ranges": ["172.31.0.0/24"]}}}));
    assert_eq!(apart.raises("NoSharedLink", Error, "n1 reaches n3 only through a router").reason(), "NoSharedLink");
    let mut routed = asking(direct());
    routed.reporting(json!({"uplink": {"ranges": []}})).raises("NoSharedLink", Error, "n1 reaches n2");
}

#[test]
fn a_backend_waits_for_approval_and_a_failed_trial_names_the_node() {
    let mut world = asking(direct());
    assert_eq!((world.reason().as_str(), world.orders()), ("AwaitingApproval", (Backend::Vxlan, Some(0), None)));
    assert_eq!(world.approve().confirm().phase(), Phase::Canary);
    let faults = json!([{"peer": "n2", "family": "IPv4", "symptom": "Filtered", "size": 1500}]);
    world.confirm().reporting(passed());
    for node in ["n1", "n3"] {
        world.put(
            &format!("NodeNetwork/{node}"),
            json!({"status": {"retuning": {"trial": {"crossed": false, "faults": faults}}}}),
        );
    }
    assert_eq!((world.reason().as_str(), world.orders().0), ("CheckFailed", Backend::Vxlan));
    assert!(world.blocker().starts_with("Node/n2 (CheckFailed): in a trial of HostGateway"), "{}", world.blocker());
    assert_eq!(world.migration().history.failures.listed.len(), 1);
    assert_eq!(world.reporting(passed()).orders(), (Backend::HostGateway, Some(0), Some(Stage::Switch)));
    world.spec(json!({"addon": {"builtin": null}}));
    assert_eq!(world.orders(), (Backend::Vxlan, Some(0), Some(Stage::Switch)));
    assert_eq!(world.migration().direction, Direction::Rollback);
}

#[test]
fn a_pod_that_cannot_be_resized_and_an_open_connection_wait_for_the_user() {
    let mut world = asking(direct());
    world.approve().confirm().put("NodeNetwork/n2", json!({"status": {"retuning": {"unresized": "default/vm"}}}));
    assert!(world.blocker().starts_with("Node/n2 (PodNotResized): default/vm"));
    world.spec(json!({"migration": {"approval": {"acceptedRisks": ["PodNotResized:Node/n2"]}}}));
    assert_eq!(world.phase(), Phase::Canary);

    world.migration().phase = Phase::Verifying;
    let uses = json!([{"cidr": "10.244.1.0/24", "sandboxes": 0, "connectionsTo": ["10.244.9.9", "10.244.3.10"]}]);
    world.confirm().put("NodeNetwork/n1", json!({"status": {"inUse": uses}}));
    assert!(world.blocker().contains("(ConnectionOpen): a connection from this host to pod default/web-3"));
    let accepted = ["PodNotResized", "ConnectionOpen:Pod/default/web-3"];
    world.spec(json!({"migration": {"approval": {"acceptedRisks": accepted}}}));
    assert!(world.blocker().contains("ProbeStarting"), "{}", world.blocker());
}

#[test]
fn an_mtu_goes_ahead_of_new_ranges_whose_plan_id_stays_and_gives_way_to_another_mtu() {
    let mut world = asking(json!({"mtu": 1300}));
    assert_eq!(world.clone().range("172.30.0.0/16").reason(), "OverlapsNodeAddress");
    world.range(NEW).raises("MigrationQueued", Note, NEW);
    assert!(world.migration().datapath.is_some() && world.migration().plan != PLAN);
    assert_eq!(world.spec(json!({"addon": {"mtu": 1280}})).status().migration.unwrap().direction, Direction::Rollback);
    for _ in 0..10 {
        world.state.as_ref().unwrap().running().is_some().then(|| world.confirm().reporting(passed()).announce());
    }
    assert_eq!((world.status().migration.unwrap().plan, world.orders().1), (PLAN.into(), Some(1280)));

    let mut moving = World::moving(1);
    moving.spec(json!({"addon": {"mtu": 1300}})).raises("MigrationQueued", Note, "VXLAN with MTU 1300 waits");
}

#[test]
fn every_one_of_them_waits_for_agents_that_can_make_it() {
    let ranges = |more: &str| json!({"podNetwork": {"cidrs": [OLD, more]}});
    for change in [json!({"addon": {"mtu": 1300}}), json!({"addon": direct()}), ranges(NEW), ranges("fd00::/48")] {
        let mut world = asking(json!({}));
        world.spec(json!({"migration": {"approval": {"acceptedRisks": ["NoAddress"]}}})).spec(change.clone());
        world.put("NodeNetwork/n2", json!({"status": {"capabilities": null, "uplink": null}}));
        world.put("Node/n2", json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}));
        world.approve().raises("AgentOutdated", Note, "not current");
        assert!(world.state.unwrap().migration.is_none(), "{change}");
    }
}

#[test]
fn a_state_lost_during_a_change_that_needs_no_approval_does_not_revive_an_earlier_one() {
    let mut world = asking(json!({"mtu": 1300}));
    world.state.as_mut().unwrap().spent_approval = Some(PLAN.into());
    world.spec(json!({"migration": {"approval": {"plan": PLAN}}})).confirm().lose_state().declare().decide();
    assert!(world.migration().is_running() && world.migration().datapath.is_some());
    assert_eq!(world.state.unwrap().spent_approval.as_deref(), Some(PLAN));
}

#[test]
fn a_declared_state_keeps_the_backend_and_the_mtu_that_the_nodes_send_by() {
    let mut world = asking(json!({"mtu": 1300, "builtin": {"backend": "HostGateway"}}));
    assert_eq!(world.orders(), (Backend::Vxlan, Some(0), None));
    assert_eq!(world.publish().publish().lose_state().declare().orders(), (Backend::Vxlan, Some(0), None));
    assert_eq!(world.reason(), "AwaitingApproval");
}

#[test]
fn a_rollback_sends_by_the_earlier_backend_at_once_and_only_verifying_audits() {
    let mut world = asking(direct());
    assert_eq!(world.approve().desired_networks(|it| it.audit), [Phase::Verifying]);
    assert_eq!(world.desired_networks(|it| it.retuning.unwrap().returns), []);
    world.migration().direction = Direction::Rollback;
    assert_eq!(
        world.desired_networks(|it| !it.retuning.unwrap().returns || it.retuning.unwrap().stage == Stage::Accept),
        []
    );
}

#[test]
fn a_node_that_loses_packets_halts_the_change_before_the_earlier_mtu_goes() {
    let mut world = asking(json!({"mtu": 1300}));
    assert_eq!(world.confirm().confirm().reporting(passed()).phase(), Phase::Moving);
    assert_eq!(world.migration().history.checks[&Phase::Canary].paths, 6, "three nodes try two peers each");
    world.loses(1, &[3], "Filtered").loses(2, &[3], "Filtered").loses(3, &[1, 2], "Filtered");
    assert_eq!(world.confirm().phase(), Phase::Verifying);
    assert_eq!((world.confirm().phase(), world.reason()), (Phase::Verifying, "CheckFailed".into()));
}

#[test]
fn a_node_whose_pods_are_being_resized_says_so() {
    let mut world = asking(json!({"mtu": 1300}));
    world.announce().publish().put("NodeNetwork/n1", json!({"status": {"retuning": {"resizing": true}}}));
    assert!(world.blocker().starts_with("Node/n1 (Resizing)"), "{}", world.blocker());
}

#[test]
fn a_trial_waits_for_a_node_that_is_being_created_again() {
    let mut world = asking(direct());
    world.approve().confirm().phase();
    world.confirm().reporting(passed()).put("NodeNetwork/n3", json!({"status": {"retuning": null}}));
    world.objects.remove("Node/n3");
    assert_eq!((world.phase(), &world.blocker()[..21]), (Phase::Canary, "Node/n3 (NodeDeleted)"));
}

#[test]
fn an_outdated_agent_holds_a_change_while_its_node_is_being_created_again() {
    let mut world = asking(json!({"mtu": 1300}));
    world.put("NodeNetwork/n2", json!({"status": {"capabilities": null}})).objects.remove("Node/n2");
    world.raises("AgentOutdated", Note, "on n2, its agent is not current");
    assert!(world.state.as_ref().unwrap().migration.is_none());
    world.memory.departures.insert("n2".into(), world.now - chrono::TimeDelta::seconds(10));
    world.spares("AgentOutdated");
}
