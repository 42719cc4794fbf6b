//! What the checks ask of an addon.

use podnet_crds::{Network, NetworkConfigSpec};

use super::{Change, Proposal, controller_manager};
use crate::model::{Cluster, Finding, Obstacle, Snapshot, State};

/// An addon's own findings.
pub trait Advisor {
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
        controller_manager(cluster)
    }

    /// Those of them that halt the move even after pods have begun to leave.
    fn check_running(&self, _cluster: &Cluster, _change: &Change) -> Vec<Finding> {
        Vec::new()
    }

    /// What Preparing has to wait for before a move off one of its networks.
    fn holdups(&self, _snapshot: &Snapshot, _state: &State) -> Vec<Obstacle> {
        Vec::new()
    }
}

/// The two addons of a change.
pub struct Pair {
    pub origin: &'static dyn Advisor,
    pub target: &'static dyn Advisor,
    /// Why podnet cannot move from the one to the other.
    pub refusal: Option<Finding>,
}
