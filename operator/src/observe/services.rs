//! Services, their endpoints and ranges, network policies and admission webhooks.

use std::net::SocketAddr;

use ipnet::IpNet;
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration};
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::api::networking::v1::{NetworkPolicy, NetworkPolicyPeer, ServiceCIDR};
use kube::ResourceExt;
use podnet_crds::cidr;

use super::{Source, selector};
use crate::model::objects::{Endpoints, IpBlock, Policy, Service, Webhook};
use crate::model::snapshot::Snapshot;
use crate::model::store::Store;
use crate::names::NAMESPACE;

fn ranges(texts: Option<Vec<String>>) -> Vec<IpNet> {
    texts.iter().flatten().flat_map(|text| cidr::split(text)).collect()
}

impl Source for ServiceCIDR {
    type Compact = Vec<IpNet>;

    fn store(snapshot: &mut Snapshot) -> &mut Store<Vec<IpNet>> {
        &mut snapshot.service_ranges
    }

    fn compact(self) -> Vec<IpNet> {
        ranges(self.spec.and_then(|spec| spec.cidrs))
    }
}

impl Source for core::Service {
    type Compact = Service;

    fn store(snapshot: &mut Snapshot) -> &mut Store<Service> {
        &mut snapshot.services
    }

    fn compact(self) -> Service {
        let in_system = matches!(self.metadata.namespace.as_deref(), Some(NAMESPACE | "openshift-dns"));
        let is_labelled = self.labels().get("k8s-app").is_some_and(|app| app == "kube-dns" || app == "coredns");
        let spec = self.spec.unwrap_or_default();
        let serves_dns = spec.ports.iter().flatten().any(|it| it.port == 53 && it.protocol.as_deref() == Some("UDP"));
        let port = spec.ports.iter().flatten().find_map(|port| u16::try_from(port.port).ok()).unwrap_or(0);
        let addresses = spec.cluster_ips.iter().flatten().filter_map(|address| address.parse().ok());
        Service {
            sockets: addresses.map(|address| SocketAddr::new(address, port)).collect(),
            is_dns: serves_dns && (in_system || is_labelled),
            source_ranges: ranges(spec.load_balancer_source_ranges),
        }
    }
}

impl Source for EndpointSlice {
    type Compact = Endpoints;

    fn store(snapshot: &mut Snapshot) -> &mut Store<Endpoints> {
        &mut snapshot.endpoints
    }

    fn compact(self) -> Endpoints {
        let name = self.labels().get("kubernetes.io/service-name").map_or("", String::as_str);
        let service = format!("{}/{name}", self.namespace().unwrap_or_default());
        let endpoints = || self.endpoints.iter();
        Endpoints {
            service,
            addresses: endpoints().flat_map(|e| &e.addresses).filter_map(|address| address.parse().ok()).collect(),
            any_ready: endpoints().any(|e| e.conditions.as_ref().and_then(|state| state.ready) != Some(false)),
        }
    }
}

impl Source for NetworkPolicy {
    type Compact = Policy;

    fn store(snapshot: &mut Snapshot) -> &mut Store<Policy> {
        &mut snapshot.policies
    }

    fn compact(self) -> Policy {
        let spec = self.spec.unwrap_or_default();
        let rule = |side: &str, index: usize, peers: Option<Vec<NetworkPolicyPeer>>| {
            let blocks = peers.into_iter().flatten().filter_map(|peer| peer.ip_block);
            let blocks: Vec<IpBlock> = blocks
                .filter_map(|block| {
                    Some(IpBlock { cidr: cidr::split(&block.cidr).pop()?, except: ranges(block.except) })
                })
                .collect();
            (!blocks.is_empty()).then(|| (format!("{side}[{index}]"), blocks))
        };
        let applies = |side: &str| spec.policy_types.iter().flatten().any(|kind| kind == side);
        let open = |peers: &Option<Vec<NetworkPolicyPeer>>, ports: &Option<Vec<_>>| {
            peers.iter().flatten().count() + ports.iter().flatten().count() == 0
        };
        let limits_ingress = (applies("Ingress") || !applies("Egress"))
            && !spec.ingress.iter().flatten().any(|r| open(&r.from, &r.ports));
        let limits_egress = applies("Egress") && !spec.egress.iter().flatten().any(|r| open(&r.to, &r.ports));
        let ingress = spec.ingress.into_iter().flatten().enumerate().filter_map(|(i, r)| rule("ingress", i, r.from));
        let egress = spec.egress.into_iter().flatten().enumerate().filter_map(|(i, r)| rule("egress", i, r.to));
        Policy {
            restricts: limits_ingress || limits_egress,
            selector: selector(Some(spec.pod_selector.unwrap_or_default())),
            rules: ingress.chain(egress).collect(),
        }
    }
}

macro_rules! webhooks {
    ($kind:ty, $store:ident) => {
        impl Source for $kind {
            type Compact = Vec<Webhook>;

            fn store(snapshot: &mut Snapshot) -> &mut Store<Vec<Webhook>> {
                &mut snapshot.$store
            }

            fn compact(self) -> Vec<Webhook> {
                let hooks = self.webhooks.into_iter().flatten().filter_map(|hook| {
                    let service = hook.client_config.service?;
                    Some(Webhook {
                        name: hook.name,
                        service: format!("{}/{}", service.namespace, service.name),
                        fails_closed: hook.failure_policy.as_deref() != Some("Ignore"),
                    })
                });
                hooks.collect()
            }
        }
    };
}

webhooks!(ValidatingWebhookConfiguration, validating_webhooks);
webhooks!(MutatingWebhookConfiguration, mutating_webhooks);
