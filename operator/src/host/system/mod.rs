//! The host's files, programs and local servers.

pub mod command;
mod disk;
pub mod http;

pub use disk::*;
