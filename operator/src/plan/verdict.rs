//! What findings mean for the work: which must be accepted, and how things stand while they stop it.

use crate::prelude::*;

/// The Risks whose code is not among `accepted`.
pub fn unaccepted(findings: &[Finding], accepted: &[String]) -> Vec<Finding> {
    findings.iter().filter(|f| f.severity == Severity::Risk && !f.code.is_among(accepted)).cloned().collect()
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
