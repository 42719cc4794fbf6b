//! What a plan comes to: the operator's own findings, with those that only an outsider can make. No I/O.

use std::collections::HashSet;

use ipnet::IpNet;
use podnet_crds::cidr::{self, Family};
use podnet_crds::{Addressing, Datapath, Network, NetworkConfigSpec, Severity};
use serde::Serialize;

use super::discover::{self, Origin};
use crate::addons;
use crate::decide::{first_install, fresh};
use crate::migrate::machine;
use crate::model::{Cluster, Finding, Install, Migration, Reason, Running, Side, Snapshot, State};
use crate::plan::{Change, Proposal, clashes, conflicts, disagreements, enforcement, strays, unaccepted, unmovable};

#[derive(Clone, Copy, PartialEq, Serialize)]
pub enum Verdict {
    Clear,
    NoChange,
    Rollback,
    RisksNotAccepted,
    Blocked,
}

/// What the user asks for.
pub enum Request<'a> {
    /// A spec, as it would be applied.
    Spec(Box<NetworkConfigSpec>),
    /// New ranges, and the IPv4 and IPv6 node masks.
    Ranges(&'a [IpNet], Option<u8>, Option<u8>),
}

pub struct PlanOutput<'a> {
    pub spec: NetworkConfigSpec,
    pub proposal: Proposal<'a>,
    /// Where the range in use was found.
    pub source: String,
    /// The name of the origin's addon, if podnet cannot move that.
    pub foreign: Option<&'static str>,
    pub rolls_back: bool,
    /// It is a move, and no rollback.
    pub is_move: bool,
}

impl Request<'_> {
    fn ranges(&self) -> Vec<IpNet> {
        match self {
            Self::Spec(spec) => cidr::split(&spec.pod_network.cidrs.join(",")),
            Self::Ranges(ranges, ..) => ranges.to_vec(),
        }
    }

    /// For ranges alone, that is the cluster's config if there is one, and else one that adopts what runs.
    fn spec(&self, snapshot: &Snapshot, from: &Network) -> NetworkConfigSpec {
        let (to, ipv4, ipv6) = match self {
            Self::Spec(spec) => return (**spec).clone(),
            Self::Ranges(to, ipv4, ipv6) => (to, ipv4, ipv6),
        };
        let mut spec = snapshot.spec().cloned().unwrap_or_default();
        let kept =
            from.cidrs.iter().filter(|range| to.iter().all(|to| Family::of_range(*to) != Family::of_range(**range)));
        spec.pod_network.cidrs = to.iter().chain(kept).map(IpNet::to_string).collect();
        spec.pod_network.node_mask_size_ipv4 = ipv4.or(from.node_mask_size_ipv4);
        spec.pod_network.node_mask_size_ipv6 = ipv6.or(from.node_mask_size_ipv6);
        (spec.addon.kind, spec.addon.adopt) = (from.addon, true);
        // Risks accepted for another plan say nothing about this one.
        spec.migration.approval = None;
        spec
    }
}

/// Works out the plan. `given` are the ranges in use, if the user names them.
pub fn outcome<'a>(
    cluster: &Cluster<'a>,
    running: &[Running],
    request: &Request,
    given: &[IpNet],
) -> anyhow::Result<PlanOutput<'a>> {
    let (snapshot, is_spec) = (cluster.snapshot, matches!(request, Request::Spec(_)));
    let applied = snapshot.state().map(State::target).or(snapshot.config().and_then(|it| it.status.applied.as_ref()));
    let watched = if let (Request::Spec(spec), None) = (request, applied) { watched(cluster, spec) } else { None };
    let applied = applied.or(watched.as_ref().map(|(network, _)| network));
    let origin =
        applied.is_none().then(|| discover::origin(snapshot, running, given, &request.ranges())).transpose()?;
    let mut from = origin.as_ref().map(|it| &it.network).or(applied).cloned().unwrap_or_default();
    let spec = request.spec(snapshot, &from);
    let (to, migration) = (Network::from_spec(&spec)?, snapshot.state().and_then(State::running));
    let rolls_back = migration.is_some_and(|it| machine::is_taken_back(it, &spec));
    let mut datapath = migration.and_then(Migration::datapaths).map(|[_, target]| target);
    if let Some(migration) = migration.filter(|it| it.is_forward() && it.is_asked(&spec, Side::To) && it.to == to) {
        (from, datapath) = (migration.from.clone(), None);
    }
    let datapath = datapath.or(snapshot.state().and_then(State::datapath));
    let change = Change::new(from, to, &spec).with_datapaths(datapath, Datapath::from_spec(&spec));

    let mut proposal = addons::propose(cluster, &spec, change);
    let is_move = !proposal.change.differences.is_empty() && !rolls_back;
    let (change, mut findings) = (&proposal.change, std::mem::take(&mut proposal.findings));
    if !is_move {
        findings = if rolls_back { Vec::new() } else { clashes(cluster, &spec, &change.to) };
    }
    let preflight = addons::of(spec.addon.kind).preflight;
    findings.extend(watched.iter().flat_map(|(_, found)| found.clone()));
    findings.splice(..0, snapshot.state().into_iter().flat_map(|state| preflight.fixed_settings(&spec, state)));
    if !is_move {
        findings.extend(strays(cluster, change, running));
    }
    let foreign = origin.as_ref().map(|it| &it.addon).filter(|addon| addon.addon.is_none());
    if let Some(addon) = foreign {
        let is_itself = |it: &Finding| it.code == Reason::SeveralAddons && it.object == addon.object;
        findings.retain(|it| {
            !is_itself(it) && ![Reason::UnsupportedAddonChange, Reason::NetworkPolicyEnforcement].contains(&it.code)
        });
        findings.extend(if is_spec {
            enforcement(cluster, change, running, preflight.will_enforce(snapshot, &spec))
        } else {
            Vec::new()
        });
    }
    if let Some(origin) = &origin {
        findings.splice(..0, first_contact(cluster, &spec, is_spec, origin, &change.to));
        // Adoption and the move can have the same obstacle.
        let mut seen = HashSet::new();
        findings.retain(|it| seen.insert((it.code.to_string(), it.object.clone(), it.message.clone())));
    }
    if !is_move && !rolls_back {
        proposal.pods.clear();
        // What the operator would refuse a spec for still blocks that spec.
        let goes_on = |it: &&mut Finding| !is_spec || it.severity == Severity::Risk;
        findings.iter_mut().filter(goes_on).for_each(|finding| finding.severity = Severity::Note);
    }
    let (foreign, source) = (foreign.map(|addon| addon.name), origin.map_or("podnet".into(), |it| it.source));
    Ok(PlanOutput { spec, proposal: Proposal { findings, ..proposal }, source, foreign, rolls_back, is_move })
}

/// The network and the findings of a first install that only watches an addon, which podnet then need not recognise.
fn watched(cluster: &Cluster, spec: &NetworkConfigSpec) -> Option<(Network, Vec<Finding>)> {
    let wanted = Network::from_spec(spec).ok().filter(|it| it.addon.addressing() == Addressing::Unknown)?;
    let (state, findings) = first_install(cluster, spec, fresh(spec, wanted.clone(), &Install::default()));
    let is_another = findings.iter().any(|finding| finding.code == Reason::ForeignNetwork);
    (state.applied == wanted && !is_another).then_some((wanted, findings))
}

/// What stands between a cluster without podnet and its adoption, and where that cluster contradicts itself.
fn first_contact(
    cluster: &Cluster,
    spec: &NetworkConfigSpec,
    is_given: bool,
    origin: &Origin,
    to: &Network,
) -> Vec<Finding> {
    let Origin { network: from, source, addon, records } = origin;
    let mut findings = match addon.addon {
        Some(kind) => {
            // A tracked addon is first applied in the pool that it has, by a spec that names it.
            let (mut spec, mut start) = (spec.clone(), to.clone());
            if kind.is_tracked() && !(is_given && spec.addon.kind == kind) {
                (spec.addon.kind, start) = (kind, from.clone());
            }
            first_install(cluster, &spec, fresh(&spec, start, &Install::default())).1
        }
        None if addon.possible.is_empty() => {
            let message = "podnet recognises no network addon here, so it cannot move the pods. It moves the addons that \
                           spec.addon.type can name, and installs itself where no pod has an address yet";
            vec![Reason::UnknownAddon.error(addon.object.clone(), message)]
        }
        None => vec![Reason::UnsupportedAddon.error(addon.object.clone(), unmovable(addon))],
    };
    findings.extend(disagreements(from, source, records));
    // The operator would start from the addon's own range.
    if addon.addon.is_some()
        && let Some(own) = &addon.record
    {
        for finding in &mut findings {
            if finding.code == Reason::RangeMismatch && finding.object == own.object {
                finding.severity = Severity::Error;
            }
        }
    }
    let uses_pod_cidrs = addon.addon.map_or(addon.record.is_none(), |it| it.addressing() == Addressing::PodCidr);
    findings.extend(conflicts(cluster, from, uses_pod_cidrs));
    findings
}

impl PlanOutput<'_> {
    /// The id of the plan, if there is something to do.
    pub fn plan(&self) -> Option<&str> {
        (self.is_move && self.foreign.is_none()).then_some(&self.proposal.plan)
    }

    /// The Risks that the spec does not accept.
    pub fn risks(&self) -> Vec<Finding> {
        unaccepted(&self.proposal.findings, self.spec.migration.accepted_risks())
    }

    pub fn verdict(&self) -> Verdict {
        if self.proposal.findings.iter().any(|finding| finding.severity == Severity::Error) {
            Verdict::Blocked
        } else if !self.risks().is_empty() {
            Verdict::RisksNotAccepted
        } else if self.rolls_back {
            Verdict::Rollback
        } else if !self.is_move {
            Verdict::NoChange
        } else {
            Verdict::Clear
        }
    }
}
