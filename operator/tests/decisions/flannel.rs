//! Flannel without its images: what is rendered, what is adopted, and what is decided.

use crate::common::*;
use podnet::addons;
use podnet::addons::flannel;
use podnet::model::{Action, Install, Side, Step, Turn};
use podnet_crds::Severity::{self, Error, Risk};
use podnet_crds::{AddonType, Phase, cidr};
use serde_json::{Value, json};

const USUAL: &str = "DaemonSet/kube-flannel/kube-flannel-ds";

/// Flannel is applied. Node `nN` has the podCIDR 10.244.N.0/24.
pub fn running(nodes: usize, settings: Value) -> World {
    let mut world = World::bare(nodes);
    world.spec(json!({"addon": {"type": "Flannel", "flannel": settings}}));
    for n in 1..=nodes {
        world.put(&format!("Node/n{n}"), json!({"spec": {"podCIDRs": [format!("10.244.{n}.0/24")]}}));
    }
    world.decide();
    for n in 1..=nodes {
        world.subnets(n, &[(&format!("10.244.{n}.0/24"), "Active")]);
    }
    world.decide();
    world
}

pub fn moving_to(range: &str, nodes: usize, settings: Value) -> World {
    let mut world = running(nodes, settings);
    world.spec(json!({"podNetwork": {"cidrs": [range]}}));
    world
}

pub fn podnet_allocates() -> Value {
    json!({"nodeAllocator": "Podnet"})
}

fn manager(world: &mut World, allocates: bool) {
    let command =
        ["kube-controller-manager", &format!("--allocate-node-cidrs={allocates}"), &format!("--cluster-cidr={OLD}")];
    let container = json!({"name": "kube-controller-manager", "command": command});
    world.put("Pod/kube-system/manager", json!({"spec": {"hostNetwork": true, "containers": [container]}}));
}

/// The severities of one code, and their messages.
fn found(world: &mut World, code: &str) -> (Vec<Severity>, String) {
    world.status().findings.into_iter().filter(|it| it.code == code).map(|it| (it.severity, it.message)).unzip()
}

fn usual(world: &mut World, net_conf: Value) {
    let daemon = json!({"name": "kube-flannel", "image": "example.com/flannel:1", "args": ["--kube-subnet-mgr", "--iface=eth1", "--healthz-port=1"]});
    world.put(USUAL, json!({"spec": {"selector": {}, "template": {"spec": {"containers": [daemon]}}}}));
    let data = json!({"net-conf.json": net_conf.to_string(), "cni-conf.json": r#"{"name": "theirs"}"#});
    world.put("ConfigMap/kube-flannel/kube-flannel-cfg", json!({"data": data}));
}

#[test]
fn it_renders_pinned_images_and_either_backend() {
    for (backend, kind) in [("VXLAN", "vxlan"), ("HostGateway", "host-gw")] {
        let spec = running(1, json!({"backend": backend})).typed_spec();
        let workload = addons::workloads(&addons::template(&spec, &Install::default()), &[]).pop().unwrap();
        let kinds: Vec<&Value> = workload.manifests.iter().map(|manifest| &manifest["kind"]).collect();
        assert_eq!(kinds, ["ServiceAccount", "ClusterRole", "ClusterRoleBinding", "DaemonSet"]);
        let pod = &workload.manifests[3]["spec"]["template"]["spec"];
        assert_eq!(pod["containers"][0]["image"], "ghcr.io/flannel-io/flannel:v0.28.9");
        assert_eq!(pod["initContainers"][0]["image"], "ghcr.io/flannel-io/flannel-cni-plugin:v1.9.1-flannel3");
        assert_eq!(pod["containers"][0]["env"][1]["value"], json!({"Backend": {"Type": kind}}).to_string());
    }
}

#[test]
fn adoption_is_opt_in_and_keeps_the_range_mask_and_settings() {
    let mut world = World::bare(1);
    world.spec(json!({"addon": {"type": "Flannel"}})).put("Node/n1", json!({"spec": {"podCIDRs": ["10.42.0.0/25"]}}));
    usual(&mut world, json!({"Network": "10.42.0.0/16", "Backend": {"Type": "wireguard"}}));
    assert!(found(&mut world, "ForeignNetwork").1.contains("spec.addon.adopt"));
    world.spec(json!({"addon": {"adopt": true}}));
    assert!(found(&mut world, "ForeignNetwork").1.contains("vxlan with VNI 1 and host-gw only"));

    usual(
        &mut world,
        json!({"Network": "10.42.0.0/16", "EnableNFTables": true, "Backend": {"Type": "vxlan", "Port": 4790}}),
    );
    let decision = world.decide();
    assert!(
        !decision.actions.iter().any(|action| matches!(action, Action::RemoveAdopted { .. })),
        "podnet's does not work yet"
    );
    let applied = decision.status.unwrap().applied.unwrap();
    assert_eq!((applied.cidrs, applied.node_mask_size_ipv4), (cidr::split("10.42.0.0/16"), Some(25)));
    let settings = world.state.clone().unwrap().template.flannel.unwrap();
    assert_eq!((settings.image.as_str(), &settings.cni_conf["name"]), ("example.com/flannel:1", &json!("theirs")));
    assert_eq!(settings.args, ["--kube-subnet-mgr", "--iface=eth1"]);
    assert_eq!(settings.net_conf, json!({"EnableNFTables": true, "Backend": {"Type": "vxlan", "Port": 4790}}));
    world.spec(json!({"addon": {"flannel": {"backend": "HostGateway"}}}));
    assert_eq!(found(&mut world, "AddonSettingChange").0, [Error]);
}

#[test]
fn there_is_never_a_second_allocator() {
    let allocates = |settings: Value| {
        let mut world = running(1, settings);
        world.put("Node/new", json!({}));
        let is_for_new = |action: &Action| matches!(action, Action::PutSubnets { node, subnets, .. } if node == "new" && !subnets.is_empty());
        world.decide().actions.iter().any(is_for_new)
    };
    assert_eq!([allocates(json!({})), allocates(podnet_allocates())], [false, true]);
    let mut world = running(1, podnet_allocates());
    manager(&mut world, true);
    assert_eq!(found(&mut world, "ControllerManagerRange").0, [Error]);
}

#[test]
fn the_controller_manager_blocks_until_no_restart_could_crash_it() {
    let severities = |settings: Value, allocates: Option<bool>| {
        let mut world = moving_to(NEW, 2, settings);
        allocates.into_iter().for_each(|allocates| manager(&mut world, allocates));
        let (severities, advice) = found(&mut world, "ControllerManagerRange");
        assert!(severities.is_empty() || advice.contains("--allocate-node-cidrs=false"), "{advice}");
        severities
    };
    assert_eq!(severities(json!({}), Some(true)), [Error]);
    assert_eq!(severities(json!({}), None), [Error]);
    assert_eq!(severities(podnet_allocates(), Some(true)), [Error]);
    assert_eq!(severities(podnet_allocates(), None), [Risk]);
    assert_eq!(severities(podnet_allocates(), Some(false)), []);
}

#[test]
fn recreation_is_a_risk_and_is_refused_where_it_destroys_more() {
    assert_eq!(found(&mut moving_to(NEW, 2, podnet_allocates()), "NodeRecreation").0, [Risk]);
    for (patch, words) in [
        (json!({"metadata": {"finalizers": ["example.com/x"]}}), "finalizer"),
        (json!({"metadata": {"labels": {"karpenter.sh/nodepool": "default"}}}), "Karpenter"),
        (json!({"metadata": {"annotations": {"cluster.x-k8s.io/machine": "md-0-x"}}}), "Cluster API"),
        (json!({"metadata": {"annotations": {"machine.openshift.io/machine": "a/b"}}}), "Machine API"),
        (json!({"metadata": {"labels": {"node-role.kubernetes.io/etcd": "true"}}}), "etcd member"),
        (json!({"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}}), "no other node could run the operator"),
    ] {
        let mut world = moving_to(NEW, 2, podnet_allocates());
        let (severities, message) = found(world.put("Node/n2", patch), "NodeRecreation");
        assert!(severities.contains(&Error) && message.contains(words), "{message}");
        world.spec(json!({"addon": {"flannel": {"migrateBy": "Replacement"}}}));
        assert_eq!(found(&mut world, "NodeRecreation").0, []);
    }
}

#[test]
fn each_right_that_the_plan_needs_is_an_error_before_the_approval() {
    let mut granted = moving_to(NEW, 2, podnet_allocates());
    granted.spec(json!({"migration": {"kubeProxy": "Managed"}}));
    assert_eq!(found(&mut granted, "NotPermitted").0, []);
    let needed = Vec::from_iter(granted.memory.rights.keys().copied());
    assert_eq!(needed.len(), 7, "{needed:?}");
    for right in needed {
        let mut world = granted.clone();
        world.memory.rights.insert(right, (false, world.now));
        let (severities, message) = found(&mut world, "NotPermitted");
        assert!(severities == [Error] && message.contains(&right.to_string()), "{message}");
        assert_eq!(message.contains("flannel.recreateNodes"), right.resource == "nodes");
        world.spec(json!({"addon": {"flannel": {"migrateBy": "Replacement"}}}));
        let is_spared = ["nodes", "pods/eviction"].contains(&right.resource);
        assert_eq!(found(&mut world, "NotPermitted").0.is_empty(), is_spared, "{right}");
    }
}

#[test]
fn widening_and_leaving_for_builtin_need_no_new_node_and_narrowing_is_refused() {
    let blocking = |world: &mut World| {
        Vec::from_iter(world.status().findings.into_iter().filter(|it| it.severity <= Risk).map(|it| it.code))
    };
    assert_eq!(blocking(&mut moving_to("10.244.0.0/15", 2, json!({}))), [""; 0]);
    assert_eq!(blocking(moving_to(NEW, 2, json!({})).spec(json!({"addon": {"type": "Builtin"}}))), [""; 0]);
    assert!(blocking(&mut moving_to("10.244.0.0/17", 2, podnet_allocates())).contains(&"NestedRange".into()));
    assert_eq!(
        blocking(moving_to(NEW, 2, json!({})).spec(json!({"addon": {"type": "Weave"}}))),
        ["UnsupportedAddonChange"]
    );
}

/// An approved move to `NEW`, put in Canary.
pub fn in_canary(settings: Value) -> World {
    let mut world = moving_to(NEW, 2, settings);
    let plan = world.status().migration.unwrap().plan;
    world.spec(json!({"migration": {"approval": {"plan": plan, "acceptedRisks": ["ControllerManagerRange", "NodeRecreation"]}}}));
    world.decide();
    assert_eq!(world.migration().to.addon, AddonType::Flannel);
    let now = world.now;
    world.migration().enter(Phase::Canary, now);
    world
}

#[test]
fn a_deleted_node_is_brought_back_however_long_it_takes_and_whatever_the_config() {
    let mut world = in_canary(podnet_allocates());
    world.subnets(1, &[("10.244.1.0/24", "Active"), ("100.96.0.0/24", "Staged")]);
    world.migration().drain.as_mut().unwrap().turn =
        Some(Turn { node: "n1".into(), step: Step::Recreating, old_pod: None });
    world.put("ConfigMap/kube-system/podnet-saved-node", json!({})).spec(json!({"migration": {"paused": true}}));
    world.objects.remove("Node/n1");
    world.memory.departures.insert("n1".into(), EARLIER.parse().unwrap());
    let recreate = Action::RecreateNode { node: "n1".into(), pod_cidrs: cidr::split("100.96.0.0/24") };
    assert!(world.decide().actions.contains(&recreate));
    world.objects.remove("NetworkConfig/cluster");
    assert!(world.decide().actions.contains(&recreate));
}

#[test]
fn a_rollback_does_not_take_the_watchs_word_for_a_node_that_podnet_has_deleted() {
    let mut world = in_canary(podnet_allocates());
    world.subnets(1, &[("10.244.1.0/24", "Active"), ("100.96.0.0/24", "Staged")]).range("10.244.0.0/16").decide();
    assert!(!world.migration().is_forward());
    world.migration().phase = Phase::Moving;
    world.migration().drain.as_mut().unwrap().turn =
        Some(Turn { node: "n1".into(), step: Step::Recreating, old_pod: None });
    world.put("ConfigMap/kube-system/podnet-saved-node", json!({})).memory.node_in_doubt = true;
    let recreate = Action::RecreateNode { node: "n1".into(), pod_cidrs: cidr::split("10.244.1.0/24") };
    assert!(world.decide().actions.contains(&recreate));
    assert_eq!(world.step(), Step::Recreating);
    world.memory.node_in_doubt = false;
    assert_eq!(world.step(), Step::Joining);
}

#[test]
fn by_replacement_new_nodes_join_the_new_range_and_the_wait_has_no_deadline() {
    let mut world = in_canary(json!({"nodeAllocator": "Podnet", "migrateBy": "Replacement"}));
    world.put("Node/new", json!({}));
    let decision = world.decide();
    let given = decision.actions.iter().find_map(|action| match action {
        Action::PutSubnets { node, subnets, .. } => {
            Some((node.as_str(), subnets.iter().map(|it| it.cidr).collect::<Vec<_>>()))
        }
        _ => None,
    });
    assert_eq!(given, Some(("new", cidr::split("100.96.0.0/24"))));
    assert_eq!(decision.status.unwrap().migration.unwrap().blockers[0].reason, "AwaitingReplacement");
    assert_eq!(
        (world.migration().progress.clone(), world.migration().drain.as_ref().unwrap().sides["new"]),
        (None, Side::To)
    );
}

#[test]
fn the_replacement_node_keeps_all_but_what_flannel_wrote() {
    let annotations = json!({"a": "b", "flannel.alpha.coreos.com/backend-data": "{}", "flannel.alpha.coreos.com/public-ip-overwrite": "192.0.2.1"});
    let saved = json!({
        "metadata": {"name": "n1", "uid": "old", "resourceVersion": "7", "labels": {"l": "v"}, "annotations": annotations},
        "spec": {"podCIDR": "10.244.1.0/24", "providerID": "p", "unschedulable": true, "taints": [{"key": "t"}]},
        "status": {"capacity": {"pods": "110"}},
    });
    let node = flannel::writes::replacement_node(&saved, &cidr::split("100.96.0.0/24"));
    assert_eq!(
        node["metadata"]["annotations"],
        json!({"a": "b", "flannel.alpha.coreos.com/public-ip-overwrite": "192.0.2.1"})
    );
    assert_eq!([&node["metadata"]["uid"], &node["metadata"]["resourceVersion"]], [&Value::Null; 2]);
    assert_eq!((&node["metadata"]["labels"], &node["status"]), (&saved["metadata"]["labels"], &saved["status"]));
    let spec = json!({"podCIDR": "100.96.0.0/24", "podCIDRs": ["100.96.0.0/24"], "providerID": "p", "unschedulable": true, "taints": [{"key": "t"}]});
    assert_eq!(node["spec"], spec);
}

#[test]
fn a_controller_manager_that_allocates_again_halts_the_move_and_replacement_can_take_over() {
    let mut world = in_canary(podnet_allocates());
    manager(&mut world, true);
    assert_eq!(world.reason(), "ControllerManagerRange");
    world.spec(json!({"addon": {"flannel": {"migrateBy": "Replacement"}}})).decide();
    assert_eq!(world.migration().kind, podnet::model::MigrationKind::Replacement);
    assert_eq!(found(&mut moving_to("10.244.0.0/15", 2, podnet_allocates()), "ControllerManagerRange").0, [Risk]);
}

/// Runs the agent and Flannel on a node.
pub fn run_pods(world: &mut World, n: usize) {
    let (pod, labels) =
        (format!("kube-system/flannel-{n}"), json!({"app.kubernetes.io/name": flannel::settings::NAME}));
    world.pod(&pod, n, "172.30.0.1", &format!("DaemonSet/{}", flannel::settings::NAME)).agent(n, "", true);
    world.put(&format!("Pod/{pod}"), json!({"metadata": {"labels": labels}, "spec": {"hostNetwork": true}}));
}

/// Has every node's agent and Flannel pod work. Returns whether the next pass deletes a `kube-flannel-ds`.
fn removes_usual(world: &mut World) -> bool {
    world.publish();
    let role = addons::desired(world.state.as_ref().unwrap()).role("n1").unwrap().id();
    run_pods(world, 1);
    world.put("NodeNetwork/n1", json!({"status": {"addon": {"role": role}}}));
    let decision = world.decide();
    assert!(decision.status.unwrap().is("Available"));
    decision.actions.iter().any(|action| matches!(action, Action::RemoveAdopted { .. }))
}

#[test]
fn only_the_very_daemon_set_that_was_adopted_is_deleted() {
    let net_conf = json!({"Network": OLD, "Backend": {"Type": "vxlan"}});
    for adopt in [false, true] {
        let mut world = running(1, json!({}));
        usual(world.spec(json!({"addon": {"adopt": adopt}})), net_conf.clone());
        assert!(!removes_usual(&mut world), "it came later");
        assert!(found(&mut world, "ForeignNetwork").1.contains("a second Flannel"));
    }

    let mut world = World::bare(1);
    world.spec(json!({"addon": {"type": "Flannel", "adopt": true}}));
    usual(world.put("Node/n1", json!({"spec": {"podCIDRs": ["10.244.1.0/24"]}})), net_conf);
    world.decide();
    world.subnets(1, &[("10.244.1.0/24", "Active")]).decide();
    assert!(removes_usual(&mut world));
    assert!(!removes_usual(world.put(USUAL, json!({"metadata": {"uid": "installed-again"}}))));
}

#[test]
fn a_node_that_gains_a_machine_manager_in_its_turn_goes_back_to_its_side() {
    let mut world = in_canary(podnet_allocates());
    world.subnets(1, &[("10.244.1.0/24", "Active"), ("100.96.0.0/24", "Staged")]);
    world.migration().drain.as_mut().unwrap().turn =
        Some(Turn { node: "n1".into(), step: Step::Recreating, old_pod: None });
    world.put("Node/n1", json!({"metadata": {"annotations": {"cluster.x-k8s.io/machine": "md-0-x"}}}));
    assert!(!world.decide().actions.iter().any(|action| matches!(action, Action::RecreateNode { .. })));
    assert_eq!(addons::desired(world.state.as_ref().unwrap()).role("n1").unwrap().id().split(' ').nth(2), Some("Hold"));
}

#[test]
fn a_saved_node_keeps_its_turn_while_a_lost_state_is_put_back() {
    let mut world = in_canary(podnet_allocates());
    world.subnets(1, &[("10.244.1.0/24", "Active"), ("100.96.0.0/24", "Staged")]);
    world.migration().drain.as_mut().unwrap().turn =
        Some(Turn { node: "n1".into(), step: Step::Recreating, old_pod: None });
    world.put("ConfigMap/kube-system/podnet-saved-node", json!({})).objects.remove("Node/n1");
    world.memory.departures.insert("n1".into(), EARLIER.parse().unwrap());
    world.memory.state = world.state.take();
    let recreate = Action::RecreateNode { node: "n1".into(), pod_cidrs: cidr::split("100.96.0.0/24") };
    assert!(world.decide().actions.contains(&recreate));
}
