//! Flannel.

mod findings;
mod manifests;
mod recreation;
#[cfg(target_os = "linux")]
mod resident;
pub mod settings;
mod setup;
pub mod sources;
#[cfg(target_os = "linux")]
mod supervisor;
pub mod writes;

use podnet_crds::AddonType;

use super::Addon;
use crate::model::Addressing;

/// Implements each of its parts.
struct Flannel;

/// Its entry in the registry.
pub const ADDON: Addon = Addon {
    daemon_set: Some(settings::NAME),
    namespace: Some("kube-flannel"),
    setup: &Flannel,
    objects: &Flannel,
    manifests: Some(&Flannel),
    rehoming: Some(&Flannel),
    #[cfg(target_os = "linux")]
    resident: Some(&Flannel),
    #[cfg(target_os = "linux")]
    supervisor: Some(&Flannel),
    ..Addon::new(AddonType::Flannel, Addressing::PodCidr, &Flannel)
};
