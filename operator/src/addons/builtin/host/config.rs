//! Builtin's CNI config.

use std::net::IpAddr;

use ipnet::IpNet;
use podnet_crds::cidr::{self, Family};
use serde_json::{Value, json};

use crate::host::cni::configs::{self, NETWORK, VERSION, leases};
use crate::host::cni::plugins::PLUGINS;
use crate::host::{Disk, names_in, replace};
use crate::manifests::{RUN_DIR, STATE_DIR};
use crate::model::Items;

/// Builtin's config.
pub const CONFIG: &str = "10-podnet.conflist";

/// The subnets in the config as it is now.
pub fn configured(disk: &Disk) -> Vec<IpNet> {
    let config = disk.read_config(CONFIG);
    let ranges = config["plugins"][0]["ipam"]["ranges"].items();
    ranges.flat_map(Items::items).filter_map(|range| range["subnet"].as_str()?.parse().ok()).collect()
}

/// Subnets that are in the order of their families, as a list for each.
pub fn by_family(subnets: &[IpNet]) -> impl Iterator<Item = &[IpNet]> {
    subnets.chunk_by(|a, b| Family::of_range(*a) == Family::of_range(*b))
}

/// Lets pods start, in `subnets`. Plugins that others chained after podnet's, as service meshes do, are kept.
/// Returns the files that it wrote.
pub fn open(disk: &Disk, subnets: &[IpNet], mtu: u32) -> anyhow::Result<Vec<String>> {
    // A pod gets one address from each list.
    let list = |family: &[IpNet]| Value::from_iter(family.iter().map(|subnet| json!({"subnet": subnet})));
    let default_route =
        |family: &[IpNet]| json!({"dst": if family[0].addr().is_ipv4() { "0.0.0.0/0" } else { "::/0" }});
    let ipam = json!({
        "type": "host-local",
        "dataDir": format!("{STATE_DIR}/ipam"),
        "ranges": by_family(subnets).map(list).collect::<Value>(),
        "routes": by_family(subnets).map(default_route).collect::<Value>(),
        // host-local gives out no address while this file is missing, and a reboot erases it. So no pod starts
        // before the agent has put the routes back, though the config itself is still there.
        "resolvConf": format!("{RUN_DIR}/ready"),
    });
    let current = disk.read_config(CONFIG);
    let chained = current["plugins"].items().skip(1);
    let chained = chained.filter(|plugin| plugin["type"].as_str().is_some_and(|kind| !PLUGINS.contains(&kind)));
    let own = [
        json!({"type": "ptp", "mtu": mtu, "ipMasq": false, "ipam": ipam}),
        json!({"type": "portmap", "capabilities": {"portMappings": true}}),
    ];
    let wanted =
        json!({"cniVersion": VERSION, "name": NETWORK, "plugins": own.iter().chain(chained).collect::<Vec<_>>()});
    // The config from before a reboot may name a subnet that is no longer this node's, so it goes first.
    let mut written =
        Vec::from_iter(disk.write_config(CONFIG, &wanted)?.then(|| format!("{}/{CONFIG}", disk.conf_dir)));
    configs::renew_copy(disk, CONFIG)?;
    if !configs::is_open(disk) {
        replace(&disk.path(RUN_DIR, "ready"), b"", 0o644)?;
        written.push(format!("{RUN_DIR}/ready"));
    }
    Ok(written)
}

/// The subnets of a family in which every address is leased.
pub fn exhausted<'a>(disk: &Disk, subnets: &'a [IpNet]) -> Option<&'a [IpNet]> {
    let leases = Vec::from_iter(names_in(&disk.path(STATE_DIR, &leases())).iter().filter_map(|name| name.parse().ok()));
    let is_full = |subnet: &IpNet| {
        leases.iter().filter(|address: &&IpAddr| subnet.contains(*address)).count() as u64
            >= cidr::pod_addresses(*subnet)
    };
    by_family(subnets).find(|family| family.iter().all(is_full))
}

#[cfg(test)]
mod tests {
    use podnet_crds::cidr::split;

    use super::*;
    use crate::model::CONF_DIR;

    #[test]
    fn a_switch_keeps_chained_plugins() {
        let (_directory, disk) = Disk::scratch();
        open(&disk, &split("10.0.1.0/24"), 1450).unwrap();
        let mut config = disk.read_config(CONFIG);
        config["plugins"].as_array_mut().unwrap().push(json!({"type": "mesh-cni"}));
        disk.write_config(CONFIG, &config).unwrap();
        open(&disk, &split("10.9.1.0/24,fd00::/64"), 1450).unwrap();
        assert_eq!(configured(&disk), split("10.9.1.0/24,fd00::/64"));
        assert_eq!(disk.read_config(CONFIG)["plugins"][2], json!({"type": "mesh-cni"}));
    }

    #[test]
    fn only_an_earlier_config_that_does_not_delegate_is_foreign() {
        let (_directory, disk) = Disk::scratch();
        let with = |name: &str, text: &str| {
            replace(&disk.path(CONF_DIR, name), text.as_bytes(), 0o644).unwrap();
            configs::foreign_config(&disk, CONFIG)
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
            open(&disk, &split("10.0.1.0/24"), 1450).unwrap();
            let theirs = json!({"name": "storage", "type": "macvlan"});
            let plugin = json!({"name": "multus", "type": "multus", "delegates": [disk.read_config(CONFIG), theirs]});
            let multus = if file.ends_with("list") { json!({"name": "multus", "plugins": [plugin]}) } else { plugin };
            disk.write_config(file, &multus).unwrap();
            open(&disk, &split("10.9.1.0/24"), 1450).unwrap();
            assert_eq!(disk.read_config(file).pointer(place), Some(&json!([disk.read_config(CONFIG), theirs])));

            configs::hold(&disk, CONFIG, true).unwrap();
            let first = names_in(&disk.path(CONF_DIR, "")).remove(0);
            let plugins = &disk.read_config(&first)["plugins"];
            assert_eq!([&plugins[0]["type"], &plugins[1]["type"]], ["host-local", "multus"], "{first}");
            let mut restarted = multus.clone();
            *restarted.pointer_mut(place).unwrap() = json!([disk.read_config(&first)]);
            disk.write_config(file, &restarted).unwrap();
            configs::renew_copy(&disk, CONFIG).unwrap();
            configs::release(&disk).unwrap();
            assert_eq!(disk.read_config(file).pointer(place), Some(&json!([disk.read_config(CONFIG)])));
            assert_eq!(names_in(&disk.path(CONF_DIR, "")), [file, CONFIG]);
        }
    }

    #[test]
    fn a_family_is_exhausted_with_the_last_lease_of_its_last_subnet() {
        let ((_directory, disk), subnets) = (Disk::scratch(), split("10.0.1.0/29,10.0.1.8/29,fd00::/64"));
        for last in (2..=6).chain(10..=14) {
            assert_eq!(exhausted(&disk, &subnets), None);
            disk.write_state(&format!("ipam/podnet/10.0.1.{last}"), "").unwrap();
        }
        assert_eq!(exhausted(&disk, &subnets), Some(&subnets[..2]));
        open(&disk, &subnets, 1450).unwrap();
        let lists = &disk.read_config(CONFIG)["plugins"][0]["ipam"]["ranges"];
        assert_eq!(
            (configured(&disk), Vec::from_iter(lists.items().map(|it| it.items().len()))),
            (subnets, vec![2, 1])
        );
    }
}
