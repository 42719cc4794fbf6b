//! Reads and changes one host: netlink, nftables and CNI files. It knows no addon.

mod attachments;
pub mod cni;
pub mod command;
pub mod containerd;
mod desired;
mod detour;
mod disk;
pub mod flows;
mod forward;
pub mod host_ports;
pub mod host_routes;
pub mod http;
mod keeper;
mod lodger;
pub mod netlink;
mod network;
mod nftables;
mod orders;
pub mod paths;
pub mod plugins;
mod pods;
mod repairs;
mod resident;
pub mod resizer;
mod routing_rules;
mod rules;
mod supervisor;
mod sysctl;
mod traces;
pub mod transit;

pub use {
    desired::*, detour::*, disk::*, forward::addresses_in, keeper::*, lodger::*, network::*, orders::*, pods::*,
    resident::*, rules::*, supervisor::*, traces::*,
};
