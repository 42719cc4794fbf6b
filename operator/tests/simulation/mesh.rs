//! Weave: its start script and router on each host, and the address rings that the routers share.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use podnet::model::Uid;

use crate::adoption;
use crate::host::Host;
use crate::world::World;

/// A ring has two to the power of this many blocks.
const RING_BITS: u8 = 6;

/// What the agent tells the start script.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    /// With the size of the consensus, for a founder.
    Run(IpNet, Option<u32>),
    Clean(IpNet),
}

/// Weave on one host.
#[derive(Default)]
pub struct Weave {
    pub order: Option<Order>,
    pub cleaned: bool,
    /// The UID of the pod whose container runs.
    pub pod: Option<Uid>,
    /// The order that the router started with. It never reads another.
    pub router: Option<(IpNet, Option<u32>)>,
    /// The range of the ring in its database.
    pub ring: Option<IpNet>,
    /// The bridge has an address and the CNI config is written.
    pub exposed: bool,
    /// The agent has just asked the router to give its addresses away.
    pub departing: bool,
}

impl Weave {
    pub fn is_leaving(&self) -> bool {
        matches!(self.order, Some(Order::Clean(_)))
    }

    /// The range in which it may still have a network on the host.
    pub fn present(&self) -> Option<IpNet> {
        let (Order::Run(range, _) | Order::Clean(range)) = self.order?;
        (!self.is_leaving() || !self.cleaned).then_some(range)
    }
}

/// A stretch of a ring.
pub struct Block {
    pub cidr: IpNet,
    pub owner: String,
    /// When its owner got it.
    pub since: u32,
    /// Its owner got it on joining in a turn.
    pub announced: bool,
}

/// Each range's ring. Gossip takes no time.
pub type Rings = BTreeMap<IpNet, Vec<Block>>;

/// What the router's report says.
pub struct Report {
    pub range: IpNet,
    pub claims: Vec<IpNet>,
    pub connected: bool,
}

impl World {
    /// The other hosts whose routers in `range` this one is connected to.
    fn neighbours(&self, name: &str, range: IpNet) -> impl Iterator<Item = (&String, &Host)> {
        self.hosts.iter().filter(move |(other, host)| {
            *other != name && host.cut_off_until <= self.second && host.weave.router.is_some_and(|it| it.0 == range)
        })
    }

    /// The neighbours that take part in the ring.
    fn ring_peers(&self, name: &str, range: IpNet) -> Vec<String> {
        let serves = |host: &Host| host.weave.ring.is_some() && !host.weave.is_leaving();
        self.neighbours(name, range).filter(|(_, host)| serves(host)).map(|(other, _)| other.clone()).collect()
    }

    fn blocks(&self, name: &str) -> impl Iterator<Item = &Block> {
        let ring = self.hosts[name].weave.ring.and_then(|range| self.rings.get(&range));
        ring.into_iter().flatten().filter(move |block| block.owner == name)
    }

    pub fn weave_report(&self, name: &str) -> Option<Report> {
        let (range, _) = self.hosts.get(name)?.weave.router?;
        let claims = IpNet::aggregate(&self.blocks(name).map(|block| block.cidr).collect());
        Some(Report { range, claims, connected: self.neighbours(name, range).next().is_some() })
    }

    /// A free address of the node's own, in any of its blocks.
    pub fn weave_address(&mut self, name: &str) -> Option<IpAddr> {
        let host = &self.hosts[name];
        host.weave.router.filter(|_| host.weave.exposed)?;
        let blocks: Vec<IpNet> = self.blocks(name).map(|block| block.cidr).collect();
        let block = self.random.choice(blocks).or_else(|| self.ask_for_space(name, false))?;
        block.hosts().find(|address| !self.hosts[name].sandboxes.values().any(|it| it.addresses.contains(address)))
    }

    fn transfer(&mut self, range: IpNet, to: &str, announced: bool, chosen: impl Fn(&Block) -> bool) {
        for block in self.rings.get_mut(&range).into_iter().flatten().filter(|block| chosen(block)) {
            (block.owner, block.since, block.announced) = (to.into(), self.second, announced);
        }
    }

    /// Takes half of the unused blocks of the peer that has most. Returns one of them.
    fn ask_for_space(&mut self, name: &str, announced: bool) -> Option<IpNet> {
        let range = self.hosts[name].weave.ring?;
        let unused = |peer: &String| -> Vec<IpNet> {
            let used = || self.hosts[peer].sandboxes.values().flat_map(|sandbox| &sandbox.addresses);
            self.blocks(peer).map(|block| block.cidr).filter(|cidr| !used().any(|a| cidr.contains(a))).collect()
        };
        let mut spare = self.ring_peers(name, range).iter().map(unused).max_by_key(Vec::len)?;
        let given = spare.split_off(spare.len() / 2);
        self.transfer(range, name, announced, |block| given.contains(&block.cidr));
        given.first().copied()
    }

    /// Gives a departing router's blocks to a peer, if it has one.
    pub fn hand_over(&mut self, name: &str) {
        let weave = &mut self.hosts.get_mut(name).unwrap().weave;
        if let (true, Some(range)) = (std::mem::take(&mut weave.departing), weave.ring)
            && let Some(heir) = self.random.choice(self.ring_peers(name, range))
        {
            self.transfer(range, &heir, false, |block| block.owner == name);
            self.note("hand-over", format_args!("{name} to {heir}"));
        }
    }

    /// One step of a Weave pod. One from before podnet came takes no order.
    pub fn run_weave(&mut self, name: &str, uid: &Uid, is_unsupervised: bool) {
        let own = Order::Run(adoption::range(), self.rings.is_empty().then_some(2));
        let weave = &mut self.hosts.get_mut(name).unwrap().weave;
        let order = if is_unsupervised { Some(own) } else { weave.order };
        weave.pod = Some(uid.clone());
        match (weave.router, order) {
            (None, Some(Order::Clean(_))) if !weave.cleaned => {
                (weave.ring, weave.exposed, weave.cleaned) = (None, false, true);
                self.note("clean", name);
            }
            (None, Some(Order::Run(range, founders))) => {
                assert!(weave.ring.is_none_or(|old| old == range), "Weave starts on another range's database: {name}");
                (weave.router, weave.cleaned) = (Some((range, founders)), false);
                self.log(format_args!("{name} runs Weave in {range}, founders {founders:?}"));
            }
            (Some((range, founders)), _) if weave.ring.is_none() => self.seek_ring(name, range, founders),
            (Some((range, _)), Some(Order::Run(..))) => {
                let exposed = weave.exposed;
                // The launch script reclaims the addresses of peers whose machines are gone.
                let dead: Vec<String> = self.rings[&range]
                    .iter()
                    .map(|block| &block.owner)
                    .filter(|owner| !exposed && !self.hosts.contains_key(*owner))
                    .cloned()
                    .collect();
                let in_turn = self.hosts[name].held;
                self.transfer(range, name, in_turn, |block| dead.contains(&block.owner));
                if !exposed && (self.blocks(name).next().is_some() || self.ask_for_space(name, in_turn).is_some()) {
                    self.hosts.get_mut(name).unwrap().weave.exposed = true;
                }
            }
            _ => {}
        }
    }

    /// Joins the ring, or forms one with a quorum of founders. A sole founder need not wait for a connection.
    fn seek_ring(&mut self, name: &str, range: IpNet, founders: Option<u32>) {
        let hasty = founders == Some(1) && self.random.bool();
        let mut members = vec![name.to_owned()];
        if hasty || self.ring_peers(name, range).is_empty() {
            let Some(size) = founders else { return };
            let votes = |host: &Host| host.weave.ring.is_none() && host.weave.router.is_some_and(|it| it.1.is_some());
            members
                .extend(self.neighbours(name, range).filter(|(_, host)| !hasty && votes(host)).map(|it| it.0.clone()));
            if members.len() as u32 <= size / 2 {
                return;
            }
            self.note("ring", format_args!("of {range} by {members:?}"));
            let holds = |host: &Host| host.weave.ring == Some(range) && !host.weave.is_leaving();
            assert!(!self.hosts.values().any(holds), "a second ring forms in {range}");
            let announced = self.hosts[name].held;
            let block = |(index, cidr): (usize, IpNet)| {
                let owner = members[(index * members.len()) >> RING_BITS].clone();
                Block { cidr, announced: announced && owner == name, owner, since: self.second }
            };
            let blocks = range.subnets(range.prefix_len() + RING_BITS).unwrap().enumerate().map(block).collect();
            self.rings.insert(range, blocks);
        }
        members.iter().for_each(|member| self.hosts.get_mut(member).unwrap().weave.ring = Some(range));
    }
}
