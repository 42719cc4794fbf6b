//! Builtin's findings.

use super::Builtin;
use crate::plan::{Advisor, unused_pod_cidrs};
use crate::prelude::*;

impl Advisor for Builtin {
    fn carrier(&self, state: &State) -> String {
        match state.settings.backend {
            Backend::Vxlan => "the tunnel's UDP 4789".into(),
            Backend::HostGateway => "packets with pod addresses on the nodes' link".into(),
        }
    }

    fn fixed_settings(&self, spec: &NetworkConfigSpec, state: &State) -> Vec<Finding> {
        let runs = state.applied.addon == AddonType::Builtin || state.running().is_some();
        Vec::from_iter(backend_change(spec, state.settings.backend).filter(|_| runs))
    }

    fn check_install(&self, cluster: &Cluster, spec: &NetworkConfigSpec) -> Vec<Finding> {
        Vec::from_iter(cluster.table.header.and_then(|header| backend_change(spec, header.backend)))
    }

    fn check_at_rest(&self, cluster: &Cluster, _: &NetworkConfigSpec, applied: &Network) -> Vec<Finding> {
        unused_pod_cidrs(cluster, applied)
    }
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
