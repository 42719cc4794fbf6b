//! Weave Net: its parts, and how podnet finds and adopts it.

mod adoption;
mod findings;
mod founding;
#[cfg(target_os = "linux")]
pub mod host;
mod manifests;
pub mod settings;

use adoption::{DEFAULT_RANGE, PROGRAM, running};
use ipnet::IpNet;
use manifests::workload;
use podnet_crds::{AddonType, Network, NetworkConfigSpec};
use settings::{NAME, wanted};

use super::{AddonParts, Found, Program, Setup, next_settings, remove_unused};
use crate::fleet::{DesiredNetwork, Fleet, Member};
use crate::model::{
    Action, Adopted, Cluster, Founding, Items, Migration, Settings, Snapshot, State, Template, variable,
};

/// Implements each of its parts.
struct WeaveAddon;

const PROGRAMS: [Program; 2] = [
    Program {
        inspect: |it, found| {
            let range =
                it.container["env"].named("IPALLOC_RANGE").map_or(Some(DEFAULT_RANGE), |it| it["value"].as_str());
            found.record = it.record("IPALLOC_RANGE", range);
        },
        ..Program::network(PROGRAM, &["weave", "weave-kube"])
    },
    Program {
        inspect: |it, found| {
            let is_expected = it.pod["containers"].items().all(|it| variable(it, "EXPECT_NPC") != Some("0"));
            if !is_expected {
                found.enforces = None;
            }
        },
        ..Program::engine("Weave", &["weave-npc"])
    },
];

/// Its entry in the registry.
pub const ADDON: AddonParts = AddonParts {
    daemon_set: Some(settings::NAME),
    programs: &PROGRAMS,
    setup: &WeaveAddon,
    manifests: Some(&WeaveAddon),
    #[cfg(target_os = "linux")]
    driver: Some(&WeaveAddon),

    ..AddonParts::new(AddonType::Weave, &WeaveAddon)
};

impl Setup for WeaveAddon {
    fn find(&self, snapshot: &Snapshot, _: &[IpNet], _: &Settings) -> Option<Found> {
        let network = |(range, _)| Network { cidrs: vec![range], addon: AddonType::Weave, ..Network::default() };
        let (key, installed) = running(snapshot)?;
        let mut found = Found::adoptable(PROGRAM, &key, installed.map(network));
        found.needs_consent.take_if(|_| snapshot.daemon_set(NAME).is_some_and(|it| it.managed));
        Some(found)
    }

    fn take_over(&self, snapshot: &Snapshot, state: &mut State) {
        if let Some((_, Ok((_, settings)))) = running(snapshot) {
            state.template.layout.adopt(&settings.carried);
            let revision = workload(&state.template, &settings, &[]).revision;
            state.template.weave = Some(settings.clone());
            state.adopted = Some(Adopted { settings, revision });
        }
    }

    fn forget(&self, state: &mut State) {
        (state.template.weave, state.adopted) = (None, None);
    }

    fn configure(
        &self,
        _: &Snapshot,
        spec: &NetworkConfigSpec,
        last: &State,
        _: &mut Settings,
        template: &mut Template,
    ) {
        template.weave = next_settings(AddonType::Weave, spec, last, &last.template.weave, wanted);
    }

    fn founding(&self, cluster: &Cluster, desired: &DesiredNetwork) -> Option<Founding> {
        let sides = desired.state.running().into_iter().flat_map(|migration| [migration.target(), migration.origin()]);
        let meshes = sides.chain([&desired.state.applied]).filter(|mesh| mesh.addon == AddonType::Weave);
        meshes.into_iter().find_map(|mesh| founding::founders(cluster, desired, mesh))
    }

    fn chores(&self, cluster: &Cluster, state: &State, fleet: &Fleet) -> Vec<Action> {
        let stuck = fleet.members.iter().filter(|member| founding::is_stuck_founder(cluster, state, member));
        let mut actions = Vec::from_iter(stuck.filter_map(Member::addon_pod).map(Action::restart));
        actions.extend(remove_unused(cluster, fleet, NAME, || workload(&state.template, &Default::default(), &[])));
        // Its list of peers is of no use once every node has left it.
        let has_left = |it: &Migration| it.from.addon == AddonType::Weave && !it.is_running();
        let is_gone = state.migration.as_ref().is_some_and(has_left) && running(cluster.snapshot).is_none();
        if is_gone
            && state.applied.addon != AddonType::Weave
            && let Some(version) = cluster.map_version(NAME)
        {
            actions.push(Action::DeleteMap { name: NAME.into(), version });
        }
        actions
    }
}
