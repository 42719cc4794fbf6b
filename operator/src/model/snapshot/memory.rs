//! What the operator knows beyond the API server's objects. Losing it to a restart only repeats some work.

use std::collections::BTreeMap;

use ahash::HashMap;

use crate::model::{Pod, Report, Right, Scan, ScanFailure, State, Time, Uid, elapsed};

/// The operator's own recent experience.
#[derive(Clone, Debug, Default)]
pub struct Memory {
    /// The last whole state, to put back if both of its ConfigMaps are deleted or edited.
    pub state: Option<State>,
    /// Evictions and deletions asked for, until the pod is gone or has plainly stayed. A pass finds each quickest by its UID.
    pub disruptions: HashMap<Uid, Disruption>,
    /// The pods that were taken out of their Services ahead of an eviction, by key.
    pub withdrawals: HashMap<String, Disruption>,
    /// The events of successors that still have no sandbox, by the pod's key.
    pub failed_mounts: BTreeMap<String, FailedMounts>,
    /// Whether the operator has each right, and when that was asked.
    pub rights: BTreeMap<Right, (bool, Time)>,
    /// When each node that holds a subnet was first seen to be gone.
    pub departures: BTreeMap<String, Time>,
    /// What the last apply of each object produced, by object name.
    pub applied: BTreeMap<String, Applied>,
    /// Why the API server last refused the addon or a probe pod, by name, or the restart of a Deployment, by key.
    pub refusals: BTreeMap<String, String>,
    /// The Node that the API server last agreed, in a dry run, to delete and create.
    pub rehearsed: Option<String>,
    /// That Node's deletion has been asked for, and no answer has shown it back since. The watch may still show it as it was.
    pub node_in_doubt: bool,
    /// Until when others may still be reconnecting after an outage of the API server.
    pub unsettled_until: Option<Time>,
    /// When the store last seemed to have gone back, as after a restore of etcd.
    pub restored_at: Option<Time>,
    /// Some pods of kube-proxy may run with a range that misses the pods, whatever its file now says.
    pub proxy_is_wrong: bool,
    /// The latest connectivity checks.
    pub checks: Option<Report>,
    /// The latest scan.
    pub scan: Option<Scan>,
    /// Those that have failed since.
    pub scan_failure: Option<ScanFailure>,
}

/// An object as podnet's apply left it. Any other generation is drift.
#[derive(Clone, Debug, PartialEq)]
pub struct Applied {
    pub uid: String,
    pub generation: i64,
    /// A hash of what was applied.
    pub digest: String,
}

/// The messages of one pod's `FailedMount` events.
#[derive(Clone, Debug, PartialEq)]
pub struct FailedMounts {
    pub uid: String,
    pub messages: Vec<String>,
    pub read_at: Time,
}

/// One attempt to take a pod away.
#[derive(Clone, Debug, PartialEq)]
pub struct Disruption {
    pub key: String,
    pub uid: String,
    pub answer: Answer,
    pub at: Time,
    pub attempts: u32,
}

/// What the API server said to it.
#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Accepted,
    Refused(String),
    /// No reply came, so the pod may be on its way out.
    Unknown,
}

impl Disruption {
    /// Whether it is time to ask again. The wait doubles, up to half a minute.
    pub fn is_retry_due(&self, now: Time) -> bool {
        elapsed(self.at, now, 1 << self.attempts.saturating_sub(1).min(5))
    }
}

fn attempt(earlier: Option<&Disruption>, key: &str, uid: &str, answer: Answer, at: Time) -> Disruption {
    let earlier = earlier.filter(|earlier| earlier.uid == uid).map_or(0, |earlier| earlier.attempts);
    Disruption { key: key.into(), uid: uid.into(), answer, at, attempts: earlier + 1 }
}

impl Memory {
    /// Whether the operator has a right, if that has been asked.
    pub fn may(&self, right: Right) -> Option<bool> {
        self.rights.get(&right).map(|(is_allowed, _)| *is_allowed)
    }

    /// Notes the answer to an eviction or deletion.
    pub fn disrupted(&mut self, key: &str, uid: &str, answer: Answer, now: Time) {
        self.disruptions.insert(uid.into(), attempt(self.disruptions.get(&uid.into()), key, uid, answer, now));
    }

    /// Notes the answer to a withdrawal.
    pub fn withdrew(&mut self, key: &str, uid: &str, answer: Answer, now: Time) {
        self.withdrawals.insert(key.into(), attempt(self.withdrawals.get(key), key, uid, answer, now));
    }

    /// Whether the pod may be out of its Services at podnet's request, whatever the watch shows.
    pub fn is_withdrawn(&self, key: &str) -> bool {
        self.withdrawals.get(key).is_some_and(|it| !matches!(it.answer, Answer::Refused(_)))
    }

    /// The last attempt on this very pod.
    pub fn disruption(&self, pod: &Pod) -> Option<&Disruption> {
        self.disruptions.get(&pod.uid)
    }

    /// Whether the pod is on its way out, even if the watch has not said so yet.
    pub fn is_leaving(&self, pod: &Pod) -> bool {
        pod.deletion.is_some() || self.disruption(pod).is_some_and(|d| d.answer == Answer::Accepted)
    }

    /// Whether the pod may be on its way out, though the watch does not show it.
    pub fn is_unseen(&self, pod: &Pod) -> bool {
        pod.deletion.is_none() && self.disruption(pod).is_some_and(|d| !matches!(d.answer, Answer::Refused(_)))
    }

    /// Whether the pod is ready and sure to stay.
    pub fn is_dependable(&self, key: &str, pod: &Pod) -> bool {
        let in_doubt = self.disruption(pod).is_some_and(|d| d.answer == Answer::Unknown);
        pod.ready && !in_doubt && !self.is_leaving(pod) && !self.is_withdrawn(key)
    }
}
