//! Restores of etcd, with the agent's real memory of the peer table, and what must hold after one.

use std::collections::BTreeMap;

use podnet::agent::history::TableHistory;
use podnet::host::Disk;
use podnet::model::{Map, Shard, State, Store, Table};
use podnet_crds::{CONFIG_NAME, Restored, cidr};

use crate::api::Api;
use crate::host::Sandbox;
use crate::world::World;

/// A snapshot of etcd, and what had been stored by then.
pub struct Backup(Api, Option<State>, BTreeMap<usize, Shard>);

/// A host's disk, and what its agent has read from it.
pub struct Recollection {
    pub history: TableHistory,
    disk: Disk,
    _directory: tempfile::TempDir,
}

impl Recollection {
    pub fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let disk = Disk::new(directory.path(), "", "");
        Self { history: TableHistory::load(&disk, "cluster").unwrap(), disk, _directory: directory }
    }

    pub fn follow(&mut self, maps: &Store<Map>) {
        self.history.follow(&self.disk, maps).unwrap();
    }

    pub fn report(&self, node: &str, table: &Table, sandboxes: &BTreeMap<String, Sandbox>) -> Option<Restored> {
        let restored = self.history.report(node, table)?;
        let own = restored.hosts.iter().find(|host| host.node == node).map_or(&[][..], |host| &host.subnets);
        let inside = sandboxes.values().filter(|it| it.addresses.iter().any(|address| cidr::covers(own, *address)));
        Some(Restored { sandboxes: inside.count() as u32, ..restored })
    }
}

impl World {
    /// Takes a snapshot of a network that is ready, and once a node has joined since then may restore it.
    pub fn tend_backups(&mut self) {
        let is_new = |name: &String| self.backup.as_ref().is_some_and(|Backup(api, ..)| api.nodes.get(name).is_none());
        let has_news = self.hosts.iter().any(|(name, host)| is_new(name) && host.open);
        if !self.story.restores || self.ledger.was_restored {
        } else if self.backup.is_none() && self.unsettled().is_none() {
            self.backup = Some(Backup(self.api.clone(), self.ledger.state.clone(), self.ledger.shards.clone()));
            self.api.maps.skip(1000);
            let name = self.join();
            self.note("backup", format_args!("and {name} joins"));
        } else if has_news && self.has_witnesses() && self.one_in(8) {
            self.restore();
        }
    }

    /// Whether every host that the snapshot has knows every subnet in use. A subnet that no agent remembers is lost.
    fn has_witnesses(&self) -> bool {
        let used = || self.hosts.values().flat_map(|host| &host.configured);
        self.hosts.values().all(|host| used().all(|subnet| host.routes.contains(subnet)))
            && self
                .backup
                .iter()
                .all(|Backup(api, ..)| self.hosts.keys().filter(|it| api.nodes.get(it).is_some()).count() > 1)
    }

    /// Whether no other host is left that both the snapshot had and knows what the restore lost.
    pub fn is_last_witness(&self, node: &str) -> bool {
        self.ledger.witnesses.iter().filter(|it| self.hosts.contains_key(*it)).eq([node])
    }

    fn restore(&mut self) {
        let Backup(api, state, shards) = self.backup.take().unwrap();
        let routed = |name: &String| {
            Vec::from_iter(self.ledger.shards.values().filter_map(|it| it.get(name)).flat_map(|it| it.subnets.clone()))
        };
        self.ledger.before_restore = self.hosts.keys().map(|name| (name.clone(), routed(name))).collect();
        self.api = Api { uids: self.api.uids, ..api };
        // As `--bump-revision` does.
        if self.random.bool() {
            self.api.maps.skip(5000);
            self.count("restore/bumped");
        }
        self.ledger.witnesses = self.api.nodes.find(|_| true);
        (self.ledger.state, self.ledger.shards, self.ledger.was_restored) = (state, shards, true);
        // Nothing says any more where a revision was tried.
        self.ledger.sacrificed.clear();
        self.crash("restore");
        self.operator.snapshot.memory.restored_at = Some(self.now());
        for name in Vec::from_iter(self.hosts.keys().cloned()) {
            let is_lost = self.api.nodes.get(&name).is_none();
            let host = self.hosts.get_mut(&name).unwrap();
            host.agent.iter_mut().flat_map(|agent| &mut agent.watches).for_each(|watch| watch.expire());
            self.api.nodes.get(&name).inspect(|node| host.node.taints.clone_from(&node.taints));
            // Its kubelet registers it again only when it restarts.
            host.returns_at = is_lost.then(|| self.second + self.random.u32(1..60));
            is_lost.then(|| self.note("restore/lost-host", &name));
        }
        let name = self.join();
        self.note("join", name);
    }

    /// Does what the status asks for the hosts that will not come back.
    pub fn declare_gone(&mut self) {
        let findings = self.api.config().into_iter().flat_map(|config| &config.status.findings);
        let named = findings.filter(|it| it.code == "StoreRestored").filter_map(|it| it.object.strip_prefix("Node/"));
        let gone = Vec::from_iter(named.filter(|name| !self.hosts.contains_key(*name)).map(String::from));
        let is_new = |config: &podnet::model::Config, name: &String| !config.gone.contains(name);
        for name in gone {
            self.api.configs.edit(CONFIG_NAME, |config| config.gone.extend(is_new(config, &name).then_some(name)));
        }
    }

    /// Checks that no two hosts give out the same addresses.
    pub fn check_restored(&mut self) {
        let hosts =
            self.hosts.iter().filter(|(_, host)| self.ledger.was_restored && (host.open || !host.sandboxes.is_empty()));
        let subnets = Vec::from_iter(hosts.flat_map(|(name, host)| host.configured.iter().map(move |it| (name, *it))));
        for (name, subnet) in &subnets {
            let rival = subnets.iter().find(|(other, theirs)| other != name && cidr::overlaps(*subnet, *theirs));
            assert_eq!(rival, None, "after a restore, another host has {subnet} of {name}");
        }
    }
}
