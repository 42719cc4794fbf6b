//! Drives the real decision code through seeded schedules of faults, against a model of a cluster.
//!
//! `PODNET_SCHEDULES=N` runs N seeds, from `PODNET_FIRST_SEED` or 0. `PODNET_SEED=N` replays one and prints its whole trace.

mod adoption;
mod agent;
mod api;
mod controllers;
mod faults;
mod flannel;
mod host;
mod invariants;
mod live;
mod mesh;
mod operator;
mod pools;
mod process;
mod readiness;
mod restore;
mod sides;
mod unmanaged;
mod user;
mod workloads;
mod world;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use world::World;

/// A quarter of the time would go to the usual one.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const DEFAULT_SCHEDULES: u64 = 640;
/// How many lines of the trace a failure prints.
const RECENT: usize = 60;
/// A run stops once this many schedules have failed.
const FAILURE_LIMIT: usize = 10;

/// What a run of the default size must have reached.
const COVERAGE: &str = "Forward/Preparing Forward/Canary Forward/Moving Forward/Verifying Forward/Retiring \
    Forward/Completed Rollback/Preparing Rollback/Moving Rollback/Verifying Rollback/Retiring Rollback/Completed \
    rollback-from/Preparing rollback-from/Canary rollback-from/Moving rollback-from/Verifying \
    change/disjoint change/wider change/narrower change/mask change/ipv6 change/one-family change/both-families \
    add-range/Forward add-range/Rollback remove-range/Forward remove-range/Rollback add-family/Forward \
    add-family/Rollback remove-family/Forward remove-family/Rollback mtu/Forward mtu/Rollback backend/Forward \
    backend/Rollback grown failed-trial blocked/Resizing blocked/PodStarting waiting/AgentOutdated \
    crash crash-after-write lost-reply lost-request conflict stale-config lag relist eviction failed-check \
    join delete-node re-create-node reboot partition agent-down broken-image agent-restart \
    damage/node-network damage/definitions damage/config damage/state damage/table damage/daemon-set \
    pause pause-before third-range withdraw-approval kube-proxy \
    withdrawal accepted-by-object waiting/OutsideWindow turn-past-window rollback-outside-window first-wave last-wave \
    mishap first-pod second-pod stalled/WorkloadUnhealthy waiting/JobRunning job-cut-short unbalanced scan \
    blocked/WavePaused blocked/BarePod \
    ring hand-over transit/routed turn/Draining turn/Leaving turn/Joining turn/Probing foreign-taint weave-image \
    rollback-from/Draining rollback-from/Leaving rollback-from/Joining rollback-from/Probing \
    Weave-to/Weave/Forward Weave-to/Weave/Rollback Weave-to/Builtin/Forward Weave-to/Builtin/Rollback \
    Weave-to/Calico/Forward Weave-to/Calico/Rollback Weave-to/External/Forward Weave-to/External/Rollback \
    Flannel-to/Calico/Forward Flannel-to/Calico/Rollback Flannel-to/External/Forward Flannel-to/External/Rollback \
    turn/Dismissing unmanaged/borrowed join-labelled enforced-arrival \
    Flannel-to/Flannel/Forward Flannel-to/Flannel/Rollback Flannel-to/Builtin/Forward turn/Recreating node-gap replaced \
    pools/Forward pools/Rollback nudge adopted/Weave adopted/Flannel restore restore/lost-host \
    restore/bumped several-shards \
    refuse-kind refuse-write stalled/CannotObserve";

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// Runs one schedule. Returns its world, and what it broke.
fn run(seed: u64, traces: bool) -> (World, Option<String>) {
    let mut world = World::new(seed, traces);
    let broken = catch_unwind(AssertUnwindSafe(|| world.run())).err().map(|panic| {
        let text = panic.downcast_ref::<&str>().map(|text| text.to_string());
        text.or(panic.downcast_ref::<String>().cloned()).unwrap_or_default()
    });
    if broken.is_some() {
        world.log_cluster();
    }
    (world, broken)
}

#[test]
fn schedules_keep_the_invariants_and_settle() {
    if let Some(seed) = setting("PODNET_SEED") {
        let (world, broken) = run(seed, true);
        println!("{}", world.trace.join("\n"));
        return assert_eq!(broken, None, "seed {seed}");
    }
    let (count, started) = (setting("PODNET_SCHEDULES").unwrap_or(DEFAULT_SCHEDULES), Instant::now());
    let first = setting("PODNET_FIRST_SEED").unwrap_or(0);
    let (next, failures) = (AtomicU64::new(first), Mutex::new(BTreeMap::new()));
    let coverage = Mutex::new(BTreeMap::<String, u64>::new());
    let work = || {
        let seeds = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        for seed in seeds.take_while(|seed| *seed < first + count && failures.lock().unwrap().len() < FAILURE_LIMIT) {
            let (world, broken) = run(seed, false);
            broken.iter().for_each(|broken| println!("seed {seed}: {broken}"));
            failures.lock().unwrap().extend(broken.map(|broken| (seed, broken)));
            let mut coverage = coverage.lock().unwrap();
            for (what, times) in world.coverage {
                *coverage.entry(what).or_default() += times;
            }
            if (seed + 1).is_multiple_of(10_000) {
                println!("seed {seed} after {:.0?}", started.elapsed());
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    let (failures, coverage) = (failures.into_inner().unwrap(), coverage.into_inner().unwrap());
    if let Some(first) = failures.keys().next() {
        let trace = run(*first, true).0.trace;
        let recent = trace[trace.len().saturating_sub(RECENT)..].join("\n");
        panic!("the end of seed {first}:\n{recent}\n\n{failures:#?}\n\nreplay it with PODNET_SEED={first}");
    }
    println!("{count} schedules in {:.1?}: {coverage:#?}", started.elapsed());
    let missed: Vec<_> = COVERAGE.split_whitespace().filter(|what| !coverage.contains_key(*what)).collect();
    assert!(count < DEFAULT_SCHEDULES || missed.is_empty(), "no schedule reached {missed:?}");
}

#[test]
fn a_seed_replays_exactly() {
    let [first, second, untraced] = [true, true, false].map(|traces| run(1, traces).0);
    assert!(!first.trace.is_empty());
    assert_eq!((first.trace, first.coverage), (second.trace, untraced.coverage));
}
