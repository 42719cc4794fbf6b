//! A connection to the API server that notices when it has died.
//!
//! A watch is silent both when nothing changes and when its connection is gone. kube's own client has no way to tell
//! them apart, so requests go over HTTP/2, whose pings reach the API server itself through any TCP load balancer.

use std::time::Duration;

use hyper::Request;
use hyper::header::UPGRADE;
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{Body, ConfigExt};
use kube::{Client, Config};
use tower::{BoxError, ServiceBuilder};

/// How long a connection may be silent before it is asked for a sign of life, and then how long that may take.
const PATIENCE: Duration = Duration::from_secs(5);
/// How much of one reply may be in flight. The default, for each of some thirty lists, would show in the memory.
const WINDOW: u32 = 512 * 1024;

/// A client for this config.
pub fn client(config: Config) -> kube::Result<Client> {
    let plain = Client::try_from(config.clone())?;
    if config.proxy_url.is_some() || config.tls_server_name.is_some() {
        return Ok(plain);
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(config.connect_timeout);
    // For a server that offers only HTTP/1.
    tcp.set_keepalive(Some(PATIENCE));
    tcp.set_keepalive_interval(Some(PATIENCE / 2));
    tcp.set_keepalive_retries(Some(2));
    let tls = HttpsConnectorBuilder::new().with_tls_config(config.rustls_client_config()?).https_or_http();
    let http = hyper_util::client::legacy::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .pool_timer(TokioTimer::new())
        .http2_keep_alive_interval(PATIENCE)
        .http2_keep_alive_timeout(PATIENCE)
        .http2_keep_alive_while_idle(true)
        .http2_initial_stream_window_size(WINDOW)
        .build::<_, Body>(tls.enable_all_versions().wrap_connector(tcp));
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    let pinging = Client::new(service, &config.default_namespace);
    // `exec` is a WebSocket, which needs HTTP/1.
    let route = move |request: Request<Body>| {
        let client = if request.headers().contains_key(UPGRADE) { plain.clone() } else { pinging.clone() };
        async move { client.send(request).await }
    };
    Ok(Client::new(tower::service_fn(route), config.default_namespace))
}
