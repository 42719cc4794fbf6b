//! Builtin's findings.

use super::{Builtin, widened::widened};
use crate::addons::others::embedded;
use crate::manifests::selects;
use crate::plan::{Advisor, Proposal, controller_manager, unused_pod_cidrs};
use crate::prelude::*;

impl Advisor for Builtin {
    fn carrier(&self, state: &State) -> String {
        match state.settings.backend {
            Backend::Vxlan => "the tunnel's UDP 4789".into(),
            Backend::HostGateway => "packets with pod addresses on the nodes' link".into(),
        }
    }

    fn enforces_policy(&self, state: &State) -> bool {
        state.template.engine.is_some()
    }

    fn will_enforce(&self, spec: &NetworkConfigSpec) -> Option<bool> {
        Some(spec.addon.policy_engine().is_some())
    }

    fn fixed_settings(&self, spec: &NetworkConfigSpec, state: &State) -> Vec<Finding> {
        let runs = state.applied.addon == AddonType::Builtin || state.running().is_some();
        Vec::from_iter(backend_change(spec, state.settings.backend).filter(|_| runs))
    }

    fn check_install(&self, cluster: &Cluster, spec: &NetworkConfigSpec) -> Vec<Finding> {
        let backend = cluster.table.header.and_then(|header| backend_change(spec, header.backend));
        backend.into_iter().chain(engine_refusal(cluster.snapshot, spec)).collect()
    }

    fn check_at_rest(&self, cluster: &Cluster, spec: &NetworkConfigSpec, applied: &Network) -> Vec<Finding> {
        let loose = widened(cluster.snapshot, spec, Reason::note);
        unused_pod_cidrs(cluster, applied)
            .into_iter()
            .chain(engine_refusal(cluster.snapshot, spec))
            .chain(loose)
            .collect()
    }

    fn check_target(&self, cluster: &Cluster, spec: &NetworkConfigSpec, proposal: &Proposal) -> Vec<Finding> {
        let lacks_engine = cluster.snapshot.state().is_none_or(|state| state.template.engine.is_none());
        let is_held = spec.rollout.paused && spec.addon.policy_engine().is_some() && lacks_engine;
        let message =
            "the policy engine has to reach the nodes before any of them moves: set spec.rollout.paused to false";
        let held =
            (is_held && proposal.change.strategy.has_sides()).then(|| Reason::RolloutPaused.error(CONFIG, message));
        let weigh = if proposal.change.strategy.has_sides() { Reason::risk } else { Reason::note };
        let own = engine_refusal(cluster.snapshot, spec).into_iter().chain(held);
        controller_manager(cluster).into_iter().chain(own).chain(widened(cluster.snapshot, spec, weigh)).collect()
    }
}

/// Why the policy engine that a spec asks for could not run.
fn engine_refusal(snapshot: &Snapshot, spec: &NetworkConfigSpec) -> Option<Finding> {
    spec.addon.policy_engine()?;
    let (families, template) = (Network::from_spec(spec).ok()?.families(), Template::new(spec, &Install::default()));
    let lacking = |(name, node): KeyedNode| {
        let family = families.iter().find(|it| node.addresses.iter().all(|own| Family::of(*own) != **it))?;
        let message = format!(
            "the policy engine does not start on a Node without an {family} address: give kubelet one with --node-ip, or set \
             spec.addon.builtin.networkPolicy to false"
        );
        (!node.addresses.is_empty() && selects(&template, node))
            .then(|| Reason::NoAddress.error(ObjectRef::node(name), message))
    };
    rival(snapshot).or_else(|| snapshot.nodes.iter().find_map(lacking))
}

/// Refuses a second kube-router, since each would delete the other's chains. k3s has one built in.
fn rival(snapshot: &Snapshot) -> Option<Finding> {
    let sets = snapshot.host_sets().filter(|(_, set)| !set.managed && set.runs.contains(&"kube-router"));
    let built_in = embedded(snapshot).into_iter().filter(|it| it.enforces.is_some()).map(|it| it.object);
    let object = sets.map(|(key, _)| ObjectRef::new("DaemonSet", key)).chain(built_in).next()?;
    let message = "it runs kube-router already, and two would undo each other's rules: turn that one off, or set \
                   spec.addon.builtin.networkPolicy to false";
    Some(Reason::RivalEngine.error(object, message))
}

/// Refuses another backend: nodes on different backends cannot reach each other, so no rollout could be safe.
fn backend_change(spec: &NetworkConfigSpec, applied: Backend) -> Option<Finding> {
    let name = serde_json::json!(applied);
    let message = format!(
        "the backend cannot change on a running network, since nodes on different backends cannot reach each other: \
         set spec.addon.builtin.backend back to {name}, or plan downtime, run `podnet uninstall` and install again"
    );
    (spec.addon.backend() != applied).then(|| Reason::BackendChange.error(CONFIG, message))
}
