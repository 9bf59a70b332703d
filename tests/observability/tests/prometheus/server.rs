//! A real Prometheus on loopback, with the shipped rules, scraping the operator.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use nebula_local_cluster::{Supervised, wait_for};
use nebula_scenarios::{Stage, patience, served_address};
use serde_json::{Value, json};

pub(crate) fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// Runs promtool, which must succeed. conda-forge has no build of it, so it comes from PATH.
pub(crate) fn promtool(command: impl FnOnce(&mut Command) -> &mut Command) -> Result<String> {
    let output = command(&mut Command::new("promtool")).output();
    let output =
        output.context("cannot run promtool; install Debian's `prometheus`, or put it on PATH")?;
    let text = String::from_utf8([output.stdout, output.stderr].concat())?;
    ensure!(output.status.success(), "promtool: {text}");
    Ok(text)
}

pub(crate) struct Prometheus {
    _process: Supervised,
    url: String,
}

impl Prometheus {
    pub(crate) async fn scraping(stage: &Stage) -> Result<Self> {
        let operator = stage.operator.as_ref().context("no operator runs")?;
        let target = || async { served_address(operator, "--metrics-bind-address") };
        let target = wait_for("the operator's address", patience(), target).await?;
        let config = json!({
            "global": { "scrape_interval": "1s", "evaluation_interval": "1s" },
            "rule_files": [repository("config/monitoring/alerts.yaml")],
            "scrape_configs": [{ "job_name": "nebula-operator", "static_configs": [{ "targets": [target] }] }],
        });
        let folder = stage.local.folder();
        std::fs::write(folder.join("prometheus.yaml"), config.to_string())?;
        let mut command = Command::new("prometheus");
        command.current_dir(folder).args([
            "--config.file=prometheus.yaml",
            "--storage.tsdb.path=prometheus-data",
            "--web.listen-address=127.0.0.1:0",
        ]);
        let process = Supervised::spawn(&mut command, folder.join("prometheus.log"))?;
        let url = wait_for("Prometheus to listen", patience(), || async {
            let log = process.log()?;
            let line =
                log.lines().find(|line| line.contains("Listening on")).context(log.clone())?;
            let address = line.split(' ').find_map(|word| word.strip_prefix("address="));
            Ok(format!("http://{}", address.context("no address")?))
        });
        Ok(Self { url: url.await?, _process: process })
    }

    /// Waits until a query has some series as its answer, or none.
    pub(crate) async fn wait_for(&self, query: &str, present: bool) -> Result<()> {
        wait_for(&format!("`{query}` to have series: {present}"), patience(), || async {
            let (url, query) = (self.url.clone(), query.to_owned());
            // The simulated nodes run on this thread, and must not stand still meanwhile.
            let answer = tokio::task::spawn_blocking(move || {
                promtool(|tool| tool.args(["query", "instant", "-o", "json", &url, &query]))
            });
            let series: Vec<Value> = serde_json::from_str(&answer.await??)?;
            ensure!(series.is_empty() != present, "{series:?}");
            Ok(())
        })
        .await
    }
}
