//! Counts the calls in the callers' logs.
//!
//! A line is `START_MS TARGET OWN_ADDRESS ok SOURCE_SEEN SERVER` or `START_MS TARGET OWN_ADDRESS lost ERROR`.

use std::fmt;
use std::ops::Range;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// A call that takes longer than this is lost.
pub const CALL_DEADLINE: Duration = Duration::from_secs(2);

const EXAMPLES: usize = 8;

/// A moment to count from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark(pub(crate) u128);

impl Mark {
    /// The present, which nodes and tests share because they share a kernel.
    pub fn now() -> Self {
        Self(SystemTime::now().duration_since(UNIX_EPOCH).expect("the clock is after 1970").as_millis())
    }

    /// Milliseconds since 1970, as in the callers' logs.
    pub fn millis(self) -> u128 {
        self.0
    }
}

/// The counts for one IP family.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counts {
    /// Calls made.
    pub calls: u64,
    /// Calls with no whole answer by the deadline.
    pub lost: u64,
    /// Answered calls whose server saw a source other than the caller's own address.
    pub rewritten: u64,
}

/// What happened to the calls of a period. `Display` gives the counts and the examples.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Tally {
    /// Calls made, in both families.
    pub calls: u64,
    /// Calls lost, in both families.
    pub lost: u64,
    /// Calls with a rewritten source, in both families.
    pub rewritten: u64,
    /// The IPv4 share.
    pub ipv4: Counts,
    /// The IPv6 share.
    pub ipv6: Counts,
    /// The log lines of the first few lost calls.
    pub first_lost: Vec<String>,
    /// The log lines of the first few calls with a rewritten source.
    pub first_rewritten: Vec<String>,
}

impl Tally {
    /// Every call in a log.
    pub fn whole(log: &str) -> Self {
        Self::of(log, Mark(0)..Mark::now())
    }

    pub(crate) fn of(log: &str, period: Range<Mark>) -> Self {
        let mut lines: Vec<&str> = log.lines().collect();
        lines.sort_unstable();
        let mut tally = Self::default();
        for line in lines {
            let fields: Vec<&str> = line.split(' ').collect();
            let [start, target, own, outcome, seen, ..] = fields[..] else { panic!("not a call: {line}") };
            if !period.contains(&Mark(start.parse().expect("a call begins with its time"))) {
                continue;
            }
            let family = if target.starts_with('[') { &mut tally.ipv6 } else { &mut tally.ipv4 };
            family.calls += 1;
            if outcome != "ok" {
                family.lost += 1;
                tally.first_lost.push(line.to_owned());
            } else if seen != own {
                family.rewritten += 1;
                tally.first_rewritten.push(line.to_owned());
            }
        }
        tally.first_lost.truncate(EXAMPLES);
        tally.first_rewritten.truncate(EXAMPLES);
        tally.calls = tally.ipv4.calls + tally.ipv6.calls;
        tally.lost = tally.ipv4.lost + tally.ipv6.lost;
        tally.rewritten = tally.ipv4.rewritten + tally.ipv6.rewritten;
        tally
    }

    /// Panics unless calls were made, none was lost and no source was rewritten.
    #[track_caller]
    pub fn assert_clean(&self) {
        assert!(self.calls > 0 && self.lost == 0 && self.rewritten == 0, "{self}");
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} calls, {} lost, {} with a rewritten source", self.calls, self.lost, self.rewritten)?;
        self.first_lost.iter().chain(&self.first_rewritten).try_for_each(|line| write!(f, "\n  {line}"))
    }
}

#[cfg(test)]
mod tests {
    use super::{Counts, Mark, Tally};

    #[test]
    fn counts_each_outcome_by_family_within_the_period() {
        let log = "099 10.96.0.5:8080 10.244.0.2 lost connection timed out\n\
                   100 10.96.0.5:8080 10.244.0.2 ok 10.244.0.2 server-a\n\
                   101 10.96.0.5:8080 10.244.0.2 ok 172.30.0.11 server-a\n\
                   102 [fd00::5]:8080 fd01::2 lost connection timed out\n\
                   200 [fd00::5]:8080 fd01::2 ok fd01::2 server-a\n";
        let tally = Tally::of(log, Mark(100)..Mark(200));
        assert_eq!(tally.ipv4, Counts { calls: 2, lost: 0, rewritten: 1 });
        assert_eq!(tally.ipv6, Counts { calls: 1, lost: 1, rewritten: 0 });
        assert_eq!((tally.calls, tally.lost, tally.rewritten), (3, 1, 1));
        assert!(tally.first_lost[0].starts_with("102 "));
    }
}
