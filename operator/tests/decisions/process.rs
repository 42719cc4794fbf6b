//! The change process: Risks by object, windows, waves, and the record.

use chrono::TimeDelta;
use podnet::model::{Bounded, History, State};
use podnet_crds::Phase;
use serde_json::{Value, json};

use crate::common::*;
use crate::eviction::{answer, between_batches};

fn accept(entries: &[&str]) -> Value {
    json!({"migration": {"approval": {"plan": PLAN, "acceptedRisks": entries}}})
}

/// A window that opens an hour after `NOW`.
fn window() -> Value {
    json!({"migration": {"windows": [{"start": "0 3 * * *", "duration": "5m", "timeZone": "Europe/Berlin"}]}})
}

#[test]
fn a_risk_is_accepted_on_one_object_and_an_idle_entry_is_reported() {
    let mut world = World::planning(2);
    world.pod("dev/a", 1, "10.244.1.5", "").pod("dev/b", 2, "10.244.2.5", "");
    assert_eq!(
        world.spec(accept(&["BarePod:Pod/dev/a", "BarePod:Pod/dev/c", "SilentPod"])).reason(),
        "RiskNotAccepted"
    );
    let unused = world.findings_of("UnusedAcceptance");
    assert!(unused.len() == 1 && unused[0].1.contains("BarePod:Pod/dev/c"), "{unused:?}");
    assert_eq!(world.spec(accept(&["BarePod:Namespace/dev"])).reason(), "Migrating");

    let mut world = World::moving(1);
    world.pod("default/a", 1, "10.244.1.5", "").pod("default/late", 1, "10.244.1.6", "");
    world.spec(accept(&["BarePod:Pod/default/a"])).evicts(&["a"]).holds("late", "BarePod");
}

#[test]
fn outside_a_window_nothing_begins_and_nothing_stalls() {
    let mut planning = World::planning(2);
    let ready = planning.spec(window()).spec(accept(&[])).status().condition("Ready").cloned().unwrap();
    assert!(ready.reason == "OutsideWindow" && ready.message.contains("2030-01-01T03:00:00+01:00"), "{ready:?}");
    assert!(planning.state.as_ref().unwrap().migration.is_none());

    let mut world = World::moving(2);
    world.web(2).spec(window()).evicts(&[]).now += TimeDelta::seconds(3599);
    assert!(world.evicts(&[]).reason() == "OutsideWindow" && !world.status().is("Stalled"));
    assert_eq!(world.clone().range(OLD).reason(), "RollingBack");
    world.now += TimeDelta::seconds(1);
    assert_eq!(world.evicts(&["web-1"]).reason(), "Migrating");
    world.spec(json!({"migration": {"windows": [{"start": "* * * * *", "duration": "1h", "timeZone": "Berlin"}]}}));
    let stalled = world.evicts(&[]).status().condition("Stalled").cloned().unwrap();
    assert!(stalled.message.contains("spec.migration.windows[0].timeZone"), "{stalled:?}");
}

#[test]
fn waves_go_in_order_with_checks_and_a_pause_between() {
    let waves = |pause: bool| {
        let selector = json!({"matchExpressions": [{"key": "tier", "operator": "In", "values": ["staging"]}]});
        json!({"migration": {"waves": [{"name": "staging", "namespaceSelector": selector, "pauseAfter": pause}]}})
    };
    let progress = |world: &mut World| {
        let waves = world.status().migration.unwrap().waves.into_iter();
        Vec::from_iter(waves.map(|it| format!("{} {}/{}", it.name, it.pods_remaining, it.pods_total)))
    };
    assert!(World::planning(2).web(2).spec(waves(true)).findings_of("EmptyWave")[0].1.contains("staging"));
    let mut world = between_batches();
    world.put("Namespace/test", json!({"metadata": {"labels": {"tier": "staging"}}})).spec(waves(true));
    world.pod("test/app", 3, "10.244.3.5", "DaemonSet/app").evicts(&[]);
    answer(&mut world, |_, _| false);
    assert_eq!(progress(world.evicts(&["app"])), ["staging 1/1", "(others) 3/3"]);

    let moved = json!({"metadata": {"creationTimestamp": NOW}, "status": {"podIPs": [{"ip": "100.96.3.5"}]}});
    assert_eq!(world.put("Pod/test/app", moved).set_ready("test/app", false).evicts(&[]).reason(), "MigrationPaused");
    assert_eq!(progress(&mut world), ["staging 0/1", "(others) 3/3"]);
    assert_eq!(world.spec(waves(false)).status().migration.unwrap().blockers[0].reason, "WaveStarting");
    world.set_ready("test/app", true).evicts(&[]);
    assert!(answer(&mut world.clone(), |_, canary| canary).is("Stalled"));
    answer(&mut world, |_, _| false);
    world.evicts(&["web-1"]);
}

#[test]
fn the_record_has_each_pause_check_and_restart() {
    let mut world = between_batches();
    answer(&mut world, |_, canary| canary);
    world.now += TimeDelta::seconds(7);
    answer(&mut world, |_, _| false);
    world.spec(json!({"migration": {"paused": true}})).evicts(&[]).now += TimeDelta::seconds(60);
    world.objects.remove("Pod/default/web-1");
    world.spec(json!({"migration": {"paused": false}})).decide();
    let history = world.migration().history.clone();
    assert_eq!(json!(history.waited), json!({"CheckFailed": 7, "MigrationPaused": 60}));
    assert_eq!((history.checks[&Phase::Moving].passed, history.checks[&Phase::Moving].failed), (1, 1));
    assert_eq!(json!(history.forward.workloads), json!({"Deployment/default/web": {"restarted": 1, "remaining": 2}}));
}

#[test]
fn the_record_is_bounded_and_keeps_its_totals() {
    let mut world = World::moving(1);
    for n in 0..1000 {
        world.pod(&format!("default/{n:x<200}{n}"), 1, "10.244.1.5", "");
    }
    world.decide();
    let (now, history): (_, &mut History) = (world.now, &mut world.migration().history);
    for n in 0..5000 {
        history.stop(["A", "B"][n % 2].into(), true, &"m".repeat(9000), now + TimeDelta::seconds(n as i64));
        history.checked(Phase::Moving, &n.to_string(), 1, Some(&"m".repeat(9000)), now);
    }
    let Bounded { listed, omitted } = &history.waits;
    assert_eq!((listed.len() + *omitted as usize, history.waited.values().sum::<i64>()), (4999, 4999));
    assert_eq!(history.forward.all.remaining, 1000);
    let size = State::encode(world.state.as_ref().unwrap())["content"].len();
    assert!(size < 128 << 10, "{size}");
}
