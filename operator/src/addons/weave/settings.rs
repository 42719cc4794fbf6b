//! Weave's settings: those that a spec asks for, and those of an install that podnet did not make.

use crate::manifests::named_secrets;
use crate::prelude::*;

/// The DaemonSet. It has the name and selector of the usual install, so that adopting one keeps its pods.
pub const NAME: &str = "weave-net";

/// Some settings, with what the spec sets.
pub fn with(base: WeaveSettings, spec: &NetworkConfigSpec) -> WeaveSettings {
    let asked = spec.addon.weave.clone().unwrap_or_default();
    WeaveSettings {
        image: asked.image.unwrap_or(base.image),
        policy_image: asked.policy_image.unwrap_or(base.policy_image),
        mtu: spec.addon.mtu.or(base.mtu),
        password_secret: asked.password_secret.or(base.password_secret),
        network_policy: asked.network_policy.unwrap_or(base.network_policy),
        fast_datapath: asked.fast_datapath.unwrap_or(base.fast_datapath),
        ..base
    }
}

/// A field that differs in `wanted` and that no rolling update can change: its name, its value, and why.
pub fn fixed_change(running: &WeaveSettings, wanted: &WeaveSettings) -> Option<(&'static str, Value, &'static str)> {
    let fields = |it: &WeaveSettings| {
        [json!(it.mtu), json!(it.fast_datapath), json!(it.password_secret), json!(it.network_policy)]
    };
    let names = [
        ("mtu", "the bridge on each host keeps its MTU"),
        ("weave.fastDatapath", "Weave refuses to start on a bridge of the other type"),
        ("weave.passwordSecret", "peers with different passwords reject each other"),
        ("weave.networkPolicy", "the other setting's rules stay on each host"),
    ];
    let changed = fields(running).into_iter().zip(fields(wanted)).zip(names).find(|((old, new), _)| old != new);
    changed.map(|((old, _), (name, why))| (name, old, why))
}

/// What the spec asks for. Its unset fields take an adopted install's values.
pub fn wanted(spec: &NetworkConfigSpec, state: &State) -> WeaveSettings {
    with(state.adopted.as_ref().map(|adopted| adopted.settings.clone()).unwrap_or_default(), spec)
}

/// Its DaemonSet, for a finding.
pub fn object() -> ObjectRef {
    ObjectRef::new("DaemonSet", names::key(NAME))
}

/// What the Weave in this cluster says, whoever installed it.
pub fn running(snapshot: &Snapshot) -> Option<Result<(IpNet, WeaveSettings), String>> {
    snapshot.daemon_set(NAME)?.pod.as_ref().map(installed)
}

/// The range and settings of a running DaemonSet, from its pod spec, or why podnet cannot take it over.
fn installed(pod: &Value) -> Result<(IpNet, WeaveSettings), String> {
    let container = |name: &str| pod["containers"].named(name);
    let router = container("weave").ok_or("it has no container named weave")?;
    let is_podnets = router["command"].items().any(|word| word == "podnet-start" || word == "supervise");
    if !is_podnets && (router["args"].is_array() || router["command"].as_array().is_some_and(|words| words.len() > 1)) {
        return Err("its weave container has arguments: move them to EXTRA_ARGS".into());
    }
    let tag = router["image"].as_str().and_then(|image| image.rsplit_once(':')).map_or("", |(_, tag)| tag);
    let version: Vec<u32> = tag.split('.').map_while(|number| number.parse().ok()).collect();
    if version.len() > 1 && version < vec![2, 8] {
        return Err(format!("it is version {tag}: upgrade it to 2.8 or later"));
    }
    let is_other = |found: &&Value| found["name"] != "weave" && found["name"] != "weave-npc";
    if let Some(other) = pod["containers"].items().find(is_other) {
        return Err(format!("podnet would drop its container {}: remove that", other["name"]));
    }
    let database = pod["volumes"].named("weavedb");
    if database.is_some_and(|volume| volume["hostPath"]["path"] != "/var/lib/weave") {
        return Err("its database is not in /var/lib/weave: move it there".into());
    }
    let (mut range, mut settings) = ("10.32.0.0/12", WeaveSettings::default());
    let mut expects_policy = true;
    for (name, container) in [("weave", Some(router)), ("weave-npc", container("weave-npc"))] {
        let Some(container) = container else { continue };
        if container["envFrom"].is_array() {
            return Err(format!("its {name} container uses envFrom: list the variables under env"));
        }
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
    Ok((cidr::split(range).pop().ok_or(format!("its IPALLOC_RANGE {range:?} is not a range"))?, settings))
}
