//! Talking to the API server: the connection, watches, the Lease and guarded writes. It decides nothing.

pub mod client;
mod compacted;
pub mod health;
pub mod lease;
pub mod metadata;
pub mod source;
mod transport;
pub mod watch;
pub mod writer;

pub use client::*;
pub use health::*;
pub use lease::*;
pub use metadata::*;
pub use source::*;
pub(crate) use source::{foreign, source};
pub use watch::*;
pub use writer::*;
