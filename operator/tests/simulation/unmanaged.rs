//! An addon that the user has installed and confined by podnet's label: Calico, or one that podnet does not know.

use std::net::IpAddr;
use std::sync::{Arc, LazyLock};

use ipnet::IpNet;
use podnet::addons::calico::sources as calico;
use podnet::api::Source;
use podnet::model::{HostDaemonSet, Node, Owner, PodTemplate, Snapshot, Uid};
use podnet::names::ADDON_LABEL;
use podnet_crds::{AddonType, External, NamespacedName};
use serde_json::{Value, json};

use crate::world::World;

pub const RANGE: &str = "100.96.0.0/20";
const NAMESPACE: &str = "theirs";
const NAME: &str = "calico-node";

/// The install.
pub struct Install {
    pub kind: AddonType,
    /// It runs on every node from the start, and the user moves between its pools.
    pub is_applied: bool,
    /// Each block, its owner, and how many of its addresses have been given out. None is given out twice.
    pub blocks: Vec<(IpNet, String, usize)>,
    /// How often a pool has come, gone or been disabled.
    pub pool_events: u32,
}

/// The unmanaged addon on one host.
#[derive(Default)]
pub struct UnmanagedHost {
    /// The UID of the pod whose container runs.
    pub pod: Option<Uid>,
    /// The host's own address. It comes with the CNI config, and both outlast the pod.
    pub address: Option<IpAddr>,
    /// The count of pool events and its Node's UID when it last chose that.
    seen: Option<(u32, String)>,
}

pub fn range() -> IpNet {
    RANGE.parse().unwrap()
}

pub fn named() -> External {
    External { daemon_set: NamespacedName { namespace: NAMESPACE.into(), name: NAME.into() } }
}

pub static SHAPE: LazyLock<Arc<PodTemplate>> = LazyLock::new(|| {
    let owner = Some(Owner { kind: "DaemonSet".into(), name: NAME.into() });
    Arc::new(PodTemplate { namespace: NAMESPACE.into(), owner, host_network: true, ..PodTemplate::default() })
});

pub fn read<K: Source>(spec: Value) -> K::Compact {
    serde_json::from_value::<K>(json!({"metadata": {}, "spec": spec})).unwrap().compact()
}

impl Install {
    pub fn new(kind: AddonType, is_applied: bool) -> Self {
        Self { kind, is_applied, blocks: Vec::new(), pool_events: 0 }
    }

    pub fn routes(&self, address: IpAddr) -> bool {
        self.blocks.iter().any(|(block, ..)| block.contains(&address))
    }

    pub fn label(&self) -> (String, String) {
        (ADDON_LABEL.into(), format!("{:?}", self.kind))
    }

    pub fn selects(&self, node: &Node) -> bool {
        self.is_applied || node.labels.get(ADDON_LABEL) == Some(&self.label().1)
    }

    /// Puts the objects that never change into an operator's snapshot.
    pub fn show(&self, snapshot: &mut Snapshot) {
        if self.kind != AddonType::Calico || calico::BgpPeer::store(snapshot).is_listed() {
            return;
        }
        let key = format!("{NAMESPACE}/{NAME}");
        calico::NodeSet::store(snapshot).observe(&key, 1, Some(read::<calico::NodeSet>(Value::Null)));
        macro_rules! listed {
            ($($kind:ident)*) => { $(calico::$kind::store(snapshot).end_list();)* };
        }
        listed!(ManifestConfig OperatorConfig Namespace Affinity LocalPolicy GlobalPolicy LocalSet GlobalSet BgpPeer);
    }
}

impl World {
    /// Creates its DaemonSet and its first pool.
    pub fn install_unmanaged(&mut self) {
        let Some(install) = &self.unmanaged else { return };
        let selector = if install.is_applied { json!({}) } else { json!({ADDON_LABEL: install.label().1}) };
        let pod = json!({"nodeSelector": selector, "tolerations": [{"operator": "Exists"}]});
        let set = HostDaemonSet { spec: json!({"template": {"spec": pod}}), ..HostDaemonSet::default() };
        self.api.host_sets.put(&format!("{NAMESPACE}/{NAME}"), Some(set));
        if install.kind == AddonType::Calico {
            let range = if install.is_applied { self.user.network().cidrs[0] } else { range() };
            let pool = json!({"cidr": range, "vxlanMode": "Always", "natOutgoing": true});
            self.api.pools.put("default", read::<calico::Pool>(pool));
        }
    }

    /// An address of the node's own block, or of one that it claims now, or now and then of another node's.
    pub fn unmanaged_address(&mut self, node: &str, pins: &[String]) -> Option<IpAddr> {
        let is_calico = self.unmanaged.as_ref()?.kind == AddonType::Calico;
        let (range, size) = if is_calico { self.pool_for(node, pins)? } else { (range(), 26) };
        let (borrows, blocks) = (self.one_in(10), &mut self.unmanaged.as_mut()?.blocks);
        let find = |blocks: &[(IpNet, String, usize)], most: usize, suits: &dyn Fn(&str) -> bool| {
            blocks.iter().position(|(block, owner, used)| range.contains(block) && *used < most && suits(owner))
        };
        let index = find(blocks, 12, &|owner| (owner == node) != borrows).or_else(|| {
            let free = range.subnets(size).unwrap().find(|free| blocks.iter().all(|(block, ..)| block != free));
            blocks.extend(free.map(|free| (free, node.into(), 0)));
            free.map(|_| blocks.len() - 1).or_else(|| find(blocks, 60, &|_| true))
        })?;
        let (block, owner, used) = &mut blocks[index];
        *used += 1;
        let (address, is_borrowed) = (block.hosts().nth(*used).unwrap(), owner != node);
        self.count(if is_borrowed { "unmanaged/borrowed" } else { "unmanaged/address" });
        self.record_block(index, 1);
        Some(address)
    }

    /// One step of an unmanaged addon's pod. It reconsiders its own address when it starts, at each pool event, and for a new Node.
    pub fn run_unmanaged(&mut self, name: &str, uid: &Uid) {
        let (now, events) = (self.now(), self.unmanaged.as_ref().unwrap().pool_events);
        let host = self.hosts.get_mut(name).unwrap();
        let is_new = host.unmanaged.pod.replace(uid.clone()).is_none();
        assert!(
            host.weave.present().is_none() && host.configured.is_empty(),
            "the unmanaged addon starts beside an addon on {name}"
        );
        let seen = self.api.nodes.get(name).map(|node| (events, node.uid.clone()));
        let looks = host.unmanaged.seen != seen || is_new;
        let had = host.unmanaged.address;
        host.unmanaged.seen = seen;
        let is_astray =
            |address: &IpAddr| looks && self.pool_for(name, &[]).is_some_and(|(pool, _)| !pool.contains(address));
        let address = had.filter(|address| !is_astray(address)).or_else(|| self.unmanaged_address(name, &[])).or(had);
        self.hosts.get_mut(name).unwrap().unmanaged.address = address;
        let write = |node: &mut Node| (node.tunnel_addresses, node.tunnels_written) = (Vec::from_iter(address), now);
        self.api.nodes.edit_if(name, |node| node.tunnel_addresses.first() != address.as_ref(), write);
    }
}
