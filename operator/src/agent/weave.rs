//! The agent beside Weave: tells it when to start and in which range, and judges whether it works.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use ipnet::{IpNet, Ipv4Subnets};
use netlink_packet_netfilter::nftables::InetHookNumber;
use podnet_crds::cidr::Family;
use podnet_crds::{AddonReport, AddonType, cidr};
use serde::Deserialize;

use super::Problem;
use super::disk::Disk;
use super::host::Host;
use super::orders::{OrderFile, request};
use super::rules::{Chain, Effect, Rule, TCP, Test, not};
use super::sync::Orders;
use crate::addon::weave::API_PORT;
use crate::model::reason::Reason;
use crate::model::roles::Role;
use crate::model::some_of;

/// The CNI config that Weave writes.
pub const CONFIG: &str = "10-weave.conflist";
/// The nftables table.
pub const TABLE: &str = "podnet-weave";
const MESH_PORT: u16 = 6783;
const CLAIM_LIMIT: usize = 512;

/// The parts of Weave's `/report` that matter here.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Report {
    router: Router,
    #[serde(rename = "IPAM")]
    ipam: Ipam,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Router {
    name: String,
    connections: Option<Vec<Connection>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Connection {
    address: String,
    state: String,
    info: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Ipam {
    range: String,
    entries: Option<Vec<Owned>>,
    pending_allocates: Option<Vec<String>>,
}

/// A stretch of the ring.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Owned {
    token: Ipv4Addr,
    size: u32,
    peer: String,
    nickname: String,
    is_known_peer: bool,
}

/// Takes Weave off the host, which its next pod does. Returns whether that has happened.
pub async fn leave(disk: &Disk, ranges: &str) -> anyhow::Result<bool> {
    let file = OrderFile(disk, AddonType::Weave);
    // This hands the node's addresses to a peer, so that the shrinking mesh can still give them out.
    if !file.is_leaving() && request(API_PORT, "GET", "/status").await.is_ok() {
        request(API_PORT, "DELETE", "/peer")
            .await
            .map_err(|error| error.context("Weave did not hand over its addresses"))?;
        // Weave answers before it has told its peers.
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    file.clean(ranges)
}

/// How many pods are attached to Weave's bridge.
pub fn sandboxes(host: &Host) -> usize {
    host.links.iter().filter(|link| link.name.starts_with("vethwepl")).count()
}

/// Keeps two meshes apart on one port. Peers with different ranges would connect, disturb each other and hang up.
pub fn chains(orders: &Orders, role: &Role) -> Vec<Chain> {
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

/// Has Weave run in the role's range, and reports on it.
pub async fn serve(
    disk: &Disk,
    orders: &Orders<'_>,
    role: &Role,
    host: &Host,
    status: &mut AddonReport,
) -> Result<(), Problem> {
    let init = role.founders.map_or("observer".into(), |founders| format!("consensus={founders}"));
    OrderFile(disk, AddonType::Weave).run(&format!("{} {init}", cidr::join(&role.ranges)))?;
    let report = request(API_PORT, "GET", "/report").await.and_then(|body| Ok(serde_json::from_str(&body)?));
    let report = report.map_err(|error| Problem::new(Reason::AddonDown, format!("Weave is not up: {error:#}")))?;
    let has_peers = orders
        .table
        .peers
        .values()
        .filter(|peer| peer.role.as_ref().is_some_and(|it| it.ranges == role.ranges && it.turn.is_empty()))
        .count()
        > 1;
    let bridge = host.links.iter().find(|link| link.name == "weave").map(|link| link.index);
    let gateway =
        host.addresses.iter().find(|(link, address)| Some(*link) == bridge && cidr::covers(&role.ranges, *address));
    judge(&report, role, has_peers, gateway.map(|(_, address)| *address), status)?;
    match disk.has_config(CONFIG) {
        true => Ok(()),
        false => Err(Problem::new(Reason::AddonDown, format!("{CONFIG} is missing: delete this node's weave-net pod"))),
    }
}

fn judge(
    report: &Report,
    role: &Role,
    has_peers: bool,
    gateway: Option<IpAddr>,
    status: &mut AddonReport,
) -> Result<(), Problem> {
    let (ring, range) = (report.ipam.entries.as_deref().unwrap_or_default(), cidr::join(&role.ranges));
    if cidr::split(&report.ipam.range) != role.ranges {
        let message = format!(
            "Weave runs in {}, not {range}: drain the node, delete /var/lib/weave on it and reboot",
            report.ipam.range
        );
        return Err(Problem::new(Reason::WrongRange, message));
    }
    let span = |owned: &Owned| {
        Ipv4Subnets::new(
            owned.token,
            Ipv4Addr::from_bits(owned.token.to_bits().saturating_add(owned.size.max(1) - 1)),
            0,
        )
    };
    let claims: Vec<IpNet> =
        ring.iter().filter(|owned| owned.peer == report.router.name).flat_map(span).map(IpNet::from).collect();
    status.ring = !ring.is_empty();
    status.claims = IpNet::aggregate(&claims).into_iter().take(CLAIM_LIMIT).collect();
    let absent = ring.iter().filter(|owned| !owned.is_known_peer);
    status.absent_owners =
        absent.map(|owned| format!("{} {}", owned.peer, crate::model::clip(&owned.nickname, 253))).collect();
    status.absent_owners.sort();
    status.absent_owners.dedup();
    status.absent_owners.truncate(16);

    let connections = || report.router.connections.iter().flatten();
    // Weave has no code for this refusal, only its text.
    let rivals: Vec<&str> = connections()
        .filter(|it| it.info.contains("seeded by different peers"))
        .map(|it| it.address.as_str())
        .collect();
    if !rivals.is_empty() {
        let message = format!(
            "this node and {} have separate address rings, and may give out the same address: on the smaller group, drain \
             each node, delete /var/lib/weave and reboot",
            some_of(rivals)
        );
        return Err(Problem::new(Reason::SplitRing, message));
    }
    if ring.is_empty() {
        let message = match role.founders {
            Some(size) => {
                format!("no address ring forms until {} of the {size} expected nodes are connected", size / 2 + 1)
            }
            None => "Weave has not reached a peer that has the address ring: open TCP 6783 between the nodes".into(),
        };
        return Err(Problem::new(Reason::AwaitingRing, message));
    }
    if has_peers && !connections().any(|connection| connection.state == "established") {
        return Err(Problem::new(
            Reason::PeerNotRoutable,
            "Weave has no connection to a peer: open TCP 6783 and UDP 6783-6784 between the nodes",
        ));
    }
    let waits = report.ipam.pending_allocates.as_ref().is_some_and(|pending| !pending.is_empty());
    match gateway {
        _ if waits && ring.iter().all(|owned| !owned.is_known_peer) => Err(Problem::new(
            Reason::AddressesExhausted,
            "unreachable peers own every address: bring them back, or `weave rmpeer` them",
        )),
        None => Err(Problem::new(Reason::AwaitingRing, "Weave's bridge has no address yet")),
        Some(_) => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn owned(token: &str, size: u32, peer: &str, known: bool) -> Value {
        json!({"Token": token, "Size": size, "Peer": peer, "Nickname": format!("node-{peer}"), "IsKnownPeer": known})
    }

    fn verdict(range: &str, entries: Value, connection: (&str, &str)) -> (String, AddonReport) {
        let connections = json!([{"Address": "192.0.2.2:6783", "State": connection.0, "Info": connection.1}]);
        let report =
            json!({"Router": {"Name": "a", "Connections": connections}, "IPAM": {"Range": range, "Entries": entries}});
        let (role, mut status) =
            (Role { ranges: cidr::split("10.32.0.0/12"), ..Role::default() }, AddonReport::default());
        let result =
            judge(&serde_json::from_value(report).unwrap(), &role, true, "10.32.0.1".parse().ok(), &mut status);
        (result.err().map_or("Ready".into(), |problem| problem.reason.to_string()), status)
    }

    #[test]
    fn ready_needs_a_ring_in_the_right_range_and_a_peer() {
        let (ring, up) = (json!([owned("10.32.0.0", 1 << 20, "a", true)]), ("established", ""));
        assert_eq!(verdict("10.32.0.0/12", ring.clone(), up).0, "Ready");
        assert_eq!(verdict("10.32.0.0/12", Value::Null, up).0, "AwaitingRing");
        assert_eq!(verdict("10.48.0.0/12", ring.clone(), up).0, "WrongRange");
        assert_eq!(verdict("10.32.0.0/12", ring.clone(), ("failed", "connection refused")).0, "PeerNotRoutable");
        assert_eq!(
            verdict("10.32.0.0/12", ring, ("failed", "IP allocation was seeded by different peers (received: [b])")).0,
            "SplitRing"
        );
    }

    #[test]
    fn claims_are_the_nodes_own_stretches_and_absent_owners_are_named() {
        let ring = json!([
            owned("10.32.0.0", 3 << 16, "a", true),
            owned("10.35.0.0", 1 << 16, "b", false),
            owned("10.36.0.0", 1, "a", true)
        ]);
        let (_, status) = verdict("10.32.0.0/12", ring, ("established", ""));
        assert_eq!(cidr::join(&status.claims), "10.32.0.0/15,10.34.0.0/16,10.36.0.0/32");
        assert_eq!(status.absent_owners, ["b node-b"]);
    }
}
