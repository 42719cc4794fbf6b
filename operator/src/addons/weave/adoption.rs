//! Reads a Weave that runs already.

use ipnet::IpNet;
use serde_json::{Value, json};

use super::settings::NAME;
use crate::manifests::{Adoption, IPTABLES_LOCK, OwnMount, is_live, named_secrets};
use crate::model::{HostDaemonSet, Items, Snapshot, WeaveSettings, command_words, stored_range};
use crate::names;

/// Its name among the programs of a DaemonSet.
pub const PROGRAM: &str = "Weave Net";
/// The range of a router that is given none.
pub const DEFAULT_RANGE: &str = "10.32.0.0/12";

/// The usual manifest mounts whole directories of the host, of which Weave uses the CNI directories.
const MOUNTS: [OwnMount; 10] = [
    ("/weavedb", Some("/var/lib/weave")),
    (IPTABLES_LOCK, Some(IPTABLES_LOCK)),
    ("/lib/modules", Some("/lib/modules")),
    ("/host/var/lib/dbus", Some("/var/lib/dbus")),
    ("/host/etc/machine-id", Some("/etc/machine-id")),
    ("/host/opt", None),
    ("/host/opt/cni/bin", None),
    ("/host/home", None),
    ("/host/etc", None),
    ("/host/etc/cni/net.d", None),
];

/// The range and settings of an install, or why podnet cannot take it over.
type Installed = Result<(IpNet, WeaveSettings), String>;

/// What the Weave in this cluster says, whoever installed it, and the key of its DaemonSet.
pub fn running(snapshot: &Snapshot) -> Option<(String, Installed)> {
    let key = names::key(NAME);
    if let Some(own) = snapshot.daemon_set(NAME).filter(|it| it.managed) {
        let noted = own.settings.as_ref().and_then(|text| serde_json::from_str(text).ok());
        return Some((key, settings(own.pod.as_ref()?).map(|(range, read)| (range, noted.unwrap_or(read)))));
    }
    if let Some(set) = snapshot.host_set(&key).filter(|set| !set.managed && !set.runs.is_empty()) {
        return Some((key.clone(), adopt(&key, set)));
    }
    let is_weave = |(_, set): &(&str, &HostDaemonSet)| set.runs.contains(&PROGRAM) && !set.managed;
    match snapshot.host_sets().filter(is_weave).find(|(_, set)| is_live(snapshot, set.pod())) {
        Some((other, _)) => Some((other.into(), Err(format!("podnet takes over only the DaemonSet {key}: rename it")))),
        None => snapshot.daemon_set(NAME).map(|_| (key, Err("it has no container named weave".into()))),
    }
}

fn adopt(key: &str, set: &HostDaemonSet) -> Installed {
    let (pod, mut adoption) = (set.pod(), Adoption::new(key, set));
    let (range, settings) = settings(pod)?;
    adoption.in_place(json!({"matchLabels": {"name": NAME}}));
    adoption.directories("/host/opt/cni/bin", "/host/etc/cni/net.d");
    let router = pod["containers"].named("weave").unwrap_or(&Value::Null);
    for init in pod["initContainers"].items().filter(|it| command_words(it) == ["/home/weave/init.sh"]) {
        adoption.replace(init, router, &MOUNTS)?;
    }
    for (name, script) in [("weave", "/home/weave/launch.sh"), ("weave-npc", "/usr/bin/launch.sh")] {
        let Some(mut container) = pod["containers"].named(name).cloned() else { continue };
        if command_words(&container).iter().any(|word| word != script) {
            return Err(format!("its {name} container has a command or arguments: move them to EXTRA_ARGS"));
        }
        // The agent asks Weave the same, and more.
        for probe in ["readinessProbe", "livenessProbe"] {
            if container[probe]["httpGet"]["path"] == "/status" {
                container[probe].take();
            }
        }
        adoption.carry(&container, name, if name == "weave" { &MOUNTS } else { &MOUNTS[1..2] })?;
    }
    Ok((range, WeaveSettings { carried: adoption.finish()?, ..settings }))
}

/// What the variables and images of a pod spec say.
fn settings(pod: &Value) -> Installed {
    let container = |name: &str| pod["containers"].named(name);
    let router = container("weave").ok_or("it has no container named weave")?;
    let tag = router["image"].as_str().and_then(|image| image.rsplit_once(':')).map_or("", |(_, tag)| tag);
    let version: Vec<u32> = tag.split('.').map_while(|number| number.parse().ok()).collect();
    if version.len() > 1 && version < vec![2, 8] {
        return Err(format!("it is version {tag}: upgrade it to 2.8 or later"));
    }
    let (mut range, mut settings) = (DEFAULT_RANGE, WeaveSettings::default());
    let mut expects_policy = true;
    for (name, container) in [("weave", Some(router)), ("weave-npc", container("weave-npc"))] {
        let Some(container) = container else { continue };
        let mut env = Vec::new();
        for variable in container["env"].items() {
            let (key, value) =
                (variable["name"].as_str().unwrap_or_default(), variable["value"].as_str().unwrap_or_default());
            let secret = &variable["valueFrom"]["secretKeyRef"];
            match key {
                "HOSTNAME" | "INIT_CONTAINER" | "CHECKPOINT_DISABLE" | "IPALLOC_INIT" => {}
                "WEAVE_PASSWORD" if secret.is_object() => {
                    settings.password_secret = serde_json::from_value(secret.clone()).ok()
                }
                "WEAVE_PASSWORD" => return Err("its WEAVE_PASSWORD is in the manifest: move it to a Secret".into()),
                "WEAVE_HTTP_ADDR" | "DB_PREFIX" | "HOST_ROOT" => return Err(format!("it sets {key}: remove that")),
                "IPALLOC_RANGE" | "WEAVE_MTU" | "WEAVE_NO_FASTDP" | "EXPECT_NPC"
                    if variable["valueFrom"].is_object() =>
                {
                    return Err(format!("its {key} comes from another object: write the value in the manifest"));
                }
                "IPALLOC_RANGE" if !value.is_empty() => range = value,
                "WEAVE_MTU" => settings.mtu = value.parse().ok(),
                "WEAVE_NO_FASTDP" => settings.fast_datapath = value.is_empty(),
                "EXPECT_NPC" => expects_policy = value != "0",
                _ => env.push(variable.clone()),
            }
        }
        settings.kept.insert(name.into(), json!({"env": env, "resources": container["resources"]}));
        let image = if name == "weave" { &mut settings.image } else { &mut settings.policy_image };
        *image = container["image"].as_str().unwrap_or_default().into();
    }
    settings.pull_secrets = named_secrets(pod);
    settings.network_policy = expects_policy && container("weave-npc").is_some();
    Ok((stored_range(range).ok_or(format!("its IPALLOC_RANGE {range:?} is not a range"))?, settings))
}
