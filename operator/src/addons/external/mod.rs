//! An addon that podnet does not know. Its DaemonSet, its pods and packets are all that there is to go by.

use std::collections::BTreeMap;

use ipnet::IpNet;
use podnet_crds::{AddonType, Network, NetworkConfigSpec, cidr};

use super::{AddonParts, Found, Setup};
use crate::manifests::is_confined;
use crate::model::{
    CONFIG, Cluster, Finding, ObjectRef, Pod, Reason, Settings, Snapshot, State, Template, UnmanagedAddon, some_of,
};
use crate::plan::{Change, Preflight, confinement};

/// Implements each of its parts.
struct ExternalAddon;

/// Its entry in the registry.
pub const ADDON: AddonParts = AddonParts {
    setup: &ExternalAddon,
    #[cfg(target_os = "linux")]
    driver: Some(&crate::host::UnmanagedHostDriver { needs_address: false, traces: crate::host::Traces::NONE }),
    ..AddonParts::new(AddonType::External, &ExternalAddon)
};

fn missing(key: &str) -> Finding {
    let message = "there is no such DaemonSet on the host network: install the addon, or name its DaemonSet in \
                   spec.addon.external.daemonSet";
    Reason::AddonNotFound.error(ObjectRef::new("DaemonSet", key), message)
}

/// The pods that belie the range which the spec gives.
fn outsiders(snapshot: &Snapshot, ranges: &[IpNet]) -> Option<String> {
    let is_outside = |pod: &Pod| pod.is_addressed() && !pod.addresses.iter().all(|it| cidr::covers(ranges, *it));
    let pods = Vec::from_iter(snapshot.pods.iter().filter(|(_, pod)| is_outside(pod)).map(|(key, _)| key));
    (!pods.is_empty()).then(|| format!("the addresses of {} are outside {}", some_of(pods), cidr::join(ranges)))
}

impl Setup for ExternalAddon {
    fn find(&self, snapshot: &Snapshot, wanted: &[IpNet], settings: &Settings) -> Option<Found> {
        let unmanaged = self.unmanaged(snapshot, settings)?;
        let network = match outsiders(snapshot, wanted) {
            _ if unmanaged.set.is_none() => Err(missing(unmanaged.key)),
            Some(why) => {
                let fix = "set spec.podNetwork.cidrs to the ranges that the addon gives out";
                Err(Reason::RangeMismatch.error(CONFIG, format!("{why}: {fix}")))
            }
            None => Ok(Network { cidrs: wanted.into(), addon: AddonType::External, ..Network::default() }),
        };
        Some(Found { key: None, network, needs_consent: None })
    }

    fn unmanaged<'a>(&self, snapshot: &'a Snapshot, settings: &'a Settings) -> Option<UnmanagedAddon<'a>> {
        let (kind, owners_field) = (AddonType::External, None);
        let named = |key| UnmanagedAddon {
            kind,
            key,
            set: snapshot.host_set(key),
            owners_field,
            blocks: Some(BTreeMap::new()),
        };
        // After a lost state is declared in a rollback, no spec names the unmanaged addon, but it goes by podnet's label.
        let confined = || snapshot.host_sets.iter().map(|(key, _)| named(key)).find(is_confined);
        settings.unmanaged.as_deref().map(named).or_else(confined).or_else(|| Some(named("")))
    }

    fn configure(&self, _: &Snapshot, _: &NetworkConfigSpec, last: &State, settings: &mut Settings, _: &mut Template) {
        // A spec that is set back in the middle of a move says nothing about the side that nodes are still on.
        if settings.unmanaged.is_none() && last.running().is_some() {
            settings.unmanaged.clone_from(&last.settings.unmanaged);
        }
    }
}

impl Preflight for ExternalAddon {
    fn will_enforce(&self, _: &Snapshot, _: &NetworkConfigSpec) -> Option<bool> {
        None
    }

    fn check_at_rest(&self, cluster: &Cluster, spec: &NetworkConfigSpec, applied: &Network) -> Vec<Finding> {
        let key = Settings::from_spec(spec).unmanaged.filter(|key| cluster.snapshot.host_set(key).is_none());
        let strays = outsiders(cluster.snapshot, &applied.cidrs);
        let strays =
            strays.map(|why| Reason::OutsideRange.note(CONFIG, format!("{why}: see the addon's own settings")));
        key.as_deref().map(missing).into_iter().chain(strays).collect()
    }

    fn check_running(&self, cluster: &Cluster, _: &Change) -> Vec<Finding> {
        let unmanaged = cluster.snapshot.state().and_then(|state| self.unmanaged(cluster.snapshot, &state.settings));
        unmanaged.iter().filter_map(confinement).collect()
    }
}
