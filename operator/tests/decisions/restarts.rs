//! Restarts as a workload's owner would make them: rollouts, withdrawals, switchovers, order and holds.

use chrono::TimeDelta;
use podnet::model::{Action, Answer};
use podnet_crds::Severity;
use serde_json::{Value, json};

use crate::common::*;

const WEB: &str = "Deployment/default/web";

impl World {
    /// `web` as a settled Deployment, under `restart: Rollout`.
    pub fn rolling(&mut self, replicas: usize) -> &mut Self {
        self.memory.rights.insert(podnet::model::ROLL_OUT, (true, self.now));
        let template = json!({"metadata": {"labels": {"app": "web"}}});
        let status = json!({"observedGeneration": 1, "replicas": replicas, "updatedReplicas": replicas});
        self.web(replicas).spec(json!({"migration": {"restart": "Rollout"}}));
        self.put(WEB, json!({"spec": {"replicas": replicas, "template": template}, "status": status}))
    }

    /// The next pass's restarts and cordons, in words.
    pub fn restarts(&mut self) -> Vec<String> {
        let word = |action| match action {
            Action::Evict { key, .. } => Some(format!("evict {key}")),
            Action::Withdraw { key, .. } => Some(format!("withdraw {key}")),
            Action::RollOut { key, .. } => Some(format!("roll {key}")),
            Action::Cordon { node, marked, unschedulable, .. } => {
                Some(format!("cordon {node} {marked} {unschedulable:?}"))
            }
            _ => None,
        };
        self.decide().actions.into_iter().filter_map(word).map(|it| it.replace("default/", "")).collect()
    }

    #[track_caller]
    pub fn does(&mut self, restarts: &[&str]) -> &mut Self {
        assert_eq!(self.restarts(), restarts);
        self
    }

    /// Carries out the rollout that the next pass asks for.
    pub fn roll(&mut self) -> &mut Self {
        let stamp = |it| if let Action::RollOut { restart_for, .. } = it { Some(restart_for) } else { None };
        let stamp = self.decide().actions.into_iter().find_map(stamp).unwrap();
        let template = json!({"metadata": {"annotations": {"podnet.dev/restarted-for": stamp}}});
        self.put(WEB, json!({"spec": {"template": template}, "status": {"updatedReplicas": 0}}))
    }

    /// Each finding's code and severity, with its message.
    pub fn findings_of(&mut self, code: &str) -> Vec<(Severity, String)> {
        let findings = self.status().findings.into_iter().filter(|it| it.code == code);
        findings.map(|it| (it.severity, format!("{} {}", it.object, it.message))).collect()
    }

    pub fn stateful(&mut self, spec: Value) -> &mut Self {
        for (n, ordinal) in [(1, 9), (2, 10), (3, 2)] {
            self.pod(&format!("default/db-{ordinal}"), n, &format!("10.244.{n}.20"), "StatefulSet/db");
        }
        self.put("StatefulSet/default/db", json!({"spec": {"replicas": 3}}))
            .put("StatefulSet/default/db", json!({"spec": spec}))
    }

    /// A database operator's budget, which never lets the one pod with these labels go.
    pub fn pinned(&mut self, labels: Value) -> &mut Self {
        let budget = json!({
            "metadata": {"ownerReferences": [{"apiVersion": "db/v1", "kind": "Cluster", "name": "db", "uid": "u"}]},
            "spec": {"minAvailable": 1, "selector": {"matchLabels": labels}},
            "status": {"observedGeneration": 1, "expectedPods": 1, "disruptionsAllowed": 0},
        });
        self.put("PodDisruptionBudget/default/db", budget)
    }

    pub fn moved(&mut self, pod: &str) -> &mut Self {
        self.put(&format!("Pod/default/{pod}"), json!({"status": {"podIPs": [{"ip": "100.96.1.20"}]}}))
    }
}

#[test]
fn a_deployment_is_rolled_once_and_never_evicted_for_new_pods_that_fail() {
    let mut world = World::moving(3);
    world.rolling(1).does(&["roll web"]).roll().does(&[]).holds("web-1", "RollingUpdate");
    let failed = json!({"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"});
    world.put(WEB, json!({"status": {"conditions": [failed]}})).now += TimeDelta::hours(1);
    world.spec(json!({"migration": {"approval": {"acceptedRisks": ["SingleReplica"]}}}));
    world.does(&[]).holds("web-1", "RollingUpdate");
    World::moving(3).rolling(3).does(&["roll web"]).put(WEB, json!({"status": {"updatedReplicas": 1}})).does(&[]);
}

#[test]
fn a_rollout_waits_for_room_in_its_budget() {
    let mut world = World::moving(3);
    world.rolling(3).budget("b", json!({"maxUnavailable": 2}), 0).does(&[]).holds("web-1", "DisruptionBudget");
    world.budget("b", json!({}), 1).does(&["roll web"]);
    let strategy = |pods: u32| json!({"spec": {"strategy": {"rollingUpdate": {"maxUnavailable": pods}}}});
    world.put(WEB, strategy(2)).does(&[]).budget("b", json!({}), 2).does(&["roll web"]);
    world.clone().budget("b", json!({"maxUnavailable": 1}), 1).does(&["evict web-1"]);
    world.budget("b", json!({}), 1).set_ready("default/web-3", false).does(&["evict web-3", "roll web"]);
}

#[test]
fn a_rollout_takes_down_no_more_than_an_eviction_would() {
    let strategy = |pods: &str| json!({"spec": {"strategy": {"rollingUpdate": {"maxUnavailable": pods}}}});
    World::moving(3).rolling(3).put(WEB, strategy("100%")).does(&["evict web-1"]);
    let mut world = World::moving(3);
    world.rolling(3).put(WEB, strategy("67%")).does(&["roll web"]);
    world.endpoints("kube-system/kube-dns", &["10.244.1.10", "10.244.2.10", "10.244.3.10"]).does(&["evict web-1"]);
}

#[test]
fn a_quota_that_another_restart_fills_is_waited_for() {
    let mut world = World::moving(3);
    world.rolling(2).put("ResourceQuota/default/q", json!({"status": {"hard": {"pods": "3"}, "used": {"pods": "3"}}}));
    world.does(&["evict web-1"]).pod("default/other", 3, "100.96.3.5", "ReplicaSet/other");
    world
        .put("Pod/default/other", json!({"metadata": {"deletionTimestamp": NOW}}))
        .does(&[])
        .holds("web-1", "RollingUpdate");
}

#[test]
fn one_workloads_downtime_is_not_accepted_for_another() {
    let accept = |entry: &str| json!({"migration": {"approval": {"acceptedRisks": [entry]}}});
    let mut world = World::moving(1);
    world.web(1).spec(accept("SingleReplica:Deployment/default/shop")).does(&[]).holds("web-1", "SingleReplica");
    world.spec(accept("SingleReplica:Namespace/default")).does(&["evict web-1"]);
}

#[test]
fn a_rollout_that_finds_no_room_gives_way_to_an_accepted_eviction() {
    let mut world = World::moving(3);
    world.rolling(1).roll().pod("default/web-new", 1, "", "ReplicaSet/web").set_ready("default/web-new", false);
    world.put("Pod/default/web-new", json!({"metadata": {"creationTimestamp": NOW}, "spec": {"nodeName": null}}));
    world.does(&[]).holds("web-1", "RollingUpdate").now += TimeDelta::seconds(120);
    // Both ReplicaSets want a pod during the update.
    world.put("ReplicaSet/default/web", json!({"spec": {"replicas": 2}}));
    world.does(&[]).holds("web-1", "SingleReplica");
    world.spec(json!({"migration": {"approval": {"acceptedRisks": [format!("SingleReplica:{WEB}")]}}}));
    world.does(&["evict web-1"]);
}

#[test]
fn the_plan_says_where_a_rollout_cannot_help() {
    let mut plain = World::planning(2);
    assert_eq!(plain.rolling(1).findings_of("SingleReplica"), []);
    let pod = |spec: Value| json!({"spec": {"template": {"spec": spec}}});
    let apart = json!([{"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "kubernetes.io/hostname"}]);
    let apart =
        pod(json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}}}));
    let port = pod(json!({"containers": [{"ports": [{"hostPort": 80}]}]}));
    let asks = pod(json!({"containers": [{"resources": {"limits": {"memory": "600Mi"}}}]}));
    let quota = |hard: Value, used: Value| ("ResourceQuota/default/q", json!({"status": {"hard": hard, "used": used}}));
    let cordoned =
        ("Node/n2", json!({"spec": {"taints": [{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}]}}));
    let owner = json!([{"apiVersion": "a/v1", "kind": "App", "name": "shop", "uid": "u", "controller": true}]);
    for (changes, why) in [
        (vec![(WEB, json!({"spec": {"strategy": {"type": "Recreate"}}}))], "Recreate"),
        (vec![(WEB, json!({"spec": {"paused": true}}))], "paused"),
        (vec![(WEB, json!({"spec": {"strategy": {"rollingUpdate": {"maxSurge": "0%"}}}}))], "maxSurge"),
        (vec![(WEB, json!({"metadata": {"ownerReferences": owner}}))], "App shop"),
        (vec![(WEB, pod(json!({"volumes": [{"persistentVolumeClaim": {"claimName": "c"}}]})))], "volume"),
        (
            vec![(
                WEB,
                json!({"status": {"conditions": [{"type": "Available", "status": "False", "lastTransitionTime": EARLIER}]}}),
            )],
            "too few",
        ),
        (vec![(WEB, apart), cordoned.clone()], "no node is free"),
        (vec![(WEB, port), cordoned], "no node is free"),
        (vec![quota(json!({"count/pods": "1"}), json!({"count/pods": "1"}))], "no pods left"),
        (vec![(WEB, asks), quota(json!({"memory": "1Gi"}), json!({"memory": "600Mi"}))], "no requests.memory left"),
    ] {
        let mut world = plain.clone();
        let (last, first) = changes.split_last().unwrap();
        first.iter().for_each(|(object, patch)| _ = world.put(object, patch.clone()));
        assert_eq!(world.findings_of("NoRollout"), [], "{why}");
        let found = world.put(last.0, last.1.clone()).findings_of("NoRollout");
        assert!(found.len() == 1 && found[0].1.contains(why), "{why}: {found:?}");
        assert_eq!(world.findings_of("SingleReplica")[0].0, Severity::Risk);
    }
    plain.memory.rights.insert(podnet::model::ROLL_OUT, (false, plain.now));
    assert!(
        plain.findings_of("RolloutNotPermitted")[0].1.contains("workloads.rollout")
            && plain.findings_of("SingleReplica").len() == 1
    );
}

#[test]
fn a_replica_leaves_its_service_before_it_is_evicted_and_counts_as_gone_meanwhile() {
    let mut world = World::moving(3);
    world.web(3).endpoints("default/web", &["10.244.1.10", "10.244.2.10", "10.244.3.10"]);
    let hooked = json!({"spec": {"containers": [{"name": "c", "lifecycle": {"preStop": {"sleep": {"seconds": 5}}}}]}});
    world.budget("b", json!({"maxUnavailable": 1}), 1).clone().put("Pod/default/web-1", hooked).does(&["evict web-1"]);
    world.does(&["withdraw web-1"]).memory.withdrew("default/web-1", "web-1", Answer::Accepted, NOW.parse().unwrap());
    // The budget's status has not caught up.
    world.set_ready("default/web-1", false).does(&[]).holds("web-1", "Withdrawing").now += TimeDelta::seconds(2);
    world.clone().set_ready("default/web-1", true).does(&["withdraw web-1"]);
    world.does(&["evict web-1"]);
    world.memory.withdrew("default/web-1", "web-1", Answer::Refused("forbidden".into()), world.now);
    world.set_ready("default/web-1", true).does(&["evict web-1"]);
}

#[test]
fn the_plan_names_the_pre_stop_hook_where_podnet_cannot_stand_in_for_it() {
    let mut world = World::planning(3);
    world.web(3).endpoints("default/web", &["10.244.1.10", "10.244.2.10", "10.244.3.10"]);
    assert_eq!([world.findings_of("NoPreStop"), world.rolling(3).findings_of("NoPreStop")], [[], []]);
    let found = World::planning(3).rolling(1).endpoints("default/web", &["10.244.1.10"]).findings_of("NoPreStop");
    assert!(found.len() == 1 && found[0].1.starts_with(WEB) && found[0].1.contains("preStop"), "{found:?}");
}

#[test]
fn a_stateful_set_moves_from_its_highest_ordinal_and_keeps_its_min_ready_seconds() {
    let mut world = World::moving(3);
    world.stateful(json!({"minReadySeconds": 30})).does(&["evict db-10"]).holds("db-9", "OneAtATime");
    let ready = json!([{"type": "Ready", "status": "True", "lastTransitionTime": NOW}]);
    world.moved("db-10").put("Pod/default/db-10", json!({"status": {"conditions": ready}})).now +=
        TimeDelta::seconds(30);
    world.does(&[]).now += TimeDelta::seconds(1);
    world.does(&["evict db-9"]).moved("db-9").does(&["evict db-2"]);
}

#[test]
fn a_pinned_primary_goes_last_by_a_cordon_that_only_podnet_lifts() {
    let mut world = World::moving(3);
    world.stateful(json!({})).put("Pod/default/db-10", json!({"metadata": {"labels": {"role": "primary"}}}));
    world.pinned(json!({"role": "primary"})).does(&["evict db-9"]).moved("db-9").moved("db-2");
    world.does(&[]).holds("db-10", "Switchover");
    world.spec(json!({"migration": {"approval": {"acceptedRisks": ["DisruptionBudget"]}}}));
    let paused = json!({"migration": {"paused": true}});
    world
        .clone()
        .put("Node/n2", json!({"spec": {"unschedulable": true}}))
        .does(&["evict db-10"])
        .spec(paused.clone())
        .does(&[]);
    let mut unchecked = world.clone();
    unchecked.migration().batch = vec!["n1".into()];
    assert_eq!(unchecked.does(&[]).status().migration.unwrap().blockers[0].reason, "ProbeStarting");
    let other = json!({"metadata": {"labels": {"role": "primary"}, "annotations": {"podnet.dev/restart": "manual"}}});
    let mut shared = world.clone();
    shared.pod("default/other-0", 2, "10.244.2.30", "StatefulSet/other").put("Pod/default/other-0", other);
    shared.does(&["evict db-10"]).holds("db-10", "Switchover");
    world.does(&["evict db-10", "cordon n2 true Some(true)"]);
    world.memory.disrupted("default/db-10", "db-10", Answer::Refused("its budget".into()), world.now);
    let cordoned =
        json!({"metadata": {"annotations": {"podnet.dev/cordoned": "true"}}, "spec": {"unschedulable": true}});
    world.put("Node/n2", cordoned).does(&[]);
    world.clone().put("NodeNetwork/n3", json!({"status": {"observedGeneration": 0}})).does(&[]);

    let lifted = ["cordon n2 false Some(false)"];
    world.clone().spec(paused.clone()).does(&lifted);
    world.clone().range(OLD).does(&lifted);
    let theirs = json!({"metadata": {"managedFields": [{"manager": "kubectl", "fieldsV1": {"f:spec": {"f:unschedulable": {}}}}]}});
    world.clone().put("Node/n2", theirs).spec(paused).does(&["cordon n2 false None"]);
    let mut unanswered = world.clone();
    unanswered.now += TimeDelta::seconds(300);
    unanswered.does(&lifted).put("Node/n2", json!({"metadata": {"annotations": null}, "spec": null})).does(&[]);
    world.now += TimeDelta::seconds(1);
    world.clone().does(&["evict db-10"]).holds("db-10", "Switchover");
    world.put("Pod/default/db-10", json!({"metadata": {"labels": {"role": "replica"}}})).does(&["evict db-10"]);
    world.put("Pod/default/db-10", json!({"metadata": {"deletionTimestamp": NOW}})).does(&lifted);
}

#[test]
fn a_held_pod_is_listed_and_waited_for_without_a_deadline() {
    for marks in [
        json!({"podnet.dev/restart": "manual"}),
        json!({"podnet.dev/restart": " Manual"}),
        json!({"karpenter.sh/do-not-disrupt": "true"}),
        json!({"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}),
    ] {
        let held = json!({"metadata": {"annotations": marks}});
        let found = World::planning(2).web(2).put("Pod/default/web-1", held.clone()).findings_of("ManualRestart");
        assert!(found.len() == 1 && found[0].1.starts_with("Pod/default/web-1"), "{found:?}");
        let mut world = World::moving(2);
        world.rolling(2).put("Pod/default/web-1", held).does(&["evict web-2"]).moved("web-2").now += TimeDelta::days(3);
        assert_eq!(world.does(&[]).holds("web-1", "ManualRestart").reason(), "ManualRestart");
        assert!(!world.status().is("Stalled"));
    }
    let free =
        json!({"karpenter.sh/do-not-disrupt": "false", "cluster-autoscaler.kubernetes.io/safe-to-evict": "true"});
    World::moving(2).web(2).put("Pod/default/web-1", json!({"metadata": {"annotations": free}})).does(&["evict web-1"]);
}

#[test]
fn a_stateful_set_waits_for_its_moved_pod_to_be_ready_and_no_longer() {
    let mut world = World::moving(3);
    world.stateful(json!({})).moved("db-10").set_ready("default/db-10", false).does(&[]).holds("db-9", "OneAtATime");
    let ready = json!([{"type": "Ready", "status": "True", "lastTransitionTime": NOW}]);
    world.put("Pod/default/db-10", json!({"status": {"conditions": ready}})).does(&["evict db-9"]);
}

#[test]
fn an_unready_pod_waits_neither_for_anothers_update_nor_for_a_quota() {
    let mut theirs = World::moving(3);
    theirs.rolling(3).put(WEB, json!({"status": {"updatedReplicas": 1}}));
    let mut queued = World::moving(3);
    queued.rolling(3).put("ResourceQuota/default/q", json!({"status": {"hard": {"pods": "4"}, "used": {"pods": "4"}}}));
    queued.pod("default/other", 3, "100.96.3.5", "ReplicaSet/other");
    queued.put("Pod/default/other", json!({"metadata": {"deletionTimestamp": NOW}}));
    for mut world in [theirs, queued] {
        world.does(&[]).set_ready("default/web-3", false).does(&["evict web-3"]);
    }
}
