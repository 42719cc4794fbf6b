//! When a batch ends, which nodes come next, and how much one pass takes on.

use chrono::TimeDelta;
use podnet::model::{Action, Answer};
use podnet_crds::Phase;
use serde_json::json;

use crate::common::*;
use crate::eviction::{answer, between_batches};

impl World {
    /// Whether the next pass asks for the checks that come before a batch.
    fn wants_batch(&mut self) -> bool {
        self.decide().actions.iter().any(|it| matches!(it, Action::RunChecks(_)))
    }

    /// Puts bare pods on a node.
    fn crowd(&mut self, n: usize, pods: usize) -> &mut Self {
        for pod in 0..pods {
            self.pod(&format!("default/p{n}-{pod}"), n, &format!("10.244.{n}.77"), "");
        }
        self
    }

    fn blockers_in_all(&mut self) -> usize {
        let migration = self.status().migration.unwrap();
        migration.blockers.len() + migration.blockers_omitted as usize
    }
}

fn in_batch(node: &str) -> World {
    let mut world = between_batches();
    world.migration().batch = vec![node.into()];
    world
}

#[test]
fn only_the_pods_of_the_batch_go() {
    in_batch("n2").evicts(&["web-2"]);
}

#[test]
fn a_batch_waits_for_its_pods_to_stop_unless_they_linger() {
    let mut world = in_batch("n1");
    assert!(!world.wants_batch());
    world.put("Pod/default/web-1", json!({"metadata": {"deletionTimestamp": NOW}})).successor("web-4", 1, true).now +=
        TimeDelta::seconds(29);
    assert!(!world.wants_batch());
    world.now += TimeDelta::seconds(1);
    assert!(world.wants_batch());
}

#[test]
fn a_batch_waits_for_a_withdrawal_and_for_a_switchover() {
    let mut world = in_batch("n1");
    world.memory.withdrew("default/web-1", "web-1", Answer::Accepted, world.now);
    assert!(!world.holds("web-1", "Withdrawing").wants_batch());

    let mut world = in_batch("n1");
    world.moved("web-1").pod("default/db-0", 1, "10.244.1.20", "StatefulSet/db");
    world.pinned(json!({"app": "db"})).accept("DisruptionBudget");
    assert!(!world.holds("db-0", "Switchover").wants_batch());
}

#[test]
fn a_rollout_begins_a_batch_only_where_that_has_room() {
    let mut world = between_batches();
    answer(world.rolling(3).moved("web-1"), |_, _| false);
    assert_eq!(world.migration().batch, ["n2"]);
    let mut world = between_batches();
    world.rolling(3).moved("web-1").pod("default/logs", 1, "10.244.1.5", "DaemonSet/logs");
    answer(&mut world, |_, _| false);
    assert_eq!(world.migration().batch, ["n1"]);
}

#[test]
fn waves_do_not_hold_a_pod_that_comes_late() {
    let wave = json!({"name": "first", "namespaceSelector": {"matchLabels": {"tier": "none"}}, "pauseAfter": true});
    let mut world = World::moving(1);
    world.web(2).spec(json!({"migration": {"waves": [wave]}})).evicts(&[]).migration().phase = Phase::Verifying;
    world.evicts(&["web-1"]);
}

#[test]
fn a_pass_looks_past_any_number_of_blocked_pods_only_while_it_has_nothing_to_do() {
    let mut world = in_batch("n1");
    world.moved("web-2").crowd(2, 2100);
    assert!(world.clone().blockers_in_all() <= 2001, "web-1 is due");
    assert!(world.moved("web-1").wants_batch(), "web-3 comes after them");
    assert!(world.pod("default/logs", 1, "10.244.1.5", "DaemonSet/logs").migration().batch.pop().is_some());
    assert!(world.blockers_in_all() <= 2001, "n1 is the next batch");
}

#[test]
fn a_pass_asks_for_at_most_4000_restarts_and_counts_the_pods_that_it_does_not_name() {
    let mut world = World::moving(1);
    assert_eq!(world.crowd(1, 4001).accept("BarePod").disrupted().len(), 4000);
    let mut world = World::moving(1);
    world.crowd(1, 70);
    for pod in 0..70 {
        world.put(&format!("Pod/default/p1-{pod}"), json!({"metadata": {"deletionTimestamp": NOW}}));
    }
    assert_eq!(world.blockers_in_all(), 70);
}
