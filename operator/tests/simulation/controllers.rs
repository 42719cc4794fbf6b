//! Kubernetes' own controllers, and the workloads that they run.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::core::Selector as LabelSelector;
use podnet::addons::flannel::settings as flannel;
use podnet::addons::weave::settings as weave;
use podnet::model::*;
use podnet::names;
use podnet_crds::{Amount, KubeProxyMode, cidr};

use crate::unmanaged;
use crate::workloads::{Jobs, Replicated};
use crate::world::World;

const IMAGE_LABEL: &str = "image";
/// The label on an agent that is told to run the policy engine.
pub const ENFORCES: &str = "enforces";
pub const BUDGET: &str = "default/web";

#[derive(Default)]
pub struct Controllers {
    /// The pod template in the agent's DaemonSet.
    pub agent: Arc<PodTemplate>,
    /// The one in Weave's.
    pub weave: Arc<PodTemplate>,
    /// Those in the DaemonSets of Flannel and the policy engine, by name.
    pub others: BTreeMap<&'static str, Arc<PodTemplate>>,
    /// The one in a DaemonSet on the pod network, which tolerates every taint.
    logs: Option<Arc<PodTemplate>>,
    /// The one in the DaemonSet of a Flannel that ran before podnet came.
    pub adopted: Option<Arc<PodTemplate>>,
    pub workloads: Vec<Replicated>,
    pub jobs: Jobs,
    /// The budget allows no eviction at all.
    pub strict_budget: bool,
    /// The `clusterCIDR` that kube-proxy's pods run with.
    pub proxy_range: String,
}

/// The shape of one of podnet's own pods.
pub fn own_shape(name: &str, revision: &str, image: &str) -> Arc<PodTemplate> {
    let labels = [(names::NAME_LABEL, name), (names::REVISION_LABEL, revision), (IMAGE_LABEL, image)];
    let is_daemon = [names::AGENT, weave::NAME, flannel::NAME, names::POLICY, names::RESIZER].contains(&name);
    Arc::new(PodTemplate {
        namespace: names::NAMESPACE.into(),
        labels: labels.into_iter().map(|(key, value)| (key.into(), value.into())).collect(),
        owner: is_daemon.then(|| Owner { kind: "DaemonSet".into(), name: name.into() }),
        host_network: is_daemon,
        ..PodTemplate::default()
    })
}

pub fn image(template: &PodTemplate) -> &str {
    template.labels.get(IMAGE_LABEL).map_or("", String::as_str)
}

pub fn is_broken(pod: &Pod) -> bool {
    image(&pod.template).starts_with("broken")
}

pub fn is_budgeted(pod: &Pod) -> bool {
    pod.template.labels.get("app").is_some_and(|app| app == "web")
}

pub fn is_serving(pod: &Pod) -> bool {
    pod.ready && pod.deletion.is_none()
}

pub fn proxy_config(text: &str, changed: podnet::model::Time) -> Map {
    let range = text.trim_start_matches("clusterCIDR:").trim().trim_matches('"').into();
    Map::KubeProxy(ProxyConfig {
        text: text.into(),
        range,
        local_mode: String::new(),
        is_kubeadms: true,
        has_range_line: true,
        changed,
    })
}

impl World {
    /// Creates the workloads, and kube-proxy where podnet is to manage it.
    pub fn deploy(&mut self) {
        let hasty = self.random.bool();
        let optional = [("api", self.random.u32(2..=4)), ("solo", 1), ("host", 1)];
        let chosen = Vec::from_iter(optional.into_iter().filter(|_| self.random.u8(..3) > 0));
        for (name, replicas) in [("web", 3)].into_iter().chain(chosen) {
            let namespace = if name == "api" { "staging" } else { "default" };
            let template = PodTemplate {
                namespace: namespace.into(),
                stops_at_once: hasty,
                labels: Labels::from([("app".into(), name.into())]),
                owner: Some(Owner { kind: "ReplicaSet".into(), name: name.into() }),
                host_network: name == "host",
                ..PodTemplate::default()
            };
            self.add_workload(template, replicas);
        }
        let owner = Some(Owner { kind: "DaemonSet".into(), name: "logs".into() });
        let logs = PodTemplate { namespace: "default".into(), owner, ..PodTemplate::default() };
        self.controllers.logs = self.one_in(2).then(|| Arc::new(logs));
        if self.user.spec.migration.kube_proxy == KubeProxyMode::Managed {
            let (key, range) = (names::key(names::KUBE_PROXY), cidr::join(&one_for_each_family(&self.user.network())));
            self.api.maps.put(&key, proxy_config(&format!("clusterCIDR: {range:?}\n"), self.now()));
            self.api.daemon_sets.put(&key, DaemonSet { observed: true, rolling_update: true, ..DaemonSet::default() });
            self.controllers.proxy_range = range;
            self.start_proxy();
        }
    }

    /// One pod stands for all of kube-proxy's.
    fn start_proxy(&mut self) {
        let component = Some((Component::KubeProxy, vec!["--config=config.conf".into()]));
        let template = Arc::new(PodTemplate {
            namespace: names::NAMESPACE.into(),
            host_network: true,
            component,
            ..PodTemplate::default()
        });
        let pod = Pod {
            uid: self.api.uid().as_str().into(),
            created: self.now().into(),
            ready: true,
            template,
            ..Pod::default()
        };
        self.api.pods.put(&names::key(names::KUBE_PROXY), pod);
    }

    pub fn create_pod(&mut self, key: Option<String>, node: &str, template: Arc<PodTemplate>) {
        let (uid, now) = (self.api.uid(), self.now().into());
        let owner = template.owner.as_ref().map_or("", |owner| &owner.name);
        let key = key.unwrap_or_else(|| format!("{}/{owner}-{uid}", template.namespace));
        self.api.pods.put(
            &key,
            Pod { uid: uid.as_str().into(), node: node.into(), created: now, since: now, template, ..Pod::default() },
        );
    }

    /// How many evictions the budget allows.
    pub fn allowed_evictions(&self) -> u32 {
        let healthy = self.api.pods.iter().filter(|(_, pod)| is_budgeted(pod) && is_serving(pod)).count() as u32;
        healthy.saturating_sub(2 + u32::from(self.controllers.strict_budget))
    }

    pub fn run_controllers(&mut self) {
        self.tend_nodes();
        self.run_daemon_sets();
        self.record_blocks();
        let is_open = |node: &Node| {
            node.kubelet == Kubelet::Ready
                && node.network_unavailable != Some(true)
                && node.taints.iter().all(|taint| taint.effect != "NoSchedule")
        };
        let preferred = self.api.nodes.find(|node| is_open(node) && node.taints.is_empty());
        let open = if preferred.is_empty() || self.one_in(4) { self.api.nodes.find(is_open) } else { preferred };
        self.end_jobs();
        for workload in self.controllers.workloads.clone() {
            let template = &workload.template;
            let pods = || self.api.pods.iter().map(|(_, pod)| pod).filter(|pod| Arc::ptr_eq(&pod.template, template));
            let name = template
                .owner
                .as_ref()
                .map(|owner| format!("{}/{}", template.namespace, owner.name))
                .unwrap_or_default();
            let addresses = pods().flat_map(|pod| pod.addresses.iter().copied()).collect();
            let slice =
                Endpoints { service: name.clone(), addresses, any_ready: pods().any(is_serving), ..Default::default() };
            self.api.endpoints.put(&name, slice);
            self.replace_pods(&workload, &open);
        }
        if self.controllers.logs.is_some() {
            let replicas = self.api.nodes.iter().count() as u32;
            self.api.daemon_controllers.put("default/logs", Controller { replicas, ..Controller::default() });
        }
        let budget = Budget {
            operator: None,
            selector: Selector(Some(LabelSelector::from_iter([("app", "web")]))),
            min_available: None,
            max_unavailable: Some(Amount::Count(u32::from(!self.controllers.strict_budget))),
            expected_pods: 3,
            allowed: self.allowed_evictions(),
        };
        self.api.budgets.put(BUDGET, budget);
    }

    /// Marks silent nodes, brings back re-created ones, and collects the pods of those that are gone.
    fn tend_nodes(&mut self) {
        for name in Vec::from_iter(self.hosts.keys().cloned()) {
            if self.hosts.get_mut(&name).unwrap().returns_at.take_if(|second| *second <= self.second).is_some()
                && self.api.nodes.get(&name).is_none()
            {
                self.register(&name);
            }
            if self.hosts[&name].cut_off_until > self.second && self.one_in(3) {
                self.api.nodes.edit(&name, |node| node.kubelet = Kubelet::Unreachable);
                self.fail_pods(&name);
            }
        }
        // A restore of etcd, or podnet's saved copy, can bring back the Node of a machine that is gone.
        for name in
            self.api.nodes.find(|_| true).into_iter().filter(|name| !self.hosts.contains_key(name)).collect::<Vec<_>>()
        {
            self.api.nodes.edit(&name, |node| node.kubelet = Kubelet::Unreachable);
            self.fail_pods(&name);
            self.one_in(10).then(|| self.api.nodes.delete(&name));
        }
        for key in self.api.pods.find(|pod| !pod.node.is_empty() && !self.hosts.contains_key(pod.node.as_str())) {
            if self.one_in(4) {
                self.api.pods.delete(&key);
                self.ledger.last_outage = self.api.pods.latest();
            }
        }
    }

    /// Marks a node's pods unready.
    pub fn fail_pods(&mut self, node: &str) {
        let now = self.now();
        for key in self.api.pods.find(|pod| pod.node == node && pod.ready) {
            self.api.pods.edit(&key, |pod| (pod.ready, pod.since) = (false, now.into()));
            self.ledger.last_outage = self.api.pods.latest();
        }
    }

    /// Starts the policy engine's next pod beside its last, and deletes that once the next is ready.
    fn surge_engine(&mut self, node: &str) {
        let Some(template) = self.controllers.others.get(names::POLICY).cloned() else { return };
        let is_engine = |pod: &Pod| pod.node == node && pod.is(names::POLICY) && pod.deletion.is_none();
        let old = self.api.pods.find(|pod| is_engine(pod) && pod.template != template);
        if old.is_empty() || self.api.daemon_sets.get(&names::key(names::POLICY)).is_none() {
            return;
        }
        let now = self.now();
        let next = self.api.pods.iter().find(|(_, pod)| is_engine(pod) && pod.template == template);
        match next.map(|(_, pod)| pod.ready) {
            None => self.create_pod(None, node, template),
            Some(true) => old.iter().for_each(|key| self.api.pods.edit(key, |pod| pod.deletion = Some(now.into()))),
            Some(false) => {}
        }
    }

    fn run_daemon_sets(&mut self) {
        let mut templates = Vec::from_iter(self.controllers.logs.iter().chain(&self.controllers.adopted).cloned());
        let others = self.controllers.others.iter().map(|(name, template)| (*name, template));
        for (name, template) in
            [(names::AGENT, &self.controllers.agent), (weave::NAME, &self.controllers.weave)].into_iter().chain(others)
        {
            let key = names::key(name);
            self.api.daemon_sets.edit_if(&key, |set| !set.observed, |set| set.observed = true);
            templates.extend(self.api.daemon_sets.get(&key).map(|_| template.clone()));
        }
        let (now, resizer) = (self.now(), self.controllers.others.get(names::RESIZER));
        // A user who deletes the agents' DaemonSet orphans its pods only where podnet will make another.
        let is_unneeded = self.ledger.state.as_ref().is_some_and(|state| state.applied.addon.is_tracked())
            && self.api.daemon_sets.get(&names::key(names::AGENT)).is_none();
        let is_left =
            |pod: &Pod| pod.is(names::RESIZER) && Some(&pod.template) != resizer || is_unneeded && pod.is(names::AGENT);
        for key in self.api.pods.find(is_left) {
            self.api.pods.edit(&key, |pod| pod.deletion = pod.deletion.or(Some(now.into())));
        }
        for node in self.api.nodes.find(|_| true) {
            let is_invited =
                self.unmanaged.as_ref().is_some_and(|unmanaged| unmanaged.selects(self.api.nodes.get(&node).unwrap()));
            let unmanaged = &*unmanaged::SHAPE;
            for key in self.api.pods.find(|pod| !is_invited && pod.node == node && pod.template == *unmanaged) {
                self.api.pods.edit(&key, |pod| pod.deletion = pod.deletion.or(Some(now.into())));
            }
            for template in templates.iter().chain(is_invited.then_some(unmanaged)) {
                if !self.api.pods.iter().any(|(_, pod)| pod.node == node && pod.template.owner == template.owner) {
                    self.create_pod(None, &node, template.clone());
                }
            }
            self.surge_engine(&node);
        }
        let proxy = names::key(names::KUBE_PROXY);
        let rolled = self.api.daemon_sets.get(&proxy).is_some_and(|set| set.outdated == 1);
        self.api.daemon_sets.edit(&proxy, |set| (set.observed, set.outdated) = (true, set.outdated.saturating_sub(1)));
        if let Some(Map::KubeProxy(config)) = self.api.maps.get(&proxy).filter(|_| rolled) {
            self.controllers.proxy_range.clone_from(&config.range);
            self.start_proxy();
        }
    }
}
