//! nftables rules, and the forwarding rules in other programs' chains.

pub mod forward;
pub mod guard;
pub mod host_ports;
pub mod nftables;
mod rules;

pub use rules::*;
