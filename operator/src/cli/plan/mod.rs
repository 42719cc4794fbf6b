//! `podnet plan`: runs the operator's Preflight checks from outside, and changes nothing.

mod discover;
mod load;
mod markdown;
mod outcome;
mod schedule;

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::anyhow;
use ipnet::IpNet;
use kube::Client;
use outcome::{PlanOutput, Request, Verdict, outcome};
use podnet_crds::{DatapathChange, RestartMode, WaveStatus, cidr};
use serde_json::{Value, json};

use super::document::DocumentFormat;
use super::output::Exit;
use super::{config_file, view};
use crate::addons;
use crate::api::{Connection, describe, has_right, timed};
use crate::model::{Cluster, Finding, ROLL_OUT, Reason, Running, Snapshot};
use crate::plan::{
    Capacity, Dependents, Proposal, SCANNED, Waves, codes, needed_rights, not_permitted, unaccepted, unused,
};
use crate::scan::Scanner;

const PODS_SHOWN: usize = 20;
const NO_APPROVAL: &str = "This needs no approval: it begins when you apply the spec.";

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
pub struct Args {
    /// The new pod ranges. A family that is not given keeps its own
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
    output: DocumentFormat,
}

pub async fn run(args: Args, connection: &Connection) -> anyhow::Result<Exit> {
    let request = match args.filename.as_deref().map(config_file::read).transpose()? {
        Some(spec) => Request::Spec(Box::new(spec)),
        None => Request::Ranges(&args.to, args.node_mask_size_ipv4, args.node_mask_size_ipv6),
    };
    let client = connection.client().await?;
    let mut snapshot = load::snapshot(&client).await?;
    let asked = if let Request::Spec(spec) = &request { Some(&**spec) } else { snapshot.spec() };
    // Before podnet is installed, its rights say nothing.
    if asked.is_some_and(|spec| spec.migration.restart == RestartMode::Rollout) && snapshot.state().is_some() {
        let answer = timed(has_right(&client, ROLL_OUT, true)).await;
        snapshot.memory.rights.extend(answer.map(|is_allowed| (ROLL_OUT, (is_allowed, chrono::Utc::now()))));
    }
    let (cluster, running) = (Cluster::new(&snapshot, chrono::Utc::now()), addons::running(&snapshot));
    let mut outcome = outcome(&cluster, &running, &request, &args.from)?;
    if outcome.is_move && snapshot.state().is_some() {
        let finding = missing_rights(&client, &outcome).await;
        outcome.proposal.findings.extend(finding);
    }
    if outcome.is_move && outcome.proposal.change.needs_scan() {
        add_dependents(&client, &snapshot, &running, &mut outcome.proposal).await?;
        let findings = &mut outcome.proposal.findings;
        findings.retain(|finding| finding.code != Reason::UnusedAcceptance);
        findings.extend(unused(findings, outcome.spec.migration.accepted_risks(), true));
    }
    outcome.proposal.findings.sort_by_key(|finding| finding.severity);

    let (PlanOutput { proposal, source, foreign, .. }, verdict) = (&outcome, outcome.verdict());
    let (plan, (restarts, estimate)) = (outcome.plan(), schedule::schedule(&cluster, &outcome.spec, proposal));
    let waves = Waves::planned(&snapshot, &outcome.spec.migration, proposal).count(&proposal.pods);
    let mut report = json!({
        "plan": if proposal.change.needs_approval() { plan } else { None },
        "verdict": verdict,
        "from": proposal.change.from,
        "fromSource": source,
        "to": proposal.change.to,
        "datapath": proposal.change.datapath,
        "capacity": proposal.capacity,
        "podsToRestart": proposal.pods.iter().map(|(key, _)| key).collect::<Vec<_>>(),
        "restarts": restarts,
        "waves": Value::from_iter(waves.iter().map(|it| json!({"name": it.name, "pods": it.pods_total}))),
        "estimate": plan.and(Some(&estimate)),
        "findings": proposal.findings,
    });
    if let Some(name) = foreign {
        let sides = if matches!(request, Request::Spec(_)) { &["from"][..] } else { &["from", "to"] };
        sides.iter().for_each(|side| report[side]["addon"] = json!(name));
    }
    let (exit, advice) = match verdict {
        Verdict::Blocked => (Exit::Blocked, "Blocked: fix the Errors above.\n".into()),
        Verdict::Rollback => (Exit::Done, "This rolls back the running migration, which needs no approval.\n".into()),
        Verdict::NoChange => (Exit::Done, "Nothing to migrate: this is the network in use.\n".into()),
        Verdict::RisksNotAccepted => {
            (Exit::Pending, approval(proposal, "Fix the Risks above, or accept them. To approve"))
        }
        Verdict::Clear if !proposal.change.needs_approval() => (Exit::Done, format!("{NO_APPROVAL}\n")),
        Verdict::Clear => (Exit::Done, approval(proposal, "To approve")),
    };
    let addons = ["from", "to"].map(|side| report[side]["addon"].as_str().unwrap_or_default());
    args.output.print(&report, |is_markdown| {
        if is_markdown {
            markdown::markdown(&outcome, addons, &restarts, &estimate, cluster.now)
        } else {
            text(proposal, addons[0], source, plan, &waves) + "\n" + &advice
        }
    })?;
    Ok(exit)
}

/// The Error for the rights that the operator lacks, if the user may ask about those.
async fn missing_rights(client: &Client, outcome: &PlanOutput<'_>) -> Option<Finding> {
    let (change, mut lacking) = (&outcome.proposal.change, Vec::new());
    for right in needed_rights(change, &outcome.spec, addons::of(change.to.addon).preflight) {
        if !timed(has_right(client, right, true)).await.ok()? {
            lacking.push(right);
        }
    }
    not_permitted(&lacking)
}

/// Adds what a scan of the whole cluster finds, as the operator does.
async fn add_dependents(
    client: &Client,
    snapshot: &Snapshot,
    running: &[Running],
    proposal: &mut Proposal<'_>,
) -> anyhow::Result<()> {
    let scanned = Scanner::for_user(snapshot, &proposal.change, client.default_namespace()).run(client).await;
    let scanned = scanned.map_err(|error| anyhow!("cannot search the cluster: {}", describe(&error)))?;
    let mut found = Dependents::new(snapshot, &proposal.change, running);
    proposal.findings.extract_if(.., |it| SCANNED.contains(&it.code)).chain(scanned).for_each(|it| found.add(it));
    proposal.findings.extend(found.findings());
    Ok(())
}

fn text(proposal: &Proposal, addon: &str, source: &str, plan: Option<&str>, waves: &[WaveStatus]) -> String {
    let mut text = plan.map(|plan| format!("Plan:      {plan}\n")).unwrap_or_default();
    let (from, to) = (&proposal.change.from, &proposal.change.to);
    let _ = writeln!(text, "Addon:     {addon}\nFrom:      {from}, according to {source}\nTo:        {to}");
    if let Some(DatapathChange { from, to }) = proposal.change.datapath {
        let _ = writeln!(text, "Datapath:  from {from} to {to}");
    }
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
    text += &view::section("Waves", waves.iter().map(|it| format!("{}: {} pods", it.name, it.pods_total)), 0);
    text + &view::section("Findings", proposal.findings.iter().map(|it| view::finding(&it.clone().into())), 0)
}

fn approval(proposal: &Proposal, lead: &str) -> String {
    let all_risks = codes(&unaccepted(&proposal.findings, &[]));
    let accepted = if all_risks.is_empty() { all_risks } else { format!("      acceptedRisks: [{all_risks}]\n") };
    format!(
        "{lead}, add this to the spec with the change:\n  migration:\n    approval:\n      plan: {}\n{accepted}",
        proposal.plan
    )
}
