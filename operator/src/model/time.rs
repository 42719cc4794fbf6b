//! Instants.

/// An instant.
pub type Time = chrono::DateTime<chrono::Utc>;

/// Whether at least `seconds` lie between `since` and `now`.
pub fn elapsed(since: Time, now: Time, seconds: i64) -> bool {
    (now - since).num_seconds() >= seconds
}
