//! When the next pass may begin.
//!
//! Passes are spaced by their cost, which folds a burst of events into one pass and bounds the share of time spent
//! deciding. A debounce would starve under a constant stream.

use std::time::Duration;

/// The pause between passes when something depends on the clock.
pub const TICK: Duration = Duration::from_secs(1);
/// How many passes after an urgent one follow closely. A new node's subnet is stored, and then published.
const SEQUELS: u32 = 2;
/// How long a pass acts in any case, so that urgent changes in a row cannot starve its last actions.
const LEAST_WORK: Duration = Duration::from_millis(100);

/// What the last passes have cost, and why they began.
#[derive(Default)]
pub struct Pacing {
    thinking: Duration,
    sequels: u32,
    has_backlog: bool,
}

impl Pacing {
    /// Notes a decision.
    pub fn decided(&mut self, thinking: Duration, was_urgent: bool) {
        (self.thinking, self.sequels) = (thinking, if was_urgent { SEQUELS } else { self.sequels.saturating_sub(1) });
    }

    /// Notes how a pass ended. A migration's next step follows closely on the last of many actions, and on a pass that
    /// only stored a state.
    pub fn acted(&mut self, left_actions: bool, only_stored: bool) {
        if std::mem::replace(&mut self.has_backlog, left_actions) && !left_actions || only_stored {
            self.sequels = SEQUELS;
        }
    }

    /// Deciding gets a thirtieth of the time, or a tenth where a thirtieth would keep a change waiting for more than three
    /// seconds.
    fn leisurely(&self) -> Duration {
        (self.thinking * 30).min(Duration::from_secs(3)).max(self.thinking * 10)
    }

    /// The least time from the start of this pass to the next. Urgent changes in a row leave a third of the time for acting.
    pub fn interval(&self, is_urgent: bool) -> Duration {
        match (is_urgent, self.sequels) {
            (true, _) => self.thinking * 3 / 2,
            (false, 1..) => self.thinking * 3,
            (false, 0) => self.leisurely(),
        }
    }

    /// For how long this pass may start actions.
    pub fn work(&self, is_urgent: bool) -> Duration {
        if is_urgent || self.sequels > 0 {
            (self.interval(is_urgent) - self.thinking).max(LEAST_WORK)
        } else {
            self.leisurely().max(TICK)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_urgent_change_hurries_three_passes() {
        let (mut pacing, millis) = (Pacing::default(), Duration::from_millis);
        pacing.decided(millis(50), false);
        assert_eq!([false, true].map(|it| pacing.interval(it)), [millis(1500), millis(75)]);
        assert_eq!([false, true].map(|it| pacing.work(it)), [millis(1500), millis(100)]);
        let intervals = [true, false, false].map(|was_urgent| {
            pacing.decided(millis(200), was_urgent);
            pacing.interval(false)
        });
        assert_eq!(intervals, [millis(600), millis(600), millis(3000)]);
    }

    #[test]
    fn the_end_of_a_backlog_and_a_stored_step_are_followed_closely_and_steady_work_is_not() {
        let (mut pacing, millis) = (Pacing::default(), Duration::from_millis);
        let passes = [
            (false, false),
            (true, false),
            (true, false),
            (false, false),
            (false, false),
            (false, false),
            (false, true),
        ];
        let intervals = passes.map(|(left_actions, only_stored)| {
            pacing.decided(millis(50), false);
            pacing.acted(left_actions, only_stored);
            pacing.interval(false)
        });
        assert_eq!(intervals, [1500, 1500, 1500, 150, 150, 1500, 150].map(millis));
    }
}
