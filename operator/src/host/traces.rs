//! Takes what another program has left off the host, without that program.

use anyhow::Context;
use netlink_packet_netfilter::nftables::ChainAttribute;

use super::firewall::nftables::{self, Place};
use super::supervisor::BUILT_IN_CHAINS;
use super::{Disk, remove, remove_links, remove_rules, remove_sets};

/// What a program puts on a host.
pub struct Traces {
    /// How the names of its iptables chains begin.
    pub chains: &'static [&'static str],
    /// Texts in the rules that it adds to built-in chains, where those lead to none of its own.
    pub marks: &'static [&'static str],
    /// How the names of its ipsets begin.
    pub sets: &'static [&'static str],
    pub tables: &'static [&'static str],
    /// Each with its directory.
    pub files: &'static [(&'static str, &'static str)],
    pub links: &'static [&'static str],
}

impl Traces {
    pub const NONE: Self = Self { chains: &[], marks: &[], sets: &[], tables: &[], files: &[], links: &[] };

    /// Removes them all. The program must have stopped.
    pub async fn remove(&self, disk: &Disk) -> anyhow::Result<()> {
        self.files.iter().try_for_each(|(directory, name)| remove(&disk.path(directory, name)))?;
        remove_links(self.links).await?;
        self.remove_nftables().await?;
        for iptables in ["iptables-legacy", "ip6tables-legacy"] {
            remove_rules(iptables, self.chains, self.marks).await?;
        }
        remove_sets(self.sets).await
    }

    /// iptables' usual backend is read over netlink too, since one version of it cannot list what a later one wrote.
    async fn remove_nftables(&self) -> anyhow::Result<()> {
        let is_own = |place: &Place| self.chains.iter().any(|prefix| place.chain.starts_with(prefix));
        let (mut own, mut built_in, mut tables) = (Vec::new(), Vec::new(), Vec::new());
        let take = |family, attributes: Vec<ChainAttribute>| {
            let mut place = Place { family, table: String::new(), chain: String::new() };
            for attribute in attributes {
                match attribute {
                    ChainAttribute::Table(name) => place.table = name,
                    ChainAttribute::Name(name) => place.chain = name,
                    _ => {}
                }
            }
            match () {
                () if self.tables.contains(&&*place.table) => tables.push((family, place.table)),
                () if is_own(&place) => own.push(place),
                () if BUILT_IN_CHAINS.contains(&&*place.chain) => built_in.push(place),
                () => {}
            }
        };
        nftables::each_chain(take).await?;
        tables.dedup();
        let mut steps = Vec::from_iter(tables.iter().map(|(family, table)| nftables::remove_table(*family, table)));
        for place in built_in {
            let rules = nftables::rules(place.family, &place.table, Some(&place.chain)).await?;
            let leading = rules.iter().filter(|rule| nftables::mentions(rule, &[self.chains, self.marks].concat()));
            steps.extend(leading.filter_map(nftables::handle).map(|handle| place.delete(handle)));
        }
        steps.extend(own.iter().map(Place::flush).chain(own.iter().map(Place::remove)));
        if steps.is_empty() {
            Ok(())
        } else {
            nftables::commit(steps).context("the kernel refuses to delete the chains")
        }
    }
}
