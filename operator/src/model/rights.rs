//! The rights that a move may need.

use std::fmt;

use crate::names::NAMESPACE;

/// One thing that RBAC can allow. An empty namespace or name means all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Right {
    pub verb: &'static str,
    pub group: &'static str,
    /// With any subresource, as in `pods/exec`.
    pub resource: &'static str,
    pub namespace: &'static str,
    pub name: &'static str,
    /// The chart's value that grants it, unless the chart always does.
    pub value: Option<&'static str>,
}

/// The right to have Deployments restart their own pods.
pub const ROLL_OUT: Right = Right::new("patch", "apps", "deployments").granted_by("workloads.rollout");

impl Right {
    /// A right in the whole cluster.
    pub const fn new(verb: &'static str, group: &'static str, resource: &'static str) -> Self {
        Self { verb, group, resource, namespace: "", name: "", value: None }
    }

    /// The same for one object in podnet's namespace.
    pub const fn of(self, name: &'static str) -> Self {
        Self { namespace: NAMESPACE, name, ..self }
    }

    pub const fn granted_by(self, value: &'static str) -> Self {
        Self { value: Some(value), ..self }
    }

    /// How the user grants it.
    pub fn fix(&self) -> String {
        match self.value {
            Some(value) => format!("set the chart's value {value} to true"),
            None => "give the account podnet-operator the chart's rules".into(),
        }
    }
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        if !self.namespace.is_empty() {
            write!(f, " in {}", self.namespace)?;
        }
        Ok(())
    }
}
