//! The move in which every node holds a subnet of both networks, and its pods restart from the one into the other.

use std::collections::HashSet;
use std::net::IpAddr;

use podnet_crds::cidr::Family;
use podnet_crds::{Addressing, Network, Phase, SubnetState};

use crate::fleet::{DesiredNetwork, Member, free_addresses};
use crate::migrate::probes::{self, ProbePlacement};
use crate::migrate::rules::EvictionScope;
use crate::migrate::{MigrationContext, PhaseOutcome, Probes, Strategy, barriers, checks, eviction, machine, waves};
use crate::model::{KeyedPod, Labels, Migration, Reason, elapsed, is_switched};

/// How long a connection from an old address is given to end by itself.
const CONNECTION_SECONDS: i64 = 30;

pub struct InPlace;

impl Strategy for InPlace {
    fn desired<'a>(&self, migration: &'a Migration, desired: DesiredNetwork<'a>) -> DesiredNetwork<'a> {
        // Where subnets are podCIDRs, the range only widens. It goes to every node ahead of the first that needs it.
        let is_wider = migration.to.addon.addressing() == Addressing::PodCidr && migration.is_forward();
        // A rollback may have just given a node a subnet that the others do not route yet.
        let switch = migration.is_forward() || machine::is_past_canary(migration);
        let base = if is_wider { &migration.to } else { desired.base };
        let samples_beyond = Some(&migration.from).filter(|from| {
            migration.is_forward() && !machine::is_past_canary(migration) && adds_only(from, &migration.to)
        });
        DesiredNetwork { base, switch, samples_beyond, audit: migration.phase == Phase::Verifying, ..desired }
    }

    fn probes<'a>(&self, context: &MigrationContext<'a>) -> Probes<'a> {
        let Migration { from, to, .. } = context.migration;
        if !adds_only(from, to) {
            return place_probes(context, Labels::new(), |member| probes::moves(context, member));
        }
        // The probe pods stay in the earlier ranges, and reach the samples. Where those ranges have no address left for
        // them, the new one is what the cluster is waiting for.
        let has_room = |member: &Member| {
            let is_roomy = |family| free_addresses(context.cluster, member, family) > 1;
            from.families().into_iter().all(is_roomy) || probes::hosts_one(context, member)
        };
        let is_sampled = context.fleet.members.iter().any(|member| probes::moves(context, member));
        if is_sampled && context.fleet.members.iter().any(|member| member.is_usable() && has_room(member)) {
            probes::site(context, ProbePlacement::default(), has_room)
        } else {
            Probes::default()
        }
    }

    /// Every node gets a subnet of the target, and confirms its routes to all the others'.
    fn prepare(&self, context: &MigrationContext, outcome: &mut PhaseOutcome) -> bool {
        let obstacles = if context.migration.is_forward() {
            barriers::unprepared(context, |pod| !context.cluster.subnets(&pod.node).is_empty())
        } else if context.fleet.members.iter().any(|it| is_new_there(context, it)) {
            barriers::short_of_checkpoint(context)
        } else {
            Vec::new()
        };
        outcome.require(obstacles)
    }

    /// Switch first, evict second: wherever a pod lands, it gets a new address, so it restarts once.
    fn move_pods(&self, context: &MigrationContext, outcome: &mut PhaseOutcome) -> bool {
        let target = context.desired.target;
        // An unreachable node starts no pods, so it does not count.
        let is_behind = |member: &&Member| {
            probes::moves(context, member)
                && member.is_reachable()
                && !(member.synced && is_switched(member.subnets, target))
        };
        let describe = |it| context.waits_for(it, Reason::Switching, "the node does not give out new addresses yet");
        outcome.require(context.fleet.members.iter().filter(is_behind).map(describe).collect())
            && evict(context, outcome)
    }
}

/// Whether a change gives a family more ranges, and leaves every subnet where it is.
fn adds_only(from: &Network, to: &Network) -> bool {
    let is_kept = |family: &Family| to.widens(from, *family);
    to.has_several_ranges() && to.families().iter().all(is_kept) && from.families() == to.families()
}

/// Puts the canary on a node that `moves`, which gives out new addresses only until the canary has one.
pub fn place_probes<'a>(
    context: &MigrationContext<'a>,
    annotations: Labels,
    moves: impl Fn(&Member) -> bool,
) -> Probes<'a> {
    if !context.fleet.members.iter().any(&moves) {
        return Probes::default();
    }
    let ahead = context.migration.phase == Phase::Canary;
    let is_leaving = |(_, pod): &KeyedPod| context.cluster.snapshot.memory.is_leaving(pod);
    let past_batches = !ahead && !context.movers.is_empty() && context.movers.iter().all(is_leaving);
    probes::site(context, ProbePlacement { ahead, across: false, past_batches, annotations }, |member| {
        !ahead || moves(member)
    })
}

/// Whether a rollback gives a node a subnet that needs confirming. Its previous one has been routed all along, and a
/// node that cannot get one must not keep the others from turning back.
fn is_new_there(context: &MigrationContext, member: &Member) -> bool {
    let (origin, target) = (context.migration.origin(), context.desired.target);
    let staged = || member.subnets.iter().filter(|subnet| subnet.state == SubnetState::Staged).map(|it| it.cidr);
    if !barriers::has_subnets_in(member, target) {
        return !context.is_starved(member.name);
    }
    // After a narrowing, the Staged subnets belong to the network being left too. So do the new ones after a widening.
    let was_widened = target.families().into_iter().all(|family| origin.widens(target, family));
    let may_be_new = was_widened || !staged().all(|it| origin.fits(it));
    staged().any(|it| target.fits(it)) && !is_switched(member.subnets, target) && may_be_new
}

/// The pods that keep a host's connection from an old address open, node by node.
///
/// A busy connection, such as the API server's to a webhook, never ends by itself, and cutting it would lose the call
/// that is on it. A restart has the server close it in good order.
fn connected_pods<'a>(context: &MigrationContext<'a>) -> Vec<KeyedPod<'a>> {
    let (cluster, migration) = (context.cluster, context.migration);
    if migration.phase != Phase::Verifying || !elapsed(migration.entered, cluster.now, CONNECTION_SECONDS) {
        return Vec::new();
    }
    let far_ends: HashSet<&IpAddr> = barriers::uses(context).flat_map(|(_, usage)| &usage.connections_to).collect();
    // A caller that is bound to the old address would connect to each successor too.
    let is_connected = |(_, pod): &KeyedPod| {
        pod.is_addressed()
            && !pod.is_probe()
            && pod.created.time() <= migration.entered
            && pod.addresses.iter().any(|address| far_ends.contains(address))
    };
    cluster.snapshot.pods.by_node().filter(is_connected).collect()
}

/// Evicts a batch of nodes at a time, with checks in between. Returns whether every pod has moved, and has come back.
pub fn evict(context: &MigrationContext, outcome: &mut PhaseOutcome) -> bool {
    let Some(mut pods) = waves::due(context, outcome) else { return false };
    if pods.is_empty() {
        pods = connected_pods(context).into();
        if pods.is_empty() {
            return outcome.require_recovery(context);
        }
        outcome.blockers.extend(barriers::used_on_hosts(context));
    }
    let limit = context.spec.max_concurrent_nodes.of(context.fleet.members.len());
    let batch = context.migration.batch.iter().take(limit).map(String::as_str).collect();
    let next = eviction::evict_batch(context, &pods, &EvictionScope { batch, switched: true }, outcome);
    // A failed check goes ahead of the pods that wait.
    let waiting = std::mem::take(&mut outcome.blockers);
    if !next.is_empty() && (machine::is_retiring(context.migration) || checks::pass(context, outcome)) {
        outcome.batch = Some(next);
    }
    outcome.blockers.extend(waiting);
    false
}
