//! Controllers of pods, and disruption budgets.

use podnet_crds::Amount;

use super::{PodTemplate, Rolling};
use crate::model::{Owner, Selector};

/// A Deployment, ReplicaSet, StatefulSet, DaemonSet or ReplicationController.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Controller {
    /// How many pods it wants.
    pub replicas: u32,
    pub owner: Option<Owner>,
    /// It never runs a new pod beside an old one.
    pub recreates: bool,
    /// How many pods its own rolling update may take down at once. 0 where it has no such update.
    pub max_unavailable: u32,
    /// How long a pod must have been ready to count as available.
    pub min_ready_seconds: u32,
    /// Why the API server refuses its new pods.
    pub refusal: Option<String>,
    pub next_pod: NextPod,
    /// Set for a Deployment.
    pub rolling: Option<Box<Rolling>>,
}

/// What a controller would make a pod from now.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum NextPod {
    /// The template that its present pods came from.
    #[default]
    Same,
    /// A StatefulSet's revisions: `current` for the ordinals below `partition`, and `update` for the others.
    Revisions { current: String, update: String, partition: u32 },
    /// The generation of a DaemonSet's template, while some pods have an earlier one.
    Generation(String),
    /// The digests of a template's settings, for a controller that never updates its pods.
    Settings(Vec<String>),
}

impl NextPod {
    /// Whether the pod with this key would come back from another template.
    pub fn differs_from(&self, key: &str, pod: &PodTemplate) -> bool {
        let has_other = |label: &str, wanted: &String| pod.labels.get(label).is_some_and(|own| own != wanted);
        match self {
            Self::Same => false,
            Self::Revisions { current, update, partition } => {
                has_other("controller-revision-hash", if ordinal(key) < *partition { current } else { update })
            }
            Self::Generation(generation) => has_other("pod-template-generation", generation),
            Self::Settings(next) => !pod.settings.is_empty() && next.iter().any(|it| !pod.settings.contains(it)),
        }
    }
}

/// The number at the end of the name of a StatefulSet's pod.
pub fn ordinal(key: &str) -> u32 {
    key.rsplit('-').next().and_then(|number| number.parse().ok()).unwrap_or(0)
}

/// A PodDisruptionBudget.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Budget {
    pub selector: Selector,
    pub min_available: Option<Amount>,
    pub max_unavailable: Option<Amount>,
    pub expected_pods: u32,
    /// Evictions that it allows now.
    pub allowed: u32,
    /// What puts it back after an edit.
    pub operator: Option<String>,
}

impl Budget {
    /// How many evictions it allows with every pod healthy.
    pub fn most(&self) -> u32 {
        let total = self.expected_pods;
        let most = match (&self.max_unavailable, &self.min_available) {
            _ if total == 0 => 0,
            (Some(most), _) => share(most, total, true),
            (None, least) => total.saturating_sub(least.as_ref().map_or(0, |least| share(least, total, true))),
        };
        most.max(self.allowed)
    }

    /// Whether an operator holds a pod with it for as long as that pod has its role.
    pub fn pins(&self) -> bool {
        self.operator.is_some() && self.most() == 0
    }
}

/// How many of `total` pods an amount stands for.
pub fn share(amount: &Amount, total: u32, rounds_up: bool) -> u32 {
    match amount {
        Amount::Count(count) => *count,
        Amount::Percent(text) => {
            let hundredths = u64::from(text.trim_end_matches('%').parse::<u32>().unwrap_or(0)) * u64::from(total);
            (if rounds_up { hundredths.div_ceil(100) } else { hundredths / 100 }).try_into().unwrap_or(u32::MAX)
        }
    }
}
