//! Keeps the peer table equal to the nodes' holdings.

use std::collections::BTreeMap;

use ipnet::IpNet;
use podnet_crds::cidr::Family;
use podnet_crds::{AddonType, Phase};

use super::cluster::{Cluster, KeyedPod, home};
use super::fleet::{Fleet, Member};
use super::pool::Pool;
use super::subnets::Aim;
use super::{Action, restore, roles};
use crate::model::objects::Kubelet;
use crate::model::peers::{Header, Part, Peer, SHARD_SIZE, Shard};
use crate::model::roles::{Drain, Duty, Role, Side, Step};
use crate::model::state::{Migration, State};

/// Writes the parts of the table that differ from what they should be.
pub fn publish(cluster: &Cluster, state: &State, fleet: &Fleet, aim: &Aim) -> Vec<Action> {
    // Agents keep their copy of a lost shard, which alone has the address of a Node that is being re-created.
    if !cluster.table.is_whole() && cluster.absent().any(|node| !cluster.table.peers.contains_key(node)) {
        return Vec::new();
    }
    let shards = arrange(cluster, peers(cluster, state, aim));
    let mut header = header(cluster, state, aim, &shards);
    header.iter_mut().filter(|_| state.running().is_none()).for_each(|header| restore::advance(cluster, fleet, header));
    let changed =
        shards.into_iter().enumerate().filter(|(index, shard)| cluster.table.shards.get(index) != Some(&shard));
    let parts = changed.map(|(index, shard)| Part::Shard(index, shard));
    let header = header.filter(|header| cluster.table.header != Some(header)).map(Part::Header);
    parts.chain(header).map(|part| Action::Publish { version: cluster.map_version(&part.name()), part }).collect()
}

fn has_transit(state: &State) -> bool {
    state.running().filter(|migration| migration.phase < Phase::Retiring).is_some_and(|migration| {
        // A rollback must not wait for a transit that may be the very thing that failed.
        let needed = |drain: &Drain| migration.is_forward() || drain.sides.values().any(|side| *side == Side::To);
        migration.drain.as_ref().is_some_and(needed)
    })
}

/// Whether the published table says where everything is, now that a node has joined its new side.
fn has_joined(cluster: &Cluster, state: &State, migration: &Migration, shards: &[Shard]) -> bool {
    let Some(turn) = migration.turn().filter(|turn| turn.step == Step::Joining) else { return false };
    let report = cluster.snapshot.node_networks.get(&turn.node).and_then(|network| network.report.as_ref());
    let role = roles::role(state, &turn.node).map(|role| role.id());
    // The peer that gave the node its addresses may not have said so yet.
    let mut claimed = Pool::default();
    let reachable = shards.iter().flatten().filter(|(node, _)| {
        cluster.snapshot.nodes.get(node).map_or(cluster.is_absent(node), |it| it.kubelet != Kubelet::Unreachable)
    });
    let mut claims = reachable.flat_map(|(_, peer)| &peer.role).flat_map(|role| &role.claims);
    report.is_some_and(|report| report.ready && report.addon.as_ref().map(|addon| addon.role.clone()) == role)
        && shards.iter().enumerate().all(|(index, shard)| cluster.table.shards.get(&index) == Some(&shard))
        && claims.all(|claim| claim.prefix_len() == claim.max_prefix_len() || claimed.claim(*claim))
}

fn peers<'a>(cluster: &Cluster<'a>, state: &State, aim: &Aim) -> BTreeMap<&'a str, Peer> {
    let peer = |node: &'a str| {
        let withdrawn = aim.withdrawn(cluster, node);
        let subnets: Vec<IpNet> =
            cluster.subnets(node).iter().map(|s| s.cidr).filter(|c| !withdrawn.contains(c)).collect();
        let known = cluster.snapshot.nodes.get(node).map_or(&[][..], |node| &node.addresses);
        let mut addresses = Vec::new();
        for address in known {
            if addresses.iter().all(|earlier| Family::of(*earlier) != Family::of(*address)) {
                addresses.push(*address);
            }
        }
        // A Node that is being re-created has no address for a moment, while its pods run on.
        if addresses.is_empty() {
            addresses = cluster.table.peers.get(node).map(|peer| peer.addresses.clone()).unwrap_or_default();
        }
        // A node that is no longer selected keeps its role for as long as anything on it could be affected by losing it.
        let is_affected = |pod: &KeyedPod| pod.1.is_addressed() || Member::is_agent(pod);
        let belongs = match cluster.snapshot.nodes.get(node) {
            Some(found) if crate::addon::selects(&state.template, found) => true,
            Some(_) => cluster.is_set_up(node) && cluster.may_have_pod(node, is_affected),
            None => cluster.table.peers.contains_key(node),
        };
        let role = roles::role(state, node).filter(|_| belongs).map(|role| {
            let claims = match role.addon {
                // Flannel's peers drop a lease with its Node, and must not be expected to route it after that.
                AddonType::Flannel if cluster.snapshot.nodes.get(node).is_none() || role.duty == Duty::Leave => {
                    Vec::new()
                }
                AddonType::Flannel => roles::report(cluster, node)
                    .iter()
                    .flat_map(|it| &it.claims)
                    .filter(|it| subnets.contains(it))
                    .copied()
                    .collect(),
                _ if has_transit(state) => roles::claims(cluster, roles::network(state, node), node),
                _ => Vec::new(),
            };
            Box::new(Role { claims, ..role })
        });
        let role = roles::leave_remnant(cluster, state, node).filter(|_| belongs).map(Box::new).or(role);
        let listed = (!subnets.is_empty() || role.is_some()) && !cluster.is_released(node);
        listed.then_some((node, Peer { addresses, subnets, role }))
    };
    let mut peers: BTreeMap<&str, Peer> = cluster.holdings.keys().copied().filter_map(peer).collect();
    // Once a peer has taken over a deleted Node's addresses, the old, narrower routes would hide the new ones. But a
    // peer may only be late to say that it gave them away, so a Node that may be coming back keeps what it had.
    let (present, gone): (Vec<_>, Vec<_>) =
        peers.iter_mut().partition(|(node, _)| cluster.snapshot.nodes.get(node).is_some());
    let current = || present.iter().flat_map(|(_, peer)| &peer.role).flat_map(|role| &role.claims);
    for (node, role) in gone.into_iter().filter_map(|(node, peer)| Some((*node, peer.role.as_mut()?))) {
        let had = cluster.table.peers.get(node).and_then(|peer| peer.role.as_ref()).filter(|_| cluster.is_absent(node));
        role.claims
            .retain(|old| had.is_some_and(|had| had.claims.contains(old)) || !current().any(|it| it.contains(old)));
    }
    peers
}

/// A node never changes shard, so no sequence of writes can hide it from an agent. Lost shards are filled first:
/// agents remove nothing while one is missing, and that must last until its nodes are all back.
fn arrange(cluster: &Cluster, mut peers: BTreeMap<&str, Peer>) -> Vec<Shard> {
    let table = &cluster.table;
    let count = table.shards.keys().map(|index| index + 1).chain(table.header.map(|header| header.shards)).max();
    let mut shards = vec![Shard::new(); count.unwrap_or(0).min(usize::from(u16::MAX))];
    for (index, shard) in shards.iter_mut().enumerate() {
        let residents = table.shards.get(&index).into_iter().flat_map(|shard| shard.keys());
        shard.extend(residents.filter_map(|node| Some((node.clone(), peers.remove(node.as_str())?))));
    }
    let mut homeless = peers.into_iter().map(|(node, peer)| (node.to_owned(), peer)).peekable();
    for exists in [false, true] {
        for (_, shard) in shards.iter_mut().enumerate().filter(|(index, _)| table.shards.contains_key(index) == exists)
        {
            let room = SHARD_SIZE.saturating_sub(shard.len());
            shard.extend(homeless.by_ref().take(room));
        }
    }
    while homeless.peek().is_some() {
        shards.push(homeless.by_ref().take(SHARD_SIZE).collect());
    }
    shards
}

/// `None` while a header would pass off a table with missing shards as whole.
fn header(cluster: &Cluster, state: &State, aim: &Aim, shards: &[Shard]) -> Option<Header> {
    let table = &cluster.table;
    let present = (0..shards.len()).take_while(|index| table.shards.contains_key(index)).count();
    if table.header.is_none() && present < shards.len() {
        return None;
    }
    let routed = shards.iter().flat_map(Shard::values).chain(table.peers.values().copied());
    let mut ranges = aim.target.cidrs.clone();
    ranges.extend(state.running().filter(|_| !aim.withdraw).iter().flat_map(|migration| &migration.origin().cidrs));
    ranges.extend(routed.flat_map(|peer| &peer.subnets));

    let published = |(node, peer): (&String, &Peer)| peer.subnets.iter().all(|subnet| table.lists(node, *subnet));
    let has_home = |node: &str| {
        let subnets = cluster.subnets(node);
        // A Node that may be coming back needs its new subnet confirmed like any other.
        let selected =
            cluster.snapshot.nodes.get(node).map_or(!subnets.is_empty() && !cluster.is_released(node), |node| {
                crate::addon::selects(&state.template, node)
            });
        !selected
            || !aim.all_move
            || aim.target.subnet_families().into_iter().all(|family| home(subnets, aim.target, family).is_some())
    };
    let lists_leaving = |node: &&str| cluster.leaving(node, aim.target).any(|subnet| table.lists(node, subnet));
    let due = state.running().filter(|migration| match migration.phase {
        Phase::Preparing => {
            shards.iter().flatten().all(published) && cluster.holdings.keys().all(|node| has_home(node))
        }
        Phase::Verifying => true,
        Phase::Retiring => !table.peers.keys().any(lists_leaving),
        _ => false,
    });
    let joined =
        state.running().filter(|migration| has_joined(cluster, state, migration, shards)).map(Migration::barrier);
    let previous = table.header.map(|header| header.checkpoint.clone());
    Some(Header {
        backend: state.settings.backend,
        pod_ranges: IpNet::aggregate(&ranges),
        non_masquerade: state.settings.non_masquerade.clone(),
        shards: present.max(table.header.map_or(0, |header| header.shards)),
        transit: has_transit(state),
        checkpoint: joined.or(due.map(Migration::checkpoint)).or(previous).unwrap_or_default(),
        forget: table.header.map(|header| header.forget.clone()).unwrap_or_default(),
        audit: due.is_some_and(|migration| migration.phase == Phase::Verifying && migration.drain.is_none()),
    })
}
