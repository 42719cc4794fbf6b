//! Runs every check of a change, the addons' own among them.

use podnet_crds::{Network, NetworkConfigSpec};

use super::{
    Change, Proposal, capacity, clashes, components, controller_manager, dependents, families, neighbours, pods,
    policies, ranges, records, rights, sides, unmanaged_addons, unused, waves,
};
use crate::fleet::rollout::outdated_agents;
use crate::model::{
    Cluster, Finding, Install, KeyedPod, MigrationKind, Obstacle, Reason, Right, Running, Snapshot, State, Template,
    UnmanagedAddon, WatchHealth, some_of,
};

/// Examines a change. The operator and `podnet plan` both do so here.
pub fn examine<'a>(cluster: &Cluster<'a>, spec: &NetworkConfigSpec, change: Change, pair: Pair) -> Proposal<'a> {
    let moves = |(_, pod): &KeyedPod| !pod.is_transient() && pod.addresses.iter().any(|address| change.moves(*address));
    let (plan, mut pods) = (change.plan(), Vec::with_capacity(cluster.snapshot.pods.count()));
    pods.extend(cluster.addressed_pods().filter(moves));
    let proposal = Proposal { plan, pods, capacity: capacity(cluster, spec, &change.to), change, findings: Vec::new() };
    let change = &proposal.change;
    let mut findings = [clashes(cluster, spec, &change.to), pair.target.check_hosts(cluster, spec, change)].concat();
    let mut lacking = needed_rights(change, spec, pair.target);
    lacking.retain(|right| cluster.snapshot.memory.may(*right) == Some(false));
    findings.extend(rights::not_permitted(&lacking));
    findings.extend(match change.strategy {
        MigrationKind::DatapathSwitch => pair.target.check_at_rest(cluster, spec, &change.to),
        _ => of_networks(cluster, spec, &proposal, pair),
    });
    let template = Template::new(spec, &Install::default());
    let outdated = outdated_agents(cluster, &template);
    let note = |it: &Obstacle| format!("on {}, {}", some_of(outdated.iter().map(|it| &it.object.key)), it.message);
    findings.extend(outdated.first().map(|it| Reason::AgentOutdated.note(it.object.clone(), note(it))));
    findings.extend(unused(&findings, spec.migration.accepted_risks(), change.scan(cluster.snapshot).is_some()));
    findings.sort_by_key(|finding| finding.severity);
    Proposal { findings, ..proposal }
}

/// The rights without which a change would stop midway. `target` is the addon that it leads to.
pub fn needed_rights(change: &Change, spec: &NetworkConfigSpec, target: &dyn Preflight) -> Vec<Right> {
    [target.rights(change), rights::of_any_addon(change, spec)].concat()
}

/// The findings of a move to other ranges or another addon.
fn of_networks(cluster: &Cluster, spec: &NetworkConfigSpec, proposal: &Proposal, pair: Pair) -> Vec<Finding> {
    let keeps_addon = proposal.change.from.addon == proposal.change.to.addon;
    let enforces = pair.target.will_enforce(cluster.snapshot, spec);
    [
        families::findings(cluster, &proposal.change),
        ranges::fit(cluster, proposal),
        pair.unmanaged.iter().flat_map(|unmanaged| unmanaged_addons::arrival(cluster, spec, unmanaged)).collect(),
        pair.refusal.map_or_else(|| sides::side_by_side(cluster, spec, proposal), |refusal| vec![refusal]),
        ranges::host_routes(cluster, &proposal.change),
        pods::disruption(cluster, spec, proposal),
        Vec::from_iter(waves::wave_findings(cluster.snapshot, &spec.migration, proposal)),
        pods::webhooks(cluster, proposal),
        policies::ip_blocks(cluster, &proposal.change, &pair.running, pair.origin.is_bare() && keeps_addon),
        if keeps_addon {
            Vec::new()
        } else {
            policies::enforcement(cluster, &proposal.change, &pair.running, enforces)
        },
        neighbours::beside(&proposal.change, &pair.running, pair.unmanaged.as_ref()),
        components::kube_proxy(cluster, spec, &proposal.change),
        pair.origin.check_origin(cluster, proposal),
        pair.target.check_target(cluster, spec, proposal),
        dependents::in_snapshot(cluster, spec, &proposal.change, &pair.running),
        dependents::unlisted(&pair.watch_health),
        records::strays(cluster, &proposal.change, &pair.running),
    ]
    .concat()
}

/// An addon's own findings.
pub trait Preflight {
    /// The settings in a spec of its type that cannot change.
    fn fixed_settings(&self, _spec: &NetworkConfigSpec, _state: &State) -> Vec<Finding> {
        Vec::new()
    }

    /// Its findings before podnet installs it.
    fn check_install(&self, _cluster: &Cluster, _spec: &NetworkConfigSpec) -> Vec<Finding> {
        Vec::new()
    }

    /// Its findings while it is in force.
    fn check_at_rest(&self, cluster: &Cluster, spec: &NetworkConfigSpec, applied: &Network) -> Vec<Finding>;

    /// Its findings for a move off one of its networks.
    fn check_origin(&self, _cluster: &Cluster, _proposal: &Proposal) -> Vec<Finding> {
        Vec::new()
    }

    /// Its findings for a move onto one.
    fn check_target(&self, cluster: &Cluster, _spec: &NetworkConfigSpec, _proposal: &Proposal) -> Vec<Finding> {
        controller_manager(cluster)
    }

    /// The rights of its own that a move onto one needs.
    fn rights(&self, _change: &Change) -> Vec<Right> {
        Vec::new()
    }

    /// Whether the hosts can carry what a change asks of it.
    fn check_hosts(&self, _cluster: &Cluster, _spec: &NetworkConfigSpec, _change: &Change) -> Vec<Finding> {
        Vec::new()
    }

    /// Those of its findings for a move that halt it even after pods have begun to leave.
    fn check_running(&self, _cluster: &Cluster, _change: &Change) -> Vec<Finding> {
        Vec::new()
    }

    /// What its traffic between nodes travels as, for a firewall to allow.
    fn carrier(&self, _state: &State) -> String {
        "the addon's traffic between the nodes".into()
    }

    /// Whether it enforces NetworkPolicy.
    fn enforces_policy(&self, _state: &State) -> bool {
        false
    }

    /// Whether it would as a spec has it, if podnet can tell.
    fn will_enforce(&self, _snapshot: &Snapshot, _spec: &NetworkConfigSpec) -> Option<bool> {
        Some(false)
    }

    /// Whether an install of it in which no engine is recognised can be taken to enforce nothing.
    fn is_bare(&self) -> bool {
        false
    }

    /// What Preparing has to wait for before a move off one of its networks.
    fn holdups(&self, _snapshot: &Snapshot, _state: &State) -> Vec<Obstacle> {
        Vec::new()
    }
}

/// The two addons of a change.
pub struct Pair<'a> {
    pub origin: &'static dyn Preflight,
    pub target: &'static dyn Preflight,
    /// Why podnet cannot move from the one to the other.
    pub refusal: Option<Finding>,
    /// The target, if something else installs it and nodes are to move to it.
    pub unmanaged: Option<UnmanagedAddon<'a>>,
    /// How well every kind is known, theirs included.
    pub watch_health: WatchHealth<'a>,
    /// Every addon and policy engine that runs.
    pub running: Vec<Running>,
}
