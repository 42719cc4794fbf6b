//! Runs a round of checks in the probe pods.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::task::JoinSet;

use super::metrics::Metrics;
use crate::api::Writer;
use crate::api::exec::ask;
use crate::model::{Attempt, Report, Round};
use crate::names;

const ROUND_TIMEOUT: Duration = Duration::from_secs(120);

/// Runs one round at a time, beside the passes.
pub struct Checker {
    /// Where it counts the results.
    pub metrics: Arc<Metrics>,
    pub running: Mutex<JoinSet<()>>,
}

impl Checker {
    /// Starts a round, unless one is in progress. Its report goes into the snapshot.
    pub fn start(&self, writer: &Writer, round: &Round) {
        let mut running = self.running.lock();
        if running.is_empty() || running.try_join_next().is_some() {
            let (cache, metrics) = (writer.cache.clone(), self.metrics.clone());
            running.spawn(run(writer.client.clone(), round.clone()).map(move |report| {
                metrics.probed(&report);
                cache.lock().memory.checks = Some(report);
                cache.urge();
            }));
        }
    }
}

/// Has both probe pods try every check.
async fn run(client: Client, round: Round) -> Report {
    let pods = Api::namespaced(client, names::NAMESPACE);
    let attempts: Vec<Attempt> = round.checks.iter().map(|check| check.attempt.clone()).collect();
    let [first, second] = round.probers.each_ref().map(|prober| ask(&pods, prober.name, &attempts));
    let answers = match tokio::time::timeout(ROUND_TIMEOUT, futures::future::try_join(first, second)).await {
        Ok(answers) => answers.map(Into::into).map_err(|error| format!("{error:#}")),
        Err(_) => Err("the probe pods did not answer in time".into()),
    };
    Report { round, answers, at: chrono::Utc::now() }
}
