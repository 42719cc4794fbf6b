//! What goes wrong: with the operator, the watches, the nodes and podnet's own objects.

use podnet::model::{Kubelet, Map, Node, Part, Service, Stored, Table, Taint};
use podnet::names;
use podnet_crds::cidr::Family;
use podnet_crds::{CONFIG_NAME, Phase};

use crate::api::{CONFIG_DEFINITION, NODE_DEFINITION};
use crate::host::Host;
use crate::operator::{BLOCKS, NODES, WATCHES};
use crate::world::World;

pub const FOREIGN_TAINT: &str = "example.com/spot";
const LOAD_BALANCER: &str = "default/front";
/// The longest that the watch of Nodes lags, with time for the kubelet to report.
const UNSTEADY_SECONDS: u32 = 10;

type Fault = fn(&mut World, &str);

/// Each fault, which is given a node to strike, with the mean number of seconds between two.
const FAULTS: [(Fault, u32); 25] = [
    (|world, _| world.crash("crash"), 40),
    (World::lag, 4),
    (World::lag_agent, 10),
    (World::relist, 12),
    (World::grow, 40),
    (World::delete_node, 70),
    (World::recreate_node, 40),
    (World::reboot, 60),
    (World::partition, 60),
    (World::stop_agent, 40),
    (World::damage_node_network, 40),
    (World::damage_table, 50),
    (World::damage_state, 50),
    (World::delete_config, 70),
    (World::delete_definitions, 90),
    (World::damage_daemon_set, 90),
    (World::toggle_firewall, 30),
    (World::toggle_narrow, 12),
    (World::toggle_taint, 20),
    (World::delete_weave_pod, 50),
    (World::refuse_kind, 70),
    (World::refuse_write, 70),
    (World::toggle_mishap, 25),
    (World::start_job, 40),
    (World::toggle_load_balancer, 150),
];

impl World {
    /// Each schedule has only some kinds of fault, so that they do not always hide each other.
    pub fn choose_faults(&mut self) -> Vec<(Fault, u32)> {
        FAULTS.into_iter().filter(|_| self.random.u8(..5) < 3).collect()
    }

    pub fn inject(&mut self, faults: &[(Fault, u32)]) {
        for (fault, interval) in faults {
            if self.one_in(*interval) {
                let node = self.random.choice(self.hosts.keys()).unwrap().clone();
                fault(self, &node);
            }
        }
    }

    /// Ends every lasting fault.
    pub fn repair(&mut self) {
        (self.firewall, self.narrow, self.operator.forbidden) = (None, false, None);
        self.hosts.values_mut().for_each(|host| (host.cut_off_until, host.agent_down_until) = (0, 0));
        self.mend_workloads();
        self.api.services.delete(LOAD_BALANCER);
    }

    /// While there is one, each turn takes a minute longer.
    fn toggle_load_balancer(&mut self, _: &str) {
        match self.api.services.get(LOAD_BALANCER) {
            Some(_) => self.api.services.delete(LOAD_BALANCER),
            None => self.api.services.put(LOAD_BALANCER, Service { is_load_balancer: true, ..Service::default() }),
        }
    }

    fn lag(&mut self, _: &str) {
        let kind = self.random.usize(..if self.unmanaged.is_some() || self.story.adopts { 11 } else { 8 });
        // A Node that seems gone for ten seconds is taken to be gone, so its watch must not hide a re-creation so long.
        let turns = self.random.u32(1..if kind == NODES { 8 } else { 40 });
        self.operator.watches[kind].lag(turns);
        self.note("lag", format_args!("of watch {kind} for {turns} turns"));
    }

    /// Takes away the operator's right to see a kind, for a while.
    fn refuse_kind(&mut self, _: &str) {
        let kind = self.random.usize(..WATCHES);
        // Only the table has a copy of Calico's blocks.
        if kind == BLOCKS && self.unmanaged.as_ref().is_some_and(|it| !it.is_applied) && !self.has_spare_records() {
            return;
        }
        self.operator.watches[kind].forbidden = self.random.u32(1..if kind == NODES { 8 } else { 60 });
        self.note("refuse-kind", kind);
    }

    /// The same for the kind of write that it makes next.
    fn refuse_write(&mut self, _: &str) {
        self.operator.forbidden = Some((None, self.random.u32(1..30)));
    }

    fn lag_agent(&mut self, node: &str) {
        let (kind, turns) = (self.random.usize(..2), self.random.u32(1..12));
        if let Some(agent) = &mut self.hosts.get_mut(node).unwrap().agent {
            agent.watches[kind].lag(turns);
            self.note("agent-lag", format_args!("of {node}'s watch {kind} for {turns} turns"));
        }
    }

    fn relist(&mut self, node: &str) {
        let kind = self.random.usize(..WATCHES + 2);
        let of_agent = self.hosts.get_mut(node).unwrap().agent.iter_mut().flat_map(|agent| &mut agent.watches);
        if let Some(watch) = self.operator.watches.iter_mut().chain(of_agent).nth(kind) {
            watch.expire();
            self.note("relist", format_args!("of watch {kind}"));
        }
    }

    /// Adds a machine. Its `podCIDR`, if it has one, may well be another node's.
    pub fn join(&mut self) -> String {
        let number = self.random.u8(1..250);
        let name = format!("n{number}-{}", self.api.uid());
        let network = self.user.network();
        let ranges = network
            .families()
            .into_iter()
            .filter_map(|it| network.range(it).filter(|_| self.user.allocates_node_cidrs));
        let pod_cidrs = ranges.filter_map(|range| {
            let mask = if Family::of_range(range) == Family::V4 { 24 } else { 64 };
            Some(range.subnets(mask).ok()?.nth(self.random.usize(..32))?.to_string())
        });
        let taint = Taint { key: names::STARTUP_TAINT.into(), value: String::new(), effect: "NoSchedule".into() };
        let is_arriving = self.api.state().and_then(|it| it.running()).is_some_and(|it| it.phase == Phase::Moving);
        let label = self
            .unmanaged
            .as_ref()
            .filter(|it| !it.is_applied && is_arriving && number.is_multiple_of(2))
            .map(|unmanaged| unmanaged.label());
        let node = Node {
            pod_cidrs: pod_cidrs.collect(),
            taints: Vec::from_iter(self.random.bool().then_some(taint)),
            addresses: vec![[192, 0, 2, number].into(), [0x2001, 0xdb8, 0, 0, 0, 0, 0, number.into()].into()],
            kubelet: Kubelet::NotReady("starting".into()),
            ..Node::default()
        };
        self.hosts.insert(name.clone(), Host { node, ..Host::default() });
        self.register_with(&name, label);
        name
    }

    pub fn register(&mut self, name: &str) {
        self.register_with(name, None);
    }

    fn register_with(&mut self, name: &str, label: Option<(String, String)>) {
        let mut node = Node { uid: self.api.uid(), created: self.now(), ..self.hosts[name].node.clone() };
        if let Some((key, value)) = label {
            node.labels.set(&key, Some(value));
            self.count("join-labelled");
        }
        self.api.nodes.put(name, node);
        self.unsettle(name);
    }

    /// Notes that the operator may not count on a node for a while.
    pub fn unsettle(&mut self, node: &str) {
        let host = self.hosts.get_mut(node).unwrap();
        host.unsteady_until = host.unsteady_until.max(host.cut_off_until.max(self.second) + UNSTEADY_SECONDS);
    }

    /// Someone else adds or removes a taint, which shifts podnet's own.
    fn toggle_taint(&mut self, node: &str) {
        // podnet puts back the taints of the Node that it saved.
        let is_saved = self.api.maps.get(&names::key(names::SAVED_NODE_MAP)).is_some();
        if is_saved && self.saved_node.as_ref().is_some_and(|(saved, _)| saved == node) {
            return;
        }
        let taint = Taint { key: FOREIGN_TAINT.into(), value: String::new(), effect: "PreferNoSchedule".into() };
        let toggle = |node: &mut Node| match node.taints.iter().position(|it| *it == taint) {
            Some(index) => drop(node.taints.remove(index)),
            None => node.taints.insert(0, taint.clone()),
        };
        toggle(&mut self.hosts.get_mut(node).unwrap().node);
        self.api.nodes.edit(node, toggle);
        self.note("foreign-taint", node);
    }

    fn delete_weave_pod(&mut self, node: &str) {
        let now = self.now();
        for key in self.api.pods.find(|pod| pod.node == node && pod.is(podnet::addons::weave::settings::NAME)) {
            self.api.pods.edit(&key, |pod| pod.deletion = pod.deletion.or(Some(now.into())));
            self.note("delete-weave-pod", node);
        }
    }

    fn grow(&mut self, _: &str) {
        if self.hosts.len() < 5 {
            let name = self.join();
            self.note("join", name);
        }
    }

    pub fn delete_node(&mut self, node: &str) {
        if self.hosts.len() > 2 && !self.is_last_witness(node) {
            self.hosts.remove(node);
            self.api.nodes.delete(node);
            self.note("delete-node", node);
        }
    }

    /// Deletes the Node for a moment, while the machine and its pods run on.
    fn recreate_node(&mut self, node: &str) {
        let now = self.now();
        // A label that kubelet registered with would come back, and is all that tells of the unmanaged addon until podnet has a side for it.
        let drain = self.ledger.state.as_ref().and_then(|state| state.running()?.drain.as_ref());
        let is_labelled = self.api.nodes.get(node).is_some_and(|it| it.labels.get(names::ADDON_LABEL).is_some());
        if is_labelled && drain.is_some_and(|drain| !drain.sides.contains_key(node)) {
            return;
        }
        let host = self.hosts.get_mut(node).unwrap();
        if !host.is_foreign && self.api.nodes.get(node).is_some_and(|it| podnet::model::elapsed(it.created, now, 10)) {
            host.returns_at = Some(self.second + self.random.u32(..4));
            self.api.nodes.delete(node);
            self.unsettle(node);
            self.note("re-create-node", node);
        }
    }

    fn reboot(&mut self, node: &str) {
        let host = self.hosts.get_mut(node).unwrap();
        (host.open, host.agent, host.cut_off_until) = (false, None, self.second + self.random.u32(1..8));
        (host.carrying, host.was_resized) = (None, false);
        host.open = host.is_foreign && !host.configured.is_empty();
        host.routes.retain(|_| host.is_foreign);
        host.sandboxes.clear();
        host.transit.clear();
        host.weave.router = None;
        self.ledger.paths.retain(|(from, ..), _| from != node);
        self.unsettle(node);
        self.fail_pods(node);
        self.note("reboot", node);
    }

    fn partition(&mut self, node: &str) {
        self.hosts.get_mut(node).unwrap().cut_off_until = self.second + self.random.u32(3..40);
        self.unsettle(node);
        self.note("partition", node);
    }

    fn stop_agent(&mut self, node: &str) {
        let host = self.hosts.get_mut(node).unwrap();
        (host.agent, host.agent_down_until) = (None, self.second + self.random.u32(..25));
        self.note("agent-down", node);
    }

    pub fn published_table(&self) -> Table<'_> {
        Table::new(self.api.maps.iter().filter_map(|(_, map)| if let Map::Peers(p, _) = map { Some(p) } else { None }))
    }

    /// Whether both the table and the NodeNetworks record every published subnet. Losing all records is not survivable.
    fn has_spare_records(&self) -> bool {
        let table = self.published_table();
        let is_recorded = |node, cidr| {
            self.api.node_networks.get(node).is_some_and(|network| network.subnets.iter().any(|s| s.cidr == cidr))
        };
        table.is_whole() && self.ledger.subnets().all(|(node, it)| table.lists(node, it) && is_recorded(node, it))
    }

    /// Whether each node of a move has said which side it is on, and what it holds there.
    fn has_spare_sides(&self) -> bool {
        let drain = self.ledger.state.as_ref().and_then(|state| state.running()?.drain.as_ref());
        let seen = &self.operator.snapshot.node_networks;
        let is_hidden = |node: &String| seen.get(node).is_some_and(|it| it.report.is_none());
        let report = |node: &String| {
            self.api.node_networks.get(node).filter(|_| !is_hidden(node))?.report.as_ref()?.addon.as_ref()
        };
        let has_ring = |node: &String| self.hosts.get(node).is_some_and(|host| host.weave.ring.is_some());
        drain.is_none_or(|drain| {
            drain.sides.keys().all(|node| report(node).is_some_and(|it| it.ring || !has_ring(node)))
        })
    }

    fn damage_node_network(&mut self, node: &str) {
        if self.random.bool() {
            self.api.node_networks.edit(node, |it| (it.edited, it.generation) = (true, it.generation + 1));
            self.note("damage/node-network", format_args!("{node} edited"));
        } else if self.has_spare_records() {
            self.api.node_networks.delete(node);
            self.note("damage/node-network", format_args!("{node} deleted"));
        }
    }

    fn damage_table(&mut self, _: &str) {
        let hides_blocks = self.unmanaged.is_some() && self.operator.watches[BLOCKS].forbidden > 0;
        if !self.has_spare_records() || !self.has_spare_sides() || hides_blocks {
            return;
        }
        let spared = self.random.u8(..3);
        let hit = |map: &Map| matches!(map, Map::Peers(part, _) if u8::from(matches!(part, Part::Header(_))) != spared);
        for key in self.api.maps.find(hit) {
            if self.ledger.shards.len() > 1 && self.one_in(3) {
                continue;
            }
            if let Some(Map::Peers(Part::Shard(index, _), _)) = self.api.maps.get(&key)
                && let Some(lost) = self.ledger.shards.remove(index)
            {
                self.ledger.shards.entry(crate::invariants::LOST_SHARDS).or_default().extend(lost);
            }
            match self.random.bool() {
                true => self.api.maps.delete(&key),
                false => self.api.maps.put(&key, Map::Other(Vec::new())),
            }
            self.note("damage/table", key);
        }
    }

    fn damage_state(&mut self, _: &str) {
        let keys = names::STATE_MAPS.map(names::key);
        if keys.iter().all(|key| matches!(self.api.maps.get(key), Some(Map::State(Stored::Whole(_))))) {
            let key = self.random.choice(keys).unwrap();
            match self.random.bool() {
                true => self.api.maps.delete(&key),
                false => self.api.maps.put(&key, Map::State(Stored::Damaged)),
            }
            self.note("damage/state", key);
            if self.one_in(3) {
                self.crash("crash");
            }
        }
    }

    fn delete_config(&mut self, _: &str) {
        if self.api.state().is_some() {
            self.api.configs.delete(CONFIG_NAME);
            self.note("damage/config", "");
        }
    }

    fn delete_definitions(&mut self, _: &str) {
        if self.api.state().is_some() && self.has_spare_records() {
            self.api.configs.delete(CONFIG_NAME);
            self.api.node_networks.find(|_| true).iter().for_each(|node| self.api.node_networks.delete(node));
            [CONFIG_DEFINITION, NODE_DEFINITION].into_iter().for_each(|name| self.api.definitions.delete(name));
            self.note("damage/definitions", "");
        }
    }

    fn damage_daemon_set(&mut self, _: &str) {
        let key = names::key(names::AGENT);
        match self.random.bool() {
            true => self.api.daemon_sets.delete(&key),
            false => self.api.daemon_sets.edit(&key, |set| (set.generation, set.shared) = (set.generation + 1, true)),
        }
        self.note("damage/daemon-set", "");
    }

    /// Drops a range that no node has a subnet of yet, or lets it through again.
    fn toggle_firewall(&mut self, _: &str) {
        let unused = |range: &ipnet::IpNet| {
            let meshes = self.hosts.values().filter_map(|host| host.weave.ring);
            let meshes = meshes.chain(self.hosts.values().filter_map(|host| Some(host.unmanaged.address?.into())));
            !self.ledger.subnets().map(|(_, subnet)| subnet).chain(meshes).any(|used| range.contains(&used))
        };
        let at_rest = self.api.state().is_some_and(|state| state.running().is_none());
        let range = ["100.96.0.0/16", "fd00:b::/48"].map(|text| text.parse().unwrap()).into_iter().find(unused);
        self.firewall = range.filter(|_| at_rest && self.firewall.is_none());
        self.note("firewall", format!("{:?}", self.firewall));
    }
}
