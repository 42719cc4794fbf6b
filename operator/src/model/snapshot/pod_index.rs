//! Which pods are on each node, and how many each workload has. Each event keeps that up to date, so no pass works it out.

use std::sync::Arc;

use ahash::HashMap;
use arcstr::ArcStr;
use smallvec::SmallVec;

use super::{Index, Slot, Store};
use crate::model::{Pod, PodTemplate};

/// Every pod of the cluster.
pub type Pods = Store<Pod, PodIndex>;

/// A pod and its key.
pub type KeyedPod<'a> = (&'a str, &'a Pod);

/// The pods that have not finished.
#[derive(Clone, Debug, Default)]
pub struct PodIndex {
    by_node: HashMap<ArcStr, Hosted>,
    /// Those on the pod network, by the address of the shape that replicas share.
    by_shape: HashMap<usize, ReplicaCount>,
}

/// One node's pods, in key order.
#[derive(Clone, Debug, Default)]
struct Hosted {
    all: Vec<Slot>,
    /// Those of DaemonSets, and the probes.
    daemons_and_probes: SmallVec<[Slot; 4]>,
}

/// The pods of one template.
#[derive(Clone, Debug, PartialEq)]
pub struct ReplicaCount {
    pub template: Arc<PodTemplate>,
    pub pods: u32,
    /// How many of them are ready, and are not being deleted.
    pub serving: u32,
}

fn is_daemon_or_probe(pod: &Pod) -> bool {
    pod.template.is_daemon() || pod.is_probe()
}

impl Index<Pod> for PodIndex {
    fn insert<'a>(&mut self, slot: Slot, pod: &Pod, key_at: impl Fn(Slot) -> &'a str) {
        if pod.finished {
            return;
        }
        let place = |slots: &[Slot]| slots.partition_point(|other| key_at(*other) < key_at(slot));
        let hosted = self.by_node.entry(pod.node.clone()).or_default();
        hosted.all.insert(place(&hosted.all), slot);
        if is_daemon_or_probe(pod) {
            hosted.daemons_and_probes.insert(place(&hosted.daemons_and_probes), slot);
        }
        if !pod.template.host_network {
            let first = || ReplicaCount { template: pod.template.clone(), pods: 0, serving: 0 };
            let replica_count = self.by_shape.entry(Arc::as_ptr(&pod.template).addr()).or_insert_with(first);
            (replica_count.pods, replica_count.serving) =
                (replica_count.pods + 1, replica_count.serving + u32::from(pod.is_serving()));
        }
    }

    fn remove(&mut self, slot: Slot, pod: &Pod) {
        if pod.finished {
            return;
        }
        let Some(hosted) = self.by_node.get_mut(&pod.node) else { return };
        hosted.all.retain(|other| *other != slot);
        hosted.daemons_and_probes.retain(|other| *other != slot);
        if hosted.all.is_empty() {
            self.by_node.remove(&pod.node);
        }
        let address = Arc::as_ptr(&pod.template).addr();
        if let Some(replica_count) = self.by_shape.get_mut(&address) {
            (replica_count.pods, replica_count.serving) =
                (replica_count.pods - 1, replica_count.serving - u32::from(pod.is_serving()));
            if replica_count.pods == 0 {
                self.by_shape.remove(&address);
            }
        }
    }
}

impl Pods {
    fn each<'a>(&'a self, slots: &'a [Slot]) -> impl Iterator<Item = KeyedPod<'a>> + Clone {
        slots.iter().filter_map(|slot| self.at(*slot))
    }

    /// A node's pods that have not finished, in key order. Those that wait for a node are on the one with no name.
    pub fn on(&self, node: &str) -> impl Iterator<Item = KeyedPod<'_>> + Clone + use<'_> {
        self.each(self.index().by_node.get(node).map_or(&[], |hosted| &hosted.all))
    }

    /// How many they are.
    pub fn count_on(&self, node: &str) -> usize {
        self.index().by_node.get(node).map_or(0, |hosted| hosted.all.len())
    }

    /// Those of them that are a DaemonSet's or a probe.
    pub fn daemons_and_probes(&self, node: &str) -> impl Iterator<Item = KeyedPod<'_>> + use<'_> {
        self.each(self.index().by_node.get(node).map_or(&[], |hosted| &hosted.daemons_and_probes))
    }

    /// Every node's pods, in the order of the nodes' names.
    pub fn by_node(&self) -> impl Iterator<Item = KeyedPod<'_>> {
        let mut nodes = Vec::from_iter(&self.index().by_node);
        nodes.sort_unstable_by_key(|(name, _)| *name);
        nodes.into_iter().flat_map(|(_, hosted)| self.each(&hosted.all))
    }

    /// Each shape on the pod network, in an order that nothing may depend on.
    pub fn replica_count(&self) -> impl Iterator<Item = &ReplicaCount> {
        self.index().by_shape.values()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::model::{Owner, Stamp};

    const NODES: [&str; 4] = ["", "a", "b", "c"];

    fn assert_as_from_nothing(pods: &Pods, templates: &[Arc<PodTemplate>]) {
        let live = || pods.iter().filter(|(_, pod)| !pod.finished);
        let on = |node: &'static str| live().filter(move |(_, pod)| pod.node == node);
        assert!(pods.by_node().eq(NODES.into_iter().flat_map(on)));
        for node in NODES {
            assert!(pods.on(node).eq(on(node)));
            assert!(pods.daemons_and_probes(node).eq(on(node).filter(|(_, pod)| pod.is_of("DaemonSet"))));
            assert_eq!(pods.count_on(node), on(node).count());
            assert_eq!(pods.index().by_node.contains_key(node), on(node).count() > 0);
        }
        for template in templates {
            let own = || live().filter(|(_, pod)| pod.template == *template && !template.host_network);
            let serving = own().filter(|(_, pod)| pod.ready && pod.deletion.is_none()).count() as u32;
            let expected = ReplicaCount { template: template.clone(), pods: own().count() as u32, serving };
            assert_eq!(
                pods.replica_count().find(|replica_count| replica_count.template == *template),
                Some(&expected).filter(|it| it.pods > 0)
            );
        }
    }

    #[test]
    fn any_events_leave_the_index_as_if_built_from_nothing() {
        let template = |(kind, host_network): (&str, bool)| {
            let owner = Some(Owner { kind: kind.into(), name: kind.into() });
            Arc::new(PodTemplate { owner, host_network, ..PodTemplate::default() })
        };
        let templates =
            [("ReplicaSet", false), ("Job", false), ("DaemonSet", false), ("DaemonSet", true)].map(template);
        for seed in 0..100 {
            let (mut random, mut pods) = (fastrand::Rng::with_seed(seed), Pods::default());
            // What the store must hold, each with whether the present list has mentioned it.
            let mut expected: BTreeMap<String, (Pod, bool)> = BTreeMap::new();
            for version in 1..120 {
                let key = format!("default/{}", random.u8(..12));
                let pod = Pod {
                    node: NODES[random.usize(..4)].into(),
                    template: templates[random.usize(..4)].clone(),
                    ready: random.bool(),
                    deletion: (random.u8(..4) == 0).then(Stamp::default),
                    finished: random.u8(..5) == 0,
                    ..Pod::default()
                };
                match random.u8(..16) {
                    0 => {
                        pods.begin_list();
                        expected.values_mut().for_each(|(_, is_seen)| *is_seen = false);
                    }
                    1 | 2 => {
                        pods.end_list();
                        expected.retain(|_, (_, is_seen)| *is_seen);
                    }
                    3..6 => assert_eq!(pods.observe(&key, version, None), expected.remove(&key).is_some()),
                    kind => {
                        let pod = if kind == 6 { pods.get(&key).cloned().unwrap_or(pod) } else { pod };
                        let is_new = expected.insert(key.clone(), (pod.clone(), true)).is_none_or(|it| it.0 != pod);
                        let changed = if kind == 7 {
                            pods.learn(&key, version, pod)
                        } else {
                            pods.observe(&key, version, Some(pod))
                        };
                        assert_eq!(changed, is_new);
                    }
                }
                assert!(pods.iter().eq(expected.iter().map(|(key, (pod, _))| (key.as_str(), pod))), "seed {seed}");
                assert_as_from_nothing(&pods, &templates);
            }
        }
    }
}
