//! The writes that a part of the peer table descends from.
//!
//! After a restore of etcd with `--bump-revision`, resource versions only rise. An agent then knows the restore by a part
//! that does not descend from the one which it saw last.

use crate::model::common::sealed;
use crate::model::{Data, Time};

const KEY: &str = "writes";
/// How many writes are remembered. An agent that has missed more cannot tell.
const LENGTH: usize = 32;

/// The times of the latest writes in milliseconds, oldest first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lineage(Vec<i64>);

impl Lineage {
    /// That of a part which a restore of etcd has left missing: it has lost every write that an agent can have seen.
    pub fn undone() -> Self {
        Self(vec![0])
    }

    /// That of the next write.
    pub fn followed_by(&self, now: Time) -> Self {
        let after_last = self.last().map_or(0, |last| last.saturating_add(1));
        let mut writes = self.0[self.0.len().saturating_sub(LENGTH - 1)..].to_vec();
        writes.push(now.timestamp_millis().max(after_last));
        Self(writes)
    }

    /// The latest write.
    pub fn last(&self) -> Option<i64> {
        self.0.last().copied()
    }

    /// Whether a write of this part has been undone: it is not here, though an earlier one is.
    pub fn has_lost(&self, write: i64) -> bool {
        self.0.first().is_some_and(|first| *first < write) && !self.0.contains(&write)
    }

    /// Adds it to a part's data.
    pub fn attach_to(&self, mut data: Data) -> Data {
        sealed::attach(&mut data, KEY, &serde_json::json!(self.0).to_string());
        data
    }

    /// Reads it from there. Formats 1 and 2 have none.
    pub fn read(data: &Data) -> Self {
        Self(sealed::attached(data, KEY).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default())
    }
}
