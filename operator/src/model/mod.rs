//! The values that decisions read and write. Nothing here does I/O.

pub mod calico;
pub mod checks;
pub mod layout;
pub mod memory;
pub mod object_ref;
pub mod objects;
pub mod peers;
pub mod proxy;
pub mod reason;
pub mod repairs;
pub mod roles;
pub mod sealed;
pub mod selector;
pub mod sight;
pub mod snapshot;
pub mod state;
pub mod store;

/// An instant.
pub type Time = chrono::DateTime<chrono::Utc>;

/// Whether at least `seconds` lie between `since` and `now`.
pub fn elapsed(since: Time, now: Time, seconds: i64) -> bool {
    (now - since).num_seconds() >= seconds
}

/// `text`, cut to at most `limit` bytes.
pub fn clip(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.into();
    }
    format!("{}...", &text[..text.floor_char_boundary(limit.saturating_sub(3))])
}

/// The first few of `items`, and a count of the rest.
pub fn some_of<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let named = items.by_ref().take(3).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => named,
        rest => format!("{named} and {rest} more"),
    }
}
