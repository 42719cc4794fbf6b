//! `NetworkConfig.spec.migration`: consent to a migration, and its pace.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Amount, Wave, Window};

/// The most entries in `acceptedRisks`.
pub const MOST_ACCEPTED_RISKS: usize = 256;
/// The most windows, and the most waves.
const MOST_ENTRIES: usize = 16;

/// Approval and pace of a migration.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MigrationSpec {
    /// Your consent to one plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<Approval>,
    /// On how many nodes pods are evicted at once, as a count or a percentage; at least one. Weave and Flannel always move one.
    pub max_concurrent_nodes: Amount,
    /// The config turns Stalled after this many seconds without progress.
    #[schemars(range(min = 1, max = 31_536_000))]
    pub progress_deadline_seconds: u32,
    /// Holds the migration, or its rollback, where it is. Both ranges stay routed.
    pub paused: bool,
    /// Phases not to enter yet: Moving (with Builtin, the first eviction; otherwise the second node) and Retiring (the end of rollback).
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pause_before: Vec<PausePoint>,
    /// Managed lets podnet edit and restart a kubeadm-style kube-proxy, and edit kubeadm-config. Unmanaged tells you what to change.
    pub kube_proxy: KubeProxyMode,
    /// Evict takes each pod away. Rollout restarts a Deployment by its own rolling update where that loses no more calls, and needs the chart's workloads.rollout.
    pub restart: RestartMode,
    /// When the migration may work. With none, it always may. A rollback does not wait for one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MOST_ENTRIES))]
    pub windows: Vec<Window>,
    /// The order in which namespaces' pods restart. Pods in no wave go last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MOST_ENTRIES))]
    pub waves: Vec<Wave>,
}

impl Default for MigrationSpec {
    fn default() -> Self {
        Self {
            approval: None,
            max_concurrent_nodes: Amount::Percent("10%".into()),
            progress_deadline_seconds: 600,
            paused: false,
            pause_before: Vec::new(),
            kube_proxy: KubeProxyMode::Unmanaged,
            restart: RestartMode::Evict,
            windows: Vec::new(),
            waves: Vec::new(),
        }
    }
}

impl MigrationSpec {
    /// The id of the approved plan, or the empty text.
    pub fn approved_plan(&self) -> &str {
        self.approval.as_ref().map_or("", |approval| &approval.plan)
    }

    /// Refuses a window or a wave that cannot be followed.
    pub fn validate(&self) -> Result<(), EntryError> {
        let at = |list, index| move |(field, problem)| EntryError { list, index, field, problem };
        for (index, window) in self.windows.iter().enumerate().take(MOST_ENTRIES) {
            window.schedule().map_err(at("windows", index))?;
        }
        for (index, wave) in self.waves.iter().enumerate().take(MOST_ENTRIES) {
            wave.validate(&self.waves[..index]).map_err(at("waves", index))?;
        }
        Ok(())
    }

    /// The accepted risks.
    pub fn accepted_risks(&self) -> &[String] {
        self.approval.as_ref().map_or(&[], |approval| &approval.accepted_risks)
    }
}

/// Consent to one plan and its risks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Approval {
    /// Nothing moves until this equals status.migration.plan. `podnet plan` prints it too.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 64))]
    pub plan: String,
    /// The Risk findings that you accept: a code, such as BarePod, or Code:Kind/namespace/name, or Code:Namespace/name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MOST_ACCEPTED_RISKS), inner(length(max = 448)))]
    pub accepted_risks: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PausePoint {
    Moving,
    Retiring,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum KubeProxyMode {
    Unmanaged,
    Managed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RestartMode {
    Evict,
    Rollout,
}

/// Why an entry of `windows` or `waves` cannot be followed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("spec.migration.{list}[{index}].{field}: {problem}")]
pub struct EntryError {
    list: &'static str,
    index: usize,
    field: &'static str,
    problem: String,
}
