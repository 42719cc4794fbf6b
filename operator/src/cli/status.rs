//! `podnet status`.

use std::io::IsTerminal;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use kube::Client;
use kube::api::ListParams;
use podnet_crds::{Phase, SubnetState};
use serde_json::json;

use super::output::{Format, print, table};
use super::view::{self, Row};
use crate::api::{Cache, GuardedConfig, Source, describe, status_code};
use crate::model::Config;

#[derive(clap::Args)]
pub struct Args {
    /// Keep showing progress until interrupted: a bar on a terminal, a line for each change in a pipe
    #[arg(short, long)]
    watch: bool,
    /// The output format
    #[arg(short, long, value_enum, default_value = "text")]
    output: Format,
}

pub async fn run(args: Args, client: Client) -> anyhow::Result<()> {
    let cache = Arc::new(Cache::default());
    if args.watch {
        tokio::spawn(cache.clone().follow(GuardedConfig::scope(client), ListParams::default()));
        return tokio::select! {
            result = watch(&cache, args.output) => result,
            () = crate::runtime::stop_signal() => Ok(()),
        };
    }
    let config = cache.load(GuardedConfig::scope(client.clone()), ListParams::default());
    let loads = futures::try_join!(config, view::read_nodes(cache.clone(), client, None));
    loads.map_err(|error| match status_code(&error) {
        Some(404) => anyhow!("podnet's CRDs are not in this cluster: install the chart"),
        _ => anyhow!(describe(&error)),
    })?;
    let snapshot = cache.lock();
    let config = snapshot.config().context("there is no NetworkConfig named cluster: apply one")?;
    let rows = view::rows(&snapshot).unwrap_or_default();
    let report = json!({"generation": config.generation, "status": config.status, "nodes": rows});
    args.output.print(&report, || summary(config) + &nodes(&rows))
}

fn summary(config: &Config) -> String {
    let status = &config.status;
    let mut lines = vec![format!("Status:     {}", view::headline(Some(config)))];
    lines
        .extend(status.applied.iter().map(|applied| format!("Network:    {applied}\nAddon:      {:?}", applied.addon)));
    lines.extend(
        status.datapath.iter().map(|it| format!("Backend:    {}", json!(it.backend).as_str().unwrap_or_default())),
    );
    lines.extend(status.mtu.iter().map(|mtu| format!("MTU:        {mtu}")));
    lines.extend(
        status
            .ranges
            .iter()
            .map(|it| format!("Range:      {} has {} of {} subnets free", it.cidr, it.free, it.capacity)),
    );
    lines.extend(status.nodes.iter().map(|it| {
        format!("Nodes:      {} of {} ready, {} updated, {} excluded", it.ready, it.total, it.updated, it.excluded)
    }));
    lines.extend(status.migration.iter().map(|it| {
        let left =
            if it.phase == Phase::Completed { String::new() } else { format!("; {} pods to move", it.pods_remaining) };
        let datapaths = it.datapath.map(|datapath| format!("{} to {}", datapath.from, datapath.to));
        let ends = datapaths.unwrap_or_else(|| format!("{} to {}", it.from, it.to));
        format!("Migration:  {} from {ends}: {:?}, {:?}{left}", it.plan, it.direction, it.phase)
    }));
    let findings = view::section("Findings", status.findings.iter().map(view::finding), status.findings_omitted);
    let waves = status.migration.iter().flat_map(|it| &it.waves).map(|it| {
        format!("{}: {} of {} pods moved", it.name, it.pods_total.saturating_sub(it.pods_remaining), it.pods_total)
    });
    lines.join("\n") + "\n" + &view::section("Waves", waves, 0) + &view::blockers(config) + &findings
}

fn nodes(rows: &[Row]) -> String {
    let cells = |row: &Row| {
        let subnets = row.subnets.iter().map(|subnet| match subnet.state {
            SubnetState::Active => subnet.cidr.to_string(),
            state => format!("{} ({state:?})", subnet.cidr),
        });
        let ready = if row.ready { "yes" } else { "no" };
        let ready = if row.excluded { "excluded" } else { ready };
        let reason = if row.reason.is_empty() { String::new() } else { format!("{}: {}", row.reason, row.message) };
        [row.name.clone(), ready.into(), subnets.collect::<Vec<_>>().join(", "), reason]
    };
    let table = table(["NODE", "READY", "SUBNETS", "REASON"], rows.iter().map(cells));
    if rows.is_empty() { String::new() } else { format!("\n{table}\n") }
}

async fn watch(cache: &Cache, format: Format) -> anyhow::Result<()> {
    let style = ProgressStyle::with_template("{prefix} [{bar:30}] {pos}/{len}\n{wide_msg}")?.progress_chars("=> ");
    let on_terminal = format == Format::Text && std::io::stdout().is_terminal();
    let bar =
        on_terminal.then(|| ProgressBar::with_draw_target(Some(0), ProgressDrawTarget::stdout()).with_style(style));
    let mut shown = String::new();
    loop {
        cache.changed().await;
        let config = cache.lock().config().cloned();
        let headline = cache.outage().map_or_else(|| view::headline(config.as_ref()), |outage| outage.message);
        let (work, done, total) = config.as_ref().map_or(("Nodes ready".into(), 0, 0), view::progress);
        if let Some(bar) = &bar {
            bar.set_length(total.max(1).into());
            bar.set_position(done.into());
            bar.set_prefix(work);
            bar.set_message(headline);
            bar.force_draw();
            continue;
        }
        let is_busy = |config: &Config| view::is_current(config) && config.status.is("Reconciling");
        let is_busy = cache.outage().is_none() && config.as_ref().is_some_and(is_busy);
        let report = config.map(|config| json!({"generation": config.generation, "status": config.status}));
        let text = match (format, report) {
            // Which pod is waited for changes many times a second. Only a stall is worth the detail.
            (Format::Text, _) if is_busy => format!("{work}: {done}/{total}\n"),
            (Format::Text, _) => format!("{work}: {done}/{total}. {headline}\n"),
            (_, None) => continue,
            (Format::Json, Some(report)) => format!("{report}\n"),
            (Format::Yaml, Some(report)) => podnet_crds::to_yaml(&report)?,
        };
        if text != shown {
            print(&text)?;
            shown = text;
        }
    }
}
