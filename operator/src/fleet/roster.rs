//! The nodes that should have the pod network.

use std::collections::BTreeSet;

use ipnet::IpNet;
use podnet_crds::Network;

use super::{DesiredNetwork, Member, belongs, engine, judge};
use crate::manifests::{Occupied, keep_supervisor, selects, stay_on};
use crate::model::{Action, Cluster, KeyedNode, Node, Presence, Reason, State, UnmanagedAddon, Workload};

/// Stands in for the agent with an addon that podnet does not run.
pub trait Tracker {
    /// Judges one node.
    fn judge<'a>(&self, cluster: &'a Cluster<'a>, state: &'a State, name: &'a str, node: &'a Node) -> Member<'a>;

    /// Brings what podnet keeps on Node objects up to date.
    fn keep_nodes(&self, cluster: &Cluster, state: &State) -> Vec<Action>;

    /// How many of a range's subnets are shared out.
    fn subnets_used(&self, cluster: &Cluster, range: IpNet) -> usize;
}

/// All of them.
pub struct Fleet<'a> {
    /// In name order. A node whose Node may be being created again stays one, so that whatever waits for all waits for it.
    pub members: Vec<Member<'a>>,
    pub excluded: Vec<&'a str>,
    /// What podnet runs on them, the agent first. With a tracker, that is nothing.
    pub workloads: Vec<Workload>,
    pub tracker: Option<&'a dyn Tracker>,
    /// The addon that something else installs, if any node has it or is to get it.
    pub unmanaged: Option<UnmanagedAddon<'a>>,
    /// The revision of the agent, and of the probe pods that share its image.
    pub agent_revision: String,
}

impl<'a> Fleet<'a> {
    /// Judges every node.
    pub fn new(
        cluster: &'a Cluster,
        desired: &DesiredNetwork<'a>,
        workloads: Vec<Workload>,
        tracker: Option<&'a dyn Tracker>,
        unmanaged: Option<UnmanagedAddon<'a>>,
    ) -> Self {
        let (state, mut members, mut excluded) =
            (desired.state, Vec::with_capacity(cluster.snapshot.nodes.count()), Vec::new());
        let agent_revision = workloads.first().map(|agent| agent.revision.clone()).unwrap_or_default();
        let mut workloads = if tracker.is_none() { workloads } else { Vec::new() };
        for (name, node, presence) in cluster.nodes() {
            let is_deleted = presence == Presence::Deleted;
            match tracker {
                _ if !is_deleted && !selects(&state.template, node) => excluded.push(name),
                // Without an agent, nothing of podnet's runs on when a Node goes.
                Some(_) if is_deleted => {}
                Some(tracker) => members.push(tracker.judge(cluster, state, name, node)),
                None => members.push(judge::by_agent(
                    cluster,
                    desired,
                    &workloads,
                    unmanaged.as_ref(),
                    (name, node, presence),
                )),
            }
        }
        if members.last().is_some_and(|member| !member.has_node()) {
            members.sort_by_key(|member| member.name);
        }
        let occupied: Vec<KeyedNode> = occupied(cluster, state).collect();
        for workload in &mut workloads {
            let has_pod = |name: &str| cluster.pods_on(name).any(|(_, pod)| belongs(pod, workload.name));
            let nodes = occupied.iter().map(|&(name, node)| Occupied { name, node, lacks_pod: !has_pod(name) });
            stay_on(workload, &state.template, &Vec::from_iter(nodes));
            // A mistyped image would keep every new pod of the addon from starting. One that surges keeps its old pods.
            let live =
                cluster.snapshot.daemon_set(workload.name).filter(|it| it.managed).and_then(|it| it.pod.as_ref());
            if let Some(live) = live
                && !workload.surges
                && !members.iter().any(|it| it.has_current_agent)
            {
                keep_supervisor(workload, live);
            }
            engine::keep_role_of_kube_router(workload, &members);
        }
        Self { members, excluded, workloads, tracker, unmanaged, agent_revision }
    }

    /// The members whose Node exists: those that the status counts, and that can be written to.
    pub fn with_nodes(&self) -> impl Iterator<Item = &Member<'a>> + Clone {
        self.members.iter().filter(|member| member.has_node())
    }

    /// One node, unless it is excluded or gone for good.
    pub fn get(&self, name: &str) -> Option<&Member<'a>> {
        self.members.get(self.members.binary_search_by_key(&name, |member| member.name).ok()?)
    }

    /// Names the cause for nodes that have no subnet because none is free.
    pub fn mark_starved(&mut self, starved: &BTreeSet<String>, network: &Network) {
        for member in &mut self.members {
            if starved.contains(member.name) && member.has(Reason::NoSubnet) {
                member.cause = Some(Reason::RangeFull.fault(range_full(network)));
            }
        }
    }
}

/// The nodes that a label or a taint has excluded while pods on them use the network.
pub fn occupied<'a>(cluster: &Cluster<'a>, state: &State) -> impl Iterator<Item = KeyedNode<'a>> {
    cluster.snapshot.nodes.iter().filter(|(name, node)| {
        !selects(&state.template, node)
            && cluster.is_set_up(name)
            && cluster.may_have_pod(name, |(_, pod)| pod.is_addressed())
    })
}

/// What to tell a user whose range has run out.
pub fn range_full(network: &Network) -> String {
    format!("{network} has no free subnet: {}, or delete Nodes that are gone", remedy(network))
}

/// How a network gets more room.
pub fn remedy(network: &Network) -> &'static str {
    if network.has_subnets() && !network.addon.holds_one_range() {
        "widen spec.podNetwork.cidrs or add a range to it"
    } else {
        "widen spec.podNetwork.cidrs"
    }
}
