//! What a strategy is given in one pass, and what it returns.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::net::IpAddr;

use ipnet::IpNet;
use podnet_crds::cidr::{self, Family};
use podnet_crds::{AddonType, MigrationSpec, NetworkConfigSpec, Opening, Target, Window};

use super::machine::{self, Milestones};
use super::recovery::{Recovery, RestartInputs};
use crate::fleet::subnets::{self, Allocation};
use crate::fleet::{DesiredNetwork, Fleet, Member, range_full};
use crate::model::{
    Action, CONFIG, Cluster, Drain, Finding, KeyedBudget, KeyedPod, Migration, MigrationKind, ObjectRef, Obstacle,
    Pool, Prober, Reason, Side, Signals, Step,
};
use crate::plan::{Restarter, has_one_open_node};

/// All that a strategy may read in one pass.
pub struct MigrationContext<'a> {
    pub cluster: &'a Cluster<'a>,
    pub desired: DesiredNetwork<'a>,
    pub migration: &'a Migration,
    pub fleet: &'a Fleet<'a>,
    /// The user's controls. Without a config that can be followed, the migration is paused.
    pub spec: MigrationSpec,
    /// The spec still asks for this plan's change, but no longer approves it.
    pub withdrawn: bool,
    /// Set outside the spec's windows, unless a node's turn has to finish or this is a rollback.
    pub closed: Option<Opening>,
    place_probes: PlaceProbes<'a>,
    pub conditions: Conditions<'a>,
    /// The pods that still have to restart, node by node.
    pub movers: Vec<KeyedPod<'a>>,
    old: OldAddresses<'a>,
    // These follow from the rest, and are worked out when they are first asked for.
    probes: OnceCell<Probes<'a>>,
    allocation: OnceCell<Allocation>,
    restarter: OnceCell<Restarter<'a>>,
    recovery: OnceCell<Recovery<'a>>,
}

/// Asks the strategy where the probe pods belong.
pub type PlaceProbes<'a> = &'a dyn for<'f> Fn(&MigrationContext<'f>) -> Probes<'f>;

/// What the findings and the addons say of a migration.
pub struct Conditions<'a> {
    /// The findings that hold the migration.
    pub halts: &'a [Finding],
    /// The findings are not complete yet, so no pod may move.
    pub awaits_scan: bool,
    /// What the origin's addon has Preparing wait for.
    pub holdups: Vec<Obstacle>,
    /// The addons that enforce NetworkPolicy.
    pub enforcing: Vec<AddonType>,
}

/// The addresses that stop working when a migration ends.
struct OldAddresses<'a> {
    migration: &'a Migration,
    /// The subnets that are being left, unless their range says so.
    leaving: Pool,
    /// The family that the target has and the origin has not.
    gained: Option<Family>,
}

impl<'a> OldAddresses<'a> {
    fn new(cluster: &Cluster, migration: &'a Migration) -> Self {
        let (origin, target) = (migration.origin(), migration.target());
        let mut leaving = Pool::default();
        if migration.kind != MigrationKind::DatapathSwitch {
            for subnet in cluster.holdings.keys().flat_map(|node| cluster.leaving(node, target)) {
                if !is_left_whole(migration, subnet) {
                    leaving.block(subnet);
                }
            }
        }
        Self { migration, leaving, gained: target.families().into_iter().find(|it| origin.range(*it).is_none()) }
    }

    fn contains(&self, address: IpAddr) -> bool {
        let (origin, target) = (&self.migration.origin().cidrs, &self.migration.target().cidrs);
        self.leaving.overlaps(address) || cidr::covers(origin, address) && !cidr::covers(target, address)
    }

    fn contains_any(&self, addresses: &[IpAddr]) -> bool {
        let lacks = |family| !addresses.is_empty() && addresses.iter().all(|address| Family::of(*address) != family);
        addresses.iter().any(|address| self.contains(*address)) || self.gained.is_some_and(lacks)
    }
}

/// Where the probe pods are, and what they need.
#[derive(Default)]
pub struct Probes<'a> {
    /// The node that has to give out new addresses ahead of the others.
    pub switched: Option<&'a str>,
    /// Both probes, control first, or what they wait for. `None` when the phase has no checks.
    pub ready: Option<Result<[Prober; 2], Vec<Obstacle>>>,
    /// The phase will be held at its end, so checks that have passed need not be repeated.
    pub is_held: bool,
    /// What takes the control probe out of the old range, once it has called the targets from there a last time.
    pub release: Option<Action>,
    /// What starts and replaces them.
    pub actions: Vec<Action>,
}

impl<'a> MigrationContext<'a> {
    /// Looks at where the migration is.
    pub fn new(
        cluster: &'a Cluster<'a>,
        desired: DesiredNetwork<'a>,
        migration: &'a Migration,
        fleet: &'a Fleet<'a>,
        place_probes: PlaceProbes<'a>,
        conditions: Conditions<'a>,
    ) -> Self {
        let asked = cluster.snapshot.spec();
        let is_unapproved = |asked: &NetworkConfigSpec| {
            let is_missing = migration.needs_approval() && asked.migration.approved_plan() != migration.plan;
            is_missing && migration.is_asked(asked, Side::To)
        };
        let withdrawn = machine::can_roll_back(migration) && asked.is_some_and(is_unapproved);
        let mut spec = asked.map(|asked| asked.migration.clone()).unwrap_or_default();
        // A node that is between networks gets its new one first. That evicts nothing.
        let is_between = !machine::is_preparing(migration) && migration.is_between_networks();
        spec.paused = (spec.paused || withdrawn || asked.is_none() || spec.validate().is_err()) && !is_between;
        let keeps_hours = migration.is_forward() && migration.turn().is_none();
        let closed = if keeps_hours { Window::next_opening(&spec.windows, cluster.now) } else { None };

        let old = OldAddresses::new(cluster, migration);
        let mut movers = Vec::with_capacity(cluster.snapshot.pods.count());
        for (key, pod) in cluster.snapshot.pods.by_node() {
            if old.contains_any(&pod.addresses) && pod.is_addressed() && !pod.is_probe() {
                movers.push((key, pod));
            }
        }
        Self {
            cluster,
            desired,
            migration,
            fleet,
            spec,
            withdrawn,
            closed,
            place_probes,
            conditions,
            movers,
            old,
            probes: OnceCell::new(),
            allocation: OnceCell::new(),
            restarter: OnceCell::new(),
            recovery: OnceCell::new(),
        }
    }

    /// Where the probe pods are, and what they need.
    pub fn probes(&self) -> &Probes<'a> {
        self.probes.get_or_init(|| (self.place_probes)(self))
    }

    /// Allocates for this very pass: by the stored state, with what the probes and the agents' answers add.
    fn allocate(&self) -> Allocation {
        let is_confirmed = || {
            let checkpoint = self.migration.checkpoint();
            self.fleet.members.iter().all(|member| member.has_reached(&checkpoint))
        };
        let free = self.desired.withdraw && is_confirmed();
        let desired =
            DesiredNetwork { canary: self.probes().switched, free, halted: self.gives_up_turn(), ..self.desired };
        subnets::allocate(self.cluster, self.fleet, &desired)
    }

    /// Whether the target has no subnet left for a node.
    pub fn is_starved(&self, node: &str) -> bool {
        self.allocation.get_or_init(|| self.allocate()).starved.contains(node)
    }

    /// What the allocator asks for in this pass.
    pub fn into_allocation(mut self) -> Allocation {
        self.allocation.take().unwrap_or_else(|| self.allocate())
    }

    /// Whether an address stops working when the migration ends.
    pub fn is_old(&self, address: IpAddr) -> bool {
        self.old.contains(address)
    }

    /// Whether any of a pod's addresses does, or they lack a family that pods are to gain.
    pub fn any_old(&self, addresses: &[IpAddr]) -> bool {
        self.old.contains_any(addresses)
    }

    /// The family that the target has and the origin has not.
    pub fn gained(&self) -> Option<Family> {
        self.old.gained
    }

    /// Whether the user has accepted a risk on an object, now or with the approval. A revert also takes back what was
    /// accepted on the way, so a rollback goes by the record.
    pub fn accepts(&self, risk: &Reason, object: &ObjectRef) -> bool {
        risk.is_accepted(object, self.spec.accepted_risks())
            || risk.is_accepted(object, &self.migration.accepted_risks)
            || !self.migration.is_forward() && risk.is_accepted(object, &self.migration.history.accepted)
    }

    /// The same on a pod or its workload.
    pub fn accepts_for(&self, risk: &Reason, (key, pod): KeyedPod) -> bool {
        self.accepts(risk, &self.restarter().workloads.object(key, pod)) || self.accepts(risk, &ObjectRef::pod(key))
    }

    /// Whether there is no other node to keep a replica on during a turn, and the user has accepted that.
    pub fn accepts_downtime(&self) -> bool {
        self.migration.kind.has_sides()
            && self.accepts(&Reason::Downtime, &CONFIG)
            && has_one_open_node(self.cluster, &self.desired.state.template)
    }

    /// Whether a pod is waited for until it ends by itself. One that an operator pins is asked of that operator instead.
    pub fn is_left_to_finish(&self, (key, pod): KeyedPod) -> bool {
        let is_asked_for = |(name, budget): &KeyedBudget| {
            budget.pins() && self.accepts(&Reason::DisruptionBudget, &ObjectRef::new("PodDisruptionBudget", *name))
        };
        pod.template.runs_to_completion
            // This entry asks for an eviction, so taking it out of the spec takes that back.
            && !self.restarter().cuts_short((key, pod), self.spec.accepted_risks())
            && !self.restarter().workloads.budgets(pod).iter().any(is_asked_for)
    }

    /// Whether this is a rollback, and a pod that has moved is not ready there.
    pub fn needs_rescue(&self, (key, pod): KeyedPod) -> bool {
        !self.migration.is_forward()
            && !pod.ready
            && self.any_old(&pod.addresses)
            && !self.cluster.snapshot.memory.is_withdrawn(key)
    }

    /// How the workloads stand after the restarts so far.
    pub fn recovery(&self) -> &Recovery<'a> {
        self.recovery.get_or_init(|| {
            let restarts = RestartInputs {
                cluster: self.cluster,
                migration: self.migration,
                workloads: &self.restarter().workloads,
                movers: &self.movers,
                accepts_downtime: self.accepts_downtime(),
            };
            let is_accepted = |object: &ObjectRef| self.accepts(&Reason::WorkloadUnhealthy, object);
            Recovery::new(&restarts, |pod| self.needs_rescue(pod), is_accepted)
        })
    }

    /// The workloads that plainly have not come back. They halt every restart but a rescue.
    pub fn failures(&self) -> &[Obstacle] {
        if self.migration.touched.is_empty() { &[] } else { &self.recovery().failures }
    }

    /// Those that have not come back yet.
    pub fn pending(&self) -> &[Obstacle] {
        if self.migration.touched.is_empty() { &[] } else { &self.recovery().pending }
    }

    /// Whether a node that is being drained goes back to work for now.
    pub fn gives_up_turn(&self) -> bool {
        let Some(turn) = self.migration.turn().filter(|it| it.step == Step::Draining && self.migration.is_forward())
        else {
            return self.is_halted();
        };
        let memory = &self.cluster.snapshot.memory;
        let mut staying = self.movers.iter().filter(|(_, pod)| pod.node == turn.node && !memory.is_leaving(pod));
        // Where the node is the room that a successor lacks, opening it would only lead to the same eviction again.
        let is_harmful = !self.failures().is_empty() && !self.recovery().lacks_room && staying.clone().next().is_some();
        // A Job may outlast the window, and no pod has gone before it.
        let is_too_late = Window::next_opening(&self.spec.windows, self.cluster.now).is_some()
            && staying.any(|pod| self.is_left_to_finish(*pod));
        self.is_halted() || is_harmful || is_too_late
    }

    /// The workloads, and how each is restarted.
    pub fn restarter(&self) -> &Restarter<'a> {
        let (template, has_sides) = (&self.desired.state.template, self.migration.kind.has_sides());
        self.restarter.get_or_init(|| Restarter::new(self.cluster, &self.spec, template.clone(), has_sides))
    }

    /// The user's own targets.
    pub fn targets(&self) -> &'a [Target] {
        self.cluster.snapshot.spec().map_or(&[], |spec| &spec.checks.targets)
    }

    /// Whether a finding holds the migration.
    pub fn is_halted(&self) -> bool {
        !self.conditions.halts.is_empty()
    }

    /// A node as something waited for: for room in the target if it has none, or else as [`Member::obstacle`] has it.
    pub fn waits_for(&self, member: &Member, reason: Reason, message: &str) -> Obstacle {
        if self.is_starved(member.name) {
            Reason::RangeFull.at(ObjectRef::node(member.name), range_full(self.desired.target))
        } else {
            member.obstacle(reason, message)
        }
    }
}

/// Whether a subnet is in a range of the origin, and clear of the target.
fn is_left_whole(migration: &Migration, subnet: IpNet) -> bool {
    migration.origin().cidrs.iter().any(|range| range.contains(&subnet))
        && migration.target().cidrs.iter().all(|range| !cidr::overlaps(*range, subnet))
}

/// What one pass of a phase comes up with.
#[derive(Default)]
pub struct PhaseOutcome {
    pub reached: Milestones,
    pub actions: Vec<Action>,
    /// Everything waited for. The first is quoted in the conditions.
    pub blockers: Vec<Obstacle>,
    /// How many more pods are waited for.
    pub unnamed_blockers: u32,
    pub notes: Vec<Finding>,
    /// The nodes to evict from next.
    pub batch: Option<Vec<String>>,
    /// The wave that they belong to, if it is a new one.
    pub wave: Option<String>,
    /// The cordons that are wanted. `None` leaves them to run their time.
    pub signals: Option<Signals>,
    /// The Deployments whose rolling update podnet has begun.
    pub rolling: HashSet<String>,
    /// Set when a round of checks was judged: how many paths it tried, and any first failure.
    pub checked: Option<(u32, Option<String>)>,
    /// The next step of a node-by-node move.
    pub drain: Option<Drain>,
    /// It is the user's move, for this reason, so there is no deadline.
    pub awaits_user: Option<Reason>,
    /// A connectivity check failed.
    pub failed: bool,
}

impl PhaseOutcome {
    /// Waits for `obstacles`. Returns whether there are none.
    pub fn require(&mut self, obstacles: Vec<Obstacle>) -> bool {
        let clear = obstacles.is_empty();
        self.blockers.extend(obstacles);
        clear
    }

    /// Waits for the workloads that have not come back. Returns whether all have.
    pub fn require_recovery(&mut self, context: &MigrationContext) -> bool {
        self.require(context.pending().to_vec()) && context.failures().is_empty()
    }
}
