//! Finds every addon and policy engine that runs on a cluster.

use podnet_crds::AddonType;
use serde_json::Value;

use super::others::{OTHERS, SETTINGS, embedded};
use super::{AddonParts, Program, ProgramContainer};
use crate::manifests::is_live;
use crate::model::{Data, ObjectRef, Running, Snapshot};

/// Every program, with the addon that it is part of.
pub type Programs = Vec<(Option<AddonType>, &'static Program)>;

/// The programs of some addons, and all others.
pub fn programs(addons: impl Iterator<Item = &'static AddonParts>) -> Programs {
    let own = addons.flat_map(|addon| addon.programs.iter().map(|program| (Some(addon.kind), program)));
    own.chain(OTHERS.iter().map(|program| (None, program))).collect()
}

/// The names of those that a pod spec runs.
pub fn recognise(programs: &Programs, pod: &Value) -> Vec<&'static str> {
    let found = programs.iter().map(|(_, program)| program).filter(|program| program.container(pod).is_some());
    let (bundles, single): (Vec<&&Program>, _) = found.partition(|program| !program.beside.is_empty());
    if bundles.is_empty() { single } else { bundles }.iter().map(|program| program.name).collect()
}

/// The settings that an addon keeps in a ConfigMap, if it is one's.
pub fn settings(data: &Data) -> Option<Data> {
    let keys = SETTINGS.iter().find(|keys| keys.first().is_some_and(|first| data.contains_key(*first)))?;
    Some(keys.iter().filter_map(|key| Some((key.to_string(), data.get(*key)?.clone()))).collect())
}

/// What runs. A DaemonSet that selects no node does not.
pub fn take(programs: &Programs, snapshot: &Snapshot) -> Vec<Running> {
    let mut all = Vec::new();
    for (key, set) in snapshot.host_sets().filter(|(_, set)| is_live(snapshot, set.pod())) {
        let own = Vec::from_iter(programs.iter().filter(|(_, program)| set.runs.contains(&program.name)));
        for (addon, program) in &own {
            let Some(container) = program.container(set.pod()) else { continue };
            let mut running = Running {
                name: program.name,
                object: ObjectRef::new("DaemonSet", key),
                addon: *addon,
                managed: set.managed,
                is_network: program.is_network,
                enforces: program.enforces,
                is_independent: own.iter().all(|(_, program)| !program.is_network),
                possible: program.possible,
                record: None,
            };
            (program.inspect)(&ProgramContainer { snapshot, key, pod: set.pod(), container }, &mut running);
            all.push(running);
        }
    }
    all.extend(embedded(snapshot));
    all
}
