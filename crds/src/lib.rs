//! The `podnet.dev/v1alpha1` API: [`NetworkConfig`], [`NodeNetwork`] and the CRDs generated from them.

mod abilities;
mod amount;
mod checks;
pub mod cidr;
mod config;
mod datapath;
mod definitions;
mod migration;
mod network;
mod node;
mod rules;
mod status;
mod waves;
mod windows;

pub use abilities::Addressing;
pub use amount::Amount;
pub use checks::*;
pub use config::*;
pub use datapath::*;
pub use definitions::*;
pub use migration::*;
pub use network::*;
pub use node::*;
pub use status::*;
pub use waves::*;
pub use windows::{Opening, Window};

/// The only name a [`NetworkConfig`] may have.
pub const CONFIG_NAME: &str = "cluster";
