//! Applies the addon's manifests and podnet's CRDs, and remembers what was applied, so that drift shows.

use k8s_openapi::api::apps::v1::DaemonSet;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::client::{json_patch, locate};
use super::execute::{Executor, by_podnet};
use crate::addon::Workload;
use crate::model::memory::Applied;
use crate::names::MANAGER;
use crate::observe::{DefinitionMeta, Source};

impl Executor<'_> {
    fn note_applied(&self, name: &str, object: &impl Source, digest: String) {
        let meta = object.meta();
        let applied =
            Applied { uid: meta.uid.clone().unwrap_or_default(), generation: meta.generation.unwrap_or(0), digest };
        self.cache.lock().memory.applied.insert(name.into(), applied);
        self.cache.touch();
    }

    /// Applies what the DaemonSet needs, then the DaemonSet.
    pub(super) async fn apply_addon(&self, workload: &Workload, reset: bool) -> kube::Result<()> {
        let Some((manifest, needs)) = workload.manifests.split_last() else { return Ok(()) };
        let params = PatchParams::apply(MANAGER).force();
        for need in needs {
            let (api, name) = locate(&self.client, need);
            self.send(api.patch(name, &params, &Patch::Apply(need))).await?;
        }
        if reset {
            let patch = json_patch(json!([{"op": "replace", "path": "/spec", "value": manifest["spec"]}]))?;
            self.patch::<DaemonSet>(workload.name, by_podnet(), patch).await?;
        }
        let applied = self.patch::<DaemonSet>(workload.name, params, Patch::Apply(manifest.clone())).await?;
        self.note_applied(workload.name, &applied, workload.fingerprint());
        Ok(())
    }

    /// Brings one CRD up to this release's.
    pub(super) async fn apply_definition(&self, name: &str) -> kube::Result<()> {
        for mut manifest in podnet_crds::definitions().into_iter().filter(|crd| crd["metadata"]["name"] == name) {
            // Without the version, this could overwrite what a later release wrote a moment ago.
            if let Some(version) = self.cache.lock().definitions.version(name) {
                manifest["metadata"]["resourceVersion"] = version.to_string().into();
            }
            let applied =
                self.patch::<DefinitionMeta>(name, PatchParams::apply(MANAGER).force(), Patch::Apply(manifest)).await?;
            self.note_applied(name, &applied, String::new());
        }
        Ok(())
    }
}
