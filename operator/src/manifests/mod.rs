//! The manifests of the agent and the probe pods, and the parts that the addons' are made of.

pub mod agent;
mod parts;
mod placement;
mod probe;
mod supervised;

pub use {agent::*, parts::*, placement::*, probe::*, supervised::*};
