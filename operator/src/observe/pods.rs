//! Pods.

use std::sync::{Arc, LazyLock};

use arcstr::ArcStr;
use k8s_openapi::api::core::v1 as core;
use kube::core::ObjectMeta;
use parking_lot::Mutex;
use serde_json::json;

use super::restarts;
use super::shared::{Shared, share};
use crate::addons;
use crate::api::{annotation, controller, count, instant, source};
use crate::model::{
    Component, ConfigSource, Labels, Mention, Mentions, Pod, PodIndex, PodTemplate, Stamp, Waiting, WaitingReason,
    clip, command_words, config_file, flag,
};
use crate::names::{self, NAMESPACE};

static SHAPES: Shared<Arc<PodTemplate>> = LazyLock::new(Mutex::default);
static NODES: Shared<ArcStr> = LazyLock::new(Mutex::default);

fn command_line(container: &core::Container) -> impl Iterator<Item = &str> + Clone {
    container.command.iter().chain(&container.args).flatten().map(String::as_str)
}

fn component_in(container: &core::Container) -> Option<Component> {
    let known = [("kube-proxy", Component::KubeProxy), ("kube-controller-manager", Component::ControllerManager)];
    for (name, component) in known {
        // The program comes first, or after a shell, a log wrapper or hyperkube.
        let words = command_line(container).flat_map(str::split_whitespace).filter(|word| !word.starts_with('-'));
        if container.name == name || words.take(3).any(|word| word.rsplit('/').next() == Some(name)) {
            return Some(component);
        }
    }
    None
}

/// A template with only the Kubernetes component that a pod spec runs, and where that has its configuration.
pub fn component(spec: &core::PodSpec) -> Option<PodTemplate> {
    let (index, component) =
        spec.containers.iter().enumerate().find_map(|(index, it)| Some((index, component_in(it)?)))?;
    let pod = json!(spec);
    let (container, words) = (&pod["containers"][index], command_words(&pod["containers"][index]));
    let mut config = None;
    if container["volumeMounts"].is_array()
        && let Some(path) = flag(&words, "config")
    {
        let source = match config_file(&pod, container, path) {
            Some((name, _)) => ConfigSource::Map(name),
            None => ConfigSource::Hidden,
        };
        config = Some(Box::new(source));
    }
    Some(PodTemplate { config, component: Some((component, words)), ..PodTemplate::default() })
}

fn mentions(meta: &ObjectMeta, spec: &core::PodSpec) -> Vec<Mention> {
    let mut found = Mentions::default();
    for container in spec.containers.iter().chain(spec.init_containers.iter().flatten()) {
        found.texts(&|| "args".into(), command_line(container));
        for variable in container.env.iter().flatten() {
            found.texts(&|| format!("env.{}", variable.name), variable.value.as_deref().into_iter());
        }
    }
    let servers = spec.dns_config.iter().flat_map(|config| &config.nameservers).flatten();
    found.texts(&|| "dnsConfig.nameservers".into(), servers.map(String::as_str));
    found.texts(&|| "hostAliases".into(), spec.host_aliases.iter().flatten().map(|alias| alias.ip.as_str()));
    let shares = spec.volumes.iter().flatten().filter_map(|volume| volume.nfs.as_ref());
    found.texts(&|| "volumes.nfs.server".into(), shares.map(|share| share.server.as_str()));
    // A replica has its template's, and those in which the network notes its own address.
    let own =
        meta.annotations.iter().flatten().filter(|(key, _)| meta.owner_references.is_none() && !key.contains("cni."));
    own.for_each(|(key, text)| found.value("metadata.annotations", &json!({key: text})));
    found.kept()
}

fn waiting(status: &core::PodStatus) -> Option<Waiting> {
    let text = |text: &Option<String>| clip(text.as_deref().unwrap_or_default(), 200);
    let of_container = |container: &core::ContainerStatus| {
        let state = container.state.as_ref()?;
        let (reason, message) = match (&state.waiting, &state.terminated) {
            (Some(waiting), _) => (text(&waiting.reason), text(&waiting.message)),
            (_, end) => (
                Waiting::EXITED.into(),
                end.as_ref().map(|it| format!("exit code {} {}", it.exit_code, text(&it.message)))?,
            ),
        };
        Some(Waiting { reason, message })
    };
    let unfinished = status.init_container_statuses.iter().flatten().filter(|container| !container.ready);
    let waits =
        |container: &&core::ContainerStatus| container.state.as_ref().is_some_and(|state| state.waiting.is_some());
    unfinished.filter(waits).chain(status.container_statuses.iter().flatten()).find_map(of_container)
}

/// Why a workload's pod cannot start, if it is more than the time that starting takes.
fn trouble(status: &core::PodStatus) -> Option<Waiting> {
    let mut conditions = status.conditions.iter().flatten();
    if let Some(refusal) = conditions.find(|it| it.type_ == "PodScheduled" && it.status == "False") {
        let text = |text: &Option<String>| clip(text.as_deref().unwrap_or_default(), 200);
        return Some(Waiting { reason: text(&refusal.reason), message: text(&refusal.message) });
    }
    waiting(status).filter(|it| it.cause() != WaitingReason::Starting)
}

fn restart_count(status: &core::PodStatus) -> u8 {
    let containers = status.container_statuses.iter().chain(&status.init_container_statuses).flatten();
    containers.map(|it| count(it.restart_count)).max().unwrap_or(0).try_into().unwrap_or(u8::MAX)
}

source!(core::Pod => pods: Pod = pod, by PodIndex);

fn pod(object: core::Pod) -> Pod {
    let (meta, spec, status) = (object.metadata, object.spec.unwrap_or_default(), object.status.unwrap_or_default());
    let in_system = meta.namespace.as_deref() == Some(NAMESPACE);
    let is_own = in_system && meta.name.as_deref().is_some_and(|name| name.starts_with("podnet-"));
    let is_own = is_own || meta.labels.as_ref().is_some_and(|labels| labels.contains_key(names::RUN_LABEL));
    let created = instant(meta.creation_timestamp.as_ref()).unwrap_or_default();
    let ready = status.conditions.iter().flatten().find(|condition| condition.type_ == "Ready");
    let PodTemplate { component, config, .. } =
        if in_system { component(&spec).unwrap_or_default() } else { PodTemplate::default() };
    let template = PodTemplate {
        owner: controller(&meta),
        host_network: spec.host_network == Some(true),
        mirror: annotation(&meta, "kubernetes.io/config.mirror").is_some(),
        local_data: restarts::local_data(&meta, &spec),
        single_replica_cause: restarts::single_replica_cause(&spec),
        hold: restarts::hold(&meta),
        stops_at_once: restarts::stops_at_once(&spec),
        lacks_probe: spec.containers.iter().any(|it| it.readiness_probe.is_none()),
        runs_to_completion: restarts::runs_to_completion(&meta, &spec),
        has_host_port: spec.containers.iter().flat_map(|it| it.ports.iter().flatten()).any(|it| it.host_port > Some(0)),
        placement: restarts::placement(&meta, &spec),
        settings: restarts::unversioned_settings(&meta, &spec),
        mentions: if is_own || component.is_some() { Vec::new() } else { mentions(&meta, &spec) },
        pins: addons::all().flat_map(|addon| addon.objects.pins(&meta)).collect(),
        node_selector: if is_own { spec.node_selector.clone().unwrap_or_default() } else { Labels::default() },
        component,
        config,
        namespace: meta.namespace.unwrap_or_default(),
        labels: meta.labels.unwrap_or_default(),
    };
    let is_addon = is_own || template.host_network && template.is_daemon();
    Pod {
        uid: meta.uid.as_deref().unwrap_or_default().into(),
        node: share(&NODES, spec.node_name.unwrap_or_default().into(), |name| ArcStr::strong_count(name) > Some(1)),
        created: created.into(),
        addresses: status.pod_ips.iter().flatten().filter_map(|address| address.ip.parse().ok()).collect(),
        ready: ready.is_some_and(|ready| ready.status == "True"),
        since: ready.and_then(|ready| instant(ready.last_transition_time.as_ref())).unwrap_or(created).into(),
        deletion: instant(meta.deletion_timestamp.as_ref()).map(Stamp::from),
        finished: matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")),
        restarts: restart_count(&status),
        waiting: if is_addon { waiting(&status) } else { trouble(&status) }.map(Box::new),
        template: share(&SHAPES, Arc::new(template), |template| Arc::strong_count(template) > 1),
    }
}
