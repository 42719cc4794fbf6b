//! Moves to Calico and to an External addon, and a cluster that starts as External.

use podnet::decide::decide;
use podnet::model::{Action, Side, Step, Turn};
use podnet_crds::Severity::{Error, Note, Risk};
use podnet_crds::{AddonType, Direction, Phase, cidr};
use serde_json::{Value, json};

use crate::common::*;
use crate::weaving::WEAVE;

const CALICO: &str = "DaemonSet/calico-system/calico-node";
const THEIRS: &str = "DaemonSet/net/theirs";

impl World {
    /// An adopted Weave whose spec asks for an unmanaged addon in `NEW`, with that unmanaged addon installed as it should be.
    fn inviting(kind: &str) -> Self {
        let mut world = Self::adopted(2, json!({}));
        world.unmanaged(kind).range(NEW);
        world
    }

    fn unmanaged(&mut self, kind: &str) -> &mut Self {
        let env = json!([{"name": "CALICO_IPV4POOL_CIDR", "value": NEW}, {"name": "CALICO_IPV4POOL_VXLAN", "value": "Always"}]);
        let (object, name) = if kind == "Calico" { (CALICO, "calico-node") } else { (THEIRS, "unheard-of") };
        let pod = json!({
            "hostNetwork": true, "nodeSelector": {"podnet.dev/addon": kind}, "tolerations": [{"operator": "Exists"}],
            "containers": [{"name": name, "env": env}],
        });
        let external = json!({"daemonSet": {"namespace": "net", "name": "theirs"}});
        self.spec(json!({"addon": {"type": kind, "external": external}})).unmanaged_pod(object, pod)
    }

    fn unmanaged_pod(&mut self, object: &str, pod: Value) -> &mut Self {
        self.put(object, json!({"spec": {"template": {"spec": pod}}}))
    }

    fn pool(&mut self, name: &str, more: Value) -> &mut Self {
        let mut spec = json!({"cidr": NEW, "vxlanMode": "Always", "natOutgoing": true});
        merge(&mut spec, more);
        self.put(&format!("IPPool/{name}"), json!({"apiVersion": "crd.projectcalico.org/v1", "spec": spec}))
    }

    fn label(&mut self, n: usize, value: &str) -> &mut Self {
        self.put(&format!("Node/n{n}"), json!({"metadata": {"labels": {"podnet.dev/addon": value}}}))
    }

    /// Begins the move, and puts `n1` on the unmanaged addon's side in this step of its turn.
    fn in_turn(&mut self, step: Step) -> &mut Self {
        let plan = self.status().migration.unwrap().plan;
        self.spec(json!({"migration": {"approval": {"plan": plan}}})).settle();
        let now = self.now;
        self.migration().enter(Phase::Canary, now);
        let drain = self.migration().drain.as_mut().unwrap();
        drain.sides.insert("n1".into(), Side::To);
        drain.turn = Some(Turn { node: "n1".into(), step, old_pod: None });
        self
    }

    fn relabelled(&mut self) -> Vec<(String, Option<String>)> {
        let label =
            |action| if let Action::LabelNode { node, value, .. } = action { Some((node, value)) } else { None };
        self.decide().actions.into_iter().filter_map(label).collect()
    }

    fn blocked_by(&mut self) -> Vec<String> {
        self.status().findings.into_iter().filter(|it| it.severity != Note).map(|it| it.code).collect()
    }
}

#[test]
fn a_confined_install_needs_only_the_approval() {
    for kind in ["Calico", "External"] {
        let mut world = World::inviting(kind);
        assert_eq!((world.reason(), world.blocked_by()), ("AwaitingApproval".into(), Vec::new()), "{kind}");
        assert_eq!(world.raises("TransitPort", Note, "UDP 4799").relabelled(), []);
    }
}

#[test]
fn an_install_that_could_start_too_early_or_not_at_all_is_refused_with_the_change() {
    let mut world = World::inviting("Calico");
    let patch = r#"-n calico-system patch daemonset calico-node -p '{"spec":{"template":{"spec":{"nodeSelector":{"podnet.dev/addon":"Calico"}}}}}'"#;
    world.unmanaged_pod(CALICO, json!({"nodeSelector": null})).raises("NotConfined", Error, patch);
    let gate = json!({"matchExpressions": [{"key": "podnet.dev/addon", "operator": "In", "values": ["Calico"]}]});
    let affinity = |terms: Value| json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}});
    world.unmanaged_pod(CALICO, affinity(json!([gate]))).spares("NotConfined");
    world.unmanaged_pod(CALICO, affinity(json!([gate, {"matchExpressions": []}]))).raises(
        "NotConfined",
        Error,
        "nodeSelector",
    );
    let owner = json!([{"apiVersion": "operator.tigera.io/v1", "kind": "Installation", "name": "default", "uid": "1", "controller": true}]);
    world.put(CALICO, json!({"metadata": {"ownerReferences": owner}})).raises(
        "NotConfined",
        Error,
        "spec.calicoNodeDaemonSet",
    );

    World::inviting("External").unmanaged_pod(THEIRS, json!({"nodeSelector": {"podnet.dev/addon": "Calico"}})).raises(
        "NotConfined",
        Error,
        "External",
    );
    World::inviting("External").label(2, "External").raises("NotConfined", Error, "remove it from n2");
    World::inviting("External").unmanaged_pod(THEIRS, json!({"tolerations": []})).raises(
        "UnsupportedInstall",
        Error,
        "podnet.dev/moving",
    );
    World::inviting("External").unmanaged_pod(THEIRS, json!({"nodeSelector": {"zone": "a"}})).raises(
        "UnsupportedInstall",
        Error,
        "n1, n2",
    );
    World::inviting("External").unmanaged_pod(THEIRS, json!({"hostNetwork": false})).raises(
        "AddonNotFound",
        Error,
        "host network",
    );
}

#[test]
fn a_pool_that_is_wrong_or_overlaps_is_refused() {
    assert_eq!(World::inviting("Calico").pool("new", json!({})).blocked_by(), [""; 0]);
    for (spec, code, severity, words) in [
        (json!({"cidr": "10.32.0.0/16", "disabled": true}), "OverlapsPool", Error, WEAVE),
        (json!({"cidr": "100.96.0.0/16"}), "PoolMismatch", Error, "not in the spec"),
        (json!({"blockSize": 24}), "PoolMismatch", Error, "nodeMaskSizeIPv4 to 24"),
        (json!({"disabled": true}), "PoolMismatch", Error, "enable it"),
        (json!({"nodeSelector": "has(a)"}), "PoolMismatch", Error, "all()"),
        (json!({"vxlanMode": "Never"}), "PoolMismatch", Error, "without a tunnel"),
        (json!({"natOutgoing": false}), "PoolMismatch", Risk, "natOutgoing"),
    ] {
        World::inviting("Calico").pool("theirs", spec).raises(code, severity, words);
    }
    let variable = |name: &str, value: &str| json!({"name": name, "value": value});
    let range = variable("CALICO_IPV4POOL_CIDR", NEW);
    for (env, words) in [
        (json!([]), "CALICO_IPV4POOL_CIDR to 100.96.0.0/11"),
        (json!([range, variable("CALICO_IPV4POOL_BLOCK_SIZE", "24")]), "CALICO_IPV4POOL_BLOCK_SIZE to 26"),
        (json!([range, variable("CALICO_IPV4POOL_IPIP", "Never")]), "without a tunnel"),
        (json!([range, variable("NO_DEFAULT_POOLS", "true")]), "create an IPPool"),
    ] {
        let pod = json!({"containers": [{"name": "calico-node", "env": env}]});
        World::inviting("Calico").unmanaged_pod(CALICO, pod).raises("PoolMismatch", Error, words);
    }
}

#[test]
fn policies_are_a_risk_only_where_podnet_cannot_tell_that_they_hold() {
    let policy = json!({"spec": {"podSelector": {}}});
    World::inviting("Calico")
        .put("NetworkPolicy/a/b", policy.clone())
        .spares("NetworkPolicyEnforcement")
        .spares("DormantPolicies");
    World::inviting("External").put("NetworkPolicy/a/b", policy.clone()).raises(
        "NetworkPolicyEnforcement",
        Risk,
        "cannot tell",
    );
    let mut world = World::adopted(2, json!({"env": [{"name": "EXPECT_NPC", "value": "0"}]}));
    world.unmanaged("Calico").range(NEW).put("NetworkPolicy/a/b", policy).raises("DormantPolicies", Risk, "a/b");
}

#[test]
fn an_agent_of_another_release_holds_the_move() {
    let mut world = World::inviting("Calico");
    let plan = world.status().migration.unwrap().plan;
    world.put("NodeNetwork/n2", json!({"status": {"capabilities": ["Supervisor", "Checks"]}}));
    assert_eq!(world.spec(json!({"migration": {"approval": {"plan": plan}}})).reason(), "AgentOutdated");
}

#[test]
fn a_node_gets_the_label_once_its_agent_is_ready_for_the_unmanaged_addon_and_no_other_keeps_it() {
    let mut world = World::inviting("Calico");
    world.in_turn(Step::Joining).label(2, "Calico");
    assert_eq!(world.relabelled(), [("n2".into(), None)]);
    assert!(
        world.label(2, "").reports(1, json!({"ready": false})).relabelled() == [("n1".into(), Some("Calico".into()))]
    );
}

#[test]
fn the_other_side_routes_blocks_borrowed_addresses_and_those_that_only_the_agent_knows() {
    let mut world = World::inviting("Calico");
    let block = |cidr: &str, node: &str| json!({"apiVersion": "crd.projectcalico.org/v1", "spec": {"cidr": cidr, "affinity": format!("host:{node}")}});
    world
        .in_turn(Step::Probing)
        .put("IPAMBlock/a", block("100.96.0.0/26", "n1"))
        .put("IPAMBlock/b", block("100.96.0.64/26", "n9"));
    world.pod("a/own", 1, "100.96.0.5", "").pod("a/borrower", 1, "100.96.0.70", "").settle();
    world
        .reports(1, json!({"addon": {"addresses": ["100.96.0.1"], "claims": ["100.96.0.71/32", "10.9.0.1/32"]}}))
        .settle();
    let claims = |world: &World| cidr::join(&world.snapshot().table().peers["n1"].role.as_ref().unwrap().claims);
    assert_eq!(claims(&world), "100.96.0.0/26,100.96.0.70/32,100.96.0.71/32");
    world.objects.remove("NodeNetwork/n1");
    world.settle();
    assert_eq!(claims(&world), "100.96.0.0/26,100.96.0.70/32,100.96.0.71/32");
    world.objects.remove("IPAMBlock/a");
    world.refused = "IPAMBlock";
    world.settle();
    assert_eq!(claims(&world), "100.96.0.0/26,100.96.0.70/32,100.96.0.71/32");
}

#[test]
fn a_rollback_cleans_no_host_while_the_unmanaged_addon_has_a_pod_there() {
    let mut world = World::inviting("External");
    world.in_turn(Step::Dismissing).label(1, "External").range(WEAVE).spec(json!({"addon": {"type": "Weave"}}));
    world.migration().direction = Direction::Rollback;
    world
        .pod("net/theirs-1", 1, "172.30.0.1", "DaemonSet/theirs")
        .put("Pod/net/theirs-1", json!({"spec": {"hostNetwork": true}}));
    world.settle();
    assert_eq!(world.reports(1, json!({})).relabelled(), [("n1".into(), None)]);
    world.label(1, "").put("Pod/net/theirs-1", json!({"metadata": {"deletionTimestamp": NOW}})).settle();
    assert_eq!(world.migration().turn().unwrap().step, Step::Dismissing);
    world.objects.remove("Pod/net/theirs-1");
    let absence = decide(&world.snapshot(), &Default::default(), world.now).absence.unwrap();
    assert_eq!([absence.node, absence.namespace, absence.daemon_set], ["n1", "net", "theirs"]);
    world.settle();
    assert_eq!(world.migration().turn().unwrap().step, Step::Leaving);
}

#[test]
fn a_state_that_is_rebuilt_in_a_rollback_still_knows_the_unmanaged_addons_pods() {
    let mut world = World::inviting("External");
    world.in_turn(Step::Dismissing).range(WEAVE).spec(json!({"addon": {"type": "Weave", "external": null}}));
    (world.migration().direction, world.state.as_mut().unwrap().settings.unmanaged) = (Direction::Rollback, None);
    world.pod("net/theirs-1", 1, "172.30.0.1", "DaemonSet/theirs");
    world.put("Pod/net/theirs-1", json!({"spec": {"hostNetwork": true}})).settle();
    world.reports(1, json!({})).settle();
    assert_eq!(world.migration().turn().unwrap().step, Step::Dismissing);
}

#[test]
fn an_install_that_loses_its_confinement_midway_halts_the_move() {
    for (kind, object) in [("Calico", CALICO), ("External", THEIRS)] {
        let mut world = World::inviting(kind);
        assert_eq!(
            world.in_turn(Step::Probing).unmanaged_pod(object, json!({"nodeSelector": null})).reason(),
            "NotConfined"
        );
    }
}

#[test]
fn one_spec_adopts_weave_and_asks_for_the_unmanaged_addon() {
    for kind in ["Calico", "External"] {
        let mut world = World::found(2, json!({}));
        assert_eq!(world.unmanaged(kind).range(NEW).status().applied.unwrap().addon, AddonType::Weave);
    }
}

#[test]
fn a_cluster_that_starts_as_external_is_judged_by_that_daemon_set_and_only_labelled_while_it_is_confined() {
    let mut world = World::bare(2);
    world.unmanaged("External").pod("a/b", 1, "192.168.0.5", "").raises("RangeMismatch", Error, "a/b");
    assert_eq!(world.range("192.168.0.0/16").status().applied.unwrap().addon, AddonType::External);
    assert_eq!(world.relabelled().len(), 2);
    assert_eq!(world.unmanaged_pod(THEIRS, json!({"nodeSelector": null})).relabelled(), []);
    world.settle();
    for n in 1..=2 {
        let key = format!("net/theirs-{n}");
        world
            .pod(&key, n, "172.30.0.1", "DaemonSet/theirs")
            .put(&format!("Pod/{key}"), json!({"spec": {"hostNetwork": true}}));
        world.agent(n, "", true).subnets(n, &[]).reports(n, json!({}));
    }
    assert_eq!(world.reason(), "NetworkReady");
    let degraded = world.set_ready("net/theirs-2", false).status().condition("Degraded").cloned().unwrap();
    assert!(degraded.reason == "AddonDown" && degraded.message.contains("-n net logs theirs-2"), "{degraded:?}");
    let is_write = |it: &Action| matches!(it, Action::RestartAgent { .. } | Action::SetNetworkUnavailable { .. });
    assert!(!world.decide().actions.iter().any(is_write));
    assert_eq!(world.range(NEW).reason(), "UnsupportedAddonChange");
}

#[test]
fn a_node_joins_on_the_unmanaged_addons_side_only_with_its_label() {
    for (label, side) in [("Calico", Side::To), ("External", Side::From)] {
        let mut world = World::inviting("Calico");
        world.in_turn(Step::Joining).label(3, label).decide();
        assert_eq!(world.migration().drain.as_ref().unwrap().sides["n3"], side, "{label}");
    }
}

#[test]
fn a_turn_lasts_until_the_unmanaged_addon_has_opened_its_node_to_pods() {
    let conditions = json!([{"type": "Ready", "status": "True"}, {"type": "NetworkUnavailable", "status": "True"}]);
    let mut world = World::inviting("Calico");
    world.in_turn(Step::Probing).put("Node/n1", json!({"status": {"conditions": conditions}})).obeyed(json!({}));
    assert!(world.blocker().contains("NetworkUnavailable"), "{}", world.blocker());
}
