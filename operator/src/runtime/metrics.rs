//! The operator's Prometheus metrics. No label names a pod or a node, so their number does not grow with the cluster.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use podnet_crds::{Phase, RangeUse};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use smart_default::SmartDefault;
use strum::VariantArray;

use crate::decide::Readings;
use crate::model::{Attempt, Repair, Report, Snapshot, Symptom};

type MetricLabels = Vec<(&'static str, String)>;

/// What each agent has reported of its repairs, by node.
type RepairCounts = BTreeMap<String, BTreeMap<String, u32>>;

const PHASES: [Phase; 8] = {
    use Phase::*;
    [Preflight, AwaitingApproval, Preparing, Canary, Moving, Verifying, Retiring, Completed]
};

/// What one process has counted, and what it last read of the network while leading.
#[derive(SmartDefault)]
pub struct Metrics {
    leader: Gauge,
    errors: Family<MetricLabels, Counter>,
    probes: Family<MetricLabels, Counter>,
    repairs: Family<MetricLabels, Counter>,
    /// `None` until the first list of a term, whose counts are not news.
    counted: Mutex<Option<RepairCounts>>,
    #[default(Histogram::new(exponential_buckets(0.001, 4.0, 7)))]
    decisions: Histogram,
    last_decision: Gauge,
    readings: Mutex<Option<Readings>>,
}

impl Metrics {
    /// Begins or ends a term. Only the leader reports on the network.
    pub fn set_leader(&self, leads: bool) {
        self.leader.set(leads.into());
        self.read(None);
        self.completed();
        *self.counted.lock() = None;
    }

    /// Records a pass that saw every kind, and left the state and the status as it decided.
    pub fn completed(&self) {
        self.last_decision.set(chrono::Utc::now().timestamp());
    }

    /// Counts the repairs that agents have reported since the last call.
    pub fn count_repairs(&self, snapshot: &Snapshot) {
        if !snapshot.node_networks.is_listed() {
            return;
        }
        let reports = snapshot.node_networks.iter().filter_map(|(node, it)| Some((node, &it.report.as_ref()?.repairs)));
        let now: RepairCounts =
            reports.filter(|(_, it)| !it.is_empty()).map(|(node, it)| (node.into(), it.clone())).collect();
        let mut counted = self.counted.lock();
        let before = counted.as_ref().unwrap_or(&now);
        for what in Repair::VARIANTS.iter().map(Repair::to_string) {
            let count =
                |counts: &RepairCounts, node: &str| counts.get(node).and_then(|it| it.get(&what)).copied().unwrap_or(0);
            // An agent that restarts counts from nothing.
            let new =
                now.keys().map(|node| count(&now, node).checked_sub(count(before, node)).unwrap_or(count(&now, node)));
            let new = new.map(u64::from).sum();
            self.repairs.get_or_create(&vec![("what", what)]).inc_by(new);
        }
        *counted = Some(now);
    }

    /// Replaces the readings of the network.
    pub fn read(&self, readings: Option<Readings>) {
        *self.readings.lock() = readings;
    }

    /// Records how long a decision took.
    pub fn decided(&self, took: Duration) {
        self.decisions.observe(took.as_secs_f64());
    }

    /// Counts a failed request, by the HTTP status of its answer.
    pub fn failed(&self, code: Option<u16>) {
        let cause = match code {
            None => "unreachable",
            Some(404 | 409) => "conflict",
            Some(429) => "throttled",
            Some(500..) => "server",
            Some(_) => "refused",
        };
        self.errors.get_or_create(&vec![("cause", cause.into())]).inc();
    }

    /// Counts the attempts of a round of checks.
    pub fn probed(&self, report: &Report) {
        for (index, check) in report.round.checks.iter().enumerate() {
            let kind = match check.attempt {
                Attempt::Ping(_) => "ping",
                Attempt::Reach(_) => "agent",
                Attempt::Echo(_) | Attempt::Transfer(_) | Attempt::Source(_) => "echo",
                Attempt::Connect(_) => "service",
                Attempt::Resolve(_) | Attempt::Lookup(_) => "dns",
                Attempt::Get(_) | Attempt::Call(_) => "target",
            };
            for (side, probe) in ["control", "canary"].into_iter().enumerate() {
                let result = match report.answers.as_ref().ok().and_then(|answers| answers[side].get(index)) {
                    Some(None) => "passed",
                    Some(Some(_)) => "failed",
                    None => "not_run",
                };
                let labels = vec![("probe", probe.into()), ("check", kind.into()), ("result", result.into())];
                self.probes.get_or_create(&labels).inc();
            }
        }
    }

    /// Everything, in the OpenMetrics text format.
    pub fn encode(&self) -> String {
        let mut registry = Registry::with_prefix("podnet");
        registry.register("leader", "Whether this operator holds the Lease", self.leader.clone());
        registry.register("reconcile_errors", "Requests to the API server that failed", self.errors.clone());
        registry.register("probe_attempts", "Connectivity checks of the probe pods", self.probes.clone());
        registry.register("decision_duration_seconds", "How long each pass takes to decide", self.decisions.clone());
        registry.register("host_repairs", "What agents have put back on their hosts", self.repairs.clone());
        if self.leader.get() == 1 {
            let help = "When the leader last decided with every kind in view, and recorded the result";
            registry.register("last_decision_timestamp_seconds", help, self.last_decision.clone());
        }
        if let Some(readings) = &*self.readings.lock() {
            register_network(&mut registry, readings);
        }
        let mut text = String::new();
        // Writing to a String cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
        text
    }
}

fn register_network(registry: &mut Registry, readings: &Readings) {
    let mut gauges = |name: &str, help: &str, samples: Vec<(MetricLabels, u64)>| {
        let family = Family::<MetricLabels, Gauge>::default();
        for (labels, value) in samples {
            family.get_or_create(&labels).set(value.try_into().unwrap_or(i64::MAX));
        }
        registry.register(name, help, family);
    };
    let Readings { status, faulty_nodes, unmeasured_nodes, lost } = readings;
    let conditions = status.conditions.iter().map(|it| {
        // An agent chooses the reason of its fault, and the encoder escapes nothing.
        let reason = it.reason.chars().filter(char::is_ascii_alphanumeric).collect();
        (vec![("type", it.kind.clone()), ("reason", reason)], u64::from(it.status == "True"))
    });
    gauges("condition", "Whether a condition of the NetworkConfig is True", conditions.collect());

    let nodes = status.nodes.iter().flat_map(|nodes| {
        let pending = nodes.total.saturating_sub(nodes.ready + faulty_nodes);
        [("ready", nodes.ready), ("pending", pending), ("faulty", *faulty_nodes), ("excluded", nodes.excluded)]
    });
    gauges("nodes", "Nodes by state", nodes.map(|(state, n)| (vec![("state", state.into())], n.into())).collect());

    let count = |symptom: &Symptom| lost.iter().filter(|it| *it == symptom).count() as u64;
    let by_symptom = Symptom::VARIANTS.iter().map(|it| (vec![("symptom", it.to_string())], count(it)));
    gauges("unreachable_nodes", "Nodes that the standing checks blame for lost probes", by_symptom.collect());

    let by_range = |value: fn(&RangeUse) -> u64| {
        status.ranges.iter().map(|range| (vec![("cidr", range.cidr.to_string())], value(range))).collect()
    };
    gauges("subnets_used", "Subnets of a pod range that nodes hold", by_range(|range| range.used));
    gauges("subnets_capacity", "Subnets that a pod range has room for", by_range(|range| range.capacity));
    gauges("subnets_free", "Subnets of a pod range that are left", by_range(|range| range.free));
    let help = "Whether over 85% of the subnets in all ranges of this one's family are taken";
    gauges("range_nearly_full", help, by_range(|range| range.nearly_full.into()));

    let migration = status.migration.as_ref();
    let phases = PHASES.map(|phase| {
        (vec![("phase", phase.id().to_owned())], u64::from(migration.is_some_and(|it| it.phase == phase)))
    });
    gauges("migration_phase", "Whether the planned, running or last migration is in this phase", phases.into());
    let mut gauge = |name: &str, help: &str, value: Option<u32>| {
        let gauge: Gauge = Gauge::default();
        gauge.set(value.unwrap_or(0).into());
        registry.register(name, help, gauge);
    };
    gauge("unmeasured_nodes", "Working nodes whose packets no standing check measures", Some(*unmeasured_nodes as u32));
    let rolls_back = migration.map(|it| u32::from(it.direction == podnet_crds::Direction::Rollback));
    gauge("migration_rollback", "Whether that migration has turned round", rolls_back);
    gauge("migration_pods_remaining", "Pods that still have to move", migration.map(|it| it.pods_remaining));
    let blockers = migration.map(|it| it.blockers.len() as u32 + it.blockers_omitted);
    gauge("migration_blockers", "Objects that the migration waits for", blockers);
}
