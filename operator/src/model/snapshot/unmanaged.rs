//! An addon that podnet does not install, as the layers below the addons see it.

use std::collections::BTreeMap;

use ipnet::IpNet;
use podnet_crds::AddonType;

use crate::model::{HostDaemonSet, Node, Pod};
use crate::names;

/// An addon that something else installs, and that the spec or the state names.
#[derive(Clone, Debug, PartialEq)]
pub struct UnmanagedAddon<'a> {
    pub kind: AddonType,
    /// The key of its DaemonSet, and that DaemonSet if it exists.
    pub key: &'a str,
    pub set: Option<&'a HostDaemonSet>,
    /// Where the owner of that DaemonSet takes its pods' node selector, if podnet knows.
    pub owners_field: Option<&'static str>,
    /// The ranges that its own objects give each node. `None` while those cannot be seen.
    pub blocks: Option<BTreeMap<&'a str, Vec<IpNet>>>,
}

impl<'a> UnmanagedAddon<'a> {
    /// The namespace and the name of its DaemonSet.
    pub fn place(&self) -> (&'a str, &'a str) {
        self.key.split_once('/').unwrap_or_default()
    }

    /// Whether a pod is of that DaemonSet.
    pub fn owns(&self, pod: &Pod) -> bool {
        let (namespace, name) = self.place();
        pod.template.namespace == namespace && pod.is_of(name)
    }

    /// The value of the label that lets it onto a node.
    pub fn label(&self) -> String {
        self.kind.id().to_owned()
    }

    /// Whether a node has that label.
    pub fn is_invited(&self, node: &Node) -> bool {
        node.labels.get(names::ADDON_LABEL).is_some_and(|value| *value == self.label())
    }
}
