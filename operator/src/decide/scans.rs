//! When the cluster is scanned for what depends on a range, and whether the latest scan can be gone by.

use crate::plan::Change;
use crate::prelude::*;

/// How long after a scan's end a migration may begin on it.
const FRESH_SECONDS: i64 = 15;

/// How soon a scan is repeated.
#[derive(Clone, Copy)]
pub enum Haste {
    /// The migration would begin but for a fresh one.
    ToBegin,
    /// A Risk stops an approved migration, and the user may be mending it.
    ToMend,
    /// Nothing waits for it.
    None,
}

fn config_version(snapshot: &Snapshot) -> Option<(String, i64)> {
    snapshot.config().map(|config| (config.uid.clone(), config.generation))
}

/// Whether the latest scan began after the present spec was written, or the change needs none.
pub fn is_current(snapshot: &Snapshot, change: &Change) -> bool {
    let version = config_version(snapshot);
    !change.needs_scan() || change.scan(snapshot).is_some_and(|scan| Some(&scan.order.config) == version.as_ref())
}

/// The scan that is due. Repeats take a tenth of the time at most, however large the cluster is.
pub fn due(cluster: &Cluster, change: &Change, haste: Haste) -> Option<Action> {
    let is_recent = |scan: &Scan| {
        let took = (scan.ended - scan.began).num_seconds();
        let pause = match haste {
            Haste::ToBegin => FRESH_SECONDS,
            Haste::ToMend => (10 * took).max(5),
            Haste::None => (50 * took).max(30),
        };
        !elapsed(scan.ended, cluster.now, pause)
    };
    let snapshot = cluster.snapshot;
    if !change.needs_scan() || is_current(snapshot, change) && change.scan(snapshot).is_some_and(is_recent) {
        return None;
    }
    let (plan, from, to) = (change.plan(), change.from.clone(), change.to.clone());
    Some(Action::Scan(Box::new(ScanOrder { plan, from, to, config: config_version(snapshot)? })))
}
