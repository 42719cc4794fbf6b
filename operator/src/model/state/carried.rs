//! What is stored of an adopted install.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::model::Labels;

/// What an adopted install had beyond the settings that podnet reads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Carried {
    pub labels: Labels,
    pub annotations: Labels,
    /// The selector of a DaemonSet that podnet takes over in place, since Kubernetes lets no one change that.
    pub selector: Option<Value>,
    /// Fields of the pod spec.
    pub pod: Map<String, Value>,
    /// Fields of each container, by podnet's name for it. Its `volumeMounts` come on top of podnet's.
    pub containers: BTreeMap<String, Map<String, Value>>,
    pub volumes: Vec<Value>,
    /// The hosts' CNI directories, where they are not the usual ones.
    pub bin_dir: Option<String>,
    pub conf_dir: Option<String>,
}

impl Carried {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
