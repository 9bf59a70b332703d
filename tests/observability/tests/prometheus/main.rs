//! Metrics, logs and alerts, with a real Prometheus scraping the operator program.

mod alerts;
mod server;
mod stuck;
mod telemetry;
