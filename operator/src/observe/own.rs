//! podnet's own kinds, and Nodes.

use std::sync::{Arc, LazyLock};

use k8s_openapi::api::core::v1 as core;
use kube::Resource;
use kube::core::ObjectMeta;
use podnet_crds::SCHEMA_REVISION_ANNOTATION;

use super::shared::{Shared, share};
use crate::addons;
use crate::api::{
    DefinitionMeta, GuardedConfig, GuardedNodeNetwork, annotation, instant, last_write, quantity, source,
};
use crate::manifests::OS_LABEL;
use crate::model::snapshot::urgency;
use crate::model::{
    CONTAINERD_DIR, Config, Cordon, Definition, Kubelet, Node, NodeLabels, NodeNetwork, Server, SharedLabel, Taint,
    Time, clip, subnets_from_text,
};
use crate::names::{self, CUT_OFF_ANNOTATION, GONE_ANNOTATION, SUBNETS_ANNOTATION};

static LABELS: Shared<SharedLabel> = LazyLock::new(Default::default);

source!(GuardedConfig => configs: Config = config, urgent urgency::of_config);
source!(GuardedNodeNetwork => node_networks: NodeNetwork = node_network, urgent urgency::of_node_network);
source!(DefinitionMeta => definitions: Definition = definition);
source!(core::Node => nodes: Node = node, urgent urgency::of_node);

fn config(object: GuardedConfig) -> Config {
    let (uid, generation) = (object.meta().uid.clone().unwrap_or_default(), object.meta().generation.unwrap_or(0));
    let gone = annotation(object.meta(), GONE_ANNOTATION).unwrap_or_default().split([',', ' ', '\n']);
    let gone = gone.filter(|name| !name.is_empty()).map(String::from).collect();
    let (spec, status) = object.0.map_or_else(|invalid| (Err(invalid.error), None), |it| (Ok(it.spec), it.status));
    Config { uid, generation, spec, status: status.unwrap_or_default(), gone }
}

fn node_network(object: GuardedNodeNetwork) -> NodeNetwork {
    let meta = object.meta();
    let stamp = annotation(meta, SUBNETS_ANNOTATION).and_then(subnets_from_text);
    let (generation, written, reported) =
        (meta.generation.unwrap_or(0), last_write(meta, ""), last_write(meta, "status"));
    let (spec, report) = object.0.map_or((None, None), |object| (Some(object.spec.subnets), object.status));
    let edited = stamp.is_none() || stamp != spec;
    NodeNetwork { generation, subnets: stamp.or(spec).unwrap_or_default(), edited, written, report, reported }
}

fn definition(object: DefinitionMeta) -> Definition {
    let meta = object.metadata;
    Definition {
        revision: annotation(&meta, SCHEMA_REVISION_ANNOTATION).and_then(|text| text.parse().ok()).unwrap_or(0),
        generation: meta.generation.unwrap_or(0),
        deleting: meta.deletion_timestamp.is_some(),
        uid: meta.uid.unwrap_or_default(),
    }
}

fn node(object: core::Node) -> Node {
    let (meta, spec, status) = (object.metadata, object.spec.unwrap_or_default(), object.status.unwrap_or_default());
    let condition = |kind: &str| status.conditions.iter().flatten().find(|condition| condition.type_ == kind);
    let addresses = ["InternalIP", "ExternalIP"]
        .into_iter()
        .flat_map(|kind| status.addresses.iter().flatten().filter(move |address| address.type_ == kind));
    let (tunnel_addresses, tunnels_written) =
        addons::all().find_map(|it| it.objects.tunnels(&meta)).unwrap_or_default();
    let taint =
        |taint: core::Taint| Taint { key: taint.key, value: taint.value.unwrap_or_default(), effect: taint.effect };
    Node {
        has_finalizer: meta.finalizers.iter().flatten().any(|finalizer| finalizer != "orphan"),
        deleting: meta.deletion_timestamp.is_some(),
        cordon: cordon(&meta, spec.unschedulable == Some(true)),
        unbalanced_since: annotation(&meta, names::UNBALANCED_ANNOTATION)
            .map(|text| text.parse::<Time>().unwrap_or_default().into()),
        machine_manager: machine_manager(&meta),
        server: server(&meta),
        containerd_dir: status.node_info.as_ref().and_then(|info| containerd_dir(&meta, info)),
        cut_off: annotation(&meta, CUT_OFF_ANNOTATION).and_then(|text| serde_json::from_str(text).ok()),
        created: instant(meta.creation_timestamp.as_ref()).unwrap_or_default(),
        mirror: annotation(&meta, SUBNETS_ANNOTATION).and_then(subnets_from_text).unwrap_or_default(),
        tunnel_addresses,
        tunnels_written,
        has_other_os: meta.labels.as_ref().and_then(|it| it.get(OS_LABEL)).is_some_and(|os| os != "linux"),
        uid: meta.uid.unwrap_or_default(),
        labels: NodeLabels::new(meta.labels.unwrap_or_default(), |it| {
            share(&LABELS, it, |it| Arc::strong_count(it) > 1)
        }),
        taints: spec.taints.into_iter().flatten().map(taint).collect(),
        addresses: addresses.filter_map(|address| address.address.parse().ok()).collect(),
        pod_cidrs: spec.pod_cidrs.unwrap_or_else(|| spec.pod_cidr.into_iter().collect()),
        kubelet: match condition("Ready") {
            Some(ready) if ready.status == "True" => Kubelet::Ready,
            Some(ready) if ready.status == "Unknown" => Kubelet::Unreachable,
            ready => Kubelet::NotReady(clip(ready.and_then(|r| r.message.as_deref()).unwrap_or("no status"), 200)),
        },
        network_unavailable: condition("NetworkUnavailable").map(|condition| condition.status != "False"),
        pod_capacity: status
            .capacity
            .as_ref()
            .and_then(|capacity| quantity(&capacity.get("pods")?.0))
            .map(|pods| pods as u32),
    }
}

/// Each controller that takes a deleted Node for a dead machine, by the start of a label or annotation that it sets.
const MACHINE_MANAGERS: [(&str, &str); 5] = [
    ("karpenter.sh/", "Karpenter"),
    ("cluster.x-k8s.io/machine", "Cluster API"),
    ("machine.openshift.io/machine", "OpenShift's Machine API"),
    ("node.gardener.cloud/machine-name", "Gardener"),
    ("machine-controller/owned-by", "Kubermatic's machine-controller"),
];

fn machine_manager(meta: &ObjectMeta) -> Option<&'static str> {
    let keys = || meta.labels.iter().chain(&meta.annotations).flat_map(|map| map.keys());
    MACHINE_MANAGERS.into_iter().find(|(start, _)| keys().any(|key| key.starts_with(start))).map(|(_, name)| name)
}

fn server(meta: &ObjectMeta) -> Option<Box<Server>> {
    let k3s = annotation(meta, "k3s.io/node-args");
    let words: Vec<String> = serde_json::from_str(k3s.or(annotation(meta, "rke2.io/node-args"))?).ok()?;
    words.iter().any(|word| word == "server").then(|| Box::new(Server { is_k3s: k3s.is_some(), words }))
}

fn containerd_dir(meta: &ObjectMeta, info: &core::NodeSystemInfo) -> Option<&'static str> {
    let is_microk8s = meta.labels.as_ref().is_some_and(|labels| labels.contains_key("microk8s.io/cluster"));
    info.container_runtime_version.starts_with("containerd:").then_some(match &info.kubelet_version {
        version if version.contains("+k3s") => "/var/lib/rancher/k3s/agent/etc/containerd",
        version if version.contains("+rke2") => "/var/lib/rancher/rke2/agent/etc/containerd",
        _ if is_microk8s => "/var/snap/microk8s/current/args",
        _ => CONTAINERD_DIR,
    })
}

/// `kubectl cordon` on a cordoned node writes nothing, so only a cordon made after podnet's was lifted shows as another's.
fn cordon(meta: &ObjectMeta, is_cordoned: bool) -> Cordon {
    let is_others = meta.managed_fields.iter().flatten().any(|entry| {
        let has_field = entry.fields_v1.as_ref().is_some_and(|it| !it.0["f:spec"]["f:unschedulable"].is_null());
        has_field && entry.manager.as_deref() != Some(names::MANAGER)
    });
    match (annotation(meta, names::CORDON_ANNOTATION).is_some(), is_cordoned) {
        (true, true) if !is_others => Cordon::Ours,
        (true, _) => Cordon::Overruled,
        (false, true) => Cordon::Others,
        (false, false) => Cordon::None,
    }
}
