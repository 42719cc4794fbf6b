//! Passes an engine's lists and watches on to the API server, so that it sees [`sidecars`] and no finished pod.

use std::io::Read;
use std::net::Ipv4Addr;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::TryStreamExt;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_util::rt::{TokioIo, TokioTimer};
use kube::Client;
use kube::client::Body;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};
use tokio_util::io::StreamReader;

use super::sidecars;
use crate::api::{Connection, describe};
use crate::host::replace;
use crate::model::digest;

/// The file in the container that leads the engine here.
pub const KUBECONFIG: &str = "/kubeconfig";
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

type Answer = Response<UnsyncBoxBody<Bytes, std::io::Error>>;

#[derive(Clone)]
struct Relay {
    client: Client,
    /// The [`fingerprint`] of the engine's `Authorization` header. Any process of the host can reach the port.
    admitted: String,
}

/// Comparing these takes a time that says nothing of the password.
fn fingerprint(header: &[u8]) -> String {
    digest(header, 64)
}

/// Writes [`KUBECONFIG`], and serves until the result is dropped.
pub async fn start() -> anyhow::Result<JoinSet<()>> {
    let mut random = [0; 32];
    std::fs::File::open("/dev/urandom")?.read_exact(&mut random)?;
    let login = format!("engine:{}", digest(random, 64));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.context("cannot listen for the policy engine")?;
    // Without TLS, client-go sends only the credentials that the URL has. It keeps them out of its log.
    let server = format!("http://{login}@{}", listener.local_addr()?);
    let config = json!({
        "clusters": [{"name": "relay", "cluster": {"server": server}}],
        "contexts": [{"name": "relay", "context": {"cluster": "relay"}}],
        "current-context": "relay",
    });
    replace(Path::new(KUBECONFIG), config.to_string().as_bytes(), 0o600)?;

    let admitted = fingerprint(format!("Basic {}", BASE64_STANDARD.encode(login)).as_bytes());
    let relay = Relay { client: Connection::default().client().await?, admitted };
    Ok(JoinSet::from_iter([relay.serve(listener)]))
}

impl Relay {
    async fn serve(self, listener: TcpListener) {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let _ = stream.set_nodelay(true);
            let relay = self.clone();
            let service = service_fn(move |request| relay.clone().answer(request));
            tokio::spawn(
                http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service),
            );
        }
    }

    async fn answer(self, request: Request<Incoming>) -> anyhow::Result<Answer> {
        let credentials = request.headers().get(AUTHORIZATION).map(|header| fingerprint(header.as_bytes()));
        if request.method() != Method::GET || credentials != Some(self.admitted) {
            return refusal(StatusCode::FORBIDDEN, "only the policy engine may ask here".into());
        }
        let asked = Request::get(without_finished_pods(request.uri())).header(ACCEPT, PROTOBUF).body(Body::empty())?;
        let (mut head, body) = match self.client.send(asked).await {
            Ok(answer) => answer.into_parts(),
            // After this status a watch goes on where it was. After any other, every engine would list all pods again.
            Err(error) => return refusal(StatusCode::TOO_MANY_REQUESTS, describe(&error)),
        };
        head.headers.remove(CONTENT_LENGTH);
        if head.headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().ends_with(b"stream=watch")) {
            return Ok(Response::from_parts(head, watch(body)));
        }
        Ok(Response::from_parts(head, whole(sidecars::add_to_object(body.collect_bytes().await?))))
    }
}

/// A pod that has finished goes on showing its address. The engine could take it for the pod that has the address now.
fn without_finished_pods(asked: &Uri) -> String {
    if asked.path() != "/api/v1/pods" {
        return asked.to_string();
    }
    let query = asked.query().unwrap_or_default();
    format!("/api/v1/pods?fieldSelector=status.phase%21%3DSucceeded,status.phase%21%3DFailed&{query}")
}

/// Each event of a watch follows its length, in four bytes.
fn watch(body: Body) -> UnsyncBoxBody<Bytes, std::io::Error> {
    let reader = StreamReader::new(body.into_data_stream().map_err(std::io::Error::other));
    let events = FramedRead::new(reader, LengthDelimitedCodec::new()).map_ok(|event| {
        let event = sidecars::add_to_event(event.freeze());
        Frame::data([&(event.len() as u32).to_be_bytes()[..], &event].concat().into())
    });
    StreamBody::new(events).boxed_unsync()
}

fn whole(bytes: Bytes) -> UnsyncBoxBody<Bytes, std::io::Error> {
    Full::new(bytes).map_err(std::io::Error::other).boxed_unsync()
}

fn refusal(status: StatusCode, why: String) -> anyhow::Result<Answer> {
    Ok(Response::builder().status(status).header(CONTENT_TYPE, "text/plain").body(whole(why.into()))?)
}
