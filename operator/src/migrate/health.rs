//! How the pods of each workload stand: available, on their way, or plainly failing.

use super::mounts;
use crate::model::{Cluster, KeyedPod, Pod, Replicas, Time, Touched, Workloads, elapsed};

/// How long a pod may go without a node, or without being created, once nothing of podnet's doing is in its way.
pub const PLACING_SECONDS: i64 = 20;
/// How long an unready pod is taken to be starting. After that it is just unwell.
pub const STARTING_SECONDS: i64 = 120;
/// How long past its grace period a pod may linger before the migration goes on without it.
const LINGER_SECONDS: i64 = 30;
/// How long a pod that has crashed must stay ready. Without a readiness probe, it is ready between any two crashes.
const STEADY_SECONDS: i64 = 30;
/// How long a workload's first successor must run, if it has no readiness probe to show that it works.
const TRIAL_SECONDS: i64 = 10;
/// The same for a DaemonSet. A later crash finds it with a pod on most nodes still.
const DAEMON_TRIAL_SECONDS: i64 = 2;

/// One workload's pods.
#[derive(Clone, Default)]
pub struct WorkloadHealth<'a> {
    /// Ready for long enough, and sure to stay.
    pub available: u32,
    /// One of those is a successor.
    pub has_come_back: bool,
    /// All that are not on their way out.
    pub staying: u32,
    pub stopping: u32,
    /// The key of a pod that is long past its grace period.
    pub lingering: Option<&'a str>,
    /// Not available yet, and too young to be called unwell.
    pub starting: u32,
    /// Successors that are not available yet, and pods that may get the node that a stopping one frees.
    pub coming: u32,
    /// Unready pods that a rollback is going to restart.
    pub to_rescue: u32,
    /// When the newest pod was created.
    pub newest: Time,
    /// How many pods plainly fail.
    pub broken: u32,
    /// The newest of those.
    pub failing: Option<KeyedPod<'a>>,
    /// The newest that is not available, whatever the cause.
    pub awaited: Option<KeyedPod<'a>>,
}

/// Whether a pod is long past its grace period.
pub fn lingers(pod: &Pod, now: Time) -> bool {
    pod.deletion.is_some_and(|end| elapsed(end, now, LINGER_SECONDS))
}

fn is_available(pod: &Pod, min_ready_seconds: u32, is_on_trial: bool, now: Time) -> bool {
    let steady = if pod.restarts > 0 {
        STEADY_SECONDS
    } else if !is_on_trial || !pod.template.lacks_probe {
        0
    } else if pod.template.is_daemon() {
        DAEMON_TRIAL_SECONDS
    } else {
        TRIAL_SECONDS
    };
    let seconds = steady.max(min_ready_seconds.into());
    // The time of a condition is rounded down.
    pod.ready && (seconds == 0 || elapsed(pod.since, now, seconds + 1))
}

/// Whether a pod that is not available is past hoping for. Many programs exit once as they start, and then work.
fn fails(pod: &Pod, touched: Option<&Touched>, now: Time) -> bool {
    if pod.node.is_empty() {
        // The scheduler says why it finds no node, unless it is not running.
        let may_get_room = touched.is_some_and(|it| !elapsed(it.since, now, PLACING_SECONDS)) && pod.waiting.is_some();
        return elapsed(pod.created, now, PLACING_SECONDS) && !may_get_room;
    }
    pod.restarts > 1 || pod.waiting.as_deref().is_some_and(|it| !it.has_exited())
}

/// Why a pod [fails].
pub fn cause(cluster: &Cluster, (key, pod): KeyedPod) -> String {
    if let Some(message) = mounts::missing(cluster, key) {
        return format!("cannot start on node {} (FailedMount: {message})", pod.node);
    }
    let said = pod.waiting.as_deref().map(|it| format!("{}: {}", it.reason, it.message));
    match said {
        Some(said) if pod.node.is_empty() => format!("has no node ({said})"),
        None if pod.node.is_empty() => "has no node, and the scheduler has not looked at it".into(),
        _ if pod.restarts > 1 => format!("keeps crashing on node {} (CrashLoopBackOff)", pod.node),
        said => format!("cannot start on node {} ({})", pod.node, said.unwrap_or_default()),
    }
}

fn keep_newer<'a>(kept: &mut Option<KeyedPod<'a>>, pod: KeyedPod<'a>) {
    if kept.is_none_or(|(_, other)| other.created <= pod.1.created) {
        *kept = Some(pod);
    }
}

impl<'a> WorkloadHealth<'a> {
    /// That of each workload, by its index. `touched` has the same order.
    pub fn of_all(
        cluster: &Cluster<'a>,
        workloads: &Workloads,
        touched: &[Option<&Touched>],
        needs_rescue: impl Fn(KeyedPod) -> bool,
    ) -> Vec<Self> {
        let (snapshot, now) = (cluster.snapshot, cluster.now);
        let min_ready = |workload: &Replicas| workload.controller(snapshot).map_or(0, |it| it.min_ready_seconds);
        let min_ready = Vec::from_iter(workloads.all.iter().map(min_ready));
        let mut all = vec![Self::default(); workloads.all.len()];
        for (key, pod) in snapshot.pods.iter().filter(|(_, pod)| !pod.finished) {
            let Some((index, _)) = workloads.of(pod) else { continue };
            let (health, touched) = (&mut all[index], touched[index]);
            health.newest = health.newest.max(pod.created.time());
            if lingers(pod, now) {
                health.lingering = Some(key);
                continue;
            }
            if pod.deletion.is_some() || snapshot.memory.is_unseen(pod) || snapshot.memory.is_withdrawn(key) {
                health.stopping += 1;
                continue;
            }
            health.staying += 1;
            let is_successor = touched.is_some_and(|it| pod.created.time() > it.newest);
            let is_on_trial = is_successor && touched.is_some_and(|it| !it.proven);
            if is_available(pod, min_ready[index], is_on_trial, now) {
                health.available += 1;
                health.has_come_back |= is_successor;
            } else if needs_rescue((key, pod)) {
                health.to_rescue += 1;
                // A successor may have landed on a node that has yet to go back, and be well there in a moment.
                let is_young = !elapsed(pod.created, now, STARTING_SECONDS);
                health.starting += u32::from(is_successor && is_young && !fails(pod, touched, now));
            } else if fails(pod, touched, now) || mounts::missing(cluster, key).is_some() {
                health.broken += 1;
                keep_newer(&mut health.failing, (key, pod));
            } else {
                health.starting += u32::from(pod.ready || !elapsed(pod.created, now, STARTING_SECONDS));
                health.coming += u32::from(is_successor || pod.node.is_empty());
                keep_newer(&mut health.awaited, (key, pod));
            }
        }
        all
    }
}
