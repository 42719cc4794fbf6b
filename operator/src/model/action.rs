//! The requests that a decision can ask for.

use ipnet::IpNet;
use podnet_crds::Subnet;
use serde_json::Value;

use super::{KeyedPod, Labels, Part, ProxyRecord, Round, Template, Version, Workload};

/// One request to the API server. A `version` of `None` creates.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    PutSubnets {
        node: String,
        version: Option<Version>,
        subnets: Vec<Subnet>,
    },
    DeleteNodeNetwork {
        node: String,
        version: Version,
    },
    Publish {
        part: Part,
        version: Option<Version>,
    },
    MirrorSubnets {
        node: String,
        uid: String,
        subnets: Vec<Subnet>,
    },
    SetNetworkUnavailable {
        node: String,
        uid: String,
        unavailable: bool,
        reason: String,
        message: String,
    },
    AddTaint {
        node: String,
        version: Version,
        key: &'static str,
        effect: &'static str,
        is_first: bool,
    },
    RemoveTaint {
        node: String,
        key: &'static str,
        index: usize,
    },
    /// `None` removes the label.
    LabelNode {
        node: String,
        uid: String,
        key: &'static str,
        value: Option<String>,
    },
    /// Removes the record of the pods that an uninstall left on a node.
    DropCutOff {
        node: String,
    },
    WritePool(Box<PoolWrite>),
    /// `reset` first replaces the DaemonSet's whole spec, since an apply leaves fields that others added.
    ApplyAddon {
        workload: Box<Workload>,
        reset: bool,
    },
    /// Deletes the DaemonSet of an adopted install, once podnet's has taken over.
    RemoveAdopted {
        key: String,
        uid: String,
    },
    SetPodCidrs {
        node: String,
        uid: String,
        pod_cidrs: Vec<IpNet>,
    },
    RecreateNode {
        node: String,
        pod_cidrs: Vec<IpNet>,
    },
    /// The same as a dry run, so that no node is drained for a re-creation that would be refused.
    RehearseRecreation {
        node: String,
        pod_cidrs: Vec<IpNet>,
    },
    DropSavedNode(Version),
    /// Deletes an addon that no node uses any more.
    RemoveAddon(Box<Workload>),
    ApplyDefinition {
        name: String,
    },
    /// Deletes a pod of the agent or the addon, so that its DaemonSet starts a current one.
    RestartAgent {
        key: String,
        uid: String,
    },
    Evict {
        key: String,
        uid: String,
    },
    CreateProbe {
        name: &'static str,
        node: String,
        template: Box<Template>,
        annotations: Labels,
    },
    DeleteProbe {
        key: String,
        uid: String,
    },
    RunChecks(Box<Round>),
    WriteProxyConfig {
        version: Version,
        text: String,
    },
    /// Keeps kube-proxy's original settings on its DaemonSet, or with `None` takes them off.
    RecordProxy(Option<ProxyRecord>),
    /// A new `restart_for` restarts kube-proxy's pods through their DaemonSet's own rolling update.
    PatchProxy {
        restart_for: String,
        min_ready_seconds: i32,
    },
}

/// A change to one of a tracked addon's address pools.
#[derive(Clone, Debug, PartialEq)]
pub enum PoolWrite {
    Create {
        name: String,
        cidr: IpNet,
        spec: Value,
    },
    /// `spec` is merged into the pool's.
    Edit {
        name: String,
        version: Version,
        spec: Value,
    },
    /// Removes a disabled pool, if it is still there, and its empty blocks.
    Remove {
        pool: Option<(String, Version)>,
        blocks: Vec<(String, Version)>,
        affinities: Vec<(String, Version)>,
    },
}

impl Action {
    /// Has a pod of the agent or the addon replaced.
    pub fn restart((key, pod): KeyedPod) -> Self {
        Self::RestartAgent { key: key.into(), uid: pod.uid.clone() }
    }
}
