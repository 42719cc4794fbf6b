//! Which of its subnets a node keeps in a network, and which of them new pods get their addresses from.

use ipnet::IpNet;
use podnet_crds::cidr::Family;
use podnet_crds::{Network, Subnet, SubnetState};

use super::Cluster;
use crate::model::{Migration, Peer};

impl Cluster<'_> {
    /// Whether a node with these subnets keeps one of them in `network`: its [`primary_subnet`], or one that it got when that was full.
    pub fn keeps(&self, node: &str, subnets: &[Subnet], subnet: &Subnet, network: &Network) -> bool {
        let Some(primary_subnet) = primary_subnet(subnets, network, Family::of_range(subnet.cidr)) else {
            return false;
        };
        if subnet.cidr == primary_subnet {
            return true;
        }
        if network.addon.holds_one_range() || !network.fits(subnet.cidr) {
            return false;
        }
        let Some(Migration { from, to, .. }) = self.migration else { return true };
        // The subnet that a node gets in a narrower range fits the wider one too, but a rollback gives it up.
        let is_narrower = network == from && to.fits(subnet.cidr) && !to.fits(primary_subnet);
        if is_narrower && !from.has_several_ranges() && !to.has_several_ranges() {
            return false;
        }
        subnet.state != SubnetState::Staged || self.is_in_use(node, subnet.cidr)
    }

    /// The subnets of a node that have no place in `target`.
    pub fn leaving(&self, node: &str, target: &Network) -> impl Iterator<Item = IpNet> {
        let subnets = self.subnets(node);
        subnets.iter().filter(move |subnet| !self.keeps(node, subnets, subnet, target)).map(|subnet| subnet.cidr)
    }
}

/// A node's first subnet in `network`: the oldest that fits, so that a rollback returns to the previous one.
pub fn primary_subnet(subnets: &[Subnet], network: &Network, family: Family) -> Option<IpNet> {
    subnets.iter().map(|subnet| subnet.cidr).find(|cidr| Family::of_range(*cidr) == family && network.fits(*cidr))
}

/// The subnets that new pods get their addresses from.
pub fn all_active(subnets: &[Subnet]) -> impl Iterator<Item = IpNet> + Clone {
    subnets.iter().filter(|subnet| subnet.state == SubnetState::Active).map(|subnet| subnet.cidr)
}

/// The first of them in one family.
pub fn active(subnets: &[Subnet], family: Family) -> Option<IpNet> {
    all_active(subnets).find(|subnet| Family::of_range(*subnet) == family)
}

/// The subnets that a host gives out addresses from, IPv4 first. There are none while a family lacks one.
///
/// Only a subnet that the peer table gives this node qualifies. Among those, the NodeNetwork's choice comes first;
/// without one, the subnets that are `configured` now stay.
pub fn serving(own: &Peer, spec: Option<&[Subnet]>, configured: &[IpNet]) -> Vec<IpNet> {
    let asked = Vec::from_iter(all_active(spec.unwrap_or_default()));
    let kept = Vec::from_iter(configured.iter().copied().filter(|subnet| own.subnets.contains(subnet)));
    let needed = [&asked, &kept].into_iter().find(|subnets| !subnets.is_empty()).unwrap_or(&own.subnets);
    let of_family = |family: Family| {
        let listed = Vec::from_iter(own.subnets.iter().copied().filter(|subnet| Family::of_range(*subnet) == family));
        let among = |subnets: &[IpNet]| Vec::from_iter(listed.iter().copied().filter(|it| subnets.contains(it)));
        let only = if spec.is_none() && listed.len() == 1 { listed.clone() } else { Vec::new() };
        [among(&asked), among(&kept), only].into_iter().find(|subnets| !subnets.is_empty())
    };
    let families = [Family::V4, Family::V6].into_iter();
    let families = families.filter(|family| needed.iter().any(|subnet| Family::of_range(*subnet) == *family));
    families.map(of_family).collect::<Option<Vec<_>>>().unwrap_or_default().concat()
}

/// Whether a host whose CNI config has the subnets `configured` gives out addresses as `subnets` say.
pub fn serves_as(subnets: &[Subnet], configured: &[IpNet]) -> bool {
    let (mut asked, count) = (all_active(subnets), all_active(subnets).count());
    count == 0 || count == configured.len() && asked.all(|subnet| configured.contains(&subnet))
}

/// Whether new pods get all their addresses from the node's subnets in `network`.
pub fn is_switched(subnets: &[Subnet], network: &Network) -> bool {
    let switched = |family| {
        primary_subnet(subnets, network, family)
            .is_some_and(|primary_subnet| all_active(subnets).any(|it| it == primary_subnet))
    };
    !network.has_subnets()
        || network.families().into_iter().all(switched) && all_active(subnets).all(|subnet| network.fits(subnet))
}
