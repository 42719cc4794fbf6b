//! From the paths that lose packets to the nodes at fault, and what to tell the user.

use std::collections::{BTreeMap, BTreeSet};

use podnet_crds::PathFault;

use super::Symptom;
use crate::model::some_of;

/// A path on which one node gets no answer from another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Loss<'a> {
    pub from: &'a str,
    pub to: &'a str,
    pub symptom: Symptom,
    pub family: &'a str,
    /// The bytes in a full-size packet, if that is known.
    pub size: Option<u32>,
}

impl<'a> Loss<'a> {
    /// What the agent of the node `from` reports.
    pub fn of(from: &'a str, fault: &'a PathFault) -> Self {
        let symptom = fault.symptom.parse().unwrap_or(Symptom::Silent);
        Self { from, to: &fault.peer, symptom, family: &fault.family, size: Some(fault.size) }
    }

    fn ends(&self) -> [(&'a str, &'a str); 2] {
        [(self.from, self.to), (self.to, self.from)]
    }
}

/// The nodes that account for every loss, each with those that it accounts for.
///
/// First come the nodes with direct evidence against them. Then, again and again, those with the most lost peers.
pub fn blame<'a>(losses: &[Loss<'a>]) -> BTreeMap<&'a str, Vec<Loss<'a>>> {
    let accusers: BTreeSet<&str> = losses.iter().map(|loss| loss.from).collect();
    // A host that reports losses of its own is not dead.
    let is_direct =
        |it: &&Loss| it.symptom == Symptom::Forwarding || it.symptom == Symptom::HostDown && !accusers.contains(it.to);
    let mut suspects: BTreeSet<&str> = losses.iter().filter(is_direct).map(|loss| loss.to).collect();
    let (mut open, mut blamed) = (losses.to_vec(), BTreeMap::<&str, Vec<Loss>>::new());
    while !open.is_empty() {
        if suspects.is_empty() {
            let mut peers: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
            for (end, other) in open.iter().flat_map(Loss::ends) {
                peers.entry(end).or_default().insert(other);
            }
            suspects = match peers.values().map(BTreeSet::len).max() {
                // Of a lone pair, it is the end that does not answer, or both if neither does.
                Some(1) => open.iter().map(|loss| loss.to).collect(),
                most => peers.into_iter().filter(|(_, lost)| Some(lost.len()) == most).map(|(node, _)| node).collect(),
            };
        }
        open.retain(|loss| {
            let ends = BTreeSet::from([loss.from, loss.to]);
            for node in ends.intersection(&suspects) {
                blamed.entry(node).or_default().push(*loss);
            }
            ends.is_disjoint(&suspects)
        });
        suspects.clear();
    }
    blamed
}

/// The likeliest cause of a node's losses, and that in words with the fix. `carrier` is what pod traffic travels as.
pub fn explain(node: &str, losses: &[Loss], carrier: &str) -> (Symptom, String) {
    // What a node says of a peer's host is no word on its own.
    let of = |it: &Loss| if it.symptom == Symptom::HostDown && it.to != node { Symptom::Silent } else { it.symptom };
    let symptom = losses.iter().map(of).min().unwrap_or(Symptom::Silent);
    let like = || losses.iter().filter(|loss| (of(loss) == Symptom::TooLarge) == (symptom == Symptom::TooLarge));
    let peers = some_of(BTreeSet::from_iter(like().flat_map(Loss::ends).filter(|it| it.0 == node).map(|it| it.1)));
    let families = Vec::from_iter(BTreeSet::from_iter(like().map(|loss| loss.family))).join(" and ");
    let size = like().filter_map(|loss| loss.size).min().map(|size| format!(" of {size} bytes")).unwrap_or_default();
    let message = match symptom {
        Symptom::Forwarding => format!(
            "its host does not forward {families} pod packets: remove the rule that drops them in its FORWARD chain, or \
             in an nftables chain on the forward hook"
        ),
        Symptom::HostDown => format!(
            "the host is down or cut off: neither its pod addresses nor its own address answer {peers}. Repair the \
             machine or its link, or delete its Node"
        ),
        Symptom::Filtered => format!(
            "{families} pod packets between it and {peers} are lost while the hosts reach each other, so the path is \
             filtered: allow {carrier} in both directions"
        ),
        Symptom::Silent => format!(
            "{families} pod packets between it and {peers} are lost: check that the host is up, and allow {carrier} in \
             both directions"
        ),
        Symptom::TooLarge => format!(
            "small {families} packets pass between it and {peers}, but full-size ones{size} are lost, so the path's MTU \
             is too small: raise it, or lower the pods' MTU (spec.addon.mtu, or that of the nodes' links)"
        ),
    };
    (symptom, message)
}

#[cfg(test)]
mod tests {
    use Symptom::*;

    use super::*;

    /// Each pair of letters is a node and the peer that does not answer it.
    fn blamed(groups: &[(&str, Symptom)]) -> String {
        let pairs = groups.iter().flat_map(|(pairs, symptom)| pairs.split(' ').map(move |pair| (pair, *symptom)));
        let loss = |(pair, symptom): (&'static str, _)| Loss {
            from: &pair[..1],
            to: &pair[1..],
            symptom,
            family: "IPv4",
            size: None,
        };
        let losses = Vec::from_iter(pairs.map(|(pair, symptom)| loss((pair.to_owned().leak(), symptom))));
        Vec::from_iter(blame(&losses).iter().map(|(node, own)| format!("{node}:{}", explain(node, own, "").0)))
            .join(" ")
    }

    #[test]
    fn the_node_at_fault_is_named_whichever_reports_have_arrived() {
        for arrived in ["ac", "ac bc", "ca cb", "ac ca cb", "ac bc ca cb"] {
            assert_eq!(blamed(&[(arrived, Filtered)]), "c:Filtered", "{arrived}");
        }
        assert_eq!(blamed(&[("ab ba", Filtered), ("bb", Forwarding)]), "b:Forwarding");
        assert_eq!(blamed(&[("ab ac", HostDown)]), "b:HostDown c:HostDown");
        assert_eq!(blamed(&[("ac bc", Filtered), ("ca cb", HostDown)]), "c:Filtered");
    }

    #[test]
    fn a_pair_names_both_ends_and_two_faults_keep_their_own_causes() {
        assert_eq!(blamed(&[("ab ba", TooLarge)]), "a:TooLarge b:TooLarge");
        assert_eq!(blamed(&[("ab ba ac ca bc cb", Filtered)]), "a:Filtered b:Filtered c:Filtered");
        assert_eq!(blamed(&[("ax bx cx xy", Filtered), ("ay by", TooLarge)]), "x:Filtered y:TooLarge");
    }
}
