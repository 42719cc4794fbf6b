//! Installs podnet, runs its command line, and reads and edits its objects.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use serde_json::{Value, json};

use crate::command::{Output, TIMEOUT, must, run};
use crate::kubectl::{elements, string};
use crate::{Cluster, Release, secs, wait_for};

/// A condition of the `NetworkConfig`. All three fields are empty when it is absent.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Condition {
    /// `True`, `False` or `Unknown`.
    pub status: String,
    /// The stable reason.
    pub reason: String,
    /// The text for people.
    pub message: String,
}

/// With `PODNET_STATUSES`, keeps the first status with each reason of Ready in that directory.
fn keep_sample(config: &Value) {
    let Some(directory) = std::env::var_os("PODNET_STATUSES") else { return };
    let (reason, generation) = (Condition::of(config, "Ready").reason, &config["metadata"]["generation"]);
    let file = std::path::Path::new(&directory).join(format!("{reason}.json"));
    if !reason.is_empty() && config["status"]["observedGeneration"] == *generation && !file.exists() {
        let mut sample = json!({"metadata": {"name": "cluster", "generation": generation}});
        ["apiVersion", "kind", "status"].iter().for_each(|field| sample[field] = config[field].clone());
        std::fs::write(file, format!("{sample}\n")).expect("PODNET_STATUSES names a directory");
    }
}

impl Condition {
    fn of(config: &Value, kind: &str) -> Self {
        let found = elements(&config["status"]["conditions"]).iter().find(|condition| condition["type"] == kind);
        found.map_or_else(Self::default, |condition| Self {
            status: string(&condition["status"]),
            reason: string(&condition["reason"]),
            message: string(&condition["message"]),
        })
    }
}

/// One entry of a `NodeNetwork`'s `spec.subnets`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Subnet {
    /// The range.
    pub cidr: IpNet,
    /// `Staged`, `Active` or `Draining`.
    pub state: String,
}

impl Cluster {
    /// Loads the image as `podnet:<tag>` on every node, those that join later included.
    pub fn load_podnet_image(&self, tag: &str) {
        self.load_release(&Release::under_test(), tag);
    }

    fn load_release(&self, release: &Release, tag: &str) {
        self.load_once(&format!("podnet:{tag}"), || self.load_archive(&release.image_archive(tag)));
    }

    /// Installs or upgrades the chart with this `networkConfig.spec`. It waits only if `helm_args` say so.
    #[track_caller]
    pub fn install(&self, spec: &Value, helm_args: &[&str]) {
        must(self.try_install(spec, helm_args));
    }

    /// As [`Self::install`]. The error holds what Helm printed.
    pub fn try_install(&self, spec: &Value, helm_args: &[&str]) -> Result<String> {
        run(&mut self.install_command(spec, helm_args), "", TIMEOUT)?.into_result()
    }

    /// The command that [`Self::install`] runs, with the image loaded and the values written.
    pub fn install_command(&self, spec: &Value, helm_args: &[&str]) -> Command {
        self.release_command(&Release::under_test(), "dev", spec, helm_args)
    }

    /// As [`Self::install`], with the chart and the image of an earlier release.
    #[track_caller]
    pub fn install_release(&self, release: &Release, spec: &Value, helm_args: &[&str]) {
        must(must(run(&mut self.release_command(release, release.tag(), spec, helm_args), "", TIMEOUT)).into_result());
    }

    fn release_command(&self, release: &Release, tag: &str, spec: &Value, helm_args: &[&str]) -> Command {
        self.load_release(release, tag);
        let values = self.write_file("values.json", json!({"networkConfig": {"spec": spec}}).to_string());
        let mut helm = self.helm_command(&["upgrade", "--install", "-n", "kube-system", "podnet"]);
        helm.arg(release.tree.join("charts/podnet")).args(["--set-string", &format!("image.tag={tag}")]);
        helm.args(["--set", "image.repository=podnet,image.pullPolicy=Never,networkConfig.create=true"]);
        helm.args(["--values", &values]).args(helm_args);
        helm
    }

    /// Waits until `kubectl` can use both of podnet's kinds. Discovery learns of each CRD on its own, and only after it is
    /// `Established`.
    #[track_caller]
    pub fn wait_crds(&self) {
        wait_for("podnet's kinds to be served", secs(60), || {
            self.try_kubectl(&["get", "networkconfigs.podnet.dev,nodenetworks.podnet.dev"])
        });
    }

    /// Runs the `podnet` command line against this cluster, whatever its exit code.
    #[track_caller]
    pub fn podnet(&self, args: &[&str]) -> Output {
        must(run(&mut self.podnet_command(args), "", TIMEOUT))
    }

    /// A `podnet` command, for [`Background`](crate::Background).
    pub fn podnet_command(&self, args: &[&str]) -> Command {
        self.command(&Release::under_test().binary, args)
    }

    /// What the leading operator serves at `/metrics` on its node.
    pub fn try_metrics(&self) -> Result<String> {
        let scrape = "curl --fail --silent --noproxy '*' --max-time 5 http://127.0.0.1:9745/metrics";
        let mut pages = self.running_nodes().into_iter().filter_map(|node| self.try_on_node(node, scrape).ok());
        pages.find(|page| page.contains("podnet_leader 1")).context("no operator leads")
    }

    /// The `NetworkConfig`.
    #[track_caller]
    pub fn config(&self) -> Value {
        must(self.try_config())
    }

    /// The `NetworkConfig`, or an error while it or the API server is away.
    pub fn try_config(&self) -> Result<Value> {
        let mut config = self.try_get("/apis/podnet.dev/v1alpha1/networkconfigs/cluster")?;
        if let Some(metadata) = config["metadata"].as_object_mut() {
            metadata.remove("managedFields");
        }
        keep_sample(&config);
        Ok(config)
    }

    /// Merges JSON into the `NetworkConfig`'s spec; `null` removes a field.
    #[track_caller]
    pub fn patch_spec(&self, spec: &Value) {
        let patch = json!({"spec": spec}).to_string();
        self.kubectl(&["patch", "networkconfigs.podnet.dev", "cluster", "--type=merge", "-p", &patch]);
    }

    /// A condition as it stands, which may describe an earlier spec.
    #[track_caller]
    pub fn condition(&self, kind: &str) -> Condition {
        Condition::of(&self.config(), kind)
    }

    /// Waits until the status describes the current spec and `accept` takes the `NetworkConfig`; returns it.
    #[track_caller]
    pub fn wait_config(&self, name: &str, timeout: Duration, mut accept: impl FnMut(&Value) -> bool) -> Value {
        wait_for(name, timeout, || {
            let config = self.try_config()?;
            let (generation, status) = (&config["metadata"]["generation"], &config["status"]);
            let current = status["observedGeneration"] == *generation;
            ensure!(current && accept(&config), "at generation {generation} the status is {status}");
            Ok(config)
        })
    }

    /// Waits until a condition has this status, `True` or `False`, for the current spec.
    #[track_caller]
    pub fn wait_condition(&self, kind: &str, status: &str, timeout: Duration) -> Condition {
        let name = format!("{kind}={status}");
        Condition::of(&self.wait_config(&name, timeout, |config| Condition::of(config, kind).status == status), kind)
    }

    /// The migration's phase; empty when there is none.
    #[track_caller]
    pub fn phase(&self) -> String {
        string(&self.config()["status"]["migration"]["phase"])
    }

    /// Waits for a phase of the migration, for the current spec, and returns the `NetworkConfig`.
    #[track_caller]
    pub fn wait_phase(&self, phase: &str, timeout: Duration) -> Value {
        self.wait_config(&format!("phase {phase}"), timeout, |config| config["status"]["migration"]["phase"] == phase)
    }

    /// Waits for a plan that awaits approval, approves it with these risks accepted, and returns its id.
    #[track_caller]
    pub fn approve(&self, risks: &[&str]) -> String {
        let plan = string(&self.wait_phase("AwaitingApproval", secs(90))["status"]["migration"]["plan"]);
        assert!(!plan.is_empty(), "the migration awaits approval but names no plan");
        self.patch_spec(&json!({"migration": {"approval": {"plan": plan, "acceptedRisks": risks}}}));
        plan
    }

    /// Each node's subnets, by node name.
    #[track_caller]
    pub fn subnets(&self) -> BTreeMap<String, Vec<Subnet>> {
        let subnet = |entry: &Value| Subnet {
            cidr: must(string(&entry["cidr"]).parse().with_context(|| format!("not a subnet: {entry}"))),
            state: string(&entry["state"]),
        };
        let entry = |node: &Value| {
            (string(&node["metadata"]["name"]), elements(&node["spec"]["subnets"]).iter().map(subnet).collect())
        };
        elements(&must(self.try_get("/apis/podnet.dev/v1alpha1/nodenetworks"))["items"]).iter().map(entry).collect()
    }
}
