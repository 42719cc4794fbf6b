//! Where containerd's config says that it looks for CNI files.

use std::sync::LazyLock;

use podnet_crds::{Cni, DIRECTORY_PATTERN};
use regex::Regex;
use serde_json::Value;

use crate::host::Disk;
use crate::model::{BIN_DIR, CONF_DIR, CONTAINERD_DIR, Items};

/// The plugin that has the settings, in each version of the config.
const PLUGINS: [&str; 3] = ["io.containerd.cri.v1.runtime", "io.containerd.grpc.v1.cri", "cri"];

static PLAIN_DIRECTORY: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(DIRECTORY_PATTERN).ok());

/// The directories. `None` without a readable config.
pub fn directories(disk: &Disk) -> Option<Cni> {
    let read = |name| std::fs::read_to_string(disk.path(CONTAINERD_DIR, name)).ok();
    parse(&["config.toml", "containerd.toml"].into_iter().find_map(read)?)
}

fn parse(text: &str) -> Option<Cni> {
    let config: Value = toml::from_str(text).ok()?;
    let cni =
        PLUGINS.iter().map(|name| &config["plugins"][name]["cni"]).find(|cni| cni.is_object()).unwrap_or(&Value::Null);
    let pattern = PLAIN_DIRECTORY.as_ref()?;
    let directory = |given: Vec<&Value>, usual: &str| {
        let given: Vec<&str> = given.iter().filter_map(|it| it.as_str()).filter(|path| !path.is_empty()).collect();
        match given.iter().map(|path| path.trim_end_matches('/')).min_by_key(|path| *path != usual) {
            Some(path) => (path.len() <= 96 && pattern.is_match(path)).then(|| path.to_owned()),
            // An imported file may name it.
            None => config["imports"].as_array().is_none_or(Vec::is_empty).then(|| usual.to_owned()),
        }
    };
    let bin_dirs = cni["bin_dirs"].items().chain([&cni["bin_dir"]]);
    Some(Cni { bin_dir: directory(bin_dirs.collect(), BIN_DIR), conf_dir: directory(vec![&cni["conf_dir"]], CONF_DIR) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_version_of_the_config_is_read() {
        for (text, bin_dir) in [
            (
                "[plugins.\"io.containerd.grpc.v1.cri\".cni]\r\n  bin_dir = \"/usr/lib/cni/\" # ours\r\n",
                Some("/usr/lib/cni"),
            ),
            ("[plugins.'io.containerd.cri.v1.runtime'.cni]\nbin_dir = ''\nbin_dirs = ['/a', '/b']", Some("/a")),
            ("[plugins.'io.containerd.cri.v1.runtime'.cni]\nbin_dirs = ['/a', '/opt/cni/bin']", Some(BIN_DIR)),
            ("plugins.cri.cni.bin_dir = '/home/kubernetes/bin'", Some("/home/kubernetes/bin")),
            ("version = 2", Some(BIN_DIR)),
            ("imports = ['/etc/containerd/conf.d/*.toml']", None),
            ("plugins.cri.cni.bin_dir = '/opt/../etc'", None),
            ("plugins.cri.cni.bin_dir = '${SNAP_DATA}/bin'", None),
        ] {
            assert_eq!(parse(text).unwrap().bin_dir.as_deref(), bin_dir, "{text}");
        }
        assert_eq!(parse("[plugins"), None);
    }
}
