//! Which agents a rollout replaces, why a node is not ready, and the upkeep of the CRDs.

use crate::common::*;
use chrono::TimeDelta;
use podnet::model::{Action, Answer};
use podnet_crds::SCHEMA_REVISION;
use serde_json::{Value, json};

const AGENT: &str = "Pod/kube-system/podnet-agent-2";

fn rolling(image: &str, max_unavailable: u32) -> World {
    let mut world = World::ready(5);
    world.spec(json!({"agent": {"image": image}, "rollout": {"maxUnavailable": max_unavailable}}));
    world
}

fn waiting(reason: &str, message: &str) -> Value {
    let container = json!({"name": "agent", "state": {"waiting": {"reason": reason, "message": message}}});
    json!({"status": {"conditions": [], "containerStatuses": [container]}})
}

#[test]
fn one_node_goes_first_and_the_rest_follow_once_it_has_lasted() {
    let mut world = rolling("v2", 3);
    assert_eq!(world.disrupted(), ["podnet-agent-1"]);
    assert_eq!(world.agent(1, "v2", false).disrupted(), [""; 0]);
    world.agent(1, "v2", true).put("Pod/kube-system/podnet-agent-1", json!({"metadata": {"creationTimestamp": NOW}}));
    assert_eq!(world.disrupted(), [""; 0]);
    world.now += TimeDelta::seconds(5);
    assert_eq!(world.disrupted(), ["podnet-agent-2", "podnet-agent-3", "podnet-agent-4"]);
    assert_eq!(world.agent(2, "v2", false).disrupted(), ["podnet-agent-3", "podnet-agent-4"]);
}

#[test]
fn each_further_revision_is_tried_on_the_broken_node_and_so_is_a_revert() {
    let mut world = rolling("bad-1", 1);
    for (running, next) in [("bad-1", "bad-2"), ("bad-2", "bad-3"), ("bad-3", "")] {
        assert_eq!(world.agent(4, running, false).disrupted(), [""; 0]);
        assert_eq!(world.spec(json!({"agent": {"image": next}})).disrupted(), ["podnet-agent-4"]);
    }
    assert_eq!(world.agent(4, "", true).reason(), "NetworkReady");
}

#[test]
fn an_unreachable_node_holds_up_only_the_revision_that_may_have_caused_that() {
    let unreachable = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    let mut world = rolling("fix", 1);
    world.agent(2, "", false).put("Node/n2", unreachable.clone());
    assert_eq!(world.disrupted(), ["podnet-agent-1"]);
    assert_eq!(world.agent(1, "fix", true).disrupted(), ["podnet-agent-3"]);

    let mut world = rolling("bad", 1);
    world
        .agent(2, "bad", false)
        .put(AGENT, json!({"metadata": {"creationTimestamp": NOW}}))
        .put("Node/n2", unreachable);
    assert_eq!(world.disrupted(), [""; 0]);
    assert_eq!(world.spec(json!({"agent": {"image": "fix"}})).disrupted(), ["podnet-agent-1"]);
}

#[test]
fn a_node_that_is_lost_before_the_watch_shows_its_restart_holds_the_revision_up() {
    let mut world = rolling("bad", 1);
    world.put("Node/n2", json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}));
    world.memory.disrupted("kube-system/podnet-agent-2", "podnet-agent-2", Answer::Accepted, world.now);
    assert_eq!(world.disrupted(), [""; 0]);
    assert_eq!(world.put(AGENT, json!({"metadata": {"deletionTimestamp": NOW}})).disrupted(), ["podnet-agent-1"]);
    world.objects.remove(AGENT);
    assert_eq!(world.disrupted(), [""; 0]);
}

#[test]
fn a_pause_holds_a_new_revision_and_one_under_way() {
    let pause = |paused: bool| json!({"rollout": {"paused": paused}});
    let mut world = rolling("v2", 1);
    assert_eq!(world.spec(pause(true)).reason(), "RolloutPaused");
    assert_eq!(world.state.as_ref().unwrap().template.agent_image, "");
    assert_eq!(world.spec(pause(false)).disrupted(), ["podnet-agent-1"]);
    assert_eq!(world.spec(pause(true)).disrupted(), [""; 0]);
    let status = world.status();
    assert!(!["Ready", "Reconciling", "Stalled"].iter().any(|kind| status.is(kind)));
}

#[test]
fn the_deadline_names_the_node_and_the_cause() {
    let mut world = rolling("bad", 1);
    assert_eq!(world.agent(2, "bad", false).put(AGENT, waiting("ErrImagePull", "not found")).reason(), "RollingOut");
    world.now += TimeDelta::seconds(600);
    let status = world.status();
    let stalled = status.condition("Stalled").unwrap();
    assert_eq!(stalled.reason, "RolloutDeadlineExceeded");
    assert!(stalled.message.contains("Node/n2 (ImagePull)") && !status.is("Reconciling"), "{stalled:?}");
}

#[test]
fn each_cause_is_named_and_only_a_fault_degrades() {
    let kubelet = |status: &str| json!({"status": {"conditions": [{"type": "Ready", "status": status}]}});
    let report = |status: Value| json!({"status": status});
    for (object, patch, reason, fault) in [
        (AGENT, waiting("ImagePullBackOff", "not found"), "ImagePull", true),
        (AGENT, waiting("CrashLoopBackOff", "back-off"), "CrashLoop", true),
        (AGENT, waiting("ContainerCreating", ""), "AgentStarting", false),
        (AGENT, json!({"metadata": {"deletionTimestamp": NOW}}), "AgentMissing", false),
        (AGENT, json!({"metadata": {"uid": "successor"}}), "AgentSilent", true),
        (AGENT, json!({"metadata": {"uid": "successor", "creationTimestamp": NOW}}), "AgentStarting", false),
        ("NodeNetwork/n2", report(json!({"observedGeneration": 0})), "AgentSilent", true),
        ("NodeNetwork/n2", report(json!({"ready": false, "reason": "ForeignCNIConfig"})), "ForeignCNIConfig", true),
        ("Node/n2", kubelet("Unknown"), "NodeUnreachable", true),
        ("Node/n2", kubelet("False"), "KubeletNotReady", false),
        ("Node/n2", json!({"status": {"addresses": []}}), "NoAddress", false),
    ] {
        let status = World::ready(3).put(object, patch).status();
        assert_eq!(
            (status.is("Ready"), status.is("Available"), status.is("Degraded")),
            (false, true, fault),
            "{reason}"
        );
        let not_ready = status.nodes.unwrap().not_ready;
        assert_eq!(Vec::from_iter(not_ready.iter().map(|it| (&*it.object, &*it.reason))), [("Node/n2", reason)]);
    }
}

#[test]
fn windows_deselected_and_tainted_nodes_are_excluded_not_pending() {
    let node = |os: &str, pool: &str| json!({"metadata": {"labels": {"kubernetes.io/os": os, "pool": pool}}});
    let taint = |key: &str| json!({"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}});
    let status = World::ready(1)
        .spec(json!({"addon": {"nodeSelector": {"pool": "a"}, "tolerations": [{"key": "gpu", "operator": "Exists"}]}}))
        .put("Node/n1", node("linux", "a"))
        .put("Node/n1", taint("podnet.dev/not-ready"))
        .put("Node/windows", node("windows", "a"))
        .put("Node/deselected", node("linux", "b"))
        .put("Node/tainted", node("linux", "a"))
        .put("Node/tainted", taint("edge"))
        .status();
    assert!(status.is("Ready"));
    assert_eq!(status.nodes.map(|nodes| (nodes.total, nodes.excluded)), Some((1, 3)));
}

#[test]
fn the_status_stays_small_with_5000_failing_nodes() {
    let mut world = World::bare(5000);
    world.spec(json!({"podNetwork": {"cidrs": ["10.0.0.0/8"]}})).state = World::ready(0).state;
    world.state.as_mut().unwrap().applied = network("10.0.0.0/8");
    for n in 1..=5000 {
        world.subnets(n, &[(&format!("10.{}.{}.0/24", n / 256, n % 256), "Active")]).agent(n, "", false);
        let report = json!({"ready": false, "reason": "HostSetupFailed", "message": "é".repeat(500)});
        world.put(&format!("NodeNetwork/n{n}"), json!({"status": report}));
    }
    let status = world.spec(json!({"podNetwork": {"cidrs": ["172.16.0.0/12"]}})).status();
    assert!(json!(status).to_string().len() < 32 << 10);
    assert!(status.findings_omitted > 4900);
    let nodes = status.nodes.unwrap();
    assert_eq!(nodes.not_ready.len() as u32 + nodes.not_ready_omitted, 5000);
}

#[test]
fn crds_are_upgraded_and_never_downgraded() {
    for (revision, applied) in [(SCHEMA_REVISION - 1, true), (SCHEMA_REVISION, true), (SCHEMA_REVISION + 1, false)] {
        let (name, annotations) =
            ("networkconfigs.podnet.dev", json!({"podnet.dev/schema-revision": revision.to_string()}));
        let mut world = World::ready(1);
        world.put(&format!("CustomResourceDefinition/{name}"), json!({"metadata": {"annotations": annotations}}));
        let actions = world.decide().actions;
        assert_eq!(actions.contains(&Action::ApplyDefinition { name: name.into() }), applied, "{revision}");
        assert!(actions.contains(&Action::ApplyDefinition { name: "nodenetworks.podnet.dev".into() }));
    }
}

#[test]
fn a_later_pod_of_the_addon_does_not_clear_the_agent_of_an_unreachable_node() {
    let mut world = World::adopted(2, json!({}));
    world.spec(json!({"agent": {"image": "bad"}, "addon": {"weave": {"image": "example.com/router:2"}}})).settle();
    let revision = world.objects[crate::weaving::DAEMON_SET]["spec"]["template"]["metadata"]["labels"].clone();
    world.agent(2, "bad", false).put("Pod/kube-system/weave-net-2", json!({"metadata": {"labels": revision}}));
    world.put("Pod/kube-system/weave-net-1", json!({"metadata": {"creationTimestamp": NOW}}));
    world.put("Node/n2", json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}));
    assert_eq!(world.disrupted(), [""; 0]);
}
