//! What is decided on a cluster that others built and go on changing.

#[path = "../common/mod.rs"]
mod common;
#[path = "../expect/mod.rs"]
mod expect;
#[path = "../weaving/mod.rs"]
mod weaving;

mod agents;
mod exclusion;
mod kubeadm;
mod layout;
mod refusals;
mod restore;
mod turns;
