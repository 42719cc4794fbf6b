//! The kernel settings that pods need.

use std::fs;

use anyhow::Context;
use ipnet::IpNet;

use super::Link;
use crate::host::{Disk, names_in};
use crate::manifests::SYSCTL_DIR;

fn is(disk: &Disk, setting: &str, value: &str) -> bool {
    fs::read_to_string(disk.path(SYSCTL_DIR, setting)).is_ok_and(|found| found.trim() == value)
}

/// Turns forwarding on for the families of `ranges`, and returns the settings that it changed.
///
/// For IPv6 it also turns duplicate address detection off on new interfaces: until that ends on a pod's veth, the host
/// cannot find the pod, whose first calls are lost. IPv4 has a switch for each interface too, so those of `links` are set.
pub fn ensure_forwarding(disk: &Disk, ranges: &[IpNet], links: &[&Link]) -> anyhow::Result<Vec<String>> {
    let settings = |range: &IpNet| match range {
        IpNet::V4(_) => &[("ipv4/ip_forward", "1")][..],
        IpNet::V6(_) => &[("ipv6/conf/all/forwarding", "1"), ("ipv6/conf/default/accept_dad", "0")],
    };
    let mut changed = Vec::new();
    for (setting, wanted) in ranges.iter().flat_map(settings).filter(|(setting, wanted)| !is(disk, setting, wanted)) {
        if setting.ends_with("all/forwarding") {
            keep_router_advertisements(disk);
        }
        fs::write(disk.path(SYSCTL_DIR, setting), wanted)
            .with_context(|| format!("cannot write net/{setting}: set it to {wanted} on the host"))?;
        changed.push(format!("net/{setting}"));
    }
    let has_ipv4 = ranges.iter().any(|range| range.addr().is_ipv4());
    if !has_ipv4 {
        return Ok(changed);
    }
    for link in links {
        let setting = format!("ipv4/conf/{}/forwarding", link.name);
        // The interface may just have gone.
        if is(disk, &setting, "0") && fs::write(disk.path(SYSCTL_DIR, &setting), "1").is_ok() {
            changed.push(format!("net/{setting}"));
        }
    }
    Ok(changed)
}

/// A forwarding host ignores router advertisements, and would lose its default route, unless `accept_ra` is 2.
fn keep_router_advertisements(disk: &Disk) {
    let links = names_in(&disk.path(SYSCTL_DIR, "ipv6/conf"));
    for link in links.iter().filter(|link| !["all", "default"].contains(&link.as_str()) && !link.starts_with("veth")) {
        let setting = format!("ipv6/conf/{link}/accept_ra");
        if is(disk, &setting, "1") {
            // The interface may just have gone.
            let _ = fs::write(disk.path(SYSCTL_DIR, &setting), "2");
        }
    }
}

/// Keeps the host from speaking IPv6 on a link. A kernel without IPv6 has no such setting.
pub fn silence_ipv6(disk: &Disk, link: &str) {
    let _ = fs::write(disk.path(SYSCTL_DIR, &format!("ipv6/conf/{link}/disable_ipv6")), "1");
}

/// Has `rp_filter` go by a packet's mark on one of podnet's own links.
pub fn validate_by_mark(disk: &Disk, link: &str) -> anyhow::Result<()> {
    let setting = format!("ipv4/conf/{link}/src_valid_mark");
    fs::write(disk.path(SYSCTL_DIR, &setting), "1").with_context(|| format!("cannot write net/{setting}"))
}

/// Whether new interfaces get IPv6.
pub fn has_ipv6(disk: &Disk) -> bool {
    is(disk, "ipv6/conf/default/disable_ipv6", "0")
}
