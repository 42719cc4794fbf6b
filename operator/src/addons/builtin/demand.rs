//! When the policy engine runs, and what stands against it.

use podnet_crds::{AddonType, NetworkConfigSpec};

use super::is_arriving;
use crate::addons;
use crate::model::{CONFIG, Finding, Reason, Running, Snapshot, State, is_image_of, runs_policy_engine, some_of};

/// The engines that someone else runs and that will stay. An addon's own goes with that addon.
fn other_engines(snapshot: &Snapshot, state: Option<&State>) -> Vec<Running> {
    let is_builtin = state.is_some_and(|state| state.applied.addon == AddonType::Builtin);
    let mut running = addons::running(snapshot);
    running.retain(|it| it.enforces.is_some() && !it.managed && (it.is_independent || is_builtin && !it.is_network));
    running
}

fn has_policies(snapshot: &Snapshot) -> bool {
    snapshot.policies.count() > 0
}

/// Whether enforcing the policies would surprise nobody. A move that has yet to begin has a Risk to say so.
fn is_expected(state: Option<&State>) -> bool {
    state.is_none_or(|state| {
        state.settings.expects_policy || state.applied.addon != AddonType::Builtin && !is_arriving(state)
    })
}

/// Whether the engine is to run, by a spec and the `last` state.
pub fn is_wanted(snapshot: &Snapshot, spec: &NetworkConfigSpec, last: Option<&State>) -> bool {
    if spec.addon.kind != AddonType::Builtin {
        return false;
    }
    if let Some(asked) = spec.addon.network_policy() {
        return asked;
    }
    if last.is_some_and(|last| last.template.engine.is_some()) {
        // Once it runs it stays, so that a policy which is deleted and made again holds at once.
        let mut reports = snapshot.node_networks.values().filter_map(|network| network.report.as_ref());
        return has_policies(snapshot) || !snapshot.policies.is_listed() || reports.any(runs_policy_engine);
    }
    has_policies(snapshot) && is_expected(last) && other_engines(snapshot, last).is_empty()
}

/// The next value of [`Settings::expects_policy`](crate::model::Settings::expects_policy).
pub fn expects_policy(snapshot: &Snapshot, spec: &NetworkConfigSpec, last: &State) -> bool {
    if spec.addon.kind != AddonType::Builtin || !snapshot.policies.is_listed() {
        return last.settings.expects_policy;
    }
    if !has_policies(snapshot) || last.template.engine.is_some() {
        return true;
    }
    let is_declined = spec.addon.network_policy() == Some(false);
    !is_declined && is_expected(Some(last)) || !other_engines(snapshot, Some(last)).is_empty()
}

/// The policies that nothing enforces, while the spec leaves open whether anything should.
pub fn not_enforced(snapshot: &Snapshot, spec: &NetworkConfigSpec) -> Option<Finding> {
    let state = snapshot.state();
    if spec.addon.network_policy().is_some() || !has_policies(snapshot) || is_wanted(snapshot, spec, state) {
        return None;
    }
    if !other_engines(snapshot, state).is_empty() {
        return None;
    }
    let message = format!(
        "nothing enforces the NetworkPolicies {}: set spec.addon.builtin.networkPolicy to true once they allow what has to \
         work, or to false",
        some_of(snapshot.policies.iter().map(|(key, _)| key))
    );
    Some(Reason::PolicyNotEnforced.note(CONFIG, message))
}

/// Why the engine that is wanted could not run.
pub fn refusal(snapshot: &Snapshot, spec: &NetworkConfigSpec) -> Option<Finding> {
    if !is_wanted(snapshot, spec, snapshot.state()) {
        return None;
    }
    if is_image_of(spec.addon.policy_image(), "kube-router") {
        let message = "the policy engine is kube-network-policies: set spec.addon.builtin.policyImage to an image of that, or \
                       remove the field";
        return Some(Reason::InvalidSpec.error(CONFIG, message));
    }
    let rival = other_engines(snapshot, snapshot.state()).into_iter().find(|it| it.name == "kube-network-policies")?;
    let message = "it runs kube-network-policies already, and podnet's would empty its nftables table: remove it, or set \
                   spec.addon.builtin.networkPolicy to false and then restart it";
    Some(Reason::RivalEngine.error(rival.object, message))
}
