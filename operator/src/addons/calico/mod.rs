//! Calico, which podnet does not install. It tracks calico-node, moves pods between Calico's pools, and moves nodes to it.

mod arrival;
mod findings;
mod nodes;
mod objects;
pub mod pools;
mod selectors;
pub mod sources;
pub mod writes;

use podnet_crds::AddonType;

use super::{AddonParts, Program};
use crate::model::{BIN_DIR, CONF_DIR};

/// Implements each of its parts.
struct Calico;

/// Its entry in the registry.
pub const ADDON: AddonParts = AddonParts {
    daemon_set: Some(objects::DAEMON_SET),
    programs: &[Program {
        inspect: findings::inspect,
        ..Program::enforcing("Calico", &["calico-node", "hardened-calico", "cnx-node"])
    }],
    lone_controllers: &["calico-kube-controllers"],
    setup: &Calico,
    objects: &Calico,
    tracker: Some(&Calico),
    #[cfg(target_os = "linux")]
    driver: Some(&crate::host::UnmanagedHostDriver {
        needs_address: true,
        traces: crate::host::Traces {
            chains: &["cali-"],
            marks: &["cali:"],
            sets: &["cali40", "cali60", "cali4t", "cali6t"],
            tables: &["calico", "calico-arp"],
            files: &[(BIN_DIR, "calico"), (BIN_DIR, "calico-ipam"), (CONF_DIR, "calico-kubeconfig")],
            links: &["vxlan.calico", "vxlan-v6.calico"],
        },
    }),
    pool_strategy: Some(|| Box::new(pools::Pools)),
    ..AddonParts::new(AddonType::Calico, &Calico)
};
