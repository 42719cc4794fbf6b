//! How much of each range is left.

use std::collections::BTreeSet;

use ipnet::IpNet;
use podnet_crds::cidr::Family;
use podnet_crds::{Network, RangeUse};

use super::{Fleet, remedy};
use crate::model::{CONFIG, Cluster, Finding, Reason, State};

/// The share of a family's subnets, in percent, beyond which it is nearly full.
const NEARLY_FULL: u64 = 85;

/// The use of each range of `network`, where that is counted in subnets.
pub fn of_ranges(cluster: &Cluster, fleet: &Fleet, network: &Network) -> Vec<RangeUse> {
    let of_range = |range: &IpNet| {
        let held = || cluster.holdings.values().flatten().filter(|subnet| range.contains(&subnet.cidr)).count();
        let tracked = fleet.tracker.map(|tracker| tracker.subnets_used(cluster, *range));
        let (used, capacity) =
            (tracked.or_else(|| network.has_subnets().then(held))? as u64, network.subnet_count(*range));
        Some(RangeUse { cidr: *range, capacity, used, free: capacity.saturating_sub(used), nearly_full: false })
    };
    let ranges = Vec::from_iter(network.cidrs.iter().filter_map(of_range));
    let judged = |range: &RangeUse| {
        let (used, capacity) = totals(&ranges, Family::of_range(range.cidr));
        RangeUse { nearly_full: used * 100 > capacity * NEARLY_FULL, ..*range }
    };
    ranges.iter().map(judged).collect()
}

/// How many of a family's subnets are taken, and how many it has.
fn totals(ranges: &[RangeUse], family: Family) -> (u64, u64) {
    let own = ranges.iter().filter(|range| Family::of_range(range.cidr) == family);
    own.fold((0, 0), |(used, capacity), range| (used + range.used, capacity + range.capacity))
}

/// A Note for each family that is about to run out. In a migration, nodes hold more than they will keep.
pub fn warnings(ranges: &[RangeUse], state: &State) -> Vec<Finding> {
    let low = ranges.iter().filter(|range| range.nearly_full && state.running().is_none());
    let warning = |family: Family| {
        let ((used, capacity), remedy) = (totals(ranges, family), remedy(&state.applied));
        let message = format!("{used} of {capacity} {family} subnets are taken, and a new node needs one: {remedy}");
        Reason::RangeNearlyFull.note(CONFIG, message)
    };
    BTreeSet::from_iter(low.map(|range| Family::of_range(range.cidr))).into_iter().map(warning).collect()
}
