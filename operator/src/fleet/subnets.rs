//! The allocator: which subnets each node should hold, and in which state.

use super::extras::{self, Extra};
use super::restore::{self, Lost};
use super::{Aim, Fleet, Member, publish};
use crate::prelude::*;

/// How long a new Node is given to get its `podCIDR` from the controller manager.
const POD_CIDR_SECONDS: i64 = 3;

/// What the allocator decided.
#[derive(Default)]
pub struct Allocation {
    pub actions: Vec<Action>,
    /// Nodes that need a subnet of the target when none is free.
    pub starved: BTreeSet<String>,
}

/// The subnets that a node needs: where it serves from, and where it is going.
fn wants<'a>(aim: &Aim<'a>, member: &Member<'a>) -> Vec<(&'a Network, Family)> {
    let networks = [aim.serving_on(member.name)].into_iter().chain(aim.all_move.then_some(aim.target));
    networks.flat_map(|network| network.subnet_families().into_iter().map(move |it| (network, it))).collect()
}

/// Brings the peer table and every NodeNetwork in line with `aim`.
pub fn allocate<'a>(cluster: &Cluster<'a>, fleet: &Fleet<'a>, aim: &Aim<'a>) -> Allocation {
    if fleet.tracker.is_some() {
        return Allocation::default();
    }
    let (wanted, starved) = fill(cluster, fleet, aim);
    let mut actions = publish::publish(cluster, fleet, aim);
    for (node, mut subnets) in wanted {
        let (stored, version) =
            (cluster.snapshot.node_networks.get(node), cluster.snapshot.node_networks.version(node));
        if cluster.is_released(node) {
            let unpublished = version.filter(|_| !cluster.table.peers.contains_key(node));
            actions.extend(unpublished.map(|version| Action::DeleteNodeNetwork { node: node.into(), version }));
            continue;
        }
        if aim.free {
            let withdrawn = aim.withdrawn(cluster, node);
            subnets.retain(|subnet| !withdrawn.contains(&subnet.cidr) || cluster.table.lists(node, subnet.cidr));
        }
        if let Some(member) = fleet.get(node) {
            activate(cluster, &mut subnets, aim, member);
        }
        let is_needed = || !subnets.is_empty() || fleet.get(node).is_some() && aim.role(node).is_some();
        if stored.map_or_else(is_needed, |stored| stored.edited || stored.subnets != subnets) {
            actions.push(Action::PutSubnets { node: node.into(), version, subnets });
        }
    }
    Allocation { actions, starved }
}

/// Makes those of a node's subnets Active that it keeps in the network which it serves from.
fn activate(cluster: &Cluster, subnets: &mut [Subnet], aim: &Aim, member: &Member) {
    let serving = aim.serving_now(member.name);
    let state = |subnet: &Subnet| {
        let family = Family::of_range(subnet.cidr);
        let is_due = home(subnets, serving, family).is_some();
        let is_unwanted = serving.has_subnets() && serving.range(family).is_none();
        // Without a subnet to switch to, the node goes on serving from what it has.
        let follows = if aim.switch { is_due || is_unwanted } else { is_due && active(subnets, family).is_none() };
        match subnet.state {
            state if !follows => state,
            _ if cluster.keeps(member.name, subnets, subnet, serving) => SubnetState::Active,
            SubnetState::Active if home(subnets, aim.target, family) == Some(subnet.cidr) => SubnetState::Staged,
            SubnetState::Active => SubnetState::Draining,
            state => state,
        }
    };
    let states = Vec::from_iter(subnets.iter().map(state));
    subnets.iter_mut().zip(states).for_each(|(subnet, state)| subnet.state = state);
}

/// The holdings with the subnets that nodes lack, and the nodes for which the target has none left.
fn fill<'a>(cluster: &Cluster<'a>, fleet: &Fleet<'a>, aim: &Aim<'a>) -> (Holdings<'a>, BTreeSet<String>) {
    let (state, mut wanted) = (aim.state, cluster.holdings.clone());
    // Some addons use a Node's podCIDR whatever podnet would choose, except while podnet itself is replacing that Node.
    let is_bound = |member: &Member, network: &Network| {
        let unset = member.node.pod_cidrs.is_empty() && state.settings.sets_pod_cidrs;
        aim.is(network, Addressing::PodCidr) && !unset && (aim.sides.is_none() || network == member.network)
    };
    let own = |member: &Member| Vec::from_iter(member.node.pod_cidrs.iter().filter_map(|text| cidr::parse(text).ok()));
    let displaced = |member: &Member, network: &Network, family: Family| {
        let given = own(member).into_iter().find(|cidr| Family::of_range(*cidr) == family && network.fits(*cidr));
        given.filter(|given| is_bound(member, network) && member.subnets.iter().all(|held| held.cidr != *given))
    };
    let lacks = |member: &&Member| {
        let lacks = |(network, family)| {
            home(member.subnets, network, family).is_none() || displaced(member, network, family).is_some()
        };
        wants(aim, member).into_iter().any(lacks)
    };
    let needy: Vec<&Member> = fleet.members.iter().filter(lacks).collect();
    let (mut starved, extras) = (BTreeSet::new(), extras::wanted(cluster, fleet, aim));
    let lost = Lost::new(cluster);
    let forgotten = extras::forgotten(cluster, fleet, aim, &lost);
    if needy.is_empty() && extras.is_empty() && forgotten.is_empty() || restore::holds_allocation(cluster, state, fleet)
    {
        return (wanted, starved);
    }
    let mut pool = off_limits(cluster, state);
    // After a restore of etcd, a host gets back what it had, and nobody else gets that.
    for member in &needy {
        let (had, subnets) = (lost.hosts.get(member.name), wanted.entry(member.name).or_default());
        for (network, family) in wants(aim, member) {
            let suits = |cidr: &&IpNet| {
                let is_usable = !is_bound(member, network) || own(member).contains(cidr);
                is_usable && Family::of_range(**cidr) == family && network.fits(**cidr)
            };
            let mut had = had.into_iter().flatten().filter(suits);
            let back = home(subnets, network, family).is_none().then(|| had.find(|cidr| pool.claim(**cidr))).flatten();
            subnets.extend(back.map(|cidr| Subnet { cidr: *cidr, state: SubnetState::Staged }));
        }
    }
    for (node, cidr) in forgotten.into_iter().filter(|(_, cidr)| pool.claim(*cidr)) {
        let subnets = wanted.entry(node).or_default();
        subnets.extend((subnets.len() < SUBNET_LIMIT).then_some(Subnet { cidr, state: SubnetState::Active }));
    }
    lost.ranges.iter().for_each(|range| pool.block(*range));
    for (member, (network, family)) in
        needy.iter().flat_map(|member| wants(aim, member).into_iter().map(move |need| (member, need)))
    {
        if let Some(cidr) = displaced(member, network, family).filter(|cidr| pool.claim(*cidr)) {
            wanted.entry(member.name).or_default().insert(0, Subnet { cidr, state: SubnetState::Staged });
        }
    }
    let needs = |member: &Member<'a>| {
        Vec::from_iter(wants(aim, member).into_iter().filter(|(network, _)| !is_bound(member, network)))
    };
    let mut give = |member: &Member<'a>, network: &Network, family: Family, find: &mut dyn FnMut() -> Option<IpNet>| {
        let subnets = wanted.entry(member.name).or_default();
        home(subnets, network, family).is_some()
            || find().map(|cidr| subnets.push(Subnet { cidr, state: SubnetState::Staged })).is_some()
    };

    // First the subnets that nodes have a claim to, so that no other node takes them.
    for (member, (network, family)) in
        needy.iter().flat_map(|member| needs(member).into_iter().map(move |need| (member, need)))
    {
        let pods = cluster.pods_on(member.name).filter(|(_, pod)| pod.is_addressed());
        let in_use = pods.flat_map(|(_, pod)| &pod.addresses).filter_map(|a| IpNet::new(*a, network.mask(family)).ok());
        let mut claims = in_use.map(|subnet| subnet.trunc()).chain(own(member));
        let suits = |cidr: &IpNet| Family::of_range(*cidr) == family && network.fits(*cidr);
        give(member, network, family, &mut || claims.find(|cidr| suits(cidr) && pool.claim(*cidr)));
    }
    let addresses = cluster.snapshot.pods.unordered().filter(|pod| pod.is_addressed()).flat_map(|pod| &pod.addresses);
    addresses.for_each(|address| pool.block(*address));

    let fits = |text: &String| cidr::parse(text).is_ok_and(|cidr| aim.serving.fits(cidr));
    let kubernetes_allocates =
        !state.settings.sets_pod_cidrs && fleet.members.iter().any(|member| member.node.pod_cidrs.iter().any(fits));
    let listed = cluster.snapshot.spec().map(|spec| cidr::split(&spec.pod_network.cidrs.join(",")));
    let mut allocate = |network: &Network, family: Family, only: Option<IpNet>| {
        let ranges = only.map_or_else(|| sources(cluster, aim, listed.as_deref(), network, family), |it| vec![it]);
        ranges.into_iter().find_map(|range| pool.allocate(range, network.mask(family)))
    };
    for member in needy {
        let is_new = !elapsed(member.node.created, cluster.now, POD_CIDR_SECONDS);
        if kubernetes_allocates && is_new && member.node.pod_cidrs.is_empty() && member.subnets.is_empty() {
            continue;
        }
        for (network, family) in needs(member) {
            if !give(member, network, family, &mut || allocate(network, family, None)) && network == aim.target {
                starved.insert(member.name.to_owned());
            }
        }
    }
    for Extra { node, network, family, sampled } in extras {
        let state = if sampled.is_some() { SubnetState::Staged } else { SubnetState::Active };
        let (subnets, extra) = (wanted.entry(node).or_default(), allocate(network, family, sampled));
        let extra = extra.map(|cidr| Subnet { cidr, state }).filter(|_| subnets.len() < SUBNET_LIMIT);
        subnets.extend(extra.filter(|extra| sampled.is_some() || cluster.keeps(node, subnets, extra, network)));
    }
    (wanted, starved)
}

/// The ranges that a subnet of `network` may come from, best first. `listed` is the spec's order.
fn sources(cluster: &Cluster, aim: &Aim, listed: Option<&[IpNet]>, network: &Network, family: Family) -> Vec<IpNet> {
    // Where the target lies inside the serving range, one subnet can serve in both.
    let is_inner = |inner: &IpNet| {
        aim.target.mask(family) == network.mask(family) && network.cidrs.iter().any(|range| range.contains(inner))
    };
    let mut ranges = Vec::from_iter(aim.target.ranges(family).filter(is_inner).chain(network.ranges(family)));
    // A range that was just added waits until those in use are full, wherever the spec lists it.
    let place = |range: &IpNet| listed.and_then(|listed| listed.iter().position(|it| it == range));
    ranges.sort_by_key(|range| (!aim.target.cidrs.contains(range), !cluster.taken.overlaps(*range), place(range)));
    ranges
}

/// Every held subnet, and every address that is not for pods. A refused spec's ranges count too.
fn off_limits(cluster: &Cluster, state: &State) -> Pool {
    let mut pool = cluster.taken.clone();
    let asked = cluster.snapshot.spec().map(Settings::from_spec);
    let listed = asked.iter().chain([&state.settings]).flat_map(|s| s.service_ranges.iter().chain(&s.reserved_ranges));
    listed.chain(cluster.snapshot.service_ranges.values().flatten()).for_each(|range| pool.block(*range));
    cluster.snapshot.nodes.values().flat_map(|node| &node.addresses).for_each(|address| pool.block(*address));
    pool
}
