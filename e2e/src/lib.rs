//! A synchronous harness that runs podnet on a real local cluster, through real `kubectl` and `helm`.
//!
//! A helper panics, with the command and its output, when it fails; the `try_` ones return the error
//! instead. Every command and every wait has a timeout.

mod api;
mod audit;
mod cluster;
mod command;
mod diagnostics;
mod dns;
mod etcd;
mod faults;
pub mod interrupt;
mod kubectl;
mod nodes;
mod options;
mod paths;
mod podnet;
mod pods;
mod postgres;
mod recorder;
mod release;
mod stock;
mod tally;
mod thrift;
mod traces;
mod turns;
mod wait;
mod workload;

pub use audit::{AuditMark, AuditTail, AuditWrite};
pub use cluster::Cluster;
pub use command::{Background, Output};
pub use dns::DNS_NAME;
pub use faults::{Fault, default_deny};
pub use nodes::{LAN_IPV4, LAN_IPV6, Signal, node_ipv4, node_ipv6};
pub use options::{Options, ProxyMode};
pub use paths::{cluster_script, repository, tool, traffic_binary};
pub use podnet::{Condition, Subnet};
pub use pods::{Pod, Reply, TRAFFIC_IMAGE, TRAFFIC_PORT};
pub use postgres::Postgres;
pub use recorder::{CordonRecorder, Recorder};
pub use release::Release;
pub use stock::{Caller, Stock};
pub use tally::{CALL_DEADLINE, Counts, Mark, Tally};
pub use turns::take_turn;
pub use wait::{holds_for, secs, wait_for, wait_until};
pub use workload::{SERVERS, SPARE_TAINT, Workload};
