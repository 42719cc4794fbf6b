//! The rights that a change needs, so that a missing one shows before the approval.

use podnet_crds::{KubeProxyMode, NetworkConfigSpec, RestartMode};

use super::Change;
use crate::model::{Action, CONFIG, Cluster, Finding, MigrationKind, ROLL_OUT, Reason, Right, elapsed};
use crate::names::{CANARY_PROBE, KUBE_PROXY, RESIZER};

/// The rights without which a change would stop midway, whatever its addons.
pub fn of_any_addon(change: &Change, spec: &NetworkConfigSpec) -> Vec<Right> {
    let mut rights =
        vec![Right::new("create", "", "pods").of(""), Right::new("create", "", "pods/exec").of(CANARY_PROBE)];
    if change.datapath.is_some_and(|it| it.resizes()) {
        rights.push(Right::new("create", "apps", "daemonsets").of(RESIZER));
    }
    if change.strategy != MigrationKind::DatapathSwitch {
        if change.strategy != MigrationKind::Replacement && change.needs_approval() {
            rights.push(Right::new("create", "", "pods/eviction"));
        }
        if spec.migration.kube_proxy == KubeProxyMode::Managed {
            rights.push(Right::new("patch", "", "configmaps").of(KUBE_PROXY));
            rights.push(Right::new("patch", "apps", "daemonsets").of(KUBE_PROXY));
        }
    }
    rights
}

/// One Error for all the rights that a change needs and the operator lacks.
pub fn not_permitted(lacking: &[Right]) -> Option<Finding> {
    let (fix, list) = (lacking.first()?.fix(), Vec::from_iter(lacking.iter().map(Right::to_string)).join(", "));
    Some(Reason::NotPermitted.error(CONFIG, format!("this plan needs podnet to {list}, which it may not: {fix}")))
}

/// Asks for the needed rights and the one to roll out, unless that has been done lately.
pub fn review_rights(cluster: &Cluster, spec: &NetworkConfigSpec, mut rights: Vec<Right>) -> Option<Action> {
    if spec.migration.restart == RestartMode::Rollout {
        rights.push(ROLL_OUT);
    }
    rights.retain(|right| match cluster.snapshot.memory.rights.get(right) {
        None => true,
        // Each review of this one also has refused rollouts tried again.
        Some(&(true, at)) if *right != ROLL_OUT => elapsed(at, cluster.now, 300),
        Some(&(_, at)) => elapsed(at, cluster.now, 10),
    });
    if rights.is_empty() { None } else { Some(Action::ReviewRights(rights)) }
}
