//! Which pods a migration evicts, and how it judges the checks between batches.

use crate::common::*;
use chrono::TimeDelta;
use podnet::model::{Action, Answer, Check, Report, Subject};
use podnet_crds::{NetworkConfigStatus, Phase};
use serde_json::json;

impl World {
    #[track_caller]
    pub fn evicts(&mut self, pods: &[&str]) -> &mut Self {
        assert_eq!(self.disrupted(), pods);
        self
    }

    #[track_caller]
    pub fn holds(&mut self, pod: &str, reason: &str) -> &mut Self {
        let blockers = self.status().migration.unwrap().blockers;
        let object = format!("Pod/default/{pod}");
        assert!(blockers.iter().any(|it| it.object == object && it.reason == reason), "{blockers:#?}");
        self
    }
}

#[test]
fn the_last_ready_replica_stays_even_without_a_budget() {
    let mut world = World::moving(3);
    world.web(3).allowing("100%").replace("web-1", "web-4").evicts(&["web-2", "web-3"]);
    let mut world = World::moving(3);
    world.web(2).evicts(&["web-1"]).holds("web-2", "LastReadyReplica");
    world.set_ready("default/web-2", false).evicts(&["web-2"]).holds("web-1", "LastReadyReplica");
    World::moving(3).web(1).accept("SingleReplica").evicts(&["web-1"]);
}

#[test]
fn a_workloads_only_pod_goes_once_the_others_of_its_batch_have_gone() {
    let mut world = World::moving(2);
    world
        .web(1)
        .accept("SingleReplica")
        .pod("default/logs-1", 1, "10.244.1.11", "DaemonSet/logs")
        .evicts(&["logs-1"])
        .holds("web-1", "OneAtATime");
    world.objects.remove("Pod/default/logs-1");
    world.evicts(&["web-1"]);
}

#[test]
fn an_eviction_counts_before_the_watch_shows_it() {
    let mut world = World::moving(2);
    world.web(2).memory.disrupted("default/web-1", "web-1", Answer::Accepted, NOW.parse().unwrap());
    world.evicts(&[]).holds("web-2", "LastReadyReplica");
}

#[test]
fn a_pod_counts_again_once_a_request_to_take_it_away_has_come_to_nothing() {
    for answer in [Answer::Unknown, Answer::Accepted] {
        let mut world = World::moving(2);
        world.web(2).pod("default/web-1", 1, "100.96.1.10", "ReplicaSet/web");
        world.memory.disrupted("default/web-1", "web-1", answer, world.now);
        world.evicts(&[]).holds("web-2", "LastReadyReplica").now += chrono::TimeDelta::minutes(3);
        world.evicts(&["web-2"]);
    }
}

#[test]
fn a_budget_limits_evictions_and_stalls_at_the_deadline_until_it_is_fixed() {
    let mut world = World::moving(3);
    world.web(3).budget("b", json!({"maxUnavailable": 1}), 0).evicts(&[]).holds("web-1", "DisruptionBudget");
    world.now += TimeDelta::seconds(599);
    assert_eq!(world.reason(), "Migrating");
    world.now += TimeDelta::seconds(1);
    let stalled = world.status().condition("Stalled").cloned().unwrap();
    assert_eq!(stalled.reason, "MigrationDeadlineExceeded");
    assert!(stalled.message.contains("Pod/default/web-1") && stalled.message.contains("default/b"), "{stalled:?}");
    assert_eq!(world.budget("b", json!({"maxUnavailable": 1}), 1).evicts(&["web-1"]).reason(), "Migrating");
}

#[test]
fn dns_and_webhook_backends_move_one_at_a_time() {
    let backends = ["10.244.1.10", "10.244.2.10", "10.244.3.10"];
    World::moving(3)
        .web(3)
        .endpoints("kube-system/kube-dns", &backends)
        .evicts(&["web-1"])
        .holds("web-2", "OneAtATime");
    let dns =
        json!({"metadata": {"labels": {"k8s-app": "coredns"}}, "spec": {"ports": [{"port": 53, "protocol": "UDP"}]}});
    for service in ["kube-system/rke2-coredns-rke2-coredns", "dns/coredns"] {
        let mut world = World::moving(3);
        world.web(3).put(&format!("Service/{service}"), dns.clone()).endpoints(service, &backends);
        world.evicts(&["web-1"]).holds("web-2", "OneAtATime");
    }
    let mut world = World::moving(3);
    world.web(3).endpoints("default/web", &backends).allowing("100%").replace("web-1", "web-4");
    world.clone().evicts(&["web-2", "web-3"]);
    world.webhook("Ignore").evicts(&["web-2"]).holds("web-3", "OneAtATime");
}

#[test]
fn a_pod_that_would_be_lost_waits_for_its_risk_to_be_accepted() {
    let accept = |codes: &[&str]| json!({"migration": {"approval": {"acceptedRisks": codes}}});
    let mut world = World::moving(1);
    world.pod("default/debug", 1, "10.244.1.5", "");
    world.put("Pod/default/debug", json!({"spec": {"volumes": [{"name": "data", "emptyDir": {}}]}}));
    world.evicts(&[]).holds("debug", "BarePod");
    world.spec(accept(&["BarePod"])).evicts(&[]).holds("debug", "LocalStorage");
    world.spec(accept(&["BarePod", "LocalStorage"])).evicts(&["debug"]);
}

#[test]
fn host_network_finished_and_moved_pods_are_left_alone() {
    World::moving(4)
        .web(4)
        .pod("default/logs", 1, "10.244.1.5", "DaemonSet/logs")
        .put("Pod/default/web-1", json!({"spec": {"hostNetwork": true}}))
        .put("Pod/default/web-2", json!({"status": {"phase": "Failed"}}))
        .put("Pod/default/web-3", json!({"status": {"podIPs": [{"ip": "100.96.3.10"}]}}))
        .evicts(&["logs", "web-4"]);
}

#[test]
fn nothing_is_evicted_while_paused_unapproved_or_unswitched() {
    let mut world = World::moving(3);
    world.web(2).evicts(&["web-1"]);
    assert_eq!(world.clone().spec(json!({"migration": {"paused": true}})).evicts(&[]).reason(), "MigrationPaused");
    assert_eq!(world.clone().spec(json!({"migration": {"approval": null}})).evicts(&[]).reason(), "AwaitingApproval");
    world.put("NodeNetwork/n3", json!({"status": {"observedGeneration": 0}})).evicts(&[]);
}

#[test]
fn a_pod_on_an_excluded_node_holds_up_preparing_and_is_never_evicted() {
    let mut world = World::moving(3);
    world.web(3).put("Node/n1", json!({"metadata": {"labels": {"kubernetes.io/os": "windows"}}}));
    let mut preparing = world.clone();
    // Two nodes are selected, so a batch of 100% is the first two: n1 and n2.
    world.evicts(&["web-2"]).holds("web-1", "NodeExcluded");

    preparing.migration().phase = Phase::Preparing;
    let excluded = |world: &mut World| {
        let blockers = world.status().migration.unwrap().blockers.into_iter();
        Vec::from_iter(blockers.filter(|it| it.reason == "NodeExcluded").map(|it| it.object))
    };
    assert_eq!(excluded(&mut preparing), ["Node/n1"]);
    preparing.objects.remove("Pod/default/web-1");
    assert_eq!(excluded(&mut preparing), [""; 0]);
}

#[test]
fn an_eviction_waits_for_a_fresh_read_of_the_config() {
    let mut world = World::moving(3);
    world.web(3).evicts(&["web-1"]);
    // The first pass stores the progress, which alone calls for that read.
    let decision = world.decide();
    assert!(decision.state.is_none() && decision.needs_fresh_config());
}

#[test]
fn after_a_lost_state_an_approval_has_to_be_given_again() {
    let approve = |plan: Option<&str>| json!({"migration": {"approval": plan.map(|plan| json!({"plan": plan}))}});
    let mut world = World::ready(3);
    world.web(3).lose_state().declare();
    assert_eq!(world.range(NEW).spec(approve(Some(PLAN))).reason(), "AwaitingApproval");
    assert_eq!(world.spec(approve(None)).reason(), "AwaitingApproval");
    assert_eq!(world.spec(approve(Some(PLAN))).reason(), "Migrating");
}

/// A migration before its first batch, with the control probe on n1 and the canary on n2.
pub fn between_batches() -> World {
    let mut world = World::moving(3);
    world.web(3).spec(json!({"migration": {"maxConcurrentNodes": 1}})).migration().batch.clear();
    for (name, n, address) in [("podnet-probe-control", 1, "10.244.1.9"), ("podnet-probe-canary", 2, "100.96.2.9")] {
        world.pod(&format!("kube-system/{name}"), n, address, "");
        world
            .put(&format!("Pod/kube-system/{name}"), json!({"metadata": {"labels": {"app.kubernetes.io/name": name}}}));
    }
    // Nodes are pinged only at subnets that the peer table lists.
    world.publish();
    world
}

/// Answers the round that the operator asks for. `fails` is given a check, and whether the canary runs it.
pub fn answer(world: &mut World, fails: impl Fn(&Check, bool) -> bool) -> NetworkConfigStatus {
    let asked = |action| if let Action::RunChecks(round) = action { Some(*round) } else { None };
    let round = world.decide().actions.into_iter().find_map(asked).unwrap();
    let answers = [false, true]
        .map(|canary| round.checks.iter().map(|check| fails(check, canary).then(|| "no answer".into())).collect());
    world.memory.checks = Some(Report { round, answers: Ok(answers), at: world.now });
    world.status()
}

fn is_inconclusive(status: &NetworkConfigStatus) -> bool {
    let is_note =
        |it: &podnet_crds::FindingStatus| it.code == "CheckInconclusive" && it.severity == podnet_crds::Severity::Note;
    status.findings.iter().any(is_note) && !status.is("Stalled")
}

#[test]
fn the_control_probe_keeps_its_old_address_until_the_last_pod_is_leaving() {
    let mut world = between_batches();
    for pod in ["web-1", "web-2", "web-3"] {
        assert!(!world.decide().actions.iter().any(|it| matches!(it, Action::DeleteProbe { .. })), "before {pod}");
        world.put(&format!("Pod/default/{pod}"), json!({"metadata": {"deletionTimestamp": world.now}}));
    }
    let is_renewal = |it: &Action| matches!(it, Action::DeleteProbe { key, .. } if key.ends_with("probe-control"));
    assert!(world.decide().actions.iter().any(is_renewal));
}

#[test]
fn a_batch_starts_after_the_checks_pass_and_keeps_to_its_nodes() {
    let mut world = between_batches();
    assert_eq!(answer(world.evicts(&[]), |_, _| false).findings, []);
    assert_eq!(world.evicts(&["web-1"]).migration().batch, ["n1"]);
}

#[test]
fn canary_ends_only_when_its_checks_pass() {
    for (fails, phase) in [(true, Phase::Canary), (false, Phase::Moving)] {
        let mut world = between_batches();
        world.migration().phase = Phase::Canary;
        assert_eq!(world.status().migration.unwrap().phase, Phase::Canary);
        assert_eq!(answer(&mut world, |_, canary| canary && fails).migration.unwrap().phase, phase);
    }
}

#[test]
fn a_failure_of_the_new_range_halts_and_names_both_nodes() {
    let mut world = between_batches();
    let status = answer(&mut world, |check, canary| canary && check.node == "n3");
    let stalled = status.condition("Stalled").unwrap();
    assert_eq!(stalled.reason, "CheckFailed");
    assert!(stalled.message.contains("on n2 cannot reach node n3"), "{stalled:?}");
    let blockers = &status.migration.as_ref().unwrap().blockers;
    assert!(
        blockers.iter().any(|it| it.message.contains("on n2 cannot reach pod default/web-3 on n3")),
        "{blockers:?}"
    );
    world.evicts(&[]);
}

#[test]
fn one_silent_pod_halts_until_that_is_accepted() {
    let mut world = between_batches();
    let status = answer(&mut world, |check, _| check.subject == Subject::Pod("default/web-3".into()));
    assert_eq!(status.migration.unwrap().blockers[0].reason, "SilentPod");
    assert!(is_inconclusive(
        &world.spec(json!({"migration": {"approval": {"acceptedRisks": ["SilentPod"]}}})).status()
    ));
}

#[test]
fn nothing_is_evicted_until_kube_proxy_has_had_time_to_reconnect() {
    let mut world = World::moving(1);
    world.web(1).accept("SingleReplica").memory.unsettled_until = Some(world.now + TimeDelta::seconds(1));
    assert!(world.evicts(&[]).blocker().contains("ControlPlaneSettling"));
    world.now += TimeDelta::seconds(1);
    world.evicts(&["web-1"]);
}

#[test]
fn a_pod_stays_where_its_eviction_would_not_move_it() {
    let with = |object: &str, patch| World::moving(2).web(1).put(object, patch).clone();
    let unknown = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    with("Node/n1", unknown).evicts(&[]).holds("web-1", "NodeUnreachable");
    let mirror = json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "1"}}});
    with("Pod/default/web-1", mirror).evicts(&[]).holds("web-1", "StaticPod");
    let written = json!([{"manager": "podnet", "subresource": "status", "time": EARLIER}]);
    with("Pod/default/web-1", json!({"metadata": {"creationTimestamp": NOW}}))
        .put("NodeNetwork/n1", json!({"metadata": {"managedFields": written}}))
        .evicts(&[])
        .holds("web-1", "RuntimeNotSwitched");
    let mut gone = World::moving(2);
    gone.web(1).accept("SingleReplica").objects.remove("Node/n1");
    gone.evicts(&["web-1"]);
}

#[test]
fn unready_pods_go_together_unless_their_workload_has_no_ready_one() {
    let mut world = World::moving(3);
    world.web(3).set_ready("default/web-1", false).set_ready("default/web-2", false).evicts(&["web-1", "web-2"]);
    world.set_ready("default/web-3", false).evicts(&["web-1"]).holds("web-2", "OneAtATime");
    for (answer, next) in [(Answer::Accepted, &[][..]), (Answer::Unknown, &["web-2"])] {
        let mut world = world.clone();
        world.memory.disrupted("default/web-2", "web-2", answer, world.now - chrono::TimeDelta::minutes(1));
        world.evicts(next);
    }
}

#[test]
fn two_workloads_behind_the_clusters_dns_lose_one_pod_between_them() {
    let mut world = World::moving(2);
    world.web(2).pod("default/x-1", 1, "10.244.1.5", "DaemonSet/x").pod("default/x-2", 2, "10.244.2.5", "DaemonSet/x");
    world.endpoints("kube-system/kube-dns", &["10.244.1.10", "10.244.2.10", "10.244.1.5", "10.244.2.5"]);
    world.evicts(&["web-1"]).holds("x-1", "OneAtATime");
}
