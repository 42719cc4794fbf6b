//! From the trials of `podnet check` to what failed, and the likely cause. No I/O.

use std::collections::{BTreeMap, HashSet};
use std::fmt;

use podnet_crds::cidr::Family;
use serde::Serialize;
use strum::VariantArray;

use super::trials::{Site, Trial, TrialKind};
use crate::cli::output::table;
use crate::model::blame;
use crate::model::{Loss, Snapshot, Symptom, explain, some_of};

/// The most failures of one kind and cause in the text.
const ROWS: usize = 4;

/// What is known of the cluster.
pub struct ClusterFacts<'a> {
    pub snapshot: &'a Snapshot,
    pub namespace: &'a str,
    /// What the addon's traffic travels as, if podnet runs it.
    pub carrier: Option<String>,
    /// How many nodes could have been tested.
    pub total: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Diagnosis {
    pub passed: bool,
    nodes: Vec<String>,
    nodes_omitted: usize,
    checks: Vec<Count>,
    failures: Vec<Failure>,
}

#[derive(Serialize)]
struct Count {
    check: TrialKind,
    passed: usize,
    failed: usize,
    /// Why nothing was tried.
    #[serde(skip_serializing_if = "Option::is_none")]
    skipped: Option<&'static str>,
}

#[derive(Serialize)]
struct Failure {
    check: TrialKind,
    from: String,
    to: String,
    error: String,
    cause: String,
}

fn has_failed(trial: &&Trial) -> bool {
    trial.was_run && trial.failure.is_some()
}

/// A trial's kind, its two ends and its family.
type Key<'a> = (Option<TrialKind>, &'a str, &'a str, Option<Family>);

/// The trials, by what they tried.
struct Results<'a>(BTreeMap<Key<'a>, &'a Trial>);

impl Results<'_> {
    /// Whether the path that `trial` takes has failed in another kind of check.
    fn fails_too(&self, kind: TrialKind, trial: &Trial) -> bool {
        self.0.get(&(Some(kind), &trial.from, &trial.to, trial.family)).is_some_and(has_failed)
    }

    /// How a path between pods loses packets.
    fn symptom(&self, trial: &Trial) -> Option<Symptom> {
        let hosts_answer = self.0.get(&(None, &trial.from, &trial.to, None)).is_some_and(|it| it.failure.is_none());
        match trial.kind? {
            TrialKind::SameNode => Some(Symptom::Forwarding),
            TrialKind::AcrossNodes => Some(if hosts_answer { Symptom::Filtered } else { Symptom::Silent }),
            TrialKind::FullSize if !self.fails_too(TrialKind::AcrossNodes, trial) => Some(Symptom::TooLarge),
            _ => None,
        }
    }
}

/// What the likely cause of a failure is drawn from.
struct Observations<'a> {
    trials: &'a [Trial],
    results: &'a Results<'a>,
    blamed: BTreeMap<&'a str, Vec<Loss<'a>>>,
    carrier: &'a str,
    /// The names of the NetworkPolicies that select a test pod.
    policies: String,
}

impl Observations<'_> {
    fn cause(&self, kind: TrialKind, trial: &Trial) -> String {
        if !trial.was_run {
            return format!("the API server cannot run a command on {}: check its kubelet", trial.from);
        }
        let (cause, policies) = (self.network_cause(kind, trial), &self.policies);
        if policies.is_empty() {
            return cause;
        }
        format!(
            "if the NetworkPolicy {policies} is enforced, it may deny the test pods: try another --namespace. Otherwise, {cause}"
        )
    }

    fn network_cause(&self, kind: TrialKind, trial: &Trial) -> String {
        let is_lost =
            self.results.fails_too(TrialKind::SameNode, trial) || self.results.fails_too(TrialKind::AcrossNodes, trial);
        if is_lost || kind == TrialKind::FullSize {
            let faults = [self.fault_of(&trial.to), self.fault_of(&trial.from)];
            return faults.into_iter().flatten().min().unwrap_or_default();
        }
        match kind {
            TrialKind::SourceAddress => {
                "something masquerades traffic between pods: take the pod range out of that rule".into()
            }
            TrialKind::PodToService => {
                format!("pods reach the backend directly, so check kube-proxy on {}", trial.from)
            }
            TrialKind::HostToService => format!("check kube-proxy on {}, and rp_filter on both nodes", trial.from),
            TrialKind::Dns if !self.blamed.is_empty() => {
                self.fault_of(&trial.from).unwrap_or("a DNS pod may be behind a broken path".into())
            }
            TrialKind::Dns => format!("check the pods behind Service {}, and kubelet's clusterDNS", trial.to),
            _ if self.answers_others(trial) => self
                .fault_of(&trial.from)
                .unwrap_or("it answers other nodes: check allow-lists and firewalls for these".into()),
            _ => "it fails from every node: check that it is up, and that it admits the pod range".into(),
        }
    }

    fn fault_of(&self, node: &str) -> Option<String> {
        let (_, message) = explain(node, self.blamed.get(node)?, self.carrier);
        Some(format!("{node}: {message}"))
    }

    fn answers_others(&self, trial: &Trial) -> bool {
        self.trials.iter().any(|it| it.kind == trial.kind && it.to == trial.to && it.failure.is_none())
    }
}

pub fn diagnose(setting: &ClusterFacts, sites: &[Site], trials: &[Trial]) -> Diagnosis {
    let results = Results(trials.iter().map(|it| ((it.kind, &*it.from, &*it.to, it.family), it)).collect());
    let mut losses = Vec::new();
    for trial in trials.iter().filter(has_failed) {
        let Some(symptom) = results.symptom(trial) else { continue };
        let family = if trial.family == Some(Family::V6) { "IPv6" } else { "IPv4" };
        losses.push(Loss { from: &trial.from, to: &trial.to, symptom, family, size: None });
    }
    let evidence = Observations {
        trials,
        results: &results,
        blamed: blame(&losses),
        carrier: setting.carrier.as_deref().unwrap_or("the addon's traffic between the nodes"),
        policies: selecting_policies(setting, sites),
    };
    let failures = failures(sites, &evidence);
    Diagnosis {
        passed: failures.is_empty(),
        nodes: sites.iter().map(|site| site.node.clone()).collect(),
        nodes_omitted: setting.total - sites.len(),
        checks: TrialKind::VARIANTS.iter().map(|check| count(*check, sites, trials, &failures)).collect(),
        failures,
    }
}

fn selecting_policies(setting: &ClusterFacts, sites: &[Site]) -> String {
    let mut keys = Vec::new();
    for (key, policy) in setting.snapshot.policies.in_namespace(setting.namespace) {
        let mut pods = sites.iter().flat_map(|site| site.pods.iter().flatten());
        if pods.any(|(_, pod)| policy.selector.matches(&pod.template.labels)) {
            keys.push(key);
        }
    }
    some_of(keys)
}

fn failures(sites: &[Site], evidence: &Observations) -> Vec<Failure> {
    let mut failures = Vec::new();
    for site in sites {
        if let Err(cause) = &site.pods {
            failures.push(Failure {
                check: TrialKind::PodStart,
                from: site.node.clone(),
                to: String::new(),
                error: "nothing was tested there".into(),
                cause: cause.clone(),
            });
        }
    }
    for trial in evidence.trials {
        let (Some(check), Some(failure)) = (trial.kind, &trial.failure) else { continue };
        // Over a path that carries nothing, these two say nothing.
        if matches!(check, TrialKind::FullSize | TrialKind::SourceAddress)
            && evidence.results.fails_too(TrialKind::AcrossNodes, trial)
        {
            continue;
        }
        failures.push(Failure {
            check,
            from: trial.from.clone(),
            to: trial.to.clone(),
            error: format!("{}: {failure}", trial.attempt),
            cause: evidence.cause(check, trial),
        });
    }
    failures.sort_by_key(|failure| failure.check);
    failures
}

fn count(check: TrialKind, sites: &[Site], trials: &[Trial], failures: &[Failure]) -> Count {
    let passed = match check {
        TrialKind::PodStart => sites.iter().filter(|site| site.pods.is_ok()).count(),
        _ => trials.iter().filter(|it| it.kind == Some(check) && it.failure.is_none()).count(),
    };
    let failed = failures.iter().filter(|failure| failure.check == check).count();
    let skipped = match check {
        _ if passed + failed > 0 => None,
        _ if trials.is_empty() => Some("no pod started"),
        TrialKind::Dns => Some("the cluster has no DNS Service"),
        TrialKind::Target => Some("spec.checks.targets has none"),
        _ => Some("no two nodes could be tested"),
    };
    Count { check, passed, failed, skipped }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = self.checks.iter().map(|it| {
            let result = match it.skipped {
                Some(why) => format!("not tested: {why}"),
                None if it.failed == 0 => format!("{} passed", it.passed),
                None => format!("{} of {} FAILED", it.failed, it.passed + it.failed),
            };
            [it.check.to_string(), result]
        });
        writeln!(f, "{}", table(["CHECK", "RESULT"], counts))?;
        let mut seen = HashSet::new();
        for cause in self.failures.iter().map(|failure| &failure.cause).filter(|cause| seen.insert(*cause)) {
            let own = Vec::from_iter(self.failures.iter().filter(|failure| failure.cause == *cause));
            let shown = Vec::from_iter(own.chunk_by(|a, b| a.check == b.check).flat_map(|like| like.iter().take(ROWS)));
            let rows = shown.iter().map(|it| [it.check.to_string(), it.from.clone(), it.to.clone(), it.error.clone()]);
            writeln!(f, "\n{}", table(["FAILED", "FROM", "TO", "ERROR"], rows))?;
            if own.len() > shown.len() {
                writeln!(f, "and {} more, which -o json lists", own.len() - shown.len())?;
            }
            writeln!(f, "Likely cause: {cause}")?;
        }
        let (tested, verdict) = (self.nodes.len(), if self.passed { "Passed" } else { "Failed" });
        writeln!(f, "\n{verdict}. {tested} of {} nodes were tested.", tested + self.nodes_omitted)
    }
}
