//! The CNI configs on the host: Builtin's, the hold, and whatever sorts before them.

use std::fs;
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::disk::{Disk, names_in, remove, replace};
use super::plugins::PLUGINS;
use crate::addon::builtin::{FIRST_CONF_DIR, RUN_DIR, STATE_DIR};
use crate::model::layout::CONF_DIR;

/// Builtin's config.
pub const CONFIG: &str = "10-podnet.conflist";
/// How the name of the hold ends.
const HOLD: &str = "podnet-hold.conflist";
/// The file that the hold waits for, which never exists.
const HOLD_FILE: &str = "pods-wait-while-this-node-changes-network";
/// The network's name and the lease directory never change, so that pods of a retired subnet still release theirs.
pub const NETWORK: &str = "podnet";
/// The networks of podnet's addons, by the names that their configs usually give them.
const NETWORKS: [&str; 3] = [NETWORK, "cbr0", "weave"];
/// The newest version that every release of the plugins takes. A host's own may be as old as 0.7.
const VERSION: &str = "0.3.1";

/// The directory, below the agent's state, in which host-local keeps a file for each address that it has given out.
pub fn leases() -> String {
    format!("ipam/{NETWORK}")
}

/// The configs that Multus has copied into one of its own.
fn copies(config: &mut Value) -> impl Iterator<Item = &mut Value> {
    let place = if config["plugins"].is_array() { "/plugins/0/delegates" } else { "/delegates" };
    config.pointer_mut(place).and_then(Value::as_array_mut).into_iter().flatten()
}

impl Disk {
    /// A config; null if it is missing or unreadable.
    pub fn read_config(&self, name: &str) -> Value {
        let bytes = fs::read(self.path(CONF_DIR, name)).unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }

    /// Returns whether it had to be written.
    fn write_config(&self, name: &str, config: &Value) -> anyhow::Result<bool> {
        let differs = self.read_config(name) != *config;
        if differs {
            replace(&self.path(CONF_DIR, name), format!("{config:#}\n").as_bytes(), 0o644)?;
        }
        Ok(differs)
    }

    /// The subnets in the config as it is now.
    pub fn configured(&self) -> Vec<IpNet> {
        let config = self.read_config(CONFIG);
        let ranges = config["plugins"][0]["ipam"]["ranges"].as_array().into_iter().flatten();
        ranges.filter_map(|range| range[0]["subnet"].as_str()?.parse().ok()).collect()
    }

    /// Lets pods start, in `subnets`. Plugins that others chained after podnet's, as service meshes do, are kept.
    /// Returns the files that it wrote.
    pub fn open(&self, subnets: &[IpNet], mtu: u32) -> anyhow::Result<Vec<String>> {
        let default_route = |subnet: &IpNet| json!({"dst": if subnet.addr().is_ipv4() { "0.0.0.0/0" } else { "::/0" }});
        let ipam = json!({
            "type": "host-local",
            "dataDir": format!("{STATE_DIR}/ipam"),
            "ranges": subnets.iter().map(|subnet| json!([{"subnet": subnet}])).collect::<Value>(),
            "routes": subnets.iter().map(default_route).collect::<Value>(),
            // host-local gives out no address while this file is missing, and a reboot erases it. So no pod starts
            // before the agent has put the routes back, though the config itself is still there.
            "resolvConf": format!("{RUN_DIR}/ready"),
        });
        let current = self.read_config(CONFIG);
        let chained = current["plugins"].as_array().into_iter().flatten().skip(1);
        let chained = chained.filter(|plugin| plugin["type"].as_str().is_some_and(|kind| !PLUGINS.contains(&kind)));
        let own = [
            json!({"type": "ptp", "mtu": mtu, "ipMasq": false, "ipam": ipam}),
            json!({"type": "portmap", "capabilities": {"portMappings": true}}),
        ];
        let wanted =
            json!({"cniVersion": VERSION, "name": NETWORK, "plugins": own.iter().chain(chained).collect::<Vec<_>>()});
        // The config from before a reboot may name a subnet that is no longer this node's, so it goes first.
        let mut written =
            Vec::from_iter(self.write_config(CONFIG, &wanted)?.then(|| format!("{}/{CONFIG}", self.conf_dir)));
        self.renew_copy(CONFIG)?;
        if !self.is_open() {
            replace(&self.path(RUN_DIR, "ready"), b"", 0o644)?;
            written.push(format!("{RUN_DIR}/ready"));
        }
        Ok(written)
    }

    /// Whether Builtin gives out addresses.
    pub fn is_open(&self) -> bool {
        self.path(RUN_DIR, "ready").exists()
    }

    /// Stops new pods from getting an address. Running pods are untouched.
    pub fn close(&self) -> anyhow::Result<()> {
        remove(&self.path(RUN_DIR, "ready"))
    }

    /// The config that the container runtime would use instead of `own`.
    fn in_front_of(&self, own: &str) -> Option<String> {
        let is_config = |name: &String| [".conf", ".conflist", ".json"].iter().any(|ending| name.ends_with(ending));
        names_in(&self.path(CONF_DIR, ""))
            .into_iter()
            .find(|name| is_config(name) && !name.ends_with(HOLD) && **name < *own)
    }

    /// Multus copies the first config that it finds, once. Where that copy is of one of podnet's networks, this keeps
    /// it equal to `own`, or new pods would go on getting addresses of a range that the node has left.
    pub fn renew_copy(&self, own: &str) -> anyhow::Result<()> {
        let (Some(name), current) = (self.in_front_of(own), self.read_config(own)) else { return Ok(()) };
        let mut front = self.read_config(&name);
        let is_stale = |copy: &&mut Value| {
            let is_ours = copy["name"] == current["name"] || NETWORKS.iter().any(|network| copy["name"] == *network);
            // A Multus that starts during the node's turn copies the hold.
            (is_ours || copy.to_string().contains(HOLD_FILE))
                && current.is_object()
                && copy["plugins"] != current["plugins"]
        };
        let Some(copy) = copies(&mut front).find(is_stale) else { return Ok(()) };
        *copy = current;
        self.write_config(&name, &front).map(drop)
    }

    /// A config that the container runtime would use instead of `own`, and that does not delegate to it.
    pub fn foreign_config(&self, own: &str) -> Option<String> {
        let (first, network) = (self.in_front_of(own)?, own.trim_start_matches("10-").trim_end_matches(".conflist"));
        let delegates = fs::read_to_string(self.path(CONF_DIR, &first)).is_ok_and(|text| text.contains(network));
        (!delegates).then(|| format!("{}/{first}", self.conf_dir))
    }

    /// Whether a CNI config is there.
    pub fn has_config(&self, name: &str) -> bool {
        self.path(CONF_DIR, name).exists()
    }

    /// Keeps every pod from starting, whatever it tolerates. With `keeps_pods`, running ones can still be torn down.
    ///
    /// It is the config in force with one more plugin in front, which fails to add a pod and succeeds in deleting one.
    /// Its name sorts just before that config's, be that the addon's `own` or one that delegates to it.
    pub fn hold(&self, own: &str, keeps_pods: bool) -> anyhow::Result<()> {
        let ipam = json!({
            "ranges": [[{"subnet": "192.0.2.0/30"}]],
            "dataDir": format!("{RUN_DIR}/hold"),
            "resolvConf": format!("{RUN_DIR}/{HOLD_FILE}"),
        });
        let front = self.in_front_of(own).filter(|name| name.as_str() < "09");
        let name = format!("{}-{HOLD}", front.as_deref().and_then(|name| name.split('.').next()).unwrap_or("09"));
        let mut held = match self.read_config(front.as_deref().unwrap_or(own)) {
            config if keeps_pods && config["plugins"].is_array() => config,
            plugin if keeps_pods && plugin["type"].is_string() => {
                json!({"cniVersion": plugin["cniVersion"], "name": plugin["name"], "plugins": [plugin]})
            }
            _ => json!({"cniVersion": VERSION, "name": NETWORK, "plugins": []}),
        };
        if let Some(plugins) = held["plugins"].as_array_mut() {
            plugins.insert(0, json!({"type": "host-local", "ipam": ipam}));
        }
        self.write_config(&name, &held)?;
        self.remove_holds(|other| other != name)
    }

    fn remove_holds(&self, which: impl Fn(&str) -> bool) -> anyhow::Result<()> {
        let holds = names_in(&self.path(CONF_DIR, "")).into_iter().filter(|name| name.ends_with(HOLD) && which(name));
        holds.into_iter().try_for_each(|name| remove(&self.path(CONF_DIR, &name)))
    }

    /// Ends a [`Disk::hold`].
    pub fn release(&self) -> anyhow::Result<()> {
        self.remove_holds(|_| true)
    }

    /// Removes the config that the network had before the runtime was found to look elsewhere.
    pub fn remove_first_config(&self, name: &str) -> anyhow::Result<()> {
        let identity = |directory| fs::metadata(self.path(directory, name)).ok().map(|it| (it.dev(), it.ino()));
        // The two may be one directory on the host.
        let is_replaced = identity(FIRST_CONF_DIR).zip(identity(CONF_DIR)).is_some_and(|(first, own)| first != own);
        if is_replaced { remove(&self.path(FIRST_CONF_DIR, name)) } else { Ok(()) }
    }

    /// Removes Builtin's config.
    pub fn remove_config(&self) -> anyhow::Result<()> {
        remove(&self.path(CONF_DIR, CONFIG))
    }

    /// Whether every address of `subnet` is leased.
    pub fn is_exhausted(&self, subnet: IpNet) -> bool {
        let leases = names_in(&self.path(STATE_DIR, &leases()));
        let leased =
            leases.iter().filter(|name| name.parse().is_ok_and(|address: IpAddr| subnet.contains(&address))).count();
        leased as u64 >= podnet_crds::cidr::pod_addresses(subnet)
    }
}

#[cfg(test)]
mod tests {
    use podnet_crds::cidr::split;

    use super::*;

    #[test]
    fn a_switch_keeps_chained_plugins() {
        let (_directory, disk) = Disk::scratch();
        disk.open(&split("10.0.1.0/24"), 1450).unwrap();
        let mut config = disk.read_config(CONFIG);
        config["plugins"].as_array_mut().unwrap().push(json!({"type": "mesh-cni"}));
        disk.write_config(CONFIG, &config).unwrap();
        disk.open(&split("10.9.1.0/24,fd00::/64"), 1450).unwrap();
        assert_eq!(disk.configured(), split("10.9.1.0/24,fd00::/64"));
        assert_eq!(disk.read_config(CONFIG)["plugins"][2], json!({"type": "mesh-cni"}));
    }

    #[test]
    fn only_an_earlier_config_that_does_not_delegate_is_foreign() {
        let (_directory, disk) = Disk::scratch();
        let with = |name: &str, text: &str| {
            replace(&disk.path(CONF_DIR, name), text.as_bytes(), 0o644).unwrap();
            disk.foreign_config(CONFIG)
        };
        assert_eq!(with("99-later.conf", "{}"), None);
        assert_eq!(with("05-old.conf.bak", "{}"), None);
        assert_eq!(with("10-flannel.conflist", "{}").unwrap(), "/etc/cni/net.d/10-flannel.conflist");
        assert_eq!(with("00-multus.conf", r#"{"clusterNetwork": "10-podnet.conflist"}"#), None);
    }

    #[test]
    fn multus_copy_follows_a_switch_and_a_hold_sorts_before_it() {
        for (file, place) in [("00-multus.conf", "/delegates"), ("00-multus.conflist", "/plugins/0/delegates")] {
            let (_directory, disk) = Disk::scratch();
            disk.open(&split("10.0.1.0/24"), 1450).unwrap();
            let theirs = json!({"name": "storage", "type": "macvlan"});
            let plugin = json!({"name": "multus", "type": "multus", "delegates": [disk.read_config(CONFIG), theirs]});
            let multus = if file.ends_with("list") { json!({"name": "multus", "plugins": [plugin]}) } else { plugin };
            disk.write_config(file, &multus).unwrap();
            disk.open(&split("10.9.1.0/24"), 1450).unwrap();
            assert_eq!(disk.read_config(file).pointer(place), Some(&json!([disk.read_config(CONFIG), theirs])));

            disk.hold(CONFIG, true).unwrap();
            let first = names_in(&disk.path(CONF_DIR, "")).remove(0);
            let plugins = &disk.read_config(&first)["plugins"];
            assert_eq!([&plugins[0]["type"], &plugins[1]["type"]], ["host-local", "multus"], "{first}");
            let mut restarted = multus.clone();
            *restarted.pointer_mut(place).unwrap() = json!([disk.read_config(&first)]);
            disk.write_config(file, &restarted).unwrap();
            disk.renew_copy(CONFIG).unwrap();
            disk.release().unwrap();
            assert_eq!(disk.read_config(file).pointer(place), Some(&json!([disk.read_config(CONFIG)])));
            assert_eq!(names_in(&disk.path(CONF_DIR, "")), [file, CONFIG]);
        }
    }

    #[test]
    fn a_subnet_is_exhausted_with_its_last_lease() {
        let (_directory, disk) = Disk::scratch();
        for last in 2..=6 {
            assert!(!disk.is_exhausted("10.0.1.0/29".parse().unwrap()));
            disk.write_state(&format!("ipam/podnet/10.0.1.{last}"), "").unwrap();
        }
        assert!(disk.is_exhausted("10.0.1.0/29".parse().unwrap()));
    }
}
