//! Checks of real traffic: what the user asks for, and what each agent finds.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::rules;

/// The most targets in a spec.
pub(crate) const MOST_TARGETS: usize = 32;

/// How podnet tests real traffic.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Checks {
    /// Each node keeps sending probes along the path that pods use, and is ready only while they arrive.
    pub continuous: bool,
    /// Your own services. A migration calls each from the old and the new range, and halts if one fails.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MOST_TARGETS))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub targets: Vec<Target>,
}

impl Default for Checks {
    fn default() -> Self {
        Self { continuous: true, targets: Vec::new() }
    }
}

/// A service inside or outside the cluster. Give either http or tcp.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = rules::target_rules()))]
pub struct Target {
    /// What the status calls it: letters, digits, dots, dashes and underscores.
    #[schemars(pattern(rules::NAME), length(max = 63))]
    pub name: String,
    /// An http or https URL without credentials. It passes when a GET is answered with a status below 400.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "rules::url")]
    pub http: Option<String>,
    /// A host and a port, such as 10.20.0.7:5432 or `[fd00::7]:5432`. It passes when a connection opens.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "rules::host_and_port")]
    pub tcp: Option<String>,
}

/// Why a target cannot be called.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("spec.checks.targets[{index}]{field}: {problem}")]
pub struct TargetError {
    index: usize,
    field: &'static str,
    problem: &'static str,
}

impl Checks {
    /// Refuses the targets that the API server refuses.
    pub fn validate(&self) -> Result<(), TargetError> {
        for (index, target) in self.targets.iter().enumerate().take(MOST_TARGETS) {
            let (field, problem) = match (&target.http, &target.tcp) {
                _ if self.targets[..index].iter().any(|it| it.name == target.name) => {
                    (".name", Some("an earlier target has this name: give each its own"))
                }
                (Some(url), None) => (".http", rules::first_broken(&rules::url_demands(), url)),
                (None, Some(address)) => (".tcp", rules::first_broken(&rules::host_and_port_demands(), address)),
                _ => ("", Some(rules::ONE_KIND)),
            };
            problem.map_or(Ok(()), |problem| Err(TargetError { index, field, problem }))?;
        }
        Ok(())
    }
}

/// What a node's standing checks have found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PathReport {
    /// Whether full-size probes have reached a peer and come back, in each family, since the agent started.
    pub crossed: bool,
    /// Whether the first probes have all been answered, or given up.
    pub settled: bool,
    /// The paths on which probes are lost.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub faults: Vec<PathFault>,
    /// Why this host cannot send probes.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 512))]
    pub unavailable: String,
}

/// One path on which probes are lost.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PathFault {
    /// The node at the far end, or this node for the path through its own host.
    #[schemars(length(max = 253))]
    pub peer: String,
    /// IPv4 or IPv6.
    #[schemars(length(max = 8))]
    pub family: String,
    /// Forwarding, Filtered, TooLarge, HostDown or Silent.
    #[schemars(length(max = 64))]
    pub symptom: String,
    /// The bytes in a full-size probe on this path.
    pub size: u32,
}
