//! Weave Net.

mod findings;
mod founding;
mod manifests;
#[cfg(target_os = "linux")]
mod report;
#[cfg(target_os = "linux")]
mod resident;
pub mod settings;
mod setup;
#[cfg(target_os = "linux")]
mod supervisor;

use podnet_crds::AddonType;

use super::Addon;
use crate::model::Addressing;

/// Implements each of its parts.
struct Weave;

/// Its entry in the registry.
pub const ADDON: Addon = Addon {
    daemon_set: Some(settings::NAME),
    setup: &Weave,
    manifests: Some(&Weave),
    #[cfg(target_os = "linux")]
    resident: Some(&Weave),
    #[cfg(target_os = "linux")]
    supervisor: Some(&Weave),
    ..Addon::new(AddonType::Weave, Addressing::Ring, &Weave)
};
