//! Asks an addon on the same host.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Bytes;
use hyper::header::ACCEPT;
use hyper::{Method, Request, StatusCode};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;

/// An answer that is no success.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Declined(pub StatusCode);

/// The body of a successful reply from 127.0.0.1.
pub async fn request(port: u16, method: Method, path: &str) -> anyhow::Result<Bytes> {
    let request = Request::builder().method(method).uri(format!("http://127.0.0.1:{port}{path}"));
    let request = request.header(ACCEPT, "application/json").body(Empty::<Bytes>::new())?;
    let exchange = async {
        let reply = Client::builder(TokioExecutor::new()).build_http().request(request).await?;
        ensure!(reply.status().is_success(), Declined(reply.status()));
        Ok(Limited::new(reply.into_body(), 64 << 20).collect().await.map_err(|error| anyhow!(error))?.to_bytes())
    };
    tokio::time::timeout(Duration::from_secs(3), exchange).await.context("it does not answer")?
}
