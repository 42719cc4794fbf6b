//! Calico's objects, cut down to what decisions need.

use std::net::IpAddr;
use std::sync::LazyLock;

use ipnet::IpNet;
use serde_json::Value;

use crate::model::{Policy, Snapshot, Store, Time};

/// Calico's DaemonSet, in whichever namespace.
pub const DAEMON_SET: &str = "calico-node";

/// One store for each of its kinds. Its policies are with the snapshot's others.
#[derive(Clone, Debug, Default)]
pub struct Stores {
    pub installs: Store<CalicoInstall>,
    /// The CNI config, where the manifest keeps it and where the Tigera operator does.
    pub manifest_configs: Store<CniConfig>,
    pub operator_configs: Store<CniConfig>,
    /// `None` for one whose range is unreadable, which Calico ignores too.
    pub pools: Store<Option<IpPool>>,
    pub blocks: Store<Option<Block>>,
    /// The block that each affinity is for.
    pub affinities: Store<Option<IpNet>>,

    pub network_sets: Store<Policy>,
    pub global_network_sets: Store<Policy>,
    pub bgp_peers: Store<()>,
    /// The pools that each Namespace is pinned to.
    pub namespaces: Store<Vec<String>>,
}

/// The `calico-node` DaemonSet.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CalicoInstall {
    pub uses_etcd: bool,
    pub uses_pod_cidrs: bool,
    /// What its current pods have as their `pod-template-generation`.
    pub template_generation: String,
    /// Its controller says that every pod is current, as after a revert, whatever their labels.
    pub all_updated: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CniConfig {
    /// Its IPAM plugin. Empty if this is no config of Calico's.
    pub ipam: String,
    pub pins: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct IpPool {
    pub created: Time,
    pub cidr: IpNet,
    pub block_size: u8,
    pub selector: String,
    pub disabled: bool,
    /// Pods get addresses from it without asking for it by name.
    pub for_pods: bool,
    /// The nodes that it selects take a tunnel address from it.
    pub for_tunnels: bool,
    pub owner: Option<PoolOwner>,
    /// The whole spec, for a pool that is to be like this one.
    pub spec: Value,
}

/// Something that would put back podnet's changes to a pool.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PoolOwner {
    Tigera,
    /// A tool that applies the pool's manifest, by name.
    Tool(&'static str),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Block {
    pub cidr: IpNet,
    /// The node that it is affine to.
    pub node: Option<String>,
    /// How many addresses are allocated.
    pub used: u32,
    /// The first of them, and who has it.
    pub holder: Option<Box<(IpAddr, String)>>,
}

impl Stores {
    pub fn of(snapshot: &Snapshot) -> &Self {
        static NONE: LazyLock<Stores> = LazyLock::new(Stores::default);
        snapshot.foreign.get().unwrap_or(&NONE)
    }

    /// The install, and its namespace.
    pub fn install(&self) -> Option<(&str, &CalicoInstall)> {
        let (key, install) = self.installs.iter().next()?;
        Some((key.split('/').next()?, install))
    }

    /// The install's CNI config, and its ConfigMap's key.
    pub fn cni_config(&self) -> Option<(&str, &CniConfig)> {
        let (namespace, _) = self.install()?;
        let mut configs =
            self.operator_configs.in_namespace(namespace).chain(self.manifest_configs.in_namespace(namespace));
        configs.find(|(_, config)| !config.ipam.is_empty())
    }

    /// Every pool, by name.
    pub fn pools(&self) -> impl Iterator<Item = (&str, &IpPool)> {
        self.pools.iter().filter_map(|(name, pool)| Some((name, pool.as_ref()?)))
    }

    /// The pool with exactly this range.
    pub fn pool(&self, range: IpNet) -> Option<(&str, &IpPool)> {
        self.pools().find(|(_, pool)| pool.cidr == range)
    }

    /// Every block, by name.
    pub fn blocks(&self) -> impl Iterator<Item = (&str, &Block)> {
        self.blocks.iter().filter_map(|(name, block)| Some((name, block.as_ref()?)))
    }

    /// The blocks of one range.
    pub fn blocks_in(&self, range: IpNet) -> impl Iterator<Item = (&str, &Block)> {
        self.blocks().filter(move |(_, block)| range.contains(&block.cidr))
    }
}
