//! podnet on a real cluster. Each test starts its own, and needs root: `make test` runs them.

mod allocation;
mod api;
mod common;
mod datapath;
mod faults;
mod harness;
mod kube_proxy;
mod lifecycle;
mod migration;
mod observability;
mod plan;
mod policy;
mod pools;
mod readiness;
mod real_calico;
mod real_flannel;
mod real_weave;
mod recreation;
mod rollback;
mod rollout;
mod shapes;
mod transit;
