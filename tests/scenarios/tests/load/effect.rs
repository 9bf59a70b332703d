//! Where bursts of pods land, with the switch on and off. `--nocapture` prints the figures.

use std::{collections::BTreeSet, time::Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use nebula_crds::Component::{Graphd, Metad, Storaged};

use crate::site::{Loaded, Site, in_pool, nodes_of};

/// Six idle nodes, and three busy ones, of which one is short of memory alone.
const NODES: [Loaded; 9] = [
    ("a1", 5, 5),
    ("a2", 8, 5),
    ("a3", 11, 10),
    ("a4", 14, 10),
    ("a5", 10, 17),
    ("a6", 20, 15),
    ("a7", 85, 40),
    ("a8", 95, 50),
    ("a9", 5, 90),
];

#[tokio::test]
async fn a_burst_uses_every_idle_node_and_no_busy_one() -> Result<()> {
    let site =
        Site::start(&["oneon", "oneoff", "sixon", "sixoff"].map(|it| (it, &NODES[..]))).await?;
    let started = Instant::now();
    for (name, clusters) in [("one", 1), ("six", 6)] {
        let (storaged, others) = burst(&site, &format!("{name}on"), clusters, true).await?;
        let idle: BTreeSet<_> = NODES[..6].iter().map(|node| node.0.to_owned()).collect();
        ensure!(BTreeSet::from_iter(storaged.clone()) == idle, "{name}: {storaged:?}");
        ensure!(others.iter().all(|node| idle.contains(node)), "{name}: {others:?}");
        burst(&site, &format!("{name}off"), clusters, false).await?;
    }
    // The audit log calls the metrics `nodes` too, and the operator lists the real ones twice at its start.
    let requests = site.stage.operator_requests()?;
    let readings =
        requests.iter().filter(|it| it.resource == "nodes" && it.verb == "list").count() - 2;
    ensure!((1..=1 + started.elapsed().as_secs() / 15).contains(&(readings as u64)), "{readings}");
    Ok(())
}

/// Creates six storaged in that many clusters at once. Returns their nodes, and the other daemons'.
async fn burst(
    site: &Site,
    pool: &str,
    count: u32,
    enabled: bool,
) -> Result<(Vec<String>, Vec<String>)> {
    let manifests: Vec<_> =
        (0..count).map(|n| in_pool(pool, &format!("{pool}{n}"), 6 / count, enabled)).collect();
    let (mut storaged, mut others) = (Vec::new(), Vec::new());
    for cluster in try_join_all(manifests.iter().map(|it| site.stage.create(it))).await? {
        storaged.extend(nodes_of(&cluster, Storaged, 6 / count as usize).await?);
        others.extend(nodes_of(&cluster, Metad, 1).await?);
        others.extend(nodes_of(&cluster, Graphd, 1).await?);
    }
    let loads = storaged.iter().flat_map(|name| NODES.iter().find(|node| node.0 == name));
    let loads: Vec<_> = loads.map(|(_, cpu, memory)| *cpu.max(memory)).collect();
    let (mean, busy) =
        (loads.iter().sum::<u64>() as f64 / 6.0, loads.iter().filter(|it| **it > 50));
    println!(
        "{count} clusters, enabled {enabled}: mean load {mean:.1}%, {} of 6 on busy nodes",
        busy.count()
    );
    Ok((storaged, others))
}
