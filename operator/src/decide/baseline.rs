//! The state to start from: the stored one, one rebuilt after a loss, an adopted addon's, or a fresh one.

use crate::addons::{self, Addon, Found};
use crate::fleet::layout;
use crate::manifests::{is_confined, named_secrets, selects, wider_placement};
use crate::plan::{Change, clashes, occupants, unmovable};
use crate::prelude::*;

/// The state that a spec asks for, with nothing adopted.
pub fn fresh(spec: &NetworkConfigSpec, applied: Network, install: &Install) -> State {
    let template = addons::template(spec, install);
    State { applied, settings: Settings::from_spec(spec), template, ..State::default() }
}

/// What to apply to a cluster with nothing stored, and why not. An addon that runs already is applied as it is.
pub fn first_install(cluster: &Cluster, spec: &NetworkConfigSpec, mut state: State) -> (State, Vec<Finding>) {
    let (snapshot, named) = (cluster.snapshot, addons::of(spec.addon.kind));
    // A tracked addon that the spec does not name may be there only to enforce policy.
    let others = || addons::all().filter(|addon| !addon.kind.is_guest());
    let (find, guest) = (
        |addon: &Addon| addon.setup.find(snapshot, &state.applied.cidrs, &state.settings),
        named.setup.guest(snapshot, &state.settings),
    );
    // A guest that waits for some node's label is where the cluster is going, if another addon runs now.
    let waits = |guest: &&Guest| {
        let mut nodes = snapshot.nodes.values().filter(|node| selects(&state.template, node));
        guest.set.is_none() || is_confined(guest) && nodes.any(|node| !guest.is_invited(node))
    };
    let is_apart = |guest: &Guest, found: &Found| found.key.as_deref() != Some(guest.key);
    let origin =
        guest.as_ref().filter(waits).and_then(|guest| others().filter_map(find).find(|it| is_apart(guest, it)));
    let found = origin.or_else(|| [named].into_iter().chain(others()).find_map(find));
    let findings = match found {
        None => {
            named.setup.take_over(snapshot, &mut state);
            let other = addons::running(snapshot).into_iter().find(|it| it.is_network && !it.managed);
            [
                clashes(cluster, spec, &state.applied),
                Vec::from_iter(other.map(|it| Reason::ForeignNetwork.error(it.object.clone(), unmovable(&it)))),
                occupants(cluster, &state.applied),
                named.advisor.check_install(cluster, spec),
            ]
            .concat()
        }
        Some(Found { needs_consent: Some(refusal), .. }) if !spec.addon.adopt => vec![refusal],
        Some(Found { network: Err(refusal), .. }) => vec![refusal],
        Some(Found { network: Ok(network), key: Some(key), needs_consent: Some(_) })
            if let Some(why) = unmatched(snapshot, &state.template, &key) =>
        {
            vec![addons::unadoptable(&format!("{:?}", network.addon), &key, &why)]
        }
        Some(Found { network: Ok(network), .. }) => {
            state.applied = network;
            // Until the spec has been checked against the controller manager, podnet allocates nothing.
            state.settings.sets_pod_cidrs = false;
            forget_others(&mut state);
            addons::of(state.applied.addon).setup.take_over(snapshot, &mut state);
            named.advisor.fixed_settings(spec, &state)
        }
    };
    (state, findings)
}

/// What the spec has to repeat of the install with this key, and does not: its placement, and pull secrets that podnet's
/// pods could not use.
fn unmatched(snapshot: &Snapshot, template: &Template, key: &str) -> Option<String> {
    let pod = snapshot.host_set(key)?.pod();
    let is_named = |name: &String| template.pull_secrets.iter().any(|secret| secret.name == *name);
    let is_elsewhere = key.split('/').next() != Some(names::NAMESPACE);
    let secret = named_secrets(pod).into_iter().find(|name| is_elsewhere && !is_named(name)).map(|name| {
        format!("its pull secret {name} is in another namespace: copy it to kube-system, and name it in spec.addon.imagePullSecrets")
    });
    wider_placement(snapshot, template, pod).or(secret)
}

/// Drops the settings of every addon but the applied one.
pub fn forget_others(state: &mut State) {
    let applied = state.applied.addon;
    addons::all().filter(|addon| addon.kind != applied).for_each(|addon| addon.setup.forget(state));
}

/// The stored state. If its ConfigMap is lost: the copy in memory, or else what the config's status says.
pub fn recall(cluster: &Cluster, install: &Install) -> Option<State> {
    let snapshot = cluster.snapshot;
    if let Some(state) = snapshot.state().or(snapshot.memory.state.as_ref()) {
        return Some(state.clone());
    }
    let (status, spec) = (&snapshot.config()?.status, snapshot.spec()?);
    let mut state = fresh(spec, status.applied.clone()?, install);
    state.settings.backend = cluster.table.header.map_or(state.settings.backend, |header| header.backend);
    if let Some(shown) = status.datapath.filter(|shown| Some(*shown) != state.datapath()) {
        state.put_in_force(shown);
        state.template.mtu = shown.mtu;
    }
    state.template.layout = layout::choose(cluster, spec, &state.template);
    state.reached_expected_nodes = true;
    state.migration =
        status.migration.as_ref().filter(|shown| shown.phase >= Phase::Preparing).map(|shown| Migration {
            plan: shown.plan.clone(),
            datapath: shown.datapath,
            direction: shown.direction,
            phase: shown.phase,
            pods_total: shown.pods_total,
            ..Change::new(shown.from.clone(), shown.to.clone(), spec, addons::addressing).begin(cluster.now)
        });
    // The status may be behind, and there is no way back from Retiring.
    let told = cluster.table.header.map_or("", |header| &header.checkpoint);
    if let Some(migration) = state.running_mut().filter(|it| told.starts_with(&it.stay_in(Phase::Retiring))) {
        migration.phase = Phase::Retiring;
    }
    // Nothing says any more whether the spec's approval has been used, so it has to be given again, unless it is in use.
    let approval = spec.migration.approval.as_ref().filter(|it| state.running().is_none_or(|own| own.plan != it.plan));
    state.spent_approval = approval.map(|approval| approval.plan.clone());
    let arriving = state.running().map(|it| it.to.addon).filter(|addon| *addon != state.applied.addon);
    for addon in [state.applied.addon].into_iter().chain(arriving) {
        addons::of(addon).setup.take_over(snapshot, &mut state);
    }
    if let Some(migration) = &mut state.migration {
        let record = snapshot.daemon_set(names::KUBE_PROXY).and_then(|it| it.original.clone());
        migration.kube_proxy = record.filter(|record| record.plan == migration.plan).map(|record| record.original);
        addons::strategy(migration).recall(cluster, migration);
    }
    Some(state)
}

/// Has the addon pods of the first release count as current, so that upgrading podnet restarts none of them.
pub fn carry_revisions(cluster: &Cluster, state: &mut State) {
    if state.equivalents.is_empty() && cluster.snapshot.daemon_sets.values().all(|set| set.script_revision.is_none()) {
        return;
    }
    let workloads = addons::workloads(&state.template, &[]).split_off(1);
    state.equivalents.retain(|_, _| !workloads.is_empty());
    for workload in workloads {
        if let Some(old) = cluster.snapshot.daemon_set(workload.name).and_then(|it| it.script_revision.clone()) {
            state.equivalents.entry(old).or_insert(workload.revision);
        }
    }
}
