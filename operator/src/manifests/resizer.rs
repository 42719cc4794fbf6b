//! The DaemonSet that changes the MTU inside running pods.

use super::parts::*;
use crate::prelude::*;

/// Where container runtimes mount the pods' network namespaces.
pub const NAMESPACES_DIR: &str = "/var/run/netns";
/// Where the agent leaves its order, and finds the answer. A reboot erases both, as it does the pods.
pub const RESIZER_DIR: &str = "/run/podnet/mtu";

/// Entering a namespace takes `SYS_ADMIN`, so that is all that it does, and only for as long as the MTU changes. It has
/// no token, and no priority with which it could displace a workload.
pub fn resizer_workload(template: &Template) -> Workload {
    let directories = [("orders", RESIZER_DIR), ("cni-cache", CNI_CACHE_DIR), ("namespaces", NAMESPACES_DIR)];
    let mount = |(name, path): (&str, &str)| {
        let mut mount =
            json!({"name": name, "mountPath": format!("{HOST_ROOT}{path}"), "readOnly": path != RESIZER_DIR});
        if path == NAMESPACES_DIR {
            mount["mountPropagation"] = "HostToContainer".into();
        }
        mount
    };
    let volume =
        |(name, path): (&str, &str)| json!({"name": name, "hostPath": {"path": path, "type": "DirectoryOrCreate"}});
    let pod = json!({
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "hostNetwork": true,
        "terminationGracePeriodSeconds": 2,
        "imagePullSecrets": pull_secrets(template, &[]),
        "containers": [{
            "name": "mtu",
            "image": image(template),
            "imagePullPolicy": pull_policy(template),
            "command": ["podnet", "resize"],
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "runAsUser": 0,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"], "add": ["NET_ADMIN", "SYS_ADMIN"]},
                "seccompProfile": {"type": "RuntimeDefault"},
                "seLinuxOptions": {"type": "spc_t"},
            },
            "volumeMounts": directories.map(mount),
        }],
        "volumes": directories.map(volume),
    });
    let mut workload = daemon_set(template, (names::NAME_LABEL, names::RESIZER), digest(pod.to_string(), 10), pod);
    // No traffic depends on these pods, so a corrected image reaches them all at once.
    for set in workload.manifests.iter_mut() {
        set["spec"]["updateStrategy"] = json!({"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "100%"}});
    }
    workload
}
