//! Ten times the large fleet in one operator, on light nodes.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

use crate::{
    figures::Figures,
    fleet::QUIET,
    latency,
    rig::{DEADLINE, Rig, manifest, rest},
};

/// How many clusters are starting at any time.
const AT_ONCE: usize = 150;
const SCRAPE_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) async fn run(rig: &mut Rig<'_>, size: usize, figures: &mut Figures) -> Result<()> {
    let (name, shared) = (format!("{size} clusters"), &*rig);
    let first = rig.one_cluster("first", 3).await?;
    first.add_space("people", 12, 3)?;
    latency::measure(rig, &[&first], "1 cluster on light nodes", figures).await?;

    let manifests: Vec<_> = (1..size).map(|n| manifest(&format!("fleet-{n}"), 3)).collect();
    rig.prepare(&manifests).await?;
    let mark = rig.mark()?;
    let create = |manifest| async move {
        let cluster = shared.stage.create(manifest).await?;
        shared.wait_ready(std::slice::from_ref(&cluster)).await?;
        cluster.add_space("people", 12, 3)?;
        anyhow::Ok(cluster)
    };
    let clusters: Vec<_> =
        stream::iter(&manifests).map(create).buffer_unordered(AT_ONCE).try_collect().await?;
    figures
        .add(format!("Creating {name} on light nodes: time (s)"), rig.cost_since(&mark)?.seconds);
    // The new spaces' leaders take longer than a rest to reach status.
    tokio::time::sleep(QUIET).await;

    let mark = rig.mark()?;
    rest().await;
    let cost = rig.cost_since(&mark)?;
    figures.add(format!("{name}, settled: CPU (% of a core)"), cost.percent_of_a_core());
    latency::measure(rig, &clusters.iter().collect::<Vec<_>>(), &name, figures).await?;
    ensure!(ready_in_metrics(rig).await? == size, "not all are Ready in the metrics");
    figures.add(format!("{name}: peak memory (MiB)"), rig.peak_mebibytes()?);

    rig.stop_operator().await?;
    let (restarted, began) = (Timestamp::now(), Instant::now());
    rig.start_operator().await?;
    while ready_in_metrics(rig).await? < size {
        ensure!(began.elapsed() < DEADLINE, "not all were looked at in {DEADLINE:?}");
        tokio::time::sleep(SCRAPE_INTERVAL).await;
    }
    figures
        .add(format!("{name}: restart until all are looked at (s)"), began.elapsed().as_secs_f64());
    let mut writes = rig.requests_since(restarted)?;
    writes.retain(|(_, it)| it.is_write() && it.resource != "leases");
    figures.add(format!("{name}: writes after a restart"), writes.len() as f64);
    figures.add(format!("{name}: peak memory after a restart (MiB)"), rig.peak_mebibytes()?);
    Ok(())
}

/// A cluster has no series until a pass has read its metad and judged it.
async fn ready_in_metrics(rig: &Rig<'_>) -> Result<usize> {
    Ok(rig.metrics().await?.matches("type=\"Ready\"} 1").count())
}
