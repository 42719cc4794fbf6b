//! Calico without its images: what is tracked, what is found, and what is done to its pools.

use crate::common::{EARLIER, NEW, World};
use podnet::model::{Action, PoolWrite, Report};
use podnet_crds::Severity::{Error, Note, Risk};
use podnet_crds::{Direction, Phase};
use serde_json::{Value, json};

const OLD: &str = "192.168.0.0/16";
const NEW_POOL: &str = "IPPool/podnet-100-96-0-0-11";
const DAEMON_SET: &str = "DaemonSet/calico-system/calico-node";
const NUDGE: &str = "create podnet-step";
const UNNUDGE: &str = "remove IPPool/podnet-step";
const SELECTOR: &str = "has(rack) || zone == 'a'";

impl World {
    /// A working Calico, and a config that tracks it.
    fn calico(nodes: usize) -> Self {
        let mut world = Self::bare(nodes);
        world.spec(json!({"podNetwork": {"cidrs": [OLD]}, "addon": {"type": "Calico"}}));
        let annotations = json!({"deprecated.daemonset.template.generation": "1"});
        world.put(DAEMON_SET, json!({"metadata": {"annotations": annotations}})).env(json!([]));
        world.own(
            "IPPool/default",
            json!({"cidr": OLD, "vxlanMode": "CrossSubnet", "natOutgoing": true, "blockSize": 26}),
        );
        for n in 1..=nodes {
            let key = format!("calico-system/calico-node-{n}");
            let pod = json!({"metadata": {"labels": {"pod-template-generation": "1"}}, "spec": {"hostNetwork": true}});
            world.pod(&key, n, "172.30.0.1", "DaemonSet/calico-node").put(&format!("Pod/{key}"), pod);
            world.tunnel(n, json!(format!("192.168.{n}.0")));
        }
        world
    }

    /// The same, with a plan to move to `NEW` approved.
    fn approved(&mut self) -> &mut Self {
        let plan = self.range(NEW).status().migration.unwrap().plan;
        self.spec(json!({"migration": {"approval": {"plan": plan}, "maxConcurrentNodes": 2}}))
    }

    fn own(&mut self, object: &str, spec: Value) -> &mut Self {
        self.put(object, json!({"apiVersion": "crd.projectcalico.org/v1", "spec": spec}))
    }

    fn env(&mut self, env: Value) -> &mut Self {
        self.put(
            DAEMON_SET,
            json!({"spec": {"template": {"spec": {"containers": [{"name": "calico-node", "env": env}]}}}}),
        )
    }

    fn tunnel(&mut self, n: usize, address: Value) -> &mut Self {
        let annotations = json!({"projectcalico.org/IPv4VXLANTunnelAddr": address});
        self.put(&format!("Node/n{n}"), json!({"metadata": {"annotations": annotations}}))
    }

    fn block(&mut self, cidr: &str, node: &str, allocations: Value) -> &mut Self {
        let (name, attributes) =
            (cidr.replace(['.', '/'], "-"), json!([{"secondary": {"namespace": "a", "pod": "b"}}]));
        let spec = json!({"cidr": cidr, "affinity": format!("host:{node}"), "allocations": allocations, "attributes": attributes});
        self.own(&format!("IPAMBlock/{name}"), spec).own(&format!("BlockAffinity/{node}-{name}"), json!({"cidr": cidr}))
    }

    fn annotate(&mut self, object: &str, key: &str, pins: Value) -> &mut Self {
        self.put(
            object,
            json!({"metadata": {"annotations": {format!("cni.projectcalico.org/{key}"): pins.to_string()}}}),
        )
    }

    fn cni_config(&mut self, ipam: Value) -> &mut Self {
        let text = format!(r#"{{"plugins": [{{"type": "calico", "mtu": __CNI_MTU__, "ipam": {ipam:#}}}]}}"#);
        self.put("ConfigMap/calico-system/cni-config", json!({"data": {"config": text}}))
    }

    /// Runs passes as the operator would, with probe pods that pass. Returns the changes to pools and nodes, in order.
    fn run(&mut self) -> Vec<String> {
        let mut done = Vec::new();
        for _ in 0..14 {
            let decision = self.decide();
            decision
                .status
                .iter()
                .for_each(|status| self.objects.get_mut("NetworkConfig/cluster").unwrap()["status"] = json!(status));
            done.extend(decision.actions.into_iter().filter_map(|action| self.act(action)));
        }
        done
    }

    fn act(&mut self, action: Action) -> Option<String> {
        match action {
            Action::WritePool(write) => return Some(self.write(*write)),
            Action::LabelNode { node, key, value, .. } => {
                self.put(&format!("Node/{node}"), json!({"metadata": {"labels": {}}}));
                self.put(&format!("Node/{node}"), json!({"metadata": {"labels": {key: value}}}));
                return Some(format!("{} {node}", if value.is_some() { "label" } else { "unlabel" }));
            }
            Action::Evict { key, .. } => {
                let address = if self.migration().is_forward() { "100.96.1.3" } else { "192.168.2.3" };
                self.put(&format!("Pod/{key}"), json!({"status": {"podIPs": [{"ip": address}]}}));
                return Some(format!("evict {key}"));
            }
            Action::CreateProbe { name, node, annotations, .. } => {
                let address =
                    if annotations.values().any(|pools| pools.contains(NEW)) { "100.96.0.9" } else { "192.168.0.9" };
                let metadata = json!({"labels": {"app.kubernetes.io/name": name}, "annotations": annotations});
                self.pod(&format!("kube-system/{name}"), node[1..].parse().unwrap(), address, "");
                self.put(&format!("Pod/kube-system/{name}"), json!({"metadata": metadata}));
            }
            Action::DeleteProbe { key, .. } => drop(self.objects.remove(&format!("Pod/{key}"))),
            Action::RunChecks(round) => {
                let answers = Ok([(); 2].map(|()| vec![None; round.checks.len()]));
                self.memory.checks = Some(Report { round: *round, answers, at: self.now });
                return Some("check".into());
            }
            Action::ApplyDefinition { .. } => {}
            other => panic!("{other:?} with Calico"),
        }
        None
    }

    fn write(&mut self, write: PoolWrite) -> String {
        match write {
            PoolWrite::Create { name, spec, .. } => {
                let metadata = json!({"creationTimestamp": self.now});
                self.own(&format!("IPPool/{name}"), spec).put(&format!("IPPool/{name}"), json!({"metadata": metadata}));
                format!("create {name}")
            }
            PoolWrite::Edit { name, spec, .. } => {
                self.own(&format!("IPPool/{name}"), spec.clone());
                format!("{} {name}", if spec["disabled"] == true { "disable" } else { "select" })
            }
            PoolWrite::Remove { pool, blocks, affinities, .. } => {
                let kinds = [("IPPool", Vec::from_iter(pool)), ("IPAMBlock", blocks), ("BlockAffinity", affinities)];
                let objects =
                    kinds.iter().flat_map(|(kind, all)| all.iter().map(move |(name, _)| format!("{kind}/{name}")));
                let objects: Vec<String> = objects.inspect(|it| drop(self.objects.remove(it).unwrap())).collect();
                format!("remove {}", objects.join(" "))
            }
        }
    }

    fn blockers(&mut self) -> String {
        let status = self.decide().readings.unwrap().status;
        status.migration.unwrap().blockers.iter().map(|it| format!("{it}\n")).collect()
    }

    fn causes(&mut self) -> Vec<String> {
        self.status().nodes.unwrap().not_ready.iter().map(|it| format!("{} {}", it.object, it.reason)).collect()
    }

    fn selector(&self, pool: &str) -> &str {
        self.objects[pool]["spec"]["nodeSelector"].as_str().unwrap()
    }
}

#[test]
fn tracking_renders_nothing_and_names_each_broken_node() {
    let mut world = World::calico(5);
    assert_eq!((world.reason().as_str(), world.clone().run()), ("NetworkReady", Vec::new()));
    let waiting =
        json!({"containerStatuses": [{"name": "calico-node", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]});
    world.set_ready("calico-system/calico-node-1", false).set_ready("calico-system/calico-node-2", false);
    world.put("Pod/calico-system/calico-node-2", json!({"status": waiting})).tunnel(3, Value::Null);
    world.objects.remove("Pod/calico-system/calico-node-4");
    assert_eq!(
        world.causes(),
        ["Node/n1 AddonDown", "Node/n2 CrashLoop", "Node/n3 NoTunnelAddress", "Node/n4 AddonMissing"]
    );
    assert!(world.status().is("Degraded"));
    world.now = EARLIER.parse().unwrap();
    assert!(world.causes().contains(&"Node/n1 AddonStarting".into()));
}

#[test]
fn its_own_rollout_is_reported_and_left_to_it() {
    let mut world = World::calico(2);
    let status = json!({"observedGeneration": 2, "desiredNumberScheduled": 2, "updatedNumberScheduled": 1});
    let metadata = json!({"generation": 2, "annotations": {"deprecated.daemonset.template.generation": "2"}});
    world.put(DAEMON_SET, json!({"metadata": metadata, "status": status}));
    world.put("Pod/calico-system/calico-node-1", json!({"metadata": {"labels": {"pod-template-generation": "2"}}}));
    assert_eq!((world.reason().as_str(), world.causes()), ("RollingOut", vec!["Node/n2 Outdated".into()]));
    assert!(world.disrupted().is_empty());
    assert_eq!(world.put(DAEMON_SET, json!({"status": {"updatedNumberScheduled": 2}})).reason(), "NetworkReady");
}

#[test]
fn an_install_that_podnet_cannot_work_with_is_refused_with_the_way_out() {
    let spec = json!({"addon": {"type": "Calico"}});
    World::bare(1).spec(spec.clone()).raises("AddonNotFound", Error, "does not install Calico");
    let code = "UnsupportedInstall";
    World::calico(1).env(json!([{"name": "ETCD_ENDPOINTS"}])).raises(code, Error, "calicoctl datastore migrate");
    World::calico(1).env(json!([{"name": "USE_POD_CIDR", "value": "true"}])).raises(code, Error, "host-local");
    World::calico(1).cni_config(json!({"type": "host-local"})).raises(code, Error, "change it to calico-ipam");
    World::calico(1).cni_config(json!({"type": "calico-ipam"})).spares(code);
    World::ready(1).spec(spec).raises("UnsupportedAddonChange", Error, "back to Builtin");
    let mut tracked = World::calico(1);
    tracked.decide();
    tracked.range(NEW).spec(json!({"addon": {"type": "Builtin"}})).raises(
        "UnsupportedAddonChange",
        Error,
        "back to Calico",
    );
    assert_eq!(
        World::bare(1).put(DAEMON_SET, json!({})).status().applied.unwrap(),
        crate::common::network(crate::common::OLD)
    );
}

#[test]
fn the_spec_is_compared_with_the_pools() {
    let status = World::calico(1).range(NEW).status();
    assert_eq!(json!(status.applied), json!({"cidrs": [OLD], "nodeMaskSizeIPv4": 26, "addon": "Calico"}));
    assert_eq!(status.migration.unwrap().phase, Phase::AwaitingApproval);
    World::calico(1).own("IPPool/default", json!({"blockSize": 24})).raises(
        "OverlapsPool",
        Error,
        "nodeMaskSizeIPv4 to 24",
    );

    let mut two = World::calico(1);
    two.own("IPPool/other", json!({"cidr": "100.100.0.0/16"}));
    two.clone().range("10.0.0.0/16").raises("PoolMismatch", Error, "the one that podnet is to own");
    two.raises("OtherPool", Note, "100.100.0.0/16");
    two.clone().range(NEW).raises("OverlapsPool", Error, "100.100.0.0/16");
    two.clone().range("192.168.0.0/17").raises("OverlapsPool", Error, "outside both");
    two.clone().spec(json!({"serviceCIDRs": ["100.100.0.0/24"]})).raises("OverlapsServiceCIDR", Note, "another pool");
    two.clone().block("192.168.9.0/26", "gone", json!([])).raises("OrphanedBlock", Note, "192.168.9.0/26");
    two.clone().block("192.168.1.0/26", "n1", json!([0])).spares("OrphanedBlock");
    two.clone().own("IPPool/default", json!({"disabled": true})).raises("PoolMismatch", Error, "enable it");
    two.own("IPPool/default", json!({"nodeSelector": "podnet.dev/pool == 'm-1'"})).raises(
        "PoolMismatch",
        Error,
        "to all()",
    );
    World::calico(5).range("10.0.0.0/24").raises("RangeTooSmall", Error, "4 blocks");
}

#[test]
fn what_is_tied_to_the_old_pool_is_found() {
    let planning = || World::calico(1).range(NEW).pod("default/a", 1, "192.168.1.2", "ReplicaSet/a").clone();
    let code = "PinnedToPool";
    planning().annotate("Namespace/team", "ipv4pools", json!(["default"])).raises(code, Error, "remove its");
    planning().annotate("Namespace/team", "ipv4pools", json!(["other", "10.0.0.0/8"])).spares(code);
    planning().annotate("Pod/default/a", "ipv4pools", json!([OLD])).raises(code, Error, "template");
    planning().annotate("Pod/default/a", "ipAddrs", json!(["192.168.1.2"])).raises(code, Error, "192.168.1.2");
    planning().cni_config(json!({"type": "calico-ipam", "ipv4_pools": [OLD]})).raises(code, Error, "ipv4_pools");

    let (code, rule) = ("NetworkPolicyRange", |nets| json!({"egress": [{}, {"destination": {"notNets": nets}}]}));
    planning().own("GlobalNetworkPolicy/a", rule(json!([OLD]))).raises(code, Risk, "egress[1].destination.notNets");
    planning().own("NetworkPolicy/default/a", rule(json!(["100.64.0.0/10"]))).raises(code, Risk, NEW);
    planning().own("NetworkSet/default/a", json!({"nets": ["192.168.1.2"]})).raises(code, Risk, "its nets");
    planning()
        .own("GlobalNetworkSet/a", json!({"nets": [OLD, NEW]}))
        .own("GlobalNetworkPolicy/a", rule(json!(["0.0.0.0/0"])))
        .spares(code);
    planning().own("BGPPeer/tor", json!({})).raises("BGPPeers", Risk, NEW);
    planning()
        .own("BGPPeer/tor", json!({}))
        .own("IPPool/default", json!({"disableBGPExport": true}))
        .spares("BGPPeers");
}

/// A migration whose first step of nodes has been switched.
fn midway() -> World {
    let mut world = World::calico(3);
    world.own("IPPool/default", json!({"nodeSelector": SELECTOR})).block(
        "192.168.1.0/26",
        "n1",
        json!([null, null, 0]),
    );
    world.pod("default/a", 1, "192.168.1.2", "DaemonSet/a").pod("default/b", 2, "100.96.2.2", "DaemonSet/a");
    world.decide();
    world.own("IPPool/other", json!({"cidr": "10.9.0.0/16"})).block("10.9.0.0/26", "n1", json!([]));
    let steps = ["create podnet-100-96-0-0-11", "select default", "check", "check", "label n1", "label n2", NUDGE];
    assert_eq!(world.approved().accept("OutsideRange").run(), steps);
    world
}

#[test]
fn nodes_switch_in_steps_then_pods_move_and_only_the_old_pool_goes() {
    let mut world = midway();
    let plan = world.migration().plan.clone();
    let selector = format!("({SELECTOR}) && podnet.dev/pool == '{plan}'");
    let spec = json!({"cidr": NEW, "vxlanMode": "CrossSubnet", "natOutgoing": true, "blockSize": 26, "nodeSelector": selector});
    assert_eq!(world.objects[NEW_POOL]["spec"], spec);
    assert_eq!(world.selector("IPPool/default"), selector.replace("pool ==", "pool !="));

    assert!(world.tunnel(1, json!("100.96.1.0")).run().is_empty());
    world.now += chrono::Duration::seconds(20);
    assert_eq!(world.run(), [UNNUDGE, NUDGE]);
    assert!(world.tunnel(2, json!("100.96.2.0")).spec(json!({"migration": {"paused": true}})).run().is_empty());
    assert_eq!(world.spec(json!({"migration": {"paused": false}})).run(), [UNNUDGE, "check", "label n3", NUDGE]);
    world.tunnel(3, json!("100.96.3.0"));
    assert!(world.clone().annotate("Namespace/late", "ipv4pools", json!([OLD])).run().is_empty());
    let fields = json!({"f:metadata": {"f:annotations": {"f:projectcalico.org/IPv4VXLANTunnelAddr": {}}}});
    world.put("Node/n3", json!({"metadata": {"managedFields": [{"time": world.now, "fieldsV1": fields}]}}));
    assert_eq!(world.run(), [UNNUDGE]);
    world.now += chrono::Duration::seconds(10);
    assert_eq!(world.run(), ["check", "evict default/a"]);
    assert_eq!(world.migration().phase, Phase::Verifying);
    assert!(world.blockers().contains("192.168.1.2 is allocated to pod a/b"));

    let removal = "remove IPPool/default IPAMBlock/192-168-1-0-26 BlockAffinity/n1-192-168-1-0-26";
    let end =
        ["check", "select podnet-100-96-0-0-11", "disable default", removal, "unlabel n1", "unlabel n2", "unlabel n3"];
    assert_eq!(world.block("192.168.1.0/26", "n1", json!([null])).run(), end);
    assert_eq!((world.migration().phase, world.selector(NEW_POOL)), (Phase::Completed, SELECTOR));
}

#[test]
fn a_rollback_puts_the_old_pool_back_as_it_was_even_after_the_state_is_lost() {
    let mut world = midway();
    world.lose_state().declare().decide();
    world.tunnel(1, json!("100.96.1.0")).range(OLD);
    assert_eq!(world.run(), [UNNUDGE, "unlabel n1", "unlabel n2", NUDGE]);
    let end = [
        UNNUDGE,
        "evict default/b",
        "select default",
        "disable podnet-100-96-0-0-11",
        "remove IPPool/podnet-100-96-0-0-11",
    ];
    assert_eq!(world.tunnel(1, json!("192.168.1.0")).run(), end);
    assert_eq!((world.migration().phase, world.migration().direction), (Phase::Completed, Direction::Rollback));
    assert_eq!(world.selector("IPPool/default"), SELECTOR);
}

#[test]
fn a_pool_that_another_manages_is_asked_for_and_never_written() {
    let managed = json!({"labels": {"app.kubernetes.io/managed-by": "tigera-operator"}});
    let mut world = World::calico(1);
    world.put(
        "IPPool/default",
        json!({"metadata": {"annotations": {"projectcalico.org/metadata": managed.to_string()}}}),
    );
    world.range(NEW).raises("PoolOwner", Note, "the Tigera operator");
    assert!(world.approved().run().is_empty());
    let (plan, asked) = (world.migration().plan.clone(), world.blockers());
    let entry = json!({
        "name": "podnet-100-96-0-0-11", "cidr": NEW, "blockSize": 26, "encapsulation": "VXLANCrossSubnet",
        "natOutgoing": "Enabled", "nodeSelector": format!("podnet.dev/pool == '{plan}'"),
    });
    let added = asked.split_once("ipPools, add ").unwrap().1.lines().next().unwrap();
    assert_eq!(serde_json::from_str::<Value>(added).unwrap(), entry);
    assert!(
        asked.contains("Installation/default")
            && asked.contains(&format!("default to \"podnet.dev/pool != '{plan}'\""))
    );
    world.now += chrono::Duration::days(1);
    assert_eq!(world.decide().readings.unwrap().status.condition("Ready").unwrap().reason, "AwaitingPoolOwner");
    assert!(world.clone().range(OLD).run().is_empty());

    world.own(NEW_POOL, json!({"cidr": NEW, "nodeSelector": format!("podnet.dev/pool==\"{plan}\"")}));
    world.put(NEW_POOL, json!({"metadata": managed}));
    world.own("IPPool/default", json!({"nodeSelector": format!("podnet.dev/pool != '{plan}'")}));
    assert_eq!(world.run(), ["check", "check", "label n1", NUDGE]);
    assert_eq!(world.tunnel(1, json!("100.96.1.0")).run(), [UNNUDGE, "check"]);
    assert!(world.blockers().contains("to \"all()\"") && world.blockers().contains("remove the pool default"));
    world.own(NEW_POOL, json!({"nodeSelector": "all()"})).objects.remove("IPPool/default");
    assert_eq!((world.run(), world.migration().phase), (vec!["unlabel n1".into()], Phase::Completed));

    let mut world = World::calico(1);
    world.put("IPPool/default", json!({"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/name": "network"}}}));
    assert!(world.approved().run().is_empty() && world.blockers().contains("in what Flux applies, add an IPPool"));
}

#[test]
fn a_move_warns_of_felixs_race_only_where_a_vxlan_address_moves() {
    let mut world = World::calico(1);
    world.spares("TunnelMove").range(NEW).raises("TunnelMove", Note, "routeRefreshInterval");
    world.own("IPPool/default", json!({"vxlanMode": "Always"})).raises("TunnelMove", Note, "90 s");
    world.own("IPPool/default", json!({"vxlanMode": "Never"})).spares("TunnelMove");
    world.own("IPPool/default", json!({"vxlanMode": null})).spares("TunnelMove");
}

#[test]
fn a_pool_is_removed_only_on_condition_that_its_range_has_no_unseen_block() {
    let mut world = World::calico(1);
    world.approved().run();
    world.own("IPPool/default", json!({"disabled": true})).own(NEW_POOL, json!({"nodeSelector": "all()"}));
    world.tunnel(1, json!("100.96.1.0")).migration().phase = Phase::Retiring;
    let condition = |action| {
        let Action::WritePool(write) = action else { return None };
        if let PoolWrite::Remove { range, .. } = *write { range } else { None }
    };
    assert_eq!(world.decide().actions.into_iter().find_map(condition), Some(OLD.parse().unwrap()));
}
