//! podnet's own network, which the agent carries.

#[cfg(target_os = "linux")]
mod config;
mod findings;
#[cfg(target_os = "linux")]
mod nat;
#[cfg(target_os = "linux")]
mod resident;
#[cfg(target_os = "linux")]
mod routes;
mod setup;

use podnet_crds::AddonType;

use super::Addon;
use crate::model::Addressing;

/// Its parts.
pub const ADDON: Addon = Addon {
    setup: &setup::Installation,
    #[cfg(target_os = "linux")]
    resident: Some(&resident::OnHost),
    ..Addon::new(AddonType::Builtin, Addressing::Agent, &findings::Findings)
};
