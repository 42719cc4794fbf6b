//! What restarts in which wave, and about how long that takes. No I/O.

use std::collections::{BTreeMap, HashSet};

use podnet_crds::{MigrationSpec, NetworkConfigSpec};
use serde::Serialize;

use crate::model::{Cluster, KeyedPod, MigrationKind, ObjectRef, Pod};
use crate::plan::{Proposal, Restarter, Waves};

/// What is assumed for a pod to stop, and to start where no running pod shows how long that takes.
const STOP_SECONDS: i64 = 10;
const START_SECONDS: i64 = 20;
/// What is assumed for the phases around Moving, and for a drained node to change sides.
const FIXED_SECONDS: i64 = 60;
/// A pod that became ready later than this after its creation has been unready in between.
const SLOWEST_START: i64 = 600;

/// The pods of one workload that restart.
#[derive(Serialize)]
pub struct Restart {
    pub wave: Option<String>,
    pub object: String,
    pub pods: u32,
    /// Evict, Rollout, Manual or Finish.
    pub by: &'static str,
    /// In how many rounds they go, at the pace that their own rules allow.
    #[serde(skip)]
    rounds: u32,
}

/// How long the migration may take.
#[derive(Serialize)]
pub struct Estimate {
    pub seconds: i64,
    pub basis: String,
}

fn rounds(restarter: &Restarter, pod: &Pod, pods: u32) -> u32 {
    let budgets = restarter.workloads.budgets(pod).iter().map(|(_, budget)| budget.most());
    // The usual maxSurge and maxUnavailable together replace half of the pods at a time.
    if restarter.rollout(pod).is_some_and(|it| it.is_ok()) {
        return pods.div_ceil(budgets.fold(pods.div_ceil(2), u32::min).max(1));
    }
    let allowance = restarter.workloads.of(pod).map_or(1, |(_, it)| it.allowance(restarter.cluster.snapshot));
    // The first pod goes alone.
    1 + pods.saturating_sub(1).div_ceil(budgets.fold(allowance, u32::min).max(1))
}

/// How a pod moves, if podnet does not restart it.
fn left_to(restarter: &Restarter, spec: &MigrationSpec, proposal: &Proposal, pod: KeyedPod) -> Option<&'static str> {
    let template = &pod.1.template;
    if template.hold.is_some() || template.mirror || proposal.change.strategy == MigrationKind::Replacement {
        Some("Manual")
    } else if template.runs_to_completion && !restarter.cuts_short(pod, spec.accepted_risks()) {
        Some("Finish")
    } else {
        None
    }
}

/// The restarts in the order of their waves, and the estimate.
pub fn schedule(cluster: &Cluster, spec: &NetworkConfigSpec, proposal: &Proposal) -> (Vec<Restart>, Estimate) {
    let (restarter, waves) =
        (Restarter::planning(cluster, spec, proposal), Waves::planned(cluster.snapshot, &spec.migration, proposal));
    let mut groups: BTreeMap<(usize, ObjectRef, Option<&'static str>), (&Pod, u32)> = BTreeMap::new();
    let mut nodes: BTreeMap<usize, HashSet<&str>> = BTreeMap::new();
    for &(key, pod) in &proposal.pods {
        let by = left_to(&restarter, &spec.migration, proposal, (key, pod));
        groups.entry((waves.of(pod), restarter.workloads.object(key, pod), by)).or_insert((pod, 0)).1 += 1;
        nodes.entry(waves.of(pod)).or_default().insert(&pod.node);
    }
    let mut restarts = Vec::new();
    for ((wave, object, by), (pod, pods)) in groups {
        let wave = if waves.given.is_empty() { None } else { Some(waves.name(wave).into()) };
        let is_rolled = restarter.rollout(pod).is_some_and(|rollout| rollout.is_ok());
        let by = by.unwrap_or(if is_rolled { "Rollout" } else { "Evict" });
        restarts.push(Restart { wave, object: object.to_string(), pods, by, rounds: rounds(&restarter, pod, pods) });
    }

    let starts = proposal
        .pods
        .iter()
        .filter(|(_, pod)| pod.ready)
        .map(|(_, pod)| (pod.since.time() - pod.created.time()).num_seconds());
    let mut starts = Vec::from_iter(starts.filter(|seconds| (0..=SLOWEST_START).contains(seconds)));
    starts.sort_unstable();
    let (start, source) =
        starts.get(starts.len() / 2).map_or((START_SECONDS, "assumed"), |it| (*it, "the median of these pods"));
    let pod = format!("{STOP_SECONDS} s for a pod to stop (assumed) and {start} s to become ready ({source})");
    let (all, restart) = (cluster.snapshot.nodes.values().count(), STOP_SECONDS + start);
    let (seconds, work) = if proposal.change.strategy.has_sides() {
        let work = format!("{all} nodes in turn, each with {FIXED_SECONDS} s to change sides (assumed), {pod}");
        (all as i64 * (restart + FIXED_SECONDS), work)
    } else {
        let limit = spec.migration.max_concurrent_nodes.of(all);
        let of_wave = |(wave, nodes): (&usize, &HashSet<&str>)| {
            let own = restarts.iter().filter(|it| it.wave.as_deref().is_none_or(|name| name == waves.name(*wave)));
            own.map(|it| it.rounds as usize).fold(nodes.len().div_ceil(limit), usize::max)
        };
        let rounds = nodes.iter().map(of_wave).sum::<usize>() as i64;
        (rounds * restart, format!("{rounds} rounds of restarts on up to {limit} nodes at a time, each with {pod}"))
    };
    let basis = format!(
        "{work}, and {FIXED_SECONDS} s for the other phases (assumed). It leaves out pauses, the time between windows, \
         running Jobs, and whatever a person has to do"
    );
    (restarts, Estimate { seconds: seconds + FIXED_SECONDS, basis })
}
