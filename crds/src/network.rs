//! A pod network as a value: validated, defaulted and in one canonical form.

use std::fmt;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cidr::{self, CidrError, Family};
use crate::{AddonType, NetworkConfigSpec, TargetError, rules};

/// Builtin's prefix length for a node's IPv4 subnet.
pub const DEFAULT_MASK_V4: u8 = 24;
/// Builtin's prefix length for a node's IPv6 subnet.
pub const DEFAULT_MASK_V6: u8 = 64;

/// The ranges, node masks and addon of a pod network.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Network {
    /// The ranges, in the order of their addresses, IPv4 first.
    #[schemars(with = "Vec<String>")]
    pub cidrs: Vec<IpNet>,
    /// Prefix length of each node's IPv4 subnet.
    #[serde(default, rename = "nodeMaskSizeIPv4", skip_serializing_if = "Option::is_none")]
    pub node_mask_size_ipv4: Option<u8>,
    /// Prefix length of each node's IPv6 subnet.
    #[serde(default, rename = "nodeMaskSizeIPv6", skip_serializing_if = "Option::is_none")]
    pub node_mask_size_ipv6: Option<u8>,
    /// The addon that carries the traffic.
    pub addon: AddonType,
}

/// Why a spec does not describe a network.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SpecError {
    #[error("spec.{0}: {1}")]
    Range(&'static str, CidrError),
    #[error("spec.podNetwork.cidrs: the list is empty: give a pod range, such as 10.244.0.0/16")]
    Empty,
    #[error("spec.podNetwork.cidrs: Weave carries IPv4 only: remove the IPv6 range, or use the Builtin addon")]
    WeaveFamily,
    #[error("spec.addon.mtu: Flannel detects its own MTU: remove addon.mtu")]
    FlannelMtu,
    #[error("spec.addon.mtu: Calico's MTU is set in its own install: remove addon.mtu")]
    CalicoMtu,
    #[error("spec.addon.mtu: an External addon's MTU is set in its own install: remove addon.mtu")]
    ExternalMtu,
    #[error("spec.addon.external: {}", rules::NO_DAEMON_SET)]
    NoDaemonSet,
    #[error("spec.addon.external.daemonSet: {0:?} is no name of an object: use lower-case letters, digits, - and .")]
    DaemonSetName(String),
    #[error("spec.podNetwork.cidrs: {0} and {1} are {why}", why = rules::SAME_FAMILY)]
    SameFamily(IpNet, IpNet),
    #[error("spec.podNetwork.cidrs: {0} and {1} overlap: keep the wider one")]
    Overlap(IpNet, IpNet),
    #[error("spec.podNetwork.nodeMaskSize{0}: {1} is out of bounds: use {2} to {3}")]
    Mask(Family, u8, u8, u8),
    #[error(
        "spec.podNetwork: {0} is smaller than the /{1} that one node gets: use a wider range, or raise nodeMaskSize{2}"
    )]
    SmallerThanMask(IpNet, u8, Family),
    #[error(transparent)]
    Target(#[from] TargetError),
    #[error(transparent)]
    Entry(#[from] crate::EntryError),
}

impl Network {
    /// The network that a spec asks for. Checks every range and target in the spec.
    pub fn from_spec(spec: &NetworkConfigSpec) -> Result<Self, SpecError> {
        for (field, texts) in [
            ("serviceCIDRs", &spec.service_cidrs),
            ("reservedCIDRs", &spec.reserved_cidrs),
            ("nonMasqueradeCIDRs", &spec.non_masquerade_cidrs),
            ("tunnelSourceCIDRs", &spec.tunnel_source_cidrs),
        ] {
            texts.iter().try_for_each(|text| cidr::parse(text).map(drop)).map_err(|e| SpecError::Range(field, e))?;
        }
        spec.checks.validate()?;
        spec.migration.validate()?;
        match spec.addon.mtu.map(|_| spec.addon.kind) {
            Some(AddonType::Flannel) => return Err(SpecError::FlannelMtu),
            Some(AddonType::Calico) => return Err(SpecError::CalicoMtu),
            Some(AddonType::External) => return Err(SpecError::ExternalMtu),
            _ => {}
        }
        if spec.addon.kind == AddonType::External {
            let set = &spec.addon.external.as_ref().ok_or(SpecError::NoDaemonSet)?.daemon_set;
            let is_bad = |name: &&String| rules::first_broken(&[(rules::OBJECT_NAME.into(), "")], name).is_some();
            if let Some(bad) = [&set.namespace, &set.name].into_iter().find(is_bad) {
                return Err(SpecError::DaemonSetName(bad.clone()));
            }
        }
        let pods = &spec.pod_network;
        let mut network = Self { addon: spec.addon.kind, ..Self::default() };
        for text in &pods.cidrs {
            let range = cidr::parse_pod_range(text).map_err(|error| SpecError::Range("podNetwork.cidrs", error))?;
            let family = Family::of_range(range);
            if let Some(other) = network.cidrs.iter().find(|other| cidr::overlaps(**other, range)) {
                return Err(SpecError::Overlap(*other, range));
            }
            if network.addon != AddonType::Builtin
                && let Some(other) = network.range(family)
            {
                return Err(SpecError::SameFamily(other, range));
            }
            let given = if family == Family::V4 { pods.node_mask_size_ipv4 } else { pods.node_mask_size_ipv6 };
            let (mask, (least, most)) = (given.unwrap_or(network.mask(family)), network.addon.mask_bounds(family));
            if !(least..=most).contains(&mask) {
                return Err(SpecError::Mask(family, mask, least, most));
            }
            if range.prefix_len() > mask {
                return Err(SpecError::SmallerThanMask(range, mask, family));
            }
            if spec.addon.kind == AddonType::Weave && family == Family::V6 {
                return Err(SpecError::WeaveFamily);
            }
            let has_mask = !matches!(spec.addon.kind, AddonType::Weave | AddonType::External);
            network.add(range, has_mask.then_some(mask));
        }
        if network.cidrs.is_empty() { Err(SpecError::Empty) } else { Ok(network) }
    }

    /// Adds a range, with its family's node mask.
    pub fn add(&mut self, range: IpNet, mask: Option<u8>) {
        match Family::of_range(range) {
            Family::V4 => self.node_mask_size_ipv4 = mask,
            Family::V6 => self.node_mask_size_ipv6 = mask,
        }
        self.cidrs.push(range);
        self.cidrs.sort();
    }

    /// The range of one family, or the lowest of several.
    pub fn range(&self, family: Family) -> Option<IpNet> {
        self.ranges(family).next()
    }

    /// Every range of one family.
    pub fn ranges(&self, family: Family) -> impl Iterator<Item = IpNet> + Clone {
        self.cidrs.iter().copied().filter(move |range| Family::of_range(*range) == family)
    }

    /// The families that pods have addresses in.
    pub fn families(&self) -> Vec<Family> {
        [Family::V4, Family::V6].into_iter().filter(|family| self.range(*family).is_some()).collect()
    }

    /// Whether some family has more than one range.
    pub fn has_several_ranges(&self) -> bool {
        [Family::V4, Family::V6].into_iter().any(|family| self.ranges(family).nth(1).is_some())
    }

    /// See [`AddonType::has_subnets`].
    pub fn has_subnets(&self) -> bool {
        self.addon.has_subnets()
    }

    /// The families in which each node needs a subnet.
    pub fn subnet_families(&self) -> Vec<Family> {
        if self.has_subnets() { self.families() } else { Vec::new() }
    }

    /// The prefix length of a node's subnet in one family.
    pub fn mask(&self, family: Family) -> u8 {
        let given = if family == Family::V4 { self.node_mask_size_ipv4 } else { self.node_mask_size_ipv6 };
        given.unwrap_or(self.addon.default_mask(family))
    }

    /// How many nodes' subnets `range` holds, up to the largest integer that JSON carries exactly.
    pub fn subnet_count(&self, range: IpNet) -> u64 {
        1 << self.mask(Family::of_range(range)).saturating_sub(range.prefix_len()).min(53)
    }

    /// Whether every subnet of `other` in one family fits this network too.
    pub fn widens(&self, other: &Self, family: Family) -> bool {
        let is_held = |old: IpNet| self.cidrs.iter().any(|new| new.contains(&old));
        let holds = other.range(family).is_some() && other.ranges(family).all(is_held);
        holds && self.has_subnets() && self.addon == other.addon && self.mask(family) == other.mask(family)
    }

    /// Whether a node may keep `subnet` in this network: it is inside a range and has the node mask.
    pub fn fits(&self, subnet: IpNet) -> bool {
        self.has_subnets()
            && subnet.prefix_len() == self.mask(Family::of_range(subnet))
            && self.cidrs.iter().any(|r| r.contains(&subnet))
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.has_subnets() {
            return write!(f, "{} ({:?})", cidr::join(&self.cidrs), self.addon);
        }
        let ranges =
            self.cidrs.iter().map(|range| format!("{range} (/{} per node)", self.mask(Family::of_range(*range))));
        f.write_str(&ranges.collect::<Vec<_>>().join(" and "))
    }
}
