//! Findings about the addons that run, other than the one that is to move.

use std::collections::HashSet;

use super::Change;
use crate::model::{Finding, Reason, Running, UnmanagedAddon};

/// What to tell someone whose pods get their addresses from an addon that podnet is not going to run.
pub fn unmovable(other: &Running) -> String {
    let name = other.name;
    match other.addon {
        Some(addon) => format!("{name} runs in this cluster: set spec.addon.type to {addon:?}, or remove it"),
        None => format!(
            "{name} gives the pods their addresses, and podnet can neither adopt nor move it: {}. To install podnet \
             here, first remove {name} and its pods, which takes downtime",
            other.possible
        ),
    }
}

/// A Risk for each addon that gives out addresses beside the origin's, and is not the `unmanaged` that nodes move to.
pub fn beside(change: &Change, running: &[Running], unmanaged: Option<&UnmanagedAddon>) -> Vec<Finding> {
    let (mut findings, mut seen) = (Vec::new(), HashSet::new());
    for other in running {
        let is_unmanaged = unmanaged.is_some_and(|unmanaged| other.object.key == unmanaged.key);
        let is_beside = other.is_network && !other.managed && other.addon != Some(change.from.addon) && !is_unmanaged;
        if !is_beside || !seen.insert(other.name) {
            continue;
        }
        let message = format!(
            "{} runs too, and a move leaves it as it is. Nodes where its CNI config sorts first go on giving pods its \
             addresses: remove the addon that you do not use, with its CNI config",
            other.name
        );
        findings.push(Reason::SeveralAddons.risk(other.object.clone(), message));
    }
    findings
}
