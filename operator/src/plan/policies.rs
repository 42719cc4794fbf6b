//! What a move does to NetworkPolicy: rules that mean something else in the new range, and engines that stop.

use ipnet::IpNet;
use podnet_crds::cidr::{Family, overlaps};

use super::{Change, unreadable};
use crate::model::{CONFIG, Cluster, Enforcement, Finding, IpBlock, ObjectRef, Reason, Running, some_of};
use crate::names;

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
    if !blocks.iter().any(part) {
        return Allows::None;
    }
    let Ok(halves) = range.subnets(range.prefix_len() + 1) else { return Allows::None };
    halves.map(|half| allows(blocks, half)).reduce(|a, b| if a == b { a } else { Allows::Some }).unwrap_or(Allows::None)
}

/// Whether some blocks match pods in `old` and in `new` differently.
pub fn changes_meaning(blocks: &[IpBlock], old: IpNet, new: IpNet) -> bool {
    allows(blocks, old) == Allows::Some || allows(blocks, old) != allows(blocks, new)
}

/// What a rule does to the family that calls will come by, if its blocks cover only the other.
fn of_one_family(change: &Change, rule: &str, blocks: &[IpBlock]) -> Option<String> {
    let kept = || change.removed_family().and(change.to.families().pop());
    let family = change.added_family().or_else(kept)?;
    if !blocks.is_empty() && blocks.iter().all(|block| Family::of_range(block.cidr) != family) {
        return Some(format!(
            "will block: {rule} has no ipBlock for {family}, which calls will now use; add one to that rule"
        ));
    }
    // A rule that lets everything of the new family in, and keeps the pods of the old one out.
    let is_shut = |old: &IpNet| allows(blocks, *old) != Allows::All;
    let new = change.to.ranges(change.added_family()?).find(|new| allows(blocks, *new) != Allows::None)?;
    let old = change.from.cidrs.iter().copied().find(is_shut)?;
    Some(format!(
        "will open: {rule} keeps out pods in {old} but allows them in {new}; add {new} to the ipBlock's except"
    ))
}

/// What a rule does to pods that move from `old` to `new`, if it treats them differently there.
fn of_one_range(rule: &str, blocks: &[IpBlock], old: IpNet, new: IpNet) -> Option<String> {
    let (before, after) = (allows(blocks, old), allows(blocks, new));
    if before == Allows::Some {
        let effect = if after == Allows::All { "will open" } else { "will block" };
        Some(format!(
            "{effect}: {rule} allows only part of {old}, and no address in {new} stands for the same pods; use a podSelector instead"
        ))
    } else if after > before {
        Some(format!(
            "will open: {rule} keeps out pods in {old} but allows them in {new}; add {new} to the ipBlock's except"
        ))
    } else if after < before {
        Some(format!(
            "will block: {rule} allows pods in {old} but not all in {new}; add an ipBlock for {new} to that rule"
        ))
    } else {
        None
    }
}

/// Why no ipBlock bears on pods here, as the start of a message.
fn excuse(change: &Change, running: &[Running], is_bare: bool) -> Option<String> {
    if running.iter().any(|it| it.enforces == Some(Enforcement::ByAddress)) {
        return None;
    }
    if let Some(engine) = running.iter().find(|it| it.enforces == Some(Enforcement::ByIdentity)) {
        Some(format!("{} matches no pod by an ipBlock, so nothing changes. With another engine it", engine.name))
    } else if is_bare {
        Some(format!("{:?} enforces no NetworkPolicy here, so nothing changes. With an engine it", change.from.addon))
    } else {
        None
    }
}

/// Each rule that will block pods that it allows now, or open to pods that it keeps out now. `is_bare` says that only the
/// engines that are `running` enforce anything.
pub fn ip_blocks(cluster: &Cluster, change: &Change, running: &[Running], is_bare: bool) -> Vec<Finding> {
    let excuse = excuse(change, running, is_bare);
    let mut findings = Vec::new();
    for (key, policy) in cluster.snapshot.policies.iter() {
        if let Some(text) = policy.unreadable.first() {
            findings.push(unreadable(ObjectRef::new("NetworkPolicy", key), "an ipBlock", text, excuse.is_none()));
        }
        let mut messages = Vec::new();
        for (rule, blocks) in &policy.rules {
            messages.extend(of_one_family(change, rule, blocks));
        }
        for (rule, blocks) in &policy.rules {
            for (old, new) in change.ranges() {
                messages.extend(of_one_range(rule, blocks, old, new));
            }
        }
        for message in messages {
            let object = ObjectRef::new("NetworkPolicy", key);
            findings.push(match &excuse {
                Some(excuse) => Reason::NetworkPolicyRange.note(object, format!("{excuse} {message}")),
                None => Reason::NetworkPolicyRange.risk(object, message),
            });
        }
    }
    findings
}

/// The Risk of a change of addon after which other policies are enforced than before. `enforces` says whether the target
/// does, if podnet can tell.
pub fn enforcement(cluster: &Cluster, change: &Change, running: &[Running], enforces: Option<bool>) -> Vec<Finding> {
    let (snapshot, target) = (cluster.snapshot, change.to.addon);
    let engines = || running.iter().filter(|it| it.enforces.is_some() && it.addon != Some(target));
    if enforces == Some(true) && engines().all(|it| it.object.key == names::key(names::POLICY)) {
        let dormant = Vec::from_iter(snapshot.policies.iter().map(|(key, _)| key));
        if dormant.is_empty() {
            return Vec::new();
        }
        let message = format!(
            "nothing enforces {} now, and {target:?} will as each pod moves: make sure that they allow what has to work",
            some_of(&dormant)
        );
        return vec![Reason::DormantPolicies.risk(CONFIG, message)];
    }
    let Some(engine) = engines().find(|it| !it.is_independent) else { return Vec::new() };
    let mut lost = Vec::new();
    // An engine that stays or comes reads Kubernetes' policies, and not another addon's own kinds.
    if enforces != Some(true) && engines().all(|it| !it.is_independent) {
        lost.extend(snapshot.policies.iter().map(|(key, _)| key));
    }
    lost.extend(snapshot.addon_policies.iter().map(|(key, _)| key));
    lost.extend(snapshot.global_policies.iter().map(|(key, _)| key));
    if lost.is_empty() {
        return Vec::new();
    }
    let origin =
        engine.addon.map_or(format!("the addon that {} works with", engine.name), |addon| format!("{addon:?}"));
    let (lost, stay) = (some_of(&lost), format!("or stay on {origin}"));
    let message = match enforces {
        Some(true) => format!(
            "{target:?} reads only Kubernetes' own policies, so {lost} stop protecting each pod as it moves: write them as \
             NetworkPolicies, {stay}"
        ),
        Some(false) => format!(
            "{target:?} enforces no NetworkPolicy, so {lost} stop protecting each pod as it moves: set \
             spec.addon.builtin.networkPolicy to true, install a policy engine that needs no addon, {stay}"
        ),
        None => format!(
            "podnet cannot tell whether the new addon enforces {lost}, also for callers that have yet to move: make \
             sure that it does, {stay}"
        ),
    };
    vec![Reason::NetworkPolicyEnforcement.risk(engine.object.clone(), message)]
}
