//! What a move to an addon that podnet does not install asks of that install.

use podnet_crds::NetworkConfigSpec;
use serde_json::json;

use crate::manifests::{is_confined, selects, would_run};
use crate::model::{
    CONFIG, Cluster, Finding, Install, KeyedNode, ObjectRef, Owner, Reason, Side, Template, UNMANAGED_TRANSIT_PORT,
    UnmanagedAddon, some_of,
};
use crate::names::{ADDON_LABEL, MOVING_TAINT};

/// Refuses an install that is missing, or that could start on a node before that node's turn.
pub fn confinement(unmanaged: &UnmanagedAddon) -> Option<Finding> {
    let (object, label, (namespace, name)) =
        (ObjectRef::new("DaemonSet", unmanaged.key), unmanaged.label(), unmanaged.place());
    let selector = format!("{ADDON_LABEL}: {label}");
    let Some(set) = unmanaged.set else {
        let message = format!(
            "there is no such DaemonSet on the host network, and podnet does not install it: install it with `{selector}` \
             in its pods' nodeSelector, so that it starts on no node yet"
        );
        return Some(Reason::AddonNotFound.error(object, message));
    };
    let patch = json!({"spec": {"template": {"spec": {"nodeSelector": {ADDON_LABEL: label}}}}});
    let fix = match &set.owner {
        Some(Owner { kind, name }) => {
            format!(
                "in the {kind} {name}, add `{selector}` to {}",
                unmanaged.owners_field.unwrap_or("its pods' nodeSelector")
            )
        }
        None => format!(
            "add `{selector}` to its pods' nodeSelector, as in `kubectl -n {namespace} patch daemonset {name} -p '{patch}'`"
        ),
    };
    let message =
        format!("it is not confined to the nodes that podnet hands it, so a node would have two addons: {fix}");
    (!is_confined(unmanaged)).then(|| Reason::NotConfined.error(object, message))
}

/// The findings before the first node moves.
pub fn arrival(cluster: &Cluster, spec: &NetworkConfigSpec, unmanaged: &UnmanagedAddon) -> Vec<Finding> {
    let port = format!(
        "the two sides talk over UDP {UNMANAGED_TRANSIT_PORT} between the nodes: let that through any firewall"
    );
    let mut findings =
        Vec::from_iter(confinement(unmanaged).into_iter().chain([Reason::TransitPort.note(CONFIG, port)]));
    let sides = cluster.snapshot.state().and_then(|state| state.running()?.drain.as_ref()).map(|drain| &drain.sides);
    let has_moved = |name: &str| sides.is_some_and(|sides| sides.get(name).is_none_or(|side| *side == Side::To));
    let nodes = || cluster.snapshot.nodes.iter().filter(|(name, _)| !has_moved(name));
    let early = Vec::from_iter(nodes().filter(|(_, node)| unmanaged.is_invited(node)).map(|(name, _)| name));
    findings.extend(early.first().map(|first| {
        let message = format!(
            "{ADDON_LABEL} is podnet's to set, in each node's turn: remove it from {}, with any CNI config that {} has \
             written there",
            some_of(&early),
            unmanaged.key
        );
        Reason::NotConfined.error(ObjectRef::node(first), message)
    }));
    let template = Template::new(spec, &Install::default());
    let is_shunned =
        |(_, node): &KeyedNode| unmanaged.set.is_some() && selects(&template, node) && !would_run(unmanaged, node);
    let shunned = Vec::from_iter(nodes().filter(is_shunned).map(|(name, _)| name));
    findings.extend(shunned.first().map(|_| {
        let message = format!(
            "it would not start on {} even with its label: have it select them, and tolerate their taints and \
             {MOVING_TAINT}:NoSchedule",
            some_of(&shunned)
        );
        Reason::UnsupportedInstall.error(ObjectRef::new("DaemonSet", unmanaged.key), message)
    }));
    findings
}
