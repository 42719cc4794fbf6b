//! Finds the pod range of a cluster that podnet does not run. Kubernetes has no API for it.

use crate::addons;
use crate::prelude::*;

/// The network in use, and where its ranges were found. `given` overrides them.
pub fn current(snapshot: &Snapshot, given: &[IpNet]) -> Option<(Network, String)> {
    let addon = addons::discover(snapshot);
    if addon.as_ref().is_some_and(|(network, _)| given.is_empty() || network.cidrs == given) {
        return addon;
    }
    let addresses: Vec<IpAddr> =
        snapshot.pods.values().filter(|pod| pod.is_addressed()).flat_map(|pod| pod.addresses.clone()).collect();
    let node_ranges: Vec<IpNet> = snapshot.nodes.values().flat_map(Node::own_subnets).collect();
    let mut network = Network::default();
    let mut sources: Vec<String> = Vec::new();
    for family in [Family::V4, Family::V6] {
        let of_family = |range: &IpNet| Family::of_range(*range) == family;
        let used: Vec<IpNet> = addresses.iter().map(|address| IpNet::from(*address)).filter(of_family).collect();
        let own: Vec<IpNet> = node_ranges.iter().copied().filter(of_family).collect();
        // Some addons ignore the Nodes' ranges, so those count only while there are no pods.
        let evidence = if used.is_empty() { &own } else { &used };
        let holds_all = |range: &IpNet| of_family(range) && evidence.iter().all(|inner| range.contains(inner));
        let found = match given {
            [] => stated(snapshot).into_iter().find(|(range, _)| holds_all(range)).or_else(|| {
                let mentioned = mentioned(snapshot)
                    .filter(|(range, _)| !evidence.is_empty() && range.prefix_len() >= 8 && holds_all(range));
                mentioned.max_by_key(|(range, _)| range.prefix_len()).or_else(|| {
                    let first = IpNet::new(evidence.first()?.addr(), network.mask(family)).ok()?.trunc();
                    let guess = std::iter::successors(Some(first), IpNet::supernet).find(holds_all)?;
                    Some((guess, "a guess from the addresses in use; give --from to correct it".into()))
                })
            }),
            _ => given.iter().copied().find(of_family).map(|range| (range, "--from".into())),
        };
        let Some((range, source)) = found else { continue };
        let mask = own.iter().find(|own| range.contains(*own)).map_or(network.mask(family), IpNet::prefix_len);
        network.add(range, Some(mask));
        sources.push(source);
    }
    sources.dedup();
    (!sources.is_empty()).then(|| (network, sources.join(" and ")))
}

/// The ranges that Kubernetes' components are configured with.
fn stated(snapshot: &Snapshot) -> Vec<(IpNet, String)> {
    let flags = [Component::ControllerManager, Component::KubeProxy]
        .into_iter()
        .flat_map(|component| snapshot.component(component));
    let flags = flags.filter_map(|(key, _, words)| Some((flag(words, "cluster-cidr")?, format!("Pod/{key}"))));
    let proxy =
        snapshot.proxy_config().map(|config| (config.range.as_str(), "ConfigMap/kube-system/kube-proxy".to_owned()));
    let each = |(list, source): (&str, String)| cidr::split(list).into_iter().map(move |it| (it, source.clone()));
    flags.chain(proxy).flat_map(each).collect()
}

/// The ranges named where kubeadm and the addons keep their settings.
fn mentioned(snapshot: &Snapshot) -> impl Iterator<Item = (IpNet, String)> {
    let is_system =
        |key: &str| key.starts_with(names::NAMESPACE) || addons::all().any(|it| it.namespace == key.split('/').next());
    let maps = snapshot.maps.iter().map(|(key, map)| ("ConfigMap", key, map.mentions()));
    let pods = snapshot.pods.iter().filter(|(_, pod)| pod.shape.host_network);
    let pods = pods.map(|(key, pod)| ("Pod", key, pod.shape.mentions.as_slice()));
    let places = maps.chain(pods).filter(move |(_, key, _)| is_system(key));
    places.flat_map(|(kind, key, ranges)| ranges.iter().map(move |range| (*range, format!("{kind}/{key}"))))
}
