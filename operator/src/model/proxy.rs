//! The range that kube-proxy's pods go by.

use ipnet::IpNet;
use podnet_crds::cidr::{self, Family};

use super::objects::Component;
use super::snapshot::Snapshot;

/// Whether kube-proxy, given the comma list `setting`, would take pods in one of `ranges` for outsiders.
pub fn misses<'a>(setting: &str, ranges: impl IntoIterator<Item = &'a IpNet>) -> bool {
    let known = cidr::split(setting);
    let misses =
        |range: &IpNet| known.iter().any(|k| Family::of_range(*k) == Family::of_range(*range) && !k.contains(range));
    ranges.into_iter().any(misses)
}

impl Snapshot {
    /// The pods of kube-proxy that started before its file last changed. It reads that only once.
    pub fn stale_proxies(&self) -> Vec<&str> {
        let changed = self.proxy_config().map(|config| config.changed);
        self.component(Component::KubeProxy)
            .filter(|(_, pod, _)| Some(pod.created) < changed)
            .map(|(key, ..)| key)
            .collect()
    }

    /// Whether kube-proxy's file misses the pods at rest, or did so when some of its pods started.
    pub(super) fn is_proxy_wrong(&self, was_wrong: bool) -> bool {
        let at_rest = self.state().filter(|state| state.running().is_none());
        at_rest.zip(self.proxy_config()).is_some_and(|(state, config)| {
            misses(&config.range, &state.applied.cidrs) || was_wrong && !self.stale_proxies().is_empty()
        })
    }
}
