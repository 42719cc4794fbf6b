//! Connects to the API server the way kubectl does.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use k8s_openapi::Resource;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec, SubjectAccessReview,
    SubjectAccessReviewSpec,
};
use kube::api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};
use serde_json::{Value, json};

use crate::model::{Right, Time, Version};
use crate::names::{self, RESTART_ANNOTATION};

/// How long one request may take.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

/// How long one watch request lasts. A connection that is silent for longer is taken for dead.
pub const WATCH_SECONDS: u32 = 55;

/// Which cluster to talk to.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Connection {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's own credentials]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context [default: the current one]
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
}

impl Connection {
    /// A client. This sends nothing, so it works while the API server is down.
    pub async fn client(&self) -> anyhow::Result<Client> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let hint = "cannot load a kubeconfig: set KUBECONFIG, or check --kubeconfig and --context";
        let mut config = match &self.kubeconfig {
            Some(path) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path).context(hint)?, &options)
                .await
                .context(hint)?,
            None if self.context.is_some() => Config::from_kubeconfig(&options).await.context(hint)?,
            None => Config::infer().await.context(hint)?,
        };
        config.connect_timeout = Some(Duration::from_secs(5));
        config.read_timeout = Some(Duration::from_secs(u64::from(WATCH_SECONDS) + 15));
        // A hidden retry could send a write after the lease has run out, or repeat a refused eviction.
        config.default_retry = false;
        super::transport::client(config).context(hint)
    }
}

/// The HTTP status of a refusal. `None` if the API server never answered.
pub fn status_code(error: &kube::Error) -> Option<u16> {
    if let kube::Error::Api(status) = error { Some(status.code) } else { None }
}

/// Whether the API server is shedding load. A disruption budget answers 429 too, but names itself as the cause.
pub fn is_throttled(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == 429 && status.details.iter().all(|it| it.causes.is_empty()))
}

/// An error as one line for people.
pub fn describe(error: &kube::Error) -> String {
    let kube::Error::Api(status) = error else {
        let root = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source()).last();
        return format!("cannot reach the API server: {}", root.unwrap_or(error));
    };
    let causes = status.details.iter().flat_map(|details| &details.causes).map(|cause| cause.message.as_str());
    let causes = causes.filter(|cause| !status.message.contains(cause));
    [status.message.trim()].into_iter().chain(causes).collect::<Vec<_>>().join(" ")
}

/// Where a manifest's object lives, and its name.
pub fn locate<'a>(client: &Client, manifest: &'a Value) -> (Api<DynamicObject>, &'a str) {
    let text = |value: &'a Value| value.as_str().unwrap_or_default();
    let (group, version) = text(&manifest["apiVersion"]).split_once('/').unwrap_or(("", "v1"));
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, text(&manifest["kind"])));
    let api = match manifest["metadata"]["namespace"].as_str() {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
        None => Api::all_with(client.clone(), &resource),
    };
    (api, text(&manifest["metadata"]["name"]))
}

/// Deletes a manifest's object, if it exists.
pub async fn delete_manifest(client: &Client, manifest: &Value) -> kube::Result<()> {
    let (api, name) = locate(client, manifest);
    api.delete_opt(name, &DeleteParams::background()).await.map(drop)
}

pub fn json_patch(operations: Value) -> kube::Result<Patch<Value>> {
    serde_json::from_value(operations).map(Patch::Json).map_err(kube::Error::SerdeError)
}

/// A patch that sets one `path`, provided that the object is still at `version`.
pub fn set_at(version: Version, path: &str, value: Value) -> kube::Result<Patch<Value>> {
    let guard = json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version.to_string()});
    json_patch(json!([guard, {"op": "add", "path": path, "value": value}]))
}

/// A patch that sets an annotation to some JSON, or removes it.
pub fn annotate(key: &str, value: Option<Value>) -> Patch<Value> {
    Patch::Merge(json!({"metadata": {"annotations": {key: value.map(|value| value.to_string())}}}))
}

/// A patch that removes a Node's taint, provided that it is still at `index`.
pub fn remove_taint(key: &str, index: usize) -> kube::Result<Patch<Value>> {
    json_patch(json!([
        {"op": "test", "path": format!("/spec/taints/{index}/key"), "value": key},
        {"op": "remove", "path": format!("/spec/taints/{index}")},
    ]))
}

/// A patch that replaces one file of a ConfigMap, provided that it is still at `version`.
pub fn file_patch(version: Version, file: &str, text: &str) -> Patch<Value> {
    Patch::Merge(json!({"metadata": {"resourceVersion": version.to_string()}, "data": {file: text}}))
}

/// A patch that replaces kube-proxy's configuration.
pub fn proxy_config_patch(version: Version, text: &str) -> Patch<Value> {
    file_patch(version, "config.conf", text)
}

/// A patch that takes the Node with this UID out of load balancers, or with `None` puts it back.
pub fn unbalance_patch(uid: &str, since: Option<Time>) -> Patch<Value> {
    let (labels, annotations) =
        (json!({names::UNBALANCED_LABEL: since.map(|_| "true")}), json!({names::UNBALANCED_ANNOTATION: since}));
    Patch::Merge(json!({"metadata": {"uid": uid, "labels": labels, "annotations": annotations}}))
}

/// A patch of kube-proxy's DaemonSet, which restarts its pods if `restart_for` is new.
pub fn proxy_restart_patch(restart_for: &str, min_ready_seconds: i32) -> Patch<Value> {
    let template = json!({"metadata": {"annotations": {RESTART_ANNOTATION: restart_for}}});
    Patch::Merge(json!({"spec": {"minReadySeconds": min_ready_seconds, "template": template}}))
}

/// A patch that sets or removes podnet's mark of a cordon, and with `unschedulable` the cordon.
pub fn cordon_patch(version: Option<Version>, marked: bool, unschedulable: Option<bool>) -> Patch<Value> {
    let mut patch = json!({"metadata": {"annotations": {names::CORDON_ANNOTATION: marked.then_some("true")}}});
    version.into_iter().for_each(|version| patch["metadata"]["resourceVersion"] = version.to_string().into());
    unschedulable.into_iter().for_each(|it| patch["spec"] = json!({"unschedulable": it.then_some(true)}));
    Patch::Merge(patch)
}

/// Whether the caller has a right, or with `for_operator` whether the chart's operator has.
pub async fn has_right(client: &Client, right: Right, for_operator: bool) -> kube::Result<bool> {
    let (resource, subresource) = right.resource.split_once('/').unwrap_or((right.resource, ""));
    let attributes = ResourceAttributes {
        subresource: Some(subresource.into()),
        namespace: Some(right.namespace.into()),
        name: Some(right.name.into()),
        ..attributes(right.verb, right.group, resource)
    };
    review_access(client, attributes, for_operator).await
}

/// Whether the chart's operator may list a kind in the whole cluster.
pub async fn operator_may_list(client: &Client, group: &str, resource: &str) -> kube::Result<bool> {
    review_access(client, attributes("list", group, resource), true).await
}

fn attributes(verb: &str, group: &str, resource: &str) -> ResourceAttributes {
    ResourceAttributes {
        verb: Some(verb.into()),
        group: Some(group.into()),
        resource: Some(resource.into()),
        ..Default::default()
    }
}

async fn review_access(client: &Client, attributes: ResourceAttributes, for_operator: bool) -> kube::Result<bool> {
    let resource_attributes = Some(attributes);
    let (plural, mut review) = if for_operator {
        let spec = SubjectAccessReviewSpec {
            resource_attributes,
            user: Some(format!("system:serviceaccount:{}:{}", names::NAMESPACE, names::OPERATOR)),
            groups: Some(vec!["system:serviceaccounts".into(), format!("system:serviceaccounts:{}", names::NAMESPACE)]),
            ..Default::default()
        };
        (SubjectAccessReview::URL_PATH_SEGMENT, json!(SubjectAccessReview { spec, ..Default::default() }))
    } else {
        let spec = SelfSubjectAccessReviewSpec { resource_attributes, ..Default::default() };
        (SelfSubjectAccessReview::URL_PATH_SEGMENT, json!(SelfSubjectAccessReview { spec, ..Default::default() }))
    };
    // A review has no metadata, and the type always writes that field.
    if let Some(fields) = review.as_object_mut() {
        fields.remove("metadata");
    }
    let path = format!("/apis/{}/{plural}", SubjectAccessReview::API_VERSION);
    let request = kube::core::Request::new(path).create(&Default::default(), review.to_string().into_bytes());
    let answer: Value = client.request(request.map_err(kube::Error::BuildRequest)?).await?;
    Ok(answer["status"]["allowed"] == true)
}

/// Reads a reply into `body`, whose room is used again. kube's own requests hold three copies of a reply at once.
pub async fn read_into<'a>(
    client: &Client,
    request: hyper::Request<Vec<u8>>,
    body: &'a mut Vec<u8>,
) -> kube::Result<&'a str> {
    body.clear();
    futures::io::copy_buf(client.request_stream(request).await?, body).await.map_err(kube::Error::ReadEvents)?;
    str::from_utf8(body).map_err(|error| kube::Error::Service(error.into()))
}

/// Gives a request a deadline.
pub async fn timed<T>(request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    tokio::time::timeout(REQUEST_TIMEOUT, request)
        .await
        .unwrap_or_else(|elapsed| Err(kube::Error::Service(elapsed.into())))
}

/// Logs a failure. A conflict or a missing object only means that the snapshot was behind.
pub fn succeeded<T>(what: &str, result: kube::Result<T>) -> Option<T> {
    let log = |error: &kube::Error| match status_code(error) {
        Some(404 | 409) => tracing::debug!("cannot {what}: {}", describe(error)),
        _ => tracing::warn!("cannot {what}: {}", describe(error)),
    };
    result.inspect_err(log).ok()
}
