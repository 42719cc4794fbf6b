//! The operator: while it leads, it watches the cluster, decides, and carries that out.

mod actions;
mod apply;
mod execute;
mod metrics;
mod pacing;
mod pods;
mod probes;
mod scans;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::Utc;
use execute::{Executor, PassResult};
use kube::Client;
use metrics::Metrics;
use pacing::{Pacing, TICK};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tracing::Instrument;

use crate::api::{Cache, DefinitionMeta, Election, Health, Scrape, Source, Visitor, Writer};
use crate::decide::decide;
use crate::model::{Install, State};
use crate::{addons, observe};

/// The pause between passes when nothing depends on the clock.
const IDLE_TICK: Duration = Duration::from_secs(10);
const LEAST_PAUSE: Duration = Duration::from_millis(20);
/// The least that an overloaded API server asks for in its `Retry-After`.
const THROTTLED_PAUSE: Duration = Duration::from_secs(1);

/// Runs the operator until it is told to stop. It answers probes and scrapes on `listen`.
pub async fn run(client: Client, install: Install, identity: String, listen: Option<SocketAddr>) {
    let (health, metrics) = (Health::default(), Arc::new(Metrics::default()));
    if let Some(address) = listen {
        let (health, metrics) = (health.clone(), metrics.clone());
        let scrape: Scrape = Arc::new(move || metrics.encode());
        tokio::spawn(async move { health.serve(bind(address).await, Some(scrape)).await });
    }
    let election = Election::new(client.clone(), identity);
    let terms = async {
        loop {
            election.acquire(&health).await;
            tracing::info!("leading");
            metrics.set_leader(true);
            // Each term starts from fresh lists: another leader may have acted in between.
            tokio::select! {
                () = election.keep() => tracing::warn!("lost the lease"),
                () = lead(&client, &install, &election, &health, &metrics) => {}
            }
            metrics.set_leader(false);
        }
    };
    tokio::select! {
        () = terms => {}
        () = stop_signal() => election.release().await,
    }
}

/// Waits for the port. During an upgrade the old pod, on the same host network, has it until this one runs.
async fn bind(address: SocketAddr) -> TcpListener {
    let mut warned = false;
    loop {
        match TcpListener::bind(address).await {
            Ok(listener) => return listener,
            Err(error) if !std::mem::replace(&mut warned, true) => {
                tracing::warn!(
                    "cannot listen on {address} yet: {error}; if that lasts, free the port or choose another"
                )
            }
            Err(_) => tokio::time::sleep(Duration::from_millis(200)).await,
        }
    }
}

/// Resolves when the process is asked to stop.
pub async fn stop_signal() {
    #[cfg(unix)]
    if let Ok(mut terminate) = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate()) {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = tokio::signal::ctrl_c() => {}
        }
        return;
    }
    let _ = tokio::signal::ctrl_c().await;
}

struct Watches<'a> {
    client: &'a Client,
    cache: &'a Arc<Cache>,
    tasks: JoinSet<()>,
}

impl Visitor for Watches<'_> {
    fn visit<K: Source>(&mut self) {
        let (api, config) = (K::scope(self.client.clone()), K::params());
        match K::NEEDS {
            Some(definition) => self.tasks.spawn(self.cache.clone().follow_while_defined(definition, api, config)),
            None => self.tasks.spawn(self.cache.clone().follow(api, config)),
        };
    }
}

/// How much longer Kubernetes' own clients may take to come back after an outage. Their pause doubles up to a minute.
fn time_to_settle(began: Instant, ended: Instant) -> Duration {
    let pause = (ended.saturating_duration_since(began) * 2 + Duration::from_secs(10)).min(Duration::from_secs(60));
    pause.saturating_sub(ended.elapsed())
}

async fn lead(client: &Client, install: &Install, election: &Election, health: &Health, metrics: &Arc<Metrics>) {
    let cache = Arc::new(Cache::default());
    let mut watches = Watches { client, cache: &cache, tasks: JoinSet::new() };
    observe::each_source(&mut watches);
    watches.visit::<DefinitionMeta>();
    let writer = Writer { client: client.clone(), cache: cache.clone(), election, health, throttled: false.into() };
    let executor = Executor::new(writer, metrics.clone());
    let (mut passes, mut failures, mut pacing) = (0_u64, 0_u32, Pacing::default());
    loop {
        // A watch never ends by itself. Deciding on without one would be deciding on the past.
        if let Some(ended) = watches.tasks.try_join_next() {
            return tracing::error!("a watch has ended, so every kind is listed again: {ended:?}");
        }
        let writing = cache.hold_lists().await;
        let (started, was_urgent) = (Instant::now(), cache.take_urgency());
        let outage = cache.outage();
        passes += 1;
        let span = tracing::info_span!("pass", number = passes, plan = tracing::field::Empty);
        let (mut decision, basis, has_config, sees_all) = {
            let _in_pass = span.enter();
            let (mut snapshot, now) = (cache.lock(), Utc::now());
            snapshot.remember(now);
            if let Some(migration) = snapshot.state().and_then(State::running) {
                span.record("plan", tracing::field::display(&migration.plan));
            }
            let away =
                outage.iter().filter(|it| !matches!(it.code, Some(403 | 404 | 429))).map(|it| (it.since, it.latest));
            let settled = away.chain(election.last_outage()).map(|(began, ended)| now + time_to_settle(began, ended));
            snapshot.memory.unsettled_until = settled.chain(snapshot.memory.unsettled_until).max();
            snapshot.memory.restored_at = election.last_restore();
            metrics.count_repairs(&snapshot);
            let sees_all = addons::watch_health(&snapshot).refusals().is_some_and(|it| it.iter().next().is_none());
            let decision = decide(&snapshot, install, now);
            let basis = execute::Basis::of(&snapshot, &decision);
            (decision, basis, snapshot.config().is_some(), sees_all)
        };
        let (thinking, at_rest) = (started.elapsed(), decision.at_rest);
        let only_stores = decision.state.is_some() && decision.readings.is_none();
        pacing.decided(thinking, was_urgent);
        health.passed(true);
        metrics.decided(thinking);
        cache.take_failures().into_iter().for_each(|code| metrics.failed(code));
        if decision.readings.is_some() || !has_config {
            metrics.read(decision.readings.take());
        }
        let (outcome, is_recorded) = executor.execute(decision, basis, &pacing).instrument(span).await;
        pacing.acted(outcome == PassResult::Unfinished, only_stores);
        if sees_all && is_recorded {
            metrics.completed();
        }
        drop(writing);
        failures =
            if matches!(outcome, PassResult::Done | PassResult::Unfinished) { 0 } else { failures.saturating_add(1) };
        let backoff = Duration::from_millis(u64::from(failures.min(10)) * 200);
        let least = if outcome == PassResult::Throttled { THROTTLED_PAUSE } else { LEAST_PAUSE };
        let due = |is_urgent: bool| tokio::time::Instant::from(started + pacing.interval(is_urgent));
        tokio::time::sleep_until(due(true).max(tokio::time::Instant::now() + backoff.max(least))).await;
        let _ = tokio::time::timeout_at(due(false), cache.urgency()).await;
        if outcome != PassResult::Unfinished {
            let _ = tokio::time::timeout(if at_rest { IDLE_TICK } else { TICK }, cache.changed()).await;
        }
    }
}
