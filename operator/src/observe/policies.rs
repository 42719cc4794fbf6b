//! NetworkPolicies.

use std::collections::BTreeMap;

use k8s_openapi::api::networking::v1::{NetworkPolicy, NetworkPolicyPeer, NetworkPolicyPort};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use crate::api::{selector, source};
use crate::model::{IpBlock, NAMESPACE_LABEL, Party, Permit, Policy, stored_range};

source!(NetworkPolicy => policies: Policy = policy);

fn goes_by_name(namespaces: &LabelSelector) -> bool {
    let expressions = namespaces.match_expressions.iter().flatten().map(|it| &it.key);
    namespaces.match_labels.iter().flat_map(BTreeMap::keys).chain(expressions).all(|key| key == NAMESPACE_LABEL)
}

fn party(peer: NetworkPolicyPeer) -> Party {
    let pods = selector(Some(peer.pod_selector.unwrap_or_default()));
    match (peer.ip_block, peer.namespace_selector) {
        (Some(block), _) => {
            let except = block.except.iter().flatten().filter_map(|text| stored_range(text)).collect();
            stored_range(&block.cidr).map_or(Party::Unreadable, |cidr| Party::Block(IpBlock { cidr, except }))
        }
        (_, Some(namespaces)) if !goes_by_name(&namespaces) => Party::PodsSomewhere(pods),
        (_, namespaces) => Party::Pods(namespaces.map(|it| selector(Some(it))), pods),
    }
}

fn permit(peers: Option<Vec<NetworkPolicyPeer>>, ports: Option<Vec<NetworkPolicyPort>>) -> Permit {
    let port = |it: NetworkPolicyPort| {
        let numbers = match it.port {
            None => Some(0..=u16::MAX),
            Some(IntOrString::Int(first)) => Some(first as u16..=it.end_port.unwrap_or(first) as u16),
            Some(IntOrString::String(_)) => None,
        };
        (it.protocol.unwrap_or("TCP".into()), numbers)
    };
    Permit {
        parties: peers.into_iter().flatten().map(party).collect(),
        ports: ports.into_iter().flatten().map(port).collect(),
    }
}

fn policy(object: NetworkPolicy) -> Policy {
    let spec = object.spec.unwrap_or_default();
    let applies = |side: &str| spec.policy_types.iter().flatten().any(|kind| kind == side);
    let (limits_ingress, limits_egress) = (applies("Ingress") || !applies("Egress"), applies("Egress"));
    let (from, to) = (spec.ingress.iter().flatten().map(|it| &it.from), spec.egress.iter().flatten().map(|it| &it.to));
    let blocks = from.chain(to).flatten().flatten().filter_map(|peer| peer.ip_block.as_ref());
    let texts = blocks.flat_map(|block| block.except.iter().flatten().chain([&block.cidr]));
    let unreadable = texts.filter(|text| stored_range(text).is_none()).cloned().collect();
    let ingress = Vec::from_iter(spec.ingress.into_iter().flatten().map(|rule| permit(rule.from, rule.ports)));
    let egress = Vec::from_iter(spec.egress.into_iter().flatten().map(|rule| permit(rule.to, rule.ports)));
    let mut rules = Vec::new();
    for (side, permits) in [("ingress", &ingress), ("egress", &egress)] {
        for (index, permit) in permits.iter().enumerate() {
            let blocks =
                permit.parties.iter().filter_map(|it| if let Party::Block(block) = it { Some(block) } else { None });
            let blocks = Vec::from_iter(blocks.cloned());
            rules.extend((!blocks.is_empty()).then(|| (format!("{side}[{index}]"), blocks)));
        }
    }
    let selector = selector(Some(spec.pod_selector.unwrap_or_default()));
    Policy {
        selector,
        ingress: limits_ingress.then_some(ingress),
        egress: limits_egress.then_some(egress),
        rules,
        unreadable,
    }
}
