//! podnet's agent: one pass over its host, in the order of the real one's.

use ipnet::IpNet;
use podnet::agent::table_copy::TableCopy;
use podnet::model::{
    AGENT_PROTOCOL, Duty, ENFORCES_POLICY, Header, Map, NodeNetwork, Peer, Pod, Role, Store, Table, Time, serves_as,
    serving,
};
use podnet::names;
use podnet_crds::cidr::{self, Family};
use podnet_crds::{AddonReport, AddonType, NodeNetworkStatus, PathReport, Remnant, SubnetUse};

use crate::api::{Api, Watch};
use crate::controllers::{ENFORCES, image};
use crate::host::Host;
use crate::live::RELEASED;
use crate::mesh::{Order, Report};
use crate::restore::Recollection;
use crate::world::World;

/// An agent process.
#[derive(Default)]
pub struct Agent {
    /// Of the table, and of its NodeNetwork.
    pub watches: [Watch; 2],
    pub status: NodeNetworkStatus,
    pub ready: bool,
    maps: Store<Map>,
    networks: Store<NodeNetwork>,
    copy: TableCopy,
}

pub struct Orders<'a> {
    pub name: &'a str,
    pub table: &'a Table<'a>,
    header: &'a Header,
    pub own: &'a Peer,
    pub whole: bool,
    pub pod_cidr: Option<IpNet>,
    network: Option<&'a NodeNetwork>,
    /// The network drops direct packets, and large ones.
    narrow: bool,
}

/// The reason why the node is not ready.
pub type Verdict = Result<(), &'static str>;

impl Agent {
    pub fn new(Pod { uid, template, .. }: &Pod) -> Self {
        let mut capabilities = Vec::new();
        if image(template) != RELEASED {
            capabilities.push(AGENT_PROTOCOL.into());
            capabilities.extend(template.labels.contains_key(ENFORCES).then(|| ENFORCES_POLICY.into()));
        }
        let paths = Some(PathReport { crossed: true, settled: true, ..PathReport::default() });
        Self {
            status: NodeNetworkStatus {
                agent_uid: uid.to_string(),
                capabilities,
                paths,
                ..NodeNetworkStatus::default()
            },
            watches: [Watch::without(names::key(names::STATE_MAP)), Watch::default()],
            ..Self::default()
        }
    }

    /// One pass. Returns whether it is ready, and leaves a report in the API server if one is due.
    fn pass(
        &mut self,
        name: &str,
        host: &mut Host,
        weave: Option<Report>,
        api: &mut Api,
        now: Time,
        narrow: bool,
    ) -> bool {
        if self.maps.is_listed() {
            self.copy.take_in(&self.maps);
        }
        let whole = if self.maps.is_listed() { self.copy.whole } else { None };
        let mut table = self.copy.table();
        let is_listed = table.peers.contains_key(name);
        let kept = host.memory.as_mut().and_then(|memory| {
            (whole == Some(true)).then(|| memory.follow(&self.maps));
            self.status.restored = memory.report(name, &table, &host.sandboxes);
            memory.history.overlay(&table)
        });
        if let Some((header, peers)) = &kept {
            table.header = Some(header);
            table.peers.extend(peers.iter().map(|(name, peer)| (name.as_str(), peer)));
        }
        let table = &table;
        let (Some(header), Some(own)) = (table.header, table.peers.get(name).filter(|_| is_listed)) else {
            host.open &= whole != Some(true) || host.is_leased;
            return false;
        };
        if own.addresses.is_empty() {
            return false;
        }
        let (network, status) = (self.networks.get(name), &mut self.status);
        let report = network.and_then(|network| network.report.as_ref());
        status.observed_generation = report.map_or(0, |it| it.observed_generation);
        let pod_cidr = api.nodes.get(name).and_then(|node| node.own_subnets().next());
        let orders = Orders { name, table, header, own, whole: whole == Some(true), network, narrow, pod_cidr };
        let problem = host.converge(&orders, weave, status).err();
        (status.ready, status.reason) = (problem.is_none(), problem.unwrap_or_default().into());
        let current = network.is_some() && self.networks.version(name) == api.node_networks.version(name);
        if orders.whole && report != Some(status) && current {
            api.node_networks.edit(name, |it| (it.report, it.reported) = (Some(status.clone()), now));
            api.node_networks.reply(name, &mut self.networks);
        }
        status.ready && whole != Some(false)
    }
}

impl Host {
    fn converge(&mut self, orders: &Orders, weave: Option<Report>, status: &mut NodeNetworkStatus) -> Verdict {
        let role = orders.own.role.as_deref();
        let (addon, duty) = role.map_or((AddonType::Builtin, Duty::Serve), |role| (role.addon, role.duty));
        self.held |= duty != Duty::Serve;
        let earlier = status.addon.clone().filter(|_| duty != Duty::Leave && addon == AddonType::Weave);
        let settled = duty == Duty::Hold && self.sandboxes.is_empty();
        let mut report = AddonReport { settled, ..earlier.unwrap_or_default() };
        let is_answer = role.is_some_and(|role| role.duty == Duty::Leave && role.turn.is_empty());
        let is_foreign = |range: &IpNet| addon != AddonType::Weave || role.is_some_and(|it| it.ranges != [*range]);
        let remnant = self.weave.present().filter(|range| is_answer || is_foreign(range));
        let unused = self.sandboxes.is_empty();
        status.remnant = remnant.map(|range| Remnant { addon: AddonType::Weave, ranges: vec![range], unused });
        if remnant.is_some() && duty != Duty::Leave {
            return Err("WrongRange");
        }
        let verdict = match role {
            _ if is_answer && !unused => Err("Moving"),
            Some(role) if duty == Duty::Leave => {
                report.settled = self.leave(orders.name, role);
                Err(if remnant.is_some() { "WrongRange" } else { "Moving" })
            }
            Some(_) if addon.is_unmanaged() => {
                self.keep_transit(orders);
                report.addresses = Vec::from_iter(self.unmanaged.address);
                report.claims = self.sandboxes.values().map(|it| it.addresses[0].into()).collect();
                (self.unmanaged.address.is_some() || !orders.header.transit).then_some(()).ok_or("AddonDown")
            }
            Some(role) if addon == AddonType::Flannel => {
                self.keep_transit(orders);
                self.serve_flannel(orders, role, &mut report)
            }
            Some(role) if addon == AddonType::Weave => {
                assert!(self.unmanaged.address.is_none(), "Weave starts beside the unmanaged addon on {}", orders.name);
                assert!(self.configured.is_empty(), "Weave starts beside Builtin on {}", orders.name);
                self.keep_transit(orders);
                self.serve_weave(orders, role, weave, &mut report)
            }
            _ => {
                self.keep_transit(orders);
                self.serve_builtin(orders, status)
            }
        };
        self.held &= duty != Duty::Serve;
        report.claims.retain(|_| orders.header.transit || addon == AddonType::Flannel);
        status.addon = role.map(|role| AddonReport { role: role.id(), ..report });
        let peer = orders.table.peers.keys().copied().find(|peer| *peer != orders.name);
        if addon != AddonType::Builtin || self.carry(orders.header, status, peer.or(Some("")).filter(|_| orders.narrow))
        {
            status.checkpoint.clone_from(&orders.header.checkpoint);
        }
        if let Some(network) = orders.network
            && (addon != AddonType::Builtin || duty == Duty::Leave || serves_as(&network.subnets, &self.configured))
        {
            status.observed_generation = network.generation;
        }
        verdict
    }

    /// Takes a network off the host. Returns whether it is gone.
    fn leave(&mut self, name: &str, role: &Role) -> bool {
        assert!(self.sandboxes.is_empty(), "a network is removed under the pods of {name}");
        if role.addon.is_unmanaged() {
            assert!(
                self.unmanaged.pod.is_none(),
                "{name} is cleaned while the unmanaged addon runs, which would put it all back"
            );
            self.unmanaged.address = None;
            return true;
        }
        if role.addon != AddonType::Weave {
            // Flannel's plugin fails without its lease.
            self.starting.retain(|_, _| !self.is_leased);
            (self.open, self.configured, self.routes, self.is_leased) = Default::default();
            return true;
        }
        self.weave.departing = !self.weave.is_leaving() && self.weave.router.is_some();
        self.weave.order = Some(Order::Clean(role.ranges[0]));
        self.weave.cleaned
    }

    fn serve_weave(
        &mut self,
        orders: &Orders,
        role: &Role,
        weave: Option<Report>,
        status: &mut AddonReport,
    ) -> Verdict {
        (self.weave.order, self.is_foreign) = (Some(Order::Run(role.ranges[0], role.founders)), false);
        let weave = weave.ok_or("AddonDown")?;
        if role.ranges != [weave.range] {
            return Err("WrongRange");
        }
        (status.ring, status.claims) = (self.weave.ring.is_some(), weave.claims);
        let roles = orders.table.peers.values().filter_map(|peer| peer.role.as_ref());
        match roles.filter(|it| it.ranges == role.ranges && it.duty != Duty::Leave).count() {
            _ if !status.ring => Err("AwaitingRing"),
            2.. if !weave.connected => Err("Isolated"),
            _ if !self.weave.exposed => Err("AwaitingRing"),
            _ => Ok(()),
        }
    }

    fn serve_builtin(&mut self, orders: &Orders, status: &mut NodeNetworkStatus) -> Verdict {
        let Orders { table, own, .. } = *orders;
        let serving = serving(own, orders.network.map(|network| &*network.subnets), &self.configured);
        let complete = !serving.is_empty();
        self.open &= complete;
        if orders.whole {
            self.routes.clear();
        }
        self.routes.extend(table.peers.values().filter(|peer| !peer.addresses.is_empty()).flat_map(|p| &p.subnets));
        if complete && orders.whole {
            (self.open, self.configured) = (true, serving.clone());
        }
        let usage = |cidr: &IpNet| {
            let users = self.sandboxes.values().filter(|it| it.addresses.iter().any(|address| cidr.contains(address)));
            SubnetUse { cidr: *cidr, sandboxes: users.count() as u32, connections_to: Vec::new() }
        };
        let families = serving.chunk_by(|a, b| Family::of_range(*a) == Family::of_range(*b)).count();
        let lacking = self.sandboxes.values().filter(|it| it.addresses.len() < families).count() as u32;
        let lacking = serving.first().map(|first| SubnetUse { sandboxes: lacking, ..usage(first) });
        let idle = own.subnets.iter().filter(|subnet| !serving.contains(subnet)).map(usage).chain(lacking);
        let is_asked = orders.header.audit && orders.header.retuning.is_none();
        status.in_use = idle.filter(|usage| is_asked && usage.sandboxes > 0).collect();
        let is_unrecorded = status.restored.as_ref().is_some_and(|restored| restored.sandboxes > 0);
        complete.then_some(()).ok_or("NoSubnet").and((!is_unrecorded).then_some(()).ok_or("StoreRestored"))
    }

    fn keep_transit(&mut self, orders: &Orders) {
        let role = orders.own.role.as_deref().filter(|_| orders.header.transit);
        if orders.whole || role.is_none() {
            self.transit.clear();
        }
        let Some(role) = role else { return };
        for (name, peer) in orders.table.peers.iter().filter(|(_, peer)| !peer.addresses.is_empty()) {
            let Some(theirs) = peer.role.as_ref().filter(|theirs| theirs.ranges != role.ranges) else { continue };
            let held = peer.subnets.iter().chain(&theirs.claims);
            let held = held.filter(|held| theirs.ranges.iter().any(|range| range.contains(*held)));
            self.transit.extend(held.map(|held| (*held, (*name).to_owned())));
        }
    }
}

impl World {
    pub fn run_agent(&mut self, name: &str) {
        let (now, weave) = (self.now(), self.weave_report(name));
        let Some(host) = self.hosts.get_mut(name).filter(|host| host.cut_off_until <= self.second) else { return };
        let Some(mut agent) = host.agent.take() else { return };
        self.story.restores.then(|| host.memory.get_or_insert_with(Recollection::new));
        let before = (host.open, host.held, host.configured.clone());
        agent.watches[0].turn(&self.api.maps, &mut agent.maps, true, &mut self.random);
        agent.watches[1].turn(&self.api.node_networks, &mut agent.networks, true, &mut self.random);
        agent.ready = agent.pass(name, host, weave, &mut self.api, now, self.narrow);
        let enforces = agent.status.capabilities.iter().any(|it| it == ENFORCES_POLICY);
        let has_joined = before.2.is_empty() && !host.configured.is_empty();
        // A new host that has only the table uses what that lists, as in a plain join.
        if has_joined && agent.networks.get(name).is_none() {
            self.ledger.staged.retain(|subnet| !host.configured.contains(subnet));
        }
        host.agent = Some(agent);
        if has_joined {
            host.joined_in_turn = host.held.then_some(self.second);
        }
        let is_owed = has_joined && host.held && !host.is_leased && self.user.spec.addon.network_policy() == Some(true);
        assert!(!is_owed || enforces, "{name} leaves Weave's policies for none");
        if (before.0, before.1, &before.2) != (host.open, host.held, &host.configured) {
            let line =
                format!("{name} serves {} (open: {}, held: {})", cidr::join(&host.configured), host.open, host.held);
            self.log(line);
        }
        is_owed.then(|| self.count("enforced-arrival"));
        self.hand_over(name);
    }
}
