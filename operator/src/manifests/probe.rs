//! The pods that check the network, for a migration or for a command.

use k8s_openapi::api::batch::v1::{Job, JobSpec};
use k8s_openapi::api::core::v1::{
    self as corev1, Container, PodSecurityContext, PodSpec, PodTemplateSpec, SecurityContext, ServicePort, ServiceSpec,
    Sysctl,
};
use serde_json::{Value, json};

use super::{
    default_seccomp, metadata, namespaced_metadata, only_capabilities, podnet_container, pull_secrets,
    tolerate_everything,
};
use crate::model::{ECHO_PORT, Labels, Template};
use crate::names;

fn container(template: &Template, verb: &str, capabilities: &[&str]) -> Container {
    let context = SecurityContext {
        allow_privilege_escalation: Some(false),
        read_only_root_filesystem: Some(true),
        capabilities: Some(only_capabilities(capabilities)),
        ..Default::default()
    };
    Container { security_context: Some(context), ..podnet_container(template, "probe", &["podnet", "probe", verb]) }
}

fn unprivileged(sysctls: Vec<Sysctl>) -> PodSecurityContext {
    PodSecurityContext {
        run_as_non_root: Some(true),
        run_as_user: Some(65532),
        run_as_group: Some(65532),
        seccomp_profile: Some(default_seccomp()),
        sysctls: Some(sysctls),
        ..Default::default()
    }
}

fn pod_spec(template: &Template, node: &str, context: PodSecurityContext, container: Container) -> PodSpec {
    PodSpec {
        node_name: Some(node.into()),
        tolerations: Some(vec![tolerate_everything()]),
        automount_service_account_token: Some(false),
        enable_service_links: Some(false),
        termination_grace_period_seconds: Some(1),
        image_pull_secrets: Some(pull_secrets(template, &[])),
        security_context: Some(context),
        containers: vec![container],
        ..Default::default()
    }
}

/// An unprivileged pod on the pod network of `node`. It has no priority, so it never displaces a workload.
pub fn probe_pod(template: &Template, revision: &str, name: &str, node: &str, annotations: &Labels) -> corev1::Pod {
    let mut metadata = namespaced_metadata(name);
    metadata.labels.get_or_insert_default().insert(names::REVISION_LABEL.into(), revision.into());
    metadata.annotations = Some(annotations.clone());
    let ping = Sysctl { name: "net.ipv4.ping_group_range".into(), value: "65532 65532".into() };
    let spec = pod_spec(template, node, unprivileged(vec![ping]), container(template, "serve", &[]));
    corev1::Pod { metadata, spec: Some(spec), status: None }
}

/// The kinds of pod that a command runs.
#[derive(Clone, Copy, PartialEq)]
pub enum CommandPod {
    /// A probe pod.
    Pod,
    /// The same on the host's network, where it serves nothing.
    Host,
    /// One there that may read the host's rules.
    Inspector,
}

fn visitor_spec(template: &Template, kind: CommandPod, node: &str) -> PodSpec {
    let (context, container) = match kind {
        CommandPod::Pod => (unprivileged(Vec::new()), container(template, "serve", &[])),
        CommandPod::Host => (unprivileged(Vec::new()), container(template, "wait", &[])),
        CommandPod::Inspector => (
            PodSecurityContext { run_as_user: Some(0), seccomp_profile: Some(default_seccomp()), ..Default::default() },
            container(template, "wait", &["NET_ADMIN", "NET_RAW"]),
        ),
    };
    PodSpec {
        restart_policy: Some("Never".into()),
        host_network: (kind != CommandPod::Pod).then_some(true),
        ..pod_spec(template, node, context, container)
    }
}

/// A pod of a command's own.
pub fn visitor_pod(template: &Template, name: &str, kind: CommandPod, node: &str) -> Value {
    let mut metadata = namespaced_metadata(name);
    // A mesh's sidecar would change the path that is tested.
    metadata.labels.get_or_insert_default().insert("sidecar.istio.io/inject".into(), "false".into());
    metadata.annotations = Some([("linkerd.io/inject".into(), "disabled".into())].into());
    json!(corev1::Pod { metadata, spec: Some(visitor_spec(template, kind, node)), status: None })
}

/// A Service with one such pod as its backend.
pub fn visitor_service(pod: &str) -> Value {
    let spec = ServiceSpec {
        selector: Some([(names::NAME_LABEL.into(), pod.into())].into()),
        ports: Some(vec![ServicePort { port: ECHO_PORT.into(), ..Default::default() }]),
        ip_family_policy: Some("PreferDualStack".into()),
        ..Default::default()
    };
    json!(corev1::Service { metadata: metadata(pod), spec: Some(spec), status: None })
}

/// A Job that runs nothing and owns the rest. It deletes itself after `seconds`, so even a killed command leaves nothing.
pub fn caretaker(template: &Template, name: &str, seconds: u64) -> Value {
    let spec = JobSpec {
        parallelism: Some(0),
        active_deadline_seconds: Some(seconds.try_into().unwrap_or(i64::MAX)),
        ttl_seconds_after_finished: Some(0),
        template: PodTemplateSpec { metadata: None, spec: Some(visitor_spec(template, CommandPod::Pod, "")) },
        ..Default::default()
    };
    json!(Job { metadata: metadata(name), spec: Some(spec), status: None })
}
