//! Counts the probes of one path, and says when it is lost. No I/O.

use crate::model::Symptom;

/// How many probes in a row must go unanswered. With 1% loss each way, chance does that once in 10^17 tries.
const SILENCE: u32 = 10;
/// The same for full-size probes while small ones are answered.
const TOO_LARGE: u32 = 8;
/// The same within the node's own host. It is fewer, so that this cause is known before the peers' silence.
const NO_FORWARDING: u32 = 7;
/// How many full-size answers in a row end a fault, so that a path that works now and then does not flap.
const RECOVERY: u32 = 3;

/// What has been seen of one path.
#[derive(Clone, Debug, Default)]
pub struct PathCounts {
    /// It leads through the node's own host and back.
    pub is_loop: bool,
    /// A full-size probe has been answered, at some time.
    pub is_proven: bool,
    pub symptom: Option<Symptom>,
    /// Probes sent since the last answer.
    pub misses: u32,
    full_misses: u32,
    streak: u32,
    sent: u32,
    /// How many knocks at the peer's own address have failed since one was answered. `None` until one is.
    failed_knocks: Option<u32>,
}

impl PathCounts {
    pub fn new(is_loop: bool) -> Self {
        Self { is_loop, ..Self::default() }
    }

    /// Judges the probes so far, and counts the next. Returns whether that is to be full-size.
    pub fn send(&mut self) -> bool {
        self.symptom = match self.failed_knocks {
            _ if self.is_loop => (self.misses >= NO_FORWARDING).then_some(Symptom::Forwarding),
            Some(2..) if self.misses >= SILENCE => Some(Symptom::HostDown),
            Some(_) if self.misses >= SILENCE => Some(Symptom::Filtered),
            None if self.misses >= SILENCE => Some(Symptom::Silent),
            _ => (self.full_misses >= TOO_LARGE && self.misses < SILENCE / 2).then_some(Symptom::TooLarge),
        }
        .or(self.symptom);
        let is_in_doubt = !self.is_proven || self.full_misses > 0 || self.symptom.is_some();
        let is_full = self.is_loop || self.sent % if is_in_doubt { 4 } else { 2 } != 1;
        self.streak = if self.full_misses > 0 { 0 } else { self.streak };
        self.sent = self.sent.wrapping_add(1);
        self.misses = self.misses.saturating_add(1);
        self.full_misses = self.full_misses.saturating_add(is_full.into());
        is_full
    }

    /// Counts an answer, however late.
    pub fn answer(&mut self, is_full: bool) {
        // What was lost in a silence says nothing about size.
        if is_full || self.misses > SILENCE {
            self.full_misses = 0;
        }
        self.misses = 0;
        self.streak = self.streak.saturating_add(is_full.into());
        if is_full && (self.streak >= RECOVERY || !self.is_proven) {
            (self.is_proven, self.symptom) = (true, None);
        }
    }

    /// Whether to knock at the peer's own address with the probe just sent: with the first, and often in a silence.
    pub fn wants_knock(&self) -> bool {
        !self.is_loop && (self.sent == 1 || self.misses.is_multiple_of(3))
    }

    pub fn knocked(&mut self, is_answered: bool) {
        self.failed_knocks =
            if is_answered { Some(0) } else { self.failed_knocks.map(|count| count.saturating_add(1)) };
    }

    /// Whether it has been found to work, or not to.
    pub fn is_known(&self) -> bool {
        self.is_proven || self.symptom.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends probes, and returns each change of the symptom with the number of probes sent by then.
    fn run(
        tally: &mut PathCounts,
        probes: u32,
        host: bool,
        mut passes: impl FnMut(bool) -> bool,
    ) -> Vec<(u32, Option<Symptom>)> {
        let mut changes = Vec::new();
        for count in 1..=probes {
            let (before, is_full) = (tally.symptom, tally.send());
            if tally.wants_knock() {
                tally.knocked(host);
            }
            if passes(is_full) {
                tally.answer(is_full);
            }
            changes.extend((tally.symptom != before).then_some((count, tally.symptom)));
        }
        changes
    }

    #[test]
    fn each_fault_gets_its_own_symptom_and_no_other_on_the_way_in_or_out() {
        use Symptom::*;
        for (host_before, host_after, small_passes, symptom) in [
            (true, true, false, Filtered),
            (true, false, false, HostDown),
            (false, false, false, Silent),
            (true, true, true, TooLarge),
        ] {
            for (healthy, broken) in (20..24).flat_map(|healthy| (40..44).map(move |broken| (healthy, broken))) {
                let mut tally = PathCounts::default();
                assert_eq!(run(&mut tally, healthy, host_before, |_| true), []);
                let changes = run(&mut tally, broken, host_after, |is_full| small_passes && !is_full);
                assert!(matches!(changes[..], [(..=13, found)] if found == Some(symptom)), "{symptom} {changes:?}");
                assert!(matches!(run(&mut tally, 20, host_after, |_| true)[..], [(3..=5, None)]));
            }
        }
    }

    #[test]
    fn light_loss_is_no_fault_and_a_path_that_barely_works_does_not_flap() {
        let (mut tally, mut random) = (PathCounts::default(), fastrand::Rng::with_seed(14));
        assert_eq!(run(&mut tally, 2_000_000, true, |_| random.u8(..100) >= 5), []);
        run(&mut tally, 20, true, |_| false);
        let mut count = 0;
        let changes = run(&mut tally, 1000, true, |_| (count += 1, count % 5 == 0).1);
        assert!(changes.iter().all(|(_, symptom)| symptom.is_some()) && tally.symptom.is_some());
    }
}
