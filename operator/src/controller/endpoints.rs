//! Serves `/metrics`, `/healthz` and `/readyz`, on standbys too.

use std::{
    convert::Infallible,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use anyhow::Context;
use axum::{
    Router,
    body::Body,
    http::{StatusCode, header},
    routing::get,
};
use futures::stream;
use tokio::net::TcpListener;

use super::{Metrics, Options};

pub(super) struct Endpoints {
    ready: Arc<AtomicBool>,
}

impl Endpoints {
    pub(super) fn set_ready(&self) {
        self.ready.store(true, Ordering::Relaxed);
    }
}

pub(super) async fn bind(options: &Options, metrics: Arc<Metrics>) -> anyhow::Result<Endpoints> {
    let ready = Arc::new(AtomicBool::new(false));
    let is_ready = ready.clone();
    let readiness = move || async move {
        match is_ready.load(Ordering::Relaxed) {
            true => (StatusCode::OK, "ok\n"),
            false => (StatusCode::SERVICE_UNAVAILABLE, "the API server has not been reached yet\n"),
        }
    };
    let probes =
        Router::new().route("/healthz", get(|| async { "ok\n" })).route("/readyz", get(readiness));
    let scrape = move || async move {
        let body = Body::from_stream(stream::iter(metrics.texts().map(Ok::<_, Infallible>)));
        ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], body)
    };
    serve(options.probe_address, "--health-probe-bind-address", probes).await?;
    serve(
        options.metrics_address,
        "--metrics-bind-address",
        Router::new().route("/metrics", get(scrape)),
    )
    .await?;
    Ok(Endpoints { ready })
}

async fn serve(address: Option<SocketAddr>, flag: &str, routes: Router) -> anyhow::Result<()> {
    let Some(address) = address else { return Ok(()) };
    let mut listener = TcpListener::bind(address).await;
    // `:8080` means every address, also on a machine without IPv6.
    if listener.is_err() && address.ip() == Ipv6Addr::UNSPECIFIED {
        listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await;
    }
    let listener = listener.with_context(|| {
        format!("cannot listen on {address}; give {flag} another address, or 0 for none")
    })?;
    tracing::info!("{flag} is {}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(())
}
