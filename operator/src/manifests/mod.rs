//! The manifests of the agent and the probe pods, the parts that the addons' are made of, and how an
//! adopted install's is read.

mod adoption;
pub mod agent;
mod parts;
mod placement;
mod probe;
mod resizer;
mod selection;
mod supervised;

pub use {adoption::*, agent::*, parts::*, placement::*, probe::*, resizer::*, selection::*, supervised::*};
