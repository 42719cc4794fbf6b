//! The agent beside Weave: tells it when to start and in which range, and judges whether it works.

pub mod report;
mod supervisor;

use std::net::IpAddr;
use std::time::Duration;

use anyhow::Context;
use async_trait::async_trait;
use hyper::Method;
use ipnet::IpNet;
use netlink_packet_netfilter::nftables::InetHookNumber;
use podnet_crds::cidr::{self, Family};
use podnet_crds::{AddonReport, AddonType};
use report::judge;

use super::WeaveAddon;
use crate::host::probes::{Access, PodAttachment};
use crate::host::system::http::request;
use crate::host::{
    Chain, Disk, Effect, Host, HostDriver, HostReconciler, Order, OrderFile, Orders, Profile, Rule, Served, Serving,
    SyncError, TCP, Test, not,
};
use crate::model::{Problem, Reason, Role};

/// The CNI config that Weave writes.
pub const CONFIG: &str = "10-weave.conflist";
const TABLE: &str = "podnet-weave";
/// The port of Weave's API on 127.0.0.1.
const API_PORT: u16 = 6784;
const MESH_PORT: u16 = 6783;
const VETH_PREFIX: &str = "vethwepl";

#[async_trait(?Send)]
impl HostDriver for WeaveAddon {
    fn profile(&self) -> Profile {
        let (table, veth_prefix, plugins) = (Some(TABLE), Some(VETH_PREFIX), &["weave-net", "weave-ipam"]);
        Profile {
            config: CONFIG,
            network: "weave",
            plugins,
            table,
            veth_prefix,
            pod_links: Some("weave"),
            filters: true,
            supervisor: Some(&WeaveAddon),
        }
    }

    fn sandboxes(&self, host: &Host, _: &[IpNet]) -> usize {
        host.links.iter().filter(|link| link.name.starts_with(VETH_PREFIX)).count()
    }

    async fn serve(
        &self,
        reconciler: &mut HostReconciler,
        orders: &Orders<'_>,
        host: Host,
        report: Serving<'_>,
    ) -> Served {
        reconciler.keep_table(TABLE, chains(orders, orders.role)).await?;
        *report.access = access(&host, orders.role);
        run(&reconciler.disk, orders, &host, report.addon).await.map_err(SyncError::Faulty)
    }

    /// Takes Weave off the host, which its next pod does. Returns whether that has happened.
    async fn leave(&self, reconciler: &mut HostReconciler, ranges: &str) -> anyhow::Result<bool> {
        let file = OrderFile::of(&reconciler.disk, AddonType::Weave);
        // This hands the node's addresses to a peer, so that the shrinking mesh can still give them out.
        if !matches!(file.last(), Some(Order::Clean(_))) && request(API_PORT, Method::GET, "/status").await.is_ok() {
            request(API_PORT, Method::DELETE, "/peer").await.context("Weave did not hand over its addresses")?;
            // Weave answers before it has told its peers.
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        file.clean(ranges)
    }
}

/// Keeps two meshes apart on one port. Peers with different ranges would connect, disturb each other and hang up.
fn chains(orders: &Orders, role: &Role) -> Vec<Chain> {
    let others =
        orders.table.peers.values().filter(|peer| peer.role.as_ref().is_some_and(|it| it.ranges != role.ranges));
    let others: Vec<IpNet> =
        others.flat_map(|peer| &peer.addresses).filter(|a| a.is_ipv4()).map(|a| IpNet::from(*a)).collect();
    let chain = |name, hook, end: fn(IpNet) -> Test| {
        // Two rules let all other traffic past the long list.
        let other_port = vec![Test::Protocol(TCP), not(Test::Port(MESH_PORT))];
        let passes =
            [vec![not(Test::Protocol(TCP))], other_port].map(|tests| Rule::new(Family::V4, tests, [Effect::Accept]));
        let refuse = |peers| Rule::new(Family::V4, [end(peers), Test::Protocol(TCP)], [Effect::ResetConnection]);
        let rules = passes.into_iter().chain(IpNet::aggregate(&others).into_iter().map(refuse)).collect();
        Chain { name, kind: "filter", hook, priority: 0, rules }
    };
    if others.is_empty() {
        return Vec::new();
    }
    vec![chain("in", InetHookNumber::LocalIn, Test::From), chain("out", InetHookNumber::LocalOut, Test::To)]
}

/// Weave's bridge, once the host has an address on it.
fn access(host: &Host, role: &Role) -> Option<Access> {
    let bridge = host.named("weave")?;
    let is_gateway = |(link, address): &&(u32, IpAddr)| *link == bridge.index && cidr::covers(&role.ranges, *address);
    // Without the fast datapath the bridge takes any size, and the router cuts packets to fit the path.
    let mtu = if bridge.mtu < 65535 { bridge.mtu } else { 1376 };
    Some(Access {
        attachment: PodAttachment::Bridged(bridge.index, host.addresses.iter().find(is_gateway)?.1),
        mtu,
        ipv6_mtu: None,
        trial: None,
    })
}

/// Has Weave run in the role's range, and reports on it.
async fn run(disk: &Disk, orders: &Orders<'_>, host: &Host, status: &mut AddonReport) -> Result<(), Problem> {
    let role = orders.role;
    let init = role.founders.map_or("observer".into(), |founders| format!("consensus={founders}"));
    OrderFile::of(disk, AddonType::Weave).run(&format!("{} {init}", cidr::join(&role.ranges)))?;
    let report = request(API_PORT, Method::GET, "/report").await.and_then(|body| Ok(serde_json::from_slice(&body)?));
    let report = report.map_err(|error| Reason::AddonDown.problem(format!("Weave is not up: {error:#}")))?;
    let roles = orders.table.peers.values().flat_map(|peer| &peer.role);
    let has_peers = roles.filter(|it| it.ranges == role.ranges && it.turn.is_empty()).count() > 1;
    judge(&report, role, has_peers, status)?;
    if access(host, role).is_none() {
        return Err(Reason::AwaitingRing.problem("Weave's bridge has no address yet"));
    }
    if !disk.has_config(CONFIG) {
        return Err(Reason::AddonDown.problem(format!("{CONFIG} is missing: delete this node's weave-net pod")));
    }
    Ok(())
}
