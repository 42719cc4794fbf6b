//! What must hold at every write and every new pod address, judged by the world's truth and not the operator's view.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ipnet::IpNet;
use podnet::addons::weave::settings as weave;
use podnet::model::{Action, Duty, Migration, Part, Pod, Shard, State, Version, misses, shard_index, subnets_to_text};
use podnet::names;
use podnet_crds::cidr::{self, overlaps};
use podnet_crds::{AddonType, Datapath, Network, NetworkConfigSpec, PausePoint, Phase, Subnet, SubnetState};

use crate::controllers::{image, is_broken, is_serving};
use crate::host::Host;
use crate::live;
use crate::operator::PODS;
use crate::sides::Paths;
use crate::world::{SERVICE_RANGES, World};

/// Agents go on routing a lost shard's nodes until the table is whole again.
pub const LOST_SHARDS: usize = usize::MAX;

/// What has really happened, beyond the reach of any fault.
#[derive(Default)]
pub struct Ledger {
    /// The last state stored.
    pub state: Option<State>,
    /// The plan that has ended while the spec has approved it without a break.
    pub spent: Option<String>,
    pub writes: u64,
    /// The version of the pods at which a fault last took a ready pod away.
    pub last_outage: Version,
    /// The second at which the last migration began.
    pub began: u32,
    /// The second at which faults stopped.
    pub calm: u32,
    pub paths: Paths,
    /// The table has gone back, so it no longer has every subnet in use.
    pub was_restored: bool,
    /// The subnets that each node had until then, which it may get back.
    pub before_restore: BTreeMap<String, Vec<IpNet>>,
    /// The nodes that the restored snapshot had.
    pub witnesses: Vec<String>,
    /// The last of each shard published. [`LOST_SHARDS`] has the nodes of those that a fault has destroyed.
    pub shards: BTreeMap<usize, Shard>,
    /// The subnets given to a node that had one already, unlike those of a plain join.
    pub staged: BTreeSet<IpNet>,
    /// Those that were to serve at once, as for a node that is full. They are used as a joining node's are.
    immediate: BTreeSet<IpNet>,
    /// The subnets that a node has got beyond its first, and may keep for good.
    pub extras: BTreeSet<IpNet>,
    /// The nodes whose sound agent was replaced while the DaemonSet had a broken image.
    pub sacrificed: BTreeSet<String>,
    pub pass: Pass,
}

/// How things stood when the present pass began. No operator can heed what happens after that.
#[derive(Default)]
pub struct Pass {
    second: u32,
    pub spec: Option<NetworkConfigSpec>,
    /// The reserved ranges that the operator knew of.
    reserved: Vec<String>,
    pub pods_seen: Version,
    /// The pods as the operator knew them, if the pass takes any away.
    pub pods: Vec<Pod>,
}

impl Ledger {
    /// Every published subnet, with its node.
    pub fn subnets(&self) -> impl Iterator<Item = (&String, IpNet)> {
        self.shards.values().flatten().flat_map(|(node, peer)| peer.subnets.iter().map(move |subnet| (node, *subnet)))
    }
}

fn kind_of_change(from: &Network, to: &Network) -> &'static str {
    let changed: Vec<_> = from.cidrs.iter().zip(&to.cidrs).filter(|(old, new)| old != new).collect();
    match changed[..] {
        [] => "change/mask",
        [_, _, ..] => "change/both-families",
        _ if from.cidrs.len() == 2 => "change/one-family",
        [(old, _)] if old.addr().is_ipv6() => "change/ipv6",
        [(old, new)] if new.contains(old) => "change/wider",
        [(old, new)] if old.contains(new) => "change/narrower",
        _ => "change/disjoint",
    }
}

impl World {
    pub fn open_pass(&mut self, actions: &[Action]) {
        let reserved = self.operator.snapshot.spec().map(|spec| spec.reserved_cidrs.clone());
        let disrupts = actions.iter().any(|it| it.disrupts() || matches!(it, Action::RestartAgent { .. }));
        self.ledger.pass = Pass {
            second: self.second,
            spec: self.api.config().and_then(|config| config.spec.clone().ok()),
            reserved: reserved.unwrap_or_default(),
            pods_seen: self.operator.watches[PODS].position.unwrap_or(0),
            pods: self.operator.snapshot.pods.values().filter(|_| disrupts).cloned().collect(),
        };
    }

    /// The addresses of the sandboxes whose pods exist, each with its node.
    pub fn live_addresses(&self) -> impl Iterator<Item = (&String, std::net::IpAddr)> {
        let sandboxes = self.hosts.iter().flat_map(|(node, host)| host.sandboxes.iter().map(move |it| (node, it)));
        let live = sandboxes.filter(|(_, (key, it))| self.api.pods.get(key).is_some_and(|pod| pod.uid == it.uid));
        live.flat_map(|(node, (_, sandbox))| sandbox.addresses.iter().map(move |address| (node, *address)))
    }

    fn check_addresses_are_published(&self) {
        let has_subnet = |node: &String| {
            let host = &self.hosts[node];
            host.weave.ring.is_none()
                && host.unmanaged.address.is_none()
                && !host.is_foreign
                && !self.ledger.was_restored
        };
        // A probe that is cut off only fails its check.
        let is_probe = |node: &String, address: std::net::IpAddr| {
            let mut holders = self.hosts[node].sandboxes.iter().filter(|(_, it)| it.addresses.contains(&address));
            holders.all(|(key, _)| self.api.pods.get(key).is_some_and(Pod::is_probe))
        };
        for (node, address) in self.live_addresses().filter(|(node, _)| has_subnet(node)) {
            let listed = self.ledger.subnets().any(|(holder, subnet)| holder == node && subnet.contains(&address));
            assert!(listed || is_probe(node, address), "a live pod's address is not in the table: {address} on {node}");
        }
    }

    /// Checks the address that `node` has just handed out.
    pub fn check_new_sandbox(&self, node: &str) {
        self.check_addresses_are_published();
        let (subnets, is_leased) = (&self.hosts[node].configured, self.hosts[node].is_leased);
        // The transit has a check of its own.
        // A turn does not wait for an unreachable node, which learns of a new lease once it is back.
        let is_awaited = |host: &Host| if is_leased { host.unsteady_until <= self.second } else { !host.is_leased };
        let is_beside = |host: &Host| host.open && is_awaited(host) && !self.ledger.was_restored;
        for subnet in subnets.iter().filter(|subnet| self.ledger.staged.contains(subnet)) {
            for (other, host) in self.hosts.iter().filter(|(_, host)| is_beside(host)) {
                assert!(host.routes.contains(subnet), "a staged subnet is used before {other} routes it: {subnet}");
            }
        }
        let range = &self.controllers.proxy_range;
        assert!(
            !misses(range, subnets.iter().chain(&self.hosts[node].weave.ring)),
            "kube-proxy, with {range}, takes the pods of {node} for outsiders"
        );
    }

    pub fn check_action(&mut self, action: &Action) {
        match action {
            Action::PutSubnets { node, subnets, .. } => {
                self.log(format_args!("put {node} {}", subnets_to_text(subnets)));
                self.check_subnets(node, subnets);
            }
            Action::Publish { part, .. } => {
                self.log(format_args!("publish {part:?}"));
                if let Part::Shard(index, shard) = &**part {
                    self.check_shard(*index, shard);
                    if *index > 0 {
                        self.count("several-shards");
                    }
                }
            }
            Action::Evict { key, .. } | Action::Withdraw { key, .. } => {
                self.note(if matches!(action, Action::Evict { .. }) { "eviction" } else { "withdrawal" }, key);
                let (pod, pass) = (self.api.pods.get(key).unwrap(), &self.ledger.pass);
                self.check_eviction(pod);
                let reached = self.check_process(key, pod, pass.spec.as_ref().unwrap(), pass.second, &pass.pods);
                self.check_allowance(key, &pod.clone());
                reached.into_iter().for_each(|what| self.count(what));
            }
            Action::RestartAgent { key, .. } => {
                let pod = self.api.pods.get(key).unwrap().clone();
                self.note("agent-restart", &pod.node);
                let leaves = self
                    .ledger
                    .state
                    .as_ref()
                    .and_then(|it| it.running()?.turn())
                    .is_some_and(|it| it.node == pod.node);
                match pod.template.owner.as_ref().map(|owner| &*owner.name) {
                    Some(weave::NAME) => self.check_weave_restart(&pod),
                    Some(name) if self.controllers.others.contains_key(name) => {
                        assert!(leaves, "{key} restarts for no reason")
                    }
                    _ => self.check_agent_restart(&pod),
                }
            }
            Action::DeleteProbe { key, .. } => {
                self.log(format_args!("delete {key}"));
                assert!(self.api.pods.get(key).unwrap().is_probe(), "{key} is deleted, past any budget");
            }
            Action::RemoveAddon(workload) => {
                let is_used = |host: &Host| match workload.addon {
                    Some(AddonType::Weave) => host.weave.ring.is_some(),
                    Some(addon) => !host.configured.is_empty() && host.is_leased == (addon == AddonType::Flannel),
                    None => host.held || !host.transit.is_empty(),
                };
                assert!(!self.hosts.values().any(is_used), "{} is removed while in use", workload.name);
            }
            Action::LabelNode { node, value, key, .. } => {
                self.log(format_args!("label {node} {value:?}"));
                let has_pods =
                    self.hosts.get(node).is_some_and(|it| it.unmanaged.address.is_some() && !it.sandboxes.is_empty());
                assert!(
                    value.is_some() || !has_pods || *key != names::ADDON_LABEL,
                    "the unmanaged addon is dismissed from under the pods of {node}"
                );
            }
            Action::DeleteMap { name, .. } => drop(shard_index(name).map(|index| self.ledger.shards.remove(&index))),
            Action::Unbalance { node, since, .. } => {
                self.note(if since.is_some() { "unbalanced" } else { "balanced" }, node)
            }
            Action::PatchProxy { .. } => self.note("kube-proxy", ""),
            Action::DeleteNodeNetwork { node, .. } => self.note("release", node),
            _ => {}
        }
    }

    fn check_subnets(&mut self, node: &str, subnets: &[Subnet]) {
        let before = self.api.node_networks.get(node).map(|network| network.subnets.clone()).unwrap_or_default();
        let is_forward = self.ledger.state.as_ref().and_then(State::running).is_some_and(Migration::is_forward);
        for new in
            subnets.iter().filter(|it| it.state == SubnetState::Active && before.iter().all(|had| had.cidr != it.cidr))
        {
            let is_sibling =
                |it: &&Subnet| it.state == SubnetState::Active && it.cidr.addr().is_ipv4() == new.cidr.addr().is_ipv4();
            let is_grown = subnets.iter().filter(is_sibling).count() > 1 && !before.is_empty();
            if is_grown && !self.ledger.before_restore.get(node).is_some_and(|had| had.contains(&new.cidr)) {
                let pods = self.operator.snapshot.pods.values().filter(|pod| pod.node == node).count();
                assert!(new.cidr.prefix_len() == 29 || pods > 100, "{node} gets {} though it has room", new.cidr);
                self.note("grown", node);
            }
            // A node that joins as the range widens also keeps a podCIDR in the new part.
            let is_wider = |it: &Migration| subnets.iter().all(|subnet| it.to.fits(subnet.cidr));
            let running = self.ledger.state.as_ref().and_then(State::running);
            if is_grown || before.is_empty() && subnets.len() > 1 && running.is_some_and(is_wider) {
                self.ledger.extras.insert(new.cidr);
            }
            let is_joining = before.is_empty() || !is_forward && before.iter().filter(is_sibling).count() == 0;
            self.ledger.immediate.extend((is_grown || is_joining).then_some(new.cidr));
        }
        // Among several ranges, a subnet that has served and fits the origin outlasts a rollback.
        if let Some(Migration { from, to, .. }) = self.ledger.state.as_ref().and_then(State::running)
            && (from.has_several_ranges() || to.has_several_ranges())
        {
            for (place, subnet) in subnets.iter().enumerate() {
                let is_earlier =
                    |it: &Subnet| from.fits(it.cidr) && it.cidr.addr().is_ipv4() == subnet.cidr.addr().is_ipv4();
                if subnet.state == SubnetState::Active
                    && from.fits(subnet.cidr)
                    && subnets[..place].iter().any(is_earlier)
                {
                    self.ledger.extras.insert(subnet.cidr);
                }
            }
        }
        for freed in before.iter().map(|it| it.cidr).filter(|cidr| subnets.iter().all(|it| it.cidr != *cidr)) {
            let reissued = self.ledger.subnets().any(|(holder, subnet)| holder != node && overlaps(subnet, freed));
            // A route to a machine that is gone is replaced when its subnet is given again.
            let matters = self.hosts.contains_key(node) && !reissued && !self.ledger.was_restored;
            for (other, host) in self.hosts.iter().filter(|_| matters) {
                // flanneld replaces such a route if the subnet is leased again.
                let is_routed = host.routes.contains(&freed) && !(host.is_leased && host.has_stale_leases);
                assert!(!is_routed, "a subnet is freed while {other} routes it: {freed}");
            }
        }
    }

    /// Once the table is whole, agents drop whatever it lacks.
    pub fn check_mended_table(&mut self) {
        if self.ledger.shards.contains_key(&LOST_SHARDS) && self.published_table().is_whole() {
            self.ledger.shards.remove(&LOST_SHARDS);
            self.check_addresses_are_published();
        }
    }

    fn check_shard(&mut self, index: usize, shard: &Shard) {
        let ledger = &mut self.ledger;
        let before: Vec<(String, IpNet)> = ledger.subnets().map(|(node, subnet)| (node.clone(), subnet)).collect();
        ledger.shards.insert(index, shard.clone());
        if let Some(lost) = ledger.shards.get_mut(&LOST_SHARDS) {
            lost.retain(|node, _| !shard.contains_key(node) && self.hosts.contains_key(node));
        }
        let after: Vec<(String, IpNet)> = ledger.subnets().map(|(node, subnet)| (node.clone(), subnet)).collect();
        for (node, subnet) in after.iter().filter(|entry| !before.contains(entry)) {
            let rivals = after.iter().filter(|(_, other)| overlaps(*other, *subnet)).count();
            assert!(rivals == 1, "subnets overlap: {subnet} of {node}");
            match before.iter().any(|(holder, _)| holder == node) && !ledger.immediate.remove(subnet) {
                true => ledger.staged.insert(*subnet),
                false => ledger.staged.remove(subnet),
            };
        }
        let turns = |shard: &Shard| {
            let roles = shard.values().filter_map(|peer| peer.role.as_ref());
            Vec::from_iter(roles.filter(|role| !role.turn.is_empty()).map(|role| role.duty))
        };
        // Another shard may still show the last step of the turn before, in which its node serves.
        let duties = self.ledger.shards.values().flat_map(turns);
        assert!(
            turns(shard).len() <= 1 && duties.filter(|duty| *duty != Duty::Serve).count() <= 1,
            "two nodes have a turn"
        );
        self.check_addresses_are_published();
    }

    /// Checks the subnets that a decision gives out for the first time.
    pub fn check_grants(&self, actions: &[Action]) {
        let snapshot = &self.operator.snapshot;
        for action in actions {
            let Action::PutSubnets { node, subnets, .. } = action else { continue };
            let recorded = snapshot.node_networks.get(node).into_iter().flat_map(|network| &network.subnets);
            let recorded = recorded.chain(snapshot.nodes.get(node).into_iter().flat_map(|node| &node.mirror));
            let known = |cidr| recorded.clone().any(|it| it.cidr == cidr) || snapshot.table().lists(node, cidr);
            for subnet in subnets.iter().map(|subnet| subnet.cidr).filter(|cidr| !known(*cidr)) {
                let forbidden = [SERVICE_RANGES.into(), self.ledger.pass.reserved.join(",")].join(",");
                assert!(
                    !cidr::split(&forbidden).iter().any(|range| overlaps(*range, subnet)),
                    "a reserved range is given: {subnet}"
                );
            }
        }
    }

    fn check_eviction(&self, pod: &Pod) {
        let running = self.ledger.state.as_ref().and_then(State::running).expect("an eviction with no migration");
        let spec = self.ledger.pass.spec.as_ref().expect("an eviction with no config");
        assert!(!spec.migration.paused, "an eviction while paused");
        assert!(running.datapath.is_none(), "an eviction for a new backend or MTU");
        let only_adds = running.from.cidrs.iter().all(|range| running.to.cidrs.contains(range)) && running.is_forward();
        let is_resized = running.from.node_mask_size_ipv4 != running.to.node_mask_size_ipv4
            || running.from.node_mask_size_ipv6 != running.to.node_mask_size_ipv6;
        assert!(!only_adds || is_resized || running.from.addon != running.to.addon, "an eviction for an added range");
        assert!(!pod.template.host_network, "an eviction of a host-network pod");
        let in_turn = running.turn().is_some_and(|turn| turn.node == pod.node);
        // A rollback also rescues the unready pods that those of the turn would wait for.
        let is_rescue = !running.is_forward() && self.ledger.pass.pods.iter().any(|it| it.uid == pod.uid && !it.ready);
        assert!(running.drain.is_none() || in_turn || is_rescue, "an eviction from a node that has no turn");
        assert!(running.phase >= Phase::Moving || in_turn, "an eviction in {:?}", running.phase);
        if running.is_forward() && running.phase < Phase::Retiring {
            let wanted = Network::from_spec(spec).unwrap();
            assert!(wanted != running.from, "an eviction after the range was set back");
            assert!(wanted != running.to || spec.migration.approved_plan() == running.plan, "an unapproved eviction");
            let dropped = self.firewall.is_some_and(|range| self.ledger.subnets().any(|(_, new)| range.contains(&new)))
                || self.firewall.is_some_and(|range| {
                    !running.to.has_several_ranges() && running.to.cidrs.iter().any(|new| range.contains(new))
                });
            assert!(!dropped || running.phase == Phase::Canary, "an eviction toward a range that the firewall drops");
        }
        let workload = self.controllers.workloads.iter().find(|it| Arc::ptr_eq(&it.template, &pod.template));
        let replicas = workload.map_or(1, |it| it.replicas);
        let ready = self.api.pods.iter().filter(|(_, it)| Arc::ptr_eq(&it.template, &pod.template) && is_serving(it));
        let unseen_outage = self.ledger.last_outage > self.ledger.pass.pods_seen;
        let last = replicas > 1 && is_serving(pod) && ready.count() == 1;
        // Nothing tells the operator that a pod has just become ready. It can only risk them one at a time.
        let saw = |wanted: &dyn Fn(&Pod) -> bool| {
            self.ledger.pass.pods.iter().any(|it| it.template == pod.template && wanted(it))
        };
        let is_gone = |seen: &Pod| !self.api.pods.iter().any(|(_, it)| it.uid == seen.uid && it.deletion.is_none());
        let unseen_recovery =
            saw(&|it| it.uid == pod.uid && !it.ready) && !saw(&|it| it.deletion.is_none() && is_gone(it));
        assert!(!last || unseen_outage || unseen_recovery, "an eviction of the last ready replica");
    }

    fn check_agent_restart(&mut self, pod: &Pod) {
        assert!(pod.is(names::AGENT), "a workload's pod is deleted, past any budget");
        let is_sound = |pod: &Pod| pod.is(names::AGENT) && pod.deletion.is_none() && !is_broken(pod);
        let has_agent = |node: &String| self.api.pods.iter().any(|(_, pod)| pod.node == *node && is_sound(pod));
        // A node that is unreachable holds up no revision but the one that it got.
        let is_tried = |pod: &Pod| pod.template == self.controllers.agent;
        // While the watch shows its old agent stopping, nothing tells it from a node that never got the revision.
        let is_stopping = |pod: &Pod| pod.is(names::AGENT) && pod.deletion.is_some();
        // A new image of the addon makes another revision, too.
        let is_replaced = |pod: &Pod| pod.is(weave::NAME) && image(&pod.template) != image(&self.controllers.weave);
        let is_written_off = |node: &String| {
            self.hosts[node].unsteady_until > self.second
                && (!self.api.pods.iter().any(|(_, pod)| pod.node == *node && is_tried(pod))
                    || self.api.pods.iter().any(|(_, pod)| pod.node == *node && is_replaced(pod))
                    || self.ledger.pass.pods.iter().any(|pod| pod.node == *node && is_stopping(pod)))
        };
        self.ledger
            .sacrificed
            .retain(|node| self.hosts.contains_key(node) && !has_agent(node) && !is_written_off(node));
        // A restart that got no answer may be under way, so it is asked for again.
        let is_retried = self.operator.snapshot.memory.disruption(pod).is_some();
        let was_up =
            pod.ready && !is_retried && self.ledger.pass.pods.iter().any(|seen| seen.uid == pod.uid && seen.ready);
        if was_up && is_sound(pod) && image(&self.controllers.agent).starts_with("broken") {
            self.ledger.sacrificed.insert(pod.node.to_string());
        }
        assert!(self.ledger.sacrificed.len() <= 1, "a broken image takes down {:?}", self.ledger.sacrificed);
    }

    pub fn check_state(&mut self, state: &State) {
        let before = self.ledger.state.replace(state.clone()).and_then(|state| state.migration);
        state.migration.iter().for_each(|after| self.check_turn(before.as_ref(), after));
        if let Some(after) = state.migration.as_ref().filter(|_| self.api.state().is_some()) {
            Self::check_window(before.as_ref(), after, self.ledger.pass.spec.as_ref(), self.ledger.pass.second);
        }
        let step = |it: &Migration| (it.plan.clone(), it.direction, it.phase);
        let Some(after) = state.migration.as_ref().filter(|it| Some(step(it)) != before.as_ref().map(step)) else {
            return;
        };
        let detail = format!("{}: {} to {}", after.plan, after.from, after.to);
        self.note(&format!("{:?}/{:?}", after.direction, after.phase), detail);
        let begins = after.is_forward() && after.phase == Phase::Preparing;
        let is_spent = self.ledger.spent.take_if(|plan| begins && *plan == after.plan).is_some();
        assert!(!is_spent, "a migration begins on a spent approval");
        // A state that is put back from a copy repeats a step that was checked when it was taken.
        if self.api.state().is_none() {
            return;
        }
        let spec = self.ledger.pass.spec.clone().expect("a migration moves on with no config");
        let is_free = after.datapath.is_some_and(|it| it.from.backend == it.to.backend);
        if let Some(kind) = live::kind_of_change(after) {
            let is_under_way = after.is_forward() && after.phase == Phase::Canary;
            let is_outdated = self.hosts.values().any(|host| host.is_released && host.agent.is_some() && host.open);
            assert!(!is_under_way || !is_outdated, "{kind} goes on with an agent of the first release");
            (after.phase == Phase::Completed).then(|| self.count(&format!("{kind}/{:?}", after.direction)));
        }
        match before.filter(|before| before.phase != Phase::Completed) {
            None => {
                assert!(is_free || spec.migration.approved_plan() == after.plan, "a migration begins without approval");
                self.ledger.began = self.second;
                self.count(live::kind_of_change(after).unwrap_or_else(|| kind_of_change(&after.from, &after.to)));
            }
            Some(before) if before.direction != after.direction => {
                let asked = Datapath::from_spec(&spec);
                let is_asked = after.datapath.map(|it| asked == Some(it.from) || is_free && asked != Some(it.to));
                let is_asked = is_asked.unwrap_or_else(|| Network::from_spec(&spec).unwrap() == after.from);
                assert!(is_asked, "a rollback that nobody asked for");
                assert!(before.phase < Phase::Retiring, "a rollback from Retiring");
                return self.count(&format!("rollback-from/{:?}", before.phase));
            }
            Some(_) => {}
        }
        let held = |point| after.is_forward() && spec.migration.pause_before.contains(&point);
        assert!(!spec.migration.paused, "a migration moves on while paused");
        assert!(after.phase != Phase::Moving || !held(PausePoint::Moving), "Moving begins against pauseBefore");
        assert!(after.phase != Phase::Retiring || !held(PausePoint::Retiring), "Retiring begins against pauseBefore");
        let approved = self.api.config().is_some() && self.user.spec.migration.approved_plan() == after.plan;
        if !is_free {
            self.ledger.spent = (after.phase == Phase::Completed && approved).then(|| after.plan.clone());
        }
    }
}
