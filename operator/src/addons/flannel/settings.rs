//! The settings that a spec asks of Flannel.

use podnet_crds::{Backend, NetworkConfigSpec};
use serde_json::json;

use crate::model::{FlannelSettings, HostDaemonSet, State};

/// The DaemonSet, its ServiceAccount and its roles.
pub const NAME: &str = "podnet-flannel";

/// The port on 127.0.0.1 where flanneld says whether it holds its lease.
pub const HEALTH_PORT: u16 = 9743;

/// Where flanneld keeps its lease.
pub const LEASE_DIR: &str = "/run/flannel";

/// Set for the supervisor where the pod has a policy controller, whose rules it then removes with Flannel's.
pub const HAS_POLICY: &str = "HAS_POLICY";

/// Some settings, with what the spec sets.
pub fn with(mut base: FlannelSettings, spec: &NetworkConfigSpec) -> FlannelSettings {
    let asked = spec.addon.flannel.clone().unwrap_or_default();
    if let Some(other) = asked.backend.filter(|asked| *asked != backend(&base)) {
        base.net_conf["Backend"] = json!({"Type": if other == Backend::Vxlan { "vxlan" } else { "host-gw" }});
    }
    let plugin_image = asked.plugin_image.unwrap_or(base.plugin_image);
    FlannelSettings { image: asked.image.unwrap_or(base.image), plugin_image, ..base }
}

/// What the spec asks for. Its unset fields take an adopted install's values.
pub fn wanted(spec: &NetworkConfigSpec, state: &State) -> FlannelSettings {
    with(state.adopted_flannel.clone().unwrap_or_default(), spec)
}

pub fn backend(settings: &FlannelSettings) -> Backend {
    if settings.net_conf["Backend"]["Type"] == "host-gw" { Backend::HostGateway } else { Backend::Vxlan }
}

/// Whether this is the install that podnet was told to take over.
pub fn is_adopted(state: &State, set: &HostDaemonSet) -> bool {
    state.adopted_flannel_uid.as_ref() == Some(&set.uid)
}
