//! Builtin's findings.

use podnet_crds::{AddonType, Backend, DatapathChange, Network, NetworkConfigSpec};

use super::{BuiltinAddon, demand, uplinks};
use crate::migrate::machine;
use crate::model::{CONFIG, Cluster, Finding, Migration, Reason, Snapshot, State, carrier};
use crate::names;
use crate::plan::{Change, Preflight, Proposal, controller_manager, services_in_removed_family, unused_pod_cidrs};

impl Preflight for BuiltinAddon {
    fn carrier(&self, state: &State) -> String {
        let switched = state.running().filter(|it| !it.is_forward() || machine::is_past_canary(it));
        carrier(switched.and_then(Migration::datapaths).map_or(state.settings.backend, |[_, it]| it.backend)).into()
    }

    fn enforces_policy(&self, state: &State) -> bool {
        state.template.engine.is_some()
    }

    fn will_enforce(&self, snapshot: &Snapshot, spec: &NetworkConfigSpec) -> Option<bool> {
        Some(demand::is_wanted(snapshot, spec, snapshot.state()))
    }

    fn fixed_settings(&self, spec: &NetworkConfigSpec, state: &State) -> Vec<Finding> {
        let is_arriving = state.applied.addon != AddonType::Builtin && state.running().is_some();
        if !is_arriving {
            return Vec::new();
        }
        Vec::from_iter(backend_change(spec, state.settings.backend, "the move has ended"))
    }

    fn check_install(&self, cluster: &Cluster, spec: &NetworkConfigSpec) -> Vec<Finding> {
        let backend = cluster.table.header.and_then(|it| backend_change(spec, it.backend, "the network is Ready"));
        backend.into_iter().chain(demand::refusal(cluster.snapshot, spec)).collect()
    }

    fn check_at_rest(&self, cluster: &Cluster, spec: &NetworkConfigSpec, applied: &Network) -> Vec<Finding> {
        unused_pod_cidrs(cluster, applied)
            .into_iter()
            .chain(demand::refusal(cluster.snapshot, spec))
            .chain(demand::not_enforced(cluster.snapshot, spec))
            .collect()
    }

    fn check_hosts(&self, cluster: &Cluster, spec: &NetworkConfigSpec, change: &Change) -> Vec<Finding> {
        let mut findings = Vec::new();
        if let Some(datapath) = change.datapath
            && change.from != change.to
        {
            let first = format!("the MTU changes first, with no approval and no restart, to {}", datapath.to);
            let refusal = backend_change(spec, datapath.from.backend, "the ranges have changed");
            findings.push(refusal.unwrap_or(Reason::DatapathChange.note(CONFIG, first)));
        }
        if let Some(retuned) = change.retuned() {
            findings.extend(notes(retuned));
        }
        findings.extend(uplinks::findings(cluster, spec, change));
        findings
    }

    fn check_running(&self, cluster: &Cluster, change: &Change) -> Vec<Finding> {
        services_in_removed_family(cluster, change)
    }

    fn check_target(&self, cluster: &Cluster, spec: &NetworkConfigSpec, proposal: &Proposal) -> Vec<Finding> {
        let lacks_engine = cluster.snapshot.state().is_none_or(|state| state.template.engine.is_none());
        let is_held = spec.rollout.paused && lacks_engine && self.will_enforce(cluster.snapshot, spec) == Some(true);
        let message =
            "the policy engine has to reach the nodes before any of them moves: set spec.rollout.paused to false";
        let held =
            (is_held && proposal.change.strategy.has_sides()).then(|| Reason::RolloutPaused.error(CONFIG, message));
        let own = demand::refusal(cluster.snapshot, spec).into_iter().chain(held);
        controller_manager(cluster).into_iter().chain(own).collect()
    }
}

/// Refuses another backend than `applied` while other work is in hand. It can change once `then` holds.
fn backend_change(spec: &NetworkConfigSpec, applied: Backend, then: &str) -> Option<Finding> {
    let name = serde_json::json!(applied);
    let message = format!(
        "the backend changes in an edit of its own: set spec.addon.builtin.backend back to {name}, and change it once {then}"
    );
    (spec.addon.backend() != applied).then(|| Reason::BackendChange.error(CONFIG, message))
}

/// What a change of the backend or the MTU does that a reviewer should know of.
fn notes(change: DatapathChange) -> Vec<Finding> {
    let backend = format!(
        "nodes switch to {} once probes have shown that it passes. A connection from a host or through a NodePort to a \
         pod on another node stays on the earlier backend, and Verifying waits for it to end",
        change.to
    );
    let mtu = format!(
        "the DaemonSet {} changes the MTU inside running pods. It has the capability SYS_ADMIN, and is deleted at the end",
        names::RESIZER
    );
    let mut notes = Vec::new();
    if change.switches() {
        notes.push(Reason::DatapathChange.note(CONFIG, backend));
    }
    if change.resizes() {
        notes.push(Reason::DatapathChange.note(CONFIG, mtu));
    }
    notes
}
