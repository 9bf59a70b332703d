//! `kubectl nebula`, metrics, logs and alerts, against the operator program on the local cluster.

mod alerts;
mod commands;
mod plugin;
mod prometheus;
mod stuck;
mod telemetry;
