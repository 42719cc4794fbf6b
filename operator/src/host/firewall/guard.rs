//! The rules that keep strangers and pods out of podnet's tunnels, and a pod to its own source address. No I/O.
//!
//! Each rule names a tunnel by its port and its identifier, so someone else's VXLAN on that port is left alone.

use std::net::IpAddr;

use ipnet::IpNet;
use netlink_packet_netfilter::nftables::InetHookNumber;
use podnet_crds::cidr::Family;

use super::{AddressSet, Chain, Effect, Rule, Test, UDP, not, of_family};

pub const TABLE: &str = "podnet-guard";

/// One tunnel that ends on the host.
#[derive(Clone, Copy)]
pub struct Tunnel {
    pub port: u16,
    pub vni: u32,
}

/// What the rules go by.
pub struct GuardRules<'a> {
    pub tunnels: &'a [Tunnel],
    /// The addresses that nodes send from, in order.
    pub nodes: &'a [IpAddr],
    /// The other sources that the user allows.
    pub other_sources: &'a [IpNet],
    pub pod_ranges: &'a [IpNet],
    /// How the names begin of the links that pods' packets arrive by.
    pub pod_links: Option<&'static str>,
    /// Each pod has a link and a route of its own, so that the route vouches for its source address.
    pub has_routed_pods: bool,
}

impl GuardRules<'_> {
    /// The chains of [`TABLE`].
    pub fn chains(&self) -> Vec<Chain> {
        let (mut sources, mut input, mut forward) = (Vec::new(), Vec::new(), Vec::new());
        for family in [Family::V4, Family::V6] {
            for tunnel in self.tunnels {
                input.extend(self.input(family, tunnel));
                forward.extend(self.forward(family, tunnel));
            }
            sources.extend(self.forged_pod_sources(family));
        }
        let chain = |name, hook, priority, rules| Chain { name, kind: "filter", hook, priority, rules };
        let mut chains = vec![
            // Ahead of connection tracking, whose entries a forged packet could end.
            chain("sources", InetHookNumber::PreRouting, -300, sources),
            chain("input", InetHookNumber::LocalIn, -10, input),
            chain("forward", InetHookNumber::Forward, -10, forward),
        ];
        chains.retain(|chain| !chain.rules.is_empty());
        chains
    }

    /// Takes the tunnel's packets only from nodes.
    fn input(&self, family: Family, tunnel: &Tunnel) -> Vec<Rule> {
        let nodes = self.nodes.iter().copied().filter(|address| Family::of(*address) == family).collect();
        let name = if family == Family::V4 { "nodes-ipv4" } else { "nodes-ipv6" };
        let mut stranger = vec![not(Test::FromOneOf(AddressSet { name, addresses: nodes }))];
        stranger.extend(of_family(self.other_sources, family).into_iter().map(|range| not(Test::From(range))));

        let mut rules = vec![on_tunnel(family, tunnel, &stranger, Effect::Drop)];
        if let Some(links) = self.pod_links {
            rules.push(on_tunnel(family, tunnel, &forged_on(links), Effect::Drop));
        }
        for pods in of_family(self.pod_ranges, family) {
            rules.push(on_tunnel(family, tunnel, &[Test::From(pods)], Effect::Drop));
        }
        rules
    }

    /// Passes on none that would leave with a node's address: by the pods' masquerade, by a Service's, or by forgery.
    fn forward(&self, family: Family, tunnel: &Tunnel) -> Vec<Rule> {
        let (mut rules, pod_ranges) = (Vec::new(), of_family(self.pod_ranges, family));
        if let Some(links) = self.pod_links {
            rules.push(on_tunnel(family, tunnel, &forged_on(links), Effect::Drop));
        }
        // The nodes of another cluster may be pods of this one.
        for &pods in &pod_ranges {
            rules.push(on_tunnel(family, tunnel, &[Test::To(pods)], Effect::Accept));
        }
        for &pods in &pod_ranges {
            rules.push(on_tunnel(family, tunnel, &[Test::From(pods)], Effect::Drop));
        }
        rules.push(on_tunnel(family, tunnel, &[Test::IsRedirected], Effect::Drop));
        rules
    }

    /// Only sources in the pod ranges are judged: a pod may route for another network, and others may have such links.
    fn forged_pod_sources(&self, family: Family) -> Vec<Rule> {
        let mut rules = Vec::new();
        if let Some(links) = self.pod_links
            && self.has_routed_pods
        {
            for pods in of_family(self.pod_ranges, family) {
                let tests = [Test::ArrivesByAny(links), Test::From(pods), Test::HasNoWayBack];
                rules.push(Rule::new(family, tests, [Effect::Drop]));
            }
        }
        rules
    }
}

fn forged_on(links: &'static str) -> [Test; 2] {
    [Test::ArrivesByAny(links), Test::HasNoWayBack]
}

fn on_tunnel(family: Family, tunnel: &Tunnel, tests: &[Test], effect: Effect) -> Rule {
    let of_tunnel = [Test::Protocol(UDP), Test::Port(tunnel.port), Test::Vni(tunnel.vni)];
    Rule::new(family, [&of_tunnel[..], tests].concat(), [effect])
}
