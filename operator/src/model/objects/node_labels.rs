//! A Node's labels.

use std::sync::Arc;

/// A key and its value. Most are the same on many nodes, which then share one copy.
pub type SharedLabel = Arc<(String, String)>;

/// In key order, with no key twice.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeLabels(Vec<SharedLabel>);

impl NodeLabels {
    pub fn get(&self, key: &str) -> Option<&String> {
        self.0.get(self.place(key).ok()?).map(|label| &label.1)
    }

    pub fn contains_key(&self, key: &str) -> bool {
        self.place(key).is_ok()
    }

    /// Sets a label, or with `None` removes it.
    pub fn set(&mut self, key: &str, value: Option<String>) {
        let old = self.place(key).map_or_else(|place| place..place, |place| place..place + 1);
        self.0.splice(old, value.map(|value| Arc::new((key.into(), value))));
    }

    fn place(&self, key: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|label| label.0.as_str().cmp(key))
    }

    /// Takes over labels, each as the copy that `share` gives.
    pub fn new(labels: crate::model::Labels, share: impl Fn(SharedLabel) -> SharedLabel) -> Self {
        Self(labels.into_iter().map(Arc::new).map(share).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Labels;

    #[test]
    fn any_edits_give_what_a_map_would_hold() {
        let (mut random, mut labels, mut map) = (fastrand::Rng::with_seed(1), NodeLabels::default(), Labels::new());
        for step in 0..200 {
            let (key, value) = (random.u8(..12).to_string(), random.bool().then(|| step.to_string()));
            labels.set(&key, value.clone());
            map.remove(&key);
            map.extend(value.map(|value| (key, value)));
            assert_eq!(labels, NodeLabels::new(map.clone(), |it| it));
            for key in (0..12).map(|key| key.to_string()) {
                assert_eq!((labels.get(&key), labels.contains_key(&key)), (map.get(&key), map.contains_key(&key)));
            }
        }
    }
}
