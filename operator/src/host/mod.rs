//! Reads and changes one host: netlink, nftables and CNI files. It knows no addon.

pub mod cni;
mod detour;
mod driver;
pub mod firewall;
pub mod net;
mod orders;
mod pods;
pub mod probes;
mod reconciler;
mod repairs;
pub mod resizer;
mod senders;
mod supervisor;
pub mod system;
mod traces;
pub mod transit;
mod tunnel_guard;
mod unmanaged;

pub use {
    detour::*, driver::*, firewall::*, net::*, orders::*, pods::*, reconciler::*, supervisor::*, system::*, traces::*,
    unmanaged::*,
};
