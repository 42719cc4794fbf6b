//! Judges a round of checks. Whatever has not shown a working path halts the migration, unless it is excused or accepted.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use podnet_crds::cidr::{self, Family};

use super::{MigrationContext, PhaseOutcome, excuses};
use crate::fleet::paths;
use crate::model::{
    Attempt, CONFIG, Check, KeyedPod, ObjectRef, Obstacle, Prober, Reason, Report, Ruling, Subject, some_of,
};

/// One check, with each probe pod's failure.
struct CheckRow<'a> {
    check: &'a Check,
    results: [(&'a Prober, Option<&'a str>); 2],
}

impl CheckRow<'_> {
    fn passes(&self) -> usize {
        self.results.iter().filter(|(_, failure)| failure.is_none()).count()
    }

    fn is_pod_ping(&self) -> bool {
        matches!((&self.check.attempt, &self.check.subject), (Attempt::Ping(_), Subject::Pod(_)))
    }

    fn what(&self) -> String {
        match &self.check.subject {
            Subject::Service(key) => format!("Service {key}"),
            Subject::Node if matches!(self.check.attempt, Attempt::Reach(_)) => {
                format!("pod addresses on {}", self.check.node)
            }
            Subject::Node => format!("node {}", self.check.node),
            Subject::Pod(key) => format!("pod {key} on {}", self.check.node),
            Subject::Target(name) => format!("target {name}"),
        }
    }
}

/// What a failed check comes to.
enum CheckVerdict {
    /// The path is broken.
    Failed(String),
    /// It may be. The user can accept that, as this Risk.
    Open(Reason, String),
    /// An enforced policy denies it.
    Excused,
}

/// Whether a pod is expected to answer a ping: it is staying, and no policy could be guarding it.
pub fn answers_pings(context: &MigrationContext, (key, pod): KeyedPod) -> bool {
    let snapshot = context.cluster.snapshot;
    let mut policies = snapshot.policies_for(&pod.template.namespace);
    pod.is_addressed()
        && !pod.is_transient()
        && snapshot.memory.is_dependable(key, pod)
        && !policies.any(|policy| policy.selector.matches(&pod.template.labels))
}

/// A policy never excuses one of the user's own targets.
fn of_target(context: &MigrationContext, row: &CheckRow) -> Option<CheckVerdict> {
    let (old, new): (Vec<_>, Vec<_>) = row.results.iter().partition(|(prober, _)| context.any_old(&prober.addresses));
    let failure = |side: &[&(&Prober, Option<&str>)]| {
        side.iter().find_map(|(prober, why)| {
            Some(format!("from {} on {}: {}", some_of(&prober.addresses), prober.node, (*why)?))
        })
    };
    let (what, attempt, refusal) = (row.what(), &row.check.attempt, failure(&new)?);
    let fix = format!(
        "Let {} in wherever it or a firewall before it names the old range",
        cidr::join(&context.migration.to.cidrs)
    );
    let open = |message: String| {
        CheckVerdict::Open(Reason::CheckInconclusive, message + ". Repair it, or take it out of spec.checks.targets")
    };
    Some(match (failure(&old), row.passes()) {
        (Some(too), _) => {
            open(format!("{what} fails from both the old and the new range ({attempt}), {too}, and {refusal}"))
        }
        (None, 0) => {
            open(format!("{what} fails from the new range, with no pod left in the old ({attempt}), {refusal}"))
        }
        _ if old.is_empty() => {
            CheckVerdict::Failed(format!("{what} answers only some nodes in the new range ({attempt}), not {refusal}"))
        }
        _ => CheckVerdict::Failed(format!(
            "{what} answers the old range and refuses the new ({attempt}), {refusal}. {fix}"
        )),
    })
}

/// What the rest of the round shows.
struct Evidence<'a> {
    /// The nodes whose own address answered a ping.
    pinged: HashSet<&'a str>,
    /// Those whose agent answered both probe pods every time, if it was asked.
    reached: HashMap<&'a str, bool>,
    /// Some pod answered both probe pods' pings, so ICMP is not filtered everywhere.
    pods_answer: bool,
}

fn of_path(context: &MigrationContext, row: &CheckRow, evidence: &Evidence) -> Option<CheckVerdict> {
    let Check { attempt, subject, node } = row.check;
    if let Subject::Pod(key) = subject
        && row.is_pod_ping()
    {
        // The probe pods have TCP to show for each other, and an agent's answer stands in for pings that are filtered.
        let is_shown = !evidence.pods_answer && evidence.reached.get(node.as_str()) == Some(&true);
        context.cluster.snapshot.pods.keyed(key).filter(|pod| answers_pings(context, *pod) && !is_shown)?;
    }
    let failures = row.results.iter().filter_map(|(prober, why)| Some((*prober, (*why)?)));
    let rulings = failures.rev().map(|(prober, why)| (excuses::ruling(context, prober, row.check), prober, why));
    let (ruling, prober, why) = rulings.min_by_key(|(ruling, ..)| *ruling)?;
    let fact =
        format!("{} on {} cannot reach {} ({attempt}): {why}", some_of(&prober.addresses), prober.node, row.what());
    let (fix, is_silent) =
        ("Let the range through the firewalls between them, or set the range back", row.passes() == 0);
    let is_filtered = match (attempt, subject) {
        (Attempt::Ping(_), Subject::Node) => !evidence.pinged.contains(node.as_str()),
        _ => row.is_pod_ping() && is_silent,
    };
    Some(match ruling {
        Ruling::Denied => CheckVerdict::Excused,
        Ruling::Unknown => {
            let fix = "allow the pods podnet-probe-* in kube-system";
            CheckVerdict::Open(
                Reason::CheckInconclusive,
                format!("{fact}. A policy may deny that, but podnet cannot tell: {fix}"),
            )
        }
        _ if is_filtered && row.is_pod_ping() && evidence.pods_answer => {
            CheckVerdict::Open(Reason::SilentPod, format!("{fact}. {fix}, unless the pod ignores ICMP by design"))
        }
        _ if is_filtered => {
            CheckVerdict::Open(Reason::CheckInconclusive, format!("{fact}. ICMP may be filtered: allow it"))
        }
        _ => CheckVerdict::Failed(format!("{fact}. {fix}")),
    })
}

/// A probe pod has no path in a family that it lacks. And one on a bridge looks for its own subnet's addresses on the
/// link, so its host never sees such a probe.
fn is_a_path(context: &MigrationContext, prober: &Prober, check: &Check) -> bool {
    let lacks = |to: IpAddr| prober.addresses.iter().all(|own| Family::of(*own) != Family::of(to));
    if context.migration.changes_families() && check.attempt.address().is_some_and(lacks) {
        return false;
    }
    let Attempt::Reach(address) = check.attempt else { return true };
    let mut subnets = context.fleet.get(&check.node).into_iter().flat_map(|member| member.subnets);
    !subnets.any(|it| it.cidr.contains(&address) && prober.addresses.iter().any(|own| it.cidr.contains(own)))
}

/// The failures that halt the migration, certain ones first.
pub fn judge(context: &MigrationContext, report: &Report, outcome: &mut PhaseOutcome) -> Vec<Obstacle> {
    let answers = match &report.answers {
        Ok(answers) => answers,
        Err(why) => return vec![Reason::ProbeUnreachable.at(CONFIG, format!("the checks could not be run: {why}"))],
    };
    let [control, canary] = &report.round.probers;
    let mut rows = Vec::with_capacity(report.round.checks.len());
    for (check, (of_control, of_canary)) in report.round.checks.iter().zip(answers[0].iter().zip(&answers[1])) {
        let mut results = [(control, of_control.as_deref()), (canary, of_canary.as_deref())];
        for (prober, why) in &mut results {
            if why.is_some() && !is_a_path(context, prober, check) {
                *why = None;
            }
        }
        rows.push(CheckRow { check, results });
    }
    let pods_answer = rows.iter().any(|row| row.is_pod_ping() && row.passes() == 2);
    let mut evidence = Evidence { pinged: HashSet::new(), reached: HashMap::new(), pods_answer };
    for row in rows.iter().filter(|row| row.check.subject == Subject::Node) {
        match row.check.attempt {
            Attempt::Reach(_) => *evidence.reached.entry(&row.check.node).or_insert(true) &= row.passes() == 2,
            _ if row.passes() > 0 => {
                evidence.pinged.insert(&*row.check.node);
            }
            _ => {}
        }
    }

    let (mut failed, mut open, mut excused, mut accepted) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let mut pending = Vec::new();
    for row in rows.iter().filter(|row| row.passes() < 2) {
        let is_target = matches!(row.check.subject, Subject::Target(_));
        // An agent that restarts answers nothing, while its pods work.
        if matches!(row.check.attempt, Attempt::Reach(_))
            && context.fleet.get(&row.check.node).and_then(paths::probing).is_none()
        {
            pending
                .push(Reason::Checking.at(ObjectRef::node(&row.check.node), "its agent went away during the checks"));
            continue;
        }
        let asker = row.results.iter().rfind(|(_, why)| why.is_some()).map_or(canary, |(prober, _)| prober);
        let node = if row.check.node.is_empty() { &asker.node } else { &row.check.node };
        let object = if is_target { CONFIG } else { ObjectRef::node(node) };
        let pod = if let Subject::Pod(key) = &row.check.subject { Some(ObjectRef::pod(key)) } else { None };
        let accepts = |risk: &Reason| pod.iter().chain([&object]).any(|object| context.accepts(risk, object));
        match if is_target { of_target(context, row) } else { of_path(context, row, &evidence) } {
            Some(CheckVerdict::Failed(message)) => failed.push(Reason::CheckFailed.at(object, message)),
            Some(CheckVerdict::Open(risk, _)) if accepts(&risk) => accepted.push(row.what()),
            Some(CheckVerdict::Open(risk, message)) => {
                open.push(
                    risk.clone().at(object, format!("{message}. To go on regardless, add {risk} to acceptedRisks")),
                );
            }
            Some(CheckVerdict::Excused) => excused.push(row.what()),
            None => {}
        }
    }
    for (mut paths, why) in [(excused, "an enforced NetworkPolicy denies it"), (accepted, "you have accepted that")] {
        if paths.is_empty() {
            continue;
        }
        paths.dedup();
        let message = format!("unknown: no answer from {}; the migration goes on, since {why}", some_of(&paths));
        outcome.notes.push(Reason::CheckInconclusive.note(CONFIG, message));
    }
    let mut codes = HashSet::new();
    for risk in &open {
        if codes.insert(risk.reason.to_string()) {
            outcome.notes.push(risk.reason.clone().risk(risk.object.clone(), &risk.message));
        }
    }
    outcome.failed = !failed.is_empty() || !open.is_empty();
    [failed, open, pending].concat()
}
