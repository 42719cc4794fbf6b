//! Runs every check of a change.

use podnet_crds::NetworkConfigSpec;

use super::{Capacity, Change, Pair, capacity, clashes, components, mentions, plan_id, pods, policies, ranges, sides};
use crate::model::{Cluster, Finding, Install, KeyedPod, Obstacle, Reason, Survey, Template, some_of};

/// Examines a change. The operator and `podnet plan` both do so here.
pub fn examine<'a>(
    cluster: &Cluster<'a>,
    spec: &NetworkConfigSpec,
    change: Change,
    pair: Pair,
    survey: &Survey,
) -> Proposal<'a> {
    let moves = |(_, pod): &KeyedPod| !pod.is_probe() && pod.addresses.iter().any(|address| change.moves(*address));
    let (plan, pods) = (plan_id(&change.from, &change.to), cluster.addressed_pods().filter(moves).collect());
    let proposal = Proposal { plan, pods, capacity: capacity(cluster, spec, &change.to), change, findings: Vec::new() };
    let mut findings = [
        clashes(cluster, spec, &proposal.change.to),
        ranges::fit(cluster, &proposal),
        pair.refusal.map_or_else(|| sides::side_by_side(cluster, spec, &proposal), |refusal| vec![refusal]),
        ranges::host_routes(cluster, &proposal.change),
        pods::disruption(cluster, &proposal),
        pods::webhooks(cluster, &proposal),
        policies::ip_blocks(cluster, &proposal.change),
        components::kube_proxy(cluster, spec, &proposal.change),
        pair.origin.check_origin(cluster, &proposal),
        pair.target.check_target(cluster, spec, &proposal),
        mentions::old_range(cluster, spec, &proposal.change, survey),
    ]
    .concat();
    let outdated = proposal.change.strategy.outdated_agents(cluster, &Template::new(spec, &Install::default()));
    let note = |it: &Obstacle| format!("on {}, {}", some_of(outdated.iter().map(|it| &it.object.key)), it.message);
    findings.extend(outdated.first().map(|it| Reason::AgentOutdated.note(it.object.clone(), note(it))));
    findings.sort_by_key(|finding| finding.severity);
    Proposal { findings, ..proposal }
}

/// A change, examined.
pub struct Proposal<'a> {
    pub plan: String,
    pub change: Change,
    /// The pods that must restart.
    pub pods: Vec<KeyedPod<'a>>,
    pub capacity: Vec<Capacity>,
    /// Worst first.
    pub findings: Vec<Finding>,
}
