//! Moves the cluster from one pool to another: add the new one, switch nodes in steps, and remove the old one.

use std::net::IpAddr;

use ipnet::IpNet;
use podnet_crds::cidr::Family;
use serde_json::{Value, json};

use super::objects::{IpPool, PoolOwner, Stores};
use super::writes::POOL_WRITES;
use super::{findings, selectors};
use crate::fleet::Member;
use crate::migrate::{MigrationContext, PhaseOutcome, Probes, Strategy, barriers, checks, in_place, machine};
use crate::model::{Action, CONFIG, Node, ObjectRef, Obstacle, PoolWrite, Reason, Snapshot, Version, elapsed};
use crate::names::POOL_LABEL;

/// How long Felix is given to restart after its tunnel address has moved. Nothing in the API shows that restart, and
/// during it the node programs no route or policy for a new pod.
const RESTART_SECONDS: i64 = 10;
const NUDGE_POOL: &str = "podnet-step";
/// How long a node is given before it is nudged again. One that was busy has missed it.
const NUDGE_SECONDS: i64 = 20;

type NamedPool<'a> = (&'a str, &'a IpPool);

/// The move of one IP family, in the migration's present direction.
struct Move<'f, 'a> {
    context: &'f MigrationContext<'a>,
    old: IpNet,
    new: IpNet,
    origin: Option<NamedPool<'a>>,
    target: Option<NamedPool<'a>>,
}

fn moves<'f, 'a>(context: &'f MigrationContext<'a>) -> Vec<Move<'f, 'a>> {
    let (calico, migration) = (Stores::of(context.cluster.snapshot), context.migration);
    let of_range = |old: &IpNet| {
        let new = migration.target().range(Family::of_range(*old)).filter(|new| new != old)?;
        Some(Move { context, old: *old, new, origin: calico.pool(*old), target: calico.pool(new) })
    };
    migration.origin().cidrs.iter().filter_map(of_range).collect()
}

pub struct Pools;

impl Strategy for Pools {
    /// A pod that names a pool gets its address there, whichever nodes the pool selects.
    fn probes<'a>(&self, context: &MigrationContext<'a>) -> Probes<'a> {
        let annotation = |it: &Move| {
            let version = if it.new.addr().is_ipv4() { 4 } else { 6 };
            (format!("cni.projectcalico.org/ipv{version}pools"), json!([it.new]).to_string())
        };
        in_place::place_probes(context, moves(context).iter().map(annotation).collect(), |_| true)
    }

    /// Returns whether both pools are in place, with calico-node ready everywhere to route them.
    fn prepare(&self, context: &MigrationContext, outcome: &mut PhaseOutcome) -> bool {
        let (in_place, fleet) = (keep_both(context, outcome), context.fleet);
        if !in_place || !context.migration.is_forward() {
            return in_place;
        }
        let stranded = barriers::stranded(context, |pod| context.any_old(&pod.addresses));
        let behind = fleet.members.iter().filter(|member| !member.working);
        let behind = behind.map(|member| member.obstacle(Reason::RoutesPending, "calico-node is not ready"));
        outcome.require(behind.chain(stranded).collect())
    }

    fn move_pods(&self, context: &MigrationContext, outcome: &mut PhaseOutcome) -> bool {
        switch(context, outcome) && in_place::evict(context, outcome)
    }

    /// The old addresses that Calico still counts as given out. It knows of sandboxes that the API server has forgotten.
    fn still_used(&self, context: &MigrationContext) -> Vec<Obstacle> {
        let calico = Stores::of(context.cluster.snapshot);
        let blocks =
            moves(context).into_iter().flat_map(|it| calico.blocks_in(it.old)).filter(|(_, block)| block.used > 0);
        let held = blocks.map(|(name, block)| {
        let message = block.holder.as_deref().map_or("it still has addresses out".into(), |(address, holder)| {
            format!("{address} is allocated to {holder}: if that is gone for good, run `calicoctl ipam release --ip={address}`")
        });
        Reason::AddressInUse.at(ObjectRef::new("IPAMBlock", name), message)
    });
        let unreachable = context.fleet.members.iter().filter(|member| !member.is_reachable());
        unreachable.filter_map(Member::not_ready).chain(held).collect()
    }

    /// Returns whether the old pool and its blocks are gone, and the new pool and the nodes are as podnet found the old.
    fn retire(&self, context: &MigrationContext, outcome: &mut PhaseOutcome) -> bool {
        let unused = outcome.require(self.still_used(context));
        let pending = moves(context).iter().flat_map(|it| it.retire(unused, outcome)).collect();
        if !(outcome.require(pending) && unused) {
            return false;
        }
        let labels = unlabel(context.cluster.snapshot);
        let done = labels.is_empty();
        outcome.actions.extend(labels);
        done
    }
}

fn keep_both(context: &MigrationContext, outcome: &mut PhaseOutcome) -> bool {
    let pending = moves(context).iter().flat_map(|it| it.keep(outcome)).collect();
    outcome.require(pending)
}

/// Returns whether every node takes addresses, its tunnel's too, from the new pool.
fn switch(context: &MigrationContext, outcome: &mut PhaseOutcome) -> bool {
    let (snapshot, migration, moves) = (context.cluster.snapshot, context.migration, moves(context));
    // A pinned pod would come back with an old address, or not at all.
    let pins = moves.iter().flat_map(|it| findings::pins(snapshot, it.old));
    if !outcome.require(pins.map(|pin| pin.code.at(pin.object, pin.message)).collect()) {
        return false;
    }
    if machine::is_retiring(migration) && moves.iter().all(|it| it.origin.is_none_or(|(_, pool)| pool.disabled)) {
        return true;
    }
    if !machine::is_retiring(migration) && !keep_both(context, outcome) {
        return false;
    }
    let label = if migration.is_forward() { Some(&migration.plan) } else { None };
    let pending: Vec<(&str, &Node)> =
        snapshot.nodes.iter().filter(|(_, node)| node.labels.get(POOL_LABEL) != label).collect();
    let tunnels_moved = outcome.require(old_tunnels(context, label));
    let changed =
        nudge(context, !tunnels_moved, outcome) && tunnels_moved && outcome.require(restarting_felix(context));
    if changed && !pending.is_empty() && checks::pass(context, outcome) {
        let step = pending.iter().take(context.spec.max_concurrent_nodes.of(context.fleet.members.len()));
        outcome.actions.extend(step.map(|(name, node)| set_label(name, node, label)));
        // A batch of no pods, so that the checks run again before the next step.
        outcome.batch = Some(Vec::new());
    }
    let waits = |(name, _): &(&str, &Node)| Reason::Switching.at(ObjectRef::node(name), "it waits for its step");
    outcome.require(pending.iter().map(waits).collect()) && changed
}

/// The nodes that have the `label` of the new pool, and still a tunnel address of the old.
fn old_tunnels(context: &MigrationContext, label: Option<&String>) -> Vec<Obstacle> {
    let mut obstacles = Vec::new();
    for member in &context.fleet.members {
        let is_waited_for = if context.migration.is_forward() { member.is_reachable() } else { member.working };
        if is_waited_for
            && member.node.labels.get(POOL_LABEL) == label
            && context.any_old(&member.node.tunnel_addresses)
        {
            obstacles.push(member.obstacle(Reason::Switching, "its tunnel address has not moved yet"));
        }
    }
    obstacles
}

fn restarting_felix(context: &MigrationContext) -> Vec<Obstacle> {
    let mut obstacles = Vec::new();
    for member in &context.fleet.members {
        if !elapsed(member.node.tunnels_written, context.cluster.now, RESTART_SECONDS) {
            obstacles.push(member.obstacle(Reason::Switching, "Felix restarts for its new tunnel address"));
        }
    }
    obstacles
}

/// calico-node reconsiders its tunnel address when a pool comes or goes, but not when a label or a selector changes. So
/// a disabled pool of one documentation address exists while it is `needed`. Returns whether it is absent.
fn nudge(context: &MigrationContext, needed: bool, outcome: &mut PhaseOutcome) -> bool {
    let (pools, name) = (&Stores::of(context.cluster.snapshot).pools, NUDGE_POOL.to_owned());
    let change = match pools.get(NUDGE_POOL).and_then(Option::as_ref).zip(pools.version(NUDGE_POOL)) {
        None if !needed => return true,
        None => {
            let cidr = IpNet::from(IpAddr::from([192, 0, 2, 255]));
            let spec = json!({"cidr": cidr, "blockSize": 32, "disabled": true, "disableBGPExport": true, "nodeSelector": "!all()"});
            PoolWrite::Create { name, cidr, spec }
        }
        Some((pool, _)) if needed && !elapsed(pool.created, context.cluster.now, NUDGE_SECONDS) => return false,
        Some((_, version)) => {
            PoolWrite::Remove { pool: Some((name, version)), range: None, blocks: Vec::new(), affinities: Vec::new() }
        }
    };
    let pending = write(context, NUDGE_POOL, change, outcome);
    outcome.require(vec![pending])
}

fn write(context: &MigrationContext, name: &str, change: PoolWrite, outcome: &mut PhaseOutcome) -> Obstacle {
    outcome.actions.push(Action::WritePool(Box::new(change)));
    let refusal = context.cluster.snapshot.memory.refusals.get(POOL_WRITES);
    let message = refusal.map_or("podnet is changing it".into(), |why| format!("podnet cannot change it: {why}"));
    Reason::PoolPending.at(ObjectRef::new("IPPool", name), message)
}

fn set_label(name: &str, node: &Node, value: Option<&String>) -> Action {
    Action::LabelNode { node: name.into(), uid: node.uid.clone(), key: POOL_LABEL, value: value.cloned() }
}

/// Takes podnet's label off the nodes, unless a pool still goes by it.
pub fn unlabel(snapshot: &Snapshot) -> Vec<Action> {
    let unused = !Stores::of(snapshot).pools().any(|(_, pool)| selectors::is_split(&pool.selector));
    let labelled = snapshot.nodes.iter().filter(|(_, node)| unused && node.labels.contains_key(POOL_LABEL));
    labelled.map(|(name, node)| set_label(name, node, None)).collect()
}

impl Move<'_, '_> {
    fn owner(&self) -> Option<PoolOwner> {
        self.origin.into_iter().chain(self.target).find_map(|(_, pool)| pool.owner)
    }

    /// Until Retiring: both pools exist, and split the nodes between them. Returns what is not so yet.
    fn keep(&self, outcome: &mut PhaseOutcome) -> Vec<Obstacle> {
        let migration = self.context.migration;
        let split = |pool: &IpPool, is_target: bool| match self.origin {
            Some(_) => selectors::split(&pool.selector, &migration.plan, is_target == migration.is_forward()),
            None => selectors::original(&pool.selector).into(),
        };
        let target = match (self.target, self.origin) {
            (Some(target), _) => self.select(target, &split(target.1, true), outcome),
            (None, Some((_, model))) => Some(self.create(model, split(model, true), outcome)),
            (None, None) => Some(self.missing()),
        };
        let origin = self.origin.and_then(|origin| self.select(origin, &split(origin.1, false), outcome));
        target.into_iter().chain(origin).collect()
    }

    fn missing(&self) -> Obstacle {
        let message = format!("Calico has no pool for {}: create one like the pool that was there", self.new);
        Reason::PoolMismatch.at(CONFIG, message)
    }

    /// Retiring, in an order in which every node always has a pool. Returns what is still to do.
    fn retire(&self, unused: bool, outcome: &mut PhaseOutcome) -> Vec<Obstacle> {
        let calico = Stores::of(self.context.cluster.snapshot);
        let Some(target) = self.target.filter(|(_, pool)| !pool.disabled) else { return vec![self.missing()] };
        let restoring = self.select(target, selectors::original(&target.1.selector), outcome);
        if let Some((owner, (name, _))) = self.owner().zip(self.origin) {
            let change = format!("remove the pool {name} ({})", self.old);
            return restoring.into_iter().chain(unused.then(|| ask(owner, name, &change, outcome))).collect();
        }
        let versioned = |name: &str, version: Option<Version>| Some((name.to_owned(), version?));
        let pool = self.origin.and_then(|(name, _)| versioned(name, calico.pools.version(name)));
        let blocks: Vec<_> =
            calico.blocks_in(self.old).filter_map(|(name, _)| versioned(name, calico.blocks.version(name))).collect();
        let affinities = calico.affinities.iter().filter(|(_, block)| block.is_some_and(|it| self.old.contains(&it)));
        let affinities: Vec<_> =
            affinities.filter_map(|(name, _)| versioned(name, calico.affinities.version(name))).collect();
        let next = match self.origin {
            _ if restoring.is_some() => restoring,
            Some((name, pool)) if !pool.disabled => Some(self.edit(name, json!({"disabled": true}), outcome)),
            _ if !unused || pool.is_none() && blocks.is_empty() && affinities.is_empty() => None,
            origin => {
                let name = origin.map_or_else(|| self.old.to_string(), |(name, _)| name.into());
                Some(write(
                    self.context,
                    &name,
                    PoolWrite::Remove { pool, range: Some(self.old), blocks, affinities },
                    outcome,
                ))
            }
        };
        Vec::from_iter(next)
    }

    /// Gives a pool a selector, unless it has that.
    fn select(&self, (name, pool): NamedPool, selector: &str, outcome: &mut PhaseOutcome) -> Option<Obstacle> {
        if pool.disabled && pool.cidr == self.new {
            let message = "pods are to move to it, and it is disabled: enable it";
            return Some(Reason::PoolMismatch.at(ObjectRef::new("IPPool", name), message));
        }
        (!selectors::same(&pool.selector, selector)).then(|| match pool.owner {
            Some(owner) => {
                ask(owner, name, &format!("set the nodeSelector of the pool {name} to {}", json!(selector)), outcome)
            }
            None => self.edit(name, json!({"nodeSelector": selector}), outcome),
        })
    }

    /// Adds a pool that is like `model` in all but its range, its blocks and its nodes.
    fn create(&self, model: &IpPool, selector: String, outcome: &mut PhaseOutcome) -> Obstacle {
        let name = format!("podnet-{}", self.new.to_string().replace(['.', ':', '/'], "-"));
        let mut spec = model.spec.as_object().cloned().unwrap_or_default();
        spec.remove("disabled");
        let block_size = self.context.migration.target().mask(Family::of_range(self.new));
        let mut spec = Value::from(spec);
        (spec["cidr"], spec["blockSize"], spec["nodeSelector"]) = (json!(self.new), block_size.into(), selector.into());
        match model.owner {
            Some(PoolOwner::Tigera) => {
                ask(PoolOwner::Tigera, &name, &format!("add {}", installation_entry(&name, spec)), outcome)
            }
            Some(owner) => ask(owner, &name, &format!("add an IPPool {name} with the spec {spec}"), outcome),
            None => write(self.context, &name.clone(), PoolWrite::Create { name, cidr: self.new, spec }, outcome),
        }
    }

    fn edit(&self, name: &str, spec: Value, outcome: &mut PhaseOutcome) -> Obstacle {
        let version = Stores::of(self.context.cluster.snapshot).pools.version(name).unwrap_or(0);
        write(self.context, name, PoolWrite::Edit { name: name.into(), version, spec }, outcome)
    }
}

/// Waits for a pool's owner to make a change, which it would undo if podnet made it.
fn ask(owner: PoolOwner, pool: &str, change: &str, outcome: &mut PhaseOutcome) -> Obstacle {
    outcome.awaits_user = Some(Reason::AwaitingPoolOwner);
    let (object, place) = match owner {
        PoolOwner::Tigera => (ObjectRef::fixed("Installation", "default"), "in spec.calicoNetwork.ipPools".into()),
        PoolOwner::Tool(tool) => (ObjectRef::new("IPPool", pool), format!("in what {tool} applies")),
    };
    Reason::AwaitingPoolOwner.at(object, format!("{place}, {change}"))
}

/// A pool's spec as an Installation lists it.
fn installation_entry(name: &str, spec: Value) -> Value {
    let mut entry = spec.as_object().cloned().unwrap_or_default();
    let modes = [("vxlanMode", "VXLAN"), ("ipipMode", "IPIP")].map(|(field, kind)| match entry.remove(field) {
        Some(mode) if mode == "Always" => Some(kind.to_owned()),
        Some(mode) if mode == "CrossSubnet" => Some(format!("{kind}CrossSubnet")),
        _ => None,
    });
    entry.insert("name".into(), name.into());
    entry.insert("encapsulation".into(), modes.into_iter().flatten().next().unwrap_or("None".into()).into());
    entry.insert("natOutgoing".into(), if spec["natOutgoing"] == true { "Enabled" } else { "Disabled" }.into());
    entry.into()
}
