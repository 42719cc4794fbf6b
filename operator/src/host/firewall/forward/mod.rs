//! Lets pod traffic through other people's chains that drop forwarded packets by default, as Docker's does.
//!
//! An accept in a table of podnet's own would not override them. The rules go last, so that whatever drops a packet for
//! a reason, such as a policy engine, still sees it first.

mod edit;
mod legacy;
mod nft;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use edit::ChainReport;
use ipnet::IpNet;
use netlink_packet_netfilter::NetfilterProtoFamily as Proto;
use podnet_crds::cidr;

use super::nftables;
use crate::host::system::command;
use crate::model::{Problem, Reason, digest};

/// The least time between two looks. kube-proxy can have a hundred thousand chains.
const INTERVAL: Duration = Duration::from_secs(4);

/// Keeps the rules in place.
#[derive(Default)]
pub struct Forwarding {
    /// When the chains were last looked at, and for which ranges.
    looked: Option<(Instant, Vec<IpNet>)>,
    /// The generation of nftables at which they were last found in order.
    generation: Option<u32>,
    closed: Vec<String>,
}

impl Forwarding {
    /// Has every such chain accept exactly these ranges. Returns the chains that it had to mend.
    pub async fn ensure(&mut self, ranges: &[IpNet]) -> anyhow::Result<Vec<String>> {
        let last = self.looked.as_ref().filter(|(_, last)| last == ranges).map(|(at, _)| at.elapsed());
        if last.is_some_and(|since| since < INTERVAL || ranges.is_empty()) {
            return Ok(Vec::new());
        }
        let (mut outcome, generation) = (ChainReport::default(), nftables::generation().await?);
        if last.is_none() || generation != self.generation || !self.closed.is_empty() {
            nft::mend(ranges, &mut outcome).await?;
        }
        legacy::mend(ranges, &mut outcome).await;
        (self.looked, self.generation, self.closed) =
            (Some((Instant::now(), ranges.to_vec())), generation, outcome.closed);
        Ok(outcome.mended)
    }

    /// The fault of a host with a chain that would not take the rules.
    pub fn problem(&self) -> Option<Problem> {
        let (chain, (_, ranges)) = (self.closed.first()?, self.looked.as_ref()?);
        let fix = format!("have the host's firewall forward traffic from and to {}", cidr::join(ranges));
        Some(Reason::ForwardingBlocked.problem(format!("podnet cannot add its rules to {chain}: {fix}")))
    }
}

/// The single addresses that a chain of iptables' filter table names, with either backend, and a digest of its rules.
/// `None` if it has no rule.
pub async fn addresses_in(chain: &str) -> anyhow::Result<Option<(BTreeSet<IpAddr>, String)>> {
    let (mut found, mut all) = (BTreeSet::new(), String::new());
    for (family, name) in [(Proto::IPv4, "ip"), (Proto::IPv6, "ip6")] {
        let rules = nftables::rules(family, "filter", Some(chain)).await?;
        for bytes in nft::compared_addresses(&rules) {
            if family == Proto::IPv4
                && let Ok(octets) = <[u8; 4]>::try_from(bytes.as_slice())
            {
                found.insert(IpAddr::from(octets));
            } else if let Ok(octets) = <[u8; 16]>::try_from(bytes) {
                found.insert(IpAddr::from(octets));
            }
        }
        // Each rule that is written gets a new handle.
        all.extend(rules.iter().filter_map(nftables::handle).map(|handle| format!("{handle} ")));
        if rules.is_empty() && legacy::is_used(name) {
            let args = ["--wait", "1", "--list-rules", chain];
            let listing = command::run(&format!("{name}tables-legacy"), &args, "").await.unwrap_or_default();
            found.extend(listing.split_whitespace().filter_map(|word| Some(word.parse::<IpNet>().ok()?.addr())));
            all.extend(listing.lines().filter(|line| line.starts_with("-A ")));
        }
    }
    Ok((!all.is_empty()).then(|| (found, digest(all, 16))))
}
