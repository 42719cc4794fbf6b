//! The allocator: which subnets each node should hold, and in which state.

use std::collections::BTreeSet;

use podnet_crds::cidr::Family;
use podnet_crds::{Subnet, SubnetState};

use super::grants::grant;
use super::{DesiredNetwork, Fleet, Member, publish};
use crate::model::{Action, Cluster, active, primary_subnet};

/// What the allocator decided.
#[derive(Default)]
pub struct Allocation {
    pub actions: Vec<Action>,
    /// Nodes that need a subnet of the target when none is free.
    pub starved: BTreeSet<String>,
}

/// Brings the peer table and every NodeNetwork in line with `desired`.
pub fn allocate<'a>(cluster: &Cluster<'a>, fleet: &Fleet<'a>, desired: &DesiredNetwork<'a>) -> Allocation {
    if fleet.tracker.is_some() {
        return Allocation::default();
    }
    let mut actions = publish::publish(cluster, fleet, desired);
    let (holdings, starved) = grant(cluster, fleet, desired);
    for (node, mut subnets) in holdings {
        let version = cluster.snapshot.node_networks.version(node);
        if cluster.is_released(node) {
            // Its subnets stay taken until the table has let go of them.
            if let Some(version) = version
                && !cluster.table.peers.contains_key(node)
            {
                actions.push(Action::DeleteNodeNetwork { node: node.into(), version });
            }
            continue;
        }
        if desired.free {
            let withdrawn = desired.withdrawn(cluster, node);
            subnets.retain(|subnet| !withdrawn.contains(&subnet.cidr) || cluster.table.lists(node, subnet.cidr));
        }
        let member = fleet.get(node).filter(|member| member.has_node());
        if let Some(member) = member {
            subnets = activated(cluster, &subnets, desired, member);
        }
        let needs_write = match cluster.snapshot.node_networks.get(node) {
            Some(stored) => stored.edited || stored.subnets != subnets,
            None => !subnets.is_empty() || member.is_some() && desired.role(node).is_some(),
        };
        if needs_write {
            actions.push(Action::PutSubnets { node: node.into(), version, subnets });
        }
    }
    Allocation { actions, starved }
}

/// A node's subnets, with those Active that it keeps in the network which it serves from.
fn activated(cluster: &Cluster, subnets: &[Subnet], desired: &DesiredNetwork, member: &Member) -> Vec<Subnet> {
    let serving = desired.serving_now(member.name);
    let mut next = subnets.to_vec();
    for subnet in &mut next {
        let family = Family::of_range(subnet.cidr);
        let has_one_there = primary_subnet(subnets, serving, family).is_some();
        // Without a subnet to switch to, the node goes on serving from what it has.
        let switches = if desired.switch {
            has_one_there || serving.has_subnets() && serving.range(family).is_none()
        } else {
            has_one_there && active(subnets, family).is_none()
        };
        if !switches {
            continue;
        }
        if cluster.keeps(member.name, subnets, subnet, serving) {
            subnet.state = SubnetState::Active;
        } else if subnet.state == SubnetState::Active {
            let serves_later = primary_subnet(subnets, desired.target, family) == Some(subnet.cidr);
            subnet.state = if serves_later { SubnetState::Staged } else { SubnetState::Draining };
        }
    }
    next
}
