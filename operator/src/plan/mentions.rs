//! Everything else that names the old range, and what could not be looked at.

use podnet_crds::cidr::overlaps;

use super::Change;
use crate::prelude::*;

/// ConfigMaps, pod arguments and environment, and Service source ranges that cover some of the old range and not the new.
pub fn old_range(cluster: &Cluster, spec: &NetworkConfigSpec, change: &Change, survey: &Survey) -> Vec<Finding> {
    let snapshot = cluster.snapshot;
    let mut found: BTreeMap<ObjectRef, String> = BTreeMap::new();
    let mut look = |ranges: &[IpNet], object: &dyn Fn() -> ObjectRef, place: &str| {
        for (old, new) in change.ranges().filter(|(_, new)| !ranges.iter().any(|range| range.contains(new))) {
            if let Some(named) = ranges.iter().find(|range| overlaps(old, **range)) {
                found.insert(object(), format!("{place} {named}: if that stands for the pods, add {new} or change it"));
            }
        }
    };
    look(&Settings::from_spec(spec).non_masquerade, &|| CONFIG, "spec.nonMasqueradeCIDRs names");
    for (key, service) in snapshot.services.iter() {
        look(&service.source_ranges, &|| ObjectRef::new("Service", key), "its loadBalancerSourceRanges name");
    }
    for (key, map) in snapshot.maps.iter() {
        look(map.mentions(), &|| ObjectRef::new("ConfigMap", key), "its data names");
    }
    let workloads = Workloads::new(snapshot);
    for (key, pod) in snapshot.pods.iter().filter(|(_, pod)| !pod.finished && pod.shape.component.is_none()) {
        let object = || workloads.of(pod).map_or_else(|| ObjectRef::pod(key), |(_, workload)| workload.object.clone());
        look(&pod.shape.mentions, &object, "its arguments or environment name");
    }
    if let Some(advice) = found.get_mut(&ObjectRef::fixed("ConfigMap", "kube-system/kubeadm-config")) {
        *advice =
            "its podSubnet names the old range. `kubeadm upgrade` copies that into kube-proxy's clusterCIDR and the \
                   controller manager's --cluster-cidr: change it only together with allocate-node-cidrs=false in \
                   controllerManager.extraArgs"
                .into();
    }
    let unknown = survey.unlisted().map(|kind| {
        let message =
            format!("unknown: {kind} objects could not be listed, so they were not checked: grant list on them");
        Reason::Unknown.note(ObjectRef::fixed(kind, ""), message)
    });
    found.into_iter().map(|(object, message)| Reason::NamesOldRange.note(object, message)).chain(unknown).collect()
}
