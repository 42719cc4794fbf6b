//! What an adopted install has is carried over or refused, and what is carried outlasts the stored state.

use podnet::addons;
use podnet::model::{Action, Workload};
use podnet_crds::Severity::{Error, Risk};
use serde_json::{Value, json};

use crate::common::*;
use crate::weaving::DAEMON_SET;

const FLANNEL: &str = "DaemonSet/kube-flannel/kube-flannel-ds";

fn host(name: &str, path: &str) -> Value {
    json!({"name": name, "hostPath": {"path": path}})
}

fn mount(name: &str, path: &str) -> Value {
    json!([{"name": name, "mountPath": path}])
}

/// A Flannel with a policy container and other CNI directories, changed by `edit`, and a spec that adopts it.
fn flannel(edit: impl FnOnce(&mut Value)) -> World {
    let config = ["cp", "/etc/kube-flannel/cni-conf.json", "/etc/cni/net.d/10-flannel.conflist"];
    let mut pod = json!({
        "initContainers": [
            {"name": "plugin", "command": ["cp", "/flannel", "/opt/cni/bin/flannel"], "volumeMounts": mount("bin", "/opt/cni/bin")},
            {"name": "config", "command": config, "volumeMounts": mount("conf", "/etc/cni/net.d")},
        ],
        "containers": [
            {"name": "net", "image": "example.com/mirror/flannel:1", "args": ["--kube-subnet-mgr"]},
            {"name": "policy", "image": "example.com/kube-network-policies:1", "args": ["--v=2"], "volumeMounts": mount("modules", "/lib/modules")},
        ],
        "volumes": [host("bin", "/srv/bin/"), host("conf", "/srv/conf"), host("modules", "/lib/modules")],
    });
    edit(&mut pod);
    let mut world = World::bare(2);
    let data = json!({"net-conf.json": json!({"Network": OLD, "Backend": {"Type": "vxlan"}}).to_string(), "cni-conf.json": "{}"});
    world.spec(json!({"addon": {"type": "Flannel", "adopt": true}}));
    world.put(FLANNEL, json!({"spec": {"selector": {}, "template": {"spec": pod}}}));
    world.put("ConfigMap/kube-flannel/kube-flannel-cfg", json!({"data": data}));
    world
}

fn workloads(world: &mut World) -> Vec<Workload> {
    world.decide();
    let state = world.state.as_ref().unwrap_or_else(|| panic!("refused: {:#?}", world.clone().status().findings));
    addons::workloads(&state.template, &state.applied.cidrs)
}

fn pod(workload: &Workload) -> &Value {
    &workload.manifests.last().unwrap()["spec"]["template"]["spec"]
}

fn host_paths(workload: &Workload) -> Vec<&str> {
    pod(workload)["volumes"].as_array().unwrap().iter().filter_map(|it| it["hostPath"]["path"].as_str()).collect()
}

#[test]
fn the_policy_container_its_rights_and_the_directories_are_carried() {
    let mut world = flannel(|pod| pod["priorityClassName"] = "network".into());
    let [agent, addon] = &workloads(&mut world)[..] else { panic!("the agent and the addon") };
    let policy = &pod(addon)["containers"][1];
    assert_eq!(
        (&policy["image"], &policy["args"]),
        (&json!("example.com/kube-network-policies:1"), &json!(["/bin/netpol", "--v=2"]))
    );
    assert_eq!(pod(addon)["priorityClassName"], "network");
    assert!(addon.manifests[1]["rules"].to_string().contains("networkpolicies"));
    for (workload, paths) in
        [(agent, &["/srv/bin", "/srv/conf"][..]), (addon, &["/srv/bin", "/srv/conf", "/lib/modules"])]
    {
        assert!(paths.iter().all(|path| host_paths(workload).contains(path)), "{:?}", host_paths(workload));
    }

    // The directories are the hosts', so Builtin needs them too.
    world.objects.remove(FLANNEL);
    world.state.as_mut().unwrap().applied = network(NEW);
    world.range(NEW).spec(json!({"addon": {"type": "Builtin"}}));
    assert!(host_paths(&workloads(&mut world)[0]).contains(&"/srv/bin"));
}

#[test]
fn a_field_that_podnet_has_never_heard_of_refuses() {
    for (place, words) in [
        ("", "its pod has future"),
        ("/containers/0", "its container net has future"),
        ("/containers/1", "its container policy has future"),
        ("/initContainers/0", "its init container plugin has future"),
        ("/volumes/2", "its volume modules has future"),
    ] {
        let mut world = flannel(|pod| pod.pointer_mut(place).unwrap()["future"] = "on".into());
        world.raises("ForeignNetwork", Error, words);
        assert_eq!(
            (world.decide().actions.iter().any(|it| matches!(it, Action::ApplyAddon { .. })), world.state),
            (false, None)
        );
    }
}

#[test]
fn what_the_spec_must_repeat_is_refused_until_it_does() {
    let taint = json!({"spec": {"taints": [{"key": "edge", "effect": "NoExecute"}]}});
    for (field, value, words, addon) in [
        (
            "nodeSelector",
            json!({"cni": "flannel"}),
            "add cni: \"flannel\"",
            json!({"nodeSelector": {"cni": "flannel"}}),
        ),
        (
            "tolerations",
            json!([{"operator": "Exists", "effect": "NoSchedule"}]),
            "node n2",
            json!({"tolerations": [{"operator": "Exists", "effect": "NoSchedule"}]}),
        ),
        (
            "imagePullSecrets",
            json!([{"name": "mirror"}]),
            "copy it to kube-system",
            json!({"imagePullSecrets": [{"name": "mirror"}]}),
        ),
    ] {
        let mut world = flannel(|pod| pod[field] = value);
        world.put("Node/n1", json!({"metadata": {"labels": {"cni": "flannel"}}}));
        if field == "tolerations" {
            world.put("Node/n2", taint.clone());
        }
        world.raises("ForeignNetwork", Error, words).spec(json!({"addon": addon})).spares("ForeignNetwork");
        assert!(world.state.is_some(), "{field}");
    }
}

#[test]
fn what_was_carried_is_rebuilt_with_a_lost_state() {
    let weave = World::found(2, json!({"ports": [{"name": "metrics", "containerPort": 6782}]}));
    for (mut world, object) in [(flannel(|_| {}), "DaemonSet/kube-system/podnet-flannel"), (weave, DAEMON_SET)] {
        let (before, status) = (workloads(&mut world), world.status());
        world.objects.retain(|key, _| key != FLANNEL && key != object);
        world
            .put(object, before[1].manifests.last().unwrap().clone())
            .put("NetworkConfig/cluster", json!({"status": status}));
        world.lose_state().declare();
        assert_eq!(workloads(&mut world), before, "{object}");
    }
}

#[test]
fn enforcement_ends_with_the_addon_unless_an_engine_of_its_own_stays() {
    let mut world = flannel(|_| {});
    world.decide();
    world.put("NetworkPolicy/default/closed", json!({"spec": {}})).range(NEW).spares("NetworkPolicyEnforcement");
    world.spec(json!({"addon": {"type": "Builtin"}})).spares("NetworkPolicyEnforcement");
    let own_kind = json!({"apiVersion": "crd.projectcalico.org/v1", "spec": {}});
    world.clone().put("GlobalNetworkPolicy/theirs", own_kind).raises("NetworkPolicyEnforcement", Risk, "write them as");
    world.enforcing(false).raises("NetworkPolicyEnforcement", Risk, "default/closed");
    let engine = json!({"containers": [{"name": "engine", "image": "example.com/kube-router:2", "args": ["--run-router=false"]}]});
    world.put("DaemonSet/policy/firewall", json!({"spec": {"template": {"spec": engine}}}));
    world.spares("NetworkPolicyEnforcement").spares("SeveralAddons");
}

#[test]
fn an_addon_that_podnet_cannot_run_refuses_an_install_before_any_pod_has_an_address() {
    let pod = |selector: Value| json!({"spec": {"template": {"spec": {"nodeSelector": selector, "containers": [{"name": "agent", "image": "example.com/cilium/cilium:1"}]}}}});
    World::bare(1).put("DaemonSet/net/dataplane", pod(json!({}))).raises(
        "ForeignNetwork",
        Error,
        "Cilium gives the pods",
    );
    World::bare(1).put("DaemonSet/net/dataplane", pod(json!({"unused": "true"}))).spares("ForeignNetwork");
}
