//! From the trials of `podnet check` to what failed, and the likely cause. No I/O.

use std::fmt;

use serde::Serialize;
use strum::VariantArray;

use super::trials::{Kind, Site, Trial};
use crate::cli::output::table;
use crate::prelude::*;

/// The most failures of one kind and cause in the text.
const ROWS: usize = 4;

/// What is known of the cluster.
pub struct Setting<'a> {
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
    check: Kind,
    passed: usize,
    failed: usize,
    /// Why nothing was tried.
    #[serde(skip_serializing_if = "Option::is_none")]
    skipped: Option<&'static str>,
}

#[derive(Serialize)]
struct Failure {
    check: Kind,
    from: String,
    to: String,
    error: String,
    cause: String,
}

fn has_failed(trial: &&Trial) -> bool {
    trial.was_run && trial.failure.is_some()
}

/// A trial's kind, its two ends and its family.
type Key<'a> = (Option<Kind>, &'a str, &'a str, Option<Family>);

/// The trials, by what they tried.
struct Results<'a>(BTreeMap<Key<'a>, &'a Trial>);

impl Results<'_> {
    /// Whether the path that `trial` takes has failed in another kind of check.
    fn fails_too(&self, kind: Kind, trial: &Trial) -> bool {
        self.0.get(&(Some(kind), &trial.from, &trial.to, trial.family)).is_some_and(has_failed)
    }

    /// How a path between pods loses packets.
    fn symptom(&self, trial: &Trial) -> Option<Symptom> {
        let hosts_answer = self.0.get(&(None, &trial.from, &trial.to, None)).is_some_and(|it| it.failure.is_none());
        match trial.kind? {
            Kind::SameNode => Some(Symptom::Forwarding),
            Kind::AcrossNodes => Some(if hosts_answer { Symptom::Filtered } else { Symptom::Silent }),
            Kind::FullSize if !self.fails_too(Kind::AcrossNodes, trial) => Some(Symptom::TooLarge),
            _ => None,
        }
    }
}

pub fn diagnose(setting: &Setting, sites: &[Site], trials: &[Trial]) -> Diagnosis {
    let results = Results(trials.iter().map(|it| ((it.kind, &*it.from, &*it.to, it.family), it)).collect());
    let losses = trials.iter().filter(has_failed).filter_map(|it| {
        let family = if it.family == Some(Family::V6) { "IPv6" } else { "IPv4" };
        Some(Loss { from: &it.from, to: &it.to, symptom: results.symptom(it)?, family, size: None })
    });
    let blamed = blame(&Vec::from_iter(losses));
    let carrier = setting.carrier.as_deref().unwrap_or("the addon's traffic between the nodes");
    let of_node = |node: &str| Some(format!("{node}: {}", explain(node, blamed.get(node)?, carrier).1));
    let pods = || sites.iter().flat_map(|site| site.pods.iter().flatten());
    let policies = setting.snapshot.policies.in_namespace(setting.namespace);
    let policies = policies.filter(|(_, policy)| pods().any(|(_, pod)| policy.selector.matches(&pod.shape.labels)));
    let policies = some_of(policies.map(|(key, _)| key));

    let cause = |kind: Kind, trial: &Trial| {
        let is_lost = [Kind::SameNode, Kind::AcrossNodes].into_iter().any(|kind| results.fails_too(kind, trial));
        let of_path = || of_node(&trial.to).into_iter().chain(of_node(&trial.from)).min();
        let others = || trials.iter().filter(|it| (it.kind, &it.to) == (trial.kind, &trial.to));
        let own = match kind {
            _ if !trial.was_run => {
                return format!("the API server cannot run a command on {}: check its kubelet", trial.from);
            }
            _ if is_lost || kind == Kind::FullSize => of_path(),
            Kind::SourceAddress => {
                Some("something masquerades traffic between pods: take the pod range out of that rule".into())
            }
            Kind::PodToService => {
                Some(format!("pods reach the backend directly, so check kube-proxy on {}", trial.from))
            }
            Kind::HostToService => Some(format!("check kube-proxy on {}, and rp_filter on both nodes", trial.from)),
            Kind::Dns if !blamed.is_empty() => {
                of_node(&trial.from).or(Some("a DNS pod may be behind a broken path".into()))
            }
            Kind::Dns => Some(format!("check the pods behind Service {}, and kubelet's clusterDNS", trial.to)),
            _ if others().any(|it| it.failure.is_none()) => of_node(&trial.from)
                .or(Some("it answers other nodes: check allow-lists and firewalls for these".into())),
            _ => Some("it fails from every node: check that it is up, and that it admits the pod range".into()),
        };
        let policy = format!(
            "if the NetworkPolicy {policies} is enforced, it may deny the test pods: try another --namespace. Otherwise, "
        );
        [if policies.is_empty() { String::new() } else { policy }, own.unwrap_or_default()].concat()
    };
    let mut failures = Vec::from_iter(sites.iter().filter_map(|site| {
        let (cause, error) = (site.pods.as_ref().err()?.clone(), "nothing was tested there".into());
        Some(Failure { check: Kind::PodStart, from: site.node.clone(), to: String::new(), error, cause })
    }));
    // Over a path that carries nothing, these two say nothing.
    let is_moot = |it: &Trial| {
        matches!(it.kind, Some(Kind::FullSize | Kind::SourceAddress)) && results.fails_too(Kind::AcrossNodes, it)
    };
    failures.extend(trials.iter().filter(|trial| !is_moot(trial)).filter_map(|trial| {
        let (check, error) = (trial.kind?, format!("{}: {}", trial.attempt, trial.failure.as_ref()?));
        Some(Failure { check, from: trial.from.clone(), to: trial.to.clone(), error, cause: cause(check, trial) })
    }));
    failures.sort_by_key(|failure| failure.check);

    let count = |&check: &Kind| {
        let passed = match check {
            Kind::PodStart => sites.iter().filter(|site| site.pods.is_ok()).count(),
            _ => trials.iter().filter(|it| it.kind == Some(check) && it.failure.is_none()).count(),
        };
        let failed = failures.iter().filter(|failure| failure.check == check).count();
        let skipped = (passed + failed == 0).then_some(match check {
            _ if trials.is_empty() => "no pod started",
            Kind::Dns => "the cluster has no DNS Service",
            Kind::Target => "spec.checks.targets has none",
            _ => "no two nodes could be tested",
        });
        Count { check, passed, failed, skipped }
    };
    let (nodes, checks) =
        (sites.iter().map(|site| site.node.clone()).collect(), Kind::VARIANTS.iter().map(count).collect());
    Diagnosis { passed: failures.is_empty(), nodes, nodes_omitted: setting.total - sites.len(), checks, failures }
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
