//! Runs a scan of the cluster beside the passes.

use chrono::Utc;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::api::{Writer, describe};
use crate::model::{Scan, ScanFailure, ScanOrder};
use crate::plan::Change;
use crate::scan::Scanner;

/// The scan in progress. It ends when its sender is dropped, as at the end of a term.
#[derive(Default)]
pub struct Scans(Mutex<Option<(ScanOrder, oneshot::Sender<()>)>>);

impl Scans {
    /// Starts a scan, unless this very one is in progress. Its findings go into the snapshot.
    pub fn start(&self, writer: &Writer, order: &ScanOrder) {
        let mut running = self.0.lock();
        let snapshot = writer.cache.lock();
        if running.as_ref().is_some_and(|(own, keep)| own == order && !keep.is_closed()) {
            return;
        }
        let Some(spec) = snapshot.spec() else { return };
        let scanner = Scanner::new(&snapshot, &Change::new(order.from.clone(), order.to.clone(), spec));
        let (keep, dropped) = oneshot::channel();
        *running = Some((order.clone(), keep));

        let (client, cache, order, began) = (writer.client.clone(), writer.cache.clone(), order.clone(), Utc::now());
        let scan = move || async move {
            let findings = tokio::select! {
                findings = scanner.run(&client) => findings,
                _ = dropped => return,
            };
            let (mut snapshot, ended) = (cache.lock(), Utc::now());
            let earlier = snapshot.memory.scan_failure.take().filter(|failure| failure.config == order.config);
            let first = earlier.map_or(ended, |failure| failure.first);
            match findings {
                Ok(findings) => snapshot.memory.scan = Some(Scan { order, began, ended, findings }),
                Err(error) => {
                    let cause = describe(&error);
                    tracing::warn!("cannot scan the cluster: {cause}");
                    snapshot.memory.scan_failure =
                        Some(ScanFailure { config: order.config, first, last: ended, cause });
                }
            }
            drop(snapshot);
            cache.urge();
        };
        // On a thread of its own, a large object keeps no pass waiting.
        let runtime = Handle::current();
        tokio::task::spawn_blocking(move || runtime.block_on(scan()));
    }
}
