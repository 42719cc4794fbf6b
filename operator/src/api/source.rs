//! The kinds of object that feed the snapshot.

use std::fmt::Debug;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::ListParams;
use kube::{Api, Client, Resource};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::model::{Index, Snapshot, Store, Version};

/// A kind of object that feeds the snapshot.
pub trait Source: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static {
    /// What is kept of it.
    type Compact: Clone + Debug + PartialEq + Send;

    /// What its store derives from that.
    type Index: Index<Self::Compact>;

    /// Set where only objects of one name matter.
    const NAME: Option<&str> = None;

    /// Set where the kind exists, or matters, only in a cluster that has this CRD.
    const NEEDS: Option<&str> = None;

    /// The objects of this kind that the operator needs.
    fn scope(client: Client) -> Api<Self> {
        Api::all(client)
    }

    /// Which of them to list and watch.
    fn params() -> ListParams {
        ListParams::default().fields(&Self::NAME.map(|name| format!("metadata.name={name}")).unwrap_or_default())
    }

    /// Where it is kept.
    fn store(snapshot: &mut Snapshot) -> &mut Store<Self::Compact, Self::Index>;

    /// Whether a change gets a pass at once.
    fn is_urgent(_before: Option<&Self::Compact>, _after: &Self::Compact) -> bool {
        false
    }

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

/// Another project's object, read as plain JSON so that no version of theirs can stop a watch.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Raw {
    pub metadata: ObjectMeta,
    pub spec: Value,
    pub status: Value,
    pub data: Value,
}

/// Implements [`Source`] for a kind: its store in the snapshot, the function that cuts it down, and any index.
macro_rules! source {
    ($kind:ty => $store:ident: $($rest:tt)*) => {
        source!($kind => (|it| &mut it.$store): $($rest)*);
    };
    ($kind:ty => ($store:expr): $compact:ty = $read:expr $(, by $index:ty)? $(, urgent $urgent:expr)?
     $(, in $namespace:expr)? $(; $constant:ident = $value:expr)*) => {
        impl $crate::api::Source for $kind {
            type Compact = $compact;
            #[allow(unused_parens, reason = "they are the unit type where there is no index")]
            type Index = ($($index)?);
            $(fn is_urgent(before: Option<&$compact>, after: &$compact) -> bool {
                $urgent(before, after)
            })?
            $(const $constant: Option<&str> = Some($value);)*
            $(fn scope(client: kube::Client) -> kube::Api<Self> {
                kube::Api::namespaced(client, $namespace)
            })?
            fn store(snapshot: &mut $crate::model::Snapshot) -> &mut $crate::model::Store<$compact, Self::Index> {
                ($store as fn(&mut $crate::model::Snapshot) -> &mut $crate::model::Store<$compact, Self::Index>)(snapshot)
            }
            fn compact(self) -> $compact {
                ($read as fn(Self) -> $compact)(self)
            }
        }
    };
}

/// Defines a [`Source`] that is read as a [`Raw`]: its type, the group, kind and plural in `v1`, the function that finds
/// its store, the one that cuts it down, and any of the trait's constants.
macro_rules! foreign {
    ($type:ident = $group:expr, $kind:literal, $plural:literal; $store:expr => $compact:ty = $read:expr
     $(; $constant:ident = $value:expr)*) => {
        #[doc = concat!("A ", $kind, ".")]
        #[derive(Clone, Debug, serde::Deserialize)]
        pub struct $type($crate::api::Raw);

        impl kube::Resource for $type {
            type DynamicType = ();
            type Scope = kube::core::DynamicResourceScope;

            fn kind(_: &()) -> std::borrow::Cow<'_, str> {
                $kind.into()
            }

            fn group(_: &()) -> std::borrow::Cow<'_, str> {
                $group.into()
            }

            fn version(_: &()) -> std::borrow::Cow<'_, str> {
                "v1".into()
            }

            fn plural(_: &()) -> std::borrow::Cow<'_, str> {
                $plural.into()
            }

            fn meta(&self) -> &kube::core::ObjectMeta {
                &self.0.metadata
            }

            fn meta_mut(&mut self) -> &mut kube::core::ObjectMeta {
                &mut self.0.metadata
            }
        }

        $crate::api::source!($type => ($store): $compact = |it| ($read as fn($crate::api::Raw) -> $compact)(it.0)
            $(; $constant = $value)*);
    };
}

pub(crate) use foreign;
pub(crate) use source;
