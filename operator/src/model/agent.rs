//! The words in an agent's report.

use podnet_crds::NodeNetworkStatus;

/// What an agent can do. An older one ignores a field that it does not know, and still echoes the checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::VariantArray)]
pub enum Capability {
    /// Its image can supervise an addon, which takes all of a network off a host that leaves it.
    Supervisor,
    /// It sends and answers the probes of the standing checks, and its image can call the user's targets.
    Checks,
    /// It can hand its host to an addon that podnet does not install, and take it back.
    Guests,
    /// It has been told to run the policy engine.
    Policy,
    /// It serves from several subnets of a family, holds a family that it does not serve yet, and changes its backend
    /// and MTU under running pods.
    LiveChanges,
}

impl Capability {
    /// Whether the agent that wrote `report` has it.
    pub fn is_in(self, report: &NodeNetworkStatus) -> bool {
        report.capabilities.contains(&self.to_string())
    }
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
