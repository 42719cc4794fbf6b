//! Puts the config's status together. The conditions follow kstatus, which Flux and Helm read.

use chrono::SubsecRound;
use podnet_crds::{Condition, MigrationStatus, NetworkConfigStatus, NodeCounts, Phase, Severity};

use super::review::Review;
use super::{Decision, Event, Readings};
use crate::fleet::{Fleet, Member, Packets, paths, usage};
use crate::migrate::{MigrationStanding, PhaseOutcome};
use crate::model::{
    Action, Cluster, Config, Finding, Level, Migration, Obstacle, Reason, Snapshot, Standing, State, Time, clip,
};
use crate::plan::{Waves, blindness};

/// The most entries in a list.
const LIST_LIMIT: usize = 12;
/// The most bytes of JSON in the status.
const SIZE_LIMIT: usize = 30 * 1024;
const MESSAGE_LIMIT: usize = 420;

/// Adds the status and its Events to a decision.
pub fn conclude(
    cluster: &Cluster,
    review: &Review,
    fleet: Option<(&Fleet, Standing)>,
    progress: Option<MigrationStanding>,
    mut decision: Decision,
) -> Decision {
    let state = decision.state.as_ref().or(review.state.as_ref());
    let (fleet, rollout) = fleet.unzip();
    let unenforced = review.findings.iter().find(|finding| finding.code == Reason::PolicyNotEnforced);
    let unenforced = unenforced.map(|finding| Reason::PolicyNotEnforced.waiting(&finding.message));
    let standings = [
        review.blind.as_ref(),
        review.standing.as_ref(),
        progress.as_ref().map(|progress| &progress.standing),
        rollout.as_ref(),
        unenforced.as_ref(),
    ];
    let worst = standings.into_iter().flatten().min_by_key(|standing| standing.level);
    let idle = decision.actions.is_empty() && cluster.snapshot.memory.departures.is_empty();
    decision.at_rest = idle && progress.is_none() && state.is_none_or(|state| state.rollout.is_none());
    let (Some(config), Some(worst)) = (cluster.snapshot.config(), worst) else { return decision };

    let mut findings = review.findings.clone();
    findings.extend(progress.iter().flat_map(|progress| progress.outcome.notes.iter().cloned()));
    let (unmeasured_nodes, unmeasured) =
        fleet.zip(state).map(|(fleet, state)| paths::unmeasured(fleet, state)).unwrap_or_default();
    findings.extend(unmeasured);
    let ranges =
        state.zip(fleet).map(|(state, fleet)| usage::of_ranges(cluster, fleet, state.target())).unwrap_or_default();
    findings.extend(state.iter().flat_map(|state| usage::warnings(&ranges, state)));
    // One of each code comes first, so that the cap hides no code that has to be accepted.
    let mut codes = std::collections::BTreeSet::new();
    findings.sort_by_key(|finding| finding.severity);
    findings.sort_by_cached_key(|f| (f.severity == Severity::Note, !codes.insert(f.code.to_string()), f.severity));
    let (findings, findings_omitted) = cap(findings, |finding| &mut finding.message);

    let members = &Vec::from_iter(fleet.iter().flat_map(|fleet| fleet.with_nodes()));
    let conditions =
        conditions(cluster, config, worst, [available(members, state), degraded(members), migrating(state, review)]);
    let mut status = NetworkConfigStatus {
        observed_generation: config.generation,
        applied: state.map(|state| state.applied.clone()),
        datapath: state.and_then(State::datapath),
        mtu: state.and_then(State::datapath).and_then(|_| members.iter().filter_map(|it| it.report?.mtu).min()),
        ranges,
        nodes: fleet.map(node_counts),
        findings,
        findings_omitted,
        migration: migration(cluster.snapshot, state, review, progress),
        conditions,
    };
    while status != config.status && stored_size(&status) > SIZE_LIMIT && shorten(&mut status) {}
    let faulty_nodes = members.iter().filter(|member| is_faulty(member)).count() as u32;
    let lost =
        members.iter().filter_map(|it| if let Packets::Lost(symptom) = it.packets { Some(symptom) } else { None });
    with_status(decision, config, Readings { status, faulty_nodes, unmeasured_nodes, lost: lost.collect() })
}

/// The decision of an operator that cannot judge the nodes, for these Errors. It keeps the network and the migration that
/// the status last showed, and calls the rest unknown.
pub fn conclude_blind(cluster: &Cluster, findings: Vec<Finding>, actions: Vec<Action>) -> Decision {
    let decision = Decision { actions, ..Decision::default() };
    let (Some(config), Some(blind)) = (cluster.snapshot.config(), blindness(&findings)) else {
        return decision;
    };
    let unknown = |kind| (kind, None, blind.reason.clone(), String::new());
    let migrating = config.status.condition("Migrating").map_or(unknown("Migrating"), |last| {
        ("Migrating", Some(last.status == "True"), last.reason.as_str().into(), last.message.clone())
    });
    let (findings, findings_omitted) = cap(findings, |finding| &mut finding.message);
    let status = NetworkConfigStatus {
        observed_generation: config.generation,
        nodes: None,
        mtu: None,
        ranges: Vec::new(),
        findings_omitted,
        findings,
        conditions: conditions(cluster, config, &blind, [unknown("Available"), unknown("Degraded"), migrating]),
        ..config.status.clone()
    };
    with_status(decision, config, Readings { status, ..Readings::default() })
}

fn with_status(mut decision: Decision, config: &Config, readings: Readings) -> Decision {
    if readings.status != config.status {
        decision.events = events(&config.status, &readings.status);
        decision.status = Some(readings.status.clone());
    }
    Decision { readings: Some(readings), ..decision }
}

/// Every condition: the three that follow from `worst`, with Available, Degraded and Migrating.
fn conditions(cluster: &Cluster, config: &Config, worst: &Standing, others: [Aspect; 3]) -> Vec<Condition> {
    let at = |kind, level| (kind, Some(worst.level == level), worst.reason.clone(), worst.message.clone());
    let [available, degraded, migrating] = others;
    let (reconciling, stalled) = (at("Reconciling", Level::Working), at("Stalled", Level::Stalled));
    let condition = |(kind, holds, reason, message): Aspect| {
        let status = holds.map_or("Unknown", |holds| if holds { "True" } else { "False" });
        let unchanged = config.status.condition(kind).filter(|previous| previous.status == status);
        let quiet = holds == Some(false) && matches!(kind, "Reconciling" | "Stalled");
        Condition {
            kind: kind.into(),
            status: status.into(),
            reason: if quiet { format!("Not{kind}") } else { reason.to_string() },
            message: if quiet {
                String::new()
            } else {
                clip(&message.replace(char::is_control, " "), 2 * MESSAGE_LIMIT)
            },
            last_transition_time: unchanged
                .map_or(cluster.now.trunc_subsecs(0), |previous| previous.last_transition_time),
            observed_generation: config.generation,
        }
    };
    [at("Ready", Level::Ready), available, reconciling, stalled, degraded, migrating].map(condition).into()
}

/// Go's JSON, which the API server stores, takes six bytes for each of `<`, `>` and `&`.
fn stored_size(status: &NetworkConfigStatus) -> usize {
    let text = serde_json::to_string(status).unwrap_or_default();
    text.len() + 5 * ['<', '>', '&', '\u{2028}', '\u{2029}'].map(|it| text.matches(it).count()).iter().sum::<usize>()
}

/// Drops the last entry of the longest list. Returns whether there was one.
fn shorten(status: &mut NetworkConfigStatus) -> bool {
    let nodes = status.nodes.as_mut().map(|it| (&mut it.not_ready, &mut it.not_ready_omitted));
    let blockers = status.migration.as_mut().map(|it| (&mut it.blockers, &mut it.blockers_omitted));
    let longest = nodes.into_iter().chain(blockers).max_by_key(|(list, _)| list.len());
    let (dropped, omitted) = match longest.filter(|(list, _)| list.len() >= status.findings.len()) {
        Some((list, omitted)) => (list.pop().is_some(), omitted),
        None => (status.findings.pop().is_some(), &mut status.findings_omitted),
    };
    *omitted += u32::from(dropped);
    dropped
}

/// A list as the status has it, cut down to size with its messages, and how many entries were dropped.
fn cap<T: Into<U>, U>(mut list: Vec<T>, message: impl Fn(&mut T) -> &mut String) -> (Vec<U>, u32) {
    let omitted = list.len().saturating_sub(LIST_LIMIT);
    list.truncate(LIST_LIMIT);
    list.iter_mut().map(message).for_each(|message| *message = clip(message, MESSAGE_LIMIT));
    (list.into_iter().map(Into::into).collect(), omitted as u32)
}

/// A condition's type, whether it holds if that is known, its reason and its message.
type Aspect = (&'static str, Option<bool>, Reason, String);

fn available(members: &[&Member], state: Option<&State>) -> Aspect {
    let (holds, reason, message) = match state {
        None => (false, Reason::NothingApplied, "no network has been applied"),
        _ if members.iter().any(|member| member.is_serving()) => {
            (true, Reason::PodNetworkWorks, "pods get addresses and reach each other")
        }
        _ => (false, Reason::NoNodeWorks, "no node has a working network"),
    };
    ("Available", Some(holds), reason, message.into())
}

fn is_faulty(member: &Member) -> bool {
    member.cause.as_ref().is_some_and(|cause| cause.fault)
}

fn degraded(members: &[&Member]) -> Aspect {
    let faults: Vec<&Member> = members.iter().copied().filter(|member| is_faulty(member)).collect();
    let Some(first) = faults.first().and_then(|first| first.not_ready()) else {
        return ("Degraded", Some(false), Reason::NoFault, String::new());
    };
    let message = format!("{} of {} nodes have a fault; {first}", faults.len(), members.len());
    ("Degraded", Some(true), first.reason, message)
}

fn migrating(state: Option<&State>, review: &Review) -> Aspect {
    let Some(migration) = state.and_then(State::running) else {
        return ("Migrating", Some(false), Reason::NotMigrating, String::new());
    };
    let queued = review.findings.iter().filter(|finding| finding.code == Reason::MigrationQueued);
    let queued: String = queued.map(|finding| format!("; {}", finding.message)).collect();
    let verb = if migration.is_forward() { "moving" } else { "rolling back" };
    let [origin, target] = migration.ends();
    let message = format!("{verb} from {origin} to {target}{queued}");
    ("Migrating", Some(true), migration.phase.id().into(), message)
}

fn node_counts(fleet: &Fleet) -> NodeCounts {
    let total = fleet.with_nodes().count();
    let mut pending: Vec<&Member> = fleet.with_nodes().filter(|member| member.cause.is_some()).collect();
    pending.sort_by_key(|member| (!is_faulty(member), member.working));
    let not_ready: Vec<Obstacle> = pending.iter().filter_map(|member| member.not_ready()).collect();
    let (not_ready, not_ready_omitted) = cap(not_ready, |obstacle| &mut obstacle.message);
    NodeCounts {
        total: total as u32,
        ready: (total - pending.len()) as u32,
        updated: fleet.with_nodes().filter(|member| member.updated).count() as u32,
        excluded: fleet.excluded.len() as u32,
        not_ready_omitted,
        not_ready,
    }
}

/// The migration that runs or ran last, unless the spec proposes another.
fn migration(
    snapshot: &Snapshot,
    state: Option<&State>,
    review: &Review,
    progress: Option<MigrationStanding>,
) -> Option<MigrationStatus> {
    let proposed = review.proposal.as_ref().map(|(proposal, phase)| Migration {
        phase: *phase,
        pods_total: proposal.pods.len() as u32,
        ..proposal.change.begin(Time::default())
    });
    let waiting = proposed.as_ref().map_or(0, |proposed| proposed.pods_total);
    let Migration { plan, phase, direction, from, to, datapath, pods_total, .. } =
        proposed.or(state?.migration.clone())?;
    let planned = review.proposal.as_ref().zip(snapshot.spec());
    let planned = planned.map(|((it, _), spec)| Waves::planned(snapshot, &spec.migration, it).count(&it.pods));
    let (pods_remaining, waves, outcome) = progress
        .map_or((waiting, planned.unwrap_or_default(), PhaseOutcome::default()), |it| {
            (it.pods_remaining, it.waves, it.outcome)
        });
    let (blockers, omitted) = cap(outcome.blockers, |obstacle| &mut obstacle.message);
    let blockers_omitted = outcome.unnamed_blockers + omitted;
    Some(MigrationStatus {
        plan,
        phase,
        direction,
        from,
        to,
        datapath,
        pods_remaining,
        pods_total,
        waves,
        blockers,
        blockers_omitted,
    })
}

/// An Event for each change of Ready's reason, and for each new fault. Phases have Events of their own.
fn events(before: &NetworkConfigStatus, after: &NetworkConfigStatus) -> Vec<Event> {
    let in_phase = after.is("Reconciling") && after.migration.as_ref().is_some_and(|m| m.phase != Phase::Completed);
    let watched = [("Ready", !in_phase, after.is("Stalled")), ("Degraded", after.is("Degraded"), true)];
    let mut events = Vec::new();
    for (kind, wanted, warning) in watched {
        if wanted
            && let Some(now) = after.condition(kind)
            && before.condition(kind).is_none_or(|then| then.reason != now.reason)
        {
            events.push(Event { warning, reason: now.reason.clone(), message: now.message.clone() });
        }
    }
    events
}
