//! The reference CNI plugins on the host.
//!
//! The image's plugins need its C library, which the host may lack. So they are copied with that library and its loader
//! into a directory of their own, and each plugin's name holds one line that starts it through that loader.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::Context;

use crate::host::{Disk, names_in, remove, replace};
use crate::manifests::LINKED_BIN_DIR;
use crate::model::{BIN_DIR, digest};

/// The plugins that podnet brings.
pub const PLUGINS: [&str; 5] = ["ptp", "bridge", "host-local", "portmap", "loopback"];
/// How the name of the directory begins. The rest is a hash of its content.
const BUNDLE: &str = "podnet-plugins-";
const LOADER: &str = "ld.so";

/// The image's directory of plugins.
pub struct Bundle {
    source: PathBuf,
    name: String,
}

fn is_bundle(name: &str) -> bool {
    name.starts_with(BUNDLE)
}

/// podnet's plugins and the addons'.
fn all(disk: &Disk) -> impl Iterator<Item = &'static str> {
    PLUGINS.into_iter().chain(disk.addon_plugins.iter().copied())
}

/// Whether podnet put this plugin on the host. Earlier releases copied the program itself, and recorded its hash.
fn is_own(disk: &Disk, plugin: &str) -> bool {
    let path = disk.path(BIN_DIR, plugin);
    if fs::symlink_metadata(&path).is_ok_and(|found| found.len() < 1024) {
        return fs::read_to_string(path).is_ok_and(|text| text.starts_with("#!") && text.contains(BUNDLE));
    }
    let record = disk.read_state(&format!("plugins/{plugin}"));
    record.is_some_and(|record| fs::read(path).is_ok_and(|bytes| digest(bytes, 64) == record))
}

/// The size of an executable file.
fn runnable_size(path: &Path) -> Option<u64> {
    fs::metadata(path).ok().filter(|found| found.permissions().mode() & 0o100 != 0).map(|found| found.len())
}

impl Bundle {
    /// The one in `directory`.
    pub fn find(directory: impl AsRef<Path>) -> anyhow::Result<Self> {
        let name = names_in(directory.as_ref()).into_iter().find(|name| is_bundle(name));
        let name = name.context("the image has no plugins")?;
        Ok(Self { source: directory.as_ref().join(&name), name })
    }

    /// Installs the missing plugins and renews podnet's own. A host's own are left alone. Returns what it wrote.
    pub fn ensure(&self, disk: &Disk) -> anyhow::Result<Vec<String>> {
        let is_missing =
            |plugin: &str| !fs::symlink_metadata(disk.path(BIN_DIR, plugin)).is_ok_and(|found| found.len() > 0);
        let own: Vec<&str> = PLUGINS.into_iter().filter(|plugin| is_missing(plugin) || is_own(disk, plugin)).collect();
        let (on_host, mut written) = (format!("{}/{}", disk.bin_dir, self.name), Vec::new());
        if !own.is_empty() {
            for file in names_in(&self.source) {
                let (source, target) = (self.source.join(&file), disk.path(BIN_DIR, &self.name).join(&file));
                if runnable_size(&target) != runnable_size(&source) {
                    replace(&target, &fs::read(source)?, 0o755)?;
                    written.push(format!("{on_host}/{file}"));
                }
            }
        }
        for plugin in own {
            let (target, line) = (disk.path(BIN_DIR, plugin), format!("#!{on_host}/{LOADER} {on_host}/{plugin}\n"));
            if runnable_size(&target) != Some(line.len() as u64) || fs::read(&target)? != line.as_bytes() {
                replace(&target, line.as_bytes(), 0o755)?;
                written.push(format!("{}/{plugin}", disk.bin_dir));
            }
        }
        remove_bundles(disk, |name| name != self.name)?;
        written.extend(link(disk)?);
        Ok(written)
    }
}

fn remove_bundles(disk: &Disk, which: impl Fn(&str) -> bool) -> anyhow::Result<()> {
    let names = names_in(&disk.path(BIN_DIR, "")).into_iter().filter(|name| is_bundle(name) && which(name));
    names.into_iter().try_for_each(|name| remove(&disk.path(BIN_DIR, &name)))
}

/// Where containerd has a directory of its own, gives it a link to each plugin that it lacks. Returns those that were
/// missing and are podnet's: an addon's come and go with its pod.
fn link(disk: &Disk) -> anyhow::Result<Vec<String>> {
    let mut written = Vec::new();
    if !disk.path(LINKED_BIN_DIR, "").is_dir() {
        return Ok(written);
    }
    for plugin in all(disk) {
        let (path, target) = (disk.path(LINKED_BIN_DIR, plugin), Path::new(&disk.bin_dir).join(plugin));
        match (disk.path(BIN_DIR, plugin).symlink_metadata().is_ok(), path.symlink_metadata().is_ok()) {
            (true, false) => {
                symlink(target, path).with_context(|| format!("cannot link {plugin} into containerd's bin_dir"))?;
                if PLUGINS.contains(&plugin) {
                    written.push(format!("the link to {plugin}"));
                }
            }
            (false, true) if fs::read_link(&path).is_ok_and(|found| found == target) => remove(&path)?,
            _ => {}
        }
    }
    Ok(written)
}

/// Removes podnet's plugins, and every link that it made.
pub fn clean_up(disk: &Disk) -> anyhow::Result<()> {
    let mut own = PLUGINS.into_iter().filter(|plugin| is_own(disk, plugin));
    own.try_for_each(|plugin| remove(&disk.path(BIN_DIR, plugin)))?;
    remove_bundles(disk, |_| true)?;
    let is_link = |plugin: &&str| {
        fs::read_link(disk.path(LINKED_BIN_DIR, plugin))
            .is_ok_and(|found| found == Path::new(&disk.bin_dir).join(plugin))
    };
    all(disk).filter(is_link).try_for_each(|plugin| remove(&disk.path(LINKED_BIN_DIR, plugin)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn image(directory: &Path, version: &str) -> Bundle {
        for file in PLUGINS.into_iter().chain([LOADER]) {
            replace(&directory.join(format!("{version}/{BUNDLE}{version}/{file}")), version.as_bytes(), 0o755).unwrap();
        }
        Bundle::find(directory.join(version)).unwrap()
    }

    #[test]
    fn a_hosts_own_plugins_are_never_replaced_or_removed() {
        let (directory, disk) = Disk::scratch();
        let on_host = |plugin| fs::read_to_string(disk.path(BIN_DIR, plugin)).ok();
        replace(&disk.path(BIN_DIR, "portmap"), b"theirs", 0o755).unwrap();
        symlink("/elsewhere/on/the/host", disk.path(BIN_DIR, "bridge")).unwrap();
        image(directory.path(), "v1").ensure(&disk).unwrap();
        let next = image(directory.path(), "v2");
        next.ensure(&disk).unwrap();
        let line = "#!/opt/cni/bin/podnet-plugins-v2/ld.so /opt/cni/bin/podnet-plugins-v2/ptp\n";
        assert_eq!([on_host("ptp"), on_host("portmap")], [Some(line.into()), Some("theirs".into())]);
        assert_eq!([on_host("podnet-plugins-v1/ptp"), on_host("podnet-plugins-v2/ptp")], [None, Some("v2".into())]);
        assert_eq!(next.ensure(&disk).unwrap(), [""; 0]);
        clean_up(&disk).unwrap();
        assert_eq!(names_in(&disk.path(BIN_DIR, "")), ["bridge", "portmap"]);
    }

    #[test]
    fn a_copy_by_the_first_release_is_renewed() {
        let (directory, disk) = Disk::scratch();
        let program = [7; 4096];
        ["ptp", "bridge"].iter().for_each(|plugin| replace(&disk.path(BIN_DIR, plugin), &program, 0o755).unwrap());
        disk.write_state("plugins/ptp", &digest(program, 64)).unwrap();
        image(directory.path(), "v1").ensure(&disk).unwrap();
        let is_line = |plugin| fs::read(disk.path(BIN_DIR, plugin)).unwrap().starts_with(b"#!");
        assert_eq!([is_line("ptp"), is_line("bridge")], [true, false]);
    }

    #[test]
    fn containerds_directory_gets_links_to_what_it_lacks() {
        let (directory, mut disk) = Disk::scratch();
        disk.addon_plugins.push("flannel");
        replace(&disk.path(LINKED_BIN_DIR, "ptp"), b"theirs", 0o755).unwrap();
        replace(&disk.path(BIN_DIR, "flannel"), b"the addon's", 0o755).unwrap();
        image(directory.path(), "v1").ensure(&disk).unwrap();
        let target = |plugin| fs::read_link(disk.path(LINKED_BIN_DIR, plugin)).ok();
        assert_eq!([target("ptp"), target("flannel")], [None, Some("/opt/cni/bin/flannel".into())]);
        clean_up(&disk).unwrap();
        assert_eq!(names_in(&disk.path(LINKED_BIN_DIR, "")), ["ptp"]);
    }
}
