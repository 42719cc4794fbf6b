//! Changes of a running Builtin network: its ranges, its families, its MTU and its backend.

use podnet::model::{DatapathTransition, Header, Migration, Stage};
use podnet::names;
use podnet_crds::{AddonType, Backend, Datapath, NodeNetworkStatus, PathFault, PathReport, RetuningReport};

use crate::host::Host;
use crate::user::{IPV4, IPV6};
use crate::world::World;

/// A range of each family that overlaps no other.
pub const ADDED: [&str; 2] = ["172.24.0.0/20", "fd00:d::/60"];
/// An image whose agent can do no more than the first release's.
pub const RELEASED: &str = "released:1";

/// What a host sends by, and what else it takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Carrying {
    sends: Datapath,
    also: Option<Datapath>,
}

fn size(datapath: Datapath) -> u32 {
    datapath.mtu.unwrap_or(if datapath.backend == Backend::Vxlan { 1450 } else { 1500 })
}

/// Whether a network that is `narrow` drops it.
fn is_dropped(datapath: Datapath) -> bool {
    datapath.backend == Backend::HostGateway || size(datapath) > 1400
}

pub fn is_added(range: &str) -> bool {
    ADDED.contains(&range)
}

/// What a migration changes, for the coverage.
pub fn kind_of_change(Migration { from, to, datapath, .. }: &Migration) -> Option<&'static str> {
    let count = |network: &podnet_crds::Network| (network.families().len(), network.cidrs.len());
    Some(match (datapath, count(from), count(to)) {
        (Some(change), ..) if change.switches() => "backend",
        (Some(_), ..) => "mtu",
        (_, (1, _), (2, _)) => "add-family",
        (_, (2, _), (1, _)) => "remove-family",
        (_, before, after) if before < after => "add-range",
        (_, before, after) if before > after => "remove-range",
        _ => return None,
    })
}

impl Host {
    /// Follows the header's backend and MTU. Returns whether they are in force, which for pods takes the resizer.
    pub fn carry(&mut self, header: &Header, status: &mut NodeNetworkStatus, narrow: Option<&str>) -> bool {
        let (sends, retuning) = (header.datapath(None), header.retuning.filter(|_| !self.is_released));
        let resizes = retuning.is_some_and(|it| it.seen_from(sends).resizes() && (!it.returns || self.was_resized));
        let resizing = resizes && !self.sandboxes.is_empty() && !self.runs(names::RESIZER);
        if !resizing {
            self.was_resized = resizes;
            let also = retuning.filter(|it| it.stage != Stage::Drop).map(|it| it.other);
            self.carrying = Some(Carrying { sends, also });
        }
        let trial = retuning.filter(|it| it.stage == Stage::Try).map(|DatapathTransition { other, .. }| {
            let is_tried = other.backend != sends.backend || size(other) > size(sends);
            let fault =
                |peer: &str| PathFault { peer: peer.into(), symptom: "TooLarge".into(), ..PathFault::default() };
            let faults = Vec::from_iter(narrow.filter(|_| is_tried && is_dropped(other)).map(fault));
            PathReport { crossed: faults.is_empty(), settled: true, faults, ..PathReport::default() }
        });
        status.retuning = retuning.map(|_| Box::new(RetuningReport { resizing, trial, ..RetuningReport::default() }));
        !resizing
    }

    pub fn carries_only(&self, datapath: Option<Datapath>) -> bool {
        datapath.is_none_or(|sends| self.carrying == Some(Carrying { sends, also: None }))
    }
}

impl World {
    /// Makes one of the four changes, or two at once. Returns whether the addon has them.
    pub fn pick_live_change(&mut self) -> bool {
        let applied = self.ledger.state.as_ref().map(|state| state.applied.addon);
        if !self.story.changes_live || applied != Some(AddonType::Builtin) {
            return false;
        }
        for _ in 0..if self.one_in(8) { 2 } else { 1 } {
            let (mut network, addon) = (self.user.valid.clone(), &mut self.user.spec.addon);
            let (ranges, family) = (&mut network.cidrs, self.random.usize(..2));
            let is_of_family = |range: &String| usize::from(range.contains(':')) == family;
            let held = ranges.iter().filter(|range| is_of_family(range)).count();
            match self.random.u8(..9) {
                0..3 if held == 1 && !ranges.iter().any(|it| it == ADDED[family]) => {
                    ranges.insert(0, ADDED[family].into())
                }
                0..3 if held == 2 => {
                    let own =
                        ranges.iter().enumerate().filter(|(_, range)| is_of_family(range)).map(|(index, _)| index);
                    ranges.remove(self.random.choice(Vec::from_iter(own)).unwrap());
                }
                0..5 if held == 0 => ranges.push([IPV4[0], IPV6[0]][family].into()),
                0..5 if held < ranges.len() => ranges.retain(|range| !is_of_family(range)),
                0..7 => addon.mtu = self.random.choice([None, Some(1300), Some(1400), Some(1450)]).unwrap(),
                _ => {
                    let backend = &mut addon.builtin.get_or_insert_default().backend;
                    *backend = if *backend == Backend::Vxlan { Backend::HostGateway } else { Backend::Vxlan };
                }
            }
            self.user.ask_for(network);
        }
        true
    }

    /// Has the network drop direct and large packets while none is sent, or carry them again.
    pub fn toggle_narrow(&mut self, _: &str) {
        let at_rest = self.api.state().filter(|state| state.running().is_none()).and_then(|state| state.datapath());
        let is_unused = self.hosts.values().all(|host| host.carries_only(at_rest));
        self.narrow = !self.narrow && is_unused && at_rest.is_some_and(|datapath| !is_dropped(datapath));
        self.note("narrow", self.narrow);
    }

    /// Checks that every host takes what every other sends, and that the network does.
    pub fn check_carrying(&self) {
        let hosts =
            || self.hosts.iter().filter(|(_, host)| host.open).filter_map(|(name, it)| Some((name, it.carrying?)));
        for (sender, Carrying { sends, .. }) in hosts() {
            assert!(!self.narrow || !is_dropped(sends), "{sender} sends by {sends}, which the network drops");
            for (receiver, theirs) in hosts().filter(|_| self.story.changes_live) {
                let taken = || [theirs.sends].into_iter().chain(theirs.also);
                let takes = taken().any(|it| it.backend == sends.backend) && taken().any(|it| size(it) >= size(sends));
                assert!(takes, "{sender} sends by {sends}, and {receiver} has {theirs:?}");
            }
        }
    }
}
