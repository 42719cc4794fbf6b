//! Values that clusters and repositories hold. Every later release must keep them: add cases, and change none.

use crate::common::{NEW, OLD, keeps, merge, network};
use podnet::model::common::sealed;
use podnet::model::common::sealed::Data;
use podnet::model::{CutOff, Header, Part, ProxyRecord, State, Stored, subnets_from_text, subnets_to_text};
use podnet::plan::plan_id;
use podnet_crds::{Backend, Network, SubnetState, cidr};
use serde_json::{Value, json};

const STATE: &str = r#"{
  "format": 1,
  "applied": {"cidrs": ["10.244.0.0/16"], "nodeMaskSizeIPv4": 24, "addon": "Builtin"},
  "settings": {"backend": "VXLAN", "serviceRanges": [], "reservedRanges": ["192.168.0.0/16"], "nonMasquerade": []},
  "template": {"install": {"image": "podnet:1", "apiHost": "192.0.2.1"}, "mtu": 1400},
  "reachedExpectedNodes": true,
  "migration": {
    "plan": "m-bc6d17a9",
    "from": {"cidrs": ["10.244.0.0/16"], "nodeMaskSizeIPv4": 24, "addon": "Builtin"},
    "to": {"cidrs": ["100.96.0.0/11"], "nodeMaskSizeIPv4": 24, "addon": "Builtin"},
    "direction": "Rollback",
    "phase": "Moving",
    "started": "2030-01-01T00:00:00Z",
    "entered": "2030-01-01T01:00:00Z",
    "acceptedRisks": ["BarePod"],
    "podsTotal": 9,
    "batch": ["n2"],
    "batches": 2,
    "kubeProxy": {"range": "10.244.0.0/16", "minReadySeconds": 0},
    "progress": {"work": "cluster/3", "best": -4, "since": "2030-01-01T01:00:00Z"}
  },
  "spentApproval": "m-00000000",
  "rollout": null
}"#;

const HEADER: &str = r#"{
  "backend": "HostGateway", "podRanges": ["10.244.0.0/16"], "nonMasquerade": ["100.64.0.0/10"],
  "shards": 1, "checkpoint": "m-bc6d17a9/Forward/Verifying/1", "audit": true
}"#;

fn data(content: &str, checksum: &str) -> Data {
    Data::from([("content".into(), content.into()), ("checksum".into(), checksum.into())])
}

#[test]
fn plan_ids() {
    let to = |pods: Value| Network::from_spec(&serde_json::from_value(json!({"podNetwork": pods})).unwrap()).unwrap();
    assert_eq!(plan_id(&network(OLD), &network(NEW)), "m-bc6d17a9");
    assert_eq!(plan_id(&network(OLD), &to(json!({"cidrs": [NEW], "nodeMaskSizeIPv4": 24}))), "m-bc6d17a9");
    assert_eq!(plan_id(&network(NEW), &network(OLD)), "m-246b31b1");
    assert_eq!(plan_id(&network(OLD), &to(json!({"cidrs": [NEW], "nodeMaskSizeIPv4": 25}))), "m-f46b28b1");
    let from = to(json!({"cidrs": [OLD, "fd00:1::/48"]}));
    for cidrs in [[NEW, "fd00:2::/48"], ["FD00:2:0::/48", NEW]] {
        assert_eq!(plan_id(&from, &to(json!({"cidrs": cidrs}))), "m-98b492e3");
    }
}

#[test]
fn a_stored_state_with_a_migration_in_flight() {
    let checksum = "b4ca9829c46e7d97";
    let Stored::Whole(state) = State::decode(&data(STATE, checksum)) else { panic!("the state is unreadable") };
    assert_eq!(state.target(), &network(OLD));
    assert_eq!(state.running().unwrap().checkpoint(), "m-bc6d17a9/Rollback/Moving/1893459600000");
    let written: Value = serde_json::from_str(sealed::open(&state.encode()).unwrap()).unwrap();
    assert!(
        keeps(&written, &serde_json::from_str(&STATE.replace(r#""format": 1"#, r#""format": 3"#)).unwrap()),
        "{written:#}"
    );
    assert_eq!(State::decode(&data(&STATE.replace("Moving", "Retiring"), checksum)), Stored::Damaged);
}

#[test]
fn the_subnets_annotation() {
    let text = "10.244.1.0/24=Draining,100.96.1.0/24=Active,fd00:0:0:1::/64=Staged";
    let subnets = subnets_from_text(text).unwrap();
    let states = Vec::from_iter(subnets.iter().map(|subnet| subnet.state));
    assert_eq!(states, [SubnetState::Draining, SubnetState::Active, SubnetState::Staged]);
    assert_eq!(subnets_to_text(&subnets), text);
}

#[test]
fn the_peer_table() {
    let header = Part::Header(Header {
        checks: false,
        transit: false,
        backend: Backend::HostGateway,
        pod_ranges: cidr::split(OLD),
        non_masquerade: cidr::split("100.64.0.0/10"),
        shards: 1,
        checkpoint: "m-bc6d17a9/Forward/Verifying/1".into(),
        audit: true,
        forget: String::new(),
        ..Header::default()
    });
    assert!(keeps(&header.encode()["content"].parse().unwrap(), &HEADER.parse().unwrap()));
    assert_eq!(Part::decode("podnet-peers", &data(HEADER, "90f9d38f1d23799d")), Some(header));

    let shard = data("n1 192.0.2.1,2001:db8::1 10.244.1.0/24,fd00:0:0:1::/64\n", "1ab51f5468677250");
    assert_eq!(Part::decode("podnet-peers-0", &shard).unwrap().encode(), shard);
}

/// What a state has only where the hosts or the addon call for it.
const ADDITIONS: &str = r#"{
  "template": {"layout": {
    "binDir": "/opt/bin", "confDir": "/etc/net.d", "linkedBinDir": "/usr/lib/cni", "foundConfDir": "/etc/net.d",
    "containerdDir": "/etc/containerd"
  }},
  "adoptedFlannelUID": "uid-1",
  "equivalents": {"0123456789": "abcdef0123"}
}"#;

#[test]
fn a_stored_state_with_a_layout_and_an_adopted_flannel() {
    let mut pinned: Value = STATE.parse().unwrap();
    merge(&mut pinned, ADDITIONS.parse().unwrap());
    let Stored::Whole(state) = State::decode(&sealed::seal(pinned.to_string())) else { panic!("it is unreadable") };
    merge(&mut pinned, json!({"format": 3, "equivalents": null}));
    assert!(keeps(&sealed::open(&state.encode()).unwrap().parse().unwrap(), &pinned));
}

#[test]
fn formats_1_and_2_have_the_kind_of_their_migration_worked_out() {
    let datapath = json!({"from": {"backend": "VXLAN"}, "to": {"backend": "HostGateway"}});
    for (fields, kind) in [
        (json!({}), "InPlace"),
        (json!({"from": {"addon": "Calico"}}), "Pools"),
        (json!({"drain": {"sides": {"n1": "To"}}}), "NodeByNode"),
        (json!({"drain": {"sides": {}, "by_replacement": true}}), "Replacement"),
        (json!({"datapath": datapath}), "DatapathSwitch"),
    ] {
        for format in [1, 2] {
            let mut stored: Value = STATE.parse().unwrap();
            merge(&mut stored, json!({"format": format, "migration": fields}));
            let Stored::Whole(state) = State::decode(&sealed::seal(stored.to_string())) else { panic!("{stored}") };
            assert_eq!(json!(state.running().unwrap().kind), kind);
        }
    }
}

#[test]
fn a_shards_states_leave_its_lines_as_every_agent_reads_them() {
    let lines = data("n1 192.0.2.1,2001:db8::1 10.244.1.0/24,fd00:0:0:1::/64\n", "1ab51f5468677250");
    let mut shard = lines.clone();
    sealed::attach(&mut shard, "states", r#"[["Draining","Staged"]]"#);
    let part = Part::decode("podnet-peers-0", &shard).unwrap();
    let Part::Shard(_, peers) = &part else { panic!("{part:?}") };
    assert_eq!(
        (&peers["n1"].states[..], part.encode()),
        (&[SubnetState::Draining, SubnetState::Staged][..], shard.clone())
    );
    shard.insert("states".into(), shard["states"].replace("Staged", "Active"));
    assert_eq!(Part::decode("podnet-peers-0", &shard).unwrap().encode(), lines, "an edit is no order");
}

#[test]
fn the_annotations_that_outlive_a_state() {
    let original = json!({"plan": "m-bc6d17a9", "range": OLD, "minReadySeconds": 3});
    assert_eq!(json!(serde_json::from_value::<ProxyRecord>(original.clone()).unwrap()), original);
    let cut_off = json!({"addon": "Builtin", "newest": "2030-01-01T00:00:00Z", "addresses": ["10.244.1.2"]});
    assert_eq!(json!(serde_json::from_value::<CutOff>(cut_off.clone()).unwrap()), cut_off);
}

/// The agent of one release writes these for the supervisor of another.
#[cfg(target_os = "linux")]
#[test]
fn an_addons_orders() {
    use podnet::host::{Order, OrderFile};
    let directory = tempfile::tempdir().unwrap();
    let (file, ranges) = (OrderFile(directory.path().into()), podnet_crds::cidr::split("10.32.0.0/12"));
    let written = || std::fs::read_to_string(directory.path().join("orders")).unwrap();
    assert_eq!((file.last(), file.present()), (None, None));
    file.run("10.32.0.0/12 consensus=3").unwrap();
    assert_eq!(written(), "run 10.32.0.0/12 consensus=3\n");
    assert_eq!(
        (file.last(), file.present()),
        (Some(Order::Run("10.32.0.0/12 consensus=3".into())), Some(ranges.clone()))
    );
    assert!(!file.clean("10.32.0.0/12").unwrap());
    assert_eq!((written().as_str(), file.present()), ("clean 10.32.0.0/12\n", Some(ranges)));
    std::fs::write(directory.path().join("cleaned"), "").unwrap();
    assert_eq!((file.clean("10.32.0.0/12").unwrap(), file.present()), (true, None));
}

/// Another revision would restart the network's pods in an upgrade.
#[test]
fn the_revisions_of_the_addons() {
    for (addon, revision) in [
        (json!({"type": "Weave"}), "04edfca5c2"),
        (json!({"type": "Flannel"}), "6dd533967c"),
        (json!({"type": "Builtin", "builtin": {"networkPolicy": true}}), "df2439c8c6"),
    ] {
        let spec = serde_json::from_value(json!({"podNetwork": {"cidrs": [OLD]}, "addon": addon})).unwrap();
        let template = podnet::addons::template(&spec, &Default::default());
        assert_eq!(podnet::addons::workloads(&template, &[])[1].revision, revision, "{addon}");
    }
}
