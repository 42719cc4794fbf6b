//! The state to start from: an adopted addon's, or a fresh one.

use podnet_crds::{Network, NetworkConfigSpec};

use crate::addons::{self, AddonParts, Found};
use crate::manifests::{is_confined, named_secrets, selects, wider_placement};
use crate::model::{Cluster, Finding, Install, Reason, Settings, Snapshot, State, Template, UnmanagedAddon};
use crate::names;
use crate::plan::{clashes, occupants, unmovable};

/// The state that a spec asks for, with nothing adopted.
pub fn fresh(spec: &NetworkConfigSpec, applied: Network, install: &Install) -> State {
    let template = addons::template(spec, install);
    State { applied, settings: Settings::from_spec(spec), template, ..State::default() }
}

/// Whether an unmanaged addon has yet to be installed, or waits for some node's label.
fn is_waiting(snapshot: &Snapshot, template: &Template, unmanaged: &UnmanagedAddon) -> bool {
    let mut nodes = snapshot.nodes.values().filter(|node| selects(template, node));
    unmanaged.set.is_none() || is_confined(unmanaged) && nodes.any(|node| !unmanaged.is_invited(node))
}

/// The addon that runs already: the one that the spec names, or else another.
fn running_addon(snapshot: &Snapshot, named: &AddonParts, state: &State) -> Option<Found> {
    let find = |addon: &AddonParts| addon.setup.find(snapshot, &state.applied.cidrs, &state.settings);
    // A tracked addon that the spec does not name may be there only to enforce policy.
    let others = || addons::all().filter(|addon| !addon.kind.is_unmanaged());
    // An unmanaged addon that waits is where the cluster is going, if another addon runs now.
    if let Some(unmanaged) = named.setup.unmanaged(snapshot, &state.settings)
        && is_waiting(snapshot, &state.template, &unmanaged)
    {
        for found in others().filter_map(find) {
            if found.key.as_deref() != Some(unmanaged.key) {
                return Some(found);
            }
        }
    }
    find(named).or_else(|| others().find_map(find))
}

/// What to apply to a cluster with nothing stored, and why not. An addon that runs already is applied as it is.
pub fn first_install(cluster: &Cluster, spec: &NetworkConfigSpec, mut state: State) -> (State, Vec<Finding>) {
    let (snapshot, named) = (cluster.snapshot, addons::of(spec.addon.kind));
    let findings = match running_addon(snapshot, named, &state) {
        None => {
            named.setup.take_over(snapshot, &mut state);
            state.settings.expects_policy = true;
            let other = addons::running(snapshot).into_iter().find(|it| it.is_network && !it.managed);
            [
                clashes(cluster, spec, &state.applied),
                Vec::from_iter(other.map(|it| Reason::ForeignNetwork.error(it.object.clone(), unmovable(&it)))),
                occupants(cluster),
                named.preflight.check_install(cluster, spec),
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
            named.preflight.fixed_settings(spec, &state)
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
