//! The settings that a spec asks of Weave.

use podnet_crds::NetworkConfigSpec;
use serde_json::{Value, json};

use crate::model::{ObjectRef, State, WeaveSettings};
use crate::names;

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
        ("mtu", "the bridge on each host keeps its MTU, so a new one takes a move to Builtin"),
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
