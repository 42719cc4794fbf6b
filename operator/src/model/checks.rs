//! Connectivity checks: what the operator asks of the two probe pods, and what they answer.

use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use super::Time;

/// The port on which a probe pod echoes.
pub const ECHO_PORT: u16 = 9744;

/// One thing for a probe pod to try.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "camelCase")]
pub enum Attempt {
    /// An ICMP echo that fills the pod's MTU.
    #[strum(to_string = "full-size ping to {0}")]
    Ping(IpAddr),
    /// Full-size TCP segments to and from a probe pod, which must see the caller's own address.
    #[strum(to_string = "full-size TCP to {0}")]
    Echo(IpAddr),
    /// A TCP connection.
    #[strum(to_string = "TCP to {0}")]
    Connect(SocketAddr),
    /// A DNS query. Any answer counts.
    #[strum(to_string = "DNS query to {0}")]
    Resolve(SocketAddr),
}

/// Who should answer.
#[derive(Clone, Debug, PartialEq)]
pub enum Subject {
    /// The node's own address in one of its subnets.
    Node,
    /// A pod, by key.
    Pod(String),
    /// A Service, by key.
    Service(String),
}

/// An attempt and what it stands for.
#[derive(Clone, Debug, PartialEq)]
pub struct Check {
    pub attempt: Attempt,
    pub subject: Subject,
    /// Where the subject is. Empty for a Service.
    pub node: String,
}

/// A probe pod.
#[derive(Clone, Debug, PartialEq)]
pub struct Prober {
    pub name: &'static str,
    pub node: String,
    pub addresses: Vec<IpAddr>,
}

/// The same checks, to run from both probe pods.
#[derive(Clone, Debug, PartialEq)]
pub struct Round {
    /// The step of the migration that the result is good for.
    pub step: String,
    pub probers: [Prober; 2],
    pub checks: Vec<Check>,
}

/// For each attempt, why it failed.
pub type Failures = Vec<Option<String>>;

/// How a round went.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub round: Round,
    /// The answers of both probe pods, or why they could not be had.
    pub answers: Result<[Failures; 2], String>,
    pub at: Time,
}
