//! Agents of another release: what waits for them, and which supervisor the addon's pods get.

use podnet::model::{AGENT_PROTOCOL, Step};
use podnet_crds::Phase;
use podnet_crds::Severity::Note;
use serde_json::{Value, json};

use crate::common::*;
use crate::weaving::*;

fn offers(world: &mut World, n: usize, capabilities: Value) -> &mut World {
    world.put(&format!("NodeNetwork/n{n}"), json!({"status": {"capabilities": capabilities}}))
}

fn approve(world: &mut World) -> &mut World {
    let plan = world.range(NEW).status().migration.unwrap().plan;
    world.spec(json!({"migration": {"approval": {"plan": plan}}}))
}

/// Stores the status, and has every agent confirm what follows.
fn go_on(world: &mut World) {
    for _ in 0..3 {
        let status = world.decide().status;
        status.inspect(|status| _ = world.put("NetworkConfig/cluster", json!({"status": status})));
        world.settle();
        (1..=3).for_each(|n| _ = world.reports(n, json!({})));
    }
}

fn pod(world: &World) -> Value {
    world.objects[DAEMON_SET]["spec"]["template"]["spec"].clone()
}

#[test]
fn a_move_begins_only_once_every_agent_can_do_its_part() {
    for lacking in [Value::Null, json!(["SomethingLater"])] {
        let mut world = World::adopted(3, json!({}));
        approve(offers(&mut world, 2, lacking)).raises("AgentOutdated", Note, "on n2, its agent is not current");
        assert_eq!(world.reason(), "AgentOutdated");
        assert_eq!(world.status().migration.unwrap().phase, Phase::AwaitingApproval);
        offers(&mut world, 2, json!(["SomethingLater", AGENT_PROTOCOL])).spares("AgentOutdated");
        assert_eq!(world.migration().phase, Phase::Preparing);
    }
}

#[test]
fn a_running_move_begins_no_turn_with_an_older_agent_and_can_still_roll_back() {
    let mut world = World::adopted(3, json!({}));
    approve(&mut world).decide();
    go_on(offers(&mut world, 3, Value::Null));
    let shown = &world.objects["NetworkConfig/cluster"]["status"]["migration"];
    assert_eq!([&shown["blockers"][0]["reason"], &shown["blockers"][0]["object"]], ["AgentOutdated", "Node/n3"]);
    assert_eq!((world.migration().phase, world.migration().turn().cloned()), (Phase::Preparing, None));

    let mut reverted = world.clone();
    go_on(reverted.range(WEAVE));
    assert_eq!(reverted.migration().phase, Phase::Completed);

    go_on(offers(&mut world, 3, json!([AGENT_PROTOCOL])));
    assert_eq!(world.migration().turn().unwrap().step, Step::Draining);
}

#[test]
fn a_new_image_reaches_the_addon_only_once_an_agent_runs_it_and_replaces_only_pods_that_cannot_start() {
    let mut world = World::adopted(2, json!({}));
    let labels = json!({"metadata": world.objects[DAEMON_SET]["spec"]["template"]["metadata"]});
    world.put("Pod/kube-system/weave-net-1", labels.clone()).put("Pod/kube-system/weave-net-2", labels);
    world.spec(json!({"agent": {"image": "example.com/podnet:2"}})).settle();
    assert_eq!(pod(&world)["initContainers"][0]["image"], "podnet:dev");

    world.agent(1, "example.com/podnet:2", true).agent(2, "example.com/podnet:2", true).settle();
    assert_eq!(pod(&world)["initContainers"][0]["image"], "example.com/podnet:2");
    assert_eq!(world.disrupted(), [""; 0]);

    let state = json!({"waiting": {"reason": "ImagePullBackOff"}});
    let stuck =
        json!([{"name": "supervisor", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": state}]);
    world.put("Pod/kube-system/weave-net-2", json!({"status": {"initContainerStatuses": stuck}}));
    assert_eq!(world.set_ready("kube-system/weave-net-2", false).disrupted(), ["weave-net-2"]);
}
