//! What decisions ask of an addon. [`Addon`] is about the install and its findings, and [`Ipam`] about addresses.

mod agents;
mod builtin;
pub mod calico;
mod flannel;
mod weave;

use std::collections::BTreeSet;

use ipnet::IpNet;
use podnet_crds::{AddonType, Network, NetworkConfigSpec};

use super::cluster::Cluster;
use super::findings::Proposal;
use super::fleet::{Fleet, Member};
use super::migration::{Driver, Work};
use super::status::Standing;
use super::subnets::{Aim, Allocation};
use super::{Action, RangeUse, findings};
use crate::addon::Workload;
use crate::model::object_ref::ObjectRef;
use crate::model::objects::Node;
use crate::model::reason::{Finding, Obstacle, Reason};
use crate::model::selector::Labels;
use crate::model::snapshot::Snapshot;
use crate::model::state::{Migration, State, Template};
use crate::names;

pub use flannel::{recreation_hazard, rivals};

/// Every addon, in the order in which a cluster is searched for them.
const ALL: [AddonType; 4] = [AddonType::Flannel, AddonType::Weave, AddonType::Calico, AddonType::Builtin];

/// The addon of one type.
pub(super) fn of(kind: AddonType) -> &'static dyn Addon {
    match kind {
        AddonType::Builtin => &builtin::Builtin,
        AddonType::Weave => &weave::Weave,
        AddonType::Flannel => &flannel::Flannel,
        AddonType::Calico => &calico::Calico,
    }
}

/// Every addon, with its type.
pub(super) fn all() -> impl Iterator<Item = (AddonType, &'static dyn Addon)> {
    ALL.into_iter().map(|kind| (kind, of(kind)))
}

/// The network of an addon that runs in a cluster without podnet, and the object that says so.
pub fn discover(snapshot: &Snapshot) -> Option<(Network, String)> {
    all().filter_map(|(_, addon)| addon.find(snapshot, &[])).find_map(|found| Some((found.network.ok()?, found.object)))
}

/// Refuses settings that no rolling update could change safely.
pub fn fixed_settings(spec: &NetworkConfigSpec, state: &State) -> Vec<Finding> {
    of(spec.addon.kind).fixed_settings(spec, state)
}

/// An install that runs already.
pub(super) struct Found {
    pub object: String,
    /// Its network, or why podnet cannot work with it.
    pub network: Result<Network, Finding>,
    /// The refusal to give unless the spec says `adopt`.
    pub needs_consent: Option<Finding>,
}

impl Found {
    /// An install that podnet would have to take over.
    fn adoptable(title: &str, object: ObjectRef, network: Result<Network, String>) -> Self {
        let refusal = |message: String| Reason::ForeignNetwork.error(object.clone(), message);
        let ask = format!("{title} runs in this cluster: set spec.addon.adopt to true to take it over, or remove it");
        Self {
            network: network.map_err(|why| refusal(format!("{title} cannot be adopted, since {why}"))),
            needs_consent: Some(refusal(ask)),
            object: object.to_string(),
        }
    }
}

/// Deletes an addon that podnet rendered and that no node needs any more.
fn remove_unused(cluster: &Cluster, fleet: &Fleet, name: &str, workload: impl FnOnce() -> Workload) -> Option<Action> {
    let rendered = cluster.snapshot.daemon_sets.get(&names::key(name)).is_some_and(|found| found.managed);
    (rendered && fleet.workloads.iter().all(|it| it.name != name)).then(|| Action::RemoveAddon(Box::new(workload())))
}

/// The install of an addon, and what can be wrong with it.
pub(super) trait Addon {
    /// Who gives pods their addresses.
    fn ipam(&self) -> &'static dyn Ipam {
        &agents::Agents
    }

    /// Looks for a running install. `wanted` chooses where it has several ranges.
    fn find(&self, _snapshot: &Snapshot, _wanted: &[IpNet]) -> Option<Found> {
        None
    }

    /// Takes the settings of what runs into a new or rebuilt state.
    fn take_over(&self, _snapshot: &Snapshot, _state: &mut State) {}

    /// Records which objects the spec has handed over to podnet.
    fn adopt(&self, _snapshot: &Snapshot, _spec: &NetworkConfigSpec, _state: &mut State) {}

    /// Drops its settings from a state in which another addon is applied.
    fn forget(&self, _state: &mut State) {}

    /// Puts its settings in the next template. It runs for as long as it is applied, on its last settings once the spec
    /// names another addon.
    fn configure(&self, _spec: &NetworkConfigSpec, _state: &State, _template: &mut Template) {}

    /// Removes what it no longer needs in the cluster.
    fn tidy(&self, _cluster: &Cluster, _state: &State, _fleet: &Fleet) -> Vec<Action> {
        Vec::new()
    }

    /// The settings in a spec of its type that cannot change.
    fn fixed_settings(&self, _spec: &NetworkConfigSpec, _state: &State) -> Vec<Finding> {
        Vec::new()
    }

    /// Its findings before podnet installs it.
    fn check_install(&self, _cluster: &Cluster, _spec: &NetworkConfigSpec) -> Vec<Finding> {
        Vec::new()
    }

    /// Its findings while it is in force.
    fn check_at_rest(&self, cluster: &Cluster, spec: &NetworkConfigSpec, applied: &Network) -> Vec<Finding>;

    /// Its findings for a move off one of its networks.
    fn check_origin(&self, _cluster: &Cluster, _proposal: &Proposal) -> Vec<Finding> {
        Vec::new()
    }

    /// Its findings for a move onto one.
    fn check_target(&self, cluster: &Cluster, _spec: &NetworkConfigSpec, _proposal: &Proposal) -> Vec<Finding> {
        findings::controller_manager(cluster)
    }

    /// Those of them that halt the move even after pods have begun to leave.
    fn check_running(&self, _cluster: &Cluster, _migration: &Migration) -> Vec<Finding> {
        Vec::new()
    }
}

/// How addresses reach pods, how a node is known to work, and the facts that end each phase of a migration.
pub(super) trait Ipam {
    /// What podnet runs on the nodes.
    fn workloads(&self, state: &State) -> Vec<Workload>;

    /// Judges one node.
    fn judge<'a>(
        &self,
        cluster: &'a Cluster<'a>,
        state: &'a State,
        workloads: &[Workload],
        node: (&'a str, &'a Node),
    ) -> Member<'a>;

    /// Brings the nodes' subnets in line with `aim`.
    fn allocate<'a>(&self, cluster: &Cluster<'a>, state: &State, fleet: &Fleet<'a>, aim: &'a Aim<'a>) -> Allocation;

    /// Brings what it keeps on Node objects up to date.
    fn keep_nodes(&self, cluster: &Cluster, state: &State, fleet: &Fleet) -> Vec<Action>;

    /// One pass of the rollout. `held` says that a pause keeps a newer template back.
    fn roll_out(
        &self,
        cluster: &Cluster,
        fleet: &Fleet,
        held: bool,
        state: &mut State,
        actions: &mut Vec<Action>,
    ) -> Standing;

    /// How much of a range is shared out. `None` where that is not counted in subnets.
    fn range_use(&self, cluster: &Cluster, network: &Network, range: IpNet) -> Option<RangeUse>;

    /// Whether pods on this node may have to move.
    fn moves(&self, driver: &Driver, member: &Member) -> bool;

    /// The annotations with which a probe pod gets new addresses ahead of other pods.
    fn canary_annotations(&self, _driver: &Driver) -> Labels {
        Labels::new()
    }

    /// Preparing. Returns whether both ranges are routed.
    fn prepare(&self, driver: &Driver, starved: &BTreeSet<String>, work: &mut Work) -> bool;

    /// Before evictions. Returns whether every node gives out new addresses.
    fn switch(&self, driver: &Driver, starved: &BTreeSet<String>, work: &mut Work) -> bool;

    /// Verifying: what still holds an old address once the pods have moved.
    fn still_used(&self, driver: &Driver) -> Vec<Obstacle>;

    /// Retiring. Returns whether the old range is gone.
    fn retire(&self, driver: &Driver, work: &mut Work) -> bool;
}
