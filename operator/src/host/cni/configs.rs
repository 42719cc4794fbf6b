//! The CNI configs on the host: the gate of podnet's own network, the hold, and whatever sorts before a config.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::{Value, json};

use crate::host::{Disk, names_in, remove};
use crate::manifests::{FIRST_CONF_DIR, RUN_DIR};
use crate::model::CONF_DIR;

/// How the name of the hold ends.
const HOLD: &str = "podnet-hold.conflist";
/// The file that the hold waits for, which never exists.
const HOLD_FILE: &str = "pods-wait-while-this-node-changes-network";
/// The network's name and the lease directory never change, so that pods of a retired subnet still release theirs.
pub const NETWORK: &str = "podnet";
/// The newest version that every release of the plugins takes. A host's own may be as old as 0.7.
pub const VERSION: &str = "0.3.1";

/// The directory, below the agent's state, in which host-local keeps a file for each address that it has given out.
pub fn leases() -> String {
    format!("ipam/{NETWORK}")
}

/// The configs that Multus has copied into one of its own.
fn copies(config: &mut Value) -> impl Iterator<Item = &mut Value> {
    let place = if config["plugins"].is_array() { "/plugins/0/delegates" } else { "/delegates" };
    config.pointer_mut(place).and_then(Value::as_array_mut).into_iter().flatten()
}

/// Whether podnet's own network gives out addresses.
pub fn is_open(disk: &Disk) -> bool {
    disk.path(RUN_DIR, "ready").exists()
}

/// The configs in the order in which the container runtime tries them, without the hold.
pub fn configs(disk: &Disk) -> impl Iterator<Item = String> + use<> {
    let is_config = |name: &String| [".conf", ".conflist", ".json"].iter().any(|ending| name.ends_with(ending));
    names_in(&disk.path(CONF_DIR, "")).into_iter().filter(move |name| is_config(name) && !name.ends_with(HOLD))
}

/// The config that the container runtime would use instead of `own`.
fn in_front_of(disk: &Disk, own: &str) -> Option<String> {
    configs(disk).find(|name| **name < *own)
}

/// Multus copies the first config that it finds, once. Where that copy is of one of podnet's networks, this keeps
/// it equal to `own`, or new pods would go on getting addresses of a range that the node has left.
pub fn renew_copy(disk: &Disk, own: &str) -> anyhow::Result<()> {
    let (Some(name), current) = (in_front_of(disk, own), disk.read_config(own)) else { return Ok(()) };
    let mut front = disk.read_config(&name);
    let is_stale = |copy: &&mut Value| {
        let is_ours = copy["name"] == current["name"] || disk.networks.iter().any(|network| copy["name"] == *network);
        // A Multus that starts during the node's turn copies the hold.
        (is_ours || copy.to_string().contains(HOLD_FILE))
            && current.is_object()
            && copy["plugins"] != current["plugins"]
    };
    let Some(copy) = copies(&mut front).find(is_stale) else { return Ok(()) };
    *copy = current;
    disk.write_config(&name, &front).map(drop)
}

/// A config that the container runtime would use instead of `own`, and that does not delegate to it.
pub fn foreign_config(disk: &Disk, own: &str) -> Option<String> {
    let (first, network) = (in_front_of(disk, own)?, own.trim_start_matches("10-").trim_end_matches(".conflist"));
    let delegates = fs::read_to_string(disk.path(CONF_DIR, &first)).is_ok_and(|text| text.contains(network));
    (!delegates).then(|| format!("{}/{first}", disk.conf_dir))
}

/// Keeps every pod from starting, whatever it tolerates. With `keeps_pods`, running ones can still be torn down.
///
/// It is the config in force with one more plugin in front, which fails to add a pod and succeeds in deleting one.
/// Its name sorts just before that config's, be that the addon's `own` or one that delegates to it.
pub fn hold(disk: &Disk, own: &str, keeps_pods: bool) -> anyhow::Result<()> {
    let ipam = json!({
        "ranges": [[{"subnet": "192.0.2.0/30"}]],
        "dataDir": format!("{RUN_DIR}/hold"),
        "resolvConf": format!("{RUN_DIR}/{HOLD_FILE}"),
    });
    let front = in_front_of(disk, own).unwrap_or_else(|| own.into());
    // A dash sorts before a dot. And 09 sorts before the config of the addon that comes next.
    let name = format!("{}-{HOLD}", front.split('.').next().unwrap_or_default()).min(format!("09-{HOLD}"));
    let mut held = match disk.read_config(&front) {
        config if keeps_pods && config["plugins"].is_array() => config,
        plugin if keeps_pods && plugin["type"].is_string() => {
            json!({"cniVersion": plugin["cniVersion"], "name": plugin["name"], "plugins": [plugin]})
        }
        _ => json!({"cniVersion": VERSION, "name": NETWORK, "plugins": []}),
    };
    if let Some(plugins) = held["plugins"].as_array_mut() {
        plugins.insert(0, json!({"type": "host-local", "ipam": ipam}));
    }
    disk.write_config(&name, &held)?;
    remove_holds(disk, |other| other != name)
}

fn remove_holds(disk: &Disk, which: impl Fn(&str) -> bool) -> anyhow::Result<()> {
    let holds = names_in(&disk.path(CONF_DIR, "")).into_iter().filter(|name| name.ends_with(HOLD) && which(name));
    holds.into_iter().try_for_each(|name| remove(&disk.path(CONF_DIR, &name)))
}

/// Ends a [`hold`].
pub fn release(disk: &Disk) -> anyhow::Result<()> {
    remove_holds(disk, |_| true)
}

/// Removes the config that the network had before the runtime was found to look elsewhere.
pub fn remove_first_config(disk: &Disk, name: &str) -> anyhow::Result<()> {
    let identity = |directory| fs::metadata(disk.path(directory, name)).ok().map(|it| (it.dev(), it.ino()));
    // The two may be one directory on the host.
    let is_replaced = identity(FIRST_CONF_DIR).zip(identity(CONF_DIR)).is_some_and(|(first, own)| first != own);
    if is_replaced { remove(&disk.path(FIRST_CONF_DIR, name)) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hold_sorts_before_every_config_and_keeps_the_plugins_of_the_first() {
        for front in ["00-multus.conf", "09-multus.conf", "09.conf", "09-z.json", "1-mesh.conf", "10-calico.conflist"] {
            let (_directory, disk) = Disk::scratch();
            disk.write_config("10-podnet.conflist", &json!({"plugins": [{"type": "ptp"}]})).unwrap();
            disk.write_config(front, &json!({"type": "front"})).unwrap();
            hold(&disk, "10-podnet.conflist", true).unwrap();
            let first = names_in(&disk.path(CONF_DIR, "")).into_iter().min().unwrap();
            assert!(first.ends_with(HOLD) && first.as_str() < "10", "{first} is in front, with {front}");
            assert_eq!(disk.read_config(&first)["plugins"][1]["type"], "front", "{front}");
        }
    }
}
