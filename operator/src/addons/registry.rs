//! Names the addons, and puts their answers together for the layers above.

use std::cell::RefCell;

use ipnet::IpNet;
use podnet_crds::{AddonType, NetworkConfigSpec};
use serde_json::Value;

use super::{AddonParts, Manifests, builtin, calico, census, external, flannel, weave};
use crate::api::Visitor;
use crate::fleet::{DesiredNetwork, Fleet, paths, unmanaged_addons};
use crate::manifests::{AddonDir, agent_workload, cleanup_daemon_set};
use crate::migrate::{DatapathSwitch, InPlace, NodeByNode, Replacement, Strategy, desired_of};
use crate::model::{
    Action, CONFIG, Cluster, Finding, Install, Migration, MigrationKind, Reason, Running, Settings, Snapshot, State,
    Template, WatchHealth, Workload,
};
use crate::plan::{Change, Pair, Proposal, examine};

// The writes that only one addon asks for.
pub use calico::writes::write_pool;
pub use flannel::writes::{recreate as recreate_node, rehearse as rehearse_recreation};

/// Every addon, in the order in which a cluster is searched for them.
pub fn all() -> impl Iterator<Item = &'static AddonParts> {
    [AddonType::Flannel, AddonType::Weave, AddonType::Calico, AddonType::External, AddonType::Builtin]
        .into_iter()
        .map(of)
}

/// The addon of one type.
pub fn of(kind: AddonType) -> &'static AddonParts {
    match kind {
        AddonType::Builtin => &builtin::ADDON,
        AddonType::Weave => &weave::ADDON,
        AddonType::Flannel => &flannel::ADDON,
        AddonType::Calico => &calico::ADDON,
        AddonType::External => &external::ADDON,
    }
}

/// Why podnet cannot move from one addon to another.
fn unsupported(from: AddonType, to: AddonType) -> Option<Finding> {
    if from.can_move_to(to) {
        return None;
    }
    let message = if from.can_move_to(from) {
        format!(
            "podnet moves Weave and Flannel to Builtin, Calico or External, and cannot move {from:?} to {to:?}: set \
             spec.addon.type back to {from:?}"
        )
    } else {
        "podnet cannot change the range of an External addon, or move off it: set the spec back. If you have changed \
         the range by the addon's own means, run `podnet uninstall` and install podnet again"
            .into()
    };
    Some(Reason::UnsupportedAddonChange.error(CONFIG, message))
}

/// The strategy that drives a migration.
pub fn strategy(migration: &Migration) -> Box<dyn Strategy> {
    match migration.kind {
        MigrationKind::InPlace => Box::new(InPlace),
        // Only a state that was written by hand names pools for an addon without them.
        MigrationKind::Pools => of(migration.from.addon).pool_strategy.unwrap_or(|| Box::new(InPlace))(),
        MigrationKind::NodeByNode => Box::new(NodeByNode(of(migration.target().addon).node_recreation)),
        MigrationKind::Replacement => Box::new(Replacement),
        MigrationKind::DatapathSwitch => Box::new(DatapathSwitch),
    }
}

/// Visits the addons' own kinds.
pub fn each_source(visitor: &mut impl Visitor) {
    flannel::sources::each(visitor);
    calico::sources::each(visitor);
}

/// Visits those that an addon's nodes are judged by.
pub fn each_node_source(kind: AddonType, visitor: &mut impl Visitor) {
    if kind == AddonType::Calico {
        calico::sources::for_nodes(visitor);
    }
}

/// The names of the programs that a pod spec runs.
pub fn programs_of(pod: &Value) -> Vec<&'static str> {
    census::recognise(&census::programs(all()), pod)
}

/// Every addon and policy engine that runs.
pub fn running(snapshot: &Snapshot) -> Vec<Running> {
    census::take(&census::programs(all()), snapshot)
}

/// How well every kind is known.
pub fn watch_health(snapshot: &Snapshot) -> WatchHealth<'_> {
    let named = [snapshot.state().map(|state| state.applied.addon), snapshot.spec().map(|spec| spec.addon.kind)];
    WatchHealth::new(snapshot, all().flat_map(|addon| addon.objects.kinds(snapshot, named.contains(&Some(addon.kind)))))
}

/// Examines a change.
pub fn propose<'a>(cluster: &Cluster<'a>, spec: &NetworkConfigSpec, change: Change) -> Proposal<'a> {
    let Change { from, to, .. } = &change;
    let (origin, target) = (of(from.addon).preflight, of(to.addon).preflight);
    let (watch_health, running) = (watch_health(cluster.snapshot), running(cluster.snapshot));
    let (refusal, settings) = (unsupported(from.addon, to.addon), Settings::from_spec(spec));
    let changes_addon = refusal.is_none() && from.addon != to.addon;
    let unmanaged = if changes_addon { of(to.addon).setup.unmanaged(cluster.snapshot, &settings) } else { None };
    let pair = Pair { origin, target, refusal, unmanaged, watch_health, running };
    examine(cluster, spec, change, pair)
}

/// Where a state has the nodes be.
pub fn desired(state: &State) -> DesiredNetwork<'_> {
    let rest = DesiredNetwork::at_rest(state);
    state.running().map_or(rest, |migration| desired_of(&*strategy(migration), migration, rest))
}

/// Judges every node.
pub fn fleet<'a>(cluster: &'a Cluster<'a>, desired: &DesiredNetwork<'a>) -> Fleet<'a> {
    judge_nodes(cluster, desired, all_workloads(desired.state))
}

/// The same by the revisions that the DaemonSets have, which an operator of another release may have rendered.
pub fn fleet_as_deployed<'a>(cluster: &'a Cluster<'a>, desired: &DesiredNetwork<'a>) -> Fleet<'a> {
    let mut workloads = all_workloads(desired.state);
    for workload in &mut workloads {
        if let Some(revision) = cluster.snapshot.daemon_set(workload.name).and_then(|set| set.revision.clone()) {
            workload.revision = revision;
        }
    }
    judge_nodes(cluster, desired, workloads)
}

fn judge_nodes<'a>(cluster: &'a Cluster<'a>, desired: &DesiredNetwork<'a>, workloads: Vec<Workload>) -> Fleet<'a> {
    let State { applied, settings, .. } = desired.state;
    let unmanaged =
        of(desired.state.running().map_or(applied, |it| &it.to).addon).setup.unmanaged(cluster.snapshot, settings);
    let mut fleet = Fleet::new(cluster, desired, workloads, of(applied.addon).tracker, unmanaged);
    paths::judge(cluster, desired, &mut fleet, |addon| of(addon).preflight.carrier(desired.state));
    fleet
}

/// What the addons have to restart or remove.
pub fn chores(cluster: &Cluster, state: &State, fleet: &Fleet) -> Vec<Action> {
    // Beside a tracked addon, only a finished move shows that nothing which podnet ran is in use.
    let has_arrived = state.migration.as_ref().is_some_and(|it| it.kind.has_sides() && !it.is_running());
    let own = all().flat_map(|addon| addon.setup.chores(cluster, state, fleet));
    match fleet.tracker {
        None => own.collect(),
        Some(_) if has_arrived => own.chain(unmanaged_addons::vacate(cluster, || agent(&state.template))).collect(),
        Some(_) => Vec::new(),
    }
}

/// The template that a spec asks for.
pub fn template(spec: &NetworkConfigSpec, install: &Install) -> Template {
    let mut template = Template::new(spec, install);
    if let Some(manifests) = of(spec.addon.kind).manifests {
        manifests.begin(spec, &mut template);
    }
    template
}

fn manifests() -> impl Iterator<Item = &'static dyn Manifests> {
    all().filter_map(|addon| addon.manifests)
}

fn agent_dirs(template: &Template) -> Vec<AddonDir> {
    manifests().filter_map(|it| it.agent_dir(template)).collect()
}

pub fn agent(template: &Template) -> Workload {
    agent_workload(template, &agent_dirs(template))
}

/// Everything that runs on the nodes: the agent, and beside it any addon. `ranges` are the applied ones.
pub fn workloads(template: &Template, ranges: &[IpNet]) -> Vec<Workload> {
    // Rendering is most of a pass in a small cluster. Each pass asks for the same, with ranges and without.
    type Last = Option<(Template, Vec<IpNet>, Vec<Workload>)>;
    thread_local!(static LAST: RefCell<[Last; 2]> = RefCell::default());
    LAST.with_borrow_mut(|last| {
        let last = &mut last[usize::from(ranges.is_empty())];
        last.take_if(|(of, in_ranges, _)| of != template || in_ranges != ranges);
        let render = || [agent(template)].into_iter().chain(manifests().filter_map(|it| it.workload(template, ranges)));
        last.get_or_insert_with(|| (template.clone(), ranges.into(), render().collect())).2.clone()
    })
}

/// The same for a state, with what its migration needs for a while.
pub fn all_workloads(state: &State) -> Vec<Workload> {
    let helpers = manifests().filter_map(|it| it.helper(&state.template, state.running()?));
    workloads(&state.template, &state.applied.cidrs).into_iter().chain(helpers).collect()
}

/// The DaemonSet that takes all that off the hosts.
pub fn cleanup(template: &Template) -> Value {
    cleanup_daemon_set(template, &agent_dirs(template), manifests().find_map(|it| it.cleaner(template)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use podnet_crds::Addressing;

    #[test]
    fn each_addon_has_the_parts_that_its_abilities_need() {
        for addon in all() {
            let (kind, addressing) = (addon.kind, addon.kind.addressing());
            assert_eq!(addon.pool_strategy.is_some(), addressing == Addressing::Pools, "{kind:?}");
            assert_eq!(addon.node_recreation.is_some(), addressing == Addressing::PodCidr, "{kind:?}");
            assert_eq!(addon.tracker.is_some(), kind.is_tracked(), "{kind:?}");
            assert_eq!(addon.manifests.is_none(), kind.is_unmanaged(), "{kind:?}");
        }
    }
}
