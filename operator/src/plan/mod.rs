//! What a spec would change, and the findings about that. Each finding names an object and the fix. No I/O.

mod capacity;
mod change;
mod components;
mod examine;
mod mentions;
mod pods;
mod policies;
mod proposal;
mod ranges;
mod sides;
mod standing;
mod verdict;

pub use {
    capacity::*,
    change::*,
    components::{MANAGER, controller_manager},
    examine::*,
    policies::changes_meaning,
    proposal::*,
    ranges::{clashes, occupants, unused_pod_cidrs},
    sides::has_one_open_node,
    standing::standing_findings,
    verdict::*,
};
