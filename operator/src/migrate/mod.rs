//! Drives a running migration. [`machine`] orders the phases, and a [`Strategy`] does the work of each. No I/O.

pub mod barriers;
pub mod checks;
mod driver;
pub mod eviction;
mod facts;
mod kube_proxy;
pub mod machine;
pub mod probes;
pub mod strategy;

pub use {driver::*, facts::*, strategy::*};
