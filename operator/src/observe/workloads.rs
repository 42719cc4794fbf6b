//! DaemonSets that are part of the network, and disruption budgets.

use k8s_openapi::api::apps::v1 as apps;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use podnet_crds::Amount;

use super::{pods, restarts};
use crate::api::{Raw, annotation, controller, count, foreign, instant, selector, source};
use crate::model::{Budget, Component, DaemonSet, HostDaemonSet};
use crate::{addons, names};

source!(apps::DaemonSet => daemon_sets: DaemonSet = daemon_set, in names::NAMESPACE);
foreign!(AnyDaemonSet = "apps", "DaemonSet", "daemonsets"; |it| &mut it.host_sets => Option<HostDaemonSet> = host_set);
source!(PodDisruptionBudget => budgets: Budget = budget);

fn is_podnets(meta: &ObjectMeta) -> bool {
    meta.labels.as_ref().and_then(|it| it.get("app.kubernetes.io/part-of")).is_some_and(|it| it == "podnet")
}

fn host_set(Raw { metadata, spec, .. }: Raw) -> Option<HostDaemonSet> {
    let runs = addons::programs_of(&spec["template"]["spec"]);
    (!runs.is_empty() || spec["template"]["spec"]["hostNetwork"] == true).then(|| HostDaemonSet {
        created: instant(metadata.creation_timestamp.as_ref()).unwrap_or_default(),
        owner: controller(&metadata),
        managed: is_podnets(&metadata),
        uid: metadata.uid.unwrap_or_default(),
        runs,
        spec,
    })
}

fn daemon_set(object: apps::DaemonSet) -> DaemonSet {
    let (meta, spec, status) = (object.metadata, object.spec.unwrap_or_default(), object.status.unwrap_or_default());
    let observed = status.observed_generation >= meta.generation;
    let lacking = |nodes: Option<i32>| count(status.desired_number_scheduled.saturating_sub(nodes.unwrap_or(0)));
    let restarted_for = spec.template.metadata.as_ref().and_then(|meta| annotation(meta, names::RESTART_ANNOTATION));
    let shared = meta.managed_fields.iter().flatten().any(|entry| {
        let ours = entry.manager.as_deref() == Some(names::MANAGER) && entry.operation.as_deref() == Some("Apply");
        !ours && entry.fields_v1.as_ref().is_some_and(|fields| fields.0.get("f:spec").is_some())
    });
    let is_addons = addons::all().any(|addon| addon.daemon_set.is_some() && addon.daemon_set == meta.name.as_deref());
    let component = spec.template.spec.as_ref().and_then(pods::component);
    let revision = spec.template.metadata.as_ref().and_then(|it| it.labels.as_ref()?.get(names::REVISION_LABEL));
    DaemonSet {
        created: instant(meta.creation_timestamp.as_ref()).unwrap_or_default(),
        original: annotation(&meta, names::ORIGINAL_ANNOTATION).and_then(|text| serde_json::from_str(text).ok()),
        revision: revision.cloned(),
        managed: is_podnets(&meta),
        proxy: component.filter(|it| matches!(it.component, Some((Component::KubeProxy, _)))).map(Box::new),
        settings: annotation(&meta, names::SETTINGS_ANNOTATION).map(String::from),
        pod: is_addons.then(|| serde_json::json!(spec.template.spec)),
        uid: meta.uid.unwrap_or_default(),
        generation: meta.generation.unwrap_or(0),
        observed,
        outdated: lacking(status.updated_number_scheduled) + lacking(status.number_available),
        rolling_update: spec.update_strategy.and_then(|strategy| strategy.type_).as_deref() != Some("OnDelete"),
        min_ready_seconds: spec.min_ready_seconds.unwrap_or(0),
        restarted_for: restarted_for.unwrap_or_default().into(),
        shared,
    }
}

fn budget(object: PodDisruptionBudget) -> Budget {
    let (spec, status) = (object.spec.unwrap_or_default(), object.status.unwrap_or_default());
    let amount = |value: IntOrString| match value {
        IntOrString::Int(pods) => Amount::Count(count(pods)),
        IntOrString::String(percent) => Amount::Percent(percent),
    };
    let current = status.observed_generation >= object.metadata.generation;
    Budget {
        operator: restarts::operator(&object.metadata, spec.selector.as_ref()),
        selector: selector(spec.selector),
        min_available: spec.min_available.map(amount),
        max_unavailable: spec.max_unavailable.map(amount),
        expected_pods: count(status.expected_pods),
        allowed: if current { count(status.disruptions_allowed) } else { 0 },
    }
}
