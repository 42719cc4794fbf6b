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

use podnet_crds::AddonType;

use super::Addon;
use crate::model::Addressing;

/// Its parts.
pub const ADDON: Addon = Addon {
    daemon_set: Some(settings::NAME),
    setup: &setup::Installation,
    manifests: Some(&manifests::Pods),
    #[cfg(target_os = "linux")]
    resident: Some(&resident::OnHost),
    ..Addon::new(AddonType::Weave, Addressing::Ring, &findings::Findings)
};
