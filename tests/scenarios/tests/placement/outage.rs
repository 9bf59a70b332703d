//! A whole zone goes away and returns.

use std::time::Duration;

use anyhow::{Error, Result, anyhow, ensure};
use nebula_crds::Component::{Metad, Storaged};
use nebula_scenarios::{Manifest, ZONES};
use serde_json::json;

use crate::pool::{Pool, empty_stage};

const DOOMED: [&str; 2] = ["b1", "b2"];

/// Returns only when a partition has fewer than two live copies.
async fn lost_majority(pool: &Pool<'_>) -> Error {
    let mut samples = tokio::time::interval(Duration::from_millis(20));
    loop {
        samples.tick().await;
        let weak = pool.model(|model| {
            let mut partitions = model.spaces().flat_map(|space| &space.partitions);
            partitions.find(|it| model.live_copies(it) < 2).map(|it| anyhow!("no majority: {it:?}"))
        });
        if let Some(error) = weak {
            return error;
        }
    }
}

async fn go_and_return(pool: &Pool<'_>) -> Result<()> {
    let (local, offline) = (&pool.stage.local, ["nebula-storaged-[1,4]"]);
    for node in DOOMED {
        local.fail_node(&format!("nebula-{node}")).await?;
    }
    pool.wait_reason("HostsOffline", &offline).await?;
    let status = pool.status().await?;
    ensure!(status.is("Available") && !status.is("Ready"), "{:#?}", status.conditions);

    // A cloud deletes the nodes that it has lost, and their pods are made again.
    for node in DOOMED {
        local.remove_node(&format!("nebula-{node}")).await?;
    }
    pool.wait_reason("NoNodeInZone", &["zone b", offline[0]]).await?;

    for node in DOOMED {
        local.add_node(pool.node(node, "b", 8)).await?;
    }
    pool.settle_on(6).await
}

#[tokio::test]
async fn a_zone_goes_and_returns_and_no_partition_loses_its_majority() -> Result<()> {
    let stage = empty_stage().await?;
    let pool = Pool::new(&stage, "nebula", &[]).await?;
    for node in ["a1", "a2", "b1", "b2", "c1", "c2"] {
        stage.local.add_node(pool.node(node, &node[..1], 8)).await?;
    }
    // Even with failover, a zone that is down for a while costs no volume.
    let settings = json!({ "enableAutoFailover": true, "graphd": { "replicas": 3 } });
    pool.create(Manifest::with_hosts(6).zones(&ZONES).three_metads().spec(settings)).await?;
    pool.settle_on(6).await?;
    let metads = pool.zones_of(Metad).await?;
    ensure!(ZONES.iter().all(|zone| metads.contains(zone)), "the metads are in {metads}");
    pool.create_space("people", 12, 3).await?;
    pool.ensure_copies_lie_apart()?;
    let before = pool.uids(Storaged).await?;

    tokio::select! {
        error = lost_majority(&pool) => return Err(error),
        end = go_and_return(&pool) => end?,
    }

    assert_eq!(pool.zones_of(Storaged).await?, "abcabc");
    let after = pool.uids(Storaged).await?;
    assert_eq!(before.keys().filter(|it| before[it] != after[it]).collect::<Vec<_>>(), [&1, &4]);
    ensure!(pool.model(|model| model.jobs().all(|job| !job.kind.moves_data())), "data was moved");
    Ok(())
}
