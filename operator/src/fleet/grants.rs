//! Finds the subnets that nodes lack: first those that a node has a claim to, and then free ones.

use std::collections::BTreeSet;

use ipnet::IpNet;
use podnet_crds::cidr::{self, Family};
use podnet_crds::{Addressing, Network, Subnet, SubnetState};

use super::extras::{self, Extra};
use super::restore;
use super::witnesses::Lost;
use super::{DesiredNetwork, Fleet, Member};
use crate::model::{Cluster, Holdings, Pool, SUBNET_LIMIT, Settings, State, elapsed, primary_subnet};

/// How long a new Node is given to get its `podCIDR` from the controller manager.
const POD_CIDR_SECONDS: i64 = 3;

/// A node that must have a subnet of one family in one network.
struct SubnetNeed<'f, 'a> {
    member: &'f Member<'a>,
    network: &'a Network,
    family: Family,
    /// The addon uses the Node's `podCIDR`, whatever podnet would choose.
    is_bound: bool,
}

impl SubnetNeed<'_, '_> {
    fn is_met_by(&self, subnet: IpNet) -> bool {
        Family::of_range(subnet) == self.family && self.network.fits(subnet)
    }

    fn pod_cidrs(&self) -> impl Iterator<Item = IpNet> {
        self.member.node.pod_cidrs.iter().filter_map(|text| cidr::parse(text).ok())
    }

    /// The `podCIDR` that it is bound to, unless it holds that.
    fn unheld_pod_cidr(&self) -> Option<IpNet> {
        if !self.is_bound {
            return None;
        }
        let given = self.pod_cidrs().find(|subnet| self.is_met_by(*subnet))?;
        if self.member.subnets.iter().any(|held| held.cidr == given) { None } else { Some(given) }
    }
}

/// The holdings with the subnets that nodes lack, and the nodes for which the target has none left.
pub fn grant<'a>(
    cluster: &Cluster<'a>,
    fleet: &Fleet<'a>,
    desired: &DesiredNetwork<'a>,
) -> (Holdings<'a>, BTreeSet<String>) {
    let (needs, extras, lost) =
        (unmet_needs(fleet, desired), extras::wanted(cluster, fleet, desired), restore::lost(cluster));
    let forgotten = extras::forgotten(cluster, fleet, desired, &lost);
    let is_idle = needs.is_empty() && extras.is_empty() && forgotten.is_empty();
    if is_idle || restore::holds_allocation(cluster, desired.state, fleet) {
        return (cluster.holdings.clone(), BTreeSet::new());
    }
    let listed = cluster.snapshot.spec().map(|spec| cidr::split(&spec.pod_network.cidrs.join(",")));
    let mut grants = Grants {
        cluster,
        desired,
        listed,
        holdings: cluster.holdings.clone(),
        pool: off_limits(cluster, desired.state),
    };
    grants.give_back(&needs, &lost, forgotten);
    grants.give_claimed(&needs);
    let starved = grants.give_free(fleet, &needs);
    for extra in extras {
        grants.give_extra(extra);
    }
    (grants.holdings, starved)
}

/// A node needs subnets where it serves from, and where it is going.
fn unmet_needs<'f, 'a>(fleet: &'f Fleet<'a>, desired: &DesiredNetwork<'a>) -> Vec<SubnetNeed<'f, 'a>> {
    let mut needs = Vec::new();
    for member in fleet.with_nodes() {
        let networks = [desired.serving_on(member.name), desired.target];
        let awaits_podnets_cidr = member.node.pod_cidrs.is_empty() && desired.state.settings.sets_pod_cidrs;
        for &network in &networks[..if desired.all_move { 2 } else { 1 }] {
            // On the other side, podnet creates the Node again with a podCIDR of its own choice.
            let is_own_side = desired.sides.is_none() || network == member.network;
            let is_bound = network.addon.addressing() == Addressing::PodCidr && !awaits_podnets_cidr && is_own_side;
            for family in network.subnet_families() {
                let need = SubnetNeed { member, network, family, is_bound };
                if primary_subnet(member.subnets, network, family).is_none() || need.unheld_pod_cidr().is_some() {
                    needs.push(need);
                }
            }
        }
    }
    needs
}

/// One pass's grants so far.
struct Grants<'g, 'a> {
    cluster: &'g Cluster<'a>,
    desired: &'g DesiredNetwork<'a>,
    /// The spec's ranges, in its order.
    listed: Option<Vec<IpNet>>,
    holdings: Holdings<'a>,
    /// What is not free.
    pool: Pool,
}

impl<'a> Grants<'_, 'a> {
    fn subnets(&mut self, node: &'a str) -> &mut Vec<Subnet> {
        self.holdings.entry(node).or_default()
    }

    fn is_met(&mut self, need: &SubnetNeed<'_, 'a>) -> bool {
        primary_subnet(self.subnets(need.member.name), need.network, need.family).is_some()
    }

    /// Meets a need with the first of `candidates` that suits it and is free.
    fn give_first(&mut self, need: &SubnetNeed<'_, 'a>, candidates: impl Iterator<Item = IpNet>) {
        if self.is_met(need) {
            return;
        }
        for cidr in candidates {
            if need.is_met_by(cidr) && self.pool.claim(cidr) {
                return self.subnets(need.member.name).push(Subnet { cidr, state: SubnetState::Staged });
            }
        }
    }

    /// After a restore of etcd, a host gets back what it had, and nobody else gets that.
    fn give_back(&mut self, needs: &[SubnetNeed<'_, 'a>], lost: &Lost, forgotten_extras: Vec<(&'a str, IpNet)>) {
        for need in needs {
            let had = lost.hosts.get(need.member.name).into_iter().flatten().copied();
            self.give_first(need, had.filter(|cidr| !need.is_bound || need.pod_cidrs().any(|own| own == *cidr)));
        }
        for (node, cidr) in forgotten_extras {
            if self.pool.claim(cidr) && self.subnets(node).len() < SUBNET_LIMIT {
                self.subnets(node).push(Subnet { cidr, state: SubnetState::Active });
            }
        }
        for range in &lost.ranges {
            self.pool.block(*range);
        }
    }

    /// Gives nodes their `podCIDRs` and the subnets that their pods are in, so that no other node takes those.
    fn give_claimed(&mut self, needs: &[SubnetNeed<'_, 'a>]) {
        for need in needs {
            if let Some(cidr) = need.unheld_pod_cidr()
                && self.pool.claim(cidr)
            {
                self.subnets(need.member.name).insert(0, Subnet { cidr, state: SubnetState::Staged });
            }
        }
        for need in needs.iter().filter(|need| !need.is_bound) {
            let (addresses, mask) = (self.cluster.addresses_on(need.member.name), need.network.mask(need.family));
            let in_use = addresses.filter_map(|address| IpNet::new(*address, mask).ok()).map(|subnet| subnet.trunc());
            self.give_first(need, in_use.chain(need.pod_cidrs()));
        }
    }

    /// Meets the other needs from what no pod uses. Returns the nodes for which the target has nothing left.
    fn give_free(&mut self, fleet: &Fleet, needs: &[SubnetNeed<'_, 'a>]) -> BTreeSet<String> {
        let (cluster, desired) = (self.cluster, self.desired);
        for pod in cluster.snapshot.pods.unordered().filter(|pod| pod.is_addressed()) {
            for address in &pod.addresses {
                self.pool.block(*address);
            }
        }
        let fits = |text: &String| cidr::parse(text).is_ok_and(|cidr| desired.serving.fits(cidr));
        let kubernetes_allocates =
            !desired.state.settings.sets_pod_cidrs && fleet.members.iter().any(|it| it.node.pod_cidrs.iter().any(fits));
        let mut starved = BTreeSet::new();
        for need in needs {
            let Member { name, node, subnets, .. } = *need.member;
            let is_new = subnets.is_empty() && !elapsed(node.created, cluster.now, POD_CIDR_SECONDS);
            let awaits_pod_cidr = kubernetes_allocates && is_new && node.pod_cidrs.is_empty();
            if need.is_bound || awaits_pod_cidr || self.is_met(need) {
                continue;
            }
            if let Some(cidr) = self.take_free(need.network, need.family) {
                self.subnets(name).push(Subnet { cidr, state: SubnetState::Staged });
            } else if need.network == desired.target {
                starved.insert(name.to_owned());
            }
        }
        starved
    }

    fn give_extra(&mut self, Extra { node, network, family, sampled }: Extra<'a>) {
        let (found, state) = match sampled {
            Some(range) => (self.pool.allocate(range, network.mask(family)), SubnetState::Staged),
            None => (self.take_free(network, family), SubnetState::Active),
        };
        let Some(cidr) = found else { return };
        let (cluster, extra) = (self.cluster, Subnet { cidr, state });
        let subnets = self.subnets(node);
        if subnets.len() < SUBNET_LIMIT && (sampled.is_some() || cluster.keeps(node, subnets, &extra, network)) {
            subnets.push(extra);
        }
    }

    fn take_free(&mut self, network: &Network, family: Family) -> Option<IpNet> {
        let ranges = sources(self.cluster, self.desired, self.listed.as_deref(), network, family);
        ranges.into_iter().find_map(|range| self.pool.allocate(range, network.mask(family)))
    }
}

/// The ranges that a subnet of `network` may come from, best first. `listed` is the spec's order.
fn sources(
    cluster: &Cluster,
    desired: &DesiredNetwork,
    listed: Option<&[IpNet]>,
    network: &Network,
    family: Family,
) -> Vec<IpNet> {
    // Where the target lies inside the serving range, one subnet can serve in both.
    let is_inner = |inner: &IpNet| {
        desired.target.mask(family) == network.mask(family) && network.cidrs.iter().any(|range| range.contains(inner))
    };
    let mut ranges = Vec::from_iter(desired.target.ranges(family).filter(is_inner).chain(network.ranges(family)));
    // A range that was just added waits until those in use are full, wherever the spec lists it.
    let place = |range: &IpNet| listed.and_then(|listed| listed.iter().position(|it| it == range));
    ranges.sort_by_key(|range| (!desired.target.cidrs.contains(range), !cluster.taken.overlaps(*range), place(range)));
    ranges
}

/// Every held subnet, and every address that is not for pods. A refused spec's ranges count too.
fn off_limits(cluster: &Cluster, state: &State) -> Pool {
    let mut pool = cluster.taken.clone();
    let asked = cluster.snapshot.spec().map(Settings::from_spec);
    let listed = asked.iter().chain([&state.settings]).flat_map(|s| s.service_ranges.iter().chain(&s.reserved_ranges));
    for range in listed.chain(cluster.snapshot.service_ranges.values().flatten()) {
        pool.block(*range);
    }
    for address in cluster.snapshot.nodes.values().flat_map(|node| &node.addresses) {
        pool.block(*address);
    }
    pool
}
