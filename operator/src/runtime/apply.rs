//! Applies the addon's manifests and podnet's CRDs, and remembers what was applied, so that drift shows.

use k8s_openapi::api::apps::v1::DaemonSet;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use crate::api::{DefinitionMeta, Source, Writer, by_podnet, json_patch, locate};
use crate::model::{Applied, Workload};
use crate::names::MANAGER;

fn note_applied(writer: &Writer<'_>, name: &str, object: &impl Source, digest: String) {
    let meta = object.meta();
    let applied =
        Applied { uid: meta.uid.clone().unwrap_or_default(), generation: meta.generation.unwrap_or(0), digest };
    writer.cache.lock().memory.applied.insert(name.into(), applied);
    writer.cache.touch();
}

/// Applies what the DaemonSet needs, then the DaemonSet.
pub async fn apply_addon(writer: &Writer<'_>, workload: &Workload, reset: bool) -> kube::Result<()> {
    let Some((manifest, needs)) = workload.manifests.split_last() else { return Ok(()) };
    let params = PatchParams::apply(MANAGER).force();
    for need in needs {
        let (api, name) = locate(&writer.client, need);
        writer.send(api.patch(name, &params, &Patch::Apply(need))).await?;
    }
    if reset {
        let patch = json_patch(json!([{"op": "replace", "path": "/spec", "value": manifest["spec"]}]))?;
        writer.patch::<DaemonSet>(workload.name, by_podnet(), patch).await?;
    }
    let applied = writer.patch::<DaemonSet>(workload.name, params, Patch::Apply(manifest.clone())).await?;
    note_applied(writer, workload.name, &applied, workload.fingerprint());
    Ok(())
}

/// Brings one CRD up to this release's.
pub async fn apply_definition(writer: &Writer<'_>, name: &str) -> kube::Result<()> {
    for mut manifest in podnet_crds::definitions().into_iter().filter(|crd| crd["metadata"]["name"] == name) {
        // Without the version, this could overwrite what a later release wrote a moment ago.
        if let Some(version) = writer.cache.lock().definitions.version(name) {
            manifest["metadata"]["resourceVersion"] = version.to_string().into();
        }
        let applied =
            writer.patch::<DefinitionMeta>(name, PatchParams::apply(MANAGER).force(), Patch::Apply(manifest)).await?;
        note_applied(writer, name, &applied, String::new());
    }
    Ok(())
}
