//! What a spec would change, and the findings about that. Each finding names an object and the fix. No I/O.

mod advisor;
mod capacity;
mod change;
mod components;
mod examine;
mod mentions;
mod pods;
mod policies;
mod ranges;
mod sides;
mod standing;
mod verdict;

pub use advisor::*;
pub use capacity::*;
pub use change::*;
pub use components::{MANAGER, controller_manager};
pub use examine::*;
pub use policies::changes_meaning;
pub use ranges::{clashes, occupants, unused_pod_cidrs};
pub use sides::has_one_open_node;
pub use standing::standing_findings;
pub use verdict::*;
