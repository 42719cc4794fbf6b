//! Writes Calico's pools: through its own API where that is served, and otherwise with the checks that it would do.

use std::collections::HashMap;

use futures::{StreamExt, TryStreamExt};
use ipnet::IpNet;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch};
use kube::{Api, ResourceExt};
use podnet_crds::cidr::overlaps;
use serde_json::{Value, json};

use super::sources::{self, Affinity, IpamBlock, Pool};
use crate::api::{CONCURRENCY, Source, Writer, by_podnet, describe, posted, status_code, stream, unless_changed};
use crate::model::{PoolWrite, Version};

/// The key under which the last objection to a [`PoolWrite`] is remembered.
pub const POOL_WRITES: &str = "calico-pools";

const OWN_API: &str = "projectcalico.org/v3";

/// Makes one change, and keeps any objection for the status.
pub async fn write_pool(writer: &Writer<'_>, write: &PoolWrite) -> kube::Result<()> {
    let result = try_write_pool(writer, write).await;
    // Even a write whose reply was lost must be known before a rollback decides that there is nothing to undo.
    if let PoolWrite::Create { name, .. } | PoolWrite::Edit { name, .. } = write {
        writer.read_back::<Pool>(name).await;
    }
    let refusals = &mut writer.cache.lock().memory.refusals;
    match &result {
        Err(error) if !matches!(status_code(error), Some(404 | 409)) => {
            refusals.insert(POOL_WRITES.into(), describe(error))
        }
        _ => refusals.remove(POOL_WRITES),
    };
    result
}

async fn try_write_pool(writer: &Writer<'_>, write: &PoolWrite) -> kube::Result<()> {
    // An API that is registered but down is waited for, and not bypassed.
    let served = match writer.send(writer.client.list_api_group_resources(OWN_API)).await {
        Err(error) if status_code(&error) == Some(404) => false,
        found => found?.resources.iter().any(|resource| resource.name == "ippools"),
    };
    let resource = if served {
        ApiResource::from_gvk(&GroupVersionKind::gvk("projectcalico.org", "v3", "IPPool"))
    } else {
        ApiResource::erase::<Pool>(&())
    };
    let pools: Api<DynamicObject> = Api::all_with(writer.client.clone(), &resource);
    match write {
        PoolWrite::Create { name, cidr, spec } => {
            if !served {
                refuse_overlap(writer, name, *cidr).await?;
            }
            let mut pool = DynamicObject::new(name, &resource).data(json!({"spec": spec}));
            pool.labels_mut().insert("podnet.dev/created-by".into(), "migration".into());
            writer.send(pools.create(&posted(), &pool)).await.map(drop)
        }
        PoolWrite::Edit { name, version, spec } => {
            let patch = json!({"metadata": {"resourceVersion": version.to_string()}, "spec": spec});
            writer.send(pools.patch(name, &by_podnet(), &Patch::Merge(patch))).await.map(drop)
        }
        PoolWrite::Remove { pool, range, blocks, affinities } => {
            if let Some(range) = range {
                refuse_unseen::<IpamBlock>(writer, *range, blocks).await?;
                refuse_unseen::<Affinity>(writer, *range, affinities).await?;
            }
            // Calico's API releases a pool's blocks as it deletes the pool.
            if !served || pool.is_none() {
                delete_all::<IpamBlock>(writer, blocks).await?;
                delete_all::<Affinity>(writer, affinities).await?;
            }
            let Some((name, version)) = pool else { return Ok(()) };
            writer.send(pools.delete(name, &unless_changed(*version))).await.map(drop)
        }
    }
}

/// The decision has checked this too, but from a cache.
async fn refuse_overlap(writer: &Writer<'_>, name: &str, cidr: ipnet::IpNet) -> kube::Result<()> {
    for other in writer.send(writer.api::<Pool>().list(&ListParams::default())).await? {
        let other_name = other.name_any();
        if other_name != name && other.compact().is_some_and(|other| overlaps(other.cidr, cidr)) {
            return Err(refusal(&format!("{cidr} overlaps IPPool {other_name}"), "Invalid", 422));
        }
    }
    Ok(())
}

/// Fails with a conflict if `range` has an object that is not one of these versions. A watch that lags would hide a
/// block in use, and a disabled pool gets no more.
async fn refuse_unseen<K: Source>(writer: &Writer<'_>, range: IpNet, seen: &[(String, Version)]) -> kube::Result<()> {
    let (seen, mut unseen) = (seen.iter().map(|(name, version)| (&**name, *version)).collect(), false);
    let mut each = |object: Value| {
        unseen |= is_unseen(&object, range, &seen);
        Ok(())
    };
    stream(&writer.client, writer.api::<K>().resource_url(), ListParams::default(), &mut each).await?;
    if unseen { Err(refusal(&format!("a block of {range} has just changed"), "Conflict", 409)) } else { Ok(()) }
}

fn is_unseen(object: &Value, range: IpNet, seen: &HashMap<&str, Version>) -> bool {
    let [name, version] = ["name", "resourceVersion"].map(|it| object["metadata"][it].as_str().unwrap_or_default());
    sources::range(&object["spec"]["cidr"]).is_some_and(|block| range.contains(&block))
        && seen.get(name).is_none_or(|seen| seen.to_string() != version)
}

fn refusal(message: &str, reason: &str, code: u16) -> kube::Error {
    kube::Error::Api(kube::core::Status::failure(message, reason).with_code(code).boxed())
}

/// Deletes objects unless they have changed, as a block does when it gives out an address.
async fn delete_all<K: Source>(writer: &Writer<'_>, objects: &[(String, Version)]) -> kube::Result<()> {
    let delete = async |(name, version): &(String, Version)| writer.delete::<K>(name, *version).await;
    futures::stream::iter(objects).map(Ok).try_for_each_concurrent(CONCURRENCY, delete).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_that_is_new_or_has_changed_holds_only_its_own_pool() {
        let holds = |name: &str, version: &str, cidr: &str| {
            let block = json!({"metadata": {"name": name, "resourceVersion": version}, "spec": {"cidr": cidr}});
            is_unseen(&block, "10.1.0.0/16".parse().unwrap(), &HashMap::from_iter([("a", 7)]))
        };
        assert!(holds("a", "8", "10.1.0.0/26") && holds("b", "7", "10.1.0.64/26"));
        assert!(!holds("a", "7", "10.1.0.0/26") && !holds("b", "8", "10.2.0.0/26"));
    }
}
