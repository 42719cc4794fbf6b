//! Calico, which podnet does not install. It tracks calico-node, and moves pods from one of Calico's pools to another.

mod findings;
mod nodes;
mod pools;
mod selectors;

use std::collections::BTreeSet;

use ipnet::IpNet;
use podnet_crds::{Network, NetworkConfigSpec, Rollout};

use super::{Addon, Found, Ipam};
use crate::addon::Workload;
use crate::decide::cluster::Cluster;
use crate::decide::findings::{Proposal, controller_manager};
use crate::decide::fleet::{Fleet, Member};
use crate::decide::migration::{Driver, Work};
use crate::decide::status::Standing;
use crate::decide::subnets::{Aim, Allocation};
use crate::decide::{Action, RangeUse, rollout};
use crate::model::objects::Node;
use crate::model::reason::{Finding, Obstacle};
use crate::model::selector::Labels;
use crate::model::snapshot::Snapshot;
use crate::model::state::State;

pub use pools::{POOL_WRITES, PoolWrite};

pub(super) struct Calico;

impl Addon for Calico {
    fn ipam(&self) -> &'static dyn Ipam {
        &Self
    }

    fn find(&self, snapshot: &Snapshot, wanted: &[IpNet]) -> Option<Found> {
        Some(Found {
            object: "Calico's pools".into(),
            network: findings::network(snapshot, wanted),
            needs_consent: None,
        })
    }

    fn check_at_rest(&self, cluster: &Cluster, spec: &NetworkConfigSpec, applied: &Network) -> Vec<Finding> {
        findings::at_rest(cluster, spec, applied)
    }

    fn check_target(&self, cluster: &Cluster, _: &NetworkConfigSpec, proposal: &Proposal) -> Vec<Finding> {
        let own = Some(proposal).filter(|it| it.from.addon == it.to.addon).map(|it| findings::before_move(cluster, it));
        [own.unwrap_or_default(), controller_manager(cluster)].concat()
    }
}

impl Ipam for Calico {
    fn workloads(&self, _: &State) -> Vec<Workload> {
        Vec::new()
    }

    fn judge<'a>(
        &self,
        cluster: &'a Cluster<'a>,
        state: &'a State,
        _: &[Workload],
        node: (&'a str, &'a Node),
    ) -> Member<'a> {
        nodes::judge(cluster, state, node)
    }

    fn allocate<'a>(&self, _: &Cluster<'a>, _: &State, _: &Fleet<'a>, _: &'a Aim<'a>) -> Allocation {
        Allocation::default()
    }

    fn keep_nodes(&self, cluster: &Cluster, state: &State, _: &Fleet) -> Vec<Action> {
        if state.running().is_some() { Vec::new() } else { pools::unlabel(cluster.snapshot) }
    }

    fn roll_out(&self, cluster: &Cluster, fleet: &Fleet, _: bool, state: &mut State, _: &mut Vec<Action>) -> Standing {
        // Calico's DaemonSet sets its own pace, so there is nothing to pause.
        let pace = cluster.snapshot.spec().map(|spec| spec.rollout.clone()).unwrap_or_default();
        rollout::assess(cluster, fleet, &Rollout { paused: false, ..pace }, false, state)
    }

    fn range_use(&self, cluster: &Cluster, network: &Network, range: IpNet) -> Option<RangeUse> {
        Some(RangeUse::new(network, range, cluster.snapshot.calico.blocks_in(range).count()))
    }

    fn moves(&self, _: &Driver, _: &Member) -> bool {
        true
    }

    fn canary_annotations(&self, driver: &Driver) -> Labels {
        pools::canary_annotations(driver)
    }

    fn prepare(&self, driver: &Driver, _: &BTreeSet<String>, work: &mut Work) -> bool {
        pools::prepare(driver, work)
    }

    fn switch(&self, driver: &Driver, _: &BTreeSet<String>, work: &mut Work) -> bool {
        pools::switch(driver, work)
    }

    fn still_used(&self, driver: &Driver) -> Vec<Obstacle> {
        pools::still_used(driver)
    }

    fn retire(&self, driver: &Driver, work: &mut Work) -> bool {
        pools::retire(driver, work)
    }
}
