//! The agent beside Flannel: tells it which ranges to run in, and judges whether it works.

pub mod lease;
mod supervisor;

use std::collections::HashSet;

use async_trait::async_trait;
use hyper::{Method, StatusCode};
use ipnet::IpNet;
use lease::Lease;
use podnet_crds::{AddonType, cidr};

use super::FlannelAddon;
use super::settings::{HEALTH_PORT, LEASE_DIR};
use crate::host::net::host_routes;
use crate::host::probes::{Access, PodAttachment};
use crate::host::system::http::{self, Declined};
use crate::host::{Host, HostDriver, HostReconciler, LinkKind, OrderFile, Orders, Profile, Served, Serving, SyncError};
use crate::model::{Reason, some_of};

/// Flannel's CNI config.
pub const CONFIG: &str = "10-flannel.conflist";

#[async_trait(?Send)]
impl HostDriver for FlannelAddon {
    fn profile(&self) -> Profile {
        let plugins = &["flannel"];
        Profile {
            config: CONFIG,
            network: "cbr0",
            pod_links: Some("cni0"),
            plugins,
            supervisor: Some(&FlannelAddon),
            ..Profile::default()
        }
    }

    fn sandboxes(&self, host: &Host, _: &[IpNet]) -> usize {
        let Some(bridge) = host.named("cni0") else { return 0 };
        host.links.iter().filter(|link| link.kind == LinkKind::Veth && link.bridge == Some(bridge.index)).count()
    }

    async fn serve(
        &self,
        reconciler: &mut HostReconciler,
        orders: &Orders<'_>,
        host: Host,
        report: Serving<'_>,
    ) -> Served {
        let (disk, role) = (&reconciler.disk, orders.role);
        let faulty = |reason: Reason, message: String| Err(SyncError::Faulty(reason.problem(message)));
        // flanneld exits on a Node that has no podCIDR in its range.
        if !role.ranges.iter().all(|range| orders.own.subnets.iter().any(|subnet| range.contains(subnet))) {
            return faulty(Reason::NoSubnet, "the Node has no podCIDR in its range".into());
        }
        OrderFile::of(disk, AddonType::Flannel).run(&cidr::join(&role.ranges))?;
        // Before v0.28.9 there is no /readyz, and /healthz says only that flanneld runs.
        let alive = match http::request(HEALTH_PORT, Method::GET, "/readyz").await {
            Err(error) if error.downcast_ref() == Some(&Declined(StatusCode::NOT_FOUND)) => {
                http::request(HEALTH_PORT, Method::GET, "/healthz").await
            }
            answer => answer,
        };
        // flanneld writes this file last, and its CNI plugin works from it.
        let lease = std::fs::read_to_string(disk.path(LEASE_DIR, "subnet.env")).unwrap_or_default();
        let Lease { ranges, subnets, mtu } = Lease::read(&lease);
        if let Err(error) = alive {
            return faulty(Reason::AddonDown, format!("flanneld is not ready: {error:#}"));
        }
        if !role.ranges.iter().all(|range| ranges.contains(range)) || subnets.is_empty() || !disk.has_config(CONFIG) {
            return faulty(Reason::AddonDown, format!("flanneld has not set up {} yet", cidr::join(&role.ranges)));
        }
        if let Some(wrong) = subnets.iter().find(|subnet| !orders.own.subnets.contains(subnet)) {
            let message = format!(
                "flanneld holds {wrong}, which is not this node's: drain the node, and delete its Node so that it registers again"
            );
            return faulty(Reason::WrongRange, message);
        }
        // flanneld leaves room only for IPv4 around a packet, so the kernel makes its IPv6 tunnel smaller than its pods.
        let ipv6_mtu = host.links.iter().filter(|link| link.name.starts_with("flannel-v6.")).map(|link| link.mtu).min();
        *report.access =
            mtu.map(|mtu| Access { attachment: PodAttachment::Routed(subnets.clone()), mtu, ipv6_mtu, trial: None });
        report.addon.claims = subnets;

        let routed: HashSet<&IpNet> = host.other_routes.iter().map(|(to, _)| to).collect();
        let peers = orders.table.peers.iter().filter_map(|(name, peer)| Some((name, peer.role.as_ref()?)));
        let leases = peers
            .filter(|(_, theirs)| theirs.addon == AddonType::Flannel)
            .flat_map(|(name, theirs)| theirs.claims.iter().map(move |it| (name, it)));
        let others: HashSet<&IpNet> =
            leases.clone().map(|(_, lease)| lease).filter(|it| !report.addon.claims.contains(it)).collect();
        let missing = leases.filter(|(_, lease)| !routed.contains(lease) && !report.addon.claims.contains(lease));
        let missing: Vec<_> = missing.map(|(name, _)| name).collect();
        if !missing.is_empty() {
            let message =
                format!("flanneld has no route to {}: delete this node's podnet-flannel pod", some_of(missing));
            return Err(SyncError::Unfinished(Reason::PeerNotRoutable.problem(message)));
        }
        host_routes::shadow(&host, |subnet| others.contains(subnet)).map_or(Ok(()), |it| Err(SyncError::Faulty(it)))
    }

    async fn leave(&self, reconciler: &mut HostReconciler, ranges: &str) -> anyhow::Result<bool> {
        OrderFile::of(&reconciler.disk, AddonType::Flannel).clean(ranges)
    }
}
