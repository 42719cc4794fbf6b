//! Which kinds the operator can see, and what it cannot do without each.

use podnet_crds::AddonType;

use super::snapshot::Snapshot;
use super::store::Sight;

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

impl Snapshot {
    fn kinds(&self) -> Vec<(&'static str, Sight<'_>, &'static [Need])> {
        use Need::*;
        let addons = [self.state().map(|state| state.applied.addon), self.spec().map(|spec| spec.addon.kind)];
        let (calico, is_calico) = (&self.calico, addons.contains(&Some(AddonType::Calico)));
        let flannel: &[Need] = if addons.contains(&Some(AddonType::Flannel)) { &[Install, Moves] } else { &[Install] };
        let tracked: &[Need] = if is_calico { &[Readiness, Install, Moves] } else { &[Install] };
        let mut kinds: Vec<(_, _, &[Need])> = vec![
            ("NetworkConfig", self.configs.sight(), &[Install, Moves]),
            ("NodeNetwork", self.node_networks.sight(), &[Records]),
            ("Node", self.nodes.sight(), &[Records]),
            ("Pod", self.pods.sight(), &[Readiness, Install, Moves]),
            ("ConfigMap", self.maps.sight(), &[Records]),
            ("DaemonSet", self.daemon_sets.sight(), &[Rollouts, Install, Moves]),
            ("ServiceCIDR", self.service_ranges.sight(), &[Install, Moves]),
            ("Flannel DaemonSet", self.flannel_pods.sight(), flannel),
            ("Flannel ConfigMap", self.flannel_configs.sight(), flannel),
            ("Calico DaemonSet", calico.installs.sight(), tracked),
            ("Service", self.services.sight(), &[Moves]),
            ("EndpointSlice", self.endpoints.sight(), &[Moves]),
            ("PodDisruptionBudget", self.budgets.sight(), &[Moves]),
            ("NetworkPolicy", self.policies.sight(), &[Moves]),
            ("ReplicaSet", self.replica_sets.sight(), &[Moves]),
            ("StatefulSet", self.stateful_sets.sight(), &[Moves]),
            ("ReplicationController", self.replication_controllers.sight(), &[Moves]),
            ("ValidatingWebhookConfiguration", self.validating_webhooks.sight(), &[Moves]),
            ("MutatingWebhookConfiguration", self.mutating_webhooks.sight(), &[Moves]),
        ];
        if is_calico || calico.install().is_some() {
            kinds.extend::<[(_, _, &[Need]); 9]>([
                ("Calico ConfigMap", calico.manifest_configs.sight().max(calico.operator_configs.sight()), &[Moves]),
                ("IPPool", calico.pools.sight(), tracked),
                ("IPAMBlock", calico.blocks.sight().max(calico.affinities.sight()), &[Moves]),
                ("Calico NetworkPolicy", calico.policies.sight(), &[Moves]),
                ("GlobalNetworkPolicy", calico.global_policies.sight(), &[Moves]),
                ("NetworkSet", calico.network_sets.sight(), &[Moves]),
                ("GlobalNetworkSet", calico.global_network_sets.sight(), &[Moves]),
                ("BGPPeer", calico.bgp_peers.sight(), &[Moves]),
                ("Namespace", calico.namespaces.sight(), &[Moves]),
            ]);
        }
        kinds
    }

    /// The kinds that have not been listed in full.
    pub fn unlisted(&self) -> Vec<&'static str> {
        self.kinds().into_iter().filter(|(_, sight, _)| *sight != Sight::Listed).map(|(kind, ..)| kind).collect()
    }

    /// What is refused. `None` while a list that may yet succeed is under way.
    pub fn refusals(&self) -> Option<Refusals<'_>> {
        let mut refusals = Refusals::default();
        for (kind, sight, needs) in self.kinds() {
            match sight {
                Sight::Listed => {}
                Sight::Listing => return None,
                Sight::Refused(why) => refusals.0.push((kind, why, needs)),
            }
        }
        if let Sight::Refused(why) = self.definitions.sight() {
            refusals.0.push(("CustomResourceDefinition", why, &[]));
        }
        Some(refusals)
    }
}
