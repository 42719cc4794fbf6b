//! Sorts pods into the spec's waves.

use std::collections::HashMap;

use podnet_crds::{MigrationSpec, Wave, WaveStatus};

use super::Proposal;
use crate::model::{CONFIG, Finding, KeyedPod, Pod, Reason, Snapshot, some_of};

/// The name of the last wave, whose pods no other selects. No wave of a spec can have it.
const OTHERS: &str = "(others)";

/// The waves of a spec, and after them one for all other pods.
pub struct Waves<'a> {
    pub given: &'a [Wave],
    places: HashMap<&'a str, usize, ahash::RandomState>,
}

impl<'a> Waves<'a> {
    pub fn new(snapshot: &'a Snapshot, given: &'a [Wave]) -> Self {
        let mut places = HashMap::default();
        if given.is_empty() {
            return Self { given, places };
        }
        for (name, labels) in snapshot.namespaces.iter() {
            if let Some(place) = given.iter().position(|wave| wave.selects(labels)) {
                places.insert(name, place);
            }
        }
        Self { given, places }
    }

    /// Those that a move would keep to.
    pub fn planned(snapshot: &'a Snapshot, spec: &'a MigrationSpec, proposal: &Proposal) -> Self {
        Self::new(snapshot, if proposal.change.strategy.has_sides() { &[] } else { &spec.waves })
    }

    /// The index of a pod's wave.
    pub fn of(&self, pod: &Pod) -> usize {
        self.places.get(pod.template.namespace.as_str()).copied().unwrap_or(self.given.len())
    }

    /// The name of the wave with this index.
    pub fn name(&self, index: usize) -> &'a str {
        self.given.get(index).map_or(OTHERS, |wave| &wave.name)
    }

    /// How many of `pods` each has. With no wave given, there are none.
    pub fn count(&self, pods: &[KeyedPod]) -> Vec<WaveStatus> {
        if self.given.is_empty() {
            return Vec::new();
        }
        let mut counts = vec![0; self.given.len() + 1];
        pods.iter().for_each(|(_, pod)| counts[self.of(pod)] += 1);
        let status =
            |(index, pods)| WaveStatus { name: self.name(index).into(), pods_remaining: pods, pods_total: pods };
        counts.into_iter().enumerate().map(status).collect()
    }
}

/// The findings about a spec's waves.
pub fn wave_findings(snapshot: &Snapshot, spec: &MigrationSpec, proposal: &Proposal) -> Option<Finding> {
    if proposal.change.strategy.has_sides() && !spec.waves.is_empty() {
        let message = "this move goes node by node, and each node's pods restart together, whatever their wave: remove \
                       spec.migration.waves, and set the pace with windows and pauseBefore";
        return Some(Reason::WavesNotKept.risk(CONFIG, message));
    }
    let counts = Waves::new(snapshot, &spec.waves).count(&proposal.pods);
    let empty = some_of(counts.iter().filter(|it| it.pods_total == 0 && it.name != OTHERS).map(|it| &it.name));
    let message =
        format!("no pod restarts in the wave {empty}: check its namespaceSelector against the namespaces' labels");
    (!empty.is_empty() && !proposal.pods.is_empty()).then(|| Reason::EmptyWave.note(CONFIG, message))
}
