//! Keeps a [`Snapshot`] current from lists and watches.

use std::any::type_name;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use kube::Api;
use kube::api::{ListParams, ObjectList, WatchEvent, WatchParams};
use kube::core::Request;
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;
use tokio::sync::{Notify, watch};

use super::compacted::Compacted;
use super::{REQUEST_TIMEOUT, Source, WATCH_SECONDS, describe, is_throttled, read_into, status_code, stream, timed};
use crate::model::{Snapshot, Store, Version, WatchState};

/// How long the API server must refuse a kind before that is reported. It refuses everything for a moment as it starts.
const REFUSAL: Duration = Duration::from_secs(10);

/// How long one kind may fail in any other way, before the operator goes on without it.
const FAILURE: Duration = Duration::from_secs(30);

/// Why a watch is not running.
#[derive(Clone, Debug)]
pub struct Outage {
    pub code: Option<u16>,
    pub message: String,
    pub since: Instant,
    /// When it last failed.
    pub latest: Instant,
    /// Since when it has failed with this code.
    alike_since: Instant,
}

/// A snapshot that watches write and one reader waits on.
#[derive(Default)]
pub struct Cache {
    snapshot: Mutex<Snapshot>,
    outages: Mutex<BTreeMap<&'static str, Outage>>,
    /// The status of each failed list or watch since they were last taken.
    failures: Mutex<Vec<Option<u16>>>,
    changed: Notify,
    /// Whether an urgent change has come since the last pass began.
    urgent: watch::Sender<bool>,
    lists: tokio::sync::Mutex<()>,
}

impl Cache {
    pub fn lock(&self) -> MutexGuard<'_, Snapshot> {
        self.snapshot.lock()
    }

    /// Resolves once the snapshot has changed since the last call.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    /// Whether an urgent change waits for a pass.
    pub fn is_urgent(&self) -> bool {
        *self.urgent.borrow()
    }

    /// Resolves once one does.
    pub async fn urgency(&self) {
        let _ = self.urgent.subscribe().wait_for(|is_urgent| *is_urgent).await;
    }

    /// Notes that a pass begins. Returns whether one was waiting.
    pub fn take_urgency(&self) -> bool {
        self.urgent.send_replace(false)
    }

    /// Makes a change to one object, and notes if it is urgent.
    fn fold<K: Source>(
        &self,
        object: Compacted<K>,
        change: impl FnOnce(&mut Store<K::Compact, K::Index>, Compacted<K>) -> bool,
    ) -> bool {
        let mut snapshot = self.lock();
        let store = K::store(&mut snapshot);
        let is_urgent = store.is_listed() && K::is_urgent(store.get(&object.key), &object.value);
        let changed = change(store, object);
        if changed && is_urgent {
            self.urgent.send_replace(true);
        }
        changed
    }

    /// Wakes the reader.
    pub fn touch(&self) {
        self.changed.notify_one();
    }

    /// Wakes it for a pass at once.
    pub fn urge(&self) {
        self.urgent.send_replace(true);
        self.touch();
    }

    /// Keeps lists from starting. Held during writes, since a list that overlaps one could drop its result.
    pub async fn hold_lists(&self) -> tokio::sync::MutexGuard<'_, ()> {
        self.lists.lock().await
    }

    /// The watch that has been failing the longest.
    pub fn outage(&self) -> Option<Outage> {
        self.outages.lock().values().min_by_key(|it| it.since).cloned()
    }

    /// Forgets that a kind has failed. Returns whether it had.
    fn recover<K: Source>(&self) -> bool {
        self.outages.lock().remove(type_name::<K>()).is_some()
    }

    /// The HTTP status of each list or watch that has failed since the last call, up to a limit.
    pub fn take_failures(&self) -> Vec<Option<u16>> {
        std::mem::take(&mut self.failures.lock())
    }

    /// Folds in an object that a request returned.
    pub fn learn<K: Source>(&self, object: K) {
        if self.fold(Compacted::of(object), |store, it| store.learn(&it.key, it.version, it.value)) {
            self.touch();
        }
    }

    fn observe<K: Source>(&self, object: Compacted<K>, exists: bool) -> bool {
        self.fold(object, |store, it| store.observe(&it.key, it.version, exists.then_some(it.value)))
    }

    /// Lists one kind once, a page at a time. Returns the version that a watch would go on from.
    pub async fn load<K: Source>(&self, api: Api<K>, params: ListParams) -> kube::Result<String> {
        let (collection, client) = (Request::new(api.resource_url()), api.into_client());
        let (mut params, mut body) = (params.limit(500), Vec::new());
        loop {
            let request = if K::metadata_api() { collection.list_metadata(&params) } else { collection.list(&params) };
            let text = timed(read_into(&client, request.map_err(kube::Error::BuildRequest)?, &mut body)).await?;
            let page: ObjectList<Compacted<K>> = serde_json::from_str(text).map_err(kube::Error::SerdeError)?;
            for object in page.items {
                self.observe(object, true);
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                K::store(&mut self.lock()).end_list();
                return Ok(page.metadata.resource_version.unwrap_or_default());
            }
        }
    }

    /// The same, an object at a time, for a reader that will not watch. It is slower, and needs no room for a page.
    pub async fn load_each<K: Source>(&self, api: Api<K>, params: ListParams) -> kube::Result<()> {
        let path = api.resource_url().to_owned();
        // Through text, as lists and watches go. A second parser for each kind would add megabytes to every agent.
        let mut each = |object: Value| {
            serde_json::from_str::<Compacted<K>>(&object.to_string()).map(|it| _ = self.observe(it, true))
        };
        stream(&api.into_client(), &path, params, &mut each).await?;
        K::store(&mut self.lock()).end_list();
        Ok(())
    }

    /// Lists and watches one kind for ever, through any outage.
    ///
    /// kube's watcher would go on from its last version after one. If etcd was restored meanwhile, that version lies in
    /// the future or in another history, and the watch stays silent. So every outage ends in a new list.
    pub async fn follow<K: Source>(self: Arc<Self>, api: Api<K>, params: ListParams) {
        loop {
            let ended = self.list_and_watch(&api, &params).await;
            K::store(&mut self.lock()).interrupt();
            let Err((verb, mut error)) = ended else {
                tokio::time::sleep(Duration::from_millis(200)).await;
                continue;
            };
            loop {
                tokio::time::sleep(self.failed::<K>(verb, &error)).await;
                // A list is costly, and of no use until the kind may be watched.
                if verb != "watch" || status_code(&error) != Some(403) {
                    break;
                }
                match timed(api.watch_metadata(&watch_params(&params), "0")).await {
                    Ok(_) => break,
                    Err(again) => error = again,
                }
            }
        }
    }

    /// Returns when a new list is needed. An error comes with the verb that failed.
    async fn list_and_watch<K: Source>(&self, api: &Api<K>, params: &ListParams) -> Result<(), (&str, kube::Error)> {
        {
            let _no_writes = self.hold_lists().await;
            K::store(&mut self.lock()).begin_list();
        }
        let mut version = self.load(api.clone(), params.clone()).await.map_err(|error| ("list", error))?;
        self.touch();
        let (api, usual) = (Compacted::api(api.clone()), Duration::from_secs(WATCH_SECONDS.into()));
        loop {
            let started = Instant::now();
            let watched = tokio::time::timeout(usual + REQUEST_TIMEOUT, self.watch(&api, params, &mut version)).await;
            match watched {
                // The watch has fallen behind, or was cut off for long enough to have missed an outage.
                Ok(Err(error)) if status_code(&error) == Some(410) => return Ok(()),
                _ if started.elapsed() >= usual + REQUEST_TIMEOUT => return Ok(()),
                Ok(Err(error)) if is_throttled(&error) => tokio::time::sleep(self.failed::<K>("watch", &error)).await,
                Ok(Err(error)) => return Err(("watch", error)),
                _ if started.elapsed() >= usual => {}
                // Something cut it short. Load balancers do that all day, so it costs no list if the store is as it was.
                _ => {
                    let now = timed(api.list(&params.clone().limit(1))).await.map_err(|error| ("list", error))?;
                    let number = |text: &str| text.parse::<Version>().ok();
                    if now.metadata.resource_version.as_deref().and_then(number) < number(&version) {
                        return Ok(());
                    }
                    tokio::time::sleep(Duration::from_secs(1).saturating_sub(started.elapsed())).await;
                }
            }
        }
    }

    /// One watch request, until it ends or its connection breaks.
    async fn watch<K: Source>(&self, api: &Api<Compacted<K>>, of: &ListParams, at: &mut String) -> kube::Result<()> {
        let mut events = timed(api.watch(&watch_params(of), at)).await?.boxed();
        let recovered = self.recover::<K>();
        if K::store(&mut self.lock()).refuse(None) || recovered {
            self.touch();
        }
        loop {
            let (object, exists) = match events.next().await {
                Some(Ok(WatchEvent::Added(object) | WatchEvent::Modified(object))) => (object, true),
                Some(Ok(WatchEvent::Deleted(object))) => (object, false),
                Some(Ok(WatchEvent::Bookmark(mark))) => {
                    *at = mark.metadata.resource_version;
                    continue;
                }
                Some(Ok(WatchEvent::Error(status))) => return Err(kube::Error::Api(status)),
                None | Some(Err(kube::Error::ReadEvents(_))) => return Ok(()),
                Some(Err(error)) => return Err(error),
            };
            *at = object.version.to_string();
            if self.observe(object, exists) {
                self.touch();
            }
        }
    }

    /// The same for a kind that comes and goes with a CRD. Without the CRD it is empty, and costs no request.
    pub async fn follow_while_defined<K: Source>(self: Arc<Self>, definition: &str, api: Api<K>, params: ListParams) {
        let is_defined = || {
            let definitions = &self.lock().definitions;
            definitions.is_listed().then(|| definitions.get(definition).is_some())
        };
        let until = |wanted: bool| async move {
            while is_defined() != Some(wanted) {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        };
        loop {
            match is_defined() {
                None => {
                    self.share_refusal::<K>();
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
                Some(true) => tokio::select! {
                    () = self.clone().follow(api.clone(), params.clone()) => {}
                    () = until(false) => {}
                },
                Some(false) => {
                    self.recover::<K>();
                    K::store(&mut self.lock()).clear();
                    self.touch();
                    until(true).await;
                }
            }
        }
    }

    /// Without the CRDs, nothing is known of a kind that depends on one.
    fn share_refusal<K: Source>(&self) {
        let mut snapshot = self.lock();
        let why =
            if let WatchState::Refused(why) = snapshot.definitions.watch_state() { Some(why.to_owned()) } else { None };
        if K::store(&mut snapshot).refuse(why) {
            self.touch();
        }
    }

    /// Records a failure. Returns the pause before the next try: a quarter of the outage so far, within bounds.
    fn failed<K: Source>(&self, verb: &str, error: &kube::Error) -> Duration {
        let (code, latest) = (status_code(error), Instant::now());
        let message = format!("cannot watch {} objects: {}", K::kind(&()), describe(error));
        let mut failures = self.failures.lock();
        failures.truncate(1024);
        failures.push(code);
        let mut outages = self.outages.lock();
        let earlier = outages.remove(type_name::<K>());
        if earlier.as_ref().is_none_or(|earlier| earlier.message != message) {
            tracing::warn!("{message}");
        }
        let alike_since = earlier.as_ref().filter(|earlier| earlier.code == code).map_or(latest, |it| it.alike_since);
        let since = earlier.map_or(latest, |earlier| earlier.since);
        outages.insert(type_name::<K>(), Outage { code, message, since, latest, alike_since });
        drop((failures, outages));
        let is_answer = code.is_some_and(|code| code != 429) || matches!(error, kube::Error::SerdeError(_));
        if is_answer && alike_since.elapsed() >= REFUSAL || since.elapsed() >= FAILURE {
            K::store(&mut self.lock()).refuse(Some(refusal::<K>(verb, error)));
        }
        self.touch();
        // Watches that were turned away together must not all come back together.
        let spread = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ()) % 500;
        (since.elapsed() / 4).clamp(Duration::from_millis(300), Duration::from_secs(5)) + Duration::from_millis(spread)
    }
}

fn watch_params(of: &ListParams) -> WatchParams {
    let (label_selector, field_selector) = (of.label_selector.clone(), of.field_selector.clone());
    WatchParams { label_selector, field_selector, ..WatchParams::default().timeout(WATCH_SECONDS) }
}

/// Why a kind cannot be seen, and the fix.
fn refusal<K: Source>(verb: &str, error: &kube::Error) -> String {
    let resource = format!("{}.{}", K::plural(&()), K::group(&()));
    let (resource, named) =
        (resource.trim_end_matches('.'), K::NAME.map(|name| format!(" named {name}")).unwrap_or_default());
    match error {
        kube::Error::SerdeError(error) => format!("the operator cannot read one of the {resource}{named}: {error}"),
        _ if status_code(error) == Some(403) => format!(
            "the operator may not {verb} {resource}{named}: grant list and watch on them to the ServiceAccount \
             kube-system/podnet-operator, as the chart does"
        ),
        _ => format!("the API server does not let the operator {verb} {resource}{named}: {}", describe(error)),
    }
}
