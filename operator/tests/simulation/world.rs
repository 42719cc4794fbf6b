//! The whole model, and the course of one schedule.

use std::collections::BTreeMap;

use fastrand::Rng;
use podnet::model::{Node, Service, ShardSize, Time};
use podnet_crds::{AddonType, cidr};

use crate::api::Api;
use crate::controllers::Controllers;
use crate::host::Host;
use crate::invariants::Ledger;
use crate::mesh::Rings;
use crate::operator::Operator;
use crate::restore::Backup;
use crate::unmanaged::Install;
use crate::user::User;

/// How many seconds a cluster gets to settle once faults stop.
const SETTLE_SECONDS: u32 = 500;
/// How long it must then stay settled with no write: past every timer that the operator has at rest.
const QUIET_SECONDS: u32 = 25;
pub const SERVICE_RANGES: &str = "10.96.0.0/12,fd00:96::/108";

/// What a schedule is about.
#[derive(Clone, Copy, Default)]
pub struct Story {
    /// The addon that the cluster begins with.
    pub addon: AddonType,
    /// One that podnet does not install: that, or the one which the user moves to.
    pub unmanaged: Option<AddonType>,
    /// The user also adds and removes ranges and families, and changes the MTU and the backend.
    pub changes_live: bool,
    /// The user replaces nodes, where podnet would re-create them.
    pub replaces: bool,
    /// The addon runs before podnet comes.
    pub adopts: bool,
    /// The network stays as it is, and etcd is restored.
    pub restores: bool,
}

impl Story {
    fn of(seed: u64) -> Self {
        use AddonType::*;
        let with = |addon, unmanaged| Self { addon, unmanaged, ..Self::default() };
        match seed % 32 {
            1 => with(Weave, Some(Calico)),
            7 => with(Weave, Some(External)),
            13 => with(Flannel, Some(Calico)),
            19 => with(Flannel, Some(External)),
            24 | 25 => with(Flannel, None),
            26 => Self { replaces: true, ..with(Flannel, None) },
            27 | 28 => with(Calico, Some(Calico)),
            29 => Self { restores: true, ..with(Builtin, None) },
            30 => Self { adopts: true, ..with(Weave, None) },
            31 => Self { adopts: true, ..with(Flannel, None) },
            turn if turn % 3 == 2 => with(Weave, None),
            turn => Self { changes_live: matches!(turn % 6, 0 | 4), ..with(Builtin, None) },
        }
    }
}

pub struct World {
    pub story: Story,
    /// The Node in the ConfigMap `podnet-saved-node`, and its name.
    pub saved_node: Option<(String, Node)>,
    pub backup: Option<Backup>,
    pub shard_size: ShardSize,
    pub random: Rng,
    pub second: u32,
    pub api: Api,
    pub hosts: BTreeMap<String, Host>,
    pub rings: Rings,
    /// Set where the user moves to an addon that podnet does not install.
    pub unmanaged: Option<Install>,
    pub controllers: Controllers,
    pub operator: Operator,
    pub user: User,
    pub ledger: Ledger,
    /// Whether faults are being injected.
    pub stormy: bool,
    /// A range that the nodes' firewalls drop.
    pub firewall: Option<ipnet::IpNet>,
    /// The network drops direct packets, and large ones.
    pub narrow: bool,
    traces: bool,
    pub trace: Vec<String>,
    pub coverage: ahash::HashMap<String, u64>,
}

impl World {
    pub fn new(seed: u64, traces: bool) -> Self {
        let mut random = Rng::with_seed(seed);
        let story = Story::of(seed);
        let mut world = Self {
            user: User::new(&mut random, story),
            unmanaged: story.unmanaged.map(|kind| Install::new(kind, story.addon == kind)),
            story,
            saved_node: None,
            backup: None,
            shard_size: if (seed / 32).is_multiple_of(2) { ShardSize::default() } else { ShardSize(2) },
            random,
            second: 0,
            api: Api::default(),
            hosts: BTreeMap::new(),
            rings: Rings::new(),
            controllers: Controllers::default(),
            operator: Operator::default(),
            ledger: Ledger::default(),
            stormy: false,
            firewall: None,
            narrow: false,
            traces,
            trace: Vec::new(),
            coverage: Default::default(),
        };
        world.api.service_ranges.put("kubernetes", cidr::split(SERVICE_RANGES));
        let sockets = ["10.96.0.1:443", "[fd00:96::1]:443"].map(|socket| socket.parse().unwrap()).into();
        world.api.services.put("default/kubernetes", Service { sockets, ..Service::default() });
        for _ in 0..world.random.u8(2..=3) {
            world.join();
        }
        world.choose_process();
        world.deploy();
        world.install_unmanaged();
        world.install_earlier_addon();
        world
    }

    pub fn now(&self) -> Time {
        Time::from_timestamp(20_000 * 86_400 + i64::from(self.second), 0).unwrap()
    }

    pub fn one_in(&mut self, times: u32) -> bool {
        self.random.u32(..times) == 0
    }

    pub fn log(&mut self, line: impl std::fmt::Display) {
        self.trace.extend(self.traces.then(|| format!("{:4}s {line}", self.second)));
    }

    /// Puts the pods and the hosts in the trace.
    pub fn log_cluster(&mut self) {
        let pods = self.api.pods.iter().map(|(key, it)| {
            let seen = self.operator.snapshot.pods.get(key).map(|seen| seen.ready);
            format!("= {key} on {} has {:?}, ready {} (seen: {seen:?})", it.node, it.addresses, it.ready)
        });
        let hosts = self.hosts.iter().map(|(name, it)| {
            let node = self.api.nodes.get(name).map(|node| (&node.mirror, &node.taints));
            format!("= {name} serves {:?}, routes {:?}, held {}: {node:?}", it.configured, it.routes, it.held)
        });
        Vec::from_iter(pods.chain(hosts)).into_iter().for_each(|line| self.log(line));
    }

    pub fn count(&mut self, what: &str) {
        match self.coverage.get_mut(what) {
            Some(times) => *times += 1,
            None => drop(self.coverage.insert(what.into(), 1)),
        }
    }

    /// Counts something and puts it in the trace.
    pub fn note(&mut self, what: &str, detail: impl std::fmt::Display) {
        self.count(what);
        self.log(format_args!("* {what} {detail}"));
    }

    /// Runs the schedule. Panics on a broken invariant.
    pub fn run(&mut self) {
        let (calm, storm) = (self.random.u32(..20), self.random.u32(40..140));
        // A node-by-node move takes longer.
        let storm = if self.story.addon != AddonType::Builtin || self.story.changes_live { 2 * storm } else { storm };
        let faults = self.choose_faults();
        for second in 0..calm + storm {
            self.stormy = second >= calm;
            if self.stormy {
                self.inject(&faults);
                self.meddle();
                self.tend_backups();
            } else {
                self.apply_spec();
            }
            self.tick();
        }
        (self.stormy, self.ledger.calm) = (false, self.second);
        self.note("calm", "");
        self.repair();
        self.relent();
        self.user.spec.migration.windows.clear();
        let (deadline, mut quiet) = (self.second + SETTLE_SECONDS, 0);
        while quiet < QUIET_SECONDS {
            let writes = self.ledger.writes;
            self.accept_bare_pods();
            self.approve_what_waits();
            self.declare_gone();
            self.delete_late_pods();
            self.tick();
            let unsettled = self.unsettled();
            quiet = if unsettled.is_none() && writes == self.ledger.writes { quiet + 1 } else { 0 };
            assert!(self.second < deadline, "never settled: {}", unsettled.unwrap_or("it keeps writing".into()));
        }
    }

    /// One second, in which everyone gets a turn, in any order.
    pub fn tick(&mut self) {
        enum Actor {
            Operator,
            Controllers,
            Agent(String),
            Kubelet(String),
        }
        self.second += 1;
        let mut actors = vec![Actor::Operator, Actor::Operator, Actor::Controllers];
        actors.extend(self.hosts.keys().flat_map(|name| [Actor::Agent(name.clone()), Actor::Kubelet(name.clone())]));
        self.random.shuffle(&mut actors);
        for actor in actors {
            match actor {
                Actor::Operator => self.run_operator(),
                _ if self.stormy && self.one_in(8) => {}
                Actor::Controllers => self.run_controllers(),
                Actor::Agent(name) => self.run_agent(&name),
                Actor::Kubelet(name) => self.run_kubelet(&name),
            }
        }
        self.check_transit();
        self.check_carrying();
        self.check_restored();
        self.compact();
    }
}
