//! A change of the network as a value: what differs, and the strategy that it needs.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use podnet_crds::cidr::{self, Family};
use podnet_crds::{Addressing, Datapath, DatapathChange, Direction, MigrateBy, Network, NetworkConfigSpec, Phase};

use crate::model::{Drain, History, Migration, MigrationKind, Pace, Scan, Snapshot, Time, digest};

/// One way in which two networks differ.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Difference {
    Addon,
    Families,
    /// A range is added, removed or replaced.
    Ranges,
    NodeMask,
    Backend,
    Mtu,
}

/// A move from one network, its origin, to another, its target. Each has its own addon.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub from: Network,
    pub to: Network,
    /// Set if the backend or the MTU differs.
    pub datapath: Option<DatapathChange>,
    pub differences: Vec<Difference>,
    pub strategy: MigrationKind,
}

impl Change {
    /// Compares two networks. Where more than one strategy would do, `spec` chooses.
    pub fn new(from: Network, to: Network, spec: &NetworkConfigSpec) -> Self {
        let masks = |network: &Network| (network.node_mask_size_ipv4, network.node_mask_size_ipv6);
        let mut differences = Vec::new();
        if from.addon != to.addon {
            differences.push(Difference::Addon);
        }
        if from.families() != to.families() {
            differences.push(Difference::Families);
        }
        if from.cidrs != to.cidrs {
            differences.push(Difference::Ranges);
        }
        if masks(&from) != masks(&to) {
            differences.push(Difference::NodeMask);
        }
        // Where every subnet still fits, no node has to change sides.
        let widens = from.families().into_iter().all(|family| to.widens(&from, family));
        let strategy = match (from.addon.addressing(), to.addon.addressing()) {
            (Addressing::Pools, _) => MigrationKind::Pools,
            _ if widens || !from.addon.holds_one_range() => MigrationKind::InPlace,
            (_, Addressing::PodCidr) if spec.addon.migrate_by() == MigrateBy::Replacement => MigrationKind::Replacement,
            _ => MigrationKind::NodeByNode,
        };
        Self { from, to, datapath: None, differences, strategy }
    }

    /// Adds the change from one backend and MTU to another, where both are known and they differ.
    pub fn with_datapaths(mut self, from: Option<Datapath>, to: Option<Datapath>) -> Self {
        let Some((from, to)) = from.zip(to).filter(|(from, to)| from != to) else { return self };
        if self.from == self.to {
            self.strategy = MigrationKind::DatapathSwitch;
        }
        if from.backend != to.backend {
            self.differences.push(Difference::Backend);
        }
        if from.mtu != to.mtu {
            self.differences.push(Difference::Mtu);
        }
        Self { datapath: Some(DatapathChange { from, to }), ..self }
    }

    /// The change that a migration makes.
    pub fn of(migration: &Migration, spec: &NetworkConfigSpec) -> Self {
        let (from, to) = migration.datapath.map(|it| (it.from, it.to)).unzip();
        Self::new(migration.from.clone(), migration.to.clone(), spec).with_datapaths(from, to)
    }

    /// What is done ahead of the rest, as a migration of its own: a new MTU that comes with new ranges.
    pub fn first_part(&self) -> Option<Self> {
        self.datapath.filter(|it| !it.switches() && self.from != self.to)?;
        let (to, differences) = (self.from.clone(), vec![Difference::Mtu]);
        Some(Self { to, differences, strategy: MigrationKind::DatapathSwitch, ..self.clone() })
    }

    /// Whether it waits for an approval.
    pub fn needs_approval(&self) -> bool {
        self.begin(Time::default()).needs_approval() && !self.differences.is_empty()
    }

    /// Whether the whole cluster has to be searched for what depends on its ranges.
    pub fn needs_scan(&self) -> bool {
        self.from.cidrs != self.to.cidrs
    }

    /// The latest such search.
    pub fn scan<'a>(&self, snapshot: &'a Snapshot) -> Option<&'a Scan> {
        snapshot.memory.scan.as_ref().filter(|scan| scan.order.plan == self.plan())
    }

    /// Each old range with each new one of its family that takes its pods, or pods like them.
    pub fn ranges(&self) -> impl Iterator<Item = (IpNet, IpNet)> {
        let pairs =
            self.from.cidrs.iter().flat_map(|old| self.to.ranges(Family::of_range(*old)).map(|new| (*old, new)));
        pairs.filter(|(old, new)| !self.to.cidrs.contains(old) || !self.from.cidrs.contains(new))
    }

    /// The new ranges that have addresses which no pod could have before.
    pub fn gained(&self) -> impl Iterator<Item = IpNet> {
        self.to.cidrs.iter().copied().filter(|new| !self.had(*new))
    }

    /// Whether all of `range` was for pods before.
    pub fn had(&self, range: IpNet) -> bool {
        self.from.cidrs.iter().any(|old| old.contains(&range))
    }

    /// The family that pods gain.
    pub fn added_family(&self) -> Option<Family> {
        self.to.families().into_iter().find(|family| self.from.range(*family).is_none())
    }

    /// The one that they lose.
    pub fn removed_family(&self) -> Option<Family> {
        self.from.families().into_iter().find(|family| self.to.range(*family).is_none())
    }

    /// Whether a pod with this address must restart: its node's subnet does not fit the new network, or it gains a family.
    pub fn moves(&self, address: IpAddr) -> bool {
        let subnet = IpNet::new(address, self.from.mask(Family::of(address))).map(|subnet| subnet.trunc());
        let stays =
            subnet.is_ok_and(|subnet| self.to.fits(subnet)) && !self.differences.contains(&Difference::Families);
        cidr::covers(&self.from.cidrs, address) && !stays
    }

    /// The id of its plan. A first part has its own, and is left out of this one.
    pub fn plan(&self) -> String {
        let id = plan_id(&self.from, &self.to);
        let side = |it: Datapath| format!("{} {}", it.backend.id(), it.mtu.unwrap_or(0));
        let retuned = self.retuned().map(|it| format!("{id} {} > {}", side(it.from), side(it.to)));
        retuned.map_or(id, |text| format!("m-{}", digest(text, 8)))
    }

    /// The change of the backend or the MTU, if that is all there is to it.
    pub fn retuned(&self) -> Option<DatapathChange> {
        if self.strategy == MigrationKind::DatapathSwitch { self.datapath } else { None }
    }

    /// The migration that makes this change, at the start of Preparing.
    pub fn begin(&self, now: Time) -> Migration {
        Migration {
            plan: self.plan(),
            kind: self.strategy,
            from: self.from.clone(),
            to: self.to.clone(),
            datapath: self.retuned(),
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
            drain: self.strategy.has_sides().then(Drain::default),
            pace: Pace::default(),
            touched: BTreeMap::new(),
            history: History::default(),
        }
    }
}

/// The id of the plan that moves from one network to another. Users commit it, so it never changes between releases.
pub fn plan_id(from: &Network, to: &Network) -> String {
    let text = |network: &Network| {
        let ranges = network.cidrs.iter().map(|range| format!("{range}:{}", network.mask(Family::of_range(*range))));
        format!("{} {}", network.addon.id(), ranges.collect::<Vec<_>>().join(","))
    };
    format!("m-{}", digest(format!("{} > {}", text(from), text(to)), 8))
}
