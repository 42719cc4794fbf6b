//! Keeps the CRDs current, since Helm installs them and never upgrades them.

use podnet_crds::SCHEMA_REVISION;

use crate::model::{Action, Snapshot};

const NAMES: [&str; 2] = ["networkconfigs.podnet.dev", "nodenetworks.podnet.dev"];

/// Applies each CRD that is missing or not as this operator left it, unless a later release wrote it.
pub fn keep_current(snapshot: &Snapshot) -> Vec<Action> {
    if !snapshot.definitions.is_listed() {
        return Vec::new();
    }
    let due = NAMES.into_iter().filter(|name| is_due(snapshot, name));
    due.map(|name| Action::ApplyDefinition { name: name.into() }).collect()
}

fn is_due(snapshot: &Snapshot, name: &str) -> bool {
    let Some(found) = snapshot.definitions.get(name) else { return true };
    let applied = snapshot.memory.applied.get(name);
    let as_applied = applied.is_some_and(|it| it.uid == found.uid && it.generation >= found.generation);
    !as_applied && !found.deleting && found.revision <= SCHEMA_REVISION
}
