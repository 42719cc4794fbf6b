//! The words in an agent's report.

use podnet_crds::NodeNetworkStatus;

/// What an agent lists in `status.capabilities` to say that it understands this release's peer table. An older one ignores
/// a field that it does not know, and still echoes the checkpoint. Change it with each field that agents must act on.
pub const AGENT_PROTOCOL: &str = "Protocol3";
/// What it lists there once it has been told to run the policy engine.
pub const ENFORCES_POLICY: &str = "PolicyQueues";

/// Whether the agent that wrote `report` understands all that this release publishes.
pub fn speaks_protocol(report: &NodeNetworkStatus) -> bool {
    report.capabilities.iter().any(|word| word == AGENT_PROTOCOL)
}

/// Whether it is of format 1 or 2, and runs their policy engine.
pub fn runs_kube_router(report: &NodeNetworkStatus) -> bool {
    report.capabilities.iter().any(|word| word == "Policy")
}

/// Whether it runs the policy engine.
pub fn runs_policy_engine(report: &NodeNetworkStatus) -> bool {
    report.capabilities.iter().any(|word| word == ENFORCES_POLICY)
}

/// What an agent has put back on its host. Its name is in the log, the NodeNetwork's status and the metric.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Repair {
    /// podnet's devices, with their addresses, routes and neighbours.
    Routes,
    /// podnet's own nftables tables.
    Rules,
    /// The rules that accept pod traffic in a chain that would drop it.
    Forwarding,
    Sysctls,
    Plugins,
    Config,
    /// The host's end of a pod's link, its route, or the lease of its address.
    Pod,
}

/// How probes are lost on a path. Its name is in the NodeNetwork's status and the metric.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumString, strum::VariantArray,
)]
pub enum Symptom {
    /// They do not even pass through the node's own host.
    Forwarding,
    /// None arrives, and the peer's own address has stopped answering too.
    HostDown,
    /// None arrives, though the peer's own address answers.
    Filtered,
    /// None arrives, and the peer's own address has never answered.
    Silent,
    /// Small ones arrive, and full-size ones do not.
    TooLarge,
}
