//! podnet's own network, which the agent carries.

mod findings;
#[cfg(target_os = "linux")]
mod host;

use super::{Addon, Setup};
use crate::prelude::*;

/// Implements each of its parts.
struct Builtin;

/// Its entry in the registry.
pub const ADDON: Addon = Addon {
    setup: &Builtin,
    #[cfg(target_os = "linux")]
    resident: Some(&Builtin),
    ..Addon::new(AddonType::Builtin, Addressing::Agent, &Builtin)
};

impl Setup for Builtin {
    fn configure(&self, spec: &NetworkConfigSpec, last: &State, settings: &mut Settings, template: &mut Template) {
        // A spec that is set back in the middle of a move says nothing about the side that nodes are still on.
        let is_midway = last.running().is_some_and(|migration| migration.to.addon == AddonType::Builtin);
        if last.applied.addon == AddonType::Builtin || is_midway {
            settings.backend = last.settings.backend;
        }
        if spec.addon.kind != AddonType::Builtin && is_midway {
            template.mtu = last.template.mtu;
        }
    }
}
