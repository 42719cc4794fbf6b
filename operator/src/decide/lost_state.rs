//! What happens once every copy of the stored state is lost: nothing, until the user has said what the nodes run.

use ipnet::IpNet;
use podnet_crds::{Addressing, Direction, Network, NetworkConfigSpec, Phase, SubnetState, cidr};
use serde_json::json;

use super::baseline::fresh;
use crate::fleet::layout;
use crate::model::{
    Cluster, Declared, Duty, Finding, Install, Migration, MigrationKind, ObjectRef, Reason, Side, State, Step, Stored,
    Turn, clip,
};
use crate::plan::Change;
use crate::{addons, names};

/// The applied network, and the one that a migration under way began to move to.
type Ends = (Network, Option<Network>);

/// Whether podnet has run this cluster, and its state is gone.
pub fn is_lost(cluster: &Cluster) -> bool {
    let snapshot = cluster.snapshot;
    let has_applied = snapshot.config().is_some_and(|config| config.status.applied.is_some());
    let has_records = !cluster.table.shards.is_empty() || snapshot.node_networks.count() > 0;
    snapshot.state().is_none() && (has_applied || has_records || cluster.table.header.is_some())
}

/// The state that the user has declared, or the finding that asks for that.
pub fn recover(cluster: &Cluster, spec: &NetworkConfigSpec, install: &Install) -> Result<State, Finding> {
    let problem = match cluster.snapshot.stored(names::STATE_MAP) {
        Some(Stored::Declared(declared)) => match read(cluster, spec, declared) {
            Ok(ends) => return Ok(rebuild(cluster, spec, install, ends)),
            Err(why) => format!("{why}. Delete podnet-state, then "),
        },
        Some(_) => "both copies of the stored state are damaged or gone. Delete podnet-state, then ".into(),
        None => "both copies of the stored state are gone: ".into(),
    };
    let literals = match likely_ends(cluster, spec) {
        Some((from, None)) => format!("--from-literal=from='{}'", json!(from)),
        Some((from, Some(to))) => format!("--from-literal=from='{}' --from-literal=to='{}'", json!(from), json!(to)),
        None => r#"--from-literal=from='{"cidrs":["RANGE"],"addon":"TYPE"}'`, with any nodeMaskSizeIPv4 or nodeMaskSizeIPv6, and in mid-move its target as `--from-literal=to=…"#.into(),
    };
    let message = format!(
        "{problem}say what the nodes run with `kubectl -n kube-system create configmap podnet-state {literals}`"
    );
    Err(Reason::StateLost.error(ObjectRef::new("ConfigMap", names::key(names::STATE_MAP)), message))
}

fn read(cluster: &Cluster, spec: &NetworkConfigSpec, declared: &Declared) -> Result<Ends, String> {
    let from = read_network(spec, &declared.from).map_err(|why| format!("`from` is no network: {why}"))?;
    let to = match &declared.to {
        Some(text) => Some(read_network(spec, text).map_err(|why| format!("`to` is no network: {why}"))?),
        None => None,
    };
    if let Some(to) = &to
        && (*to == from || !from.addon.can_move_to(to.addon))
    {
        return Err(format!("no migration leads from {from} to {to}"));
    }
    let ends = (from, to);
    match contradiction(cluster, &ends) {
        Some(why) => Err(format!("{why}, which podnet-state does not name")),
        None => Ok(ends),
    }
}

/// Reads a network by the rules of a spec.
fn read_network(spec: &NetworkConfigSpec, text: &str) -> Result<Network, String> {
    let given: Network = serde_saphyr::from_str(text).map_err(|error| clip(&error.to_string(), 120))?;
    if given.addon.addressing() == Addressing::Unknown && !given.cidrs.is_empty() {
        return Ok(Network { cidrs: given.cidrs, addon: given.addon, ..Network::default() });
    }
    let mut asked = spec.clone();
    (asked.addon.kind, asked.addon.mtu) = (given.addon, None);
    asked.pod_network.cidrs = given.cidrs.iter().map(IpNet::to_string).collect();
    asked.pod_network.node_mask_size_ipv4 = given.node_mask_size_ipv4;
    asked.pod_network.node_mask_size_ipv6 = given.node_mask_size_ipv6;
    Network::from_spec(&asked).map_err(|error| error.to_string())
}

/// Something in use that belongs to neither network.
fn contradiction(cluster: &Cluster, (from, to): &Ends) -> Option<String> {
    let networks = || [from].into_iter().chain(to);
    for (node, subnets) in &cluster.holdings {
        let role = cluster.table.peers.get(node).and_then(|peer| peer.role.as_ref());
        if let Some(role) = role {
            if role.duty != Duty::Leave && networks().all(|it| it.addon != role.addon || it.cidrs != role.ranges) {
                return Some(format!("node {node} runs {:?} in {}", role.addon, cidr::join(&role.ranges)));
            }
            continue;
        }
        for subnet in subnets {
            let is_used = subnet.state == SubnetState::Active || cluster.is_in_use(node, subnet.cidr);
            if is_used && networks().all(|it| it.addon.addressing() != Addressing::Agent || !it.fits(subnet.cidr)) {
                return Some(format!("node {node} uses {}", subnet.cidr));
            }
        }
    }
    let is_between_pools = cluster.snapshot.nodes.iter().find(|(_, node)| node.labels.contains_key(names::POOL_LABEL));
    let (node, _) = is_between_pools?;
    if to.is_none() { Some(format!("node {node} has switched to a new pool")) } else { None }
}

/// What to offer the user: what the status last showed, or else what the spec asks for, if the nodes agree with it.
fn likely_ends(cluster: &Cluster, spec: &NetworkConfigSpec) -> Option<Ends> {
    let status = &cluster.snapshot.config()?.status;
    let mut candidates = Vec::new();
    if let Some(shown) = status.migration.as_ref().filter(|shown| shown.from != shown.to) {
        let target = if shown.direction == Direction::Forward { &shown.to } else { &shown.from };
        if shown.phase >= Phase::Retiring {
            candidates.push((target.clone(), None));
        } else if shown.phase < Phase::Preparing {
            candidates.push((shown.from.clone(), None));
        }
        candidates.push((shown.from.clone(), Some(shown.to.clone())));
    }
    candidates.extend(status.applied.clone().map(|applied| (applied, None)));
    candidates.extend(Network::from_spec(spec).ok().map(|wanted| (wanted, None)));
    candidates.into_iter().find(|ends| contradiction(cluster, ends).is_none())
}

/// A migration begins again at Preparing, where both networks are routed and each node stays on its side.
fn rebuild(cluster: &Cluster, spec: &NetworkConfigSpec, install: &Install, (from, to): Ends) -> State {
    let snapshot = cluster.snapshot;
    let mut state = fresh(spec, from.clone(), install);
    state.reached_expected_nodes = true;
    state.template.layout = layout::choose(cluster, spec, &state.template);
    if let Some(header) = cluster.table.header {
        let in_force = header.datapath(state.template.mtu);
        state.settings.backend = in_force.backend;
        if state.datapath().is_some_and(|asked| asked != in_force) {
            state.put_in_force(in_force);
            state.template.mtu = in_force.mtu;
        }
    }
    let mut running = vec![from.addon];
    if let Some(to) = to {
        if to.addon != from.addon {
            running.push(to.addon);
        }
        let mut migration = Change::new(from, to, spec).begin(cluster.now);
        let record = snapshot.daemon_set(names::KUBE_PROXY).and_then(|set| set.original.clone());
        migration.kube_proxy = record.filter(|record| record.plan == migration.plan).map(|record| record.original);
        resume_recreation(cluster, &mut migration);
        state.migration = Some(migration);
    }
    // Nothing says any more whether the spec's approval has been used, so it has to be given again, unless it is in use.
    let approved = spec.migration.approved_plan();
    if !approved.is_empty() && state.running().is_none_or(|migration| migration.plan != approved) {
        state.spent_approval = Some(approved.into());
    }
    for addon in running {
        addons::of(addon).setup.take_over(snapshot, &mut state);
    }
    state
}

/// A Node that podnet has saved and deleted keeps its turn, since nothing else would create it again.
fn resume_recreation(cluster: &Cluster, migration: &mut Migration) {
    let (Some(drain), Some(_)) = (&mut migration.drain, cluster.map_version(names::SAVED_NODE_MAP)) else { return };
    for (node, peer) in &cluster.table.peers {
        let Some(role) = peer.role.as_ref().filter(|role| role.duty == Duty::Leave && !role.turn.is_empty()) else {
            continue;
        };
        drain.sides.insert(node.to_string(), if role.ranges == migration.to.cidrs { Side::To } else { Side::From });
        drain.turn = Some(Turn { node: node.to_string(), step: Step::Recreating, old_pod: None });
        migration.kind = MigrationKind::NodeByNode;
    }
}
