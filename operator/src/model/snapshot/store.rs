//! A cache of one kind of object, fed by a watch and by the replies to the operator's own writes.

use std::fmt::Debug;

use ahash::HashMap;
use slab::Slab;
use smart_default::SmartDefault;

/// An object's `resourceVersion`. Versions of one kind grow with each write.
pub type Version = u64;

/// Where a store has an object, for as long as that exists.
pub type Slot = u32;

/// What is derived from a store's objects, and follows each change to one.
pub trait Index<T>: Clone + Debug + Default + Send {
    /// Takes in an object. `key_at` gives its key, and that of any other that the index has.
    fn insert<'a>(&mut self, _slot: Slot, _value: &T, _key_at: impl Fn(Slot) -> &'a str) {}

    /// Forgets an object, as it was taken in.
    fn remove(&mut self, _slot: Slot, _value: &T) {}
}

impl<T> Index<T> for () {}

#[derive(Clone, Debug)]
struct Entry<T> {
    key: Box<str>,
    version: Version,
    value: T,
}

/// How well a kind is known, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WatchState<'a> {
    Listed,
    Listing,
    /// The API server answers, and will not list or watch it. The text has the cause and the fix.
    Refused(&'a str),
}

/// Objects by `name` or `namespace/name`. Methods that change it say whether a value changed.
#[derive(Clone, Debug, SmartDefault)]
pub struct Store<T, I: Index<T> = ()> {
    entries: Slab<Entry<T>>,
    /// In key order. A tree would take seven times the room, and shifting 150,000 costs less than parsing one pod.
    order: Vec<Slot>,
    /// The objects of no namespace again, since a pass looks each node up some thirty times.
    names: HashMap<Box<str>, Slot>,
    index: I,
    /// For each slot, whether the list in progress has yet to mention it. Those are dropped at its end, so no second copy
    /// is held.
    unseen: Vec<bool>,
    listed: bool,
    refusal: Option<String>,
    /// The newest version that the watch has delivered.
    watched: Version,
}

impl<T, I: Index<T>> Store<T, I> {
    /// Whether a complete list has been folded in.
    pub fn is_listed(&self) -> bool {
        self.listed
    }

    /// How well the kind is known.
    pub fn watch_state(&self) -> WatchState<'_> {
        match &self.refusal {
            Some(why) => WatchState::Refused(why),
            None if self.listed => WatchState::Listed,
            None => WatchState::Listing,
        }
    }

    /// Notes that the watch has stopped. What is held may be stale until the next list.
    pub fn interrupt(&mut self) {
        self.listed = false;
    }

    /// Notes why the API server refuses the kind, or with `None` that it no longer does. Returns whether that is news.
    pub fn refuse(&mut self, why: Option<String>) -> bool {
        std::mem::replace(&mut self.refusal, why) != self.refusal
    }

    pub fn index(&self) -> &I {
        &self.index
    }

    fn slot(&self, key: &str) -> Option<Slot> {
        if let Some(slot) = self.names.get(key) {
            return Some(*slot);
        }
        if !key.contains('/') {
            return None;
        }
        self.order.get(self.place(key)).copied().filter(|slot| self.key_at(*slot) == key)
    }

    fn key_at(&self, slot: Slot) -> &str {
        self.at(slot).map_or("", |(key, _)| key)
    }

    /// How many keys come before this one.
    fn place(&self, key: &str) -> usize {
        self.order.partition_point(|slot| self.key_at(*slot) < key)
    }

    /// How many objects it has.
    pub fn count(&self) -> usize {
        self.order.len()
    }

    /// The object in a slot, and its key.
    pub fn at(&self, slot: Slot) -> Option<(&str, &T)> {
        self.entries.get(slot as usize).map(|entry| (&*entry.key, &entry.value))
    }

    pub fn get(&self, key: &str) -> Option<&T> {
        Some(self.keyed(key)?.1)
    }

    /// One object and its key.
    pub fn keyed(&self, key: &str) -> Option<(&str, &T)> {
        self.at(self.slot(key)?)
    }

    /// The version to make a write to one object conditional on.
    pub fn version(&self, key: &str) -> Option<Version> {
        Some(self.entries.get(self.slot(key)? as usize)?.version)
    }

    /// Every object, in key order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &T)> {
        self.order.iter().filter_map(|slot| self.at(*slot))
    }

    /// Every value, several times faster, in an order that nothing may depend on.
    pub fn unordered(&self) -> impl Iterator<Item = &T> {
        self.entries.iter().map(|(_, entry)| &entry.value)
    }

    /// Every value, in key order.
    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.iter().map(|(_, value)| value)
    }

    /// The objects of one namespace.
    pub fn in_namespace(&self, namespace: &str) -> impl Iterator<Item = (&str, &T)> + use<'_, T, I> {
        let [first, end] = ["/", "0"].map(|next| self.place(&[namespace, next].concat()));
        self.order[first..end].iter().filter_map(|slot| self.at(*slot))
    }

    /// Drops an object that `order` no longer has.
    fn release(&mut self, slot: Slot) {
        if let Some(Entry { key, value, .. }) = self.entries.try_remove(slot as usize) {
            self.names.remove(&key);
            self.index.remove(slot, &value);
        }
    }
}

impl<T: PartialEq, I: Index<T>> Store<T, I> {
    /// Starts a list. The store does not count as listed until [`Store::end_list`].
    pub fn begin_list(&mut self) {
        self.listed = false;
        self.watched = 0;
        self.unseen = vec![true; self.entries.capacity()];
    }

    /// Ends a list, dropping what it did not mention.
    pub fn end_list(&mut self) {
        let unseen = std::mem::take(&mut self.unseen);
        let gone = Vec::from_iter(self.order.extract_if(.., |slot| unseen.get(*slot as usize) == Some(&true)));
        gone.into_iter().for_each(|slot| self.release(slot));
        self.listed = true;
    }

    /// Takes the kind for listed and empty.
    pub fn clear(&mut self) {
        self.begin_list();
        self.end_list();
        self.refusal = None;
    }

    /// Folds in a list item or watch event; `None` is a deletion. One older than a write's reply is ignored.
    pub fn observe(&mut self, key: &str, version: Version, value: Option<T>) -> bool {
        self.watched = self.watched.max(version);
        if self.listed && self.version(key).is_some_and(|known| known > version) {
            return false;
        }
        match value {
            Some(value) => self.put(key, version, value),
            None if self.slot(key).is_none() => false,
            None => {
                let slot = self.order.remove(self.place(key));
                self.release(slot);
                true
            }
        }
    }

    /// Folds in the reply to a read or write, so that the next decision does not wait for the watch.
    pub fn learn(&mut self, key: &str, version: Version, value: T) -> bool {
        let news = version > self.watched && self.version(key).is_none_or(|known| version > known);
        news && self.put(key, version, value)
    }

    fn put(&mut self, key: &str, version: Version, value: T) -> bool {
        let (slot, is_new) = match self.slot(key).and_then(|slot| Some((slot, self.entries.get_mut(slot as usize)?))) {
            Some((slot, entry)) => {
                let is_new = entry.value != value;
                entry.version = version;
                if is_new {
                    self.index.remove(slot, &std::mem::replace(&mut entry.value, value));
                }
                (slot, is_new)
            }
            None => {
                let slot = self.entries.insert(Entry { key: key.into(), version, value }) as Slot;
                if !key.contains('/') {
                    self.names.insert(key.into(), slot);
                }
                self.order.insert(self.place(key), slot);
                (slot, true)
            }
        };
        if let Some(is_unseen) = self.unseen.get_mut(slot as usize) {
            *is_unseen = false;
        }
        let entry = |slot: Slot| self.entries.get(slot as usize);
        if is_new && let Some(own) = entry(slot) {
            self.index.insert(slot, &own.value, |slot| entry(slot).map_or("", |it| &it.key));
        }
        is_new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed() -> Store<&'static str> {
        let mut store = Store::default();
        store.end_list();
        store
    }

    #[test]
    fn a_lagging_watch_does_not_undo_a_write() {
        let mut store = listed();
        store.learn("a", 10, "written");
        assert!(!store.observe("a", 8, None));
        assert!(!store.observe("a", 9, Some("older")));
        assert_eq!(store.get("a"), Some(&"written"));
    }

    #[test]
    fn a_late_reply_does_not_bring_back_a_deleted_object() {
        let mut store = listed();
        store.observe("a", 11, None);
        assert!(!store.learn("a", 10, "written"));
        assert_eq!(store.get("a"), None);
    }

    #[test]
    fn a_list_replaces_everything_even_with_older_versions() {
        let mut store = listed();
        store.observe("kept", 50, Some("before the restore"));
        store.observe("gone", 51, Some(""));
        store.begin_list();
        store.observe("kept", 7, Some("restored"));
        assert!(!store.is_listed());
        store.end_list();
        assert_eq!(store.iter().collect::<Vec<_>>(), [("kept", &"restored")]);
    }

    #[test]
    fn a_namespace_excludes_those_that_share_its_prefix() {
        let mut store = listed();
        for key in ["a/x", "a-b/y", "a0/z", "ab/w"] {
            store.observe(key, 1, Some(""));
        }
        assert_eq!(store.in_namespace("a").map(|(key, _)| key).collect::<Vec<_>>(), ["a/x"]);
    }
}
