//! The cluster as the operator knows it.

use std::collections::BTreeSet;

use ipnet::IpNet;
use podnet_crds::{CONFIG_NAME, NetworkConfigSpec};

use super::{Memory, Pods, Store};
use crate::model::{
    Budget, Component, Config, ConfigSource, Controller, DaemonSet, Definition, Endpoints, HostDaemonSet, Labels, Map,
    Node, NodeNetwork, ObjectRef, Part, Pod, Policy, ProxyConfig, Quantities, Service, ShardSize, State, Stored, Table,
    Time, Webhook, elapsed, misses,
};
use crate::names;

/// The DNS Service of kubeadm and the managed services.
const USUAL_DNS: &str = "kube-system/kube-dns";

/// After this long, kubelet has put back a Ready condition that podnet took away. It looks every ten seconds.
const WITHDRAWAL_SECONDS: i64 = 20;
/// A pod that is not being deleted this long after a request is staying. The API server gives a request one minute.
const DISRUPTION_SECONDS: i64 = 120;

/// One store for each kind that decisions read.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub configs: Store<Config>,
    pub node_networks: Store<NodeNetwork>,
    pub nodes: Store<Node>,
    pub pods: Pods,
    pub maps: Store<Map>,
    pub daemon_sets: Store<DaemonSet>,
    /// Every DaemonSet of the cluster. Only those on the host network, and those of known programs, have a value.
    pub host_sets: Store<Option<HostDaemonSet>>,
    pub definitions: Store<Definition>,
    pub service_ranges: Store<Vec<IpNet>>,
    pub services: Store<Service>,
    pub endpoints: Store<Endpoints>,
    pub budgets: Store<Budget>,
    /// The labels of each namespace.
    pub namespaces: Store<Labels>,
    /// What each ResourceQuota has left.
    pub quotas: Store<Quantities>,
    pub policies: Store<Policy>,
    pub deployments: Store<Controller>,
    pub replica_sets: Store<Controller>,
    pub stateful_sets: Store<Controller>,
    pub replication_controllers: Store<Controller>,
    /// Every DaemonSet, as a controller of pods.
    pub daemon_controllers: Store<Controller>,
    pub validating_webhooks: Store<Vec<Webhook>>,
    pub mutating_webhooks: Store<Vec<Webhook>>,
    /// The policies of an addon's own kinds: those in a namespace, and those of the whole cluster.
    pub addon_policies: Store<Policy>,
    pub global_policies: Store<Policy>,
    /// The addons' other stores, by a type that only each addon knows.
    pub foreign: anymap3::Map<dyn anymap3::CloneAny + Send + Sync>,
    /// Not observed: the simulation makes it small, to have several shards with few nodes.
    pub shard_size: ShardSize,
    pub memory: Memory,
}

impl Snapshot {
    /// An addon's stores, to change.
    pub fn foreign_mut<T: Clone + Default + Send + Sync + 'static>(&mut self) -> &mut T {
        self.foreign.entry().or_default()
    }

    pub fn config(&self) -> Option<&Config> {
        self.configs.get(CONFIG_NAME)
    }

    /// The NetworkConfig's spec, whether accepted or not.
    pub fn spec(&self) -> Option<&NetworkConfigSpec> {
        self.config()?.spec.as_ref().ok()
    }

    /// What one of the state's ConfigMaps holds.
    pub fn stored(&self, name: &str) -> Option<&Stored> {
        match self.maps.get(&names::key(name))? {
            Map::State(stored) => Some(stored),
            _ => None,
        }
    }

    /// The state that was last stored: from its ConfigMap, or else from the copy, or else as this process remembers it.
    pub fn state(&self) -> Option<&State> {
        for name in names::STATE_MAPS {
            match self.stored(name) {
                Some(Stored::Whole(state)) => return Some(state),
                Some(Stored::Newer(_)) => return None,
                Some(Stored::Damaged | Stored::Declared(_)) | None => {}
            }
        }
        self.memory.state.as_ref()
    }

    /// The state's ConfigMaps that have to be written for both to hold this very state.
    pub fn maps_without(&self, state: &State) -> Vec<&'static str> {
        // A state without a copy may be of an earlier format, which an earlier operator would go on acting on.
        if self.stored(names::STATE_COPY_MAP).is_none() {
            return names::STATE_MAPS.to_vec();
        }
        let holds_it = |name: &str| matches!(self.stored(name), Some(Stored::Whole(stored)) if **stored == *state);
        names::STATE_MAPS.into_iter().filter(|name| !holds_it(name)).collect()
    }

    /// The store of a kind of controller that podnet reads.
    pub fn controllers(&self, kind: &str) -> Option<&Store<Controller>> {
        match kind {
            "Deployment" => Some(&self.deployments),
            "ReplicaSet" => Some(&self.replica_sets),
            "StatefulSet" => Some(&self.stateful_sets),
            "DaemonSet" => Some(&self.daemon_controllers),
            "ReplicationController" => Some(&self.replication_controllers),
            _ => None,
        }
    }

    /// One such controller.
    pub fn controller(&self, object: &ObjectRef) -> Option<&Controller> {
        self.controllers(&object.kind)?.get(&object.key)
    }

    /// The published peer table.
    pub fn table(&self) -> Table<'_> {
        Table::new(self.maps.values().filter_map(|map| if let Map::Peers(part, _) = map { Some(part) } else { None }))
    }

    /// The name of the ConfigMap that kube-proxy mounts its configuration from. Where nothing says, it is kubeadm's.
    pub fn proxy_map(&self) -> Option<&str> {
        let of_pods = self.component(Component::KubeProxy).next().map(|(_, pod, _)| &pod.template.config);
        let of_template = || self.daemon_sets.values().find_map(|set| Some(&set.proxy.as_ref()?.config));
        match of_pods.or_else(of_template).and_then(Option::as_deref) {
            Some(ConfigSource::Map(name)) => Some(name),
            Some(ConfigSource::Hidden) => None,
            None => Some(names::KUBE_PROXY),
        }
    }

    /// That configuration.
    pub fn proxy_config(&self) -> Option<&ProxyConfig> {
        match self.maps.get(&names::key(self.proxy_map()?))? {
            Map::KubeProxy(config) => Some(config),
            _ => None,
        }
    }

    /// The DaemonSets of addons and policy engines, each with its key.
    pub fn host_sets(&self) -> impl Iterator<Item = (&str, &HostDaemonSet)> {
        self.host_sets.iter().filter_map(|(key, set)| Some((key, set.as_ref().filter(|it| !it.runs.is_empty())?)))
    }

    /// Any DaemonSet on the host network.
    pub fn host_set(&self, key: &str) -> Option<&HostDaemonSet> {
        self.host_sets.get(key)?.as_ref()
    }

    /// A setting in an addon's ConfigMap in podnet's namespace.
    pub fn addon_setting(&self, map: &str, key: &str) -> Option<&str> {
        let Map::Addon(data) = self.maps.get(map)? else { return None };
        data.get(key).map(String::as_str)
    }

    /// A DaemonSet in podnet's namespace.
    pub fn daemon_set(&self, name: &str) -> Option<&DaemonSet> {
        self.daemon_sets.get(&names::key(name))
    }

    /// The running pods of a Kubernetes component, each with its key and command line.
    pub fn component(&self, wanted: Component) -> impl Iterator<Item = (&str, &Pod, &[String])> {
        self.pods.in_namespace(names::NAMESPACE).filter_map(move |(key, pod)| {
            let (component, words) = pod.template.component.as_ref()?;
            (*component == wanted && !pod.finished).then_some((key, pod, words.as_slice()))
        })
    }

    /// The pods of kube-proxy that started before its file last changed. It reads that only once.
    pub fn stale_proxies(&self) -> Vec<&str> {
        let changed = self.proxy_config().map(|config| config.changed);
        let stale = self.component(Component::KubeProxy).filter(|(_, pod, _)| Some(pod.created.time()) < changed);
        stale.map(|(key, ..)| key).collect()
    }

    /// Whether kube-proxy's file misses the pods at rest, or did so when some of its pods started.
    fn is_proxy_wrong(&self, was_wrong: bool) -> bool {
        let at_rest = self.state().filter(|state| state.running().is_none());
        at_rest.zip(self.proxy_config()).is_some_and(|(state, config)| {
            misses(&config.range, &state.applied.cidrs) || was_wrong && !self.stale_proxies().is_empty()
        })
    }

    /// The keys of the Services that are the cluster's DNS.
    pub fn dns_services(&self) -> BTreeSet<&str> {
        let known = self.services.iter().filter(|(_, service)| service.is_dns).map(|(key, _)| key);
        known.chain([USUAL_DNS]).collect()
    }

    /// The policies, an addon's too, that may select pods of a namespace.
    pub fn policies_for(&self, namespace: &str) -> impl Iterator<Item = &Policy> {
        self.policies.in_namespace(namespace).map(|(_, policy)| policy).chain(self.addon_policies_for(namespace))
    }

    /// Those of them that are of an addon's own kinds.
    pub fn addon_policies_for(&self, namespace: &str) -> impl Iterator<Item = &Policy> {
        self.addon_policies.in_namespace(namespace).map(|(_, policy)| policy).chain(self.global_policies.values())
    }

    /// Every admission webhook that a Service serves, with its configuration.
    pub fn webhooks(&self) -> impl Iterator<Item = (ObjectRef, &Webhook)> {
        let kinds = [
            ("ValidatingWebhookConfiguration", &self.validating_webhooks),
            ("MutatingWebhookConfiguration", &self.mutating_webhooks),
        ];
        let configurations = kinds.into_iter().flat_map(|(kind, store)| store.iter().map(move |it| (kind, it)));
        configurations
            .flat_map(|(kind, (name, hooks))| hooks.iter().map(move |hook| (ObjectRef::new(kind, name), hook)))
    }

    /// Brings the memory up to date with the stores. Call it before each decision.
    pub fn remember(&mut self, now: Time) {
        if self.state() != self.memory.state.as_ref() {
            self.memory.state = self.state().cloned();
        }
        let mut memory = std::mem::take(&mut self.memory);
        memory.proxy_is_wrong = self.is_proxy_wrong(memory.proxy_is_wrong);
        memory.disruptions.retain(|uid, it| {
            let may_go = |pod: &Pod| pod.deletion.is_some() || !elapsed(it.at, now, DISRUPTION_SECONDS);
            self.pods.get(&it.key).is_some_and(|pod| pod.uid == *uid && may_go(pod))
        });
        memory.withdrawals.retain(|key, it| {
            !elapsed(it.at, now, WITHDRAWAL_SECONDS) && self.pods.get(key).is_some_and(|pod| pod.uid == it.uid)
        });
        memory
            .failed_mounts
            .retain(|key, it| self.pods.get(key).is_some_and(|pod| pod.uid == it.uid && pod.lacks_sandbox()));
        memory.departures.retain(|name, _| self.nodes.get(name).is_none());
        let shards = self
            .maps
            .values()
            .filter_map(|map| if let Map::Peers(Part::Shard(_, it), _) = map { Some(it) } else { None });
        let known =
            self.node_networks.iter().map(|(name, _)| name).chain(shards.flatten().map(|(name, _)| name.as_str()));
        let departed = known.filter(|name| self.nodes.get(name).is_none());
        memory.departures =
            departed.map(|name| (name.to_owned(), memory.departures.get(name).copied().unwrap_or(now))).collect();
        self.memory = memory;
    }
}
