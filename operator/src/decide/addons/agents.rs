//! The addons that podnet runs itself: the peer table tells each node's agent what to do, and the agent vouches for it.

use std::collections::BTreeSet;

use ipnet::IpNet;
use podnet_crds::Network;

use super::Ipam;
use crate::addon::{self, Workload};
use crate::decide::cluster::Cluster;
use crate::decide::fleet::{Fleet, Member};
use crate::decide::migration::{Driver, Work};
use crate::decide::status::Standing;
use crate::decide::subnets::{Aim, Allocation};
use crate::decide::{Action, RangeUse, nodes, publish, rollout, subnets};
use crate::model::objects::Node;
use crate::model::reason::Obstacle;
use crate::model::state::State;

pub struct Agents;

impl Ipam for Agents {
    fn workloads(&self, state: &State) -> Vec<Workload> {
        addon::workloads(&state.template, &state.applied.cidrs)
    }

    fn judge<'a>(
        &self,
        cluster: &'a Cluster<'a>,
        state: &'a State,
        workloads: &[Workload],
        (name, node): (&'a str, &'a Node),
    ) -> Member<'a> {
        Member::by_agent(cluster, state, workloads, name, node)
    }

    fn allocate<'a>(&self, cluster: &Cluster<'a>, state: &State, fleet: &Fleet<'a>, aim: &'a Aim<'a>) -> Allocation {
        let mut allocation = subnets::allocate(cluster, state, fleet, aim);
        allocation.actions.splice(..0, publish::publish(cluster, state, fleet, aim));
        allocation
    }

    fn keep_nodes(&self, cluster: &Cluster, state: &State, fleet: &Fleet) -> Vec<Action> {
        nodes::annotate(cluster, state, fleet)
    }

    fn roll_out(
        &self,
        cluster: &Cluster,
        fleet: &Fleet,
        held: bool,
        state: &mut State,
        actions: &mut Vec<Action>,
    ) -> Standing {
        rollout::step(cluster, fleet, held, state, actions)
    }

    fn range_use(&self, cluster: &Cluster, network: &Network, range: IpNet) -> Option<RangeUse> {
        let held = cluster.holdings.values().flatten().filter(|subnet| range.contains(&subnet.cidr));
        network.has_subnets().then(|| RangeUse::new(network, range, held.count()))
    }

    fn moves(&self, driver: &Driver, member: &Member) -> bool {
        driver.cluster.leaving(member.name, &driver.migration.to).next().is_some()
    }

    fn prepare(&self, driver: &Driver, starved: &BTreeSet<String>, work: &mut Work) -> bool {
        work.require(driver.unprepared(starved))
    }

    fn switch(&self, driver: &Driver, starved: &BTreeSet<String>, work: &mut Work) -> bool {
        work.require(driver.unswitched(starved))
    }

    fn still_used(&self, driver: &Driver) -> Vec<Obstacle> {
        driver.used_on_hosts()
    }

    fn retire(&self, driver: &Driver, work: &mut Work) -> bool {
        work.require(driver.not_dropped())
    }
}
