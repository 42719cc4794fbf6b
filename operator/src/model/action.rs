//! The requests that a decision can ask for.

use ipnet::IpNet;
use podnet_crds::Subnet;
use serde_json::Value;

use super::{KeyedPod, Labels, Lineage, Part, ProxyRecord, Right, Round, ScanOrder, Template, Time, Version, Workload};

/// One request to the API server. A `version` of `None` creates.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Creates or replaces a NodeNetwork.
    PutSubnets { node: String, version: Option<Version>, subnets: Vec<Subnet> },
    /// Frees the subnets of a node that is gone.
    DeleteNodeNetwork { node: String, version: Version },
    /// Writes a part of the peer table.
    Publish { part: Box<Part>, lineage: Lineage, version: Option<Version> },
    /// Copies a node's subnets onto its Node.
    MirrorSubnets { node: String, uid: String, subnets: Vec<Subnet> },
    /// Sets that condition of a Node.
    SetNetworkUnavailable { node: String, uid: String, unavailable: bool, reason: String, message: String },
    /// `is_first` says that the Node has no list of taints yet.
    AddTaint { node: String, version: Version, key: &'static str, effect: &'static str, is_first: bool },
    /// Provided that it is still at `index`.
    RemoveTaint { node: String, key: &'static str, index: usize },
    /// `None` removes the label.
    LabelNode { node: String, uid: String, key: &'static str, value: Option<String> },
    /// Removes the record of the pods that an uninstall left on a node.
    DropCutOff { node: String },
    /// Changes a tracked addon's pool.
    WritePool(Box<PoolWrite>),
    /// `reset` first replaces the DaemonSet's whole spec, since an apply leaves fields that others added.
    ApplyAddon { workload: Box<Workload>, reset: bool },
    /// Deletes the DaemonSet of an adopted install, once podnet's has taken over.
    RemoveAdopted { key: String, uid: String },
    /// For a Node that has none.
    SetPodCidrs { node: String, uid: String, pod_cidrs: Vec<IpNet> },
    /// Saves a Node, deletes it and creates it with other `podCIDRs`.
    RecreateNode { node: String, pod_cidrs: Vec<IpNet> },
    /// The same as a dry run, so that no node is drained for a re-creation that would be refused.
    RehearseRecreation { node: String, pod_cidrs: Vec<IpNet> },
    /// Deletes a ConfigMap in podnet's namespace that has served its purpose.
    DeleteMap { name: String, version: Version },
    /// Deletes an addon that no node uses any more.
    RemoveAddon(Box<Workload>),
    /// Brings one of podnet's CRDs up to this release's.
    ApplyDefinition { name: String },
    /// Deletes a pod of the agent or the addon, so that its DaemonSet starts a current one.
    RestartAgent { key: String, uid: String },
    /// Asks for a pod's eviction, which its budgets may refuse.
    Evict { key: String, uid: String },
    /// Marks a pod as not ready, so that Services stop sending to it, if its eviction would be allowed.
    Withdraw { key: String, uid: String },
    /// Reads what kubelet's events say of the volumes of a pod that does not start.
    ReadFailedMounts { key: String, uid: String },
    /// Has a Deployment restart its pods, by an annotation of its template.
    RollOut { key: String, version: Version, restart_for: String },
    /// Asks whether the operator has these rights.
    ReviewRights(Vec<Right>),
    /// Puts podnet's mark on a Node or takes it off, and with `unschedulable` its cordon too.
    Cordon { node: String, version: Version, marked: bool, unschedulable: Option<bool> },
    /// Takes a Node out of load balancers from this time on, or with `None` puts it back.
    Unbalance { node: String, uid: String, since: Option<Time> },
    /// Searches the cluster for what depends on a range, beside the passes.
    Scan(Box<ScanOrder>),
    /// Starts a probe pod.
    CreateProbe { name: &'static str, node: String, template: Box<Template>, annotations: Labels },
    /// Deletes one at once.
    DeleteProbe { key: String, uid: String },
    /// Has both probe pods try a round.
    RunChecks(Box<Round>),
    /// Replaces kube-proxy's file.
    WriteProxyConfig { version: Version, text: String },
    /// Replaces kubeadm's ClusterConfiguration.
    WriteKubeadmConfig { version: Version, text: String },
    /// Keeps kube-proxy's original settings on its DaemonSet, or with `None` takes them off.
    RecordProxy(Option<ProxyRecord>),
    /// A new `restart_for` restarts kube-proxy's pods through their DaemonSet's own rolling update.
    PatchProxy { restart_for: String, min_ready_seconds: i32 },
}

/// A change to one of a tracked addon's address pools.
#[derive(Clone, Debug, PartialEq)]
pub enum PoolWrite {
    /// Adds a pool.
    Create { name: String, cidr: IpNet, spec: Value },
    /// `spec` is merged into the pool's.
    Edit { name: String, version: Version, spec: Value },
    /// Removes a disabled pool, if it is still there, and its empty blocks, on condition that `range` has no others.
    Remove {
        pool: Option<(String, Version)>,
        /// `None` for a pool that was never enabled.
        range: Option<IpNet>,
        blocks: Vec<(String, Version)>,
        affinities: Vec<(String, Version)>,
    },
}

impl Action {
    /// Whether it disturbs a workload, so that a stale pause or revert could not be made good.
    pub fn disrupts(&self) -> bool {
        matches!(
            self,
            Self::Evict { .. } | Self::Withdraw { .. } | Self::RollOut { .. } | Self::Cordon { marked: true, .. }
        )
    }

    /// The node that it is about, if it names one.
    pub fn node(&self) -> Option<&str> {
        match self {
            Self::PutSubnets { node, .. }
            | Self::DeleteNodeNetwork { node, .. }
            | Self::MirrorSubnets { node, .. }
            | Self::SetNetworkUnavailable { node, .. }
            | Self::AddTaint { node, .. }
            | Self::RemoveTaint { node, .. }
            | Self::LabelNode { node, .. }
            | Self::DropCutOff { node }
            | Self::SetPodCidrs { node, .. }
            | Self::RecreateNode { node, .. }
            | Self::RehearseRecreation { node, .. }
            | Self::Cordon { node, .. }
            | Self::Unbalance { node, .. }
            | Self::CreateProbe { node, .. } => Some(node),
            _ => None,
        }
    }

    /// Has a pod of the agent or the addon replaced.
    pub fn restart((key, pod): KeyedPod) -> Self {
        Self::RestartAgent { key: key.into(), uid: pod.uid.to_string() }
    }
}
