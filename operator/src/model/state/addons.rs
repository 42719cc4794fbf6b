//! What the layers below the addons know of them: how each addresses pods, and the settings that the state stores.
//!
//! A setting that is missing there takes its default.

use std::collections::BTreeMap;

use podnet_crds::SecretKey;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use smart_default::SmartDefault;

use super::Carried;

/// How Weave runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, SmartDefault)]
#[serde(default, rename_all = "camelCase")]
pub struct WeaveSettings {
    #[default("docker.io/rajchaudhuri/weave-kube:2.9.0")]
    pub image: String,
    #[default("docker.io/rajchaudhuri/weave-npc:2.9.0")]
    pub policy_image: String,
    pub mtu: Option<u32>,
    pub password_secret: Option<SecretKey>,
    #[default(true)]
    pub network_policy: bool,
    #[default(true)]
    pub fast_datapath: bool,
    /// An adopted install's.
    pub pull_secrets: Vec<String>,
    /// What an adopted install had beyond the above, by container name: `env` and `resources`.
    pub kept: BTreeMap<String, Value>,
    #[serde(skip_serializing_if = "Carried::is_empty")]
    pub carried: Carried,
}

/// How Flannel runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, SmartDefault)]
#[serde(default, rename_all = "camelCase")]
pub struct FlannelSettings {
    #[default("ghcr.io/flannel-io/flannel:v0.28.9")]
    pub image: String,
    #[default("ghcr.io/flannel-io/flannel-cni-plugin:v1.9.1-flannel3")]
    pub plugin_image: String,
    /// net-conf.json without the ranges.
    #[default(json!({"Backend": {"Type": "vxlan"}}))]
    pub net_conf: Value,
    #[default(json!({"cniVersion": "0.3.1", "name": "cbr0", "plugins": [
        {"type": "flannel", "delegate": {"hairpinMode": true, "isDefaultGateway": true}},
        {"type": "portmap", "capabilities": {"portMappings": true}},
    ]}))]
    pub cni_conf: Value,
    #[default(vec!["--ip-masq".into(), "--kube-subnet-mgr".into()])]
    pub args: Vec<String>,
    pub env: Vec<Value>,
    #[default(json!({"requests": {"cpu": "50m", "memory": "50Mi"}}))]
    pub resources: Value,
    pub pull_secrets: Vec<String>,
    /// An adopted install's policy container: its `image`, `args`, `env` and `resources`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<Value>,
    #[serde(skip_serializing_if = "Carried::is_empty")]
    pub carried: Carried,
}
