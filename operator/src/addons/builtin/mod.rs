//! podnet's own network, which the agent carries.

mod demand;
mod engine;
mod findings;
#[cfg(target_os = "linux")]
mod host;
mod uplinks;

use podnet_crds::{AddonType, NetworkConfigSpec};

use super::{AddonParts, Setup, remove_unused};
use crate::fleet::Fleet;
use crate::manifests::resizer_workload;
use crate::model::{Action, Cluster, Settings, Snapshot, State, Template};
use crate::names;

/// Implements each of its parts.
struct BuiltinAddon;

/// Its entry in the registry.
pub const ADDON: AddonParts = AddonParts {
    daemon_set: Some(names::POLICY),
    setup: &BuiltinAddon,
    manifests: Some(&BuiltinAddon),
    #[cfg(target_os = "linux")]
    driver: Some(&BuiltinAddon),
    ..AddonParts::new(AddonType::Builtin, &BuiltinAddon)
};

fn is_arriving(state: &State) -> bool {
    state.running().is_some_and(|migration| migration.to.addon == AddonType::Builtin)
}

impl Setup for BuiltinAddon {
    /// An engine that runs stays, since the spec may not say that it is wanted.
    fn take_over(&self, snapshot: &Snapshot, state: &mut State) {
        if state.template.engine.is_none()
            && (is_arriving(state) || state.applied.addon == AddonType::Builtin)
            && let Some(set) = snapshot.daemon_set(names::POLICY)
            && let Some(pod) = &set.pod
        {
            state.template.engine = pod["containers"][0]["image"].as_str().map(String::from);
        }
    }

    fn configure(
        &self,
        snapshot: &Snapshot,
        spec: &NetworkConfigSpec,
        last: &State,
        settings: &mut Settings,
        template: &mut Template,
    ) {
        // A spec that is set back in the middle of a move says nothing about the side that nodes are still on.
        let is_midway = is_arriving(last);
        if last.applied.addon == AddonType::Builtin || is_midway {
            settings.backend = last.settings.backend;
        }
        if spec.addon.kind != AddonType::Builtin && is_midway {
            template.mtu = last.template.mtu;
        }
        // Policies that a move has promised to keep hold until it ends.
        let has_sides = is_midway && last.applied.addon != AddonType::Builtin;
        let may_ask = has_sides || last.applied.addon == AddonType::Builtin;
        let is_kept = has_sides || is_midway && spec.addon.kind != AddonType::Builtin;
        if may_ask && demand::is_wanted(snapshot, spec, Some(last)) {
            template.engine = Some(spec.addon.policy_image().into());
        } else if is_kept {
            template.engine.clone_from(&last.template.engine);
        }
        settings.expects_policy = demand::expects_policy(snapshot, spec, last);
        if let Some(in_force) = last.datapath() {
            // Agents take the MTU from the peer table. Their flag catches up when they restart for another reason.
            (settings.mtu, template.mtu) = (last.settings.mtu, last.template.mtu);
            template.mtu = if *template == last.template { template.mtu } else { in_force.mtu };
        }
    }

    fn forget(&self, state: &mut State) {
        if !is_arriving(state) {
            state.template.engine = None;
        }
    }

    fn chores(&self, cluster: &Cluster, state: &State, fleet: &Fleet) -> Vec<Action> {
        // An agent that has yet to be replaced would take a missing engine for a fault.
        let is_unasked = fleet.members.iter().all(|member| member.updated || !member.is_reachable());
        let mut actions = Vec::new();
        if is_unasked {
            actions.extend(remove_unused(cluster, fleet, names::POLICY, || engine::workload(&state.template, "")));
        }
        actions.extend(remove_unused(cluster, fleet, names::RESIZER, || resizer_workload(&state.template)));
        actions
    }
}
