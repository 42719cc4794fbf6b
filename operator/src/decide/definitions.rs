//! Keeps the CRDs current, since Helm installs them and never upgrades them.

use crate::prelude::*;

const NAMES: [&str; 2] = ["networkconfigs.podnet.dev", "nodenetworks.podnet.dev"];

/// Applies each CRD that is missing or not as this operator left it, unless a later release wrote it.
pub fn keep_current(snapshot: &Snapshot) -> Vec<Action> {
    let is_due = |name: &&str| {
        snapshot.definitions.get(name).is_none_or(|found| {
            let applied = snapshot.memory.applied.get(*name);
            let as_applied = applied.is_some_and(|it| it.uid == found.uid && it.generation >= found.generation);
            !as_applied && !found.deleting && found.revision <= SCHEMA_REVISION
        })
    };
    let names = NAMES.into_iter().filter(|_| snapshot.definitions.is_listed());
    names.filter(is_due).map(|name| Action::ApplyDefinition { name: name.into() }).collect()
}
