//! `kubeProxy: Managed`: clears kube-proxy's range for the migration, then sets the new one or restores the old.

use podnet_crds::{KubeProxyMode, Phase, cidr};

use super::{Driver, Work};
use crate::decide::Action;
use crate::model::object_ref::ObjectRef;
use crate::model::objects::{Component, DaemonSet, ProxyConfig};
use crate::model::proxy::misses;
use crate::model::reason::Reason;
use crate::model::snapshot::Snapshot;
use crate::model::state::{ProxyOriginal, ProxyRecord};
use crate::names::{self, KUBE_PROXY};
use crate::observe::with_proxy_range;

/// kubeadm's kube-proxy has no readiness probe, so without a wait a crash would roll across every node.
const MIN_READY_SECONDS: i32 = 3;
const OBJECT: ObjectRef = ObjectRef::fixed("DaemonSet", "kube-system/kube-proxy");

fn layout(snapshot: &Snapshot) -> Result<(&ProxyConfig, &DaemonSet), &'static str> {
    let config = snapshot.proxy_config().ok_or("the kube-proxy ConfigMap has no config.conf")?;
    let pods = snapshot.daemon_sets.get(&names::key(KUBE_PROXY)).ok_or("there is no kube-proxy DaemonSet")?;
    let reads_file = |(_, _, words): (_, _, &[String])| crate::decide::findings::flag(words, "config").is_some();
    match with_proxy_range(&config.text, "") {
        None => Err("config.conf has no clusterCIDR line"),
        _ if !pods.rolling_update => Err("its DaemonSet does not use RollingUpdate"),
        _ if !snapshot.component(Component::KubeProxy).all(reads_file) => Err("it is configured by flags"),
        _ => Ok((config, pods)),
    }
}

/// Why podnet cannot manage this cluster's kube-proxy.
pub fn unmanageable(snapshot: &Snapshot) -> Option<&'static str> {
    layout(snapshot).err()
}

/// kube-proxy's settings, when they have to be stored before podnet first changes them.
pub(super) fn take_over(driver: &Driver) -> Option<ProxyOriginal> {
    let (migration, snapshot) = (driver.migration, driver.cluster.snapshot);
    let due = driver.spec.kube_proxy == KubeProxyMode::Managed && migration.kube_proxy.is_none();
    let (config, pods) =
        layout(snapshot).ok().filter(|_| due && migration.is_forward() && migration.phase < Phase::Retiring)?;
    let stale = snapshot.component(Component::KubeProxy).any(|(_, pod, _)| pod.created < config.changed);
    let needed = stale || misses(&config.range, migration.from.cidrs.iter().chain(&migration.to.cidrs));
    (needed && matches!(config.local_mode.as_str(), "" | "ClusterCIDR"))
        .then(|| ProxyOriginal { range: config.range.clone(), min_ready_seconds: pods.min_ready_seconds })
}

/// Brings kube-proxy to what the phase needs. Returns whether it is there.
pub(super) fn step(driver: &Driver, work: &mut Work) -> bool {
    let (migration, snapshot) = (driver.migration, driver.cluster.snapshot);
    let Some(original) = &migration.kube_proxy else { return true };
    let last = migration.phase == Phase::Retiring;
    let range = match (last, migration.is_forward()) {
        (false, false) => return true,
        (true, false) => original.range.clone(),
        (true, true) if !original.range.is_empty() => cidr::join(&migration.to.cidrs),
        (_, true) => String::new(),
    };
    let (config, pods) = match layout(snapshot) {
        Ok(found) => found,
        Err(_) if driver.spec.kube_proxy == KubeProxyMode::Unmanaged => return true,
        Err(why) => {
            let message = format!("{why}: put that back, or set spec.migration.kubeProxy to Unmanaged");
            return work.require(vec![Reason::KubeProxyUnmanageable.at(OBJECT, message)]);
        }
    };
    let restart_for = format!("{}/{}/{range}", migration.plan, migration.started.timestamp());
    // Once pods move, a node that is down must not stop them: only the first and last restart are waited for.
    let rolling = (!pods.observed || pods.outdated > 0) && (last || migration.phase < Phase::Moving);
    let record = ProxyRecord { plan: migration.plan.clone(), original: original.clone() };
    let is_set = config.range == range && pods.restarted_for == restart_for && !rolling;
    let record = Some(record).filter(|_| !(last && is_set && pods.min_ready_seconds == original.min_ready_seconds));
    let action = if pods.original != record {
        work.actions.push(Action::RecordProxy(record));
        // A migration that an earlier release began has no record, and need not wait for one.
        if is_set && !last {
            return true;
        }
        None
    } else if config.range != range {
        let version = driver.cluster.map_version(KUBE_PROXY);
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
    work.actions.extend(action);
    work.require(vec![Reason::KubeProxyRestarting.at(OBJECT, format!("it is restarting with clusterCIDR {range:?}"))])
}
