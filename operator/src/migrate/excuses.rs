//! Whether a policy accounts for a failed check. It does only if it is enforced, and surely denies that very path.

use std::net::IpAddr;

use podnet_crds::cidr::Family;

use super::MigrationContext;
use crate::model::{Attempt, Check, ECHO_PORT, PathEnd, Permit, Policy, Prober, Ruling, Subject, Traffic};
use crate::names;

/// What the policies that select `own` make of traffic in one direction.
fn at_end(
    context: &MigrationContext,
    own: PathEnd,
    other: PathEnd,
    traffic: Traffic,
    side: fn(&Policy) -> &Option<Vec<Permit>>,
) -> Ruling {
    let (snapshot, Some(pod)) = (context.cluster.snapshot, own.pod) else { return Ruling::Allowed };
    let (namespace, selects) =
        (&*pod.template.namespace, |policy: &&Policy| policy.selector.matches(&pod.template.labels));
    // An addon's own kinds have orders, tiers and selectors that podnet does not evaluate.
    if snapshot.addon_policies_for(namespace).any(|policy| selects(&policy)) {
        return Ruling::Unknown;
    }
    let isolating = snapshot.policies.in_namespace(namespace).map(|(_, policy)| policy).filter(selects).flat_map(side);
    let of_policy = |permits: &Vec<Permit>| permits.iter().map(|it| it.admits(namespace, other, traffic)).min();
    let ruling = isolating.map(|permits| of_policy(permits).unwrap_or(Ruling::Denied)).min().unwrap_or(Ruling::Allowed);
    // Beside another addon there may be an engine that podnet does not know of.
    if context.conditions.enforcing.contains(&context.desired.network(&pod.node).addon) {
        ruling
    } else {
        ruling.min(Ruling::Unknown)
    }
}

/// Where an attempt ends up: at its own address, or at any backend of a Service.
fn destinations<'a>(context: &MigrationContext<'a>, subject: &Subject, address: IpAddr) -> Vec<PathEnd<'a>> {
    let snapshot = context.cluster.snapshot;
    let Subject::Service(key) = subject else {
        let pod = if let Subject::Pod(key) = subject { snapshot.pods.get(key) } else { None };
        return vec![PathEnd { address, pod }];
    };
    let namespace = key.split('/').next().unwrap_or_default();
    let slices = snapshot.endpoints.in_namespace(namespace).filter(|(_, slice)| slice.service == *key);
    let backends = slices.flat_map(|(_, slice)| &slice.addresses).filter(|it| Family::of(**it) == Family::of(address));
    let pods = || snapshot.pods.in_namespace(namespace).map(|(_, pod)| pod).filter(|pod| pod.is_addressed());
    backends
        .map(|address| PathEnd { address: *address, pod: pods().find(|pod| pod.addresses.contains(address)) })
        .collect()
}

/// What the policies make of one probe pod's attempt.
pub fn ruling(context: &MigrationContext, prober: &Prober, check: &Check) -> Ruling {
    // A Service's backends may listen on another port.
    let (address, traffic) = match check.attempt {
        Attempt::Ping(address) => (address, ("ICMP", None)),
        Attempt::Reach(address) => (address, ("UDP", None)),
        Attempt::Echo(address) | Attempt::Transfer(address) | Attempt::Source(address) => {
            (address, ("TCP", Some(ECHO_PORT)))
        }
        Attempt::Connect(socket) => (socket.ip(), ("TCP", None)),
        Attempt::Resolve(socket) => (socket.ip(), ("UDP", None)),
        Attempt::Lookup(_) | Attempt::Get(_) | Attempt::Call(_) => return Ruling::Allowed,
    };
    let source = prober.addresses.iter().find(|own| Family::of(**own) == Family::of(address));
    let Some(source) = source.filter(|source| **source != address) else { return Ruling::Allowed };
    let from = PathEnd { address: *source, pod: context.cluster.snapshot.pods.get(&names::key(prober.name)) };
    let of_path = |to| {
        at_end(context, from, to, traffic, |it| &it.egress).max(at_end(context, to, from, traffic, |it| &it.ingress))
    };
    destinations(context, &check.subject, address).into_iter().map(of_path).min().unwrap_or(Ruling::Allowed)
}
