//! The values that decisions read and write. Nothing here does I/O, or imports another layer.

pub mod acceptance;
pub mod action;
pub mod addons;
pub mod addresses;
pub mod agent;
pub mod blame;
pub mod checks;
pub mod cluster;
pub mod components;
pub mod controllers;
pub mod datapath;
pub mod guest;
pub mod history;
pub mod homes;
pub mod installs;
pub mod layout;
pub mod lineage;
pub mod memory;
pub mod mentions;
pub mod migration;
pub mod node_labels;
pub mod notation;
pub mod object_ref;
pub mod objects;
pub mod pace;
pub mod peers;
pub mod pod_index;
pub mod pod_spec;
pub mod policy;
pub mod pool;
pub mod reason;
pub mod replicas;
pub mod roles;
pub mod rolling;
pub mod scan;
pub mod sealed;
pub mod sight;
pub mod snapshot;
pub mod stamp;
pub mod state;
pub mod store;
pub mod terms;
pub mod text;
pub mod uid;
pub mod urgency;
pub mod verdicts;
pub mod workload;

pub use {
    acceptance::*,
    action::*,
    addons::*,
    addresses::*,
    agent::*,
    blame::*,
    checks::*,
    cluster::*,
    components::*,
    controllers::*,
    datapath::*,
    guest::*,
    history::*,
    homes::*,
    installs::*,
    layout::*,
    lineage::*,
    memory::*,
    mentions::*,
    migration::*,
    node_labels::*,
    notation::*,
    object_ref::*,
    objects::*,
    pace::*,
    peers::*,
    pod_index::*,
    pod_spec::*,
    policy::*,
    pool::*,
    reason::*,
    replicas::*,
    roles::*,
    rolling::*,
    scan::*,
    sealed::{Data, digest, hash},
    sight::*,
    snapshot::*,
    stamp::*,
    state::*,
    store::*,
    terms::*,
    text::*,
    uid::*,
    verdicts::*,
    workload::*,
};
