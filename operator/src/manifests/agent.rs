//! The agent's DaemonSet, and the one that cleans up after it.

use k8s_openapi::api::core::v1::{Container, HTTPGetAction, PodSpec, Probe, SecurityContext, Volume, VolumeMount};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::{Value, json};

use super::parts::*;
use super::{Cleaner, installer, volumes};
use crate::model::{BIN_DIR, CONF_DIR, CONTAINERD_DIR, Layout, Template, Workload, digest};
use crate::names;

/// The port on 127.0.0.1 where the agent answers kubelet's probes.
pub const HEALTH_PORT: u16 = 9742;

/// A directory of the host that the agent reads for an addon: its volume's name, and its path.
pub type AddonDir = (&'static str, &'static str);

/// What the agent's container mounts of the host.
fn host_mounts(layout: &Layout, dirs: &[AddonDir]) -> (Vec<Volume>, Vec<VolumeMount>) {
    // Each: its name, the host's path, and where the agent sees it below its root.
    let mut directories = vec![
        ("cni-bin", layout.bin_dir.as_str(), BIN_DIR),
        ("cni-conf", &layout.conf_dir, CONF_DIR),
        ("state", STATE_DIR, STATE_DIR),
        ("run", RUN_DIR, RUN_DIR),
        ("sysctl", SYSCTL_DIR, SYSCTL_DIR),
    ];
    directories.extend(layout.linked_bin_dir.as_deref().map(|path| ("linked-bin", path, LINKED_BIN_DIR)));
    directories.extend(layout.found_conf_dir.as_ref().map(|_| ("first-conf", CONF_DIR, FIRST_CONF_DIR)));
    directories.extend(dirs.iter().map(|(name, path)| (*name, *path, *path)));
    let read = [("cni-cache", CNI_CACHE_DIR, CNI_CACHE_DIR), ("containerd", &layout.containerd_dir, CONTAINERD_DIR)];
    let directory = |(name, path, seen_as): (&str, &str, &str), read_only| {
        let mount = VolumeMount { read_only, ..volume_mount(name, &format!("{HOST_ROOT}{seen_as}")) };
        (host_volume(name, path, "DirectoryOrCreate"), mount)
    };
    let lock =
        (host_volume("iptables-lock", IPTABLES_LOCK, "FileOrCreate"), volume_mount("iptables-lock", IPTABLES_LOCK));
    let written = directories.into_iter().map(|it| directory(it, None));
    written.chain(read.map(|it| directory(it, Some(true)))).chain([lock]).unzip()
}

fn health_probe(path: &str, period: i32, failures: i32) -> Probe {
    let get = HTTPGetAction {
        host: Some("127.0.0.1".into()),
        port: IntOrString::Int(HEALTH_PORT.into()),
        path: Some(path.into()),
        ..Default::default()
    };
    Probe {
        http_get: Some(get),
        period_seconds: Some(period),
        failure_threshold: Some(failures),
        timeout_seconds: Some(2),
        ..Default::default()
    }
}

fn pod_spec(template: &Template, dirs: &[AddonDir], mut args: Vec<String>) -> PodSpec {
    let layout = &template.layout;
    args.insert(0, "agent".into());
    args.extend(template.install.json_logs.then(|| "--log-format=json".into()));
    args.extend((layout.bin_dir != BIN_DIR).then(|| format!("--cni-bin-dir={}", layout.bin_dir)));
    args.extend((layout.conf_dir != CONF_DIR).then(|| format!("--cni-conf-dir={}", layout.conf_dir)));
    let mut env = vec![field_env("PODNET_NODE_NAME", "spec.nodeName"), field_env("PODNET_POD_UID", "metadata.uid")];
    env.extend(api_env(template));
    let (volumes, mounts) = host_mounts(layout, dirs);
    let container = Container {
        args: Some(args),
        env: Some(env),
        resources: Some(requests(&[("cpu", "10m"), ("memory", "32Mi")])),
        readiness_probe: Some(health_probe("/readyz", 2, 3)),
        liveness_probe: Some(health_probe("/healthz", 10, 6)),
        termination_message_policy: Some("FallbackToLogsOnError".into()),
        security_context: Some(SecurityContext {
            run_as_group: Some(0),
            allow_privilege_escalation: Some(false),
            read_only_root_filesystem: Some(true),
            ..root_context(&["NET_ADMIN", "NET_RAW", "DAC_OVERRIDE"])
        }),
        volume_mounts: Some(mounts),
        ..podnet_container(template, "agent", &["podnet"])
    };
    PodSpec {
        service_account_name: Some(names::AGENT.into()),
        priority_class_name: Some("system-node-critical".into()),
        host_network: Some(true),
        enable_service_links: Some(false),
        termination_grace_period_seconds: Some(5),
        image_pull_secrets: Some(pull_secrets(template, &[])),
        containers: vec![container],
        volumes: Some(volumes),
        ..Default::default()
    }
}

/// Serialises the pod with the spec's resources. A `Quantity` would quote their numbers, and so change the revision.
fn with_resources(template: &Template, pod: &PodSpec) -> Value {
    let mut pod = json!(pod);
    if let Some(resources) = &template.resources {
        pod["containers"][0]["resources"] = json!(resources);
    }
    pod
}

pub fn agent_workload(template: &Template, dirs: &[AddonDir]) -> Workload {
    let mut args: Vec<String> = template.mtu.iter().map(|mtu| format!("--mtu={mtu}")).collect();
    args.extend(template.engine.as_ref().map(|_| "--network-policy".into()));
    let pod = with_resources(template, &pod_spec(template, dirs, args));
    daemon_set(template, (names::NAME_LABEL, names::AGENT), digest(pod.to_string(), 10), pod)
}

/// A DaemonSet for the nodes that are labelled for it, whose pods turn ready once podnet is gone from their host.
/// Any `addon` goes first.
pub fn cleanup_daemon_set(template: &Template, dirs: &[AddonDir], addon: Option<Cleaner>) -> Value {
    let mut spec = PodSpec {
        service_account_name: Some("default".into()),
        automount_service_account_token: Some(false),
        ..pod_spec(template, dirs, vec!["--clean-up".into()])
    };
    if let Some((_, paths)) = &addon {
        spec.volumes.get_or_insert_default().extend(volumes(paths));
    }
    let mut pod = with_resources(template, &spec);
    if let Some((container, _)) = addon {
        pod["initContainers"] = json!([installer(template), container]);
    }
    let nodes =
        Template { node_selector: [(names::CLEANUP_LABEL.into(), "true".into())].into(), ..Template::default() };
    daemon_set(&nodes, (names::NAME_LABEL, names::CLEANUP), String::new(), pod).manifests.remove(0)
}
