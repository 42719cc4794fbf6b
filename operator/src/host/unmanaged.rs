//! The agent beside an unmanaged addon: an addon that podnet does not install, and that keeps the host by itself.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use ipnet::IpNet;
use podnet_crds::cidr;

use super::cni::configs;
use super::probes::{Access, PodAttachment};
use super::system::command;
use super::{
    Disk, Host, HostDriver, HostReconciler, LinkKind, Orders, PRIMARY, Profile, Served, Serving, SyncError, Traces,
    remove, remove_links,
};
use crate::manifests::STATE_DIR;
use crate::model::{CONF_DIR, Reason};

/// The state file with the CNI configs that the host had before the unmanaged addon came, each with the time at which it was
/// written. It is there for as long as a move lasts.
const BEFORE: &str = "configs-before-guest";

/// How long a dismissed unmanaged addon is given to end, lest it put back what is removed. A pod with no grace period, such as
/// Calico's, is gone from the API server at once, but kubelet still gives its containers some seconds.
const EXIT_TIME: Duration = Duration::from_secs(8);

/// What is known of one unmanaged addon.
pub struct UnmanagedHostDriver {
    /// It works only once it has given the host an address in its range.
    pub needs_address: bool,
    /// What it leaves on a host, beyond its CNI config and whatever has an address in its range.
    pub traces: Traces,
}

/// When a config was last written, in seconds since 1970.
fn written(disk: &Disk, name: &str) -> i64 {
    std::fs::metadata(disk.path(CONF_DIR, name)).map_or(0, |found| found.mtime())
}

fn entry(disk: &Disk, name: &str) -> String {
    format!("{name} {}", written(disk, name))
}

/// The CNI configs that an unmanaged addon has written or overwritten, in order.
pub fn unmanaged_configs(disk: &Disk) -> Vec<String> {
    let before = disk.read_state(BEFORE).unwrap_or_default();
    let is_new = |name: &String| !name.contains("multus") && !before.lines().any(|line| line == entry(disk, name));
    configs::configs(disk).filter(is_new).collect()
}

/// Records the configs that are not the unmanaged addon's. In a turn, the unmanaged addon gets its label only after this. A node that joins may
/// have come with the label, so there only what is older than the boot is sure to be someone else's.
fn record_others(disk: &Disk, has_turn: bool) -> anyhow::Result<()> {
    let boot = chrono::Utc::now().timestamp() - rustix::system::sysinfo().uptime;
    let others = configs::configs(disk).filter(|name| has_turn || written(disk, name) < boot);
    disk.write_state(BEFORE, &String::from_iter(others.map(|name| entry(disk, &name) + "\n")))
}

#[async_trait(?Send)]
impl HostDriver for UnmanagedHostDriver {
    fn profile(&self) -> Profile {
        Profile { filters: true, ..Profile::default() }
    }

    /// The runtime's records are the only sign of its pods, and the agent counts those.
    fn sandboxes(&self, _: &Host, _: &[IpNet]) -> usize {
        0
    }

    async fn serve(
        &self,
        reconciler: &mut HostReconciler,
        orders: &Orders<'_>,
        host: Host,
        report: Serving<'_>,
    ) -> Served {
        reconciler.unmanaged_dismissed = None;
        let (disk, ranges) = (&reconciler.disk, &orders.role.ranges);
        // Some addons repeat one address on every pod's link.
        let own = BTreeSet::from_iter(host.addresses_in(ranges).map(|(_, address)| address));
        report.addon.addresses = own.iter().copied().take(8).collect();
        let mtu = host.addresses_in(ranges).filter_map(|(link, _)| Some(host.link(link)?.mtu)).min().unwrap_or(0);
        let attachment = PodAttachment::Hosted(report.addon.addresses.clone());
        *report.access = Some(Access { attachment, mtu, ipv6_mtu: None, trial: None });
        if !orders.header.transit {
            return Ok(remove(&disk.path(STATE_DIR, BEFORE))?);
        }
        if disk.read_state(BEFORE).is_none() {
            record_others(disk, !orders.role.turn.is_empty())?;
        }
        let lacks = |range: &&IpNet| self.needs_address && !own.iter().any(|address| range.contains(address));
        let problem = match ranges.iter().find(lacks) {
            _ if unmanaged_configs(disk).is_empty() => {
                Reason::AddonDown.problem(format!("the addon has written no CNI config to {} yet", disk.conf_dir))
            }
            Some(range) => Reason::NoTunnelAddress.problem(format!("the host has no address in {range} yet")),
            None => return Ok(()),
        };
        Err(SyncError::Faulty(problem))
    }

    async fn leave(&self, reconciler: &mut HostReconciler, ranges: &str) -> anyhow::Result<bool> {
        // Without the record, the unmanaged addon never got as far as this host, or has been taken off it.
        let was_here = reconciler.disk.read_state(BEFORE).is_some();
        if was_here && reconciler.unmanaged_dismissed.get_or_insert_with(Instant::now).elapsed() < EXIT_TIME {
            return Ok(false);
        }
        let (disk, ranges, host) = (&reconciler.disk, cidr::split(ranges), reconciler.netlink.observe(PRIMARY).await?);
        if was_here {
            for name in unmanaged_configs(disk) {
                remove(&disk.path(CONF_DIR, &name))?;
            }
        }
        let is_own = |link: u32| {
            let is_global = |address: &IpAddr| !matches!(address, IpAddr::V6(it) if it.is_unicast_link_local());
            let addresses = host.addresses.iter().filter(|(holder, address)| *holder == link && is_global(address));
            addresses.into_iter().all(|(_, address)| cidr::covers(&ranges, *address))
        };
        let links = host.addresses_in(&ranges).filter_map(|(link, _)| host.link(link));
        let links = links.filter(|link| link.kind != LinkKind::Other && is_own(link.index));
        remove_links(&Vec::from_iter(links.map(|link| link.name.as_str()))).await?;
        for range in &ranges {
            let (family, range) = (if range.addr().is_ipv4() { "-4" } else { "-6" }, range.to_string());
            command::run("ip", &[family, "address", "flush", "to", &range], "").await?;
            command::run("ip", &[family, "route", "flush", "root", &range], "").await?;
        }
        self.traces.remove(disk).await?;
        remove(&disk.path(STATE_DIR, BEFORE)).map(|()| true)
    }
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use super::*;
    use serde_json::json;

    #[test]
    fn a_config_is_the_unmanaged_addons_if_it_is_new_or_rewritten_or_came_since_the_boot_of_a_node_without_a_turn() {
        for (has_turn, at_first) in [(true, vec![]), (false, vec!["20-fresh.conf"])] {
            let (_directory, disk) = Disk::scratch();
            let write = |name: &str| _ = disk.write_config(name, &json!(fastrand::u64(..))).unwrap();
            ["00-multus.conf", "10-stale.conflist", "20-fresh.conf", "87-podman.conflist"].into_iter().for_each(write);
            for old in ["10-stale.conflist", "87-podman.conflist"] {
                let file = std::fs::File::open(disk.path(CONF_DIR, old)).unwrap();
                file.set_modified(UNIX_EPOCH + Duration::from_secs(1)).unwrap();
            }
            record_others(&disk, has_turn).unwrap();
            assert_eq!(unmanaged_configs(&disk), at_first);
            write("10-stale.conflist");
            assert_eq!(unmanaged_configs(&disk), [vec!["10-stale.conflist"], at_first].concat());
        }
    }
}
