//! Places the two probe pods.
//!
//! The control probe starts on the old range and the canary on the new, so that a failure of the new range can be told
//! from something that was always filtered. The canary's node gives out new addresses only until the canary has one.

use podnet_crds::Phase;

use super::Driver;
use crate::decide::Action;
use crate::decide::cluster::{Cluster, KeyedPod, is_switched};
use crate::decide::fleet::Member;
use crate::model::checks::Prober;
use crate::model::elapsed;
use crate::model::object_ref::ObjectRef;
use crate::model::objects::Hitch;
use crate::model::reason::{Obstacle, Reason};
use crate::model::roles::Step;
use crate::model::state::{Migration, State};
use crate::names::{self, CANARY_PROBE, CONTROL_PROBE};

/// How long a probe pod that kubelet turned away is left before the next try.
const RETRY_SECONDS: i64 = 5;

/// Where the probe pods are, and what they need.
#[derive(Default)]
pub struct Probes<'a> {
    /// The node that has to give out new addresses ahead of the others.
    pub switched: Option<&'a str>,
    /// Both probes, control first, or what they wait for. `None` when the phase has no checks.
    pub ready: Option<Result<[Prober; 2], Vec<Obstacle>>>,
    /// What starts and replaces them.
    pub actions: Vec<Action>,
}

fn has_checks(migration: &Migration) -> bool {
    migration.is_forward() && (Phase::Canary..=Phase::Verifying).contains(&migration.phase)
}

fn find<'a>(cluster: &Cluster<'a>, name: &str) -> Option<KeyedPod<'a>> {
    cluster.snapshot.pods.keyed(&names::key(name))
}

fn delete((key, pod): KeyedPod) -> Action {
    Action::DeleteProbe { key: key.into(), uid: pod.uid.clone() }
}

/// Deletes the probe pods when no phase needs them.
pub fn remove_stray_probes(cluster: &Cluster, state: &State) -> Vec<Action> {
    let unneeded = [CONTROL_PROBE, CANARY_PROBE].into_iter().filter(|_| !state.running().is_some_and(has_checks));
    unneeded.filter_map(|name| find(cluster, name)).filter(|(_, pod)| pod.is_probe()).map(delete).collect()
}

impl<'a> Probes<'a> {
    /// Works out where the probes belong.
    pub(super) fn place(driver: &Driver<'a>) -> Self {
        let (cluster, migration) = (driver.cluster, driver.migration);
        let moves = |member: &Member| driver.ipam().moves(driver, member);
        let mut probes = Self::default();
        let turn = migration.turn();
        let first_new = driver.is_by_replacement() && migration.phase == Phase::Canary;
        if driver.is_by_replacement() && migration.phase == Phase::Moving {
            // A bare pod would make `kubectl drain` refuse.
            probes
                .actions
                .extend([CONTROL_PROBE, CANARY_PROBE].iter().filter_map(|name| find(cluster, name)).map(delete));
            return probes;
        }
        if migration.drain.is_some()
            && !first_new
            && migration.phase != Phase::Verifying
            && turn.is_none_or(|turn| turn.step != Step::Probing)
        {
            let in_the_way = |(_, pod): &KeyedPod| turn.is_some_and(|turn| turn.node == pod.node);
            probes.actions.extend(
                [CONTROL_PROBE, CANARY_PROBE]
                    .iter()
                    .filter_map(|name| find(cluster, name))
                    .filter(in_the_way)
                    .map(delete),
            );
            return probes;
        }
        if !has_checks(migration) || migration.drain.is_none() && !driver.fleet.members.iter().any(moves) {
            return probes;
        }
        let (before_switch, verifying) =
            (migration.phase == Phase::Canary && migration.drain.is_none(), migration.phase == Phase::Verifying);
        let placed = [CONTROL_PROBE, CANARY_PROBE].map(|name| find(cluster, name).map(|(_, pod)| (name, &*pod.node)));
        let hosts = |member: &Member, name: &str| placed.contains(&Some((name, member.name)));
        let has_room = |member: &Member| {
            let pods = cluster.pods_on(member.name).iter().filter(|(_, pod)| !pod.is_probe()).count();
            member.node.pod_capacity.is_none_or(|capacity| pods + 2 <= capacity as usize)
        };
        let fit = |name: &'static str| {
            let members = driver.fleet.members.iter().filter(|member| member.is_usable());
            members.filter(move |member| hosts(member, name) || has_room(member))
        };
        let switched = |member: &Member| !migration.to.has_subnets() || is_switched(member.subnets, &migration.to);
        let canary = fit(CANARY_PROBE)
            .filter(|member| {
                turn.map_or(
                    (moves(member) || !before_switch) && (!first_new || member.network == &migration.to),
                    |turn| turn.node == member.name,
                )
            })
            .min_by_key(|member| (!hosts(member, CANARY_PROBE), !moves(member), !switched(member)));
        let control = fit(CONTROL_PROBE).min_by_key(|member| {
            let beside = canary.is_some_and(|canary| canary.name == member.name);
            (
                (turn.is_some() || first_new) && (beside || member.network == &migration.to),
                !hosts(member, CONTROL_PROBE),
                beside,
            )
        });
        let (Some(control), Some(canary)) = (control, canary) else {
            let message = "no ready node that moves has room for two more pods: repair a node, or move pods off one";
            probes.ready = Some(Err(vec![Reason::NoProbeNode.at(ObjectRef::pod(&names::key(CANARY_PROBE)), message)]));
            return probes;
        };

        let control_may_start = !before_switch || is_switched(control.subnets, &migration.from);
        let control_state = probes.keep(driver, CONTROL_PROBE, control, control_may_start, verifying);
        let canary_state = probes.keep(driver, CANARY_PROBE, canary, switched(canary), true);
        let addressed = find(cluster, CANARY_PROBE)
            .is_some_and(|(_, pod)| pod.node == canary.name && pod.is_addressed() && !driver.any_old(&pod.addresses));
        if before_switch && control_state.is_ok() && !addressed && !driver.spec.paused {
            probes.switched = Some(canary.name);
        }
        probes.ready = Some(match (control_state, canary_state) {
            (Ok(control), Ok(canary)) => Ok([control, canary]),
            (control, canary) => Err([control, canary].into_iter().filter_map(Result::err).collect()),
        });
        probes
    }

    /// Keeps one probe running on `host`, with a new address if `must_be_new`.
    fn keep(
        &mut self,
        driver: &Driver,
        name: &'static str,
        host: &Member,
        may_start: bool,
        must_be_new: bool,
    ) -> Result<Prober, Obstacle> {
        let waiting = |detail: &str| {
            Reason::ProbeStarting
                .at(ObjectRef::pod(&names::key(name)), format!("it is starting on {}{detail}", host.name))
        };
        let Some((key, pod)) = find(driver.cluster, name) else {
            if may_start && host.synced {
                let template = Box::new(driver.state.template.clone());
                let annotations =
                    if must_be_new { driver.ipam().canary_annotations(driver) } else { Default::default() };
                self.actions.push(Action::CreateProbe { name, node: host.name.into(), template, annotations });
            }
            let refusal = driver.cluster.snapshot.memory.refusals.get(name);
            return Err(waiting(&refusal.map(|why| format!("; the API server refused it: {why}")).unwrap_or_default()));
        };
        let failed = pod.finished || pod.waiting.as_deref().is_some_and(|it| it.hitch() != Hitch::Starting);
        let outdated =
            pod.shape.labels.get(names::REVISION_LABEL).map(String::as_str) != Some(driver.fleet.agent_revision());
        let retry = (pod.finished || failed && outdated) && elapsed(pod.created, driver.cluster.now, RETRY_SECONDS);
        if retry || pod.node != host.name || must_be_new && driver.any_old(&pod.addresses) {
            self.actions.push(delete((key, pod)));
        } else if pod.ready && pod.is_addressed() && pod.deletion.is_none() {
            return Ok(Prober { name, node: host.name.into(), addresses: pod.addresses.clone() });
        }
        let detail = pod.waiting.as_deref().filter(|_| failed).map(|it| format!("; {}: {}", it.reason, it.message));
        Err(waiting(&detail.unwrap_or_default()))
    }
}
