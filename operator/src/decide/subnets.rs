//! The allocator: which subnets each node should hold, and in which state.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use podnet_crds::cidr::Family;
use podnet_crds::{AddonType, Network, Subnet, SubnetState, cidr};

use super::cluster::{Cluster, active, home};
use super::fleet::{Fleet, Member};
use super::pool::Pool;
use super::restore::Lost;
use super::{Action, restore, roles};
use crate::model::elapsed;
use crate::model::state::{Settings, State};

/// How long a new Node is given to get its `podCIDR` from the controller manager.
const POD_CIDR_SECONDS: i64 = 3;

/// Where the nodes' subnets should be heading.
pub struct Aim<'a> {
    /// Every node gets a subnet in this network.
    pub target: &'a Network,
    /// New pods get their addresses from this one.
    pub serving: &'a Network,
    /// This node serves from `target` already.
    pub canary: Option<&'a str>,
    /// Nodes change sides one by one, and each serves from its own side.
    pub by_sides: bool,
    /// Every node is to end up in `target`. If not, those on the other side are waited for to go.
    pub all_move: bool,
    /// A node that serves from another subnet is switched over.
    pub switch: bool,
    /// Unused subnets outside `target` leave the peer table.
    pub withdraw: bool,
    /// No node routes the withdrawn subnets any more, so they can be freed.
    pub free: bool,
}

impl<'a> Aim<'a> {
    /// The aim when no migration runs.
    pub fn at_rest(applied: &'a Network) -> Self {
        Self {
            target: applied,
            serving: applied,
            canary: None,
            by_sides: false,
            all_move: true,
            switch: true,
            withdraw: true,
            free: true,
        }
    }

    /// The network that a node's new pods get their addresses from.
    fn serving_on<'m>(&'m self, member: &Member<'m>) -> &'m Network {
        match self.canary {
            _ if self.by_sides => member.network,
            Some(canary) if canary == member.name => self.target,
            _ => self.serving,
        }
    }

    /// The subnets that a node needs: where it serves from, and where it is going.
    fn needs<'m>(&'m self, member: &Member<'m>) -> Vec<(&'m Network, Family)> {
        let networks = [if self.by_sides { member.network } else { self.serving }]
            .into_iter()
            .chain(self.all_move.then_some(self.target));
        networks
            .flat_map(|network| network.subnet_families().into_iter().map(move |family| (network, family)))
            .collect()
    }

    /// A node's subnets that should no longer be routed.
    pub fn withdrawn(&self, cluster: &Cluster, node: &str) -> Vec<IpNet> {
        if !self.withdraw {
            return Vec::new();
        }
        let subnets = cluster.subnets(node);
        // A node with a running agent hands out addresses from its Active subnet until it has another.
        let serves = |cidr: IpNet| {
            self.target.has_subnets()
                && active(subnets, Family::of_range(cidr)) == Some(cidr)
                && cluster.may_have_pod(node, Member::is_agent)
        };
        cluster.leaving(node, self.target).filter(|cidr| !serves(*cidr) && !cluster.is_in_use(node, *cidr)).collect()
    }
}

/// What the allocator decided.
#[derive(Default)]
pub struct Allocation {
    pub actions: Vec<Action>,
    /// Nodes that need a subnet of the target when none is free.
    pub starved: BTreeSet<String>,
}

/// Brings every NodeNetwork in line with `aim`.
pub fn allocate<'a>(cluster: &Cluster<'a>, state: &State, fleet: &Fleet<'a>, aim: &'a Aim<'a>) -> Allocation {
    let mut wanted = cluster.holdings.clone();
    let starved = fill(cluster, state, fleet, aim, &mut wanted);
    let mut actions = Vec::new();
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
        if stored
            .map_or(!subnets.is_empty() || fleet.get(node).is_some() && roles::role(state, node).is_some(), |stored| {
                stored.edited || stored.subnets != subnets
            })
        {
            actions.push(Action::PutSubnets { node: node.into(), version, subnets });
        }
    }
    Allocation { actions, starved }
}

/// Makes exactly one subnet of each family Active, where the node has one that may be.
fn activate(subnets: &mut [Subnet], aim: &Aim, member: &Member) {
    let serving = aim.serving_on(member);
    for family in aim.target.subnet_families() {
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

/// Gives each node the subnets that it lacks. Returns the nodes for which the target has none left.
fn fill<'a>(
    cluster: &Cluster<'a>,
    state: &State,
    fleet: &Fleet<'a>,
    aim: &'a Aim<'a>,
    wanted: &mut BTreeMap<&'a str, Vec<Subnet>>,
) -> BTreeSet<String> {
    // Flannel uses a Node's podCIDR whatever podnet would choose, except while podnet itself is replacing that Node.
    let is_bound = |member: &Member, network: &Network| {
        let unset = member.node.pod_cidrs.is_empty() && state.settings.sets_pod_cidrs;
        network.addon == AddonType::Flannel && !unset && (!aim.by_sides || network == member.network)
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
        aim.needs(member).into_iter().any(lacks)
    };
    let needy: Vec<&Member> = fleet.members.iter().filter(lacks).collect();
    let mut starved = BTreeSet::new();
    if needy.is_empty() || restore::holds_allocation(cluster, state, fleet) {
        return starved;
    }
    let (mut pool, lost) = (off_limits(cluster, state), Lost::new(cluster));
    // After a restore of etcd, a host gets back what it had, and nobody else gets that.
    for member in &needy {
        let (had, subnets) = (lost.hosts.get(member.name), wanted.entry(member.name).or_default());
        for (network, family) in aim.needs(member) {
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
        needy.iter().flat_map(|member| aim.needs(member).into_iter().map(move |need| (member, need)))
    {
        if let Some(cidr) = displaced(member, network, family).filter(|cidr| pool.claim(*cidr)) {
            wanted.entry(member.name).or_default().insert(0, Subnet { cidr, state: SubnetState::Staged });
        }
    }
    let needs = |member: &Member<'a>| {
        Vec::from_iter(aim.needs(member).into_iter().filter(|(network, _)| !is_bound(member, network)))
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
    starved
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
