//! What the operator decides, on clusters that are written as JSON. One binary, since each would compile the same parsers.

mod adoption;
mod calico;
mod checks;
mod common;
mod datapath;
mod eviction;
mod expect;
mod families;
mod findings;
mod flannel;
mod formats;
mod guests;
mod parsers;
mod policy;
mod process;
mod ranges;
mod restarts;
mod rollout;
mod safety;
mod status;
mod subnets;
mod weave;
mod weaving;
