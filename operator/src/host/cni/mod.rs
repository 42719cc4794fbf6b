//! CNI configs and plugins, and the pods that the runtime has attached with them.

pub mod attachments;
pub mod configs;
pub mod containerd;
pub mod plugins;
