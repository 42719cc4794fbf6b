//! The edit that keeps `kubeadm upgrade` from bringing an old range back.
//!
//! With a `podSubnet`, an upgrade has the controller manager allocate from it, and fills an empty `clusterCIDR`.

use ipnet::IpNet;
use podnet_crds::cidr::{self, Family};
use podnet_crds::{AddonType, Addressing, Network, Severity};
use serde_json::{Value, json};

use super::components::{pod_cidrs, setting};
use crate::fleet::DesiredNetwork;
use crate::model::{Cluster, Finding, Kubeadm, Map, ObjectRef, Reason, one_for_each_family};
use crate::names;

const ALLOCATION_FLAG: &str = "allocate-node-cidrs";

/// What kubeadm's ClusterConfiguration needs.
pub struct KubeadmEdit<'a> {
    config: &'a Kubeadm,
    /// `podSubnet` is not the network's.
    is_stale: bool,
    /// The harm that an upgrade would do, beyond writing that range.
    hazard: Option<&'static str>,
    pod_subnet: PodSubnet,
    stops_allocation: bool,
    /// The addon relies on the controller manager's allocation.
    needs_manager: bool,
}

enum PodSubnet {
    Keep,
    Set(String),
    Remove,
}

fn is_within(ranges: &[IpNet], inner: &IpNet) -> bool {
    ranges.iter().any(|range| range.contains(inner))
}

fn has_node_outside(cluster: &Cluster, ranges: &[IpNet]) -> bool {
    pod_cidrs(cluster).any(|(_, own)| !is_within(ranges, &own))
}

/// kubeadm refuses a podSubnet that has no room for its default node mask, or room for over 2^16 nodes.
fn is_valid_pod_subnet(range: &IpNet) -> bool {
    let mask = AddonType::default().default_mask(Family::of_range(*range));
    (mask - 16..=mask).contains(&range.prefix_len())
}

impl<'a> KubeadmEdit<'a> {
    /// The edit for a cluster that runs `network`, if it needs one.
    pub fn needed(cluster: &Cluster<'a>, desired: &DesiredNetwork, network: &Network) -> Option<Self> {
        let Map::Kubeadm(config) = cluster.snapshot.maps.get(&names::key(names::KUBEADM_MAP))? else { return None };
        let (stated, uses_pod_cidrs) = (&config.pod_subnet, network.addon.addressing() == Addressing::PodCidr);
        // A tracked addon may have other pools in the stated range.
        let is_named =
            |range: &IpNet| if network.addon.is_tracked() { is_within(stated, range) } else { stated.contains(range) };
        let ranges = one_for_each_family(network);
        let is_stale = ranges.is_empty() || !ranges.iter().all(is_named);
        let podnet_allocates = uses_pod_cidrs && desired.state.settings.sets_pod_cidrs;
        let hazard = if config.stops_allocation {
            None
        } else if has_node_outside(cluster, stated) {
            Some("crash the controller manager, since a Node's podCIDR is outside it")
        } else if podnet_allocates {
            Some("make the controller manager allocate beside podnet")
        } else {
            None
        };
        if stated.is_empty() || !is_stale && hazard.is_none() {
            return None;
        }

        let needs_manager = uses_pod_cidrs && !podnet_allocates;
        let mut edit =
            Self { config, is_stale, hazard, pod_subnet: PodSubnet::Remove, stops_allocation: false, needs_manager };
        if needs_manager || !ranges.is_empty() && ranges.iter().all(is_valid_pod_subnet) {
            edit.pod_subnet = if is_stale { PodSubnet::Set(setting(cluster, network)) } else { PodSubnet::Keep };
            edit.stops_allocation = !config.stops_allocation
                && (podnet_allocates || has_node_outside(cluster, if is_stale { &network.cidrs } else { stated }));
        }
        Some(edit)
    }

    /// The finding that asks the user for it.
    pub fn finding(&self) -> Finding {
        let mut edits = match &self.pod_subnet {
            PodSubnet::Keep => Vec::new(),
            PodSubnet::Set(wanted) => vec![format!("set networking.podSubnet to {wanted}")],
            PodSubnet::Remove => vec!["remove networking.podSubnet".into()],
        };
        if self.stops_allocation {
            let entry = if self.config.has_args_map {
                r#"allocate-node-cidrs: "false""#
            } else {
                r#"{name: allocate-node-cidrs, value: "false"}"#
            };
            edits.push(format!("add {entry} to controllerManager.extraArgs"));
        }
        if self.stops_allocation && self.needs_manager {
            edits.push("set spec.addon.flannel.nodeAllocator to Podnet once that is in force".into());
        }
        let effect = self
            .hazard
            .unwrap_or("write it into the controller manager's flags and an empty clusterCIDR of kube-proxy");
        let message = format!(
            "podSubnet {} is {}, and `kubeadm upgrade` would {effect}. Run `kubectl -n kube-system edit configmap kubeadm-config`, and {}",
            cidr::join(&self.config.pod_subnet),
            if self.is_stale { "stale" } else { "set" },
            edits.join(" and ")
        );
        let code = if self.is_stale { Reason::NamesOldRange } else { Reason::ControllerManagerRange };
        let severity = if self.hazard.is_some() { Severity::Risk } else { Severity::Note };
        code.with(severity, ObjectRef::new("ConfigMap", names::key(names::KUBEADM_MAP)), message)
    }

    /// The ClusterConfiguration with the edit made. `None` where the user has a step to take with it, or the text is
    /// not laid out as kubeadm's.
    pub fn edited(&self) -> Option<String> {
        if self.stops_allocation && self.needs_manager {
            return None;
        }
        // These flags win over podSubnet, or have to suit it.
        let needs_range = matches!(self.pod_subnet, PodSubnet::Remove) && !self.config.stops_allocation;
        let is_in_the_way = |flag: &String| {
            flag == "cluster-cidr" || flag.starts_with("node-cidr-mask-size") || needs_range && flag == ALLOCATION_FLAG
        };
        if self.config.manager_flags.iter().any(is_in_the_way) {
            return None;
        }
        let mut config: Value = serde_saphyr::from_str(&self.config.text).ok()?;
        let networking = config.get_mut("networking")?.as_object_mut()?;
        match &self.pod_subnet {
            PodSubnet::Keep => {}
            PodSubnet::Set(wanted) => drop(networking.insert("podSubnet".into(), wanted.as_str().into())),
            PodSubnet::Remove => drop(networking.remove("podSubnet")),
        }
        if self.stops_allocation {
            let manager = field(&mut config, "controllerManager", json!({}))?;
            if self.config.has_args_map {
                field(manager, "extraArgs", json!({}))?.as_object_mut()?.insert(ALLOCATION_FLAG.into(), "false".into());
            } else {
                let args = field(manager, "extraArgs", json!([]))?.as_array_mut()?;
                args.retain(|arg| arg["name"] != ALLOCATION_FLAG);
                args.push(json!({"name": ALLOCATION_FLAG, "value": "false"}));
            }
        }
        let text = serde_saphyr::to_string(&config).ok()?;
        (text != self.config.text).then_some(text)
    }
}

/// A field of an object, made `empty` if it is missing.
fn field<'v>(object: &'v mut Value, name: &str, empty: Value) -> Option<&'v mut Value> {
    let value = object.as_object_mut()?.entry(name).or_insert(Value::Null);
    if value.is_null() {
        *value = empty;
    }
    Some(value)
}
