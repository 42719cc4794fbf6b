//! What stock nginx and Redis lose in a migration, against what they lose in `kubectl rollout restart`.

use podnet_e2e::{Cluster, Mark, Stock, secs};
use serde_json::json;

use crate::report::{Report, Target};

/// Single pauses differ by up to two seconds, so the median of a few runs jumps.
const RUNS: usize = 11;
const RANGES: [&str; 2] = ["100.96.0.0/11", "10.244.0.0/16"];

/// Runs the benchmark.
pub fn run(report: &mut Report) {
    let cluster = Cluster::start("bench-stock");
    cluster.install(&json!({"podNetwork": {"cidrs": [RANGES[1]]}}), &["--set", "workloads.rollout=true"]);
    cluster.wait_condition("Ready", "True", secs(180));
    let stock = Stock::deploy(&cluster);
    let (mut lost, mut pauses) = ([const { Vec::new() }; 3], [const { Vec::new() }; 3]);
    for (way, restart) in ["kubectl", "Evict", "Rollout"].into_iter().enumerate().cycle().take(3 * RUNS) {
        let mark = Mark::now();
        if way == 0 {
            let both = ["deployment/nginx", "statefulset/redis"];
            cluster.kubectl(&["rollout", "restart", "-n", "stock", both[0], both[1]]);
            both.into_iter().for_each(|it| drop(cluster.kubectl(&["rollout", "status", "-n", "stock", it])));
        } else {
            let migration = json!({"approval": null, "restart": restart});
            cluster.patch_spec(&json!({"podNetwork": {"cidrs": [RANGES[way - 1]]}, "migration": migration}));
            cluster.wait_phase("AwaitingApproval", secs(60));
            cluster.approve(&["SingleReplica"]);
            cluster.wait_phase("Completed", secs(300));
        }
        cluster.wait_pods("stock", "app", 4);
        let (pause, tally) = (stock.writes.longest_pause_since(mark), stock.pages.tally_since(mark));
        eprintln!("    {restart}: {} of {} calls lost, and writes paused for {pause:.1?}", tally.lost, tally.calls);
        lost[way].push(tally.lost as f64);
        pauses[way].push(pause.as_secs_f64());
    }
    stock.writes.assert_no_write_lost();
    for (way, restart) in [(1, "Evict"), (2, "Rollout")] {
        let target = || Target::AtMostTimes(1.0);
        report.add(&format!("Calls that nginx loses with {restart}"), "", &lost[way], &lost[0], target());
        report.add(&format!("Longest pause of Redis' writes with {restart}"), " s", &pauses[way], &pauses[0], target());
    }
}
