//! Findings about adding or removing an IP family that hold on any host.

use podnet_crds::cidr::Family;

use super::Change;
use crate::model::{CONFIG, Cluster, Finding, ObjectRef, Reason, Service};

/// Whether the change can be made at all, and what it means for Services.
pub fn findings(cluster: &Cluster, change: &Change) -> Vec<Finding> {
    let (added, removed) = (change.added_family(), change.removed_family());
    if let Some(why) = added.or(removed).and_then(|_| refusal(change)) {
        return vec![Reason::FamilyChange.error(CONFIG, why)];
    }
    let is_unserved = |family: &Family| {
        let mut ranges = cluster.snapshot.service_ranges.values().flatten();
        ranges.all(|range| Family::of_range(*range) != *family)
    };
    let unserved = added.filter(is_unserved).map(|family| {
        let message = format!(
            "no Service range is {family}, so pods get such addresses and Services cannot: to change that, add one to \
             --service-cluster-ip-range of the API server and the controller manager, after this migration"
        );
        Reason::NoServiceRange.note(CONFIG, message)
    });
    unserved.into_iter().chain(services_in_removed_family(cluster, change)).collect()
}

fn refusal(change: &Change) -> Option<String> {
    let (addon, families) =
        (change.from.addon, change.from.families().iter().map(Family::to_string).collect::<Vec<_>>());
    let keep = format!("give ranges for exactly {}", families.join(" and "));
    Some(match change.added_family().zip(change.removed_family()) {
        _ if addon != change.to.addon => {
            format!(
                "an IP family cannot be added or removed in a move to another addon: {keep}, and change families after it"
            )
        }
        _ if addon.is_unmanaged() => format!(
            "an IP family cannot be added or removed here, since {addon:?} takes its families from its own install: {keep}. \
             Once you have changed them there, run `podnet uninstall` and install podnet with the new ranges"
        ),
        _ if addon.holds_one_range() => format!(
            "an IP family cannot be added or removed with {addon:?}, whose nodes keep the families that they began with: \
             {keep}. To change them, move to Builtin first"
        ),
        Some((added, removed)) => format!(
            "pods that have moved would share no family with those that have not: add {added} first, and remove {removed} \
             after that"
        ),
        None => return None,
    })
}

/// The Services that would lose their endpoints or their callers.
pub fn services_in_removed_family(cluster: &Cluster, change: &Change) -> Vec<Finding> {
    let Some(family) = change.removed_family() else { return Vec::new() };
    let error = |(key, service): (&str, &Service)| {
        let fix = match service.families.len() {
            1 => "create it again in the other family, or delete it",
            _ => "set its ipFamilyPolicy to SingleStack, with the other family first",
        };
        let message = format!("it uses {family}, in which pods will have no address: {fix}");
        Reason::FamilyInUse.error(ObjectRef::new("Service", key), message)
    };
    cluster.snapshot.services.iter().filter(|(_, service)| service.families.contains(&family)).map(error).collect()
}
