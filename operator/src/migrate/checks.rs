//! Chooses the connectivity checks, and judges their results.

use super::machine::{self, Checks};
use super::{Facts, Steps};
use crate::fleet::Member;
use crate::prelude::*;

const API_SERVICE: &str = "default/kubernetes";
/// How long a pass is good for.
const FRESH_SECONDS: i64 = 15;
/// How long after a failure the checks run again.
const RETRY_SECONDS: i64 = 2;
/// Canary and Verifying check every node. Between batches this many do, those just moved first.
const NODES_BETWEEN_BATCHES: usize = 64;

/// Whether the checks of this step have passed. If not, has them run.
pub fn pass(facts: &Facts, steps: &mut Steps) -> bool {
    let probers = match &facts.probes.ready {
        None => return true,
        Some(Err(pending)) => return steps.require(pending.clone()),
        Some(Ok(probers)) => probers,
    };
    let (now, step) = (facts.cluster.now, facts.migration.barrier());
    let report = facts.cluster.snapshot.memory.checks.as_ref();
    let report = report.filter(|report| report.round.step == step && report.round.probers == *probers);
    let running = || vec![Reason::Checking.at(CONFIG, "the probe pods are checking the network")];
    let obstacles = report.map_or_else(running, |report| judge(facts, report, steps));
    let aged = |seconds| report.is_none_or(|report| elapsed(report.at, now, seconds));
    if obstacles.is_empty() && (!aged(FRESH_SECONDS) || facts.probes.is_held) {
        return true;
    }
    if aged(RETRY_SECONDS) {
        let round = Round { step, probers: probers.clone(), checks: choose(facts, probers) };
        steps.actions.push(Action::RunChecks(Box::new(round)));
    }
    steps.require(if obstacles.is_empty() { running() } else { obstacles })
}

fn choose(facts: &Facts, probers: &[Prober; 2]) -> Vec<Check> {
    let snapshot = facts.cluster.snapshot;
    let mut checks = Vec::new();
    for prober in probers {
        let (subject, node) = (Subject::Pod(names::key(prober.name)), &prober.node);
        let attempts = prober.addresses.iter().flat_map(|address| [Attempt::Echo(*address), Attempt::Ping(*address)]);
        checks.extend(attempts.map(|attempt| Check { attempt, subject: subject.clone(), node: node.clone() }));
    }
    let dns: BTreeSet<&str> =
        dns_endpoints(facts).filter(|slice| slice.any_ready).map(|slice| &*slice.service).collect();
    for key in [API_SERVICE].into_iter().chain(dns) {
        let sockets = snapshot.services.get(key).into_iter().flat_map(|service| &service.sockets);
        for socket in sockets.filter(|socket| facts.migration.to.range(Family::of(socket.ip())).is_some()) {
            let attempt =
                if key == API_SERVICE { Attempt::Connect(*socket) } else { Attempt::Resolve((socket.ip(), 53).into()) };
            checks.push(Check { attempt, subject: Subject::Service(key.into()), node: String::new() });
        }
    }
    let mut members: Vec<&Member> = facts.fleet.members.iter().filter(|m| m.is_reachable() && m.is_serving()).collect();
    if machine::checks(facts.migration) == Some(Checks::BetweenBatches) {
        let turn = (facts.migration.batches as usize * NODES_BETWEEN_BATCHES) % members.len().max(1);
        members.rotate_left(turn);
        let batch: HashSet<&str> = facts.migration.batch.iter().map(String::as_str).collect();
        members.sort_by_cached_key(|member| !batch.contains(member.name));
        members.truncate(NODES_BETWEEN_BATCHES);
    }
    checks.extend(members.into_iter().flat_map(|member| pings(facts, member)));
    checks
}

/// The node's own addresses, and an old and a new pod on it that no policy could be guarding.
fn pings(facts: &Facts, member: &Member) -> Vec<Check> {
    let ping = |address, subject| Check { attempt: Attempt::Ping(address), subject, node: member.name.into() };
    let own = member.subnets.iter().filter(|subnet| {
        member.synced
            && member.addressing == Addressing::Agent
            && facts.cluster.table.lists(member.name, subnet.cidr)
            // A node that has changed sides keeps its old subnet only for a rollback, and nothing is routed from it.
            && (facts.aim.sides.is_none() || member.network.fits(subnet.cidr))
    });
    let mut checks: Vec<Check> = own.map(|subnet| ping(subnet.cidr.network(), Subject::Node)).collect();
    for old in [true, false] {
        let suits =
            |pod: &&KeyedPod| is_target(facts, pod) && !pod.1.is_probe() && facts.any_old(&pod.1.addresses) == old;
        if let Some((key, pod)) = facts.cluster.pods_on(member.name).iter().find(suits) {
            checks.extend(pod.addresses.iter().map(|address| ping(*address, Subject::Pod((*key).into()))));
        }
    }
    checks
}

fn is_target(facts: &Facts, (key, pod): &KeyedPod) -> bool {
    let snapshot = facts.cluster.snapshot;
    let mut policies = snapshot.policies_for(&pod.shape.namespace);
    pod.is_addressed()
        && snapshot.memory.is_dependable(key, pod)
        && !policies.any(|policy| policy.selector.matches(&pod.shape.labels))
}

fn dns_endpoints<'a>(facts: &Facts<'a>) -> impl Iterator<Item = &'a Endpoints> {
    let services = facts.cluster.snapshot.dns_services();
    facts.cluster.snapshot.endpoints.values().filter(move |slice| services.contains(slice.service.as_str()))
}

/// The policies that select one of these pods of a namespace.
fn policies_over<'a>(facts: &Facts<'a>, namespace: &str, selected: impl Fn(&Pod) -> bool) -> Vec<&'a Policy> {
    let snapshot = facts.cluster.snapshot;
    let pods: Vec<KeyedPod> = snapshot.pods.in_namespace(namespace).filter(|(_, pod)| selected(pod)).collect();
    let selects = |policy: &Policy| pods.iter().any(|(_, pod)| policy.selector.matches(&pod.shape.labels));
    snapshot.policies_for(namespace).filter(|policy| policy.restricts && selects(policy)).collect()
}

/// The failures that count. Silence that a policy or a filter on ICMP explains is reported as unknown instead.
fn judge(facts: &Facts, report: &Report, steps: &mut Steps) -> Vec<Obstacle> {
    let answers = match &report.answers {
        Ok(answers) => answers,
        Err(why) => {
            return vec![Reason::ProbeUnreachable.at(CONFIG, format!("the checks could not be run: {why}"))];
        }
    };
    let rows =
        || report.round.checks.iter().zip(answers[0].iter().zip(&answers[1])).map(|(check, (a, b))| (check, [a, b]));
    let passed = || rows().filter(|(_, results)| results.iter().any(|result| result.is_none())).map(|(check, _)| check);
    let nodes_that_answer: HashSet<&str> =
        passed().filter(|c| c.subject == Subject::Node).map(|c| c.node.as_str()).collect();
    let is_pod_ping = |check: &Check| matches!((&check.attempt, &check.subject), (Attempt::Ping(_), Subject::Pod(_)));
    let pods_answer = rows().any(|(check, results)| is_pod_ping(check) && results == [&None, &None]);
    let over_probes = policies_over(facts, names::NAMESPACE, Pod::is_probe);
    let over_slice = |slice: &Endpoints| {
        let namespace = slice.service.split('/').next().unwrap_or_default();
        policies_over(facts, namespace, |pod| pod.addresses.iter().any(|address| slice.addresses.contains(address)))
    };
    let over_dns: Vec<&Policy> = dns_endpoints(facts).flat_map(over_slice).collect();

    let (mut failures, mut unknown) = (Vec::new(), Vec::new());
    for (check, results) in rows() {
        let Some((prober, why)) =
            report.round.probers.iter().zip(results).rev().find_map(|(p, r)| Some((p, r.as_ref()?)))
        else {
            continue;
        };
        let both = results.iter().all(|result| result.is_some());
        let is_dns = matches!(check.attempt, Attempt::Resolve(_));
        let mut policies = over_probes.iter().chain(over_dns.iter().filter(|_| is_dns));
        // A policy treats both probes alike, unless it goes by address. It never sees traffic to a pod's own node.
        let between_probes = report.round.probers.iter().any(|it| check.subject == Subject::Pod(names::key(it.name)));
        let passed_at_home = check.subject == Subject::Node
            && report.round.probers.iter().zip(results).any(|(p, r)| r.is_none() && p.node == check.node);
        let excused = policies.any(|policy| both || between_probes || passed_at_home || !policy.rules.is_empty());
        let (what, reason, counts) = match &check.subject {
            Subject::Service(key) => (format!("Service {key}"), Reason::CheckFailed, true),
            Subject::Node => {
                (format!("node {}", check.node), Reason::CheckFailed, nodes_that_answer.contains(check.node.as_str()))
            }
            Subject::Pod(key) => {
                let stays = between_probes
                    || facts.cluster.snapshot.pods.get(key).is_some_and(|pod| is_target(facts, &(key, pod)));
                if !stays {
                    continue;
                }
                let what = format!("pod {key} on {}", check.node);
                match is_pod_ping(check) {
                    true if between_probes => (what, Reason::CheckFailed, false),
                    true if both => (what, Reason::SilentPod, pods_answer && !facts.accepts(&Reason::SilentPod)),
                    _ => (what, Reason::CheckFailed, true),
                }
            }
        };
        if !counts || excused {
            unknown.push(what);
            continue;
        }
        let hint = "; if the pod ignores ICMP by design, add SilentPod to acceptedRisks";
        let fix = if reason == Reason::SilentPod { hint } else { "" };
        let message = format!(
            "{} on {} cannot reach {what} ({}): {why}. Let the range through the firewalls between them, or set the range back{fix}",
            some_of(&prober.addresses),
            prober.node,
            check.attempt,
        );
        failures
            .push(reason.at(ObjectRef::node(if check.node.is_empty() { &prober.node } else { &check.node }), message));
    }
    unknown.dedup();
    if !unknown.is_empty() {
        let message = format!(
            "unknown: no answer from {}, which a NetworkPolicy or a filter on ICMP would explain",
            some_of(unknown)
        );
        steps.notes.push(Reason::CheckInconclusive.note(CONFIG, message));
    }
    steps.failed = !failures.is_empty();
    failures
}
