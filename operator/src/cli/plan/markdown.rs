//! A plan for a pull request or a change ticket.

use std::collections::BTreeSet;

use podnet_crds::{DatapathChange, MOST_ACCEPTED_RISKS, PausePoint, Severity, Window};
use serde_json::json;

use super::outcome::{PlanOutput, Verdict};
use super::schedule::{Estimate, Restart};
use crate::cli::document::{Document, span};
use crate::model::{Finding, Time};
use crate::plan::{codes, unaccepted};

/// The most workloads, and the most Notes, that are listed. Every Error and Risk is.
const ROWS: usize = 200;

/// The plan in Markdown. `addons` names the origin's and the target's.
pub fn markdown(
    outcome: &PlanOutput,
    addons: [&str; 2],
    restarts: &[Restart],
    estimate: &Estimate,
    now: Time,
) -> String {
    let (PlanOutput { proposal, spec, source, .. }, verdict) = (outcome, outcome.verdict());
    let (from, to, pace) = (&proposal.change.from, &proposal.change.to, &spec.migration);
    let mut document =
        Document::new(true, &format!("Pod network plan {}", outcome.plan().unwrap_or("(nothing to approve)")));
    document.paragraph(&format!("From {from} ({}), according to {source}, to {to} ({}).", addons[0], addons[1]));
    if let Some(DatapathChange { from, to }) = proposal.change.datapath {
        document.paragraph(&format!("The datapath changes from {from} to {to}."));
    }
    document.paragraph(match verdict {
        Verdict::Clear => "Verdict: nothing blocks this plan.",
        Verdict::NoChange => "Verdict: there is nothing to migrate.",
        Verdict::Rollback => "Verdict: this rolls back the running migration, which needs no approval.",
        Verdict::RisksNotAccepted => "Verdict: some Risks must be fixed or accepted.",
        Verdict::Blocked => "Verdict: blocked until the Errors are fixed.",
    });
    findings(&mut document, outcome);
    document.heading("What restarts");
    document.paragraph(&format!("Pods that restart: {}.", proposal.pods.len()));
    let pauses = |name: &str| pace.waves.iter().any(|wave| wave.name == name && wave.pause_after);
    let row = |it: &Restart| {
        let wave = it
            .wave
            .as_deref()
            .map_or("all".into(), |it| format!("{it}{}", if pauses(it) { ", then a pause" } else { "" }));
        [wave, it.object.clone(), it.pods.to_string(), it.by.into()]
    };
    document.table(
        ["Wave", "Workload", "Pods", "By"],
        restarts.iter().take(ROWS).map(row),
        restarts.len().saturating_sub(ROWS),
    );
    if outcome.plan().is_none() {
        return document.finish();
    }
    document.heading("Time");
    document.paragraph(&format!("Estimate: about {} of work.", span((estimate.seconds + 59) / 60 * 60)));
    document.paragraph(&format!("Its basis: {}.", estimate.basis));
    let window = |it: &Window| [it.start.clone(), it.duration.clone(), it.time_zone.clone().unwrap_or("UTC".into())];
    document.table(["Window opens", "For", "Time zone"], pace.windows.iter().map(window), 0);
    if let Some(opening) = Window::next_opening(&pace.windows, now) {
        document.paragraph(&format!("No window is open now, and {opening}."));
    }
    document.heading("The way back");
    let hold = if pace.pause_before.contains(&PausePoint::Retiring) {
        "The migration holds before Retiring until you release it."
    } else {
        "To hold the migration before that, add Retiring to spec.migration.pauseBefore."
    };
    document.paragraph(&format!(
        "To roll back, apply the values below. That needs no approval and waits for no window, and the pods that had moved \
         restart again. From Retiring on, going back is a new migration. {hold}"
    ));
    let mut network = json!(from);
    network.as_object_mut().and_then(|fields| fields.remove("addon"));
    let settings = proposal.change.datapath.iter().flat_map(|it| it.from.addon_fields());
    let addon =
        settings.fold(format!("type: {:?}", from.addon), |all, (name, value)| format!("{all}, {name}: {value}"));
    document.yaml(&format!("spec:\n  podNetwork: {network}\n  addon: {{{addon}}}\n"));
    if verdict != Verdict::Blocked {
        document.heading("Approval");
        if proposal.change.needs_approval() {
            document.yaml(&approval(outcome));
        } else {
            document.paragraph(super::NO_APPROVAL);
        }
    }
    document.finish()
}

fn findings(document: &mut Document, outcome: &PlanOutput) {
    let of = |severity| outcome.proposal.findings.iter().filter(move |it| it.severity == severity);
    let row = |it: &Finding| [it.code.to_string(), it.object.to_string(), it.message.clone()];
    if of(Severity::Error).next().is_some() {
        document.heading("Errors");
        document.table(["Code", "Object", "Finding"], of(Severity::Error).map(row), 0);
    }
    document.heading("Risks");
    document.paragraph(&format!("Risks found: {}.", of(Severity::Risk).count()));
    let risk = |it: &Finding| {
        let ([code, object, message], accepted) = (row(it), outcome.spec.migration.accepted_risks());
        [code, object, message, if it.code.is_accepted(&it.object, accepted) { "yes" } else { "no" }.into()]
    };
    document.table(["Code", "Object", "Finding", "Accepted"], of(Severity::Risk).map(risk), 0);
    if let notes @ 1.. = of(Severity::Note).count() {
        document.heading("Notes");
        document.table(
            ["Code", "Object", "Finding"],
            of(Severity::Note).take(ROWS).map(row),
            notes.saturating_sub(ROWS),
        );
    }
}

/// Accepts each Risk on its own object, or by its code if there are too many for that.
fn approval(outcome: &PlanOutput) -> String {
    let risks = unaccepted(&outcome.proposal.findings, &[]);
    let entries = BTreeSet::from_iter(risks.iter().map(|it| json!(format!("{}:{}", it.code, it.object)).to_string()));
    let accepted = match entries.len() {
        0 => String::new(),
        1..=MOST_ACCEPTED_RISKS => {
            entries.iter().fold("      acceptedRisks:\n".into(), |all, it| format!("{all}        - {it}\n"))
        }
        _ => format!("      acceptedRisks: [{}]\n", codes(&risks)),
    };
    format!("spec:\n  migration:\n    approval:\n      plan: {}\n{accepted}", outcome.proposal.plan)
}
