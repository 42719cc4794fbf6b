//! Network policies, and whether they deny one path.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;

use super::Pod;
use crate::model::{Labels, Selector};

/// The label that every namespace has, with its name.
pub const NAMESPACE_LABEL: &str = "kubernetes.io/metadata.name";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    pub selector: Selector,
    /// What it lets in and out, for each direction in which it isolates pods. An addon's own kinds have neither.
    pub ingress: Option<Vec<Permit>>,
    pub egress: Option<Vec<Permit>>,
    /// The rules that have ipBlocks, each with a name such as `ingress[0]`.
    pub rules: Vec<(String, Vec<IpBlock>)>,
    /// The ranges in them that cannot be read.
    pub unreadable: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct IpBlock {
    pub cidr: IpNet,
    pub except: Vec<IpNet>,
}

impl IpBlock {
    /// Whether it allows an address.
    pub fn holds(&self, address: IpAddr) -> bool {
        self.cidr.contains(&address) && !self.except.iter().any(|except| except.contains(&address))
    }
}

/// One rule. An empty list matches everything.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Permit {
    pub parties: Vec<Party>,
    /// Each protocol with its ports. A named port has none that podnet knows.
    pub ports: Vec<(String, Option<RangeInclusive<u16>>)>,
}

/// Who is at the other end.
#[derive(Clone, Debug, PartialEq)]
pub enum Party {
    Block(IpBlock),
    /// Pods in the policy's own namespace, or else in those that the first selector finds by name.
    Pods(Option<Selector>, Selector),
    /// Pods that this selects, in namespaces with labels that podnet does not read.
    PodsSomewhere(Selector),
    Unreadable,
}

/// What the policies make of a path, most permissive first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ruling {
    Allowed,
    Unknown,
    Denied,
}

/// One end of a path.
#[derive(Clone, Copy)]
pub struct PathEnd<'a> {
    pub address: IpAddr,
    pub pod: Option<&'a Pod>,
}

/// A protocol as policies name it, and the port where that is known.
pub type Traffic = (&'static str, Option<u16>);

fn ruling(is_allowed: bool) -> Ruling {
    if is_allowed { Ruling::Allowed } else { Ruling::Denied }
}

impl Party {
    fn admits(&self, namespace: &str, other: PathEnd) -> Ruling {
        match (self, other.pod.map(|pod| &pod.template)) {
            (Self::Unreadable, _) => Ruling::Unknown,
            (Self::Block(block), _) => ruling(block.holds(other.address)),
            (_, None) => Ruling::Denied,
            (Self::PodsSomewhere(pods), Some(pod)) => ruling(pods.matches(&pod.labels)).max(Ruling::Unknown),
            (Self::Pods(namespaces, pods), Some(pod)) => {
                let labels = Labels::from([(NAMESPACE_LABEL.into(), pod.namespace.clone())]);
                let is_there = namespaces.as_ref().map_or(pod.namespace == namespace, |it| it.matches(&labels));
                ruling(is_there && pods.matches(&pod.labels))
            }
        }
    }
}

impl Permit {
    /// Whether this rule, of a policy in `namespace`, lets traffic pass to or from `other`.
    pub fn admits(&self, namespace: &str, other: PathEnd, (protocol, port): Traffic) -> Ruling {
        let of_port = |(named, ports): &(String, Option<RangeInclusive<u16>>)| match (ports, port) {
            _ if named != protocol => Ruling::Denied,
            (Some(ports), Some(port)) => ruling(ports.contains(&port)),
            _ => Ruling::Unknown,
        };
        let party = self.parties.iter().map(|party| party.admits(namespace, other)).min();
        party.max(self.ports.iter().map(of_port).min()).unwrap_or(Ruling::Allowed)
    }
}
