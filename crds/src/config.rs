//! `NetworkConfig`: what the user asks for.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Amount, Checks, MigrationSpec, NetworkConfigStatus, rules};

/// The pod network that the cluster should have.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "podnet.dev", version = "v1alpha1", kind = "NetworkConfig", status = "NetworkConfigStatus")]
#[kube(derive = "PartialEq", category = "podnet")]
#[kube(doc = "The cluster's pod network: its range, the addon that carries it, and how changes roll out.")]
#[schemars(extend("x-kubernetes-validations" = rules::addon_rules()))]
#[serde(rename_all = "camelCase")]
pub struct NetworkConfigSpec {
    /// The addresses that pods get. Changing this plans a migration, which waits for approval.
    pub pod_network: PodNetwork,
    /// Service ranges to keep clear of, beyond those discovered from ServiceCIDR objects.
    #[serde(default, rename = "serviceCIDRs", skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "rules::ranges")]
    pub service_cidrs: Vec<String>,
    /// Ranges that pods must never use, such as the VPC, a VPN or a peered cluster.
    #[serde(default, rename = "reservedCIDRs", skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "rules::ranges")]
    pub reserved_cidrs: Vec<String>,
    /// Destinations that see a pod's own address instead of its node's. May enclose pods and Services. Builtin only.
    #[serde(default, rename = "nonMasqueradeCIDRs", skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "rules::ranges")]
    pub non_masquerade_cidrs: Vec<String>,
    /// Sources that may send into podnet's tunnels beside the Nodes' own addresses, such as a NAT between two sites.
    #[serde(default, rename = "tunnelSourceCIDRs", skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "rules::ranges")]
    pub tunnel_source_cidrs: Vec<String>,
    /// The first Ready waits for this many ready nodes. A later scale-down does not undo it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 1_000_000))]
    pub expected_nodes: Option<u32>,
    /// The podnet agent, which runs on every node.
    #[serde(default)]
    pub agent: Agent,
    /// What carries pod traffic, and on which nodes.
    #[serde(default)]
    pub addon: Addon,
    /// How real traffic is tested, at rest and in a migration.
    #[serde(default)]
    pub checks: Checks,
    /// How a changed addon pod reaches the nodes.
    #[serde(default)]
    pub rollout: Rollout,
    /// Approval and pace of a move to another range.
    #[serde(default)]
    pub migration: MigrationSpec,
}

/// The pod ranges and the size of each node's share.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = rules::mask_rules()))]
pub struct PodNetwork {
    /// The ranges, such as 10.244.0.0/16. Builtin takes several of an IP family, and the other addons one.
    #[schemars(schema_with = "rules::pod_ranges")]
    pub cidrs: Vec<String>,
    /// Prefix length of each node's IPv4 subnet, or of Calico's blocks. Unset, it is 24, or 26 for Calico.
    #[serde(default, rename = "nodeMaskSizeIPv4", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 8, max = 29))]
    pub node_mask_size_ipv4: Option<u8>,
    /// Prefix length of each node's IPv6 subnet, or of Calico's blocks. Unset, it is 64, or 122 for Calico.
    #[serde(default, rename = "nodeMaskSizeIPv6", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 16, max = 125))]
    pub node_mask_size_ipv6: Option<u8>,
}

/// Settings of the agent's pods.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Agent {
    /// The agent's image. Empty means the operator's own.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(pattern(r"^\S*$"), length(max = 512))]
    pub image: String,
    /// Compute resources of the agent's container. Unset, it requests 10m of CPU and 32Mi of memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,
}

/// Requests and limits of a container.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Resources {
    /// What the scheduler sets aside, by resource name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "rules::quantities")]
    pub requests: BTreeMap<String, IntOrString>,
    /// The most the container may use, by resource name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "rules::quantities")]
    pub limits: BTreeMap<String, IntOrString>,
}

/// The network addon.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Addon {
    /// Which addon carries pod traffic. You install Calico, whose pools podnet moves, and an External one.
    #[serde(rename = "type")]
    pub kind: AddonType,
    /// Take over an install of Weave or Flannel that podnet did not make, keeping its settings. Its range is then what is applied.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub adopt: bool,
    /// Settings of Weave Net. Unset fields take an adopted install's values.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weave: Option<Weave>,
    /// Settings of Flannel. Unset fields take an adopted install's values.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flannel: Option<Flannel>,
    /// Settings of the Builtin addon.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub builtin: Option<Builtin>,
    /// An addon that podnet does not know. The type External needs it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external: Option<External>,
    /// Where the hosts keep CNI files. Unset, podnet goes by containerd's config.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cni: Option<Cni>,
    /// MTU of pod interfaces. Unset, Builtin uses the most that each node's link carries; a change reaches its running pods. Fixed once Weave is applied. Not for Flannel, Calico or External.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 576, max = 65000))]
    pub mtu: Option<u32>,
    /// Only Linux nodes with all these labels get the pod network. The rest count as excluded.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "rules::labels")]
    pub node_selector: BTreeMap<String, String>,
    /// Taints that the addon tolerates; nodes with others count as excluded. Empty tolerates all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub tolerations: Vec<Toleration>,
    /// Secrets in kube-system for pulling the addon's images.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub image_pull_secrets: Vec<SecretName>,
}

impl Addon {
    /// Who allocates for Flannel, defaulted.
    pub fn node_allocator(&self) -> NodeAllocator {
        self.flannel.as_ref().map(|flannel| flannel.node_allocator).unwrap_or_default()
    }

    /// How Flannel's nodes change range, defaulted.
    pub fn migrate_by(&self) -> MigrateBy {
        self.flannel.as_ref().map(|flannel| flannel.migrate_by).unwrap_or_default()
    }

    /// The Builtin backend, defaulted.
    pub fn backend(&self) -> Backend {
        self.builtin.as_ref().map(|builtin| builtin.backend).unwrap_or_default()
    }

    /// Whether Builtin is to enforce NetworkPolicy, if the spec says.
    pub fn network_policy(&self) -> Option<bool> {
        self.builtin.as_ref()?.network_policy
    }

    /// The image of Builtin's policy engine, defaulted.
    pub fn policy_image(&self) -> &str {
        self.builtin.as_ref().and_then(|builtin| builtin.policy_image.as_deref()).unwrap_or(DEFAULT_POLICY_IMAGE)
    }
}

/// The default of [`Builtin::policy_image`].
pub const DEFAULT_POLICY_IMAGE: &str = "registry.k8s.io/networking/kube-network-policies:v1.1.1";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AddonType {
    #[default]
    Builtin,
    Weave,
    Flannel,
    Calico,
    External,
}

impl AddonType {
    /// Its spelling in plan ids, roles and labels, which no release may change.
    pub const fn id(self) -> &'static str {
        match self {
            Self::Builtin => "Builtin",
            Self::Weave => "Weave",
            Self::Flannel => "Flannel",
            Self::Calico => "Calico",
            Self::External => "External",
        }
    }
}

/// An absolute path, with no `..` and nothing that a shell or a mount would read as more than a name.
pub const DIRECTORY_PATTERN: &str = "^(/[.]?[A-Za-z0-9_@+-][A-Za-z0-9._@+-]*)+/?$";

/// The directories in which the container runtime looks for CNI files.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Cni {
    /// The plugins' directory, as an absolute path without spaces or `..`. It is /opt/cni/bin on most hosts.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "rules::directory")]
    pub bin_dir: Option<String>,
    /// The configs' directory, as an absolute path without spaces or `..`. It is /etc/cni/net.d on most hosts.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "rules::directory")]
    pub conf_dir: Option<String>,
}

/// Flannel, which takes each node's subnet from Node.spec.podCIDR.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Flannel {
    /// flanneld's image. Unset, it is ghcr.io/flannel-io/flannel:v0.28.9.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(r"^\S+$"), length(max = 512))]
    pub image: Option<String>,
    /// The CNI plugin's image. Unset, it is ghcr.io/flannel-io/flannel-cni-plugin:v1.9.1-flannel3.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(r"^\S+$"), length(max = 512))]
    pub plugin_image: Option<String>,
    /// Flannel's vxlan or host-gw. Unset, it is VXLAN. Fixed once applied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backend: Option<Backend>,
    /// Who gives a new Node its podCIDR. There must be only one, and a move to a new range needs Podnet.
    pub node_allocator: NodeAllocator,
    /// Recreation deletes and creates each Node object. Replacement waits for you to replace the machines.
    pub migrate_by: MigrateBy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum NodeAllocator {
    #[default]
    ControllerManager,
    Podnet,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum MigrateBy {
    #[default]
    Recreation,
    Replacement,
}

/// Weave Net, from its maintained fork.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Weave {
    /// The router's image. Unset, it is rajchaudhuri/weave-kube:2.9.0.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(r"^\S+$"), length(max = 512))]
    pub image: Option<String>,
    /// The policy controller's image. Unset, it is rajchaudhuri/weave-npc:2.9.0.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(r"^\S+$"), length(max = 512))]
    pub policy_image: Option<String>,
    /// The password that encrypts traffic between nodes. Fixed once applied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password_secret: Option<SecretKey>,
    /// Whether NetworkPolicies are enforced. Unset, they are. Fixed once applied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network_policy: Option<bool>,
    /// Whether the kernel's Open vSwitch datapath carries the traffic. Unset, it does. Fixed once applied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fast_datapath: Option<bool>,
}

/// One key of a Secret in kube-system.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretKey {
    /// The Secret's name.
    pub name: String,
    /// The key.
    pub key: String,
}

/// The reference CNI plugins, with routes and masquerade from the agent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Builtin {
    /// VXLAN tunnels over UDP 4789. HostGateway routes directly, and needs all nodes on one link. A change waits for approval.
    pub backend: Backend,
    /// Whether NetworkPolicies are enforced. Unset, the cluster's first one starts the engine, unless another engine runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network_policy: Option<bool>,
    /// The image of the engine, kube-network-policies. Unset, it is registry.k8s.io/networking/kube-network-policies:v1.1.1.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(r"^\S+$"), length(max = 512))]
    pub policy_image: Option<String>,
}

/// An addon that something else installs, and that podnet knows only by its DaemonSet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct External {
    /// The DaemonSet that runs the addon on each node, on the host network.
    pub daemon_set: NamespacedName,
}

/// An object in a namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NamespacedName {
    /// Its namespace.
    #[schemars(pattern(rules::OBJECT_NAME), length(max = 63))]
    pub namespace: String,
    /// Its name.
    #[schemars(pattern(rules::OBJECT_NAME), length(max = 253))]
    pub name: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Backend {
    #[default]
    #[serde(rename = "VXLAN")]
    Vxlan,
    HostGateway,
}

impl Backend {
    /// Its spelling in plan ids, which no release may change.
    pub const fn id(self) -> &'static str {
        match self {
            Self::Vxlan => "Vxlan",
            Self::HostGateway => "HostGateway",
        }
    }
}

/// A taint that the addon's pods put up with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Toleration {
    /// The taint's key. Empty, with the operator Exists, matches every key.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub key: String,
    /// Equal compares the value; Exists matches any value.
    pub operator: TolerationOperator,
    /// The taint's value.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub value: String,
    /// NoSchedule, PreferNoSchedule or NoExecute. Empty matches all three.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(pattern("^(NoSchedule|PreferNoSchedule|NoExecute)?$"))]
    pub effect: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TolerationOperator {
    #[default]
    Equal,
    Exists,
}

/// A Secret in kube-system.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretName {
    /// The Secret's name.
    pub name: String,
}

/// The pace of a rollout.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Rollout {
    /// How many nodes may lack a working addon pod at once, as a count or a percentage. One node always goes first.
    pub max_unavailable: Amount,
    /// The config turns Stalled after this many seconds in which no further node became ready.
    #[schemars(range(min = 1, max = 31_536_000))]
    pub progress_deadline_seconds: u32,
    /// Holds the rollout where it is.
    pub paused: bool,
}

impl Default for Rollout {
    fn default() -> Self {
        Self { max_unavailable: Amount::Count(1), progress_deadline_seconds: 600, paused: false }
    }
}
