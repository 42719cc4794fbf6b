//! Changes the MTU inside running pods. It runs in a pod of its own, since that takes a right which the agent has not.
//!
//! What a pod accepts is the MTU of its link. What it sends is that of its routes, where they have one.

use std::collections::HashMap;
use std::fs::File;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use futures::TryStreamExt;
use nix::sched::{CloneFlags, setns};
use rtnetlink::packet_route::route::{RouteAttribute, RouteHeader, RouteMessage};
use rtnetlink::{LinkUnspec, RouteMessageBuilder};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::cni::attachments::{Attachment, Attachments};
use super::cni::configs;
use super::net::netlink::{Netlink, mtu_of_route};
use super::{Disk, Host, Link, remove, update};
use crate::manifests::{HOST_ROOT, NAMESPACES_DIR, RESIZER_DIR};
use crate::model::{BIN_DIR, CONF_DIR, clip, some_of};

/// How often it looks for a new order and new pods, and how often while some pod has failed.
const POLL: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(1);

/// The largest packets of a pod.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sizes {
    pub sends: u32,
    pub accepts: u32,
}

/// What has been done.
#[derive(Default, Serialize, Deserialize)]
pub struct ResizeAnswer {
    /// The order that has been tried on every pod. Unset until the first has.
    pub sizes: Option<Sizes>,
    /// The pods that it failed for, and why.
    pub failure: String,
}

/// The two files that the agent and the resizer share.
pub struct Mailbox {
    order: PathBuf,
    answer: PathBuf,
}

fn read<T: serde::de::DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&std::fs::read(path).ok()?).ok()
}

impl Mailbox {
    pub fn of(disk: &Disk) -> Self {
        Self { order: disk.path(RESIZER_DIR, "order"), answer: disk.path(RESIZER_DIR, "answer") }
    }

    /// Asks for these sizes. With none, both files go.
    pub fn order(&self, sizes: Option<Sizes>) -> anyhow::Result<()> {
        match sizes {
            Some(sizes) => update(&self.order, &json!(sizes).to_string()),
            None => remove(&self.order).and_then(|()| remove(&self.answer)),
        }
    }

    /// `None` for as long as no pod has been touched.
    pub fn answer(&self) -> Option<ResizeAnswer> {
        read(&self.answer)
    }

    fn reply(&self, answer: &ResizeAnswer) -> anyhow::Result<()> {
        update(&self.answer, &json!(answer).to_string())
    }
}

/// Follows the agent's orders until stopped.
pub async fn run() -> anyhow::Result<()> {
    let (disk, netlink) = (Disk::new(HOST_ROOT, BIN_DIR, CONF_DIR), Netlink::new()?);
    let (mailbox, mut attachments, mut done) = (Mailbox::of(&disk), Attachments::default(), HashMap::new());
    loop {
        tokio::time::sleep(POLL).await;
        let Some(sizes) = read::<Sizes>(&mailbox.order) else { continue };
        if mailbox.answer().is_none_or(|answer| answer.sizes != Some(sizes)) {
            mailbox.reply(&ResizeAnswer::default())?;
        }
        attachments.refresh(&disk);
        done.retain(|id, had| *had == sizes && attachments.all().any(|pod| pod.container_id == *id));
        let due = Vec::from_iter(attachments.on(configs::NETWORK).filter(|pod| !done.contains_key(&pod.container_id)));
        let mut failures = Vec::new();
        for pod in due {
            // A pod may go at any moment, and a reboot leaves records of pods that are gone.
            let veth = async || anyhow::Ok(veth_of(pod, netlink.links().await?));
            let outcome = match veth().await? {
                Some(veth) => resize(&netlink, &disk, pod, &veth, sizes).await,
                None => Ok(()),
            };
            match outcome {
                Err(error) if veth().await?.is_some() => failures.push((pod.pod(), error)),
                _ => drop(done.insert(pod.container_id.clone(), sizes)),
            }
        }
        let pods = some_of(failures.iter().map(|(pod, _)| pod));
        let failure = failures.first().map(|(_, error)| format!("the MTU of {pods} cannot be changed: {error:#}"));
        mailbox.reply(&ResizeAnswer { sizes: Some(sizes), failure: clip(&failure.unwrap_or_default(), 500) })?;
        if !failures.is_empty() {
            tokio::time::sleep(RETRY).await;
        }
    }
}

fn veth_of(pod: &Attachment, links: Vec<Link>) -> Option<Link> {
    pod.links(&Host { links, ..Host::default() }, None)?.pop().cloned()
}

/// A connection to the kernel that belongs to a pod's namespace. The thread is back in its own when this returns.
fn enter(disk: &Disk, pod: &Attachment) -> anyhow::Result<Netlink> {
    let path = Path::new(pod.namespace_file().context("the runtime has not recorded its namespace")?);
    let file = File::open(disk.path(NAMESPACES_DIR, "").join(path.file_name().unwrap_or_default()));
    let file = file.with_context(|| format!("its namespace {} is not in {NAMESPACES_DIR}", path.display()))?;
    let own = File::open("/proc/thread-self/ns/net")?;
    setns(file, CloneFlags::CLONE_NEWNET).context("cannot enter its namespace")?;
    let inside = Netlink::new();
    setns(own, CloneFlags::CLONE_NEWNET)?;
    Ok(inside?)
}

/// At no moment does the pod send more than it should, or the host's end pass on more than the pod's takes.
async fn resize(host: &Netlink, disk: &Disk, pod: &Attachment, veth: &Link, sizes: Sizes) -> anyhow::Result<()> {
    let inside = enter(disk, pod)?;
    let own =
        inside.links().await?.into_iter().find(|link| link.name == pod.if_name).context("its interface is gone")?;
    let limit = Some(sizes.sends).filter(|sends| *sends < sizes.accepts);
    if limit.is_some() {
        limit_routes(&inside, own.index, limit).await?;
    }
    let mut ends = [(&inside, &own), (host, veth)];
    if sizes.accepts < own.mtu {
        ends.reverse();
    }
    for (netlink, end) in ends.into_iter().filter(|(_, end)| end.mtu != sizes.accepts) {
        netlink.handle().link().set(LinkUnspec::new_with_index(end.index).mtu(sizes.accepts).build()).execute().await?;
    }
    if limit.is_none() {
        limit_routes(&inside, own.index, None).await?;
    }
    tracing::info!(sizes.sends, sizes.accepts, "resized {}", pod.pod());
    Ok(())
}

/// Gives the routes through one link an MTU of their own, or none. Open connections follow at their next packet.
async fn limit_routes(inside: &Netlink, link: u32, limit: Option<u32>) -> anyhow::Result<()> {
    use RouteAttribute::{Destination, Gateway, Metrics, Oif, PrefSource, Priority};
    let routes = inside.handle().route();
    let all: Vec<RouteMessage> =
        routes.get(RouteMessageBuilder::<IpAddr>::new().build()).execute().try_collect().await?;
    for mut route in all.into_iter().filter(|it| it.header.table == RouteHeader::RT_TABLE_MAIN) {
        let is_ipv6 = route.header.address_family == rtnetlink::packet_route::AddressFamily::Inet6;
        let is_due = limit.is_some() || route.attributes.iter().any(|it| matches!(it, Metrics(_)));
        // The kernel's own route is for link-local addresses, which never leave the node.
        let is_kernels = route.header.protocol == rtnetlink::packet_route::route::RouteProtocol::Kernel;
        if route.attributes.contains(&Oif(link)) && is_due && !is_kernels {
            route
                .attributes
                .retain(|it| matches!(it, Destination(_) | Gateway(_) | Oif(_) | PrefSource(_) | Priority(_)));
            route.attributes.extend(limit.map(|mtu| mtu_of_route(mtu, is_ipv6)));
            routes.add(route).replace().execute().await?;
        }
    }
    Ok(())
}
