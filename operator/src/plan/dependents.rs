//! What depends on a range, both ways: what names the old one, and what already lives in the new one.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::net::IpAddr;

use ipnet::IpNet;
use podnet_crds::cidr::{self, overlaps};
use podnet_crds::{NetworkConfigSpec, Severity};

use super::Change;
use crate::model::{
    CONFIG, Cluster, Finding, Mention, ObjectRef, Reason, Running, Settings, Snapshot, WatchHealth, Workloads, some_of,
};
use crate::names;

/// The most objects that are reported with one code and severity. The rest are counted.
const LIMIT: usize = 1000;

const KUBEADM_ADVICE: &str = "its podSubnet names the old range. `kubeadm upgrade` copies that into kube-proxy's \
                              clusterCIDR and the controller manager's --cluster-cidr: change it only together with \
                              allocate-node-cidrs=false in controllerManager.extraArgs";

/// Most servers read their configuration only as they start, and so would go on with the old one.
const RELOAD: &str = "and have the program that reads it load it again";

/// The findings of one code and severity, by object, and how many more there were.
type Group = (Reason, BTreeMap<ObjectRef, String>, usize);

/// What a place has to do with the move to a range.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Dependence {
    /// It lets in the old range, and not this one.
    Gate(IpNet),
    /// It names the old range for some other purpose.
    Setting(IpNet),
    /// It shows an address of this range to be in use.
    HostDriver(IpNet),
}

impl Dependence {
    fn finding(self, object: ObjectRef, places: &str) -> Finding {
        match self {
            Self::Gate(new) => {
                let message = format!("{places}, so it will treat moved pods as strangers: add {new} there, {RELOAD}");
                Reason::NamesOldRange.with(Severity::Risk, object, message)
            }
            Self::Setting(new) => Reason::NamesOldRange
                .note(object, format!("{places}: if that stands for the pods, add {new} or change it, {RELOAD}")),
            Self::HostDriver(new) => {
                let message = format!(
                    "{places} in {new}, where pods will get the same addresses and no longer reach what has them now: \
                     choose another range, or move that"
                );
                Reason::AddressInNewRange.with(Severity::Risk, object, message)
            }
        }
    }
}

/// Collects the findings about the objects that it is shown.
pub struct Dependents {
    change: Change,
    /// The addons' own objects, which have findings of their own.
    exempt: BTreeSet<ObjectRef>,
    /// The addresses that pods and nodes hold in what the new ranges gain.
    held: HashSet<IpAddr>,
    groups: BTreeMap<(String, Severity), Group>,
}

/// The finding for a value that has the form of a range, and is none.
pub fn unreadable(object: ObjectRef, place: &str, text: &str, is_gate: bool) -> Finding {
    let message =
        format!("{place} has {text:?}, which cannot be read as a range: correct it, or check what it stands for");
    Reason::UnreadableRange.with(if is_gate { Severity::Risk } else { Severity::Note }, object, message)
}

fn shown(range: &IpNet) -> String {
    if range.prefix_len() == range.max_prefix_len() { range.addr().to_string() } else { range.to_string() }
}

fn names_old(mention: &Mention, old: IpNet, new: IpNet) -> Option<(Dependence, String)> {
    // A status only repeats the addresses that pods have now.
    if mention.place.starts_with("status") || mention.ranges.iter().any(|range| range.contains(&new)) {
        return None;
    }
    let named = shown(mention.ranges.iter().find(|range| overlaps(old, **range))?);
    Some((if mention.is_gate { Dependence::Gate(new) } else { Dependence::Setting(new) }, named))
}

impl Dependents {
    /// Begins with no finding.
    pub fn new(snapshot: &Snapshot, change: &Change, running: &[Running]) -> Self {
        let records = running.iter().flat_map(|it| &it.record).map(|record| &record.object);
        let exempt = running.iter().map(|it| &it.object).chain(records).cloned().collect();
        let of_pods = snapshot.pods.unordered().flat_map(|pod| &pod.addresses);
        let all = of_pods.chain(snapshot.nodes.unordered().flat_map(|node| &node.addresses)).copied();
        let is_gained = |address: &IpAddr| cidr::covers(&change.to.cidrs, *address) && !change.had((*address).into());
        Self { change: change.clone(), exempt, held: all.filter(is_gained).collect(), groups: BTreeMap::new() }
    }

    /// Looks at what one object names.
    pub fn look(&mut self, object: &dyn Fn() -> ObjectRef, mentions: &[Mention]) {
        let mut places: BTreeMap<Dependence, Vec<String>> = BTreeMap::new();
        for mention in mentions {
            let old = self.change.ranges().filter_map(|(old, new)| names_old(mention, old, new));
            for (problem, named) in old.chain(self.change.gained().filter_map(|new| self.lives_in(mention, new))) {
                places.entry(problem).or_default().push(format!("{} names {named}", mention.place));
            }
            mention
                .unreadable
                .iter()
                .for_each(|text| self.add(unreadable(object(), &mention.place, text, mention.is_gate)));
        }
        places.into_iter().for_each(|(problem, places)| self.add(problem.finding(object(), &some_of(places))));
    }

    /// Takes a finding, unless its object has one of that code and severity.
    pub fn add(&mut self, Finding { code, severity, object, mut message }: Finding) {
        if self.exempt.contains(&object) {
            return;
        }
        if code == Reason::NamesOldRange && object == ObjectRef::new("ConfigMap", names::key(names::KUBEADM_MAP)) {
            message = KUBEADM_ADVICE.into();
        }
        let (_, found, omitted) = self.groups.entry((code.to_string(), severity)).or_insert((code, BTreeMap::new(), 0));
        // The config stands for what an earlier search has left out.
        if found.len() < LIMIT || found.contains_key(&object) || object == CONFIG {
            found.entry(object).or_insert(message);
        } else {
            *omitted += 1;
        }
    }

    fn lives_in(&self, mention: &Mention, new: IpNet) -> Option<(Dependence, String)> {
        let is_taken = |range: &&IpNet| {
            new.contains(*range)
                && !self.change.had(**range)
                && (range.addr() != new.addr()
                    || (new.prefix_len() + 1..range.max_prefix_len()).contains(&range.prefix_len()))
                && !self.held.contains(&range.addr())
        };
        let taken = some_of(mention.ranges.iter().filter(is_taken).map(shown));
        (!taken.is_empty()).then_some((Dependence::HostDriver(new), taken))
    }

    /// The worst finding of each code for each object.
    pub fn findings(self) -> Vec<Finding> {
        let (mut findings, mut seen) = (Vec::new(), HashSet::new());
        for ((name, severity), (code, found, omitted)) in self.groups {
            for (object, message) in found {
                if seen.insert((name.clone(), object.clone())) {
                    findings.push(code.clone().with(severity, object, message));
                }
            }
            if omitted > 0 {
                let message =
                    format!("{omitted} more places have this finding: fix those that are listed, and plan again");
                findings.push(code.with(severity, CONFIG, message));
            }
        }
        findings
    }
}

/// The findings about what the operator watches: Services, endpoints, pods, and the ConfigMaps of its own namespace. With
/// them come those of its latest scan of all else.
pub fn in_snapshot(cluster: &Cluster, spec: &NetworkConfigSpec, change: &Change, running: &[Running]) -> Vec<Finding> {
    let snapshot = cluster.snapshot;
    let mut found = Dependents::new(snapshot, change, running);
    let plain = |place: &str, ranges: Vec<IpNet>| [Mention { place: place.into(), ranges, ..Mention::default() }];
    found.look(&|| CONFIG, &plain("spec.nonMasqueradeCIDRs", Settings::from_spec(spec).non_masquerade));
    for (key, service) in snapshot.services.iter() {
        found.look(&|| ObjectRef::new("Service", key), &service.mentions);
    }
    for (key, slice) in snapshot.endpoints.iter().filter(|(_, slice)| !slice.outside.is_empty()) {
        let outside = slice.outside.iter().filter(|it| !cidr::covers(&change.from.cidrs, **it)).map(|it| (*it).into());
        let (kind, key) = if slice.is_mirror { ("Endpoints", slice.service.as_str()) } else { ("EndpointSlice", key) };
        found.look(&|| ObjectRef::new(kind, key), &plain("endpoints", outside.collect()));
    }
    for (key, map) in snapshot.maps.iter() {
        found.look(&|| ObjectRef::new("ConfigMap", key), map.mentions());
    }
    let (workloads, mut seen) = (std::cell::LazyCell::new(|| Workloads::new(snapshot)), HashSet::new());
    for (key, pod) in snapshot.pods.iter().filter(|(_, pod)| !pod.template.mentions.is_empty() && !pod.finished) {
        let owner = if pod.template.mirror { None } else { pod.template.owner.as_ref() };
        let object = || match (workloads.of(pod), owner) {
            (Some((_, workload)), _) => workload.object.clone(),
            (_, Some(owner)) => ObjectRef::owner(&pod.template.namespace, owner),
            _ => ObjectRef::pod(key),
        };
        if owner.is_none() || seen.insert(std::sync::Arc::as_ptr(&pod.template)) {
            found.look(&object, &pod.template.mentions);
        }
    }
    if let Some(scan) = change.scan(snapshot) {
        scan.findings.iter().for_each(|finding| found.add(finding.clone()));
    }
    found.findings()
}

/// A Note for each kind that could not be looked at.
pub fn unlisted(watch_health: &WatchHealth) -> Vec<Finding> {
    let note = |kind| {
        let message =
            format!("unknown: {kind} objects could not be listed, so they were not checked: grant list on them");
        Reason::Unknown.note(ObjectRef::fixed(kind, ""), message)
    };
    watch_health.unlisted().map(note).collect()
}
