//! One of three zones has no room for a storaged.

use anyhow::{Context, Result, ensure};
use nebula_crds::Component::Storaged;
use nebula_scenarios::{Manifest, Stage, ZONES};
use serde_json::json;

use crate::pool::{Pool, empty_stage, spread_on_zonal_volumes};

const ROOM: [(&str, u32); 3] = [("a", 2), ("b", 1), ("c", 0)];

async fn even_waits(stage: &Stage) -> Result<()> {
    let pool = Pool::new(stage, "even", &ROOM).await?;
    pool.create(Manifest::with_hosts(3).zones(&ZONES)).await?;
    pool.wait_pods(2, 3).await?;
    let before = pool.uids(Storaged).await?;
    pool.wait_reason("NoRoom", &["even-storaged-2", "Insufficient cpu"]).await?;
    ensure!(!pool.status().await?.is("Ready"));
    ensure!(!pool.model(|model| model.is_registered(&pool.host(2))));

    stage.local.add_node(pool.node("c2", "c", 1)).await?;
    pool.settle_on(3).await?;
    assert_eq!(pool.zones_of(Storaged).await?, "abc");
    assert_eq!(pool.uids(Storaged).await?, before);
    Ok(())
}

async fn available_runs(stage: &Stage) -> Result<()> {
    let pool = Pool::new(stage, "available", &ROOM).await?;
    let manifest = spread_on_zonal_volumes(Manifest::with_hosts(3).zones(&ZONES));
    pool.create(manifest.spec(json!({ "storaged": { "zonePlacement": "Available" } }))).await?;
    pool.settle_on(3).await?;
    assert_eq!(pool.zones_of(Storaged).await?, "aba");
    pool.wait_reason("UnevenZones", &["2 in a, 1 in b, 0 in c"]).await?;

    // Both the dealing and the user's spread constraint would now send it to zone c.
    stage.local.add_node(pool.node("c2", "c", 1)).await?;
    pool.delete_pod(Storaged, 2).await?;
    pool.wait_up(Storaged, 2).await?;
    assert_eq!(pool.zones_of(Storaged).await?, "aba");
    pool.settle_on(3).await
}

#[tokio::test]
async fn even_waits_and_says_why_while_available_runs() -> Result<()> {
    let stage = empty_stage().await?;
    let (even, available) = tokio::join!(even_waits(&stage), available_runs(&stage));
    even.context("with Even")?;
    available.context("with Available")?;
    stage.ensure_clean_log()
}
