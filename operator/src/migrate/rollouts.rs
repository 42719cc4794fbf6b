//! Follows the rolling updates with which Deployments restart their own pods.

use super::MigrationContext;
use crate::model::{Action, Pod, Update, elapsed};
use crate::plan::SURGE_SECONDS;

/// What is to become of a Deployment's pods.
#[derive(Clone)]
pub enum Route {
    /// The update can begin, and takes this many pods from their budgets.
    Begin(Action, u32),
    /// podnet's update is under way, with that many.
    UnderWay(u32),
    /// Its new pods do not become ready. Evicting the old ones would be an outage.
    Stuck,
    /// Someone else's update is under way.
    Theirs,
    /// Its quota will have room again when other restarts have ended.
    Queued,
    /// They are evicted, for this reason.
    Evict(String),
}

/// The route of a pod's workload, if that is a Deployment and the spec asks for rollouts.
pub fn route(context: &MigrationContext, pod: &Pod) -> Option<Route> {
    let (restarter, snapshot) = (context.restarter(), context.cluster.snapshot);
    let (choice, (_, workload)) = (restarter.offered(pod)?, restarter.workloads.of(pod)?);
    let (restart_for, key) = (context.migration.restart_stamp(), workload.object.key.to_string());
    let controller = workload.controller(snapshot);
    let max_unavailable = controller.map_or(0, |it| it.max_unavailable);
    let rolling = controller.and_then(|it| it.rolling.as_deref());
    if let Some(own) = rolling.filter(|it| it.restarted_for == restart_for && it.bar.is_none()) {
        let patience = SURGE_SECONDS.min(i64::from(context.spec.progress_deadline_seconds) / 2);
        let mut waits = workload.unplaced_since.into_iter().chain(own.refused_since);
        return Some(match own.update {
            _ if waits.any(|since| elapsed(since, context.cluster.now, patience)) => {
                Route::Evict("its new pod has found no room".into())
            }
            Update::UnderWay => Route::UnderWay(max_unavailable.max(1)),
            Update::Failed => Route::Stuck,
            // The watch of pods may be behind.
            Update::Done if context.any_old(&pod.addresses) && pod.created.time() < context.migration.entered => {
                Route::UnderWay(1)
            }
            Update::Done => Route::Evict("its rolling update has left it behind".into()),
        });
    }
    let rolling = match choice {
        Ok(rolling) => rolling,
        Err(why) => return Some(Route::Evict(why)),
    };
    let is_surging = || {
        let namespace = &pod.template.namespace;
        let mut updates = snapshot.deployments.in_namespace(namespace).filter_map(|(_, it)| it.rolling.as_deref());
        updates.any(|it| it.update == Update::UnderWay && it.restarted_for == restart_for)
            || snapshot
                .pods
                .in_namespace(namespace)
                .any(|(_, it)| it.deletion.is_some_and(|end| !elapsed(end, context.cluster.now, 5)))
    };
    Some(match (restarter.full_quota(pod, rolling), snapshot.deployments.version(&key)) {
        (Some(_), _) if is_surging() => Route::Queued,
        (Some(why), _) => Route::Evict(why),
        (_, Some(version)) if rolling.update == Update::Done => {
            // The update counts the pods that are down already against its own limit.
            let pods = max_unavailable.saturating_sub(workload.replicas.saturating_sub(workload.ready));
            Route::Begin(Action::RollOut { key, version, restart_for }, pods.max(1))
        }
        _ => Route::Theirs,
    })
}
