//! Compares the spec with Calico's install and pools, and finds what is tied to the old pool.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use podnet_crds::cidr::{self, Family, overlaps};
use podnet_crds::{AddonType, Network, NetworkConfigSpec, Severity};

use super::objects::{DAEMON_SET, IpPool, PoolOwner, Stores};
use super::{Calico, arrival, selectors};
use crate::addons::{Found, ProgramContainer, Setup};
use crate::model::{
    CONFIG, Cluster, Finding, MigrationKind, ObjectRef, Reason, Record, Right, Running, Settings, Snapshot, State,
    UnmanagedAddon, some_of, variable,
};
use crate::plan::{Change, Preflight, Proposal, changes_meaning, confinement, controller_manager, unreadable};

impl Preflight for Calico {
    fn enforces_policy(&self, _: &State) -> bool {
        true
    }

    fn will_enforce(&self, _: &Snapshot, _: &NetworkConfigSpec) -> Option<bool> {
        Some(true)
    }

    fn check_at_rest(&self, cluster: &Cluster, spec: &NetworkConfigSpec, applied: &Network) -> Vec<Finding> {
        let (snapshot, calico) = (cluster.snapshot, Stores::of(cluster.snapshot));
        if let Err(finding) = usable(snapshot) {
            return vec![finding];
        }
        let mut findings: Vec<Finding> =
            applied.cidrs.iter().filter_map(|range| applied_pool(snapshot, *range)).collect();
        for range in &applied.cidrs {
            let used: u64 = calico.blocks_in(*range).map(|(_, block)| u64::from(block.used)).sum();
            if used >> (range.max_prefix_len() - range.prefix_len()).min(63) > 0 {
                let message = format!("every address of {range} is taken: move to a larger range");
                findings.push(Reason::RangeTooSmall.error(CONFIG, message));
            }
        }
        let listed = Settings::from_spec(spec).service_ranges;
        for (name, pool) in calico.pools().filter(|(_, pool)| !applied.cidrs.contains(&pool.cidr)) {
            let (object, range) = (ObjectRef::new("IPPool", name), pool.cidr);
            let mut services = snapshot.service_ranges.values().flatten().chain(&listed);
            if let Some(services) = services.find(|services| overlaps(**services, range)) {
                let message = format!(
                    "{range} overlaps the Service range {services}: move its pods to another pool, and delete it"
                );
                findings.push(Reason::OverlapsServiceCIDR.note(object, message));
            } else {
                findings.extend(other_pool(name, pool));
            }
        }
        findings.extend(orphaned_blocks(snapshot));
        findings
    }

    fn rights(&self, change: &Change) -> Vec<Right> {
        if change.strategy != MigrationKind::Pools {
            return Vec::new();
        }
        ["create", "patch", "delete"].map(|verb| Right::new(verb, "crd.projectcalico.org", "ippools")).into()
    }

    fn check_target(&self, cluster: &Cluster, _: &NetworkConfigSpec, proposal: &Proposal) -> Vec<Finding> {
        let own = match proposal.change.strategy {
            MigrationKind::Pools => before_move(cluster, proposal),
            MigrationKind::NodeByNode => before_arrival(cluster.snapshot, &proposal.change),
            _ => Vec::new(),
        };
        [own, controller_manager(cluster)].concat()
    }

    fn check_running(&self, cluster: &Cluster, change: &Change) -> Vec<Finding> {
        if !change.strategy.has_sides() {
            return Vec::new();
        }
        let errors = before_arrival(cluster.snapshot, change).into_iter().filter(|it| it.severity == Severity::Error);
        confinement(&arrival::unmanaged(cluster.snapshot)).into_iter().chain(errors).collect()
    }
}

/// The findings for a move from another addon.
fn before_arrival(snapshot: &Snapshot, change: &Change) -> Vec<Finding> {
    match Stores::of(snapshot).install().and_then(|_| unsupported(snapshot, false)) {
        Some(refusal) => vec![refusal],
        None => arrival::pools(snapshot, change),
    }
}

/// The kernel drops a link's neighbours with its last address. Felix replaces that address while it first reads them,
/// and if it has read them already, only its timer puts them back.
fn tunnel_move(name: &str, pool: &IpPool) -> Option<Finding> {
    let message = "as a node's tunnel address moves, Felix may cut its pods off from other nodes until its next route \
                   refresh, 90 s by default: set routeRefreshInterval to 500ms in the FelixConfiguration until the move is over";
    let has_vxlan = pool.spec["vxlanMode"].as_str().is_some_and(|mode| mode != "Never");
    (has_vxlan && pool.for_tunnels).then(|| Reason::TunnelMove.note(ObjectRef::new("IPPool", name), message))
}

fn other_pool(name: &str, pool: &IpPool) -> Option<Finding> {
    let message = format!("pods may also get addresses in {}; podnet leaves this pool and its pods alone", pool.cidr);
    (pool.for_pods && !pool.disabled).then(|| Reason::OtherPool.note(ObjectRef::new("IPPool", name), message))
}

/// Its enabled pools are its record of the range. With none, and no backend, it only enforces policy.
pub fn inspect(it: &ProgramContainer, found: &mut Running) {
    let pools = || Stores::of(it.snapshot).pools().filter(|(_, pool)| pool.for_pods && !pool.disabled);
    let ranges = Vec::from_iter(pools().map(|(_, pool)| pool.cidr));
    found.is_network = !ranges.is_empty() || variable(it.container, "CALICO_NETWORKING_BACKEND") != Some("none");
    found.record = match pools().next() {
        Some((name, _)) if usable(it.snapshot).is_ok() => {
            Some(Record { ranges, object: ObjectRef::new("IPPool", name), field: "cidr" })
        }
        _ => None,
    };
}

impl Setup for Calico {
    fn find(&self, snapshot: &Snapshot, wanted: &[IpNet], _: &Settings) -> Option<Found> {
        Some(Found { key: None, network: network(snapshot, wanted), needs_consent: None })
    }

    fn unmanaged<'a>(&self, snapshot: &'a Snapshot, _: &'a Settings) -> Option<UnmanagedAddon<'a>> {
        Some(arrival::unmanaged(snapshot))
    }
}

/// Whether there is a Calico whose addresses come from pools that podnet can see.
fn usable(snapshot: &Snapshot) -> Result<(), Finding> {
    unsupported(snapshot, true).map_or(Ok(()), Err)
}

/// Why there is not. One that has yet to run on any node may have no pool, since its first node makes that.
fn unsupported(snapshot: &Snapshot, needs_pool: bool) -> Option<Finding> {
    let calico = Stores::of(snapshot);
    let Some((namespace, install)) = calico.install() else {
        if let Some((key, _)) = snapshot.host_sets().find(|(_, set)| set.runs.contains(&"Calico")) {
            let message = format!("podnet tracks Calico only as a DaemonSet named {DAEMON_SET}: rename it");
            return Some(Reason::UnsupportedInstall.error(ObjectRef::new("DaemonSet", key), message));
        }
        let message = "there is no calico-node DaemonSet, and podnet does not install Calico: install it by its manifest \
                       or the Tigera operator, or set spec.addon.type to another addon";
        return Some(Reason::AddonNotFound.error(CONFIG, message));
    };
    let other_ipam = calico.cni_config().map(|(_, config)| config.ipam.as_str()).filter(|ipam| *ipam != "calico-ipam");
    let message = match other_ipam.or(install.uses_pod_cidrs.then_some("host-local")) {
        _ if install.uses_etcd => {
            "Calico keeps its pools in its own etcd, where podnet cannot see them: move it to the \
                                   Kubernetes datastore with `calicoctl datastore migrate`"
                .into()
        }
        Some(ipam) => {
            format!("Calico uses {ipam} IPAM, so its pools do not decide pods' addresses: change it to calico-ipam")
        }
        None if needs_pool && calico.pools().next().is_none() => {
            "Calico has no pool in crd.projectcalico.org: create one. podnet cannot \
                                                    work with a Calico that only enforces policy, or that keeps its \
                                                    objects in projectcalico.org/v3 CRDs"
                .into()
        }
        None => return None,
    };
    Some(Reason::UnsupportedInstall.error(ObjectRef::new("DaemonSet", format!("{namespace}/{DAEMON_SET}")), message))
}

/// The pools that podnet takes for the pod network: those that are `wanted`, or else each family's only one.
fn network(snapshot: &Snapshot, wanted: &[IpNet]) -> Result<Network, Finding> {
    usable(snapshot)?;
    let mut network = Network { addon: AddonType::Calico, ..Network::default() };
    for family in [Family::V4, Family::V6] {
        let asked = wanted.iter().find(|range| Family::of_range(**range) == family);
        let pools =
            Stores::of(snapshot).pools().map(|(_, pool)| pool).filter(|pool| Family::of_range(pool.cidr) == family);
        let pools: Vec<&IpPool> = pools.filter(|pool| pool.for_pods && !pool.disabled).collect();
        let pool = match (pools.iter().find(|pool| Some(&pool.cidr) == asked), pools.as_slice()) {
            _ if asked.is_none() && (!wanted.is_empty() || pools.is_empty()) => continue,
            (Some(pool), _) | (None, [pool]) => pool,
            (None, []) => {
                let message = format!("Calico has no enabled {family} pool: create one, or remove that range");
                return Err(mismatch(CONFIG, message));
            }
            (None, _) => {
                let ranges = some_of(pools.iter().map(|pool| pool.cidr));
                let message = format!(
                    "Calico has the pools {ranges}: set spec.podNetwork.cidrs to the one that podnet is to own"
                );
                return Err(mismatch(CONFIG, message));
            }
        };
        network.add(pool.cidr, Some(pool.block_size));
    }
    if network.cidrs.is_empty() {
        Err(mismatch(CONFIG, "Calico has no enabled pool for pods".into()))
    } else {
        Ok(network)
    }
}

fn mismatch(object: ObjectRef, message: String) -> Finding {
    Reason::PoolMismatch.error(object, message)
}

/// Whether the applied range's pool is there and can give out addresses.
fn applied_pool(snapshot: &Snapshot, range: IpNet) -> Option<Finding> {
    let Some((name, pool)) = Stores::of(snapshot).pool(range) else {
        let fix = "create it again, or run `podnet uninstall` and install podnet with the range in use";
        return Some(mismatch(CONFIG, format!("Calico has no pool for {range} any more: {fix}")));
    };
    let is_migrating = snapshot.state().is_some_and(|state| state.running().is_some());
    let message = match selectors::original(&pool.selector) {
        _ if pool.disabled || !pool.for_pods => {
            format!("pods get no address from the pool for {range}: enable it for them")
        }
        original if selectors::is_split(&pool.selector) && !is_migrating => {
            format!("its nodeSelector is left from an unfinished migration: set it to {original}")
        }
        _ => return None,
    };
    Some(mismatch(ObjectRef::new("IPPool", name), message))
}

fn orphaned_blocks(snapshot: &Snapshot) -> Vec<Finding> {
    let mut by_node: BTreeMap<&str, Vec<IpNet>> = BTreeMap::new();
    for (_, block) in Stores::of(snapshot).blocks() {
        if let Some(node) = block.node.as_deref().filter(|node| snapshot.nodes.get(node).is_none()) {
            by_node.entry(node).or_default().push(block.cidr);
        }
    }
    let note = |(node, blocks): (&str, Vec<IpNet>)| {
        let fix = "calico-kube-controllers frees it; if this lasts, read its log and run `calicoctl ipam check`";
        Reason::OrphanedBlock
            .note(ObjectRef::node(node), format!("the Node is gone and still holds {}. {fix}", some_of(blocks)))
    };
    by_node.into_iter().map(note).collect()
}

/// The findings for a move between pools.
fn before_move(cluster: &Cluster, proposal: &Proposal) -> Vec<Finding> {
    let (snapshot, calico) = (cluster.snapshot, Stores::of(cluster.snapshot));
    if let Err(finding) = usable(snapshot) {
        return vec![finding];
    }
    let mut findings: Vec<Finding> =
        proposal.change.from.cidrs.iter().filter_map(|range| applied_pool(snapshot, *range)).collect();
    findings.extend(overlapping_pools(snapshot, proposal));
    let is_other =
        |pool: &IpPool| ![&proposal.change.from, &proposal.change.to].iter().any(|it| it.cidrs.contains(&pool.cidr));
    findings
        .extend(calico.pools().filter(|(_, pool)| is_other(pool)).filter_map(|(name, pool)| other_pool(name, pool)));
    for (old, new) in proposal.change.ranges() {
        let (nodes, blocks) = (snapshot.nodes.values().count() as u64, proposal.change.to.subnet_count(new));
        let needed = nodes + proposal.pods.len() as u64;
        if blocks < nodes || cidr::pod_addresses(new) < needed {
            let message =
                format!("{new} has {blocks} blocks, for {nodes} nodes and {needed} addresses: use a wider range");
            findings.push(Reason::RangeTooSmall.error(CONFIG, message));
        }
        findings.extend(pins(snapshot, old));
        findings.extend(named_in_policies(snapshot, old, new));
        let Some((name, pool)) = calico.pool(old) else { continue };
        let peers = Vec::from_iter(calico.bgp_peers.iter().map(|(name, _)| name));
        if let Some(first) = peers.first()
            && pool.spec["disableBGPExport"] != true
        {
            let message = format!(
                "the BGP peers {} must learn {new}: let it through their prefix lists, and through any BGPFilter",
                some_of(&peers)
            );
            findings.push(Reason::BGPPeers.risk(ObjectRef::new("BGPPeer", *first), message));
        }
        findings.extend(pool.owner.map(|owner| {
            let owner = if let PoolOwner::Tool(tool) = owner { tool } else { "the Tigera operator" };
            let message =
                format!("{owner} manages it, so Preparing and Retiring each wait for a change that you make there");
            Reason::PoolOwner.note(ObjectRef::new("IPPool", name), message)
        }));
        findings.extend(tunnel_move(name, pool));
    }
    findings.extend(orphaned_blocks(snapshot));
    findings
}

fn overlapping_pools(snapshot: &Snapshot, proposal: &Proposal) -> Vec<Finding> {
    let pairs =
        proposal.change.to.cidrs.iter().flat_map(|new| Stores::of(snapshot).pools().map(move |pool| (*new, pool)));
    let finding = |(new, (name, pool)): (IpNet, (&str, &IpPool))| {
        let (family, range, size) = (Family::of_range(new), pool.cidr, pool.block_size);
        let is_applied = proposal.change.from.cidrs.contains(&range);
        // The pool that stays, or the one that this migration has added or asked for.
        let is_the_one = range == new && (is_applied || pool.owner.is_some() || selectors::is_split(&pool.selector));
        let message = if is_the_one {
            if size == proposal.change.to.mask(family) {
                return None;
            }
            format!(
                "its blocks are /{size}, which cannot change: set nodeMaskSize{family} to {size}, or move to another range"
            )
        } else if is_applied {
            format!("{new} overlaps {range}, and pools cannot overlap: move to a range outside both first")
        } else {
            format!("{new} overlaps this pool, {range}: choose another range, or delete the pool if it is unused")
        };
        Some(Reason::OverlapsPool.error(ObjectRef::new("IPPool", name), message))
    };
    pairs.filter(|(new, (_, pool))| overlaps(*new, pool.cidr)).filter_map(finding).collect()
}

/// Whatever asks Calico for an address of the pool for `old`.
pub fn pins(snapshot: &Snapshot, old: IpNet) -> Vec<Finding> {
    let (calico, mut findings) = (Stores::of(snapshot), Vec::new());
    let name = calico.pool(old).map(|(name, _)| name);
    let is_old = |pin: &&String| {
        let range = pin.parse::<IpNet>().or_else(|_| pin.parse::<IpAddr>().map(IpNet::from));
        range.map_or(Some(pin.as_str()) == name, |range| overlaps(range, old))
    };
    let mut look = |pins: &[String], kind: &'static str, key: &str, fix: &str| {
        findings.extend(pins.iter().find(is_old).map(|pin| {
            Reason::PinnedToPool
                .error(ObjectRef::new(kind, key), format!("it pins pods to {pin}, which is going away: {fix}"))
        }));
    };
    if let Some((key, config)) = calico.cni_config() {
        look(&config.pins, "ConfigMap", key, "remove ipv4_pools and ipv6_pools from it, and restart calico-node");
    }
    for (name, pins) in calico.namespaces.iter() {
        look(pins, "Namespace", name, "remove its cni.projectcalico.org pool annotation");
    }
    for (key, pod) in
        snapshot.pods.iter().filter(|(_, pod)| !pod.template.pins.is_empty() && !pod.finished && !pod.is_probe())
    {
        look(
            &pod.template.pins,
            "Pod",
            key,
            "remove the cni.projectcalico.org annotation from its workload's template",
        );
    }
    findings
}

fn named_in_policies(snapshot: &Snapshot, old: IpNet, new: IpNet) -> Vec<Finding> {
    let calico = Stores::of(snapshot);
    let kinds = [
        ("NetworkPolicy.projectcalico.org", &snapshot.addon_policies),
        ("GlobalNetworkPolicy", &snapshot.global_policies),
        ("NetworkSet", &calico.network_sets),
        ("GlobalNetworkSet", &calico.global_network_sets),
    ];
    let mut findings = Vec::new();
    for (kind, (key, policy)) in kinds.into_iter().flat_map(|(kind, store)| store.iter().map(move |it| (kind, it))) {
        for (list, _) in policy.rules.iter().filter(|(_, blocks)| changes_meaning(blocks, old, new)) {
            let message = format!(
                "its {list} matches pods in {old} and in {new} differently: name both ranges there, or use a selector"
            );
            findings.push(Reason::NetworkPolicyRange.risk(ObjectRef::new(kind, key), message));
        }
        findings
            .extend(policy.unreadable.first().map(|text| unreadable(ObjectRef::new(kind, key), "a rule", text, true)));
    }
    findings
}
