//! Services, their endpoints and ranges, and admission webhooks.

use std::net::SocketAddr;

use ipnet::IpNet;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration, WebhookClientConfig,
};
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::api::networking::v1::ServiceCIDR;
use kube::ResourceExt;
use podnet_crds::cidr::Family;
use serde_json::json;

use crate::api::source;
use crate::model::{Endpoints, Mentions, Service, Webhook, stored_range};
use crate::names::NAMESPACE;

fn ranges(texts: Option<Vec<String>>) -> Vec<IpNet> {
    texts.iter().flatten().filter_map(|text| stored_range(text)).collect()
}

source!(ServiceCIDR => service_ranges: Vec<IpNet> = service_ranges);
source!(core::Service => services: Service = service);
source!(EndpointSlice => endpoints: Endpoints = endpoints);

fn service_ranges(object: ServiceCIDR) -> Vec<IpNet> {
    ranges(object.spec.and_then(|spec| spec.cidrs))
}

fn service(object: core::Service) -> Service {
    let in_system = matches!(object.metadata.namespace.as_deref(), Some(NAMESPACE | "openshift-dns"));
    let is_labelled = object.labels().get("k8s-app").is_some_and(|app| app == "kube-dns" || app == "coredns");
    let spec = object.spec.unwrap_or_default();
    let serves_dns = spec.ports.iter().flatten().any(|it| it.port == 53 && it.protocol.as_deref() == Some("UDP"));
    let port = spec.ports.iter().flatten().find_map(|port| u16::try_from(port.port).ok()).unwrap_or(0);
    let addresses = spec.cluster_ips.iter().flatten().filter_map(|address| address.parse().ok());
    let sockets = addresses.map(|address| SocketAddr::new(address, port)).collect();
    // A headless Service without a selector is given both families, whatever its endpoints have.
    let is_manual = spec.selector.is_none() && spec.cluster_ip.as_deref() == Some("None");
    let families = [Family::V4, Family::V6]
        .into_iter()
        .filter(|family| !is_manual && spec.ip_families.iter().flatten().any(|name| *name == family.to_string()));
    let families = families.collect();
    let is_dns = serves_dns && (in_system || is_labelled);
    let is_headless = spec.cluster_ip.as_deref() == Some("None");
    let policies = [&spec.external_traffic_policy, &spec.internal_traffic_policy];
    let is_local = policies.iter().any(|policy| policy.as_deref() == Some("Local"));
    let is_load_balancer = spec.type_.as_deref() == Some("LoadBalancer");
    let named = json!({
        "metadata": {"annotations": object.metadata.annotations},
        "spec": {
            "loadBalancerSourceRanges": spec.load_balancer_source_ranges,
            "loadBalancerIP": spec.load_balancer_ip,
            "externalIPs": spec.external_ips,
            "externalName": spec.external_name,
        },
        "status": {"loadBalancer": object.status.and_then(|status| status.load_balancer)},
    });
    let mut mentions = Mentions::default();
    mentions.value("", &named);
    Service { sockets, families, is_dns, is_headless, is_local, is_load_balancer, mentions: mentions.kept() }
}

fn endpoints(object: EndpointSlice) -> Endpoints {
    let name = object.labels().get("kubernetes.io/service-name").map_or("", String::as_str);
    let service = format!("{}/{name}", object.namespace().unwrap_or_default());
    let endpoints = || object.endpoints.iter();
    let outside = endpoints().filter(|e| e.target_ref.is_none()).flat_map(|e| &e.addresses);
    Endpoints {
        outside: outside.filter_map(|address| address.parse().ok()).collect(),
        is_mirror: object.owner_references().iter().any(|owner| owner.kind == "Endpoints"),
        service,
        addresses: endpoints().flat_map(|e| &e.addresses).filter_map(|address| address.parse().ok()).collect(),
        any_ready: endpoints().any(|e| e.conditions.as_ref().and_then(|state| state.ready) != Some(false)),
    }
}

source!(ValidatingWebhookConfiguration => validating_webhooks: Vec<Webhook> =
    |it| it.webhooks.into_iter().flatten().filter_map(|it| hook(it.name, it.client_config, it.failure_policy)).collect());
source!(MutatingWebhookConfiguration => mutating_webhooks: Vec<Webhook> =
    |it| it.webhooks.into_iter().flatten().filter_map(|it| hook(it.name, it.client_config, it.failure_policy)).collect());

fn hook(name: String, client: WebhookClientConfig, on_failure: Option<String>) -> Option<Webhook> {
    let service = client.service.map(|service| format!("{}/{}", service.namespace, service.name))?;
    Some(Webhook { name, service, fails_closed: on_failure.as_deref() != Some("Ignore") })
}
