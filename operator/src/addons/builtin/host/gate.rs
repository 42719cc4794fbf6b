//! Holds back the connections of a pod that the policy engine has no rules for yet. No I/O.
//!
//! The engine learns a pod's address from the API server, a second or two after the pod has started. Until then it would let
//! everything through. What is held back is dropped in silence, so that TCP tries again.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use netlink_packet_netfilter::nftables::InetHookNumber;
use podnet_crds::cidr::Family;

use crate::host::{Chain, Effect, Rule, TAP, Test, not};

pub const TABLE: &str = "podnet-policy";
/// The mark that the engine puts on a packet once the rules of a pod at either end have allowed it.
const JUDGED: u32 = 0x20000;

/// What the gate goes by.
pub struct Gate<'a> {
    pub subnets: &'a [IpNet],
    /// The addresses in them that the engine has rules for.
    pub covered: &'a BTreeSet<IpAddr>,
    pub pod_ranges: &'a [IpNet],
    /// Set if a pod's own calls are held back too: the addresses whose calls are not.
    pub callers: Option<BTreeSet<IpAddr>>,
}

type End = fn(IpNet) -> Test;

impl Gate<'_> {
    /// The rules for the packets whose `own` end is on this node. Those of the addresses in `open` pass.
    fn rules(&self, own: End, other: End, open: &BTreeSet<IpAddr>) -> Vec<Rule> {
        let mut rules = Vec::new();
        for family in BTreeSet::from_iter(self.subnets.iter().copied().map(Family::of_range)) {
            let subnets = || self.subnets.iter().copied().filter(|subnet| Family::of_range(*subnet) == family);
            // With the other end elsewhere, the mark can only be this end's. So that traffic does not wait for the agent.
            let judged = subnets().map(|subnet| not(other(subnet))).chain([Test::Mark(JUDGED, JUDGED)]).collect();
            let spared = [not(Test::IsNew), Test::FromHost, Test::ArrivesBy(TAP.device), Test::LeavesBy(TAP.device)];
            let covered = open.iter().filter(|address| Family::of(**address) == family);
            let passes = spared.map(|test| vec![test]).into_iter().chain([judged]);
            let passes = passes.chain(covered.map(|address| vec![own(IpNet::from(*address))]));
            rules.extend(passes.map(|tests| Rule::new(family, tests, [Effect::Accept])));
            rules.extend(subnets().map(|subnet| Rule::new(family, [own(subnet)], [Effect::Drop])));
        }
        rules
    }

    /// The chains of [`TABLE`].
    ///
    /// The engine refuses what it denies, and so also an allowed caller that it has not heard of yet. Without that answer,
    /// such a call is only late.
    pub fn chains(&self) -> Vec<Chain> {
        let chain = |name, hook, priority, rules| Chain { name, kind: "filter", hook, priority, rules };
        let quiet = |range: &IpNet| Rule::new(Family::of_range(*range), Test::refusal_of(*range), [Effect::Drop]);
        // The engine's own chains have priority 0.
        let mut chains = vec![
            chain("to", InetHookNumber::Forward, 10, self.rules(Test::To, Test::From, self.covered)),
            chain("quiet", InetHookNumber::LocalOut, -300, self.pod_ranges.iter().map(quiet).collect()),
        ];
        for (name, hook) in [("from", InetHookNumber::Forward), ("host", InetHookNumber::LocalIn)] {
            chains
                .extend(self.callers.iter().map(|open| chain(name, hook, 10, self.rules(Test::From, Test::To, open))));
        }
        chains
    }
}
