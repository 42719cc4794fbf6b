//! The kinds of thing that an agent puts back on its host.

/// What was repaired.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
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

impl Repair {
    /// Every kind.
    pub const ALL: [Self; 7] =
        [Self::Routes, Self::Rules, Self::Forwarding, Self::Sysctls, Self::Plugins, Self::Config, Self::Pod];

    /// Its word in the log, in a NodeNetwork's status and in the metric.
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}
