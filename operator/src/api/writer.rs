//! Writes for one term of leadership. Each has a deadline, and its reply goes straight into the snapshot.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DeleteParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, Client};
use serde_json::{Value, json};

use super::{Cache, Election, Health, Source, describe, is_throttled, status_code, timed};
use crate::model::{Data, Labels, Version};
use crate::names::MANAGER;

/// How many requests are in flight at once.
pub const CONCURRENCY: usize = 32;

/// Sends requests only while `election` is held.
pub struct Writer<'a> {
    pub client: Client,
    pub cache: Arc<Cache>,
    pub election: &'a Election,
    pub health: &'a Health,
    /// A request of this pass was throttled.
    pub throttled: AtomicBool,
}

/// A patch in podnet's name.
pub fn by_podnet() -> PatchParams {
    PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() }
}

/// A create or replace in podnet's name.
pub fn posted() -> PostParams {
    PostParams { field_manager: Some(MANAGER.into()), ..PostParams::default() }
}

/// A delete of this very version.
pub fn unless_changed(version: Version) -> DeleteParams {
    DeleteParams::default().preconditions(Preconditions { resource_version: Some(version.to_string()), uid: None })
}

impl Writer<'_> {
    /// Sends a request, unless the lease may have run out.
    pub async fn send<T>(&self, request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
        if !self.election.is_leader() {
            return Err(kube::Error::Service("this process is no longer the leader".into()));
        }
        let result = timed(request).await;
        self.health.passed(true);
        self.throttled.fetch_or(result.as_ref().is_err_and(is_throttled), Ordering::Relaxed);
        result
    }

    /// The objects of a kind.
    pub fn api<K: Source>(&self) -> Api<K> {
        K::scope(self.client.clone())
    }

    pub async fn patch<K: Source>(&self, name: &str, params: PatchParams, patch: Patch<Value>) -> kube::Result<K> {
        let object = self.send(self.api::<K>().patch(name, &params, &patch)).await?;
        self.cache.learn(object.clone());
        Ok(object)
    }

    pub async fn patch_status<K: Source>(&self, name: &str, patch: Patch<Value>) -> kube::Result<()> {
        self.send(self.api::<K>().patch_status(name, &by_podnet(), &patch)).await.map(|it| self.cache.learn(it))
    }

    /// Deletes this very version of an object, if it exists.
    pub async fn delete<K: Source>(&self, name: &str, version: Version) -> kube::Result<()> {
        self.send(self.api::<K>().delete_opt(name, &unless_changed(version))).await.map(drop)
    }

    /// Creates or replaces an object that records who holds which subnet.
    ///
    /// A write whose reply is lost may still have landed. The next pass must know, so the object is read back.
    pub async fn put<K: Source>(&self, name: &str, version: Option<Version>, mut object: Value) -> kube::Result<()> {
        let api = self.api::<K>();
        object["apiVersion"] = K::api_version(&()).into();
        object["kind"] = K::kind(&()).into();
        object["metadata"]["name"] = name.into();
        object["metadata"]["resourceVersion"] = json!(version.map(|version| version.to_string()));
        let (request, body) = (kube::core::Request::new(api.resource_url()), object.to_string().into_bytes());
        let request =
            if version.is_some() { request.replace(name, &posted(), body) } else { request.create(&posted(), body) };
        let result = self.send(self.client.request::<K>(request.map_err(kube::Error::BuildRequest)?)).await;
        if result.as_ref().is_err_and(|error| status_code(error).is_none_or(|code| code >= 500)) {
            tokio::time::sleep(Duration::from_secs(1)).await;
            self.read_back::<K>(name).await;
        }
        result.map(|object| self.cache.learn(object))
    }

    /// Reads an object into the snapshot, however long the API server is away.
    pub async fn read_back<K: Source>(&self, name: &str) {
        let read =
            async || self.send(self.api::<K>().get_opt(name)).await.map(|found| found.map(|it| self.cache.learn(it)));
        while read().await.is_err_and(|error| status_code(&error) != Some(403)) {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    /// Creates or replaces one of podnet's ConfigMaps.
    pub async fn put_map(&self, name: &str, at: Option<Version>, data: Data, mut labels: Labels) -> kube::Result<()> {
        labels.insert("app.kubernetes.io/part-of".into(), "podnet".into());
        let metadata = ObjectMeta { labels: Some(labels), ..Default::default() };
        self.put::<ConfigMap>(name, at, json!(ConfigMap { metadata, data: Some(data), ..Default::default() })).await
    }

    /// Keeps the API server's objection to an object, for the status.
    pub fn note_refusal(&self, name: &str, result: kube::Result<()>) -> kube::Result<()> {
        let refusals = &mut self.cache.lock().memory.refusals;
        match &result {
            Err(error) if matches!(status_code(error), Some(400 | 403 | 422)) => {
                refusals.insert(name.into(), describe(error))
            }
            _ => refusals.remove(name),
        };
        result
    }
}
