//! Flannel's adoption, settings and findings. Its subnets are the Nodes' own `podCIDR`s.

use ipnet::IpNet;
use podnet_crds::{AddonType, MigrateBy, Network, NetworkConfigSpec, NodeAllocator, cidr};

use super::{Addon, Found, remove_unused};
use crate::addon::flannel;
use crate::decide::Action;
use crate::decide::cluster::{Cluster, KeyedPod};
use crate::decide::findings::{Proposal, allocating_managers};
use crate::decide::fleet::Fleet;
use crate::model::object_ref::{CONFIG, ObjectRef};
use crate::model::objects::{Component, Kubelet, Node, UsualFlannel};
use crate::model::reason::{Finding, Reason};
use crate::model::snapshot::Snapshot;
use crate::model::state::{Migration, State, Template};
use crate::names;

const MANAGER: ObjectRef = ObjectRef::fixed("Pod", "kube-system/kube-controller-manager");
const HAND_OVER: &str = "set --allocate-node-cidrs=false on every controller manager, leaving --cluster-cidr as it is, \
                         then set spec.addon.flannel.nodeAllocator to Podnet";

pub struct Flannel;

/// What the spec asks for. Its unset fields take an adopted install's values.
fn wanted(spec: &NetworkConfigSpec, state: &State) -> flannel::Settings {
    state.adopted_flannel.clone().unwrap_or_default().with(&spec.addon)
}

fn is_adopted(state: &State, usual: &UsualFlannel) -> bool {
    state.adopted_flannel_uid.as_ref() == Some(&usual.uid)
}

/// Other Flannels beside podnet's. They would write the same files on each host.
pub fn rivals<'a>(snapshot: &'a Snapshot, state: &'a State) -> impl Iterator<Item = Finding> + 'a {
    let message = "a second Flannel, which podnet has not adopted and leaves alone, can undo what podnet's sets up: delete \
                   it, and stop whatever installed it";
    let others = snapshot.flannel_pods.iter().filter(|(_, usual)| !is_adopted(state, usual));
    others.map(move |(key, _)| Reason::ForeignNetwork.risk(ObjectRef::new("DaemonSet", key), message))
}

impl Addon for Flannel {
    fn find(&self, snapshot: &Snapshot, _: &[IpNet]) -> Option<Found> {
        let (key, installed) = snapshot.installed_flannel()?;
        Some(Found::adoptable("Flannel", ObjectRef::new("DaemonSet", key), installed.map(|(network, _)| network)))
    }

    fn take_over(&self, snapshot: &Snapshot, state: &mut State) {
        let rendered =
            snapshot.daemon_sets.get(&names::key(flannel::NAME)).and_then(|it| it.flannel.as_deref().cloned());
        if rendered.is_none() && snapshot.table().header.is_none() {
            state.adopted_flannel_uid = snapshot.flannel_pods.values().next().map(|usual| usual.uid.clone());
        }
        if let Some(settings) = rendered.or_else(|| Some(snapshot.installed_flannel()?.1.ok()?.1)) {
            (state.template.flannel, state.adopted_flannel) = (Some(settings.clone()), Some(settings));
        }
    }

    /// For a state that lacks the UID. An install that came after podnet's own Flannel is not what `adopt` was set for.
    fn adopt(&self, snapshot: &Snapshot, spec: &NetworkConfigSpec, state: &mut State) {
        if spec.addon.adopt && state.adopted_flannel.is_some() && state.adopted_flannel_uid.is_none() {
            let own = snapshot.daemon_sets.get(&names::key(flannel::NAME));
            let usual = snapshot.flannel_pods.values().find(|usual| own.is_some_and(|own| usual.created < own.created));
            state.adopted_flannel_uid = usual.map(|usual| usual.uid.clone());
        }
    }

    fn forget(&self, state: &mut State) {
        (state.template.flannel, state.adopted_flannel, state.adopted_flannel_uid) = (None, None, None);
    }

    fn configure(&self, spec: &NetworkConfigSpec, state: &State, template: &mut Template) {
        let named = spec.addon.kind == AddonType::Flannel;
        template.flannel = state.template.flannel.clone().map(|last| if named { wanted(spec, state) } else { last });
    }

    fn tidy(&self, cluster: &Cluster, state: &State, fleet: &Fleet) -> Vec<Action> {
        // The adopted Flannel runs on beside podnet's until that works everywhere, so no node is ever without one.
        let usual = cluster.snapshot.flannel_pods.iter().find(|(_, usual)| is_adopted(state, usual));
        let usual = usual.filter(|_| fleet.members.iter().all(|member| member.working || !member.is_reachable()));
        let is_usual =
            |(_, pod): &KeyedPod| pod.shape.owner.as_ref().is_some_and(|it| it.name == flannel::USUAL_DAEMON_SET);
        let usual = usual.filter(|_| !fleet.excluded.iter().any(|node| cluster.pods_on(node).iter().any(is_usual)));
        let usual = usual.and_then(|(key, usual)| {
            Some(Action::RemoveUsualFlannel { namespace: key.split('/').next()?.into(), uid: usual.uid.clone() })
        });
        let workload = || flannel::workload(&state.template, &Default::default());
        remove_unused(cluster, fleet, flannel::NAME, workload).into_iter().chain(usual).collect()
    }

    fn fixed_settings(&self, spec: &NetworkConfigSpec, state: &State) -> Vec<Finding> {
        let refusal = |running| {
            let message = format!(
                "spec.addon.flannel.backend cannot change on a running Flannel, since nodes on different backends ignore \
                 each other: set it to {}",
                serde_json::json!(running)
            );
            Reason::AddonSettingChange.error(CONFIG, message)
        };
        let running = state.template.flannel.iter().map(flannel::Settings::backend);
        running.filter(|running| *running != wanted(spec, state).backend()).map(refusal).collect()
    }

    fn check_install(&self, cluster: &Cluster, spec: &NetworkConfigSpec) -> Vec<Finding> {
        two_allocators(cluster, spec)
    }

    fn check_at_rest(&self, cluster: &Cluster, spec: &NetworkConfigSpec, _: &Network) -> Vec<Finding> {
        let rivals = cluster.snapshot.state().into_iter().flat_map(|state| rivals(cluster.snapshot, state));
        two_allocators(cluster, spec).into_iter().chain(rivals).collect()
    }

    fn check_target(&self, cluster: &Cluster, spec: &NetworkConfigSpec, proposal: &Proposal) -> Vec<Finding> {
        match Migration::is_node_by_node(&proposal.from, &proposal.to) {
            true => new_pod_cidrs(cluster, spec, proposal),
            false => widening(cluster, spec, &proposal.to),
        }
    }

    fn check_running(&self, cluster: &Cluster, migration: &Migration) -> Vec<Finding> {
        if migration.drain.is_some() { certain_crashes(cluster, &migration.to) } else { Vec::new() }
    }
}

/// Refuses a second allocator.
fn two_allocators(cluster: &Cluster, spec: &NetworkConfigSpec) -> Vec<Finding> {
    let managers = allocating_managers(cluster)
        .filter(|_| spec.addon.kind == AddonType::Flannel && spec.addon.node_allocator() == NodeAllocator::Podnet);
    let message = "nodeAllocator is Podnet, but the controller manager gives Nodes their ranges too: \
                   set --allocate-node-cidrs=false on it, or nodeAllocator to ControllerManager";
    managers.map(|(key, _)| Reason::ControllerManagerRange.error(ObjectRef::pod(key), message)).collect()
}

/// The controller managers that a Node in the new range would crash.
fn certain_crashes(cluster: &Cluster, to: &Network) -> Vec<Finding> {
    let error = |(key, range)| {
        let message =
            format!("the controller manager allocates from --cluster-cidr={range}, and {}: {HAND_OVER}", crash(to));
        Reason::ControllerManagerRange.error(ObjectRef::pod(key), message)
    };
    allocating_managers(cluster).map(error).collect()
}

fn crash(to: &Network) -> String {
    format!("it crashes at its next start once a Node has a podCIDR in {}", cidr::join(&to.cidrs))
}

fn unseen_manager(cluster: &Cluster, to: &Network) -> Option<Finding> {
    let message = format!(
        "unknown: the controller manager's flags cannot be seen. If it allocates, {}: make sure that it has --allocate-node-cidrs=false",
        crash(to)
    );
    cluster
        .snapshot
        .component(Component::ControllerManager)
        .next()
        .is_none()
        .then(|| Reason::ControllerManagerRange.risk(MANAGER, message))
}

/// What a wider range takes. Only podnet would give a Node a subnet outside the controller manager's.
fn widening(cluster: &Cluster, spec: &NetworkConfigSpec, to: &Network) -> Vec<Finding> {
    let unseen = unseen_manager(cluster, to).filter(|_| spec.addon.node_allocator() == NodeAllocator::Podnet);
    two_allocators(cluster, spec).into_iter().chain(unseen).collect()
}

/// What it takes to give Nodes subnets of a new range.
fn new_pod_cidrs(cluster: &Cluster, spec: &NetworkConfigSpec, proposal: &Proposal) -> Vec<Finding> {
    let mut findings = certain_crashes(cluster, &proposal.to);
    if findings.is_empty() && spec.addon.node_allocator() == NodeAllocator::ControllerManager {
        let message = format!(
            "nodeAllocator says that the controller manager allocates, and {}: {HAND_OVER}",
            crash(&proposal.to)
        );
        findings.push(Reason::ControllerManagerRange.error(MANAGER, message));
    } else {
        findings.extend(unseen_manager(cluster, &proposal.to));
    }
    if spec.addon.migrate_by() == MigrateBy::Replacement {
        return findings;
    }
    let instead = "set spec.addon.flannel.migrateBy to Replacement, or move to Builtin";
    for (name, node) in cluster
        .snapshot
        .nodes
        .iter()
        .filter(|(name, _)| !cluster.subnets(name).is_empty() || cluster.snapshot.state().is_none())
    {
        let why = recreation_hazard(cluster, name, node);
        findings
            .extend(why.map(|why| Reason::NodeRecreation.error(ObjectRef::node(name), format!("{why}: {instead}"))));
    }
    let message = "a Node's podCIDR cannot change, so each Node object is saved, deleted and created again. Controllers \
                   that react to a deleted Node will see that";
    findings.push(Reason::NodeRecreation.risk(CONFIG, format!("{message}: accept it, or {instead}")));
    findings
}

/// Why a Node must not be deleted, even for a moment.
pub fn recreation_hazard(cluster: &Cluster, name: &str, node: &Node) -> Option<String> {
    // The taints that the chart's operator tolerates.
    let tolerated = |key: &str| {
        key.starts_with("podnet.dev/")
            || [
                "node-role.kubernetes.io/control-plane",
                "CriticalAddonsOnly",
                "node.kubernetes.io/not-ready",
                "node.kubernetes.io/network-unavailable",
            ]
            .contains(&key)
    };
    let operator = cluster.snapshot.pods.in_namespace(names::NAMESPACE).find(|(_, pod)| pod.is(names::OPERATOR));
    let could_host = |(other, node): (&str, &Node)| {
        let hosts = cluster.pods_on(other).iter().any(|(_, pod)| pod.is(names::OPERATOR));
        let selected = operator
            .iter()
            .flat_map(|(_, pod)| &pod.shape.node_selector)
            .all(|(key, value)| node.labels.get(key) == Some(value));
        let open =
            selected && node.taints.iter().all(|taint| taint.effect == "PreferNoSchedule" || tolerated(&taint.key));
        other != name
            && node.kubelet != Kubelet::Unreachable
            && crate::addon::selects(&Default::default(), node)
            && (hosts || open)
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
