//! The extra paths that exist only during a move.

mod detour;
pub mod transit;

pub use detour::*;
