//! Where the nodes should be, and what each is told. A migration's strategy sets that for each phase.

use ipnet::IpNet;
use podnet_crds::{Addressing, Datapath, Network};

use super::is_agent;
use crate::model::{Cluster, DatapathTransition, Drain, Duty, Migration, Peer, Role, Side, State, Step, all_active};

/// When the peer table carries a phase's checkpoint.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Due {
    /// Once it lists a subnet of the target for every node that needs one.
    PrimarySubnets,
    AtOnce,
    /// Once it no longer lists the subnets that are being left.
    Withdrawn,
}

/// What the stored state asks of the nodes.
#[derive(Clone, Copy)]
pub struct DesiredNetwork<'a> {
    pub state: &'a State,
    /// Every node gets a subnet in this network.
    pub target: &'a Network,
    /// New pods get their addresses from this one.
    pub serving: &'a Network,
    /// The network that a node is on, unless it has a side.
    pub base: &'a Network,
    /// Set where each node is on one side, and serves from that.
    pub sides: Option<&'a Drain>,
    /// This node serves from `target` already.
    pub canary: Option<&'a str>,
    /// Every node is to end up in `target`. If not, those on the other side are waited for to go.
    pub all_move: bool,
    /// A node that serves from another subnet is switched over.
    pub switch: bool,
    /// Unused subnets outside `target` leave the peer table.
    pub withdraw: bool,
    /// No node routes the withdrawn subnets any more, so they can be freed.
    pub free: bool,
    /// A tunnel joins the sides.
    pub transit: bool,
    /// The migration is halted, so a node that is being drained goes back to work.
    pub halted: bool,
    /// Evicted pods are steered away from the nodes that are still to move.
    pub steers: bool,
    /// Agents report what still uses their old subnets.
    pub audit: bool,
    pub due: Option<Due>,
    /// What nodes send by, where the agent carries the traffic.
    pub datapath: Option<Datapath>,
    pub retuning: Option<DatapathTransition>,
    /// Nodes hold a subnet in each range that `target` adds to this network, for the checks to reach.
    pub samples_beyond: Option<&'a Network>,
}

impl<'a> DesiredNetwork<'a> {
    /// What is desired when no migration runs.
    pub fn at_rest(state: &'a State) -> Self {
        let (target, serving, base) = (&state.applied, &state.applied, &state.applied);
        Self {
            state,
            target,
            serving,
            base,
            sides: None,
            canary: None,
            all_move: true,
            switch: true,
            withdraw: true,
            free: true,
            transit: false,
            halted: false,
            steers: false,
            audit: false,
            due: None,
            datapath: state.datapath(),
            retuning: None,
            samples_beyond: None,
        }
    }

    /// The network that a node is on.
    pub fn network(&self, node: &str) -> &'a Network {
        let side = self.sides.and_then(|drain| drain.sides.get(node));
        self.state
            .running()
            .zip(side)
            .map_or(self.base, |(it, side)| if *side == Side::From { &it.from } else { &it.to })
    }

    /// The network that a node's new pods get their addresses from, leaving the canary aside.
    pub fn serving_on(&self, node: &str) -> &'a Network {
        self.sides.map_or(self.serving, |_| self.network(node))
    }

    /// The same, with the canary.
    pub fn serving_now(&self, node: &str) -> &'a Network {
        if self.canary == Some(node) { self.target } else { self.serving_on(node) }
    }

    /// The step of a node's turn, if it has the turn.
    pub fn step(&self, node: &str) -> Option<Step> {
        self.sides?.turn.as_ref().filter(|turn| turn.node == node).map(|turn| turn.step)
    }

    /// A node's role, without the addresses that it holds.
    pub fn role(&self, node: &str) -> Option<Role> {
        let (network, step) = (self.network(node), self.step(node));
        let founding = self.state.founding.as_ref().filter(|it| it.ranges == network.cidrs && it.nodes.contains(node));
        (network.addon.addressing() != Addressing::Agent || self.sides.is_some()).then(|| Role {
            addon: network.addon,
            ranges: network.cidrs.clone(),
            duty: match step {
                Some(Step::Draining | Step::Dismissing | Step::Joining) => Duty::Hold,
                Some(Step::Leaving | Step::Recreating) => Duty::Leave,
                Some(Step::Probing) | None => Duty::Serve,
            },
            turn: step.and(self.state.running()).map(Migration::barrier).unwrap_or_default(),
            founders: founding.map(|founding| founding.size),
            crosses_ranges: network.addon.addressing() == Addressing::PodCidr,
            ..Role::default()
        })
    }

    /// A node's subnets that should no longer be routed.
    pub fn withdrawn(&self, cluster: &Cluster, node: &str) -> Vec<IpNet> {
        if !self.withdraw {
            return Vec::new();
        }
        cluster.leaving(node, self.target).filter(|cidr| !self.needs_route(cluster, node, *cidr)).collect()
    }

    /// Whether a subnet that a node is leaving must still be routed.
    fn needs_route(&self, cluster: &Cluster, node: &str, cidr: IpNet) -> bool {
        let lacks_it = |peer: &&Peer| !peer.subnets.is_empty() && !peer.subnets.contains(&cidr);
        let has_left = self.serving_on(node) == self.target && cluster.table.peers.get(node).is_some_and(lacks_it);
        if has_left {
            // One that has left the table comes back only for a pod that is seen in it, not for an old record or a doubt.
            return cluster.addresses_on(node).any(|address| cidr.contains(address));
        }
        // A node with a running agent hands out addresses from its Active subnet until it has another.
        let serves = self.target.has_subnets()
            && all_active(cluster.subnets(node)).any(|active| active == cidr)
            && cluster.may_have_pod(node, is_agent);
        serves || cluster.is_in_use(node, cidr)
    }
}
