//! Turns Kubernetes objects into the compact [`model`](crate::model). Nothing here fails or does I/O.

pub mod calico;
mod flannel;
mod foreign;
mod maps;
mod own;
mod pods;
mod services;
mod workloads;

use std::fmt::Debug;

use chrono::DateTime;
use ipnet::IpNet;
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;

use crate::model::Time;
use crate::model::objects::Owner;
use crate::model::selector::Selector;
use crate::model::snapshot::Snapshot;
use crate::model::store::{Store, Version};

pub use maps::with_proxy_range;

/// A kind of object that feeds the snapshot.
pub trait Source: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static {
    /// What is kept of it.
    type Compact: Clone + Debug + PartialEq + Send;

    /// Set where only objects of one name matter.
    const NAME: Option<&str> = None;

    /// Set where the kind exists, or matters, only in a cluster that has this CRD.
    const NEEDS: Option<&str> = None;

    /// The field selector for that name, or the empty text.
    fn fields() -> String {
        Self::NAME.map(|name| format!("metadata.name={name}")).unwrap_or_default()
    }

    /// The objects of this kind that the operator needs.
    fn scope(client: Client) -> Api<Self> {
        Api::all(client)
    }

    /// Where it is kept.
    fn store(snapshot: &mut Snapshot) -> &mut Store<Self::Compact>;

    /// Cuts it down.
    fn compact(self) -> Self::Compact;

    /// Its key and version in the store.
    fn identity(&self) -> (String, Version) {
        let meta = self.meta();
        let name = meta.name.as_deref().unwrap_or_default();
        let key = meta.namespace.as_ref().map_or_else(|| name.to_owned(), |namespace| format!("{namespace}/{name}"));
        (key, meta.resource_version.as_deref().and_then(|version| version.parse().ok()).unwrap_or(0))
    }
}

/// Something to do for every kind in the snapshot.
pub trait Visitor {
    /// Does it for one kind.
    fn visit<K: Source>(&mut self);
}

/// A NetworkConfig that may be unreadable.
pub type GuardedConfig = kube::core::DeserializeGuard<podnet_crds::NetworkConfig>;
/// A NodeNetwork that may be unreadable.
pub type GuardedNodeNetwork = kube::core::DeserializeGuard<podnet_crds::NodeNetwork>;
/// The metadata of a CRD.
pub type DefinitionMeta = kube::core::PartialObjectMeta<
    k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
>;

/// Visits every kind that decisions about the network read.
pub fn each_source(visitor: &mut impl Visitor) {
    use k8s_openapi::api::{admissionregistration, apps, core, discovery, networking, policy};
    visitor.visit::<GuardedConfig>();
    visitor.visit::<GuardedNodeNetwork>();
    visitor.visit::<flannel::UsualDaemonSet>();
    visitor.visit::<flannel::UsualConfig>();
    calico::each_source(visitor);
    visitor.visit::<core::v1::Node>();
    visitor.visit::<core::v1::Pod>();
    visitor.visit::<core::v1::ConfigMap>();
    visitor.visit::<core::v1::Service>();
    visitor.visit::<core::v1::ReplicationController>();
    visitor.visit::<apps::v1::DaemonSet>();
    visitor.visit::<apps::v1::ReplicaSet>();
    visitor.visit::<apps::v1::StatefulSet>();
    visitor.visit::<discovery::v1::EndpointSlice>();
    visitor.visit::<networking::v1::ServiceCIDR>();
    visitor.visit::<networking::v1::NetworkPolicy>();
    visitor.visit::<policy::v1::PodDisruptionBudget>();
    visitor.visit::<admissionregistration::v1::ValidatingWebhookConfiguration>();
    visitor.visit::<admissionregistration::v1::MutatingWebhookConfiguration>();
}

/// The one place where Kubernetes' timestamps become ours.
fn time(stamp: Option<&meta::Time>) -> Option<Time> {
    DateTime::from_timestamp(stamp?.0.as_second(), 0)
}

/// When `subresource`, or the object itself for the empty text, was last written.
fn last_write(meta: &ObjectMeta, subresource: &str) -> Time {
    let writes = meta.managed_fields.iter().flatten();
    let writes = writes.filter(|entry| entry.subresource.as_deref().unwrap_or_default() == subresource);
    let latest = writes.filter_map(|entry| time(entry.time.as_ref())).max();
    latest.or(time(meta.creation_timestamp.as_ref())).unwrap_or_default()
}

fn annotation<'a>(meta: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    meta.annotations.as_ref()?.get(key).map(String::as_str)
}

fn controller(meta: &ObjectMeta) -> Option<Owner> {
    let owner = meta.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))?;
    Some(Owner { kind: owner.kind.clone(), name: owner.name.clone() })
}

fn selector(selector: Option<meta::LabelSelector>) -> Selector {
    Selector(selector.and_then(|selector| selector.try_into().ok()))
}

fn count(number: i32) -> u32 {
    number.try_into().unwrap_or(0)
}

/// The ranges written in some texts.
fn mentions<'a>(texts: impl IntoIterator<Item = &'a String>) -> Vec<IpNet> {
    let words = texts.into_iter().flat_map(|text| text.split(|c: char| !c.is_ascii_hexdigit() && !".:/".contains(c)));
    let range = |word: &str| {
        let word = word.trim_end_matches(['.', ':']);
        word.parse::<IpNet>().ok().or_else(|| word.rsplit_once(':')?.1.parse().ok())
    };
    let mut ranges: Vec<IpNet> = words.filter(|word| word.contains('/')).filter_map(range).map(|r| r.trunc()).collect();
    ranges.sort();
    ranges.dedup();
    ranges.truncate(256);
    ranges
}

#[cfg(test)]
mod tests {
    #[test]
    fn ranges_are_found_in_any_text() {
        let text = r#"NO_PROXY=.svc,10.244.0.0/16 {"Network":"fd00:1::/48"} cidr:10.1.0.0/24. 110.244.0.0/16 1.2/3"#;
        let found = podnet_crds::cidr::join(&super::mentions([&text.to_owned()]));
        assert_eq!(found, "10.1.0.0/24,10.244.0.0/16,110.244.0.0/16,fd00:1::/48");
    }
}
