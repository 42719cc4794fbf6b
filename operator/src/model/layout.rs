//! Where the hosts keep CNI files and containerd's config.

use serde::{Deserialize, Serialize};

/// The usual directory of CNI plugins.
pub const BIN_DIR: &str = "/opt/cni/bin";
/// The usual directory of CNI configs.
pub const CONF_DIR: &str = "/etc/cni/net.d";
/// The usual directory of containerd's config.
pub const CONTAINERD_DIR: &str = "/etc/containerd";

/// The directories that podnet's pods mount.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Layout {
    pub bin_dir: String,
    pub conf_dir: String,
    /// Another directory in which containerd looks for plugins. It gets links to those in `bin_dir`, which stay there in
    /// case the config that names it is not the one in force.
    pub linked_bin_dir: Option<String>,
    /// The directory that containerd was found to read configs from. It is `conf_dir`, unless the spec names one.
    pub found_conf_dir: Option<String>,
    pub containerd_dir: String,
}

impl Default for Layout {
    fn default() -> Self {
        Self {
            bin_dir: BIN_DIR.into(),
            conf_dir: CONF_DIR.into(),
            linked_bin_dir: None,
            found_conf_dir: None,
            containerd_dir: CONTAINERD_DIR.into(),
        }
    }
}

impl Layout {
    /// This layout, with the directories that the spec gives.
    pub fn with(self, addon: &podnet_crds::Addon) -> Self {
        let asked = addon.cni.clone().unwrap_or_default();
        let clean = |path: String| path.trim_end_matches('/').to_owned();
        Self {
            linked_bin_dir: self.linked_bin_dir.filter(|_| asked.bin_dir.is_none()),
            bin_dir: asked.bin_dir.map_or(BIN_DIR.into(), clean),
            conf_dir: asked.conf_dir.map(clean).or(self.found_conf_dir.clone()).unwrap_or(CONF_DIR.into()),
            ..self
        }
    }

    /// Whether every directory is the usual one.
    pub fn is_usual(&self) -> bool {
        *self == Self::default()
    }
}
