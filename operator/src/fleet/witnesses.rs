//! What the agents say that a restore of etcd has lost, as far as anything bears that out.
//!
//! Every agent that routed a lost subnet reports it. So one agent's word counts only if the operator has itself seen the
//! store go back: one node could otherwise keep the whole range from the others.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use podnet_crds::Restored;

/// What the agents remember.
#[derive(Default)]
pub struct Lost<'a> {
    /// No new subnet may come from these.
    pub ranges: BTreeSet<IpNet>,
    /// The subnets that each host had, which it gets back where they fit.
    pub hosts: BTreeMap<&'a str, BTreeSet<IpNet>>,
}

/// The nodes that have said one thing. Two are as good as any more.
#[derive(Clone, Copy)]
enum Witnesses<'a> {
    One(&'a str),
    Several,
}

impl<'a> Witnesses<'a> {
    fn add<K: Ord>(all: &mut BTreeMap<K, Self>, said: K, node: &'a str) {
        let witnesses = all.entry(said).or_insert(Self::One(node));
        if witnesses.has_other_than(node) {
            *witnesses = Self::Several;
        }
    }

    fn has_other_than(self, node: &str) -> bool {
        !matches!(self, Self::One(only) if only == node)
    }
}

impl<'a> Lost<'a> {
    /// Gathers each node's report. `is_restore_seen` has one node's word count.
    pub fn gather(reports: impl Iterator<Item = (&'a str, &'a Restored)>, is_restore_seen: bool) -> Self {
        let (mut ranges, mut subnets) = (BTreeMap::new(), BTreeMap::new());
        for (node, restored) in reports {
            for &range in &restored.ranges {
                Witnesses::add(&mut ranges, range, node);
            }
            for host in &restored.hosts {
                for &subnet in &host.subnets {
                    Witnesses::add(&mut subnets, (host.node.as_str(), subnet), node);
                }
            }
        }

        let mut lost = Self::default();
        for (&range, &witnesses) in &ranges {
            match witnesses {
                Witnesses::One(node) if !is_restore_seen && !is_said_by_another(&ranges, range, node) => {}
                _ => _ = lost.ranges.insert(range),
            }
        }
        for ((host, subnet), witnesses) in subnets {
            let is_borne_out = match witnesses {
                Witnesses::Several => true,
                // Of a host that the table lists, the others report only the ranges.
                Witnesses::One(node) => node == host && is_said_by_another(&ranges, subnet, node),
            };
            if is_restore_seen || is_borne_out {
                lost.hosts.entry(host).or_default().insert(subnet);
            }
        }
        lost
    }
}

/// Whether a node other than this one has reported the range, or a wider one.
fn is_said_by_another(ranges: &BTreeMap<IpNet, Witnesses>, range: IpNet, node: &str) -> bool {
    let mut enclosing = std::iter::successors(Some(range), IpNet::supernet);
    enclosing.any(|wider| ranges.get(&wider).is_some_and(|witnesses| witnesses.has_other_than(node)))
}
