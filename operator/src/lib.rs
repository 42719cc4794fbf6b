//! podnet runs a cluster's pod network and moves it to a new range live.
//!
//! [`observe`] turns Kubernetes objects into a [`model`], [`decide`] turns that into actions, and `runtime` carries
//! them out. [`cli`] is the binary's entry point. `tests/layers.rs` has the order in which the modules may import each
//! other. They are public for podnet's own tests, not as a library.

pub mod addons;
#[cfg(target_os = "linux")]
pub mod agent;
pub mod api;
pub mod cli;
pub mod decide;
pub mod fleet;
#[cfg(target_os = "linux")]
pub mod host;
pub mod manifests;
pub mod migrate;
pub mod model;
pub mod names;
pub mod observe;
pub mod plan;
#[cfg(target_os = "linux")]
mod probe;
mod runtime;
mod scan;
