//! NetworkPolicy rules whose `ipBlock`s mean something else in the new range.

use podnet_crds::cidr::overlaps;

use super::Change;
use crate::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Allows {
    None,
    Some,
    All,
}

/// How much of `range` a rule's blocks allow between them.
fn allows(blocks: &[IpBlock], range: IpNet) -> Allows {
    let whole = |block: &IpBlock| block.cidr.contains(&range) && !block.except.iter().any(|e| overlaps(*e, range));
    let part = |block: &IpBlock| overlaps(block.cidr, range) && !block.except.iter().any(|e| e.contains(&range));
    if blocks.iter().any(whole) {
        return Allows::All;
    }
    let Some(halves) = range.subnets(range.prefix_len() + 1).ok().filter(|_| blocks.iter().any(part)) else {
        return Allows::None;
    };
    halves.map(|half| allows(blocks, half)).reduce(|a, b| if a == b { a } else { Allows::Some }).unwrap_or(Allows::None)
}

/// Whether some blocks match pods in `old` and in `new` differently.
pub fn changes_meaning(blocks: &[IpBlock], old: IpNet, new: IpNet) -> bool {
    allows(blocks, old) == Allows::Some || allows(blocks, old) != allows(blocks, new)
}

/// Each rule that will block pods that it allows now, or open to pods that it keeps out now.
pub fn ip_blocks(cluster: &Cluster, change: &Change) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (key, policy) in cluster.snapshot.policies.iter() {
        for ((rule, blocks), (old, new)) in policy.rules.iter().flat_map(|rule| change.ranges().map(move |c| (rule, c)))
        {
            let (before, after) = (allows(blocks, old), allows(blocks, new));
            let message = if before == Allows::Some {
                let effect = if after == Allows::All { "will open" } else { "will block" };
                format!(
                    "{effect}: {rule} allows only part of {old}, and no address in {new} stands for the same pods; use a podSelector instead"
                )
            } else if after > before {
                format!(
                    "will open: {rule} keeps out pods in {old} but allows them in {new}; add {new} to the ipBlock's except"
                )
            } else if after < before {
                format!(
                    "will block: {rule} allows pods in {old} but not all in {new}; add an ipBlock for {new} to that rule"
                )
            } else {
                continue;
            };
            findings.push(Reason::NetworkPolicyRange.risk(ObjectRef::new("NetworkPolicy", key), message));
        }
    }
    findings
}
