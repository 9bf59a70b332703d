//! Checks of the operator's metrics and logs, for a story to make along its way.

use std::fs;

use anyhow::{Result, ensure};
use kube::api::DeleteParams;
use nebula_crds::NebulaCluster;
use nebula_local_cluster::wait_for;
use nebula_scenarios::{Cluster, Stage, patience};
use serde_json::{Value, json};

use crate::{
    alerts::{dashboard_queries, metrics_in, metrics_in_use},
    server::{Prometheus, promtool, repository},
};

/// Needs a cluster `default/nebula` that has a finding.
pub(crate) async fn metrics_are_clean_and_complete(
    stage: &Stage,
    prometheus: &Prometheus,
) -> Result<()> {
    // A backup with no store fails at once.
    let cluster = Cluster::new(&stage.local, "default", "nebula");
    cluster.back_up("nowhere", &json!({}), json!({})).await?;
    prometheus.wait_for("nebula_backup_last_failed == 1", true).await?;
    let (metrics, file) = (stage.metrics().await?, stage.local.folder().join("metrics.txt"));
    fs::write(&file, &metrics)?;
    let file = fs::File::open(file)?;
    promtool(|tool| tool.args(["check", "metrics"]).stdin(file))?;

    let (comments, samples): (Vec<_>, Vec<_>) =
        metrics.lines().partition(|line| line.starts_with('#'));
    let unserved = &metrics_in_use()? - &metrics_in(&samples.join("\n"));
    ensure!(unserved.is_empty(), "{unserved:?} are used and not served");
    let documented = metrics_in(&fs::read_to_string(repository("docs/monitoring.md"))?);
    let families = metrics_in(&comments.join("\n"));
    ensure!(documented == families, "the manual has {documented:?}, but {families:?} are served");

    for query in dashboard_queries()? {
        let query = query.replace("$namespace", "default").replace("$nebula_cluster", "nebula");
        prometheus.wait_for(&query.replace("$__rate_interval", "1m"), true).await?;
    }
    Ok(())
}

/// The lines of a JSON log that give that reason, once every line is found to name its subject.
pub(crate) fn logged(stage: &Stage, reason: &str) -> Result<usize> {
    let log = stage.operator_log()?;
    let whole = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    let lines: Vec<Value> = whole.map(serde_json::from_str).collect::<Result<_, _>>()?;
    // Before its first cluster the operator speaks of itself.
    for line in lines.iter().skip_while(|line| line["span"].is_null() && line["reason"].is_null()) {
        let Value::Object(span) = &line["span"] else { anyhow::bail!("{line} names nothing") };
        let subject = span.get("cluster").or(span.get("object")).and_then(Value::as_str);
        let is_named = matches!(subject, Some("default/nebula" | "NebulaBackup default/nowhere"));
        ensure!(is_named, "no cluster or backup on {line}");
    }
    Ok(lines.iter().filter(|line| line["reason"] == reason).count())
}

pub(crate) async fn series_go_with_their_cluster(stage: &Stage, cluster: &Cluster) -> Result<()> {
    let label = format!("nebula_cluster=\"{}\"", cluster.name);
    ensure!(stage.metrics().await?.contains(&label), "it has no series to begin with");
    cluster.api::<NebulaCluster>().delete(&cluster.name, &DeleteParams::default()).await?;
    // A backup outlasts its cluster, and its series last as long as it does.
    let backups = cluster.api::<nebula_crds::NebulaBackup>();
    backups.delete("nowhere", &DeleteParams::default()).await?;
    wait_for("its series to go", patience(), || async {
        let metrics = stage.metrics().await?;
        ensure!(!metrics.contains(&label), "{metrics}");
        Ok(())
    })
    .await
}
