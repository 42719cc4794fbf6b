//! The standing checks: probes that take the path of a pod's packets, through the forwarding of both hosts.

mod hosted;
mod plan;
mod scheduler;
mod tally;
mod tap;
pub mod wire;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use podnet_crds::PathReport;
use scheduler::{ProbeScheduler, TICK};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::MissedTickBehavior;

use super::{Host, HostReconciler, Orders};
use crate::model::{Header, Stage, clip};
pub use plan::{Access, DatapathTrial, Occupancy, PodAttachment};

/// Where probes come and go.
#[derive(PartialEq)]
enum Port {
    /// The tap, by its index.
    Tap(u32),
    Host(Vec<IpAddr>),
}

/// What is open there.
enum Socket {
    Tap(tap::PacketSocket),
    Host(hosted::Sockets),
}

impl Socket {
    fn send(&self, frame: &[u8]) {
        match self {
            Self::Tap(socket) => socket.send(frame),
            Self::Host(sockets) => drop(sockets.send(frame)),
        }
    }

    async fn receive(&self) -> Vec<u8> {
        match self {
            Self::Tap(socket) => socket.receive(&mut [0; 128]).await.into(),
            Self::Host(sockets) => sockets.receive().await.unwrap_or_default(),
        }
    }
}

/// That of the standing checks, and that of any trial. They share the socket.
type ProbeSchedulers = Arc<Mutex<[ProbeScheduler; 2]>>;

/// One host's checks, which run beside the agent's passes.
#[derive(Default)]
pub struct Paths {
    schedulers: ProbeSchedulers,
    /// Is notified when the report changes.
    pub changed: Arc<Notify>,
    /// What the addon last said. Its devices outlast a restart of its pod.
    access: Option<Access>,
    /// The task, and what it works with.
    running: Option<(Port, JoinSet<()>)>,
    is_removed: bool,
}

impl Paths {
    /// Keeps the probes going, or removes what they need if they are not wanted. Returns what they have found.
    pub async fn keep(
        &mut self,
        reconciler: &HostReconciler,
        orders: &Orders<'_>,
        host: &Host,
        access: Option<Access>,
        pods: &Occupancy,
    ) -> Option<PathReport> {
        if !orders.header.checks {
            let _ = self.remove(reconciler, host).await.inspect_err(|error| tracing::warn!("{error:#}"));
            return None;
        }
        self.access = access.or(self.access.take());
        Some(match self.start(reconciler, orders, host, pods).await {
            Ok(()) => self.schedulers.lock()[0].report(),
            Err(error) => PathReport { unavailable: clip(&format!("{error:#}"), 500), ..PathReport::default() },
        })
    }

    /// Stops a trial that is over, ahead of the routes that carried it. They would refuse its next probe as too large.
    pub fn end_trial(&self, header: &Header) {
        if header.retuning.is_none_or(|it| it.stage > Stage::Try) {
            self.schedulers.lock()[1].desired(Default::default(), Instant::now());
        }
    }

    /// What the trial has found, if this node has one under way. `standing` is what [`Self::keep`] returned.
    pub fn trial(&self, standing: Option<&PathReport>) -> Option<PathReport> {
        self.access.as_ref()?.trial.filter(|trial| trial.sends)?;
        Some(standing?.clone())
            .filter(|it| !it.unavailable.is_empty())
            .or_else(|| Some(self.schedulers.lock()[1].report()))
    }

    async fn start(
        &mut self,
        reconciler: &HostReconciler,
        orders: &Orders<'_>,
        host: &Host,
        pods: &Occupancy,
    ) -> anyhow::Result<()> {
        let Some(access) = &self.access else { return Ok(()) };
        self.is_removed = false;
        let (port, gateway) = match &access.attachment {
            PodAttachment::Hosted(addresses) => {
                let why =
                    "the addon gives the host no address in the pod range. Run `podnet check` to test real traffic";
                ensure!(!addresses.is_empty(), why);
                (Port::Host(addresses.clone()), Default::default())
            }
            attachment => {
                let near = tap::keep(reconciler, host, attachment, &orders.own.subnets).await?;
                (Port::Tap(near.index), near.mac)
            }
        };
        let plan = |trial| plan::plan(&reconciler.name, orders, access, pods, gateway, trial);
        let plans = [plan(None), access.trial.map(|trial| plan(Some(trial))).unwrap_or_default()];
        self.schedulers.lock().iter_mut().zip(plans).for_each(|(scheduler, it)| scheduler.desired(it, Instant::now()));
        if let Some((_, mut task)) = self.running.take_if(|(open, _)| *open != port) {
            task.shutdown().await;
        }
        if self.running.is_none() {
            let socket = match &port {
                Port::Tap(_) => Socket::Tap(tap::PacketSocket::open()?),
                Port::Host(addresses) => Socket::Host(hosted::Sockets::open(addresses).await?),
            };
            let mut task = JoinSet::new();
            task.spawn(run(socket, self.schedulers.clone(), self.changed.clone()));
            self.running = Some((port, task));
        }
        Ok(())
    }

    /// Stops them, forgets what they found, and takes their link and rules off the host.
    pub async fn remove(&mut self, reconciler: &HostReconciler, host: &Host) -> anyhow::Result<()> {
        if !self.is_removed {
            *self = Self { changed: self.changed.clone(), ..Self::default() };
            tap::remove(reconciler, host).await.context("cannot remove the standing checks")?;
            self.is_removed = true;
        }
        Ok(())
    }
}

async fn run(socket: Socket, schedulers: ProbeSchedulers, changed: Arc<Notify>) {
    let (mut ticks, mut knocks) = (tokio::time::interval(TICK), JoinSet::new());
    // Misses are counted in probes, so time in which this process does not run is no sign of a fault.
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut reported = <[PathReport; 2]>::default();
    loop {
        tokio::select! {
            frame = socket.receive() => {
                if let Some(answer) = schedulers.lock().iter_mut().find_map(|it| it.receive(&frame)) {
                    socket.send(&answer);
                }
            }
            Some(Ok((token, is_answered))) = knocks.join_next() => {
                schedulers.lock().iter_mut().for_each(|it| it.knocked(token, is_answered));
            }
            _ = ticks.tick() => {
                let mut schedulers = schedulers.lock();
                for turn in schedulers.iter_mut().filter_map(|it| it.turn(Instant::now())) {
                    socket.send(&turn.frame);
                    if let Some((token, host)) = turn.knock {
                        knocks.spawn(async move { (token, tap::knock(host).await) });
                    }
                }
                let report = schedulers.each_mut().map(ProbeScheduler::report);
                if report != reported {
                    reported = report;
                    changed.notify_one();
                }
            }
        }
    }
}
