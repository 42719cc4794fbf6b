//! `kubectl` and `helm`, aimed at a cluster.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::Cluster;
use crate::command::{Output, TIMEOUT, must, run};
use crate::paths::{repository, tool};

impl Cluster {
    /// A command that runs in the repository's root with this cluster's `KUBECONFIG`.
    pub fn command(&self, program: &Path, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(args).current_dir(repository()).env("KUBECONFIG", self.kubeconfig());
        command.env("KUBECACHEDIR", self.state_dir().join("kube-cache")).env("PODNET_STATE", self.clusters_dir());
        for (variable, _) in std::env::vars_os() {
            // These would override the kubeconfig.
            if variable.to_string_lossy().starts_with("HELM_KUBE") || variable == "KUBERNETES_SERVICE_HOST" {
                command.env_remove(variable);
            }
        }
        command
    }

    /// A `kubectl` command, for [`Background`](crate::Background).
    pub fn kubectl_command(&self, args: &[&str]) -> Command {
        self.go_command("kubectl", args)
    }

    /// Runs `kubectl` and returns its standard output.
    #[track_caller]
    pub fn kubectl(&self, args: &[&str]) -> String {
        must(self.try_kubectl(args))
    }

    /// Runs `kubectl`. The error holds what it printed.
    pub fn try_kubectl(&self, args: &[&str]) -> Result<String> {
        self.try_kubectl_stdin(args, "")
    }

    /// Runs `kubectl` with text on its standard input.
    #[track_caller]
    pub fn kubectl_stdin(&self, args: &[&str], stdin: &str) -> String {
        must(self.try_kubectl_stdin(args, stdin))
    }

    /// Runs `kubectl` with text on its standard input. The error holds what it printed.
    pub fn try_kubectl_stdin(&self, args: &[&str], stdin: &str) -> Result<String> {
        run(&mut self.kubectl_command(args), stdin, TIMEOUT)?.into_result()
    }

    /// Runs `kubectl` with `-o json`.
    #[track_caller]
    pub fn kubectl_json(&self, args: &[&str]) -> Value {
        must(self.try_kubectl_json(args))
    }

    /// Runs `kubectl` with `-o json`. The error holds what it printed.
    pub fn try_kubectl_json(&self, args: &[&str]) -> Result<Value> {
        let json = self.try_kubectl(&[args, &["-o", "json"]].concat())?;
        serde_json::from_str(&json).with_context(|| format!("kubectl {} did not print JSON", args.join(" ")))
    }

    /// Applies YAML or JSON.
    #[track_caller]
    pub fn apply(&self, manifest: &str) {
        must(self.try_apply(manifest));
    }

    /// Applies YAML or JSON. The error holds the API server's refusal.
    pub fn try_apply(&self, manifest: &str) -> Result<String> {
        self.try_kubectl_stdin(&["apply", "-f", "-"], manifest)
    }

    /// A `helm` command, for [`Background`](crate::Background).
    pub fn helm_command(&self, args: &[&str]) -> Command {
        self.go_command("helm", args)
    }

    /// Most of these end before a collection of garbage would be of any use.
    fn go_command(&self, name: &str, args: &[&str]) -> Command {
        let mut command = self.command(&tool(name), args);
        command.env("GOGC", "800").env("GOMAXPROCS", "1");
        command
    }

    /// Runs `helm` and returns its standard output.
    #[track_caller]
    pub fn helm(&self, args: &[&str]) -> String {
        must(self.try_helm(args))
    }

    /// Runs `helm`. The error holds what it printed.
    pub fn try_helm(&self, args: &[&str]) -> Result<String> {
        run(&mut self.helm_command(args), "", TIMEOUT).and_then(Output::into_result)
    }
}

/// The elements of a JSON array; none if the field is absent.
pub(crate) fn elements(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A JSON string; empty if the field is absent.
pub(crate) fn string(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}
