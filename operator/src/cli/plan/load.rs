//! Lists, once, what the operator watches.

use std::collections::BTreeSet;

use anyhow::anyhow;
use futures::future::LocalBoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};

use crate::api::{AT_ONCE, Cache, Source, Visitor, describe, status_code, timed};
use crate::model::{Items, Map, Snapshot, Version};
use crate::{addons, names, observe};

struct Loads<'a> {
    client: &'a Client,
    cache: &'a Cache,
    pending: Vec<LocalBoxFuture<'a, anyhow::Result<()>>>,
}

impl Visitor for Loads<'_> {
    fn visit<K: Source>(&mut self) {
        let (cache, api) = (self.cache, K::scope(self.client.clone()));
        let load = async move {
            let (kind, Err(error)) = (K::kind(&()), cache.load_each(api, K::params()).await) else { return Ok(()) };
            match status_code(&error) {
                Some(404) if K::group(&()) == "podnet.dev" || K::NEEDS.is_some() => {
                    K::store(&mut cache.lock()).end_list()
                }
                // It stays unlisted, and is reported as unknown.
                Some(403 | 404) if !matches!(&*kind, "Node" | "Pod") => {}
                _ => return Err(anyhow!("cannot list {kind} objects: {}", describe(&error))),
            }
            Ok(())
        };
        self.pending.push(load.boxed_local());
    }
}

/// The snapshot that the operator would have, with the settings of addons in other namespaces.
pub async fn snapshot(client: &Client) -> anyhow::Result<Snapshot> {
    let cache = Cache::default();
    let mut loads = Loads { client, cache: &cache, pending: Vec::new() };
    observe::each_source(&mut loads);
    futures::stream::iter(loads.pending).buffer_unordered(AT_ONCE).try_collect::<()>().await?;
    let mut snapshot = std::mem::take(&mut *cache.lock());
    for (namespace, name) in mounted_maps(&snapshot) {
        // The scan reports a ConfigMap that the user may not read.
        let map = timed(Api::<ConfigMap>::namespaced(client.clone(), &namespace).get(&name)).await.ok();
        if let Some(settings) = map.and_then(|map| addons::settings(&map.data?)) {
            snapshot.maps.learn(&format!("{namespace}/{name}"), Version::MAX, Map::Addon(settings));
        }
    }
    Ok(snapshot)
}

/// The ConfigMaps that addons mount outside podnet's namespace, by namespace and name.
fn mounted_maps(snapshot: &Snapshot) -> BTreeSet<(String, String)> {
    let sets = snapshot.host_sets().filter(|(_, set)| !set.runs.is_empty());
    let volumes = sets.flat_map(|(key, set)| set.pod()["volumes"].items().map(move |volume| (key, volume)));
    let maps = volumes.filter_map(|(key, it)| Some((key.split_once('/')?.0, it["configMap"]["name"].as_str()?)));
    maps.filter(|(namespace, _)| *namespace != names::NAMESPACE)
        .map(|(namespace, name)| (namespace.into(), name.into()))
        .collect()
}
