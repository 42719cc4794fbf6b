//! The agent's side of NetworkPolicy: it starts the engines, keeps the gate that asks them, and says whether they answer.

mod gate;
mod pods;
mod questions;
mod queues;
mod relay;
mod sidecars;
mod supervisor;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use anyhow::Context;
use gate::Gate;
use ipnet::IpNet;
use podnet_crds::{AddonType, cidr};
use pods::Attached;

use crate::host::{
    Enforcing, Host, HostReconciler, Order, OrderFile, POLL, SyncError, Traces, remove as remove_file, update,
};
use crate::manifests::RUN_DIR;
use crate::model::{Problem, Reason, some_of};

/// The file with the addresses that wait for the engine no longer. A reboot erases it.
const COVERED: &str = "covered";
/// How long the engines may be silent, or ignorant of a pod whose address is reported, before that is a fault.
const SILENCE: Duration = Duration::from_secs(10);
const IGNORANCE: Duration = Duration::from_secs(30);

const SEE_POD: &str = "see this node's podnet-policy pod";

/// The engine keeps a table of its own, which sends it nothing.
const ENGINE: Traces = Traces { tables: &["kube-network-policies"], ..Traces::NONE };
/// What the engine of format 2 has on a host.
const KUBE_ROUTER: Traces = Traces {
    chains: &["KUBE-ROUTER-", "KUBE-POD-FW-", "KUBE-NWPLCY-"],
    sets: &["KUBE-SRC-", "KUBE-DST-", "inet6:KUBE-SRC-", "inet6:KUBE-DST-"],
    ..Traces::NONE
};

/// How far a host has come. It is kept as the terms of the order to the engine's pod, which runs in each.
#[derive(Clone, Copy, PartialEq, strum::Display, strum::EnumString)]
enum Stage {
    /// No engine has answered yet, and the pods that ran before are left alone.
    Starting,
    /// Any other terms are an order to kube-router, which enforces until an engine has answered.
    KubeRouter,
    /// That is told to stop, and its rules may be left.
    Replacing,
    InForce,
}

impl Stage {
    fn read(file: &OrderFile) -> Option<Self> {
        let Order::Run(terms) = file.last()? else { return None };
        Some(terms.parse().unwrap_or(Self::KubeRouter))
    }

    fn write(self, file: &OrderFile) -> anyhow::Result<()> {
        file.enforce(&self.to_string())
    }
}

/// Has the engines run or not, as the agent was told. `keys` name the pod of each address. Returns why policies may not be
/// in force.
pub async fn keep(
    reconciler: &mut HostReconciler,
    subnets: &[IpNet],
    host: &Host,
    keys: &BTreeMap<IpAddr, String>,
) -> Result<Option<Problem>, SyncError> {
    let Some(mut enforcing) = reconciler.enforcing.take() else {
        remove(reconciler).await?;
        return Ok(None);
    };
    let routed = host.other_routes.iter().filter(|route| host.is_pod_route(route)).map(|(to, _)| to.addr());
    let addresses = routed.filter(|address| cidr::covers(subnets, *address));
    let attached = addresses.map(|address| (address, keys.get(&address).map(String::as_str))).collect();
    let outcome = enforce(reconciler, &mut enforcing, subnets, attached).await;
    reconciler.enforcing = Some(enforcing);
    outcome
}

async fn enforce(
    reconciler: &mut HostReconciler,
    enforcing: &mut Enforcing,
    subnets: &[IpNet],
    attached: Vec<(IpAddr, Option<&str>)>,
) -> Result<Option<Problem>, SyncError> {
    // Unfinished, since a node that has just booted must start no pod before it has its gate.
    let policies =
        enforcing.policies.as_ref().map_err(|why| SyncError::Unfinished(Reason::PolicyNotEnforced.problem(why)))?;
    let file = OrderFile::of(&reconciler.disk, AddonType::Builtin);
    if let Err(error) = reconciler.keep_table(questions::TABLE, questions::chains()).await {
        if Stage::read(&file) == Some(Stage::KubeRouter) {
            // That goes on enforcing. The earlier agent's gate has this name, and would hold new pods for good.
            reconciler.keep_table(gate::TABLE, Vec::new()).await?;
        }
        let message = format!(
            "the policy engine needs the kernel's nft_queue and conntrack labels, and the kernel refuses its rules ({}): \
             install those modules, or set spec.addon.builtin.networkPolicy to false",
            error.root_cause()
        );
        return Ok(Some(Reason::PolicyNotEnforced.problem(message)));
    }
    if Stage::read(&file).is_none() {
        Stage::Starting.write(&file)?;
    }

    let (mut answering, readers) = (Vec::new(), queues::readers());
    for reader in &readers {
        if questions::answers(reader.queue).await? {
            answering.push(reader.queue);
            enforcing.last_answer = Some(Instant::now());
        }
    }
    let was_in_force = matches!(Stage::read(&file), Some(Stage::Replacing | Stage::InForce));
    let is_in_force = was_in_force || !answering.is_empty();

    let pods = Vec::from_iter(attached.into_iter().map(|(address, key)| Attached::new(address, key, policies)));
    let record = reconciler.disk.path(RUN_DIR, COVERED);
    let mut covered = still_covered(&pods, std::fs::read_to_string(&record).ok().as_deref());
    let waiting = Vec::from_iter(pods.iter().filter(|pod| pod.reported().is_some() && !covered.contains(&pod.address)));
    // Any engine that reads a queue may be the next to judge.
    if !answering.is_empty() && answering.len() == readers.len() {
        covered.extend(known_to_all(&answering, &waiting).await?);
    }
    let mut gate = Gate { subnets: subnets.into(), ..Gate::default() };
    (gate.ingress.holds, gate.egress.holds) = (policies.restricts_ingress, policies.restricts_egress);
    for pod in &pods {
        gate.admit(pod, &covered, is_in_force);
    }
    reconciler.keep_table(gate::TABLE, gate.chains()).await?;
    update(&record, &String::from_iter(covered.iter().map(|address| format!("{address}\n"))))?;
    if is_in_force {
        take_over(reconciler, &file).await?;
    }

    let held = waiting.iter().filter(|pod| !covered.contains(&pod.address)).filter_map(|pod| pod.reported());
    let since = |key: &str| enforcing.held_since.get(key).copied().unwrap_or_else(Instant::now);
    enforcing.held_since = held.map(|key| (key.to_owned(), since(key))).collect();
    enforcing.awaits_engine = answering.is_empty() || !enforcing.held_since.is_empty();
    Ok(problem(enforcing, !readers.is_empty(), is_in_force))
}

/// The addresses that need not wait for the engine, given the `earlier` record. With none, the pods ran before the gate.
fn still_covered(pods: &[Attached], earlier: Option<&str>) -> BTreeSet<IpAddr> {
    let earlier = earlier.map(|text| BTreeSet::from_iter(text.lines().filter_map(|line| line.parse::<IpAddr>().ok())));
    let mut covered = BTreeSet::new();
    for pod in pods {
        if earlier.as_ref().is_none_or(|earlier| earlier.contains(&pod.address)) || pod.has_nothing_to_deny() {
            covered.insert(pod.address);
        }
    }
    covered
}

/// The addresses of which the engine on each queue denies something.
async fn known_to_all(queues: &[u16], pods: &[&Attached<'_>]) -> anyhow::Result<Vec<IpAddr>> {
    let mut known = pods.to_vec();
    for queue in queues {
        let denied =
            questions::denied(*queue, &Vec::from_iter(known.iter().flat_map(|pod| pod.denied_paths()))).await?;
        known.retain(|pod| pod.denied_paths().iter().any(|path| denied.contains(path)));
    }
    Ok(known.iter().map(|pod| pod.address).collect())
}

/// Records that the gate enforces, and ends any kube-router that did until now.
async fn take_over(reconciler: &HostReconciler, file: &OrderFile) -> anyhow::Result<()> {
    if matches!(Stage::read(file), Some(Stage::KubeRouter | Stage::Replacing)) {
        Stage::Replacing.write(file)?;
        tokio::time::sleep(5 * POLL).await;
        KUBE_ROUTER.remove(&reconciler.disk).await.context("cannot remove kube-router's rules")?;
    }
    Stage::InForce.write(file)
}

fn problem(enforcing: &Enforcing, has_reader: bool, is_in_force: bool) -> Option<Problem> {
    if !has_reader || enforcing.last_answer.is_none_or(|at| at.elapsed() > SILENCE) {
        let why = if has_reader { "gives no verdict that the kernel records" } else { "is not running" };
        return Some(if is_in_force {
            Reason::AddonDown
                .problem(format!("the policy engine {why}, so isolated pods have no new connections: {SEE_POD}"))
        } else {
            Reason::PolicyNotEnforced.problem(format!("the policy engine {why} yet: {SEE_POD}"))
        });
    }
    let overdue =
        Vec::from_iter(enforcing.held_since.iter().filter(|(_, at)| at.elapsed() > IGNORANCE).map(|(key, _)| key));
    if overdue.is_empty() {
        return None;
    }
    let message = format!("the policy engine has not learned of {}, which stay cut off: {SEE_POD}", some_of(overdue));
    Some(Reason::AddonDown.problem(message))
}

/// Stops the engines and removes their rules, if podnet ever started one here. Another's are left alone.
pub async fn remove(reconciler: &mut HostReconciler) -> anyhow::Result<()> {
    if let Some(enforcing) = &mut reconciler.enforcing {
        enforcing.awaits_engine = false;
    }
    reconciler.keep_table(gate::TABLE, Vec::new()).await?;
    reconciler.keep_table(questions::TABLE, Vec::new()).await?;
    let file = OrderFile::of(&reconciler.disk, AddonType::Builtin);
    let Some(order) = file.last() else { return Ok(()) };
    // The order keeps its terms, in case the agent ends before the rules are gone.
    let (Order::Run(terms) | Order::Clean(terms)) = order;
    file.clean(&terms)?;
    tokio::time::sleep(3 * POLL).await;
    if !matches!(terms.parse(), Ok(Stage::Starting | Stage::InForce)) {
        KUBE_ROUTER.remove(&reconciler.disk).await.context("cannot remove kube-router's rules")?;
    }
    ENGINE.remove(&reconciler.disk).await.context("cannot remove the policy engine's rules")?;
    remove_file(&reconciler.disk.path(RUN_DIR, COVERED))?;
    remove_file(&file.0.join("orders"))
}
