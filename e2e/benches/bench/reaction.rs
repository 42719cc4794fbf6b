//! How soon the operator of the large cluster reacts, at rest and while migrating, and the memory that it takes.

use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use podnet_crds::{CONFIG_NAME, NetworkConfig, NodeNetwork};
use podnet_e2e::{AuditTail, AuditWrite, secs, wait_until};
use serde_json::json;
use tokio::task::JoinSet;

use crate::api::{self, RUNTIME};
use crate::fleet::{Fleet, node_name};
use crate::process;
use crate::report::{Report, Target};
use crate::scale::{MANY_PODS, Scale};

const SAMPLES: usize = 100;
const PATIENCE: Duration = secs(300);

/// A watch's events, each with the time of its arrival.
struct Events(Receiver<(Instant, String)>, #[allow(dead_code, reason = "dropping it ends the watch")] JoinSet<()>);

impl Events {
    fn of(client: &Client, path: &str) -> Self {
        let (sender, receiver) = channel();
        Self(receiver, api::watch(client, path, move |event| drop(sender.send((Instant::now(), event.into())))))
    }

    /// The milliseconds from `start` to the first event after it that `is_awaited`.
    fn until(&self, start: Instant, is_awaited: impl Fn(&str) -> bool) -> f64 {
        let mut events = std::iter::from_fn(|| self.0.recv_timeout(PATIENCE.saturating_sub(start.elapsed())).ok());
        let (at, _) = events.find(|(at, event)| *at > start && is_awaited(event)).expect("the reaction comes");
        (at - start).as_secs_f64() * 1000.0
    }
}

/// The times of each kind of reaction.
#[derive(Default)]
struct Samples {
    subnet: Vec<f64>,
    pod_cidr: Vec<f64>,
    fault: Vec<f64>,
    pause: Vec<f64>,
}

struct Sampler {
    client: Client,
    nodes: Events,
    networks: Events,
    configs: Events,
    audit: AuditTail,
}

fn is_eviction(write: &AuditWrite) -> bool {
    write.resource == "pods/eviction"
}

impl Sampler {
    fn take(&mut self, fleet: &mut Fleet, is_migrating: bool) -> Samples {
        let mut samples = Samples::default();
        for sample in 0..SAMPLES {
            if is_migrating {
                self.await_evictions();
            }
            // So that an event meets the operator at any point of its pass.
            let pause = || std::thread::sleep(Duration::from_millis((sample as u64 * 37) % 400));
            pause();
            let (name, start) = (node_name(fleet.nodes), Instant::now());
            fleet.grow(fleet.nodes + 1);
            let has_subnet = |event: &str| event.contains(&name) && event.contains("/24");
            samples.subnet.push(self.networks.until(start, has_subnet));
            samples.pod_cidr.push(self.nodes.until(start, |event| has_subnet(event) && event.contains("\"podCIDR\":")));
            pause();
            samples.fault.push(self.fault(sample));
            if is_migrating {
                self.await_evictions();
                pause();
                samples.pause.push(self.pause());
            }
        }
        samples
    }

    fn await_evictions(&mut self) {
        self.audit.read();
        wait_until("an eviction", secs(900), || self.audit.read().iter().any(is_eviction));
    }

    fn fault(&self, sample: usize) -> f64 {
        let report = |ready: bool, reason: &str, message: &str| {
            let patch = Patch::Merge(json!({"status": {"ready": ready, "reason": reason, "message": message}}));
            let networks = Api::<NodeNetwork>::all(self.client.clone());
            RUNTIME
                .block_on(networks.patch_status(&node_name(0), &PatchParams::default(), &patch))
                .expect("it is there");
        };
        let (message, start) = (format!("fault number {sample}."), Instant::now());
        report(false, "HostSetupFailed", &message);
        let time = self.configs.until(start, |event| event.contains(&message));
        report(true, "", "");
        time
    }

    /// Until the last eviction is answered. The status shows the pause only after that.
    fn pause(&mut self) -> f64 {
        let set = |paused: bool| {
            let patch = Patch::Merge(json!({"spec": {"migration": {"paused": paused}}}));
            let configs = Api::<NetworkConfig>::all(self.client.clone());
            RUNTIME.block_on(configs.patch(CONFIG_NAME, &PatchParams::default(), &patch)).expect("it is there");
        };
        let (start, asked) = (Instant::now(), Timestamp::now());
        set(true);
        self.configs.until(start, |event| event.contains("MigrationPaused"));
        let evictions = self.audit.read().into_iter().filter(is_eviction);
        let last = evictions.filter_map(|it| it.answered.parse::<Timestamp>().ok()).max().unwrap_or(asked);
        set(false);
        (last.as_millisecond() - asked.as_millisecond()).max(0) as f64
    }
}

/// The 99th percentile.
fn p99(samples: &[f64]) -> [f64; 1] {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    eprintln!("    median {:.0} ms, most {:.0} ms", sorted[sorted.len() / 2], sorted[sorted.len() - 1]);
    [sorted[(sorted.len() * 99).div_ceil(100) - 1]]
}

/// Runs the benchmark.
pub fn run(report: &mut Report) {
    let (mut scale, nodes) = (Scale::loaded(None), crate::nodes());
    let flags = ["--allocate-node-cidrs", "--cluster-cidr", "198.0.0.0/10"];
    let allocator = process::controller_manager(&scale.cluster, "node-ipam-controller", &flags);
    let last = format!("node/{}", node_name(nodes - 1));
    wait_until("the last podCIDR", secs(600), || {
        scale.cluster.kubectl_json(&["get", &last])["spec"]["podCIDR"].is_string()
    });
    scale.wait_quiet();
    let mut sampler = Sampler {
        nodes: Events::of(&scale.client, "/api/v1/nodes?"),
        networks: Events::of(&scale.client, api::NODE_NETWORKS),
        configs: Events::of(&scale.client, "/apis/podnet.dev/v1alpha1/networkconfigs?"),
        audit: scale.cluster.audit_tail(scale.cluster.audit_mark()),
        client: scale.client.clone(),
    };
    let mut add = |when: &str, samples: Samples| {
        let baseline = p99(&samples.pod_cidr);
        let rows = [
            ("a new Node to its subnet", samples.subnet),
            ("a node's fault to status", samples.fault),
            ("`paused` to the last eviction", samples.pause),
        ];
        for (what, own) in rows.into_iter().filter(|(_, own)| !own.is_empty()) {
            report.add(&format!("From {what} {when}, p99"), " ms", &p99(&own), &baseline, Target::AtMost(1000.0));
        }
    };
    add("at rest", sampler.take(&mut scale.fleet, false));
    scale.wait_ready();
    let cost = scale.migrate_with(nodes * MANY_PODS, move |fleet| add("while migrating", sampler.take(fleet, true)));
    drop(allocator);
    let work = format!("Operator's peak memory migrating {nodes} nodes and {} pods", nodes * MANY_PODS);
    report.add(&work, " MiB", &[process::peak(&scale.operator)], &[], Target::AtMost(80.0));
    report.add("That migration's time, with the samples' pauses", " s", &[cost.seconds], &[], Target::None);
}
