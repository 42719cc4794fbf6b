//! The record of a migration, which `podnet report` prints. It is part of the stored state, and every list has a limit.

use std::collections::BTreeMap;

use podnet_crds::{Direction, Phase};
use serde::{Deserialize, Serialize};

use crate::model::{Finding, Time, clip};

/// The most Risks, waits and failed checks that are listed, each.
const LIST_LIMIT: usize = 50;
/// The most workloads that are listed for one direction.
pub const WORKLOAD_LIMIT: usize = 200;
const TEXT_LIMIT: usize = 300;

/// What has happened in a migration.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct History {
    /// It was kept from the approval on, which neither a rebuilt state nor an earlier release does.
    pub is_whole: bool,
    /// Every entry that `acceptedRisks` has had.
    pub accepted: Vec<String>,
    /// The Risks that were found at the approval.
    pub risks: Bounded<podnet_crds::FindingStatus>,
    pub phases: Vec<Entered>,
    /// The pauses and halts that have ended.
    pub waits: Bounded<Stoppage>,
    /// The seconds of all of those, by reason.
    pub waited: BTreeMap<String, i64>,
    /// The one that has not.
    pub waiting: Option<Stoppage>,
    /// The checks, by phase.
    pub checks: BTreeMap<Phase, CheckCount>,
    pub failures: Bounded<FailedCheck>,
    /// The step and the result that were counted last. A round that only repeats them is not counted.
    pub last_check: Option<(String, bool)>,
    pub forward: Restarts,
    pub rollback: Restarts,
    /// The most pods that each wave has had to move.
    pub waves: BTreeMap<String, u32>,
}

/// The first entries of a list, and how many more there were.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bounded<T> {
    pub listed: Vec<T>,
    pub omitted: u32,
}

/// The start of a phase.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entered {
    pub phase: Phase,
    pub direction: Direction,
    pub at: Time,
}

/// A time in which the migration waited on purpose, or was stalled.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stoppage {
    pub reason: String,
    pub stalled: bool,
    pub message: String,
    pub since: Time,
    pub until: Option<Time>,
}

/// How often the checks of a phase passed and failed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CheckCount {
    pub passed: u32,
    pub failed: u32,
    /// The most paths that one round tried.
    pub paths: u32,
}

/// The first thing that a round of checks found wrong.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailedCheck {
    pub at: Time,
    pub message: String,
}

/// The pods that had to leave a range.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Restarts {
    pub all: Departures,
    pub workloads: BTreeMap<String, Departures>,
}

/// How many pods have left, and how many have not.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Departures {
    pub restarted: u32,
    pub remaining: u32,
    /// podnet began a rolling update for them.
    #[serde(default, rename = "byRollout", skip_serializing_if = "std::ops::Not::not")]
    pub by_rollout: bool,
    /// Set for pods that run to completion.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ending: Option<Ending>,
}

/// What became of the pods of a workload that runs to completion.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    /// podnet waited for their own end.
    Finished,
    /// It evicted one, under an accepted Risk.
    CutShort,
}

impl Departures {
    /// Takes in how many pods remain now.
    pub fn see(&mut self, remaining: u32) {
        self.restarted = self.restarted.saturating_add(self.remaining.saturating_sub(remaining));
        self.remaining = remaining;
    }
}

impl<T> Default for Bounded<T> {
    fn default() -> Self {
        Self { listed: Vec::new(), omitted: 0 }
    }
}

impl<T> Bounded<T> {
    fn push(&mut self, entry: T) {
        if self.listed.len() < LIST_LIMIT {
            self.listed.push(entry)
        } else {
            self.omitted = self.omitted.saturating_add(1)
        }
    }
}

impl History {
    /// The record at an approval, with the Risks that it accepts.
    pub fn begin(risks: Vec<Finding>, now: Time) -> Self {
        let phases = vec![Entered { phase: Phase::Preparing, direction: Direction::Forward, at: now }];
        let mut history = Self { is_whole: true, phases, ..Self::default() };
        for risk in risks {
            history.risks.push(Finding { message: clip(&risk.message, TEXT_LIMIT), ..risk }.into());
        }
        history
    }

    /// Whether nothing has been recorded.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Ends the present wait, if there is one.
    pub fn resume(&mut self, now: Time) {
        let Some(wait) = self.waiting.take() else { return };
        *self.waited.entry(wait.reason.clone()).or_default() += (now - wait.since).num_seconds().max(0);
        self.waits.push(Stoppage { until: Some(now), ..wait });
    }

    /// Begins a wait, unless one with this reason has begun.
    pub fn stop(&mut self, reason: String, stalled: bool, message: &str, now: Time) {
        if self.waiting.as_ref().is_none_or(|wait| wait.reason != reason) {
            self.resume(now);
            self.waiting =
                Some(Stoppage { reason, stalled, message: clip(message, TEXT_LIMIT), since: now, until: None });
        }
    }

    /// Counts a round of checks, with the first of its failures.
    pub fn checked(&mut self, phase: Phase, step: &str, paths: u32, failure: Option<&str>, at: Time) {
        let result = Some((step.to_owned(), failure.is_none()));
        if std::mem::replace(&mut self.last_check, result.clone()) == result {
            return;
        }
        let count = self.checks.entry(phase).or_default();
        count.paths = count.paths.max(paths);
        *(if failure.is_some() { &mut count.failed } else { &mut count.passed }) += 1;
        failure
            .into_iter()
            .for_each(|message| self.failures.push(FailedCheck { at, message: clip(message, TEXT_LIMIT) }));
    }
}
