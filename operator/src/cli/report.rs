//! `podnet report`: the record of the running or the last migration, from the stored state.

use std::collections::BTreeSet;

use anyhow::{Context, bail};
use chrono::SecondsFormat;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use podnet_crds::{DatapathChange, Direction, Network, Phase};
use serde_json::{Value, json};

use super::document::{Document, DocumentFormat, span};
use super::output::explained;
use crate::api::timed;
use crate::model::{Items, Migration, State, Stored, Time};
use crate::names;

#[derive(clap::Args)]
pub struct Args {
    /// The output format
    #[arg(short, long, value_enum, default_value = "text")]
    output: DocumentFormat,
}

pub async fn run(args: Args, client: Client) -> anyhow::Result<()> {
    let maps: Api<ConfigMap> = Api::namespaced(client, names::NAMESPACE);
    let map = explained(timed(maps.get_opt(names::STATE_MAP)).await)?;
    let data = map.context("podnet has stored nothing in this cluster: install it, and apply a NetworkConfig")?.data;
    let migration = match State::decode(&data.unwrap_or_default()) {
        Stored::Whole(state) => {
            state.migration.context("no migration has begun: `podnet plan` shows what one would do")?
        }
        Stored::Damaged | Stored::Declared(_) => {
            bail!("the ConfigMap podnet-state was edited: try again once the operator has put it back")
        }
        Stored::Newer(why) => bail!("a later podnet wrote the stored state ({why}): use that release's command line"),
    };
    let report = report(&migration, chrono::Utc::now());
    args.output.print(&report, |is_markdown| write(&report, is_markdown))
}

fn stamp(time: Time) -> String {
    time.to_rfc3339_opts(SecondsFormat::Secs, true)
}

fn report(migration: &Migration, now: Time) -> Value {
    let history = &migration.history;
    let ended = (!migration.is_running()).then_some(migration.entered);
    let seconds = |since: Time, until: Option<Time>| (until.unwrap_or(now) - since).num_seconds().max(0);
    let ends = history.phases.iter().skip(1).map(|next| Some(next.at)).chain([None]);
    let phases = history.phases.iter().zip(ends).filter(|(it, _)| it.phase != Phase::Completed).map(|(it, end)| {
        json!({"phase": it.phase, "direction": it.direction, "started": stamp(it.at), "ended": end.map(stamp), "seconds": seconds(it.at, end)})
    });
    let waits = history.waits.listed.iter().chain(&history.waiting).map(|it| {
        let (kind, seconds) = (if it.stalled { "Halt" } else { "Pause" }, seconds(it.since, it.until));
        json!({"kind": kind, "reason": it.reason, "message": it.message, "started": stamp(it.since), "ended": it.until.map(stamp), "seconds": seconds})
    });
    let mut waited = history.waited.clone();
    history.waiting.iter().for_each(|it| *waited.entry(it.reason.clone()).or_default() += seconds(it.since, None));
    let checks = history
        .checks
        .iter()
        .map(|(phase, it)| json!({"phase": phase, "passed": it.passed, "failed": it.failed, "paths": it.paths}));
    let failures = history.failures.listed.iter().map(|it| json!({"at": stamp(it.at), "message": it.message}));
    let legs = [(Direction::Forward, &history.forward), (Direction::Rollback, &history.rollback)];
    let workloads = legs.iter().flat_map(|(direction, leg)| {
        leg.workloads.iter().filter(|(_, it)| it.restarted > 0).map(move |(object, it)| {
            json!({"object": object, "direction": direction, "pods": it.restarted, "byRollout": it.by_rollout, "ending": it.ending})
        })
    });
    let restarted: u64 = legs.iter().map(|(_, leg)| u64::from(leg.all.restarted)).sum();
    let listed: u64 = legs.iter().flat_map(|(_, leg)| leg.workloads.values()).map(|it| u64::from(it.restarted)).sum();
    json!({
        "plan": migration.plan,
        "from": migration.from,
        "to": migration.to,
        "datapath": migration.datapath,
        "direction": migration.direction,
        "phase": migration.phase,
        "started": stamp(migration.started),
        "ended": ended.map(stamp),
        "seconds": seconds(migration.started, ended),
        "complete": history.is_whole,
        "acceptedRisks": BTreeSet::from_iter(migration.accepted_risks.iter().chain(&history.accepted)),
        "risks": history.risks.listed,
        "risksOmitted": history.risks.omitted,
        "phases": Value::from_iter(phases),
        "waits": Value::from_iter(waits),
        "waitsOmitted": history.waits.omitted,
        "secondsWaited": waited,
        "checks": Value::from_iter(checks),
        "failedChecks": Value::from_iter(failures),
        "failedChecksOmitted": history.failures.omitted,
        "podsRestarted": restarted,
        "restarted": Value::from_iter(workloads),
        "podsOfOtherWorkloads": restarted.saturating_sub(listed),
    })
}

/// Some fields of each entry of a list, as the cells of a table.
fn rows<const N: usize>(list: &Value, fields: [&'static str; N]) -> impl Iterator<Item = [String; N]> {
    list.items().map(move |entry| {
        fields.map(|field| match &entry[field] {
            Value::String(text) => text.clone(),
            Value::Null => "not yet".into(),
            Value::Bool(holds) => if *holds { "yes" } else { "no" }.into(),
            number if field == "seconds" => span(number.as_i64().unwrap_or(0)),
            other => other.to_string(),
        })
    })
}

fn write(report: &Value, is_markdown: bool) -> String {
    let text = |field: &str| report[field].as_str().unwrap_or_default();
    let count = |field: &str| report[field].as_u64().unwrap_or(0) as usize;
    let [from, to] =
        ["from", "to"].map(|side| serde_json::from_value::<Network>(report[side].clone()).unwrap_or_default());
    let mut document = Document::new(is_markdown, &format!("Record of migration {}", text("plan")));
    let standing = match (text("direction") == "Forward", text("ended")) {
        (true, "") => format!("It is in {}", text("phase")),
        (false, "") => format!("It is being rolled back, and is in {}", text("phase")),
        (true, ended) => format!("It was completed at {ended}"),
        (false, ended) => format!("It was rolled back, and ended at {ended}"),
    };
    let (started, length) = (text("started"), span(count("seconds") as i64));
    document.paragraph(&match serde_json::from_value::<DatapathChange>(report["datapath"].clone()) {
        Ok(datapath) => format!("From {} to {}, in {to}.", datapath.from, datapath.to),
        Err(_) => format!("From {from} ({:?}) to {to} ({:?}).", from.addon, to.addon),
    });
    document.paragraph(&format!("It began at {started}. {standing}, after {length}."));
    if report["complete"] == false {
        document.paragraph(
            "This record lacks its beginning: an earlier release began the migration, or the stored state was lost.",
        );
    }
    document.heading("Accepted Risks");
    let accepted = Vec::from_iter(report["acceptedRisks"].items().filter_map(Value::as_str)).join(", ");
    document.paragraph(&format!("Accepted: {}.", if accepted.is_empty() { "none" } else { &accepted }));
    document.table(
        ["Risk", "Object", "Finding"],
        rows(&report["risks"], ["code", "object", "message"]),
        count("risksOmitted"),
    );
    document.heading("Phases");
    let phases = rows(&report["phases"], ["phase", "direction", "started", "ended", "seconds"]);
    document.table(["Phase", "Direction", "Began", "Ended", "Time"], phases, 0);
    document.heading("Pauses and halts");
    let totals = report["secondsWaited"].as_object().into_iter().flatten();
    let totals =
        Vec::from_iter(totals.map(|(reason, it)| format!("{reason} {}", span(it.as_i64().unwrap_or(0))))).join(", ");
    document.paragraph(&format!("In all: {}.", if totals.is_empty() { "none" } else { &totals }));
    let waits = rows(&report["waits"], ["kind", "reason", "started", "ended", "seconds", "message"]);
    document.table(["Kind", "Reason", "Began", "Ended", "Time", "Status"], waits, count("waitsOmitted"));
    document.heading("Checks");
    if report["checks"].items().len() == 0 {
        document.paragraph("None has been recorded.");
    }
    document.table(
        ["Phase", "Passed", "Failed", "Most paths"],
        rows(&report["checks"], ["phase", "passed", "failed", "paths"]),
        0,
    );
    document.table(
        ["Failed at", "First failure"],
        rows(&report["failedChecks"], ["at", "message"]),
        count("failedChecksOmitted"),
    );
    document.heading("Restarts");
    document.paragraph(&format!("Pods restarted: {}.", count("podsRestarted")));
    let restarted = rows(&report["restarted"], ["object", "direction", "pods", "byRollout", "ending"]);
    let restarted = restarted.map(|[object, direction, pods, by_rollout, ending]| {
        let how = match (ending.as_str(), by_rollout.as_str()) {
            ("Finished", _) => "Ran to its end",
            ("CutShort", _) => "Evicted before its end",
            (_, "yes") => "Rollout",
            _ => "Restarted",
        };
        [object, direction, pods, how.into()]
    });
    document.table(["Workload", "Direction", "Pods", "How"], restarted, count("podsOfOtherWorkloads"));
    document.finish()
}
