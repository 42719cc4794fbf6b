//! Chooses the connectivity checks, and has them run.

use std::collections::{BTreeSet, HashSet};
use std::net::IpAddr;

use ipnet::IpNet;
use podnet_crds::Addressing;
use podnet_crds::cidr::Family;

use super::machine::{self, CheckKind};
use super::verdict::{answers_pings, judge};
use super::{MigrationContext, PhaseOutcome};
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
pub fn pass(context: &MigrationContext, outcome: &mut PhaseOutcome) -> bool {
    let probers = match &context.probes().ready {
        None => return true,
        Some(Err(pending)) => return outcome.require(pending.clone()),
        Some(Ok(probers)) => probers,
    };
    let lost = losing(context);
    let (now, step) = (context.cluster.now, context.migration.barrier());
    let report = context.cluster.snapshot.memory.checks.as_ref();
    let report = report.filter(|Report { round, .. }| {
        let called = round.checks.iter().filter(|check| matches!(check.subject, Subject::Target(_)));
        round.step == step && round.probers == *probers && called.cloned().eq(calls(context))
    });
    let running = || vec![Reason::Checking.at(CONFIG, "the probe pods are checking the network")];
    let mut obstacles = report.map_or_else(running, |report| judge(context, report, outcome));
    if let Some(Report { round, .. }) = report
        && (outcome.failed || obstacles.is_empty())
    {
        outcome.checked = Some((round.checks.len() as u32, obstacles.first().map(Obstacle::to_string)));
    }
    outcome.failed |= !lost.is_empty();
    obstacles.extend(lost);
    let aged = |seconds| report.is_none_or(|report| elapsed(report.at, now, seconds));
    if obstacles.is_empty() && (!aged(FRESH_SECONDS) || context.probes().is_held) {
        return true;
    }
    if aged(RETRY_SECONDS) {
        let round = Round { step, probers: probers.clone(), checks: choose(context, probers) };
        outcome.actions.push(Action::RunChecks(Box::new(round)));
    }
    outcome.require(if obstacles.is_empty() { running() } else { obstacles })
}

/// The nodes that the standing checks blame.
pub fn losing(context: &MigrationContext) -> Vec<Obstacle> {
    let lost = context.fleet.members.iter().filter(|member| matches!(member.packets, Packets::Lost(_)));
    lost.filter_map(Member::not_ready).collect()
}

fn calls(context: &MigrationContext) -> impl Iterator<Item = Check> {
    context.targets().iter().filter_map(|target| {
        Some(Check {
            attempt: Attempt::of(target)?,
            subject: Subject::Target(target.name.clone()),
            node: String::new(),
        })
    })
}

fn choose(context: &MigrationContext, probers: &[Prober; 2]) -> Vec<Check> {
    let snapshot = context.cluster.snapshot;
    let mut checks = Vec::from_iter(calls(context));
    for prober in probers {
        let (subject, node) = (Subject::Pod(names::key(prober.name)), &prober.node);
        let attempts = prober.addresses.iter().flat_map(|address| [Attempt::Echo(*address), Attempt::Ping(*address)]);
        checks.extend(attempts.map(|attempt| Check { attempt, subject: subject.clone(), node: node.clone() }));
    }
    let dns: BTreeSet<&str> =
        dns_endpoints(context).filter(|slice| slice.any_ready).map(|slice| &*slice.service).collect();
    // A Service has no endpoint in a new family until its pods have restarted.
    let is_served = |family| {
        context.migration.to.range(family).is_some() && (context.gained() != Some(family) || context.movers.is_empty())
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
        context.fleet.members.iter().filter(|m| m.is_reachable() && (m.is_serving() || m.is_full())).collect();
    if machine::checks(context.migration) == Some(CheckKind::BetweenBatches) {
        let turn = (context.migration.batches as usize * NODES_BETWEEN_BATCHES) % members.len().max(1);
        members.rotate_left(turn);
        let batch: HashSet<&str> = context.migration.batch.iter().map(String::as_str).collect();
        members.sort_by_cached_key(|member| !batch.contains(member.name));
        members.truncate(NODES_BETWEEN_BATCHES);
    }
    // A probe pod outlives an upgrade, to keep its old address, and then may not know how to ask an agent.
    let may_reach = probers.iter().all(|prober| prober.is_current);
    checks.extend(members.into_iter().flat_map(|member| of_node(context, member, may_reach)));
    checks
}

/// How to check one of a node's subnets, if there is a way.
fn attempt_on(context: &MigrationContext, member: &Member, subnet: IpNet, may_reach: bool) -> Option<Attempt> {
    // An agent's answer takes a pod's path, and needs no ICMP.
    if may_reach && paths::probing(member).is_some() {
        let is_taken =
            |address: &IpAddr| context.cluster.pods_on(member.name).any(|(_, pod)| pod.addresses.contains(address));
        let address = spare_address(subnet, is_taken);
        // In a full subnet, a policy may guard every address.
        if !context.conditions.enforcing.is_empty() && is_taken(&address) {
            return None;
        }
        return Some(Attempt::Reach(address));
    }
    if member.addressing() == Addressing::Agent { Some(Attempt::Ping(subnet.network())) } else { None }
}

/// Each of the node's subnets, and an old and a new pod on it that no policy could be guarding.
fn of_node(context: &MigrationContext, member: &Member, may_reach: bool) -> Vec<Check> {
    let (cluster, check) = (context.cluster, |attempt, subject| Check { attempt, subject, node: member.name.into() });
    let own = member.subnets.iter().map(|subnet| subnet.cidr).filter(|subnet| {
        member.synced
            && cluster.table.lists(member.name, *subnet)
            // A node that has changed sides keeps its old subnet only for a rollback, and nothing is routed from it.
            && (context.desired.sides.is_none() || member.network.fits(*subnet))
    });
    let mut checks = Vec::new();
    for subnet in own {
        if let Some(attempt) = attempt_on(context, member, subnet, may_reach) {
            checks.push(check(attempt, Subject::Node));
        }
    }
    for old in [true, false] {
        let suits = |pod: &KeyedPod| answers_pings(context, *pod) && context.any_old(&pod.1.addresses) == old;
        if let Some((key, pod)) = context.cluster.pods_on(member.name).find(suits) {
            checks.extend(pod.addresses.iter().map(|address| check(Attempt::Ping(*address), Subject::Pod(key.into()))));
        }
    }
    checks
}

fn dns_endpoints<'a>(context: &MigrationContext<'a>) -> impl Iterator<Item = &'a Endpoints> {
    let services = context.cluster.snapshot.dns_services();
    context.cluster.snapshot.endpoints.values().filter(move |slice| services.contains(slice.service.as_str()))
}
