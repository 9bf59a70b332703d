//! Many clusters of 3 metad, 3 storaged and 2 graphd, each in a namespace of its own.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use jiff::Timestamp;
use nebula_crds::Component::Metad;
use nebula_scenarios::Cluster;
use nebula_stand_in::{Addr, Model};

use crate::{
    figures::Figures,
    floor::Floor,
    latency,
    rig::{Rig, manifest, rest},
    unrelated,
};

pub(crate) const PODS: usize = 8;
const NAMESPACE_PREFIX: &str = "fleet-";
pub(crate) const QUIET: Duration = Duration::from_mins(2);

pub(crate) async fn create(
    rig: &Rig<'_>,
    size: usize,
    figures: &mut Figures,
) -> Result<Vec<Cluster>> {
    let manifests: Vec<_> =
        (0..size).map(|n| manifest(&format!("{NAMESPACE_PREFIX}{n}"), 3)).collect();
    rig.prepare(&manifests).await?;
    let mark = rig.mark()?;
    let clusters = rig.create(&manifests).await?;
    let cost = rig.cost_since(&mark)?;
    figures.add(format!("Creating {size} clusters: time (s)"), cost.seconds);
    figures.add(format!("Creating {size} clusters: API requests"), cost.requests.len() as f64);
    figures.add(format!("Creating {size} clusters: CPU (s)"), cost.cpu_seconds);
    figures.add(format!("Creating {size} clusters: peak memory (MiB)"), rig.peak_mebibytes()?);
    let mut kinds = BTreeMap::<_, f64>::new();
    for it in &cost.requests {
        let kind = format!("{} {} {}", it.verb, it.resource, it.subresource);
        *kinds.entry(kind.trim().to_owned()).or_default() += 1.0 / size as f64;
    }
    eprintln!("requests for each cluster: {kinds:.1?}");
    Ok(clusters)
}

pub(crate) async fn run(rig: &mut Rig<'_>, size: usize, figures: &mut Figures) -> Result<()> {
    let clusters = create(rig, size, figures).await?;
    for cluster in &clusters {
        cluster.add_space("people", 12, 3)?;
    }
    // The new spaces' leaders take longer than a rest to reach status.
    tokio::time::sleep(QUIET).await;

    let floor = Floor::connect(&clusters).await?;
    let mark = rig.mark()?;
    let floor = tokio::task::spawn_blocking(|| floor.poll(QUIET)).await??;
    let cost = rig.cost_since(&mark)?;
    let settled = format!("{size} settled clusters");
    figures.add(format!("{settled}: API requests in 2 minutes"), cost.requests.len() as f64);
    figures.add(format!("{settled}: CPU (% of a core)"), cost.percent_of_a_core());
    figures.add(format!("{settled}: CPU of a bare loop of calls (% of a core)"), floor * 100.0);
    figures.add(format!("{settled}: peak memory (MiB)"), rig.peak_mebibytes()?);

    unrelated::create(&rig.stage).await?;
    rest().await;
    let crowded = format!("{size} clusters amid unrelated objects");
    figures.add(format!("{crowded}: peak memory (MiB)"), rig.peak_mebibytes()?);

    rig.stop_operator().await?;
    let restarted = Timestamp::now();
    rig.start_operator().await?;
    rest().await;
    let mut writes = rig.requests_since(restarted)?;
    writes.retain(|(_, it)| it.is_write() && it.namespace.starts_with(NAMESPACE_PREFIX));
    figures.add(format!("{crowded}: writes after a restart"), writes.len() as f64);
    figures.add(format!("{crowded}: peak memory after a restart (MiB)"), rig.peak_mebibytes()?);

    // Every tenth of those that are edited has silent metads too.
    let (edited, others): (Vec<_>, Vec<_>) =
        clusters.chunks_exact(2).map(|it| (&it[0], &it[1])).unzip();
    for cluster in [&edited, &others].into_iter().flat_map(|half| half.iter().step_by(10)) {
        for_each_metad(cluster, |model, metad| {
            model.freeze(metad);
            assert!(model.is_frozen(metad), "{metad:?} does not run");
        });
    }
    rest().await;
    let name = format!("{size} clusters, a tenth with silent metads");
    latency::measure(rig, &edited, &name, figures).await?;
    figures.add(format!("{name}: peak memory (MiB)"), rig.peak_mebibytes()?);
    Ok(())
}

pub(crate) fn for_each_metad(cluster: &Cluster, change: impl Fn(&mut Model, &Addr)) {
    for ordinal in 0..3 {
        let metad = Addr::new(cluster.dns_name(Metad, ordinal), 9559);
        cluster.model(|model| change(model, &metad));
    }
}
