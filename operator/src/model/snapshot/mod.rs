//! The cluster as the operator knows it: the stores, their indexes and the health of the watches.

mod cluster;
mod components;
mod isolation;
mod memory;
mod pod_index;
mod primary_subnets;
mod replicas;
mod store;
mod stores;
mod unmanaged;
pub mod urgency;
mod watch_state;

pub use cluster::*;
pub use components::*;
pub use isolation::*;
pub use memory::*;
pub use pod_index::*;
pub use primary_subnets::*;
pub use replicas::*;
pub use store::*;
pub use stores::*;
pub use unmanaged::*;
pub use watch_state::*;
