//! The rules that send an isolated pod's new connections to the policy engine, and drop what it has not allowed. No I/O.
//!
//! The engine labels each connection that it allows. A queue that nobody reads passes the packet on without that label, to
//! the next queue and at last to a rule that drops it. So a standby takes over at once, and no engine means no connection.
//! What is dropped is dropped in silence, so that TCP tries again.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use netlink_packet_netfilter::nftables::InetHookNumber;
use podnet_crds::cidr::Family;

use super::queues::QUEUES;
use crate::host::{AddressSet, Chain, Effect, Rule, TAP, Test, UDP, not, of_family};

pub const TABLE: &str = "podnet-policy";

/// Just after a Service's address has become a pod's.
const AFTER_DNAT: i32 = -95;
/// Ahead of SNAT, and of the engine's own chain, which labels whatever it sees.
const BEFORE_SNAT: i32 = 85;
/// After IPVS has taken what is for a Service.
const AFTER_IPVS: i32 = 101;

/// The addresses of this node's pods, for one direction.
#[derive(Debug, Default, PartialEq)]
pub struct Direction {
    /// Set if some policy restricts this direction. Only then does a pod wait until it is `open`.
    pub holds: bool,
    /// Those whose connections may pass.
    pub open: BTreeSet<IpAddr>,
    /// Those of them whose connections the engine must allow.
    pub judged: BTreeSet<IpAddr>,
}

/// What the gate goes by.
#[derive(Debug, Default, PartialEq)]
pub struct Gate {
    pub subnets: Vec<IpNet>,
    pub ingress: Direction,
    pub egress: Direction,
}

fn set(names: [&'static str; 2], addresses: &BTreeSet<IpAddr>, family: Family) -> AddressSet {
    let addresses = addresses.iter().copied().filter(|address| Family::of(*address) == family).collect();
    AddressSet { name: names[usize::from(family == Family::V6)], addresses }
}

fn filter(name: &'static str, hook: InetHookNumber, priority: i32, rules: Vec<Rule>) -> Chain {
    Chain { name, kind: "filter", hook, priority, rules }
}

impl Gate {
    /// The chains of [`TABLE`]. Only their rules depend on the pods, since a change of chains empties every queue.
    pub fn chains(&self) -> Vec<Chain> {
        let mut chains = Vec::new();
        for (place, queue) in (0..).zip(QUEUES) {
            let [dnat, forward, input] = queue.chains;
            let ask = |tests: &[Test]| self.for_judged(tests, Effect::Queue(queue.number));
            // Before Linux 6.12, two datagrams that wait at once lose their route if they were translated differently.
            let is_dns_race = [Test::Protocol(UDP), Test::IsRedirected];
            chains.push(filter(dnat, InetHookNumber::PreRouting, AFTER_DNAT + 1 + place, ask(&is_dns_race)));
            chains.push(filter(forward, InetHookNumber::PostRouting, BEFORE_SNAT + place, ask(&[])));
            chains.push(filter(input, InetHookNumber::LocalIn, AFTER_IPVS + place, ask(&[])));
        }
        let (last, unanswered) = (QUEUES.len() as i32, self.for_judged(&[], Effect::Drop));
        let leaving = [self.invalid(), self.hold_ingress(), unanswered.clone()].concat();
        chains.push(filter("hold", InetHookNumber::PreRouting, AFTER_DNAT, self.hold_egress()));
        chains.push(filter("postrouting-drop", InetHookNumber::PostRouting, BEFORE_SNAT + last, leaving));
        chains.push(filter("input-drop", InetHookNumber::LocalIn, AFTER_IPVS + last, unanswered));
        chains
    }

    fn families(&self) -> BTreeSet<Family> {
        self.subnets.iter().copied().map(Family::of_range).collect()
    }

    /// Lets pass what is never judged: a connection's later packets, the node's own calls, the agent's questions to
    /// the engine, and the standing checks.
    fn spared(&self) -> Vec<Rule> {
        let mut rules = Vec::new();
        let checks = [Test::ArrivesBy(TAP.device), Test::LeavesBy(TAP.device)];
        for test in [not(Test::IsFirst), Test::FromHost, Test::LeavesBy("lo")].into_iter().chain(checks) {
            rules.extend(self.families().into_iter().map(|family| Rule::new(family, [test.clone()], [Effect::Accept])));
        }
        rules
    }

    /// The tests for a packet to a pod that is judged, and for one from such a pod.
    fn judged_ends(&self, family: Family) -> [Test; 2] {
        [
            Test::ToOneOf(set(["judged-ingress-ipv4", "judged-ingress-ipv6"], &self.ingress.judged, family)),
            Test::FromOneOf(set(["judged-egress-ipv4", "judged-egress-ipv6"], &self.egress.judged, family)),
        ]
    }

    /// Applies `effect` to a new connection that passes `tests`, needs the engine's consent, and lacks it.
    fn for_judged(&self, tests: &[Test], effect: Effect) -> Vec<Rule> {
        let mut rules = self.spared();
        for family in self.families() {
            for end in self.judged_ends(family) {
                let tests = [tests, &[Test::IsFirst, not(Test::IsAllowed), end]].concat();
                rules.push(Rule::new(family, tests, [effect]));
            }
        }
        rules
    }

    /// A packet of no connection would otherwise pass unjudged.
    fn invalid(&self) -> Vec<Rule> {
        let mut rules = Vec::new();
        for family in self.families() {
            rules.extend(self.judged_ends(family).map(|end| Rule::new(family, [Test::IsInvalid, end], [Effect::Drop])));
        }
        rules
    }

    fn hold_ingress(&self) -> Vec<Rule> {
        if !self.ingress.holds {
            return Vec::new();
        }
        self.hold(Test::To, |family| {
            Test::ToOneOf(set(["open-ingress-ipv4", "open-ingress-ipv6"], &self.ingress.open, family))
        })
    }

    fn hold_egress(&self) -> Vec<Rule> {
        if !self.egress.holds {
            return Vec::new();
        }
        self.hold(Test::From, |family| {
            Test::FromOneOf(set(["open-egress-ipv4", "open-egress-ipv6"], &self.egress.open, family))
        })
    }

    /// Drops a new connection whose `own` end is in this node's subnets, unless that `is_open`.
    fn hold(&self, own: fn(IpNet) -> Test, is_open: impl Fn(Family) -> Test) -> Vec<Rule> {
        let mut rules = self.spared();
        for family in self.families() {
            for subnet in of_family(&self.subnets, family) {
                rules.push(Rule::new(family, [Test::IsFirst, own(subnet), not(is_open(family))], [Effect::Drop]));
            }
        }
        rules
    }
}
