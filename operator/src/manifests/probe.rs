//! The pods that check the network, for a migration or for a command.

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

/// The kinds of pod that a command runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Visitor {
    /// A probe pod.
    Pod,
    /// The same on the host's network, where it serves nothing.
    Host,
    /// One there that may read the host's rules.
    Inspector,
}

/// A pod of a command's own.
pub fn visitor_pod(template: &Template, name: &str, kind: Visitor, node: &str) -> Value {
    let mut pod = probe_pod(template, "", name, node, &Labels::new());
    pod["metadata"]["labels"] = labels(name);
    // A mesh's sidecar would change the path that is tested.
    pod["metadata"]["labels"]["sidecar.istio.io/inject"] = "false".into();
    pod["metadata"]["annotations"]["linkerd.io/inject"] = "disabled".into();
    let spec = &mut pod["spec"];
    (spec["restartPolicy"], spec["securityContext"]["sysctls"]) = ("Never".into(), json!([]));
    if kind != Visitor::Pod {
        (spec["hostNetwork"], spec["containers"][0]["command"][2]) = (true.into(), "wait".into());
    }
    if kind == Visitor::Inspector {
        spec["securityContext"] = json!({"runAsUser": 0, "seccompProfile": {"type": "RuntimeDefault"}});
        spec["containers"][0]["securityContext"]["capabilities"]["add"] = json!(["NET_ADMIN", "NET_RAW"]);
    }
    pod
}

/// A Service with one such pod as its backend.
pub fn visitor_service(pod: &str) -> Value {
    let spec = json!({"selector": {names::NAME_LABEL: pod}, "ports": [{"port": ECHO_PORT}], "ipFamilyPolicy": "PreferDualStack"});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": pod, "labels": labels(pod)}, "spec": spec})
}

/// A Job that runs nothing and owns the rest. It deletes itself after `seconds`, so even a killed command leaves nothing.
pub fn caretaker(template: &Template, name: &str, seconds: u64) -> Value {
    let pod = json!({"spec": visitor_pod(template, name, Visitor::Pod, "")["spec"]});
    let spec =
        json!({"parallelism": 0, "activeDeadlineSeconds": seconds, "ttlSecondsAfterFinished": 0, "template": pod});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name, "labels": labels(name)}, "spec": spec})
}
