//! What a move does to NetworkPolicy: rules that mean something else in the new range, and engines that stop.

use podnet_crds::cidr::overlaps;

use super::{Change, unreadable};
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

/// Each rule that will block pods that it allows now, or open to pods that it keeps out now. `is_bare` says that only the
/// engines that are `running` enforce anything.
pub fn ip_blocks(cluster: &Cluster, change: &Change, running: &[Running], is_bare: bool) -> Vec<Finding> {
    let (mut findings, by) = (Vec::new(), |way| running.iter().find(|it| it.enforces == Some(way)));
    let excuse = match by(Enforcement::ByIdentity) {
        _ if by(Enforcement::ByAddress).is_some() => None,
        Some(engine) => {
            Some(format!("{} matches no pod by an ipBlock, so nothing changes. With another engine it", engine.name))
        }
        None => is_bare.then(|| {
            format!("{:?} enforces no NetworkPolicy here, so nothing changes. With an engine it", change.from.addon)
        }),
    };
    for (key, policy) in cluster.snapshot.policies.iter() {
        let object = || ObjectRef::new("NetworkPolicy", key);
        findings
            .extend(policy.unreadable.first().map(|text| unreadable(object(), "an ipBlock", text, excuse.is_none())));
        let mut report = |message: String| {
            findings.push(match &excuse {
                Some(excuse) => Reason::NetworkPolicyRange.note(object(), format!("{excuse} {message}")),
                None => Reason::NetworkPolicyRange.risk(object(), message),
            });
        };
        policy.rules.iter().filter_map(|(rule, blocks)| of_one_family(change, rule, blocks)).for_each(&mut report);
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
            report(message);
        }
    }
    findings
}

/// The Risk of a change of addon after which other policies are enforced than before. `enforces` says whether the target
/// does, if podnet can tell.
pub fn enforcement(cluster: &Cluster, change: &Change, running: &[Running], enforces: Option<bool>) -> Vec<Finding> {
    let (snapshot, target) = (cluster.snapshot, change.to.addon);
    let engines = || running.iter().filter(|it| it.enforces.is_some() && it.addon != Some(target));
    let own = [&snapshot.addon_policies, &snapshot.global_policies].into_iter().flat_map(Store::iter);
    if enforces == Some(true) {
        let dormant = Vec::from_iter(snapshot.policies.iter().map(|(key, _)| key));
        let message = format!(
            "nothing enforces {} now, and {target:?} will as each pod moves: make sure that they allow what has to work",
            some_of(&dormant)
        );
        let wakes = engines().all(|it| it.object.key == names::key(names::POLICY)) && !dormant.is_empty();
        return Vec::from_iter(wakes.then(|| Reason::DormantPolicies.risk(CONFIG, message)));
    }
    // An engine that stays reads Kubernetes' policies, and not an addon's own kinds.
    let lost = snapshot.policies.iter().filter(|_| engines().all(|it| !it.is_independent)).chain(own);
    let lost = Vec::from_iter(lost.map(|(key, _)| key));
    let risk = |engine: &Running| {
        let origin =
            engine.addon.map_or(format!("the addon that {} works with", engine.name), |addon| format!("{addon:?}"));
        let (lost, stay) = (some_of(&lost), format!("or stay on {origin}"));
        let message = match enforces {
            Some(_) => format!(
                "{target:?} enforces no NetworkPolicy, so {lost} stop protecting each pod as it moves: set \
                 spec.addon.builtin.networkPolicy to true, install a policy engine that needs no addon, {stay}"
            ),
            None => format!(
                "podnet cannot tell whether the new addon enforces {lost}, also for callers that have yet to move: make \
                 sure that it does, {stay}"
            ),
        };
        Reason::NetworkPolicyEnforcement.risk(engine.object.clone(), message)
    };
    Vec::from_iter(engines().find(|it| !it.is_independent && !lost.is_empty()).map(risk))
}
