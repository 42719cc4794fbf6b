//! The agent's DaemonSet, and the one that cleans up after it.

use super::parts::*;
use super::{Cleaner, installer, volumes};
use crate::prelude::*;

/// The port on 127.0.0.1 where the agent answers kubelet's probes.
pub const HEALTH_PORT: u16 = 9742;

/// A directory of the host that the agent reads for an addon: its volume's name, and its path.
pub type AddonDir = (&'static str, &'static str);

/// Mounts a path of the host in the agent's container.
fn mount(pod: &mut Value, mount: Value, path: &str, kind: &str) {
    let volume = json!({"name": mount["name"], "hostPath": {"path": path, "type": kind}});
    for (list, entry) in [("/volumes", volume), ("/containers/0/volumeMounts", mount)] {
        pod.pointer_mut(list).and_then(Value::as_array_mut).into_iter().for_each(|list| list.push(entry.clone()));
    }
}

fn pod_spec(template: &Template, dirs: &[AddonDir], mut args: Vec<String>) -> Value {
    args.insert(0, "agent".into());
    args.extend(template.install.json_logs.then(|| "--log-format=json".into()));
    let mut env = vec![field_env("PODNET_NODE_NAME", "spec.nodeName"), field_env("PODNET_POD_UID", "metadata.uid")];
    env.extend(api_env(template));
    let layout = &template.layout;
    args.extend((layout.bin_dir != BIN_DIR).then(|| format!("--cni-bin-dir={}", layout.bin_dir)));
    args.extend((layout.conf_dir != CONF_DIR).then(|| format!("--cni-conf-dir={}", layout.conf_dir)));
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
    let probe = |path: &str, period: u32, failures: u32| {
        let get = json!({"host": "127.0.0.1", "port": HEALTH_PORT, "path": path});
        json!({"httpGet": get, "periodSeconds": period, "failureThreshold": failures, "timeoutSeconds": 2})
    };
    let default_resources = json!({"requests": {"cpu": "10m", "memory": "32Mi"}});
    let mut pod = json!({
        "serviceAccountName": names::AGENT,
        "priorityClassName": "system-node-critical",
        "hostNetwork": true,
        "enableServiceLinks": false,
        "terminationGracePeriodSeconds": 5,
        "imagePullSecrets": pull_secrets(template, &[]),
        "containers": [{
            "name": "agent",
            "image": image(template),
            "imagePullPolicy": pull_policy(template),
            "command": ["podnet"],
            "args": args,
            "env": env,
            "resources": template.resources.as_ref().map_or(default_resources, |resources| json!(resources)),
            "readinessProbe": probe("/readyz", 2, 3),
            "livenessProbe": probe("/healthz", 10, 6),
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "runAsUser": 0,
                "runAsGroup": 0,
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"], "add": ["NET_ADMIN", "NET_RAW", "DAC_OVERRIDE"]},
                "seccompProfile": {"type": "RuntimeDefault"},
                // The default SELinux type may not write to the host's CNI directories.
                "seLinuxOptions": {"type": "spc_t"},
            },
            "volumeMounts": [],
        }],
        "volumes": [],
    });
    for (name, path, seen_as) in directories {
        mount(&mut pod, json!({"name": name, "mountPath": format!("{HOST_ROOT}{seen_as}")}), path, "DirectoryOrCreate");
    }
    for (name, path, seen_as) in
        [("cni-cache", CNI_CACHE_DIR, CNI_CACHE_DIR), ("containerd", &template.layout.containerd_dir, CONTAINERD_DIR)]
    {
        let read_only = json!({"name": name, "mountPath": format!("{HOST_ROOT}{seen_as}"), "readOnly": true});
        mount(&mut pod, read_only, path, "DirectoryOrCreate");
    }
    mount(&mut pod, json!({"name": "iptables-lock", "mountPath": IPTABLES_LOCK}), IPTABLES_LOCK, "FileOrCreate");
    pod
}

pub fn agent_workload(template: &Template, dirs: &[AddonDir]) -> Workload {
    let mut args: Vec<String> = template.mtu.iter().map(|mtu| format!("--mtu={mtu}")).collect();
    args.extend(template.engine.as_ref().map(|_| "--network-policy".into()));
    let pod = pod_spec(template, dirs, args);
    daemon_set(template, (names::NAME_LABEL, names::AGENT), digest(pod.to_string(), 10), pod)
}

/// A DaemonSet for the nodes that are labelled for it, whose pods turn ready once podnet is gone from their host.
/// Any `addon` goes first.
pub fn cleanup_daemon_set(template: &Template, dirs: &[AddonDir], addon: Option<Cleaner>) -> Value {
    let mut pod = pod_spec(template, dirs, vec!["--clean-up".into()]);
    (pod["serviceAccountName"], pod["automountServiceAccountToken"]) = ("default".into(), false.into());
    if let Some((container, paths)) = addon {
        pod["initContainers"] = json!([installer(template), container]);
        pod["volumes"] = pod["volumes"].items().cloned().chain(volumes(&paths)).collect();
    }
    let nodes =
        Template { node_selector: [(names::CLEANUP_LABEL.into(), "true".into())].into(), ..Template::default() };
    daemon_set(&nodes, (names::NAME_LABEL, names::CLEANUP), String::new(), pod).manifests.remove(0)
}
