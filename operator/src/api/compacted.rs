//! Objects that are cut down as they are parsed. A page of 500 whole pods takes more memory than 100,000 compact ones.

use std::borrow::Cow;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{Api, Resource};
use serde::{Deserialize, Deserializer};

use super::Source;
use crate::model::Version;

/// What is kept of one `K`.
#[derive(Clone, Debug)]
pub struct Compacted<K: Source> {
    pub key: String,
    pub version: Version,
    pub value: K::Compact,
    /// Only the version, from which a watch resumes.
    meta: ObjectMeta,
}

impl<K: Source> Compacted<K> {
    /// Cuts an object down.
    pub fn of(object: K) -> Self {
        let (key, version) = object.identity();
        let meta = ObjectMeta { resource_version: object.meta().resource_version.clone(), ..ObjectMeta::default() };
        Self { key, version, value: object.compact(), meta }
    }

    /// Reads the same objects as `api`.
    pub fn api(api: Api<K>) -> Api<Self> {
        let path = api.resource_url().to_owned();
        Api::all_with(api.into_client(), &path)
    }
}

impl<'de, K: Source> Deserialize<'de> for Compacted<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        K::deserialize(deserializer).map(Self::of)
    }
}

impl<K: Source> Resource for Compacted<K> {
    /// The collection's path.
    type DynamicType = String;
    type Scope = K::Scope;

    fn kind(_: &String) -> Cow<'_, str> {
        K::kind(&())
    }

    fn group(_: &String) -> Cow<'_, str> {
        K::group(&())
    }

    fn version(_: &String) -> Cow<'_, str> {
        K::version(&())
    }

    fn plural(_: &String) -> Cow<'_, str> {
        K::plural(&())
    }

    fn metadata_api() -> bool {
        K::metadata_api()
    }

    fn url_path(path: &String, _: Option<&str>) -> String {
        path.clone()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}
