//! Only what comes back as it was is restarted. Each Risk is in the plan, and holds its pod if it arises in mid-move.

use podnet::model::Ending;
use podnet_crds::Severity::{Note, Risk};
use serde_json::{Value, json};

use crate::common::*;

/// Checks that a cluster which `change` has shaped has this Risk, and that `pod` goes only once that is accepted.
#[track_caller]
fn assert_risk(code: &str, object: &str, pod: &str, change: impl Fn(&mut World) -> &mut World) {
    let found = change(&mut World::planning(3)).findings_of(code);
    assert!(found.len() == 1 && found[0].0 == Risk && found[0].1.starts_with(object), "{found:?}");
    let mut world = World::moving(3);
    assert!(!change(&mut world).holds(pod, code).disrupted().contains(&pod.into()));
    assert_eq!(world.accept(&format!("{code}:{object}")).disrupted(), [pod]);
}

#[track_caller]
fn assert_no_risk(change: impl Fn(&mut World) -> &mut World) {
    let findings = change(&mut World::planning(3)).status().findings;
    assert!(findings.iter().all(|finding| finding.severity == Note), "{findings:#?}");
    assert!(!change(&mut World::moving(3)).disrupted().is_empty());
}

impl World {
    /// Patches the pods of `web`, which has two.
    fn web_with(&mut self, patch: Value) -> &mut Self {
        self.web(2).put("Pod/default/web-1", patch.clone()).put("Pod/default/web-2", patch)
    }

    fn logs(&mut self, patch: Value) -> &mut Self {
        self.pod("default/logs", 1, "10.244.1.5", "DaemonSet/logs").put("Pod/default/logs", patch)
    }
}

#[test]
fn a_pod_that_runs_to_completion_is_waited_for_whoever_owns_it() {
    for (owner, policy, object) in [
        ("Job/report", "Never", "Job/default/report"),
        ("Workflow/report", "Never", "Workflow/default/report"),
        ("TFJob/report", "OnFailure", "TFJob/default/report"),
        ("", "Never", "Pod/default/step"),
    ] {
        let start = |mut world: World| {
            let spec = json!({"restartPolicy": policy});
            world.pod("default/step", 1, "10.244.1.5", owner).put("Pod/default/step", json!({"spec": spec})).clone()
        };
        assert_eq!(
            start(World::planning(1)).raises("RunningJob", Note, object).spares("SingleReplica").reason(),
            "AwaitingApproval"
        );
        let mut world = start(World::moving(1));
        world.accept("BarePod").evicts(&[]).after(30 * 86_400).evicts(&[]).holds("step", "JobRunning");
        assert!(world.reason() == "JobRunning" && !world.status().is("Stalled"));
        assert_eq!(world.migration().history.forward.workloads[object].ending, Some(Ending::Finished));
        world.accept(&format!("RunningJob:{object}")).evicts(&["step"]);
        assert_eq!(world.migration().history.forward.workloads[object].ending, Some(Ending::CutShort));
    }
}

#[test]
fn a_workload_that_is_scaled_to_one_keeps_its_pod() {
    assert_risk("SingleReplica", "Deployment/default/web", "web-1", |world| world.web(1));
    let mut world = World::moving(3);
    world.web(3).allowing("25%").put("Deployment/default/web", json!({"spec": {"replicas": 1}}));
    world.evicts(&[]).holds("web-1", "SingleReplica");
    assert_risk("SingleReplica", "DaemonSet/default/logs", "logs", |world| {
        world.logs(json!({})).endpoints("default/logs", &["10.244.1.5"])
    });
}

#[test]
fn pods_of_another_kind_of_owner_are_replicas_only_under_a_budget() {
    fn tenant(world: &mut World) -> &mut World {
        world.pod("default/db", 1, "10.244.1.5", "Service/web").pod("default/dns", 2, "10.244.2.5", "Service/web")
    }
    assert_risk("SingleReplica", "Service/default/web", "db", tenant);
    assert_no_risk(|world| tenant(world).budget("b", json!({"maxUnavailable": 1}), 1));
}

#[test]
fn a_staged_template_is_not_brought_in() {
    fn staged<'a>(world: &'a mut World, strategy: &Value) -> &'a mut World {
        let set =
            json!({"spec": {"updateStrategy": strategy}, "status": {"currentRevision": "v1", "updateRevision": "v2"}});
        world.stateful(json!({})).put("StatefulSet/default/db", set);
        for pod in ["db-2", "db-9", "db-10"] {
            world.put(
                &format!("Pod/default/{pod}"),
                json!({"metadata": {"labels": {"controller-revision-hash": "v1"}}}),
            );
        }
        world
    }
    let partition = |first: u32| json!({"type": "RollingUpdate", "rollingUpdate": {"partition": first}});
    assert_risk("StagedTemplate", "StatefulSet/default/db", "db-10", |it| staged(it, &json!({"type": "OnDelete"})));
    assert_risk("StagedTemplate", "StatefulSet/default/db", "db-10", |it| staged(it, &partition(10)));
    assert_no_risk(|it| staged(it, &partition(11)));

    fn daemons(world: &mut World, updated: u32) -> &mut World {
        let set = json!({
            "metadata": {"annotations": {"deprecated.daemonset.template.generation": "2"}},
            "status": {"desiredNumberScheduled": 1, "currentNumberScheduled": 1, "updatedNumberScheduled": updated},
        });
        world.logs(json!({"metadata": {"labels": {"pod-template-generation": "1"}}})).put("DaemonSet/default/logs", set)
    }
    assert_risk("StagedTemplate", "DaemonSet/default/logs", "logs", |it| daemons(it, 0));
    assert_no_risk(|it| daemons(it, 1));

    fn edited<'a>(world: &'a mut World, edit: &Value) -> &'a mut World {
        let mut container = json!({"name": "app", "image": "app:1", "env": [{"name": "MODE", "value": "a"}]});
        world.web_with(json!({"spec": {"containers": [container]}}));
        merge(&mut container, edit.clone());
        let spec = json!({"template": {"spec": {"containers": [container]}}});
        world.put(
            "ReplicaSet/default/web",
            json!({"metadata": {"generation": 2, "ownerReferences": null}, "spec": spec}),
        )
    }
    for edit in [json!({"image": "app:2"}), json!({"args": ["-v"]}), json!({"env": [{"name": "MODE", "value": "b"}]})] {
        assert_risk("StagedTemplate", "ReplicaSet/default/web", "web-1", |it| edited(it, &edit));
    }
    assert_no_risk(|it| edited(it, &json!({})));
}

#[test]
fn a_pod_that_no_node_would_take_again_stays() {
    let tolerant = json!({"spec": {"tolerations": [{"key": "gpu", "operator": "Exists"}]}});
    assert_risk("Unschedulable", "DaemonSet/default/logs", "logs", |it| it.logs(json!({})).tainted(1, "gpu"));
    assert_no_risk(|it| it.logs(tolerant.clone()).tainted(1, "gpu"));
    assert_no_risk(|it| it.logs(json!({})).tainted(1, "node.kubernetes.io/network-unavailable"));

    let (web, cordon) = ("Deployment/default/web", json!({"spec": {"unschedulable": true}}));
    assert_no_risk(|it| it.web(2).tainted(1, "gpu").tainted(2, "gpu"));
    assert_risk("Unschedulable", web, "web-1", |it| it.web_with(json!({"spec": {"nodeSelector": {"disk": "ssd"}}})));
    assert_risk("Unschedulable", web, "web-1", |it| {
        let volume = json!({"name": "data", "persistentVolumeClaim": {"claimName": "data"}});
        let claim = json!({"spec": {"containers": [{"name": "db"}], "volumes": [volume]}});
        it.web_with(claim).moved("web-2").tainted(1, "node.kubernetes.io/unschedulable").put("Node/n1", cordon.clone())
    });
}

#[test]
fn neither_a_path_nor_a_name_makes_an_empty_dir_harmless() {
    let pod = |field: &str, container: Value, annotations: Value| {
        let mut spec = json!({"containers": [{"name": "app"}], "volumes": [{"name": "istio-data", "emptyDir": {}}]});
        spec[field] = json!([container, {"name": "other"}]);
        json!({"metadata": {"annotations": annotations}, "spec": spec})
    };
    let writes =
        |name: &str, path: &str| json!({"name": name, "volumeMounts": [{"name": "istio-data", "mountPath": path}]});
    let mut native = writes("shipper", "/spool");
    native["restartPolicy"] = "Always".into();
    for (field, container) in [
        ("containers", writes("kafka", "/tmp/kafka-logs")),
        ("containers", writes("app", "/var/run/queue")),
        ("containers", writes("db-sidecar", "/data")),
        ("initContainers", native),
    ] {
        let pod = pod(field, container, Value::Null);
        assert_risk("LocalStorage", "Deployment/default/web", "web-1", |it| it.web_with(pod.clone()));
    }
    let waiver = json!({"cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes": "cache, istio-data"});
    for pod in [
        pod("initContainers", writes("fill", "/data"), Value::Null),
        pod("containers", writes("app", "/tmp"), waiver),
        pod("containers", writes("istio-proxy", "/data"), json!({"sidecar.istio.io/status": "{}"})),
    ] {
        assert_no_risk(|it| it.web_with(pod.clone()));
    }
}
