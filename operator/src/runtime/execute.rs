//! Carries out a decision. Every write has a precondition, and its reply goes straight into the snapshot.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, ObjectReference};
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::runtime::events::{self, EventType, Recorder};
use kube::{Api, Client};
use podnet_crds::{CONFIG_NAME, NetworkConfigStatus};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::client::{is_throttled, json_patch, status_code, succeeded, timed};
use super::health::Health;
use super::lease::Election;
use super::metrics::Metrics;
use super::watch::Cache;
use crate::decide::{Decision, Event};
use crate::model::clip;
use crate::model::sealed::Data;
use crate::model::snapshot::Snapshot;
use crate::model::store::Version;
use crate::names::{self, MANAGER};
use crate::observe::{GuardedConfig, Source};

pub(super) const CONCURRENCY: usize = 32;

/// How a pass went.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Done,
    /// Actions were left for the next pass.
    Unfinished,
    Failed,
    /// The API server is shedding load.
    Throttled,
}

/// The versions that a decision rests on.
pub struct Basis {
    state: Option<Version>,
    /// The config's UID, generation and version.
    config: Option<(String, i64, Version)>,
}

impl Basis {
    /// Reads them from the snapshot that was decided on.
    pub fn of(snapshot: &Snapshot) -> Self {
        let config = snapshot.config().zip(snapshot.configs.version(CONFIG_NAME));
        Self {
            state: snapshot.maps.version(&names::key(names::STATE_MAP)),
            config: config.map(|(config, version)| (config.uid.clone(), config.generation, version)),
        }
    }

    /// Whether the config is still the one that was decided on.
    fn holds(&self, snapshot: &Snapshot) -> bool {
        let decided_on = self.config.as_ref().map(|(uid, generation, _)| (uid, *generation));
        snapshot.config().map(|config| (&config.uid, config.generation)) == decided_on
    }
}

/// Writes for one term of leadership.
pub struct Executor<'a> {
    pub(super) client: Client,
    pub(super) cache: Arc<Cache>,
    election: &'a Election,
    health: &'a Health,
    pub(super) metrics: Arc<Metrics>,
    recorder: Recorder,
    /// A request of this pass was throttled.
    throttled: AtomicBool,
    /// The round of checks in progress. It runs beside the passes.
    pub(super) checking: Mutex<JoinSet<()>>,
}

pub(super) fn by_podnet() -> PatchParams {
    PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() }
}

pub(super) fn posted() -> PostParams {
    PostParams { field_manager: Some(MANAGER.into()), ..PostParams::default() }
}

pub(super) fn unless_changed(version: Version) -> DeleteParams {
    DeleteParams::default().preconditions(Preconditions { resource_version: Some(version.to_string()), uid: None })
}

/// Whether a failed request is known to have changed nothing.
fn is_refusal(error: &kube::Error) -> bool {
    status_code(error).is_some_and(|code| code < 500)
}

impl<'a> Executor<'a> {
    /// An executor that writes only while `election` is held.
    pub fn new(
        client: Client,
        cache: Arc<Cache>,
        election: &'a Election,
        health: &'a Health,
        metrics: Arc<Metrics>,
    ) -> Self {
        let (recorder, throttled) = (Recorder::new(client.clone(), names::OPERATOR.into()), AtomicBool::new(false));
        Self { client, cache, election, health, metrics, recorder, throttled, checking: Mutex::default() }
    }

    /// Carries out a decision. No action starts after `time`, so a joining node never waits behind thousands of writes.
    ///
    /// Also returns whether the state and the status are now as decided, whatever became of the actions.
    pub async fn execute(&self, decision: Decision, basis: Basis, time: Duration) -> (Outcome, bool) {
        let outcome = self.write(decision, basis, time).await;
        let throttled = self.throttled.swap(false, Ordering::Relaxed).then_some(Outcome::Throttled);
        (throttled.or(outcome).unwrap_or(Outcome::Failed), outcome.is_some())
    }

    async fn write(&self, decision: Decision, basis: Basis, time: Duration) -> Option<Outcome> {
        if decision.needs_fresh_config() && !self.succeeded("read the config", self.confirm(&basis).await)? {
            return None;
        }
        if let Some(state) = &decision.state {
            let written = self.put_map(names::STATE_MAP, basis.state, state.encode(), json!({})).await;
            self.succeeded("store the state", written)?;
        }
        // An edit of the config, such as a pause, ends the pass at once.
        let started = Instant::now();
        let goes_on =
            || started.elapsed() < time && !self.throttled.load(Ordering::Relaxed) && basis.holds(&self.cache.lock());
        let actions = futures::stream::iter(decision.actions.iter().take_while(|_| goes_on()));
        let results = actions.map(|action| self.act(action).map(|result| self.succeeded("act", result)));
        let results: Vec<Option<()>> = results.buffer_unordered(CONCURRENCY).collect().await;
        if let Some((uid, _, version)) = &basis.config {
            if let Some(status) = &decision.status {
                self.succeeded("write the status", self.put_status(*version, status).await)?;
            }
            for event in decision.events {
                self.succeeded("record an event", self.record(uid, event).await);
            }
        }
        let outcome = if results.len() < decision.actions.len() { Outcome::Unfinished } else { Outcome::Done };
        Some(if results.iter().all(Option::is_some) { outcome } else { Outcome::Failed })
    }

    fn succeeded<T>(&self, what: &str, result: kube::Result<T>) -> Option<T> {
        succeeded(what, result.inspect_err(|error| self.metrics.failed(status_code(error))))
    }

    /// Sends a request, unless the lease may have run out.
    pub(super) async fn send<T>(&self, request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
        if !self.election.is_leader() {
            return Err(kube::Error::Service("this process is no longer the leader".into()));
        }
        let result = timed(request).await;
        self.health.passed(true);
        self.throttled.fetch_or(result.as_ref().is_err_and(is_throttled), Ordering::Relaxed);
        result
    }

    pub(super) fn api<K: Source>(&self) -> Api<K> {
        K::scope(self.client.clone())
    }

    /// Whether the config is still the one that was decided on.
    async fn confirm(&self, basis: &Basis) -> kube::Result<bool> {
        let live = self.send(self.api::<GuardedConfig>().get_opt(CONFIG_NAME)).await?;
        let identity = live.clone().map(Source::compact).map(|config| (config.uid, config.generation));
        live.into_iter().for_each(|config| self.cache.learn(config));
        Ok(identity == basis.config.clone().map(|(uid, generation, _)| (uid, generation)))
    }

    pub(super) async fn patch<K: Source>(
        &self,
        name: &str,
        params: PatchParams,
        patch: Patch<Value>,
    ) -> kube::Result<K> {
        let object = self.send(self.api::<K>().patch(name, &params, &patch)).await?;
        self.cache.learn(object.clone());
        Ok(object)
    }

    /// Creates or replaces an object that records who holds which subnet.
    ///
    /// A write whose reply is lost may still have landed. The next pass must know, so the object is read back.
    pub(super) async fn put<K: Source>(
        &self,
        name: &str,
        version: Option<Version>,
        mut object: Value,
    ) -> kube::Result<()> {
        let api = self.api::<K>();
        object["apiVersion"] = K::api_version(&()).into();
        object["kind"] = K::kind(&()).into();
        object["metadata"]["name"] = name.into();
        object["metadata"]["resourceVersion"] = json!(version.map(|version| version.to_string()));
        let (request, body) = (kube::core::Request::new(api.resource_url()), object.to_string().into_bytes());
        let request =
            if version.is_some() { request.replace(name, &posted(), body) } else { request.create(&posted(), body) };
        let result = self.send(self.client.request::<K>(request.map_err(kube::Error::BuildRequest)?)).await;
        if result.as_ref().is_err_and(|error| !is_refusal(error)) {
            tokio::time::sleep(Duration::from_secs(1)).await;
            self.read_back::<K>(name).await;
        }
        result.map(|object| self.cache.learn(object))
    }

    /// Reads an object into the snapshot, however long the API server is away.
    pub(super) async fn read_back<K: Source>(&self, name: &str) {
        let read =
            async || self.send(self.api::<K>().get_opt(name)).await.map(|found| found.map(|it| self.cache.learn(it)));
        while read().await.is_err_and(|error| status_code(&error) != Some(403)) {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    pub(super) async fn put_map(
        &self,
        name: &str,
        version: Option<Version>,
        data: Data,
        mut labels: Value,
    ) -> kube::Result<()> {
        labels["app.kubernetes.io/part-of"] = "podnet".into();
        self.put::<ConfigMap>(name, version, json!({"metadata": {"labels": labels}, "data": data})).await
    }

    async fn put_status(&self, version: Version, status: &NetworkConfigStatus) -> kube::Result<()> {
        let patch = json_patch(json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": version.to_string()},
            {"op": "add", "path": "/status", "value": status},
        ]))?;
        let config = self.send(self.api::<GuardedConfig>().patch_status(CONFIG_NAME, &by_podnet(), &patch)).await?;
        self.cache.learn(config);
        Ok(())
    }

    async fn record(&self, uid: &str, event: Event) -> kube::Result<()> {
        tracing::info!(reason = event.reason, "{}", event.message);
        let config = ObjectReference {
            api_version: Some("podnet.dev/v1alpha1".into()),
            kind: Some("NetworkConfig".into()),
            name: Some(CONFIG_NAME.into()),
            uid: Some(uid.into()),
            ..ObjectReference::default()
        };
        let type_ = if event.warning { EventType::Warning } else { EventType::Normal };
        let note = Some(clip(&event.message, 1000));
        let event = events::Event { type_, reason: event.reason, note, action: "Reconcile".into(), secondary: None };
        self.send(self.recorder.publish(&event, &config)).await
    }
}
