//! Values that many objects have in common.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::LazyLock;

use parking_lot::Mutex;

/// The copies of one type.
pub type Shared<T> = LazyLock<Mutex<HashSet<T>>>;

/// The one copy of a value. Those that no object has any more are dropped before the set would grow.
pub fn share<T: Clone + Eq + Hash>(known: &Shared<T>, value: T, is_used: fn(&T) -> bool) -> T {
    let mut known = known.lock();
    if let Some(copy) = known.get(&value) {
        return copy.clone();
    }
    if known.len() == known.capacity() {
        known.retain(is_used);
        let room = known.len();
        known.reserve(room);
    }
    known.insert(value.clone());
    value
}
