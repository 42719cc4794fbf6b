//! Links, addresses, routes and kernel settings.

mod desired;
pub mod flows;
pub mod host_routes;
pub mod netlink;
mod network;
pub mod routing_rules;
pub mod sysctl;

pub use desired::*;
pub use network::*;
