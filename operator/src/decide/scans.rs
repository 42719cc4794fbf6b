//! When the cluster is scanned for what depends on a range, and whether the latest scan can be gone by.

use podnet_crds::MigrationSpec;

use crate::migrate::SCANNING;
use crate::model::{Action, Cluster, Reason, Scan, ScanFailure, ScanOrder, Snapshot, Standing, elapsed};
use crate::plan::Change;

/// How long after a scan's end a migration may begin on it.
const FRESH_SECONDS: i64 = 15;
/// How long after a scan that failed the next begins.
const RETRY_SECONDS: i64 = 5;

/// How soon a scan is repeated.
#[derive(Clone, Copy)]
pub enum ScanUrgency {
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

/// How the scans for the present spec have failed.
fn failure(snapshot: &Snapshot) -> Option<&ScanFailure> {
    let version = config_version(snapshot)?;
    snapshot.memory.scan_failure.as_ref().filter(|failure| failure.config == version)
}

/// How a migration stands that waits for a scan.
pub fn awaited(cluster: &Cluster, spec: &MigrationSpec) -> Standing {
    let Some(ScanFailure { first, cause, .. }) = failure(cluster.snapshot) else {
        return Reason::Checking.working(SCANNING);
    };
    let message = format!("{SCANNING}, and the API server has failed: {cause}");
    if elapsed(*first, cluster.now, spec.progress_deadline_seconds.into()) {
        Reason::MigrationDeadlineExceeded.stalled(message)
    } else {
        Reason::Checking.working(message)
    }
}

/// Whether the latest scan can still be gone by. The longer one takes, the more seldom it is repeated.
pub fn is_fresh(cluster: &Cluster, change: &Change, urgency: ScanUrgency) -> bool {
    let is_recent = |scan: &Scan| {
        let took = (scan.ended - scan.began).num_seconds();
        let pause = match urgency {
            ScanUrgency::ToBegin => FRESH_SECONDS,
            ScanUrgency::ToMend => (10 * took).clamp(5, 300),
            ScanUrgency::None => (50 * took).clamp(30, 1800),
        };
        !elapsed(scan.ended, cluster.now, pause)
    };
    !change.needs_scan() || is_current(cluster.snapshot, change) && change.scan(cluster.snapshot).is_some_and(is_recent)
}

/// The scan that is due.
pub fn due(cluster: &Cluster, change: &Change, urgency: ScanUrgency) -> Option<Action> {
    let failure = failure(cluster.snapshot);
    if is_fresh(cluster, change, urgency) || failure.is_some_and(|it| !elapsed(it.last, cluster.now, RETRY_SECONDS)) {
        return None;
    }
    let (plan, from, to) = (change.plan(), change.from.clone(), change.to.clone());
    Some(Action::Scan(Box::new(ScanOrder { plan, from, to, config: config_version(cluster.snapshot)? })))
}
