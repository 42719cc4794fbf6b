//! Moves the cluster from one pool to another: add the new one, switch nodes in steps, and remove the old one.

use std::net::IpAddr;

use ipnet::IpNet;
use podnet_crds::Phase;
use podnet_crds::cidr::Family;
use serde_json::{Value, json};

use super::{findings, selectors};
use crate::decide::Action;
use crate::decide::fleet::Member;
use crate::decide::migration::{Driver, Work};
use crate::model::calico::{IpPool, PoolOwner};
use crate::model::elapsed;
use crate::model::object_ref::{CONFIG, ObjectRef};
use crate::model::objects::Node;
use crate::model::reason::{Obstacle, Reason};
use crate::model::selector::Labels;
use crate::model::snapshot::Snapshot;
use crate::model::store::Version;
use crate::names::POOL_LABEL;

/// The key under which the last objection to a [`PoolWrite`] is remembered.
pub const POOL_WRITES: &str = "calico-pools";

/// How long Felix is given to restart after its tunnel address has moved. Nothing in the API shows that restart, and
/// during it the node programs no route or policy for a new pod.
const RESTART_SECONDS: i64 = 10;
const NUDGE_POOL: &str = "podnet-step";
/// How long a node is given before it is nudged again. One that was busy has missed it.
const NUDGE_SECONDS: i64 = 20;

/// A change to one pool.
#[derive(Clone, Debug, PartialEq)]
pub enum PoolWrite {
    Create {
        name: String,
        cidr: IpNet,
        spec: Value,
    },
    /// `spec` is merged into the pool's.
    Edit {
        name: String,
        version: Version,
        spec: Value,
    },
    /// Removes a disabled pool, if it is still there, and its empty blocks.
    Remove {
        pool: Option<(String, Version)>,
        blocks: Vec<(String, Version)>,
        affinities: Vec<(String, Version)>,
    },
}

type NamedPool<'a> = (&'a str, &'a IpPool);

/// The move of one IP family, in the migration's present direction.
struct Move<'a> {
    driver: &'a Driver<'a>,
    old: IpNet,
    new: IpNet,
    origin: Option<NamedPool<'a>>,
    target: Option<NamedPool<'a>>,
}

fn moves<'a>(driver: &'a Driver<'a>) -> Vec<Move<'a>> {
    let (calico, migration) = (&driver.cluster.snapshot.calico, driver.migration);
    let of_range = |old: &IpNet| {
        let new = migration.target().range(Family::of_range(*old)).filter(|new| new != old)?;
        Some(Move { driver, old: *old, new, origin: calico.pool(*old), target: calico.pool(new) })
    };
    migration.origin().cidrs.iter().filter_map(of_range).collect()
}

/// A pod that names a pool gets its address there, whichever nodes the pool selects.
pub fn canary_annotations(driver: &Driver) -> Labels {
    let annotation = |it: &Move| {
        let version = if it.new.addr().is_ipv4() { 4 } else { 6 };
        (format!("cni.projectcalico.org/ipv{version}pools"), json!([it.new]).to_string())
    };
    moves(driver).iter().map(annotation).collect()
}

/// Returns whether both pools are in place, with calico-node ready everywhere to route them.
pub fn prepare(driver: &Driver, work: &mut Work) -> bool {
    let (in_place, fleet) = (keep_both(driver, work), driver.fleet);
    if !in_place || !driver.migration.is_forward() {
        return in_place;
    }
    let stranded = driver.stranded(|pod| driver.any_old(&pod.addresses));
    let behind = fleet.members.iter().filter(|member| !member.working);
    work.require(
        behind
            .map(|member| member.obstacle(Reason::RoutesPending, "calico-node is not ready"))
            .chain(stranded)
            .collect(),
    )
}

fn keep_both(driver: &Driver, work: &mut Work) -> bool {
    let pending = moves(driver).iter().flat_map(|it| it.keep(work)).collect();
    work.require(pending)
}

/// Returns whether every node takes addresses, its tunnel's too, from the new pool.
pub fn switch(driver: &Driver, work: &mut Work) -> bool {
    let (snapshot, migration, moves) = (driver.cluster.snapshot, driver.migration, moves(driver));
    // A pinned pod would come back with an old address, or not at all.
    let pins = moves.iter().flat_map(|it| findings::pins(snapshot, it.old));
    if !work.require(pins.map(|pin| pin.code.at(pin.object, pin.message)).collect()) {
        return false;
    }
    if migration.phase == Phase::Retiring && moves.iter().all(|it| it.origin.is_none_or(|(_, pool)| pool.disabled)) {
        return true;
    }
    if migration.phase < Phase::Retiring && !keep_both(driver, work) {
        return false;
    }
    let label = Some(&migration.plan).filter(|_| migration.is_forward());
    let is_switched = |node: &Node| node.labels.get(POOL_LABEL) == label;
    let pending: Vec<(&str, &Node)> = snapshot.nodes.iter().filter(|(_, node)| !is_switched(node)).collect();
    let is_changing = |member: &&Member| {
        let is_waited_for = if migration.is_forward() { member.is_reachable() } else { member.working };
        is_waited_for && is_switched(member.node) && driver.any_old(&member.node.tunnel_addresses)
    };
    let changing = driver.fleet.members.iter().filter(is_changing);
    let changed = work
        .require(changing.map(|it| it.obstacle(Reason::Switching, "its tunnel address has not moved yet")).collect());
    let is_restarting = |member: &&Member| !elapsed(member.node.tunnels_written, driver.cluster.now, RESTART_SECONDS);
    let restarting = driver.fleet.members.iter().filter(is_restarting);
    let restarting = restarting.map(|it| it.obstacle(Reason::Switching, "Felix restarts for its new tunnel address"));
    let changed = nudge(driver, !changed, work) && changed && work.require(restarting.collect());
    if changed && !pending.is_empty() && driver.check(work) {
        let step = pending.iter().take(driver.spec.max_concurrent_nodes.of(driver.fleet.members.len()));
        work.actions.extend(step.map(|(name, node)| set_label(name, node, label)));
        // A batch of no pods, so that the checks run again before the next step.
        work.batch = Some(Vec::new());
    }
    let waits = |(name, _): &(&str, &Node)| Reason::Switching.at(ObjectRef::node(name), "it waits for its step");
    work.require(pending.iter().map(waits).collect()) && changed
}

/// calico-node reconsiders its tunnel address when a pool comes or goes, but not when a label or a selector changes. So
/// a disabled pool of one documentation address exists while it is `needed`. Returns whether it is absent.
fn nudge(driver: &Driver, needed: bool, work: &mut Work) -> bool {
    let (pools, name) = (&driver.cluster.snapshot.calico.pools, NUDGE_POOL.to_owned());
    let change = match pools.get(NUDGE_POOL).and_then(Option::as_ref).zip(pools.version(NUDGE_POOL)) {
        None if !needed => return true,
        None => {
            let cidr = IpNet::from(IpAddr::from([192, 0, 2, 255]));
            let spec = json!({"cidr": cidr, "blockSize": 32, "disabled": true, "disableBGPExport": true, "nodeSelector": "!all()"});
            PoolWrite::Create { name, cidr, spec }
        }
        Some((pool, _)) if needed && !elapsed(pool.created, driver.cluster.now, NUDGE_SECONDS) => return false,
        Some((_, version)) => {
            PoolWrite::Remove { pool: Some((name, version)), blocks: Vec::new(), affinities: Vec::new() }
        }
    };
    let pending = write(driver, NUDGE_POOL, change, work);
    work.require(vec![pending])
}

fn write(driver: &Driver, name: &str, change: PoolWrite, work: &mut Work) -> Obstacle {
    work.actions.push(Action::WritePool(Box::new(change)));
    let refusal = driver.cluster.snapshot.memory.refusals.get(POOL_WRITES);
    let message = refusal.map_or("podnet is changing it".into(), |why| format!("podnet cannot change it: {why}"));
    Reason::PoolPending.at(ObjectRef::new("IPPool", name), message)
}

fn set_label(name: &str, node: &Node, value: Option<&String>) -> Action {
    Action::LabelNode { node: name.into(), uid: node.uid.clone(), key: POOL_LABEL, value: value.cloned() }
}

/// Takes podnet's label off the nodes, unless a pool still goes by it.
pub fn unlabel(snapshot: &Snapshot) -> Vec<Action> {
    let unused = !snapshot.calico.pools().any(|(_, pool)| selectors::is_split(&pool.selector));
    let labelled = snapshot.nodes.iter().filter(|(_, node)| unused && node.labels.contains_key(POOL_LABEL));
    labelled.map(|(name, node)| set_label(name, node, None)).collect()
}

/// The old addresses that Calico still counts as given out. It knows of sandboxes that the API server has forgotten.
pub fn still_used(driver: &Driver) -> Vec<Obstacle> {
    let calico = &driver.cluster.snapshot.calico;
    let blocks = moves(driver).into_iter().flat_map(|it| calico.blocks_in(it.old)).filter(|(_, block)| block.used > 0);
    let held = blocks.map(|(name, block)| {
        let message = block.holder.as_deref().map_or("it still has addresses out".into(), |(address, holder)| {
            format!("{address} is allocated to {holder}: if that is gone for good, run `calicoctl ipam release --ip={address}`")
        });
        Reason::AddressInUse.at(ObjectRef::new("IPAMBlock", name), message)
    });
    let unreachable = driver.fleet.members.iter().filter(|member| !member.is_reachable());
    unreachable.filter_map(Member::not_ready).chain(held).collect()
}

/// Returns whether the old pool and its blocks are gone, and the new pool and the nodes are as podnet found the old.
pub fn retire(driver: &Driver, work: &mut Work) -> bool {
    let unused = work.require(still_used(driver));
    let pending = moves(driver).iter().flat_map(|it| it.retire(unused, work)).collect();
    if !(work.require(pending) && unused) {
        return false;
    }
    let labels = unlabel(driver.cluster.snapshot);
    let done = labels.is_empty();
    work.actions.extend(labels);
    done
}

impl Move<'_> {
    fn owner(&self) -> Option<PoolOwner> {
        self.origin.into_iter().chain(self.target).find_map(|(_, pool)| pool.owner)
    }

    /// Until Retiring: both pools exist, and split the nodes between them. Returns what is not so yet.
    fn keep(&self, work: &mut Work) -> Vec<Obstacle> {
        let migration = self.driver.migration;
        let split = |pool: &IpPool, is_target: bool| match self.origin {
            Some(_) => selectors::split(&pool.selector, &migration.plan, is_target == migration.is_forward()),
            None => selectors::original(&pool.selector).into(),
        };
        let target = match (self.target, self.origin) {
            (Some(target), _) => self.select(target, &split(target.1, true), work),
            (None, Some((_, model))) => Some(self.create(model, split(model, true), work)),
            (None, None) => Some(self.missing()),
        };
        target
            .into_iter()
            .chain(self.origin.and_then(|origin| self.select(origin, &split(origin.1, false), work)))
            .collect()
    }

    fn missing(&self) -> Obstacle {
        let message = format!("Calico has no pool for {}: create one like the pool that was there", self.new);
        Reason::PoolMismatch.at(CONFIG, message)
    }

    /// Retiring, in an order in which every node always has a pool. Returns what is still to do.
    fn retire(&self, unused: bool, work: &mut Work) -> Vec<Obstacle> {
        let calico = &self.driver.cluster.snapshot.calico;
        let Some(target) = self.target.filter(|(_, pool)| !pool.disabled) else { return vec![self.missing()] };
        let restoring = self.select(target, selectors::original(&target.1.selector), work);
        if let Some((owner, (name, _))) = self.owner().zip(self.origin) {
            let change = format!("remove the pool {name} ({})", self.old);
            return restoring.into_iter().chain(unused.then(|| ask(owner, name, &change, work))).collect();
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
            Some((name, pool)) if !pool.disabled => Some(self.edit(name, json!({"disabled": true}), work)),
            _ if !unused || pool.is_none() && blocks.is_empty() && affinities.is_empty() => None,
            origin => {
                let name = origin.map_or_else(|| self.old.to_string(), |(name, _)| name.into());
                Some(write(self.driver, &name, PoolWrite::Remove { pool, blocks, affinities }, work))
            }
        };
        Vec::from_iter(next)
    }

    /// Gives a pool a selector, unless it has that.
    fn select(&self, (name, pool): NamedPool, selector: &str, work: &mut Work) -> Option<Obstacle> {
        if pool.disabled && pool.cidr == self.new {
            return Some(
                Reason::PoolMismatch
                    .at(ObjectRef::new("IPPool", name), "pods are to move to it, and it is disabled: enable it"),
            );
        }
        (!selectors::same(&pool.selector, selector)).then(|| match pool.owner {
            Some(owner) => {
                ask(owner, name, &format!("set the nodeSelector of the pool {name} to {}", json!(selector)), work)
            }
            None => self.edit(name, json!({"nodeSelector": selector}), work),
        })
    }

    /// Adds a pool that is like `model` in all but its range, its blocks and its nodes.
    fn create(&self, model: &IpPool, selector: String, work: &mut Work) -> Obstacle {
        let name = format!("podnet-{}", self.new.to_string().replace(['.', ':', '/'], "-"));
        let mut spec = model.spec.as_object().cloned().unwrap_or_default();
        spec.remove("disabled");
        let block_size = self.driver.migration.target().mask(Family::of_range(self.new));
        spec.extend(
            [("cidr", json!(self.new)), ("blockSize", block_size.into()), ("nodeSelector", selector.into())]
                .map(|(field, value)| (field.into(), value)),
        );
        let spec = Value::from(spec);
        match model.owner {
            Some(PoolOwner::Tigera) => {
                ask(PoolOwner::Tigera, &name, &format!("add {}", installation_entry(&name, spec)), work)
            }
            Some(owner) => ask(owner, &name, &format!("add an IPPool {name} with the spec {spec}"), work),
            None => write(self.driver, &name.clone(), PoolWrite::Create { name, cidr: self.new, spec }, work),
        }
    }

    fn edit(&self, name: &str, spec: Value, work: &mut Work) -> Obstacle {
        let version = self.driver.cluster.snapshot.calico.pools.version(name).unwrap_or(0);
        write(self.driver, name, PoolWrite::Edit { name: name.into(), version, spec }, work)
    }
}

/// Waits for a pool's owner to make a change, which it would undo if podnet made it.
fn ask(owner: PoolOwner, pool: &str, change: &str, work: &mut Work) -> Obstacle {
    work.awaits_user = Some(Reason::AwaitingPoolOwner);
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
