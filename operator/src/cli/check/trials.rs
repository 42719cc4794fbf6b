//! What `podnet check` tries, and from where. No I/O.

use std::net::IpAddr;

use podnet_crds::cidr::Family;
use serde::Serialize;

use crate::model::{Attempt, ECHO_PORT, KUBELET_PORT, Pod, Snapshot};

/// How many other nodes each node calls. That covers both directions between every pair of up to nine.
const PEERS: usize = 8;
/// A name that every cluster's DNS has, whatever its domain.
const KNOWN_NAME: &str = "kubernetes.default.svc";

/// One node.
pub struct Site {
    pub node: String,
    pub address: Option<IpAddr>,
    /// Its caller, its server and its pod on the host's network, each with its name; or why they do not all run.
    pub pods: Result<[(String, Pod); 3], String>,
    /// The cluster IPs of a Service that its server alone backs.
    pub service: Vec<IpAddr>,
}

/// The kinds of check. Their names are in the JSON output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display, strum::VariantArray)]
#[serde(rename_all = "camelCase")]
pub enum TrialKind {
    #[strum(to_string = "pods start")]
    PodStart,
    #[strum(to_string = "pod to pod on one node")]
    SameNode,
    #[strum(to_string = "pod to pod across nodes")]
    AcrossNodes,
    #[strum(to_string = "full-size packets")]
    FullSize,
    #[strum(to_string = "kept source addresses")]
    SourceAddress,
    #[strum(to_string = "pod to Service")]
    PodToService,
    #[strum(to_string = "host to Service")]
    HostToService,
    #[strum(to_string = "DNS")]
    Dns,
    #[strum(to_string = "your targets")]
    Target,
}

/// One attempt, and how it went.
#[derive(Clone, Debug)]
pub struct Trial {
    /// `None` for a call between two hosts, which only helps to find a cause.
    pub kind: Option<TrialKind>,
    pub from: String,
    pub pod: String,
    /// The node that should answer, the Service that serves DNS, or the target's name.
    pub to: String,
    pub family: Option<Family>,
    pub attempt: Attempt,
    pub was_run: bool,
    pub failure: Option<String>,
}

/// Every trial among the sites whose pods run, none of which has passed yet.
pub fn choose(snapshot: &Snapshot, sites: &[Site]) -> Vec<Trial> {
    let running = Vec::from_iter(sites.iter().filter_map(|site| Some((site, site.pods.as_ref().ok()?))));
    let dns = snapshot.dns_services().into_iter().find(|key| snapshot.services.get(key).is_some());
    let mut trials = Vec::new();
    for (index, (site, [(caller, own), (_, server), (host, _)])) in running.iter().enumerate() {
        let mut add = |kind: Option<TrialKind>, pod: &str, to: &str, address: Option<IpAddr>, attempt: Attempt| {
            let (from, pod, to, family) = (site.node.clone(), pod.into(), to.into(), address.map(Family::of));
            trials.push(Trial {
                kind,
                from,
                pod,
                to,
                family,
                attempt,
                was_run: false,
                failure: Some("not run".into()),
            });
        };
        let connect = |address: IpAddr| Attempt::Connect((address, ECHO_PORT).into());
        for &it in &server.addresses {
            add(Some(TrialKind::SameNode), caller, &site.node, Some(it), Attempt::Transfer(it));
        }
        for (other, [_, (_, server), _]) in running.iter().cycle().skip(index + 1).take(PEERS.min(running.len() - 1)) {
            for it in server.addresses.iter().copied() {
                add(Some(TrialKind::AcrossNodes), caller, &other.node, Some(it), connect(it));
                add(Some(TrialKind::FullSize), caller, &other.node, Some(it), Attempt::Transfer(it));
                add(Some(TrialKind::SourceAddress), caller, &other.node, Some(it), Attempt::Source(it));
            }
            if let Some(address) = other.address {
                add(None, host, &other.node, None, Attempt::Connect((address, KUBELET_PORT).into()));
            }
        }
        for backend in sites {
            for &it in &backend.service {
                // A dual-stack Service has no backend in a family that pods lack.
                if own.addresses.iter().any(|own| Family::of(*own) == Family::of(it)) {
                    add(Some(TrialKind::PodToService), caller, &backend.node, Some(it), connect(it));
                    add(Some(TrialKind::HostToService), host, &backend.node, Some(it), connect(it));
                }
            }
        }
        if let Some(service) = dns {
            add(Some(TrialKind::Dns), caller, service, None, Attempt::Lookup(KNOWN_NAME.into()));
        }
        for target in snapshot.spec().iter().flat_map(|spec| &spec.checks.targets) {
            if let Some(attempt) = Attempt::of(target) {
                add(Some(TrialKind::Target), caller, &target.name, None, attempt);
            }
        }
    }
    trials
}
