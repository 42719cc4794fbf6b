//! The peer table as an agent goes by it: the last good copy of each part, kept through a deletion or an edit.

use std::collections::BTreeMap;

use crate::model::{Map, Part, Store, Table};

/// The parts that an agent has taken in.
#[derive(Default)]
pub struct TableCopy {
    parts: BTreeMap<String, Part>,
    /// Whether they were all there when last listed. `None` before the first list.
    pub whole: Option<bool>,
}

impl TableCopy {
    /// Takes in the parts among ConfigMaps that have been listed.
    pub fn take_in(&mut self, maps: &Store<Map>) {
        let mut present = BTreeMap::new();
        for (key, map) in maps.iter() {
            if let Map::Peers(part, _) = map {
                present.insert(key, part);
            }
        }
        let table = Table::new(present.values().copied());
        self.whole = Some(table.is_whole());
        if let Some(header) = table.header
            && table.is_whole()
        {
            // Nothing would show the loss of a shard that the header does not count, so no pod may depend on one.
            present.retain(|_, part| !matches!(part, Part::Shard(index, _) if *index >= header.shards));
            self.parts.retain(|key, _| present.contains_key(key.as_str()));
        }
        for (key, part) in present {
            if self.parts.get(key) != Some(part) {
                self.parts.insert(key.into(), part.clone());
            }
        }
    }

    /// Puts the parts together.
    pub fn table(&self) -> Table<'_> {
        Table::new(self.parts.values())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Header, Lineage, Peer};

    /// Shows a header with a count of shards, and some shards of one node each. Returns the nodes that the agent goes by.
    fn show(copy: &mut TableCopy, count: Option<usize>, shards: &[usize]) -> String {
        let header = count.map(|shards| Part::Header(Header { shards, ..Header::default() }));
        let shards = shards.iter().map(|&index| Part::Shard(index, [(format!("n{index}"), Peer::default())].into()));
        let mut maps = Store::default();
        for part in shards.chain(header) {
            maps.observe(&part.name(), 1, Some(Map::Peers(part, Lineage::default())));
        }
        copy.take_in(&maps);
        Vec::from_iter(copy.table().peers.keys().copied()).join(",")
    }

    #[test]
    fn a_new_shard_is_used_only_once_the_header_counts_it() {
        let mut copy = TableCopy::default();
        assert_eq!(show(&mut copy, Some(1), &[0, 1]), "n0");
        assert_eq!(show(&mut copy, Some(2), &[0, 1]), "n0,n1");
    }

    #[test]
    fn a_lost_part_is_kept_until_a_whole_table_does_without_it() {
        let mut copy = TableCopy::default();
        show(&mut copy, Some(2), &[0, 1]);
        assert_eq!((show(&mut copy, Some(2), &[0]).as_str(), copy.whole), ("n0,n1", Some(false)));
        assert_eq!((show(&mut copy, None, &[0]).as_str(), copy.whole), ("n0,n1", Some(false)));
        assert_eq!((show(&mut copy, Some(1), &[0]).as_str(), copy.whole), ("n0", Some(true)));
    }
}
