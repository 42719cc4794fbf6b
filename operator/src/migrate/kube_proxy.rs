//! `kubeProxy: Managed`: clears kube-proxy's range for the migration, then sets the new one or restores the old.

use podnet_crds::{KubeProxyMode, cidr};

use super::{MigrationContext, PhaseOutcome, machine};
use crate::model::{
    Action, ObjectRef, ProxyOriginal, ProxyRecord, Reason, has_other_families, manageable_proxy, misses,
    one_for_each_family, with_proxy_range,
};
use crate::names::KUBE_PROXY;

/// kubeadm's kube-proxy has no readiness probe, so without a wait a crash would roll across every node.
const MIN_READY_SECONDS: i32 = 3;
const OBJECT: ObjectRef = ObjectRef::fixed("DaemonSet", "kube-system/kube-proxy");

/// kube-proxy's settings, when they have to be stored before podnet first changes them.
pub fn take_over(context: &MigrationContext) -> Option<ProxyOriginal> {
    let (migration, snapshot) = (context.migration, context.cluster.snapshot);
    let due = context.spec.kube_proxy == KubeProxyMode::Managed
        && migration.kube_proxy.is_none()
        && migration.from != migration.to;
    if !due || !machine::can_roll_back(migration) {
        return None;
    }
    let (config, pods) = manageable_proxy(snapshot).ok()?;
    let stale = !snapshot.stale_proxies().is_empty();
    let is_uneven = migration.changes_families() && has_other_families(&config.range, &migration.to);
    let needed = stale || is_uneven || misses(&config.range, migration.from.cidrs.iter().chain(&migration.to.cidrs));
    if !needed || !matches!(config.local_mode.as_str(), "" | "ClusterCIDR") {
        return None;
    }
    Some(ProxyOriginal { range: config.range.clone(), min_ready_seconds: pods.min_ready_seconds })
}

/// Brings kube-proxy to what the phase needs. Returns whether it is there.
pub fn step(context: &MigrationContext, outcome: &mut PhaseOutcome) -> bool {
    let (migration, snapshot) = (context.migration, context.cluster.snapshot);
    let Some(original) = &migration.kube_proxy else { return true };
    let last = machine::is_retiring(migration);
    let range = match (last, migration.is_forward()) {
        (false, false) => return true,
        (true, false) => original.range.clone(),
        (true, true) if !original.range.is_empty() => cidr::join(&one_for_each_family(&migration.to)),
        (_, true) => String::new(),
    };
    let (config, pods) = match manageable_proxy(snapshot) {
        Ok(found) => found,
        Err(_) if context.spec.kube_proxy == KubeProxyMode::Unmanaged => return true,
        Err(why) => {
            let message = format!("{why}: put that back, or set spec.migration.kubeProxy to Unmanaged");
            return outcome.require(vec![Reason::KubeProxyUnmanageable.at(OBJECT, message)]);
        }
    };
    let restart_for = format!("{}/{}/{range}", migration.plan, migration.started.timestamp());
    // Once pods move, a node that is down must not stop them: only the first and last restart are waited for.
    let rolling = (!pods.observed || pods.outdated > 0) && (last || !machine::is_past_canary(migration));
    let record = ProxyRecord { plan: migration.plan.clone(), original: original.clone() };
    let is_set = config.range == range && pods.restarted_for == restart_for && !rolling;
    let is_finished = last && is_set && pods.min_ready_seconds == original.min_ready_seconds;
    let record = if is_finished { None } else { Some(record) };
    let action = if pods.original != record {
        outcome.actions.push(Action::RecordProxy(record));
        // A migration that an earlier release began has no record, and need not wait for one.
        if is_set && !last {
            return true;
        }
        None
    } else if config.range != range {
        let version = context.cluster.map_version(KUBE_PROXY);
        version
            .zip(with_proxy_range(&config.text, &range))
            .map(|(version, text)| Action::WriteProxyConfig { version, text })
    } else if pods.restarted_for != restart_for {
        Some(Action::PatchProxy { restart_for, min_ready_seconds: original.min_ready_seconds.max(MIN_READY_SECONDS) })
    } else if rolling {
        None
    } else if last && pods.min_ready_seconds != original.min_ready_seconds {
        Some(Action::PatchProxy { restart_for, min_ready_seconds: original.min_ready_seconds })
    } else {
        return true;
    };
    outcome.actions.extend(action);
    let message = match snapshot.memory.refusals.get(KUBE_PROXY) {
        Some(why) => format!("podnet may not change it: {why}"),
        None => format!("it is restarting with clusterCIDR {range:?}"),
    };
    outcome.require(vec![Reason::KubeProxyRestarting.at(OBJECT, message)])
}
