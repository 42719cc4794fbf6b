//! The checks behind `status.findings` and `podnet plan`. Each finding names an object and the fix.

mod components;
mod mentions;
mod pods;
mod policies;
mod ranges;
mod sides;
mod standing;

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use podnet_crds::cidr::Family;
use podnet_crds::{Network, NetworkConfigSpec, Severity, cidr};

use super::addons;
use super::cluster::{Cluster, KeyedPod};
use super::status::Standing;
use crate::model::reason::{Finding, Reason};
use crate::model::sealed::digest;

pub use components::{allocating_managers, controller_manager, flag};
pub use policies::changes_meaning;
pub use ranges::{Capacity, clashes, unused_pod_cidrs};
pub use sides::has_one_open_node;
pub use standing::{blindness, standing, unobserved};

/// The id of the plan that moves from one network to another. Users commit it, so it never changes between releases.
pub fn plan_id(from: &Network, to: &Network) -> String {
    let text = |network: &Network| {
        let ranges = network.cidrs.iter().map(|range| format!("{range}:{}", network.mask(Family::of_range(*range))));
        format!("{:?} {}", network.addon, ranges.collect::<Vec<_>>().join(","))
    };
    format!("m-{}", digest(format!("{} > {}", text(from), text(to)), 8))
}

/// A migration, examined.
pub struct Proposal<'a> {
    pub plan: String,
    pub from: Network,
    pub to: Network,
    /// The pods that must restart.
    pub pods: Vec<KeyedPod<'a>>,
    pub capacity: Vec<Capacity>,
    /// Worst first.
    pub findings: Vec<Finding>,
}

impl<'a> Proposal<'a> {
    /// Runs every check.
    pub fn new(cluster: &Cluster<'a>, spec: &NetworkConfigSpec, from: Network, to: Network) -> Self {
        let plan = plan_id(&from, &to);
        let capacity = ranges::capacity(cluster, spec, &to);
        let mut proposal = Self { plan, from, to, pods: Vec::new(), capacity, findings: Vec::new() };
        let moves =
            |(_, pod): &KeyedPod| !pod.is_probe() && pod.addresses.iter().any(|address| proposal.moves(*address));
        proposal.pods = cluster.addressed_pods().filter(moves).collect();
        proposal.findings = [
            clashes(cluster, spec, &proposal.to),
            ranges::fit(cluster, &proposal),
            sides::side_by_side(cluster, spec, &proposal),
            ranges::host_routes(cluster, &proposal),
            pods::disruption(cluster, &proposal),
            pods::webhooks(cluster, &proposal),
            policies::ip_blocks(cluster, &proposal),
            components::kube_proxy(cluster, spec, &proposal),
            addons::of(proposal.from.addon).check_origin(cluster, &proposal),
            addons::of(proposal.to.addon).check_target(cluster, spec, &proposal),
            mentions::old_range(cluster, spec, &proposal),
        ]
        .concat();
        proposal.findings.sort_by_key(|finding| finding.severity);
        proposal
    }

    /// Whether a pod with this address must restart: its node's subnet does not fit the new network.
    fn moves(&self, address: IpAddr) -> bool {
        let subnet = IpNet::new(address, self.from.mask(Family::of(address))).map(|subnet| subnet.trunc());
        cidr::covers(&self.from.cidrs, address) && !subnet.is_ok_and(|subnet| self.to.fits(subnet))
    }

    /// The old and new range of each family whose range changes.
    pub(super) fn changes(&self) -> impl Iterator<Item = (IpNet, IpNet)> {
        let pairs = self.from.cidrs.iter().filter_map(|old| Some((*old, self.to.range(Family::of_range(*old))?)));
        pairs.filter(|(old, new)| old != new)
    }
}

/// The checks before anything is applied.
pub fn before_install(cluster: &Cluster, spec: &NetworkConfigSpec, wanted: &Network) -> Vec<Finding> {
    [clashes(cluster, spec, wanted), ranges::occupants(cluster, wanted)].concat()
}

/// The Risks whose code is not among `accepted`.
pub fn unaccepted(findings: &[Finding], accepted: &[String]) -> Vec<Finding> {
    findings.iter().filter(|f| f.severity == Severity::Risk && !f.code.is_among(accepted)).cloned().collect()
}

/// The distinct codes of some findings, as text.
pub fn codes(findings: &[Finding]) -> String {
    Vec::from_iter(findings.iter().map(|finding| finding.code.to_string()).collect::<BTreeSet<_>>()).join(", ")
}

/// How a migration stands that these findings, Errors first, stop.
pub fn halt(findings: &[Finding]) -> Standing {
    match findings.first() {
        Some(error) if error.severity == Severity::Error => Standing::stalled(error.code.clone(), &error.message),
        first => Standing::stalled(
            Reason::RiskNotAccepted,
            format!(
                "fix these risks, or add them to spec.migration.approval.acceptedRisks: {}{}",
                codes(findings),
                first.map(|risk| format!("; {}: {}", risk.object, risk.message)).unwrap_or_default()
            ),
        ),
    }
}
