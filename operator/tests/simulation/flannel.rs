//! Flannel on a host, and the two ways in which a node gets another `podCIDR`.

use ipnet::IpNet;
use podnet::addons::flannel::settings as flannel;
use podnet::model::{Map, Node, Peer, Role, Side, State};
use podnet::names;
use podnet_crds::{AddonReport, AddonType, cidr};

use crate::agent::{Orders, Verdict};
use crate::host::Host;
use crate::operator::Fate;
use crate::world::World;

impl Host {
    /// flanneld leases its Node's `podCIDR`, and routes to every lease, whatever side its node is on.
    pub fn serve_flannel(&mut self, orders: &Orders, role: &Role, report: &mut AddonReport) -> Verdict {
        assert!(self.unmanaged.address.is_none(), "Flannel starts beside the unmanaged addon on {}", orders.name);
        assert!(self.is_leased || self.configured.is_empty(), "Flannel starts beside Builtin on {}", orders.name);
        self.has_stale_leases = true;
        let is_own = |lease: &IpNet| role.ranges[0].contains(lease) && orders.own.subnets.contains(lease);
        orders.own.subnets.iter().find(|subnet| is_own(subnet)).ok_or("NoSubnet")?;
        self.runs(flannel::NAME).then_some(()).ok_or("AddonDown")?;
        let lease = self.configured.first().copied().or(orders.pod_cidr.filter(is_own)).ok_or("AddonDown")?;
        is_own(&lease).then_some(()).ok_or("WrongRange")?;
        (self.open, self.is_leased, self.is_foreign) = (true, true, false);
        (self.configured, report.claims) = (vec![lease], vec![lease]);
        if orders.whole {
            (self.routes, self.has_stale_leases) = Default::default();
        }
        let is_leased = |peer: &&&Peer| peer.role.as_ref().is_some_and(|it| it.addon == AddonType::Flannel);
        self.routes.extend(orders.table.peers.values().filter(is_leased).flat_map(|peer| &peer.subnets));
        Ok(())
    }
}

impl World {
    /// Saves a Node, deletes it and creates it again. An operator that gets no answer may have stopped in between.
    pub fn recreate(&mut self, name: &str, pod_cidrs: &[IpNet], fate: Fate) {
        let (key, texts) = (names::key(names::SAVED_NODE_MAP), Vec::from_iter(pod_cidrs.iter().map(IpNet::to_string)));
        self.saved_node.take_if(|(saved, _)| saved != name || self.api.maps.get(&key).is_none());
        if let Some(node) = self.api.nodes.get(name).cloned() {
            if cidr::same(&node.pod_cidrs, pod_cidrs) {
                return;
            }
            if let Some((_, saved)) =
                self.saved_node.clone().filter(|it| it.1.uid != node.uid && node.pod_cidrs.is_empty())
            {
                return self.api.nodes.put(name, Node { pod_cidrs: texts, taints: saved.taints, ..node });
            }
            let turn = self.ledger.state.as_ref().and_then(|state| state.running()?.turn());
            assert!(turn.is_some_and(|turn| turn.node == name), "{name} is deleted out of its turn");
            assert!(
                self.hosts.get(name).is_none_or(|host| host.sandboxes.is_empty()),
                "{name} is deleted with its pods"
            );
            self.saved_node = Some((name.into(), node));
            self.api.maps.put(&key, Map::Other(Vec::new()));
            self.api.maps.reply(&key, &mut self.operator.snapshot.maps);
            self.operator.snapshot.memory.node_in_doubt = true;
            self.api.nodes.delete(name);
            if self.hosts.contains_key(name) {
                self.unsettle(name);
            }
            if fate == Fate::ReplyLost || self.stormy && self.one_in(3) {
                return self.note("node-gap", name);
            }
        }
        if let Some((_, saved)) = self.saved_node.clone() {
            let node = Node { uid: self.api.uid(), created: self.now(), pod_cidrs: texts, ..saved };
            self.api.nodes.put(name, node);
        }
    }

    /// Adds a node, or once there is room on the new side takes away one of the others.
    pub fn replace_node(&mut self) {
        let Some(running) = self.ledger.state.as_ref().and_then(State::running) else { return };
        let origin = if running.is_forward() { Side::From } else { Side::To };
        let sides = running.drain.iter().flat_map(|drain| &drain.sides);
        let old =
            sides.filter(|(node, side)| **side == origin && self.hosts.contains_key(*node)).map(|it| it.0.clone());
        let old = Vec::from_iter(old);
        if self.hosts.len() - old.len() < 2 {
            let name = self.join();
            self.note("join", name);
        } else if let Some(node) = old.first().filter(|_| running.phase >= podnet_crds::Phase::Moving) {
            self.delete_node(node);
            self.count("replaced");
        }
    }
}
