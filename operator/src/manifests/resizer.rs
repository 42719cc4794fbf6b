//! The DaemonSet that changes the MTU inside running pods.

use k8s_openapi::api::apps::v1::{DaemonSetUpdateStrategy, RollingUpdateDaemonSet};
use k8s_openapi::api::core::v1::{Container, PodSpec, SecurityContext, VolumeMount};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::json;

use super::parts::*;
use crate::model::{Template, Workload, digest};
use crate::names;

/// Where container runtimes mount the pods' network namespaces.
pub const NAMESPACES_DIR: &str = "/var/run/netns";
/// Where the agent leaves its order, and finds the answer. A reboot erases both, as it does the pods.
pub const RESIZER_DIR: &str = "/run/podnet/mtu";

/// Entering a namespace takes `SYS_ADMIN`, so that is all that it does, and only for as long as the MTU changes. It has
/// no token, and no priority with which it could displace a workload.
pub fn resizer_workload(template: &Template) -> Workload {
    let directories = [("orders", RESIZER_DIR), ("cni-cache", CNI_CACHE_DIR), ("namespaces", NAMESPACES_DIR)];
    let mount = |(name, path): (&str, &str)| VolumeMount {
        read_only: Some(path != RESIZER_DIR),
        mount_propagation: (path == NAMESPACES_DIR).then(|| "HostToContainer".into()),
        ..volume_mount(name, &format!("{HOST_ROOT}{path}"))
    };
    let container = Container {
        termination_message_policy: Some("FallbackToLogsOnError".into()),
        security_context: Some(SecurityContext {
            read_only_root_filesystem: Some(true),
            ..root_context(&["NET_ADMIN", "SYS_ADMIN"])
        }),
        volume_mounts: Some(directories.map(mount).into()),
        ..podnet_container(template, "mtu", &["podnet", "resize"])
    };
    let pod = json!(PodSpec {
        automount_service_account_token: Some(false),
        enable_service_links: Some(false),
        host_network: Some(true),
        termination_grace_period_seconds: Some(2),
        image_pull_secrets: Some(pull_secrets(template, &[])),
        containers: vec![container],
        volumes: Some(directories.map(|(name, path)| host_volume(name, path, "DirectoryOrCreate")).into()),
        ..Default::default()
    });
    let mut workload = daemon_set(template, (names::NAME_LABEL, names::RESIZER), digest(pod.to_string(), 10), pod);
    // No traffic depends on these pods, so a corrected image reaches them all at once.
    let at_once = RollingUpdateDaemonSet { max_unavailable: Some(IntOrString::String("100%".into())), max_surge: None };
    let strategy = DaemonSetUpdateStrategy { type_: Some("RollingUpdate".into()), rolling_update: Some(at_once) };
    for set in workload.manifests.iter_mut() {
        set["spec"]["updateStrategy"] = json!(strategy);
    }
    workload
}
