//! What the layers below the addons know of one.

use podnet_crds::AddonType;

/// How an addon gives pods their addresses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Addressing {
    /// The agent does, from subnets that podnet allocates. It carries the traffic too, so the addon has no pod.
    Agent,
    /// From the Node's `podCIDR`, which cannot change. The addon routes to every peer's, whatever its range.
    PodCidr,
    /// The nodes form a mesh, and share one range out among themselves.
    Ring,
    /// From pools that the addon keeps as objects. No agent runs.
    Pools,
}

/// Looks that up in the registry.
pub type AddressingOf = fn(AddonType) -> Addressing;
