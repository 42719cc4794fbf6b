//! Calico as the target of a move from another addon.

use std::collections::BTreeMap;

use ipnet::IpNet;
use podnet_crds::cidr::{self, Family, overlaps};
use podnet_crds::{AddonType, Network};
use serde_json::json;

use super::objects::{DAEMON_SET, IpPool, Stores};
use super::selectors;
use crate::model::{Finding, Items, ObjectRef, Reason, Snapshot, State, UnmanagedAddon, stored_range, variable};
use crate::plan::Change;

/// Its install, or where its manifest would put one.
pub fn unmanaged(snapshot: &Snapshot) -> UnmanagedAddon<'_> {
    let calico = Stores::of(snapshot);
    let key = calico.installs.iter().next().map_or("kube-system/calico-node", |(key, _)| key);
    let mut blocks: BTreeMap<&str, Vec<IpNet>> = BTreeMap::new();
    // Only a transit routes by them.
    let has_sides = snapshot.state().and_then(State::running).is_some_and(|it| it.kind.has_sides());
    if has_sides {
        for (_, block) in calico.blocks() {
            if let Some(node) = &block.node {
                blocks.entry(node).or_default().push(block.cidr);
            }
        }
    }
    let owners_field = Some("spec.calicoNodeDaemonSet.spec.template.spec.nodeSelector");
    UnmanagedAddon {
        kind: AddonType::Calico,
        key,
        set: snapshot.host_set(key),
        owners_field,
        blocks: calico.blocks.is_listed().then_some(blocks),
    }
}

/// Whether Calico will give out exactly the target's addresses, and leave the origin's alone.
pub fn pools(snapshot: &Snapshot, change: &Change) -> Vec<Finding> {
    let (calico, mut findings) = (Stores::of(snapshot), Vec::new());
    for (name, pool) in calico.pools() {
        let (object, range) = (ObjectRef::new("IPPool", name), pool.cidr);
        if let Some(old) = change.from.cidrs.iter().find(|old| overlaps(**old, range)) {
            let message = format!(
                "{range} overlaps {old}, which the nodes that have yet to move are in: delete this pool, and give Calico \
                 one for {}",
                cidr::join(&change.to.cidrs)
            );
            findings.push(Reason::OverlapsPool.error(object, message));
        } else if change.to.cidrs.contains(&range) {
            findings.extend(unfit(pool, &change.to).map(|fix| Reason::PoolMismatch.error(object.clone(), fix)));
            let message =
                "its pods would reach the outside with their own addresses, unlike now: set natOutgoing to true";
            findings.extend((pool.spec["natOutgoing"] != true).then(|| Reason::PoolMismatch.risk(object, message)));
        } else if pool.for_pods && !pool.disabled {
            let message = format!(
                "pods would get addresses in {range}, which is not in the spec and so is not routed between the sides: \
                 disable or delete this pool, or name it in spec.podNetwork.cidrs"
            );
            findings.push(Reason::PoolMismatch.error(object, message));
        }
    }
    let unmanaged = unmanaged(snapshot);
    let lacking = change.to.cidrs.iter().filter(|range| calico.pool(**range).is_none());
    findings.extend(lacking.filter_map(|range| unmade(calico, &unmanaged, *range, &change.to)));
    findings
}

/// What to change in the target's own pool.
fn unfit(pool: &IpPool, to: &Network) -> Option<String> {
    let (family, size) = (Family::of_range(pool.cidr), pool.block_size);
    Some(match () {
        () if pool.disabled || !pool.for_pods => "pods get no address from it: enable it for them".into(),
        () if size != to.mask(family) => format!("its blocks are /{size}: set nodeMaskSize{family} to {size}"),
        () if !selectors::selects_all(&pool.selector) => {
            "it leaves some nodes out: set its nodeSelector to all()".into()
        }
        () if !pool.for_tunnels => {
            format!("{NO_TUNNEL}: set vxlanMode or ipipMode to Always or CrossSubnet until the end")
        }
        () => return None,
    })
}

const NO_TUNNEL: &str = "without a tunnel a host has no address in the range, which it needs to call the other side";

/// What to change so that a range gets its pool. The first calico-node makes one from its variables, if the family has none.
fn unmade(calico: &Stores, unmanaged: &UnmanagedAddon, range: IpNet, to: &Network) -> Option<Finding> {
    let (container, family) = (unmanaged.set?.pod()["containers"].named(DAEMON_SET)?, Family::of_range(range));
    let prefix = format!("CALICO_{}POOL", family.to_string().to_uppercase());
    let setting = |name: &str| variable(container, &format!("{prefix}_{name}"));
    let size = setting("BLOCK_SIZE").and_then(|it| it.parse().ok()).unwrap_or(AddonType::Calico.default_mask(family));
    let is_on = |mode: &str| {
        setting(mode).is_some_and(|it| ["always", "crosssubnet", "cross-subnet"].contains(&&*it.to_lowercase()))
    };
    let has_other = calico.pools().any(|(_, pool)| Family::of_range(pool.cidr) == family);
    let message = if has_other || variable(container, "NO_DEFAULT_POOLS") == Some("true") {
        let spec = json!({"cidr": range, "blockSize": to.mask(family), "vxlanMode": "Always", "natOutgoing": true});
        format!("Calico has no pool for {range}: add one to its Installation, or create an IPPool with the spec {spec}")
    } else if setting("CIDR").and_then(stored_range) != Some(range) {
        format!("its first node would make a pool for another range: set the variable {prefix}_CIDR to {range}")
    } else if size != to.mask(family) {
        format!(
            "its first node would make blocks of /{size}: set the variable {prefix}_BLOCK_SIZE to {}",
            to.mask(family)
        )
    } else if !is_on("VXLAN") && !is_on("IPIP") {
        format!("{NO_TUNNEL}: set the variable {prefix}_VXLAN or {prefix}_IPIP to Always or CrossSubnet")
    } else {
        return None;
    };
    Some(Reason::PoolMismatch.error(ObjectRef::new("DaemonSet", unmanaged.key), message))
}
