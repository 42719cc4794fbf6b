//! What the operator asks of a node, and the files through which the agent passes that on to an addon's own pod.

use podnet_crds::{AddonType, Subnet};

use super::Disk;
use crate::model::{Header, Peer, Role, Table};

/// What the operator has asked of this node.
pub struct Orders<'a> {
    pub table: Table<'a>,
    pub header: &'a Header,
    pub own: &'a Peer,
    /// Its role, or where it has none the default one.
    pub role: &'a Role,
    /// No part of the table is missing, so what it does not list may be removed.
    pub whole: bool,
    /// The NodeNetwork's generation and subnets, if it exists.
    pub spec: Option<(i64, &'a [Subnet])>,
}

/// One addon's orders on this host.
pub struct OrderFile<'a>(pub &'a Disk, pub AddonType);

impl OrderFile<'_> {
    fn path(&self, file: &str) -> String {
        format!("{:?}/{file}", self.1).to_lowercase()
    }

    /// The verb, `run` or `clean`, and the ranges of the last order.
    fn last(&self) -> Option<(String, String)> {
        let text = self.0.read_state(&self.path("orders"))?;
        let mut words = text.split_whitespace().map(String::from);
        Some((words.next()?, words.next().unwrap_or_default()))
    }

    /// Has the addon run. `terms` are its ranges, and whatever else its start script reads.
    pub fn run(&self, terms: &str) -> anyhow::Result<()> {
        self.0.write_state(&self.path("orders"), &format!("run {terms}\n"))
    }

    /// Whether it has been told to leave.
    pub fn is_leaving(&self) -> bool {
        self.last().is_some_and(|(verb, _)| verb == "clean")
    }

    /// Has the addon take its network in `ranges` off the host. Returns whether that has happened.
    pub fn clean(&self, ranges: &str) -> anyhow::Result<bool> {
        self.0.write_state(&self.path("orders"), &format!("clean {ranges}\n"))?;
        Ok(self.present().is_none())
    }

    /// The ranges in which the addon may still have a network on this host.
    pub fn present(&self) -> Option<String> {
        let cleaned = self.is_leaving() && self.0.read_state(&self.path("cleaned")).is_some();
        self.last().map(|(_, ranges)| ranges).filter(|_| !cleaned)
    }
}
