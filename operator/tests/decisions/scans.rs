//! No approval gets past a Risk that only a scan of the cluster shows.

use podnet::model::{Action, ObjectRef, Reason, ScanFailure};
use podnet_crds::Phase;
use podnet_crds::Severity::Risk;
use serde_json::json;

use crate::common::*;
use crate::eviction::{answer, between_batches};

impl World {
    fn finds_allow_list(&mut self) -> &mut Self {
        self.scanned =
            Some(vec![Reason::NamesOldRange.risk(ObjectRef::new("ConfigMap", "db/hba"), "add the new range")]);
        self
    }

    /// Whether the next pass asks for a scan, which then does not end.
    fn scans(&mut self) -> bool {
        self.scanned = None;
        self.decide().actions.iter().any(|action| matches!(action, Action::Scan(_)))
    }

    /// Approves the plan, as the next generation of the config.
    fn approves(&mut self) -> &mut Self {
        let edit = json!({"metadata": {"generation": 2}, "spec": {"migration": {"approval": {"plan": PLAN}}}});
        self.put("NetworkConfig/cluster", edit)
    }
}

#[test]
fn an_approval_is_asked_for_only_with_the_findings_of_a_scan() {
    let mut world = World::planning(2);
    assert!(world.scans());
    assert_eq!((world.reason(), world.status().migration.unwrap().phase), ("Checking".into(), Phase::Preflight));
    assert_eq!(world.finds_allow_list().raises("NamesOldRange", Risk, "add").reason(), "AwaitingApproval");
    assert!(!world.after(29).scans() && world.after(1).scans());
    assert!(!World::ready(2).scans() && !World::ready(2).spec(json!({"addon": {"mtu": 1400}})).scans());
}

#[test]
fn a_migration_begins_only_on_a_scan_from_after_its_approval() {
    let mut world = World::planning(2);
    assert_eq!(world.reason(), "AwaitingApproval");
    assert!(world.approves().scans());
    assert_eq!(world.reason(), "Checking");
    assert_eq!(world.finds_allow_list().reason(), "RiskNotAccepted");
    assert!(!world.after(4).scans() && world.after(1).scans());
    world.scanned = Some(Vec::new());
    assert_eq!(world.reason(), "Migrating");
}

#[test]
fn a_scan_that_keeps_failing_is_named_and_begins_nothing() {
    let mut world = World::planning(2);
    assert!(world.approves().scans());
    world.memory.scan_failure = Some(ScanFailure {
        config: ("cluster".into(), 2),
        first: world.now,
        last: world.now,
        cause: "etcd timed out".into(),
    });
    assert!(!world.after(4).scans() && world.after(1).scans());
    assert_eq!(world.reason(), "Checking");
    let stalled = world.after(3600).status().condition("Stalled").cloned().unwrap();
    assert!(stalled.status == "True" && stalled.message.contains("etcd timed out"), "{stalled:?}");
    assert_eq!(world.put("NetworkConfig/cluster", json!({"metadata": {"generation": 3}})).reason(), "Checking");
}

#[test]
fn a_scan_from_before_the_window_is_made_again() {
    let mut world = World::planning(2);
    world.approves().spec(json!({"migration": {"windows": [{"start": "1 1 * * *", "duration": "1h"}]}}));
    assert_eq!(world.after(40).reason(), "OutsideWindow");
    assert_eq!(world.after(20).finds_allow_list().reason(), "RiskNotAccepted");
}

#[test]
fn the_first_eviction_waits_for_a_scan_by_the_present_operator() {
    let mut world = between_batches();
    (world.migration().phase, world.scanned) = (Phase::Canary, None);
    assert_eq!(answer(&mut world, |_, _| false).migration.unwrap().phase, Phase::Canary);
    assert_eq!(world.clone().finds_allow_list().reason(), "RiskNotAccepted");
    world.scanned = Some(Vec::new());
    assert_eq!(world.phase(), Phase::Moving);
    assert!(!world.after(3600).scans());
}

#[test]
fn the_operator_sees_the_pods_outside_the_range_as_the_plan_does() {
    World::planning(2).pod("default/stray", 1, "192.0.2.5", "DaemonSet/x").raises(
        "OutsideRange",
        Risk,
        "default/stray",
    );
}
