//! The pods of an addon that podnet runs. Their containers start through a copy of the podnet binary, the supervisor.

use k8s_openapi::api::core::v1::{Container, EmptyDirVolumeSource, PodSpec, SecurityContext, Volume, VolumeMount};
use podnet_crds::AddonType;
use serde_json::{Value, json};

use super::{
    IPTABLES_LOCK, Label, STATE_DIR, api_env, append, carry_over, daemon_set, host_volume, image, only_capabilities,
    podnet_container, pull_policy, volume_mount,
};
use crate::model::{Carried, Items, Template, Workload, digest};
use crate::names;

/// Where podnet's image has the binary with its libraries and their loader, and where an addon's pod has the copy.
pub const SUPERVISOR_SOURCE: &str = "/usr/lib/podnet";
pub const SUPERVISOR_COPY: &str = "/pod/podnet";
/// Where an addon's containers see their orders.
pub const ORDERS_DIR: &str = "/podnet";
/// The init container that makes the copy.
const INSTALLER: &str = "supervisor";

/// What a container's supervisor does.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumString)]
pub enum Mode {
    /// It runs the addon, and cleans the host when told to.
    Lead,
    /// It runs another part of the addon.
    Follow,
    /// It cleans the host, and ends.
    Clean,
}

/// A volume: its name, the host's path, the container's path, and its type. Without a type it is read-only.
pub type HostPath = (&'static str, String, String, &'static str);
/// A container that takes an addon off its host, and what it mounts.
pub type Cleaner = (Value, Vec<HostPath>);

/// The name of an addon's directory in the agent's state.
pub fn folder(addon: AddonType) -> String {
    addon.id().to_lowercase()
}

/// What every container of an addon mounts, and then its `own` directories.
pub fn host_paths(addon: AddonType, own: &[(&'static str, &str, &str)]) -> Vec<HostPath> {
    let (orders, lock) = (format!("{STATE_DIR}/{}", folder(addon)), IPTABLES_LOCK.to_owned());
    let directories = [("orders", &*orders, ORDERS_DIR)].into_iter().chain(own.iter().copied());
    let directories = directories.map(|(name, path, seen_as)| (name, path.into(), seen_as.into(), "DirectoryOrCreate"));
    directories.chain([("xtables-lock", lock.clone(), lock, "FileOrCreate")]).collect()
}

/// The volumes for some paths, and the one that the pod's containers share.
pub fn volumes(paths: &[HostPath]) -> Vec<Volume> {
    let shared = Volume { name: "pod".into(), empty_dir: Some(EmptyDirVolumeSource::default()), ..Default::default() };
    paths.iter().map(|(name, path, _, kind)| host_volume(name, path, kind)).chain([shared]).collect()
}

/// Mounts the volume that the pod's containers share.
pub(crate) fn shared_mount() -> VolumeMount {
    volume_mount("pod", "/pod")
}

/// The command that runs the copy of podnet in an addon's container.
pub fn podnet_command(args: &[&str]) -> Vec<String> {
    // The addon's image has another C library, or none.
    let start = format!("{SUPERVISOR_COPY}/ld.so --library-path {SUPERVISOR_COPY} {SUPERVISOR_COPY}/podnet");
    start.split(' ').chain(args.iter().copied()).map(String::from).collect()
}

/// Gives an addon's `own` container its supervisor and its mounts. Its `args` go to the addon.
///
/// The container is JSON, since all or part of it may come from an adopted install.
pub fn supervised(template: &Template, addon: AddonType, mode: Mode, paths: &[HostPath], own: Value) -> Value {
    let mut container = own;
    let mounts = paths
        .iter()
        .map(|(name, _, path, kind)| VolumeMount { read_only: Some(kind.is_empty()), ..volume_mount(name, path) });
    let api = api_env(template).into_iter().filter(|ours| container["env"].items().all(|it| it["name"] != ours.name));
    container["env"] = api.map(|ours| json!(ours)).chain(container["env"].items().cloned()).collect();
    container["command"] = podnet_command(&["supervise", &folder(addon), &mode.to_string(), "--"]).into();
    container["volumeMounts"] = mounts.chain([shared_mount()]).map(|mount| json!(mount)).collect();
    container["imagePullPolicy"] = pull_policy(template).into();
    container["terminationMessagePolicy"] = "FallbackToLogsOnError".into();
    container
}

/// The init container that copies the supervisor into the pod.
pub fn installer(template: &Template) -> Container {
    Container {
        security_context: Some(SecurityContext {
            run_as_user: Some(65532),
            allow_privilege_escalation: Some(false),
            capabilities: Some(only_capabilities(&[])),
            ..Default::default()
        }),
        volume_mounts: Some(vec![shared_mount()]),
        ..podnet_container(template, INSTALLER, &["podnet", "supervise"])
    }
}

/// An addon's `rights` and DaemonSet. The supervisor is no part of the revision, so a new podnet restarts no addon.
///
/// The pod's `containers` come from [`supervised`].
pub fn addon_workload(
    template: &Template,
    addon: AddonType,
    label: Label,
    pod: PodSpec,
    containers: Vec<Value>,
    carried: &Carried,
    rights: Vec<Value>,
) -> Workload {
    let mut pod = json!(PodSpec {
        priority_class_name: Some("system-node-critical".into()),
        host_network: Some(true),
        enable_service_links: Some(false),
        ..pod
    });
    pod["containers"] = containers.into();
    carry_over(carried, &mut pod);
    let revision = digest(pod.to_string(), 10);
    append(&mut pod["initContainers"], &[json!(installer(template))]);
    let mut workload = daemon_set(template, label, revision, pod);
    carried.selector.iter().for_each(|selector| workload.manifests[0]["spec"]["selector"] = selector.clone());
    let metadata = &mut workload.manifests[0]["spec"]["template"]["metadata"];
    metadata["labels"][names::SUPERVISOR_LABEL] = digest(image(template), 10).into();
    for (field, marks) in [("labels", &carried.labels), ("annotations", &carried.annotations)] {
        for (key, value) in marks {
            if metadata[field][key].is_null() {
                metadata[field][key] = value.as_str().into();
            }
        }
    }
    workload.manifests.splice(..0, rights);
    Workload { addon: Some(addon), ..workload }
}

/// The image that a pod spec takes its supervisor from.
fn supervisor_image(pod: &Value) -> Option<&str> {
    pod["initContainers"].named(INSTALLER)?["image"].as_str()
}

/// Whether podnet runs an addon through this DaemonSet, and its pods have no supervisor.
pub fn lacks_supervisor(set: &crate::model::DaemonSet) -> bool {
    set.managed && set.pod.as_ref().is_some_and(|pod| supervisor_image(pod).is_none())
}

/// Leaves a workload the supervisor that its `live` pod spec has.
pub fn keep_supervisor(workload: &mut Workload, live: &Value) {
    let Some(image) = supervisor_image(live) else { return };
    let own = workload.manifests.last().and_then(|set| supervisor_image(&set["spec"]["template"]["spec"]));
    if own == Some(image) {
        return;
    }
    let Some(pod) = workload.pod_template() else { return };
    pod["metadata"]["labels"][names::SUPERVISOR_LABEL] = digest(image, 10).into();
    if let Some(installer) = pod["spec"]["initContainers"].as_array_mut().and_then(|steps| steps.last_mut()) {
        installer["image"] = image.into();
    }
}
