//! A migration stops at the first harm: how many pods a workload loses, and what happens when one does not come back.

use chrono::TimeDelta;
use podnet::model::{Action, Answer, FailedMounts, Step};
use podnet_crds::{Direction, Phase};
use serde_json::{Value, json};

use crate::common::*;
use crate::steps::{at, settled};

const WEB: &str = "Deployment/default/web";

impl World {
    /// Gives `web` a Deployment with this `maxUnavailable`.
    pub fn allowing(&mut self, max_unavailable: &str) -> &mut Self {
        let replicas = self.objects["ReplicaSet/default/web"]["spec"]["replicas"].clone();
        let strategy = json!({"rollingUpdate": {"maxUnavailable": max_unavailable}});
        self.put(WEB, json!({"spec": {"replicas": replicas, "strategy": strategy}}))
    }

    /// A pod of `web` that is created now, in the new range.
    pub fn successor(&mut self, name: &str, n: usize, is_ready: bool) -> &mut Self {
        let (key, now) = (format!("default/{name}"), self.now);
        self.pod(&key, n, &format!("100.96.{n}.{}", self.objects.len()), "ReplicaSet/web").set_ready(&key, is_ready);
        self.put(&format!("Pod/{key}"), json!({"metadata": {"creationTimestamp": now}}))
    }

    /// Has the next pass take exactly this pod, which goes at once.
    #[track_caller]
    pub fn gives(&mut self, pod: &str) -> &mut Self {
        self.evicts(&[pod]).objects.remove(&format!("Pod/default/{pod}"));
        self
    }

    /// The same, with a successor that is ready.
    #[track_caller]
    pub fn replace(&mut self, pod: &str, successor: &str) -> &mut Self {
        self.gives(pod).successor(successor, 1, true)
    }

    pub fn after(&mut self, seconds: i64) -> &mut Self {
        self.now += TimeDelta::seconds(seconds);
        self
    }

    fn container(&mut self, pod: &str, restarts: u32, state: Value) -> &mut Self {
        let status = json!({"name": "app", "restartCount": restarts, "state": state});
        self.put(&format!("Pod/default/{pod}"), json!({"status": {"containerStatuses": [status]}}))
    }

    fn waits_as(&mut self, pod: &str, reason: &str) -> &mut Self {
        self.container(pod, 0, json!({"waiting": {"reason": reason}}))
    }

    /// Takes a pod off its node. With `is_refused`, the scheduler has said that it finds none.
    fn unplaced(&mut self, pod: &str, is_refused: bool) -> &mut Self {
        let refusal =
            json!([{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "0/3 nodes"}]);
        let status = json!({"podIPs": null, "conditions": is_refused.then_some(refusal)});
        self.put(&format!("Pod/default/{pod}"), json!({"spec": {"nodeName": null}, "status": status}))
    }

    #[track_caller]
    fn halts(&mut self, words: &[&str]) -> &mut Self {
        let stalled = self.evicts(&[]).status().condition("Stalled").cloned().unwrap();
        assert_eq!((&*stalled.status, &*stalled.reason), ("True", "WorkloadUnhealthy"));
        assert!(words.iter().all(|word| stalled.message.contains(word)), "{stalled:?}");
        self
    }

    #[track_caller]
    fn works(&mut self) -> &mut Self {
        assert!(self.status().is("Reconciling"), "{:?}", self.status().condition("Ready"));
        self
    }
}

/// Eight replicas, of which two may be down.
fn eight() -> World {
    World::moving(8).web(8).allowing("25%").clone()
}

#[test]
fn a_workload_loses_one_pod_and_then_as_many_as_its_strategy_allows() {
    let mut world = eight();
    world.gives("web-1").evicts(&[]).successor("a", 1, false).after(100).evicts(&[]).holds("a", "PodStarting").works();
    world.set_ready("default/a", true).evicts(&["web-2", "web-3"]);
    for pod in ["web-2", "web-3"] {
        world.memory.disrupted(&format!("default/{pod}"), pod, Answer::Accepted, world.now);
    }
    world.evicts(&[]).successor("b", 1, true).evicts(&["web-4"]);
    for strategy in [json!({"type": "Recreate"}), json!({"rollingUpdate": {"maxUnavailable": 0}})] {
        eight().put(WEB, json!({"spec": {"strategy": strategy}})).replace("web-1", "a").evicts(&["web-2"]);
    }
}

#[test]
fn a_daemon_set_keeps_to_its_own_strategy() {
    for (strategy, next) in [("RollingUpdate", &["logs-2", "logs-3"][..]), ("OnDelete", &["logs-2"])] {
        let mut world = World::moving(5);
        (1..=5)
            .for_each(|n| _ = world.pod(&format!("default/logs-{n}"), n, &format!("10.244.{n}.5"), "DaemonSet/logs"));
        let spec = json!({"updateStrategy": {"type": strategy, "rollingUpdate": {"maxUnavailable": "30%"}}});
        world.put("DaemonSet/default/logs", json!({"spec": spec, "status": {"desiredNumberScheduled": 5}}));
        world.gives("logs-1").evicts(&[]).pod("default/logs-6", 1, "100.96.1.5", "DaemonSet/logs");
        world.put("Pod/default/logs-6", json!({"metadata": {"creationTimestamp": NOW}})).evicts(next);
    }
}

#[test]
fn a_successor_counts_once_it_has_been_ready_for_long_enough() {
    let just_now = json!({"status": {"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": NOW}]}});
    let mut patient = eight();
    patient.put(WEB, json!({"spec": {"minReadySeconds": 30}})).replace("web-1", "a");
    let mut crashed = eight();
    crashed.replace("web-1", "a").container("a", 1, json!({"running": {}}));
    for mut world in [patient, crashed] {
        world.put("Pod/default/a", just_now.clone()).after(30).evicts(&[]).after(1).evicts(&["web-2", "web-3"]);
    }
}

#[test]
fn an_old_pod_that_recovers_does_not_pass_for_the_successor() {
    let mut world = eight();
    let just_now = json!({"status": {"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": NOW}]}});
    world.container("web-8", 1, json!({"running": {}})).put("Pod/default/web-8", just_now);
    world.gives("web-1").successor("a", 1, false).after(31).evicts(&[]);
    world.waits_as("a", "ImagePullBackOff").halts(&["default/a", "ImagePullBackOff"]);
}

#[test]
fn a_short_workload_gives_no_second_pod_while_a_successor_is_yet_to_be_created() {
    let mut world = World::moving(4);
    world.web(4).allowing("25%").set_ready("default/web-4", false).waits_as("web-4", "CrashLoopBackOff").gives("web-4");
    world.successor("sick", 4, false).waits_as("sick", "CrashLoopBackOff").evicts(&["web-1"]);
    let end = world.now + TimeDelta::seconds(60);
    world.put("Pod/default/web-1", json!({"metadata": {"deletionTimestamp": end}}));
    // It has as many pods as before, though nothing has replaced the one that takes a minute to stop.
    world.container("sick", 0, json!({"running": {}})).set_ready("default/sick", true).evicts(&[]);
    world.after(59).evicts(&[]).after(1).objects.remove("Pod/default/web-1");
    world.evicts(&[]).after(1).evicts(&[]).successor("a", 1, false).evicts(&[]);
    world.set_ready("default/a", true).evicts(&["web-2"]);
}

#[test]
fn the_move_ends_only_when_its_last_successor_is_ready() {
    let mut world = World::moving(2);
    world.web(2).replace("web-1", "a").gives("web-2").successor("b", 2, false);
    assert_eq!(world.phase(), Phase::Moving);
    assert_eq!(world.set_ready("default/b", true).phase(), Phase::Verifying);
}

#[test]
fn a_successor_that_mounts_what_is_missing_halts_and_one_whose_volume_is_slow_does_not() {
    let reads =
        |world: &mut World| world.decide().actions.iter().any(|it| matches!(it, Action::ReadFailedMounts { .. }));
    for (message, is_missing) in [
        (r#"secret "tls" not found"#, true),
        ("configmap references non-existent config key: app.conf", true),
        ("hostPath type check failed: /srv is not a directory", true),
        (r#"path "/mnt/disk" does not exist"#, true),
        ("driver name disk.example.com not found in the list of registered CSI drivers", false),
        ("failed to sync secret cache: timed out waiting for the condition", false),
    ] {
        let mut world = eight();
        world.gives("web-1").successor("a", 1, false).put("Pod/default/a", json!({"status": {"podIPs": null}}));
        assert!(!reads(world.after(9)) && reads(world.after(1)));
        let read = FailedMounts { uid: "a".into(), messages: vec![message.into()], read_at: world.now };
        world.memory.failed_mounts.insert("default/a".into(), read);
        assert!(!reads(&mut world));
        if is_missing {
            world.halts(&[WEB, "default/a", message])
        } else {
            world.evicts(&[]).works()
        };
        world.put("Pod/default/a", json!({"status": {"podIPs": [{"ip": "100.96.1.9"}]}})).works();
    }
}

#[test]
fn a_successor_that_cannot_start_halts_every_workload_until_it_is_mended() {
    for reason in ["ErrImagePull", "ImagePullBackOff", "CreateContainerConfigError", "CrashLoopBackOff"] {
        let mut world = eight();
        world.gives("web-1").successor("a", 1, false).waits_as("a", "ContainerCreating").works();
        world.pod("default/logs", 1, "10.244.1.5", "DaemonSet/logs").waits_as("a", reason);
        world.halts(&[WEB, "default/a", reason]).after(3600).halts(&[]);
        world.set_ready("default/a", true).evicts(&["logs", "web-2", "web-3"]).works();
    }
}

#[test]
fn a_successor_that_crashes_after_it_was_ready_halts_too() {
    let mut world = eight();
    world.replace("web-1", "a").spec(json!({"migration": {"paused": true}})).decide();
    world.after(3000).spec(json!({"migration": {"paused": false}})).set_ready("default/a", false);
    world.clone().container("a", 1, json!({"terminated": {"exitCode": 1}})).works();
    world.container("a", 2, json!({"terminated": {"exitCode": 1}})).halts(&["keeps crashing"]);
}

#[test]
fn a_successor_with_no_node_halts_once_the_old_pod_is_out_of_its_way() {
    let mut world = eight();
    world.evicts(&["web-1"]).successor("a", 1, false).unplaced("a", true);
    world.put("Pod/default/web-1", json!({"metadata": {"deletionTimestamp": world.now + TimeDelta::seconds(60)}}));
    world.clone().unplaced("a", false).after(19).works().after(1).halts(&["scheduler has not looked"]);
    world.after(60).works().objects.remove("Pod/default/web-1");
    world.after(19).works().after(1).halts(&["default/a", "0/3 nodes"]);
}

#[test]
fn a_successor_that_is_never_created_halts() {
    let refused =
        |why: &str| json!({"status": {"conditions": [{"type": "ReplicaFailure", "status": "True", "message": why}]}});
    let mut world = eight();
    world.gives("web-1").clone().put(WEB, refused("violates PodSecurity")).halts(&["PodSecurity"]);
    world.clone().put(WEB, refused("exceeded quota: q")).works().after(20).halts(&["quota"]);
    world.clone().after(19).works().after(1).halts(&["no new pod"]);
    world.clone().put(WEB, json!({"spec": {"replicas": 7}})).after(20).works();

    let mut lone = World::moving(1);
    lone.pod("default/db", 1, "10.244.1.5", "Database/db").accept("SingleReplica").gives("db");
    lone.after(20).halts(&["Database/default/db"]);
    let mut deleted = World::moving(1);
    deleted.web(1).allowing("25%").accept("SingleReplica").gives("web-1").objects.remove(WEB);
    assert_eq!(deleted.after(20).phase(), Phase::Verifying);
}

#[test]
fn accepting_a_workload_lets_the_move_go_on_past_that_one_alone() {
    let mut world = eight();
    world.gives("web-1").successor("a", 1, false).waits_as("a", "ErrImagePull");
    world.accept("WorkloadUnhealthy:Deployment/default/other").halts(&[]);
    world.accept(&format!("WorkloadUnhealthy:{WEB}")).evicts(&["web-2"]).works();

    let mut slow = eight();
    slow.gives("web-1").successor("a", 1, false).accept("WorkloadUnhealthy").evicts(&[]).after(120).evicts(&["web-2"]);
}

#[test]
fn a_workload_that_was_unwell_before_halts_nothing_and_gives_one_pod_at_a_time() {
    let mut world = World::moving(4);
    world.web(4).allowing("25%").set_ready("default/web-4", false).waits_as("web-4", "CrashLoopBackOff").gives("web-4");
    world.successor("sick", 4, false).evicts(&[]).waits_as("sick", "CrashLoopBackOff");
    world.gives("web-1").works().clone().after(20).halts(&[]);
    world.after(1).successor("a", 1, false).evicts(&[]).works().after(60).works();
    world.clone().waits_as("a", "ErrImagePull").halts(&["default/a"]);
    world.set_ready("default/a", true).evicts(&["web-2"]).works();

    let mut stranger = eight();
    stranger.pod("default/new", 1, "100.96.1.5", "ReplicaSet/new").set_ready("default/new", false);
    stranger.waits_as("new", "ErrImagePull").evicts(&["web-1"]).works();
}

#[test]
fn a_first_successor_with_no_readiness_probe_must_run_for_a_while() {
    let unprobed = |world: &World| {
        let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": world.now});
        json!({"spec": {"containers": [{"name": "app"}]}, "status": {"conditions": [ready]}})
    };
    let mut world = World::moving(3);
    let started = unprobed(&world);
    world.web(3).replace("web-1", "a").put("Pod/default/a", started).after(10).evicts(&[]).works();
    let started = unprobed(world.after(1).replace("web-2", "b"));
    world.put("Pod/default/b", started).evicts(&["web-3"]);
}

#[test]
fn pods_that_a_custom_owner_has_scaled_away_are_not_owed() {
    let mut world = World::moving(4);
    (1..=4).for_each(|n| _ = world.pod(&format!("default/web-{n}"), n, &format!("10.244.{n}.5"), "Shard/web"));
    let replace = |world: &mut World, n: usize| {
        let created = json!({"metadata": {"creationTimestamp": world.now}});
        world.pod(&format!("default/new-{n}"), n, &format!("100.96.{n}.5"), "Shard/web");
        world.put(&format!("Pod/default/new-{n}"), created);
    };
    replace(world.accept("SingleReplica").gives("web-1"), 1);
    world.spec(json!({"migration": {"paused": true}})).decide();
    world.objects.remove("Pod/default/web-4");
    replace(world.spec(json!({"migration": {"paused": false}})).gives("web-2"), 2);
    world.after(60).evicts(&["web-3"]).works();
}

#[test]
fn a_stateful_set_with_a_failing_pod_goes_on_only_once_it_is_accepted() {
    let mut world = World::moving(4);
    (1..=3).for_each(|n| _ = world.pod(&format!("default/db-{n}"), n, &format!("10.244.{n}.5"), "StatefulSet/db"));
    world.put("StatefulSet/default/db", json!({"spec": {"replicas": 4}}));
    world.pod("default/db-4", 4, "100.96.4.5", "StatefulSet/db").set_ready("default/db-4", false);
    world.waits_as("db-4", "CrashLoopBackOff").evicts(&[]);
    world.accept("WorkloadUnhealthy:StatefulSet/default/db").gives("db-3").evicts(&[]);
}

#[test]
fn a_rollout_whose_new_pod_fails_halts_though_no_old_one_has_gone() {
    let mut world = World::moving(3);
    world.rolling(3).roll().successor("a", 1, false).works().waits_as("a", "ErrImagePull").halts(&["default/a"]);
}

#[test]
fn a_rollback_restarts_the_pods_that_failed_whatever_else_has() {
    let mut world = World::moving(3);
    world.web(3).gives("web-1").successor("a", 1, false).waits_as("a", "CrashLoopBackOff").halts(&[]);
    world.range(OLD).decide();
    let now = world.now;
    assert_eq!(world.migration().direction, Direction::Rollback);
    world.migration().enter(Phase::Moving, now);
    for n in 1..=3 {
        world.subnets(n, &[(&format!("10.244.{n}.0/24"), "Active"), (&format!("100.96.{n}.0/24"), "Draining")]);
        let written = json!([{"manager": "podnet", "subresource": "status", "time": NOW}]);
        world.put(&format!("NodeNetwork/n{n}"), json!({"metadata": {"managedFields": written}}));
    }
    world.evicts(&["a"]).works();

    // The rollback's own harm halts it, but for the rescue.
    world.migration().batch = vec!["n2".into()];
    world.pod("default/logs-2", 2, "100.96.2.5", "DaemonSet/logs").pod("default/x", 3, "100.96.3.6", "DaemonSet/x");
    world.evicts(&["logs-2", "a"]).objects.remove("Pod/default/logs-2");
    world.put("DaemonSet/default/logs", json!({"status": {"desiredNumberScheduled": 1}}));
    assert_eq!(world.after(20).evicts(&["a"]).reason(), "WorkloadUnhealthy");
}

#[test]
fn the_stored_state_follows_a_bounded_number_of_workloads() {
    let mut world = World::moving(1);
    (0..1200).for_each(|n| _ = world.pod(&format!("default/p{n}"), 1, "10.244.1.5", &format!("DaemonSet/d{n}")));
    assert_eq!((world.disrupted().len(), world.migration().touched.len()), (1000, 1000));
    assert!(world.state.unwrap().encode()["content"].len() < 256 << 10);
}

/// A move off Weave in the turn of `n2`, which has `pods` of the three pods of `web`.
fn draining(pods: usize) -> World {
    let mut world = at(Step::Draining);
    world.web(3).closed(2).obeyed(settled(false));
    for n in 1..=3 {
        world.pod(
            &format!("default/web-{n}"),
            if n <= pods { 2 } else { 3 },
            &format!("10.32.0.{n}"),
            "ReplicaSet/web",
        );
    }
    world
}

#[test]
fn a_turn_is_given_up_at_the_first_harm_unless_its_node_is_the_room_that_is_missing() {
    let mut world = draining(2);
    world.gives("web-1").successor("a", 1, false);
    let mut broken = world.clone();
    broken.waits_as("a", "ErrImagePull").obeyed(settled(false));
    assert_eq!(broken.halts(&[]).turn(), None);
    assert_eq!(world.unplaced("a", true).after(20).halts(&["no node"]).step(), Step::Draining);
}

#[test]
fn a_pod_that_only_its_node_takes_is_awaited_after_the_turn() {
    let mut world = draining(1);
    world.gives("web-1").successor("a", 1, false).unplaced("a", true).after(100).works();
    assert_eq!(world.obeyed(settled(true)).step(), Step::Leaving);
    world.migration().drain.as_mut().unwrap().turn = None;
    assert_eq!(world.after(19).works().turn(), None);
    world.after(1).halts(&["no node"]);
}

#[test]
fn a_workloads_only_pod_does_not_wait_for_a_successor_that_needs_its_node() {
    let mut world = draining(1);
    world.pod("default/solo", 2, "10.32.0.8", "ReplicaSet/solo").accept("SingleReplica");
    world.gives("web-1").successor("a", 1, false).unplaced("a", true).evicts(&["solo"]);
}

#[test]
fn a_daemon_set_is_owed_the_pod_that_a_turn_took() {
    let wants = |pods: u32| json!({"status": {"desiredNumberScheduled": pods}});
    let mut world = draining(0);
    world.pod("default/logs-2", 2, "10.32.0.8", "DaemonSet/logs").pod(
        "default/logs-3",
        3,
        "10.32.0.9",
        "DaemonSet/logs",
    );
    world.put("DaemonSet/default/logs", wants(1)).gives("logs-2").after(100).works();
    world.migration().drain.as_mut().unwrap().turn = None;
    assert_eq!(world.after(1).works().turn(), None);
    world.put("DaemonSet/default/logs", wants(2)).after(20).halts(&["no new pod"]);
}

#[test]
fn a_drain_takes_nothing_before_its_jobs_have_ended_and_daemon_sets_last() {
    let mut world = draining(1);
    world.pod("default/logs", 2, "10.32.0.8", "DaemonSet/logs").pod("default/report", 2, "10.32.0.9", "Job/report");
    assert_eq!(world.after(86_400).evicts(&[]).reason(), "JobRunning");
    let window = json!({"migration": {"windows": [{"start": "0 12 * * *", "duration": "1h"}]}});
    assert_eq!(world.clone().spec(window).obeyed(settled(false)).turn(), None);
    world.objects.remove("Pod/default/report");
    world.gives("web-1").evicts(&["logs"]);
}

/// That move's rollback, in the turn of `n2`.
fn draining_back() -> World {
    let mut world = at(Step::Draining);
    world.range(crate::weaving::WEAVE).decide();
    let now = world.now;
    world.migration().enter(Phase::Moving, now);
    world.migration().drain.as_mut().unwrap().sides.insert("n2".into(), podnet::model::Side::To);
    world
}

#[test]
fn a_rollbacks_turn_first_rescues_the_failing_pods_that_its_own_would_wait_for() {
    let mut world = draining_back();
    world.web(2).pod("default/web-1", 1, "100.96.0.1", "ReplicaSet/web").set_ready("default/web-1", false);
    world.pod("default/web-2", 2, "100.96.0.2", "ReplicaSet/web");
    world.pod("default/other", 1, "100.96.0.3", "ReplicaSet/other").set_ready("default/other", false);
    world.closed(2).obeyed(settled(false)).evicts(&["web-1"]);
}

#[test]
fn a_rollback_awaits_a_successor_that_starts_on_a_node_which_has_yet_to_go_back() {
    let mut world = draining_back();
    world.web(3);
    (1..=3).for_each(|n| _ = world.pod(&format!("default/web-{n}"), 2, &format!("100.96.0.{n}"), "ReplicaSet/web"));
    world.closed(2).obeyed(settled(false)).gives("web-1").after(1).successor("a", 1, false).evicts(&[]);
    world.clone().container("a", 2, json!({"running": {}})).evicts(&["web-2"]);
    world.set_ready("default/a", true).evicts(&["web-2"]);
}
