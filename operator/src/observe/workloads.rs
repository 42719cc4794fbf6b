//! Controllers and disruption budgets.

use k8s_openapi::api::apps::v1 as apps;
use k8s_openapi::api::core::v1::ReplicationController;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::{Api, Client};
use podnet_crds::Amount;

use super::{Source, annotation, controller, count, selector, time};
use crate::addon::{flannel, weave};
use crate::model::objects::{Budget, Controller, DaemonSet};
use crate::model::snapshot::Snapshot;
use crate::model::store::Store;
use crate::names;

macro_rules! replicated {
    ($kind:ty, $store:ident) => {
        impl Source for $kind {
            type Compact = Controller;

            fn store(snapshot: &mut Snapshot) -> &mut Store<Controller> {
                &mut snapshot.$store
            }

            fn compact(self) -> Controller {
                let replicas = self.spec.and_then(|spec| spec.replicas).map_or(1, count);
                Controller { replicas, owner: controller(&self.metadata) }
            }
        }
    };
}

replicated!(apps::ReplicaSet, replica_sets);
replicated!(apps::StatefulSet, stateful_sets);
replicated!(ReplicationController, replication_controllers);

impl Source for apps::DaemonSet {
    type Compact = DaemonSet;

    fn scope(client: Client) -> Api<Self> {
        Api::namespaced(client, names::NAMESPACE)
    }

    fn store(snapshot: &mut Snapshot) -> &mut Store<DaemonSet> {
        &mut snapshot.daemon_sets
    }

    fn compact(self) -> DaemonSet {
        let (meta, spec, status) = (self.metadata, self.spec.unwrap_or_default(), self.status.unwrap_or_default());
        let observed = status.observed_generation >= meta.generation;
        let lacking = |nodes: Option<i32>| count(status.desired_number_scheduled.saturating_sub(nodes.unwrap_or(0)));
        let restarted_for =
            spec.template.metadata.as_ref().and_then(|meta| annotation(meta, names::RESTART_ANNOTATION));
        let shared = meta.managed_fields.iter().flatten().any(|entry| {
            let ours = entry.manager.as_deref() == Some(names::MANAGER) && entry.operation.as_deref() == Some("Apply");
            !ours && entry.fields_v1.as_ref().is_some_and(|fields| fields.0.get("f:spec").is_some())
        });
        let is_weave = meta.name.as_deref() == Some(weave::NAME);
        let has_first_script = annotation(&meta, names::SCRIPT_ANNOTATION).is_none();
        let revision = spec.template.metadata.as_ref().and_then(|it| it.labels.as_ref()?.get(names::REVISION_LABEL));
        DaemonSet {
            created: time(meta.creation_timestamp.as_ref()).unwrap_or_default(),
            original: annotation(&meta, names::ORIGINAL_ANNOTATION).and_then(|text| serde_json::from_str(text).ok()),
            first_script_revision: revision.filter(|_| has_first_script).cloned(),
            managed: meta
                .labels
                .iter()
                .flatten()
                .any(|(key, value)| key == "app.kubernetes.io/part-of" && value == "podnet"),
            flannel: annotation(&meta, flannel::SETTINGS_ANNOTATION).and_then(|text| serde_json::from_str(text).ok()),
            weave: is_weave.then(|| Box::new(weave::installed(&serde_json::json!(spec.template.spec)))),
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
}

impl Source for PodDisruptionBudget {
    type Compact = Budget;

    fn store(snapshot: &mut Snapshot) -> &mut Store<Budget> {
        &mut snapshot.budgets
    }

    fn compact(self) -> Budget {
        let (spec, status) = (self.spec.unwrap_or_default(), self.status.unwrap_or_default());
        let amount = |value: IntOrString| match value {
            IntOrString::Int(pods) => Amount::Count(count(pods)),
            IntOrString::String(percent) => Amount::Percent(percent),
        };
        let current = status.observed_generation >= self.metadata.generation;
        Budget {
            selector: selector(spec.selector),
            min_available: spec.min_available.map(amount),
            max_unavailable: spec.max_unavailable.map(amount),
            expected_pods: count(status.expected_pods),
            allowed: if current { count(status.disruptions_allowed) } else { 0 },
        }
    }
}
