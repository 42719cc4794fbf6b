//! Finds the objects that are podnet's or its addon's. A name that only looks like podnet's is not enough.

use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};
use kube::Client;
use kube::api::ListParams;
use serde_json::{Value, json};

use super::archive::Archive;
use crate::api::{Cache, GuardedConfig, Source, locate, timed};
use crate::cli::output::explained;
use crate::model::common::sealed;
use crate::model::{Data, Items, Part, Snapshot, shard_index};
use crate::{addons, names};

/// One file of objects.
struct Listing {
    file: &'static str,
    api_version: &'static str,
    kind: &'static str,
    namespace: Option<&'static str>,
    fields: &'static str,
    is_wanted: fn(&Value) -> bool,
}

fn listings() -> [Listing; 11] {
    let own = Some(names::NAMESPACE);
    let of = |file, api_version, kind, namespace, fields, is_wanted: fn(&Value) -> bool| Listing {
        file,
        api_version,
        kind,
        namespace,
        fields,
        is_wanted,
    };
    [
        of("networkconfigs", "podnet.dev/v1alpha1", "NetworkConfig", None, "", |_| true),
        of("nodenetworks", "podnet.dev/v1alpha1", "NodeNetwork", None, "", |_| true),
        of("nodes", "v1", "Node", None, "", |_| true),
        of("configmaps", "v1", "ConfigMap", own, "", is_own_map),
        of("pods", "v1", "Pod", None, "spec.hostNetwork=true", is_own_pod),
        of("probe-pods", "v1", "Pod", own, "spec.hostNetwork=false", is_own_pod),
        of("daemonsets", "apps/v1", "DaemonSet", None, "", has_own_name),
        of("deployments", "apps/v1", "Deployment", own, "", has_own_name),
        of("leases", "coordination.k8s.io/v1", "Lease", own, "", has_own_name),
        of("events", "v1", "Event", None, "involvedObject.kind=NetworkConfig", |_| true),
        of("pod-events", "v1", "Event", own, "", is_of_own_workload),
    ]
}

/// The names of podnet's and the addons' workloads.
fn workloads() -> impl Iterator<Item = &'static str> {
    let own =
        [names::OPERATOR, names::AGENT, names::RESIZER, names::CLEANUP, names::CONTROL_PROBE, names::CANARY_PROBE];
    addons::all().filter_map(|addon| addon.daemon_set).chain(own)
}

fn has_own_name(object: &Value) -> bool {
    workloads().any(|name| object["metadata"]["name"] == name)
}

fn is_own_pod(pod: &Value) -> bool {
    let is_own = |owner: &Value| owner["kind"] == "DaemonSet" && workloads().any(|name| owner["name"] == name);
    let is_operator = pod["metadata"]["namespace"] == names::NAMESPACE
        && pod["metadata"]["labels"][names::NAME_LABEL] == names::OPERATOR;
    is_operator || has_own_name(pod) || pod["metadata"]["ownerReferences"].items().any(is_own)
}

fn is_of_own_workload(event: &Value) -> bool {
    let name = event["involvedObject"]["name"].as_str().unwrap_or_default();
    workloads().any(|workload| name.starts_with(workload))
}

fn is_own_map(map: &Value) -> bool {
    let name = map["metadata"]["name"].as_str().unwrap_or_default();
    let fixed =
        [names::STATE_MAP, names::STATE_COPY_MAP, names::UNINSTALL_MAP, names::SAVED_NODE_MAP, names::PEERS_MAP];
    fixed.contains(&name) || shard_index(name).is_some()
}

/// What podnet has sealed in a ConfigMap. Of one that someone else has written or edited, that is nothing.
fn stored_in(map: &Value) -> Option<Value> {
    let data: Data = serde_json::from_value(map["data"].clone()).ok()?;
    let content = sealed::open(&data)?;
    match Part::decode(map["metadata"]["name"].as_str()?, &data) {
        Some(Part::Header(header)) => Some(json!({"peers": header})),
        Some(Part::Shard(..)) => Some(json!({"peers": Vec::from_iter(content.lines())})),
        None => Some(json!({"state": serde_json::from_str::<Value>(content).ok()?})),
    }
}

/// Leaves an object only the free text that podnet has written.
fn prepare(kind: &str, object: &mut Value) {
    if kind == "ConfigMap" {
        object["stored"] = stored_in(object).unwrap_or_default();
    }
    if kind == "Event" && object["reportingComponent"] != names::OPERATOR {
        object["message"] = Value::Null;
    }
}

async fn list(client: &Client, listing: &Listing) -> anyhow::Result<Vec<Value>> {
    let Listing { api_version, kind, namespace, .. } = listing;
    let api = locate(client, &json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": namespace}})).0;
    let (mut items, mut params) = (Vec::new(), ListParams::default().fields(listing.fields).limit(500));
    loop {
        let page = explained(timed(api.list(&params)).await)?;
        items.extend(page.items.iter().map(|object| json!(object)).filter(listing.is_wanted));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(items);
        }
    }
}

fn typed<K: Source>(items: &[Value]) -> impl Iterator<Item = K> {
    items.iter().filter_map(|item| serde_json::from_value(item.clone()).ok())
}

/// Adds them to the archive. Returns the nodes with what podnet says of them, and the pods of podnet and the addon.
pub async fn read_objects(client: &Client, archive: &mut Archive) -> anyhow::Result<(Snapshot, Vec<Pod>)> {
    let listings = listings();
    let results = futures::future::join_all(listings.iter().map(|listing| list(client, listing))).await;
    let (cache, mut lists, mut pods) = (Cache::default(), Vec::new(), Vec::new());
    for (Listing { file, kind, .. }, result) in listings.into_iter().zip(results) {
        let name = format!("objects/{file}.json");
        let Ok(mut items) = result.inspect_err(|error| archive.miss(&name, error)) else { continue };
        match file {
            "networkconfigs" => typed::<GuardedConfig>(&items).for_each(|it| cache.learn(it)),
            "nodes" => typed::<Node>(&items).for_each(|it| cache.learn(it)),
            "configmaps" => typed::<ConfigMap>(&items).for_each(|it| cache.learn(it)),
            "pods" => pods.extend(typed::<Pod>(&items)),
            _ => {}
        }
        items.iter_mut().for_each(|object| prepare(kind, object));
        lists.push((name, kind, items));
    }
    archive.add_objects(lists)?;
    Ok((std::mem::take(&mut cache.lock()), pods))
}
