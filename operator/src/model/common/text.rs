//! Small helpers for messages and JSON.

use serde_json::Value;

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

/// Reads JSON lists that may be absent, or no list at all.
pub trait Items {
    /// The elements of an array; none of anything else.
    fn items(&self) -> std::slice::Iter<'_, Value>;

    /// The element with this `name`, as a container or a variable has one.
    fn named(&self, name: &str) -> Option<&Value> {
        self.items().find(|item| item["name"] == name)
    }
}

impl Items for Value {
    fn items(&self) -> std::slice::Iter<'_, Value> {
        self.as_array().map_or(&[][..], Vec::as_slice).iter()
    }
}
