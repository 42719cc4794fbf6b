//! What findings mean for the work: which must be accepted, and how things stand while they stop it.

use std::collections::BTreeSet;

use podnet_crds::Severity;

use crate::model::{CONFIG, Finding, ObjectRef, Reason, Refusals, Standing, covers};

/// Risks that only a running migration can raise.
const LATER: [Reason; 5] = [
    Reason::SilentPod,
    Reason::CheckInconclusive,
    Reason::ConnectionOpen,
    Reason::PodNotResized,
    Reason::WorkloadUnhealthy,
];
/// Risks that a scan of the cluster adds to.
pub const SCANNED: [Reason; 4] =
    [Reason::NamesOldRange, Reason::AddressInNewRange, Reason::UnreadableRange, Reason::Unknown];

/// The Risks that no entry of `accepted` covers.
pub fn unaccepted(findings: &[Finding], accepted: &[String]) -> Vec<Finding> {
    findings
        .iter()
        .filter(|it| it.severity == Severity::Risk && !it.code.is_accepted(&it.object, accepted))
        .cloned()
        .collect()
}

/// A Note for each entry of `accepted` that covers no finding. `has_scan` says that the findings include a scan's.
pub fn unused(findings: &[Finding], accepted: &[String], has_scan: bool) -> Vec<Finding> {
    if accepted.is_empty() {
        return Vec::new();
    }
    let found = Vec::from_iter(findings.iter().map(|it| (it.code.to_string(), &it.object)));
    let fix = "remove it, or write it as Code, Code:Kind/namespace/name or Code:Namespace/name, as a finding has them";
    let mut notes = Vec::new();
    for entry in accepted {
        let code = Reason::from(entry.split(':').next().unwrap_or_default().trim());
        let is_unseen = LATER.contains(&code) || !has_scan && SCANNED.contains(&code);
        if !is_unseen && !found.iter().any(|(code, object)| covers(entry, code, object)) {
            let message = format!("{entry:?} in acceptedRisks matches no finding: {fix}");
            notes.push(Reason::UnusedAcceptance.note(CONFIG, message));
        }
    }
    notes
}

/// The distinct codes of some findings, as text.
pub fn codes(findings: &[Finding]) -> String {
    Vec::from_iter(findings.iter().map(|finding| finding.code.to_string()).collect::<BTreeSet<_>>()).join(", ")
}

/// How a migration stands that these findings, Errors first, stop.
pub fn halt(findings: &[Finding]) -> Standing {
    if let Some(error) = findings.first().filter(|first| first.severity == Severity::Error) {
        return error.code.clone().stalled(&error.message);
    }
    let first = findings.first().map(|risk| format!("; {}: {}", risk.object, risk.message)).unwrap_or_default();
    let fix = "fix these risks, or add them to spec.migration.approval.acceptedRisks";
    Reason::RiskNotAccepted.stalled(format!("{fix}: {}{first}", codes(findings)))
}

/// A finding for each kind that the API server will not show.
pub fn unobserved(refusals: &Refusals) -> Vec<Finding> {
    refusals.iter().map(|(kind, why)| Reason::CannotObserve.error(ObjectRef::fixed(kind, ""), why)).collect()
}

/// How the config stands for those findings.
pub fn blindness(unobserved: &[Finding]) -> Option<Standing> {
    let (first, others) = unobserved.split_first()?;
    let others = if others.is_empty() { String::new() } else { format!("; status.findings has {} more", others.len()) };
    Some(first.code.clone().stalled(format!("{}{others}", first.message)))
}
