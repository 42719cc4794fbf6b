//! Moves the cluster from one pool to another: add the new one, switch nodes in steps, and remove the old one.

use std::net::IpAddr;

use ipnet::IpNet;
use podnet_crds::cidr::Family;
use serde_json::{Value, json};

use super::objects::{IpPool, PoolOwner, Stores};
use super::writes::POOL_WRITES;
use super::{findings, selectors};
use crate::fleet::Member;
use crate::migrate::{Facts, Probes, Steps, Strategy, barriers, checks, in_place, machine};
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
    facts: &'f Facts<'a>,
    old: IpNet,
    new: IpNet,
    origin: Option<NamedPool<'a>>,
    target: Option<NamedPool<'a>>,
}

fn moves<'f, 'a>(facts: &'f Facts<'a>) -> Vec<Move<'f, 'a>> {
    let (calico, migration) = (Stores::of(facts.cluster.snapshot), facts.migration);
    let of_range = |old: &IpNet| {
        let new = migration.target().range(Family::of_range(*old)).filter(|new| new != old)?;
        Some(Move { facts, old: *old, new, origin: calico.pool(*old), target: calico.pool(new) })
    };
    migration.origin().cidrs.iter().filter_map(of_range).collect()
}

pub struct Pools;

impl Strategy for Pools {
    /// A pod that names a pool gets its address there, whichever nodes the pool selects.
    fn probes<'a>(&self, facts: &Facts<'a>) -> Probes<'a> {
        let annotation = |it: &Move| {
            let version = if it.new.addr().is_ipv4() { 4 } else { 6 };
            (format!("cni.projectcalico.org/ipv{version}pools"), json!([it.new]).to_string())
        };
        in_place::place_probes(facts, moves(facts).iter().map(annotation).collect(), |_| true)
    }

    /// Returns whether both pools are in place, with calico-node ready everywhere to route them.
    fn prepare(&self, facts: &Facts, steps: &mut Steps) -> bool {
        let (in_place, fleet) = (keep_both(facts, steps), facts.fleet);
        if !in_place || !facts.migration.is_forward() {
            return in_place;
        }
        let stranded = barriers::stranded(facts, |pod| facts.any_old(&pod.addresses));
        let behind = fleet.members.iter().filter(|member| !member.working);
        let behind = behind.map(|member| member.obstacle(Reason::RoutesPending, "calico-node is not ready"));
        steps.require(behind.chain(stranded).collect())
    }

    fn move_pods(&self, facts: &Facts, steps: &mut Steps) -> bool {
        switch(facts, steps) && in_place::evict(facts, steps)
    }

    /// The old addresses that Calico still counts as given out. It knows of sandboxes that the API server has forgotten.
    fn still_used(&self, facts: &Facts) -> Vec<Obstacle> {
        let calico = Stores::of(facts.cluster.snapshot);
        let blocks =
            moves(facts).into_iter().flat_map(|it| calico.blocks_in(it.old)).filter(|(_, block)| block.used > 0);
        let held = blocks.map(|(name, block)| {
        let message = block.holder.as_deref().map_or("it still has addresses out".into(), |(address, holder)| {
            format!("{address} is allocated to {holder}: if that is gone for good, run `calicoctl ipam release --ip={address}`")
        });
        Reason::AddressInUse.at(ObjectRef::new("IPAMBlock", name), message)
    });
        let unreachable = facts.fleet.members.iter().filter(|member| !member.is_reachable());
        unreachable.filter_map(Member::not_ready).chain(held).collect()
    }

    /// Returns whether the old pool and its blocks are gone, and the new pool and the nodes are as podnet found the old.
    fn retire(&self, facts: &Facts, steps: &mut Steps) -> bool {
        let unused = steps.require(self.still_used(facts));
        let pending = moves(facts).iter().flat_map(|it| it.retire(unused, steps)).collect();
        if !(steps.require(pending) && unused) {
            return false;
        }
        let labels = unlabel(facts.cluster.snapshot);
        let done = labels.is_empty();
        steps.actions.extend(labels);
        done
    }
}

fn keep_both(facts: &Facts, steps: &mut Steps) -> bool {
    let pending = moves(facts).iter().flat_map(|it| it.keep(steps)).collect();
    steps.require(pending)
}

/// Returns whether every node takes addresses, its tunnel's too, from the new pool.
fn switch(facts: &Facts, steps: &mut Steps) -> bool {
    let (snapshot, migration, moves) = (facts.cluster.snapshot, facts.migration, moves(facts));
    // A pinned pod would come back with an old address, or not at all.
    let pins = moves.iter().flat_map(|it| findings::pins(snapshot, it.old));
    if !steps.require(pins.map(|pin| pin.code.at(pin.object, pin.message)).collect()) {
        return false;
    }
    if machine::is_retiring(migration) && moves.iter().all(|it| it.origin.is_none_or(|(_, pool)| pool.disabled)) {
        return true;
    }
    if !machine::is_retiring(migration) && !keep_both(facts, steps) {
        return false;
    }
    let label = if migration.is_forward() { Some(&migration.plan) } else { None };
    let pending: Vec<(&str, &Node)> =
        snapshot.nodes.iter().filter(|(_, node)| node.labels.get(POOL_LABEL) != label).collect();
    let tunnels_moved = steps.require(old_tunnels(facts, label));
    let changed = nudge(facts, !tunnels_moved, steps) && tunnels_moved && steps.require(restarting_felix(facts));
    if changed && !pending.is_empty() && checks::pass(facts, steps) {
        let step = pending.iter().take(facts.spec.max_concurrent_nodes.of(facts.fleet.members.len()));
        steps.actions.extend(step.map(|(name, node)| set_label(name, node, label)));
        // A batch of no pods, so that the checks run again before the next step.
        steps.batch = Some(Vec::new());
    }
    let waits = |(name, _): &(&str, &Node)| Reason::Switching.at(ObjectRef::node(name), "it waits for its step");
    steps.require(pending.iter().map(waits).collect()) && changed
}

/// The nodes that have the `label` of the new pool, and still a tunnel address of the old.
fn old_tunnels(facts: &Facts, label: Option<&String>) -> Vec<Obstacle> {
    let mut obstacles = Vec::new();
    for member in &facts.fleet.members {
        let is_waited_for = if facts.migration.is_forward() { member.is_reachable() } else { member.working };
        if is_waited_for && member.node.labels.get(POOL_LABEL) == label && facts.any_old(&member.node.tunnel_addresses)
        {
            obstacles.push(member.obstacle(Reason::Switching, "its tunnel address has not moved yet"));
        }
    }
    obstacles
}

fn restarting_felix(facts: &Facts) -> Vec<Obstacle> {
    let mut obstacles = Vec::new();
    for member in &facts.fleet.members {
        if !elapsed(member.node.tunnels_written, facts.cluster.now, RESTART_SECONDS) {
            obstacles.push(member.obstacle(Reason::Switching, "Felix restarts for its new tunnel address"));
        }
    }
    obstacles
}

/// calico-node reconsiders its tunnel address when a pool comes or goes, but not when a label or a selector changes. So
/// a disabled pool of one documentation address exists while it is `needed`. Returns whether it is absent.
fn nudge(facts: &Facts, needed: bool, steps: &mut Steps) -> bool {
    let (pools, name) = (&Stores::of(facts.cluster.snapshot).pools, NUDGE_POOL.to_owned());
    let change = match pools.get(NUDGE_POOL).and_then(Option::as_ref).zip(pools.version(NUDGE_POOL)) {
        None if !needed => return true,
        None => {
            let cidr = IpNet::from(IpAddr::from([192, 0, 2, 255]));
            let spec = json!({"cidr": cidr, "blockSize": 32, "disabled": true, "disableBGPExport": true, "nodeSelector": "!all()"});
            PoolWrite::Create { name, cidr, spec }
        }
        Some((pool, _)) if needed && !elapsed(pool.created, facts.cluster.now, NUDGE_SECONDS) => return false,
        Some((_, version)) => {
            PoolWrite::Remove { pool: Some((name, version)), range: None, blocks: Vec::new(), affinities: Vec::new() }
        }
    };
    let pending = write(facts, NUDGE_POOL, change, steps);
    steps.require(vec![pending])
}

fn write(facts: &Facts, name: &str, change: PoolWrite, steps: &mut Steps) -> Obstacle {
    steps.actions.push(Action::WritePool(Box::new(change)));
    let refusal = facts.cluster.snapshot.memory.refusals.get(POOL_WRITES);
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
    fn keep(&self, steps: &mut Steps) -> Vec<Obstacle> {
        let migration = self.facts.migration;
        let split = |pool: &IpPool, is_target: bool| match self.origin {
            Some(_) => selectors::split(&pool.selector, &migration.plan, is_target == migration.is_forward()),
            None => selectors::original(&pool.selector).into(),
        };
        let target = match (self.target, self.origin) {
            (Some(target), _) => self.select(target, &split(target.1, true), steps),
            (None, Some((_, model))) => Some(self.create(model, split(model, true), steps)),
            (None, None) => Some(self.missing()),
        };
        let origin = self.origin.and_then(|origin| self.select(origin, &split(origin.1, false), steps));
        target.into_iter().chain(origin).collect()
    }

    fn missing(&self) -> Obstacle {
        let message = format!("Calico has no pool for {}: create one like the pool that was there", self.new);
        Reason::PoolMismatch.at(CONFIG, message)
    }

    /// Retiring, in an order in which every node always has a pool. Returns what is still to do.
    fn retire(&self, unused: bool, steps: &mut Steps) -> Vec<Obstacle> {
        let calico = Stores::of(self.facts.cluster.snapshot);
        let Some(target) = self.target.filter(|(_, pool)| !pool.disabled) else { return vec![self.missing()] };
        let restoring = self.select(target, selectors::original(&target.1.selector), steps);
        if let Some((owner, (name, _))) = self.owner().zip(self.origin) {
            let change = format!("remove the pool {name} ({})", self.old);
            return restoring.into_iter().chain(unused.then(|| ask(owner, name, &change, steps))).collect();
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
            Some((name, pool)) if !pool.disabled => Some(self.edit(name, json!({"disabled": true}), steps)),
            _ if !unused || pool.is_none() && blocks.is_empty() && affinities.is_empty() => None,
            origin => {
                let name = origin.map_or_else(|| self.old.to_string(), |(name, _)| name.into());
                Some(write(
                    self.facts,
                    &name,
                    PoolWrite::Remove { pool, range: Some(self.old), blocks, affinities },
                    steps,
                ))
            }
        };
        Vec::from_iter(next)
    }

    /// Gives a pool a selector, unless it has that.
    fn select(&self, (name, pool): NamedPool, selector: &str, steps: &mut Steps) -> Option<Obstacle> {
        if pool.disabled && pool.cidr == self.new {
            let message = "pods are to move to it, and it is disabled: enable it";
            return Some(Reason::PoolMismatch.at(ObjectRef::new("IPPool", name), message));
        }
        (!selectors::same(&pool.selector, selector)).then(|| match pool.owner {
            Some(owner) => {
                ask(owner, name, &format!("set the nodeSelector of the pool {name} to {}", json!(selector)), steps)
            }
            None => self.edit(name, json!({"nodeSelector": selector}), steps),
        })
    }

    /// Adds a pool that is like `model` in all but its range, its blocks and its nodes.
    fn create(&self, model: &IpPool, selector: String, steps: &mut Steps) -> Obstacle {
        let name = format!("podnet-{}", self.new.to_string().replace(['.', ':', '/'], "-"));
        let mut spec = model.spec.as_object().cloned().unwrap_or_default();
        spec.remove("disabled");
        let block_size = self.facts.migration.target().mask(Family::of_range(self.new));
        let mut spec = Value::from(spec);
        (spec["cidr"], spec["blockSize"], spec["nodeSelector"]) = (json!(self.new), block_size.into(), selector.into());
        match model.owner {
            Some(PoolOwner::Tigera) => {
                ask(PoolOwner::Tigera, &name, &format!("add {}", installation_entry(&name, spec)), steps)
            }
            Some(owner) => ask(owner, &name, &format!("add an IPPool {name} with the spec {spec}"), steps),
            None => write(self.facts, &name.clone(), PoolWrite::Create { name, cidr: self.new, spec }, steps),
        }
    }

    fn edit(&self, name: &str, spec: Value, steps: &mut Steps) -> Obstacle {
        let version = Stores::of(self.facts.cluster.snapshot).pools.version(name).unwrap_or(0);
        write(self.facts, name, PoolWrite::Edit { name: name.into(), version, spec }, steps)
    }
}

/// Waits for a pool's owner to make a change, which it would undo if podnet made it.
fn ask(owner: PoolOwner, pool: &str, change: &str, steps: &mut Steps) -> Obstacle {
    steps.awaits_user = Some(Reason::AwaitingPoolOwner);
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
