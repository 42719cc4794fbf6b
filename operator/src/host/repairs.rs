//! Tells a repair from an ordinary change, and logs and counts each.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::time::{Duration, Instant};

use crate::model::{Repair, some_of};

/// The least time between two reports. Something that fights the agent must not make it write all the time.
const REPORT_INTERVAL: Duration = Duration::from_secs(10);

/// The repairs of this run of the agent.
#[derive(Default)]
pub struct Repairs {
    hasher: RandomState,
    /// A hash of what each part of the host was last made to be.
    settled: BTreeMap<(Repair, &'static str), u64>,
    counts: BTreeMap<String, u32>,
    reported: Option<Instant>,
}

impl Repairs {
    /// Records the `changes` that made a part of the host as `wanted`. They are a repair if it had been that before.
    pub fn settle(
        &mut self,
        what: Repair,
        part: &'static str,
        wanted: impl Hash,
        changes: impl IntoIterator<Item = String>,
    ) {
        let hash = self.hasher.hash_one(wanted);
        if self.settled.insert((what, part), hash) == Some(hash) {
            self.count(what, changes);
        }
    }

    /// Forgets what a part was made to be, since the agent itself is about to undo that.
    pub fn unsettle(&mut self, what: Repair, part: &'static str) {
        self.settled.remove(&(what, part));
    }

    /// Records a repair, unless there are no `changes`.
    pub fn count(&mut self, what: Repair, changes: impl IntoIterator<Item = String>) {
        let (what, changes) = (what.to_string(), some_of(changes));
        if !changes.is_empty() {
            tracing::warn!(what, "repaired what something else removed or changed: {changes}");
            let count = self.counts.entry(what).or_default();
            *count = count.saturating_add(1);
        }
    }

    /// Brings the counts in a status up to date, unless that was done a moment ago.
    pub fn report(&mut self, counts: &mut BTreeMap<String, u32>) {
        if *counts != self.counts && self.reported.is_none_or(|at| at.elapsed() >= REPORT_INTERVAL) {
            (*counts, self.reported) = (self.counts.clone(), Some(Instant::now()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_change_back_to_what_was_in_force_is_a_repair() {
        let (mut repairs, mut counts) = (Repairs::default(), BTreeMap::new());
        for (wanted, changes) in [("a", 1), ("a", 0), ("b", 1), ("b", 2), ("b", 0)] {
            repairs.settle(Repair::Routes, "", wanted, vec!["a route".into(); changes]);
        }
        repairs.unsettle(Repair::Routes, "");
        repairs.settle(Repair::Routes, "", "b", vec!["a route".into()]);
        repairs.report(&mut counts);
        assert_eq!(counts, [("routes".into(), 1)].into());
    }
}
