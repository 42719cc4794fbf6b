//! The values that decisions read and write. Nothing here does I/O, or imports another layer.

mod action;
pub mod common;
mod objects;
mod protocol;
mod rights;
mod scan;
pub mod snapshot;
pub mod state;
mod status;
mod workload;

pub use {
    action::*, common::*, objects::*, protocol::*, rights::*, scan::*, snapshot::*, state::*, status::*, workload::*,
};
