//! What each addon can do. A new [`AddonType`] does not compile until it has a row here.

use crate::cidr::Family;
use crate::{AddonType, DEFAULT_MASK_V4, DEFAULT_MASK_V6};

/// How an addon gives pods their addresses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Addressing {
    /// The agent does, from subnets that podnet allocates. It carries the traffic too, so the addon has no pod.
    Agent,
    /// From the Node's `podCIDR`, which cannot change. The addon routes to every peer's, whatever its range.
    PodCidr,
    /// The nodes form a mesh, and share one range out among themselves.
    Ring,
    /// From pools that the addon keeps as objects.
    Pools,
    /// In a way that podnet does not know.
    Unknown,
}

/// How much of an addon podnet runs.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Management {
    /// podnet installs it.
    Managed,
    /// Something else installs it. podnet owns its range, and judges its nodes without an agent.
    Tracked,
    /// Something else installs it, and the agent only watches.
    Watched,
}

/// The prefix length of a node's subnet or block: the default, the least and the most.
type Masks = (u8, u8, u8);

/// One row of the table.
struct Abilities {
    management: Management,
    addressing: Addressing,
    /// A node can be in only one of its ranges at a time.
    holds_one_range: bool,
    /// podnet allocates a subnet for each node.
    has_subnets: bool,
    /// For IPv4 and for IPv6.
    masks: [Masks; 2],
    /// The addons that a cluster can move to from it, itself included if its range can change.
    moves_to: &'static [AddonType],
}

impl AddonType {
    fn abilities(self) -> Abilities {
        use AddonType::{Builtin, Calico, External, Flannel, Weave};
        let subnet_masks = [(DEFAULT_MASK_V4, 8, 29), (DEFAULT_MASK_V6, 16, 125)];
        match self {
            Builtin => Abilities {
                management: Management::Managed,
                addressing: Addressing::Agent,
                holds_one_range: false,
                has_subnets: true,
                masks: subnet_masks,
                moves_to: &[Builtin],
            },
            Weave => Abilities {
                management: Management::Managed,
                addressing: Addressing::Ring,
                holds_one_range: true,
                has_subnets: false,
                masks: subnet_masks,
                moves_to: &[Weave, Builtin, Calico, External],
            },
            Flannel => Abilities {
                management: Management::Managed,
                addressing: Addressing::PodCidr,
                holds_one_range: true,
                has_subnets: true,
                masks: subnet_masks,
                moves_to: &[Flannel, Builtin, Calico, External],
            },
            Calico => Abilities {
                management: Management::Tracked,
                addressing: Addressing::Pools,
                holds_one_range: false,
                has_subnets: false,
                masks: [(26, 20, 29), (122, 116, 125)],
                moves_to: &[Calico],
            },
            External => Abilities {
                management: Management::Watched,
                addressing: Addressing::Unknown,
                holds_one_range: false,
                has_subnets: false,
                masks: subnet_masks,
                moves_to: &[],
            },
        }
    }

    /// How it gives pods their addresses.
    pub fn addressing(self) -> Addressing {
        self.abilities().addressing
    }

    /// Whether the user installs it, and podnet only tracks it and owns its range.
    pub fn is_tracked(self) -> bool {
        self.abilities().management == Management::Tracked
    }

    /// Whether something other than podnet installs it.
    pub fn is_unmanaged(self) -> bool {
        self.abilities().management != Management::Managed
    }

    /// Whether a node can be in only one of its ranges at a time.
    pub fn holds_one_range(self) -> bool {
        self.abilities().holds_one_range
    }

    /// Whether each node gets a subnet from podnet. The other addons share their ranges out by themselves.
    pub fn has_subnets(self) -> bool {
        self.abilities().has_subnets
    }

    /// Whether podnet can move a cluster from one of its networks to one of `target`'s.
    pub fn can_move_to(self, target: Self) -> bool {
        self.abilities().moves_to.contains(&target)
    }

    fn masks(self, family: Family) -> Masks {
        self.abilities().masks[usize::from(family == Family::V6)]
    }

    /// The prefix length of a node's subnet, or of a Calico block, where the spec gives none.
    pub fn default_mask(self, family: Family) -> u8 {
        self.masks(family).0
    }

    /// The least and the most that it may be.
    pub(crate) fn mask_bounds(self, family: Family) -> (u8, u8) {
        let (_, least, most) = self.masks(family);
        (least, most)
    }
}
