//! A set of taken addresses, and the search for a free subnet.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

/// Taken ranges.
#[derive(Clone, Debug, Default)]
pub struct Pool {
    /// First address to last. The entries never overlap.
    taken: BTreeMap<IpAddr, IpAddr>,
    /// For each range and mask, where the last search ended.
    cursors: BTreeMap<(IpNet, u8), IpAddr>,
}

fn after(address: IpAddr) -> Option<IpAddr> {
    Some(match address {
        IpAddr::V4(address) => Ipv4Addr::from_bits(address.to_bits().checked_add(1)?).into(),
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits().checked_add(1)?).into(),
    })
}

impl Pool {
    /// The last address of the last taken range that overlaps `range`.
    fn clash(&self, range: IpNet) -> Option<IpAddr> {
        let (_, last) = self.taken.range(..=range.broadcast()).next_back()?;
        (*last >= range.network()).then_some(*last)
    }

    /// Whether any address of `range` is taken.
    pub fn overlaps(&self, range: impl Into<IpNet>) -> bool {
        self.clash(range.into()).is_some()
    }

    /// Takes `range` if all of it is free.
    pub fn claim(&mut self, range: IpNet) -> bool {
        let free = !self.overlaps(range);
        if free {
            self.taken.insert(range.network(), range.broadcast());
        }
        free
    }

    /// Takes all of `range`, whatever is taken already.
    pub fn block(&mut self, range: impl Into<IpNet>) {
        let range: IpNet = range.into();
        let (first, last) = (range.network(), range.broadcast());
        if self.taken.range(..=first).next_back().is_none_or(|(_, end)| *end < last) {
            self.taken.extract_if(first..=last, |_, _| true).for_each(drop);
            self.taken.insert(first, last);
        }
    }

    /// Takes the lowest free subnet of `range` with the prefix length `mask`.
    pub fn allocate(&mut self, range: IpNet, mask: u8) -> Option<IpNet> {
        let mut start = self.cursors.get(&(range, mask)).copied().unwrap_or(range.network());
        loop {
            self.cursors.insert((range, mask), start);
            let subnet = IpNet::new(start, mask).ok().filter(|subnet| range.contains(subnet))?;
            match self.clash(subnet) {
                Some(last) => start = after(last.max(subnet.broadcast()))?,
                None => return self.claim(subnet).then_some(subnet),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use podnet_crds::cidr::overlaps;

    use super::*;

    fn net(text: &str) -> IpNet {
        text.parse().unwrap()
    }

    #[test]
    fn allocates_exactly_the_subnets_that_nothing_overlaps() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let blocked: Vec<IpNet> = (0..random.usize(0..12))
                .map(|_| net(&format!("10.0.{}.{}/{}", random.u8(0..80), random.u8(..), random.u8(19..=32))).trunc())
                .collect();
            let mut pool = Pool::default();
            blocked.iter().for_each(|range| pool.block(*range));
            let range = net("10.0.0.0/18");
            let expected: Vec<IpNet> =
                range.subnets(24).unwrap().filter(|subnet| !blocked.iter().any(|b| overlaps(*b, *subnet))).collect();
            assert_eq!(std::iter::from_fn(|| pool.allocate(range, 24)).collect::<Vec<_>>(), expected, "seed {seed}");
        }
    }

    #[test]
    fn jumps_over_huge_ranges_and_stops_at_the_end_of_the_address_space() {
        let mut pool = Pool::default();
        pool.block(net("fd00::/17"));
        pool.block(net("255.255.255.0/24"));
        assert_eq!(pool.allocate(net("fd00::/16"), 120), Some(net("fd00:8000::/120")));
        assert_eq!(pool.allocate(net("255.255.254.0/23"), 24), Some(net("255.255.254.0/24")));
        assert_eq!(pool.allocate(net("255.255.254.0/23"), 24), None);
    }
}
