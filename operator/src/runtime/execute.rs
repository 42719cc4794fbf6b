//! Carries out a decision. The state is stored first, and every write has a precondition.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use futures::{FutureExt, StreamExt};
use kube::Resource;
use kube::runtime::events::{self, EventType, Recorder};
use podnet_crds::{CONFIG_NAME, NetworkConfig};
use serde_json::json;
use tracing::{Instrument, Span};

use super::actions::act;
use super::metrics::Metrics;
use super::pacing::Pacing;
use super::pods::is_absent;
use super::probes::Checker;
use super::scans::Scans;
use crate::api::{CONCURRENCY, GuardedConfig, Source, Writer, set_at, status_code, succeeded};
use crate::decide::{Decision, Event};
use crate::model::{Labels, Snapshot, Version, clip};
use crate::names;

/// How a pass went.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PassResult {
    Done,
    /// Actions were left for the next pass.
    Unfinished,
    Failed,
    /// The API server is shedding load.
    Throttled,
}

/// The versions that a decision rests on.
pub struct Basis {
    /// The state's ConfigMaps that have to be written, each with its version.
    state_maps: Vec<(&'static str, Option<Version>)>,
    /// The config's UID, generation and version.
    config: Option<(String, i64, Version)>,
}

impl Basis {
    /// Reads them from the snapshot that was decided on.
    pub fn of(snapshot: &Snapshot, decision: &Decision) -> Self {
        let state_maps = decision.state.iter().flat_map(|state| snapshot.maps_without(state));
        let config = snapshot.config().zip(snapshot.configs.version(CONFIG_NAME));
        Self {
            state_maps: state_maps.map(|name| (name, snapshot.maps.version(&names::key(name)))).collect(),
            config: config.map(|(config, version)| (config.uid.clone(), config.generation, version)),
        }
    }

    /// Whether the config is still the one that was decided on.
    fn holds(&self, snapshot: &Snapshot) -> bool {
        let decided_on = self.config.as_ref().map(|(uid, generation, _)| (uid, *generation));
        snapshot.config().map(|config| (&config.uid, config.generation)) == decided_on
    }
}

/// Carries out the decisions of one term of leadership.
pub struct Executor<'a> {
    writer: Writer<'a>,
    checker: Checker,
    scans: Scans,
    metrics: Arc<Metrics>,
    recorder: Recorder,
}

impl<'a> Executor<'a> {
    /// An executor that writes through `writer`.
    pub fn new(writer: Writer<'a>, metrics: Arc<Metrics>) -> Self {
        let recorder = Recorder::new(writer.client.clone(), names::OPERATOR.into());
        let checker = Checker { metrics: metrics.clone(), running: Default::default() };
        Self { writer, checker, scans: Scans::default(), metrics, recorder }
    }

    /// Carries out a decision. Actions start only for a time, so a joining node never waits behind thousands of writes.
    ///
    /// Also returns whether the state and the status are now as decided, whatever became of the actions.
    pub async fn execute(&self, decision: Decision, basis: Basis, pacing: &Pacing) -> (PassResult, bool) {
        let outcome = self.write(decision, basis, pacing).await;
        let throttled = self.writer.throttled.swap(false, Ordering::Relaxed).then_some(PassResult::Throttled);
        (throttled.or(outcome).unwrap_or(PassResult::Failed), outcome.is_some())
    }

    async fn write(&self, decision: Decision, basis: Basis, pacing: &Pacing) -> Option<PassResult> {
        if decision.needs_fresh_config() && !self.succeeded("read the config", self.confirm(&basis).await)? {
            return None;
        }
        if let Some(absence) = &decision.absence {
            self.succeeded("list a node's pods", is_absent(&self.writer, absence).await)?.then_some(())?;
        }
        if let Some(state) = &decision.state {
            let data = state.encode();
            for (name, version) in &basis.state_maps {
                self.succeeded(
                    "store the state",
                    self.writer.put_map(name, *version, data.clone(), Labels::new()).await,
                )?;
            }
            self.writer.cache.lock().memory.state = Some(state.clone());
        }
        // An edit of the config, such as a pause, ends the pass at once.
        let started = Instant::now();
        let goes_on = || {
            started.elapsed() < pacing.work(self.writer.cache.is_urgent())
                && !self.writer.throttled.load(Ordering::Relaxed)
                && basis.holds(&self.writer.cache.lock())
        };
        let actions = futures::stream::iter(decision.actions.iter().take_while(|_| goes_on()));
        let results = actions.map(|action| {
            let span = action.node().map_or_else(Span::none, |name| tracing::info_span!("node", node = name));
            let acting = act(&self.writer, &self.checker, &self.scans, action);
            acting.map(|result| self.succeeded("act", result)).instrument(span)
        });
        let (results, announced): (Vec<Option<()>>, Option<()>) =
            tokio::join!(results.buffer_unordered(CONCURRENCY).collect(), self.announce(&decision, &basis));
        announced?;
        let outcome = if results.len() < decision.actions.len() { PassResult::Unfinished } else { PassResult::Done };
        Some(if results.iter().all(Option::is_some) { outcome } else { PassResult::Failed })
    }

    /// Writes the status and its Events. They describe the snapshot, and so wait for no action.
    async fn announce(&self, decision: &Decision, basis: &Basis) -> Option<()> {
        let Some((uid, _, version)) = &basis.config else { return Some(()) };
        if let Some(status) = &decision.status {
            let patch = set_at(*version, "/status", json!(status)).ok()?;
            self.succeeded("write the status", self.writer.patch_status::<GuardedConfig>(CONFIG_NAME, patch).await)?;
        }
        for event in &decision.events {
            self.succeeded("record an event", self.record(uid, event.clone()).await);
        }
        Some(())
    }

    fn succeeded<T>(&self, what: &str, result: kube::Result<T>) -> Option<T> {
        succeeded(what, result.inspect_err(|error| self.metrics.failed(status_code(error))))
    }

    /// Whether the config is still the one that was decided on.
    async fn confirm(&self, basis: &Basis) -> kube::Result<bool> {
        let live = self.writer.send(self.writer.api::<GuardedConfig>().get_opt(CONFIG_NAME)).await?;
        let identity = live.clone().map(Source::compact).map(|config| (config.uid, config.generation));
        live.into_iter().for_each(|config| self.writer.cache.learn(config));
        Ok(identity == basis.config.clone().map(|(uid, generation, _)| (uid, generation)))
    }

    async fn record(&self, uid: &str, event: Event) -> kube::Result<()> {
        tracing::info!(reason = event.reason, "{}", event.message);
        let mut config = NetworkConfig::new(CONFIG_NAME, Default::default()).object_ref(&());
        config.uid = Some(uid.into());
        let type_ = if event.warning { EventType::Warning } else { EventType::Normal };
        let note = Some(clip(&event.message, 1000));
        let event = events::Event { type_, reason: event.reason, note, action: "Reconcile".into(), secondary: None };
        self.writer.send(self.recorder.publish(&event, &config)).await
    }
}
