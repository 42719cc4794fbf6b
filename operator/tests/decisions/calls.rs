//! A restart loses no call that a plain deletion would keep: withdrawals, load balancers and open connections.

use podnet::model::{Action, Step};
use podnet_crds::Phase;
use podnet_crds::Severity::Note;
use serde_json::{Value, json};

use crate::common::*;
use crate::eviction::{answer, between_batches};
use crate::steps::{at, settled};

const BACKENDS: [&str; 3] = ["10.244.1.10", "10.244.2.10", "10.244.3.10"];
const LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

fn served(mut world: World, service: Value) -> World {
    world.web(3).endpoints("default/web", &BACKENDS).put("Service/default/web", json!({"spec": service}));
    world
}

#[test]
fn a_pod_is_withdrawn_only_where_another_takes_its_calls() {
    for policy in ["externalTrafficPolicy", "internalTrafficPolicy"] {
        served(World::planning(3), json!({policy: "Local"})).raises("Downtime", Note, "Service default/web");
        let mut world = served(World::moving(3), json!({policy: "Local"}));
        world.does(&["evict web-1"]);
        world.put("Pod/default/web-2", json!({"spec": {"nodeName": "n1"}})).does(&["withdraw web-1"]);
    }
    served(World::moving(3), json!({"clusterIP": "None"})).does(&["evict web-1"]);
    served(World::moving(3), json!({})).endpoints("default/primary", &BACKENDS[..1]).does(&["evict web-1"]);

    let mut world = served(World::moving(3), json!({"externalTrafficPolicy": "Local"}));
    world.put("Pod/default/web-3", json!({"spec": {"nodeName": "n2"}})).allowing("100%").replace("web-1", "a");
    world.does(&["withdraw web-2", "evict web-3"]);
}

#[test]
fn the_backends_of_any_kind_are_withdrawn() {
    let mut world = World::moving(3);
    world.stateful(json!({})).endpoints("default/db", &["10.244.1.20", "10.244.2.20"]).does(&["withdraw db-10"]);
    let mut world = World::moving(3);
    world.pod("default/a", 1, BACKENDS[0], "DaemonSet/x").pod("default/b", 2, BACKENDS[1], "DaemonSet/x");
    world.endpoints("default/x", &BACKENDS).does(&["withdraw a"]);
}

#[test]
fn only_a_sleep_in_every_container_stands_in_for_a_withdrawal() {
    let hooked = |hook: Value| json!({"name": "c", "lifecycle": {"preStop": hook}});
    let (sleeps, runs) =
        (hooked(json!({"sleep": {"seconds": 5}})), |it: &[&str]| hooked(json!({"exec": {"command": it}})));
    for (containers, action) in [
        (json!([sleeps]), "evict"),
        (json!([sleeps, runs(&["/bin/sh", "-c", "sleep 5; nginx -s quit"]), runs(&["/bin/sleep", "5"])]), "evict"),
        (json!([{"name": "server"}, sleeps]), "withdraw"),
        (json!([runs(&["sh", "-c", "nginx -s quit; sleep 5"])]), "withdraw"),
        (json!([hooked(json!({"httpGet": {"port": 80}}))]), "withdraw"),
    ] {
        let mut world = served(World::moving(3), json!({}));
        world.put("Pod/default/web-1", json!({"spec": {"containers": containers}})).does(&[&format!("{action} web-1")]);
    }
}

#[test]
fn the_plan_names_the_gap_at_a_host_port() {
    let port = json!({"spec": {"containers": [{"name": "c", "ports": [{"containerPort": 80, "hostPort": 80}]}]}});
    World::planning(2).web(2).spares("Downtime").put("Pod/default/web-2", port).raises("Downtime", Note, "host port");
}

#[test]
fn under_rollout_each_workload_restarts_the_way_that_loses_fewer_calls() {
    served(World::planning(3), json!({})).rolling(3).raises("NoRollout", Note, "preStop");
    served(World::moving(3), json!({})).rolling(3).does(&["withdraw web-1"]);
    served(World::moving(3), json!({"externalTrafficPolicy": "Local"})).rolling(3).does(&["roll web"]);
    World::moving(3).rolling(1).endpoints("default/web", &BACKENDS[..1]).does(&["roll web"]);
}

impl World {
    /// The nodes that the next pass takes out of load balancers, or with `false` puts back.
    fn unbalances(&mut self) -> Vec<(String, bool)> {
        let change =
            |it| if let Action::Unbalance { node, since, .. } = it { Some((node, since.is_some())) } else { None };
        self.decide().actions.into_iter().filter_map(change).collect()
    }
}

fn balanced_turn(service: Value) -> World {
    let mut world = at(Step::Draining);
    world.put("Service/default/front", json!({"spec": {"type": "LoadBalancer"}})).put("Service/default/front", service);
    world.tainted(2, "podnet.dev/moving").obeyed(settled(false));
    world.pod("default/ingress", 2, "10.32.0.5", "DaemonSet/ingress").accept("SingleReplica");
    world
}

#[test]
fn a_node_leaves_the_load_balancers_before_its_pods_go_and_comes_back_after() {
    let mut world = balanced_turn(json!({}));
    assert_eq!(world.evicts(&[]).unbalances(), [("n2".into(), true)]);
    assert_eq!(world.closed(2).after(29).evicts(&[]).unbalances(), []);
    world.after(1).evicts(&["ingress"]);

    let now = world.now;
    let drain = world.migration().drain.as_mut().unwrap();
    (drain.turn, drain.turn_ended) = (None, Some(now));
    assert_eq!(world.unbalances(), [("n2".into(), false)]);
    assert_eq!(world.after(29).turn(), None);
    assert_eq!(world.after(1).step(), Step::Draining);
    assert_eq!(World::ready(2).closed(2).unbalances(), [("n2".into(), false)]);
}

#[test]
fn a_node_stays_in_where_a_load_balancer_has_no_other_and_anothers_label_is_left_alone() {
    let out = json!({"metadata": {"labels": {LABEL: ""}}});
    let mut last = balanced_turn(json!({}));
    last.put("Node/n1", out.clone()).put("Node/n3", out.clone());
    let mut local = balanced_turn(json!({"spec": {"externalTrafficPolicy": "Local"}}));
    local.endpoints("default/front", &["10.32.0.5"]);
    let mut theirs = balanced_turn(json!({}));
    theirs.put("Node/n2", out.clone());
    for mut world in [last, local, theirs] {
        assert_eq!(world.evicts(&["ingress"]).unbalances(), []);
    }
    assert_eq!(World::ready(2).put("Node/n2", out).unbalances(), []);
}

#[test]
fn a_connection_from_an_old_address_is_ended_by_a_restart_of_its_server() {
    let mut world = between_batches();
    (1..=3).for_each(|n| _ = world.pod(&format!("default/web-{n}"), n, &format!("100.96.{n}.10"), "ReplicaSet/web"));
    let usage = json!([{"cidr": "10.244.1.0/24", "sandboxes": 0, "connectionsTo": ["100.96.2.10"]}]);
    let now = world.now;
    world.put("NodeNetwork/n1", json!({"status": {"inUse": usage}})).migration().enter(Phase::Verifying, now);
    world.pod("kube-system/podnet-probe-control", 1, "100.96.1.9", "").publish().after(29).evicts(&[]).after(1);
    answer(&mut world, |_, _| false);
    world.clone().put("Pod/default/web-2", json!({"metadata": {"creationTimestamp": world.now}})).evicts(&[]);
    world.clone().put("ReplicaSet/default/web", json!({"spec": {"replicas": 1}})).holds("web-2", "SingleReplica");
    world.evicts(&["web-2"]);
}
