//! Judges Weave by what it says of itself. No I/O.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use ipnet::{IpNet, Ipv4Subnets};
use podnet_crds::{AddonReport, cidr};
use serde::Deserialize;

use crate::model::{Problem, Reason, Role, clip, some_of};

const CLAIM_LIMIT: usize = 512;

/// The parts of Weave's `/report` that matter here.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct WeaveReport {
    router: Router,
    #[serde(rename = "IPAM")]
    ipam: Ipam,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Router {
    name: String,
    connections: Option<Vec<PeerConnection>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct PeerConnection {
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

/// Whether Weave works in its role. What it says of the ring goes into `status`.
pub fn judge(report: &WeaveReport, role: &Role, has_peers: bool, status: &mut AddonReport) -> Result<(), Problem> {
    let (ring, range) = (report.ipam.entries.as_deref().unwrap_or_default(), cidr::join(&role.ranges));
    if cidr::split(&report.ipam.range) != role.ranges {
        let message = format!(
            "Weave runs in {}, not {range}: drain the node, delete /var/lib/weave on it and reboot",
            report.ipam.range
        );
        return Err(Reason::WrongRange.problem(message));
    }
    let last = |owned: &Owned| Ipv4Addr::from_bits(owned.token.to_bits().saturating_add(owned.size.max(1) - 1));
    let span = |owned: &Owned| Ipv4Subnets::new(owned.token, last(owned), 0);
    let claims: Vec<IpNet> =
        ring.iter().filter(|owned| owned.peer == report.router.name).flat_map(span).map(IpNet::from).collect();
    status.ring = !ring.is_empty();
    status.claims = IpNet::aggregate(&claims).into_iter().take(CLAIM_LIMIT).collect();
    let absent = ring.iter().filter(|owned| !owned.is_known_peer);
    let absent = absent.map(|owned| format!("{} {}", owned.peer, clip(&owned.nickname, 253)));
    status.absent_owners = BTreeSet::from_iter(absent).into_iter().take(16).collect();

    let connections = || report.router.connections.iter().flatten();
    // Weave has no code for this refusal, only its text.
    let rivals = connections().filter(|it| it.info.contains("seeded by different peers"));
    let rivals: Vec<&str> = rivals.map(|it| it.address.as_str()).collect();
    if !rivals.is_empty() {
        let message = format!(
            "this node and {} have separate address rings, and may give out the same address: on the smaller group, drain \
             each node, delete /var/lib/weave and reboot",
            some_of(rivals)
        );
        return Err(Reason::SplitRing.problem(message));
    }
    if ring.is_empty() {
        let message = match role.founders {
            Some(size) => {
                format!("no address ring forms until {} of the {size} expected nodes are connected", size / 2 + 1)
            }
            None => "Weave has not reached a peer that has the address ring: open TCP 6783 between the nodes".into(),
        };
        return Err(Reason::AwaitingRing.problem(message));
    }
    if has_peers && !connections().any(|connection| connection.state == "established") {
        return Err(Reason::PeerNotRoutable
            .problem("Weave has no connection to a peer: open TCP 6783 and UDP 6783-6784 between the nodes"));
    }
    let waits = report.ipam.pending_allocates.as_ref().is_some_and(|pending| !pending.is_empty());
    let message = "unreachable peers own every address: bring them back, or `weave rmpeer` them";
    let is_exhausted = waits && ring.iter().all(|owned| !owned.is_known_peer);
    if is_exhausted { Err(Reason::AddressesExhausted.problem(message)) } else { Ok(()) }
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
        let result = judge(&serde_json::from_value(report).unwrap(), &role, true, &mut status);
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
