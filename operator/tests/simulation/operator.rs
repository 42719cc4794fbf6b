//! The operator's process: the real snapshot and decisions, and an executor with the runtime's contract.

use std::mem::{Discriminant, discriminant};
use std::sync::Arc;

use podnet::addons::calico;
use podnet::addons::weave::settings as weave;
use podnet::api::Source;
use podnet::decide::{Absence, decide};
use podnet::model::*;
use podnet::names;
use podnet_crds::{CONFIG_NAME, NetworkConfigStatus, SCHEMA_REVISION};

use crate::adoption;
use crate::api::{NODE_DEFINITION, Watch};
use crate::controllers::{ENFORCES, is_budgeted, own_shape, proxy_config};
use crate::world::World;

/// The place of some kinds in [`Operator::watches`].
pub const NODES: usize = 0;
pub const PODS: usize = 1;
pub const BLOCKS: usize = 8;
pub const WATCHES: usize = 18;

#[derive(Default)]
pub struct Operator {
    pub snapshot: Snapshot,
    pub watches: [Watch; WATCHES],
    /// The kind of write that it may not make, once it has made one, and for how many more tries.
    pub forbidden: Option<(Option<Discriminant<Action>>, u32)>,
    /// What is left of the present pass, last first.
    requests: Vec<Request>,
    checking: Option<Round>,
    scanning: Option<(ScanOrder, Time)>,
    /// Until this second, only a change starts a pass.
    idle_until: u32,
    pub down_until: u32,
}

enum Request {
    State(&'static str, Option<Version>, Box<State>),
    Act(Action),
    Status(Version, Box<NetworkConfigStatus>),
}

/// What becomes of a request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Answered,
    ReplyLost,
    Lost,
}

impl World {
    /// Kills the operator, and with it its memory and the rest of its pass.
    pub fn crash(&mut self, what: &str) {
        self.note(what, "");
        // This much is on the Lease.
        let restored_at = self.operator.snapshot.memory.restored_at;
        self.operator = Operator { down_until: self.second + self.random.u32(..4), ..Operator::default() };
        self.operator.snapshot.memory.restored_at = restored_at;
    }

    pub fn run_operator(&mut self) {
        if self.second < self.operator.down_until {
            return;
        }
        if self.follow_watches() | self.finish_checks() | self.finish_scan() {
            self.operator.idle_until = 0;
        }
        if self.operator.requests.is_empty() && self.operator.idle_until <= self.second {
            self.begin_pass();
        }
        while !(self.stormy && self.one_in(10))
            && let Some(request) = self.operator.requests.pop()
        {
            let fate = match self.random.u32(..30) {
                0 if self.stormy => Fate::ReplyLost,
                1 if self.stormy => Fate::Lost,
                _ => Fate::Answered,
            };
            self.count(["request", "lost-reply", "lost-request"][fate as usize]);
            self.ledger.writes += 1;
            if !self.send(request, fate) && fate != Fate::Lost {
                self.count("conflict");
            }
            if self.stormy && self.one_in(50) {
                self.crash("crash-after-write");
            }
        }
    }

    fn follow_watches(&mut self) -> bool {
        let Operator { snapshot, watches, requests, .. } = &mut self.operator;
        let mut watches = watches.iter_mut();
        macro_rules! follow {
            ($($kind:ident)*) => {
                $(watches.next().unwrap().turn(&self.api.$kind, &mut snapshot.$kind, requests.is_empty(), &mut self.random))|*
            };
        }
        self.unmanaged.iter().for_each(|unmanaged| unmanaged.show(snapshot));
        snapshot.policies.end_list();
        calico::sources::NodeSet::store(snapshot).end_list();
        snapshot.quotas.end_list();
        adoption::show_files(snapshot, self.story);
        snapshot.stateful_sets.end_list();
        snapshot.replication_controllers.end_list();
        snapshot.validating_webhooks.end_list();
        snapshot.mutating_webhooks.end_list();
        let first = follow!(nodes pods configs node_networks maps daemon_sets endpoints budgets);
        let (blocks, may_list) = (calico::sources::IpamBlock::store(snapshot), requests.is_empty());
        let blocks = watches.next().unwrap().turn(&self.api.blocks, blocks, may_list, &mut self.random);
        let pools = calico::sources::Pool::store(snapshot);
        let pools = watches.next().unwrap().turn(&self.api.pools, pools, may_list, &mut self.random);
        let rest = follow!(host_sets definitions replica_sets services service_ranges namespaces);
        first | blocks | pools | rest | follow!(deployments daemon_controllers)
    }

    /// Compacts the kinds that change most. They come in the order of the watches.
    pub fn compact(&mut self) {
        let [nodes, pods, configs, networks, maps, ..] = &self.operator.watches;
        let of_agents =
            |kind: usize| self.hosts.values().filter_map(move |host| Some(&host.agent.as_ref()?.watches[kind]));
        self.api.nodes.compact([nodes]);
        self.api.pods.compact([pods]);
        self.api.configs.compact([configs]);
        self.api.node_networks.compact(of_agents(1).chain([networks]));
        self.api.maps.compact(of_agents(0).chain([maps]));
    }

    fn begin_pass(&mut self) {
        let (now, snapshot) = (self.now(), &mut self.operator.snapshot);
        snapshot.shard_size = self.shard_size;
        snapshot.remember(now);
        let decision = decide(snapshot, &Install::default(), now);
        let mut stores = Vec::new();
        if let Some(state) = &decision.state {
            for name in snapshot.maps_without(state).into_iter().rev() {
                stores.push(Request::State(name, snapshot.maps.version(&names::key(name)), Box::new(state.clone())));
            }
        }
        let config_version = snapshot.configs.version(CONFIG_NAME);
        let identity = |config: &Config| (config.uid.clone(), config.generation);
        if decision.needs_fresh_config() {
            let decided_on = snapshot.config().map(identity);
            self.api.configs.reply(CONFIG_NAME, &mut snapshot.configs);
            if decided_on != self.api.config().map(identity) {
                return self.count("stale-config");
            }
        }
        if let Some(Absence { node, daemon_set, .. }) = &decision.absence
            && self.api.pods.iter().any(|(_, pod)| pod.node == *node && pod.is_of(daemon_set))
        {
            return self.count("unseen-unmanaged");
        }
        self.count("pass");
        self.open_pass(&decision.actions);
        self.check_grants(&decision.actions);
        let status = config_version.zip(decision.status).map(|(version, it)| Request::Status(version, Box::new(it)));
        self.operator.requests = decision.actions.into_iter().map(Request::Act).chain(status).collect();
        self.random.shuffle(&mut self.operator.requests);
        self.operator.requests.extend(stores);
        let busy = !self.operator.requests.is_empty();
        self.operator.idle_until = self.second + if decision.at_rest && !busy { 10 } else { u32::from(!busy) };
    }

    /// Returns whether the request took effect.
    fn send(&mut self, request: Request, fate: Fate) -> bool {
        match request {
            Request::State(name, version, state) => {
                let key = names::key(name);
                let lands = fate != Fate::Lost && self.api.maps.version(&key) == version;
                if lands {
                    if name == names::STATE_MAP {
                        self.log_touched(&state);
                        self.check_state(&state);
                    }
                    self.api.maps.put(&key, Map::State(Stored::Whole(state)));
                }
                if lands || fate != Fate::Answered {
                    self.api.maps.reply(&key, &mut self.operator.snapshot.maps);
                }
                if !lands || fate != Fate::Answered {
                    self.operator.requests.clear();
                }
                lands
            }
            Request::Status(version, status) => {
                let lands = fate != Fate::Lost && self.api.configs.version(CONFIG_NAME) == Some(version);
                if lands {
                    self.check_status(&status);
                    let Config { uid, generation, spec, gone, .. } = self.api.config().unwrap();
                    let (uid, spec, gone) = (uid.clone(), spec.clone(), gone.clone());
                    self.api
                        .configs
                        .put(CONFIG_NAME, Config { uid, generation: *generation, spec, status: *status, gone });
                }
                if lands && fate == Fate::Answered {
                    self.api.configs.reply(CONFIG_NAME, &mut self.operator.snapshot.configs);
                }
                lands
            }
            Request::Act(action) => {
                let lands = fate != Fate::Lost && !self.forbids(&action) && self.admits(&action);
                if lands {
                    self.check_action(&action);
                    self.apply(&action, fate);
                    self.check_mended_table();
                }
                self.hear_back(action, lands, fate);
                lands
            }
        }
    }

    fn forbids(&mut self, action: &Action) -> bool {
        let Some((kind, tries @ 1..)) = &mut self.operator.forbidden else { return false };
        let is_hit = *kind.get_or_insert(discriminant(action)) == discriminant(action);
        *tries -= u32::from(is_hit);
        is_hit.then(|| self.count("refuse-write")).is_some()
    }

    /// Whether the API server accepts an action: its preconditions, and for an eviction the budget.
    fn admits(&self, action: &Action) -> bool {
        let api = &self.api;
        let pod = |key: &str, uid: &str| api.pods.get(key).filter(|pod| pod.uid == *uid);
        match action {
            Action::PutSubnets { node, version, .. } => {
                api.definitions.get(NODE_DEFINITION).is_some() && api.node_networks.version(node) == *version
            }
            Action::DeleteNodeNetwork { node, version } => api.node_networks.version(node) == Some(*version),
            Action::Publish { part, version, .. } => api.maps.version(&names::key(&part.name())) == *version,
            Action::DeleteMap { name, version } => api.maps.version(&names::key(name)) == Some(*version),
            Action::MirrorSubnets { node, uid, .. }
            | Action::SetNetworkUnavailable { node, uid, .. }
            | Action::Unbalance { node, uid, .. }
            | Action::LabelNode { node, uid, .. } => api.nodes.get(node).is_some_and(|node| node.uid == *uid),
            Action::SetPodCidrs { node, uid, .. } => {
                api.nodes.get(node).is_some_and(|node| node.uid == *uid && node.pod_cidrs.is_empty())
            }
            Action::AddTaint { node, version, .. } => api.nodes.version(node) == Some(*version),
            Action::RemoveTaint { node, key, index } => {
                api.nodes.get(node).and_then(|n| n.taints.get(*index)).is_some_and(|t| t.key == *key)
            }
            Action::RestartAgent { key, uid } | Action::DeleteProbe { key, uid } => pod(key, uid).is_some(),
            Action::Evict { key, uid } | Action::Withdraw { key, uid } => pod(key, uid).is_some_and(|pod| {
                !is_budgeted(pod) || !pod.ready || pod.deletion.is_some() || self.allowed_evictions() > 0
            }),
            Action::CreateProbe { name, .. } => api.pods.get(&names::key(name)).is_none(),
            Action::WriteProxyConfig { version, .. } => {
                api.maps.version(&names::key(names::KUBE_PROXY)) == Some(*version)
            }
            Action::ApplyAddon { .. } | Action::RemoveAddon(_) | Action::ApplyDefinition { .. } => true,
            Action::RunChecks(_) | Action::Scan(_) | Action::PatchProxy { .. } | Action::RecordProxy(_) => true,
            Action::RemoveAdopted { key, .. } => api.host_sets.get(key).is_some(),
            Action::RecreateNode { .. } | Action::ReadFailedMounts { .. } => true,
            Action::RehearseRecreation { node, .. } => api.nodes.get(node).is_some(),
            Action::WritePool(write) => self.admits_pool(write),
            Action::ReviewRights(_) => true,
            Action::RollOut { .. }
            | Action::Cordon { .. }
            | Action::DropCutOff { .. }
            | Action::WriteKubeadmConfig { .. } => {
                panic!("{action:?} on a cluster without rollouts, database operators, kubeadm or an uninstall")
            }
        }
    }

    fn apply(&mut self, action: &Action, fate: Fate) {
        let (now, api) = (self.now(), &mut self.api);
        match action.clone() {
            Action::PutSubnets { node, subnets, .. } => {
                let mut network = api.node_networks.get(&node).cloned().unwrap_or_default();
                network.generation += 1;
                network.reported = if network.report.is_some() { network.reported } else { now };
                api.node_networks.put(&node, NodeNetwork { subnets, edited: false, written: now, ..network });
            }
            Action::DeleteNodeNetwork { node, .. } => api.node_networks.delete(&node),
            Action::Publish { part, lineage, .. } => {
                let read = Part::decode(&part.name(), &part.encode()).expect("a published part is readable");
                api.maps.put(&names::key(&part.name()), Map::Peers(read, lineage));
            }
            Action::DeleteMap { name, .. } => api.maps.delete(&names::key(&name)),
            Action::LabelNode { node, key, value, .. } => api.nodes.edit(&node, |node| node.labels.set(key, value)),
            Action::SetPodCidrs { node, pod_cidrs, .. } => {
                api.nodes.edit(&node, |node| node.pod_cidrs = pod_cidrs.iter().map(ToString::to_string).collect());
            }
            Action::MirrorSubnets { node, subnets, .. } => api.nodes.edit(&node, |node| node.mirror = subnets),
            Action::SetNetworkUnavailable { node, unavailable, .. } => {
                api.nodes.edit(&node, |node| node.network_unavailable = Some(unavailable));
            }
            Action::AddTaint { node, key, effect, .. } => {
                let taint = podnet::model::Taint { key: key.into(), effect: effect.into(), value: String::new() };
                api.nodes.edit(&node, |node| node.taints.push(taint));
            }
            Action::RemoveAddon(workload) => {
                api.daemon_sets.delete(&names::key(workload.name));
                for key in api.pods.find(|pod| pod.is(workload.name)) {
                    api.pods.edit(&key, |pod| pod.deletion = pod.deletion.or(Some(now.into())));
                }
            }
            Action::RemoveTaint { node, index, .. } => api.nodes.edit(&node, |node| drop(node.taints.remove(index))),
            Action::ApplyAddon { workload, .. } => {
                let pod = &workload.manifests.last().unwrap()["spec"]["template"]["spec"];
                let (container, key) = (&pod["containers"][0], names::key(workload.name));
                let mut template = own_shape(workload.name, &workload.revision, container["image"].as_str().unwrap());
                if container["args"].items().any(|word| word == "--network-policy") {
                    Arc::make_mut(&mut template).labels.insert(ENFORCES.into(), String::new());
                }
                let found = api.daemon_sets.get(&key).cloned();
                let mut set =
                    found.unwrap_or_else(|| DaemonSet { uid: api.uid(), created: now, ..DaemonSet::default() });
                let deployed = match workload.name {
                    names::AGENT => &mut self.controllers.agent,
                    weave::NAME => &mut self.controllers.weave,
                    other => self.controllers.others.entry(other).or_default(),
                };
                (set.managed, set.pod) = (true, workload.addon.map(|_| pod.clone()));
                let annotations = &workload.manifests.last().unwrap()["metadata"]["annotations"];
                set.settings = annotations[names::SETTINGS_ANNOTATION].as_str().map(String::from);
                if template != *deployed || set.shared {
                    (set.generation, set.observed, set.shared) = (set.generation + 1, false, false);
                }
                *deployed = template;
                api.host_sets.delete(&key);
                api.daemon_sets.put(&key, set);
            }
            Action::ApplyDefinition { name } => {
                if api.definitions.get(&name).is_none() {
                    let uid = api.uid();
                    api.definitions.put(&name, Definition { uid, revision: SCHEMA_REVISION, ..Definition::default() });
                }
            }
            // No kubelet has to stop a pod that has no node.
            Action::Evict { key, .. } if api.pods.get(&key).unwrap().node.is_empty() => api.pods.delete(&key),
            Action::RestartAgent { key, .. } | Action::Evict { key, .. } => {
                api.pods.edit(&key, |pod| pod.deletion = pod.deletion.or(Some(now.into())));
            }
            Action::Withdraw { key, .. } => api.pods.edit(&key, |pod| (pod.ready, pod.since) = (false, now.into())),
            Action::DeleteProbe { key, .. } => api.pods.delete(&key),
            Action::CreateProbe { name, node, template, annotations } => {
                let (revision, image) = (
                    podnet::addons::workloads(&template, &[]).swap_remove(0).revision,
                    podnet::manifests::image(&template),
                );
                let mut template = own_shape(name, &revision, image);
                let pins = annotations.values().flat_map(|list| serde_json::from_str::<Vec<String>>(list).unwrap());
                Arc::make_mut(&mut template).pins = pins.collect();
                self.create_pod(Some(names::key(name)), &node, template);
            }
            Action::RemoveAdopted { key, .. } => self.remove_adopted(&key),
            Action::WritePool(write) => self.write_pool(*write),
            Action::RecreateNode { node, pod_cidrs } => self.recreate(&node, &pod_cidrs, fate),
            Action::RollOut { .. }
            | Action::ReviewRights(_)
            | Action::Cordon { .. }
            | Action::DropCutOff { .. }
            | Action::WriteKubeadmConfig { .. }
            | Action::ReadFailedMounts { .. }
            | Action::RehearseRecreation { .. } => {}
            Action::Unbalance { node, since, .. } => api.nodes.edit(&node, |node| {
                node.unbalanced_since = since.map(Into::into);
                node.labels.set(names::UNBALANCED_LABEL, since.map(|_| "true".into()));
            }),
            Action::Scan(order) => {
                self.operator.scanning.take_if(|(running, _)| *running != *order);
                self.operator.scanning.get_or_insert((*order, now));
            }
            Action::RunChecks(round) => drop(self.operator.checking.get_or_insert(*round)),
            Action::WriteProxyConfig { text, .. } => {
                api.maps.put(&names::key(names::KUBE_PROXY), proxy_config(&text, now));
            }
            Action::RecordProxy(record) => {
                api.daemon_sets.edit(&names::key(names::KUBE_PROXY), |set| set.original = record)
            }
            Action::PatchProxy { restart_for, min_ready_seconds } => {
                api.daemon_sets.edit(&names::key(names::KUBE_PROXY), |set| {
                    set.outdated = if set.restarted_for == restart_for { set.outdated } else { 3 };
                    (set.restarted_for, set.min_ready_seconds, set.observed) = (restart_for, min_ready_seconds, false);
                });
            }
        }
    }

    /// What the executor learns. Records of subnets are read back after a lost reply; nothing else is.
    fn hear_back(&mut self, action: Action, landed: bool, fate: Fate) {
        let (now, api, snapshot) = (self.now(), &self.api, &mut self.operator.snapshot);
        let answered = fate == Fate::Answered;
        match action {
            Action::RestartAgent { key, uid } | Action::Evict { key, uid } | Action::DeleteProbe { key, uid } => {
                let answer = match answered {
                    false => Answer::Unknown,
                    true if landed || api.pods.get(&key).is_none() => Answer::Accepted,
                    true => Answer::Refused("refused".into()),
                };
                snapshot.memory.disrupted(&key, &uid, answer, now);
            }
            Action::Withdraw { key, uid } if answered && !landed => {
                snapshot.memory.disrupted(&key, &uid, Answer::Refused("refused".into()), now);
            }
            Action::Withdraw { key, uid } => {
                answered.then(|| api.pods.reply(&key, &mut snapshot.pods));
                snapshot.memory.withdrew(&key, &uid, if answered { Answer::Accepted } else { Answer::Unknown }, now);
            }
            Action::ReadFailedMounts { key, uid } => {
                snapshot.memory.failed_mounts.insert(key, FailedMounts { uid, messages: Vec::new(), read_at: now });
            }
            Action::WritePool(write) => {
                if let PoolWrite::Create { name, .. } | PoolWrite::Edit { name, .. } = &*write {
                    api.pools.reply(name, calico::sources::Pool::store(snapshot));
                }
            }
            _ if answered && !landed => {}
            Action::PutSubnets { node, .. } => api.node_networks.reply(&node, &mut snapshot.node_networks),
            Action::Publish { part, .. } => api.maps.reply(&names::key(&part.name()), &mut snapshot.maps),
            _ if !answered => {}
            Action::MirrorSubnets { node, .. }
            | Action::SetNetworkUnavailable { node, .. }
            | Action::LabelNode { node, .. }
            | Action::Unbalance { node, .. }
            | Action::SetPodCidrs { node, .. }
            | Action::AddTaint { node, .. }
            | Action::RemoveTaint { node, .. } => api.nodes.reply(&node, &mut snapshot.nodes),
            Action::RecreateNode { node, .. } => {
                api.nodes.reply(&node, &mut snapshot.nodes);
                snapshot.memory.node_in_doubt &= api.nodes.get(&node).is_none();
            }
            Action::ApplyAddon { workload, .. } => {
                let key = names::key(workload.name);
                api.daemon_sets.reply(&key, &mut snapshot.daemon_sets);
                let DaemonSet { uid, generation, .. } = api.daemon_sets.get(&key).unwrap().clone();
                let applied = Applied { uid, generation, digest: workload.fingerprint() };
                snapshot.memory.applied.insert(workload.name.into(), applied);
            }
            Action::RehearseRecreation { node, .. } => snapshot.memory.rehearsed = Some(node),
            Action::ReviewRights(rights) => {
                snapshot.memory.rights.extend(rights.into_iter().map(|it| (it, (true, now))))
            }
            Action::RemoveAdopted { .. }
            | Action::RollOut { .. }
            | Action::Cordon { .. }
            | Action::WriteKubeadmConfig { .. }
            | Action::Scan(_)
            | Action::DropCutOff { .. } => {}
            Action::ApplyDefinition { name } => {
                api.definitions.reply(&name, &mut snapshot.definitions);
                let Definition { uid, generation, .. } = api.definitions.get(&name).unwrap().clone();
                snapshot.memory.applied.insert(name, Applied { uid, generation, digest: String::new() });
            }
            Action::CreateProbe { name, .. } => api.pods.reply(&names::key(name), &mut snapshot.pods),
            Action::WriteProxyConfig { .. } => api.maps.reply(&names::key(names::KUBE_PROXY), &mut snapshot.maps),
            Action::PatchProxy { .. } | Action::RecordProxy(_) => {
                api.daemon_sets.reply(&names::key(names::KUBE_PROXY), &mut snapshot.daemon_sets);
            }
            Action::DeleteNodeNetwork { .. }
            | Action::DeleteMap { .. }
            | Action::RemoveAddon(_)
            | Action::RunChecks(_) => {}
        }
    }

    /// Ends the scan in progress. No object of the model names a range.
    fn finish_scan(&mut self) -> bool {
        let Some((order, began)) = self.operator.scanning.take_if(|_| self.random.u8(..4) > 0) else { return false };
        self.count("scan");
        self.operator.snapshot.memory.scan = Some(Scan { order, began, ended: self.now(), findings: Vec::new() });
        true
    }

    /// Answers the round of checks in progress from the hosts' routes and the firewall.
    fn finish_checks(&mut self) -> bool {
        let Some(round) = self.operator.checking.take_if(|_| self.random.bool()) else { return false };
        let dropped = |address| self.firewall.is_some_and(|range| range.contains(&address));
        let answers = round.probers.each_ref().map(|prober| {
            let routes = |to| {
                self.hosts.get(&prober.node).is_some_and(|host| {
                    host.routes.iter().chain(&host.weave.ring).any(|it| it.contains(&to))
                        || host.unmanaged.address.is_some() && self.unmanaged.as_ref().is_some_and(|it| it.routes(to))
                        || host.transit_to(to).is_some()
                })
            };
            let passes = |attempt: &Attempt| match *attempt {
                _ if prober.addresses.iter().copied().any(dropped) => false,
                _ if attempt
                    .address()
                    .is_some_and(|to| prober.addresses.iter().all(|it| it.is_ipv4() != to.is_ipv4())) =>
                {
                    false
                }
                Attempt::Ping(to) | Attempt::Echo(to) | Attempt::Reach(to) => !dropped(to) && routes(to),
                _ => true,
            };
            Vec::from_iter(round.checks.iter().map(|check| (!passes(&check.attempt)).then(|| "timed out".to_owned())))
        });
        self.count(if answers.iter().flatten().any(Option::is_some) { "failed-check" } else { "passed-check" });
        self.operator.snapshot.memory.checks = Some(Report { round, answers: Ok(answers), at: self.now() });
        true
    }
}
