//! The addresses that the tunnels take packets from, so that none is lost when a node's address changes. No I/O.
//!
//! Agents learn of a new address at different times. So its node waits before it sends from it, and the others go on
//! taking the earlier address for longer than that.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::{Host, Link, LinkKind};

/// How long a node goes on sending from its earlier address, if the host still has that.
const NOTICE: Duration = Duration::from_secs(10);
/// How long an address is still taken once the peer table has dropped it.
const GRACE: Duration = Duration::from_secs(60);

/// Who sends into this host's tunnels.
#[derive(Default)]
pub struct Senders {
    /// The addresses in the peer table, in order.
    listed: Vec<IpAddr>,
    /// When each left it.
    dropped: BTreeMap<IpAddr, Instant>,
    /// This node's own addresses, and since when.
    own: Option<(Vec<IpAddr>, Instant)>,
    /// The sources that have used a tunnel which was never closed.
    pub seen: BTreeSet<IpAddr>,
}

impl Senders {
    /// Takes in the table's addresses, and returns all that are taken now.
    pub fn follow(&mut self, listed: BTreeSet<IpAddr>, own: &[IpAddr], now: Instant) -> Vec<IpAddr> {
        for address in &self.listed {
            if !listed.contains(address) {
                self.dropped.insert(*address, now);
            }
        }
        self.dropped.retain(|address, since| !listed.contains(address) && now - *since < GRACE);
        if self.own.as_ref().is_none_or(|(known, _)| known != own) {
            self.own = Some((own.to_vec(), now));
        }
        self.listed = Vec::from_iter(listed);
        let mut taken = Vec::from_iter(self.listed.iter().chain(self.dropped.keys()).copied());
        taken.sort_unstable();
        taken
    }

    /// Leaves a tunnel its present source while the peers may not know the new one.
    pub fn defer_new_source(&self, wanted: &mut Link, host: &Host, now: Instant) {
        let is_new = self.own.as_ref().is_some_and(|(_, since)| now - *since < NOTICE);
        if let Some(LinkKind::Vxlan { local: Some(present), .. }) = host.device().map(|device| device.kind)
            && let LinkKind::Vxlan { local: Some(source), .. } = &mut wanted.kind
            && is_new
            && present.is_ipv4() == source.is_ipv4()
            && host.addresses.iter().any(|(_, address)| *address == present)
        {
            *source = present;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::{PRIMARY, VXLAN_PORT};

    #[test]
    fn a_new_address_is_taken_before_it_is_sent_from_and_the_earlier_one_for_longer() {
        let [old, new, peer] = [1, 9, 2].map(|last| IpAddr::from([192, 0, 2, last]));
        let tunnel = |local| Link {
            name: PRIMARY.device.into(),
            kind: LinkKind::Vxlan { vni: PRIMARY.vni, port: VXLAN_PORT, local: Some(local) },
            ..Link::default()
        };
        let (mut senders, start) = (Senders::default(), Instant::now());
        senders.follow([old, peer].into(), &[old], start);
        let mut at = |seconds: u64, on_host: &[IpAddr]| {
            let now = start + Duration::from_secs(seconds);
            let taken = senders.follow([new, peer].into(), &[new], now);
            let addresses = on_host.iter().map(|address| (2, *address)).collect();
            let host = Host { plane: PRIMARY, links: vec![tunnel(old)], addresses, ..Host::default() };
            let mut wanted = tunnel(new);
            senders.defer_new_source(&mut wanted, &host, now);
            (taken, wanted)
        };
        assert_eq!(at(100, &[old, new]), (vec![old, peer, new], tunnel(old)));
        assert_eq!(at(101, &[new]).1, tunnel(new), "the host has lost the earlier one");
        assert_eq!(at(110, &[old, new]), (vec![old, peer, new], tunnel(new)));
        assert_eq!(at(160, &[old, new]).0, [peer, new]);
    }
}
