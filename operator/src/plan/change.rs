//! A change of the network as a value: what differs, and the strategy that it needs.

use crate::manifests::selects;
use crate::prelude::*;

/// One way in which two networks differ.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Difference {
    Addon,
    Families,
    /// The old and the new range of one family.
    Range(IpNet, IpNet),
    NodeMask,
}

/// The kinds of move.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StrategyKind {
    /// Every node holds a subnet of both networks, and pods restart into the new one.
    InPlace,
    /// The same with a tracked addon's pools.
    Pools,
    /// Each node is drained and changes sides.
    NodeByNode,
    /// New nodes join on the new side, and the user removes the others.
    Replacement,
}

impl StrategyKind {
    /// The strategy of a stored migration.
    pub fn of(migration: &Migration, addressing: AddressingOf) -> Self {
        match &migration.drain {
            Some(Drain { by_replacement: true, .. }) => Self::Replacement,
            Some(_) => Self::NodeByNode,
            None if addressing(migration.from.addon) == Addressing::Pools => Self::Pools,
            None => Self::InPlace,
        }
    }

    /// The nodes whose agent lacks something that it needs for a move `to` a network.
    pub fn outdated_agents(self, cluster: &Cluster, template: &Template, to: &Network) -> Vec<Obstacle> {
        let needs = [
            (Capability::Supervisor, true),
            (Capability::Guests, to.addon.is_guest()),
            (Capability::Policy, template.engine.is_some()),
        ];
        let needs = Vec::from_iter(needs.into_iter().filter_map(|(need, is)| (is && self.has_sides()).then_some(need)));
        let fix = "let the agents roll out, with spec.rollout not paused and no earlier release in spec.agent.image";
        let outdated = |(name, node): (&str, &Node)| {
            let lacking = needs.iter().find(|need| cluster.report(name).is_some_and(|report| !need.is_in(report)))?;
            let message = format!("this move needs {lacking}, which its agent lacks: {fix}");
            let counts = node.kubelet != Kubelet::Unreachable && selects(template, node);
            counts.then(|| Reason::AgentOutdated.at(ObjectRef::node(name), message))
        };
        cluster.snapshot.nodes.iter().filter_map(outdated).collect()
    }

    /// Whether each node is in only one of the two networks at a time.
    pub fn has_sides(self) -> bool {
        matches!(self, Self::NodeByNode | Self::Replacement)
    }
}

/// A move from one network, its origin, to another, its target. Each has its own addon.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub from: Network,
    pub to: Network,
    pub differences: Vec<Difference>,
    pub strategy: StrategyKind,
}

impl Change {
    /// Compares two networks. Where more than one strategy would do, `spec` chooses.
    pub fn new(from: Network, to: Network, spec: &NetworkConfigSpec, addressing: AddressingOf) -> Self {
        let masks = |network: &Network| (network.node_mask_size_ipv4, network.node_mask_size_ipv6);
        let pairs = from.cidrs.iter().filter_map(|old| Some((*old, to.range(Family::of_range(*old))?)));
        let mut differences = Vec::from_iter((from.addon != to.addon).then_some(Difference::Addon));
        differences.extend((from.families() != to.families()).then_some(Difference::Families));
        differences.extend(pairs.filter(|(old, new)| old != new).map(|(old, new)| Difference::Range(old, new)));
        differences.extend((masks(&from) != masks(&to)).then_some(Difference::NodeMask));
        // Where every subnet still fits, no node has to change sides.
        let widens = from.families().into_iter().all(|family| to.widens(&from, family));
        let strategy = match (addressing(from.addon), addressing(to.addon)) {
            (Addressing::Pools, _) => StrategyKind::Pools,
            _ if widens || !from.addon.holds_one_range() => StrategyKind::InPlace,
            (_, Addressing::PodCidr) if spec.addon.migrate_by() == MigrateBy::Replacement => StrategyKind::Replacement,
            _ => StrategyKind::NodeByNode,
        };
        Self { from, to, differences, strategy }
    }

    /// The old and new range of each family whose range changes.
    pub fn ranges(&self) -> impl Iterator<Item = (IpNet, IpNet)> {
        self.differences
            .iter()
            .filter_map(|it| if let Difference::Range(old, new) = *it { Some((old, new)) } else { None })
    }

    /// Whether a pod with this address must restart: its node's subnet does not fit the new network.
    pub fn moves(&self, address: IpAddr) -> bool {
        let subnet = IpNet::new(address, self.from.mask(Family::of(address))).map(|subnet| subnet.trunc());
        cidr::covers(&self.from.cidrs, address) && !subnet.is_ok_and(|subnet| self.to.fits(subnet))
    }

    /// The migration that makes this change, at the start of Preparing.
    pub fn begin(&self, now: Time) -> Migration {
        let by_replacement = self.strategy == StrategyKind::Replacement;
        Migration {
            plan: plan_id(&self.from, &self.to),
            from: self.from.clone(),
            to: self.to.clone(),
            direction: Direction::Forward,
            phase: Phase::Preparing,
            started: now,
            entered: now,
            accepted_risks: Vec::new(),
            pods_total: 0,
            batch: Vec::new(),
            batches: 0,
            kube_proxy: None,
            progress: None,
            drain: self.strategy.has_sides().then(|| Drain { by_replacement, ..Drain::default() }),
            pace: Pace::default(),
            history: History::default(),
        }
    }
}

/// The id of the plan that moves from one network to another. Users commit it, so it never changes between releases.
pub fn plan_id(from: &Network, to: &Network) -> String {
    let text = |network: &Network| {
        let ranges = network.cidrs.iter().map(|range| format!("{range}:{}", network.mask(Family::of_range(*range))));
        format!("{:?} {}", network.addon, ranges.collect::<Vec<_>>().join(","))
    };
    format!("m-{}", digest(format!("{} > {}", text(from), text(to)), 8))
}
