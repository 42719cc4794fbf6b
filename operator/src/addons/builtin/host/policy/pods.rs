//! What the gate does with each pod that is attached. No I/O.

use std::collections::BTreeSet;
use std::net::IpAddr;

use podnet_crds::cidr::Family;

use super::gate::{Direction, Gate};
use super::questions::Path;
use crate::model::{NodePolicies, PodIsolation};

/// One address of an attached pod.
pub struct Attached<'a> {
    pub address: IpAddr,
    pub standing: PodStanding<'a>,
}

/// What the policies say of a pod.
#[derive(Debug, PartialEq)]
pub enum PodStanding<'a> {
    /// None can select it.
    Free,
    /// One may, and the API server has not shown the pod.
    Unknown,
    /// It has this key, and some policy selects it.
    Isolated(&'a str, &'a PodIsolation),
}

impl<'a> Attached<'a> {
    /// `key` is the pod's by the runtime's record, which names it long before kubelet reports its address.
    pub fn new(address: IpAddr, key: Option<&str>, policies: &'a NodePolicies) -> Self {
        let (pod, may_be_selected) = match key {
            Some(key) => {
                let namespace = key.split('/').next().unwrap_or_default();
                (policies.pods.get_key_value(key), policies.namespaces.contains(namespace))
            }
            None => (
                policies.pods.iter().find(|(_, pod)| pod.addresses.contains(&address)),
                !policies.namespaces.is_empty(),
            ),
        };
        let standing = match pod {
            Some((key, pod)) if pod.ingress.is_some() || pod.egress.is_some() => PodStanding::Isolated(key, pod),
            None if may_be_selected => PodStanding::Unknown,
            _ => PodStanding::Free,
        };
        Self { address, standing }
    }

    /// The paths that an engine denies once it knows this address.
    pub fn denied_paths(&self) -> Vec<Path> {
        let PodStanding::Isolated(_, pod) = self.standing else { return Vec::new() };
        let inward = pod.ingress.iter().flatten().map(|stranger| (*stranger, self.address));
        let outward = pod.egress.iter().flatten().map(|stranger| (self.address, *stranger));
        inward.chain(outward).filter(|(source, destination)| Family::of(*source) == Family::of(*destination)).collect()
    }

    /// Whether it need not wait for the engine, since nothing of it could be denied.
    pub fn has_nothing_to_deny(&self) -> bool {
        self.standing != PodStanding::Unknown && self.denied_paths().is_empty()
    }

    /// The key of its pod, if that is isolated and the engine can have heard of this address.
    pub fn reported(&self) -> Option<&'a str> {
        match self.standing {
            PodStanding::Isolated(key, pod) if pod.addresses.contains(&self.address) => Some(key),
            _ => None,
        }
    }
}

impl Gate {
    /// Takes a pod in. `covered` are the addresses that wait for the engine no longer. Until one `is_in_force`, nothing is judged.
    pub fn admit(&mut self, pod: &Attached, covered: &BTreeSet<IpAddr>, is_in_force: bool) {
        let (ingress, egress) = match pod.standing {
            PodStanding::Unknown => return,
            PodStanding::Free => (None, None),
            PodStanding::Isolated(_, isolation) => (isolation.ingress.as_deref(), isolation.egress.as_deref()),
        };
        for (Direction { open, judged, .. }, denied) in [(&mut self.ingress, ingress), (&mut self.egress, egress)] {
            let denies_some = denied.unwrap_or_default().iter().any(|it| Family::of(*it) == Family::of(pod.address));
            if denies_some && !covered.contains(&pod.address) {
                continue;
            }
            open.insert(pod.address);
            if denied.is_some() && is_in_force {
                judged.insert(pod.address);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(last: u8) -> IpAddr {
        [10, 0, 0, last].into()
    }

    /// `a/closed` is isolated for ingress, and `a/plain` not at all. `a/outgoing` also has a policy that allows all egress.
    fn policies() -> NodePolicies {
        let closed = PodIsolation { addresses: vec![address(2)], ingress: Some(vec![address(99)]), egress: None };
        let outgoing = PodIsolation { addresses: vec![address(5)], egress: Some(Vec::new()), ..closed.clone() };
        let pods =
            [("a/closed".into(), closed), ("a/outgoing".into(), outgoing), ("a/plain".into(), PodIsolation::default())];
        NodePolicies { pods: pods.into(), namespaces: ["a".into()].into(), ..NodePolicies::default() }
    }

    /// Whether it is open and judged, for ingress and then for egress.
    fn verdict(last: u8, key: Option<&str>, is_covered: bool, is_in_force: bool) -> [bool; 4] {
        let (policies, mut gate) = (policies(), Gate::default());
        let covered = BTreeSet::from_iter(is_covered.then(|| address(last)));
        gate.admit(&Attached::new(address(last), key, &policies), &covered, is_in_force);
        [gate.ingress.open, gate.ingress.judged, gate.egress.open, gate.egress.judged].map(|set| !set.is_empty())
    }

    #[test]
    fn a_pod_waits_for_the_engine_only_in_a_direction_that_is_isolated() {
        assert_eq!(verdict(2, Some("a/closed"), false, true), [false, false, true, false]);
        assert_eq!(verdict(2, Some("a/closed"), true, true), [true, true, true, false]);
        assert_eq!(verdict(5, Some("a/outgoing"), false, true), [false, false, true, true]);
        assert_eq!(verdict(3, Some("a/plain"), false, true), [true, false, true, false]);
    }

    #[test]
    fn a_pod_that_ran_before_the_engine_is_left_alone_until_that_answers() {
        assert_eq!(verdict(2, Some("a/closed"), true, false), [true, false, true, false]);
    }

    #[test]
    fn a_pod_that_the_api_server_has_not_shown_is_held_wherever_a_policy_could_select_it() {
        assert_eq!(verdict(4, Some("a/new"), true, true), [false; 4]);
        assert_eq!(verdict(4, None, false, true), [false; 4]);
        assert_eq!(verdict(4, Some("b/new"), false, true), [true, false, true, false]);
        assert_eq!(verdict(2, None, true, true), [true, true, true, false]);
    }
}
