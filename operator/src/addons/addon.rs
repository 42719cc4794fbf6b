//! What podnet asks of an addon. Every method has an answer for one that has nothing to say.

use std::net::IpAddr;

use ipnet::IpNet;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use podnet_crds::{AddonType, Network, NetworkConfigSpec};

use super::Program;
use crate::fleet::{DesiredNetwork, Fleet, Tracker};
use crate::manifests::{AddonDir, Cleaner};
use crate::migrate::{NodeRecreation, Strategy};
use crate::model::{
    Action, Cluster, Finding, Founding, Migration, ObjectRef, Reason, Settings, Snapshot, State, Template, Time,
    UnmanagedAddon, WatchedKind, Workload,
};
use crate::plan::Preflight;

/// One addon: its parts, each behind a small trait.
pub struct AddonParts {
    pub kind: AddonType,
    /// The DaemonSet that runs it.
    pub daemon_set: Option<&'static str>,
    /// How an install of it is recognised.
    pub programs: &'static [Program],
    /// Its controllers that are built to run alone, by their container's or their image's name.
    pub lone_controllers: &'static [&'static str],
    pub preflight: &'static dyn Preflight,
    pub setup: &'static dyn Setup,
    pub objects: &'static dyn Objects,
    /// Set if podnet runs pods of it.
    pub manifests: Option<&'static dyn Manifests>,
    /// Set if someone else does.
    pub tracker: Option<&'static dyn Tracker>,
    /// Set if it gives out addresses from pools: how pods move between those.
    pub pool_strategy: Option<fn() -> Box<dyn Strategy>>,
    pub node_recreation: Option<&'static dyn NodeRecreation>,
    #[cfg(target_os = "linux")]
    pub driver: Option<&'static dyn crate::host::HostDriver>,
}

impl AddonParts {
    /// One with findings and no other part.
    pub const fn new(kind: AddonType, preflight: &'static dyn Preflight) -> Self {
        Self {
            kind,
            daemon_set: None,
            programs: &[],
            lone_controllers: &[],
            preflight,
            setup: &(),
            objects: &(),
            manifests: None,
            tracker: None,
            pool_strategy: None,
            node_recreation: None,
            #[cfg(target_os = "linux")]
            driver: None,
        }
    }
}

/// Finding and adopting an install, and keeping its part of the state.
pub trait Setup {
    /// Looks for a running install. `wanted` chooses where it has several ranges.
    fn find(&self, _snapshot: &Snapshot, _wanted: &[IpNet], _settings: &Settings) -> Option<Found> {
        None
    }

    /// Its install, if something else makes that.
    fn unmanaged<'a>(&self, _snapshot: &'a Snapshot, _settings: &'a Settings) -> Option<UnmanagedAddon<'a>> {
        None
    }

    /// Takes the settings of what runs into a new state, or one that the user has declared after a loss.
    fn take_over(&self, _snapshot: &Snapshot, _state: &mut State) {}

    /// Records which objects the spec has handed over to podnet.
    fn adopt(&self, _snapshot: &Snapshot, _spec: &NetworkConfigSpec, _state: &mut State) {}

    /// Drops its settings from a state in which another addon is applied.
    fn forget(&self, _state: &mut State) {}

    /// Puts its part in the next settings and template. It runs for as long as it is applied, on its `last` settings
    /// once the spec names another addon.
    fn configure(
        &self,
        _snapshot: &Snapshot,
        _spec: &NetworkConfigSpec,
        _last: &State,
        _settings: &mut Settings,
        _template: &mut Template,
    ) {
    }

    /// The founders of a mesh of its own that has no ring. They are stored before any node hears.
    fn founding(&self, _cluster: &Cluster, _desired: &DesiredNetwork) -> Option<Founding> {
        None
    }

    /// Restarts those of its pods that are stuck, and removes what it no longer needs.
    fn chores(&self, _cluster: &Cluster, _state: &State, _fleet: &Fleet) -> Vec<Action> {
        Vec::new()
    }
}

impl Setup for () {}

/// Its own objects, and its marks on Kubernetes'.
pub trait Objects {
    /// The kinds that it reads. `is_named` says that the spec or the state names this addon.
    fn kinds<'a>(&self, _snapshot: &'a Snapshot, _is_named: bool) -> Vec<WatchedKind<'a>> {
        Vec::new()
    }

    /// Whether its own findings cover a kind, so that a scan for ranges can leave that out.
    fn accounts_for(&self, _group: &str, _kind: &str) -> bool {
        false
    }

    /// The pools or addresses that a Pod asks it for.
    fn pins(&self, _pod: &ObjectMeta) -> Vec<String> {
        Vec::new()
    }

    /// The addresses that it gave a Node's tunnels, and when it last wrote them.
    fn tunnels(&self, _node: &ObjectMeta) -> Option<(Vec<IpAddr>, Time)> {
        None
    }
}

impl Objects for () {}

/// What podnet runs of it. All but `begin` do nothing with a template that lacks its settings.
pub trait Manifests {
    /// Gives a new template the settings that the spec asks for.
    fn begin(&self, spec: &NetworkConfigSpec, template: &mut Template);

    /// Its RBAC and DaemonSet. `ranges` are the applied ones.
    fn workload(&self, template: &Template, ranges: &[IpNet]) -> Option<Workload>;

    /// What runs on the nodes only during this migration.
    fn helper(&self, _template: &Template, _migration: &Migration) -> Option<Workload> {
        None
    }

    /// What takes it off a host in an uninstall.
    fn cleaner(&self, template: &Template) -> Option<Cleaner>;

    /// A directory of its own that the agent reads.
    fn agent_dir(&self, _template: &Template) -> Option<AddonDir> {
        None
    }
}

/// An install that runs already.
pub struct Found {
    /// The key of its DaemonSet, if podnet would take that over.
    pub key: Option<String>,
    /// Its network, or why podnet cannot work with it.
    pub network: Result<Network, Finding>,
    /// The refusal to give unless the spec says `adopt`.
    pub needs_consent: Option<Finding>,
}

impl Found {
    /// An install that podnet would have to take over.
    pub fn adoptable(title: &str, key: &str, network: Result<Network, String>) -> Self {
        let ask = format!("{title} runs in this cluster: set spec.addon.adopt to true to take it over, or remove it");
        let ask = Reason::ForeignNetwork.error(ObjectRef::new("DaemonSet", key), ask);
        let network = network.map_err(|why| unadoptable(title, key, &why));
        Self { network, needs_consent: Some(ask), key: Some(key.into()) }
    }
}

/// The refusal of the install whose DaemonSet has this key.
pub fn unadoptable(title: &str, key: &str, why: &str) -> Finding {
    Reason::ForeignNetwork.error(ObjectRef::new("DaemonSet", key), format!("{title} cannot be adopted, since {why}"))
}

/// Deletes an addon that podnet rendered and that no node needs any more.
pub fn remove_unused(cluster: &Cluster, fleet: &Fleet, name: &str, render: impl Fn() -> Workload) -> Option<Action> {
    let rendered = cluster.snapshot.daemon_set(name).is_some_and(|found| found.managed);
    (rendered && fleet.workloads.iter().all(|it| it.name != name)).then(|| Action::RemoveAddon(Box::new(render())))
}

/// What [`Setup::configure`] runs an addon on, given the settings that it `had` in the `last` state.
pub fn next_settings<T: Clone>(
    addon: AddonType,
    spec: &NetworkConfigSpec,
    last: &State,
    had: &Option<T>,
    wanted: fn(&NetworkConfigSpec, &State) -> T,
) -> Option<T> {
    match had {
        Some(had) if spec.addon.kind != addon => Some(had.clone()),
        // A state that was lost along with the DaemonSet has none, whatever addon the spec names by now.
        _ => (had.is_some() || last.applied.addon == addon).then(|| wanted(spec, last)),
    }
}
