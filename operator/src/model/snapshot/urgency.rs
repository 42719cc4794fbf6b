//! Which changes get a pass at once. Others wait for the next, so that a busy cluster does not keep the operator deciding.

use crate::model::{Config, Node, NodeNetwork};

/// A new spec.
pub fn of_config(before: Option<&Config>, after: &Config) -> bool {
    before.is_none_or(|it| (&it.uid, it.generation) != (&after.uid, after.generation))
}

/// A node that joins, gets what its subnet may have to wait for, or goes down or up.
pub fn of_node(before: Option<&Node>, after: &Node) -> bool {
    before.is_none_or(|it| {
        (&it.kubelet, &it.addresses, &it.pod_cidrs) != (&after.kubelet, &after.addresses, &after.pod_cidrs)
    })
}

/// An agent's word that its network has a fault, or no longer has. A confirmed checkpoint is neither.
pub fn of_node_network(before: Option<&NodeNetwork>, after: &NodeNetwork) -> bool {
    let health = |network: &NodeNetwork| {
        let report = network.report.as_ref()?;
        let paths = report.paths.as_ref().map(|paths| (paths.settled, paths.faults.len()));
        Some((report.ready, report.reason.clone(), paths))
    };
    before.and_then(health) != health(after)
}

#[cfg(test)]
mod tests {
    use podnet_crds::NodeNetworkStatus;

    use super::*;
    use crate::model::{Kubelet, Taint};

    #[test]
    fn faults_and_joins_are_urgent_but_not_the_echo_of_a_migration() {
        let says = |ready, checkpoint: &str| NodeNetwork {
            report: Some(NodeNetworkStatus { ready, checkpoint: checkpoint.into(), ..Default::default() }),
            ..NodeNetwork::default()
        };
        assert!(of_node_network(Some(&says(true, "a")), &says(false, "a")));
        assert!(of_node_network(Some(&NodeNetwork::default()), &says(true, "a")));
        assert!(!of_node_network(Some(&says(true, "a")), &says(true, "b")));
        assert!(!of_node_network(None, &NodeNetwork::default()));
        let node = Node::default();
        assert!(of_node(None, &node));
        assert!(of_node(Some(&node), &Node { kubelet: Kubelet::Unreachable, ..node.clone() }));
        assert!(!of_node(Some(&node), &Node { taints: vec![Taint::default()], ..node.clone() }));
    }
}
