//! The host's files, as the agent's container sees them.

use std::fs;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde_json::Value;

use crate::manifests::{RUN_DIR, STATE_DIR};
use crate::model::CONF_DIR;

/// The host's files. The CNI directories are mounted where they usually are, wherever the host has them.
#[derive(Default)]
pub struct Disk {
    root: PathBuf,
    /// The host's own names for those two.
    pub bin_dir: String,
    pub conf_dir: String,
    /// The addons' networks, by their usual names, and the plugins that their own pods bring.
    pub networks: Vec<&'static str>,
    pub addon_plugins: Vec<&'static str>,
}

/// Replaces a file in one step. containerd reloads its config on the rename.
pub fn replace(path: &Path, bytes: &[u8], mode: u32) -> anyhow::Result<()> {
    let temporary = PathBuf::from(format!("{}.podnet-new", path.display()));
    let write = || {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mut file = fs::OpenOptions::new().write(true).create(true).truncate(true).mode(mode).open(&temporary)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        drop(file);
        fs::rename(&temporary, path)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Replaces a file, unless it already says that.
pub fn update(path: &Path, text: &str) -> anyhow::Result<()> {
    if fs::read_to_string(path).is_ok_and(|found| found == text) {
        Ok(())
    } else {
        replace(path, text.as_bytes(), 0o644)
    }
}

/// Removes a file or a directory, if it is there.
pub fn remove(path: &Path) -> anyhow::Result<()> {
    match if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            Err(error).with_context(|| format!("cannot remove {}", path.display()))
        }
        _ => Ok(()),
    }
}

/// Whether the host has a link of this name.
pub fn has_link(name: &str) -> bool {
    Path::new("/sys/class/net").join(name).exists()
}

/// The names in a directory, in order.
pub fn names_in(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut names: Vec<String> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

impl Disk {
    /// The host whose `/` is at `root`.
    pub fn new(root: impl Into<PathBuf>, bin_dir: &str, conf_dir: &str) -> Self {
        Self { root: root.into(), bin_dir: bin_dir.into(), conf_dir: conf_dir.into(), ..Self::default() }
    }

    /// A file in one of the mounted directories.
    pub fn path(&self, directory: &str, name: &str) -> PathBuf {
        self.root.join(directory.trim_start_matches('/')).join(name)
    }

    /// A CNI config; null if it is missing or unreadable.
    pub fn read_config(&self, name: &str) -> Value {
        let bytes = fs::read(self.path(CONF_DIR, name)).unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }

    /// Writes a config. Returns whether it had to be written.
    pub fn write_config(&self, name: &str, config: &Value) -> anyhow::Result<bool> {
        let differs = self.read_config(name) != *config;
        if differs {
            replace(&self.path(CONF_DIR, name), format!("{config:#}\n").as_bytes(), 0o644)?;
        }
        Ok(differs)
    }

    /// Whether a CNI config is there.
    pub fn has_config(&self, name: &str) -> bool {
        self.path(CONF_DIR, name).exists()
    }

    /// A file of the agent's state.
    pub fn read_state(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.path(STATE_DIR, name)).ok()
    }

    /// Writes one.
    pub fn write_state(&self, name: &str, text: &str) -> anyhow::Result<()> {
        update(&self.path(STATE_DIR, name), text)
    }

    /// Empties podnet's own directories.
    pub fn clear_state(&self) -> anyhow::Result<()> {
        let contents = |dir| names_in(&self.path(dir, "")).into_iter().map(move |name| self.path(dir, &name));
        [STATE_DIR, RUN_DIR].into_iter().flat_map(contents).try_for_each(|path| remove(&path))
    }

    /// An empty host with the usual directories.
    #[cfg(test)]
    pub fn scratch() -> (tempfile::TempDir, Self) {
        use crate::model::state::layout::{BIN_DIR, CONF_DIR};
        let directory = tempfile::tempdir().unwrap();
        let disk = Self::new(directory.path().join("host"), BIN_DIR, CONF_DIR);
        (directory, disk)
    }
}
