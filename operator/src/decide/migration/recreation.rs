//! Gives a drained Flannel node the `podCIDR` of its new side.

use ipnet::IpNet;
use podnet_crds::{AddonType, cidr};

use super::{Driver, Work};
use crate::decide::Action;
use crate::decide::addons::recreation_hazard;
use crate::decide::cluster::{Cluster, home};
use crate::model::object_ref::ObjectRef;
use crate::model::objects::Node;
use crate::model::reason::{Obstacle, Reason};
use crate::model::roles::Step;
use crate::model::state::{Migration, State};
use crate::names;

/// The node's subnets on the target side.
fn pod_cidrs(cluster: &Cluster, migration: &Migration, node: &str) -> Option<Vec<IpNet>> {
    let target = migration.target();
    let mut wanted: Vec<IpNet> = target
        .families()
        .into_iter()
        .map(|family| home(cluster.subnets(node), target, family))
        .collect::<Option<_>>()?;
    cluster.order_families(&mut wanted);
    Some(wanted)
}

/// Brings back a Node that podnet deleted, and afterwards drops its saved copy. No pause, refusal or missing config
/// holds that up: after about 44 s without their Node, its pods are deleted.
pub fn restore_node(cluster: &Cluster, state: &State) -> Option<Action> {
    let has_copy = cluster.map_version(names::SAVED_NODE_MAP);
    let Some((migration, turn)) =
        state.running().and_then(|it| Some((it, it.turn().filter(|turn| turn.step == Step::Recreating)?)))
    else {
        return has_copy.map(Action::DropSavedNode);
    };
    let missing = has_copy.is_some() && cluster.snapshot.nodes.get(&turn.node).is_none();
    let pod_cidrs = pod_cidrs(cluster, migration, &turn.node).filter(|_| missing)?;
    Some(Action::RecreateNode { node: turn.node.clone(), pod_cidrs })
}

impl Driver<'_> {
    /// Whether a node's turn may start. One whose Node could not be re-created keeps its pods and its network.
    pub(super) fn may_recreate(&self, name: &str, work: &mut Work) -> bool {
        let (snapshot, flannel) = (self.cluster.snapshot, self.migration.target().addon == AddonType::Flannel);
        let wanted = pod_cidrs(self.cluster, self.migration, name).filter(|_| flannel);
        let due = snapshot.nodes.get(name).zip(wanted);
        let Some((node, pod_cidrs)) =
            due.filter(|(node, wanted)| !node.pod_cidrs.is_empty() && !cidr::same(&node.pod_cidrs, wanted))
        else {
            return true;
        };
        if let Some(hazard) = self.hazard(name, node) {
            return work.require(hazard);
        }
        if snapshot.memory.rehearsed.as_deref() == Some(name)
            && !snapshot.memory.refusals.contains_key(names::SAVED_NODE_MAP)
        {
            return true;
        }
        work.actions.push(Action::RehearseRecreation { node: name.into(), pod_cidrs });
        work.require(self.recreating(name, "asking whether the Node may be deleted and created again"))
    }

    /// Whether a Node that is about to be deleted must stay after all. Once it has been saved, there is no way back.
    pub(super) fn must_keep_node(&self, name: &str) -> bool {
        let (snapshot, origin) = (self.cluster.snapshot, self.migration.origin());
        let is_untouched = |node: &&Node| {
            let mut own = node.pod_cidrs.iter().flat_map(|text| cidr::split(text));
            !node.deleting
                && own.any(|own| origin.fits(own) && !self.migration.target().fits(own))
                && self.cluster.map_version(names::SAVED_NODE_MAP).is_none()
        };
        let is_refused = snapshot.memory.refusals.contains_key(names::SAVED_NODE_MAP);
        let node = snapshot.nodes.get(name).filter(is_untouched);
        node.is_some_and(|node| self.halted || is_refused || self.hazard(name, node).is_some())
    }

    /// Returns whether the Node has its new `podCIDR`.
    pub(super) fn recreate(&self, name: &str, work: &mut Work) -> bool {
        let under_way = self.recreating(name, "the Node is being created again");
        let Some((node, pod_cidrs)) =
            self.cluster.snapshot.nodes.get(name).zip(pod_cidrs(self.cluster, self.migration, name))
        else {
            return work.require(under_way);
        };
        if node.deleting {
            return work.require(self.recreating(name, "the controller manager has yet to finish deleting the Node"));
        }
        if cidr::same(&node.pod_cidrs, &pod_cidrs) {
            return true;
        }
        if let Some(hazard) = self.hazard(name, node).filter(|_| !node.pod_cidrs.is_empty()) {
            return work.require(hazard);
        }
        work.actions.push(
            match node.pod_cidrs.is_empty() && self.cluster.map_version(names::SAVED_NODE_MAP).is_none() {
                true => Action::SetPodCidrs { node: name.into(), uid: node.uid.clone(), pod_cidrs },
                false => Action::RecreateNode { node: name.into(), pod_cidrs },
            },
        );
        work.require(under_way)
    }

    fn hazard(&self, name: &str, node: &Node) -> Option<Vec<Obstacle>> {
        let why = recreation_hazard(self.cluster, name, node)?;
        Some(vec![
            Reason::NodeRecreation.at(ObjectRef::node(name), format!("{why}: change that, or set the range back")),
        ])
    }

    fn recreating(&self, name: &str, message: &str) -> Vec<Obstacle> {
        let refusal = self.cluster.snapshot.memory.refusals.get(names::SAVED_NODE_MAP);
        let fix = "set the chart's flannel.recreateNodes to true, or let admission allow it";
        let refusal = refusal.map(|why| format!("the API server refuses to re-create the Node: {fix}. It says: {why}"));
        vec![Reason::Recreating.at(ObjectRef::node(name), refusal.as_deref().unwrap_or(message))]
    }
}
