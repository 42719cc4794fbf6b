//! How a network addon or a policy engine is recognised: by what its containers run.

use serde_json::Value;

use crate::model::{Enforcement, Items, ObjectRef, Record, Running, Snapshot, command_words, flag, runs};

/// One that podnet knows.
pub struct Program {
    pub name: &'static str,
    /// The ends of its images' names, its commands and its containers' names.
    pub signs: &'static [&'static str],
    /// Set for a bundle: the signs of a second container. Its parts do not count on their own.
    pub beside: &'static [&'static str],
    pub is_network: bool,
    pub enforces: Option<Enforcement>,
    pub possible: &'static str,
    /// Corrects the above from the settings of one install, and finds its record of the range.
    pub inspect: fn(&ProgramContainer, &mut Running),
}

/// A container that runs a program.
pub struct ProgramContainer<'a> {
    pub snapshot: &'a Snapshot,
    /// The key of its DaemonSet.
    pub key: &'a str,
    pub pod: &'a Value,
    pub container: &'a Value,
}

impl Program {
    /// One that gives pods their addresses, and enforces nothing.
    pub const fn network(name: &'static str, signs: &'static [&'static str]) -> Self {
        let possible = "change the range by its own means, or move the workloads to a new cluster";
        Self { name, signs, beside: &[], is_network: true, enforces: None, possible, inspect: |_, _| {} }
    }

    /// One that does both.
    pub const fn enforcing(name: &'static str, signs: &'static [&'static str]) -> Self {
        Self { enforces: Some(Enforcement::ByAddress), ..Self::network(name, signs) }
    }

    /// One that only enforces policy.
    pub const fn engine(name: &'static str, signs: &'static [&'static str]) -> Self {
        Self { is_network: false, ..Self::enforcing(name, signs) }
    }

    /// Its container in a pod spec.
    pub fn container<'a>(&self, pod: &'a Value) -> Option<&'a Value> {
        let find = |signs| pod["containers"].items().find(|container| runs(container, signs));
        let container = find(self.signs)?;
        if self.beside.is_empty() || find(self.beside).is_some() { Some(container) } else { None }
    }
}

impl ProgramContainer<'_> {
    /// The namespace of its DaemonSet.
    pub fn namespace(&self) -> &str {
        self.key.split('/').next().unwrap_or_default()
    }

    /// The value of one of its flags.
    pub fn flag(&self, name: &str) -> Option<String> {
        flag(&command_words(self.container), name).map(String::from)
    }

    /// A record in its own DaemonSet.
    pub fn record(&self, field: &'static str, ranges: Option<&str>) -> Option<Record> {
        Record::new(ObjectRef::new("DaemonSet", self.key), field, ranges?)
    }
}
