//! What a decision asks for.

use podnet_crds::NetworkConfigStatus;

use crate::model::{Action, Snapshot, State, Symptom};

/// The result of one pass.
#[derive(Debug, Default)]
pub struct Decision {
    /// Stored first, in both copies, on condition that those are still the snapshot's. If that fails, nothing else is done.
    pub state: Option<State>,
    /// Confirmed by a list before that, since a watch that lags would hide a pod.
    pub absence: Option<Absence>,
    /// Independent of each other: any of them may fail, in any order.
    pub actions: Vec<Action>,
    /// Set only when it differs from the config's.
    pub status: Option<NetworkConfigStatus>,
    pub events: Vec<Event>,
    /// Nothing depends on the clock, so the next pass can wait for a change.
    pub at_rest: bool,
    /// For the metrics. Set whenever a status was worked out, changed or not.
    pub readings: Option<Readings>,
}

/// That a node has no pod of a DaemonSet.
#[derive(Debug, PartialEq)]
pub struct Absence {
    pub node: String,
    pub namespace: String,
    pub daemon_set: String,
}

/// How the network stands.
#[derive(Clone, Debug, Default)]
pub struct Readings {
    pub status: NetworkConfigStatus,
    pub faulty_nodes: u32,
    pub unmeasured_nodes: usize,
    /// The symptom of each node that is blamed for lost probes.
    pub lost: Vec<Symptom>,
}

/// A Kubernetes Event on the NetworkConfig.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub warning: bool,
    pub reason: String,
    pub message: String,
}

impl Decision {
    /// Stores a state and does nothing else.
    pub fn store(snapshot: &Snapshot, state: State) -> Self {
        let step = |state: &State| state.migration.as_ref().map(|migration| migration.checkpoint());
        let moved_on = snapshot.state().is_some_and(|stored| step(stored) != step(&state));
        let mut events = Vec::new();
        if moved_on && let Some(migration) = &state.migration {
            let kind = if migration.is_forward() { "Migration" } else { "Rollback" };
            let verb = if migration.is_running() { "move to" } else { "are in" };
            let message = format!("plan {}: pods {verb} {}", migration.plan, migration.ends()[1]);
            events.push(Event { warning: false, reason: format!("{kind}{}", migration.phase.id()), message });
        }
        Self { events, state: Some(state), ..Self::default() }
    }

    /// Whether the config must be read afresh first, because acting on a stale pause or revert cannot be undone.
    pub fn needs_fresh_config(&self) -> bool {
        self.state.is_some()
            || self.actions.iter().any(|action| action.disrupts() || matches!(action, Action::WritePool(_)))
    }
}
