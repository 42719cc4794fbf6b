//! A time as the API server records it.

use std::num::NonZeroU32;

use super::Time;

/// A whole second, in a third of a [`Time`]'s room. One before 1970 or after 2105 becomes the nearest that fits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp(NonZeroU32);

impl Stamp {
    pub fn time(self) -> Time {
        Time::from_timestamp((self.0.get() - 1).into(), 0).unwrap_or_default()
    }
}

impl Default for Stamp {
    fn default() -> Self {
        Self(NonZeroU32::MIN)
    }
}

impl From<Time> for Stamp {
    fn from(time: Time) -> Self {
        Self(NonZeroU32::MIN.saturating_add(time.timestamp().max(0).try_into().unwrap_or(u32::MAX)))
    }
}

impl From<Stamp> for Time {
    fn from(stamp: Stamp) -> Self {
        stamp.time()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_comes_back_as_it_was_and_a_far_one_stays_far() {
        let through = |text: &str| Stamp::from(text.parse::<Time>().unwrap()).time().to_rfc3339();
        for text in ["1970-01-01T00:00:00+00:00", "2026-12-31T23:59:59+00:00", "2105-12-31T23:59:59+00:00"] {
            assert_eq!(through(text), text);
        }
        assert_eq!(through("0001-01-01T00:00:00Z"), Time::default().to_rfc3339());
        assert!(through("9999-01-01T00:00:00Z").starts_with("2106"));
        assert_eq!(Stamp::default().time(), Time::default());
    }
}
