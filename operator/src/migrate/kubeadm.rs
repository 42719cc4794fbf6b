//! `kubeProxy: Managed`: puts the new range into kubeadm's record, so that the next upgrade does not bring the old back.

use podnet_crds::KubeProxyMode;

use super::{MigrationContext, PhaseOutcome};
use crate::model::{Action, ObjectRef, Reason};
use crate::names::{self, KUBEADM_MAP};
use crate::plan::KubeadmEdit;

/// Makes that edit, once there is no way back. Returns whether nothing is left to do.
pub fn step(context: &MigrationContext, outcome: &mut PhaseOutcome) -> bool {
    let (cluster, migration) = (context.cluster, context.migration);
    if context.spec.kube_proxy != KubeProxyMode::Managed || !migration.is_forward() || migration.from == migration.to {
        return true;
    }
    let text = KubeadmEdit::needed(cluster, &context.desired, &migration.to).and_then(|edit| edit.edited());
    let Some((text, version)) = text.zip(cluster.map_version(KUBEADM_MAP)) else { return true };
    outcome.actions.push(Action::WriteKubeadmConfig { version, text });
    let message = match cluster.snapshot.memory.refusals.get(KUBEADM_MAP) {
        Some(why) => {
            format!("podnet may not edit it ({why}): allow that, or set spec.migration.kubeProxy to Unmanaged")
        }
        None => "podnet is putting the new range into it".into(),
    };
    outcome.require(vec![Reason::NamesOldRange.at(ObjectRef::new("ConfigMap", names::key(KUBEADM_MAP)), message)])
}
