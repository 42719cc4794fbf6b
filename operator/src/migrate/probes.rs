//! Places the two probe pods.
//!
//! The control probe starts on the old range and the canary on the new, so that a failure of the new range can be told
//! from something that was always filtered. The canary's node gives out new addresses only until the canary has one.

use podnet_crds::PausePoint;

use super::machine::{self, CheckKind};
use super::{MigrationContext, Probes};
use crate::fleet::Member;
use crate::model::{
    Action, Cluster, KeyedPod, Labels, ObjectRef, Obstacle, Prober, Reason, State, WaitingReason, elapsed, is_switched,
};
use crate::names::{self, CANARY_PROBE, CONTROL_PROBE};

/// How long a probe pod that kubelet turned away is left before the next try.
const RETRY_SECONDS: i64 = 5;

/// What a strategy says of where the probes go.
#[derive(Default)]
pub struct ProbePlacement {
    /// No node gives out new addresses yet, so the canary's has to ahead of the others.
    pub ahead: bool,
    /// The control probe belongs on a node of the old side.
    pub across: bool,
    /// No batch is left to check, so the control probe may take a new address while the last pods shut down.
    pub past_batches: bool,
    /// The annotations with which a probe pod gets new addresses ahead of other pods.
    pub annotations: Labels,
}

fn find<'a>(cluster: &Cluster<'a>, name: &str) -> Option<KeyedPod<'a>> {
    cluster.snapshot.pods.keyed(&names::key(name))
}

fn delete((key, pod): KeyedPod) -> Action {
    Action::DeleteProbe { key: key.into(), uid: pod.uid.to_string() }
}

/// Deletes the probe pods when no phase needs them.
pub fn remove_stray_probes(cluster: &Cluster, state: &State) -> Vec<Action> {
    if state.running().and_then(machine::checks).is_some() {
        return Vec::new();
    }
    let pods = [CONTROL_PROBE, CANARY_PROBE].into_iter().filter_map(|name| find(cluster, name));
    pods.filter(|(_, pod)| pod.is_probe()).map(delete).collect()
}

/// No checks for now, and no probe on a node where it `is_in_the_way`.
pub fn clear<'a>(context: &MigrationContext<'a>, is_in_the_way: impl Fn(&str) -> bool) -> Probes<'a> {
    let pods = [CONTROL_PROBE, CANARY_PROBE].into_iter().filter_map(|name| find(context.cluster, name));
    Probes { actions: pods.filter(|(_, pod)| is_in_the_way(&pod.node)).map(delete).collect(), ..Probes::default() }
}

/// Whether a node has a subnet that it must leave, or gains a family.
pub fn moves(context: &MigrationContext, member: &Member) -> bool {
    context.gained().is_some() || context.cluster.leaving(member.name, context.migration.target()).next().is_some()
}

/// Whether a node runs a probe pod.
pub fn hosts_one(context: &MigrationContext, member: &Member) -> bool {
    context.cluster.snapshot.pods.daemons_and_probes(member.name).any(|(_, pod)| pod.is_probe())
}

/// Whether a node could run both probe pods beside its others.
fn has_room(cluster: &Cluster, member: &Member) -> bool {
    let probes = cluster.snapshot.pods.daemons_and_probes(member.name).filter(|(_, pod)| pod.is_probe()).count();
    let pods = cluster.snapshot.pods.count_on(member.name) - probes;
    member.node.pod_capacity.is_none_or(|capacity| pods + 2 <= capacity as usize)
}

/// The nodes that could run a probe, which is on the node `current` now.
fn candidates<'f, 'a>(
    context: &'f MigrationContext<'a>,
    current: Option<&str>,
) -> impl Iterator<Item = &'f Member<'a>> + Clone {
    let usable = context.fleet.members.iter().filter(|member| member.is_usable());
    usable.filter(move |member| current == Some(member.name) || has_room(context.cluster, member))
}

/// The nodes for the control probe and the canary. Each stays where it is if it can.
fn choose_hosts<'f, 'a>(
    context: &'f MigrationContext<'a>,
    placement: &ProbePlacement,
    suits: impl Fn(&Member) -> bool,
) -> Option<(&'f Member<'a>, &'f Member<'a>)> {
    let to = &context.migration.to;
    let canary_node = find(context.cluster, CANARY_PROBE).map(|(_, pod)| &*pod.node);
    let suiting = candidates(context, canary_node).filter(|member| suits(member));
    let canary = match suiting.clone().find(|member| canary_node == Some(member.name)) {
        Some(member) => member,
        None => suiting.min_by_key(|member| (!moves(context, member), !is_switched(member.subnets, to)))?,
    };
    let control_node = find(context.cluster, CONTROL_PROBE).map(|(_, pod)| &*pod.node);
    let control = candidates(context, control_node).min_by_key(|member| {
        let beside = canary.name == member.name;
        (placement.across && (beside || member.network == to), control_node != Some(member.name), beside)
    })?;
    Some((control, canary))
}

/// Keeps both probes running while the phase has checks, the canary on a node that `suits`.
pub fn site<'a>(
    context: &MigrationContext<'a>,
    placement: ProbePlacement,
    suits: impl Fn(&Member) -> bool,
) -> Probes<'a> {
    let (cluster, migration, mut probes) = (context.cluster, context.migration, Probes::default());
    let Some(checks) = machine::checks(migration) else { return probes };
    let (verifying, pauses) = (checks == CheckKind::BeforeRetiring, &context.spec.pause_before);
    probes.is_held = placement.ahead && pauses.contains(&PausePoint::Moving)
        || verifying && context.movers.is_empty() && pauses.contains(&PausePoint::Retiring);
    let Some((control, canary)) = choose_hosts(context, &placement, suits) else {
        let message = "no ready node that moves has room for two more pods: repair a node, or move pods off one";
        probes.ready = Some(Err(vec![Reason::NoProbeNode.at(ObjectRef::pod(&names::key(CANARY_PROBE)), message)]));
        return probes;
    };

    let new = Some(&placement.annotations);
    let control_may_start = !placement.ahead || is_switched(control.subnets, &migration.from);
    let is_old =
        |(key, pod): &KeyedPod| context.any_old(&pod.addresses) && cluster.snapshot.memory.is_dependable(key, pod);
    let lingering =
        find(cluster, CONTROL_PROBE).filter(|pod| verifying && !context.targets().is_empty() && is_old(pod));
    probes.release = lingering.map(delete);
    // The user's targets are called once more from the old range, in Verifying.
    let is_early =
        placement.past_batches && context.targets().is_empty() && is_switched(control.subnets, &migration.to);
    let renewed = if verifying && lingering.is_none() || is_early { new } else { None };
    let control_state = keep(context, CONTROL_PROBE, control, control_may_start, renewed, &mut probes.actions);
    let canary_may_start = is_switched(canary.subnets, &migration.to);
    let canary_state = keep(context, CANARY_PROBE, canary, canary_may_start, new, &mut probes.actions);
    let addressed = find(cluster, CANARY_PROBE)
        .is_some_and(|(_, pod)| pod.node == canary.name && pod.is_addressed() && !context.any_old(&pod.addresses));
    if placement.ahead && control_state.is_ok() && !addressed && !context.spec.paused {
        probes.switched = Some(canary.name);
    }
    probes.ready = Some(match (control_state, canary_state) {
        (Ok(control), Ok(canary)) => Ok([control, canary]),
        (control, canary) => Err([control, canary].into_iter().filter_map(Result::err).collect()),
    });
    probes
}

/// Keeps one probe running on `host`, with a new address if `new` has the annotations for one.
fn keep(
    context: &MigrationContext,
    name: &'static str,
    host: &Member,
    may_start: bool,
    new: Option<&Labels>,
    actions: &mut Vec<Action>,
) -> Result<Prober, Obstacle> {
    let waiting = |detail: &str| {
        Reason::ProbeStarting.at(ObjectRef::pod(&names::key(name)), format!("it is starting on {}{detail}", host.name))
    };
    let Some((key, pod)) = find(context.cluster, name) else {
        if may_start && host.synced {
            let template = Box::new(context.desired.state.template.clone());
            let annotations = new.cloned().unwrap_or_default();
            actions.push(Action::CreateProbe { name, node: host.name.into(), template, annotations });
        }
        let refusal = context.cluster.snapshot.memory.refusals.get(name);
        return Err(waiting(&refusal.map(|why| format!("; the API server refused it: {why}")).unwrap_or_default()));
    };
    let failed = pod.finished || pod.waiting.as_deref().is_some_and(|it| it.cause() != WaitingReason::Starting);
    let outdated = pod.template.labels.get(names::REVISION_LABEL) != Some(&context.fleet.agent_revision);
    // Targets are called only by a current image.
    let retry = (pod.finished || outdated && (failed || !context.targets().is_empty()))
        && elapsed(pod.created, context.cluster.now, RETRY_SECONDS);
    if retry || pod.node != host.name || new.is_some() && context.any_old(&pod.addresses) {
        actions.push(delete((key, pod)));
    } else if pod.ready && pod.is_addressed() && pod.deletion.is_none() && (!outdated || context.targets().is_empty()) {
        return Ok(Prober { name, node: host.name.into(), addresses: pod.addresses.to_vec(), is_current: !outdated });
    }
    match pod.waiting.as_deref() {
        Some(why) if failed => Err(waiting(&format!("; {}: {}", why.reason, why.message))),
        _ => Err(waiting("")),
    }
}
