//! The probe pods that a migration checks the network with.

use super::{image, labels, pull_policy, pull_secrets};
use crate::prelude::*;

/// An unprivileged pod on the pod network of `node`. It has no priority, so it never displaces a workload.
pub fn probe_pod(template: &Template, revision: &str, name: &str, node: &str, annotations: &Labels) -> Value {
    let mut labels = labels(name);
    labels[names::REVISION_LABEL] = revision.into();
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": names::NAMESPACE, "labels": labels, "annotations": annotations},
        "spec": {
            "nodeName": node,
            "tolerations": [{"operator": "Exists"}],
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": 1,
            "imagePullSecrets": pull_secrets(template, &[]),
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": 65532,
                "runAsGroup": 65532,
                "seccompProfile": {"type": "RuntimeDefault"},
                "sysctls": [{"name": "net.ipv4.ping_group_range", "value": "65532 65532"}],
            },
            "containers": [{
                "name": "probe",
                "image": image(template),
                "imagePullPolicy": pull_policy(template),
                "command": ["podnet", "probe", "serve"],
                "securityContext": {
                    "allowPrivilegeEscalation": false,
                    "readOnlyRootFilesystem": true,
                    "capabilities": {"drop": ["ALL"]},
                },
            }],
        },
    })
}
