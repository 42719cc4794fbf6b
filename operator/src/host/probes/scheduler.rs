//! Chooses each next probe, answers those of others, and sums up what was found. No I/O.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use podnet_crds::cidr::{self, Family};
use podnet_crds::{PathFault, PathReport};

use super::plan::{GROUP, ProbePlan, ProbeTarget};
use super::tally::PathCounts;
use super::wire::{FROM_PORT, Frame, Message, POD_PORTS, ProbeEnd};
use crate::model::spare_address;

/// The least time between two probes. It keeps them, and the knocks that go with some, under ten a second.
pub const TICK: Duration = Duration::from_millis(150);
/// The least time between two probes on one path, and what each path to a peer adds to that beyond the fifth.
const INTERVAL: Duration = Duration::from_secs(1);
const SHARE: Duration = Duration::from_millis(200);
/// The same for a path of a trial that has not passed. A migration waits for it.
const HASTE: Duration = Duration::from_millis(400);
/// The most faults that a report lists.
const FAULT_LIMIT: usize = 16;

struct Path {
    target: ProbeTarget,
    tally: PathCounts,
    token: u64,
    address: IpAddr,
    /// The largest packet that the peer's pods take.
    accepts: u16,
    due: Instant,
}

impl Path {
    fn family(&self) -> Family {
        Family::of(self.target.source)
    }
}

/// One node's side of the standing checks.
#[derive(Default)]
pub struct ProbeScheduler {
    plan: ProbePlan,
    paths: Vec<Path>,
    has_crossed: bool,
    has_settled: bool,
}

/// What to send now.
pub struct NextProbes {
    pub frame: Vec<u8>,
    /// A peer's own address to knock at, with the token to report the outcome under.
    pub knock: Option<(u64, IpAddr)>,
}

impl ProbeScheduler {
    /// Takes on a new plan. What is known of a path that it keeps still holds.
    pub fn desired(&mut self, plan: ProbePlan, now: Instant) {
        let mut earlier = std::mem::take(&mut self.paths);
        for target in plan.targets.iter().cloned() {
            let address = spare_address(target.destination, |_| false);
            let is_same = |it: &Path| it.target.peer == target.peer && it.family() == Family::of(target.source);
            self.paths.push(match earlier.iter().position(is_same).map(|index| earlier.swap_remove(index)) {
                Some(path) if target.destination == path.target.destination && target.leads_to(path.address) => {
                    Path { target, ..path }
                }
                Some(path) => Path { target, address, ..path },
                None => {
                    let tally = PathCounts::new(target.host.is_none());
                    Path { target, tally, token: fastrand::u64(..), address, accepts: u16::MAX, due: now }
                }
            });
        }
        self.plan = plan;
    }

    fn to_peers(&self) -> impl Iterator<Item = &Path> {
        self.paths.iter().filter(|path| !path.tally.is_loop)
    }

    /// An answer from a peer has passed through the host twice, so the loop is needed only without those.
    fn is_needed(&self, path: &Path) -> bool {
        let mut beside = self.to_peers().filter(|it| it.family() == path.family()).peekable();
        let is_sound = path.tally.is_proven && path.tally.symptom.is_none() && path.tally.misses == 0;
        !path.tally.is_loop || !is_sound || beside.peek().is_none() || beside.any(|it| it.tally.misses > 1)
    }

    /// The probe that is due, if any. Call it once in each [`TICK`].
    pub fn turn(&mut self, now: Instant) -> Option<NextProbes> {
        let due = self.paths.iter().enumerate().filter(|(_, path)| path.due <= now && self.is_needed(path));
        let index = due.min_by_key(|(_, path)| path.due)?.0;
        let interval = INTERVAL.max(SHARE * self.to_peers().count() as u32);
        let Path { target, tally, token, address, accepts, due } = &mut self.paths[index];
        let is_in_doubt = self.plan.is_trial && (!tally.is_proven || tally.misses > 0 || tally.symptom.is_some());
        *due = now
            + if is_in_doubt {
                HASTE
            } else if tally.is_loop {
                INTERVAL
            } else {
                interval
            };
        if tally.is_loop && *address != GROUP {
            *address = target.source;
        } else if tally.misses > 3 {
            // A policy engine may guard a pod that holds this address. An answer comes from one that is free.
            let subnet = target.others.get(fastrand::usize(..=target.others.len())).unwrap_or(&target.destination);
            let choices = cidr::pod_addresses(*subnet).clamp(1, 256) as usize;
            *address = subnet.hosts().nth_back(fastrand::usize(..choices)).unwrap_or(*address);
        }
        let message = Message { is_answer: false, is_full: tally.send(), accepts: self.plan.accepts, token: *token };
        let from = ProbeEnd { mac: self.plan.mac, socket: (target.source, FROM_PORT).into() };
        let frame =
            Frame { from, to: ProbeEnd { mac: target.next_hop, socket: (*address, self.plan.port()).into() }, message };
        let knock = match target.host {
            Some(host) if tally.wants_knock() => Some((*token, host)),
            _ => None,
        };
        Some(NextProbes { frame: frame.encode(self.plan.size(Family::of(target.source), *accepts))?, knock })
    }

    /// Takes in a frame. Returns the answer to send.
    pub fn receive(&mut self, bytes: &[u8]) -> Option<Vec<u8>> {
        let Frame { from, to, message } = Frame::decode(bytes).filter(|it| it.to.socket.port() == self.plan.port())?;
        let (sender, ProbePlan { mac, own, ranges, accepts, .. }) = (from.socket.ip(), &self.plan);
        // A bridge floods a frame for a MAC that it has not learnt yet.
        let is_bridged = to.socket.ip() == GROUP;
        if is_bridged && to.mac != *mac || !cidr::covers(ranges, sender) {
            return None;
        }
        if message.is_answer {
            let path = self.paths.iter_mut().find(|path| path.token == message.token)?;
            path.tally.answer(message.is_full);
            path.accepts = message.accepts.max(576);
            path.address = Some(sender).filter(|it| path.target.leads_to(*it)).unwrap_or(path.address);
            return None;
        }
        let (_, spare) = own.iter().find(|(subnet, _)| subnet.contains(&to.socket.ip()))?;
        let (source, destination) = if POD_PORTS.contains(&from.socket.port()) {
            (to.socket, from.socket)
        } else {
            let address = if is_bridged { GROUP } else { sender };
            ((*spare, FROM_PORT).into(), (address, self.plan.port()).into())
        };
        let (from, to) = (ProbeEnd { mac: *mac, socket: source }, ProbeEnd { mac: from.mac, socket: destination });
        Frame { from, to, message: Message { is_answer: true, accepts: *accepts, ..message } }
            .encode(self.plan.size(Family::of(sender), message.accepts))
    }

    /// Takes in whether a peer's own address has answered.
    pub fn knocked(&mut self, token: u64, is_answered: bool) {
        self.paths.iter_mut().filter(|path| path.token == token).for_each(|path| path.tally.knocked(is_answered));
    }

    /// What has been found. It changes only when a path is lost or comes back, and once after the start.
    pub fn report(&mut self) -> PathReport {
        let crosses = |own: &Path| self.to_peers().any(|it| it.family() == own.family() && it.tally.is_proven);
        let crossed = !self.paths.is_empty() && self.paths.iter().all(crosses);
        self.has_crossed |= crossed;
        self.has_settled |= crossed || !self.paths.is_empty() && self.paths.iter().all(|path| path.tally.is_known());
        let fault = |path: &Path| {
            let (peer, family) = (path.target.peer.clone(), path.family().to_string());
            let size = self.plan.size(path.family(), path.accepts).into();
            Some(PathFault { peer, family, symptom: path.tally.symptom?.to_string(), size })
        };
        let faults = Vec::from_iter(self.paths.iter().filter_map(fault).take(FAULT_LIMIT));
        if self.plan.is_trial {
            let settled = self.paths.iter().all(|path| path.tally.is_known());
            return PathReport { crossed: settled && faults.is_empty(), settled, faults, ..PathReport::default() };
        }
        PathReport { crossed: self.has_crossed, settled: self.has_settled, faults, ..PathReport::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    /// Node `n` of `size`, in both families, which watches the next four.
    fn node(n: usize, size: usize, mtu: u16, now: Instant) -> ProbeScheduler {
        let subnets = |n: usize| cidr::split(&format!("10.0.{n}.0/24,fd00:0:0:{n}::/64"));
        let own = Vec::from_iter(subnets(n).into_iter().map(|it| (it, spare_address(it, |_| false))));
        let target = |(step, family): (usize, usize)| ProbeTarget {
            peer: format!("n{}", (n + step) % size),
            source: own[family].1,
            destination: subnets((n + step) % size)[family],
            others: Vec::new(),
            next_hop: [2; 6],
            host: (step > 0).then_some(GROUP),
        };
        let targets = (0..size.min(5)).flat_map(|step| [(step, 0), (step, 1)]).map(target).collect();
        let (mut scheduler, ranges) = (ProbeScheduler::default(), cidr::split("10.0.0.0/16,fd00::/48"));
        scheduler.desired(
            ProbePlan { mac: [4; 6], own, ranges, sends: [mtu; 2], accepts: mtu, targets, is_trial: false },
            now,
        );
        scheduler
    }

    /// Runs for some seconds. `passes` is given both nodes and the size. Returns the most probes and knocks that a node
    /// sent, and the most packets with its answers counted too.
    fn run(
        nodes: &mut [ProbeScheduler],
        now: &mut Instant,
        seconds: u64,
        passes: impl Fn(usize, usize, usize) -> bool,
    ) -> [u64; 2] {
        let (end, mut sent) = (*now + Duration::from_secs(seconds), vec![[0, 0]; nodes.len()]);
        while *now < end {
            *now += TICK;
            for n in 0..nodes.len() {
                let Some(turn) = nodes[n].turn(*now) else { continue };
                if let Some((token, _)) = turn.knock {
                    nodes[n].knocked(token, true);
                    sent[n][0] += 1;
                }
                let (mut from, mut frame) = (n, Some(turn.frame));
                while let Some(bytes) = frame {
                    let address = Frame::decode(&bytes).unwrap().to.socket.ip();
                    let to = nodes.iter().position(|it| it.plan.own.iter().any(|it| it.0.contains(&address))).unwrap();
                    sent[from][usize::from(Frame::decode(&bytes).unwrap().message.is_answer)] += 1;
                    (frame, from) =
                        (passes(from, to, bytes.len() - 14).then(|| nodes[to].receive(&bytes)).flatten(), to);
                }
            }
        }
        [sent.iter().map(|it| it[0]).max(), sent.iter().map(|it| it[0] + it[1]).max()].map(Option::unwrap)
    }

    fn faults(node: &mut ProbeScheduler) -> BTreeSet<String> {
        node.report().faults.into_iter().map(|it| format!("{} {}", it.peer, it.symptom)).collect()
    }

    #[test]
    fn the_most_paths_that_a_node_has_show_a_fault_in_time_and_keep_to_the_rate() {
        type Passes = fn(usize, usize, usize) -> bool;
        let cases: [(Passes, &str); 3] = [
            (|from, to, _| from == to || to != 0, "n1 Filtered"),
            (|from, to, size| from == to || from != 0 || size < 1400, "n1 TooLarge"),
            (|from, to, _| from != 0 && to != 0, "n0 Forwarding"),
        ];
        for (passes, expected) in cases {
            let mut now = Instant::now();
            let mut nodes = Vec::from_iter((0..12).map(|n| node(n, 12, 1450, now)));
            assert!(run(&mut nodes, &mut now, 60, |_, _, _| true)[1] <= 600);
            let healthy = PathReport { crossed: true, settled: true, ..PathReport::default() };
            assert!(nodes.iter_mut().all(|it| it.report() == healthy));
            assert!(run(&mut nodes, &mut now, 25, passes)[0] <= 250);
            assert!(faults(&mut nodes[0]).contains(expected), "{:?}", faults(&mut nodes[0]));
            assert!(faults(&mut nodes[11]).len() == 1 && faults(&mut nodes[5]).is_empty());
            run(&mut nodes, &mut now, 10, |_, _, _| true);
            assert!(nodes.iter_mut().all(|it| it.report() == healthy));
        }
    }

    #[test]
    fn a_trial_passes_only_once_every_path_has_and_names_the_one_that_is_too_small() {
        let mut now = Instant::now();
        let mut nodes = Vec::from_iter((0..4).map(|n| node(n, 4, 8950, now)));
        for it in &mut nodes {
            it.plan.is_trial = true;
            it.paths.retain(|path| !path.tally.is_loop);
        }
        assert!(!nodes[0].report().crossed);
        run(&mut nodes, &mut now, 15, |from, to, size| from + to != 5 || size <= 1450);
        assert_eq!(Vec::from_iter(nodes.iter_mut().map(|it| it.report().crossed)), [true, true, false, false]);
        assert_eq!(faults(&mut nodes[2]), ["n3 TooLarge".into()].into());
        run(&mut nodes, &mut now, 5, |_, _, _| true);
        assert!(nodes.iter_mut().all(|it| it.report().crossed));
    }

    #[test]
    fn nodes_with_different_links_use_the_smaller_size_and_a_lone_node_crosses_nothing() {
        let mut now = Instant::now();
        let mut nodes = [node(0, 2, 8950, now), node(1, 2, 1450, now)];
        run(&mut nodes, &mut now, 60, |from, to, size| from == to || size <= 1450);
        assert!(nodes.iter_mut().all(|it| it.report().crossed && faults(it).is_empty()));
        let mut alone = [node(0, 1, 1450, now)];
        assert!(!alone[0].report().settled);
        run(&mut alone, &mut now, 1, |_, _, _| true);
        assert_eq!(alone[0].report(), PathReport { settled: true, ..PathReport::default() });
    }
}
