//! Keeps the nodes in line with an [`Aim`]: their subnets, the peer table, their marks and their pods. No I/O.

mod aim;
pub mod guests;
mod judge;
pub mod layout;
pub mod marks;
mod member;
pub mod paths;
pub mod publish;
pub mod restore;
pub mod rollout;
mod roster;
pub mod subnets;

pub use {aim::*, member::*, roster::*};
