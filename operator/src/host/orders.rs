//! What the operator asks of a node, and the files through which the agent passes that on to an addon's own pod.

use std::fs;
use std::path::PathBuf;

use ipnet::IpNet;
use podnet_crds::{AddonType, Subnet, cidr};

use super::{Disk, update};
use crate::manifests::{STATE_DIR, folder};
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

/// What an addon's pod is told.
#[derive(Debug, PartialEq)]
pub enum Order {
    /// Its ranges, and whatever else its supervisor reads.
    Run(String),
    /// The ranges that it ran in.
    Clean(String),
}

/// The directory that holds one addon's order, and the answer.
pub struct OrderFile(pub PathBuf);

impl OrderFile {
    /// An addon's, as the agent sees it.
    pub fn of(disk: &Disk, addon: AddonType) -> Self {
        Self(disk.path(STATE_DIR, &folder(addon)))
    }

    /// The order in force.
    pub fn last(&self) -> Option<Order> {
        let text = fs::read_to_string(self.0.join("orders")).ok()?;
        let (verb, terms) = text.trim().split_once(' ').unwrap_or((text.trim(), ""));
        match verb {
            "run" | "enforce" => Some(Order::Run(terms.into())),
            "clean" => Some(Order::Clean(terms.into())),
            _ => None,
        }
    }

    /// The file that says that the host has been cleaned.
    pub fn answer(&self) -> PathBuf {
        self.0.join("cleaned")
    }

    pub fn run(&self, terms: &str) -> anyhow::Result<()> {
        update(&self.0.join("orders"), &format!("run {terms}\n"))
    }

    /// The same order, to the policy engine. Format 2's supervisor does not know the word, and so stops its kube-router.
    pub fn enforce(&self, terms: &str) -> anyhow::Result<()> {
        update(&self.0.join("orders"), &format!("enforce {terms}\n"))
    }

    /// Has the addon take its network in `ranges` off the host. Returns whether that has happened.
    pub fn clean(&self, ranges: &str) -> anyhow::Result<bool> {
        update(&self.0.join("orders"), &format!("clean {ranges}\n")).map(|()| self.answer().exists())
    }

    /// The ranges in which the addon may still have a network on this host.
    pub fn present(&self) -> Option<Vec<IpNet>> {
        match self.last()? {
            Order::Clean(_) if self.answer().exists() => None,
            Order::Run(terms) | Order::Clean(terms) => Some(cidr::split(terms.split(' ').next()?)),
        }
    }
}
