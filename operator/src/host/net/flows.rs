//! Ends the tracked UDP flows to pods whose source address no longer works.
//!
//! The kernel chooses a flow's source address once, and a sender with a fixed port keeps its entry alive for ever. Without
//! the entry, its next datagram begins a new flow.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use podnet_crds::cidr;

use super::{Hop, Host, LinkKind};
use crate::host::system::command::{self, Failed};

/// What flows were last checked against: the addresses on the host's virtual links, and whether it routes by a tunnel.
#[derive(Default)]
pub struct Flows(Option<(BTreeSet<IpAddr>, bool)>);

/// One entry, by the addresses at its two ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Flow {
    /// Where the sender sent from.
    sender: IpAddr,
    /// What it reached, after any Service's translation.
    server: IpAddr,
    /// Where that answers to.
    answered: IpAddr,
}

impl Flow {
    /// Reads a line of `conntrack -L`, which has the addresses of one direction and then those of the other.
    fn parse(line: &str) -> Option<Self> {
        let mut addresses = line.split(' ').filter_map(|word| word.strip_prefix("src=").or(word.strip_prefix("dst=")));
        let (sender, server, answered) = (addresses.next()?, addresses.nth(1)?, addresses.next()?);
        Some(Self { sender: sender.parse().ok()?, server: server.parse().ok()?, answered: answered.parse().ok()? })
    }

    fn is_stale(&self, host: &Host, pod_ranges: &[IpNet]) -> bool {
        if !cidr::covers(pod_ranges, self.server) {
            return false;
        }
        if !host.addresses.iter().any(|(_, address)| *address == self.answered) {
            return self.sender != self.answered;
        }
        // From the address of the node's link, it would go by the tunnel and be answered by the link.
        let is_tunnelled =
            |(subnet, hop): (&IpNet, &Hop)| matches!(hop, Hop::Tunnel { .. }) && subnet.contains(&self.server);
        !cidr::covers(pod_ranges, self.answered) && host.routes.iter().any(is_tunnelled)
    }
}

impl Flows {
    /// Ends the stale flows, if the host has changed in a way that can make some.
    pub async fn sweep(&mut self, host: &Host, pod_ranges: &[IpNet]) -> anyhow::Result<()> {
        let is_lasting = |(link, address): &&(u32, IpAddr)| {
            host.link(*link).is_some_and(|link| link.kind != LinkKind::Other)
                && !matches!(address, IpAddr::V6(address) if address.is_unicast_link_local())
        };
        let addresses = host.addresses.iter().filter(is_lasting).map(|(_, address)| *address).collect();
        let now = Some((addresses, host.routes.values().any(|hop| matches!(hop, Hop::Tunnel { .. }))));
        if self.0 == now {
            return Ok(());
        }
        for family in BTreeSet::from_iter(pod_ranges.iter().map(|range| command::family_of(range.addr()))) {
            let listing = command::run("conntrack", &["-L", "-f", family, "-p", "udp", "--any-nat"], "").await?;
            let stale = listing.lines().filter_map(Flow::parse).filter(|flow| flow.is_stale(host, pod_ranges));
            for (server, answered) in BTreeSet::from_iter(stale.map(|flow| (flow.server, flow.answered))) {
                let (server, answered) = (server.to_string(), answered.to_string());
                let args = ["-D", "-f", family, "-p", "udp", "--reply-src", &server, "--reply-dst", &answered];
                match command::run("conntrack", &args, "").await {
                    // That is its answer for a flow that has ended meanwhile.
                    Err(error) if error.downcast_ref::<Failed>().is_none_or(|it| it.code != Some(1)) => {
                        return Err(error);
                    }
                    _ => tracing::info!("ended the UDP flows from {answered} to {server}, which could no longer work"),
                }
            }
        }
        self.0 = now;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_stale(sender: &str, server: &str, answered: &str, hop: Hop) -> bool {
        let addresses = ["172.30.0.11", "100.96.1.0"].map(|address| (1, address.parse().unwrap())).into();
        let host = Host { addresses, routes: [("100.96.2.0/24".parse().unwrap(), hop)].into(), ..Host::default() };
        let line = format!(
            "udp      17 29 src={sender} dst=10.96.0.10 sport=5353 dport=53 [UNREPLIED] src={server} dst={answered} \
             sport=53 dport=5353 mark=0 use=1"
        );
        Flow::parse(&line).unwrap().is_stale(&host, &cidr::split("100.96.0.0/11"))
    }

    #[test]
    fn only_a_flow_that_cannot_be_answered_is_stale() {
        let (node, pod) = ("172.30.0.11", "100.96.2.7");
        let (direct, tunnel) =
            (Hop::Direct("172.30.0.12".parse().unwrap()), Hop::Tunnel { via: [100, 96, 2, 0].into(), source: None });
        for hop in [direct, tunnel] {
            assert!(is_stale(node, pod, "10.244.1.0", hop), "the host has lost that address");
            assert!(is_stale("192.0.2.9", pod, "10.244.1.0", hop), "the same, for a node port");
            assert!(!is_stale(node, pod, "100.96.1.0", hop));
            assert!(!is_stale("100.96.1.5", pod, "100.96.1.5", hop), "a pod's own call");
            assert!(!is_stale(node, "100.96.1.5", node, hop), "a pod on this node");
            assert!(!is_stale("100.96.1.5", "192.0.2.9", "198.51.100.1", hop), "someone else's translation");
        }
        assert!(is_stale(node, pod, node, tunnel) && !is_stale(node, pod, node, direct));
    }
}
