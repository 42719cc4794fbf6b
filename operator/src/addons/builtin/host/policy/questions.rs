//! Asks a policy engine for its verdict on a packet that never leaves the host.
//!
//! The engine allows everything of an address that it does not know, and learns a pod's from the API server only after the
//! pod has started. A denial is the one proof that it has. So the agent sends itself a packet that bears the pod's address
//! and that the pod's policies deny, by way of the engine's queue, and sees whether it comes back.

use std::collections::BTreeSet;
use std::io::{ErrorKind, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::{Duration, Instant};

use anyhow::Context;
use etherparse::{IpNumber, Ipv4Header, Ipv6Header};
use netlink_packet_netfilter::nftables::InetHookNumber;
use podnet_crds::cidr::Family;
use socket2::{Domain, Socket, Type};

use super::queues::QUEUES;
use crate::host::{Chain, Effect, Rule, Test, not};

pub const TABLE: &str = "podnet-policy-questions";

/// The IP protocol that is set aside for experiments. No port of a policy can name it.
const PROTOCOL: u8 = 253;
/// In place of a queue's number: the packet goes to no engine.
const UNJUDGED: u16 = 0;
const TIMEOUT: Duration = Duration::from_secs(1);
/// So many fit in a socket's buffer.
const AT_ONCE: usize = 64;

/// A packet's source and destination.
pub type Path = (IpAddr, IpAddr);

/// The chains of [`TABLE`].
pub fn chains() -> Vec<Chain> {
    let (mut ask, mut unanswered, mut untranslated) = (Vec::new(), Vec::new(), Vec::new());
    for family in [Family::V4, Family::V6] {
        let rule = |test: Option<Test>, effect| {
            Rule::new(
                family,
                Vec::from_iter([Test::Protocol(PROTOCOL), Test::LeavesBy("lo")].into_iter().chain(test)),
                [effect],
            )
        };
        // Connections have room for a label only while some rule sets one, so the gate too rests on this.
        ask.push(rule(Some(Test::Port(UNJUDGED)), Effect::Allow));
        ask.extend(QUEUES.map(|queue| rule(Some(Test::Port(queue.number)), Effect::Queue(queue.number))));
        unanswered.push(rule(Some(not(Test::IsAllowed)), Effect::Drop));
        untranslated.push(rule(None, Effect::KeepSource));
    }
    vec![
        Chain { name: "ask", kind: "filter", hook: InetHookNumber::LocalOut, priority: 10, rules: ask },
        Chain { name: "drop", kind: "filter", hook: InetHookNumber::LocalOut, priority: 11, rules: unanswered },
        Chain { name: "keep", kind: "nat", hook: InetHookNumber::PostRouting, priority: 90, rules: untranslated },
    ]
}

/// Whether the engine on a queue gives verdicts.
pub async fn answers(queue: u16) -> anyhow::Result<bool> {
    Ok(lost(queue, Family::V4, &[]).await?.is_some())
}

/// Those of the paths that the engine on a queue denies.
pub async fn denied(queue: u16, paths: &[Path]) -> anyhow::Result<Vec<Path>> {
    let mut denied = Vec::new();
    for family in [Family::V4, Family::V6] {
        let paths = Vec::from_iter(paths.iter().copied().filter(|(source, _)| Family::of(*source) == family));
        for some in paths.chunks(AT_ONCE) {
            let mut missing = lost(queue, family, some).await?.unwrap_or_default();
            if missing.is_empty() {
                continue;
            }
            // A firewall may have dropped one, or the kernel may have emptied the queue.
            let Some(filtered) = lost(UNJUDGED, family, &missing).await? else { continue };
            missing.retain(|path| !filtered.contains(path));
            denied.extend(lost(queue, family, &missing).await?.unwrap_or_default());
        }
    }
    Ok(denied)
}

/// Sends a packet for each path through a queue, and then one that no policy can deny. Returns the paths that have not come
/// back when that one has, or `None` if it does not.
async fn lost(queue: u16, family: Family, paths: &[Path]) -> anyhow::Result<Option<Vec<Path>>> {
    let (mut socket, loopback) = open(family).context("cannot open a socket to ask the policy engine")?;
    // The numbers of an earlier round, whose packets may still come, are others.
    let first = u64::from(fastrand::u32(..)) << 32;
    let last = first + paths.len() as u64;
    for (number, path) in (first..).zip(paths.iter().copied().chain([(loopback, loopback)])) {
        // The kernel routes by this address, whatever the header says. A packet that it refuses is as good as lost.
        let _ = socket.send_to(&packet(path, queue, number)?, &SocketAddr::new(loopback, 0).into());
    }

    let (mut back, mut buffer, start) = (BTreeSet::new(), [0; 128], Instant::now());
    while !back.contains(&last) {
        match socket.read(&mut buffer) {
            Ok(length) => back.extend(buffer[..length].last_chunk().copied().map(u64::from_be_bytes)),
            Err(error) if error.kind() != ErrorKind::WouldBlock => {
                return Err(error).context("cannot ask the policy engine");
            }
            Err(_) if start.elapsed() > TIMEOUT => return Ok(None),
            Err(_) => tokio::time::sleep(Duration::from_millis(1)).await,
        }
    }
    Ok(Some((first..).zip(paths).filter(|(number, _)| !back.contains(number)).map(|(_, path)| *path).collect()))
}

/// A socket that sends whole packets and receives those of [`PROTOCOL`], and the address to send them by.
fn open(family: Family) -> std::io::Result<(Socket, IpAddr)> {
    let loopback: IpAddr = if family == Family::V4 { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() };
    let domain = Domain::for_address((loopback, 0).into());
    let socket = Socket::new(domain, Type::RAW.nonblocking(), Some(i32::from(PROTOCOL).into()))?;
    match family {
        Family::V4 => socket.set_header_included_v4(true)?,
        Family::V6 => socket.set_header_included_v6(true)?,
    }
    Ok((socket, loopback))
}

/// The queue's number stands where a destination port would, for the rules to read.
fn packet(path: Path, queue: u16, number: u64) -> anyhow::Result<Vec<u8>> {
    let payload = [&[0, 0][..], &queue.to_be_bytes(), &number.to_be_bytes()].concat();
    let (length, protocol, hops) = (payload.len() as u16, IpNumber(PROTOCOL), 1);
    let header = match path {
        (IpAddr::V4(source), IpAddr::V4(destination)) => {
            Ipv4Header::new(length, hops, protocol, source.octets(), destination.octets())?.to_bytes().to_vec()
        }
        (IpAddr::V6(source), IpAddr::V6(destination)) => {
            let (source, destination) = (source.octets(), destination.octets());
            let header = Ipv6Header {
                payload_length: length,
                next_header: protocol,
                hop_limit: hops,
                source,
                destination,
                ..Ipv6Header::default()
            };
            header.to_bytes().to_vec()
        }
        (source, destination) => anyhow::bail!("no packet goes from {source} to {destination}"),
    };
    Ok([header, payload].concat())
}
