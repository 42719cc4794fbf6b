//! Builtin's policy engine without its image: when it is rendered, and what it means for a move.

use podnet::addons;
use podnet::decide::decide;
use podnet::model::{Action, Applied, Install, NodePolicies, Workload};
use podnet_crds::Backend;
use podnet_crds::Severity::{Error, Note, Risk};
use serde_json::{Value, json};

use crate::common::*;
use crate::weaving::WEAVE;

const DAEMON_SET: &str = "DaemonSet/kube-system/podnet-policy";

impl World {
    pub fn enforcing(&mut self, is_on: bool) -> &mut Self {
        self.spec(json!({"addon": {"type": "Builtin", "builtin": {"networkPolicy": is_on}}}))
    }

    /// The workload of this name that the next pass applies.
    fn applied_workload(&mut self, name: &str) -> Option<Box<Workload>> {
        self.decide().actions.into_iter().find_map(|action| match action {
            Action::ApplyAddon { workload, .. } if workload.name == name => Some(workload),
            _ => None,
        })
    }

    /// Its DaemonSet.
    pub fn applies(&mut self, name: &str) -> Option<Value> {
        self.applied_workload(name)?.manifests.pop()
    }
}

#[test]
fn the_engine_has_a_pinned_image_and_outlasts_the_agents_that_need_it() {
    let mut world = World::ready(2);
    assert_eq!(world.applies("podnet-policy"), None);
    let set = world.enforcing(true).applies("podnet-policy").unwrap();
    assert_eq!(
        set["spec"]["template"]["spec"]["containers"][0]["image"],
        "registry.k8s.io/networking/kube-network-policies:v1.1.1"
    );
    let own = world.spec(json!({"addon": {"builtin": {"policyImage": "example.com/k:2"}}})).applies("podnet-policy");
    assert_eq!(own.unwrap()["spec"]["template"]["spec"]["containers"][0]["image"], "example.com/k:2");
    assert_eq!(world.status().nodes.unwrap().not_ready[0].reason, "AddonMissing");

    let removes = |world: &mut World| world.decide().actions.iter().any(|it| matches!(it, Action::RemoveAddon(_)));
    assert!(!removes(world.put(DAEMON_SET, set).enforcing(false).agent(2, "with the engine", true)));
    assert!(removes(world.agent(2, "", true)));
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
    // Beside kube-router, the engine's pod turns ready only after the agent has been replaced.
    let old_agent = json!({"status": {"capabilities": ["Policy"]}});
    let mut upgraded = world.clone();
    let applied = upgraded.put("NodeNetwork/n2", old_agent).applied_workload("podnet-policy").unwrap();
    upgraded.memory.applied.get_mut("podnet-policy").unwrap().digest = applied.fingerprint();
    upgraded.evicts(&["podnet-agent-2"]);
    (1..=2).for_each(|n| _ = world.set_ready(&format!("kube-system/podnet-policy-{n}"), true));
    world.evicts(&["podnet-agent-1"]);
}

#[test]
fn kube_router_keeps_its_daemon_set_while_the_upgrade_is_held_and_its_role_while_it_runs() {
    let mut world = World::ready(2);
    world.enforcing(true).decide();
    world.state.as_mut().unwrap().template.engine = Some("docker.io/cloudnativelabs/kube-router:v2.11.1".into());
    assert_eq!(world.spec(json!({"rollout": {"paused": true}})).applies("podnet-policy"), None);

    let applied_kinds = |world: &mut World| {
        let workload = world.applied_workload("podnet-policy");
        Vec::from_iter(workload.unwrap().manifests.iter().map(|manifest| manifest["kind"].clone()))
    };
    world.spec(json!({"rollout": {"paused": false}}));
    assert!(applied_kinds(&mut world).contains(&json!("ClusterRole")));
    let kinds = applied_kinds(world.put("NodeNetwork/n2", json!({"status": {"capabilities": ["Policy"]}})));
    assert!(kinds.contains(&json!("DaemonSet")) && !kinds.contains(&json!("ClusterRole")), "{kinds:?}");
}

#[test]
fn a_spec_that_is_queued_for_another_addon_leaves_the_engine_on() {
    let mut world = World::moving(2);
    world.enforcing(true).decide();
    world.spec(json!({"addon": {"type": "Weave"}})).decide();
    assert!(world.state.unwrap().template.engine.is_some());
}

impl World {
    fn with_policy(&mut self) -> &mut Self {
        self.put("NetworkPolicy/a/b", json!({"spec": {"podSelector": {}}}))
    }

    /// A cluster whose install has seen that it has no policy.
    fn without_policies() -> Self {
        let mut world = World::ready(2);
        world.decide();
        world
    }

    fn runs_beside(&mut self, container: Value) -> &mut Self {
        self.put("DaemonSet/kube-system/theirs", json!({"spec": {"template": {"spec": {"containers": [container]}}}}))
    }
}

#[test]
fn the_first_policy_starts_the_engine_and_the_config_is_not_ready_until_that_is_in_force() {
    let mut world = World::without_policies();
    assert_eq!((world.applies("podnet-policy"), world.reason()), (None, "NetworkReady".into()));
    assert!(world.with_policy().applies("podnet-policy").is_some());
    assert!(!world.status().is("Ready"));
}

#[test]
fn a_new_install_enforces_the_policies_that_it_finds() {
    assert!(World::bare(2).with_policy().applies("podnet-policy").is_some());
}

#[test]
fn policies_that_were_never_enforced_wait_for_the_users_word() {
    let mut stored_earlier = World::without_policies();
    stored_earlier.state.as_mut().unwrap().settings.expects_policy = false;
    let mut declined = World::without_policies();
    declined.enforcing(false).with_policy().decide();
    declined.spec(json!({"addon": {"builtin": null}}));
    for world in [stored_earlier.with_policy(), &mut declined] {
        assert_eq!((world.applies("podnet-policy"), world.reason()), (None, "PolicyNotEnforced".into()));
        world.raises("PolicyNotEnforced", Note, "a/b");
        assert_eq!(world.enforcing(false).reason(), "NetworkReady");
        assert!(world.enforcing(true).applies("podnet-policy").is_some());
    }
}

#[test]
fn another_engine_stands_in_for_podnets_until_it_is_removed() {
    for name in ["kube-network-policies", "kube-router"] {
        let mut world = World::without_policies();
        world.runs_beside(json!({"name": name, "args": ["--run-router=false"]})).with_policy();
        assert_eq!((world.applies("podnet-policy"), world.reason()), (None, "NetworkReady".into()));
        world.runs_beside(json!({"name": "unrelated"}));
        assert!(world.applies("podnet-policy").is_some());
    }
}

#[test]
fn a_second_kube_network_policies_and_an_image_of_kube_router_are_refused() {
    let mut world = World::ready(2);
    world.runs_beside(json!({"name": "kube-network-policies"})).spares("RivalEngine");
    assert_eq!(world.enforcing(true).raises("RivalEngine", Error, "already").applies("podnet-policy"), None);

    let mut world = World::ready(2);
    world
        .enforcing(true)
        .spec(json!({"addon": {"builtin": {"policyImage": "example.com/mirror/kube-router:v2.11.1"}}}));
    assert_eq!(world.raises("InvalidSpec", Error, "policyImage").applies("podnet-policy"), None);
}

#[test]
fn with_the_field_unset_a_move_keeps_policies_that_hold_and_those_that_do_not_are_a_risk() {
    let to_builtin = json!({"addon": {"type": "Builtin"}});
    let mut world = World::adopted(2, json!({}));
    world
        .with_policy()
        .range(NEW)
        .spec(to_builtin.clone())
        .spares("NetworkPolicyEnforcement")
        .spares("DormantPolicies");
    let plan = world.status().migration.unwrap().plan;
    assert!(world.spec(json!({"migration": {"approval": {"plan": plan}}})).applies("podnet-policy").is_some());

    let mut world = World::adopted(2, json!({}));
    let mut weave = world.objects["DaemonSet/kube-system/weave-net"]["spec"]["template"]["spec"].clone();
    weave["containers"].as_array_mut().unwrap().retain(|it| it["name"] != "weave-npc");
    world.put("DaemonSet/kube-system/weave-net", json!({"spec": {"template": {"spec": weave}}}));
    world.with_policy().range(NEW).spec(to_builtin).raises("DormantPolicies", Risk, "a/b");
}

/// What the agent of the one pod `a/p` makes of a policy with these ingress rules.
fn denied(ingress: Value) -> Option<Vec<String>> {
    let mut world = World::ready(1);
    world.pod("a/p", 1, "10.244.0.2", "ReplicaSet/p");
    world.put("NetworkPolicy/a/b", json!({"spec": {"podSelector": {}, "ingress": ingress}}));
    world.put("NetworkPolicy/other/b", json!({"spec": {"podSelector": {}, "policyTypes": ["Egress"]}}));
    let pod = NodePolicies::read(&world.snapshot()).unwrap().pods.remove("a/p").unwrap();
    assert_eq!(pod.egress, None);
    pod.ingress.map(|addresses| addresses.iter().map(ToString::to_string).collect())
}

#[test]
fn an_agent_finds_an_address_that_the_policies_deny_wherever_there_is_one() {
    let block = |cidr: &str, except: &[&str]| json!({"ipBlock": {"cidr": cidr, "except": except}});
    let every_ipv6 = block("::/0", &[]);
    for (ingress, wanted) in [
        (json!([]), vec!["192.0.2.1", "2001:db8::1"]),
        (json!([{"ports": [{"port": 80}]}, {"from": [{"podSelector": {}}]}]), vec!["192.0.2.1", "2001:db8::1"]),
        (json!([{}]), vec![]),
        (json!([{"from": [block("0.0.0.0/0", &[]), every_ipv6]}]), vec![]),
        (json!([{"from": [block("0.0.0.0/0", &["10.0.0.0/8"]), every_ipv6]}]), vec!["10.255.255.255", "10.0.0.0"]),
        (json!([{"from": [block("128.0.0.0/1", &[]), block("64.0.0.0/2", &[]), every_ipv6]}]), vec!["63.255.255.255"]),
    ] {
        assert_eq!(denied(ingress.clone()).unwrap(), wanted, "{ingress}");
    }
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
