//! Keeps the peer table equal to the nodes' holdings.

use std::net::IpAddr;

use ipnet::IpNet;
use podnet_crds::cidr::Family;
use podnet_crds::{Addressing, SubnetState};

use super::{DesiredNetwork, Due, Fleet, Member, claims, is_agent, restore, unmanaged_addons};
use crate::manifests::selects;
use crate::model::{
    Action, ByNode, Cluster, Duty, Header, KeyedPod, Lineage, Map, Migration, Part, Peer, PolicyTerms, Pool, Presence,
    Role, Shard, ShardSize, Stage, State, Step, Turn, UNMANAGED_TRANSIT_PORT, UnmanagedAddon, primary_subnet,
};
use crate::names;

/// Writes the parts of the table that differ from what they should be.
pub fn publish(cluster: &Cluster, fleet: &Fleet, desired: &DesiredNetwork) -> Vec<Action> {
    // Agents keep their copy of a lost shard, which alone has the address of a Node that is being re-created.
    let is_lost = |member: &Member| !member.has_node() && !cluster.table.peers.contains_key(member.name);
    if !cluster.table.is_whole() && fleet.members.iter().any(is_lost) {
        return Vec::new();
    }
    let shards = arrange(cluster, peers(cluster, desired, fleet.unmanaged.as_ref()));
    let mut header = header(cluster, desired, &shards);
    if let (Some(header), None) = (&mut header, desired.state.running()) {
        restore::advance(cluster, fleet, header);
    }
    let mut parts = Vec::new();
    for (index, shard) in shards.into_iter().enumerate() {
        if cluster.table.shards.get(&index) != Some(&&shard) && !awaits_other_turn(cluster, index, &shard) {
            parts.push(Part::Shard(index, shard));
        }
    }
    if let Some(header) = header
        && cluster.table.header != Some(&header)
    {
        parts.push(Part::Header(header));
    }
    parts.into_iter().map(|part| write(cluster, part)).collect()
}

/// Whether a shard would give a node its turn while another shard still shows the turn before. Writes land in any order.
fn awaits_other_turn(cluster: &Cluster, index: usize, shard: &Shard) -> bool {
    let has_turn = |shard: &Shard| shard.values().flat_map(|peer| &peer.role).any(|role| !role.turn.is_empty());
    has_turn(shard) && cluster.table.shards.iter().any(|(other, published)| *other != index && has_turn(published))
}

fn write(cluster: &Cluster, part: Part) -> Action {
    let lineage = match cluster.snapshot.maps.get(&names::key(&part.name())) {
        Some(Map::Peers(_, lineage)) => lineage.followed_by(cluster.now),
        _ if restore::recent(cluster).is_some() => Lineage::undone().followed_by(cluster.now),
        _ => Lineage::default().followed_by(cluster.now),
    };
    Action::Publish { version: cluster.map_version(&part.name()), lineage, part: Box::new(part) }
}

/// Whether the published table says where everything is, now that a node has joined its new side, or its old one again.
fn has_joined(cluster: &Cluster, desired: &DesiredNetwork, migration: &Migration, shards: &[Shard]) -> bool {
    let is_given_up = |turn: &Turn| desired.halted || desired.network(&turn.node) == desired.target;
    let opens = |turn: &&Turn| turn.step == Step::Joining || turn.step == Step::Draining && is_given_up(turn);
    let Some(turn) = migration.turn().filter(opens) else { return false };
    let report = cluster.report(&turn.node);
    let role = desired.role(&turn.node).map(|role| role.id());
    // The peer that gave the node its addresses may not have said so yet.
    let mut claimed = Pool::default();
    let reachable = shards
        .iter()
        .flatten()
        .filter(|(node, _)| cluster.presence(node).is_some_and(|presence| presence != Presence::Unreachable));
    let mut claims = reachable.flat_map(|(_, peer)| &peer.role).flat_map(|role| &role.claims);
    report.is_some_and(|report| report.ready && report.addon.as_ref().map(|addon| addon.role.clone()) == role)
        && shards.iter().enumerate().all(|(index, shard)| cluster.table.shards.get(&index) == Some(&shard))
        && claims.all(|claim| claims::is_single(claim) || claimed.claim(*claim))
}

/// Whether the table gives a node a role.
fn takes_part(cluster: &Cluster, desired: &DesiredNetwork, node: &str) -> bool {
    // A node that is no longer selected keeps its role for as long as anything on it could be affected by losing it.
    let is_affected = |pod: &KeyedPod| pod.1.is_addressed() || is_agent(pod);
    match cluster.snapshot.nodes.get(node) {
        Some(found) if selects(&desired.state.template, found) => true,
        Some(_) => cluster.is_set_up(node) && cluster.may_have_pod(node, is_affected),
        None => cluster.table.peers.contains_key(node),
    }
}

/// A node's role, with what it claims. `subnets` are those that are routed to it.
fn role_of(
    cluster: &Cluster,
    desired: &DesiredNetwork,
    unmanaged: Option<&UnmanagedAddon>,
    node: &str,
    subnets: &[IpNet],
) -> Option<Role> {
    if !takes_part(cluster, desired, node) {
        return None;
    }
    if let Some(leave) = leave_remnant(cluster, desired, node) {
        return Some(leave);
    }
    let mut role = desired.role(node)?;
    if let Some(unmanaged) = unmanaged
        && unmanaged.kind == role.addon
    {
        unmanaged_addons::claim(cluster, desired, unmanaged, node, &mut role);
        return Some(role);
    }
    role.claims = match role.addon.addressing() {
        // Such an addon's peers drop a lease with its Node, and must not be expected to route it after that.
        Addressing::PodCidr if cluster.snapshot.nodes.get(node).is_none() || role.duty == Duty::Leave => Vec::new(),
        Addressing::PodCidr => {
            let leases = cluster.addon_report(node).into_iter().flat_map(|report| &report.claims);
            leases.filter(|lease| subnets.contains(lease)).copied().collect()
        }
        _ if desired.transit => claims::of(cluster, desired.network(node), node),
        _ => Vec::new(),
    };
    Some(role)
}

/// A node's first address of each family.
fn addresses_of(cluster: &Cluster, node: &str) -> Vec<IpAddr> {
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
    addresses
}

/// A node's entry in the table, if it needs one.
fn peer_of(
    cluster: &Cluster,
    desired: &DesiredNetwork,
    unmanaged: Option<&UnmanagedAddon>,
    node: &str,
) -> Option<Peer> {
    let withdrawn = desired.withdrawn(cluster, node);
    let routed = cluster.subnets(node).iter().filter(|subnet| !withdrawn.contains(&subnet.cidr));
    let (subnets, states): (Vec<IpNet>, Vec<SubnetState>) = routed.map(|it| (it.cidr, it.state)).unzip();
    let role = role_of(cluster, desired, unmanaged, node, &subnets).map(Box::new);
    if subnets.is_empty() && role.is_none() || cluster.is_released(node) {
        return None;
    }
    Some(Peer { addresses: addresses_of(cluster, node), subnets, states, role })
}

fn peers<'a>(cluster: &Cluster<'a>, desired: &DesiredNetwork, unmanaged: Option<&UnmanagedAddon>) -> ByNode<'a, Peer> {
    let mut peers = ByNode::default();
    for &node in cluster.holdings.keys() {
        if let Some(peer) = peer_of(cluster, desired, unmanaged, node) {
            peers.insert(node, peer);
        }
    }
    claims::settle_unreachable(cluster, &mut peers);
    claims::settle_disputes(cluster, &mut peers);
    claims::drop_usurped(cluster, &mut peers);
    peers
}

/// A node never changes shard, so no sequence of writes can hide it from an agent. Lost shards are filled first:
/// agents remove nothing while one is missing, and that must last until its nodes are all back.
fn arrange(cluster: &Cluster, mut peers: ByNode<Peer>) -> Vec<Shard> {
    let (table, ShardSize(size)) = (&cluster.table, cluster.snapshot.shard_size);
    let mut shards = vec![Shard::new(); table.extent().min(usize::from(u16::MAX))];
    for (index, shard) in shards.iter_mut().enumerate() {
        for node in table.shards.get(&index).into_iter().flat_map(|published| published.keys()) {
            if let Some(peer) = peers.swap_remove(node.as_str()) {
                shard.insert(node.clone(), peer);
            }
        }
    }
    // A node with pods, or whose agent has reported, was in a lost shard. It goes ahead of one that has only just joined.
    peers.sort_by_cached_key(|node, _| (!cluster.has_addressed_pod(node), cluster.report(node).is_none(), *node));
    let mut unplaced = peers.into_iter().map(|(node, peer)| (node.to_owned(), peer)).peekable();
    for exists in [false, true] {
        for (index, shard) in shards.iter_mut().enumerate() {
            if table.shards.contains_key(&index) == exists {
                let room = size.saturating_sub(shard.len());
                shard.extend(unplaced.by_ref().take(room));
            }
        }
    }
    while unplaced.peek().is_some() {
        shards.push(unplaced.by_ref().take(size).collect());
    }
    shards
}

/// Whether a node has a subnet of the target in each family, or needs none.
fn has_primary_subnet(cluster: &Cluster, desired: &DesiredNetwork, node: &str) -> bool {
    let subnets = cluster.subnets(node);
    let is_selected = match cluster.snapshot.nodes.get(node) {
        Some(found) => selects(&desired.state.template, found),
        // A Node that may be coming back needs its new subnet confirmed like any other.
        None => !subnets.is_empty() && !cluster.is_released(node),
    };
    if !is_selected || !desired.all_move {
        return true;
    }
    desired.target.subnet_families().into_iter().all(|family| primary_subnet(subnets, desired.target, family).is_some())
}

/// Whether the published table has all that the migration's checkpoint stands for.
fn is_checkpoint_due(cluster: &Cluster, desired: &DesiredNetwork, shards: &[Shard]) -> bool {
    let table = &cluster.table;
    match desired.due {
        Some(Due::PrimarySubnets) => {
            let published =
                |(node, peer): (&String, &Peer)| peer.subnets.iter().all(|subnet| table.lists(node, *subnet));
            shards.iter().flatten().all(published)
                && cluster.holdings.keys().all(|node| has_primary_subnet(cluster, desired, node))
        }
        Some(Due::AtOnce) => true,
        Some(Due::Withdrawn) => {
            let lists_leaving =
                |node: &&str| cluster.leaving(node, desired.target).any(|subnet| table.lists(node, subnet));
            // Agents remove no route while a shard is missing.
            table.is_whole() && !table.peers.keys().any(lists_leaving)
        }
        None => false,
    }
}

/// What the agents are to confirm. It stays as it is until another is due.
fn checkpoint(cluster: &Cluster, desired: &DesiredNetwork, shards: &[Shard]) -> String {
    if let Some(migration) = desired.state.running() {
        if has_joined(cluster, desired, migration, shards) {
            return migration.barrier();
        }
        if is_checkpoint_due(cluster, desired, shards) {
            return migration.checkpoint();
        }
    }
    cluster.table.header.map(|header| header.checkpoint.clone()).unwrap_or_default()
}

/// `None` while a header would pass off a table with missing shards or nodes as whole.
fn header(cluster: &Cluster, desired: &DesiredNetwork, shards: &[Shard]) -> Option<Header> {
    let table = &cluster.table;
    let lacks_shard = (0..shards.len()).any(|index| !table.shards.contains_key(&index));
    let is_missing = |node: &String| !table.peers.contains_key(node.as_str()) && cluster.has_addressed_pod(node);
    if table.header.is_none() && (lacks_shard || shards.iter().flat_map(Shard::keys).any(is_missing)) {
        return None;
    }
    let routed = shards.iter().flat_map(Shard::values).chain(table.peers.values().copied());
    let mut ranges = desired.target.cidrs.clone();
    if let Some(migration) = desired.state.running()
        && !desired.withdraw
    {
        ranges.extend(&migration.origin().cidrs);
    }
    ranges.extend(routed.flat_map(|peer| &peer.subnets));

    Some(Header {
        backend: desired.datapath.map_or(desired.state.settings.backend, |datapath| datapath.backend),
        mtu: desired.datapath.map(|datapath| datapath.mtu.unwrap_or(0)),
        retuning: desired.retuning,
        pod_ranges: IpNet::aggregate(&ranges),
        non_masquerade: desired.state.settings.non_masquerade.clone(),
        tunnel_sources: desired.state.settings.tunnel_sources.clone(),
        shards: table.extent(),
        transit: desired.transit,
        transit_port: desired
            .state
            .running()
            .filter(|it| desired.transit && it.to.addon.is_unmanaged())
            .map(|_| UNMANAGED_TRANSIT_PORT),
        policy: policy_terms(cluster, desired.state),
        checkpoint: checkpoint(cluster, desired, shards),
        forget: table.header.map(|header| header.forget.clone()).unwrap_or_default(),
        audit: desired.audit,
        // A trial of another backend or MTU goes by the same means.
        checks: !desired.state.settings.skips_checks || desired.retuning.is_some_and(|it| it.stage <= Stage::Try),
    })
}

/// They stay until the engine's DaemonSet has gone, since an agent that has yet to be replaced still runs it.
fn policy_terms(cluster: &Cluster, state: &State) -> Option<PolicyTerms> {
    let snapshot = cluster.snapshot;
    if state.template.engine.is_none() && snapshot.daemon_set(names::POLICY).is_none() {
        return None;
    }
    let service_ranges = snapshot.service_ranges.get("kubernetes").unwrap_or(&state.settings.service_ranges);
    Some(PolicyTerms { service_ranges: service_ranges.clone() })
}

/// The order to take an earlier network off a host, as when a machine comes back under a new Node. It is given only
/// once both the host and the API server say that no pod uses it.
fn leave_remnant(cluster: &Cluster, desired: &DesiredNetwork, node: &str) -> Option<Role> {
    let remnant = cluster.report(node)?.remnant.as_ref()?;
    let network = desired.network(node);
    let is_wanted = remnant.addon == network.addon && remnant.ranges == network.cidrs;
    let is_leaving = desired.role(node).is_some_and(|role| role.duty == Duty::Leave);
    let is_used = !remnant.unused || cluster.may_have_pod(node, |(_, pod)| pod.is_addressed());
    let leave = Role { addon: remnant.addon, ranges: remnant.ranges.clone(), duty: Duty::Leave, ..Role::default() };
    (!is_wanted && !is_leaving && !is_used).then_some(leave)
}
