//! Drives a running migration. [`machine`] orders the phases, and a [`Strategy`] does the work of each. No I/O.

pub mod barriers;
pub mod checks;
mod choice;
mod chronicle;
mod context;
mod driver;
pub mod eviction;
pub mod excuses;
mod health;
mod kube_proxy;
mod kubeadm;
pub mod machine;
mod mounts;
pub mod probes;
mod recovery;
pub mod rollouts;
pub mod rules;
pub mod strategy;
mod switchover;
mod verdict;
pub mod waves;

pub use {context::*, driver::*, strategy::*};
