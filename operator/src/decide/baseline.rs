//! The state to start from: the stored one, one rebuilt after a loss, an adopted addon's, or a fresh one.

use podnet_crds::{Network, NetworkConfigSpec, Phase};

use super::addons::Found;
use super::cluster::Cluster;
use super::{addons, findings, layout, roles};
use crate::addon::{flannel, weave};
use crate::model::reason::Finding;
use crate::model::state::{Install, Migration, Settings, State, Template};
use crate::{addon, names};

fn fresh(spec: &NetworkConfigSpec, applied: Network, install: &Install) -> State {
    State { applied, settings: Settings::from_spec(spec), template: Template::new(spec, install), ..State::default() }
}

/// What to apply to a cluster with nothing stored, and why not. An addon that runs already is applied as it is.
pub fn first_install(
    cluster: &Cluster,
    spec: &NetworkConfigSpec,
    wanted: Network,
    install: &Install,
) -> (State, Vec<Finding>) {
    let (snapshot, named) = (cluster.snapshot, addons::of(spec.addon.kind));
    // A Calico that the spec does not name may be there only to enforce policy.
    let others = addons::all().filter(|(kind, _)| !kind.is_tracked()).map(|(_, addon)| addon);
    let found = [named].into_iter().chain(others).find_map(|addon| addon.find(snapshot, &wanted.cidrs));
    let mut state = fresh(spec, wanted, install);
    let findings = match found {
        None => {
            named.take_over(snapshot, &mut state);
            [findings::before_install(cluster, spec, &state.applied), named.check_install(cluster, spec)].concat()
        }
        Some(Found { needs_consent: Some(refusal), .. }) if !spec.addon.adopt => vec![refusal],
        Some(Found { network: Err(refusal), .. }) => vec![refusal],
        Some(Found { network: Ok(network), .. }) => {
            state.applied = network;
            // Until the spec has been checked against the controller manager, podnet allocates nothing.
            state.settings.sets_pod_cidrs = false;
            forget_others(&mut state);
            addons::of(state.applied.addon).take_over(snapshot, &mut state);
            addons::fixed_settings(spec, &state)
        }
    };
    (state, findings)
}

/// Drops the settings of every addon but the applied one.
pub fn forget_others(state: &mut State) {
    let applied = state.applied.addon;
    addons::all().filter(|(kind, _)| *kind != applied).for_each(|(_, addon)| addon.forget(state));
}

/// The stored state. If its ConfigMap is lost: the copy in memory, or else what the config's status says.
pub fn recall(cluster: &Cluster, install: &Install) -> Option<State> {
    let snapshot = cluster.snapshot;
    if let Some(state) = snapshot.state().or(snapshot.memory.state.as_ref()) {
        return Some(state.clone());
    }
    let status = &snapshot.config()?.status;
    let mut state = fresh(snapshot.spec()?, status.applied.clone()?, install);
    state.settings.backend = cluster.table.header.map_or(state.settings.backend, |header| header.backend);
    state.template.layout = layout::choose(cluster, snapshot.spec()?, &state.template);
    state.reached_expected_nodes = true;
    state.migration =
        status.migration.as_ref().filter(|shown| shown.phase >= Phase::Preparing).map(|shown| Migration {
            direction: shown.direction,
            phase: shown.phase,
            pods_total: shown.pods_total,
            ..Migration::begin(shown.plan.clone(), shown.from.clone(), shown.to.clone(), cluster.now)
        });
    // Nothing says any more whether the spec's approval has been used, so it has to be given again.
    let approval = snapshot.spec()?.migration.approval.as_ref().filter(|_| state.running().is_none());
    state.spent_approval = approval.map(|approval| approval.plan.clone());
    addons::of(state.applied.addon).take_over(snapshot, &mut state);
    if let Some(migration) = &mut state.migration {
        migration.choose_way(snapshot.spec()?);
        let record = snapshot.daemon_sets.get(&names::key(names::KUBE_PROXY)).and_then(|it| it.original.clone());
        migration.kube_proxy = record.filter(|record| record.plan == migration.plan).map(|record| record.original);
        roles::recall(cluster, migration);
    }
    Some(state)
}

/// Has the addon pods of the first release count as current, so that upgrading podnet restarts none of them.
pub fn carry_revisions(cluster: &Cluster, state: &mut State) {
    if state.template.weave.is_none() && state.template.flannel.is_none() {
        return state.equivalents.clear();
    }
    let running = |name: &str| cluster.snapshot.daemon_sets.get(&names::key(name))?.first_script_revision.clone();
    if [weave::NAME, flannel::NAME].into_iter().filter_map(running).any(|old| !state.equivalents.contains_key(&old)) {
        for workload in addon::workloads(&state.template, &[]).into_iter().skip(1) {
            state.equivalents.extend(running(workload.name).map(|old| (old, workload.revision)));
        }
    }
}
