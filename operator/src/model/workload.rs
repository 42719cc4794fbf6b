//! Rendered manifests.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, OnceLock};

use podnet_crds::AddonType;
use serde_json::Value;

use super::digest;
use crate::names;

/// A DaemonSet and what it needs.
#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    pub name: &'static str,
    /// The addon that it is part of. The agent is of none.
    pub addon: Option<AddonType>,
    /// The label that has that name on its pods.
    pub label: &'static str,
    /// Names what its pods run. Where they run is left out, so a new node selector restarts nothing.
    pub revision: String,
    /// Its DaemonSet replaces its pods, each once the next has started beside it. The operator replaces all others'.
    pub surges: bool,
    /// The DaemonSet comes last.
    pub manifests: Rendered,
}

/// Manifests that copies share until one is changed, with their digest. Most passes change none.
#[derive(Clone, Debug)]
pub struct Rendered(Arc<(Vec<Value>, OnceLock<String>)>);

impl From<Vec<Value>> for Rendered {
    fn from(manifests: Vec<Value>) -> Self {
        Self(Arc::new((manifests, OnceLock::new())))
    }
}

impl PartialEq for Rendered {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Deref for Rendered {
    type Target = Vec<Value>;

    fn deref(&self) -> &Vec<Value> {
        &self.0.0
    }
}

impl DerefMut for Rendered {
    fn deref_mut(&mut self) -> &mut Vec<Value> {
        let (manifests, digest) = Arc::make_mut(&mut self.0);
        digest.take();
        manifests
    }
}

impl Workload {
    /// Names everything that is applied.
    pub fn fingerprint(&self) -> String {
        self.manifests.0.1.get_or_init(|| digest(serde_json::to_vec(&*self.manifests).unwrap_or_default(), 16)).clone()
    }

    /// The template of its pods.
    pub fn pod_template(&mut self) -> Option<&mut Value> {
        self.manifests.last_mut()?.pointer_mut("/spec/template")
    }

    /// Notes an addon's settings on its DaemonSet, in case the stored state is lost.
    pub fn note_settings(&mut self, settings: &Value) {
        if let Some(set) = self.manifests.last_mut() {
            set["metadata"]["annotations"][names::SETTINGS_ANNOTATION] = settings.to_string().into();
        }
    }
}
