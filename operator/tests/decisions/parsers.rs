//! What must hold of podnet's parsers for any text. `make fuzz` looks for a text that breaks it, and `tests/inputs` has
//! those that it starts from and those that it found.

use podnet::addons::flannel::host::lease::Lease;
use podnet::addons::weave::host::report;
use podnet::model::*;
use podnet_crds::{AddonReport, cidr};
use serde_json::{Value, json};

use crate::common::*;

pub type Check = fn(&str);

pub const CHECKS: [(&str, Check); 10] = [
    ("ranges", ranges),
    ("peers", peers),
    ("state", state),
    ("weave", weave),
    ("flannel", flannel),
    ("proxy", proxy),
    ("scan", scan),
    ("large", large),
    ("risks", risks),
    ("spec", spec),
];

/// Decides until nothing more is stored, and again when every deadline has passed.
fn decide(world: &mut World) {
    world.publish().decide();
    world.now += chrono::TimeDelta::days(1);
    world.decide();
}

fn ranges(text: &str) {
    match cidr::parse(text) {
        Ok(range) => {
            assert_eq!(cidr::parse(&range.to_string()).ok(), Some(range));
            assert_eq!((cidr::split(text), stored_range(text)), (vec![range], Some(range)));
        }
        Err(error) => assert!(error.to_string().len() < 1000),
    }
    assert!(cidr::parse_pod_range(text).ok().is_none_or(|range| cidr::parse(text).ok() == Some(range)));
    assert!(stored_range(text).into_iter().chain(cidr::split(text)).all(|range| range == range.trunc()));
    if let Some(subnets) = subnets_from_text(text) {
        assert_eq!(subnets_from_text(&subnets_to_text(&subnets)), Some(subnets));
        let annotated = json!({"metadata": {"annotations": {"podnet.dev/subnets": text}}});
        decide(World::moving(2).put("NodeNetwork/n1", annotated));
    }
}

fn peers(text: &str) {
    let data = sealed::seal(text.into());
    for name in ["podnet-peers", "podnet-peers-0"] {
        let Some(part) = Part::decode(name, &data) else { continue };
        assert_eq!(Part::decode(name, &part.encode()), Some(part));
        let map = json!({"metadata": {"labels": {"podnet.dev/peer-table": ""}}, "data": data});
        let mut world = World::moving(2);
        decide(world.web(2).put(&format!("ConfigMap/kube-system/{name}"), map.clone()));
        world.state = None;
        decide(world.put(&format!("ConfigMap/kube-system/{name}"), map));
    }
}

fn state(text: &str) {
    let Stored::Whole(state) = State::decode(&sealed::seal(text.into())) else { return };
    assert_eq!(State::decode(&state.encode()), Stored::Whole(state.clone()));
    let mut world = World::moving(2);
    world.spec(json!({"addon": {"type": state.target().addon}, "podNetwork": {"cidrs": state.target().cidrs}}));
    world.web(2).state = Some(*state);
    decide(&mut world);
}

fn weave(text: &str) {
    let Ok(said) = serde_json::from_str(text) else { return };
    let (role, mut status) = (Role { ranges: cidr::split("10.32.0.0/12"), ..Role::default() }, AddonReport::default());
    let verdict = report::judge(&said, &role, true, &mut status);
    assert!(verdict.is_err() || status.ring);
    assert!(status.claims.len() <= 512 && status.absent_owners.len() <= 16);
}

/// As its lease, and as the `net-conf.json` of an install to adopt.
fn flannel(text: &str) {
    let lease = Lease::read(text);
    assert!(lease.ranges.iter().chain(&lease.subnets).all(|range| *range == range.trunc()));
    let daemon = json!({"name": "kube-flannel", "image": "example.com/flannel:1", "args": ["--kube-subnet-mgr"]});
    let set = json!({"spec": {"selector": {}, "template": {"spec": {"containers": [daemon]}}}});
    let mut world = World::bare(1);
    world.spec(json!({"addon": {"type": "Flannel", "adopt": true}})).put("DaemonSet/kube-flannel/kube-flannel-ds", set);
    let data = json!({"net-conf.json": text, "cni-conf.json": text});
    decide(world.put("ConfigMap/kube-flannel/kube-flannel-cfg", json!({"data": data})));
}

/// As kube-proxy's configuration, and as kubeadm's.
fn proxy(text: &str) {
    if let Some(edited) = with_proxy_range(text, NEW) {
        assert_eq!(serde_saphyr::from_str::<Value>(&edited).unwrap()["clusterCIDR"], NEW);
        assert!(edited.lines().zip(text.lines()).filter(|(new, old)| new != old).count() <= 1);
    }
    let mut world = World::planning(1);
    world.put("ConfigMap/kube-system/kube-proxy", json!({"data": {"config.conf": text}}));
    world.put("ConfigMap/kube-system/kubeadm-config", json!({"data": {"ClusterConfiguration": text}})).decide();
}

fn scan(text: &str) {
    let mut found = Mentions::of("ConfigMap settings");
    found.value("", &serde_json::from_str(text).unwrap_or(Value::Null));
    found.value("", &json!({"data": {"file": text, "last": format!("{text}\nallow 192.0.2.0/24")}}));
    let found = found.all();
    assert!(found.iter().all(|it| it.place.len() <= 200 && it.ranges.iter().all(|range| *range == range.trunc())));
    assert!(found.iter().any(|it| it.is_gate && it.ranges.contains(&"192.0.2.0/24".parse().unwrap())));
}

/// Every second piece between bars is repeated to fill 50 kB, so that a cost which grows too fast shows as a hang.
fn large(text: &str) {
    let times = |index: usize, piece: &str| if index % 2 == 1 { 50_000 / piece.len().max(1) } else { 1 };
    let pieces = text.split('|').take(5).enumerate();
    let text = String::from_iter(pieces.map(|(index, piece)| piece.repeat(times(index, piece))));
    [scan, ranges, weave, risks].iter().for_each(|check| check(&text));
    with_proxy_range(&text, NEW);
}

fn risks(text: &str) {
    let covered = |key: &str| covers(text, "BarePod", &ObjectRef::pod(key));
    assert!(!covered("dev/a") || text.trim_start().starts_with("BarePod"));
    assert!(!(covered("dev/a") && covered("shop/a")) || text.trim() == "BarePod");
    let mut world = World::planning(1);
    world.spec(json!({"migration": {"approval": {"plan": PLAN, "acceptedRisks": [text]}}}));
    let is_refused = world.pod("dev/a", 1, "10.244.1.9", "").reason() == "RiskNotAccepted";
    assert_eq!(is_refused, !covered("dev/a"));
}

/// As an edit of the spec, at rest and in a migration.
fn spec(text: &str) {
    let Ok(edit @ Value::Object(_)) = serde_json::from_str(text) else { return };
    for mut world in [World::bare(2), World::ready(2), World::moving(2)] {
        decide(world.web(2).spec(edit.clone()));
    }
}

#[test]
fn every_kept_input_passes() {
    let inputs = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/inputs");
    for (name, check) in CHECKS {
        for file in inputs.join(name).read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            println!("{}", file.display());
            check(&std::fs::read_to_string(file).unwrap());
        }
    }
}
