//! The addons. Each folder has all of one, and only the registry names them.

mod addon;
mod builtin;
pub mod calico;
pub mod flannel;
mod registry;
pub mod weave;

pub use addon::*;
pub use registry::*;
