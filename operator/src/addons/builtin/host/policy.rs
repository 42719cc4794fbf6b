//! Runs the policy engine: the agent's orders to it, the supervisor that follows them, and the removal of its rules.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, bail};
use async_trait::async_trait;
use hyper::Method;
use ipnet::IpNet;
use podnet_crds::AddonType;
use podnet_crds::cidr::{self, Family};

use super::gate::{self, Gate};
use crate::addons::builtin::BuiltinAddon;
use crate::addons::builtin::engine::HEALTH_PORT;
use crate::host::system::http::request;
use crate::host::{
    Host, HostReconciler, Order, OrderFile, Orders, POLL, Supervisor, Traces, addresses_in, remove as remove_file,
    update,
};
use crate::manifests::{Mode, RUN_DIR};
use crate::model::{Problem, Reason};

/// The chain in which the engine has two rules for each pod of the node.
const CHAIN: &str = "KUBE-ROUTER-FORWARD";
/// The file with the addresses that the gate lets through. A reboot erases it.
const COVERED: &str = "covered";
/// The file that changes with the engine's rules, and how long it may stay as it is. The engine syncs each minute.
const SYNCED: &str = "synced";
const STALE: Duration = Duration::from_secs(300);

const TRACES: Traces = Traces {
    chains: &["KUBE-ROUTER-", "KUBE-POD-FW-", "KUBE-NWPLCY-"],
    sets: &["KUBE-SRC-", "KUBE-DST-", "inet6:KUBE-SRC-", "inet6:KUBE-DST-"],
    ..Traces::NONE
};

/// Has the engine run or not, as the agent was told. Returns why policies may not be in force.
pub async fn keep(
    reconciler: &mut HostReconciler,
    orders: &Orders<'_>,
    host: &Host,
    pods: &[(IpAddr, String)],
) -> anyhow::Result<Option<Problem>> {
    if !reconciler.enforces {
        return remove(reconciler).await.map(|()| None);
    }
    let (subnets, terms) = (&orders.own.subnets, orders.header.policy.clone().unwrap_or_default());
    let families = BTreeSet::from_iter(subnets.iter().copied().map(Family::of_range));
    // The engine takes one Service range for each of its families, and needs at least one.
    let service_range = |family: &Family| {
        let known = terms.service_ranges.iter().find(|range| Family::of_range(**range) == *family);
        known.map_or(if *family == Family::V4 { "192.0.2.0/32" } else { "2001:db8::/128" }.into(), IpNet::to_string)
    };
    if !families.is_empty() {
        let ranges = Vec::from_iter(families.iter().map(service_range));
        OrderFile::of(&reconciler.disk, AddonType::Builtin).run(&ranges.join(","))?;
    }

    // A pod that was there before the engine is not cut off, and nor is one whose rules something else has removed.
    let (listed, record) = (addresses_in(CHAIN).await?, reconciler.disk.path(RUN_DIR, COVERED));
    let earlier = std::fs::read_to_string(&record).ok();
    let is_covered = |address: &IpAddr| {
        listed.as_ref().is_some_and(|(listed, _)| listed.contains(address))
            || earlier.as_ref().is_none_or(|text| text.lines().any(|line| line.parse() == Ok(*address)))
    };
    let routed = host.other_routes.iter().filter(|route| host.is_pod_route(route)).map(|(to, _)| to.addr());
    let attached = Vec::from_iter(routed.filter(|address| cidr::covers(subnets, *address)));
    let covered = BTreeSet::from_iter(attached.iter().copied().filter(is_covered));
    let is_free = |namespace: &str| terms.egress.as_ref().is_some_and(|restricted| !restricted.contains(namespace));
    let callers = terms.egress.as_ref().is_none_or(|restricted| !restricted.is_empty());
    let free = pods.iter().filter(|(_, namespace)| is_free(namespace)).map(|(address, _)| *address);
    let callers = callers.then(|| covered.iter().copied().chain(free).collect());
    let gate = Gate { subnets, covered: &covered, pod_ranges: &orders.header.pod_ranges, callers };
    reconciler.keep_table(gate::TABLE, gate.chains()).await?;
    update(&record, &String::from_iter(covered.iter().map(|address| format!("{address}\n"))))?;

    // The engine stays healthy when a sync fails. But each that succeeds renames its pods' chains, and so changes the digest.
    let stamp = reconciler.disk.path(RUN_DIR, SYNCED);
    update(&stamp, &format!("{:?} {}", listed.as_ref().map(|(_, digest)| digest), attached.is_empty()))?;
    let age = std::fs::metadata(stamp).ok().and_then(|found| found.modified().ok()?.elapsed().ok());
    let why = match request(HEALTH_PORT, Method::GET, "/healthz").await {
        Err(error) => format!("is not running: {error}"),
        Ok(_) if listed.is_none() => "has no rules on the host".into(),
        Ok(_) if !attached.is_empty() && age > Some(STALE) => "has written no rules for five minutes".into(),
        Ok(_) => return Ok(None),
    };
    let effect = "Changes of policy are not enforced, and new pods are cut off: see this node's podnet-policy pod";
    Ok(Some(Reason::AddonDown.problem(format!("the policy engine {why}. {effect}"))))
}

/// Stops the engine and removes its rules, if podnet ever started it here. Another kube-router's are left alone.
pub async fn remove(reconciler: &mut HostReconciler) -> anyhow::Result<()> {
    reconciler.keep_table(gate::TABLE, Vec::new()).await?;
    let file = OrderFile::of(&reconciler.disk, AddonType::Builtin);
    if file.last().is_some() {
        file.clean("")?;
        tokio::time::sleep(3 * POLL).await;
        TRACES.remove(&reconciler.disk).await.context("cannot remove the policy engine's rules")?;
        [COVERED, SYNCED].iter().try_for_each(|name| remove_file(&reconciler.disk.path(RUN_DIR, name)))?;
        remove_file(&file.0.join("orders"))?;
    }
    Ok(())
}

#[async_trait(?Send)]
impl Supervisor for BuiltinAddon {
    async fn run(&self, _: Mode, terms: &str, file: &OrderFile, args: &[String]) -> anyhow::Result<()> {
        let ranges = cidr::split(terms);
        let mut command = tokio::process::Command::new("/usr/local/bin/kube-router");
        for (family, flag) in [(Family::V4, "ipv4"), (Family::V6, "ipv6")] {
            command.arg(format!("--enable-{flag}={}", ranges.iter().any(|range| Family::of_range(*range) == family)));
        }
        command.args(ranges.iter().map(|range| format!("--service-cluster-ip-range={range}")));
        let mut engine = command.args(args).kill_on_drop(true).spawn().context("the image has no kube-router")?;
        while file.last() == Some(Order::Run(terms.into())) {
            if let Some(status) = engine.try_wait()? {
                bail!("kube-router has ended with {status}");
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(engine.kill().await?)
    }

    async fn clean(&self, _: &[IpNet]) -> anyhow::Result<()> {
        bail!("the agent removes the policy engine's rules")
    }
}
