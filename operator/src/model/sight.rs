//! Which kinds the operator can see, and what it cannot do without each.

use super::{Sight, Snapshot};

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
pub type Seen<'a> = (&'static str, Sight<'a>, &'static [Need]);

/// Every kind that decisions read.
pub struct Survey<'a>(&'a Snapshot, Vec<Seen<'a>>);

impl<'a> Survey<'a> {
    /// The kinds of any cluster, and `others` that the addons read.
    pub fn new(snapshot: &'a Snapshot, others: impl Iterator<Item = Seen<'a>>) -> Self {
        use Need::*;
        let has_waves = snapshot.spec().is_some_and(|spec| !spec.migration.waves.is_empty());
        let kinds: [Seen; _] = [
            ("NetworkConfig", snapshot.configs.sight(), &[Install, Moves]),
            ("NodeNetwork", snapshot.node_networks.sight(), &[Records]),
            ("Node", snapshot.nodes.sight(), &[Records]),
            ("Pod", snapshot.pods.sight(), &[Readiness, Install, Moves]),
            ("ConfigMap", snapshot.maps.sight(), &[Records]),
            ("DaemonSet", snapshot.daemon_sets.sight(), &[Rollouts, Install, Moves]),
            ("DaemonSet in any namespace", snapshot.host_sets.sight(), &[Install, Moves]),
            ("ServiceCIDR", snapshot.service_ranges.sight(), &[Install, Moves]),
            ("Service", snapshot.services.sight(), &[Moves]),
            ("EndpointSlice", snapshot.endpoints.sight(), &[Moves]),
            ("PodDisruptionBudget", snapshot.budgets.sight(), &[Moves]),
            ("NetworkPolicy", snapshot.policies.sight(), &[Moves]),
            ("Deployment", snapshot.deployments.sight(), &[Moves]),
            ("DaemonSet of a workload", snapshot.daemon_controllers.sight(), &[Moves]),
            ("Namespace", snapshot.namespaces.sight(), if has_waves { &[Moves] } else { &[] }),
            ("ResourceQuota", snapshot.quotas.sight(), &[]),
            ("ReplicaSet", snapshot.replica_sets.sight(), &[Moves]),
            ("StatefulSet", snapshot.stateful_sets.sight(), &[Moves]),
            ("ReplicationController", snapshot.replication_controllers.sight(), &[Moves]),
            ("ValidatingWebhookConfiguration", snapshot.validating_webhooks.sight(), &[Moves]),
            ("MutatingWebhookConfiguration", snapshot.mutating_webhooks.sight(), &[Moves]),
        ];
        Self(snapshot, kinds.into_iter().chain(others).collect())
    }

    /// The kinds that have not been listed in full.
    pub fn unlisted(&self) -> impl Iterator<Item = &'static str> {
        self.1.iter().filter(|(_, sight, _)| *sight != Sight::Listed).map(|(kind, ..)| *kind)
    }

    /// What is refused. `None` while a list that may yet succeed is under way.
    pub fn refusals(&self) -> Option<Refusals<'a>> {
        let mut refusals = Refusals::default();
        for &(kind, sight, needs) in &self.1 {
            match sight {
                Sight::Listed => {}
                Sight::Listing => return None,
                Sight::Refused(why) => refusals.0.push((kind, why, needs)),
            }
        }
        if let Sight::Refused(why) = self.0.definitions.sight() {
            refusals.0.push(("CustomResourceDefinition", why, &[]));
        }
        Some(refusals)
    }
}
