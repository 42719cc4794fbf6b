//! The standing checks on real nodes: how soon they show a fault, and whether anything harmless sets them off.

use std::time::{Duration, Instant};

use podnet_e2e::*;
use serde_json::json;

use crate::RUNS;
use crate::agent::probes_a_second;
use crate::report::{Report, Target};

const SOAK: Duration = secs(30 * 60);
const AGENTS: &str = "app.kubernetes.io/name=podnet-agent";

/// Five nodes in both families give each node as many paths as it ever has, and so the longest time between probes.
pub fn detection(report: &mut Report) {
    let cluster = Cluster::builder("bench-detection").nodes(5).dual_stack().start();
    cluster.install(&json!({"podNetwork": {"cidrs": ["10.244.0.0/16", "fd00:10:244::/56"]}}), &[]);
    cluster.wait_condition("Ready", "True", secs(180));
    let rates = Vec::from_iter((0..RUNS).map(|_| probes_a_second(&cluster)));
    report.add("Probes and answers a second from one node, dual stack", "/s", &rates, &[], Target::AtMost(10.0));
    for (fault, work, phrase) in [
        (Fault::TunnelIn, "a filtered tunnel", "filtered"),
        (Fault::SmallMtu, "a small MTU", "MTU"),
        (Fault::Forwarding, "dropped forwarding", "does not forward"),
    ] {
        let time = |_| {
            cluster.inflict(5, fault);
            let started = Instant::now();
            cluster.wait_blamed(&[5], phrase, secs(120));
            let seconds = started.elapsed().as_secs_f64();
            cluster.mend(5);
            cluster.wait_condition("Ready", "True", secs(120));
            seconds
        };
        report.add(
            &format!("Time to name {work}"),
            " s",
            &Vec::from_iter((0..RUNS).map(time)),
            &[],
            Target::AtMost(30.0),
        );
    }
}

/// Restarts agents, and has a node join and leave, on busy hosts that lose packets and filter ICMP.
pub fn soak(report: &mut Report) {
    let cluster = Cluster::start("bench-soak");
    (1..=3).for_each(|node| cluster.make_awkward(node));
    ["default", "kube-system"].iter().for_each(|namespace| cluster.apply(&default_deny(namespace)));
    let addon = json!({"type": "Builtin", "builtin": {"networkPolicy": false}});
    cluster.install(&json!({"podNetwork": {"cidrs": ["10.244.0.0/16"]}, "addon": addon}), &[]);
    cluster.wait_condition("Ready", "True", secs(180));
    let (states, started) =
        (cluster.record("/apis/podnet.dev/v1alpha1/networkconfigs", |it| it["status"].to_string()), Instant::now());
    let mut disturbances = 0;
    while started.elapsed() < SOAK {
        let node = disturbances % 3 + 1;
        let agent = cluster.pods("kube-system", AGENTS).into_iter().find(|it| it.node == format!("node{node}"));
        let agent = agent.expect("a ready node has an agent").name;
        match disturbances % 5 {
            0 => cluster.signal_pod("kube-system", &agent, Signal::Kill),
            1 => drop(cluster.kubectl(&["delete", "pod", "-n", "kube-system", &agent])),
            2 => {
                cluster.join(4 + disturbances / 5);
                cluster.make_awkward(4 + disturbances / 5);
            }
            3 => drop(cluster.on_node(
                node,
                "for _ in $(seq $((2 * $(nproc)))); do timeout 40 sh -c 'while :; do :; done' & done; wait",
            )),
            _ => {
                cluster.halt(4 + disturbances / 5);
                cluster.kubectl(&["delete", "node", &format!("node{}", 4 + disturbances / 5)]);
            }
        }
        disturbances += 1;
        std::thread::sleep(secs(25));
        cluster.wait_condition("Ready", "True", secs(300));
    }
    let states = states.lines();
    let alarms = states.iter().filter(|it| it.contains("PeerUnreachable"));
    let alarms = alarms.inspect(|it| eprintln!("    {it}")).count();
    let work =
        format!("False alarms in 30 minutes, with {disturbances} disturbances and {} changes of status", states.len());
    report.add(&work, "", &[alarms as f64], &[], Target::AtMost(0.0));
}
