//! The pods that a command runs on some nodes for a moment, and their removal.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Pod as PodObject;
use kube::api::{DeleteParams, ListParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::output::explained;
use crate::api::{Source, delete_manifest, describe, locate, timed};
use crate::manifests::{CommandPod, DEFAULT_IMAGE, caretaker, visitor_pod};
use crate::model::{Pod, State, Template, WaitingReason};
use crate::names;

/// How long a run may take beyond the wait for its pods, before the cluster itself removes them.
const LIFETIME: Duration = Duration::from_secs(600);

/// Where the pods run, and from which image.
#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The namespace of the temporary pods, some of which use the host's network
    #[arg(short, long, default_value = names::NAMESPACE)]
    namespace: String,
    /// The podnet image that they run [default: the agents']
    #[arg(long)]
    image: Option<String>,
    /// How long they may take to start, such as 90s or 5m
    #[arg(long, default_value = "60s", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

/// One run of a command.
pub struct Visit {
    client: Client,
    pub pods: Api<PodObject>,
    /// The name of its Job, and the start of the names of all else that it makes.
    pub name: String,
    pub namespace: String,
    template: Template,
    timeout: Duration,
    /// The Job's UID, once that has been made.
    owner: Option<String>,
    /// All that it has tried to make, apart from pods.
    made: Vec<Value>,
}

impl Visit {
    /// Makes nothing yet. `state` has the agents' image.
    pub fn new(client: Client, args: Args, command: &str, state: Option<&State>) -> Self {
        let mut template = state.map(|state| state.template.clone()).unwrap_or_default();
        template.agent_image = args.image.clone().unwrap_or(template.agent_image);
        let name = format!("podnet-{command}-{:06x}", fastrand::u32(..1 << 24));
        let (pods, Args { namespace, timeout, .. }) = (Api::namespaced(client.clone(), &args.namespace), args);
        Self { client, pods, name, namespace, template, timeout, owner: None, made: Vec::new() }
    }

    fn adopt(&self, mut manifest: Value) -> Value {
        let owner = self
            .owner
            .iter()
            .map(|uid| json!({"apiVersion": "batch/v1", "kind": "Job", "name": self.name, "uid": uid}));
        manifest["metadata"]["ownerReferences"] = owner.collect();
        manifest["metadata"]["namespace"] = self.namespace.as_str().into();
        manifest["metadata"]["labels"][names::RUN_LABEL] = self.name.as_str().into();
        manifest
    }

    /// Creates an object that goes when the run ends, and returns it.
    pub async fn create(&mut self, manifest: Value) -> anyhow::Result<Value> {
        let manifest = self.adopt(manifest);
        self.made.push(manifest.clone());
        let (api, object) = (locate(&self.client, &manifest).0, serde_json::from_value(manifest.clone())?);
        let made = explained(timed(api.create(&PostParams::default(), &object)).await);
        Ok(json!(made.with_context(|| format!(
            "cannot create a {} in {}",
            manifest["kind"].as_str().unwrap_or_default(),
            self.namespace
        ))?))
    }

    /// Runs a pod for each name, kind and node. Returns each by name, or why it did not start.
    pub async fn start(
        &mut self,
        wanted: &[(String, CommandPod, &str)],
    ) -> anyhow::Result<BTreeMap<String, Result<Pod, String>>> {
        let lifetime = self.timeout.saturating_add(LIFETIME).as_secs().min(86_400);
        let job = self.create(caretaker(&self.template, &self.name, lifetime)).await?;
        self.owner = job["metadata"]["uid"].as_str().map(String::from);
        let create = async |(name, kind, node): &(String, CommandPod, &str)| {
            let pod = serde_json::from_value(self.adopt(visitor_pod(&self.template, name, *kind, node)))?;
            explained(timed(self.pods.create(&PostParams::default(), &pod)).await).context("cannot create a pod")
        };
        futures::stream::iter(wanted).map(create).buffer_unordered(8).try_for_each(async |_| Ok(())).await?;
        let (started, runs) = (Instant::now(), |pod: &Pod| pod.ready && !pod.addresses.is_empty());
        let mut pods = self.list().await?;
        while started.elapsed() < self.timeout && !pods.values().all(|it| runs(it) || it.finished || it.cannot_start())
        {
            tokio::time::sleep(Duration::from_millis(500)).await;
            pods = self.list().await?;
        }
        let state = |name: &str| match pods.get(name) {
            Some(pod) if runs(pod) => Ok(pod.clone()),
            pod => Err(self.trouble(pod)),
        };
        Ok(wanted.iter().map(|(name, ..)| (name.clone(), state(name))).collect())
    }

    fn trouble(&self, pod: Option<&Pod>) -> String {
        let Some(pod) = pod else { return "something deleted its pod".into() };
        match pod.waiting.as_deref().map(|waiting| (waiting.cause(), waiting)) {
            Some((WaitingReason::Image, it)) => {
                format!("{}: give --image, such as {DEFAULT_IMAGE}, with one that the nodes can pull", it.reason)
            }
            Some((WaitingReason::Starting, _)) => {
                "its pod got no network in time: see the node's kubelet log, and its addon's pod".into()
            }
            Some((_, it)) => {
                format!("{}, {}: the image must be of this release of podnet", it.reason, it.message.trim())
            }
            None if pod.finished => "kubelet turned its pod away: the node may be full".into(),
            None => "kubelet did not start its pod in time".into(),
        }
    }

    fn own(&self) -> ListParams {
        ListParams::default().labels(&format!("{}={}", names::RUN_LABEL, self.name))
    }

    async fn list(&self) -> anyhow::Result<BTreeMap<String, Pod>> {
        let pods = explained(timed(self.pods.list(&self.own())).await)?;
        Ok(pods.into_iter().map(|pod| (pod.name_any(), pod.compact())).collect())
    }

    /// Does some work until it ends or the user interrupts it, and then removes all that it made.
    pub async fn during<T>(mut self, work: impl AsyncFnOnce(&mut Self) -> anyhow::Result<T>) -> anyhow::Result<T> {
        let outcome = tokio::select! {
            biased;
            () = crate::runtime::stop_signal() => Err(anyhow!("interrupted")),
            outcome = work(&mut self) => outcome,
        };
        if let Err(error) = self.remove().await {
            eprintln!(
                "podnet: cannot remove the pods of {}: {}; the cluster does so within some minutes",
                self.name,
                describe(&error)
            );
        }
        outcome
    }

    async fn remove(&self) -> kube::Result<()> {
        if self.owner.is_some() {
            // At once: a node that has stopped answering would otherwise keep its pods listed for good.
            timed(self.pods.delete_collection(&DeleteParams::default().grace_period(0), &self.own())).await?;
        }
        for manifest in self.made.iter().rev() {
            timed(delete_manifest(&self.client, manifest))
                .await
                .or_else(|error| self.owner.as_ref().map_or(Ok(()), |_| Err(error)))?;
        }
        Ok(())
    }
}
