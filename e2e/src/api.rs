//! Reads the API server over a kept connection. Starting `kubectl` for each poll costs more than the cluster does.

use std::path::PathBuf;
use std::sync::{LazyLock, OnceLock, mpsc};

use anyhow::{Context, Result};
use hyper::Request;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};

use crate::{Cluster, secs};

/// Its thread also notices when a connection closes, as in a restart of the API server.
static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("a thread can start"));

/// A cluster's client, which is made at the first read.
#[derive(Default)]
pub(crate) struct Connection(OnceLock<Client>);

impl Cluster {
    /// The object or the list at an API path, such as `/api/v1/nodes/node1`.
    pub fn try_get(&self, path: &str) -> Result<Value> {
        let (client, request) = (self.client()?, Request::get(path).body(Vec::new())?);
        let json = match finish(async move { client.request_text(request).await }) {
            Ok(Ok(json)) => json,
            Ok(Err(kube::Error::Api(refusal))) => return Err(refusal).with_context(|| format!("GET {path}")),
            // kubectl tries again when a connection breaks.
            _ => self.try_kubectl(&["get", "--raw", path])?,
        };
        serde_json::from_str(&json).with_context(|| format!("{path} is not JSON"))
    }

    /// A client with the administrator's rights. Its requests need a tokio runtime.
    pub fn client(&self) -> Result<Client> {
        if let Some(client) = self.connection.0.get() {
            return Ok(client.clone());
        }
        let client = finish(connect(self.kubeconfig()))??;
        Ok(self.connection.0.get_or_init(|| client).clone())
    }
}

async fn connect(kubeconfig: PathBuf) -> Result<Client> {
    let kubeconfig = Kubeconfig::read_from(kubeconfig)?;
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    config.proxy_url = None;
    Ok(Client::try_from(config)?)
}

/// Unlike `block_on`, this also works for a caller that is inside a runtime of its own.
fn finish<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Result<T> {
    let (sender, receiver) = mpsc::channel();
    let task = RUNTIME.spawn(async move { sender.send(work.await).is_ok() });
    let result = receiver.recv_timeout(secs(30));
    task.abort();
    result.context("the API server did not answer")
}

/// The path of the pods that match a label selector.
pub(crate) fn pods_path(namespace: &str, selector: &str) -> String {
    let encoded: String = selector.bytes().map(|byte| format!("%{byte:02X}")).collect();
    format!("/api/v1/namespaces/{namespace}/pods?labelSelector={encoded}")
}
