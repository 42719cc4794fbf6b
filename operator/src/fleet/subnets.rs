//! The allocator: which subnets each node should hold, and in which state.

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

/// The network that a node's new pods get their addresses from, leaving the canary aside.
fn serving_on<'a>(aim: &Aim<'a>, member: &Member<'a>) -> &'a Network {
    aim.sides.map_or(aim.serving, |_| member.network)
}

/// The subnets that a node needs: where it serves from, and where it is going.
fn wants<'a>(aim: &Aim<'a>, member: &Member<'a>) -> Vec<(&'a Network, Family)> {
    let networks = [serving_on(aim, member)].into_iter().chain(aim.all_move.then_some(aim.target));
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
            activate(&mut subnets, aim, member);
        }
        let is_needed = || !subnets.is_empty() || fleet.get(node).is_some() && aim.role(node).is_some();
        if stored.map_or_else(is_needed, |stored| stored.edited || stored.subnets != subnets) {
            actions.push(Action::PutSubnets { node: node.into(), version, subnets });
        }
    }
    Allocation { actions, starved }
}

/// Makes exactly one subnet of each family Active, where the node has one that may be.
fn activate(subnets: &mut [Subnet], aim: &Aim, member: &Member) {
    let serving = if aim.canary == Some(member.name) { aim.target } else { serving_on(aim, member) };
    // A node that has yet to move to a network without subnets still needs its own.
    for family in if aim.target.has_subnets() { aim.target } else { serving }.subnet_families() {
        let (current, due) = (active(subnets, family), home(subnets, serving, family));
        let chosen = if aim.switch { due.or(current) } else { current.or(due) };
        let staged = home(subnets, aim.target, family);
        for subnet in subnets.iter_mut().filter(|subnet| Family::of_range(subnet.cidr) == family) {
            subnet.state = match subnet.state {
                _ if Some(subnet.cidr) == chosen => SubnetState::Active,
                SubnetState::Active if Some(subnet.cidr) == staged => SubnetState::Staged,
                SubnetState::Active => SubnetState::Draining,
                state => state,
            };
        }
    }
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
    let mut starved = BTreeSet::new();
    if needy.is_empty() || restore::holds_allocation(cluster, state, fleet) {
        return (wanted, starved);
    }
    let (mut pool, lost) = (off_limits(cluster, state), Lost::new(cluster));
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
        let pods = cluster.pods_on(member.name).iter().filter(|(_, pod)| pod.is_addressed());
        let in_use = pods.flat_map(|(_, pod)| &pod.addresses).filter_map(|a| IpNet::new(*a, network.mask(family)).ok());
        let mut claims = in_use.map(|subnet| subnet.trunc()).chain(own(member));
        let suits = |cidr: &IpNet| Family::of_range(*cidr) == family && network.fits(*cidr);
        give(member, network, family, &mut || claims.find(|cidr| suits(cidr) && pool.claim(*cidr)));
    }
    cluster.addressed_pods().flat_map(|(_, pod)| &pod.addresses).for_each(|address| pool.block(*address));

    let fits = |text: &String| cidr::parse(text).is_ok_and(|cidr| aim.serving.fits(cidr));
    let kubernetes_allocates =
        !state.settings.sets_pod_cidrs && fleet.members.iter().any(|member| member.node.pod_cidrs.iter().any(fits));
    for member in needy {
        let is_new = !elapsed(member.node.created, cluster.now, POD_CIDR_SECONDS);
        if kubernetes_allocates && is_new && member.node.pod_cidrs.is_empty() && member.subnets.is_empty() {
            continue;
        }
        for (network, family) in needs(member) {
            // Where the target lies inside the serving range, one subnet can serve in both.
            let (range, mask) = (network.range(family), network.mask(family));
            let inner = aim.target.range(family).filter(|inner| range.is_some_and(|range| range.contains(inner)));
            let inner = inner.filter(|_| aim.target.mask(family) == mask);
            let mut find = || [inner, range].into_iter().flatten().find_map(|range| pool.allocate(range, mask));
            if !give(member, network, family, &mut find) && network == aim.target {
                starved.insert(member.name.to_owned());
            }
        }
    }
    (wanted, starved)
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
