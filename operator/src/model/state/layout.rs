//! Where the hosts keep CNI files and containerd's config.

use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use super::Carried;

/// The usual directory of CNI plugins.
pub const BIN_DIR: &str = "/opt/cni/bin";
/// The usual directory of CNI configs.
pub const CONF_DIR: &str = "/etc/cni/net.d";
/// The usual directory of containerd's config.
pub const CONTAINERD_DIR: &str = "/etc/containerd";

/// The directories that podnet's pods mount.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, SmartDefault)]
#[serde(default, rename_all = "camelCase")]
pub struct Layout {
    #[default(BIN_DIR.into())]
    pub bin_dir: String,
    #[default(CONF_DIR.into())]
    pub conf_dir: String,
    /// Another directory in which containerd looks for plugins. It gets links to those in `bin_dir`, which stay there in
    /// case the config that names it is not the one in force.
    pub linked_bin_dir: Option<String>,
    /// The directory in which an adopted install kept its plugins. It is `bin_dir`, unless the spec names one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub found_bin_dir: Option<String>,
    /// Likewise for configs, or the directory that containerd was found to read them from.
    pub found_conf_dir: Option<String>,
    #[default(CONTAINERD_DIR.into())]
    pub containerd_dir: String,
}

impl Layout {
    /// This layout, with the directories that the spec gives.
    pub fn with(self, addon: &podnet_crds::Addon) -> Self {
        let asked = addon.cni.clone().unwrap_or_default();
        let clean = |path: String| path.trim_end_matches('/').to_owned();
        Self {
            linked_bin_dir: if asked.bin_dir.is_none() { self.linked_bin_dir } else { None },
            bin_dir: asked.bin_dir.map(clean).or(self.found_bin_dir.clone()).unwrap_or(BIN_DIR.into()),
            conf_dir: asked.conf_dir.map(clean).or(self.found_conf_dir.clone()).unwrap_or(CONF_DIR.into()),
            ..self
        }
    }

    /// Takes an adopted install's directories, in place of the usual ones.
    pub fn adopt(&mut self, Carried { bin_dir, conf_dir, .. }: &Carried) {
        if self.bin_dir == BIN_DIR
            && let Some(directory) = bin_dir
        {
            self.found_bin_dir = Some(directory.clone());
            self.bin_dir = directory.clone();
        }
        if self.conf_dir == CONF_DIR
            && let Some(directory) = conf_dir
        {
            self.found_conf_dir = Some(directory.clone());
            self.conf_dir = directory.clone();
        }
    }

    /// Whether every directory is the usual one.
    pub fn is_usual(&self) -> bool {
        *self == Self::default()
    }
}
