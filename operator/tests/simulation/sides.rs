//! What must hold while nodes change sides one by one.

use std::collections::BTreeMap;
use std::net::IpAddr;

use podnet::model::{Migration, Pod, Step};
use podnet_crds::{AddonType, Phase};

use crate::host::Host;
use crate::mesh::Order;
use crate::world::World;

/// How long a route may take to arrive once the lag of the last fault is over.
const LAG_SECONDS: u32 = 45;

/// How one host stands toward one pod on the other side.
#[derive(Clone, Copy, PartialEq)]
pub enum Path {
    Routed,
    AwaitedSince(u32),
}

/// By the host's name, and the pod's UID and address. A reboot gives a pod another.
pub type Paths = BTreeMap<(String, String, IpAddr), Path>;

impl Host {
    /// The node that the transit sends an address to.
    pub fn transit_to(&self, address: IpAddr) -> Option<&String> {
        let routes = self.transit.iter().filter(|(route, _)| route.contains(&address));
        routes.max_by_key(|(route, _)| route.prefix_len()).map(|(_, node)| node)
    }

    /// Whether the network on this host can give out addresses, and is not the one on `other`.
    fn is_across_from(&self, other: &Self) -> bool {
        let side = |host: &Self| (host.weave.ring, host.unmanaged.address.is_some(), host.is_leased);
        // An unmanaged addon on a node that came with its label runs before the agent does.
        let is_set_up = self.weave.exposed || self.open || self.unmanaged.address.is_some();
        (!self.held && is_set_up || !self.sandboxes.is_empty()) && side(self) != side(other)
    }
}

impl World {
    /// Since when every steady node has had to route an address. `None` for a plain join, a range handed over, or an unmanaged addon's.
    fn announced(&self, node: &str, address: IpAddr) -> Option<u32> {
        self.hosts[node].unmanaged.address.is_none().then_some(())?;
        let Some(range) = self.hosts[node].weave.ring else { return self.hosts[node].joined_in_turn };
        let block = self.rings[&range].iter().find(|block| block.cidr.contains(&address)).unwrap();
        assert_eq!(block.owner, node, "a pod's address belongs to another peer: {address}");
        (block.announced || block.since < self.ledger.began).then_some(block.since)
    }

    /// Checks that every live pod is routed from the other side. A route may be late only where no barrier covers it,
    /// and may never be taken back.
    pub fn check_transit(&mut self) {
        let mut paths = Paths::new();
        for (node, primary_subnet) in &self.hosts {
            let live = primary_subnet
                .sandboxes
                .iter()
                .filter(|(key, it)| self.api.pods.get(key).is_some_and(|pod| pod.uid == it.uid));
            for (other, host) in self.hosts.iter().filter(|(_, host)| host.is_across_from(primary_subnet)) {
                // One that outlasted its node's turn has no network. The status tells the user to delete it.
                for (key, sandbox) in live.clone().filter(|(_, sandbox)| !sandbox.is_late) {
                    let address = sandbox.addresses[0];
                    let pair = (other.clone(), sandbox.uid.to_string(), address);
                    // After a reboot, the route that an earlier pod had to itself may happen to fit.
                    let is_seen =
                        || self.operator.snapshot.pods.get(key).is_some_and(|it| it.addresses.contains(&address));
                    if primary_subnet.weave.ring.is_some() && host.transit.contains_key(&address.into()) && !is_seen() {
                        continue;
                    }
                    let path = match self.ledger.paths.get(&pair) {
                        _ if host.transit_to(address) == Some(node) => Path::Routed,
                        Some(Path::Routed) => panic!("a route is taken back: {other} to {key}, {address} on {node}"),
                        earlier => earlier.copied().unwrap_or(Path::AwaitedSince(self.second)),
                    };
                    if let Path::AwaitedSince(since) = path {
                        let due = self.announced(node, address).is_some_and(|it| {
                            host.unsteady_until.max(primary_subnet.unsteady_until) < it.max(self.ledger.began)
                        });
                        let overdue = !self.stormy && since.max(self.ledger.calm) + LAG_SECONDS < self.second;
                        assert!(!due && !overdue, "a pod is not routed: {other} to {key}, {address} on {node}");
                    }
                    paths.insert(pair, path);
                }
            }
        }
        for path in paths.values() {
            self.count(if *path == Path::Routed { "transit/routed" } else { "transit/awaited" });
        }
        self.ledger.paths = paths;
    }

    /// Follows the steps of a turn.
    pub fn check_turn(&mut self, before: Option<&Migration>, after: &Migration) {
        let earlier = before.and_then(Migration::turn);
        if let Some(turn) = after.turn().filter(|turn| Some(*turn) != earlier) {
            self.note(&format!("turn/{:?}", turn.step), &turn.node);
        }
        // A rollback does not wait for a node whose agent is down, so that one opens as in a plain join.
        if let Some(turn) = earlier.filter(|turn| turn.step == Step::Draining && after.turn().is_none())
            && !after.is_forward()
            && self.hosts.get(&turn.node).is_some_and(|host| host.agent.is_none() && host.sandboxes.is_empty())
        {
            let own = self.rings.values_mut().flatten().filter(|block| block.owner == turn.node);
            own.for_each(|block| block.announced = false);
        }
        if let Some(turn) = earlier.filter(|_| before.is_some_and(|it| it.direction != after.direction)) {
            self.count(&format!("rollback-from/{:?}", turn.step));
        }
        if after.phase == Phase::Completed && before.is_some_and(|it| it.phase != Phase::Completed) {
            let Migration { from, to, direction, .. } = after;
            after.drain.is_some().then(|| self.count(&format!("{:?}-to/{:?}/{direction:?}", from.addon, to.addon)));
            (from.addon == AddonType::Calico).then(|| self.count(&format!("pools/{direction:?}")));
        }
    }

    /// A Weave pod restarts only to leave its mesh, to run a new image, or while it has no ring to disturb.
    pub fn check_weave_restart(&self, pod: &Pod) {
        let turn = self.ledger.state.as_ref().and_then(|state| state.running()?.turn());
        let leaves = turn.is_some_and(|turn| turn.node == pod.node && turn.step == Step::Leaving);
        let outdated = crate::controllers::image(&pod.template) != crate::controllers::image(&self.controllers.weave);
        // A ring may form at any instant, so the operator can go only by what it has seen.
        let serves = self.ledger.pass.pods.iter().any(|it| it.node == pod.node && it.is_addressed());
        assert!(
            leaves || outdated || !serves && self.ledger.state.as_ref().is_some_and(|it| it.founding.is_some()),
            "Weave restarts for no reason on {}",
            pod.node
        );
    }

    /// Whether a host runs the spec's addon, with nothing left of a move.
    pub fn has_only_wanted_addon(&self, host: &Host) -> bool {
        let wanted = self.user.network();
        let runs = match wanted.addon {
            AddonType::Calico | AddonType::External => {
                host.unmanaged.pod.is_some() && host.weave.pod.is_none() && host.weave.ring.is_none() && !host.open
            }
            _ if host.unmanaged.pod.is_some() || host.unmanaged.address.is_some() => false,
            AddonType::Flannel => host.open && host.is_leased,
            AddonType::Weave => {
                let order = Some(Order::Run(wanted.cidrs[0], None));
                host.weave.exposed
                    && host.weave.ring == Some(wanted.cidrs[0])
                    && host.weave.order == order
                    && !host.open
            }
            AddonType::Builtin => host.open && !host.is_leased && host.weave.ring.is_none() && host.weave.pod.is_none(),
        };
        runs && self.controllers.adopted.is_none() && !host.held && host.transit.is_empty()
    }
}
