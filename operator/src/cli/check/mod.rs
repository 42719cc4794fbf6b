//! `podnet check`: tests a cluster's pod network with pods of its own.

mod diagnosis;
mod trials;

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures::StreamExt;
use indicatif::{ProgressBar, ProgressStyle};
use k8s_openapi::api::core::v1::{ConfigMap, Node as NodeObject, Service as ServiceObject};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::api::ListParams;
use kube::{Api, Client};
use serde_json::json;
use trials::{Site, Trial};

use super::output::{Exit, Format, explained};
use super::visit::{self, Visit};
use crate::api::{Cache, GuardedConfig, Source, exec, status_code};
use crate::manifests::{CommandPod, selects, visitor_service};
use crate::model::{Items, KeyedNode, Kubelet, Snapshot};
use crate::{addons, names};

/// How often what has failed is tried. kube-proxy and a policy engine take a moment to learn of new pods.
const ROUNDS: u32 = 3;
const ROUND_TIMEOUT: Duration = Duration::from_secs(45);

#[derive(clap::Args)]
pub struct Args {
    /// Test only the nodes with these labels
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<String>,
    /// The most nodes to test. In a larger cluster, those that are not ready come first, and the rest are chosen at random
    #[arg(long, value_name = "COUNT", default_value_t = 32, value_parser = clap::value_parser!(u16).range(1..=500))]
    max_nodes: u16,
    #[command(flatten)]
    visit: visit::Args,
    /// The output format
    #[arg(short, long, value_enum, default_value = "text")]
    output: Format,
}

pub async fn run(args: Args, client: Client) -> anyhow::Result<Exit> {
    let snapshot = read(&client, args.selector.as_deref().unwrap_or_default()).await?;
    let template = snapshot.state().map(|state| state.template.clone()).unwrap_or_default();
    let nodes = Vec::from_iter(snapshot.nodes.iter().filter(|(_, node)| selects(&template, node)));
    ensure!(!nodes.is_empty(), "no node with a pod network matches: check --selector");
    let (total, nodes) = (nodes.len(), super::view::sample(&snapshot, nodes, args.max_nodes.into()));
    let visit = Visit::new(client, args.visit, "check", snapshot.state());
    let namespace = visit.namespace.clone();
    let (sites, trials) = visit.during(async |visit| test(visit, &snapshot, &nodes).await).await?;

    let carrier = snapshot.state().map(|state| addons::of(state.applied.addon).preflight.carrier(state));
    let setting = diagnosis::ClusterFacts { snapshot: &snapshot, namespace: &namespace, carrier, total };
    let report = diagnosis::diagnose(&setting, &sites, &trials);
    args.output.print(&json!(report), || report.to_string())?;
    Ok(if report.passed { Exit::Done } else { Exit::Blocked })
}

async fn read(client: &Client, selector: &str) -> anyhow::Result<Snapshot> {
    let (cache, all) = (Cache::default(), ListParams::default);
    let config = async {
        let loaded = cache.load(GuardedConfig::scope(client.clone()), all()).await;
        // podnet need not be installed.
        loaded.or_else(|error| if status_code(&error) == Some(404) { Ok(String::new()) } else { Err(error) })
    };
    explained(futures::try_join!(
        config,
        cache.load(NodeObject::scope(client.clone()), all().labels(selector)),
        cache.load(ConfigMap::scope(client.clone()), all().fields(&format!("metadata.name={}", names::STATE_MAP))),
        cache.load(ServiceObject::scope(client.clone()), all()),
        cache.load(Api::<NetworkPolicy>::all(client.clone()), all()),
    ))?;
    Ok(std::mem::take(&mut cache.lock()))
}

/// A bar on a terminal, and a line for each step elsewhere.
fn progress(step: String, length: usize) -> anyhow::Result<ProgressBar> {
    if !std::io::stderr().is_terminal() {
        eprintln!("{step}");
    }
    let style = ProgressStyle::with_template("{spinner} {msg} [{bar:30}] {elapsed}")?.progress_chars("=> ");
    let bar = ProgressBar::new(length as u64).with_style(style).with_message(step);
    bar.enable_steady_tick(Duration::from_millis(200));
    Ok(bar)
}

async fn test(
    visit: &mut Visit,
    snapshot: &Snapshot,
    nodes: &[KeyedNode<'_>],
) -> anyhow::Result<(Vec<Site>, Vec<Trial>)> {
    let bar = progress(format!("Starting pods on {} nodes", nodes.len()), 1)?;
    let run = visit.name.clone();
    let name = |index: usize, role: &str| format!("{run}-{index}-{role}");
    let roles = [("caller", CommandPod::Pod), ("server", CommandPod::Pod), ("host", CommandPod::Host)];
    let ready = nodes.iter().enumerate().filter(|(_, (_, node))| node.kubelet == Kubelet::Ready);
    let wanted = ready.flat_map(|(index, (node, _))| roles.map(|(role, kind)| (name(index, role), kind, *node)));
    let mut pods = visit.start(&Vec::from_iter(wanted)).await?;
    let mut sites = Vec::new();
    for (index, (node, found)) in nodes.iter().enumerate() {
        let not_ready = || Err("kubelet is not ready: see `kubectl describe node`".into());
        let [caller, server, host] = roles.map(|(role, _)| {
            pods.remove_entry(&name(index, role)).map_or_else(not_ready, |(name, pod)| Ok((name, pod?)))
        });
        let pods = caller.and_then(|caller| Ok([caller, server?, host?]));
        sites.push(Site {
            node: node.to_string(),
            address: found.addresses.first().copied(),
            pods,
            service: Vec::new(),
        });
    }
    // Two Services, so that every node has one with its backend elsewhere.
    for site in sites.iter_mut().filter(|site| site.pods.is_ok()).take(2) {
        let Ok([_, (server, _), _]) = &site.pods else { continue };
        let made = visit.create(visitor_service(server)).await?;
        site.service = made["spec"]["clusterIPs"].items().filter_map(|it| it.as_str()?.parse().ok()).collect();
    }
    bar.finish_and_clear();

    let mut trials = trials::choose(snapshot, &sites);
    for round in 1..=ROUNDS {
        let mut by_pod: BTreeMap<String, Vec<&mut Trial>> = BTreeMap::new();
        for trial in trials.iter_mut().filter(|it| it.failure.is_some()) {
            by_pod.entry(trial.pod.clone()).or_default().push(trial);
        }
        if by_pod.is_empty() {
            break;
        }
        let count: usize = by_pod.values().map(Vec::len).sum();
        let bar =
            progress(format!("{} {count} paths", if round == 1 { "Testing" } else { "Trying again" }), by_pod.len())?;
        tokio::time::sleep(Duration::from_secs(round.into())).await;
        let ask = async |(pod, trials): (String, Vec<&mut Trial>)| {
            let attempts = Vec::from_iter(trials.iter().map(|trial| trial.attempt.clone()));
            let answers = tokio::time::timeout(ROUND_TIMEOUT, exec::ask(&visit.pods, &pod, &attempts)).await;
            let answers = answers.context("the pod does not answer").flatten().map_err(|error| format!("{error:#}"));
            for (index, trial) in trials.into_iter().enumerate() {
                trial.was_run = answers.is_ok();
                trial.failure = answers.as_ref().map_or_else(|why| Some(why.clone()), |answers| answers[index].clone());
            }
            bar.inc(1);
        };
        futures::stream::iter(by_pod).for_each_concurrent(32, ask).await;
        bar.finish_and_clear();
    }
    Ok((sites, trials))
}
