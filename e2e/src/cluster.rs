//! A running cluster: its start, its images and its end.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{fs, thread};

use anyhow::Result;

use crate::api::Connection;
use crate::command::{TIMEOUT, must, run};
use crate::paths::{cluster_script, text};
use crate::{Options, interrupt, thrift, turns, wait};

/// A local cluster. Dropping it takes it down, after saving its logs if the thread is panicking.
/// If this process dies instead, the cluster's watchdog takes it down.
pub struct Cluster {
    name: String,
    state: PathBuf,
    is_emulated: bool,
    loaded: Mutex<BTreeSet<String>>,
    pub(crate) connection: Connection,
}

impl Cluster {
    /// Options for a cluster. `label` is part of its name: lower-case letters, digits and dashes.
    pub fn builder(label: &str) -> Options {
        Options::new(label)
    }

    /// Starts three nodes with the default options.
    #[track_caller]
    pub fn start(label: &str) -> Self {
        Self::builder(label).start()
    }

    #[track_caller]
    pub(crate) fn launch(options: &Options) -> Self {
        static STARTED: AtomicU32 = AtomicU32::new(0);
        let name = format!("{:.36}-{}-{}", options.label, process::id(), STARTED.fetch_add(1, Ordering::Relaxed));
        let is_test = turns::current_test().is_some();
        turns::take_turn(options.nodes.max(options.busy_as));
        let state = if is_test { thrift::directory().join(&name) } else { thrift::usual_directory().join(&name) };
        let is_emulated = options.is_emulated;
        let cluster = Self { state, name, is_emulated, loaded: Mutex::default(), connection: Connection::default() };
        if is_emulated {
            wait::lengthen_waits(4);
            must(
                must(run(cluster.script_command(&["tools"]).env("PODNET_KERNEL", "debian"), "", TIMEOUT)).into_result(),
            );
        }
        let mut up = cluster.script_command(&["up", &options.nodes.to_string()]);
        up.envs(options.settings.iter().cloned()).env("PODNET_OWNER", process::id().to_string());
        if is_test {
            up.env("PODNET_STORE", thrift::store()).env("PODNET_GO_SETTINGS", thrift::GO_SETTINGS);
            cluster.loaded.lock().expect("no holder panics").extend(thrift::STORED_IMAGES.map(str::to_owned));
        }
        must(must(run(&mut up, "", TIMEOUT)).into_result());
        cluster
    }

    /// The value of `PODNET_CLUSTER` that reaches this cluster from a shell. `PODNET_STATE` is the parent of
    /// [`Self::state_dir`].
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether its nodes are [emulated](Options::emulated), and so many times slower.
    pub fn is_emulated(&self) -> bool {
        self.is_emulated
    }

    /// The directory that is deleted with the cluster. `nodeN/disk` holds a node's `/var` and `/opt`.
    pub fn state_dir(&self) -> &Path {
        &self.state
    }

    /// An administrator's kubeconfig, which reaches the API server on 127.0.0.1.
    pub fn kubeconfig(&self) -> PathBuf {
        self.state.join("kubeconfig")
    }

    /// The path of a kubeconfig for a ServiceAccount of `kube-system`.
    #[track_caller]
    pub fn kubeconfig_of(&self, account: &str) -> String {
        let token = self.kubectl(&["create", "token", "-n", "kube-system", "--duration=12h", account]);
        let mut config = self.kubectl_json(&["config", "view", "--raw"]);
        config["users"][0]["user"]["token"] = token.into();
        self.write_file(&format!("{account}.kubeconfig"), config.to_string())
    }

    /// Writes a file that is deleted with the cluster, and returns its path.
    #[track_caller]
    pub fn write_file(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.state.join("files").join(name);
        fs::create_dir_all(self.state.join("files")).expect("the state directory is writable");
        fs::write(&path, content).expect("the state directory is writable");
        text(&path).to_owned()
    }

    /// Loads an image archive on every node, those that join later included.
    #[track_caller]
    pub fn load_archive(&self, archive: &Path) {
        self.script(&["load", text(archive)]);
    }

    /// Loads an image of busybox and `programs` (paths, or commands on `PATH`), unless the tag is loaded.
    /// The first program is the entrypoint.
    pub fn load_programs(&self, tag: &str, programs: &[&str]) {
        self.load_once(tag, || {
            self.script(&[&["image", tag], programs].concat());
        });
    }

    pub(crate) fn load_once(&self, tag: &str, load: impl FnOnce()) {
        let mut loaded = self.loaded.lock().expect("an earlier image failed to load");
        if !loaded.contains(tag) {
            load();
            loaded.insert(tag.to_owned());
        }
    }

    pub(crate) fn script_command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(cluster_script());
        command.args(args).env("PODNET_CLUSTER", &self.name).env("PODNET_STATE", self.clusters_dir());
        command
    }

    pub(crate) fn clusters_dir(&self) -> &Path {
        self.state.parent().expect("the state is inside a directory")
    }

    pub(crate) fn try_script(&self, args: &[&str]) -> Result<String> {
        run(&mut self.script_command(args), "", TIMEOUT)?.into_result()
    }

    #[track_caller]
    pub(crate) fn script(&self, args: &[&str]) -> String {
        must(self.try_script(args))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if thread::panicking() && !interrupt::requested() {
            self.dump_logs();
        }
        if let Err(error) = self.try_script(&["down"]) {
            eprintln!("cluster {} did not come down cleanly: {error:#}", self.name);
        }
    }
}
