//! Rendered manifests.

use std::collections::BTreeMap;

use podnet_crds::AddonType;
use serde_json::{Value, json};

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
    /// The DaemonSet comes last.
    pub manifests: Vec<Value>,
}

impl Workload {
    /// Names everything that is applied.
    pub fn fingerprint(&self) -> String {
        digest(json!(self.manifests).to_string(), 16)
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

    /// Labels new pods with an earlier revision that counts as this one, which is all that an earlier command line knows.
    pub fn keep_label(&mut self, equivalents: &BTreeMap<String, String>) {
        let earlier = equivalents.iter().find(|(_, revision)| **revision == self.revision);
        if let Some(((earlier, _), pod)) = earlier.zip(self.pod_template()) {
            pod["metadata"]["labels"][names::REVISION_LABEL] = earlier.as_str().into();
        }
    }
}
