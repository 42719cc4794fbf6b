//! The addons' settings, as the stored state has them. A field that is missing there takes its default.

use std::collections::BTreeMap;

use podnet_crds::SecretKey;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// How Weave runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WeaveSettings {
    pub image: String,
    pub policy_image: String,
    pub mtu: Option<u32>,
    pub password_secret: Option<SecretKey>,
    pub network_policy: bool,
    pub fast_datapath: bool,
    /// An adopted install's.
    pub pull_secrets: Vec<String>,
    /// What an adopted install had beyond the above, by container name: `env` and `resources`.
    pub kept: BTreeMap<String, Value>,
}

impl Default for WeaveSettings {
    fn default() -> Self {
        Self {
            image: "docker.io/rajchaudhuri/weave-kube:2.9.0".into(),
            policy_image: "docker.io/rajchaudhuri/weave-npc:2.9.0".into(),
            mtu: None,
            password_secret: None,
            network_policy: true,
            fast_datapath: true,
            pull_secrets: Vec::new(),
            kept: BTreeMap::new(),
        }
    }
}

/// How Flannel runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FlannelSettings {
    pub image: String,
    pub plugin_image: String,
    /// net-conf.json without the ranges.
    pub net_conf: Value,
    pub cni_conf: Value,
    pub args: Vec<String>,
    pub env: Vec<Value>,
    pub resources: Value,
    pub pull_secrets: Vec<String>,
}

impl Default for FlannelSettings {
    fn default() -> Self {
        let plugins = json!([
            {"type": "flannel", "delegate": {"hairpinMode": true, "isDefaultGateway": true}},
            {"type": "portmap", "capabilities": {"portMappings": true}},
        ]);
        Self {
            image: "ghcr.io/flannel-io/flannel:v0.28.9".into(),
            plugin_image: "ghcr.io/flannel-io/flannel-cni-plugin:v1.9.1-flannel3".into(),
            net_conf: json!({"Backend": {"Type": "vxlan"}}),
            cni_conf: json!({"cniVersion": "0.3.1", "name": "cbr0", "plugins": plugins}),
            args: vec!["--ip-masq".into(), "--kube-subnet-mgr".into()],
            env: Vec::new(),
            pull_secrets: Vec::new(),
            resources: json!({"requests": {"cpu": "50m", "memory": "50Mi"}}),
        }
    }
}
