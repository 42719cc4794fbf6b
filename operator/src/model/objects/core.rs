//! Kubernetes objects, cut down to what decisions need.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use arcstr::ArcStr;
use ipnet::IpNet;
use podnet_crds::cidr::{self, Family};
use podnet_crds::{AddonType, NetworkConfigSpec, NetworkConfigStatus, NodeNetworkStatus, Subnet, SubnetState};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Addresses, Mention, NodeLabels};
use crate::model::{Data, Labels, Lineage, Owner, Part, ProxyRecord, Stamp, Stored, Time, Uid, stored_range};
use crate::names;

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub uid: String,
    pub generation: i64,
    /// The spec, or why this release cannot read it.
    pub spec: Result<NetworkConfigSpec, String>,
    pub status: NetworkConfigStatus,
    /// The hosts that the user has declared gone for good after a restore of etcd.
    pub gone: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub uid: String,
    pub created: Time,
    pub labels: NodeLabels,
    /// Its label says that it does not run Linux.
    pub has_other_os: bool,
    pub taints: Vec<Taint>,
    pub cordon: Cordon,
    /// Since when podnet has kept it out of load balancers.
    pub unbalanced_since: Option<Stamp>,
    /// Internal addresses first.
    pub addresses: Vec<IpAddr>,
    /// `spec.podCIDRs`, unparsed: the API accepts forms that podnet does not.
    pub pod_cidrs: Vec<String>,
    /// The copy of its subnets in an annotation.
    pub mirror: Vec<Subnet>,
    /// The pod addresses that its addon gave to its tunnels.
    pub tunnel_addresses: Vec<IpAddr>,
    /// When the addon last wrote them.
    pub tunnels_written: Time,
    pub kubelet: Kubelet,
    pub network_unavailable: Option<bool>,
    pub pod_capacity: Option<u32>,
    pub has_finalizer: bool,
    pub deleting: bool,
    /// What would destroy or replace the machine if the Node were deleted.
    pub machine_manager: Option<&'static str>,
    /// Where its distribution keeps containerd's config. `None` with another runtime.
    pub containerd_dir: Option<&'static str>,
    pub cut_off: Option<Box<CutOff>>,
    /// The command line of a k3s or RKE2 server, which runs Kubernetes' components in one process.
    pub server: Option<Box<Server>>,
}

/// Whether a node is cordoned, and by whom.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Cordon {
    #[default]
    None,
    Others,
    Ours,
    /// It has podnet's mark, but someone has lifted that cordon or made their own.
    Overruled,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Server {
    pub is_k3s: bool,
    pub words: Vec<String>,
}

/// The pods that `podnet uninstall` left on a node. Their addresses are no sign of another addon.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CutOff {
    pub addon: AddonType,
    /// When the newest of them was created.
    pub newest: Time,
    pub addresses: Vec<IpAddr>,
}

impl Node {
    /// The `podCIDRs` that can be read.
    pub fn own_subnets(&self) -> impl Iterator<Item = IpNet> {
        self.pod_cidrs.iter().filter_map(|text| stored_range(text))
    }

    /// Whether a pod of this node is one that an uninstall cut off.
    pub fn has_cut_off(&self, pod: &Pod) -> bool {
        self.cut_off.as_ref().is_some_and(|cut_off| {
            pod.is_addressed() && pod.created.time() <= cut_off.newest && cut_off.addresses.contains(&pod.addresses[0])
        })
    }
}

/// A Node's Ready condition.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Kubelet {
    #[default]
    Ready,
    NotReady(String),
    Unreachable,
}

impl Kubelet {
    /// Whether the runtime has found no CNI config. kubelet gives the runtime's reason only inside its message.
    pub fn lacks_network(&self) -> bool {
        matches!(self, Self::NotReady(why) if why.contains("NetworkPluginNotReady"))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeNetwork {
    pub generation: i64,
    /// What the operator last wrote, from the annotation that goes with each write.
    pub subnets: Vec<Subnet>,
    /// The spec no longer says that.
    pub edited: bool,
    pub written: Time,
    pub report: Option<NodeNetworkStatus>,
    pub reported: Time,
}

/// The most subnets that a NodeNetwork holds.
pub const SUBNET_LIMIT: usize = 16;

/// Subnets as annotation text: `10.244.1.0/24=Draining,100.96.1.0/24=Active`.
pub fn subnets_to_text(subnets: &[Subnet]) -> String {
    subnets.iter().map(|subnet| format!("{}={}", subnet.cidr, subnet.state.id())).collect::<Vec<_>>().join(",")
}

/// Reads what [`subnets_to_text`] wrote.
pub fn subnets_from_text(text: &str) -> Option<Vec<Subnet>> {
    let subnet = |item: &str| {
        let (range, state) = item.split_once('=')?;
        let states = [SubnetState::Staged, SubnetState::Active, SubnetState::Draining];
        let state = states.into_iter().find(|known| known.id() == state)?;
        Some(Subnet { cidr: podnet_crds::cidr::parse(range).ok()?, state })
    };
    text.split_terminator(',').take(SUBNET_LIMIT).map(subnet).collect()
}

/// Most of the operator's memory is these.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub uid: Uid,
    pub node: ArcStr,
    pub created: Stamp,
    pub addresses: Addresses,
    pub ready: bool,
    /// When its Ready condition last changed, or else when it was created.
    pub since: Stamp,
    /// When its grace period ends.
    pub deletion: Option<Stamp>,
    /// Succeeded or Failed. Its address, though still in its status, is free.
    pub finished: bool,
    /// How often its most restarted container has been started again.
    pub restarts: u8,
    /// A container that does not run, or the scheduler's reason for giving it no node. For a workload's pod, an ordinary
    /// start is left out.
    pub waiting: Option<Box<Waiting>>,
    pub template: Arc<PodTemplate>,
}

const _: () = assert!(size_of::<Pod>() <= 80, "each eight bytes more cost a large cluster a megabyte");

/// Why a container does not run, as kubelet puts it.
#[derive(Clone, Debug, PartialEq)]
pub struct Waiting {
    pub reason: String,
    pub message: String,
}

/// What kubelet's reasons come down to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WaitingReason {
    Starting,
    Image,
    CrashLoop,
    Other,
}

impl Waiting {
    /// The reason of a container that has ended, and that kubelet has yet to start again.
    pub const EXITED: &str = "Exited";

    pub fn has_exited(&self) -> bool {
        self.reason == Self::EXITED
    }

    pub fn cause(&self) -> WaitingReason {
        match self.reason.as_str() {
            "ContainerCreating" | "PodInitializing" => WaitingReason::Starting,
            "ErrImagePull" | "ErrImageNeverPull" | "ImagePullBackOff" | "ImageInspectError" | "InvalidImageName" => {
                WaitingReason::Image
            }
            "CrashLoopBackOff" => WaitingReason::CrashLoop,
            _ => WaitingReason::Other,
        }
    }
}

/// What the replicas of a workload have in common, held once.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodTemplate {
    pub namespace: String,
    pub labels: Labels,
    pub owner: Option<Owner>,
    pub host_network: bool,
    /// The mirror of a static pod.
    pub mirror: bool,
    /// The `emptyDir` volumes that may hold the workload's own data.
    pub local_data: Vec<String>,
    /// Why a second replica is no answer to its restart.
    pub single_replica_cause: Option<SingleReplicaCause>,
    /// The annotation with which its owner keeps its restart for themselves.
    pub hold: Option<&'static str>,
    /// Some container has no `preStop` hook that delays its SIGTERM.
    pub stops_at_once: bool,
    /// Some container has no readiness probe, and so is ready as soon as it runs.
    pub lacks_probe: bool,
    /// It ends by itself, as a Job's pod does, and a restart would lose its work.
    pub runs_to_completion: bool,
    pub has_host_port: bool,
    /// Its `nodeSelector`, required node affinity and `tolerations`, as in a pod spec. Null where it has none.
    pub placement: Value,
    /// A digest of each setting from its template. Kept where nothing else says which template it came from.
    pub settings: Vec<String>,
    pub mentions: Vec<Mention>,
    /// The pools or addresses that it asks its addon for.
    pub pins: Vec<String>,
    /// Its node selector. Kept for podnet's own pods.
    pub node_selector: Labels,
    /// The command line of kube-proxy or the controller manager.
    pub component: Option<(Component, Vec<String>)>,
    /// Where kube-proxy's `--config` comes from.
    pub config: Option<Box<ConfigSource>>,
}

/// What a container has at the path of its configuration.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ConfigSource {
    /// The ConfigMap with this name.
    Map(String),
    /// A file that podnet cannot read, such as one on the host.
    Hidden,
}

/// Why a pod runs alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SingleReplicaCause {
    /// It is a controller that is built to, and no traffic goes through it.
    Controller,
    /// It has a persistent volume.
    Volume,
}

/// A Kubernetes component whose flags name the pod range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Component {
    KubeProxy,
    ControllerManager,
}

impl PodTemplate {
    /// Whether a DaemonSet owns such pods.
    pub fn is_daemon(&self) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.kind == "DaemonSet")
    }
}

impl Pod {
    /// Whether it is on a node, and kubelet has yet to give it a network.
    pub fn lacks_sandbox(&self) -> bool {
        !self.node.is_empty() && self.addresses.is_empty()
    }

    /// Whether it holds an address on the pod network.
    pub fn is_addressed(&self) -> bool {
        !self.template.host_network && !self.finished && !self.addresses.is_empty()
    }

    /// Whether it is ready, and is not being deleted.
    pub fn is_serving(&self) -> bool {
        self.ready && self.deletion.is_none()
    }

    /// Whether it is one of podnet's pods with this name label.
    pub fn is(&self, name: &str) -> bool {
        self.template.namespace == names::NAMESPACE
            && self.template.labels.get(names::NAME_LABEL).is_some_and(|n| n == name)
    }

    /// Whether it belongs to this DaemonSet, in whichever namespace.
    pub fn is_of(&self, daemon_set: &str) -> bool {
        self.template.owner.as_ref().is_some_and(|owner| owner.name == daemon_set && owner.kind == "DaemonSet")
    }

    /// Whether a container lacks its image, or keeps crashing.
    pub fn cannot_start(&self) -> bool {
        self.waiting.as_deref().is_some_and(|it| matches!(it.cause(), WaitingReason::Image | WaitingReason::CrashLoop))
    }

    /// Whether it is one of a migration's probe pods.
    pub fn is_probe(&self) -> bool {
        self.is(names::CONTROL_PROBE) || self.is(names::CANARY_PROBE)
    }

    /// Whether it is that, or a pod that a command of podnet's is about to remove again.
    pub fn is_transient(&self) -> bool {
        self.is_probe() || self.template.labels.contains_key(names::RUN_LABEL)
    }
}

/// A ConfigMap.
#[derive(Clone, Debug, PartialEq)]
pub enum Map {
    State(Stored),
    Peers(Part, Lineage),
    KubeProxy(ProxyConfig),
    Kubeadm(Kubeadm),
    /// An addon's, with the settings that podnet reads.
    Addon(Data),
    /// Any other.
    Other(Vec<Mention>),
}

impl Map {
    /// What one names that is neither podnet's, an addon's nor kube-proxy's.
    pub fn mentions(&self) -> &[Mention] {
        match self {
            Self::Other(mentions) | Self::Kubeadm(Kubeadm { mentions, .. }) => mentions,
            _ => &[],
        }
    }
}

/// kubeadm's ClusterConfiguration, from which each upgrade writes the components' settings again.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Kubeadm {
    pub text: String,
    pub pod_subnet: Vec<IpNet>,
    /// Its `extraArgs` turn the controller manager's allocation off.
    pub stops_allocation: bool,
    /// The names of the controller manager's `extraArgs`.
    pub manager_flags: Vec<String>,
    /// `extraArgs` is a map, as before `v1beta4`, and not a list.
    pub has_args_map: bool,
    pub mentions: Vec<Mention>,
}

/// kube-proxy's configuration file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProxyConfig {
    pub text: String,
    pub range: String,
    pub local_mode: String,
    /// It is where kubeadm keeps it, which is the one place that podnet may edit.
    pub is_kubeadms: bool,
    /// One line holds the range, so that podnet could change it alone.
    pub has_range_line: bool,
    pub changed: Time,
}

/// Whether kube-proxy, given the comma list `setting`, would take pods in one of `ranges` for outsiders.
pub fn misses<'a>(setting: &str, ranges: impl IntoIterator<Item = &'a IpNet>) -> bool {
    let known = cidr::split(setting);
    let misses =
        |range: &IpNet| known.iter().any(|k| Family::of_range(*k) == Family::of_range(*range) && !k.contains(range));
    ranges.into_iter().any(misses)
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DaemonSet {
    pub uid: String,
    pub created: Time,
    pub generation: i64,
    /// Its controller has seen this generation.
    pub observed: bool,
    /// How many nodes lack a current pod, plus how many lack an available one.
    pub outdated: u32,
    pub rolling_update: bool,
    pub min_ready_seconds: i32,
    pub restarted_for: String,
    /// For kube-proxy's: its settings from before a migration.
    pub original: Option<ProxyRecord>,
    /// For one of podnet's: the revision of its new pods.
    pub revision: Option<String>,
    /// Something other than podnet's apply owns part of the spec.
    pub shared: bool,
    /// podnet rendered it.
    pub managed: bool,
    /// For an addon's: its pod spec, and the settings that podnet noted on it.
    pub pod: Option<Value>,
    pub settings: Option<String>,
    /// For one that runs kube-proxy: the `component` and `config` of its pods.
    pub proxy: Option<Box<PodTemplate>>,
}

/// An admission webhook that a Service serves.
#[derive(Clone, Debug, PartialEq)]
pub struct Webhook {
    pub name: String,
    /// The Service's key.
    pub service: String,
    pub fails_closed: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Service {
    /// Each cluster IP with the first port.
    pub sockets: Vec<SocketAddr>,
    /// The families of its addresses and endpoints. A headless Service has them too.
    pub families: Vec<Family>,
    pub mentions: Vec<Mention>,
    /// It serves the cluster's DNS.
    pub is_dns: bool,
    /// It has no cluster IP, so kube-proxy sends nothing to its pods.
    pub is_headless: bool,
    /// A traffic policy keeps some of its calls to the pods of the node that they arrive on.
    pub is_local: bool,
    pub is_load_balancer: bool,
}

/// An EndpointSlice.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Endpoints {
    /// It is a copy of its Service's Endpoints object, which is where to change it.
    pub is_mirror: bool,
    /// The Service's key.
    pub service: String,
    pub addresses: Vec<IpAddr>,
    pub any_ready: bool,
    /// Those of the addresses that are no pod's.
    pub outside: Vec<IpAddr>,
}

/// One of podnet's CRDs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Definition {
    pub uid: String,
    pub generation: i64,
    pub revision: u32,
    pub deleting: bool,
}
