//! Notices a peer table that went back, as after a restore of etcd, and keeps the subnets that it lost.
//!
//! A subnet leaves the table only by the operator's order. One that a restore took out may well have pods, so it stays
//! routed until the table lists it again or the operator says to forget it. All this is on disk, since a restore
//! often restarts the agent.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use podnet_crds::{LostHost, Restored, cidr};
use serde_json::json;

use crate::host::{Disk, names_in, remove};
use crate::manifests::STATE_DIR;
use crate::model::{Data, Header, Lineage, Map, Part, Peer, Shard, Store, Table, Version, shard_name};

const PARTS: &str = "table";
const LOST: &str = "lost";
const CLUSTER: &str = "cluster";
/// The most entries in each list of a report.
const LIMIT: usize = 64;

/// What the agent remembers of the table.
#[derive(Default)]
pub struct TableHistory {
    /// The version of each part on disk, and its last write.
    versions: BTreeMap<String, (Version, Option<i64>)>,
    /// The peers with subnets that the table has lost, with only those subnets.
    lost: Shard,
    /// The header's last order to forget, as it was when they were lost.
    since: String,
}

fn read_part(disk: &Disk, name: &str) -> Option<(Version, Data)> {
    serde_json::from_str(&disk.read_state(&format!("{PARTS}/{name}"))?).ok()
}

impl TableHistory {
    /// Reads what an earlier run in the same `cluster` left. `kubeadm reset` leaves another cluster's on the host.
    pub fn load(disk: &Disk, cluster: &str) -> anyhow::Result<Self> {
        if disk.read_state(CLUSTER).as_deref() != Some(cluster) {
            [PARTS, LOST].into_iter().try_for_each(|name| remove(&disk.path(STATE_DIR, name)))?;
            disk.write_state(CLUSTER, cluster)?;
        }
        let mut versions = BTreeMap::new();
        for name in names_in(&disk.path(STATE_DIR, PARTS)) {
            if let Some((version, data)) = read_part(disk, &name) {
                versions.insert(name, (version, Lineage::read(&data).last()));
            }
        }
        let saved: Option<(String, Data)> = disk.read_state(LOST).and_then(|text| serde_json::from_str(&text).ok());
        Ok(match saved.and_then(|(since, data)| Some((since, Part::decode(&shard_name(0), &data)?))) {
            Some((since, Part::Shard(_, lost))) => Self { versions, lost, since },
            _ => Self { versions, ..Self::default() },
        })
    }

    /// Takes in ConfigMaps that make a whole table.
    pub fn follow(&mut self, disk: &Disk, maps: &Store<Map>) -> anyhow::Result<()> {
        let (mut parts, mut new, mut went_back) = (Vec::new(), Vec::new(), false);
        for (key, map) in maps.iter() {
            let (Map::Peers(part, lineage), Some(version)) = (map, maps.version(key)) else { continue };
            parts.push(part);
            match self.versions.get(&part.name()) {
                Some(seen) if *seen == (version, lineage.last()) => continue,
                Some((seen, write)) => went_back |= version < *seen || write.is_some_and(|it| lineage.has_lost(it)),
                None => {}
            }
            new.push((version, part, lineage));
        }
        if new.is_empty() {
            return Ok(());
        }
        let (table, before) = (Table::new(parts.iter().copied()), self.lost.clone());
        let order = table.header.map_or("", |header| &header.forget);
        if went_back {
            tracing::warn!(
                "the peer table went back, as after a restore of etcd: the subnets that it lost stay routed"
            );
            self.since = order.into();
            self.take_back(disk);
        } else if !order.is_empty() && order != self.since {
            self.lost.clear();
        }
        self.lost.retain(|node, peer| {
            peer.subnets.retain(|subnet| !table.lists(node, *subnet));
            !peer.subnets.is_empty()
        });
        if self.lost != before || !self.lost.is_empty() {
            let shard = Part::Shard(0, self.lost.clone()).encode();
            disk.write_state(LOST, &json!((&self.since, shard)).to_string())?;
        }
        for (version, part, lineage) in new {
            let saved = json!((version, lineage.attach_to(part.encode())));
            disk.write_state(&format!("{PARTS}/{}", part.name()), &saved.to_string())?;
            self.versions.insert(part.name(), (version, lineage.last()));
        }
        for gone in self.versions.extract_if(.., |name, _| parts.iter().all(|part| part.name() != *name)) {
            remove(&disk.path(STATE_DIR, &format!("{PARTS}/{}", gone.0)))?;
        }
        Ok(())
    }

    /// Counts every subnet of the table on disk as lost.
    fn take_back(&mut self, disk: &Disk) {
        for name in self.versions.keys() {
            let Some(Part::Shard(_, shard)) = read_part(disk, name).and_then(|(_, data)| Part::decode(name, &data))
            else {
                continue;
            };
            for (node, mut peer) in shard {
                peer.role.iter_mut().for_each(|role| role.claims.clear());
                peer.states.clear();
                let earlier = self.lost.remove(&node).map(|it| it.subnets).unwrap_or_default();
                peer.subnets = peer.subnets.into_iter().chain(earlier).collect::<BTreeSet<_>>().into_iter().collect();
                self.lost.insert(node, peer);
            }
        }
    }

    /// The header and the peers to go by instead of the table's, so that the lost subnets stay. `None` while none is.
    pub fn overlay(&self, table: &Table) -> Option<(Header, Shard)> {
        if self.lost.is_empty() {
            return None;
        }
        let mut header = table.header?.clone();
        header.pod_ranges = IpNet::aggregate(&[header.pod_ranges, self.ranges()].concat());
        // A subnet may have changed hands after the snapshot. Its later holder is the one with pods in it.
        let taken = self.subnets();
        let is_taken = |subnet: &IpNet| taken.iter().any(|lost| cidr::overlaps(*lost, *subnet));
        let mut peers = Shard::new();
        for (node, &listed) in &table.peers {
            if self.lost.contains_key(*node) || listed.subnets.iter().any(is_taken) {
                let subnets = listed.subnets.iter().copied().filter(|subnet| !is_taken(subnet)).collect();
                peers.insert((*node).into(), Peer { subnets, ..listed.clone() });
            }
        }
        for (node, lost) in &self.lost {
            let peer = peers.entry(node.clone()).or_insert_with(|| Peer { subnets: Vec::new(), ..lost.clone() });
            peer.subnets.extend(&lost.subnets);
        }
        Some((header, peers))
    }

    /// The fewest ranges that are exactly the lost subnets.
    fn subnets(&self) -> Vec<IpNet> {
        IpNet::aggregate(&self.lost.values().flat_map(|peer| peer.subnets.clone()).collect())
    }

    /// A few ranges that cover every lost subnet.
    fn ranges(&self) -> Vec<IpNet> {
        let mut ranges = self.subnets();
        while ranges.len() > LIMIT {
            ranges = IpNet::aggregate(&ranges.iter().map(|range| range.supernet().unwrap_or(*range)).collect());
        }
        ranges
    }

    /// What to tell the operator. The other nodes that the table lists speak for themselves.
    pub fn report(&self, node: &str, table: &Table) -> Option<Restored> {
        let others = self.lost.iter().filter(|(name, _)| *name != node && !table.peers.contains_key(name.as_str()));
        let host = |(name, peer): (&String, &Peer)| LostHost {
            node: name.clone(),
            subnets: peer.subnets.iter().copied().take(16).collect(),
        };
        let hosts = self.lost.get_key_value(node).into_iter().chain(others).take(LIMIT).map(host).collect();
        let since = self.since.clone();
        (!self.lost.is_empty()).then(|| Restored { since, ranges: self.ranges(), hosts, sandboxes: 0 })
    }
}

#[cfg(test)]
mod tests {
    use podnet_crds::cidr::{join, split};

    use super::*;
    use crate::model::Time;

    fn maps(parts: [(Version, &Part); 2], lineage: &Lineage) -> Store<Map> {
        let mut maps = Store::default();
        for (version, part) in parts {
            maps.observe(&part.name(), version, Some(Map::Peers(part.clone(), lineage.clone())));
        }
        maps
    }

    /// With `--bump-revision`, a table that the operator has written since the restore has a higher version than any before.
    #[test]
    fn a_table_that_does_not_descend_from_the_last_one_was_restored() {
        let at = |second| Time::from_timestamp(second, 0).unwrap();
        let (header, snapshot) = (Part::Header(Header::default()), Lineage::default().followed_by(at(1)));
        let joined = snapshot.followed_by(at(2));
        let peer = Peer { subnets: split("10.0.3.0/24"), ..Peer::default() };
        let (with, without) = (Part::Shard(0, [("c".into(), peer)].into()), Part::Shard(0, Shard::new()));
        let missed_many = (3..99).fold(joined.clone(), |lineage, second| lineage.followed_by(at(second)));
        let created_again = Lineage::default().followed_by(at(3));
        for (lineage, is_restored) in [
            (snapshot.followed_by(at(3)), true),
            (joined.followed_by(at(3)), false),
            (missed_many, false),
            (created_again, false),
        ] {
            let (_directory, disk) = Disk::scratch();
            TableHistory::load(&disk, "ours")
                .unwrap()
                .follow(&disk, &maps([(8, &header), (9, &with)], &joined))
                .unwrap();
            let mut history = TableHistory::load(&disk, "ours").unwrap();
            history.follow(&disk, &maps([(1_000_008, &header), (1_000_009, &without)], &lineage)).unwrap();
            assert_eq!(history.report("a", &Table::default()).is_some(), is_restored, "{lineage:?}");
        }
    }

    /// Shows a new run of the agent a table, and returns what node `a` then reports.
    fn show(disk: &Disk, (header, forget): (Version, &str), shard: Version, peers: &[(&str, &str)]) -> Option<String> {
        let peer =
            |(name, subnets): &(&str, &str)| (name.to_string(), Peer { subnets: split(subnets), ..Peer::default() });
        let parts = [
            Part::Header(Header { forget: forget.into(), ..Header::default() }),
            Part::Shard(0, peers.iter().map(peer).collect()),
        ];
        let mut history = TableHistory::load(disk, "ours").unwrap();
        history.follow(disk, &maps([(header, &parts[0]), (shard, &parts[1])], &Lineage::default())).unwrap();
        let report = history.report("a", &Table::new(&parts))?;
        Some(format!(
            "{} of {}",
            join(&report.ranges),
            Vec::from_iter(report.hosts.into_iter().map(|it| it.node)).join(",")
        ))
    }

    #[test]
    fn a_subnet_that_the_operator_removes_is_not_kept() {
        let (_directory, disk) = Disk::scratch();
        assert_eq!(show(&disk, (1, ""), 5, &[("a", "10.0.1.0/24"), ("b", "10.0.2.0/24")]), None);
        assert_eq!(show(&disk, (1, ""), 6, &[("a", "10.0.1.0/24")]), None);
    }

    #[test]
    fn the_table_of_another_cluster_is_no_restore() {
        let (_directory, disk) = Disk::scratch();
        show(&disk, (8, ""), 9, &[("a", "10.9.1.0/24"), ("c", "10.9.4.0/24")]);
        disk.write_state(CLUSTER, "theirs").unwrap();
        assert_eq!(show(&disk, (1, ""), 5, &[("a", "10.0.1.0/24")]), None);
    }

    #[test]
    fn a_subnet_that_changed_hands_after_the_snapshot_stays_with_its_later_holder() {
        let (_directory, disk) = Disk::scratch();
        show(&disk, (1, ""), 9, &[("a", "10.0.1.0/24"), ("c", "10.0.2.0/24")]);
        assert_eq!(show(&disk, (1, ""), 5, &[("a", "10.0.1.0/24"), ("b", "10.0.2.0/24")]).unwrap(), "10.0.2.0/24 of c");
        let earlier = Peer { subnets: split("10.0.2.0/24"), ..Peer::default() };
        let parts = [Part::Header(Header::default()), Part::Shard(0, [("b".into(), earlier)].into())];
        let (_, peers) = TableHistory::load(&disk, "ours").unwrap().overlay(&Table::new(&parts)).unwrap();
        assert_eq!([join(&peers["b"].subnets), join(&peers["c"].subnets)], ["", "10.0.2.0/24"]);
    }

    #[test]
    fn what_a_restore_lost_is_kept_until_it_is_listed_or_a_new_order_comes() {
        let (_directory, disk) = Disk::scratch();
        let snapshot = [("a", "10.0.1.0/24"), ("b", "10.0.2.0/24")];
        show(&disk, (8, "later"), 9, &[("a", "10.9.1.0/24"), ("b", "10.9.2.0/24"), ("c", "10.9.4.0/24")]);
        let all = "10.9.1.0/24,10.9.2.0/24,10.9.4.0/24 of a,c";
        assert_eq!(show(&disk, (1, "earlier"), 5, &snapshot).unwrap(), all);
        assert_eq!(show(&disk, (20, "earlier"), 21, &snapshot).unwrap(), all);
        let returned = [&snapshot[..], &[("c", "10.9.4.0/24")]].concat();
        assert_eq!(show(&disk, (20, "earlier"), 22, &returned).unwrap(), "10.9.1.0/24,10.9.2.0/24 of a");
        assert_eq!(show(&disk, (23, "now"), 22, &returned), None);
    }
}
