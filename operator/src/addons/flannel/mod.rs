//! Flannel: its parts, and how podnet finds and adopts it. Its subnets are the Nodes' own `podCIDR`s.

mod findings;
#[cfg(target_os = "linux")]
mod host;
mod manifests;
mod recreation;
pub mod settings;
pub mod sources;
pub mod writes;

use super::{Addon, Found, Setup, remove_unused};
use crate::fleet::Fleet;
use crate::prelude::*;
use manifests::workload;
use settings::{NAME, is_adopted, running, wanted};
use sources::{USUAL_DAEMON_SET, usual};

/// Implements each of its parts.
struct Flannel;

/// Its entry in the registry.
pub const ADDON: Addon = Addon {
    daemon_set: Some(settings::NAME),
    namespace: Some("kube-flannel"),
    setup: &Flannel,
    objects: &Flannel,
    manifests: Some(&Flannel),
    rehoming: Some(&Flannel),
    #[cfg(target_os = "linux")]
    resident: Some(&Flannel),

    ..Addon::new(AddonType::Flannel, Addressing::PodCidr, &Flannel)
};

impl Setup for Flannel {
    fn find(&self, snapshot: &Snapshot, _: &[IpNet]) -> Option<Found> {
        let (key, installed) = running(snapshot)?;
        let network = |(ranges, _): (Vec<IpNet>, _)| {
            let mut network = Network { addon: AddonType::Flannel, ..Network::default() };
            for range in ranges {
                let found = snapshot.nodes.values().flat_map(Node::own_subnets).find(|subnet| range.contains(subnet));
                network.add(range, Some(found.map_or(network.mask(Family::of_range(range)), |it| it.prefix_len())));
            }
            network
        };
        Some(Found::adoptable("Flannel", ObjectRef::new("DaemonSet", key), installed.map(network)))
    }

    fn take_over(&self, snapshot: &Snapshot, state: &mut State) {
        let rendered = snapshot.daemon_set(NAME).and_then(|it| serde_json::from_str(it.settings.as_ref()?).ok());
        if rendered.is_none() && snapshot.table().header.is_none() {
            state.adopted_flannel_uid = usual(snapshot).sets.values().next().map(|usual| usual.uid.clone());
        }
        if let Some(settings) = rendered.or_else(|| Some(running(snapshot)?.1.ok()?.1)) {
            (state.template.flannel, state.adopted_flannel) = (Some(settings.clone()), Some(settings));
        }
    }

    /// For a state that lacks the UID. An install that came after podnet's own Flannel is not what `adopt` was set for.
    fn adopt(&self, snapshot: &Snapshot, spec: &NetworkConfigSpec, state: &mut State) {
        if spec.addon.adopt && state.adopted_flannel.is_some() && state.adopted_flannel_uid.is_none() {
            let own = snapshot.daemon_set(NAME);
            let usual = usual(snapshot).sets.values().find(|usual| own.is_some_and(|own| usual.created < own.created));
            state.adopted_flannel_uid = usual.map(|usual| usual.uid.clone());
        }
    }

    fn forget(&self, state: &mut State) {
        (state.template.flannel, state.adopted_flannel, state.adopted_flannel_uid) = (None, None, None);
    }

    fn configure(&self, spec: &NetworkConfigSpec, last: &State, settings: &mut Settings, template: &mut Template) {
        let named = spec.addon.kind == AddonType::Flannel;
        template.flannel = last.template.flannel.clone().map(|kept| if named { wanted(spec, last) } else { kept });
        // A spec that is set back in the middle of a move says nothing about the side that nodes are still on.
        let kept = last.settings.sets_pod_cidrs && last.applied.addon == AddonType::Flannel;
        let is_midway = last.running().is_some_and(|it| it.to.addon == AddonType::Flannel && it.drain.is_some());
        settings.sets_pod_cidrs = if named { settings.sets_pod_cidrs || kept && is_midway } else { kept };
    }

    fn chores(&self, cluster: &Cluster, state: &State, fleet: &Fleet) -> Vec<Action> {
        // The adopted Flannel runs on beside podnet's until that works everywhere, so no node is ever without one.
        let usual = usual(cluster.snapshot).sets.iter().find(|(_, usual)| is_adopted(state, usual));
        let usual = usual.filter(|_| fleet.members.iter().all(|member| member.working || !member.is_reachable()));
        let is_usual = |(_, pod): &KeyedPod| pod.is_of(USUAL_DAEMON_SET);
        let usual = usual.filter(|_| !fleet.excluded.iter().any(|node| cluster.pods_on(node).iter().any(is_usual)));
        let usual = usual.map(|(key, usual)| Action::RemoveAdopted { key: key.into(), uid: usual.uid.clone() });
        let rendered = || workload(&state.template, &Default::default());
        remove_unused(cluster, fleet, NAME, rendered).into_iter().chain(usual).collect()
    }
}
