//! Where logs go, and in what form.

use std::io::IsTerminal;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Format {
    Text,
    Json,
}

/// `RUST_LOG`, such as `debug` or `nebula_operator=debug`, takes the place of `verbosity`.
pub(super) fn start(format: Format, verbosity: u8) {
    let ours = if verbosity >= 4 { LevelFilter::DEBUG } else { LevelFilter::INFO };
    // The client logs each failed request as an error, though a pass reports it with its meaning.
    let default =
        Targets::new().with_target("nebula_operator", ours).with_target("nebula_meta_client", ours);
    let filter =
        std::env::var("RUST_LOG").ok().and_then(|filter| filter.parse().ok()).unwrap_or(default);
    let colour = std::io::stderr().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let layer = fmt::layer().with_writer(std::io::stderr).with_target(false).with_ansi(colour);
    let layer = match format {
        Format::Text => layer.boxed(),
        Format::Json => layer.json().flatten_event(true).with_span_list(false).boxed(),
    };
    tracing_subscriber::registry().with(layer).with(filter).init();
}
