//! `podnet support-bundle`: one archive of all that is needed to find a fault. It holds only what is known to be safe.

mod archive;
mod objects;
mod safe;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Context;
use archive::Archive;
use futures::{AsyncReadExt, StreamExt};
use k8s_openapi::api::core::v1::Pod as PodObject;
use kube::api::LogParams;
use kube::{Api, Client, ResourceExt};
use objects::read_objects;

use super::output::{explained, print};
use super::view::{sample, section};
use super::visit::{self, Visit};
use crate::api::{REQUEST_TIMEOUT, Source, exec};
use crate::manifests::CommandPod;
use crate::model::{KeyedNode, Kubelet};
use crate::names;

/// How many nodes or logs are read at once.
const CONCURRENCY: usize = 8;
const LOG_LINES: i64 = 10_000;
const LOG_BYTES: i64 = 8 << 20;

/// The workloads that run podnet, each with its container.
const OWN_CONTAINERS: [(&str, &str); 3] =
    [(names::OPERATOR, "operator"), (names::AGENT, "agent"), (names::RESIZER, "mtu")];

/// What is read on each host.
const LISTINGS: [(&str, &str); 11] = [
    ("links", "ip -details -statistics link"),
    ("addresses", "ip address"),
    ("routes-ipv4", "ip -4 route show table all"),
    ("routes-ipv6", "ip -6 route show table all"),
    ("rules-ipv4", "ip -4 rule"),
    ("rules-ipv6", "ip -6 rule"),
    ("neighbours", "ip neighbour"),
    ("forwarding-entries", "bridge fdb"),
    ("nftables", "nft list ruleset"),
    ("iptables-legacy", "iptables-legacy-save"),
    ("ip6tables-legacy", "ip6tables-legacy-save"),
];

#[derive(clap::Args)]
pub struct Args {
    /// The archive to write [default: podnet-support-TIME.tar.gz]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The most nodes whose host and logs are read. Those that are not ready come first
    #[arg(long, value_name = "COUNT", default_value_t = 100)]
    max_nodes: usize,
    /// Add the logs of the addon and the policy engine. podnet cannot know what those programs print
    #[arg(long)]
    addon_logs: bool,
    #[command(flatten)]
    visit: visit::Args,
}

pub async fn run(args: Args, client: Client) -> anyhow::Result<()> {
    let usual = || format!("podnet-support-{}.tar.gz", chrono::Utc::now().format("%Y%m%dT%H%M%SZ")).into();
    let path = args.output.unwrap_or_else(usual);
    let mut archive = Archive::create(&path)?;
    archive.add_text("version.txt", Ok(format!("podnet {}\n", env!("CARGO_PKG_VERSION")).into()))?;
    eprintln!("Reading objects and events");
    let (snapshot, pods) = read_objects(&client, &mut archive).await?;
    let nodes = sample(&snapshot, snapshot.nodes.iter().collect(), args.max_nodes);
    let omitted = snapshot.nodes.iter().count() - nodes.len();
    if omitted > 0 {
        archive.miss("nodes", format!("{omitted} nodes were left out: raise --max-nodes"));
    }
    let gather = async |visit: &mut Visit| {
        eprintln!("Reading logs, and the network of {} nodes", nodes.len());
        let is_wanted = |pod: &&PodObject| {
            let pod = (*pod).clone().compact();
            pod.is(names::OPERATOR) || nodes.iter().any(|(name, _)| pod.node == *name)
        };
        read_logs(&client, pods.iter().filter(is_wanted), args.addon_logs, &mut archive).await?;
        read_hosts(&client, visit, &nodes, &pods, &mut archive).await
    };
    let gathered = Visit::new(client.clone(), args.visit, "support", snapshot.state()).during(gather).await;
    if let Err(error) = &gathered {
        archive.miss("the rest", error);
    }
    let mut missing = archive.finish()?;
    let more = missing.drain(missing.len().min(20)..).count() as u32;
    print(&format!("Wrote {}\n{}", path.display(), section("Not in it, as its missing.txt says", missing, more)))?;
    gathered
}

async fn in_time<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::time::timeout(REQUEST_TIMEOUT, work).await.context("the node does not answer")?
}

/// Whether a container is podnet's own program, and neither an addon nor a sidecar that something has added.
fn runs_podnet(pod: &PodObject, container: &str) -> bool {
    let pod = pod.clone().compact();
    OWN_CONTAINERS.iter().any(|(workload, name)| pod.is(workload) && *name == container)
}

async fn read_logs(
    client: &Client,
    pods: impl Iterator<Item = &PodObject>,
    addon_logs: bool,
    archive: &mut Archive,
) -> anyhow::Result<()> {
    let mut wanted = Vec::new();
    for (pod, status) in pods.filter_map(|pod| Some((pod, pod.status.as_ref()?))) {
        for container in status.init_container_statuses.iter().chain(&status.container_statuses).flatten() {
            if !addon_logs && !runs_podnet(pod, &container.name) {
                continue;
            }
            wanted.push((pod, &container.name, false));
            if container.restart_count > 0 {
                wanted.push((pod, &container.name, true));
            }
        }
    }
    let read = async |(pod, container, previous): (&PodObject, &String, bool)| {
        let (api, name) =
            (Api::<PodObject>::namespaced(client.clone(), &pod.namespace().unwrap_or_default()), pod.name_any());
        let (tail_lines, limit_bytes) = (Some(LOG_LINES), Some(LOG_BYTES));
        let params = LogParams {
            container: Some(container.clone()),
            previous,
            tail_lines,
            limit_bytes,
            timestamps: true,
            ..LogParams::default()
        };
        let log = in_time(async {
            let mut bytes = Vec::new();
            std::pin::pin!(explained(api.log_stream(&name, &params).await)?).read_to_end(&mut bytes).await?;
            Ok(bytes)
        });
        (format!("logs/{name}/{container}{}.log", if previous { ".previous" } else { "" }), log.await)
    };
    let mut logs = futures::stream::iter(wanted).map(read).buffer_unordered(CONCURRENCY);
    while let Some((name, log)) = logs.next().await {
        archive.add_text(&name, log)?;
    }
    Ok(())
}

/// Reads each host through its agent, or where none runs through a pod of this command's own.
async fn read_hosts(
    client: &Client,
    visit: &mut Visit,
    nodes: &[KeyedNode<'_>],
    pods: &[PodObject],
    archive: &mut Archive,
) -> anyhow::Result<()> {
    let agents = pods.iter().map(|pod| (pod.name_any(), pod.clone().compact()));
    let agents = agents.filter(|(_, pod)| pod.is(names::AGENT) && pod.waiting.is_none() && !pod.addresses.is_empty());
    let agents = BTreeMap::from_iter(agents.map(|(name, pod)| (pod.node.to_string(), name)));
    let (system, mut readers, mut wanted) = (Api::namespaced(client.clone(), names::NAMESPACE), Vec::new(), Vec::new());
    for (index, (name, node)) in nodes.iter().enumerate() {
        match agents.get(*name) {
            _ if node.kubelet == Kubelet::Unreachable => {
                archive.miss(&format!("nodes/{name}"), "kubelet has stopped reporting")
            }
            Some(agent) => readers.push((*name, system.clone(), agent.clone())),
            None => wanted.push((format!("{}-{index}", visit.name), CommandPod::Inspector, *name)),
        }
    }
    let started = if wanted.is_empty() { Ok(BTreeMap::new()) } else { visit.start(&wanted).await };
    for (pod, _, node) in wanted {
        match started.as_ref().map(|pods| pods.get(&pod).and_then(|pod| pod.as_ref().err())) {
            Ok(None) => readers.push((node, visit.pods.clone(), pod)),
            Ok(Some(why)) => archive.miss(&format!("nodes/{node}"), why),
            Err(error) => archive.miss(&format!("nodes/{node}"), error),
        }
    }
    let read = async |(node, api, pod): (&str, Api<PodObject>, String)| {
        let listings = LISTINGS.map(async |(file, command)| {
            let listing = in_time(exec::output_of(&api, &pod, &Vec::from_iter(command.split(' ')))).await;
            (format!("nodes/{node}/{file}.txt"), listing)
        });
        futures::stream::iter(listings).buffered(4).collect::<Vec<_>>().await
    };
    let mut hosts = futures::stream::iter(readers).map(read).buffer_unordered(CONCURRENCY);
    while let Some(listings) = hosts.next().await {
        listings.into_iter().try_for_each(|(name, listing)| archive.add_listing(&name, listing))?;
    }
    Ok(())
}
