//! Gives a drained Flannel node the `podCIDR` of its new side.

use ipnet::IpNet;
use podnet_crds::cidr;

use super::FlannelAddon;
use crate::manifests::selects;
use crate::migrate::{MigrationContext, NodeRecreation, PhaseOutcome};
use crate::model::{
    Action, Cluster, Kubelet, Migration, Node, ObjectRef, Obstacle, Reason, State, Step, primary_subnet,
};
use crate::names;

/// The taints that the chart's operator tolerates, beside podnet's own.
const OPERATOR_TOLERATES: [&str; 4] = [
    "node-role.kubernetes.io/control-plane",
    "CriticalAddonsOnly",
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/network-unavailable",
];

impl NodeRecreation for FlannelAddon {
    fn may_start(&self, context: &MigrationContext, name: &str, outcome: &mut PhaseOutcome) -> bool {
        let (snapshot, wanted) = (context.cluster.snapshot, pod_cidrs(context.cluster, context.migration, name));
        let due = snapshot.nodes.get(name).zip(wanted);
        let Some((node, pod_cidrs)) =
            due.filter(|(node, wanted)| !node.pod_cidrs.is_empty() && !cidr::same(&node.pod_cidrs, wanted))
        else {
            return true;
        };
        if let Some(hazard) = hazard(context, name, node) {
            return outcome.require(hazard);
        }
        if snapshot.memory.rehearsed.as_deref() == Some(name)
            && !snapshot.memory.refusals.contains_key(names::SAVED_NODE_MAP)
        {
            return true;
        }
        outcome.actions.push(Action::RehearseRecreation { node: name.into(), pod_cidrs });
        outcome.require(recreating(context, name, "asking whether the Node may be deleted and created again"))
    }

    /// Once a Node has been saved, there is no way back.
    fn must_keep(&self, context: &MigrationContext, name: &str) -> bool {
        let (snapshot, origin) = (context.cluster.snapshot, context.migration.origin());
        let is_untouched = |node: &&Node| {
            let mut own = node.own_subnets();
            !node.deleting
                && own.any(|own| origin.fits(own) && !context.migration.target().fits(own))
                && context.cluster.map_version(names::SAVED_NODE_MAP).is_none()
        };
        let is_refused = snapshot.memory.refusals.contains_key(names::SAVED_NODE_MAP);
        let node = snapshot.nodes.get(name).filter(is_untouched);
        node.is_some_and(|node| context.is_halted() || is_refused || hazard(context, name, node).is_some())
    }

    fn recreate_node(&self, context: &MigrationContext, name: &str, outcome: &mut PhaseOutcome) -> bool {
        let under_way = recreating(context, name, "the Node is being created again");
        let Some((node, pod_cidrs)) =
            context.cluster.snapshot.nodes.get(name).zip(pod_cidrs(context.cluster, context.migration, name))
        else {
            return outcome.require(under_way);
        };
        if node.deleting {
            let message = "the controller manager has yet to finish deleting the Node";
            return outcome.require(recreating(context, name, message));
        }
        // A rollback asks for the very podCIDRs that a deleted Node had, and going on would drop its saved copy.
        let fits = cidr::same(&node.pod_cidrs, &pod_cidrs);
        if fits && !context.cluster.snapshot.memory.node_in_doubt {
            return true;
        }
        if !fits
            && !node.pod_cidrs.is_empty()
            && let Some(hazard) = hazard(context, name, node)
        {
            return outcome.require(hazard);
        }
        let is_bare = node.pod_cidrs.is_empty() && context.cluster.map_version(names::SAVED_NODE_MAP).is_none();
        if is_bare {
            outcome.actions.push(Action::SetPodCidrs { node: name.into(), uid: node.uid.clone(), pod_cidrs });
        } else {
            outcome.actions.push(Action::RecreateNode { node: name.into(), pod_cidrs });
        }
        outcome.require(under_way)
    }

    /// Brings back a Node that podnet deleted, and afterwards drops its saved copy. No pause, refusal or missing config
    /// holds that up: after about 44 s without their Node, its pods are deleted.
    fn restore(&self, cluster: &Cluster, state: &State) -> Option<Action> {
        let has_copy = cluster.map_version(names::SAVED_NODE_MAP);
        let Some((migration, turn)) =
            state.running().and_then(|it| Some((it, it.turn().filter(|turn| turn.step == Step::Recreating)?)))
        else {
            return has_copy.map(|version| Action::DeleteMap { name: names::SAVED_NODE_MAP.into(), version });
        };
        let missing = has_copy.is_some() && cluster.snapshot.nodes.get(&turn.node).is_none();
        if !missing {
            return None;
        }
        let pod_cidrs = pod_cidrs(cluster, migration, &turn.node)?;
        Some(Action::RecreateNode { node: turn.node.clone(), pod_cidrs })
    }
}

/// The node's subnets on the target side.
fn pod_cidrs(cluster: &Cluster, migration: &Migration, node: &str) -> Option<Vec<IpNet>> {
    let target = migration.target();
    let primary_subnets =
        target.families().into_iter().map(|family| primary_subnet(cluster.subnets(node), target, family));
    let mut wanted: Vec<IpNet> = primary_subnets.collect::<Option<_>>()?;
    cluster.order_families(&mut wanted);
    Some(wanted)
}

fn hazard(context: &MigrationContext, name: &str, node: &Node) -> Option<Vec<Obstacle>> {
    let why = recreation_hazard(context.cluster, name, node)?;
    Some(vec![Reason::NodeRecreation.at(ObjectRef::node(name), format!("{why}: change that, or set the range back"))])
}

fn recreating(context: &MigrationContext, name: &str, message: &str) -> Vec<Obstacle> {
    let refusal = context.cluster.snapshot.memory.refusals.get(names::SAVED_NODE_MAP);
    let fix = "set the chart's flannel.recreateNodes to true, or let admission allow it";
    let refusal = refusal.map(|why| format!("the API server refuses to re-create the Node: {fix}. It says: {why}"));
    vec![Reason::Recreating.at(ObjectRef::node(name), refusal.as_deref().unwrap_or(message))]
}

/// Why a Node must not be deleted, even for a moment.
pub fn recreation_hazard(cluster: &Cluster, name: &str, node: &Node) -> Option<String> {
    let tolerated = |key: &str| key.starts_with("podnet.dev/") || OPERATOR_TOLERATES.contains(&key);
    let operator = cluster.snapshot.pods.in_namespace(names::NAMESPACE).find(|(_, pod)| pod.is(names::OPERATOR));
    let could_host = |(other, node): (&str, &Node)| {
        let hosts = cluster.pods_on(other).any(|(_, pod)| pod.is(names::OPERATOR));
        let mut selector = operator.iter().flat_map(|(_, pod)| &pod.template.node_selector);
        let selected = selector.all(|(key, value)| node.labels.get(key) == Some(value));
        let open =
            selected && node.taints.iter().all(|taint| taint.effect == "PreferNoSchedule" || tolerated(&taint.key));
        other != name && node.kubelet != Kubelet::Unreachable && selects(&Default::default(), node) && (hosts || open)
    };
    if let Some(manager) = node.machine_manager {
        Some(format!("{manager} removes or replaces the machine when its Node is deleted"))
    } else if node.labels.get("node-role.kubernetes.io/etcd").is_some_and(|value| value == "true") {
        Some("k3s removes the etcd member when its Node is deleted".into())
    } else if node.has_finalizer {
        Some("the Node has a finalizer, so deleting it sets off more than podnet can undo".into())
    } else if !cluster.snapshot.nodes.iter().any(could_host) {
        Some("no other node could run the operator, which has to create this Node again".into())
    } else {
        None
    }
}
