//! `/healthz`, `/readyz` and `/metrics`. Read-only.

use std::{io::ErrorKind, net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
};
use tokio::net::TcpListener;

use crate::{
    error::{Error, Result},
    metrics::Metrics,
};

/// Serves in the background. A port that is taken, as by the leader on the same host, does not stop the relay.
pub async fn serve(address: SocketAddr, metrics: Arc<Metrics>) -> Result<()> {
    let mut bound = TcpListener::bind(address).await;
    if let Err(cause) = &bound {
        let (message, fix) = (
            format!("cannot listen on {address}: {cause}"),
            "set http.listen to a free address of this host",
        );
        if cause.kind() != ErrorKind::AddrInUse {
            return Err(Error::usage(message, fix));
        }
        tracing::warn!(fix, "{message}; relaying without health checks and metrics until it is free");
    }
    let routes = Router::new()
        .route("/healthz", get(|| async { "ok\n" }))
        .route("/readyz", get(ready))
        .route("/metrics", get(render))
        .with_state(metrics);
    tokio::spawn(async move {
        loop {
            if let Ok(listener) = bound {
                return axum::serve(listener, routes).await;
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
            bound = TcpListener::bind(address).await;
        }
    });
    Ok(())
}

async fn ready(State(metrics): State<Arc<Metrics>>) -> impl IntoResponse {
    match (metrics.is_ready(), metrics.leader.get()) {
        (false, _) => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
        (true, 0) => (StatusCode::OK, "standby\n"),
        (true, _) => (StatusCode::OK, "leader\n"),
    }
}

async fn render(State(metrics): State<Arc<Metrics>>) -> impl IntoResponse {
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], metrics.render())
}
