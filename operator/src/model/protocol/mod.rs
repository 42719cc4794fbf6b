//! What the operator, the agents and the probe pods tell each other.

mod agent;
mod blame;
mod checks;
mod datapath;
mod lineage;
mod peers;
mod roles;

pub use agent::*;
pub use blame::*;
pub use checks::*;
pub use datapath::*;
pub use lineage::*;
pub use peers::*;
pub use roles::*;
