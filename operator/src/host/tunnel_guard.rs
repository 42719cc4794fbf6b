//! Keeps the host's tunnels closed to all but nodes.

use std::net::IpAddr;
use std::time::Instant;

use podnet_crds::{Addressing, cidr};

use super::firewall::guard::{self, GuardRules, Tunnel};
use super::system::command;
use super::{Host, HostReconciler, LinkKind, Orders, PRIMARY, Profile, TRANSIT, VXLAN_PORT, transit};
use crate::model::{Problem, Reason, some_of};

/// The file that says that the tunnels of this host have been closed before.
const CLOSED: &str = "tunnels-closed";

impl HostReconciler {
    /// Keeps the rules for the tunnels that the orders ask for. Returns why they are open, if they are.
    pub async fn keep_guard(
        &mut self,
        orders: &Orders<'_>,
        profile: &Profile,
        host: &Host,
    ) -> anyhow::Result<Option<Problem>> {
        let (header, is_own_network) = (orders.header, orders.role.addon.addressing() == Addressing::Agent);
        let mut tunnels = Vec::new();
        if is_own_network {
            tunnels.push(Tunnel { port: VXLAN_PORT, vni: PRIMARY.vni });
        }
        if header.transit {
            tunnels.push(Tunnel { port: transit::port(header), vni: TRANSIT.vni });
        }
        if tunnels.is_empty() {
            self.keep_table(guard::TABLE, Vec::new()).await?;
            return Ok(None);
        }
        // Only a whole table shows who is no node.
        if !orders.whole {
            return Ok(None);
        }

        let listed = orders.table.peers.values().flat_map(|peer| &peer.addresses).copied().collect();
        let nodes = self.senders.follow(listed, &orders.own.addresses, Instant::now());
        let problem = self.would_cut_off(orders, &tunnels, &nodes, host).await?;
        let rules = GuardRules {
            tunnels: if problem.is_some() { &[] } else { &tunnels },
            nodes: &nodes,
            other_sources: &header.tunnel_sources,
            pod_ranges: &header.pod_ranges,
            pod_links: profile.pod_links,
            has_routed_pods: is_own_network,
        };
        self.keep_table(guard::TABLE, rules.chains()).await?;
        Ok(problem)
    }

    /// Whether a tunnel that has run open has other senders than the nodes' addresses. They may be nodes behind a NAT.
    async fn would_cut_off(
        &mut self,
        orders: &Orders<'_>,
        tunnels: &[Tunnel],
        nodes: &[IpAddr],
        host: &Host,
    ) -> anyhow::Result<Option<Problem>> {
        if self.disk.read_state(CLOSED).is_some() {
            return Ok(None);
        }
        for link in &host.links {
            if let LinkKind::Vxlan { vni, port, local: Some(local) } = link.kind
                && tunnels.iter().any(|tunnel| tunnel.vni == vni)
            {
                self.senders.seen.extend(command::udp_senders(local, port).await?);
            }
        }
        let header = orders.header;
        self.senders.seen.retain(|source| {
            !nodes.contains(source)
                && !cidr::covers(&header.tunnel_sources, *source)
                && !cidr::covers(&header.pod_ranges, *source)
        });
        if self.senders.seen.is_empty() {
            self.disk.write_state(CLOSED, "")?;
            return Ok(None);
        }
        Ok(Some(Reason::TunnelOpen.problem(format!(
            "the tunnel takes packets from {}, which no Node has as its address. If nodes arrive from there, as behind a \
             NAT, add that to spec.tunnelSourceCIDRs. If not, block it, and restart this node's agent a minute later",
            some_of(self.senders.seen.iter().map(IpAddr::to_string))
        ))))
    }
}
