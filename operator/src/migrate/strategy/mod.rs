//! The kinds of move. Each file reads from Preparing down to Retiring.

pub mod in_place;
mod interface;
mod node_by_node;
mod replacement;
mod retune;
mod sides;

pub use {in_place::InPlace, interface::*, node_by_node::*, replacement::*, retune::Retune};
