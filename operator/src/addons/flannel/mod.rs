//! Flannel: its parts, and how podnet finds and adopts it. Its subnets are the Nodes' own `podCIDR`s.

mod adoption;
mod findings;
#[cfg(target_os = "linux")]
pub mod host;
mod manifests;
mod recreation;
pub mod settings;
pub mod sources;
pub mod writes;

use adoption::{DAEMON, installed, take_ranges};
use ipnet::IpNet;
use manifests::workload;
use podnet_crds::cidr::{self, Family};
use podnet_crds::{AddonType, Network, NetworkConfigSpec};
use settings::{NAME, is_adopted, wanted};
use sources::{File, PROGRAM, installs};

use super::{AddonParts, Found, Program, ProgramContainer, Setup, next_settings, remove_unused};
use crate::fleet::Fleet;
use crate::model::{
    Action, Cluster, KeyedPod, Node, ObjectRef, Record, Running, Settings, Snapshot, State, Template, misses,
};

/// Implements each of its parts.
struct FlannelAddon;

/// Its entry in the registry.
pub const ADDON: AddonParts = AddonParts {
    daemon_set: Some(settings::NAME),
    programs: &[Program { inspect, ..Program::network(PROGRAM, DAEMON) }],
    setup: &FlannelAddon,
    objects: &FlannelAddon,
    manifests: Some(&FlannelAddon),
    node_recreation: Some(&FlannelAddon),
    #[cfg(target_os = "linux")]
    driver: Some(&FlannelAddon),

    ..AddonParts::new(AddonType::Flannel, &FlannelAddon)
};

fn inspect(it: &ProgramContainer, found: &mut Running) {
    let file = File::net_conf(it.key, it.pod, it.container);
    let Some(mut net_conf) = file.content(it.snapshot) else { return };
    let record =
        Record::new(ObjectRef::new("ConfigMap", file.map), "net-conf.json", &cidr::join(&take_ranges(&mut net_conf)));
    found.record = if found.managed { None } else { record };
}

/// flanneld refuses a Node's subnet outside its range, so such a node has no network to take over.
fn check_subnets(snapshot: &Snapshot, ranges: &[IpNet]) -> Result<(), String> {
    let mut subnets = snapshot.nodes.iter().flat_map(|(name, node)| node.own_subnets().map(move |own| (name, own)));
    let list = cidr::join(ranges);
    let Some((node, own)) = subnets.find(|(_, own)| misses(&list, [own])) else { return Ok(()) };
    Err(format!("its net-conf.json has {list}, and node {node} has the podCIDR {own}: make the two agree"))
}

impl Setup for FlannelAddon {
    fn find(&self, snapshot: &Snapshot, _: &[IpNet], _: &Settings) -> Option<Found> {
        let (key, set) = installs(snapshot).next()?;
        let installed = installed(snapshot, key, set).and_then(|it| check_subnets(snapshot, &it.0).map(|()| it));
        let network = |(ranges, _): (Vec<IpNet>, _)| {
            let mut network = Network { addon: AddonType::Flannel, ..Network::default() };
            for range in ranges {
                let found = snapshot.nodes.values().flat_map(Node::own_subnets).find(|subnet| range.contains(subnet));
                network.add(range, Some(found.map_or(network.mask(Family::of_range(range)), |it| it.prefix_len())));
            }
            network
        };
        Some(Found::adoptable(PROGRAM, key, installed.map(network)))
    }

    fn take_over(&self, snapshot: &Snapshot, state: &mut State) {
        let rendered = snapshot.daemon_set(NAME).and_then(|it| serde_json::from_str(it.settings.as_ref()?).ok());
        if rendered.is_none() && snapshot.table().header.is_none() {
            state.adopted_flannel_uid = installs(snapshot).next().map(|(_, set)| set.uid.clone());
        }
        let found = || installs(snapshot).next().and_then(|(key, set)| installed(snapshot, key, set).ok());
        if let Some(settings) = rendered.or_else(|| Some(found()?.1)) {
            state.template.layout.adopt(&settings.carried);
            (state.template.flannel, state.adopted_flannel) = (Some(settings.clone()), Some(settings));
        }
    }

    /// For a state that lacks the UID. An install that came after podnet's own Flannel is not what `adopt` was set for.
    fn adopt(&self, snapshot: &Snapshot, spec: &NetworkConfigSpec, state: &mut State) {
        if spec.addon.adopt && state.adopted_flannel.is_some() && state.adopted_flannel_uid.is_none() {
            let own = snapshot.daemon_set(NAME);
            let earlier = installs(snapshot).find(|(_, set)| own.is_some_and(|own| set.created < own.created));
            state.adopted_flannel_uid = earlier.map(|(_, set)| set.uid.clone());
        }
    }

    fn forget(&self, state: &mut State) {
        (state.template.flannel, state.adopted_flannel, state.adopted_flannel_uid) = (None, None, None);
    }

    fn configure(
        &self,
        _: &Snapshot,
        spec: &NetworkConfigSpec,
        last: &State,
        settings: &mut Settings,
        template: &mut Template,
    ) {
        let named = spec.addon.kind == AddonType::Flannel;
        template.flannel = next_settings(AddonType::Flannel, spec, last, &last.template.flannel, wanted);
        // A spec that is set back in the middle of a move says nothing about the side that nodes are still on.
        let kept = last.settings.sets_pod_cidrs && last.applied.addon == AddonType::Flannel;
        let is_midway = last.running().is_some_and(|it| it.to.addon == AddonType::Flannel && it.kind.has_sides());
        settings.sets_pod_cidrs = if named { settings.sets_pod_cidrs || kept && is_midway } else { kept };
    }

    fn chores(&self, cluster: &Cluster, state: &State, fleet: &Fleet) -> Vec<Action> {
        // The adopted Flannel runs on beside podnet's until that works everywhere, so no node is ever without one.
        let adopted = cluster.snapshot.host_sets().find(|(_, set)| is_adopted(state, set));
        let adopted = adopted.filter(|(key, _)| {
            let is_its = |(_, pod): KeyedPod| pod.is_of(key.rsplit('/').next().unwrap_or(key));
            fleet.members.iter().all(|member| member.working || !member.is_reachable())
                && !fleet.excluded.iter().any(|node| cluster.pods_on(node).any(is_its))
        });
        let adopted = adopted.map(|(key, set)| Action::RemoveAdopted { key: key.into(), uid: set.uid.clone() });
        let rendered = || workload(&state.template, &Default::default());
        remove_unused(cluster, fleet, NAME, rendered).into_iter().chain(adopted).collect()
    }
}
