//! Builtin's settings, which are the agent's own.

use podnet_crds::{AddonType, NetworkConfigSpec};

use crate::addons::Setup;
use crate::model::{Settings, State, Template};

/// Its part of the state.
pub struct Installation;

impl Setup for Installation {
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
