//! Answers kubelet's probes and Prometheus' scrapes. The probes stand in for heartbeats.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use smart_default::SmartDefault;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

/// How long a loop may go without a sign of life. Every request that it makes has a shorter timeout.
const STUCK: Duration = Duration::from_secs(60);
const CONNECTION_LIMIT: usize = 64;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);

/// Writes the metrics as they are now.
pub type Scrape = Arc<dyn Fn() -> String + Send + Sync>;

/// When the loop last moved, and whether it was ready then.
#[derive(Clone, SmartDefault)]
pub struct Health(#[default(Arc::new(Mutex::new((Instant::now(), false))))] Arc<Mutex<(Instant, bool)>>);

impl Health {
    /// Records a sign of life.
    pub fn passed(&self, ready: bool) {
        *self.0.lock() = (Instant::now(), ready);
    }

    /// Serves `/healthz`, `/readyz` and any `/metrics` for ever.
    pub async fn serve(self, listener: TcpListener, metrics: Option<Scrape>) {
        let connections = Arc::new(Semaphore::new(CONNECTION_LIMIT));
        while let Ok(permit) = connections.clone().acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let (health, metrics) = (self.clone(), metrics.clone());
            let service = service_fn(move |request| {
                let answer = health.answer(request.uri().path(), metrics.as_ref(), Instant::now());
                std::future::ready(Ok::<_, Infallible>(answer))
            });
            let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
            tokio::spawn(async move { (tokio::time::timeout(CONNECTION_TIMEOUT, connection).await, permit) });
        }
    }

    fn answer(&self, path: &str, metrics: Option<&Scrape>, now: Instant) -> Response<String> {
        let (moved, ready) = *self.0.lock();
        let (idle, mut kind) = (now.saturating_duration_since(moved), "text/plain; charset=utf-8");
        let (status, body) = match (path, metrics) {
            ("/healthz" | "/readyz", _) if idle >= STUCK => {
                (StatusCode::SERVICE_UNAVAILABLE, format!("the loop has not moved for {} seconds\n", idle.as_secs()))
            }
            ("/readyz", _) if !ready => (StatusCode::SERVICE_UNAVAILABLE, "not ready: see the log\n".into()),
            ("/healthz" | "/readyz", _) => (StatusCode::OK, "ok\n".into()),
            ("/metrics", Some(metrics)) => {
                kind = "application/openmetrics-text; version=1.0.0; charset=utf-8";
                (StatusCode::OK, metrics())
            }
            _ => (StatusCode::NOT_FOUND, "not found\n".into()),
        };
        let mut response = Response::new(body);
        *response.status_mut() = status;
        response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static(kind));
        response
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_that_stops_moving_fails_both_probes() {
        let health = Health::default();
        let codes = |later: Duration| {
            ["/healthz", "/readyz", "/metrics"].map(|path| health.answer(path, None, Instant::now() + later).status())
        };
        assert_eq!(codes(Duration::ZERO), [200, 503, 404]);
        health.passed(true);
        assert_eq!(codes(Duration::ZERO), [200, 200, 404]);
        assert_eq!(codes(STUCK), [503, 503, 404]);
    }
}
