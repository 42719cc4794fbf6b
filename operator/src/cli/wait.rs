//! `podnet wait`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use kube::Client;
use kube::api::ListParams;
use podnet_crds::ObstacleStatus;

use super::output::{Exit, print};
use super::view;
use crate::api::{Cache, GuardedConfig, Source};
use crate::model::Snapshot;

#[derive(clap::Args)]
pub struct Args {
    /// How long to wait, such as 30s or 10m
    #[arg(long, default_value = "10m", value_parser = humantime::parse_duration)]
    timeout: Duration,
    /// Wait for this many ready nodes instead of the whole network; with --selector, this many that match
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    nodes: Option<u32>,
    /// Wait for every node with these labels, and at least one, instead of the whole network
    #[arg(short = 'l', long, value_name = "LABELS")]
    selector: Option<String>,
}

pub async fn run(args: Args, client: Client) -> anyhow::Result<Exit> {
    let cache = Arc::new(Cache::default());
    tokio::spawn(cache.clone().follow(GuardedConfig::scope(client.clone()), ListParams::default()));
    let by_nodes = args.nodes.is_some() || args.selector.is_some();
    if by_nodes {
        tokio::spawn(view::read_nodes(cache.clone(), client, Some(args.selector.clone().unwrap_or_default())));
    }
    let look = |snapshot: &Snapshot| if by_nodes { nodes(snapshot, &args) } else { network(snapshot) };
    // Even `--timeout 0s` gets one look.
    let mut deadline = std::pin::pin!(tokio::time::sleep(args.timeout.max(Duration::from_secs(1))));
    loop {
        let timed_out = tokio::select! {
            () = cache.changed() => false,
            () = &mut deadline => true,
        };
        let (snapshot, outage) = (cache.lock(), cache.outage());
        let missing = match look(&snapshot) {
            Ok(message) => return print(&format!("{message}\n")).map(|()| Exit::Done),
            Err(missing) => missing,
        };
        if let Some(outage) = outage.as_ref().filter(|outage| outage.code == Some(400)) {
            bail!("{}: fix --selector", outage.message);
        }
        let is_stalled =
            snapshot.config().is_some_and(|config| view::is_current(config) && config.status.is("Stalled"));
        if is_stalled
            && (!by_nodes
                || snapshot.maps.is_listed() && (snapshot.state().is_none() || view::rows(&snapshot).is_some()))
        {
            let cause = if by_nodes { view::headline(snapshot.config()) + "\n" } else { String::new() };
            eprint!("podnet: {cause}{missing}");
            return Ok(Exit::Blocked);
        }
        if timed_out {
            let missing = outage.map_or(missing, |outage| outage.message + "\n");
            eprint!("podnet: timed out after {}: {missing}", humantime::format_duration(args.timeout));
            return Ok(Exit::Pending);
        }
    }
}

/// What to say if the network is Ready, or else what is missing.
fn network(snapshot: &Snapshot) -> Result<String, String> {
    let headline = view::headline(snapshot.config());
    match snapshot.config().filter(|config| view::is_current(config)) {
        Some(config) if config.status.is("Ready") => Ok(headline),
        Some(config) => {
            let nodes = config.status.nodes.iter();
            let nodes = nodes.map(|it| {
                view::section("Not ready", it.not_ready.iter().map(ObstacleStatus::to_string), it.not_ready_omitted)
            });
            Err(format!("{headline}\n{}{}", nodes.collect::<String>(), view::blockers(config)))
        }
        None => Err(headline + "\n"),
    }
}

/// The same for some nodes. `expectedNodes` plays no part.
fn nodes(snapshot: &Snapshot, args: &Args) -> Result<String, String> {
    let mut rows = view::rows(snapshot).ok_or("podnet has not applied a network yet\n")?;
    rows.retain(|row| !row.excluded);
    let ready = rows.iter().filter(|row| row.ready).count();
    let wanted = args.nodes.map_or(rows.len().max(1), |nodes| nodes as usize);
    let message = match &args.selector {
        Some(selector) if rows.is_empty() => format!("no node that podnet runs on matches {selector}"),
        _ => format!("{ready} of {wanted} wanted nodes are ready"),
    };
    let pending =
        rows.iter().filter(|row| !row.ready).map(|row| format!("Node/{} ({}): {}", row.name, row.reason, row.message));
    if ready >= wanted { Ok(message) } else { Err(format!("{message}\n{}", view::section("Not ready", pending, 0))) }
}
