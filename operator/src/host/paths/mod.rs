//! The standing checks: probes that take the path of a pod's packets, through the forwarding of both hosts.

mod hosted;
mod lookout;
mod outlook;
mod tally;
mod tap;
pub mod wire;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, ensure};
use lookout::{Lookout, TICK};
use parking_lot::Mutex;
use podnet_crds::PathReport;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::MissedTickBehavior;

use super::{Host, Keeper, Orders};
use crate::model::{Header, Stage, clip};
pub use outlook::{Access, Attachment, Occupancy, Trial};

/// Where probes come and go.
#[derive(PartialEq)]
enum Port {
    /// The tap, by its index.
    Tap(u32),
    Host(Vec<IpAddr>),
}

/// What is open there.
enum Socket {
    Tap(tap::Socket),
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
type Lookouts = Arc<Mutex<[Lookout; 2]>>;

/// One host's checks, which run beside the agent's passes.
#[derive(Default)]
pub struct Paths {
    lookouts: Lookouts,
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
        keeper: &Keeper,
        orders: &Orders<'_>,
        host: &Host,
        access: Option<Access>,
        pods: &Occupancy,
    ) -> Option<PathReport> {
        if !orders.header.checks {
            let _ = self.remove(keeper, host).await.inspect_err(|error| tracing::warn!("{error:#}"));
            return None;
        }
        self.access = access.or(self.access.take());
        Some(match self.start(keeper, orders, host, pods).await {
            Ok(()) => self.lookouts.lock()[0].report(),
            Err(error) => PathReport { unavailable: clip(&format!("{error:#}"), 500), ..PathReport::default() },
        })
    }

    /// Stops a trial that is over, ahead of the routes that carried it. They would refuse its next probe as too large.
    pub fn end_trial(&self, header: &Header) {
        if header.retuning.is_none_or(|it| it.stage > Stage::Try) {
            self.lookouts.lock()[1].aim(Default::default(), Instant::now());
        }
    }

    /// What the trial has found, if this node has one under way. `standing` is what [`Self::keep`] returned.
    pub fn trial(&self, standing: Option<&PathReport>) -> Option<PathReport> {
        self.access.as_ref()?.trial.filter(|trial| trial.sends)?;
        Some(standing?.clone())
            .filter(|it| !it.unavailable.is_empty())
            .or_else(|| Some(self.lookouts.lock()[1].report()))
    }

    async fn start(
        &mut self,
        keeper: &Keeper,
        orders: &Orders<'_>,
        host: &Host,
        pods: &Occupancy,
    ) -> anyhow::Result<()> {
        let Some(access) = &self.access else { return Ok(()) };
        self.is_removed = false;
        let (port, gateway) = match &access.attachment {
            Attachment::Hosted(addresses) => {
                let why =
                    "the addon gives the host no address in the pod range. Run `podnet check` to test real traffic";
                ensure!(!addresses.is_empty(), why);
                (Port::Host(addresses.clone()), Default::default())
            }
            attachment => {
                let near = tap::keep(keeper, host, attachment, &orders.own.subnets).await?;
                (Port::Tap(near.index), near.mac)
            }
        };
        let outlook = |trial| outlook::outlook(&keeper.name, orders, access, pods, gateway, trial);
        let outlooks = [outlook(None), access.trial.map(|trial| outlook(Some(trial))).unwrap_or_default()];
        self.lookouts.lock().iter_mut().zip(outlooks).for_each(|(lookout, it)| lookout.aim(it, Instant::now()));
        if let Some((_, mut task)) = self.running.take_if(|(open, _)| *open != port) {
            task.shutdown().await;
        }
        if self.running.is_none() {
            let socket = match &port {
                Port::Tap(_) => Socket::Tap(tap::Socket::open()?),
                Port::Host(addresses) => Socket::Host(hosted::Sockets::open(addresses).await?),
            };
            let mut task = JoinSet::new();
            task.spawn(run(socket, self.lookouts.clone(), self.changed.clone()));
            self.running = Some((port, task));
        }
        Ok(())
    }

    /// Stops them, forgets what they found, and takes their link and rules off the host.
    pub async fn remove(&mut self, keeper: &Keeper, host: &Host) -> anyhow::Result<()> {
        if !self.is_removed {
            *self = Self { changed: self.changed.clone(), ..Self::default() };
            tap::remove(keeper, host).await.context("cannot remove the standing checks")?;
            self.is_removed = true;
        }
        Ok(())
    }
}

async fn run(socket: Socket, lookouts: Lookouts, changed: Arc<Notify>) {
    let (mut ticks, mut knocks) = (tokio::time::interval(TICK), JoinSet::new());
    // Misses are counted in probes, so time in which this process does not run is no sign of a fault.
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut reported = <[PathReport; 2]>::default();
    loop {
        tokio::select! {
            frame = socket.receive() => {
                if let Some(answer) = lookouts.lock().iter_mut().find_map(|it| it.receive(&frame)) {
                    socket.send(&answer);
                }
            }
            Some(Ok((token, is_answered))) = knocks.join_next() => {
                lookouts.lock().iter_mut().for_each(|it| it.knocked(token, is_answered));
            }
            _ = ticks.tick() => {
                let mut lookouts = lookouts.lock();
                for turn in lookouts.iter_mut().filter_map(|it| it.turn(Instant::now())) {
                    socket.send(&turn.frame);
                    if let Some((token, host)) = turn.knock {
                        knocks.spawn(async move { (token, tap::knock(host).await) });
                    }
                }
                let report = lookouts.each_mut().map(Lookout::report);
                if report != reported {
                    reported = report;
                    changed.notify_one();
                }
            }
        }
    }
}
