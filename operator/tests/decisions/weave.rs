//! Weave Net without its images: what is rendered, what is adopted, and what is decided.

use crate::common::*;
use crate::weaving::*;
use podnet::addons;
use podnet::model::common::sealed;
use podnet::model::{Action, Duty, Install, Side, State, Step, Stored, Workload};
use podnet_crds::Severity::{Error, Note, Risk};
use podnet_crds::{AddonType, NetworkConfigSpec, Phase, cidr};
use serde_json::{Value, json};

fn render(range: &str, mut addon: Value) -> Workload {
    addon["type"] = "Weave".into();
    let spec = json!({"podNetwork": {"cidrs": [range]}, "addon": addon});
    let spec: NetworkConfigSpec = serde_json::from_value(spec).unwrap();
    addons::workloads(&addons::template(&spec, &Install::default()), &cidr::split(range)).pop().unwrap()
}

fn containers(daemon_set: &Value) -> &[Value] {
    daemon_set["spec"]["template"]["spec"]["containers"].as_array().unwrap()
}

/// A variable of the router: its value, where that comes from, or null.
fn env(daemon_set: &Value, name: &str) -> Value {
    let found = containers(daemon_set)[0]["env"].as_array().unwrap().iter().find(|variable| variable["name"] == name);
    found.and_then(|variable| variable.get("value").or(variable.get("valueFrom"))).cloned().unwrap_or_default()
}

fn images(daemon_set: &Value) -> Vec<&str> {
    containers(daemon_set).iter().map(|container| container["image"].as_str().unwrap()).collect()
}

fn secret() -> Value {
    json!({"name": "mesh", "key": "password"})
}

#[test]
fn the_defaults_are_pinned_images_with_policy_and_fast_datapath() {
    let daemon_set = render(WEAVE, json!({})).manifests.pop().unwrap();
    assert_eq!(
        images(&daemon_set),
        ["docker.io/rajchaudhuri/weave-kube:2.9.0", "docker.io/rajchaudhuri/weave-npc:2.9.0"]
    );
    for (name, value) in [("IPALLOC_RANGE", WEAVE), ("CHECKPOINT_DISABLE", "1"), ("EXPECT_NPC", "1")] {
        assert_eq!(env(&daemon_set, name), value);
    }
    for name in ["WEAVE_MTU", "WEAVE_NO_FASTDP", "WEAVE_PASSWORD", "IPALLOC_INIT"] {
        assert_eq!(env(&daemon_set, name), Value::Null, "{name}");
    }
}

#[test]
fn each_field_reaches_the_router() {
    let weave =
        json!({"image": "example.com/r:2", "passwordSecret": secret(), "networkPolicy": false, "fastDatapath": false});
    let daemon_set = render(NEW, json!({"mtu": 1300, "weave": weave})).manifests.pop().unwrap();
    assert_eq!(images(&daemon_set), ["example.com/r:2"]);
    for (name, value) in [("IPALLOC_RANGE", NEW), ("WEAVE_MTU", "1300"), ("EXPECT_NPC", "0"), ("WEAVE_NO_FASTDP", "1")]
    {
        assert_eq!(env(&daemon_set, name), value);
    }
    assert_eq!(env(&daemon_set, "WEAVE_PASSWORD"), json!({"secretKeyRef": secret()}));
}

#[test]
fn the_manifests_hold_no_config_map_and_no_wildcard() {
    let manifests = render(WEAVE, json!({})).manifests;
    let kinds: Vec<&Value> = manifests.iter().map(|manifest| &manifest["kind"]).collect();
    assert_eq!(kinds, ["ServiceAccount", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding", "DaemonSet"]);
    for role in [&manifests[1], &manifests[3]] {
        let rules = role["rules"].to_string();
        assert!(rules.contains("verbs") && !rules.contains('*') && !rules.contains("secrets"), "{rules}");
    }
}

#[test]
fn the_revision_ignores_the_range_and_the_number_of_nodes() {
    let revision = render(WEAVE, json!({})).revision;
    assert_eq!(render(NEW, json!({})).revision, revision);
    assert_ne!(render(WEAVE, json!({"weave": {"image": "example.com/r:2"}})).revision, revision);
    for nodes in [1, 4] {
        let mut world = World::fresh(nodes);
        world.spec(json!({"expectedNodes": nodes})).settle();
        let labels = &world.objects[DAEMON_SET]["spec"]["template"]["metadata"]["labels"];
        assert_eq!(labels["podnet.dev/revision"], revision);
    }
}

#[test]
fn adoption_keeps_the_settings_and_restarts_no_pod() {
    let variables = json!([
        {"name": "WEAVE_MTU", "value": "8916"},
        {"name": "WEAVE_NO_FASTDP", "value": "1"},
        {"name": "CONN_LIMIT", "value": "500"},
        {"name": "WEAVE_PASSWORD", "valueFrom": {"secretKeyRef": secret()}},
    ]);
    let resources = json!({"limits": {"memory": "300Mi"}});
    let mut world = World::adopted(3, json!({"env": variables, "resources": resources}));
    let daemon_set = &world.objects[DAEMON_SET];
    assert_eq!(daemon_set["spec"]["updateStrategy"]["type"], "OnDelete");
    assert_eq!(images(daemon_set), ["example.com/router:1", "example.com/policy:1"]);
    assert_eq!(containers(daemon_set)[0]["resources"], resources);
    for (name, value) in [("WEAVE_MTU", "8916"), ("WEAVE_NO_FASTDP", "1"), ("CONN_LIMIT", "500")] {
        assert_eq!(env(daemon_set, name), value);
    }
    assert_eq!(env(daemon_set, "WEAVE_PASSWORD"), json!({"secretKeyRef": secret()}));
    assert_eq!((world.reason().as_str(), world.disrupted()), ("NetworkReady", vec![]));
    assert_eq!(world.founders(), [None; 3]);

    world.spec(json!({"addon": {"weave": {"image": "example.com/router:2"}}})).settle();
    assert_eq!(world.disrupted(), ["weave-net-1"]);
}

#[test]
fn adopting_with_another_range_applies_the_running_one_and_awaits_approval() {
    let mut world = World::adopted(3, json!({"env": [{"name": "IPALLOC_RANGE", "value": "10.200.0.0/16"}]}));
    let status = world.status();
    assert_eq!(status.applied.unwrap().cidrs, cidr::split("10.200.0.0/16"));
    assert_eq!(status.migration.unwrap().to.cidrs, cidr::split(WEAVE));
    assert_eq!(env(&world.objects[DAEMON_SET], "IPALLOC_RANGE"), "10.200.0.0/16");
    assert_eq!((world.reason().as_str(), world.disrupted()), ("AwaitingApproval", vec![]));
}

#[test]
fn adoption_is_refused_without_consent_or_where_a_setting_would_be_lost() {
    let refuses = |world: &mut World, code: &str, words: &str| {
        world.raises(code, Error, words).settle();
        assert_eq!((&world.state, world.memory.applied.len()), (&None, 0), "{words}");
    };
    let found = || World::found(2, json!({}));
    refuses(found().spec(json!({"addon": {"adopt": false}})), "ForeignNetwork", "spec.addon.adopt");
    refuses(found().spec(json!({"addon": {"mtu": 1300}})), "AddonSettingChange", "spec.addon.mtu");
    let indirect = json!({"configMapKeyRef": {"name": "net", "key": "range"}});
    for (fields, words) in [
        (json!({"name": "router"}), "no container named weave"),
        (json!({"args": ["--log-level=debug"]}), "EXTRA_ARGS"),
        (json!({"envFrom": [{"configMapRef": {"name": "net"}}]}), "envFrom"),
        (json!({"env": [{"name": "WEAVE_PASSWORD", "value": "plain"}]}), "move it to a Secret"),
        (json!({"env": [{"name": "DB_PREFIX", "value": "/elsewhere"}]}), "DB_PREFIX"),
        (json!({"env": [{"name": "IPALLOC_RANGE", "valueFrom": indirect}]}), "comes from another object"),
        (json!({"env": [{"name": "IPALLOC_RANGE", "value": "ten"}]}), "is not a range"),
    ] {
        refuses(&mut World::found(2, fields), "ForeignNetwork", words);
    }
}

#[test]
fn the_expected_nodes_found_the_ring_and_all_observe_once_it_exists() {
    let mut world = World::fresh(2);
    assert_eq!(world.spec(json!({"expectedNodes": 3})).founders(), [Some(3); 2]);
    let more = World::bare(4).objects;
    world.objects.extend(more.into_iter().filter(|(object, _)| object.starts_with("Node/")));
    assert_eq!(world.founders(), [Some(3), Some(3), Some(3), None]);
    world.subnets(2, &[]).reports(2, json!({"addon": {"ring": false}}));
    assert_eq!(world.founders(), [Some(3), Some(3), Some(3), None]);
    assert_eq!(world.reports(2, json!({})).founders(), [None; 4]);
    // A node that loses its database must not start a second ring.
    assert_eq!(world.reports(2, json!({"addon": {"ring": false}})).founders(), [None; 4]);
}

#[test]
fn a_founder_without_a_ring_is_restarted_unless_its_agent_is_down_or_a_pod_shows_that_it_has_one() {
    let mut world = World::fresh(1);
    world.settle();
    world.spec(json!({"rollout": {"paused": true}})).agent(1, "", false).subnets(1, &[]);
    world.pod("kube-system/weave-net-1", 1, "172.30.0.1", "DaemonSet/weave-net");
    world.put("Pod/kube-system/weave-net-1", json!({"spec": {"hostNetwork": true}}));
    world.reports(1, json!({"ready": false, "reason": "AwaitingRing", "addon": {"ring": false}}));
    assert_eq!(world.disrupted(), ["weave-net-1"]);
    let agent = |state| json!({"status": {"containerStatuses": [{"name": "agent", "state": state}]}});
    world.put("Pod/kube-system/podnet-agent-1", agent(json!({"waiting": {"reason": "ImagePullBackOff"}})));
    assert_eq!(world.disrupted(), [""; 0]);
    assert_eq!(world.put("Pod/kube-system/podnet-agent-1", agent(json!({}))).disrupted(), ["weave-net-1"]);
    let own = world.snapshot().node_networks.get("n1").unwrap().report.clone().unwrap().agent_uid;
    assert_eq!(world.put("NodeNetwork/n1", json!({"status": {"agentUID": "earlier"}})).disrupted(), [""; 0]);
    assert_eq!(world.put("NodeNetwork/n1", json!({"status": {"agentUID": own}})).disrupted(), ["weave-net-1"]);
    assert_eq!(world.pod("default/web-1", 1, "10.32.0.2", "ReplicaSet/web").disrupted(), [""; 0]);
}

#[test]
fn without_expected_nodes_those_present_are_the_founders() {
    assert_eq!(World::fresh(3).founders(), [Some(3); 3]);
}

#[test]
fn one_node_means_downtime() {
    World::adopted(1, json!({})).range(NEW).raises("Downtime", Risk, "add a second node");
    World::adopted(2, json!({})).range(NEW).spares("Downtime");
}

#[test]
fn nested_ranges_are_refused_with_the_way_round() {
    let mut world = World::adopted(2, json!({}));
    for range in ["10.32.0.0/11", "10.40.0.0/16"] {
        world.range(range).raises("NestedRange", Error, "move to a range outside both first");
    }
    world.range("10.48.0.0/12").spares("NestedRange");
}

#[test]
fn an_encrypted_mesh_warns_of_the_transit() {
    let password = json!({"env": [{"name": "WEAVE_PASSWORD", "valueFrom": {"secretKeyRef": secret()}}]});
    World::adopted(2, password)
        .spares("UnencryptedTransit")
        .range(NEW)
        .raises("UnencryptedTransit", Risk, "until the migration ends")
        .spec(json!({"addon": {"type": "Builtin"}}))
        .raises("UnencryptedTransit", Risk, "Builtin encrypts nothing");
    World::adopted(2, json!({})).range(NEW).spares("UnencryptedTransit");
}

#[test]
fn leaving_weave_is_a_risk_only_where_policies_are_enforced() {
    let (code, policy) = ("NetworkPolicyEnforcement", "NetworkPolicy/default/guard");
    let (builtin, deny) = (
        json!({"addon": {"type": "Builtin", "builtin": {"networkPolicy": false}}}),
        json!({"spec": {"policyTypes": ["Ingress"]}}),
    );
    let mut world = World::adopted(2, json!({}));
    world.range(NEW).clone().spec(builtin.clone()).spares(code);
    world.put(policy, deny.clone()).spares(code).spec(builtin.clone()).raises(code, Risk, "default/guard");
    let unenforced = json!({"env": [{"name": "EXPECT_NPC", "value": "0"}]});
    World::adopted(2, unenforced).range(NEW).put(policy, deny).spec(builtin).spares(code);
}

#[test]
fn builtin_does_not_move_to_weave() {
    let mut world = World::planning(2);
    world.spec(json!({"addon": {"type": "Weave"}})).raises("UnsupportedAddonChange", Error, "back to Builtin").settle();
    assert!(!world.objects.contains_key(DAEMON_SET));
}

#[test]
fn fixed_settings_are_refused_and_reach_no_node() {
    for (addon, field) in [
        (json!({"mtu": 1300}), "spec.addon.mtu"),
        (json!({"weave": {"fastDatapath": false}}), "spec.addon.weave.fastDatapath"),
        (json!({"weave": {"networkPolicy": false}}), "spec.addon.weave.networkPolicy"),
        (json!({"weave": {"passwordSecret": secret()}}), "spec.addon.weave.passwordSecret"),
    ] {
        let mut world = World::adopted(2, json!({}));
        let before = world.objects[DAEMON_SET].clone();
        world.spec(json!({"addon": addon})).raises("AddonSettingChange", Error, field).settle();
        assert_eq!(world.objects[DAEMON_SET], before);
    }
}

#[test]
fn a_dead_peer_is_one_whose_node_is_gone() {
    let absent = |owner: &str| json!({"addon": {"absentOwners": [owner]}});
    World::adopted(2, json!({}))
        .reports(1, absent("02:00:00:00:00:02 n2"))
        .spares("DeadPeer")
        .reports(1, absent("02:00:00:00:00:09 n9"))
        .raises("DeadPeer", Note, "rmpeer 02:00:00:00:00:09");
}

#[test]
fn ipv6_is_refused() {
    let mut world = World::fresh(2);
    world.spec(json!({"podNetwork": {"cidrs": [WEAVE, "fd00:1::/48"]}})).raises("InvalidSpec", Error, "IPv4 only");
    assert_eq!(world.state, None);
}

#[test]
fn a_split_ring_is_named_and_leaves_the_nodes_schedulable() {
    for (reason, unavailable) in [("SplitRing", 0), ("WrongRange", 3)] {
        let mut world = World::adopted(3, json!({}));
        for n in 1..=3 {
            let conditions =
                json!([{"type": "Ready", "status": "True"}, {"type": "NetworkUnavailable", "status": "False"}]);
            world.put(&format!("Node/n{n}"), json!({"status": {"conditions": conditions}}));
            world.reports(n, json!({"ready": false, "reason": reason}));
        }
        let status = world.status();
        assert!(status.is("Degraded") && !status.is("Ready"));
        assert_eq!(status.condition("Degraded").unwrap().reason, reason);
        let bars = |action: &&Action| {
            matches!(action, Action::SetNetworkUnavailable { unavailable: true, .. } | Action::AddTaint { .. })
        };
        assert_eq!(world.decide().actions.iter().filter(bars).count(), unavailable, "{reason}");
    }
}

#[test]
fn nodes_take_turns_one_at_a_time_and_the_operators_goes_last() {
    let mut world = World::adopted(3, json!({}));
    let operator =
        json!({"metadata": {"labels": {"app.kubernetes.io/name": "podnet-operator"}}, "spec": {"hostNetwork": true}});
    world.pod("kube-system/podnet-operator", 1, "172.30.0.1", "").put("Pod/kube-system/podnet-operator", operator);
    let plan = world.range(NEW).status().migration.unwrap().plan;
    world.spec(json!({"migration": {"approval": {"plan": plan}, "maxConcurrentNodes": "100%"}}));
    // A migration begins its work only once the status shows it.
    let status = world.status();
    world.put("NetworkConfig/cluster", json!({"status": status})).settle();
    let mut order = Vec::new();
    for _ in 0..3 {
        for n in 1..=3 {
            world.reports(n, json!({}));
        }
        world.settle();
        let held = |action| match action {
            Action::AddTaint { node, key: "podnet.dev/moving", effect: "NoSchedule", .. } => Some(node),
            _ => None,
        };
        let held: Vec<String> = world.decide().actions.into_iter().filter_map(held).collect();
        let phase = world.migration().phase;
        let drain = world.migration().drain.as_mut().unwrap();
        let turn = drain.turn.take().unwrap();
        assert_eq!((turn.step, held), (Step::Draining, vec![turn.node.clone()]));
        drain.sides.insert(turn.node.clone(), Side::To);
        order.push(format!("{} {phase:?}", turn.node));
    }
    assert_eq!(order, ["n2 Canary", "n3 Moving", "n1 Moving"]);
}

/// Clusters hold this, so every later release must read it.
const STATE: &str = r#"{
  "format": 1,
  "applied": {"cidrs": ["10.32.0.0/12"], "addon": "Weave"},
  "settings": {"backend": "VXLAN", "serviceRanges": [], "reservedRanges": [], "nonMasquerade": []},
  "template": {"weave": {
    "image": "example.com/router:2", "policyImage": "example.com/policy:1", "mtu": 8916,
    "passwordSecret": {"name": "mesh", "key": "password"}, "networkPolicy": false, "fastDatapath": false,
    "kept": {"weave": {"env": [{"name": "CONN_LIMIT", "value": "500"}], "resources": null}}
  }},
  "reachedExpectedNodes": true,
  "migration": {
    "plan": "m-0123abcd",
    "from": {"cidrs": ["10.32.0.0/12"], "addon": "Weave"},
    "to": {"cidrs": ["100.96.0.0/11"], "addon": "Weave"},
    "direction": "Forward", "phase": "Moving",
    "started": "2030-01-01T00:00:00Z", "entered": "2030-01-01T01:00:00Z",
    "acceptedRisks": ["UnencryptedTransit"], "podsTotal": 9, "batch": [], "batches": 2,
    "drain": {
      "sides": {"n1": "To", "n2": "From", "n3": "From"},
      "turn": {"node": "n2", "step": "Leaving", "oldPod": "uid-2"}
    }
  },
  "founding": {"ranges": ["100.96.0.0/11"], "size": 1, "nodes": ["n1"]},
  "adopted": {"settings": {"image": "example.com/router:1"}, "revision": "0123456789"}
}"#;

#[test]
fn a_stored_state_with_a_turn_in_flight() {
    let Stored::Whole(state) = State::decode(&sealed::seal(STATE.into())) else { panic!("the state is unreadable") };
    let [moved, moving, waiting] = ["n1", "n2", "n3"].map(|node| addons::desired(&state).role(node).unwrap());
    assert_eq!((moved.id().as_str(), moved.founders), ("Weave 100.96.0.0/11 Serve", Some(1)));
    assert_eq!(moving.id(), "Weave 10.32.0.0/12 Leave m-0123abcd/Forward/Moving/1893459600000/2");
    assert_eq!((waiting.addon, waiting.duty, waiting.founders), (AddonType::Weave, Duty::Serve, None));
    assert_eq!(state.running().unwrap().phase, Phase::Moving);
    let written: Value = serde_json::from_str(sealed::open(&state.encode()).unwrap()).unwrap();
    let mut pinned = serde_json::from_str(STATE).unwrap();
    merge(&mut pinned, json!({"format": 3, "migration": {"kind": "NodeByNode"}}));
    assert!(keeps(&written, &pinned), "{written:#}");
}

#[test]
fn lost_settings_come_from_the_spec_though_it_names_another_addon() {
    let mut world = World::fresh(1);
    world.decide();
    world.state.as_mut().unwrap().template.weave = None;
    world.range(NEW).spec(json!({"addon": {"type": "Builtin"}})).settle();
    assert!(world.objects.contains_key(DAEMON_SET));
}

#[test]
fn pods_without_a_supervisor_are_replaced_only_once_an_agent_has_shown_that_the_image_has_one() {
    let mut world = World::adopted(2, json!({}));
    let labels = json!({"labels": {"podnet.dev/revision": "first"}});
    let pod = json!({"metadata": labels, "spec": {"initContainers": null}});
    world.put(DAEMON_SET, json!({"metadata": {"generation": 2}, "spec": {"template": pod}}));
    for n in 1..=2 {
        world.put(&format!("Pod/kube-system/weave-net-{n}"), json!({"metadata": labels}));
        world.put(&format!("NodeNetwork/n{n}"), json!({"status": {"capabilities": null}}));
    }
    assert_eq!((world.applies("weave-net"), world.disrupted()), (None, Vec::new()));
    assert_eq!(world.clone().agent(1, "old", true).agent(2, "old", true).disrupted(), ["podnet-agent-1"]);
    world.subnets(1, &[]).put(DAEMON_SET, json!({"metadata": {"generation": 1}})).memory.applied.remove("weave-net");
    world.settle();
    assert_eq!(world.disrupted(), ["weave-net-1"]);
}
