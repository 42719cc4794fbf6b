//! What the standing checks, and a migration's, mean for the status and for the next step.

use crate::common::*;
use podnet::model::{Action, Attempt, Check, Report, Round, Subject};
use podnet_crds::{AddonType, NetworkConfigStatus, Phase, Severity};
use serde_json::{Value, json};

impl World {
    /// Has a node's agent report that these peers do not answer.
    pub fn loses(&mut self, n: usize, peers: &[usize], symptom: &str) -> &mut Self {
        let faults = peers
            .iter()
            .map(|peer| json!({"peer": format!("n{peer}"), "family": "IPv4", "symptom": symptom, "size": 1450}));
        self.put(&format!("NodeNetwork/n{n}"), json!({"status": {"paths": {"faults": Value::from_iter(faults)}}}))
    }

    fn not_ready(&mut self) -> Vec<String> {
        self.status().nodes.unwrap().not_ready.iter().map(|it| format!("{} {}", it.object, it.reason)).collect()
    }

    fn round(&mut self) -> Round {
        let asked = |action| if let Action::RunChecks(round) = action { Some(*round) } else { None };
        self.decide().actions.into_iter().find_map(asked).unwrap()
    }

    /// Answers the round that the operator asks for. `fails` is given a check, and whether the canary runs it.
    fn answer(&mut self, fails: impl Fn(&Check, bool) -> bool) -> NetworkConfigStatus {
        let round = self.round();
        let answers = [false, true]
            .map(|canary| round.checks.iter().map(|it| fails(it, canary).then(|| "HTTP 403".into())).collect());
        self.memory.checks = Some(Report { round, answers: Ok(answers), at: self.now });
        self.status()
    }

    pub fn accept(&mut self, risk: &str) -> &mut Self {
        self.spec(json!({"migration": {"approval": {"acceptedRisks": [risk]}}}))
    }
}

fn third_is_cut() -> World {
    let mut world = World::ready(3);
    world.loses(1, &[3], "Filtered").loses(2, &[3], "Filtered").loses(3, &[1, 2], "Filtered");
    world
}

#[test]
fn the_node_at_fault_degrades_the_network_and_stays_open_to_pods() {
    let mut world = third_is_cut();
    world.put("Node/n3", json!({"status": {"conditions": [{"type": "Ready", "status": "True"}, {"type": "NetworkUnavailable", "status": "False"}]}}));
    assert_eq!(world.not_ready(), ["Node/n3 PeerUnreachable"]);
    let status = world.status();
    assert!(status.is("Degraded") && status.is("Available") && !status.is("Ready"));
    let closes =
        |it: &Action| matches!(it, Action::SetNetworkUnavailable { unavailable: true, .. } | Action::AddTaint { .. });
    assert!(!world.decide().actions.iter().any(closes) && world.disrupted().is_empty());
    assert!(world.spec(json!({"checks": {"continuous": false}})).status().is("Ready"));
}

#[test]
fn a_peer_that_restarts_leaves_or_cannot_answer_raises_no_alarm() {
    let just_ready =
        json!({"status": {"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": NOW}]}});
    for (object, patch) in [
        ("Pod/kube-system/podnet-agent-3", just_ready),
        ("Pod/kube-system/podnet-agent-3", json!({"metadata": {"deletionTimestamp": NOW}})),
        ("Node/n3", json!({"spec": {"taints": [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]}})),
        ("NodeNetwork/n3", json!({"status": {"capabilities": null, "paths": null}})),
    ] {
        assert!(!third_is_cut().put(object, patch.clone()).status().is("Degraded"), "{object} {patch}");
    }
    assert!(World::ready(3).loses(1, &[9], "HostDown").status().is("Ready"));
}

#[test]
fn a_new_node_is_ready_only_once_packets_have_crossed_and_what_is_not_measured_is_said() {
    let with = |paths: Value| World::ready(3).put("NodeNetwork/n3", json!({"status": {"paths": paths}})).clone();
    let mut starting = with(json!({"crossed": false, "settled": false}));
    assert_eq!(starting.not_ready(), ["Node/n3 Checking"]);
    let opens =
        |it: &Action| matches!(it, Action::SetNetworkUnavailable { node, unavailable: false, .. } if node == "n3");
    assert!(!starting.decide().actions.iter().any(opens) && World::ready(3).decide().actions.iter().any(opens));
    let status = with(json!({"unavailable": "cannot create a veth pair"})).status();
    let note = status.findings.iter().find(|it| it.code == "NotMeasured").unwrap();
    assert!(status.is("Ready") && note.message.contains("n3: cannot create a veth pair"), "{note:?}");
}

#[test]
fn a_revision_that_loses_packets_goes_no_further_unless_they_are_too_large() {
    for (symptom, restarted) in [("Filtered", 0), ("TooLarge", 1)] {
        let mut world = World::ready(3);
        world.spec(json!({"agent": {"image": "next"}})).decide();
        assert_eq!(world.agent(3, "next", true).loses(3, &[1, 2], symptom).disrupted().len(), restarted, "{symptom}");
    }
}

/// A migration in Canary, with the control probe on n1 and the canary on n2.
fn in_canary() -> World {
    let mut world = World::moving(3);
    world.web(3).migration().phase = Phase::Canary;
    let revision = podnet::addons::agent(&Default::default()).revision;
    for (name, n, address) in [("podnet-probe-control", 1, "10.244.1.9"), ("podnet-probe-canary", 2, "100.96.2.9")] {
        let labels = json!({"app.kubernetes.io/name": name, "podnet.dev/revision": revision});
        world
            .pod(&format!("kube-system/{name}"), n, address, "")
            .put(&format!("Pod/kube-system/{name}"), json!({"metadata": {"labels": labels}}));
    }
    world.publish();
    world
}

fn halt(status: &NetworkConfigStatus) -> Option<String> {
    let migration = status.migration.as_ref().unwrap();
    assert_eq!(status.is("Stalled"), migration.phase == Phase::Canary, "{status:?}");
    status.is("Stalled").then(|| migration.blockers[0].to_string())
}

#[test]
fn no_policy_excuses_a_failure_where_none_is_enforced() {
    let block = json!([{"from": [{"ipBlock": {"cidr": "192.0.2.0/24"}}]}]);
    for policy in [
        json!({"podSelector": {"matchLabels": {"app": "other"}}, "ingress": block}),
        json!({"podSelector": {}, "ingress": block}),
        json!({"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}),
    ] {
        let mut world = in_canary();
        world.enforcing(false).put("NetworkPolicy/kube-system/any", json!({"spec": policy}));
        assert!(halt(&world.answer(|check, canary| canary && check.node == "n3")).unwrap().contains("n3"), "{policy}");
    }
    let mut world = in_canary();
    assert!(halt(&world.accept("CheckInconclusive").answer(|check, canary| canary && check.node == "n3")).is_some());
    assert!(
        in_canary()
            .loses(3, &[1, 2], "Filtered")
            .answer(|_, _| false)
            .condition("Stalled")
            .unwrap()
            .message
            .contains("PeerUnreachable")
    );
}

#[test]
fn a_probe_pod_need_not_reach_a_free_address_in_its_own_subnet_but_must_reach_its_nodes_other_one() {
    let halted = |start: &str| {
        let is_there = |it: &Check| matches!(it.attempt, Attempt::Reach(to) if to.to_string().starts_with(start));
        halt(&in_canary().answer(|check, canary| canary && is_there(check))).is_some()
    };
    assert_eq!(["100.96.2.", "10.244.2.", "100.96.1."].map(halted), [false, true, true]);
}

#[test]
fn filtered_icmp_halts_only_where_no_agent_can_show_the_path_and_until_that_is_accepted() {
    let pings = |check: &Check, _| matches!(check.attempt, Attempt::Ping(_));
    assert_eq!(halt(&in_canary().answer(pings)), None);
    let mut world = in_canary();
    let status = world.put("NodeNetwork/n3", json!({"status": {"paths": null}})).answer(pings);
    assert!(halt(&status).unwrap().starts_with("Node/n3 (CheckInconclusive)"));
    assert!(status.findings.iter().any(|it| it.code == "CheckInconclusive" && it.severity == Severity::Risk));
    assert_eq!(halt(&world.accept("CheckInconclusive").status()), None);
}

fn is_target(check: &Check) -> bool {
    matches!(check.subject, Subject::Target(_))
}

fn with_target() -> World {
    in_canary().spec(json!({"checks": {"targets": [{"name": "shop", "http": "http://shop/"}]}})).clone()
}

#[test]
fn a_target_that_refuses_the_new_range_halts_whatever_is_accepted() {
    let halted = |fails: [bool; 2], risk: &str| {
        halt(&with_target().accept(risk).answer(|it, canary| is_target(it) && fails[usize::from(canary)]))
    };
    assert!(
        halted([false, true], "CheckInconclusive")
            .unwrap()
            .contains("target shop answers the old range and refuses the new")
    );
    assert!(halted([true, true], "").unwrap().contains("target shop fails from both"));
    assert_eq!(
        [halted([true, true], "CheckInconclusive"), halted([true, false], ""), halted([false, false], "")],
        [None, None, None]
    );
}

#[test]
fn a_target_that_is_added_during_a_pause_is_called_before_the_move_goes_on() {
    let mut world = in_canary();
    world.spec(json!({"migration": {"pauseBefore": ["Moving"]}})).answer(|_, _| false);
    world.spec(json!({"checks": {"targets": [{"name": "db", "tcp": "db:5432"}]}, "migration": {"pauseBefore": null}}));
    assert!(world.round().checks.iter().any(is_target) && world.migration().phase == Phase::Canary);
}

#[test]
fn verifying_calls_the_targets_from_the_old_range_before_it_gives_that_up() {
    let mut world = with_target();
    (1..=3).for_each(|n| _ = world.pod(&format!("default/web-{n}"), n, &format!("100.96.{n}.10"), "ReplicaSet/web"));
    world.migration().phase = Phase::Verifying;
    let deletes = |world: &mut World| world.decide().actions.iter().any(|it| matches!(it, Action::DeleteProbe { .. }));
    assert!(!deletes(&mut world) && world.round().probers[0].addresses[0].to_string() == "10.244.1.9");
    world.answer(|_, _| false);
    assert!(deletes(&mut world));
}

/// What the policies of kube-system make of the canary's TCP to the control probe, under an addon that enforces them.
fn ruling(policies: &[Value]) -> String {
    use podnet::migrate::{Conditions, MigrationContext, excuses};
    let mut world = in_canary();
    let round = world.round();
    policies
        .iter()
        .enumerate()
        .for_each(|(index, it)| _ = world.put(&format!("NetworkPolicy/kube-system/p{index}"), json!({"spec": it})));
    let (snapshot, state) = (world.snapshot(), world.state.as_ref().unwrap());
    let (cluster, desired) = (podnet::model::Cluster::new(&snapshot, world.now), podnet::addons::desired(state));
    let fleet = podnet::addons::fleet(&cluster, &desired);
    let enforcing = vec![AddonType::Builtin];
    let conditions = Conditions { halts: &[], awaits_scan: false, holdups: Vec::new(), enforcing };
    let context =
        MigrationContext::new(&cluster, desired, state.running().unwrap(), &fleet, &|_| Default::default(), conditions);
    format!("{:?}", excuses::ruling(&context, &round.probers[1], &round.checks[0]))
}

#[test]
fn an_enforced_policy_excuses_only_a_path_that_it_surely_denies() {
    let from = |rule: Value| json!({"podSelector": {}, "ingress": [rule]});
    let (deny, party) = (json!({"podSelector": {}}), |party: Value| from(json!({"from": [party]})));
    let named = |name: &str| json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}});
    for (policies, expected) in [
        (vec![deny.clone()], "Denied"),
        (vec![deny.clone(), from(json!({}))], "Allowed"),
        (vec![json!({"podSelector": {"matchLabels": {"app": "other"}}})], "Allowed"),
        (vec![json!({"podSelector": {}, "policyTypes": ["Egress"]})], "Denied"),
        (vec![party(json!({"ipBlock": {"cidr": OLD}}))], "Denied"),
        (vec![party(json!({"ipBlock": {"cidr": "0.0.0.0/0"}}))], "Allowed"),
        (vec![party(json!({"ipBlock": {"cidr": "0.0.0.0/0", "except": [NEW]}}))], "Denied"),
        (vec![party(json!({"podSelector": {}}))], "Allowed"),
        (vec![party(named("kube-system"))], "Allowed"),
        (vec![party(named("shop"))], "Denied"),
        (vec![party(json!({"namespaceSelector": {"matchLabels": {"team": "a"}}}))], "Unknown"),
        (vec![from(json!({"ports": [{"port": 53}, {"protocol": "UDP"}]}))], "Denied"),
        (vec![from(json!({"ports": [{"port": 9000, "endPort": 9999}]}))], "Allowed"),
        (vec![from(json!({"ports": [{"port": "web"}]}))], "Unknown"),
    ] {
        assert_eq!(ruling(&policies), expected, "{policies:?}");
    }
}
