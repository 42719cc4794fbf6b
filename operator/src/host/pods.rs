//! What each running pod needs on the host: its link, its gateway, its route, its lease and its host ports.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use anyhow::Result;
use ipnet::IpNet;
use podnet_crds::cidr;

use super::cni::attachments::{Attachment, Attachments};
use super::cni::configs::{self, NETWORK};
use super::firewall::host_ports;
use super::probes::Occupancy;
use super::{Disk, Host, HostReconciler, LinkKind, NetlinkChange, Profile, replace};
use crate::manifests::RUN_DIR;
use crate::model::{Problem, Reason, Repair, some_of};

/// How long something must be missing before it is put back. A pod that is being torn down loses one thing at a time.
const TEARDOWN: Duration = Duration::from_secs(2);
/// How long a pod's link must be gone, with the runtime still holding its record, before that is a fault.
const DETACHED: Duration = Duration::from_secs(15);

/// The file with the sandboxes whose link has been seen. A reboot erases it, and leaves records of pods that are gone.
const ATTACHED: &str = "attached";

/// Something that a pod lacks.
#[derive(Clone, Debug, PartialEq)]
enum MissingPart {
    Kernel(NetlinkChange),
    Lease(IpAddr),
    /// Its veth, or that veth's place on the bridge. Only a new pod gets those again.
    Link,
}

fn lacks(pod: &Attachment, veth_prefix: Option<&str>, host: &Host, disk: &Disk) -> Vec<MissingPart> {
    let Some(links) = pod.links(host, veth_prefix) else { return vec![MissingPart::Link] };
    let (Some(gateway), Some(veth)) = (links.first(), links.last()) else { return Vec::new() };
    if gateway.kind == LinkKind::Bridge && gateway.index != veth.index && veth.bridge != Some(gateway.index) {
        return vec![MissingPart::Link];
    }
    let mut lacks: Vec<MissingPart> = links
        .iter()
        .filter(|link| !link.up)
        .map(|link| MissingPart::Kernel(NetlinkChange::Raise(link.index)))
        .collect();
    let is_own = pod.network_name == NETWORK;
    if !is_own && gateway.kind != LinkKind::Bridge {
        return lacks;
    }
    for it in pod.addresses() {
        let (own, subnet) = (it.address.addr(), it.address.trunc());
        let missing = it.gateway.filter(|address| !host.addresses.contains(&(gateway.index, *address)));
        let prefix = if is_own { subnet.max_prefix_len() } else { subnet.prefix_len() };
        let missing = missing.and_then(|it| IpNet::new(it, prefix).ok());
        lacks.extend(missing.map(|it| MissingPart::Kernel(NetlinkChange::AddGateway(gateway.index, it))));
        let route = if is_own { own.into() } else { subnet };
        if !host.other_routes.contains(&(route, gateway.index)) {
            lacks.push(MissingPart::Kernel(NetlinkChange::RouteToPods(gateway.index, route)));
        }
        if is_own && disk.read_state(&format!("{}/{own}", configs::leases())).is_none() {
            lacks.push(MissingPart::Lease(own));
        }
    }
    lacks
}

/// The pods on the host, and how long each has lacked something.
#[derive(Default)]
pub struct PodRepairs {
    attachments: Attachments,
    lacking_since: BTreeMap<String, Instant>,
}

impl PodRepairs {
    /// Puts back what the pods of an addon lack. Returns the fault of those that it cannot help.
    pub async fn keep(
        &mut self,
        reconciler: &mut HostReconciler,
        profile: &Profile,
        host: &Host,
    ) -> Result<Option<Problem>> {
        let contents = reconciler.disk.read_config(profile.config);
        // The pods of podnet's own network must have their leases back before it gives out an address, and so before it has a config.
        let (is_own, PodRepairs { attachments, lacking_since }) = (profile.network == NETWORK, self);
        let network = if is_own { NETWORK } else { contents["name"].as_str().unwrap_or_default() };
        let prefix = if network == profile.network { profile.veth_prefix } else { None };
        let is_urgent = is_own && !configs::is_open(&reconciler.disk);
        attachments.refresh(&reconciler.disk);
        let (seen, earlier) = (reconciler.disk.path(RUN_DIR, ATTACHED), std::mem::take(lacking_since));
        let (was_attached, mut attached) = (std::fs::read_to_string(&seen).unwrap_or_default(), String::new());
        let (mut mended, mut detached) = (Vec::new(), Vec::new());
        for pod in attachments.on(network) {
            let (id, lacks) = (&pod.container_id, lacks(pod, prefix, host, &reconciler.disk));
            if lacks == [MissingPart::Link] && !was_attached.lines().any(|line| line == id) {
                continue;
            }
            attached.extend([id, "\n"]);
            let Some(first) = lacks.first() else { continue };
            let since =
                *lacking_since.entry(id.clone()).or_insert(earlier.get(id).copied().unwrap_or_else(Instant::now));
            if *first == MissingPart::Link {
                if since.elapsed() >= DETACHED {
                    detached.push(pod.pod());
                }
            } else if is_urgent || since.elapsed() >= TEARDOWN {
                for lack in lacks {
                    match lack {
                        // The pod may just have gone. If not, the next pass tries again.
                        MissingPart::Kernel(change) if reconciler.netlink.apply(&change, host).await.is_err() => {}
                        MissingPart::Kernel(change) => mended.push(format!("{change:?} for {}", pod.pod())),
                        MissingPart::Lease(address) => {
                            let (lease, holder) =
                                (format!("{}/{address}", configs::leases()), format!("{id}\r\n{}", pod.if_name));
                            reconciler.disk.write_state(&lease, &holder)?;
                            mended.push(format!("the lease of {address} for {}", pod.pod()));
                        }
                        MissingPart::Link => {}
                    }
                }
                if since.elapsed() >= DETACHED {
                    detached.push(pod.pod());
                }
            }
        }
        if attached != was_attached {
            replace(&seen, attached.as_bytes(), 0o644)?;
        }
        let has_ports = is_own || host_ports::is_plain(&contents);
        let with_ports = attachments.on(network).filter(|pod| has_ports && pod.host_ports().next().is_some());
        let ports = host_ports::chains(with_ports.filter(|pod| pod.links(host, prefix).is_some()));
        reconciler.repairs.count(Repair::Pod, mended);
        reconciler.keep_table(host_ports::TABLE, ports).await?;
        if detached.is_empty() {
            return Ok(None);
        }
        let message =
            format!("something removed the host's end of the link to {}: delete those pods", some_of(detached));
        Ok(Some(Reason::PodDetached.problem(message)))
    }

    /// The addresses in `ranges` of each pod that is attached, by the runtime's records.
    pub fn holding(&mut self, disk: &Disk, host: &Host, ranges: &[IpNet]) -> Vec<IpNet> {
        self.attachments.refresh(disk);
        let attached = self.attachments.all().filter(|pod| pod.links(host, None).is_some());
        let addresses = attached.flat_map(Attachment::addresses).map(|it| it.address.addr());
        addresses.filter(|address| cidr::covers(ranges, *address)).map(IpNet::from).collect()
    }

    /// Each address of an attached pod, with the pod's key, as of the last look.
    pub fn keys(&self, host: &Host) -> BTreeMap<IpAddr, String> {
        let mut found = BTreeMap::new();
        for pod in self.attachments.all().filter(|pod| pod.links(host, None).is_some()) {
            found.extend(pod.addresses().iter().map(|it| (it.address.addr(), pod.pod())));
        }
        found
    }

    /// What the pods hold, as of the last look.
    pub fn occupancy(&self, host: &Host) -> Occupancy {
        let addresses = self.attachments.all().flat_map(Attachment::addresses).map(|it| it.address.addr()).collect();
        let links = self.attachments.all().filter_map(|pod| pod.links(host, None)).flatten();
        Occupancy { addresses, mtu: links.filter(|it| it.kind == LinkKind::Veth).map(|it| it.mtu).max().unwrap_or(0) }
    }

    /// Whether the next look should come soon.
    pub fn is_in_doubt(&self) -> bool {
        self.lacking_since.values().any(|since| since.elapsed() < 2 * TEARDOWN)
    }
}
