//! Flannel's findings.

use podnet_crds::{AddonType, MigrateBy, Network, NetworkConfigSpec, NodeAllocator, cidr};

use super::FlannelAddon;
use super::recreation::recreation_hazard;
use super::settings::{backend, is_adopted, wanted};
use super::sources::installs;
use crate::model::{
    CONFIG, Cluster, Component, Finding, MigrationKind, ObjectRef, Obstacle, Reason, Right, Snapshot, State,
    allocating_managers,
};
use crate::plan::{Change, MANAGER, Preflight, Proposal};

const HAND_OVER: &str = "set --allocate-node-cidrs=false on every controller manager, leaving --cluster-cidr as it is, \
                         then set spec.addon.flannel.nodeAllocator to Podnet";

/// Another Flannel beside podnet's would write the same files on each host.
const RIVAL: &str = "a second Flannel, which podnet has not adopted and leaves alone, can undo what podnet's sets up: \
                     delete it, and stop whatever installed it";

impl Preflight for FlannelAddon {
    fn carrier(&self, state: &State) -> String {
        match state.template.flannel.as_ref().map(|it| &it.net_conf["Backend"]).filter(|it| it["Type"] != "host-gw") {
            Some(backend) => format!("the tunnel's UDP {}", backend["Port"].as_u64().unwrap_or(8472)),
            None => "packets with pod addresses on the nodes' link".into(),
        }
    }

    fn enforces_policy(&self, state: &State) -> bool {
        state.template.flannel.as_ref().is_some_and(|settings| settings.policy.is_some())
    }

    fn is_bare(&self) -> bool {
        true
    }

    fn fixed_settings(&self, spec: &NetworkConfigSpec, state: &State) -> Vec<Finding> {
        let refusal = |running| {
            let message = format!(
                "spec.addon.flannel.backend cannot change on a running Flannel, since nodes on different backends ignore \
                 each other: set it to {}. To change it, move to Builtin, which can switch backends",
                serde_json::json!(running)
            );
            Reason::AddonSettingChange.error(CONFIG, message)
        };
        let running = state.template.flannel.iter().map(backend);
        running.filter(|running| *running != backend(&wanted(spec, state))).map(refusal).collect()
    }

    fn check_install(&self, cluster: &Cluster, spec: &NetworkConfigSpec) -> Vec<Finding> {
        two_allocators(cluster, spec)
    }

    fn check_at_rest(&self, cluster: &Cluster, spec: &NetworkConfigSpec, _: &Network) -> Vec<Finding> {
        let is_rival = |set| cluster.snapshot.state().is_some_and(|state| !is_adopted(state, set));
        let rivals = installs(cluster.snapshot).filter(|(_, set)| is_rival(set));
        let rivals = rivals.map(|(key, _)| Reason::ForeignNetwork.risk(ObjectRef::new("DaemonSet", key), RIVAL));
        two_allocators(cluster, spec).into_iter().chain(rivals).collect()
    }

    fn check_target(&self, cluster: &Cluster, spec: &NetworkConfigSpec, proposal: &Proposal) -> Vec<Finding> {
        if proposal.change.strategy.has_sides() {
            new_pod_cidrs(cluster, spec, proposal)
        } else {
            widening(cluster, spec, &proposal.change.to)
        }
    }

    fn rights(&self, change: &Change) -> Vec<Right> {
        if change.strategy != MigrationKind::NodeByNode {
            return Vec::new();
        }
        ["delete", "create"].map(|verb| Right::new(verb, "", "nodes").granted_by("flannel.recreateNodes")).into()
    }

    fn check_running(&self, cluster: &Cluster, change: &Change) -> Vec<Finding> {
        if change.strategy.has_sides() { certain_crashes(cluster, &change.to) } else { Vec::new() }
    }

    fn holdups(&self, snapshot: &Snapshot, state: &State) -> Vec<Obstacle> {
        let pending = |(key, set)| {
            let message =
                if is_adopted(state, set) { "podnet's Flannel has not taken over from it yet" } else { RIVAL };
            Reason::AdoptionPending.at(ObjectRef::new("DaemonSet", key), message)
        };
        installs(snapshot).map(pending).collect()
    }
}

/// Refuses a second allocator.
fn two_allocators(cluster: &Cluster, spec: &NetworkConfigSpec) -> Vec<Finding> {
    if spec.addon.kind != AddonType::Flannel || spec.addon.node_allocator() != NodeAllocator::Podnet {
        return Vec::new();
    }
    let managers = allocating_managers(cluster);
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
    let is_unseen = cluster.snapshot.component(Component::ControllerManager).next().is_none();
    is_unseen.then(|| Reason::ControllerManagerRange.risk(MANAGER, message))
}

/// What a wider range takes. Only podnet would give a Node a subnet outside the controller manager's.
fn widening(cluster: &Cluster, spec: &NetworkConfigSpec, to: &Network) -> Vec<Finding> {
    let mut findings = two_allocators(cluster, spec);
    if spec.addon.node_allocator() == NodeAllocator::Podnet {
        findings.extend(unseen_manager(cluster, to));
    }
    findings
}

/// What it takes to give Nodes subnets of a new range.
fn new_pod_cidrs(cluster: &Cluster, spec: &NetworkConfigSpec, proposal: &Proposal) -> Vec<Finding> {
    let mut findings = certain_crashes(cluster, &proposal.change.to);
    if findings.is_empty() && spec.addon.node_allocator() == NodeAllocator::ControllerManager {
        let message = format!(
            "nodeAllocator says that the controller manager allocates, and {}: {HAND_OVER}",
            crash(&proposal.change.to)
        );
        findings.push(Reason::ControllerManagerRange.error(MANAGER, message));
    } else {
        findings.extend(unseen_manager(cluster, &proposal.change.to));
    }
    if spec.addon.migrate_by() == MigrateBy::Replacement {
        return findings;
    }
    let instead = "set spec.addon.flannel.migrateBy to Replacement, or move to Builtin";
    let moves = |name: &str| !cluster.subnets(name).is_empty() || cluster.snapshot.state().is_none();
    for (name, node) in cluster.snapshot.nodes.iter().filter(|(name, _)| moves(name)) {
        let why = recreation_hazard(cluster, name, node);
        findings
            .extend(why.map(|why| Reason::NodeRecreation.error(ObjectRef::node(name), format!("{why}: {instead}"))));
    }
    let message = "a Node's podCIDR cannot change, so each Node object is saved, deleted and created again. Controllers \
                   that react to a deleted Node will see that";
    findings.push(Reason::NodeRecreation.risk(CONFIG, format!("{message}: accept it, or {instead}")));
    findings
}
