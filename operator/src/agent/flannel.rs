//! The agent beside Flannel: tells it which ranges to run in, and judges whether it works.

use std::collections::HashSet;

use ipnet::IpNet;
use podnet_crds::{AddonReport, AddonType, cidr};

use super::disk::Disk;
use super::host::{Host, LinkKind};
use super::orders::{OrderFile, request};
use super::sync::Orders;
use super::{Problem, host_routes};
use crate::addon::flannel::HEALTH_PORT;
use crate::model::reason::Reason;
use crate::model::roles::Role;
use crate::model::some_of;

/// Flannel's CNI config.
pub const CONFIG: &str = "10-flannel.conflist";

/// How many pods are attached to Flannel's bridge.
pub fn sandboxes(host: &Host) -> usize {
    let bridge = host.links.iter().find(|link| link.name == "cni0").map(|link| link.index);
    host.links
        .iter()
        .filter(|link| link.kind == LinkKind::Veth && link.bridge.is_some() && link.bridge == bridge)
        .count()
}

/// Has Flannel run in the role's ranges. The outer error says that routes are missing, so no checkpoint is reached.
pub async fn serve(
    disk: &Disk,
    orders: &Orders<'_>,
    role: &Role,
    host: &Host,
    status: &mut AddonReport,
) -> Result<Result<(), Problem>, Problem> {
    // flanneld exits on a Node that has no podCIDR in its range.
    if !role.ranges.iter().all(|range| orders.own.subnets.iter().any(|subnet| range.contains(subnet))) {
        return Ok(Err(Problem::new(Reason::NoSubnet, "the Node has no podCIDR in its range")));
    }
    OrderFile(disk, AddonType::Flannel).run(&cidr::join(&role.ranges))?;
    // Before v0.28.9 there is no /readyz, and /healthz says only that flanneld runs.
    let alive = match request(HEALTH_PORT, "GET", "/readyz").await {
        Err(error) if error.to_string().contains("404") => request(HEALTH_PORT, "GET", "/healthz").await,
        answer => answer,
    };
    // flanneld writes this file last, and its CNI plugin works from it.
    let lease = disk.read_flannel_lease();
    let values = |keys: [&str; 2]| {
        let lines = lease.lines().filter_map(|line| line.split_once('='));
        lines.filter(|(key, _)| keys.contains(key)).flat_map(|(_, value)| cidr::split(value)).collect::<Vec<IpNet>>()
    };
    let (ranges, subnets) =
        (values(["FLANNEL_NETWORK", "FLANNEL_IPV6_NETWORK"]), values(["FLANNEL_SUBNET", "FLANNEL_IPV6_SUBNET"]));
    if let Err(error) = alive {
        return Ok(Err(Problem::new(Reason::AddonDown, format!("flanneld is not ready: {error:#}"))));
    }
    if !role.ranges.iter().all(|range| ranges.contains(range)) || subnets.is_empty() || !disk.has_config(CONFIG) {
        return Ok(Err(Problem::new(
            Reason::AddonDown,
            format!("flanneld has not set up {} yet", cidr::join(&role.ranges)),
        )));
    }
    if let Some(wrong) = subnets.iter().find(|subnet| !orders.own.subnets.contains(subnet)) {
        let message = format!(
            "flanneld holds {wrong}, which is not this node's: drain the node, and delete its Node so that it registers again"
        );
        return Ok(Err(Problem::new(Reason::WrongRange, message)));
    }
    status.claims = subnets;

    let routed: HashSet<&IpNet> = host.other_routes.iter().map(|(to, _)| to).collect();
    let peers = orders.table.peers.iter().filter_map(|(name, peer)| Some((name, peer.role.as_ref()?)));
    let leases = peers
        .filter(|(_, theirs)| theirs.addon == AddonType::Flannel)
        .flat_map(|(name, theirs)| theirs.claims.iter().map(move |it| (name, it)));
    let others: HashSet<&IpNet> =
        leases.clone().map(|(_, lease)| lease).filter(|it| !status.claims.contains(it)).collect();
    let missing: Vec<_> = leases
        .filter(|(_, lease)| !routed.contains(lease) && !status.claims.contains(lease))
        .map(|(name, _)| name)
        .collect();
    if !missing.is_empty() {
        return Err(Problem::new(
            Reason::PeerNotRoutable,
            format!("flanneld has no route to {}: delete this node's podnet-flannel pod", some_of(missing)),
        ));
    }
    Ok(host_routes::shadow(host, |subnet| others.contains(subnet)).map_or(Ok(()), Err))
}
