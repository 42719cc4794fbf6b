//! Why something is as it is: findings about a spec, obstacles to progress, and the words that name their causes.

use std::fmt;

use podnet_crds::Severity;
use serde::Serialize;

use super::ObjectRef;

/// A stable word for a cause. Each variant's name is API: it shows in the status, and users put it in `acceptedRisks`.
#[derive(Clone, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
pub enum Reason {
    // Findings.
    InvalidSpec,
    OverlapsServiceCIDR,
    OverlapsNodeAddress,
    OverlapsReservedCIDR,
    OverlapsHostRoute,
    RangeTooSmall,
    FamilyChange,
    BackendChange,
    AddonSettingChange,
    UnsupportedAddonChange,
    NestedRange,
    NodeRecreation,
    Downtime,
    UnencryptedTransit,
    NetworkPolicyEnforcement,
    DeadPeer,
    AddonNotFound,
    UnsupportedInstall,
    PoolMismatch,
    OverlapsPool,
    PinnedToPool,
    BGPPeers,
    PoolOwner,
    OtherPool,
    OrphanedBlock,
    ForeignNetwork,
    StateLost,
    StateUnreadable,
    ControllerManagerRange,
    KubeProxyRange,
    DisruptionBudget,
    SingleReplica,
    BarePod,
    StaticPod,
    LocalStorage,
    RunningJob,
    BlockingWebhook,
    NetworkPolicyRange,
    NamesOldRange,
    NodePodCIDR,
    MigrationQueued,
    CheckInconclusive,
    Unknown,
    CannotObserve,
    NodeExcluded,
    StoreRestored,
    // How the whole network stands.
    NetworkReady,
    WaitingForNodes,
    NodesNotReady,
    RollingOut,
    RolloutPaused,
    RolloutDeadlineExceeded,
    AddonRefused,
    AwaitingApproval,
    RiskNotAccepted,
    Migrating,
    RollingBack,
    MigrationPaused,
    MigrationDeadlineExceeded,
    AwaitingPoolOwner,
    AwaitingReplacement,
    CheckFailed,
    NothingApplied,
    NoNodeWorks,
    PodNetworkWorks,
    NoFault,
    NotMigrating,
    // Why a node is not ready.
    NodeUnreachable,
    KubeletNotReady,
    NoAddress,
    NoSubnet,
    RangeFull,
    AgentMissing,
    AgentStarting,
    AgentSilent,
    AddonMissing,
    AddonStarting,
    AddonDown,
    ImagePull,
    CrashLoop,
    Syncing,
    Outdated,
    Moving,
    PodsCutOff,
    CNIDirectory,
    NoTunnelAddress,
    HostSetupFailed,
    InvalidMTU,
    Isolated,
    PeerNotRoutable,
    TransitFailed,
    ForwardingBlocked,
    RouteConflict,
    PodDetached,
    AddressesExhausted,
    ForeignCNIConfig,
    WrongRange,
    AwaitingRing,
    SplitRing,
    // What a migration waits for.
    RoutesPending,
    NodeDeleted,
    AdoptionPending,
    PoolPending,
    KubeProxyRestarting,
    KubeProxyUnmanageable,
    NoProbeNode,
    ProbeStarting,
    ProbeUnreachable,
    Checking,
    SilentPod,
    Switching,
    Draining,
    Leaving,
    Recreating,
    Joining,
    Probing,
    ControlPlaneSettling,
    RuntimeNotSwitched,
    JobRunning,
    LastReadyReplica,
    OneAtATime,
    EvictionRefused,
    Terminating,
    StuckTerminating,
    AddressInUse,
    ConnectionOpen,
    EndpointInOldRange,
    SubnetHeld,
    /// A word that a later release wrote.
    #[strum(default)]
    Other(String),
}

/// The result of one check.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(into = "podnet_crds::Finding")]
pub struct Finding {
    pub code: Reason,
    pub severity: Severity,
    pub object: ObjectRef,
    /// The cause and the fix.
    pub message: String,
}

/// Something that is waited for.
#[derive(Clone, Debug, PartialEq)]
pub struct Obstacle {
    pub object: ObjectRef,
    pub reason: Reason,
    pub message: String,
}

impl Reason {
    /// A finding with this code.
    pub fn with(self, severity: Severity, object: ObjectRef, message: impl Into<String>) -> Finding {
        Finding { code: self, severity, object, message: message.into() }
    }

    /// A finding that blocks.
    pub fn error(self, object: ObjectRef, message: impl Into<String>) -> Finding {
        self.with(Severity::Error, object, message)
    }

    /// A finding that blocks until it is accepted.
    pub fn risk(self, object: ObjectRef, message: impl Into<String>) -> Finding {
        self.with(Severity::Risk, object, message)
    }

    /// A finding that informs.
    pub fn note(self, object: ObjectRef, message: impl Into<String>) -> Finding {
        self.with(Severity::Note, object, message)
    }

    /// A wait for `object`.
    pub fn at(self, object: ObjectRef, message: impl Into<String>) -> Obstacle {
        Obstacle { object, reason: self, message: message.into() }
    }

    /// Whether it is among the words that a user has accepted.
    pub fn is_among(&self, accepted: &[String]) -> bool {
        accepted.contains(&self.to_string())
    }
}

impl From<Finding> for podnet_crds::Finding {
    fn from(Finding { code, severity, object, message }: Finding) -> Self {
        Self { code: code.to_string(), severity, object: object.to_string(), message }
    }
}

impl From<Obstacle> for podnet_crds::Obstacle {
    fn from(Obstacle { object, reason, message }: Obstacle) -> Self {
        Self { object: object.to_string(), reason: reason.to_string(), message }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        podnet_crds::Obstacle::from(self.clone()).fmt(f)
    }
}
