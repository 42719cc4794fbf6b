//! The API server: versioned objects, conditional writes, and watches that lag and break.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;
use podnet::addons::calico;
use podnet::api::Source;
use podnet::model::*;
use podnet::names;
use podnet_crds::CONFIG_NAME;

/// The objects of one kind, and their history. An event's version is its place in the history, from 1.
#[derive(Clone)]
pub struct Kind<T> {
    current: BTreeMap<String, Version>,
    /// The same again. Most of a schedule's reads are by key, which a tree is slow at.
    hashed: ahash::HashMap<String, Version>,
    history: Vec<(String, Option<Box<T>>)>,
    /// Each version that another has replaced, with that one, oldest first.
    replaced: VecDeque<(Version, Version)>,
}

impl<T> Default for Kind<T> {
    fn default() -> Self {
        Self { current: BTreeMap::new(), hashed: Default::default(), history: Vec::new(), replaced: VecDeque::new() }
    }
}

impl<T: Clone + PartialEq> Kind<T> {
    pub fn latest(&self) -> Version {
        self.history.len() as Version
    }

    pub fn version(&self, key: &str) -> Option<Version> {
        self.hashed.get(key).copied()
    }

    fn at(&self, version: Version) -> Option<&T> {
        self.history[version as usize - 1].1.as_deref()
    }

    pub fn get(&self, key: &str) -> Option<&T> {
        self.at(self.version(key)?)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &T)> {
        self.current.iter().filter_map(|(key, version)| Some((key, self.at(*version)?)))
    }

    /// The keys of the objects that `wanted` accepts.
    pub fn find(&self, wanted: impl Fn(&T) -> bool) -> Vec<String> {
        self.iter().filter(|(_, value)| wanted(value)).map(|(key, _)| key.clone()).collect()
    }

    /// A write that changes nothing makes no new version.
    pub fn put(&mut self, key: &str, value: T) {
        if self.get(key) != Some(&value) {
            self.history.push((key.into(), Some(Box::new(value))));
            let latest = self.latest();
            if let Some((sorted, hashed)) = self.current.get_mut(key).zip(self.hashed.get_mut(key)) {
                self.replaced.push_back((*sorted, latest));
                (*sorted, *hashed) = (latest, latest);
            } else {
                self.current.insert(key.into(), latest);
                self.hashed.insert(key.into(), latest);
            }
        }
    }

    /// Changes an object if it exists.
    pub fn edit(&mut self, key: &str, change: impl FnOnce(&mut T)) {
        if let Some(mut value) = self.get(key).cloned() {
            change(&mut value);
            self.put(key, value);
        }
    }

    /// The same if it `is_due`, which spares a copy where nothing would change.
    pub fn edit_if(&mut self, key: &str, is_due: impl FnOnce(&T) -> bool, change: impl FnOnce(&mut T)) {
        if self.get(key).is_some_and(is_due) {
            self.edit(key, change);
        }
    }

    pub fn delete(&mut self, key: &str) {
        if self.current.remove(key).and(self.hashed.remove(key)).is_some() {
            self.history.push((key.into(), None));
        }
    }

    /// Drops the old versions that none of its watches can still deliver, so that a schedule stays in the CPU's cache.
    pub fn compact<'a>(&mut self, watches: impl IntoIterator<Item = &'a Watch>) {
        let positions =
            watches.into_iter().filter_map(|it| it.position.map(|at| at * Version::from(it.listing.is_none())));
        let delivered = positions.min().unwrap_or(Version::MAX);
        while let Some((old, _)) = self.replaced.pop_front_if(|(_, new)| *new <= delivered) {
            self.history[old as usize - 1] = Default::default();
        }
    }

    /// Uses up versions, as the writes of a cluster's other objects do.
    pub fn skip(&mut self, versions: usize) {
        self.history.extend(std::iter::repeat_n((String::new(), None), versions));
    }

    /// Hands an object to a client, as the reply to a read or write.
    pub fn reply(&self, key: &str, store: &mut Store<T, impl Index<T>>) {
        let news = self.version(key).filter(|version| !store.is_listed() || store.version(key) != Some(*version));
        if let Some((version, value)) = news.zip(self.get(key)) {
            store.learn(key, version, value.clone());
        }
    }
}

/// One client's list and watch of one kind.
#[derive(Clone, Default)]
pub struct Watch {
    /// The last version delivered. `None` when the watch must list.
    pub position: Option<Version>,
    /// What the list in progress has yet to deliver.
    listing: Option<Vec<Version>>,
    /// For how many more turns nothing arrives.
    silence: u32,
    behind: bool,
    /// For how many more turns the client may not see the kind.
    pub forbidden: u32,
    /// How the keys begin that its selector leaves out.
    ignored: Option<String>,
}

impl Watch {
    pub fn without(ignored: String) -> Self {
        Self { ignored: Some(ignored), ..Self::default() }
    }

    /// Delivers nothing for a while, unless it has yet to recover from the last time.
    pub fn lag(&mut self, turns: u32) {
        if !self.behind {
            (self.silence, self.behind) = (turns, true);
        }
    }

    /// Loses the events not yet delivered, so that the next turn lists again.
    pub fn expire(&mut self) {
        (self.position, self.listing) = (None, None);
    }

    /// Delivers what is due, or part of it. A list begins only if `may_list`. Returns whether anything changed.
    pub fn turn<T: Clone + PartialEq>(
        &mut self,
        kind: &Kind<T>,
        store: &mut Store<T, impl Index<T>>,
        may_list: bool,
        random: &mut Rng,
    ) -> bool {
        if self.forbidden > 0 {
            self.forbidden -= 1;
            self.expire();
            store.interrupt();
            return store.refuse(Some("it is forbidden".into()));
        }
        if self.silence > 0 {
            self.silence -= 1;
            return false;
        }
        if self.position.is_none() && may_list {
            store.begin_list();
            (self.position, self.listing) = (Some(kind.latest()), Some(kind.current.values().copied().collect()));
        }
        let Some(position) = self.position else { return false };
        self.behind = !self.behind && random.u8(..6) == 0;
        let mut deliver = |version: Version| {
            let (key, value) = &kind.history[version as usize - 1];
            let is_known = store.is_listed() && store.version(key) == Some(version);
            !is_known
                && self.ignored.as_ref().is_none_or(|start| !key.starts_with(start))
                && store.observe(key, version, value.as_deref().cloned())
        };
        if let Some(listing) = &mut self.listing {
            let kept = if self.behind { random.usize(..=listing.len()) } else { 0 };
            for version in listing.drain(kept..) {
                deliver(version);
            }
            if !self.behind {
                store.end_list();
                store.refuse(None);
                (self.listing, self.behind) = (None, true);
            }
            return true;
        }
        let end = if self.behind { random.u64(position..=kind.latest()) } else { kind.latest() };
        self.position = Some(end);
        (position + 1..=end).filter(|version| deliver(*version)).count() > 0
    }
}

/// Every kind that changes in a schedule.
#[derive(Clone, Default)]
pub struct Api {
    pub configs: Kind<Config>,
    pub node_networks: Kind<NodeNetwork>,
    pub nodes: Kind<Node>,
    pub pods: Kind<Pod>,
    pub maps: Kind<Map>,
    pub daemon_sets: Kind<DaemonSet>,
    pub definitions: Kind<Definition>,
    pub endpoints: Kind<Endpoints>,
    pub budgets: Kind<Budget>,
    pub replica_sets: Kind<Controller>,
    pub deployments: Kind<Controller>,
    pub daemon_controllers: Kind<Controller>,
    pub services: Kind<Service>,
    pub namespaces: Kind<Labels>,
    pub service_ranges: Kind<Vec<ipnet::IpNet>>,
    pub blocks: Kind<<calico::sources::IpamBlock as Source>::Compact>,
    pub pools: Kind<<calico::sources::Pool as Source>::Compact>,
    pub host_sets: Kind<Option<HostDaemonSet>>,
    pub uids: u64,
}

pub const CONFIG_DEFINITION: &str = "networkconfigs.podnet.dev";
pub const NODE_DEFINITION: &str = "nodenetworks.podnet.dev";

impl Api {
    pub fn uid(&mut self) -> String {
        self.uids += 1;
        format!("u{}", self.uids)
    }

    pub fn config(&self) -> Option<&Config> {
        self.configs.get(CONFIG_NAME)
    }

    pub fn state(&self) -> Option<&State> {
        match self.maps.get(&names::key(names::STATE_MAP))? {
            Map::State(Stored::Whole(state)) => Some(state),
            _ => None,
        }
    }
}
