//! Builtin's policy engine without its image: when it is rendered, and what it means for a move.

use podnet::addons;
use podnet::decide::decide;
use podnet::model::{Action, Applied, Install};
use podnet_crds::Backend;
use podnet_crds::Severity::{Error, Note, Risk};
use serde_json::{Value, json};

use crate::common::*;
use crate::weaving::WEAVE;

const DAEMON_SET: &str = "DaemonSet/kube-system/podnet-policy";

impl World {
    fn enforcing(&mut self, is_on: bool) -> &mut Self {
        self.spec(json!({"addon": {"type": "Builtin", "builtin": {"networkPolicy": is_on}}}))
    }

    /// The DaemonSet of this name that the next pass applies.
    pub fn applies(&mut self, name: &str) -> Option<Value> {
        self.decide().actions.into_iter().find_map(|action| match action {
            Action::ApplyAddon { mut workload, .. } if workload.name == name => workload.manifests.pop(),
            _ => None,
        })
    }
}

#[test]
fn the_engine_has_a_pinned_image_and_outlasts_the_agents_that_need_it() {
    let mut world = World::ready(2);
    assert_eq!(world.applies("podnet-policy"), None);
    let set = world.enforcing(true).applies("podnet-policy").unwrap();
    assert_eq!(
        set["spec"]["template"]["spec"]["containers"][0]["image"],
        "docker.io/cloudnativelabs/kube-router:v2.11.1"
    );
    let own = world.spec(json!({"addon": {"builtin": {"policyImage": "example.com/k:2"}}})).applies("podnet-policy");
    assert_eq!(own.unwrap()["spec"]["template"]["spec"]["containers"][0]["image"], "example.com/k:2");
    assert_eq!(world.status().nodes.unwrap().not_ready[0].reason, "AddonMissing");

    let removes = |world: &mut World| world.decide().actions.iter().any(|it| matches!(it, Action::RemoveAddon(_)));
    assert!(!removes(world.put(DAEMON_SET, set).enforcing(false).agent(2, "with the engine", true)));
    assert!(removes(world.agent(2, "", true)));
}

#[test]
fn new_pods_wait_for_the_engine_with_their_own_calls_only_in_namespaces_that_restrict_egress() {
    let mut world = World::ready(2);
    let egress = |world: &mut World| {
        json!(world.publish().publish().snapshot().table().header.unwrap().policy)["egress"].clone()
    };
    assert_eq!(egress(&mut world), Value::Null);
    world.enforcing(true).put("NetworkPolicy/a/b", json!({"spec": {"podSelector": {}, "policyTypes": ["Ingress"]}}));
    assert_eq!(egress(&mut world), json!([]));
    assert_eq!(egress(world.put("NetworkPolicy/a/b", json!({"spec": {"policyTypes": ["Egress"]}}))), json!(["a"]));
}

#[test]
fn no_agent_begins_to_enforce_before_its_engines_pod_runs() {
    let mut world = World::ready(2);
    let set = world.enforcing(true).applies("podnet-policy").unwrap();
    let state = world.state.clone().unwrap();
    let digest = addons::workloads(&state.template, &[])[1].fingerprint();
    world.memory.applied.insert("podnet-policy".into(), Applied { uid: "podnet-policy".into(), generation: 1, digest });
    world.put(DAEMON_SET, set.clone()).put(DAEMON_SET, json!({"status": {"observedGeneration": 1}}));
    for n in 1..=2 {
        let key = format!("kube-system/podnet-policy-{n}");
        let pod = json!({"metadata": set["spec"]["template"]["metadata"], "spec": {"hostNetwork": true}});
        world
            .pod(&key, n, "172.30.0.1", "DaemonSet/podnet-policy")
            .put(&format!("Pod/{key}"), pod)
            .set_ready(&key, false);
    }
    world.evicts(&[]);
    (1..=2).for_each(|n| _ = world.set_ready(&format!("kube-system/podnet-policy-{n}"), true));
    world.evicts(&["podnet-agent-1"]);
}

#[test]
fn a_spec_that_is_queued_for_another_addon_leaves_the_engine_on() {
    let mut world = World::moving(2);
    world.enforcing(true).decide();
    world.spec(json!({"addon": {"type": "Weave"}})).decide();
    assert!(world.state.unwrap().template.engine.is_some());
}

#[test]
fn a_node_without_an_address_in_a_family_of_the_pods_is_refused() {
    let mut world = World::bare(2);
    world.spec(json!({"podNetwork": {"cidrs": [OLD, "fd00:10::/56"]}})).enforcing(true).raises(
        "NoAddress",
        Error,
        "IPv6",
    );
}

#[test]
fn a_rule_between_pods_with_only_named_ports_is_a_note_and_in_a_move_a_risk() {
    let (pods, block) = (json!([{"podSelector": {}}]), json!([{"ipBlock": {"cidr": "192.0.2.0/24"}}]));
    let (named, both) = (json!([{"port": "web"}]), json!([{"port": "web"}, {"port": 80}]));
    for (side, field) in [("Ingress", "from"), ("Egress", "to")] {
        let policy = |peers: &Value, ports: &Value| json!({"spec": {"policyTypes": [side], side.to_lowercase(): [{field: peers, "ports": ports}]}});
        let mut world = World::ready(2);
        world.put("NetworkPolicy/a/b", policy(&pods, &named)).spares("PolicyWidened");
        world.enforcing(true).raises("PolicyWidened", Note, "add the port's number");
        for (peers, ports) in [(&pods, &both), (&pods, &json!([])), (&block, &named), (&json!([]), &named)] {
            world.put("NetworkPolicy/a/b", policy(peers, ports)).spares("PolicyWidened");
        }
        let mut world = World::adopted(2, json!({}));
        world.put("NetworkPolicy/a/b", policy(&pods, &named)).range(NEW);
        world.enforcing(true).raises("PolicyWidened", Risk, "opens every port");
    }
}

#[test]
fn a_policy_for_both_directions_is_reported_if_a_rule_can_admit_its_own_pods() {
    let named = |name: &str| json!([{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}}]);
    let policy = |types: &[&str], from: &Value| json!({"spec": {"policyTypes": types, "ingress": [{"from": from}]}});
    let (mut world, both) = (World::ready(2), ["Ingress", "Egress"]);
    world.enforcing(true).put("NetworkPolicy/a/b", json!({"spec": {"policyTypes": both}})).spares("PolicyWidened");
    world.put("NetworkPolicy/a/b", policy(&both, &named("other"))).spares("PolicyWidened");
    for from in [named("a"), json!([]), json!([{"podSelector": {}}]), json!([{"ipBlock": {"cidr": "0.0.0.0/0"}}])] {
        world.put("NetworkPolicy/a/b", policy(&both, &from)).raises("PolicyWidened", Note, "split it");
        world.put("NetworkPolicy/a/b", policy(&both[..1], &from)).spares("PolicyWidened");
    }
}

#[test]
fn a_second_kube_router_is_refused() {
    let pod = json!({"containers": [{"name": "kube-router", "args": ["--run-router=false"]}]});
    let mut world = World::ready(2);
    world.put("DaemonSet/kube-system/theirs", json!({"spec": {"template": {"spec": pod}}})).spares("RivalEngine");
    assert_eq!(
        world.enforcing(true).raises("RivalEngine", Error, "kube-router already").applies("podnet-policy"),
        None
    );
}

#[test]
fn a_move_from_weave_raises_no_risk_with_the_engine_and_keeps_it_until_the_end() {
    let mut world = World::adopted(2, json!({}));
    world.put("NetworkPolicy/a/b", json!({"spec": {"podSelector": {}}})).range(NEW);
    world.enforcing(false).raises("NetworkPolicyEnforcement", Risk, "builtin.networkPolicy");
    world.enforcing(true).spares("NetworkPolicyEnforcement").spares("DormantPolicies");
    assert_eq!(world.applies("podnet-policy"), None, "nothing is rolled out before the approval");
    let plan = world.status().migration.unwrap().plan;
    world.spec(json!({"migration": {"approval": {"plan": plan}}, "rollout": {"paused": true}}));
    world.raises("RolloutPaused", Error, "before any of them moves").spec(json!({"rollout": null}));
    assert_eq!(world.reason(), "RollingOut");
    assert!(world.blocker().starts_with("Node/n1 (AgentOutdated)"), "{}", world.blocker());
    assert!(world.enforcing(false).decide().state.or(world.state).unwrap().template.engine.is_some());
}

#[test]
fn a_state_that_is_lost_in_a_rollback_to_weave_gets_the_engine_back() {
    let mut world = World::adopted(2, json!({}));
    world.range(NEW).enforcing(true).spec(json!({"addon": {"builtin": {"policyImage": "example.com/k:2"}}}));
    let plan = world.status().migration.unwrap().plan;
    world.spec(json!({"migration": {"approval": {"plan": plan}}})).decide();
    let mut engine = addons::workloads(&world.state.clone().unwrap().template, &[]);
    engine.retain(|workload| workload.name == "podnet-policy");
    world.lose_state().declare().put(DAEMON_SET, engine[0].manifests.pop().unwrap());
    world.range(WEAVE).spec(json!({"addon": {"type": "Weave", "builtin": null}, "migration": {"paused": true}}));
    world.decide();
    assert_eq!(world.state.unwrap().template.engine.as_deref(), Some("example.com/k:2"));
}

#[test]
fn a_move_from_weave_is_first_stored_with_the_engine_and_the_backend_of_its_spec() {
    let mut world = World::adopted(2, json!({}));
    let before = world.state.clone();
    world.range(NEW).enforcing(true).spec(json!({"addon": {"builtin": {"backend": "HostGateway"}}}));
    let plan = world.status().migration.unwrap().plan;
    world.spec(json!({"migration": {"approval": {"plan": plan}}})).state = before;
    let first = decide(&world.snapshot(), &Install::default(), world.now).state.unwrap();
    assert!(first.running().is_some() && first.template.engine.is_some());
    assert_eq!(first.settings.backend, Backend::HostGateway);
}
