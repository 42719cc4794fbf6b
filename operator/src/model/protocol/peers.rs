//! The peer table: what the operator tells every agent about every node.
//!
//! It is a header and some shards, all ConfigMaps under one label. One watch delivers them in the order written, so
//! an agent that sees a header has seen every shard written before it. That is what a checkpoint relies on.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use podnet_crds::{Backend, Datapath, SubnetState, cidr};
use serde::{Deserialize, Serialize};

use super::{DatapathTransition, Role};
use crate::model::Data;
use crate::model::common::sealed;
use crate::names::PEERS_MAP;

/// The key that has the states of each line's subnets. Agents that have yet to be upgraded would misread them in the lines.
const STATES_KEY: &str = "states";
/// The transit's UDP port in a move to an unmanaged addon, which may take the usual one for itself or filter it.
pub const UNMANAGED_TRANSIT_PORT: u16 = 4799;

/// Settings of the whole network.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Header {
    pub backend: Backend,
    /// The pods' MTU, or 0 for the detected one. Without it, an agent goes by its flag.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mtu: Option<u32>,
    /// Set while those two change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retuning: Option<DatapathTransition>,
    /// Every range that pods may be in.
    pub pod_ranges: Vec<IpNet>,
    pub non_masquerade: Vec<IpNet>,
    /// What may send into the tunnels beside the nodes' own addresses.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tunnel_sources: Vec<IpNet>,
    /// How many shards make the table whole.
    pub shards: usize,
    /// An agent copies this to its status once the table up to here is in force. It changes only when a migration
    /// needs that answer, so a joining node does not make every other node write.
    pub checkpoint: String,
    /// Asks each agent to report what still uses its inactive subnets.
    pub audit: bool,
    /// Asks each agent to keep a tunnel to the nodes on the other side.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub transit: bool,
    /// That tunnel's UDP port, if it is not the usual one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transit_port: Option<u16>,
    /// Set for as long as any agent may run the policy engine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<PolicyTerms>,
    /// Asks each agent to send and answer the probes of the standing checks.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub checks: bool,
    /// A new value tells agents to drop the subnets that they kept through a restore of etcd.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub forget: String,
}

impl Header {
    /// What nodes send by. `flag` is the MTU that the agent was started with.
    pub fn datapath(&self, flag: Option<u32>) -> Datapath {
        Datapath { backend: self.backend, mtu: self.mtu.or(flag).filter(|mtu| *mtu > 0) }
    }
}

/// What kube-router goes by, on a node that has yet to be upgraded from format 1 or 2. A change would restart it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PolicyTerms {
    /// The cluster's first Service range of each family.
    pub service_ranges: Vec<IpNet>,
}

/// One node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Peer {
    pub addresses: Vec<IpAddr>,
    pub subnets: Vec<IpNet>,
    /// The state of each of those, as a copy of the NodeNetwork. Empty in a table of format 1 or 2.
    pub states: Vec<SubnetState>,
    pub role: Option<Box<Role>>,
}

impl Peer {
    /// The state of one of its subnets, if the table has that.
    pub fn state_of(&self, subnet: IpNet) -> Option<SubnetState> {
        self.states.get(self.subnets.iter().position(|own| *own == subnet)?).copied()
    }
}

/// The most nodes that a shard is given.
#[derive(Clone, Copy, Debug)]
pub struct ShardSize(pub usize);

impl Default for ShardSize {
    /// This bounds what one node's change sends to every agent.
    fn default() -> Self {
        Self(64)
    }
}

/// Some nodes, by name.
pub type Shard = BTreeMap<String, Peer>;

/// One ConfigMap of the table.
#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    Header(Header),
    Shard(usize, Shard),
}

/// The name of a shard's ConfigMap.
pub fn shard_name(index: usize) -> String {
    format!("{PEERS_MAP}-{index}")
}

/// The index in such a name.
pub fn shard_index(name: &str) -> Option<usize> {
    Some(name.strip_prefix(PEERS_MAP)?.strip_prefix('-')?.parse::<u16>().ok()?.into())
}

impl Part {
    /// The name of its ConfigMap.
    pub fn name(&self) -> String {
        match self {
            Self::Header(_) => PEERS_MAP.into(),
            Self::Shard(index, _) => shard_name(*index),
        }
    }

    /// Its ConfigMap's data. A shard has a line for each node: name, addresses, subnets and any role.
    pub fn encode(&self) -> Data {
        let line = |(name, peer): (&String, &Peer)| {
            let addresses = peer.addresses.iter().map(IpAddr::to_string).collect::<Vec<_>>().join(",");
            let role = peer.role.as_ref().map(|role| format!(" {}", serde_json::json!(role))).unwrap_or_default();
            format!("{name} {addresses} {}{role}\n", cidr::join(&peer.subnets))
        };
        match self {
            Self::Header(header) => sealed::seal(serde_json::json!(header).to_string()),
            Self::Shard(_, shard) => {
                let mut data = sealed::seal(shard.iter().map(line).collect());
                if shard.values().any(|peer| !peer.states.is_empty()) {
                    let states = Vec::from_iter(shard.values().map(|peer| &peer.states));
                    sealed::attach(&mut data, STATES_KEY, &serde_json::json!(states).to_string());
                }
                data
            }
        }
    }

    /// Reads a ConfigMap. Anything damaged is `None`, like a part that is missing.
    pub fn decode(name: &str, data: &Data) -> Option<Self> {
        let content = sealed::open(data)?;
        if name == PEERS_MAP {
            return serde_json::from_str(content).ok().map(Self::Header);
        }
        let index = shard_index(name)?;
        let entry = |line: &str| {
            let mut fields = line.splitn(4, ' ');
            let name = fields.next()?.to_owned();
            let mut addresses = Vec::from_iter(fields.next()?.split(',').filter_map(|address| address.parse().ok()));
            let mut subnets = cidr::split(fields.next()?);
            // Every agent holds thousands of these.
            addresses.shrink_to_fit();
            subnets.shrink_to_fit();
            let role = fields.next().map(serde_json::from_str).transpose().ok()?;
            Some((name, Peer { addresses, subnets, states: Vec::new(), role }))
        };
        let mut shard = content.lines().map(entry).collect::<Option<Shard>>()?;
        if let Some(text) = sealed::attached(data, STATES_KEY) {
            let states: Vec<Vec<SubnetState>> = serde_json::from_str(text).ok()?;
            for (peer, states) in shard.values_mut().zip(states) {
                peer.states = states;
            }
        }
        (name == shard_name(index)).then_some(Self::Shard(index, shard))
    }
}

/// The parts that are present.
#[derive(Debug, Default)]
pub struct Table<'a> {
    pub header: Option<&'a Header>,
    pub shards: BTreeMap<usize, &'a Shard>,
    pub peers: crate::model::ByNode<'a, &'a Peer>,
}

impl<'a> Table<'a> {
    /// Puts parts together.
    pub fn new(parts: impl IntoIterator<Item = &'a Part>) -> Self {
        let mut table = Self::default();
        for part in parts {
            match part {
                Part::Header(header) => table.header = Some(header),
                Part::Shard(index, shard) => {
                    table.shards.insert(*index, shard);
                    table.peers.extend(shard.iter().map(|(name, peer)| (name.as_str(), peer)));
                }
            }
        }
        table.peers.sort_keys();
        table
    }

    /// Whether no part is missing. Only then does a node's absence mean anything.
    pub fn is_whole(&self) -> bool {
        self.header.is_some_and(|header| (0..header.shards).all(|index| self.shards.contains_key(&index)))
    }

    /// How many shards there are, by the header's count or by the last one present.
    pub fn extent(&self) -> usize {
        let after_last = self.shards.last_key_value().map_or(0, |(index, _)| index + 1);
        after_last.max(self.header.map_or(0, |header| header.shards))
    }

    /// Whether the table gives `subnet` to `node`.
    pub fn lists(&self, node: &str, subnet: IpNet) -> bool {
        self.peers.get(node).is_some_and(|peer| peer.subnets.contains(&subnet))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shard_survives_a_round_trip_but_not_an_edit() {
        let peer = Peer {
            addresses: vec!["192.0.2.1".parse().unwrap()],
            subnets: cidr::split("10.0.1.0/24,fd00::/64"),
            ..Peer::default()
        };
        let part = Part::Shard(3, Shard::from([("a".into(), peer), ("bare".into(), Peer::default())]));
        let mut data = part.encode();
        assert_eq!(data["content"], "a 192.0.2.1 10.0.1.0/24,fd00::/64\nbare  \n");
        assert_eq!(Part::decode("podnet-peers-3", &data), Some(part));
        assert_eq!(Part::decode("podnet-peers-03", &data), None);
        data.insert("content".into(), String::new());
        assert_eq!(Part::decode("podnet-peers-3", &data), None);
    }
}
