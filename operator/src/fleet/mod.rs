//! Keeps the nodes in line with an [`DesiredNetwork`]: their subnets, the peer table, their marks and their pods. No I/O.

pub mod balancers;
mod claims;
mod desired;
mod engine;
mod extras;
mod grants;
mod judge;
pub mod layout;
pub mod marks;
mod member;
pub mod paths;
pub mod publish;
mod replacements;
pub mod restore;
pub mod rollout;
mod roster;
pub mod subnets;
pub mod unmanaged_addons;
pub mod usage;
mod witnesses;

pub use {desired::*, extras::free_addresses, member::*, roster::*};
