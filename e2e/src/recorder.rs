//! Watches objects in the background, so that a test can ask what was ever true.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;

use crate::command::run;
use crate::kubectl::{elements, string};
use crate::{Background, Cluster, secs, wait_for};

/// Keeps a line for every version of some objects. The API server may end a watch at any time, so each one resumes
/// where the last ended.
pub struct Recorder {
    history: Arc<Mutex<History>>,
    _stop: mpsc::Sender<()>,
}

#[derive(Default)]
struct History {
    lines: BTreeSet<String>,
    /// Why a watch could not resume, as after a restart of the API server.
    gap: Option<String>,
}

fn lock(history: &Mutex<History>) -> MutexGuard<'_, History> {
    history.lock().expect("no holder panics")
}

impl Recorder {
    /// The distinct lines so far. Panics if a version may have been missed.
    #[track_caller]
    pub fn lines(&self) -> BTreeSet<String> {
        let gap = lock(&self.history).gap.clone();
        assert_eq!(gap, None, "the recording has a gap");
        self.lines_seen()
    }

    /// The distinct lines so far, gaps or not.
    pub fn lines_seen(&self) -> BTreeSet<String> {
        lock(&self.history).lines.clone()
    }
}

struct Follower {
    kubectl: Command,
    url: String,
    describe: fn(&Value) -> String,
    history: Arc<Mutex<History>>,
    /// Where the next watch starts; none until the objects have been listed.
    version: Option<String>,
}

impl Follower {
    fn get(&self, url: &str) -> Command {
        let mut command = Command::new(self.kubectl.get_program());
        for (variable, value) in self.kubectl.get_envs() {
            match value {
                Some(value) => command.env(variable, value),
                None => command.env_remove(variable),
            };
        }
        command.args(["get", "--raw", url]);
        command
    }

    fn list(&mut self) -> Result<()> {
        let list: Value = serde_json::from_str(&run(&mut self.get(&self.url), "", secs(30))?.into_result()?)?;
        lock(&self.history).lines.extend(elements(&list["items"]).iter().map(self.describe));
        self.version = Some(string(&list["metadata"]["resourceVersion"]));
        Ok(())
    }

    fn note(&mut self, line: &str) {
        let event: Value = serde_json::from_str(line).unwrap_or_default();
        let (object, mut history) = (&event["object"], lock(&self.history));
        self.version = object["metadata"]["resourceVersion"].as_str().map(str::to_owned);
        match self.version {
            Some(_) => drop(history.lines.insert((self.describe)(object))),
            None => history.gap = Some(line.to_owned()),
        }
    }

    fn follow(mut self, stopped: &mpsc::Receiver<()>) {
        let goes_on = || stopped.recv_timeout(Duration::from_millis(200)) == Err(RecvTimeoutError::Timeout);
        let separator = if self.url.contains('?') { '&' } else { '?' };
        while goes_on() {
            let Some(version) = &self.version else {
                let _ = self.list();
                continue;
            };
            let url = format!("{}{separator}watch=true&resourceVersion={version}", self.url);
            let (mut watch, mut noted, mut running) = (Background::start(&mut self.get(&url)), 0, true);
            while running && goes_on() {
                running = watch.is_running();
                for line in watch.stdout()[noted..].split_inclusive('\n').filter(|line| line.ends_with('\n')) {
                    noted += line.len();
                    self.note(line);
                }
            }
        }
    }
}

/// Remembers each node that was cordoned at any moment since it started.
pub struct CordonRecorder(Recorder);

impl CordonRecorder {
    /// The names of those nodes.
    #[track_caller]
    pub fn cordoned(&self) -> Vec<String> {
        self.0.lines().iter().filter_map(|line| line.strip_suffix(" true")).map(str::to_owned).collect()
    }
}

impl Cluster {
    /// Records the objects that an API path lists, such as `/api/v1/pods?labelSelector=app`. Every change after this
    /// returns is seen.
    #[track_caller]
    pub fn record(&self, url: &str, describe: fn(&Value) -> String) -> Recorder {
        let (history, (stop, stopped)) = (Arc::default(), mpsc::channel());
        let recorder = Recorder { history: Arc::clone(&history), _stop: stop };
        let mut follower =
            Follower { kubectl: self.kubectl_command(&[]), url: url.to_owned(), describe, history, version: None };
        wait_for(&format!("a list of {url}"), secs(60), || follower.list());
        thread::spawn(move || follower.follow(&stopped));
        recorder
    }

    /// Starts to record cordons.
    #[track_caller]
    pub fn record_cordons(&self) -> CordonRecorder {
        let cordon = |node: &Value| format!("{} {}", string(&node["metadata"]["name"]), node["spec"]["unschedulable"]);
        CordonRecorder(self.record("/api/v1/nodes", cordon))
    }
}
