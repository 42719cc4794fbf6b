//! Flannel.

mod findings;
mod manifests;
mod recreation;
#[cfg(target_os = "linux")]
mod resident;
pub mod settings;
mod setup;
pub mod sources;
pub mod writes;

use podnet_crds::AddonType;

use super::Addon;
use crate::model::Addressing;

/// Its parts.
pub const ADDON: Addon = Addon {
    daemon_set: Some(settings::NAME),
    namespace: Some("kube-flannel"),
    setup: &setup::Installation,
    objects: &sources::Sources,
    manifests: Some(&manifests::Pods),
    rehoming: Some(&recreation::Recreation),
    #[cfg(target_os = "linux")]
    resident: Some(&resident::OnHost),
    ..Addon::new(AddonType::Flannel, Addressing::PodCidr, &findings::Findings)
};
