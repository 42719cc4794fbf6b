//! Runs one policy engine inside its container, for as long as the agent orders.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use async_trait::async_trait;
use ipnet::IpNet;

use super::queues::{QUEUES, Reader, readers};
use super::{Stage, relay};
use crate::addons::builtin::BuiltinAddon;
use crate::host::{OrderFile, POLL, Supervisor, mark_started, remove, update};
use crate::manifests::Mode;

/// How long packets may wait with no verdict given. The standby gets none for as long as this engine holds its queue.
const STUCK: Duration = Duration::from_secs(3);

/// The file in this container with the number of its queue.
const OWN_QUEUE: &str = "/queue";

/// Takes a queue that no other supervisor has. It is this one's until the file is closed.
fn claim_queue(file: &OrderFile) -> anyhow::Result<Option<(u16, File)>> {
    for queue in QUEUES {
        let path = file.0.join(format!("queue-{}", queue.number));
        let lock = File::create(&path).with_context(|| format!("cannot create {}", path.display()))?;
        if lock.try_lock().is_ok() {
            remove(&leaving_mark(file, queue.number))?;
            update(Path::new(OWN_QUEUE), &queue.number.to_string())?;
            return Ok(Some((queue.number, lock)));
        }
    }
    Ok(None)
}

/// The file which tells the node's other supervisors that a queue's container has been told to stop.
fn leaving_mark(file: &OrderFile, queue: u16) -> PathBuf {
    file.0.join(format!("queue-{queue}-leaving"))
}

/// Tells an engine that has hung from one that is idle.
struct Progress {
    answered: u32,
    since: Instant,
}

impl Progress {
    fn is_stuck(&mut self, reader: Reader) -> bool {
        if reader.waiting == 0 || reader.answered != self.answered {
            (self.answered, self.since) = (reader.answered, Instant::now());
        }
        self.since.elapsed() > STUCK
    }
}

#[async_trait(?Send)]
impl Supervisor for BuiltinAddon {
    /// An engine that ends after it has worked is started again at once, without kubelet's back-off.
    async fn run(&self, _: Mode, _: &str, file: &OrderFile, args: &[String]) -> anyhow::Result<()> {
        let Some((queue, _lock)) = claim_queue(file)? else { return Ok(()) };
        let _relay = relay::start().await?;
        let mut command = tokio::process::Command::new("/bin/netpol");
        command
            .args(args)
            .args(["--kubeconfig", relay::KUBECONFIG, &format!("--nfqueue-id={queue}")])
            .kill_on_drop(true);
        let fix = "set spec.addon.builtin.policyImage to an image of kube-network-policies, or remove it";
        let mut engine = command.spawn().with_context(|| format!("cannot start /bin/netpol: {fix}"))?;

        let (mut has_worked, mut progress) = (false, Progress { answered: 0, since: Instant::now() });
        while let Some(stage) = Stage::read(file) {
            if let Some(status) = engine.try_wait()? {
                if !has_worked {
                    bail!("kube-network-policies has ended with {status}");
                }
                tracing::warn!("kube-network-policies has ended with {status}, and is started again");
                return Ok(());
            }
            if let Some(reader) = readers().into_iter().find(|reader| reader.queue == queue) {
                // Once this pod has started, its DaemonSet deletes the one that it replaces.
                if matches!(stage, Stage::Starting | Stage::InForce) {
                    mark_started()?;
                }
                if !std::mem::replace(&mut has_worked, true) {
                    progress.since = Instant::now();
                }
                if progress.is_stuck(reader) {
                    tracing::warn!("kube-network-policies gives no verdicts, and is started again");
                    break;
                }
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(engine.kill().await?)
    }

    /// Waits until an engine that will stay reads a queue, or the agent wants none.
    async fn hand_over(&self, file: &OrderFile) -> anyhow::Result<()> {
        while matches!(Stage::read(file), Some(Stage::Replacing | Stage::InForce)) {
            let Ok(own) = std::fs::read_to_string(OWN_QUEUE) else { break };
            // Marking comes first, so that two which stop at once do not each count on the other.
            update(&leaving_mark(file, own.parse()?), "")?;
            if readers().iter().any(|reader| !leaving_mark(file, reader.queue).exists()) {
                break;
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }

    async fn clean(&self, _: &[IpNet]) -> anyhow::Result<()> {
        bail!("the agent removes the policy engine's rules")
    }
}
