//! An addon that the user has installed and confined by podnet's label: Calico, or one that podnet does not know.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use podnet::addons::calico::sources as calico;
use podnet::api::Source;
use podnet::model::{HostSet, Node, Owner, Shape, Snapshot};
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
    /// Each block's owner, and how many of its addresses have been given out. None is given out twice.
    blocks: Vec<(String, usize)>,
}

/// The guest on one host.
#[derive(Default)]
pub struct Lodging {
    /// The UID of the pod whose container runs.
    pub pod: Option<String>,
    /// The host's own address. It comes with the CNI config, and both outlast the pod.
    pub address: Option<IpAddr>,
}

pub fn range() -> IpNet {
    RANGE.parse().unwrap()
}

pub fn named() -> External {
    External { daemon_set: NamespacedName { namespace: NAMESPACE.into(), name: NAME.into() } }
}

pub fn shape() -> Arc<Shape> {
    let owner = Some(Owner { kind: "DaemonSet".into(), name: NAME.into() });
    Arc::new(Shape { namespace: NAMESPACE.into(), owner, host_network: true, ..Shape::default() })
}

pub fn read<K: Source>(spec: Value) -> K::Compact {
    serde_json::from_value::<K>(json!({"metadata": {}, "spec": spec})).unwrap().compact()
}

impl Install {
    pub fn new(kind: AddonType) -> Self {
        Self { kind, blocks: Vec::new() }
    }

    pub fn label(&self) -> (String, String) {
        (ADDON_LABEL.into(), format!("{:?}", self.kind))
    }

    pub fn selects(&self, node: &Node) -> bool {
        node.labels.get(ADDON_LABEL) == Some(&self.label().1)
    }

    /// Puts the objects that never change into an operator's snapshot.
    pub fn show(&self, snapshot: &mut Snapshot) {
        let key = format!("{NAMESPACE}/{NAME}");
        let pod = json!({"nodeSelector": {ADDON_LABEL: self.label().1}, "tolerations": [{"operator": "Exists"}]});
        let set = HostSet { spec: json!({"template": {"spec": pod}}), ..HostSet::default() };
        snapshot.host_sets.observe(&key, 1, Some(Some(set)));
        if self.kind != AddonType::Calico {
            return;
        }
        let pool = json!({"cidr": RANGE, "vxlanMode": "Always", "natOutgoing": true});
        calico::NodeSet::store(snapshot).observe(&key, 1, Some(read::<calico::NodeSet>(Value::Null)));
        calico::Pool::store(snapshot).observe("default", 1, Some(read::<calico::Pool>(pool)));
        macro_rules! listed {
            ($($kind:ident)*) => { $(calico::$kind::store(snapshot).end_list();)* };
        }
        listed!(Pool ManifestConfig OperatorConfig Namespace Affinity LocalPolicy GlobalPolicy LocalSet GlobalSet BgpPeer);
    }
}

impl World {
    /// An address of the node's own block, or of one that it claims now, or now and then of another node's.
    pub fn guest_address(&mut self, node: &str) -> IpAddr {
        let (borrows, install) = (self.one_in(10), self.guest.as_mut().unwrap());
        let found = install.blocks.iter().position(|(owner, used)| *used < 12 && (owner == node) != borrows);
        let index = found.unwrap_or_else(|| {
            install.blocks.push((node.into(), 0));
            install.blocks.len() - 1
        });
        let (block, (owner, used)) = (range().subnets(26).unwrap().nth(index).unwrap(), &mut install.blocks[index]);
        *used += 1;
        let (address, is_borrowed) = (block.hosts().nth(*used).unwrap(), owner != node);
        if install.kind == AddonType::Calico {
            let spec = json!({"cidr": block, "affinity": format!("host:{owner}")});
            self.api.blocks.put(&block.to_string(), read::<calico::IpamBlock>(spec));
        }
        self.count(if is_borrowed { "guest/borrowed" } else { "guest/address" });
        address
    }

    /// One step of a guest's pod.
    pub fn run_guest(&mut self, name: &str, uid: &str) {
        let host = self.hosts.get_mut(name).unwrap();
        host.guest.pod = Some(uid.into());
        assert!(
            host.weave.present().is_none() && host.configured.is_empty(),
            "the guest starts beside an addon on {name}"
        );
        let address = host.guest.address.unwrap_or_else(|| self.guest_address(name));
        self.hosts.get_mut(name).unwrap().guest.address = Some(address);
        self.api.nodes.edit(name, |node| node.tunnel_addresses = vec![address]);
    }
}
