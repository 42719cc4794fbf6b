//! Chooses the connectivity checks, and has them run.

use std::collections::{BTreeSet, HashSet};
use std::net::IpAddr;

use ipnet::IpNet;
use podnet_crds::Addressing;
use podnet_crds::cidr::Family;

use super::machine::{self, Checks};
use super::verdict::{answers_pings, judge};
use super::{Facts, Steps};
use crate::fleet::{Member, Packets, paths};
use crate::model::{
    Action, Attempt, CONFIG, Check, Endpoints, KeyedPod, Obstacle, Prober, Reason, Report, Round, Subject, elapsed,
    spare_address,
};
use crate::names;

const API_SERVICE: &str = "default/kubernetes";
/// How long a pass is good for.
const FRESH_SECONDS: i64 = 15;
/// How long after a failure the checks run again.
const RETRY_SECONDS: i64 = 2;
/// Canary and Verifying check every node. Between batches this many do, those just moved first.
const NODES_BETWEEN_BATCHES: usize = 64;

/// Whether the checks of this step have passed. If not, has them run.
pub fn pass(facts: &Facts, steps: &mut Steps) -> bool {
    let probers = match &facts.probes().ready {
        None => return true,
        Some(Err(pending)) => return steps.require(pending.clone()),
        Some(Ok(probers)) => probers,
    };
    let lost = losing(facts);
    let (now, step) = (facts.cluster.now, facts.migration.barrier());
    let report = facts.cluster.snapshot.memory.checks.as_ref();
    let report = report.filter(|Report { round, .. }| {
        let called = round.checks.iter().filter(|check| matches!(check.subject, Subject::Target(_)));
        round.step == step && round.probers == *probers && called.cloned().eq(calls(facts))
    });
    let running = || vec![Reason::Checking.at(CONFIG, "the probe pods are checking the network")];
    let mut obstacles = report.map_or_else(running, |report| judge(facts, report, steps));
    if let Some(Report { round, .. }) = report
        && (steps.failed || obstacles.is_empty())
    {
        steps.checked = Some((round.checks.len() as u32, obstacles.first().map(Obstacle::to_string)));
    }
    steps.failed |= !lost.is_empty();
    obstacles.extend(lost);
    let aged = |seconds| report.is_none_or(|report| elapsed(report.at, now, seconds));
    if obstacles.is_empty() && (!aged(FRESH_SECONDS) || facts.probes().is_held) {
        return true;
    }
    if aged(RETRY_SECONDS) {
        let round = Round { step, probers: probers.clone(), checks: choose(facts, probers) };
        steps.actions.push(Action::RunChecks(Box::new(round)));
    }
    steps.require(if obstacles.is_empty() { running() } else { obstacles })
}

/// The nodes that the standing checks blame.
pub fn losing(facts: &Facts) -> Vec<Obstacle> {
    let lost = facts.fleet.members.iter().filter(|member| matches!(member.packets, Packets::Lost(_)));
    lost.filter_map(Member::not_ready).collect()
}

fn calls(facts: &Facts) -> impl Iterator<Item = Check> {
    facts.targets().iter().filter_map(|target| {
        Some(Check {
            attempt: Attempt::of(target)?,
            subject: Subject::Target(target.name.clone()),
            node: String::new(),
        })
    })
}

fn choose(facts: &Facts, probers: &[Prober; 2]) -> Vec<Check> {
    let snapshot = facts.cluster.snapshot;
    let mut checks = Vec::from_iter(calls(facts));
    for prober in probers {
        let (subject, node) = (Subject::Pod(names::key(prober.name)), &prober.node);
        let attempts = prober.addresses.iter().flat_map(|address| [Attempt::Echo(*address), Attempt::Ping(*address)]);
        checks.extend(attempts.map(|attempt| Check { attempt, subject: subject.clone(), node: node.clone() }));
    }
    let dns: BTreeSet<&str> =
        dns_endpoints(facts).filter(|slice| slice.any_ready).map(|slice| &*slice.service).collect();
    // A Service has no endpoint in a new family until its pods have restarted.
    let is_served = |family| {
        facts.migration.to.range(family).is_some() && (facts.gained() != Some(family) || facts.movers.is_empty())
    };
    for key in [API_SERVICE].into_iter().chain(dns) {
        let sockets = snapshot.services.get(key).into_iter().flat_map(|service| &service.sockets);
        for socket in sockets.filter(|socket| is_served(Family::of(socket.ip()))) {
            let attempt =
                if key == API_SERVICE { Attempt::Connect(*socket) } else { Attempt::Resolve((socket.ip(), 53).into()) };
            checks.push(Check { attempt, subject: Subject::Service(key.into()), node: String::new() });
        }
    }
    let mut members: Vec<&Member> =
        facts.fleet.members.iter().filter(|m| m.is_reachable() && (m.is_serving() || m.is_full())).collect();
    if machine::checks(facts.migration) == Some(Checks::BetweenBatches) {
        let turn = (facts.migration.batches as usize * NODES_BETWEEN_BATCHES) % members.len().max(1);
        members.rotate_left(turn);
        let batch: HashSet<&str> = facts.migration.batch.iter().map(String::as_str).collect();
        members.sort_by_cached_key(|member| !batch.contains(member.name));
        members.truncate(NODES_BETWEEN_BATCHES);
    }
    // A probe pod outlives an upgrade, to keep its old address, and then may not know how to ask an agent.
    let may_reach = probers.iter().all(|prober| prober.is_current);
    checks.extend(members.into_iter().flat_map(|member| of_node(facts, member, may_reach)));
    checks
}

/// How to check one of a node's subnets, if there is a way.
fn attempt_on(facts: &Facts, member: &Member, subnet: IpNet, may_reach: bool) -> Option<Attempt> {
    // An agent's answer takes a pod's path, and needs no ICMP.
    if may_reach && paths::probing(member).is_some() {
        let is_taken =
            |address: &IpAddr| facts.cluster.pods_on(member.name).any(|(_, pod)| pod.addresses.contains(address));
        let address = spare_address(subnet, is_taken);
        // In a full subnet, a policy may guard every address.
        if !facts.conditions.enforcing.is_empty() && is_taken(&address) {
            return None;
        }
        return Some(Attempt::Reach(address));
    }
    if member.addressing() == Addressing::Agent { Some(Attempt::Ping(subnet.network())) } else { None }
}

/// Each of the node's subnets, and an old and a new pod on it that no policy could be guarding.
fn of_node(facts: &Facts, member: &Member, may_reach: bool) -> Vec<Check> {
    let (cluster, check) = (facts.cluster, |attempt, subject| Check { attempt, subject, node: member.name.into() });
    let own = member.subnets.iter().map(|subnet| subnet.cidr).filter(|subnet| {
        member.synced
            && cluster.table.lists(member.name, *subnet)
            // A node that has changed sides keeps its old subnet only for a rollback, and nothing is routed from it.
            && (facts.aim.sides.is_none() || member.network.fits(*subnet))
    });
    let mut checks = Vec::new();
    for subnet in own {
        if let Some(attempt) = attempt_on(facts, member, subnet, may_reach) {
            checks.push(check(attempt, Subject::Node));
        }
    }
    for old in [true, false] {
        let suits = |pod: &KeyedPod| answers_pings(facts, *pod) && facts.any_old(&pod.1.addresses) == old;
        if let Some((key, pod)) = facts.cluster.pods_on(member.name).find(suits) {
            checks.extend(pod.addresses.iter().map(|address| check(Attempt::Ping(*address), Subject::Pod(key.into()))));
        }
    }
    checks
}

fn dns_endpoints<'a>(facts: &Facts<'a>) -> impl Iterator<Item = &'a Endpoints> {
    let services = facts.cluster.snapshot.dns_services();
    facts.cluster.snapshot.endpoints.values().filter(move |slice| services.contains(slice.service.as_str()))
}
