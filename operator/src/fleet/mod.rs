//! Keeps the nodes in line with an [`Aim`]: their subnets, the peer table, their marks and their pods. No I/O.

mod aim;
pub mod balancers;
mod claims;
mod extras;
mod grants;
pub mod guests;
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
pub mod usage;

pub use {aim::*, extras::free_addresses, member::*, roster::*};
