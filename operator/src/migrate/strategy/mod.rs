//! The kinds of move. Each file reads from Preparing down to Retiring.

mod datapath_switch;
pub mod in_place;
mod interface;
mod node_by_node;
mod replacement;
mod sides;

pub use {datapath_switch::DatapathSwitch, in_place::InPlace, interface::*, node_by_node::*, replacement::*};
