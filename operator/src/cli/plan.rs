//! `podnet plan`: runs the operator's Preflight checks from outside, and changes nothing.

use std::fmt::Write;
use std::path::PathBuf;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use kube::{Api, Client};
use serde::Serialize;

use super::output::{Exit, Format};
use super::{config_file, discover, view};
use crate::api::{Cache, Connection, Source, Visitor, describe, status_code};
use crate::migrate::machine;
use crate::plan::{Capacity, Proposal, clashes, codes, unaccepted};
use crate::prelude::*;
use crate::{addons, observe};

const PODS_SHOWN: usize = 20;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
pub struct Args {
    /// The new pod range; one per IP family. A family that is not given keeps its range
    #[arg(long, group = "target", value_name = "CIDR", value_delimiter = ',', value_parser = cidr::parse_pod_range)]
    to: Vec<IpNet>,
    /// A file with the new NetworkConfig or the chart's values, or - for standard input
    #[arg(short, long, group = "target", value_name = "FILE")]
    filename: Option<PathBuf>,
    /// The prefix length of each node's new IPv4 subnet [default: as now]
    #[arg(long, conflicts_with = "filename", value_name = "BITS")]
    node_mask_size_ipv4: Option<u8>,
    /// The prefix length of each node's new IPv6 subnet [default: as now]
    #[arg(long, conflicts_with = "filename", value_name = "BITS")]
    node_mask_size_ipv6: Option<u8>,
    /// The range in use, on a cluster without podnet [default: discovered]
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = cidr::parse)]
    from: Vec<IpNet>,
    /// The output format
    #[arg(short, long, value_enum, default_value = "text")]
    output: Format,
}

#[derive(Serialize)]
enum Verdict {
    Clear,
    NoChange,
    Rollback,
    RisksNotAccepted,
    Blocked,
}

struct Loads<'a> {
    client: Client,
    cache: &'a Cache,
    pending: Vec<LocalBoxFuture<'a, anyhow::Result<()>>>,
}

impl Visitor for Loads<'_> {
    fn visit<K: Source>(&mut self) {
        let (cache, client) = (self.cache, self.client.clone());
        let load = async move {
            let mut result = cache.load(Api::<K>::all(client.clone()), K::params()).await;
            if result.as_ref().is_err_and(|error| status_code(error) == Some(403)) {
                result = cache.load(K::scope(client), K::params()).await;
            }
            let (kind, Err(error)) = (K::kind(&()), result) else { return Ok(()) };
            match status_code(&error) {
                Some(404) if K::group(&()) == "podnet.dev" || K::NEEDS.is_some() => {
                    K::store(&mut cache.lock()).end_list()
                }
                // It stays unlisted, and is reported as unknown.
                Some(403 | 404) if !matches!(&*kind, "Node" | "Pod") => {}
                _ => return Err(anyhow!("cannot list {kind} objects: {}", describe(&error))),
            }
            Ok(())
        };
        self.pending.push(load.boxed_local());
    }
}

pub async fn run(args: Args, connection: &Connection) -> anyhow::Result<Exit> {
    let from_file = args.filename.as_deref().map(config_file::read).transpose()?;
    let cache = Cache::default();
    let mut loads = Loads { client: connection.client().await?, cache: &cache, pending: Vec::new() };
    observe::each_source(&mut loads);
    futures::future::try_join_all(loads.pending).await?;

    let snapshot = cache.lock();
    let applied =
        snapshot.state().map(|state| state.target()).or(snapshot.config().and_then(|c| c.status.applied.as_ref()));
    let known = applied.map(|applied| (applied.clone(), "podnet".to_owned()));
    let found = known.or_else(|| discover::current(&snapshot, &args.from));
    let (mut from, source) = found.context("cannot tell the pod range in use: give it with --from")?;
    let spec = from_file.unwrap_or_else(|| spec_from_flags(&args, &snapshot, &from));
    let to = Network::from_spec(&spec)?;
    let running = snapshot.state().and_then(|state| state.running());
    let rolls_back = running.is_some_and(|m| machine::can_roll_back(m) && m.from == to);
    if let Some(running) = running.filter(|running| running.is_forward() && running.to == to) {
        from = running.from.clone();
    }

    let cluster = Cluster::new(&snapshot, chrono::Utc::now());
    let mut proposal = addons::propose(&cluster, &spec, from, to);
    let needs_approval = !proposal.change.differences.is_empty() && !rolls_back;
    if !needs_approval {
        proposal.findings = if rolls_back { Vec::new() } else { clashes(&cluster, &spec, &proposal.change.to) };
    }
    let advisor = addons::of(spec.addon.kind).advisor;
    proposal.findings.splice(..0, snapshot.state().into_iter().flat_map(|state| advisor.fixed_settings(&spec, state)));
    let risks = unaccepted(&proposal.findings, spec.migration.accepted_risks());
    let (exit, verdict) = match proposal.findings.iter().any(|finding| finding.severity == Severity::Error) {
        true => (Exit::Blocked, Verdict::Blocked),
        false if !risks.is_empty() => (Exit::Pending, Verdict::RisksNotAccepted),
        false if rolls_back => (Exit::Done, Verdict::Rollback),
        false if !needs_approval => (Exit::Done, Verdict::NoChange),
        false => (Exit::Done, Verdict::Clear),
    };
    let report = json!({
        "plan": needs_approval.then_some(&proposal.plan),
        "verdict": verdict,
        "from": proposal.change.from,
        "fromSource": source,
        "to": proposal.change.to,
        "capacity": proposal.capacity,
        "podsToRestart": proposal.pods.iter().map(|(key, _)| key).collect::<Vec<_>>(),
        "findings": proposal.findings,
    });
    let advice = match verdict {
        Verdict::Blocked => "Blocked: fix the Errors above.\n".into(),
        Verdict::Rollback => "This rolls back the running migration, which needs no approval.\n".into(),
        Verdict::NoChange => "Nothing to migrate: this is the network in use.\n".into(),
        _ => approval(&proposal, &risks, applied.is_some() || proposal.change.from.addon != AddonType::default()),
    };
    args.output.print(&report, || text(&proposal, &source, needs_approval) + "\n" + &advice)?;
    Ok(exit)
}

/// The cluster's config, if there is one, with the ranges and masks from the command line.
fn spec_from_flags(args: &Args, snapshot: &Snapshot, from: &Network) -> NetworkConfigSpec {
    let mut spec = snapshot.spec().cloned().unwrap_or_default();
    let kept =
        from.cidrs.iter().filter(|range| args.to.iter().all(|to| Family::of_range(*to) != Family::of_range(**range)));
    spec.pod_network.cidrs = args.to.iter().chain(kept).map(IpNet::to_string).collect();
    spec.pod_network.node_mask_size_ipv4 = args.node_mask_size_ipv4.or(from.node_mask_size_ipv4);
    spec.pod_network.node_mask_size_ipv6 = args.node_mask_size_ipv6.or(from.node_mask_size_ipv6);
    spec.addon.kind = from.addon;
    // Risks accepted for another plan say nothing about this one.
    spec.migration.approval = None;
    spec
}

fn text(proposal: &Proposal, source: &str, has_plan: bool) -> String {
    let mut text = if has_plan { format!("Plan:      {}\n", proposal.plan) } else { String::new() };
    let _ =
        writeln!(text, "From:      {}, according to {source}\nTo:        {}", proposal.change.from, proposal.change.to);
    for capacity in &proposal.capacity {
        let Capacity { cidr, nodes, .. } = capacity;
        let round = |count: u64| if count > 1_000_000_000 { "over a billion".into() } else { count.to_string() };
        let (subnets, pods_per_node) = (round(capacity.subnets), round(capacity.pods_per_node));
        let _ = writeln!(
            text,
            "Capacity:  {cidr} holds {subnets} nodes of {pods_per_node} pods; the cluster has {nodes} nodes"
        );
    }
    let _ = writeln!(text, "Restarts:  {} pods", proposal.pods.len());
    for (key, pod) in proposal.pods.iter().take(PODS_SHOWN) {
        let _ = writeln!(text, "  {key} on {}", pod.node);
    }
    if let Some(rest @ 1..) = proposal.pods.len().checked_sub(PODS_SHOWN) {
        let _ = writeln!(text, "  and {rest} more; -o json lists all");
    }
    text + &view::section("Findings", proposal.findings.iter().map(|it| view::finding(&it.clone().into())), 0)
}

fn approval(proposal: &Proposal, risks: &[Finding], installed: bool) -> String {
    let caveat = format!(
        "podnet does not run this cluster's network, so the id assumes the {:?} addon.\n",
        proposal.change.from.addon
    );
    let caveat = if installed { "" } else { &caveat };
    let all_risks = codes(&unaccepted(&proposal.findings, &[]));
    let lead = if risks.is_empty() { "To approve" } else { "Fix the Risks above, or accept them. To approve" };
    let accepted = if all_risks.is_empty() { all_risks } else { format!("      acceptedRisks: [{all_risks}]\n") };
    format!(
        "{caveat}{lead}, add this to the spec with the new range:\n  migration:\n    approval:\n      plan: {}\n{accepted}",
        proposal.plan
    )
}
