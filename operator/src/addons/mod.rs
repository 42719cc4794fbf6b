//! The addons. Each folder has all of one, and only the registry names them. `others` has those that podnet
//! only recognises.

mod addon;
mod builtin;
pub mod calico;
mod census;
mod external;
pub mod flannel;
mod others;
mod program;
mod registry;
pub mod weave;

pub use addon::*;
pub use census::settings;
pub use others::of_cloud;
pub use program::*;
pub use registry::*;
