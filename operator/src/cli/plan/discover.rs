//! Finds the addon and the pod range of a cluster that podnet does not run. Kubernetes has no API for either.

use std::collections::BTreeSet;

use anyhow::{Context, bail, ensure};
use ipnet::IpNet;
use podnet_crds::cidr::Family;
use podnet_crds::{Addressing, Network};

use crate::addons;
use crate::model::{Node, Record, Running, Settings, Snapshot, some_of};
use crate::plan::records;

/// The widest IPv4 and IPv6 range that is guessed from addresses alone.
const WIDEST_GUESS: (u8, u8) = (16, 48);

/// The network that a cluster has.
pub struct Origin {
    /// For an addon that podnet cannot move, only its ranges and masks are true.
    pub network: Network,
    /// Where its ranges were found.
    pub source: String,
    pub addon: Running,
    /// Every record of the range, the addon's own first.
    pub records: Vec<Record>,
}

/// The addresses that pods have, or while there is none the Nodes' subnets. Some addons ignore those.
fn evidence(snapshot: &Snapshot, family: Family) -> Vec<IpNet> {
    let pods = || snapshot.pods.values().filter(|pod| pod.is_addressed());
    let mut used: Vec<IpNet> = match pods().next() {
        Some(_) => pods().flat_map(|pod| &pod.addresses).map(|address| IpNet::from(*address)).collect(),
        None => snapshot.nodes.values().flat_map(Node::own_subnets).collect(),
    };
    used.retain(|range| Family::of_range(*range) == family);
    used
}

fn held(ranges: &[IpNet], used: &[IpNet]) -> usize {
    used.iter().filter(|inner| ranges.iter().any(|range| range.contains(*inner))).count()
}

/// The addon that the pods' addresses speak for. Where they do not, it is one that podnet cannot move, if there is one.
fn addon(snapshot: &Snapshot, running: &[Running]) -> Running {
    let used = [Family::V4, Family::V6].map(|family| evidence(snapshot, family)).concat();
    let networks = running.iter().filter(|it| it.is_network);
    let rank = |it: &&Running| {
        let is_belied = it.record.as_ref().is_some_and(|record| held(&record.ranges, &used) == 0 && !used.is_empty());
        (is_belied, it.addon.is_some(), it.record.is_none())
    };
    networks.min_by_key(rank).cloned().or_else(|| addons::of_cloud(snapshot)).unwrap_or_else(Running::unnamed)
}

/// The first recorded range that holds most of what is `used`, or else the one that holds the most.
fn recorded<'a>(records: &'a [Record], family: Family, used: &[IpNet]) -> Option<(IpNet, &'a Record)> {
    let all = || {
        records
            .iter()
            .flat_map(|it| it.ranges.iter().map(move |range| (*range, it)))
            .filter(|it| Family::of_range(it.0) == family)
    };
    let most = all().find(|(range, _)| held(&[*range], used) * 2 >= used.len());
    most.or_else(|| all().filter(|(range, _)| held(&[*range], used) > 0).max_by_key(|(range, _)| held(&[*range], used)))
}

/// The narrowest range around addresses that lie close together.
fn guess(used: &[IpNet], mask: u8) -> anyhow::Result<Option<IpNet>> {
    let Some(first) = used.first().and_then(|first| IpNet::new(first.addr(), mask.min(first.prefix_len())).ok()) else {
        return Ok(None);
    };
    let widest = if first.addr().is_ipv4() { WIDEST_GUESS.0 } else { WIDEST_GUESS.1 };
    let mut wider =
        std::iter::successors(Some(first.trunc()), IpNet::supernet).take_while(|it| it.prefix_len() >= widest);
    let guess = wider.find(|range| held(&[*range], used) == used.len());
    let groups = BTreeSet::from_iter(used.iter().filter_map(|it| Some(IpNet::new(it.addr(), widest).ok()?.trunc())));
    let spread = some_of(groups);
    guess.map(Some).with_context(|| {
        format!("nothing records a pod range that the addresses in use, in {spread}, belong to: give it with --from")
    })
}

/// Finds the network in use. `given` overrides its ranges, and `target` is where it is to go.
pub fn origin(snapshot: &Snapshot, running: &[Running], given: &[IpNet], target: &[IpNet]) -> anyhow::Result<Origin> {
    let addon = addon(snapshot, running);
    let records = Vec::from_iter(addon.record.clone().into_iter().chain(records(snapshot)));
    let mut network = Network { addon: addon.addon.unwrap_or_default(), ..Network::default() };
    // podnet adopts an addon in the addon's own range, whatever else the cluster says.
    let own = if addon.addon.is_some() { addon.record.as_ref() } else { None };
    let mut sources: Vec<String> = Vec::new();
    for family in [Family::V4, Family::V6] {
        let (of_family, used) = (|range: &IpNet| Family::of_range(*range) == family, evidence(snapshot, family));
        let found = match (given.iter().copied().find(of_family), own) {
            (Some(range), _) => Some((range, "--from".into())),
            (_, Some(own)) => match Vec::from_iter(own.ranges.iter().copied().filter(of_family))[..] {
                [] => None,
                [range] => Some((range, own.object.to_string())),
                ref pools => bail!("{} has the pools {}: give the one to move with --from", addon.name, some_of(pools)),
            },
            _ => {
                // Halfway through a move by hand, it is the pods that have yet to move that count.
                let behind = Vec::from_iter(used.iter().copied().filter(|it| held(target, &[*it]) == 0));
                let record = if behind.is_empty() { None } else { recorded(&records, family, &behind) };
                match record.or_else(|| recorded(&records, family, &used)) {
                    Some((range, record)) => Some((range, record.object.to_string())),
                    None if !given.is_empty() => None,
                    None => guess(&used, network.mask(family))?
                        .map(|range| (range, "a guess from the addresses in use; give --from to correct it".into())),
                }
            }
        };
        let Some((range, source)) = found else { continue };
        let subnet = snapshot.nodes.values().flat_map(Node::own_subnets).find(|subnet| range.contains(subnet));
        let mask = match subnet {
            _ if network.addon.addressing() == Addressing::Ring => None,
            Some(subnet) if network.has_subnets() => Some(subnet.prefix_len()),
            _ => Some(network.mask(family)),
        };
        network.add(range, mask);
        sources.push(source);
    }
    sources.dedup();
    ensure!(!sources.is_empty(), "cannot tell the pod range in use: give it with --from");
    let found = addons::of(network.addon)
        .setup
        .find(snapshot, &network.cidrs, &Settings::default())
        .and_then(|found| found.network.ok());
    let network = found.filter(|found| found.cidrs == network.cidrs).unwrap_or(network);
    Ok(Origin { network, source: sources.join(" and "), addon, records })
}
