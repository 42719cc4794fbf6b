//! Drives a running migration. [`machine`] orders the phases, and a [`Strategy`] does the work of each. No I/O.

pub mod barriers;
pub mod checks;
mod driver;
pub mod eviction;
pub mod excuses;
mod facts;
mod kube_proxy;
pub mod machine;
pub mod probes;
pub mod strategy;
mod verdict;

pub use {driver::*, facts::*, strategy::*};
