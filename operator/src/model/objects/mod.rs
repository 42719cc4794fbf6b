//! Kubernetes objects, cut down to what decisions need.

mod addresses;
mod controllers;
mod core;
mod installs;
mod mentions;
mod node_labels;
mod pod_spec;
mod policy;
mod rolling;

pub use addresses::*;
pub use controllers::*;
pub use core::*;
pub use installs::*;
pub use mentions::*;
pub use node_labels::*;
pub use pod_spec::*;
pub use policy::*;
pub use rolling::*;
