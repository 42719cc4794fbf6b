//! A stored state that is lost: put back from its copy, or else declared by the user.

use podnet::decide::decide;
use podnet::model::{Action, Install, Side, Step};
use podnet_crds::{Direction, Phase};
use serde_json::{Value, json};

use crate::common::*;
use crate::steps::midway;

impl World {
    /// Writes the status, and then loses every copy of the state.
    pub fn lose_state(&mut self) -> &mut Self {
        if let Some(status) = self.decide().status {
            self.put("NetworkConfig/cluster", json!({"status": null}));
            self.put("NetworkConfig/cluster", json!({"status": status}));
        }
        self.state = None;
        self
    }

    /// What the stalled status says. Nothing else is done.
    #[track_caller]
    fn asks(&mut self) -> String {
        let mut decision = self.decide();
        decision.actions.retain(|action| !matches!(action, Action::ApplyDefinition { .. }));
        assert_eq!((decision.state, decision.actions), (None, Vec::new()));
        let stalled = decision.status.unwrap().condition("Stalled").cloned().unwrap();
        assert_eq!((stalled.status.as_str(), stalled.reason.as_str()), ("True", "StateLost"));
        stalled.message
    }

    /// Runs the command that it names.
    #[track_caller]
    pub fn declare(&mut self) -> &mut Self {
        let mut data = json!({});
        for literal in self.asks().split("--from-literal=").skip(1) {
            let (key, rest) = literal.split_once("='").unwrap();
            data[key] = rest.split('\'').next().into();
        }
        self.put(STATE_MAP, json!({"data": data}))
    }
}

#[test]
fn either_copy_puts_the_other_back_before_anything_else_is_done() {
    let mut world = World::moving(2);
    world.web(2).decide();
    let state = world.state.take().unwrap();
    for (kept, lost) in [(STATE_MAP, STATE_COPY), (STATE_COPY, STATE_MAP)] {
        for damage in [Value::Null, json!({"content": "{}"})] {
            let mut world = world.clone();
            world.put(kept, json!({"data": state.encode()}));
            if !damage.is_null() {
                world.put(lost, json!({"data": damage}));
            }
            let decision = decide(&world.snapshot(), &Install::default(), world.now);
            assert_eq!((decision.state.as_ref(), decision.actions), (Some(&state), Vec::new()));
        }
    }
}

#[test]
fn the_command_that_is_named_works_in_every_phase_and_direction() {
    for direction in [Direction::Forward, Direction::Rollback] {
        for phase in [Phase::Preparing, Phase::Moving, Phase::Verifying] {
            let mut world = World::moving(2);
            (world.migration().direction, world.migration().phase) = (direction, phase);
            world.range(if direction == Direction::Forward { NEW } else { OLD }).web(2).publish();
            world.lose_state().declare().decide();
            let migration = world.migration();
            assert_eq!((migration.plan.as_str(), migration.direction), (PLAN, direction), "{phase:?}");
            assert_eq!(world.snapshot().table().peers["n1"].subnets.len(), 2);
        }
    }
}

#[test]
fn a_move_that_was_retiring_is_declared_done() {
    let mut world = World::moving(2);
    world.migration().phase = Phase::Retiring;
    world.lose_state().declare().decide();
    let state = world.state.unwrap();
    assert_eq!((state.applied, state.migration), (network(NEW), None));
}

#[test]
fn a_change_that_only_awaited_approval_does_not_begin() {
    let mut world = World::planning(2);
    assert_eq!(world.lose_state().declare().reason(), "AwaitingApproval");
    assert_eq!(world.state.unwrap().migration, None);
}

#[test]
fn each_node_stays_on_its_side() {
    let mut world = midway(json!({"addon": {"type": "Builtin"}}), Step::Probing);
    world.obeyed(json!({})).lose_state().declare().decide();
    let drain = world.migration().drain.clone().unwrap();
    assert_eq!(Vec::from_iter(drain.sides.into_values()), [Side::To, Side::To, Side::From]);
    assert!(world.publish().snapshot().table().header.unwrap().transit);
}

#[test]
fn a_node_that_podnet_had_deleted_is_created_again() {
    let mut world = crate::flannel::in_canary(crate::flannel::podnet_allocates());
    world.subnets(1, &[("10.244.1.0/24", "Active"), ("100.96.0.0/24", "Staged")]);
    let turn = podnet::model::Turn { node: "n1".into(), step: Step::Recreating, old_pod: None };
    world.migration().drain.as_mut().unwrap().turn = Some(turn);
    world.put("ConfigMap/kube-system/podnet-saved-node", json!({})).publish().objects.remove("Node/n1");
    let actions = world.lose_state().declare().decide().actions;
    assert!(actions.iter().any(|action| matches!(action, Action::RecreateNode { node, .. } if node == "n1")));
}

#[test]
fn a_declaration_that_is_wrong_names_the_cause_and_changes_nothing() {
    let mut world = World::moving(2);
    world.web(2).publish().lose_state();
    let (old, new) = (json!(network(OLD)).to_string(), json!(network(NEW)).to_string());
    for (data, cause) in [
        (json!({"from": old}), "node n1 uses 100.96.1.0/24"),
        (json!({"from": new}), "node n1 uses 10.244.1.0/24"),
        (json!({"from": OLD}), "`from` is no network"),
        (json!({"from": old, "to": "{cidrs: [], addon: Builtin}"}), "`to` is no network"),
        (json!({"from": old, "to": "{cidrs: [10.32.0.0/12], addon: Weave}"}), "no migration leads"),
    ] {
        let message = world.clone().put(STATE_MAP, json!({"data": data})).asks();
        assert!(message.contains(cause) && message.contains(&format!("to='{new}'`")), "{message}");
    }
}

#[test]
fn without_a_status_the_spec_is_offered_only_if_the_nodes_agree() {
    let mut world = World::ready(2);
    world.state = None;
    assert!(world.clone().range(NEW).asks().contains("RANGE"));
    assert_eq!(world.declare().reason(), "NetworkReady");
}

#[test]
fn a_state_without_a_copy_is_written_again_in_the_present_format() {
    let mut world = World::ready(1);
    let state = world.state.take().unwrap();
    world.put(STATE_MAP, json!({"data": state.encode()}));
    assert_eq!(world.snapshot().maps_without(&state), ["podnet-state", "podnet-state-copy"]);
}
