//! Which kinds the operator can see, and what it cannot do without each.

use super::{Snapshot, WatchState};

/// Work that rests on a kind.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    /// Knowing who holds which subnet, which all other work needs too.
    Records,
    /// Judging the nodes.
    Readiness,
    /// Applying DaemonSets and replacing their pods.
    Rollouts,
    /// The first install, or rebuilding a lost state.
    Install,
    /// Beginning a migration, or going on with one.
    Moves,
}

/// The kinds that the API server will not show.
#[derive(Default)]
pub struct Refusals<'a>(Vec<(&'static str, &'a str, &'static [Need])>);

impl<'a> Refusals<'a> {
    /// Whether some work has to wait for them.
    pub fn hold(&self, work: Need) -> bool {
        self.0.iter().any(|(.., needs)| needs.contains(&work) || needs.contains(&Need::Records))
    }

    /// Each kind, with the cause and the fix.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, &'a str)> {
        self.0.iter().map(|(kind, why, _)| (*kind, *why))
    }
}

/// A kind, how well it is known, and the work that rests on it.
pub type WatchedKind<'a> = (&'static str, WatchState<'a>, &'static [Need]);

/// Every kind that decisions read.
pub struct WatchHealth<'a>(&'a Snapshot, Vec<WatchedKind<'a>>);

impl<'a> WatchHealth<'a> {
    /// The kinds of any cluster, and `others` that the addons read.
    pub fn new(snapshot: &'a Snapshot, others: impl Iterator<Item = WatchedKind<'a>>) -> Self {
        use Need::*;
        let has_waves = snapshot.spec().is_some_and(|spec| !spec.migration.waves.is_empty());
        let kinds: [WatchedKind; _] = [
            ("NetworkConfig", snapshot.configs.watch_state(), &[Install, Moves]),
            ("NodeNetwork", snapshot.node_networks.watch_state(), &[Records]),
            ("Node", snapshot.nodes.watch_state(), &[Records]),
            ("Pod", snapshot.pods.watch_state(), &[Readiness, Install, Moves]),
            ("ConfigMap", snapshot.maps.watch_state(), &[Records]),
            ("DaemonSet", snapshot.daemon_sets.watch_state(), &[Rollouts, Install, Moves]),
            ("DaemonSet in any namespace", snapshot.host_sets.watch_state(), &[Install, Moves]),
            ("ServiceCIDR", snapshot.service_ranges.watch_state(), &[Install, Moves]),
            ("Service", snapshot.services.watch_state(), &[Moves]),
            ("EndpointSlice", snapshot.endpoints.watch_state(), &[Moves]),
            ("PodDisruptionBudget", snapshot.budgets.watch_state(), &[Moves]),
            ("NetworkPolicy", snapshot.policies.watch_state(), &[Moves]),
            ("Deployment", snapshot.deployments.watch_state(), &[Moves]),
            ("DaemonSet of a workload", snapshot.daemon_controllers.watch_state(), &[Moves]),
            ("Namespace", snapshot.namespaces.watch_state(), if has_waves { &[Moves] } else { &[] }),
            ("ResourceQuota", snapshot.quotas.watch_state(), &[]),
            ("ReplicaSet", snapshot.replica_sets.watch_state(), &[Moves]),
            ("StatefulSet", snapshot.stateful_sets.watch_state(), &[Moves]),
            ("ReplicationController", snapshot.replication_controllers.watch_state(), &[Moves]),
            ("ValidatingWebhookConfiguration", snapshot.validating_webhooks.watch_state(), &[Moves]),
            ("MutatingWebhookConfiguration", snapshot.mutating_webhooks.watch_state(), &[Moves]),
        ];
        Self(snapshot, kinds.into_iter().chain(others).collect())
    }

    /// The kinds that have not been listed in full.
    pub fn unlisted(&self) -> impl Iterator<Item = &'static str> {
        self.1.iter().filter(|(_, watch_state, _)| *watch_state != WatchState::Listed).map(|(kind, ..)| *kind)
    }

    /// What is refused. `None` while a list that may yet succeed is under way.
    pub fn refusals(&self) -> Option<Refusals<'a>> {
        let mut refusals = Refusals::default();
        for &(kind, watch_state, needs) in &self.1 {
            match watch_state {
                WatchState::Listed => {}
                WatchState::Listing => return None,
                WatchState::Refused(why) => refusals.0.push((kind, why, needs)),
            }
        }
        if let WatchState::Refused(why) = self.0.definitions.watch_state() {
            refusals.0.push(("CustomResourceDefinition", why, &[]));
        }
        Some(refusals)
    }
}
