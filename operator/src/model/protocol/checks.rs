//! Connectivity checks: what the operator asks of the two probe pods, and what they answer.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use podnet_crds::{Target, cidr};
use serde::{Deserialize, Serialize};

use crate::model::Time;

/// The port on which a probe pod echoes.
pub const ECHO_PORT: u16 = 9744;
/// The port at which a host itself is tried: of all, it is most often open between nodes.
pub const KUBELET_PORT: u16 = 10250;

/// The highest address of a subnet that is not taken. Agents answer probes at every address, but a policy engine may
/// guard one that a pod holds.
pub fn spare_address(subnet: IpNet, is_taken: impl Fn(&IpAddr) -> bool) -> IpAddr {
    // The lowest are the host's own, and no probe passes through to those.
    let mut addresses = subnet.hosts().rev().take(cidr::pod_addresses(subnet).clamp(1, 4096) as usize);
    addresses.clone().find(|address| !is_taken(address)).or(addresses.next()).unwrap_or(subnet.addr())
}

/// One thing for a probe pod to try.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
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
    /// A full-size probe to an address in a node's subnet, which that node's agent answers.
    #[strum(to_string = "full-size UDP to {0}")]
    Reach(IpAddr),
    /// The first half of an echo.
    #[strum(to_string = "full-size TCP to {0}")]
    Transfer(IpAddr),
    /// The second, with small packets.
    #[strum(to_string = "TCP to {0}")]
    Source(IpAddr),
    /// A name, through the pod's own resolver.
    #[strum(to_string = "lookup of {0}")]
    Lookup(String),
    /// A URL.
    #[strum(to_string = "GET")]
    Get(String),
    /// A TCP connection to a host and port.
    #[strum(to_string = "TCP to {0}")]
    Call(String),
}

impl Attempt {
    /// Where it goes, unless it is for a name or one of the user's targets.
    pub fn address(&self) -> Option<IpAddr> {
        match *self {
            Self::Ping(to) | Self::Echo(to) | Self::Reach(to) | Self::Transfer(to) | Self::Source(to) => Some(to),
            Self::Connect(socket) | Self::Resolve(socket) => Some(socket.ip()),
            Self::Lookup(_) | Self::Get(_) | Self::Call(_) => None,
        }
    }

    /// The call to one of the user's targets.
    pub fn of(target: &Target) -> Option<Self> {
        target.http.clone().map(Self::Get).or(target.tcp.clone().map(Self::Call))
    }
}

/// Who should answer.
#[derive(Clone, Debug, PartialEq)]
pub enum Subject {
    /// A node, in one of its subnets.
    Node,
    /// A pod, by key.
    Pod(String),
    /// A Service, by key.
    Service(String),
    /// One of the user's targets, by name.
    Target(String),
}

/// An attempt and what it stands for.
#[derive(Clone, Debug, PartialEq)]
pub struct Check {
    pub attempt: Attempt,
    pub subject: Subject,
    /// Where the subject is. Empty for a Service or a target.
    pub node: String,
}

/// A probe pod.
#[derive(Clone, Debug, PartialEq)]
pub struct Prober {
    pub name: &'static str,
    pub node: String,
    pub addresses: Vec<IpAddr>,
    /// It has the agents' present image.
    pub is_current: bool,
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_spare_address_of_a_full_subnet_is_a_pods_and_never_the_gateway() {
        for (subnet, gateway, last) in [("10.0.0.8/29", "10.0.0.9", "10.0.0.14"), ("fd00::/125", "fd00::1", "fd00::7")]
        {
            let (subnet, gateway) = (subnet.parse().unwrap(), gateway.parse::<IpAddr>().unwrap());
            assert_eq!(spare_address(subnet, |address| *address > gateway).to_string(), last);
        }
    }
}
